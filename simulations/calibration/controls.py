"""Rules that are wrong on purpose. A gate that passed them would be worthless."""

from typing import Literal

import numpy as np
from scipy.special import ndtri

from optstop_engine.arrays import Floats, Ints
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.rule import StoppingRule
from optstop_engine.compare.statistic import Claim, LikelihoodRatio
from plans.family import Boundary, ResolvedFamily

Control = Literal["peeking", "uncorrected", "plain-z"]
_PEEK_EVERY = 10


class _PlainZ(LikelihoodRatio):
    def value(self, sample: Sample, sign: int, null: float | Floats) -> Floats:
        mean, error = sample.mean_and_error()
        return np.asarray(np.maximum(sign * mean - null, 0) / np.maximum(error, 1e-12))

    def may_reach(self, sample: Sample, claim: Claim, bound: float) -> tuple[Ints, Floats]:
        return np.arange(sample.runs), self.value(sample, *claim)


class _Uncorrected(StoppingRule):
    def level_of(self, index: int, passed: Floats) -> Floats:
        return np.full(len(passed), self.level)


def rule_under(family: ResolvedFamily, control: Control | None) -> StoppingRule:
    """The production rule, with at most one safeguard taken out."""
    if control == "uncorrected":
        return _Uncorrected(family)
    rule = StoppingRule(_peeking(family) if control == "peeking" else family)
    if control == "plain-z":
        rule.statistics = [_PlainZ(comparison.largest_unit) for comparison in family.comparisons]
    return rule


def _peeking(family: ResolvedFamily) -> ResolvedFamily:
    """A look every ten units, each at the bound of a single look."""
    boundaries, comparisons = [], []
    for index, comparison in enumerate(family.comparisons):
        looks = (*range(_PEEK_EVERY, comparison.looks[-1], _PEEK_EVERY), comparison.looks[-1])
        levels = family.boundaries[comparison.boundary].levels
        efficacy = tuple((max(0.01, -float(ndtri(level))),) * len(looks) for level in levels)
        boundaries.append(Boundary(levels=levels, efficacy=efficacy, futility=()))
        comparisons.append(comparison.model_copy(update={"looks": looks, "boundary": index}))
    return family.model_copy(update={"boundaries": tuple(boundaries), "comparisons": tuple(comparisons)})
