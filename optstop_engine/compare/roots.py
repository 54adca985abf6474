"""Roots are found for a batch of problems at once."""

from collections.abc import Callable

import numpy as np

from optstop_engine.arrays import Floats, Ints

_TOLERANCE = 1e-10
_MOST_STEPS = 100


def falling_root(
    function: Callable[[Floats, Ints], Floats], low: Floats, high: Floats, guess: Floats
) -> Floats:
    """Find where each of some falling functions crosses zero, or the end of its range that is nearest to that.

    `function(points, problems)` evaluates the problems that are still unsolved. Secant steps give way to
    bisection when they leave the bracket. A problem's steps do not depend on the rest of its batch.
    """
    roots = np.empty(len(guess))
    problems = np.arange(len(guess))
    point = np.where((low < guess) & (guess < high), guess, (low + high) / 2)
    earlier = point + np.minimum(1e-4, (high - point) / 2)
    earlier_value = function(earlier, problems)
    for steps in range(_MOST_STEPS):
        value = function(point, problems)
        low, high = np.where(value > 0, point, low), np.where(value > 0, high, point)
        with np.errstate(divide="ignore", invalid="ignore"):
            secant = point - value * (point - earlier) / (value - earlier_value)
        trusted = (low <= secant) & (secant <= high) & (steps < _MOST_STEPS // 2)
        earlier, earlier_value, point = point, value, np.where(trusted, secant, (low + high) / 2)
        roots[problems] = point
        unsolved = np.abs(point - earlier) > _TOLERANCE
        if not unsolved.any():
            break
        problems, point, low, high, earlier, earlier_value = (
            each[unsolved] for each in (problems, point, low, high, earlier, earlier_value)
        )
    return roots


def falling_scalar_root(function: Callable[[float], float], low: float, high: float, guess: float) -> float:
    ends = (np.array([value], dtype=float) for value in (low, high, guess))
    return float(falling_root(lambda points, _: np.array([function(float(points[0]))]), *ends)[0])
