"""Evidence is what a look knows about one comparison, for a batch of runs."""

from typing import NamedTuple, Self

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from plans.family import KnownScore

_LOSS_TIE_WIN = np.array([-1.0, 0.0, 1.0])


class Sample(NamedTuple):
    """Units are sorted into cells of equal units. Arrays are (cell, run), or (cell, 1) where runs share them."""

    sums: Floats
    """A unit's item differences add up to this. Each is in -1..1, and positive where it favours the candidate."""
    sizes: Floats
    """A unit holds this many items."""
    counts: Floats
    """The cell holds this many units. This array is always (cell, run)."""
    look_starts: tuple[int, ...] = ()
    """Each look's units start at these cells, for a statistic that needs their order."""
    overshoot: Floats | None = None
    """An estimator can put an item's difference this far under -1, and this far over 1: (2, run)."""

    @classmethod
    def of_units(cls, sums: Floats, sizes: Ints | Floats, look_starts: tuple[int, ...] = ()) -> Self:
        """Build it from (run, unit) arrays, in which size zero is padding. Wins, ties and losses make three cells."""
        present = sizes > 0
        if not look_starts and (sizes == present).all():
            losses, wins = (sums == -1).sum(axis=1), (sums == 1).sum(axis=1)
            if (losses + wins).sum() == np.count_nonzero(sums):
                counts = np.array([losses, present.sum(axis=1) - losses - wins, wins], dtype=float)
                return cls(_LOSS_TIE_WIN[:, None], np.ones((3, 1)), counts)
        return cls(sums.T, sizes.T.astype(float), present.T.astype(float), look_starts)

    @classmethod
    def of_passes(
        cls, mean: Floats, changes: Floats, passes: int, units: int, size: float, sign: int
    ) -> Self:
        """Stand in for whole passes over the same units, with their mean but only the spread within units.

        `changes` holds each run's sums of the squared and the cubed sizes of a unit's change from one pass to the
        next, whose expected square is twice its variance. A change does not tell a fall from a recovery, so all of
        the spread is read as jumps against a claim in the direction of `sign`.
        """
        squares, cubes = changes
        variance = squares / (2 * (passes - 1) * units)
        jump = np.maximum(cubes / np.maximum(squares, 1e-300), np.maximum(2 * np.sqrt(variance), 1e-12))
        chance = 0.5 - np.sqrt(np.maximum(0.25 - variance / jump**2, 0))
        sums = mean * size + sign * jump * np.array([chance - 1, chance])
        return cls(sums, np.full((2, 1), size), np.array([chance, 1 - chance]) * (passes * units))

    def take(self, runs: Ints) -> Self:
        sums, sizes = (each if each.shape[1] == 1 else each[:, runs] for each in (self.sums, self.sizes))
        overshoot = None if self.overshoot is None else self.overshoot.take(runs, axis=1)
        return type(self)(sums, sizes, self.counts.take(runs, axis=1), self.look_starts, overshoot)

    def worst(self, sign: int) -> float | Floats:
        """Return how far one item's difference can go against a claim in this direction."""
        return 1.0 if self.overshoot is None else 1 + self.overshoot[int(sign < 0)]

    @property
    def runs(self) -> int:
        return int(self.counts.shape[1])

    def total(self, values: Floats) -> Floats:
        """Sum a value for each cell over each run's units."""
        if values.shape[1] == 1:
            return np.asarray(np.einsum("c,cr->r", values[:, 0], self.counts))
        return np.asarray(np.einsum("cr,cr->r", values, self.counts))

    def squares(self, values: Floats) -> Floats:
        """Sum the square of a value for each cell, without an array of the squares where runs differ."""
        if values.shape[1] == 1:
            return self.total(values * values)
        return np.asarray(np.einsum("cr,cr,cr->r", values, values, self.counts))

    def mean_and_error(self) -> tuple[Floats, Floats]:
        """Return the item-weighted mean difference and its standard error. Both are zero without units."""
        items = np.maximum(self.total(self.sizes), 1e-9)
        mean = self.total(self.sums) / items
        return mean, np.sqrt(self.total((self.sums - mean * self.sizes) ** 2)) / items


class Evidence(NamedTuple):
    """Three readings of the same units, which differ only where data are missing."""

    observed: Sample
    """The scored trials."""
    against: Sample
    """The same with all missing data read against the candidate."""
    favouring: Sample
    """The same with all missing data read in its favour."""
    within_caps: Flags
    """A run in which this is false concludes nothing at this look."""
    past_recovery: Flags | None = None
    """In these runs so much is missing that no later look could be within the caps either."""
    stretch: float | Floats = 1.0
    """The differences were divided by this to keep them in -1..1, because a trial passed the plan's ceiling."""
    unadjusted: Sample | None = None
    """The scored trials as they were before known scores adjusted them, if any did."""
    known: "Known | None" = None
    """Under `question: best` a model's known scores wait here, until its units are paired with another's."""

    @classmethod
    def from_histogram(
        cls, counts: Floats, readings: Floats, sizes: Floats, look_starts: tuple[int, ...] = ()
    ) -> Self:
        """Build it from the units in each cell (cell, run), a unit's three sums (3, cell) and its size (cell,)."""
        observed, against, favouring = (
            Sample(sums[:, None], sizes[:, None], counts, look_starts) for sums in readings
        )
        return cls(observed, against, favouring, np.ones(counts.shape[1], dtype=bool))

    def doubting(self, sign: int) -> Sample:
        """Return the reading that is least kind to a claim in this direction."""
        return self.against if sign > 0 else self.favouring


class Extreme(NamedTuple):
    """An item whose first known score is `score` has a difference from `least` to `most`."""

    score: float
    least: float = -1.0
    most: float = 1.0


ANY_DIFFERENCE = (Extreme(0.0), Extreme(1.0))
KNOWN_BASELINE = (Extreme(0.0, least=0.0), Extreme(1.0, most=0.0))
"""A candidate cannot lose where the baseline is known to be wrong, nor win where it is known to be right."""


class Known(NamedTuple):
    """Scores from 0 to 1 that were fixed on every unit of a list before its order was drawn."""

    values: Floats
    """Their mean over the items of each of a sample's cells: (score, cell, run), or 1 for runs that share them."""
    means: Floats
    """Their mean over the items of the whole list: (score, run or 1)."""
    units: int | Ints
    """The length of the list."""
    extremes: tuple[Extreme, ...] = ANY_DIFFERENCE
    """Every item is a mixture of these."""
    kinds: tuple[KnownScore, ...] = ()
    """The kind of each score, where they come from real items."""


class PlainUnits(NamedTuple):
    """The units that a look has taken, before any estimator. Live looks and simulations both arrive here."""

    plain: Evidence
    """Each unit's sums, over all of its passes."""
    passes: int = 1
    changes: Floats | None = None
    """The summed squares and cubes of the units' changes between passes: (against or favouring, power, run)."""
    known: tuple[Known, ...] = ()
    """The known scores of each of the three readings, if the comparison has any."""


def changes_between_passes(against: Floats, favouring: Floats) -> Floats:
    """Return `PlainUnits.changes` from sums of (run, unit, pass)."""
    changes = np.abs(np.diff([against, favouring], axis=3))
    return np.stack([(changes**power).sum(axis=(2, 3)) for power in (2, 3)], axis=1)
