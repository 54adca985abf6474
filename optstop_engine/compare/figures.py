"""The figures of a comparison stay valid although the data chose when to stop."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from optstop_engine.arrays import Flags, Floats, Ints, of_runs, take
from optstop_engine.compare.boundaries import NEVER, Paths
from optstop_engine.compare.evidence import Evidence, Sample
from optstop_engine.compare.result import ComparisonResult
from optstop_engine.compare.roots import falling_root
from optstop_engine.compare.rule import FamilyState, StoppingRule
from optstop_engine.decision import Decision
from optstop_engine.holm import holm_adjusted

_FUTILE = (Decision.STOP_OPPOSITE, Decision.STOP_RULED_OUT)
_NAMES = np.array([(Decision.STOP_FUTILITY if each in _FUTILE else each).name for each in Decision])


LOWEST_Z = -2.0
"""Stage-wise figures hold from here up. Further down, the chance of an earlier stop no longer matters."""
_FLOOR = 9.0


class Stagewise:
    """The stage-wise ordering of outcomes at the last of `fractions`, after staying under `bounds` before.

    An effect is given as the z value that it leads one to expect at this look.
    """

    def __init__(self, fractions: Sequence[float], bounds: Sequence[float]) -> None:
        self._paths = _survivors(tuple(each / fractions[-1] for each in fractions), tuple(bounds))

    def p(self, z: Floats, effect: Floats) -> Floats:
        """Return the chance of an earlier stop, or of a larger z now."""
        time, sums, mass = self._paths
        drift = effect[:, None]
        with np.errstate(divide="ignore"):
            tilted = np.exp(np.log(mass) + drift * sums - drift**2 * time / 2)
        below = ndtr((z[:, None] - sums - drift * (1 - time)) / (1 - time) ** 0.5)
        return np.asarray(1 - (tilted * below).sum(axis=1))

    def effect(self, z: Floats, chance: float = 0.5) -> Floats:
        """Return the effect under which `p` is `chance`: the median-unbiased estimate, or an interval's end."""
        unadjusted = z + ndtri(chance)
        return falling_root(
            lambda effect, runs: chance - self.p(z[runs], effect), np.minimum(z, 0) - 6, z + 6, unadjusted
        )


@lru_cache(maxsize=512)
def _survivors(fractions: tuple[float, ...], bounds: tuple[float, ...]) -> Paths:
    paths = Paths()
    for (time, next_time), bound in zip(pairwise(fractions), bounds, strict=False):
        paths = paths.within(time, next_time, -_FLOOR, bound)
    return paths


class _Pull(NamedTuple):
    """A boundary that could have stopped some runs earlier pulls their estimates toward itself."""

    claims: Sequence[tuple[Sample, int, float | Floats]]
    both: bool
    runs: Flags
    earlier_bounds: list[float]
    highest: float = NEVER
    """A z value past this says no more about an earlier stop."""


