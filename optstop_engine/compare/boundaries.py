"""Error-spending boundaries under normal theory (Lan and DeMets 1983).

The running sum of the data is a Brownian motion in the information fraction. The paths that have not
stopped are carried from look to look as masses on quadrature nodes (Armitage, McPherson and Rowe 1969).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from optstop_engine.arrays import Floats
from optstop_engine.compare.roots import falling_scalar_root
from plans.errors import BadInput
from plans.family import MAX_LOOKS, Boundary, Spending

NEVER = 30.0
"""A look that spends next to nothing has this bound. The normal tail beyond it is under 1e-197."""
CLOSEST_LOOKS = 1e-4
"""A look must add this share to the information. Closer looks need too many nodes."""
_NODES_PER_PANEL = 16
_PANEL_WIDTH = 8.0
"""A panel spans this many standard deviations of a step. Two nodes for each give bounds to about 1e-7."""
_FLOOR = 5.0
"""Paths this many standard deviations down have mass 3e-7, and almost none of it comes back to a bound."""
_NEGLIGIBLE = 1e-14
_ROOT_TAU = math.sqrt(math.tau)


def spent(spending: Spending, level: float, fractions: Sequence[float]) -> Floats:
    """Return the error spent up to each information fraction. Only `log-logistic` runs on past 1."""
    time = np.asarray(fractions, dtype=float)
    shape = spending.parameter or 0.0
    if spending.family == "obrien-fleming":
        share = 2 * ndtr(ndtri(level / 2) / np.sqrt(time)) / level
    elif spending.family == "pocock":
        share = np.log1p((math.e - 1) * time)
    elif spending.family == "power":
        share = time**shape
    elif spending.family == "log-logistic":
        midpoint = spending.midpoint or 0.5
        share = (1 + (midpoint / max(1.0, time[-1])) ** shape) / (1 + (midpoint / time) ** shape)
    else:
        share = np.expm1(-shape * time) / math.expm1(-shape) if shape else time
    return np.asarray(level * share)


class Paths(NamedTuple):
    """The paths that are still running at `time` have `mass` at each of `sums`."""

    time: float = 0.0
    sums: Floats = np.zeros(1)
    mass: Floats = np.ones(1)

    def above(self, time: float, bound: float, drift: float = 0.0) -> float:
        """Return the chance of running until `time`, and having a z value over `bound` there."""
        step = time - self.time
        return float(self.mass @ ndtr((self.sums + (drift * step - bound * time**0.5)) / step**0.5))

    def bound_for(self, time: float, chance: float, drift: float = 0.0) -> float:
        """Invert `above`. The tail is log-concave, so Newton's steps from above cannot overshoot."""
        quantile = min(NEVER, -float(ndtri(chance)))
        if chance < _NEGLIGIBLE:
            return quantile + drift * math.sqrt(time)
        if chance >= self.mass.sum():
            return -NEVER
        step = time - self.time
        starts = (self.sums + drift * step) / step**0.5
        bound = min((quantile * time**0.5 + drift * time) / step**0.5, float(starts.max()) + quantile)
        change = 1.0
        while change > 1e-4:
            gaps = starts - bound
            tail = float(self.mass @ ndtr(gaps))
            density = float(self.mass @ np.exp(gaps * gaps * -0.5)) / _ROOT_TAU
            change = math.log(chance / tail) * tail / density
            bound -= change
        return float(bound * (step / time) ** 0.5)

    def within(self, time: float, next_time: float, low: float, high: float, drift: float = 0.0) -> "Paths":
        """Keep the paths whose z value at `time` lies in low..high, on nodes fine enough to reach `next_time`."""
        step = time - self.time
        width = max(0.0, high - low) * time**0.5
        nodes, weights = _panels(1 + int(width / (_PANEL_WIDTH * min(step, next_time - time) ** 0.5)))
        sums = nodes * width + low * time**0.5
        scale = (2 * step) ** -0.5
        kernel = np.subtract.outer(sums * scale, (self.sums + drift * step) * scale)
        kernel *= kernel
        np.exp(np.negative(kernel, out=kernel), out=kernel)
        return Paths(time, sums, (kernel @ self.mass) * weights * (width / (_ROOT_TAU * step**0.5)))

    def mirrored(self) -> "Paths":
        return Paths(self.time, -self.sums, self.mass)


