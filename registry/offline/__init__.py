"""This package says what needs no registry: checking a plan, replaying finished results, verifying and signing a
bundle.
"""

from registry.offline.loading import load, load_plan

__all__ = ["load", "load_plan"]
