"""The validation of Pilditch (2026), "Knowing When to Stop", arXiv 2608.14425, is redone on stand-in data."""

from simulations.paper.validation import Validation, validate

__all__ = ["Validation", "validate"]
