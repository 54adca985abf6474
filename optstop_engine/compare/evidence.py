"""What a look knows about one comparison, for a batch of runs."""

from typing import NamedTuple, Self

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints

_LOSS_TIE_WIN = np.array([-1.0, 0.0, 1.0])


class Sample(NamedTuple):
    """Units sorted into cells of equal units. Arrays are (cell, run), or (cell, 1) where runs share them."""

    sums: Floats
    """The sum of a unit's item differences, each in -1..1 and positive for a better candidate."""
    sizes: Floats
    """Items in a unit."""
    counts: Floats
    """Units in the cell. Always (cell, run)."""

    @classmethod
    def of_units(cls, sums: Floats, sizes: Ints) -> Self:
        """From (run, unit) arrays. Wins, ties and losses shrink to three cells."""
        if sizes.max(initial=0) <= 1:
            losses, wins = (sums == -1).sum(axis=1), (sums == 1).sum(axis=1)
            if (losses + wins).sum() == np.count_nonzero(sums):
                counts = np.array([losses, sizes.sum(axis=1) - losses - wins, wins], dtype=float)
                return cls(_LOSS_TIE_WIN[:, None], np.ones((3, 1)), counts)
        return cls(sums.T, sizes.T.astype(float), (sizes.T > 0).astype(float))

    def take(self, runs: Ints) -> Self:
        sums, sizes = (each if each.shape[1] == 1 else each[:, runs] for each in (self.sums, self.sizes))
        return type(self)(sums, sizes, self.counts.take(runs, axis=1))

    @property
    def runs(self) -> int:
        return int(self.counts.shape[1])

    def total(self, values: Floats) -> Floats:
        """The sum over each run's units of a value for each cell."""
        if values.shape[1] == 1:
            return np.asarray(np.einsum("c,cr->r", values[:, 0], self.counts))
        return np.asarray(np.einsum("cr,cr->r", values, self.counts))

    def mean_and_error(self) -> tuple[Floats, Floats]:
        """The item-weighted mean difference and its standard error. Both are zero without units."""
        items = np.maximum(self.total(self.sizes), 1)
        mean = self.total(self.sums) / items
        return mean, np.sqrt(self.total((self.sums - mean * self.sizes) ** 2)) / items


class Evidence(NamedTuple):
    """Three readings of the same units, which differ only where data are missing."""

    observed: Sample
    against: Sample
    """All missing data read against the candidate."""
    favouring: Sample
    """All missing data read in its favour."""
    within_caps: Flags
    """(run,): False withholds efficacy."""

    @classmethod
    def from_units(
        cls, observed: Floats, against: Floats, favouring: Floats, sizes: Ints, within_caps: Flags
    ) -> Self:
        """From (run, unit) arrays. Units of size zero are padding."""
        present = sizes > 0
        plain = Sample.of_units(observed * present, sizes)
        worst, best = (
            plain if np.array_equal(sums, observed) else Sample.of_units(sums * present, sizes)
            for sums in (against, favouring)
        )
        return cls(plain, worst, best, within_caps)

    @classmethod
    def from_histogram(cls, counts: Floats, readings: Floats, sizes: Floats) -> Self:
        """From units in each cell (cell, run), a unit's three sums (3, cell) and its size (cell,)."""
        observed, against, favouring = (Sample(sums[:, None], sizes[:, None], counts) for sums in readings)
        return cls(observed, against, favouring, np.ones(counts.shape[1], dtype=bool))

    def doubting(self, sign: int) -> Sample:
        """The reading least kind to a claim in this direction."""
        return self.against if sign > 0 else self.favouring
