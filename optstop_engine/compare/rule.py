"""The decision rule of a family takes one look at a batch of runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints, of_runs
from optstop_engine.compare.boundaries import Bounds
from optstop_engine.compare.evidence import Evidence, PlainUnits, Sample
from optstop_engine.compare.sampling import sampling_of
from optstop_engine.compare.statistic import Claim, LikelihoodRatio
from optstop_engine.decision import Decision
from plans.family import ResolvedFamily

_CONTINUE, _EFFICACY, _OPPOSITE = map(
    np.int8, (Decision.CONTINUE, Decision.STOP_EFFICACY, Decision.STOP_OPPOSITE)
)

_UNMET_DRAG = 3.0
"""Rare losses that offset an effect have a variance of depth x effect. From 1.5 to 6 times that costs within 3%."""
_WORTH_ENDING = 100
"""A comparison that must end INVALID does so early only to save this many units, since a seal rules out amending."""


class FamilyState(NamedTuple):
    """Each array is (run, comparison)."""

    decision: Ints
    shown_at: Ints
    """Efficacy was shown at this look, or it is 0."""
    statistic: Floats
    """The statistic that showed it, or 0. It is negative where a two-sided question went to the baseline."""
    step: Floats
    """The statistic was held against this step of a table by information, or it is 0."""

    @classmethod
    def start(cls, runs: int, comparisons: int) -> Self:
        # Column-major, since a step works on one comparison at a time.
        return cls._make(
            np.zeros((runs, comparisons), kind, "F") for kind in (np.int8, np.int16, float, float)
        )


class _Contender(NamedTuple):
    """A claim might be shown in these open runs, if all of the alpha came to it."""

    comparison: int
    claims: tuple[Claim, ...]
    """All of them must reach the bound."""
    evidence: Evidence
    runs: Ints
    ceilings: Floats
    """The statistic is no more than this, and is worked out only where this reaches the bound in force."""
    steps: float | Floats


class StoppingRule:
    """Holm's procedure over group-sequential tests (Maurer and Bretz 2013), without looking back.

    A main claim and its guardrails are one hypothesis, tested by intersection and union: each has the
    hypothesis's whole level, and that passes on only when all of them are shown.
    """

    def __init__(self, family: ResolvedFamily) -> None:
        self.family = family
        indexes = range(len(family.comparisons))
        self.samplings = [sampling_of(family, index) for index in indexes]
        self.questions = [each.question for each in self.samplings]
        tables = [Bounds(boundary) for boundary in family.boundaries]
        self.bounds = [tables[comparison.boundary] for comparison in family.comparisons]
        self.statistics = [each.statistic() for each in self.samplings]
        self.mirrors = [each.statistic(mirrored=True) for each in self.samplings]
        self.shares = np.array(family.shares)
        self.level = family.design_alpha / self.questions[0].efficacy.chances
        self.main_of = [family.main_of(index) for index in indexes]
        self.hypotheses: dict[int, list[int]] = {}
        for index, main in enumerate(self.main_of):
            self.hypotheses.setdefault(main, []).append(index)

    def start(self, runs: int) -> FamilyState:
        return FamilyState.start(runs, len(self.shares))

    def evidence(self, index: int, units: PlainUnits) -> Evidence:
        """Return what `step` reads of one comparison's units."""
        return self.samplings[index].evidence(units)

    def step(self, state: FamilyState, look: int, evidence: Sequence[Evidence | None]) -> FamilyState:
        """Take a look, counted from 1. `evidence` is ignored wherever its comparison is closed."""
        state = FamilyState._make(field.copy("F") for field in state)
        due = [(index, known) for index, known in enumerate(evidence) if known is not None]
        contenders = [
            self._contender(index, each, known, look, state.decision[:, index])
            for index, known in due
            for test in [self.questions[index].efficacy]
            for each in ([test.claims] if test.both else [(claim,) for claim in test.claims])
        ]
        self._show(state, look, [each for each in contenders if len(each.runs)])
        for index, known in due:
            self._stop(index, look, known, state.decision[:, index])
        for members in self.hypotheses.values():
            if len(members) > 1:
                decisions = state.decision[:, members]
                hopeless = (decisions == _OPPOSITE).any(axis=1, keepdims=True) & (decisions == _CONTINUE)
                state.decision[:, members] = np.where(hopeless, Decision.STOP_RULED_OUT, decisions)
        return state

    def passing(self, shown: Flags) -> Flags:
        """From the claims that are shown, (run, comparison), flag the main claims whose guardrails all are."""
        if len(self.hypotheses) == len(self.shares):
            return shown
        passing = np.zeros_like(shown)
        for main, members in self.hypotheses.items():
            passing[:, main] = shown[:, members].all(axis=1)
        return passing

    def level_of(self, index: int, passed: Floats) -> Floats:
        """Return a comparison's level in runs where others that held this share of alpha have been shown."""
        share = self.shares[index]
        held = np.maximum(1 - passed, share) if self.family.multiplicity == "holm" else np.ones_like(passed)
        return np.asarray(self.level * share / held)

    def steps(self, index: int, look: int, evidence: Evidence, runs: Ints | None = None) -> float | Floats:
        """Return the place in the table of bounds: the look's number, or that of the information in each run."""
        if not self.bounds[index].by_information:
            return look
        information = self._information(index, evidence.observed, runs)
        if len(self.bounds[index].information):
            return self.bounds[index].step_at(information)
        gain = information / self._information(index, evidence.unadjusted or evidence.observed, runs)
        units = self.family.comparisons[index].looks[look - 1]
        return self.step_at_units(index, self.samplings[index].advanced(units, np.maximum(gain, 1)))

    def step_at_units(self, index: int, units: Floats) -> Floats:
        """Return the place of so many units among a comparison's looks."""
        looks = self.family.comparisons[index].looks
        return np.asarray(np.interp(units, looks, np.arange(1, len(looks) + 1)))

    def _information(self, index: int, sample: Sample, runs: Ints | None) -> Floats:
        part, question = sample if runs is None else sample.take(runs), self.questions[index]
        variance = 1 / self.mirrors[index].information(part, question.null)
        if part.overshoot is not None:
            # A deep unmet loss holds the statistic back as more variance would. Bounds must not run ahead of it.
            depth = part.overshoot.mean(axis=0) * question.comparison.largest_unit
            variance += _UNMET_DRAG * question.distance * depth / np.maximum(part.total(part.sizes), 1)
        return np.asarray(1 / variance)

    def futility_claims(
        self, index: int, look: int, evidence: Evidence
    ) -> list[tuple[Sample, int, float | Floats]]:
        """Return each claim of futility as its reading, sign and null."""
        question, reach = self.questions[index], self.bounds[index].reach
        claims: list[tuple[Sample, int, float | Floats]] = []
        for sign, null in question.futility.claims:
            sample = evidence.doubting(sign) if self.family.doubts_futility else evidence.observed
            if reach is None:
                claims.append((sample, sign, null))
            else:
                detectable = reach * self._final_error(index, look, sample, evidence.unadjusted)
                claims.append((sample, sign, -np.minimum(question.null + detectable, 1 - 1e-6)))
        return claims

    def _final_error(self, index: int, look: int, sample: Sample, unadjusted: Sample | None) -> Floats:
        """Return the standard error that all the units would give, at the disagreement seen so far.

        Known scores add nothing once every unit is in, so that rests on the `unadjusted` units if there are any.
        """
        looks = self.family.comparisons[index].looks
        information = self.mirrors[index].information(unadjusted or sample, self.questions[index].null)
        return np.asarray((information * (looks[-1] / looks[look - 1])) ** -0.5)

    def _contender(
        self, index: int, claims: tuple[Claim, ...], evidence: Evidence, look: int, decision: Ints
    ) -> _Contender:
        lowest = self.bounds[index].lowest(self.level, look)
        runs, ceilings = self.statistics[index].may_reach(
            evidence.doubting(claims[0].sign), *claims[0], lowest
        )
        eligible = (decision[runs] == _CONTINUE) & evidence.within_caps[runs]
        steps = self.steps(index, look, evidence, runs[eligible])
        return _Contender(index, claims, evidence, runs[eligible], ceilings[eligible], steps)

    def _show(self, state: FamilyState, look: int, contenders: list[_Contender]) -> None:
        """Only efficacy passes alpha on. It does so within the look, so repeat for runs that changed."""
        if not contenders:
            return
        passed = np.einsum("rc,c->r", self.passing(state.decision == _EFFICACY), self.shares)
        changed = np.ones(len(passed), dtype=bool)
        while changed.any():
            unsettled, changed = changed, np.zeros_like(changed)
            for index, claims, evidence, runs, ceilings, steps in contenders:
                places = np.flatnonzero(unsettled[runs] & (state.decision[runs, index] == _CONTINUE))
                if not len(places):
                    continue
                bounds = self.bounds[index].efficacy(
                    self.level_of(index, passed[runs[places]]), of_runs(steps, places)
                )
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
                if isinstance(steps, np.ndarray):
                    state.step[shown, index] = steps[places[crossed]]
                members = self.hypotheses[self.main_of[index]]
                complete = shown[(state.decision[shown[:, None], members] == _EFFICACY).all(axis=1)]
                passed[complete] += self.shares[index]
                changed[complete] = True

    def _stop(self, index: int, look: int, evidence: Evidence, decision: Ints) -> None:
        """End the runs that have not shown efficacy and need not go on."""
        running = decision == _CONTINUE
        sound = running & evidence.within_caps
        if self.family.concludes_opposite and self.questions[index].has_opposite:
            opposite = self._opposite(index, look, evidence, sound)
            decision[opposite] = _OPPOSITE
            running[opposite] = sound[opposite] = False
        looks = self.family.comparisons[index].looks
        if look >= len(looks):
            decision[running] = Decision.INVALID
            decision[sound] = Decision.MAX_SAMPLE
            return
        if evidence.past_recovery is not None and looks[-1] - looks[look - 1] >= _WORTH_ENDING:
            decision[running & evidence.past_recovery] = Decision.INVALID
        if self.bounds[index].has_futility:
            eligible = sound if self.family.doubts_futility else running
            decision[self._futile(index, look, evidence, eligible)] = Decision.STOP_FUTILITY

    def _opposite(self, index: int, look: int, evidence: Evidence, eligible: Flags) -> Ints:
        """The opposite is tested at the comparison's first share of alpha, as its interval is."""
        bounds, level = self.bounds[index], self.level * self.shares[index]
        reached = [
            reaching(
                self.statistics[index],
                (evidence.doubting(sign), sign, null),
                bounds.lowest(level, look, -1),
                lambda runs: bounds.efficacy(level, self.steps(index, look, evidence, runs), -1),
                eligible,
            )
            for sign, null in self.questions[index].efficacy.opposite.claims
        ]
        return np.concatenate(reached)

    def _futile(self, index: int, look: int, evidence: Evidence, eligible: Flags) -> Flags:
        question, bounds = self.questions[index], self.bounds[index]
        bound = bounds.futility(self.steps(index, look, evidence))
        claims = self.futility_claims(index, look, evidence)
        reached = np.zeros((len(claims), len(eligible)), dtype=bool)
        for row, claim in zip(reached, claims, strict=True):
            row[reaching(self.mirrors[index], claim, bound, lambda runs: of_runs(bound, runs), eligible)] = (
                True
            )
        futile: Flags = question.futility.combine.reduce(reached)
        if bounds.reach is not None and question.has_opposite:
            # A candidate that is on course to be shown worse goes on, so that the result can say so.
            runs = np.flatnonzero(futile)
            sample, looks = evidence.favouring.take(runs), question.comparison.looks
            error = self._final_error(
                index, look, sample, evidence.unadjusted and evidence.unadjusted.take(runs)
            )
            shortfall = (question.null - sample.mean_and_error()[0]) / error
            shortfall += self.family.harm_allowance * (looks[-1] / looks[look - 1] - 1) ** 0.5
            futile[runs] = shortfall < bounds.efficacy(self.level * self.shares[index], len(looks), -1)
        return futile


def reaching(
    statistic: LikelihoodRatio,
    claim: tuple[Sample, int, float | Floats],
    lowest: float | Floats,
    bound_of: Callable[[Ints], float | Floats],
    eligible: Flags,
) -> Ints:
    """Return the eligible runs in which a claim reaches its bound. Cheap limits on the statistic settle most."""
    sample, sign, null = claim
    runs, ceilings = statistic.may_reach(sample, sign, null, lowest)
    runs, ceilings = runs[eligible[runs]], ceilings[eligible[runs]]
    bound = np.broadcast_to(bound_of(runs), len(runs))
    runs, bound = runs[ceilings >= bound], bound[ceilings >= bound]
    reached = np.zeros(len(runs), dtype=bool)
    if len(runs):
        reached[statistic.surely_reaches(sample.take(runs), sign, of_runs(null, runs), bound)] = True
    if len(unsure := runs[~reached]):
        reached[~reached] = (
            statistic.value(sample.take(unsure), sign, of_runs(null, unsure)) >= bound[~reached]
        )
    return runs[reached]
