"""What the two ordinal models share: their data, and the form of their answer."""

from typing import NamedTuple, get_args

import numpy as np

from optstop_engine.arrays import Floats
from optstop_engine.precision.layout import Layout
from optstop_engine.precision.mixture import estimand_weights
from plans.precision import Estimand

ESTIMANDS: tuple[Estimand, ...] = get_args(Estimand)


class Patterns(NamedTuple):
    """One run's distinct category counts. The first is all zeros, and stands for the unseen items."""

    counts: Floats
    """(pattern, category)"""
    items: Floats
    """How many items have each pattern."""
    expected: Floats
    """(estimand, pattern): the weight of a pattern's expected score."""
    uncertain: Floats
    """The weight of that score's posterior variance."""
    noise: Floats
    """The weight of the variance of a new trial."""
    known: Floats
    """(estimand,): the part that the seen scores fix."""

    @classmethod
    def of(cls, item_counts: Floats, layout: Layout) -> "Patterns":
        """From the seen items' counts, (item, category)."""
        categories = item_counts.shape[1]
        rows = np.ascontiguousarray(item_counts, dtype=">u2").view(f"V{2 * categories}")
        distinct, repeats = np.unique(rows, return_counts=True)
        counts = np.vstack([np.zeros(categories), distinct.view(">u2").reshape(-1, categories)])
        items = np.concatenate([[layout.size - len(item_counts)], repeats]).astype(float)
        expected, uncertain, noise = np.zeros((3, len(ESTIMANDS), len(items)))
        known = np.zeros(len(ESTIMANDS))
        for index, estimand in enumerate(ESTIMANDS):
            if estimand == "population":
                expected[index, 0] = 1
                continue
            weights = estimand_weights(layout, counts.sum(axis=1), estimand)
            expected[index], uncertain[index] = items * weights.expected, items * weights.expected**2
            noise[index] = items * weights.noise
            known[index] = weights.seen * (items @ counts @ np.linspace(0, 1, categories))
        return cls(counts, items, expected, uncertain, noise, known)


class Fit(NamedTuple):
    """A Laplace approximation at each row of a spread grid."""

    log_evidence: Floats
    """(row,)"""
    means: Floats
    """(row, estimand)"""
    variances: Floats
    """(row, estimand)"""
    shares: Floats
    """The population's category probabilities: (row, category)."""
    share_variance: Floats
    """Their posterior variances, summed: (row,)."""
