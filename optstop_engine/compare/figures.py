"""The figures of a comparison, which stay valid although the data chose when to stop."""

from typing import Any

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare.boundaries import NEVER
from optstop_engine.compare.evidence import Evidence
from optstop_engine.compare.inference import LOWEST_Z, Stagewise
from optstop_engine.compare.result import ComparisonResult
from optstop_engine.compare.rule import FamilyState, StoppingRule
from optstop_engine.decision import Decision
from optstop_engine.holm import holm_adjusted


class FamilyRule(StoppingRule):
    """The stopping rule, and its results in the user's terms."""

    def blank(self, index: int) -> ComparisonResult:
        return ComparisonResult(**self._terms(index))

    def results(
        self, state: FamilyState, index: int, look: int, evidence: Evidence
    ) -> list[ComparisonResult]:
        """For runs whose last look at comparison `index` was `look`. What came later is left out."""
        comparison, bounds = self.family.comparisons[index], self.bounds[index]
        shown = (state.shown_at > 0) & (state.shown_at <= look)
        level = self.level_of(index, (shown @ self.shares - shown[:, index] * self.shares[index]).round(12))
        side = np.sign(state.statistic[:, index])
        leanings = np.array(
            [self.statistics[index].signed(evidence.doubting(c.sign), c) for c in self.efficacy.claims]
        )
        statistic = self.efficacy.combine.reduce(leanings)
        futility_bound: Any = np.full(len(side), None)
        if look <= len(bounds.futility):
            mirrored = [self.mirrors[index].signed(evidence.observed, c) for c in self.futility.claims]
            futility_bound = statistic + self.futility.combine.reduce(mirrored) - bounds.futility[look - 1]
        estimate, _ = evidence.observed.mean_and_error()
        low, high = self.interval(index, look, evidence, side)
        adjusted: Any = np.full(len(side), None)
        stopped = state.decision[:, index] != Decision.CONTINUE
        if stopped.any():
            unbiased = np.clip(self.adjusted_estimate(index, look, evidence, level), low, high)
            adjusted[stopped] = unbiased[stopped] * comparison.scale
        low, high = np.sort([low * comparison.scale, high * comparison.scale], axis=0) + 0.0
        adjusted_p: Any = self._adjusted_p(state, index, look, shown, statistic).astype(object)
        adjusted_p[~evidence.within_caps] = None
        sides = np.array([None, comparison.candidate, comparison.baseline])
        columns = {
            "decision": np.array([decision.name for decision in Decision])[state.decision[:, index]],
            "units": evidence.observed.counts.sum(axis=0).astype(int),
            "estimate": estimate * comparison.scale + 0.0,
            "low": low,
            "high": high,
            "adjusted_estimate": adjusted,
            "adjusted_p": adjusted_p,
            "statistic": statistic,
            "efficacy_bound": bounds.efficacy(level, look),
            "futility_bound": futility_bound,
            "withheld": ~evidence.within_caps,
            "winner": sides[side.astype(int) * (self.family.margin is None)],
            "promotable": side > 0,
        }
        terms = self._terms(index)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [ComparisonResult(**terms, **dict(zip(columns, row, strict=True))) for row in rows]

    def interval(self, index: int, look: int, evidence: Evidence, side: Floats) -> tuple[Floats, Floats]:
        """Repeated confidence limits for the candidate's advantage, at the comparison's first share of alpha.

        Each end takes the reading of missing data that pushes it outward. An end then moves to the null
        where it would contradict the decision. `side` is the sign of the state's statistic.
        """
        bound = float(self.bounds[index].efficacy(self.level * self.shares[index], look))
        ends = {
            sign: sign * self.statistics[index].confidence_limit(evidence.doubting(sign), sign, bound)
            for sign in (1, -1)
        }
        for sign, null in self.efficacy.claims:
            shown = side != 0 if self.efficacy.both else side == sign
            ends[sign] = np.where(shown, np.maximum(ends[sign], null), ends[sign])
            ends[sign] = np.where(evidence.within_caps, ends[sign], np.minimum(ends[sign], null))
        # The search stops just short of the range's end, where the statistic is undefined.
        low, high = (np.where(ends[sign] < -1 + 1e-8, -1.0, ends[sign]) for sign in (1, -1))
        return low, -high

    def adjusted_estimate(self, index: int, look: int, evidence: Evidence, level: Floats) -> Floats:
        """The stage-wise median-unbiased estimate, with each boundary's pull taken out on its own.

        Each pull then depends only on that boundary's own z scale, and not on the planned disagreement.
        """
        estimate, error = evidence.observed.mean_and_error()
        looks, bounds = self.family.comparisons[index].looks[:look], self.bounds[index]
        if look == 1:
            return estimate
        pulls = [
            (self.efficacy, level == each, [float(bounds.efficacy(each, k)) for k in range(1, look)])
            for each in np.unique(level)
        ]
        if bounds.futility:
            pulls.append((self.futility, np.ones(len(level), dtype=bool), list(bounds.futility[: look - 1])))
        adjusted = estimate.copy()
        for test, runs, earlier in pulls:
            sample = evidence.observed.take(np.flatnonzero(runs))
            leanings = np.array([self.mirrors[index].signed(sample, claim) for claim in test.claims])
            nearest: Ints = leanings.argmin(axis=0) if test.both else leanings.argmax(axis=0)
            z = np.clip(test.combine.reduce(leanings), LOWEST_Z, NEVER)
            pull = (z - Stagewise(looks, earlier).effect(z)) * error[runs]
            signs = np.array([claim.sign for claim in test.claims])[nearest]
            if test.both:  # such a boundary pulls toward zero, so undoing it moves outward
                pull = np.minimum(pull, np.abs(estimate[runs]))
            adjusted[runs] -= signs * pull
        return adjusted

    def _adjusted_p(
        self, state: FamilyState, index: int, look: int, shown: Flags, statistic: Floats
    ) -> Floats:
        """Holm's adjustment of repeated p-values, in which a comparison that was not shown counts as 1."""
        p_values = np.ones(shown.shape)
        for other in np.flatnonzero(shown.any(axis=0)):
            for then in np.unique(state.shown_at[shown[:, other], other]).tolist():
                runs = state.shown_at[:, other] == then
                p_values[runs, other] = self.bounds[other].repeated_p(abs(state.statistic[runs, other]), then)
        p_values[:, index] = self.bounds[index].repeated_p(statistic, look)
        if self.family.multiplicity == "holm":
            adjusted = holm_adjusted(p_values, self.shares)[:, index]
        else:
            adjusted = p_values[:, index] / self.shares[index]
        return np.minimum(1.0, adjusted * self.family.alpha / self.level)

    def _terms(self, index: int) -> dict[str, Any]:
        family, comparison = self.family, self.family.comparisons[index]
        return {
            "baseline": comparison.baseline,
            "candidate": comparison.candidate,
            "task": comparison.task,
            "question": family.question,
            "margin": family.margin and family.margin * abs(comparison.scale),
            "min_effect": family.min_effect * abs(comparison.scale) or None,
            "higher_is_better": comparison.scale > 0,
            "max_units": comparison.looks[-1],
            "confidence": round(1 - 2 * family.alpha / family.generations / self.efficacy.chances, 12),
        }
