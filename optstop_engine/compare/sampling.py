"""The ways of sampling a comparison's units, one for each estimand. No other module tests an estimand's name.

A live look gets its `PlainUnits` from a window of receipts, and a simulation from `Sampling.stream`. From there both go
through `Sampling.evidence`, which is where an estimator belongs, and then through `Sampling.statistic`.
"""

from collections.abc import Sequence

import numpy as np

from optstop_engine.arrays import Floats
from optstop_engine.compare.evidence import Evidence, PlainUnits, Sample
from optstop_engine.compare.populations import Cell, Population, three_point
from optstop_engine.compare.questions import Question, question_of
from optstop_engine.compare.regression import adjusted
from optstop_engine.compare.statistic import (
    EProcess,
    EProcessWithoutReplacement,
    ExactBinomial,
    LikelihoodRatio,
    WithinItems,
    WithoutReplacement,
)
from optstop_engine.compare.streams import KnownStream, ListStream, PassStream, Stream
from plans.family import MAX_BENCHMARK_EPOCHS, ResolvedFamily

_FEW_DISAGREEMENTS = 12
_FEW_FLIPS = 3
"""With this many expected in a whole run, a run often sees too few to know that an item can lose at all."""


class Sampling:
    """Independent draws from a population of items. The other samplings override what differs."""

    fixed_items = False
    """The claim is about the listed items alone, so none can be replaced and no more can be added."""
    exhaustive = False
    """Units come without replacement, and the last one settles the claim."""
    in_passes = False
    """A unit is one epoch of an item, and the epochs are taken a pass at a time."""
    seconds_per_draw = 12e-9
    """The processor time that the gate needs for one kind of unit, in one run at one look."""

    def __init__(self, question: Question) -> None:
        self.question, self.family, self.comparison = question, question.family, question.comparison
        self.betting = self.family.method == "e_process"

    @staticmethod
    def epochs(stated: int, planned: int) -> int:
        """Return the epochs that a comparison takes, from those that its family states and its plan has."""
        return stated

    @property
    def passes(self) -> int:
        return self.family.epochs if self.in_passes else 1

    @property
    def keeps_order(self) -> bool:
        """Whether a look needs its units in their order, and not only their histogram."""
        return self.question.keeps_order

    @property
    def is_exact(self) -> bool:
        """Whether each unit is a coin toss, so that the binomial distribution gives the test."""
        inexact = self.question.paired or self.family.graded or self.comparison.known
        return not (inexact or self.fixed_items or self.betting)

    def stream(self, population: Population, runs: int) -> Stream:
        """Return the source of simulated units."""
        kind = KnownStream if population.known else Stream
        return kind(population, self.comparison, runs)

    def evidence(self, units: PlainUnits) -> Evidence:
        """Turn a look's units, live or simulated, into what the statistic reads."""
        return adjusted(units, not self.fixed_items) if units.known else units.plain

    def plain_units(self, adjusted: Sample, unadjusted: Sample) -> Floats:
        """Return the units at which the plain estimator would have the adjusted one's standard error."""
        units, available = unadjusted.counts.sum(axis=0), self.comparison.available_units
        plain, own = (each.mean_and_error()[1] ** 2 + 1e-12 for each in (unadjusted, adjusted))
        floor = self.exhaustive / available  # a variance goes as 1 / units, less this
        return np.asarray(np.minimum(1 / (floor + (1 / units.clip(min=1) - floor) * own / plain), available))

    @property
    def advances_looks(self) -> bool:
        """Whether known scores give a look more than its units' share of the information, and so a later bound.

        On a fixed list they gain as much at every look, so the shares stay. A selection's pairs share one bound.
        """
        steady = self.fixed_items or self.family.selects or len(self.comparison.looks) == 1
        return bool(self.comparison.known) and not steady

    def advanced(self, units: int, gain: Floats) -> Floats:
        """Return the units that would hold as large a share of the last look's information without known scores.

        They multiply the information by `gain` now. Their gain falls as the list runs out.
        """
        available, last = self.comparison.available_units, self.comparison.looks[-1]
        lasting = (available - last) / max(available - units, 1)
        return np.asarray(units * (gain - (gain - 1) * lasting))

    def statistic(self, mirrored: bool = False) -> LikelihoodRatio:
        """Return the statistic. The `mirrored` one, for futility, is always a likelihood ratio."""
        kind = EProcess if self.betting else ExactBinomial if self.is_exact else LikelihoodRatio
        return (LikelihoodRatio if mirrored else kind)(self.comparison.largest_unit)

    def information_times(self, looks: Sequence[int]) -> Sequence[float] | None:
        """Return numbers in proportion to the information at these looks, or None if the last leaves no doubt."""
        return looks

    def null_cases(self) -> dict[str, tuple[float, list[Cell]]]:
        """Return the gate's scenarios by name: the question's, and those that are hardest for this sampling."""
        return self.question.null_cases()


