"""What a look knows of the models in a selection, and how real trials are paired up."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare.evidence import Evidence, Extreme, Known, Sample
from optstop_engine.compare.statistic import Claim

_PAIR_CELLS = 500_000
"""Pairs times units are kept to this in one check, which bounds its memory."""

PairCheck = Callable[[Sample, Known | None], NDArray[Any]]
"""It takes some pairs' differences and their known scores, and answers for each pair."""


class ModelScores(Protocol):
    """A look knows this about the models, which have all run the same units. Arrays are (run, model)."""

    @property
    def lowest(self) -> Floats:
        """Each model's total merit, with its missing trials read as worst."""

    @property
    def highest(self) -> Floats:
        """The same total, with its missing trials read as best."""

    @property
    def within_caps(self) -> Flags:
        """Only a model with few enough missing trials can lead."""

    @property
    def past_recovery(self) -> Flags | None:
        """The models that lack so much that no later look could find them within the caps."""

    def test(self, check: PairCheck, runs: Ints, models: Ints, rivals: Ints) -> Flags:
        """Check each model's differences from its rival, with missing trials read against the model."""

    def least_lead(self, claim: Claim) -> float:
        """Return a lead in total merit under which no pair can show the claim, so that few need a test."""


class UnitScores:
    """The scores of real trials, paired up from each model's own evidence, which keeps its units in order."""

    def __init__(self, evidence: Sequence[Evidence | None]) -> None:
        self.models = [(model, each) for model, each in enumerate(evidence) if each is not None]
        self.sizes = self.models[0][1].against.sizes.T
        self.worst = self.merits([each.against for _, each in self.models])
        self.best = self.merits([each.favouring for _, each in self.models])
        self.place = np.cumsum([each is not None for each in evidence]) - 1
        """The arrays of merits leave out the closed models, so each of the others has this place in them."""

    @staticmethod
    def merits(samples: Sequence[Sample]) -> Floats:
        """Turn each model's sums, where an item runs from -1 to 1, into merits from 0 to 1: (run, model, unit)."""
        return np.stack([(each.sums + each.sizes).T / 2 for each in samples], axis=1)

    @cached_property
    def lowest(self) -> Floats:
        # Rounding lets the first of equal models lead on every machine.
        return np.asarray(self.worst.sum(axis=2).round(6)[:, self.place])

    @cached_property
    def highest(self) -> Floats:
        return np.asarray(self.best.sum(axis=2).round(6)[:, self.place])

    @cached_property
    def within_caps(self) -> Flags:
        return np.stack([each.within_caps for _, each in self.models], axis=1)[:, self.place]

    @cached_property
    def past_recovery(self) -> Flags:
        flags = np.zeros_like(self.within_caps)
        for model, each in self.models:
            if each.past_recovery is not None:
                flags[:, model] = each.past_recovery
        return flags

    def test(
        self, check: PairCheck, runs: Ints, models: Ints, rivals: Ints, units: int | None = None
    ) -> NDArray[Any]:
        """Check each model's differences from its rival, on all the units or on so many of the first."""
        own, theirs = self.place[models], self.place[rivals]
        # Pairs are fitted together where they have the same kinds of known score.
        kinds = self._kinds[own] * len(self._kinds) + self._kinds[theirs]
        size, places, found = max(1, _PAIR_CELLS // (units or self.sizes.shape[1])), [], []
        for kind in np.unique(kinds):
            alike = np.flatnonzero(kinds == kind)
            for part in np.split(alike, range(size, len(alike), size)):
                places.append(part)
                found.append(check(*self._paired(runs[part], own[part], theirs[part], units)))
        return np.concatenate(found)[np.argsort(np.concatenate(places))]

    def least_lead(self, claim: Claim) -> float:
        return -math.inf

    @cached_property
    def _kinds(self) -> Ints:
        kinds = [each.known.kinds if each.known else () for _, each in self.models]
        return np.array([kinds.index(each) for each in kinds])

    def _paired(self, runs: Ints, own: Ints, theirs: Ints, units: int | None) -> tuple[Sample, Known | None]:
        """Return some pairs' differences, and the known scores that a comparison of each pair alone would have."""
        sums, sizes = (
            self.worst[runs, own, :units] - self.best[runs, theirs, :units],
            self.sizes[runs, :units],
        )
        rival, model = (self._known(runs, each, units) for each in (theirs, own))
        if model:  # its extremes are those of a difference from it, and here the difference is its own
            model = model._replace(
                extremes=tuple(Extreme(e.score, -e.most, -e.least) for e in model.extremes)
            )
        # A baseline's own scores must come first.
        sides = sorted(filter(None, (rival, model)), key=lambda each: "baseline" not in each.kinds)
        if not sides:
            return Sample.of_units(sums, sizes), None
        first, *others = sides
        for other in others:
            proxies = [kind == "proxy" for kind in other.kinds]
            first = first._replace(
                values=np.concatenate([first.values, other.values[proxies]]),
                means=np.concatenate([first.means, other.means[proxies]]),
            )
        return Sample.of_units(sums, sizes, (0,)), first

    def _known(self, runs: Ints, places: Ints, units: int | None) -> Known | None:
        """Gather the known scores of some runs' models, which all have the same kinds."""
        like: Known | None = self.models[places[0]][1].known
        if like is None:
            return None
        values, means = (
            np.empty((*like.values[:, :units].shape[:2], len(runs))),
            np.empty((len(like.means), len(runs))),
        )
        for place in np.unique(places).tolist():
            known, its = self.models[place][1].known, places == place
            assert known is not None
            values[..., its] = known.values[:, :units, runs[its]]
            means[:, its] = known.means[:, runs[its] if known.means.shape[1] > 1 else [0]]
        return like._replace(values=values, means=means)
