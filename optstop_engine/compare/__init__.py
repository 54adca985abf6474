"""A family of candidates is compared sequentially with a baseline, or with a number."""

from optstop_engine.compare.boundaries import efficacy_bounds
from optstop_engine.compare.evidence import Evidence
from optstop_engine.compare.figures import FamilyRule
from optstop_engine.compare.resolve import resolve_family
from optstop_engine.compare.result import ComparisonResult, TaskFigures
from optstop_engine.compare.rule import FamilyState
from optstop_engine.compare.sizes import Sizing, power_curve, sizing

__all__ = [
    "ComparisonResult",
    "Evidence",
    "FamilyRule",
    "FamilyState",
    "Sizing",
    "TaskFigures",
    "efficacy_bounds",
    "power_curve",
    "resolve_family",
    "sizing",
]
