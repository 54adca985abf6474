"""The guard: an interval that assumes only bounded scores and a random order.

It is the Bayesian bootstrap of the item means, through three cumulants, with the sampling design's variance.
A pseudo-observation at each bound stands for the rare far score that has not turned up yet.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtrit

from optstop_engine.arrays import Floats, Ints
from optstop_engine.precision.layout import Layout
from optstop_engine.precision.quantiles import TINY, Ends, shortest, skewed_quantile, tail_scores
from optstop_engine.precision.sample import Sample
from plans.precision import Estimand, PrecisionTerms

MIN_REPEATS = 30
"""Until this many trials repeat an item, all spread is taken for noise: one epoch cannot tell the two apart."""
WIDENING_WEIGHT = 1.0
"""Of the pseudo-observation at the bound that an end faces."""
OPPOSITE_WEIGHT = 0.5


def bounded_interval(
    terms: PrecisionTerms,
    mean: Floats,
    variance: Floats,
    third: Floats,
    leverage: Floats,
    unseen: Floats | float = 1.0,
    freedom: Floats | None = None,
) -> Ends:
    """Add the pseudo-observations to an estimate's cumulants, (run,), and take quantiles.

    `leverage` is the weight of one observation in the estimate, and `unseen` the share of the estimand that
    is still open. With `freedom`, Student's scores replace normal ones.
    """
    ends = []
    for bound, scores in enumerate(tail_scores(terms)):
        weights = ((bound, WIDENING_WEIGHT), (1 - bound, OPPOSITE_WEIGHT))
        shrink = 1 / (1 + (WIDENING_WEIGHT + OPPOSITE_WEIGHT) * leverage)
        pull = sum(weight * (at - mean) for at, weight in weights) * leverage * shrink
        second, cubed = (
            sum(weight * ((at - mean - pull) * leverage) ** power for at, weight in weights)
            for power in (2, 3)
        )
        cumulants = (
            mean + unseen * pull,
            (variance + unseen * second) * shrink**2,
            (third + unseen * (1 + unseen) * cubed) * shrink**3,
        )
        if freedom is not None:
            scores = stdtrit(freedom[:, None], ndtr(scores))
        ends.append(skewed_quantile(*(each[:, None] for each in cumulants), scores))
    return shortest(mean, np.clip(ends[0], 0, mean[:, None]), np.clip(ends[1], mean[:, None], 1))


@dataclass(frozen=True)
class Guard:
    """The design-based summary of a sample. Every array is (run,)."""

    sample: Sample
    layout: Layout

    def interval(self, terms: PrecisionTerms, estimand: Estimand) -> Ends:
        layout, fit = self.layout, self._fit
        if layout.cluster_of is not None and (estimand == "population" or layout.whole_clusters):
            return self._by_clusters(terms, layout.cluster_of, estimand)
        if estimand == "population":
            variance = fit.variance + fit.between_strata / layout.size
            return bounded_interval(terms, fit.mean, variance, fit.third, fit.item_leverage)
        seen = self.sample.items_seen / layout.size
        variance = (1 - seen) * fit.variance + seen * self.within * fit.trial_leverage
        unseen: Floats | float = 1.0
        if estimand == "full_run":
            unseen = 1 - self.sample.trials / layout.trials
            variance = np.maximum(variance - self.within / layout.trials, 0) * (unseen > 0)
        third = fit.third * np.minimum(variance / (fit.variance + TINY), 1) ** 2
        return bounded_interval(terms, fit.mean, variance, third, fit.trial_leverage, unseen)

    @cached_property
    def within(self) -> Floats:
        """The variance between an item's epochs."""
        sample, fit = self.sample, self._fit
        ceiling = fit.variance / fit.trial_leverage
        repeats = sample.trials - sample.items_seen
        if repeats.max() < MIN_REPEATS:
            return ceiling
        scatter = sample.by_run(sample.scatter)
        # One more repeat, as far out as the outliers among the items: those may be noise that the few
        # repeats have missed.
        squares = fit.residuals**2
        outlier = sample.by_run(squares**2) / (sample.by_run(squares) + TINY)
        estimate = np.minimum(
            (scatter + outlier) / (repeats + 1), np.maximum(ceiling, scatter / (repeats + TINY))
        )
        return np.where(repeats < MIN_REPEATS, ceiling, estimate)

    @property
    def between(self) -> Floats:
        """The variance between items of one stratum."""
        fit = self._fit
        return np.maximum(fit.variance - self.within * fit.trial_leverage, 0) / fit.item_leverage

    @property
    def mean(self) -> Floats:
        return self._fit.mean

    @cached_property
    def _fit(self) -> "_Stratified":
        return _stratify(self.sample, self.layout)

    def _by_clusters(self, terms: PrecisionTerms, cluster_of: Ints, estimand: Estimand) -> Ends:
        """Clusters are the observations. Jackknife residuals and Student's t allow for a few large ones."""
        sample, clusters = self.sample, int(cluster_of.max()) + 1
        cells = sample.run * clusters + cluster_of[sample.item]
        shares, sums = (
            np.bincount(cells, values, sample.runs * clusters).reshape(-1, clusters)
            / sample.items_seen[:, None]
            for values in (None, sample.means)
        )
        mean = sums.sum(axis=1)
        residuals = (sums - shares * mean[:, None]) / np.maximum(1 - shares, 1e-9)
        leverage = (shares**2).sum(axis=1)
        variance = (residuals**2).sum(axis=1) * (1 - leverage)
        third = 2 * (residuals**3).sum(axis=1)
        freedom = np.maximum(1 / leverage - 1, 0.5)
        ends = bounded_interval(terms, mean, variance, third, leverage, freedom=freedom)
        if estimand == "population":
            return ends
        # The other estimands have no cluster error left once every item has been seen.
        itemwise = Guard(sample, Layout(self.layout.items, self.layout.epochs)).interval(terms, estimand)
        return Ends(*np.where(sample.items_seen == self.layout.size, itemwise, ends))


