"""A group's scores for a batch of runs, and which of its trials have none."""

from typing import NamedTuple, Self

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints


class GroupScores(NamedTuple):
    """Every array is (run or 1, item, epoch). A verdict's display orders are averaged within an epoch."""

    lowest: Floats
    """The scores are scaled to 0..1, and an unknown one is read as 0."""
    faults: Floats | None = None
    """A last axis holds the shares that are unknown, failed, abstained and retried. None means none."""

    @classmethod
    def of(cls, scaled: Floats, unknown: Flags, failed: Flags, abstained: Flags) -> Self:
        """Average arrays of (run or 1, item, epoch, side) over their sides.

        `scaled` has no meaning where `unknown` holds. `failed` and `abstained` count toward the plan's caps.
        A failed trial whose score is known was retried.
        """
        kinds = np.broadcast_arrays(unknown, failed, abstained, failed & ~unknown)
        if not any(kind.any() for kind in kinds):
            return cls(scaled.mean(axis=-1))
        faults = np.stack([kind.mean(axis=-1, dtype=np.float32) for kind in kinds], axis=-1)
        return cls(np.where(unknown, 0.0, scaled).mean(axis=-1), faults)

    def take(self, runs: Ints | Flags) -> Self:
        if len(self.lowest) == 1:
            return self
        return type(self)(self.lowest[runs], None if self.faults is None else self.faults[runs])

    @property
    def unknown(self) -> Floats:
        return np.zeros_like(self.lowest) if self.faults is None else self.faults[..., 0]

    @property
    def scored(self) -> Floats:
        """Each cell holds the mean of its known scores, or NaN if it has none."""
        known = 1 - self.unknown
        return self.lowest / np.where(known > 0, known, np.nan)