class FamilyRule(StoppingRule):
    """The stopping rule with its results, in the user's terms."""

    def blank(self, index: int) -> ComparisonResult:
        return ComparisonResult(**self._terms(index))

    def results(
        self,
        state: FamilyState,
        index: int,
        look: int,
        evidence: Evidence,
        details: Sequence[Mapping[str, Any]] | None = None,
    ) -> list[ComparisonResult]:
        """Describe runs whose last look at comparison `index` was `look`. What came later is left out.

        `details` holds each run's descriptive fields, such as the models' own scores.
        """
        question, bounds = self.questions[index], self.bounds[index]
        comparison, decision = question.comparison, state.decision[:, index]
        shown = (state.shown_at > 0) & (state.shown_at <= look)
        others = self.passing(shown) & (np.arange(len(self.shares)) != self.main_of[index])
        level = self.level_of(index, (others @ self.shares).round(12))
        steps, side = self.steps(index, look, evidence), np.sign(state.statistic[:, index])
        leanings = [
            self.statistics[index].signed(evidence.doubting(c.sign), *c) for c in question.efficacy.claims
        ]
        statistic = question.efficacy.combine.reduce(leanings)
        futility_bound: Any = np.full(len(side), None)
        if bounds.has_futility and look < len(comparison.looks):
            mirrored = [
                self.mirrors[index].signed(*claim) for claim in self.futility_claims(index, look, evidence)
            ]
            futility_bound = statistic + question.futility.combine.reduce(mirrored) - bounds.futility(steps)

        def in_own_units(advantage: Floats) -> Any:
            return comparison.origin + advantage * evidence.stretch * comparison.scale

        low, high = self.interval(index, look, evidence, side)
        estimate = in_own_units(evidence.observed.mean_and_error()[0]).astype(object)
        adjusted = np.full(len(side), None)
        if (stopped := decision != Decision.CONTINUE).any():
            unbiased = np.clip(self.adjusted_estimate(index, look, evidence, level, decision), low, high)
            adjusted[stopped] = in_own_units(unbiased)[stopped]
        if self.family.doubts_futility:
            unscored = evidence.observed.total(evidence.observed.sizes) == 0
            estimate[unscored] = adjusted[unscored] = None
        low, high = np.sort([in_own_units(low), in_own_units(high)], axis=0)
        adjusted_p: Any = self._adjusted_p(state, index, steps, others, statistic).astype(object)
        adjusted_p[~evidence.within_caps] = None
        columns = {
            "decision": _NAMES[decision],
            "units": evidence.against.counts.sum(axis=0).round().astype(int),
            "estimate": estimate,
            "low": low,
            "high": high,
            "adjusted_estimate": adjusted,
            "adjusted_p": adjusted_p,
            "statistic": statistic,
            "efficacy_bound": bounds.efficacy(level, steps),
            "futility_bound": futility_bound,
            "withheld": ~evidence.within_caps,
            "ruled_out": decision == Decision.STOP_RULED_OUT,
            "winner": np.array([None, comparison.candidate, comparison.baseline])[
                side.astype(int) * question.names_winner
            ],
            "promotable": self.promotable(state, index),
        }
        if self.family.concludes_opposite:
            undecided = np.where(decision == Decision.STOP_OPPOSITE, "opposite", "undecided")
            columns["conclusion"] = np.where(side != 0, "shown", undecided)
        terms = self._terms(index)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            ComparisonResult(
                **terms, **dict(zip(columns, row, strict=True)), **(details[run] if details else {})
            )
            for run, row in enumerate(rows)
        ]

    def promotable(self, state: FamilyState, index: int) -> Flags:
        """Flag the runs in which this comparison's candidate has its main claim and all of its guardrails shown."""
        return self.passing(state.statistic > 0)[:, self.main_of[index]]

    def interval(self, index: int, look: int, evidence: Evidence, side: Floats) -> tuple[Floats, Floats]:
        """Return repeated confidence limits for the candidate's advantage, at the comparison's first share of alpha.

        Each end takes the reading of missing data that pushes it outward. An end then moves to the null
        where it would contradict the decision. `side` is the sign of the state's statistic.
        """
        test, steps = self.questions[index].efficacy, self.steps(index, look, evidence)
        ends = {}
        for sign in (1, -1):
            bound = self.bounds[index].efficacy(self.level * self.shares[index], steps, sign)
            ends[sign] = sign * self.statistics[index].confidence_limit(evidence.doubting(sign), sign, bound)
        for sign, null in test.claims:
            shown = side != 0 if test.both else side == sign
            ends[sign] = np.where(shown, np.maximum(ends[sign], null), ends[sign])
        for sign, null in test.claims + test.opposite.claims * self.family.concludes_opposite:
            ends[sign] = np.where(evidence.within_caps, ends[sign], np.minimum(ends[sign], null))
        # The search stops just short of the range's end, where the statistic is undefined.
        low, high = (np.where(ends[sign] < -1 + 1e-8, -1.0, ends[sign]) for sign in (1, -1))
        return low, -high

    def adjusted_estimate(
        self, index: int, look: int, evidence: Evidence, level: Floats, decision: Ints
    ) -> Floats:
        """Return the stage-wise median-unbiased estimate, with each boundary's pull taken out on its own.

        Each pull then depends only on that boundary's own z scale, and not on the planned disagreement.
        """
        mirror, comparison = self.mirrors[index], self.family.comparisons[index]
        estimate, error = evidence.observed.mean_and_error()[0], mirror.error(evidence.observed)
        times = self.samplings[index].information_times(comparison.looks[:look])
        if times is None:
            return estimate
        adjusted = estimate.copy()
        for claims, both, flags, earlier, highest in (
            self._pulls(index, look, evidence, level, decision) if look > 1 else ()
        ):
            runs = np.flatnonzero(flags)
            sample = evidence.observed.take(runs)
            leanings = np.array(
                [mirror.signed(sample, sign, of_runs(null, runs)) for _, sign, null in claims]
            )
            nearest = leanings.argmin(axis=0) if both else leanings.argmax(axis=0)
            z = np.clip(np.choose(nearest, leanings), LOWEST_Z, highest)
            pull = (z - Stagewise(times, earlier).effect(z)) * error[runs]
            if both:  # such a boundary pulls toward zero, so undoing it moves outward
                pull = np.minimum(pull, np.abs(estimate[runs]))
            adjusted[runs] -= np.array([sign for _, sign, _ in claims])[nearest] * pull
        return adjusted

    def _pulls(self, index: int, look: int, evidence: Evidence, level: Floats, decision: Ints) -> list[_Pull]:
        """In a table by information, the earlier looks are taken to have seen today's disagreement."""
        question, bounds = self.questions[index], self.bounds[index]
        looks = np.array(question.comparison.looks[:look])
        efficacy = [(evidence.observed, *claim) for claim in question.efficacy.claims]
        now = np.broadcast_to(self.steps(index, look, evidence), len(level)).round().astype(int)
        # From below, the opposite's bound acts only where futility does not come first.
        behind = evidence.observed.mean_and_error()[0] < question.null
        sampled_on = behind & (decision != Decision.STOP_FUTILITY) & (bounds.reach is not None)
        passed_over = sampled_on | (not bounds.has_futility)
        pulls: list[_Pull] = []
        for step in np.unique(now).tolist():
            steps: Sequence[Any] = range(1, look)
            if len(bounds.information):
                steps = list(bounds.step_at(bounds.information[step - 1] * looks[:-1] / looks[-1])[:, None])
            elif bounds.by_information:
                units = question.comparison.looks[step - 1] * looks[:-1] / looks[-1]
                steps = list(self.step_at_units(index, units)[:, None])
            for each in np.unique(level[now == step]):
                earlier = [bounds.efficacy(each, then).item() for then in steps]
                pulls.append(
                    _Pull(efficacy, question.efficacy.both, (now == step) & (level == each), earlier)
                )
            futile, opposed = (now == step) & ~passed_over, (now == step) & passed_over
            if futile.any():
                earlier = [bounds.futility(then).item() for then in steps]
                # A run that was on course for harm went on although it was past these bounds.
                highest = NEVER if bounds.reach is None else earlier[-1]
                claims = self.futility_claims(index, look, evidence)
                pulls.append(_Pull(claims, question.futility.both, futile, earlier, highest))
            if opposed.any() and self.family.concludes_opposite and question.has_opposite:
                opposite = [(evidence.observed, *claim) for claim in question.efficacy.opposite.claims]
                earlier = [
                    bounds.efficacy(self.level * self.shares[index], then, -1).item() for then in steps
                ]
                pulls.append(_Pull(opposite, False, opposed, earlier))
        return pulls

    def _adjusted_p(
        self, state: FamilyState, index: int, steps: float | Floats, passed: Flags, statistic: Floats
    ) -> Floats:
        """Adjust repeated p-values by Holm's method, in which a hypothesis that was not shown counts as 1."""
        mains, p_values = list(self.hypotheses), np.ones(passed.shape)
        for main in np.flatnonzero(passed.any(axis=0)).tolist():
            runs = np.flatnonzero(passed[:, main])
            part = take(state, runs)
            p_values[runs, main] = np.max(
                [self._p_when_shown(part, each) for each in self.hypotheses[main]], axis=0
            )
        own = self.main_of[index]
        p_values[:, own] = self.bounds[index].repeated_p(statistic, steps)
        if self.family.multiplicity == "holm":
            adjusted = holm_adjusted(p_values[:, mains], self.shares[mains])[:, mains.index(own)]
        else:
            adjusted = p_values[:, own] / self.shares[index]
        return np.minimum(1.0, adjusted * self.family.alpha / self.level)

    def _p_when_shown(self, state: FamilyState, index: int) -> Floats:
        bounds, statistic = self.bounds[index], np.abs(state.statistic[:, index])
        if bounds.by_information:
            return bounds.repeated_p(statistic, state.step[:, index])
        p_values = np.empty(len(statistic))
        for look in np.unique(state.shown_at[:, index]).tolist():
            runs = state.shown_at[:, index] == look
            p_values[runs] = bounds.repeated_p(statistic[runs], look)
        return p_values

    def _terms(self, index: int) -> dict[str, Any]:
        question = self.questions[index]
        family, comparison = question.family, question.comparison
        distance = abs(comparison.scale) * question.span
        terms = {
            "baseline": comparison.baseline,
            "candidate": comparison.candidate,
            "task": comparison.task,
            "question": family.question,
            "estimand": family.estimand,
            "threshold": family.threshold,
            "margin": family.margin and family.margin * distance,
            "min_effect": None if family.any_effect else family.min_effect * distance or None,
            "higher_is_better": comparison.scale > 0,
            "notation": comparison.notation,
            "power": family.power,
            "max_units": comparison.looks[-1],
            "confidence": round(1 - 2 * family.alpha / family.generations / question.efficacy.chances, 12),
        }
        if comparison.task is None:
            terms["task_weights"] = "stated" if isinstance(family.task_weights, dict) else family.task_weights
        guardrail = comparison.guardrail
        if not (guardrail and guardrail.rule.metric):
            terms["item_weights"] = family.item_weights
        if guardrail is None:
            return terms | ({"reducer": family.reducer, "epochs": family.epochs} if family.reduces else {})
        rule = guardrail.rule
        terms |= {"guardrail": rule.name, **rule.model_dump(exclude={"task", "margin", "above", "below"})}
        if (
            rule.metric and rule.limit is not None
        ):  # its figures are in its own units, and on unweighted trials
            side = {"question": "above" if rule.above else "below", "higher_is_better": bool(rule.above)}
            terms |= side | {"task_weights": "items"}
        return terms
