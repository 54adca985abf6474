"""The rule for the best of many reads the models' scores through this module, unit by unit."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare.evidence import Evidence, Sample
from optstop_engine.compare.statistic import Claim


class Scores(Protocol):
    """A look knows this about the models, which have all run the same units. Arrays are (run, model)."""

    @property
    def lowest(self) -> Floats:
        """This is each model's total merit, with its missing trials read as worst."""

    @property
    def highest(self) -> Floats:
        """This is the same total, with its missing trials read as best."""

    @property
    def within_caps(self) -> Flags:
        """Only a model with few enough missing trials can lead."""

    @property
    def past_recovery(self) -> Flags | None:
        """These models lack so much that no later look could find them within the caps."""

    def test(self, check: Callable[[Sample], Flags], runs: Ints, models: Ints, rivals: Ints) -> Flags:
        """Check each model's differences from its rival, with missing trials read against the model."""

    def least_lead(self, claim: Claim) -> float:
        """Return a lead in total merit under which no pair can show the claim, so that few need a test."""


class UnitScores:
    """These are the `Scores` of real trials. They pair up each model's own evidence, which keeps its units in order."""

    def __init__(self, evidence: Sequence[Evidence | None]) -> None:
        self.known = [(model, each) for model, each in enumerate(evidence) if each is not None]
        self.sizes = self.known[0][1].against.sizes.T
        self.worst = self.merits([each.against for _, each in self.known])
        self.best = self.merits([each.favouring for _, each in self.known])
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
        return np.stack([each.within_caps for _, each in self.known], axis=1)[:, self.place]

    @cached_property
    def past_recovery(self) -> Flags:
        flags = np.zeros_like(self.within_caps)
        for model, each in self.known:
            if each.past_recovery is not None:
                flags[:, model] = each.past_recovery
        return flags

    def lead(self, runs: Ints, models: Ints, rivals: Ints, units: int | None = None) -> Sample:
        """Return each model's differences from its rival, on all the units or on so many of the first."""
        sums = self.worst[runs, self.place[models], :units] - self.best[runs, self.place[rivals], :units]
        return Sample.of_units(sums, self.sizes[runs, :units])

    def test(self, check: Callable[[Sample], Flags], runs: Ints, models: Ints, rivals: Ints) -> Flags:
        return check(self.lead(runs, models, rivals))

    def least_lead(self, claim: Claim) -> float:
        return -math.inf