@dataclass(frozen=True)
class _Stratified:
    mean: Floats
    residuals: Floats
    """Of each seen item, from its stratum's mean."""
    variance: Floats
    """Of `mean`, were the items drawn from endless strata."""
    third: Floats
    between_strata: Floats
    item_leverage: Floats
    trial_leverage: Floats


def _stratify(sample: Sample, layout: Layout) -> _Stratified:
    """A run that has seen under two items of some stratum is treated as one stratum."""
    strata = len(layout.stratum_sizes)
    shares = np.broadcast_to(layout.stratum_sizes / layout.size, (sample.runs, strata))
    cells = sample.run

    def total(values: Floats | None) -> Floats:
        if strata == 1:
            return (sample.items_seen.astype(float) if values is None else sample.by_run(values))[:, None]
        return np.bincount(cells, values, sample.runs * strata).reshape(-1, strata).astype(float)

    if strata > 1:
        cells = sample.run * strata + layout.stratum_of[sample.item]
        if (sparse := total(None).min(axis=1) < 2).any():
            cells = np.where(sparse[sample.run], sample.run * strata, cells)
            shares = np.where(sparse[:, None], np.arange(strata) == 0, shares)
    counts = np.maximum(total(None), 1)
    means = total(sample.means) / counts
    residuals = sample.means - means.ravel()[cells]
    squares = residuals * residuals
    weights = shares / counts
    mean = (shares * means).sum(axis=1)
    return _Stratified(
        mean=np.clip(mean, 0, 1),
        residuals=residuals,
        variance=(weights**2 * total(squares) * counts / np.maximum(counts - 1, 1)).sum(axis=1),
        third=2 * (weights**3 * total(squares * residuals)).sum(axis=1),
        between_strata=(shares * (means - mean[:, None]) ** 2).sum(axis=1),
        item_leverage=(weights**2 * counts).sum(axis=1),
        trial_leverage=(weights**2 * (counts if sample.deepest == 1 else total(1 / sample.epochs))).sum(
            axis=1
        ),
    )
