"""Scores that were fixed before the order was drawn, and what they say of each unit of a comparison."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare.evidence import ANY_DIFFERENCE, KNOWN_BASELINE, Extreme, Known
from optstop_engine.compare.metrics import Reduced
from optstop_engine.precision.layout import prior_scores
from optstop_engine.space import Arm, TrialSpace
from plans.family import KnownScore

_TAILS = (0.005, 0.995)
"""A score without a stated range is cut off at these quantiles, so that one stray value cannot flatten the rest."""


class OnFile(NamedTuple):
    """What a registration fixed, besides its items. NaN stands for a score that is not on file."""

    scores: Mapping[int, Floats] = {}
    """An arm's pinned or reused scores, in the score's own units: (run or 1, item, epoch)."""
    proxies: Mapping[Arm, Floats] = {}
    """A cheap score of a model, or of a pair's verdict, on any scale: (item,)."""


class KnownUnits(NamedTuple):
    """A comparison's known scores, from 0 to 1, on all of its units."""

    values: Floats
    """The mean over each unit's items: (score, run or 1, unit)."""
    weights: Floats
    extremes: tuple[Extreme, ...]
    kinds: tuple[KnownScore, ...]

    def known(self, taken: Ints, runs: Ints, listed: Flags | None = None) -> Known:
        """Return them for the units that some runs have taken, out of all or of the `listed` ones: (run, unit)."""
        values = self.values[:, runs] if self.values.shape[1] > 1 else self.values
        weights = self.weights[None] if listed is None else self.weights * listed
        means = (values * weights).sum(axis=2) / np.maximum(weights.sum(axis=1), 1e-12)
        at_taken = values[:, np.arange(values.shape[1]), taken.T]
        units = np.maximum(np.count_nonzero(weights, axis=1), 1)
        return Known(at_taken, means, units, self.extremes, self.kinds)


def unit_scores(design: TrialSpace, index: int, on_file: OnFile) -> KnownUnits | None:
    """Return a comparison's known scores, or None if it has none that differ between items."""
    comparison, columns, kinds = design.comparisons[index], [], []
    extremes: tuple[Extreme, ...] = ANY_DIFFERENCE
    for kind, scaled in _columns(design, index, on_file):
        is_baseline = kind == "baseline"
        merits = np.where(design.upward(index)[:, None], scaled, 1 - scaled)
        if is_baseline and isinstance(comparison.metric, Reduced):
            merits = comparison.metric.reduce(merits[..., None])[..., 0]
        if np.nanmax(merits, initial=0) <= np.nanmin(merits, initial=1):
            continue
        # A score that is not on file predicts nothing, so it stands at the mean of those that are.
        absent, mean = np.isnan(merits), float(np.nanmean(merits))
        filled = np.where(absent, mean, merits).mean(axis=2)
        weighted = filled if comparison.weights is None else filled * comparison.weights
        columns.append([np.bincount(comparison.unit_of, each) for each in weighted])
        kinds.append(kind)
        if is_baseline:
            extremes = (*KNOWN_BASELINE, Extreme(mean)) if absent.any() else KNOWN_BASELINE
    if not columns:
        return None
    sums = np.stack(np.broadcast_arrays(*map(np.array, columns)))
    return KnownUnits(sums / comparison.unit_weights, comparison.unit_weights, extremes, tuple(kinds))


def _columns(design: TrialSpace, index: int, on_file: OnFile) -> Iterator[tuple[KnownScore, Floats]]:
    """Yield each known score of a comparison, the baseline's first, scaled to 0..1: (run or 1, item, epoch or 1)."""
    comparison = design.comparisons[index]
    pair, rows = comparison.sampling.comparison, comparison.rows
    if "baseline" in pair.known and (scores := on_file.scores.get(comparison.arms[0])) is not None:
        low, high = design.bounds[rows].T[:, :, None]
        yield "baseline", (scores[:, rows, : comparison.epochs] - low) / (high - low)
    scales = design.task_of[rows] if design.plan.task_scores else np.zeros(len(rows))
    if "prior_score" in pair.known and (prior := prior_scores(design.items)) is not None:
        yield "prior_score", _scaled(prior[rows], scales)[None, :, None]
    paired = [Arm(pair.baseline), Arm(pair.candidate, pair.baseline)] if pair.baseline else []
    for arm in [Arm(pair.candidate), *paired] if "proxy" in pair.known else ():
        if arm in on_file.proxies:
            yield "proxy", _scaled(on_file.proxies[arm][rows], scales)[None, :, None]


def _scaled(values: Floats, scales: Ints | Floats) -> Floats:
    """Scale the values to 0..1, apart for each of the scales that they may be on."""
    scaled = np.full(len(values), np.nan)
    for scale in np.unique(scales[np.isfinite(values)]):
        part = (scales == scale) & np.isfinite(values)
        low, high = np.quantile(values[part] / 2, _TAILS, method="nearest")
        if high > low:  # halves, since the difference of two finite numbers can overflow
            scaled[part] = (np.clip(values[part] / 2, low, high) - low) / (high - low)
    return scaled
