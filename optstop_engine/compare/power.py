"""The units that an effect needs, and the effect that some units detect.

Normal theory misjudges small and discrete designs, so it gives only the first guess. Seeded runs of the
production rule settle the answer, with enough to spare that the gate's own runs confirm it.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from optstop_engine.compare.questions import efficacy_test, futility_test
from optstop_engine.compare.rule import StoppingRule
from optstop_engine.compare.simulate import planned, simulate
from optstop_engine.compare.tables import GATE_RUNS, significant_digits, with_looks
from plans.family import MAX_EFFECT, ResolvedFamily
from plans.items import MAX_ITEMS

_RUNS = 50_000
_SPARE_ERRORS = 4.0
"""Standard errors of the difference between this estimate of power and the gate's."""
_TYPICAL_INFLATION = 1.1
"""A sequential design's drift over a fixed-size test's, for the first guess."""


def anonymous(family: ResolvedFamily) -> ResolvedFamily:
    """The statistical design alone, without names or units of measure. It can be hashed."""
    tasks = list(dict.fromkeys(comparison.task for comparison in family.comparisons))
    comparisons = tuple(
        each.model_copy(
            update={"baseline": "", "candidate": "", "task": str(tasks.index(each.task)), "scale": 1.0}
        )
        for each in family.comparisons
    )
    names = {"id": "-", "baseline": "-", "candidates": (), "weights": None}
    settled = {"pairs": "baseline", "per_task": False, "epochs": 1, "display": "registered"}
    return family.model_copy(update={**names, **settled, "comparisons": comparisons})


def weakest(family: ResolvedFamily) -> int:
    """The comparison that needs the largest effect."""
    weights = sum(comparison.weight for comparison in family.comparisons)

    def needed(index: int) -> float:
        comparison = family.comparisons[index]
        units = min(family.max_units, comparison.available_units) / design_effect(family, index)
        return fixed_drift(family, family.design_alpha * comparison.weight / weights) / math.sqrt(units)

    return max(range(len(family.comparisons)), key=needed)


def design_effect(family: ResolvedFamily, index: int) -> float:
    """How many units count as one, because their sizes differ."""
    sizes, shares = np.array(family.comparisons[index].unit_sizes).T
    return float(shares @ sizes**2 / (shares @ sizes) ** 2)


def fixed_drift(family: ResolvedFamily, level: float) -> float:
    """The expected z value at which a single look at this level has the plan's power."""
    beta = (1 - family.power) / futility_test(family).chances
    return -float(ndtri(level / efficacy_test(family).chances) + ndtri(beta))


def alone(family: ResolvedFamily, index: int | None = None) -> ResolvedFamily:
    """One comparison (by default the weakest) with no alpha passed on to it, ready for `with_looks`."""
    comparison = family.comparisons[weakest(family) if index is None else index]
    share = comparison.weight / sum(each.weight for each in family.comparisons)
    freed = comparison.model_copy(
        update={"weight": 1.0, "available_units": MAX_ITEMS, "looks": (), "boundary": 0}
    )
    units = min(family.max_units, comparison.available_units)
    update = {
        "design_alpha": family.design_alpha * share,
        "comparisons": (freed,),
        "max_units": units,
        "boundaries": (),
    }
    return anonymous(family.model_copy(update=update))


def operating(single: ResolvedFamily, effect: float, runs: int = _RUNS) -> tuple[float, float]:
    """The chance that a lone comparison goes to the candidate under a true effect, and its expected units."""
    ran = simulate(StoppingRule(single), [planned(single, 0, effect)], runs, np.random.default_rng(0))
    return float(np.mean(ran.state.statistic > 0)), float(ran.units.mean())


def with_effect(family: ResolvedFamily, effect: float) -> ResolvedFamily:
    """Plan for this min_effect, or margin. A mean difference puts a floor under the mean square."""
    if family.margin is not None:
        return family.model_copy(update={"margin": effect})
    floor = significant_digits(effect**2, up=True) if family.graded else effect
    return family.model_copy(update={"min_effect": effect, "disagreement": max(family.disagreement, floor)})


@lru_cache(maxsize=1024)
def needed_units(single: ResolvedFamily, most: int = MAX_ITEMS) -> int | None:
    """The units that give a lone comparison its power, or None if `most` do not."""
    variance = max(single.disagreement - single.min_effect**2, 0.1 * single.disagreement)
    drift = fixed_drift(single, single.design_alpha) * _TYPICAL_INFLATION
    guess = variance * design_effect(single, 0) * (drift / (single.margin or single.min_effect)) ** 2

    def power_at(units: float) -> float:
        return operating(with_looks(single, int(units), p_values=False), single.min_effect)[0]

    found = _least(single, power_at, guess, most, math.ceil, exponent=2)
    return None if found is None else int(found)


@lru_cache(maxsize=1024)
def detectable_effect(single: ResolvedFamily) -> float | None:
    """The least min_effect, or margin, at which a lone comparison has its power. None if there is none."""
    drift = fixed_drift(single, single.design_alpha) * _TYPICAL_INFLATION
    guess = drift * (single.disagreement * design_effect(single, 0) / (single.max_units + drift**2)) ** 0.5

    def power_at(effect: float) -> float:
        trial = with_looks(with_effect(single, effect), single.max_units, p_values=False)
        return operating(trial, trial.min_effect)[0]

    most = 0.5 if single.margin else MAX_EFFECT
    return _least(
        single, power_at, guess, most, lambda effect: significant_digits(max(effect, 1e-4), up=True)
    )


@lru_cache(maxsize=1024)
def has_power(single: ResolvedFamily) -> bool:
    sized = with_looks(single, single.max_units, p_values=False)
    return operating(sized, sized.min_effect)[0] >= _goal(single.power)[0]


def _goal(power: float) -> tuple[float, float]:
    """The estimate to ask for, and the standard error that it allows for."""
    error = math.sqrt(power * (1 - power) * (1 / _RUNS + 1 / GATE_RUNS))
    return power + _SPARE_ERRORS * error, error


def _least(
    single: ResolvedFamily,
    power_at: Callable[[float], float],
    guess: float,
    most: float,
    round_up: Callable[[float], float],
    exponent: int = 1,
) -> float | None:
    """Search a quantity that is about proportional to drift ** exponent for the least with enough power."""
    goal, error = _goal(single.power)
    bound = fixed_drift(single, single.design_alpha) - float(ndtri(single.power))
    failing, passing = 0.0, math.inf
    value = min(round_up(guess), most)
    while failing < value < passing:
        power = power_at(value)
        if power >= goal:
            passing = value
            if power <= goal + 2 * error:
                break
        else:
            failing = value
        if passing < failing * 1.005**exponent:
            break
        ratio = (bound + ndtri(goal + error)) / max(bound + ndtri(np.clip(power, 0.01, 0.99999)), 0.1)
        value = round_up(value * float(np.clip(ratio, 0.6, 1.6)) ** exponent)
        if not failing < value < passing:
            value = round_up((failing + min(passing, 2 * value)) / 2)
        value = min(value, most)
    return None if math.isinf(passing) else passing
