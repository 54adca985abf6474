"""Comparisons share alpha, and each share has its bound."""

import numpy as np

from optstop_engine.arrays import Floats
from plans.family import Boundary


def depth(level: float | Floats) -> Floats:
    """Bounds are interpolated on this scale. They are almost linear in it, and an e-process's exactly."""
    return np.asarray(np.sqrt(-2 * np.log(level)))


class Bounds:
    """This reads a plan's stored table in both directions.

    A step counts from 1. It is the look's number or, in a table by information, each run's place between two rows.
    """

    def __init__(self, boundary: Boundary) -> None:
        self._depths = depth(np.array(boundary.levels))
        self._tables = {
            1: np.array(boundary.efficacy).T,
            -1: np.array(boundary.opposite or boundary.efficacy).T,
        }
        self._futility, self.reach = np.array(boundary.futility), boundary.reach
        self.information = np.array(boundary.information)
        self.has_futility = bool(boundary.futility)

    def step_at(self, information: Floats) -> Floats:
        first, last = self.information[[0, -1]]
        steps = len(self.information) - 1
        return np.asarray(1 + (np.log(information / first) * (steps / np.log(last / first))).clip(0, steps))

    def efficacy(self, level: float | Floats, step: float | Floats, sign: int = 1) -> Floats:
        """Return the bound of a claim for the candidate or, with a `sign` of -1, against it."""
        table = self._tables[sign]
        if np.ndim(step) == 0:
            return np.asarray(np.interp(depth(level), self._depths, table[int(step) - 1]))
        column, across = _between(
            np.interp(depth(level), self._depths, np.arange(table.shape[1])), table.shape[1]
        )
        row, down = _between(step - 1, len(table))
        upper, lower = (
            table[at, column] * (1 - across) + table[at, column + 1] * across for at in (row, row + 1)
        )
        return np.asarray(upper * (1 - down) + lower * down)

    def lowest(self, level: float, look: int, sign: int = 1) -> float:
        """Return a floor under the bounds that any run could meet at this look and level."""
        steps = np.arange(1.0, len(self.information) + 1) if len(self.information) else look
        return float(self.efficacy(level, steps, sign).min())

    def futility(self, step: float | Floats) -> Floats:
        return np.asarray(np.interp(step - 1, np.arange(len(self._futility)), self._futility))

    def repeated_p(self, statistic: Floats, step: float | Floats) -> Floats:
        """Return the least level whose bound the statistic reaches: 1 under the table, and its last level over it."""
        if np.ndim(step) == 0:
            depths = np.interp(statistic, self._tables[1][int(step) - 1], self._depths, 0)
        else:
            rows = self.efficacy(np.exp(-(self._depths**2) / 2), np.asarray(step)[:, None])
            depths = np.array(
                [np.interp(*each, self._depths, 0) for each in zip(statistic, rows, strict=True)]
            )
        return np.asarray(np.exp(-(depths**2) / 2))


def _between(place: float | Floats, length: int) -> tuple[np.ndarray, Floats]:
    """Split a place in an array into the index before it and its distance from there."""
    index = np.minimum(np.asarray(place).astype(np.intp), length - 2)
    return index, np.asarray(place - index)