class FullRun(Sampling):
    """Draws without replacement from the finished run, whose units hold every epoch."""

    fixed_items = exhaustive = True
    seconds_per_draw = 60e-9

    @staticmethod
    def epochs(stated: int, planned: int) -> int:
        return planned

    @property
    def keeps_order(self) -> bool:
        return self.betting or super().keeps_order  # its e-process bets a look at a time

    def stream(self, population: Population, runs: int) -> Stream:
        return ListStream(population, self.comparison, self.betting, runs)

    def statistic(self, mirrored: bool = False) -> LikelihoodRatio:
        kind = EProcessWithoutReplacement if self.betting and not mirrored else WithoutReplacement
        return kind(self.comparison.largest_unit, self.comparison.available_units)

    def information_times(self, looks: Sequence[int]) -> Sequence[float] | None:
        everything = self.comparison.available_units
        return None if looks[-1] == everything else [units / (everything - units) for units in looks]

    def null_cases(self) -> dict[str, tuple[float, list[Cell]]]:
        cases, null = super().null_cases(), self.question.null
        # A list of right-or-wrong scores at a limit can be made in only one way.
        if self.question.paired or self.family.graded:
            few = _FEW_DISAGREEMENTS / self.comparison.available_units
            cases["items differ greatly in both directions"] = null, three_point(null, 0.8)
            cases["nearly deterministic items, of which a few differ"] = null, three_point(null, few)
        return cases


class Benchmark(Sampling):
    """Passes over the same items, in which the differences among items cancel."""

    fixed_items = in_passes = True

    @staticmethod
    def epochs(stated: int, planned: int) -> int:
        return min(stated if stated > 1 else planned, MAX_BENCHMARK_EPOCHS)

    @property
    def _units_in_a_pass(self) -> int:
        assert self.comparison.population is not None
        return self.comparison.population

    def stream(self, population: Population, runs: int) -> Stream:
        return PassStream(population, self.comparison, runs)

    def evidence(self, units: PlainUnits) -> Evidence:
        """Keep each reading's mean, but only the spread within units. The observed one borrows that of `against`."""
        plain, passes, changes, _ = units
        if passes == 1 or changes is None:
            return plain
        size = plain.against.total(plain.against.sizes)[0] / (passes * self._units_in_a_pass)

        def within(sample: Sample, its_changes: Floats, sign: int) -> Sample:
            items = sample.total(sample.sizes)
            mean = sample.total(sample.sums) / items.clip(min=1e-12)
            found = Sample.of_passes(mean, its_changes, passes, self._units_in_a_pass, size, sign)
            return found._replace(counts=found.counts * (items > 0))

        return plain._replace(
            observed=within(plain.observed, changes[0], 1),
            against=within(plain.against, changes[0], 1),
            favouring=within(plain.favouring, changes[1], -1),
        )

    def statistic(self, mirrored: bool = False) -> LikelihoodRatio:
        repeats = self.comparison.looks[-1] > self._units_in_a_pass
        return (WithinItems if repeats else LikelihoodRatio)(self.comparison.largest_unit)

    def null_cases(self) -> dict[str, tuple[float, list[Cell]]]:
        null = self.question.null
        upsets = min(0.1, (1 - abs(null)) / 4)
        flips = min(_FEW_FLIPS / self.comparison.available_units / ((1 + null) / 2), (1 - null) / 4)
        return super().null_cases() | {
            "items differ greatly in both directions": (null, _two_kinds(null, upsets, upsets)),
            "nearly deterministic items, with rare upsets": (null, _two_kinds(null, flips, 0.0)),
        }


def _two_kinds(effect: float, rare_loss: float, rare_win: float) -> list[Cell]:
    """The candidate almost always wins on some items, and almost always loses on the rest."""
    winning = (effect + 1 - 2 * rare_win) / (2 - 2 * rare_loss - 2 * rare_win)
    return [
        Cell(winning * (1 - rare_loss), 1.0),
        Cell(winning * rare_loss, -1.0),
        Cell((1 - winning) * (1 - rare_win), -1.0, stratum=1),
        Cell((1 - winning) * rare_win, 1.0, stratum=1),
    ]


SAMPLINGS: dict[str, type[Sampling]] = {"population": Sampling, "full_run": FullRun, "benchmark": Benchmark}


def sampling_of(family: ResolvedFamily, index: int = 0) -> Sampling:
    """Return the sampling of one comparison, which holds its question."""
    return SAMPLINGS[family.estimand](question_of(family, index))
