"""Worlds of models whose true scores are known, and runs of the rule for the best of many in them.

Each model misses a unit with its own chance, independently of the others, so the differences from any one model
correlate at about one half. A run draws each model's misses exactly. The units that two models both miss, which
move only the spread of their difference, are drawn from a normal curve with their exact mean and variance.
"""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints, put, take
from optstop_engine.compare.draws import binomial, binomial_pmf, hypergeometric
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.simulate import Tally
from optstop_engine.compare.statistic import Claim
from optstop_engine.decision import Decision
from optstop_engine.selection.rule import SelectionRule
from optstop_engine.selection.scores import PairCheck
from plans.family import ResolvedFamily

_NEVER = 1e-7
"""A pair is not tested where it could pass only with a count of disagreements as unlikely as this."""
_LEADS_TRIED = 400
_BATCH_CELLS = 250_000
"""Runs times models are kept to this in a batch, so that its arrays stay in a processor's cache."""
_FEW_DISAGREEMENTS, _MOST_DISAGREEMENTS = 0.05, 0.5
_RARE_LOSSES = 0.05
_SECONDS_PER_MODEL = 15e-9
_UNEVEN_CLUSTERS = 4
"""Each further size of cluster costs the gate this many times as much, since its pairs' counts seldom repeat."""
_GRADED_DISAGREEMENT = 0.4
"""The share of units on which two models are assumed to differ, when planning for graded scores."""


class AlikeModels(NamedTuple):
    """Some models score `top` on a unit, or `step` less with the chance `miss`."""

    models: int
    miss: float
    top: float = 1.0

    def mean(self, step: float) -> float:
        return self.top - step * self.miss


class World(NamedTuple):
    kinds: tuple[AlikeModels, ...]
    """At most two values of `top` occur among these."""
    step: float = 1.0
    missing: float = 0.0
    """For planning, reading this share of failed trials against a model takes its expected toll on every unit."""

    @property
    def means(self) -> Floats:
        return np.repeat([kind.mean(self.step) for kind in self.kinds], [kind.models for kind in self.kinds])


def trailing(family: ResolvedFamily, gaps: Sequence[tuple[int, float]], disagreement: float) -> World:
    """Return a world with so many models at each gap behind the best, as near this disagreement as it can be."""
    widest = max(gap for _, gap in gaps)
    step = min(1.0, max((disagreement / _GRADED_DISAGREEMENT) ** 0.5, 2 * widest)) if family.graded else 1.0
    middle = (1 - max(0.0, 1 - 2 * disagreement / step**2) ** 0.5) / 2
    least = min(max(0.0, middle - widest / step / 2), 1 - widest / step)
    return World(tuple(AlikeModels(models, least + gap / step) for models, gap in gaps if models), step)


def planned(family: ResolvedFamily, lead: float) -> World:
    """Return the world that the plan's power is for: its last model leads all the others by `lead`."""
    return trailing(family, [(len(family.comparisons) - 1, lead), (1, 0.0)], family.disagreement)


class SelectionRuns(NamedTuple):
    """Each array is (run, model)."""

    decision: Ints
    shown_at: Ints
    looks: Ints

    @property
    def named(self) -> Flags:
        return self.shown_at > 0

    @property
    def passed(self) -> Flags:
        """The model that was named and, where there is a baseline, was shown to beat it or is it."""
        return np.asarray(self.decision == Decision.STOP_EFFICACY)

    def wrong(self, family: ResolvedFamily, world: World) -> Flags:
        """Flag the runs that made any false claim, in a world whose first model is the best."""
        gaps = world.means[0] - world.means
        dropped = (self.decision[:, 0] == Decision.STOP_FUTILITY) & ~self.named[:, 0]
        wrong = dropped | self.named[:, gaps >= (family.margin or 0.0) - 1e-12].any(axis=1)
        return np.asarray(wrong | (family.baseline is not None) & self.passed[:, 1:].any(axis=1))

    def successes(self, family: ResolvedFamily, world: World) -> Flags:
        """Flag the runs that named a model within the margin, and showed its win if the plan has a baseline."""
        good = world.means.max() - world.means < (family.margin or 0.0) - 1e-12
        good[0] &= family.baseline is None
        return np.asarray(self.passed[:, good].any(axis=1))


