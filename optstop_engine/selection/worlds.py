"""This runs the production rule on models whose true scores are known.

Each model misses a unit with its own chance, independently of the others, so the differences from any one model
correlate at about one half. A run draws each model's misses exactly. The units that two models both miss, which
move only the spread of their difference, are drawn from a normal curve with their exact mean and variance.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints, put, take
from optstop_engine.compare.draws import binomial, binomial_pmf, hypergeometric
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.statistic import Claim
from optstop_engine.decision import Decision
from optstop_engine.selection.rule import SelectionRule
from plans.family import ResolvedFamily

_GRADED_DISAGREEMENT = 0.4
"""This is the share of units on which two models are assumed to differ, when planning for graded scores."""
_NEVER = 1e-7
"""A pair is not tested where it could pass only with a count of disagreements as unlikely as this."""
_BATCH_CELLS = 250_000
"""Runs times models are kept to this in a batch, so that its arrays stay in a processor's cache."""


class Kind(NamedTuple):
    """Some models score `top` on a unit, or `step` less with the chance `miss`."""

    models: int
    miss: float
    top: float = 1.0

    def mean(self, step: float) -> float:
        return self.top - step * self.miss


class World(NamedTuple):
    kinds: tuple[Kind, ...]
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
    return World(tuple(Kind(models, least + gap / step) for models, gap in gaps if models), step)


def planned(family: ResolvedFamily, lead: float) -> World:
    """Return the world that the plan's power is for: its last model leads all the others by `lead`."""
    return trailing(family, [(len(family.comparisons) - 1, lead), (1, 0.0)], family.disagreement)


class Runs(NamedTuple):
    """Each array is (run, model)."""

    decision: Ints
    shown_at: Ints
    looks: Ints

    @property
    def named(self) -> Flags:
        return self.shown_at > 0

    @property
    def passed(self) -> Flags:
        """This flags a model that was named and, where there is a baseline, was shown to beat it or is it."""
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


