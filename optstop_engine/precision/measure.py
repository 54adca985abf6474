"""A sample's interval: the hierarchical model's, widened wherever the guard's reaches further."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.precision.binary import BinaryPosterior
from optstop_engine.precision.continuous import ContinuousPosterior
from optstop_engine.precision.guard import Guard
from optstop_engine.precision.layout import Layout
from optstop_engine.precision.mixture import Mixture
from optstop_engine.precision.mode import Peak, peak
from optstop_engine.precision.ordinal import OrdinalPosterior
from optstop_engine.precision.quantiles import Ends
from optstop_engine.precision.sample import Sample
from plans.precision import Estimand, Method, PrecisionTerms

_CHUNK_RUNS = 64
"""Runs fitted together: enough to share NumPy's overhead, few enough to stay in the processor's cache."""


class Posterior(Protocol):
    def of(self, estimand: Estimand) -> Mixture: ...


MODELS: dict[str, Callable[[Method, Layout, Sample], Posterior]] = {
    "logit_normal": BinaryPosterior,
    "normal": ContinuousPosterior,
    "ordered_logistic": OrdinalPosterior,
    "dirichlet": OrdinalPosterior,
}


@dataclass(frozen=True)
class Measurement:
    terms: PrecisionTerms
    method: Method
    layout: Layout
    sample: Sample

    @cached_property
    def guard(self) -> Guard:
        return Guard(self.terms, self.layout, self.sample)

    def take(self, runs: Ints | Flags) -> "Measurement":
        return Measurement(self.terms, self.method, self.layout, self.sample.take(runs))

    def model_intervals(self, *estimands: Estimand) -> list[Ends]:
        """The hierarchical model's own intervals for the mean score."""
        parts = []
        for sample in self._chunks():
            posterior = MODELS[self.method.model](self.method, self.layout, sample)
            parts.append([posterior.of(estimand).interval(self.terms) for estimand in estimands])
        return [Ends(*ends) for ends in np.concatenate(parts, axis=-1)]

    def guarded(self, estimand: Estimand) -> Ends:
        return self._feasible(self.guard.interval(estimand), estimand)

    def intervals(self, *estimands: Estimand) -> list[Ends]:
        """The intervals for the mean score that are reported, and that the rule stops on."""
        guards = [self.guarded(estimand) for estimand in estimands]
        selected = self._selected_by_score()
        # The models know nothing of strata, so there they count only where the guard needs them.
        modelled = selected | (len(self.layout.stratum_sizes) == 1)
        if not modelled.any():
            return guards
        return [
            self._feasible(
                Ends(
                    np.where(selected, model.estimate, guard.estimate),
                    np.where(modelled, np.minimum(guard.low, model.low), guard.low),
                    np.where(modelled, np.maximum(guard.high, model.high), guard.high),
                ),
                estimand,
            )
            for estimand, guard, model in zip(
                estimands, guards, self.model_intervals(*estimands), strict=True
            )
        ]

    def _selected_by_score(self) -> Flags:
        """The runs in which an item's own scores may have set its epochs; none stops before its second.

        A lucky start then ends an item while an unlucky one is averaged away, which biases the item means and
        so the guard. A likelihood is not affected by such stopping.
        """
        if not self.terms.item_delta:
            return np.zeros(self.sample.runs, dtype=bool)
        depth = self.sample.depth
        deepest = depth.max(axis=1, keepdims=True)
        return np.asarray(((depth > 1) & (depth < deepest)).any(axis=1))

    def peak(self) -> Peak:
        """The population's most frequent category, and its categories' entropy."""
        return peak(self.terms, np.concatenate([self._tallies(sample) for sample in self._chunks()]))

    def _tallies(self, sample: Sample) -> Floats:
        method, clusters = self.method, self.layout.cluster_of
        counts = sample.category_counts(int(method.score.span) + 1)
        totals = np.add.reduceat(counts, np.cumsum(sample.items_seen) - sample.items_seen)
        # With one trial an item, a Dirichlet prior on the shares is conjugate whatever the spread.
        tallies: Floats = totals + method.prior.category_weight
        conjugate = method.model == "dirichlet" or method.prior.family == "default"
        if (fitted := (sample.trials > sample.items_seen) | (not conjugate)).any():
            tallies[fitted] = OrdinalPosterior(method, self.layout, sample.take(fitted)).tallies()
        if clusters is not None and self.layout.whole_clusters:
            # A cluster's items may all score alike, so the data count for no more than their clusters.
            sizes = np.bincount(clusters)[clusters[sample.item]]
            effective = sample.items_seen**2 / sample.by_run(sizes)
            tallies *= np.minimum(effective / tallies.sum(axis=1), 1)[:, None]
        return tallies

    def _feasible(self, ends: Ends, estimand: Estimand) -> Ends:
        """The finished run cannot print less than the scores seen, nor more than those and full marks."""
        if estimand != "full_run":
            return ends
        least = self.sample.by_run(self.sample.sums) / self.layout.trials
        most = least + (1 - self.sample.trials / self.layout.trials)
        return Ends(*np.clip(ends, least, most))

    def _chunks(self) -> Iterator[Sample]:
        if self.sample.runs <= _CHUNK_RUNS:
            yield self.sample
            return
        for start in range(0, self.sample.runs, _CHUNK_RUNS):
            yield self.sample.take(np.arange(start, min(start + _CHUNK_RUNS, self.sample.runs)))
