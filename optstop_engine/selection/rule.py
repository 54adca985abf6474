"""The rule for the best of many takes one look at a batch of runs.

The leader is compared with each model that remains. A model that it is shown to be ahead of is dropped, and the
leader is named once it is shown to be within the margin of all the others. A wrong name needs a false claim
against the true best, and there are only K - 1 such comparisons to share alpha (Paulson 1964; Kim and Nelson 2001).
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from optstop_engine.arrays import Flags, Ints
from optstop_engine.compare.boundaries import Bounds
from optstop_engine.compare.evidence import Evidence, Known, PlainUnits, Sample
from optstop_engine.compare.rule import FamilyState, reaching
from optstop_engine.compare.sampling import sampling_of
from optstop_engine.compare.statistic import Claim
from optstop_engine.decision import Decision
from optstop_engine.selection.scores import ModelScores, UnitScores
from plans.family import ResolvedFamily

AHEAD = Claim(1, 0.0)
_CONTINUE = np.int8(Decision.CONTINUE)


class SelectionRule:
    """The state has a column for each model, and a baseline comes first.

    `shown_at` marks the named model, whose decision is that of its comparison with the baseline, if there is one.
    Among the others, STOP_FUTILITY marks those that were shown to be behind.
    """

    def __init__(self, family: ResolvedFamily) -> None:
        self.family, self.models, self.looks = family, len(family.comparisons), family.comparisons[0].looks
        self.sampling, self.bounds = sampling_of(family), Bounds(family.boundaries[0])
        self.near, self.statistics = Claim(1, self.sampling.question.null), [self.sampling.statistic()]
        self.shares = np.array([1 / (self.models - 1)])
        """The share of alpha that each pair has."""

    def start(self, runs: int) -> FamilyState:
        shape = (runs, self.models)
        unused = np.broadcast_to(0.0, shape)
        return FamilyState(np.zeros(shape, np.int8), np.zeros(shape, np.int16), unused, unused)

    def evidence(self, index: int, units: PlainUnits) -> Evidence:
        """Return what `step` reads of one model's units. The sampling's estimator comes in once they are paired."""
        return units.plain._replace(known=units.known[0] if units.known else None)

    def step(self, state: FamilyState, look: int, evidence: Sequence[Evidence | None]) -> FamilyState:
        """Take a look, counted from 1, at each open model's own evidence."""
        return self.select(state, look, UnitScores(evidence))

    def select(self, state: FamilyState, look: int, scores: ModelScores) -> FamilyState:
        """Take a look. `scores` is ignored wherever its model is closed."""
        state = state._replace(decision=state.decision.copy(), shown_at=state.shown_at.copy())
        decision, runs, last = state.decision, np.arange(len(state.decision)), look >= len(self.looks)
        rivals = decision == _CONTINUE
        sound = rivals & scores.within_caps
        leader = np.where(sound, scores.lowest, -1).argmax(axis=1)
        earlier, model = _places(state.shown_at > 0)
        leader[earlier] = model
        led = sound[runs, leader]
        rivals[~led] = rivals[runs, leader] = False

        # A rival past the caps can still be dropped, since its missing trials are all read at their best.
        leads = scores.lowest[runs, leader, None] - scores.highest
        behind = self._shown(scores, look, AHEAD, leader, rivals & (leads >= scores.least_lead(AHEAD)))
        rivals &= ~behind
        named = led & ~(rivals & ~(sound & (leads >= scores.least_lead(self.near)))).any(axis=1)
        named[earlier] = False
        rivals &= named[:, None]
        if named.any():
            named &= (self._shown(scores, look, self.near, leader, rivals) == rivals).all(axis=1)
            rivals &= named[:, None]
            state.shown_at[named, leader[named]] = look

        if self.family.baseline is not None:
            # The baseline runs on, however far behind, until the named model has been held against it.
            named[earlier] = led[earlier]
            rivals[:, 0] = False
            behind[:, 0] &= sound[:, 0] & (named | last)
            if self.family.futility and not last:
                self._give_up(
                    decision, look, scores, leader, named & sound[:, 0] & ~behind[:, 0] & (leader > 0)
                )
            named &= behind[:, 0] | (leader == 0)
        decision[behind] = Decision.STOP_FUTILITY
        decision[rivals] = Decision.MAX_SAMPLE
        decision[named, leader[named]] = Decision.STOP_EFFICACY
        self._end(state, scores, last)
        return state

    def paired(self, sample: Sample, known: Known | None) -> Evidence:
        """Return the evidence in some pairs' differences."""
        plain = Evidence(sample, sample, sample, np.ones(sample.runs, dtype=bool))
        return self.sampling.evidence(PlainUnits(plain, known=(known,) * 3 if known else ()))

    def reaches(self, sample: Sample, known: Known | None, claim: Claim, look: int) -> Flags:
        """Flag the pairs that show a claim at this look."""
        bound = float(self.bounds.efficacy(self.family.design_alpha * self.shares[0], look))
        reached, sample = np.zeros(sample.runs, dtype=bool), self.paired(sample, known).against
        reached[reaching(self.statistics[0], (sample, *claim), bound, lambda _: bound, ~reached)] = True
        return reached

    def _shown(self, scores: ModelScores, look: int, claim: Claim, leader: Ints, rivals: Flags) -> Flags:
        """Flag the rivals against which their run's leader shows the claim."""
        shown = np.zeros_like(rivals)
        runs, models = _places(rivals)
        if len(runs):
            shown[runs, models] = scores.test(
                partial(self.reaches, claim=claim, look=look), runs, leader[runs], models
            )
        return shown

    def _give_up(self, decision: Ints, look: int, scores: ModelScores, leader: Ints, waiting: Flags) -> None:
        """End the runs in which the named model's gain over the baseline is shown to be under the margin."""
        runs = np.flatnonzero(waiting)
        if len(runs):
            check = partial(self.reaches, claim=self.near, look=look)
            runs = runs[scores.test(check, runs, np.zeros_like(runs), leader[runs])]
            decision[runs, leader[runs]] = Decision.STOP_FUTILITY
            decision[runs, 0] = Decision.MAX_SAMPLE

    def _end(self, state: FamilyState, scores: ModelScores, last: bool) -> None:
        """Close the runs that are out of units, and those in which missing trials leave nothing to show."""
        if not last and scores.past_recovery is None:
            return
        running = state.decision == _CONTINUE
        if not last and scores.past_recovery is not None:
            lost = running & scores.past_recovery
            no_leader = (lost == running).all(axis=1)
            running &= (no_leader | lost.any(axis=1) & state.shown_at.any(axis=1))[:, None]
        ending = np.where(scores.within_caps, np.int8(Decision.MAX_SAMPLE), np.int8(Decision.INVALID))
        np.copyto(state.decision, ending, where=running)


def _places(flags: Flags) -> tuple[Ints, Ints]:
    """Return what `nonzero` does, several times faster."""
    return np.divmod(np.flatnonzero(flags), flags.shape[1])
