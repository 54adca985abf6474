"""Runs of the production rule on units drawn from known populations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare.draws import multinomial
from optstop_engine.compare.evidence import Evidence
from optstop_engine.compare.rule import FamilyState, StoppingRule
from optstop_engine.decision import Decision
from plans.family import ResolvedFamily

_GRADED_TIES = 0.25
"""The share of ties assumed when planning for graded scores."""


class Cell(NamedTuple):
    """A kind of unit, by its mean difference per item."""

    chance: float
    difference: float
    size: float = 1.0
    doubt: float = 0.0
    """How much lower the difference is when missing data are read against the candidate."""
    stratum: int = 0
    """Comparisons on the same items meet the same stratum at each unit, which correlates them."""


class Population(NamedTuple):
    cells: tuple[Cell, ...]
    effect: float
    """The true advantage of the candidate."""

    @classmethod
    def of(
        cls, cells: Sequence[Cell], effect: float, sizes: Sequence[tuple[float, float]] = ((1, 1),)
    ) -> Self:
        """Each cell at each unit size. A cluster's items all move together, which is the hardest case."""
        sized = [
            c._replace(chance=c.chance * share, size=c.size * size) for size, share in sizes for c in cells
        ]
        return cls(tuple(cell for cell in sized if cell.chance > 1e-12), effect)


def three_point(effect: float, disagreement: float, step: float = 1.0) -> list[Cell]:
    """Wins and losses of `step`, and ties, with this mean and, as near as it allows, this mean square."""
    moving = min(1.0, max(disagreement / step**2, abs(effect) / step))
    lead = effect / step
    return [Cell((moving - lead) / 2, -step), Cell((moving + lead) / 2, step), Cell(1 - moving, 0.0)]


def planned(family: ResolvedFamily, index: int, effect: float) -> Population:
    """The population that the plan's `disagreement` describes."""
    step = 1.0
    if family.graded:
        step = min(1.0, (family.disagreement / (1 - _GRADED_TIES)) ** 0.5)
        step = max(abs(effect), min(step, family.disagreement / max(abs(effect), 1e-9)))
    cells = three_point(effect, family.disagreement, step)
    return Population.of(cells, effect, family.comparisons[index].unit_sizes)


class Runs(NamedTuple):
    state: FamilyState
    units: Ints
    """Units that each (run, comparison) used."""

    def wrong(self, rule: StoppingRule, populations: Sequence[Population]) -> Flags:
        """Where a false claim was made: (run, comparison)."""
        effects = np.array([population.effect for population in populations])
        false = [claim.sign * effects <= claim.null + 1e-12 for claim in rule.efficacy.claims]
        if rule.efficacy.both:
            return np.asarray((self.state.statistic > 0) & (false[0] | false[1]))
        return np.asarray((self.state.statistic > 0) & false[0] | (self.state.statistic < 0) & false[-1])


Observer = Callable[[FamilyState, int, Sequence[Evidence | None], Flags, Ints], None]
"""Called after each look with the new state, the look, its evidence, what was open, and the runs' numbers."""


def simulate(
    rule: StoppingRule,
    populations: Sequence[Population],
    runs: int,
    rng: np.random.Generator,
    observer: Observer | None = None,
) -> Runs:
    """Run `runs` experiments to their end, with one population for each comparison."""
    comparisons = rule.family.comparisons
    streams = [_Stream(population, runs) for population in populations]
    state, final = rule.start(runs), rule.start(runs)
    units = np.zeros(state.decision.shape, np.int32, "F")
    final_units, places = units.copy("F"), np.arange(runs)
    look = 0
    while len(places):
        look += 1
        running = state.decision == np.int8(Decision.CONTINUE)
        strata: dict[object, list[Ints]] = {}
        evidence: list[Evidence | None] = [None] * len(comparisons)
        for index in np.flatnonzero(running.any(axis=0)).tolist():
            looks, stream = (0, *comparisons[index].looks), streams[index]
            added = looks[look] - looks[look - 1]
            shared = (comparisons[index].task, added, stream.strata)
            if shared not in strata:
                strata[shared] = multinomial(rng, np.full(len(places), added), added, stream.strata)
            evidence[index] = stream.extend(rng, strata[shared], added)
            units[:, index] += running[:, index] * np.int32(added)
        state = rule.step(state, look, evidence)
        if observer:
            observer(state, look, evidence, running, places)
        unfinished = (state.decision == np.int8(Decision.CONTINUE)).any(axis=1)
        # Setting finished runs aside costs a copy, so wait until enough have finished.
        if np.count_nonzero(unfinished) < 0.7 * len(places):
            kept = np.flatnonzero(unfinished)
            for whole, part in zip((*final, final_units), (*state, units), strict=True):
                np.asarray(whole)[places if len(places) < runs else slice(None)] = part
            state = FamilyState._make(field.T.take(kept, axis=1).T for field in state)
            units, places = units.T.take(kept, axis=1).T, places[kept]
            for stream in streams:
                stream.counts = stream.counts.take(kept, axis=1)
    return Runs(final, final_units)


class _Stream:
    """The running histogram of one comparison's units."""

    def __init__(self, population: Population, runs: int) -> None:
        members: dict[int, list[Cell]] = {}
        for cell in population.cells:
            members.setdefault(cell.stratum, []).append(cell)
        self._members = [members[stratum] for stratum in sorted(members)]
        self.strata = tuple(round(sum(cell.chance for cell in cells), 9) for cells in self._members)
        self._rows = {kind: row for row, kind in enumerate(dict.fromkeys(c[1:4] for c in population.cells))}
        difference, self._sizes, doubt = np.array(list(self._rows)).T
        self._readings = np.array([difference, difference - doubt, difference]) * self._sizes
        self.counts: Floats = np.zeros((len(self._rows), runs))

    def extend(self, rng: np.random.Generator, strata: Sequence[Ints], added: int) -> Evidence:
        for cells, trials in zip(self._members, strata, strict=True):
            drawn = multinomial(rng, trials, added, [cell.chance for cell in cells])
            for cell, count in zip(cells, drawn, strict=True):
                self.counts[self._rows[cell[1:4]]] += count
        return Evidence.from_histogram(self.counts, self._readings, self._sizes)
