"""What a family can detect and what it will cost, before any trial is run."""

import math
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ConfigDict

from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.power import (
    alone,
    design_effect,
    detectable_effect,
    fixed_drift,
    operating,
    weakest,
)
from optstop_engine.compare.rule import StoppingRule
from optstop_engine.compare.simulate import planned, simulate
from optstop_engine.compare.tables import significant_digits, with_looks
from plans import BadInput, Items, ResolvedPlan
from plans.family import MAX_EFFECT, ResolvedFamily

if TYPE_CHECKING:
    from optstop_engine.design import Design
    from optstop_engine.window import Window

_CURVE_RUNS = 20_000
_COST_RUNS = 4_000
_CURVE = (-1, 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2)
"""Points of the power curve: the null, and then in steps of the distance to the planned effect."""
_LEAST_PILOT_UNITS = 10


class PowerPoint(BaseModel):
    model_config = ConfigDict(defer_build=True)
    effect: float
    power: float
    expected_units: float


class Sizing(BaseModel):
    """Units and power are those of the weakest comparison on its own. Effects are on the 0..1 scale."""

    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)
    comparisons: int
    looks: int
    max_units: int
    min_effect: float
    margin: float | None
    disagreement: float
    power: float
    """At min_effect, or for equal models under a margin."""
    expected_units: float
    """Where the power is taken."""
    expected_units_null: float
    """For a candidate that only just fails the question: equal, or worse by the margin."""
    detectable_effect: float | None
    """The least min_effect, or margin, that max_units detect with the plan's power. None if there is none."""
    curve: list[PowerPoint]
    fixed_units: int
    """What a single look with Bonferroni's correction needs for the plan's power."""
    max_trials: int
    expected_trials: float
    """For the whole family, when every candidate has the planned effect."""
    expected_trials_null: float
    fixed_trials: int
    max_cost: float | None = None
    expected_cost: float | None = None
    expected_cost_null: float | None = None
    fixed_cost: float | None = None


def sizing(plan: ResolvedPlan, items: Items, price: float | None = None) -> Sizing:
    """Size a plan's family by seeded runs of its rule. `price` is the cost of one trial."""
    family = plan.family
    if family is None:
        raise BadInput("The plan has no family to size. Add one, with a baseline and candidates.")
    if price is not None and not 0 <= price < math.inf:
        raise BadInput(f"The price of a trial must be zero or more, not {price}.")
    single = alone(family)
    sized = with_looks(single, single.max_units, p_values=False)
    null = -(family.margin or 0.0)
    effects = {round(null + step * (family.min_effect - null), 9) for step in _CURVE}
    curve = {}
    for effect in sorted(each for each in effects if abs(each) <= MAX_EFFECT):
        power, units = operating(sized, effect, _CURVE_RUNS)
        curve[effect] = PowerPoint(effect=effect, power=power, expected_units=units)
    target, boundary = curve[round(family.min_effect, 9)], curve[round(null, 9)]
    fixed, detectable = fixed_units(family), detectable_effect(single)
    if target.power >= family.power:  # the search stops within simulation error of the least
        detectable = min(detectable or 1.0, family.margin or family.min_effect)

    trials = {
        "max": _trials(plan, np.array([[comparison.looks[-1] for comparison in family.comparisons]])),
        "expected": _trials(plan, _units_used(family, family.min_effect)),
        "null": _trials(plan, _units_used(family, null)),
        "fixed": _trials(plan, np.full((1, len(family.comparisons)), fixed)),
    }
    costs = {name: None if price is None else price * count for name, count in trials.items()}
    return Sizing(
        comparisons=len(family.comparisons),
        looks=len(sized.comparisons[0].looks),
        max_units=sized.max_units,
        min_effect=family.min_effect,
        margin=family.margin,
        disagreement=family.disagreement,
        power=target.power,
        expected_units=target.expected_units,
        expected_units_null=boundary.expected_units,
        detectable_effect=detectable,
        curve=list(curve.values()),
        fixed_units=fixed,
        max_trials=round(trials["max"]),
        expected_trials=trials["expected"],
        expected_trials_null=trials["null"],
        fixed_trials=round(trials["fixed"]),
        max_cost=costs["max"],
        expected_cost=costs["expected"],
        expected_cost_null=costs["null"],
        fixed_cost=costs["fixed"],
    )


def fixed_units(family: ResolvedFamily) -> int:
    """The textbook size of a one-look paired z test with Bonferroni's correction, at the full alpha."""
    drift = fixed_drift(family, family.alpha / family.generations / len(family.comparisons))
    variance = (family.disagreement - family.min_effect**2) * design_effect(family, weakest(family))
    return max(1, math.ceil(variance * (drift / (family.margin or family.min_effect)) ** 2))


def _units_used(family: ResolvedFamily, effect: float) -> np.ndarray:
    populations = [planned(family, index, effect) for index in range(len(family.comparisons))]
    return simulate(StoppingRule(family), populations, _COST_RUNS, np.random.default_rng(0)).units


def _trials(plan: ResolvedPlan, units: np.ndarray) -> float:
    """Mean trials behind (run, comparison) units. A model's trials serve every comparison that it is in."""
    family = plan.family
    assert family is not None
    judged = plan.score.kind == "verdict"
    needed: dict[object, np.ndarray] = {}
    for comparison, used in zip(family.comparisons, units.T, strict=True):
        items = used * sum(size * share for size, share in comparison.unit_sizes)
        pair = (comparison.baseline, comparison.candidate)
        for arm in (pair,) if judged else pair:
            needed[arm, comparison.task] = np.maximum(needed.get((arm, comparison.task), 0), items)
    sides = 2 if judged and family.display == "both" else 1
    return float(np.sum(list(needed.values()), axis=0).mean()) * family.epochs * sides


def pilot_units(design: "Design", window: "Window", index: int) -> Sample:
    """Every unit of a comparison that a window holds in full, as one run."""
    from optstop_engine.window import Status

    family, comparison = design.plan.family, design.comparisons[index]
    assert family is not None
    status = window.status[0, list(comparison.arms)][:, comparison.rows, : family.epochs]
    lacking = np.bincount(comparison.unit_of, (status < Status.OK).any(axis=(0, 2, 3)))
    units = np.flatnonzero(lacking == 0)
    if len(units) < _LEAST_PILOT_UNITS:
        pair = family.comparisons[index]
        raise BadInput(
            f"The results hold {len(units)} complete units for {pair.candidate} against {pair.baseline}, "
            f"and an estimate needs {_LEAST_PILOT_UNITS}. Give results for both on the plan's items."
        )
    most, run = comparison.looks[-1], np.zeros(1, dtype=int)
    parts = [
        window.evidence(index, units[None, start : start + most], len(comparison.looks), run).observed
        for start in range(0, len(units), most)
    ]
    return Sample._make(np.concatenate(fields) for fields in zip(*parts, strict=True))


def estimate_disagreement(design: "Design", window: "Window") -> float:
    """`disagreement` from pilot results: the largest among the comparisons, so that each has its power."""
    if design.plan.family is None:
        raise BadInput("The plan has no family, so it has no disagreement to estimate.")
    estimates = []
    for index in range(len(design.comparisons)):
        sample = pilot_units(design, window, index)
        squares, sizes = (float(sample.total(each**2)[0]) for each in (sample.sums, sample.sizes))
        # A pilot without any disagreement shows only that it is under about one unit in so many.
        estimates.append(squares / sizes if squares else 1 / (1 + float(sample.counts.sum())))
    return significant_digits(max(1e-6, *estimates), up=True)
