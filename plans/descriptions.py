"""Fields' docstrings become their descriptions in schemas. Reading them takes an eighth of a quick command's time."""

import os

DESCRIBED = "LOOKSEAL_QUICK_START" not in os.environ
"""The commands that print no schema set that variable for their own process."""