@lru_cache(maxsize=256)
def _panels(count: int) -> tuple[Floats, Floats]:
    """Return composite Gauss-Legendre nodes and weights on 0..1."""
    nodes, weights = _legendre()
    return ((np.arange(count)[:, None] + (nodes + 1) / 2) / count).ravel(), np.tile(
        weights / 2 / count, count
    )


@lru_cache(maxsize=1)
def _legendre() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(_NODES_PER_PANEL)


def efficacy_bounds(alpha: float, fractions: Sequence[float], spending: Spending) -> list[float]:
    """Return one-sided z bounds under normal theory, one for each look.

    Args:
        alpha: The looks spend this error rate in all.
        fractions: Each look has this share of the information.
        spending: How alpha is shared out over the looks.

    Example:
        lookseal.efficacy_bounds(0.025, [0.25, 0.5, 1], lookseal.Spending(family="obrien-fleming"))
    """
    if not 0 < alpha < 1:
        raise BadInput(f"alpha must lie between 0 and 1, not {alpha}.")
    if not 0 < len(fractions) <= MAX_LOOKS or not all(1e-9 <= fraction <= 1 for fraction in fractions):
        raise BadInput(f"Give 1 to {MAX_LOOKS} looks, each as a fraction above 0 and at most 1.")
    if any(later - earlier < CLOSEST_LOOKS * later * (1 - 1e-9) for earlier, later in pairwise(fractions)):
        raise BadInput(f"Looks must rise, each by at least {CLOSEST_LOOKS:.2%}. Drop one of the closest two.")
    return bounds_spending(spent(spending, alpha, fractions), fractions)


def bounds_spending(errors: Floats, fractions: Sequence[float]) -> list[float]:
    """Return the z bounds under which the chance of having crossed by each look is `errors`."""
    chances = np.diff(errors, prepend=0.0).clip(0).tolist()
    paths, bounds = Paths(), []
    for look, time in enumerate(fractions):
        bounds.append(paths.bound_for(time, chances[look]))
        if look + 1 < len(fractions):
            paths = paths.within(time, fractions[look + 1], -_FLOOR, min(bounds[-1], 12.0))
    return bounds


def crossing(bounds: Sequence[float], fractions: Sequence[float]) -> float:
    """Return the chance of ever crossing these z bounds, which undoes `bounds_spending`."""
    paths, chance = Paths(), 0.0
    for bound, (time, next_time) in zip(bounds, pairwise(fractions), strict=False):
        chance += paths.above(time, bound)
        paths = paths.within(time, next_time, -_FLOOR, min(bound, 12.0))
    return chance + paths.above(fractions[-1], bounds[-1])


class Powered(NamedTuple):
    drift: float
    """The expected z value at full information that gives the power."""
    futility: list[float]
    """Each look but the last has a non-binding z bound, which is -NEVER without futility stops."""


def powered(
    efficacy: Sequence[float], fractions: Sequence[float], beta: float, spending: Spending | None
) -> Powered:
    """Solve futility bounds that spend `beta` and meet the efficacy bound at the last look."""
    chances = np.diff(spent(spending, beta, fractions), prepend=0.0).clip(0) if spending else None
    futility: list[float] = []

    def shortfall(drift: float) -> float:
        futility.clear()
        paths, power = Paths(), 0.0
        for look, (time, next_time) in enumerate(pairwise(fractions)):
            power += paths.above(time, efficacy[look], drift)
            low = -NEVER if chances is None else -paths.mirrored().bound_for(time, chances[look], -drift)
            futility.append(min(low, efficacy[look]))
            centre = drift * time**0.5
            paths = paths.within(
                time, next_time, max(low, centre - 7), min(efficacy[look], centre + 7), drift
            )
        power += paths.above(fractions[-1], efficacy[-1], drift)
        return float(-ndtri(beta) - ndtri(np.clip(power, 1e-12, 1 - 1e-12)))

    drift = falling_scalar_root(shortfall, 0.0, NEVER, efficacy[-1] - float(ndtri(beta)))
    return Powered(drift, futility)


def depth(level: float | Floats) -> Floats:
    """Bounds are interpolated on this scale. They are almost linear in it, and an e-process's exactly."""
    return np.asarray(np.sqrt(-2 * np.log(level)))


class Bounds:
    """A plan's stored table of bounds, read in both directions.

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
        self.by_information = bool(boundary.information) or boundary.advancing
        """Whether a run's step depends on its data, and not on its look alone."""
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
        first = 1 if len(self.information) else look
        steps = np.arange(first, len(self._tables[sign]) + 1.0) if self.by_information else look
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
