"""This package says what needs no registry: checking a plan, replaying finished results, verifying and signing a
bundle.
"""
