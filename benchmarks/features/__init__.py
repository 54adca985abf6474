"""Whole jobs, timed through the command line, Python and HTTP at two sizes."""