def simulate(rule: SelectionRule, world: World, runs: int, rng: np.random.Generator) -> SelectionRuns:
    """Run `runs` experiments to their end."""
    size, scores = max(1, _BATCH_CELLS // rule.models), DrawnScores(rule, world, rng)
    parts = [_batch(rule, scores, min(size, runs - first)) for first in range(0, runs, size)]
    return SelectionRuns._make(map(np.concatenate, zip(*parts, strict=True)))


def _batch(rule: SelectionRule, scores: "DrawnScores", runs: int) -> SelectionRuns:
    scores.start(runs)
    state, places = rule.start(runs), np.arange(runs)
    looks: Ints = np.zeros(state.decision.shape, np.uint8)
    running = np.ones(looks.shape, dtype=bool)
    final = SelectionRuns(state.decision, state.shown_at, looks)
    while len(places):
        scores.extend()
        looks += running
        state = rule.select(state, scores.look, scores)
        running = state.decision == np.int8(Decision.CONTINUE)
        unfinished = running.any(axis=1)
        # Setting finished runs aside costs a copy, so wait until enough have finished.
        if np.count_nonzero(unfinished) < 0.8 * len(places):
            so_far = SelectionRuns(state.decision, state.shown_at, looks)
            final, (decision, shown_at, looks) = put(final, places, so_far), take(so_far, unfinished)
            places, running = places[unfinished], running[unfinished]
            state = rule.start(len(places))._replace(decision=decision, shown_at=shown_at)
            scores.keep(unfinished)
    return final


class DrawnScores:
    """The rule's `ModelScores` in a world, for one batch of runs after another.

    A cluster's items all move together, which is the hardest case, and clusters of each size come at an even pace.
    """

    past_recovery = None

    def __init__(self, rule: SelectionRule, world: World, rng: np.random.Generator) -> None:
        self.rule, self.world, self.rng = rule, world, rng
        comparison = rule.family.comparisons[0]
        self.sizes, shares = np.array(comparison.unit_sizes).T
        self.units = _shared_out((0, *rule.looks, comparison.available_units), shares)
        """The units of each size before the first look, at each look, and in the full run."""
        self.tops = np.repeat([kind.top for kind in world.kinds], [kind.models for kind in world.kinds])
        self._least_leads: dict[tuple[int, Claim], float] = {}

    def start(self, runs: int) -> None:
        shape = (len(self.sizes), runs, self.rule.models)
        self.look, self.misses = 0, np.zeros(shape, dtype=np.int32)
        self.luck = self.rng.standard_normal(shape, dtype=np.float32)
        self.within_caps = np.ones(shape[1:], dtype=bool)

    def extend(self) -> None:
        """Draw the units that the next look adds."""
        self.look += 1
        for misses, units in zip(self.misses, self.units.T, strict=True):
            seen, everything, first = int(units[self.look - 1]), int(units[-1]), 0
            added = int(units[self.look]) - seen
            for kind in self.world.kinds:
                own = misses[:, first : first + kind.models]
                if self.rule.sampling.exhaustive:
                    # Rounding favours the best, so that the others stay at or behind their nominal gaps.
                    rounded = math.floor if first == self.world.means.argmax() else math.ceil
                    left = rounded(round(kind.miss * everything, 6)) - own.ravel()
                    own += hypergeometric(self.rng, left, everything - seen, added).reshape(own.shape)
                elif kind.miss > 0:
                    own += binomial(self.rng, np.full(own.size, added), added, kind.miss).reshape(own.shape)
                first += kind.models
        totals = (self.tops * (self.units[self.look] @ self.sizes)).astype(np.float32)
        for misses, size in zip(self.misses, self.sizes, strict=True):
            totals = totals - np.multiply(misses, size * self.world.step, dtype=np.float32)
        self.lowest: Floats = totals
        self.highest = self.lowest

    def keep(self, runs: Flags) -> None:
        self.misses, self.luck = (each.compress(runs, axis=1) for each in (self.misses, self.luck))
        self.within_caps = self.within_caps[runs]

    def test(self, check: PairCheck, runs: Ints, models: Ints, rivals: Ints) -> Flags:
        losses, wins = self._losses_and_wins(
            runs * self.rule.models + models, runs * self.rule.models + rivals
        )
        head_start = self.tops[models] - self.tops[rivals] if np.ptp(self.tops) else np.zeros(1)
        if len(self.sizes) > 1:
            return check(self._sample(losses, wins, head_start), None)
        # Thousands of pairs have the same counts, so each count is checked once.
        sides = (np.sign(head_start), losses[0], wins[0])
        least = [int(each.min()) for each in sides]
        shape = tuple(int(each.max()) - low + 1 for each, low in zip(sides, least, strict=True))
        cells = np.ravel_multi_index(
            [each.astype(int) - low for each, low in zip(sides, least, strict=True)], shape
        )
        answers = np.zeros(math.prod(shape), dtype=bool)
        answers[cells] = True
        distinct = np.flatnonzero(answers)
        sign, lost, won = np.array(np.unravel_index(distinct, shape)) + np.array(least)[:, None]
        answers[distinct] = check(self._sample(lost[None], won[None], sign * np.ptp(self.tops)), None)
        return np.asarray(answers[cells])

    def least_lead(self, claim: Claim) -> float:
        """Ask the rule's own statistic about a range of leads, each with the least spread that can happen."""
        if (self.look, claim) not in self._least_leads:
            units = self.units[self.look]
            pairs = combinations_with_replacement(self.world.kinds, 2)
            rate = min(a.miss + b.miss - 2 * a.miss * b.miss for a, b in pairs if a is not b or a.models > 1)
            fewest = [
                np.searchsorted(binomial_pmf(np.arange(each + 1), each, rate).cumsum(), _NEVER)
                for each in units
            ]
            halves = np.repeat(np.array(fewest)[:, None] / 2, _LEADS_TRIED, axis=1)
            gaps = np.linspace(0, 1, _LEADS_TRIED) ** 2
            first = self.rule.reaches(self._sample(halves, halves, gaps), None, claim, self.look).argmax()
            self._least_leads[self.look, claim] = (
                float(gaps[first - 1] * (units @ self.sizes)) if first else -math.inf
            )
        return self._least_leads[self.look, claim]

    def _losses_and_wins(self, cells: Ints, others: Ints) -> tuple[Floats, Floats]:
        """Return for each size of unit the counts of some pairs, given as flat places in (run, model)."""
        classes, units = len(self.sizes), self.units[self.look][:, None].astype(np.float32)
        misses = self.misses.reshape(classes, -1)
        own, theirs = (misses.take(each, axis=1).astype(np.float32) for each in (cells, others))
        mean = own * theirs / np.maximum(units, 1)
        spread = np.sqrt(mean * (units - own) * (units - theirs) / np.maximum(units * (units - 1), 1))
        both = np.rint(mean + spread * self.luck.reshape(classes, -1).take(others, axis=1))
        both = np.minimum(np.maximum(both, np.maximum(own + theirs - units, 0)), np.minimum(own, theirs))
        return own - both, theirs - both

    def _sample(self, losses: Floats, wins: Floats, head_start: Floats) -> Sample:
        """Counts are (size of unit, pair), and `head_start` adds to a pair's difference on every item."""
        world, ties = self.world, self.units[self.look][:, None] - losses - wins
        steps = np.repeat([-world.step, 0.0, world.step], len(self.sizes))[:, None]
        # Only a cell that no unit can fall in lies under -1.
        differences = np.maximum(steps + head_start, -1) * (1 - world.missing) - world.missing
        sizes = np.tile(self.sizes, 3)[:, None]
        return Sample(differences * sizes, sizes, np.vstack([losses, ties, wins], dtype=float))


def _shared_out(totals: tuple[int, ...], shares: Floats) -> Ints:
    """Share each of some rising totals among the classes, so that no class ever shrinks: (total, class)."""
    places = np.concatenate([(np.arange(totals[-1]) + 0.5) / share for share in shares])
    classes = np.argsort(places, kind="stable")[: totals[-1]] // totals[-1]
    return np.array([np.bincount(classes[:total], minlength=len(shares)) for total in totals])


class SelectionScenario(NamedTuple):
    name: str
    world: World
    share: float = 1.0
    """Every model takes part, since the rule compares them with each other."""

    @property
    def width(self) -> int:
        return len(self.world.means)

    def seconds(self, family: ResolvedFamily) -> float:
        first = family.comparisons[0]
        sizes = 1 + _UNEVEN_CLUSTERS * (len(first.unit_sizes) - 1)
        return self.width * len(first.looks) * sizes * _SECONDS_PER_MODEL

    def rule(self, family: ResolvedFamily) -> SelectionRule:
        return SelectionRule(family)

    def run(self, rule: SelectionRule, runs: int, rng: np.random.Generator) -> Tally:
        ran = simulate(rule, self.world, runs, rng)
        wrong, right = (int(each(rule.family, self.world).sum()) for each in (ran.wrong, ran.successes))
        return Tally(wrong, 0, right)


def selection_scenarios(family: ResolvedFamily, lead: float) -> list[SelectionScenario]:
    """Return the world that the power is for, in which one model has this `lead`, and then the nulls.

    A run errs if it names a model outside the margin or drops the true best. A baseline is the true best, so
    any win over it is false too. A near tie is at its hardest when the gap has shrunk to nothing.
    """
    others, margin = len(family.comparisons) - 1, family.margin or 0.0
    worlds = {
        "power": planned(family, lead),
        "all others just outside the margin": trailing(
            family, [(1, 0), (others, margin)], family.disagreement
        ),
        "many near ties": trailing(family, [(1 + others, 0)], _MOST_DISAGREEMENTS),
        "half near ties and half just outside the margin, seldom disagreeing": trailing(
            family, [(1 + others // 2, 0), (others - others // 2, margin)], _FEW_DISAGREEMENTS
        ),
    }
    if family.graded:
        steady = AlikeModels(1, 0.0, 1 - _RARE_LOSSES)
        worlds["near ties with small gains and 5% total losses"] = World(
            (steady, AlikeModels(others, _RARE_LOSSES))
        )
    return [SelectionScenario(*each) for each in worlds.items()]