def simulate(rule: SelectionRule, world: World, runs: int, rng: np.random.Generator) -> Runs:
    """Run `runs` experiments to their end."""
    size = max(1, _BATCH_CELLS // rule.models)
    least_lead = cache(partial(_least_lead, rule, world))
    parts = [
        _batch(DrawnScores(rule, world, min(size, runs - first), rng, least_lead))
        for first in range(0, runs, size)
    ]
    return Runs._make(map(np.concatenate, zip(*parts, strict=True)))


def _batch(scores: "DrawnScores") -> Runs:
    rule, runs = scores.rule, len(scores.within_caps)
    state, places = rule.start(runs), np.arange(runs)
    looks: Ints = np.zeros(state.decision.shape, np.uint8)
    running = np.ones(looks.shape, dtype=bool)
    final = Runs(state.decision, state.shown_at, looks)
    while len(places):
        scores.extend()
        looks += running
        state = rule.select(state, scores.look, scores)
        running = state.decision == np.int8(Decision.CONTINUE)
        unfinished = running.any(axis=1)
        # Setting finished runs aside costs a copy, so wait until enough have finished.
        if np.count_nonzero(unfinished) < 0.8 * len(places):
            so_far = Runs(state.decision, state.shown_at, looks)
            final, (decision, shown_at, looks) = put(final, places, so_far), take(so_far, unfinished)
            places, running = places[unfinished], running[unfinished]
            state = rule.start(len(places))._replace(decision=decision, shown_at=shown_at)
            scores.keep(unfinished)
    return final


class DrawnScores:
    """These are the rule's `Scores` in a world. A cluster's items all move together, which is the hardest case."""

    def __init__(
        self,
        rule: SelectionRule,
        world: World,
        runs: int,
        rng: np.random.Generator,
        least_lead: Callable[[int, Claim], float],
    ) -> None:
        self.rule, self.world, self.rng, self._least_lead, self.look = rule, world, rng, least_lead, 0
        comparison, shape = rule.family.comparisons[0], (runs, rule.models)
        self.sizes, shares = np.array(comparison.unit_sizes).T
        self.tops = np.repeat([kind.top for kind in world.kinds], [kind.models for kind in world.kinds])
        self.units = _shared_out((0, *rule.looks, comparison.available_units), shares)
        """This holds the units of each size before the first look, at each look, and in the full run."""
        self.misses = np.zeros((len(self.sizes), *shape), dtype=np.int32)
        self.chance = rng.standard_normal((len(self.sizes), *shape), dtype=np.float32)
        self.lowest = self.highest = np.zeros(shape)
        self.within_caps, self.past_recovery = np.ones(shape, dtype=bool), None

    def extend(self) -> None:
        """Draw the units that the next look adds."""
        self.look += 1
        for misses, units in zip(self.misses, self.units.T, strict=True):
            seen, everything, first = int(units[self.look - 1]), int(units[-1]), 0
            added = int(units[self.look]) - seen
            for kind in self.world.kinds:
                own = misses[:, first : first + kind.models]
                if self.rule.family.estimand == "full_run":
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
        self.lowest = self.highest = totals

    def keep(self, runs: Flags) -> None:
        self.misses, self.chance = (each.compress(runs, axis=1) for each in (self.misses, self.chance))
        self.within_caps = self.within_caps[runs]

    def lead(self, runs: Ints, models: Ints, rivals: Ints) -> Sample:
        classes, units = len(self.sizes), self.units[self.look][:, None]
        cells, others = runs * self.rule.models + models, runs * self.rule.models + rivals
        own, theirs = (self.misses.reshape(classes, -1).take(each, axis=1) for each in (cells, others))
        mean = own * (theirs / np.maximum(units, 1))
        spread = np.sqrt(mean * (units - own) * (units - theirs) / np.maximum(units * (units - 1), 1))
        both = np.rint(mean + spread * self.chance.reshape(classes, -1).take(others, axis=1))
        both = np.minimum(np.maximum(both, np.maximum(own + theirs - units, 0)), np.minimum(own, theirs))
        losses, wins = own - both, theirs - both
        head_start = self.tops[models] - self.tops[rivals] if np.ptp(self.tops) else np.zeros(1)
        sizes = np.tile(self.sizes, 3)[:, None]
        steps = np.repeat([-self.world.step, 0.0, self.world.step], classes)[:, None]
        differences = (steps + head_start) * (1 - self.world.missing) - self.world.missing
        return Sample(differences * sizes, sizes, np.vstack([losses, units - losses - wins, wins]))

    def least_lead(self, claim: Claim) -> float:
        return self._least_lead(self.look, claim)


def _least_lead(rule: SelectionRule, world: World, look: int, claim: Claim) -> float:
    """Ask the rule's own statistic about every lead, each with the fewest disagreements that can happen."""
    units, ((size, _), *other_sizes) = rule.looks[look - 1], rule.family.comparisons[0].unit_sizes
    if other_sizes or world.missing or len({kind.top for kind in world.kinds}) > 1:
        return -math.inf
    rate = min(a.miss * (1 - b.miss) + b.miss * (1 - a.miss) for a in world.kinds for b in world.kinds)
    leads = np.arange(units + 1)
    fewest = int(np.searchsorted(binomial_pmf(leads, units, rate).cumsum(), _NEVER))
    losses = np.maximum(fewest - leads, 0) // 2
    counts = np.array([losses, units - leads - 2 * losses, leads + losses], dtype=float)
    steps = np.array([[-1.0], [0.0], [1.0]]) * world.step * size
    reached = rule.reaches(Sample(steps, np.full((3, 1), size), counts), claim, look)
    if reached[0]:
        return -math.inf
    return float(leads[reached].min(initial=units + 1) - 0.5) * world.step * size


def _shared_out(totals: Sequence[int], shares: Floats) -> Ints:
    """Share each of some rising totals among the classes, so that no class ever shrinks: (total, class)."""
    places = np.concatenate([(np.arange(totals[-1]) + 0.5) / share for share in shares])
    classes = np.argsort(places, kind="stable")[: totals[-1]] // totals[-1]
    return np.array([np.bincount(classes[:total], minlength=len(shares)) for total in totals])
