"""Sequential paired comparisons of a family of candidates."""

from optstop_engine.compare.boundaries import efficacy_bounds
from optstop_engine.compare.evidence import Evidence
from optstop_engine.compare.figures import FamilyRule
from optstop_engine.compare.resolve import resolve_family
from optstop_engine.compare.result import ComparisonResult
from optstop_engine.compare.rule import FamilyState
from optstop_engine.compare.sizes import Sizing, estimate_disagreement, sizing

__all__ = [
    "ComparisonResult",
    "Evidence",
    "FamilyRule",
    "FamilyState",
    "Sizing",
    "efficacy_bounds",
    "estimate_disagreement",
    "resolve_family",
    "sizing",
]
