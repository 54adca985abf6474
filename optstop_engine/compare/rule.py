"""The decision rule of a family: one look at a batch of runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare.evidence import Evidence, Sample
from optstop_engine.compare.levels import Bounds
from optstop_engine.compare.questions import efficacy_test, futility_test
from optstop_engine.compare.statistic import Claim, EProcess, LikelihoodRatio
from optstop_engine.decision import Decision
from plans.family import ResolvedFamily

_CONTINUE, _EFFICACY, _FUTILITY = map(
    np.int8, (Decision.CONTINUE, Decision.STOP_EFFICACY, Decision.STOP_FUTILITY)
)


class FamilyState(NamedTuple):
    """Each array is (run, comparison)."""

    decision: Ints
    shown_at: Ints
    """The look at which efficacy was shown, or 0."""
    statistic: Floats
    """The statistic that showed it, or 0. Negative where a two-sided question went to the baseline."""


class _Contender(NamedTuple):
    """Open runs in which a claim might be shown, if all of the alpha came to it."""

    comparison: int
    claims: tuple[Claim, ...]
    """All of them must reach the bound."""
    evidence: Evidence
    runs: Ints
    ceilings: Floats
    """No less than the statistic, which is worked out only where this reaches the bound in force."""


class StoppingRule:
    """Holm's procedure over group-sequential tests (Maurer and Bretz 2013), without looking back."""

    def __init__(self, family: ResolvedFamily) -> None:
        self.family = family
        self.efficacy, self.futility = efficacy_test(family), futility_test(family)
        tables = [Bounds(boundary) for boundary in family.boundaries]
        self.bounds = [tables[comparison.boundary] for comparison in family.comparisons]
        weights = np.array([comparison.weight for comparison in family.comparisons])
        self.shares = weights / weights.sum()
        self.level = family.design_alpha / self.efficacy.chances
        method = EProcess if family.method == "e_process" else LikelihoodRatio
        self.statistics = [method(comparison.largest_unit) for comparison in family.comparisons]
        self.mirrors = [LikelihoodRatio(comparison.largest_unit) for comparison in family.comparisons]

    def start(self, runs: int) -> FamilyState:
        shape = (runs, len(self.shares))
        # Column-major, since a step works on one comparison at a time.
        return FamilyState(
            np.zeros(shape, np.int8, "F"), np.zeros(shape, np.int16, "F"), np.zeros(shape, float, "F")
        )

    def step(self, state: FamilyState, look: int, evidence: Sequence[Evidence | None]) -> FamilyState:
        """Take a look, counted from 1. `evidence` is ignored wherever its comparison is closed."""
        state = FamilyState(state.decision.copy("F"), state.shown_at.copy("F"), state.statistic.copy("F"))
        due = [(index, known) for index, known in enumerate(evidence) if known is not None]
        claims = self.efficacy.claims
        contenders = [
            self._contender(index, each, known, look, state.decision[:, index])
            for index, known in due
            for each in ([claims] if self.efficacy.both else [(claim,) for claim in claims])
        ]
        self._show(state, look, [each for each in contenders if len(each.runs)])
        for index, known in due:
            decision: Ints = state.decision[:, index]
            running = decision == _CONTINUE
            if look >= len(self.family.comparisons[index].looks):
                ending = np.where(known.within_caps, np.int8(Decision.MAX_SAMPLE), np.int8(Decision.INVALID))
                np.copyto(decision, ending, where=running)
            elif self.bounds[index].futility:
                decision[self._futile(index, look, known.observed, running)] = _FUTILITY
        return state

    def level_of(self, index: int, passed: Floats) -> Floats:
        """A comparison's level in runs where others that held this share of alpha have been shown."""
        share = self.shares[index]
        held = np.maximum(1 - passed, share) if self.family.multiplicity == "holm" else np.ones_like(passed)
        return np.asarray(self.level * share / held)

    def _contender(
        self, index: int, claims: tuple[Claim, ...], evidence: Evidence, look: int, decision: Ints
    ) -> _Contender:
        lowest = float(self.bounds[index].efficacy(self.level, look))
        runs, ceilings = self.statistics[index].may_reach(
            evidence.doubting(claims[0].sign), claims[0], lowest
        )
        eligible = (decision[runs] == _CONTINUE) & evidence.within_caps[runs]
        return _Contender(index, claims, evidence, runs[eligible], ceilings[eligible])

    def _show(self, state: FamilyState, look: int, contenders: list[_Contender]) -> None:
        """Only efficacy passes alpha on. It does so within the look, so repeat for runs that changed."""
        if not contenders:
            return
        passed = np.einsum("rc,c->r", state.decision == _EFFICACY, self.shares)
        changed = np.ones(len(passed), dtype=bool)
        while changed.any():
            unsettled, changed = changed, np.zeros_like(changed)
            for index, claims, evidence, runs, ceilings in contenders:
                places = np.flatnonzero(unsettled[runs] & (state.decision[runs, index] == _CONTINUE))
                bounds = self.bounds[index].efficacy(self.level_of(index, passed[runs[places]]), look)
                near = ceilings[places] >= bounds
                if not near.any():
                    continue
                places, statistic = places[near], self.statistics[index]
                values = [statistic.value(evidence.doubting(c.sign).take(runs[places]), *c) for c in claims]
                ceilings[places] = value = np.min(values, axis=0)
                crossed = value >= bounds[near]
                shown = runs[places[crossed]]
                state.decision[shown, index] = _EFFICACY
                state.shown_at[shown, index] = look
                state.statistic[shown, index] = claims[0].sign * value[crossed]
                passed[shown] += self.shares[index]
                changed[shown] = True

    def _futile(self, index: int, look: int, sample: Sample, running: Flags) -> Flags:
        bound = self.bounds[index].futility[look - 1]
        reached = [self._reaches(index, sample, claim, bound, running) for claim in self.futility.claims]
        return np.asarray(reached[0] if len(reached) == 1 else self.futility.combine(*reached))

    def _reaches(self, index: int, sample: Sample, claim: Claim, bound: float, running: Flags) -> Flags:
        mirror = self.mirrors[index]
        runs, _ = mirror.may_reach(sample, claim, bound)
        runs = runs[running[runs]]
        reached = np.zeros_like(running)
        if len(runs):
            reached[runs[mirror.surely_reaches(sample.take(runs), claim, bound)]] = True
            runs = runs[~reached[runs]]
        if len(runs):
            reached[runs] = mirror.value(sample.take(runs), *claim) >= bound
        return reached
