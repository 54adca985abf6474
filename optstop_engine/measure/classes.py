"""Precision, recall and F1 are given for each class and as a macro average."""

from collections.abc import Sequence

import numpy as np

from optstop_engine.arrays import Floats, Ints
from optstop_engine.measure.means import DRAWS_AT_ONCE, Estimate, Figures, Intervals

_MACRO_RESAMPLES = 2000
_MOST_PATTERNS = 2000
_ZERO = Estimate(estimate=0, low=0, high=1)


class Scores(Figures):
    precision: Estimate
    """A class that is never predicted has a precision of zero, with an interval of 0 to 1."""
    recall: Estimate
    f1: Estimate


class ClassScores(Scores):
    name: str
    support: int


class Classification(Figures):
    classes: list[ClassScores]
    macro: Scores
    confusion: list[list[int]]
    """Each class has a row, and each prediction a column. The last column is anything else, or none."""


def classification(
    names: Sequence[str], labels: Ints, predicted: Ints, unit_of: Ints, intervals: Intervals
) -> Classification:
    """Classes are positions in `names`, and each occurs in `labels`. A prediction of none is `len(names)`."""
    count = len(names)
    right = (labels == predicted).astype(float)
    classes = []
    for code, name in enumerate(names):
        said, meant = predicted == code, labels == code
        either = said | meant
        # F1 is 2J / (1 + J) of the Jaccard index J, which is a plain share.
        jaccard = intervals.share(right[either], unit_of[either])
        classes.append(
            ClassScores(
                name=name,
                support=meant.sum(),
                precision=intervals.share(right[said], unit_of[said]) if said.any() else _ZERO,
                recall=intervals.share(right[meant], unit_of[meant]),
                f1=Estimate(**{end: 2 * value / (1 + value) for end, value in jaccard}),
            )
        )
    draws = _macro_draws(labels, predicted, count, unit_of, intervals.seed)
    macro = {}
    for measure, drawn in zip(Scores.model_fields, draws, strict=True):
        estimate, low, high = np.mean(
            [list(dict(getattr(each, measure)).values()) for each in classes], axis=0
        )
        if np.ptp(drawn) > 1e-12:  # otherwise no resample differs, and the classes' own bounds stand
            low, high = np.quantile(drawn, (intervals.tail, 1 - intervals.tail))
        macro[measure] = Estimate(estimate=estimate, low=min(low, estimate), high=max(high, estimate))
    confusion = np.bincount(labels * (count + 1) + predicted, minlength=count * (count + 1))
    return Classification(
        classes=classes, macro=Scores(**macro), confusion=confusion.reshape(count, -1).tolist()
    )


def _macro_draws(labels: Ints, predicted: Ints, count: int, unit_of: Ints, seed: int) -> Floats:
    """Draw (3, resample) by Rubin's Bayesian bootstrap of units, in which no rare class drops out."""
    rng = np.random.default_rng(seed)
    units = np.unique(unit_of, return_inverse=True)[1]
    # Units with the same trials share a random fingerprint, and one gamma draw weighs them all.
    prints = np.bincount(
        units, rng.integers(2**32, size=count * (count + 1))[labels * (count + 1) + predicted]
    )
    pattern_of = np.unique(prints, return_inverse=True)[1]
    if pattern_of.max() < _MOST_PATTERNS:
        repeats = np.bincount(pattern_of)
    else:  # random batches of units are as independent as units
        pattern_of, repeats = (
            rng.permutation(len(prints)) % _MOST_PATTERNS,
            np.ones(_MOST_PATTERNS, dtype=int),
        )
    place, width = pattern_of[units], count + 1
    tallies = [
        np.bincount(place * width + codes, weights, len(repeats) * width).reshape(-1, width)[:, :count]
        / repeats[:, None]
        for codes, weights in ((labels, labels == predicted), (predicted, None), (labels, None))
    ]
    step = min(_MACRO_RESAMPLES, DRAWS_AT_ONCE // max(len(repeats), count))
    draws = []
    for _ in range(0, _MACRO_RESAMPLES, step):
        weights = rng.gamma(repeats, size=(step, len(repeats)))
        hits, said, meant = (weights @ tally for tally in tallies)
        scores = (hits / np.where(said > 0, said, 1), hits / meant, 2 * hits / (said + meant))
        draws.append([each.mean(axis=1) for each in scores])
    return np.concatenate(draws, axis=1)
