"""The grid over how much items differ, which every model integrates over."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy.special import gammaincc

from optstop_engine.arrays import Floats
from plans.precision import Method, ResolvedPrior

LOGISTIC_VARIANCE = np.pi**2 / 3
"""The noise of one trial in logits. It puts the spread of every model on one scale."""
STENCIL = 6
_REFINEMENT = 8


@dataclass(frozen=True)
class SpreadGrid:
    """Standard deviations of item effects in logits, evenly spaced in their logarithm."""

    low: float
    high: float
    rows: int

    @cached_property
    def values(self) -> Floats:
        return np.geomspace(self.low, self.high, self.rows)

    def weights(self, log_evidence: Floats, method: Method) -> Floats:
        """The posterior weight of each row, (run, row).

        With many items the posterior is narrower than a row. The log evidence is smooth, so it is
        interpolated on a finer grid, whose weights then go back to the two nearest rows.
        """
        fine = log_evidence @ self._refine + _log_masses(self, method.prior, method.model == "dirichlet")
        weights: Floats = np.exp(fine - fine.max(axis=-1, keepdims=True)) @ self._fold
        weights /= weights.sum(axis=-1, keepdims=True)
        return weights

    def log_prior(self, method: Method) -> Floats:
        """At each row, up to a constant."""
        return _log_masses(self, method.prior, method.model == "dirichlet")[::_REFINEMENT]

    @cached_property
    def _positions(self) -> Floats:
        return np.arange((self.rows - 1) * _REFINEMENT + 1) / _REFINEMENT

    @cached_property
    def _refine(self) -> Floats:
        starts = np.clip(self._positions.astype(int) - STENCIL // 2 + 1, 0, self.rows - STENCIL)
        matrix = np.zeros((self.rows, len(starts)))
        matrix[starts[:, None] + np.arange(STENCIL), np.arange(len(starts))[:, None]] = lagrange(
            self._positions - starts
        )
        return matrix

    @cached_property
    def _fold(self) -> Floats:
        return np.maximum(1 - np.abs(self._positions[:, None] - np.arange(self.rows)), 0)


WIDE = SpreadGrid(0.1, 400, 24)
"""From items that are all alike to items that always give the same score."""


@lru_cache(maxsize=64)
def _log_masses(grid: SpreadGrid, prior: ResolvedPrior, dirichlet: bool) -> Floats:
    """The prior mass around each fine node. The end nodes take the tails."""
    nodes = np.geomspace(grid.low, grid.high, len(grid._positions))
    edges = np.sqrt(nodes[1:] * nodes[:-1]) / prior.spread
    if prior.family == "default":
        above = np.arctan(1 / edges) * 2 / np.pi
    elif dirichlet:  # the concentration, LOGISTIC_VARIANCE / spread ** 2, is Gamma(2, rate 0.1)
        above = 1 - gammaincc(2, 0.1 * LOGISTIC_VARIANCE / edges**2)
    else:
        above = np.exp(-edges)
    masses: Floats = np.log(np.maximum(-np.diff(above, prepend=1, append=0), 1e-300))
    return masses


def lagrange(offsets: Floats) -> Floats:
    """The weights of STENCIL evenly spaced values that interpolate at these offsets from the first."""
    return (offsets[..., None] - (STENCIL - 1) / 2) ** np.arange(STENCIL) @ _lagrange_coefficients()


@cache
def _lagrange_coefficients() -> Floats:
    nodes = np.arange(STENCIL) - (STENCIL - 1) / 2
    return np.asarray(np.linalg.inv(np.vander(nodes, increasing=True)), dtype=float)
