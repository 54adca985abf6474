"""Holm's step-down adjustment of p-values (Holm 1979)."""

import numpy as np

from optstop_engine.arrays import Floats


def holm_adjusted(p_values: Floats, weights: Floats | None = None) -> Floats:
    """Adjust the p-values along the last axis. Hypotheses weigh equally unless `weights` says otherwise."""
    weights = np.ones(p_values.shape[-1]) if weights is None else weights
    order = np.argsort(p_values / weights, kind="stable")
    remaining = np.cumsum(weights[order][..., ::-1], axis=-1)[..., ::-1]
    stepped = np.maximum.accumulate(np.take_along_axis(p_values / weights, order, -1) * remaining, axis=-1)
    return np.take_along_axis(stepped.clip(max=1), np.argsort(order), -1)
