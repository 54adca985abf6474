"""A world holds models whose true scores are known, for sizing a selection and for its calibration gate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optstop_engine.arrays import Floats
from plans.family import ResolvedFamily

_GRADED_DISAGREEMENT = 0.4
"""This is the share of units on which two models are assumed to differ, when planning for graded scores."""


class Kind(NamedTuple):
    """Some models score `top` on a unit, or `step` less with the chance `miss`."""

    models: int
    miss: float
    top: float = 1.0

    def mean(self, step: float) -> float:
        return self.top - step * self.miss


class World(NamedTuple):
    kinds: tuple[Kind, ...]
    """At most two values of `top` occur among these."""
    step: float = 1.0
    missing: float = 0.0
    """For planning, reading this share of failed trials against a model takes its expected toll on every unit."""

    @property
    def means(self) -> Floats:
        return np.repeat([kind.mean(self.step) for kind in self.kinds], [kind.models for kind in self.kinds])


def trailing(family: ResolvedFamily, gaps: Sequence[tuple[int, float]], disagreement: float) -> World:
    """Return a world with so many models at each gap behind the best, as near this disagreement as it can be."""
    widest = max(gap for _, gap in gaps)
    step = min(1.0, max((disagreement / _GRADED_DISAGREEMENT) ** 0.5, 2 * widest)) if family.graded else 1.0
    middle = (1 - max(0.0, 1 - 2 * disagreement / step**2) ** 0.5) / 2
    least = min(max(0.0, middle - widest / step / 2), 1 - widest / step)
    return World(tuple(Kind(models, least + gap / step) for models, gap in gaps if models), step)


def planned(family: ResolvedFamily, lead: float) -> World:
    """Return the world that the plan's power is for: its last model leads all the others by `lead`."""
    return trailing(family, [(len(family.comparisons) - 1, lead), (1, 0.0)], family.disagreement)
