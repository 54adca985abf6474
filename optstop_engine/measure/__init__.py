"""These fixed-sample statistics hold for one look at finished data, so none of them decides anything."""

from optstop_engine.measure.agreement import Agreement, agreement
from optstop_engine.measure.classes import Classification, classification
from optstop_engine.measure.confidence import Reliability, reliability
from optstop_engine.measure.means import Estimate, Intervals, Method, Units, gap
from optstop_engine.measure.paired import mcnemar, permutation_p
from optstop_engine.measure.repeats import pass_at_k

__all__ = [
    "Agreement",
    "Classification",
    "Estimate",
    "Intervals",
    "Method",
    "Reliability",
    "Units",
    "agreement",
    "classification",
    "gap",
    "mcnemar",
    "pass_at_k",
    "permutation_p",
    "reliability",
]
