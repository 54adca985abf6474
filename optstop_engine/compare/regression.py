"""The estimator for scores that were known on every unit before the trials: a regression, or control variate.

The units taken so far are regressed on their known scores. Where those lie above their mean over the whole list,
the estimate is moved down by what that predicts. The units then keep only the spread that is still uncertain, so the
statistic and its bounds are the plain ones. A bad predictor gets a weight near zero, and cannot bias the estimate.
"""

import numpy as np

from optstop_engine.arrays import Floats
from optstop_engine.compare.evidence import Evidence, Known, PlainUnits, Sample

_RIDGE = 0.25
"""Each known score's sum of squares starts here, as if a unit at the end of its range had predicted nothing."""
_SHRINKAGE = 1.0
"""A fit with this chi-square for each known score, which is what chance gives, gets no weight."""
_OPTIMISM = 2.0
"""A fit leaves too little spread on its own units, by this many units' worth for each known score (Mallows's Cp)."""
_TINY = 1e-12


def adjusted(units: PlainUnits, list_is_sampled: bool) -> Evidence:
    """Adjust each reading by its known scores.

    If the list is itself a sample of N items, the variance that they explain falls to 1 / N, and not to zero.
    """
    plain, samples = units.plain, list[Sample]()
    for place, (sample, known) in enumerate(zip(plain[:3], units.known, strict=True)):
        assert isinstance(sample, Sample)
        repeats = place and known is units.known[0] and _alike(sample, plain.observed)
        samples.append(samples[0] if repeats else _adjusted(sample, known, list_is_sampled))
    observed, against, favouring = samples
    return plain._replace(observed=observed, against=against, favouring=favouring, unadjusted=plain.observed)


def _alike(one: Sample, other: Sample) -> bool:
    return np.array_equal(one.sums, other.sums) and np.array_equal(one.sizes, other.sizes)


def _adjusted(sample: Sample, known: Known, list_is_sampled: bool) -> Sample:
    scores, sizes = len(known.values), sample.sizes
    columns = [*(each * sizes for each in known.values), sample.sums]
    items = np.maximum(sample.total(sizes), _TINY)
    squared_sizes = sample.total(sizes * sizes)
    means = [sample.total(each) / items for each in columns]
    by_size = [sample.total(each * sizes) for each in columns]

    def product(one: int, other: int) -> Floats:
        crossed = sample.total(columns[one] * columns[other]) - means[one] * by_size[other]
        return np.asarray(crossed - means[other] * (by_size[one] - means[one] * squared_sizes))

    rows = [[product(one, other) for other in range(one, scores + 1)] for one in range(scores)]
    weights = _solved(rows, _RIDGE * squared_sizes / items * sizes.max(axis=0) + _TINY)
    centre = sum(weight * mean for weight, mean in zip(weights, means, strict=False))
    # The gate runs this on large arrays, so those of (cell, run) are changed in place.
    fitted = -centre * sizes
    for weight, each in zip(weights, columns, strict=False):
        fitted += weight * each

    # The chi-square is the sandwich kind, so a fit that rests on a few units is trusted as little as they deserve.
    support = sample.sums - means[-1] * sizes
    support *= fitted
    explained = sample.total(support)
    chance = scores * (sample.squares(support) + _TINY) / (explained**2 + _TINY**2)
    unexplained = np.maximum(1 - explained / (product(scores, scores) + _TINY), _TINY)
    trust = np.maximum(1 - _SHRINKAGE * chance, 0)
    unseen = 1 - sample.counts.sum(axis=0) / known.units if list_is_sampled else 1.0
    removable = np.maximum(1 - (1 - trust) ** 2 - _OPTIMISM * chance * unexplained, 0)
    removed = 1 - np.sqrt(1 - unseen * removable)

    listed = sum(weight * mean for weight, mean in zip(weights, known.means, strict=True))
    shift = np.clip(trust * (centre - listed), means[-1] - 1, means[-1] + 1)
    sums = np.multiply(fitted, -removed, out=fitted)
    sums += sample.sums
    sums -= np.multiply(shift, sizes, out=support)
    met = np.divide(sums, np.maximum(sizes, _TINY), out=support)
    used = [trust * unseen * each for each in weights]
    offset = shift - trust * unseen * centre
    furthest = [
        np.maximum(_unmet(known, used, 1) + offset, -met.min(axis=0)),
        np.maximum(_unmet(known, used, -1) - offset, met.max(axis=0)),
    ]
    return sample._replace(sums=sums, overshoot=np.maximum(np.array(furthest) - 1, 0))


def _unmet(known: Known, weights: list[Floats], sign: int) -> Floats:
    """Return how far an item that the sample has not met can fall short of its prediction, in a claim's direction."""
    first, *others = (sign * each for each in weights)
    falls = [first * each.score + (-each.least if sign > 0 else each.most) for each in known.extremes]
    return np.asarray(np.max(falls, axis=0) + sum(np.maximum(each, 0) for each in others))


def _solved(rows: list[list[Floats]], ridge: Floats) -> list[Floats]:
    """Solve each run's normal equations. A row runs from its diagonal to its right-hand side.

    Elimination across all runs at once is several times faster than a library call for each.
    """
    for place, row in enumerate(rows):
        row[0] = row[0] + ridge
        for step, later in enumerate(rows[place + 1 :], 1):
            factor = row[step] / row[0]
            later[:] = [each - factor * above for each, above in zip(later, row[step:], strict=True)]
    weights: list[Floats] = []
    for row in reversed(rows):
        rest = sum(each * weight for each, weight in zip(row[1:], weights, strict=False))
        weights.insert(0, (row[-1] - rest) / row[0])
    return weights
