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
    """The runs in which a comparison would be shown if it held all of the alpha that can reach it."""

    comparison: int
    runs: Ints
    statistic: Floats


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
        contenders = [self._contender(index, look, known, state.decision[:, index]) for index, known in due]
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

    def _contender(self, index: int, look: int, evidence: Evidence, decision: Ints) -> _Contender:
        statistic = self.statistics[index]
        lowest = float(self.bounds[index].efficacy(self.level, look))
        runs, *others = (
            statistic.may_reach(evidence.doubting(claim.sign), claim, lowest)
            for claim in self.efficacy.claims
        )
        for other in others:
            if self.efficacy.both:
                runs = runs[np.isin(runs, other, assume_unique=True, kind="table")]
            else:
                runs = np.concatenate([runs, other[np.isin(other, runs, invert=True, kind="table")]])
        runs = runs[(decision[runs] == _CONTINUE) & evidence.within_caps[runs]]
        if not len(runs):
            return _Contender(index, runs, np.empty(0))
        values = [
            statistic.value(evidence.doubting(claim.sign).take(runs), *claim)
            for claim in self.efficacy.claims
        ]
        value = values[0]
        if len(values) > 1:
            value = (
                np.minimum(*values) if self.efficacy.both else np.where(value >= values[1], value, -values[1])
            )
        reached = np.abs(value) >= lowest
        return _Contender(index, runs[reached], value[reached])

    def _show(self, state: FamilyState, look: int, contenders: list[_Contender]) -> None:
        """Only efficacy passes alpha on. It does so within the look, so repeat until nothing changes."""
        if not contenders:
            return
        passed = np.einsum("rc,c->r", state.decision == _EFFICACY, self.shares)
        changed = True
        while changed:
            changed, waiting = False, []
            for index, runs, statistic in contenders:
                level = self.level_of(index, passed[runs])
                crossed = np.abs(statistic) >= self.bounds[index].efficacy(level, look)
                shown = runs[crossed]
                state.decision[shown, index] = _EFFICACY
                state.shown_at[shown, index] = look
                state.statistic[shown, index] = statistic[crossed]
                passed[shown] += self.shares[index]
                changed |= len(shown) > 0
                if len(shown) < len(runs):
                    waiting.append(_Contender(index, runs[~crossed], statistic[~crossed]))
            contenders = waiting

    def _futile(self, index: int, look: int, sample: Sample, running: Flags) -> Flags:
        bound = self.bounds[index].futility[look - 1]
        reached = [self._reaches(index, sample, claim, bound, running) for claim in self.futility.claims]
        return np.asarray(reached[0] if len(reached) == 1 else self.futility.combine(*reached))

    def _reaches(self, index: int, sample: Sample, claim: Claim, bound: float, running: Flags) -> Flags:
        mirror = self.mirrors[index]
        runs = mirror.may_reach(sample, claim, bound)
        runs = runs[running[runs]]
        reached = np.zeros_like(running)
        if len(runs):
            reached[runs[mirror.surely_reaches(sample.take(runs), claim, bound)]] = True
            runs = runs[~reached[runs]]
        if len(runs):
            reached[runs] = mirror.value(sample.take(runs), *claim) >= bound
        return reached
