"""Exact error rates on two-point data, where normal theory is at its weakest.

With only two outcomes the statistic moves in steps, and a bound just under a step overspends.
"""

import numpy as np

from optstop_engine.arrays import Floats
from optstop_engine.compare.draws import binomial_pmf
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.statistic import LikelihoodRatio

_REACH = 8.0
"""Counts further than this many standard deviations from their mean are left out."""
_NUDGE = 0.004


class TwoPointNull:
    """Units that are a total loss with some chance, and otherwise gain what makes the mean `null`."""

    def __init__(self, looks: tuple[int, ...], null: float, chance: float) -> None:
        sums = np.array([[-1.0], [(null + chance) / (1 - chance)]])
        self._looks: list[tuple[Floats, int, Floats]] = []
        before = first = 0
        for units in looks:
            new, losses = _likely(units - before, chance), _likely(units, chance)
            sample = Sample(sums, np.ones((2, 1)), np.array([losses, units - losses], dtype=float))
            values = LikelihoodRatio(1).value(sample, 1, null)
            self._looks.append(
                (binomial_pmf(new, units - before, chance), losses[0] - first - new[0], values)
            )
            before, first = units, losses[0]

    def error_rate(self, bounds: Floats) -> float:
        """The chance that the statistic ever reaches these bounds."""
        mass, crossed = np.ones(1), 0.0
        for (step, offset, values), bound in zip(self._looks, bounds, strict=True):
            mass = np.convolve(mass, step)[offset : offset + len(values)]
            over = values[: len(mass)] >= bound
            crossed += float(mass[over].sum())
            mass[over] = 0
        return crossed

    def raised(self, bounds: Floats, level: float) -> Floats:
        """The bounds, lifted together by as little as brings the error rate within the level."""
        failing, passing = -1, 0
        while self.error_rate(bounds + passing * _NUDGE) > level:
            failing, passing = passing, 2 * passing + 1
        while passing - failing > 1:
            middle = (failing + passing) // 2
            if self.error_rate(bounds + middle * _NUDGE) > level:
                failing = middle
            else:
                passing = middle
        return bounds + passing * _NUDGE


def _likely(units: int, chance: float) -> np.ndarray:
    reach = _REACH * (units * chance * (1 - chance)) ** 0.5 + _REACH
    return np.arange(max(0, int(units * chance - reach)), min(units, int(units * chance + reach)) + 1)
