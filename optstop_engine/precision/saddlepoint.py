"""The mean of ordinal scores has heavy tails when some categories have not been seen.

Cumulants miss those tails, so the distribution function comes from Barndorff-Nielsen's saddlepoint formula.
"""

import numpy as np

from optstop_engine.arrays import Floats

_HALVINGS = 40
"""The saddlepoint lies between two poles, and is found by bisection."""
_CENTRE = 1e-3
"""Within this many standard deviations of the mean the formula is 0 / 0, and its limit takes over."""


def dirichlet_mean_scores(shares: Floats, variance: Floats, excess: Floats) -> Floats:
    """Return the normal score of the chance that the mean lies under its own expectation plus `excess`.

    The mean is a sum of gammas, one for each category of `shares`, (..., category), scaled to this `variance`.
    """
    values = np.linspace(0, 1, shares.shape[-1])
    offsets = values - (shares @ values)[..., None]
    second, third = (np.vecdot(shares, offsets**power) for power in (2, 3))
    concentration = second / variance
    first_pole, last_pole = 1 / offsets[..., 0], 1 / offsets[..., -1]
    low, high = first_pole + 0 * excess, last_pole + 0 * excess
    for _ in range(_HALVINGS):
        tilt = (low + high) / 2
        short = np.vecdot(shares, offsets / (1 - tilt[..., None] * offsets)) < excess
        low, high = np.where(short, tilt, low), np.where(short, high, tilt)
    slack = 1 - tilt[..., None] * offsets
    deviance = 2 * concentration * (tilt * excess + np.vecdot(shares, np.log(slack)))
    root = np.sign(tilt) * np.sqrt(np.maximum(deviance, 0))
    wald = tilt * np.sqrt(concentration * np.vecdot(shares, (offsets / slack) ** 2))
    central = np.abs(root) < _CENTRE
    root, wald = np.where(central, 1, root), np.where(central, 1, wald)
    lean = third / (3 * second**1.5 * np.sqrt(concentration))
    return np.where(central, lean, root + np.log(wald / root) / root)
