"""Where a family looks, and the tables of bounds that its plan stores."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.special import bdtr, bdtri

from optstop_engine.arrays import Floats
from optstop_engine.compare.boundaries import CLOSEST_LOOKS, NEVER, efficacy_bounds, powered
from optstop_engine.compare.lattice import TwoPointNull
from optstop_engine.compare.levels import depth
from optstop_engine.compare.questions import efficacy_test, futility_test
from plans.family import MAX_LOOKS, Boundary, ResolvedFamily, Spending

GATE_RUNS = 100_000
GATE_CONFIDENCE = 0.95
_FALSE_REFUSALS = 0.0005
"""How often a scenario whose error rate is exactly the design level may fail the gate."""
_P_VALUE_LEVELS = (0.5, 0.3, 0.15, 0.07, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10, 1e-13)
_EXACT_HOLM_STEPS = 10
_SKEWS = (0.05, 0.2)
"""Shares of total losses in the two-point nulls that a graded score's bounds are checked against."""
_DECIMALS = 5
"""Far coarser than the differences between processors, so that a plan's digest does not depend on them."""


def significant_digits(value: float, up: bool = False, digits: int = 3) -> float:
    exponent = digits - 1 - math.floor(math.log10(value))
    scaled = round(value * math.pow(10, exponent), 6)
    return round((math.ceil(scaled) if up else math.floor(scaled)) / math.pow(10, exponent), exponent)


@lru_cache(maxsize=256)
def design_level(alpha: float) -> float:
    """The highest error rate that the gate almost surely confirms to be at most alpha."""
    counts = np.arange(int(alpha * GATE_RUNS) + 1)
    allowed = counts[bdtr(counts, GATE_RUNS, alpha) <= 1 - GATE_CONFIDENCE]
    if not len(allowed):
        return significant_digits(alpha / 2)
    return significant_digits(float(bdtri(allowed[-1], GATE_RUNS, 1 - _FALSE_REFUSALS)))


def look_positions(looks: int | tuple[int, ...], units: int) -> tuple[int, ...]:
    if isinstance(looks, tuple):
        return (*(look for look in looks[: MAX_LOOKS - 1] if look < units * (1 - CLOSEST_LOOKS)), units)
    return tuple(sorted({-(-units * look // looks) for look in range(1, looks + 1)}))


def with_looks(family: ResolvedFamily, max_units: int, p_values: bool = True) -> ResolvedFamily:
    """The family with its looks and bounds set for at most `max_units`."""
    comparisons = tuple(
        each.model_copy(update={"looks": look_positions(family.looks, min(max_units, each.available_units))})
        for each in family.comparisons
    )
    longest = max(comparison.looks[-1] for comparison in comparisons)
    return with_bounds(family.model_copy(update={"max_units": longest, "comparisons": comparisons}), p_values)


def with_bounds(family: ResolvedFamily, p_values: bool = True) -> ResolvedFamily:
    """Solve the bounds for the family's looks. Without `p_values`, only at the levels that decisions use."""
    distinct = sorted({comparison.looks for comparison in family.comparisons})
    level = family.design_alpha / efficacy_test(family).chances
    weights = [comparison.weight for comparison in family.comparisons]
    shares = {weight / sum(weights) for weight in weights}
    shares |= {1 / steps for steps in range(1, min(len(weights), _EXACT_HOLM_STEPS) + 1)}
    deciding = {float(f"{level * share:.12g}") for share in shares}
    levels = tuple(sorted(deciding | set(_P_VALUE_LEVELS if p_values else ()), reverse=True))
    beta = (1 - family.power) / futility_test(family).chances
    nulls = _two_point_nulls(family)
    boundaries = []
    for looks in distinct:
        rows = [
            _efficacy(looks, each, family.spending, nulls if min(deciding) <= each <= max(deciding) else ())
            if family.method == "group_sequential"
            else np.full(len(looks), depth(each))
            for each in levels
        ]
        efficacy = np.ceil(np.maximum.accumulate(rows) * 10**_DECIMALS) / 10**_DECIMALS
        first_level = float(f"{level * min(weights) / sum(weights):.12g}")
        boundaries.append(
            Boundary(
                levels=levels,
                efficacy=efficacy.tolist(),
                futility=_futility(looks, first_level, family.spending, beta, family.futility_spending)
                if family.futility
                else (),
            )
        )
    comparisons = tuple(
        c.model_copy(update={"boundary": distinct.index(c.looks)}) for c in family.comparisons
    )
    return family.model_copy(update={"boundaries": tuple(boundaries), "comparisons": comparisons})


def _two_point_nulls(family: ResolvedFamily) -> tuple[tuple[float, float], ...]:
    """(null, chance of a total loss) for data without ties, and for skewed data that the score allows."""
    null = -(family.margin or 0.0)
    chances = {(1 - null) / 2, *(_SKEWS if family.graded else ()), *([-null] if null else ())}
    return tuple((null, chance) for chance in sorted(chances))


def _fractions(looks: Sequence[int]) -> list[float]:
    return [look / looks[-1] for look in looks]


@lru_cache(maxsize=4096)
def _efficacy(
    looks: tuple[int, ...], level: float, spending: Spending, nulls: tuple[tuple[float, float], ...]
) -> Floats:
    """Normal-theory bounds, raised until the exact error rate on each two-point null is in the level."""
    bounds = np.maximum(efficacy_bounds(level, _fractions(looks), spending), 0.01)
    for null in nulls:
        bounds = _two_point_null(looks, *null).raised(bounds, level)
    return np.minimum(bounds, NEVER)


_two_point_null = lru_cache(maxsize=16)(TwoPointNull)


@lru_cache(maxsize=1024)
def _futility(
    looks: tuple[int, ...], level: float, spending: Spending, beta: float, futility: Spending
) -> tuple[float, ...]:
    """Each bound as a distance under the planned effect, which is what the mirrored statistic measures."""
    fractions = _fractions(looks)
    drift, bounds = powered(efficacy_bounds(level, fractions, spending), fractions, beta, futility)
    return tuple(
        round(min(NEVER, max(0.01, drift * fraction**0.5 - bound)), _DECIMALS - 1)
        for fraction, bound in zip(fractions, bounds, strict=False)
    )
