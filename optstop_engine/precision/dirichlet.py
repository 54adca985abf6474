"""In the Dirichlet-multinomial model, an item's category probabilities are Dirichlet(concentration x shares)."""

import numpy as np

from optstop_engine.precision.categories import Fit, Patterns
from optstop_engine.precision.spread import LOGISTIC_VARIANCE, WIDE
from plans.precision import ResolvedPrior

GRID = WIDE


def fit(patterns: Patterns, prior: ResolvedPrior) -> Fit:
    """Apply Laplace's method in the log odds of the shares, where the mode of a Dirichlet is its mean."""
    counts, items, weight = patterns.counts, patterns.items, prior.category_weight
    epochs = counts.sum(axis=1)
    steps = np.arange(epochs.max())
    # The likelihood is a product of rising factorials: these count the factors of each order.
    factors = np.stack([items @ (counts > step) for step in steps], axis=1)
    denominators = items @ (epochs[:, None] > steps)
    concentration = (LOGISTIC_VARIANCE / GRID.values**2)[:, None]

    shares = np.full((GRID.rows, counts.shape[1]), 1 / counts.shape[1])
    for _ in range(500):
        scaled = (concentration * shares)[..., None]
        tallies = weight + (factors * scaled / (scaled + steps)).sum(axis=2)
        earlier, shares = shares, tallies / tallies.sum(axis=1, keepdims=True)
        if np.abs(shares - earlier).max() < 1e-9:
            break
    terms = (concentration * shares)[..., None] + steps
    slack = 1 / (weight / shares**2 + concentration**2 * (factors / terms**2).sum(axis=2))
    total_slack = slack.sum(axis=1)
    log_evidence = (
        (factors * np.log(terms)).sum(axis=(1, 2))
        - np.log(concentration + steps) @ denominators
        + ((weight - 1) * np.log(shares) + np.log(slack) / 2).sum(axis=1)
        - np.log(total_slack) / 2
    )

    values = np.linspace(0, 1, counts.shape[1])
    size = concentration + epochs
    first, second = (
        (concentration * (shares @ each)[:, None] + counts @ each) / size for each in (values, values**2)
    )
    scatter = (second - first**2) / (size + 1)
    mean_variance = slack @ values**2 - (slack @ values) ** 2 / total_slack
    return Fit(
        log_evidence,
        means=patterns.known + first @ patterns.expected.T,
        variances=scatter @ patterns.uncertain.T
        + (scatter * size) @ patterns.noise.T
        + ((concentration / size) @ patterns.expected.T) ** 2 * mean_variance[:, None],
        shares=shares,
        share_variance=total_slack - (slack**2).sum(axis=1) / total_slack,
    )
