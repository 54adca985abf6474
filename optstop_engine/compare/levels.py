"""How alpha is shared among comparisons, and the bound that goes with each share."""

import numpy as np

from optstop_engine.arrays import Floats
from plans.family import Boundary


def depth(level: float | Floats) -> Floats:
    """The scale on which bounds are interpolated. They are almost linear in it, an e-process's exactly."""
    return np.asarray(np.sqrt(-2 * np.log(level)))


class Bounds:
    """A plan's stored table, read in both directions. Looks count from 1."""

    def __init__(self, boundary: Boundary) -> None:
        self._depths = depth(np.array(boundary.levels))
        self._by_look = np.array(boundary.efficacy).T.copy()
        self.futility = boundary.futility

    def efficacy(self, level: float | Floats, look: int) -> Floats:
        return np.asarray(np.interp(depth(level), self._depths, self._by_look[look - 1]))

    def repeated_p(self, statistic: Floats, look: int) -> Floats:
        """The least level whose bound the statistic reaches: 1 under the table, its last level over it."""
        return np.asarray(np.exp(-(np.interp(statistic, self._by_look[look - 1], self._depths, 0) ** 2) / 2))
