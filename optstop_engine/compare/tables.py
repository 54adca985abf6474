"""A plan stores where its family looks, and tables of the bounds at those looks."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtri, ndtri

from optstop_engine.arrays import Floats
from optstop_engine.compare.boundaries import (
    CLOSEST_LOOKS,
    NEVER,
    bounds_spending,
    crossing,
    depth,
    powered,
    spent,
)
from optstop_engine.compare.lattice import TwoPointNull
from optstop_engine.compare.questions import Question, question_of
from optstop_engine.compare.sampling import Sampling, sampling_of
from optstop_engine.compare.statistic import PSEUDO_UNIT
from plans.family import MAX_LOOKS, Boundary, ResolvedComparison, ResolvedFamily, Spending

GATE_RUNS = 100_000
GATE_CONFIDENCE = 0.95
DEFAULT_LOOKS = 20
_EARLIEST_LOOK, _EARLY_GROWTH = 50, 1.5
_FALSE_REFUSALS = 0.0005
"""A scenario whose error rate is exactly the design level may fail the gate this often."""
_WIDTH = 15
"""The gate runs about this many main comparisons at once, where symmetry allows."""
_FEWEST_ERRORS = 200
"""A sample is large enough to be allowed this many errors. Fewer would need a design level far under alpha."""
_P_VALUE_LEVELS = (0.5, 0.3, 0.15, 0.07, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10, 1e-13)
_EXACT_HOLM_STEPS = 10
_SKEWS = (0.05, 0.2)
"""A graded score's bounds are checked against two-point nulls with these shares of total losses."""
_DECIMALS = 5
"""Far coarser than the differences between processors, so that a plan's digest does not depend on them."""

# An open-ended design counts in multiples of the fixed-size test's units.
_FIRST_LOOK, _FINE_UNTIL = 0.04, 3.0
_FINE_GROWTH, _COARSE_GROWTH, _LEAST_GROWTH = 1.09, 1.25, 1.04
_LEAST_STEP = 10
"""Looks are at least this many units apart in all but small designs, so that trials can run side by side."""
_INFORMATION_RANGE = (2e-3, 30.0)
_LONGEST_LATTICE = 20_000
_FINITE_SHARE = 0.88
"""A fixed list spends this share of its level, since its last units move the statistic in large steps."""
_EXPLAINED = (0.3, 0.5, 0.65, 0.8, 0.9)
"""Bounds are checked with known scores that explain these shares of the variance. Past them the error rate falls."""
_LIFT_TOLERANCE = 1.002


def significant_digits(value: float, up: bool = False, digits: int = 3) -> float:
    exponent = digits - 1 - math.floor(math.log10(value))
    scaled = round(value * math.pow(10, exponent), 6)
    return round((math.ceil(scaled) if up else math.floor(scaled)) / math.pow(10, exponent), exponent)


@lru_cache(maxsize=256)
def design_level(alpha: float) -> float:
    """Return the highest error rate that the gate almost surely confirms to be at most alpha."""
    counts = np.arange(int(alpha * GATE_RUNS) + 1)
    allowed = counts[bdtr(counts, GATE_RUNS, alpha) <= 1 - GATE_CONFIDENCE]
    if not len(allowed):
        return significant_digits(alpha / 2)
    return significant_digits(float(bdtri(allowed[-1], GATE_RUNS, 1 - _FALSE_REFUSALS)))


def gate_sample(comparisons: Sequence[ResolvedComparison], alpha: float) -> tuple[int, ...]:
    """Return the places of the main comparisons that stand for all, or nothing if the gate must run each.

    Among alike comparisons, each further one adds no more to the chance of any false claim than the one before. So
    the gate runs a sample, each at its own level, and scales its error rate up by the share of alpha that it holds.
    """
    kinds: dict[ResolvedComparison, list[int]] = {}
    for index, each in enumerate(comparisons):
        if not each.guardrail:
            kinds.setdefault(each.model_copy(update={"baseline": "", "candidate": ""}), []).append(index)
    # The family is so many copies of one block, which holds each kind in its proportion.
    copies = math.gcd(*map(len, kinds.values()))
    block = sum(map(len, kinds.values())) // copies
    taken = max(_WIDTH // block, math.ceil(copies * _FEWEST_ERRORS / (alpha * GATE_RUNS)))
    if taken >= copies:
        return ()
    return tuple(sorted(index for kind in kinds.values() for index in kind[: len(kind) // copies * taken]))


def sample_share(comparisons: Sequence[ResolvedComparison], sample: Sequence[int]) -> float:
    """Return the share of alpha that a sample holds."""
    return len(sample) / sum(each.guardrail is None for each in comparisons) if sample else 1.0


def look_positions(family: ResolvedFamily, comparison: ResolvedComparison, units: int) -> tuple[int, ...]:
    """Place one comparison's looks, up to `units`. After its first pass a benchmark is seen in whole passes."""
    looks = family.looks or DEFAULT_LOOKS
    if isinstance(looks, tuple):
        places = [look for look in looks[: MAX_LOOKS - 1] if look < units * (1 - CLOSEST_LOOKS)]
    elif family.open_ended_units and not comparison.guardrail:
        places = _growing_looks(family.open_ended_units, units, looks if family.looks else None)
    else:
        places = [-(-units * look // looks) for look in range(1, looks)]
        places = places if family.looks else _with_early_looks(places)
    whole = comparison.population or units
    return tuple(sorted({each if each <= whole else -(-each // whole) * whole for each in (*places, units)}))


def _with_early_looks(places: list[int]) -> list[int]:
    """On a long list the first even look comes too late for a large gap, so looks grow up to the second."""
    count = int(math.log(places[1] / _EARLIEST_LOOK, _EARLY_GROWTH))
    early = [round(places[1] / _EARLY_GROWTH**step) for step in range(count, 0, -1)]
    return [*early, *places[1:]] if early and early[0] < places[0] - 1 else places


def _growing_looks(fixed: int, units: int, count: int | None) -> list[int]:
    """Looks grow by a steady factor, so that they are as close in information at any disagreement."""
    step = min(_LEAST_STEP, 1 + fixed // 50)
    place = max(step, fixed * max(_FIRST_LOOK, 2 / (count or math.inf)))
    growth = max(_LEAST_GROWTH, (units / place) ** (1 / (count - 1))) if count else _FINE_GROWTH
    places: list[int] = []
    while place * growth**0.5 < units and len(places) < (count or MAX_LOOKS) - 1:
        places.append(round(place))
        place = max(
            place + step, place * (growth if count or place < _FINE_UNTIL * fixed else _COARSE_GROWTH)
        )
    return places


def with_looks(family: ResolvedFamily, max_units: int, p_values: bool = True) -> ResolvedFamily:
    """Set the looks and bounds for at most `max_units` in a main comparison. Guardrails keep their looks."""
    comparisons = tuple(
        each
        if each.guardrail
        else each.model_copy(
            update={"looks": look_positions(family, each, min(max_units, each.available_units))}
        )
        for each in family.comparisons
    )
    longest = max(comparison.looks[-1] for comparison in comparisons if not comparison.guardrail)
    return with_bounds(family.model_copy(update={"max_units": longest, "comparisons": comparisons}), p_values)


def with_bounds(family: ResolvedFamily, p_values: bool = True) -> ResolvedFamily:
    """Solve the bounds for the family's looks. Without `p_values`, solve only the levels that decisions use."""
    level = family.design_alpha / question_of(family).efficacy.chances
    mains = sum(comparison.guardrail is None for comparison in family.comparisons)
    shares = {*family.shares, *(1 / steps for steps in range(1, min(mains, _EXACT_HOLM_STEPS) + 1))}
    deciding = sorted({float(f"{level * share:.12g}") for share in shares}, reverse=True)
    levels = tuple(sorted({*deciding, *(_P_VALUE_LEVELS if p_values else ())}, reverse=True))
    places: dict[tuple[_Schedule, _Futility | None], int] = {}
    comparisons = []
    for index, comparison in enumerate(family.comparisons):
        sampling = sampling_of(family, index)
        place = places.setdefault((_schedule(sampling), _futility_terms(sampling.question)), len(places))
        comparisons.append(comparison.model_copy(update={"boundary": place}))
    boundaries = tuple(_boundary(*terms, levels, deciding[0], deciding[-1]) for terms in places)
    return family.model_copy(update={"boundaries": boundaries, "comparisons": tuple(comparisons)})


class _Schedule(NamedTuple):
    """A comparison's efficacy bounds depend on nothing else."""

    looks: tuple[int, ...]
    times: tuple[float, ...]
    """Spending follows these times, one for each step of the table."""
    information: tuple[float, ...]
    """Each step has this information. It is empty when the steps are the looks."""
    population: int
    """Units are drawn without replacement from this many, or it is 0."""
    spending: Spending | None
    """The e-process has none."""
    nulls: tuple[tuple[float, float], ...]
    """The bounds must hold on these two-point nulls, each given as its mean and its chance of a total loss."""
    exact: bool
    rare_losses: bool
    """Small steady gains can be offset by total losses so rare that a run may meet none."""
    advancing: bool
    """Known scores can take a look on to a later look's bound."""

    def bounds(self, spending: Spending, level: float) -> Floats:
        """Solve normal-theory bounds. A look at the whole of a fixed list needs no alpha, since it cannot err."""
        times = list(self.times)
        clock = times
        if self.population:
            level *= _FINITE_SHARE
            looks = [units for units in self.looks if units < self.population]
            times, clock = (
                [units / looks[-1] for units in looks],
                [units / (self.population - units) for units in looks],
            )
        found = bounds_spending(spent(spending, level, times), clock) if times else []
        return np.clip([*found, *[float(depth(level))] * (len(self.times) - len(times))], 0.01, NEVER)

    def advanced_lift(self, bounds: Floats, level: float) -> float:
        """Return how far the bounds must rise to keep their level, whatever share of the variance is explained.

        Advanced looks lie closer together than those that their bounds were solved for.
        """
        times, lift = np.array(self.times), 0.0
        for share in _EXPLAINED:
            advanced = times / (1 - share + share * times)
            met = np.interp(advanced, times, bounds)
            while (error := crossing((met + lift).tolist(), advanced.tolist())) > level * _LIFT_TOLERANCE:
                lift += float(ndtri(error) - ndtri(level))
        return lift


class _Futility(NamedTuple):
    spending: Spending
    error: float
    solved_with: Spending | None
    """The bounds meet those of this efficacy spending at the last look. With None they are solved on their own."""
    any_effect: bool
    first_look: int
    """Earlier looks do not stop for futility."""


def _schedule(sampling: Sampling) -> _Schedule:
    question, family, comparison = sampling.question, sampling.family, sampling.comparison
    looks, fixed = comparison.looks, family.open_ended_units
    times = tuple(units / (fixed or looks[-1]) for units in looks)
    information: tuple[float, ...] = ()
    if fixed and question.paired:
        growth = _FINE_GROWTH
        if isinstance(family.looks, int) and len(looks) > 1:
            growth = max(_LEAST_GROWTH, (looks[-1] / looks[0]) ** (1 / (family.looks - 1)))
        least, most = _INFORMATION_RANGE[0], max(_INFORMATION_RANGE[1], 4 * times[-1])
        times = tuple(least * growth**step for step in range(2 + int(math.log(most / least, growth))))
        planned = fixed / (question.variance() * question.design_effect)
        information = tuple(float(f"{planned * time:.6g}") for time in times)
    nulls = {(null, chance) for null in question.edges for chance in _loss_chances(sampling, null)}
    return _Schedule(
        looks,
        times,
        information,
        comparison.available_units if sampling.exhaustive else 0,
        None if sampling.betting else family.spending,
        ((question.null, (1 - question.null) / 2),) if sampling.is_exact else tuple(sorted(nulls)),
        sampling.is_exact,
        family.graded or bool(question.null) or sampling.in_passes,
        sampling.advances_looks and not information,
    )


def _loss_chances(sampling: Sampling, null: float) -> set[float]:
    """Return the chance of a total loss in data without ties, and in the skewed data that the score allows."""
    chances = {
        *(_SKEWS if sampling.family.graded else ()),
        *([-null] if null < 0 and sampling.question.paired else ()),
    }
    even = (1 - null) / 2
    chances = {even, *(chance for chance in chances if chance < even)}
    if sampling.exhaustive and null:  # a list holds a whole number of losses, on either side
        step = 1 / sampling.comparison.available_units
        chances |= {chance for chance in (even - step, even + step) if step <= chance <= 1 - step}
    return chances


def _futility_terms(question: Question) -> _Futility | None:
    family, comparison = question.family, question.comparison
    if not family.futility or len(comparison.looks) < 2:
        return None
    error = (family.futility_error or 1 - family.power) / question.futility.chances
    # A first pass shows the spread among items, which later passes cancel, so it cannot tell what is within reach.
    repeats = family.any_effect and comparison.looks[-1] > (comparison.population or math.inf)
    first = sum(units <= (comparison.population or 0) for units in comparison.looks) if repeats else 0
    together = None if family.futility_error else family.spending
    return _Futility(family.futility_spending, error, together, family.any_effect, first)


@lru_cache(maxsize=256)
def _boundary(
    schedule: _Schedule, futility: _Futility | None, levels: tuple[float, ...], highest: float, lowest: float
) -> Boundary:
    """Decisions use the levels from `highest` to `lowest`, and the others serve p-values."""

    def table(terms: _Schedule) -> list[list[float]]:
        rows = np.array([_efficacy(terms, level, lowest <= level <= highest) for level in levels])
        top = levels.index(highest)
        rows[top:], rows[: top + 1] = (
            np.maximum.accumulate(rows[top:]),
            np.minimum.accumulate(rows[top::-1])[::-1],
        )
        rounded: list[list[float]] = (np.ceil(rows * 10**_DECIMALS) / 10**_DECIMALS).tolist()
        return rounded

    mirrored = schedule._replace(nulls=tuple((-null, 1 - chance) for null, chance in schedule.nulls))
    bounds, reach = _futility(schedule, futility, lowest) if futility else ((), None)
    return Boundary(
        levels=levels,
        efficacy=table(schedule),
        opposite=table(mirrored) if schedule.exact else (),
        information=schedule.information,
        advancing=schedule.advancing,
        futility=bounds,
        reach=reach,
    )


@lru_cache(maxsize=4096)
def _efficacy(schedule: _Schedule, level: float, deciding: bool) -> Floats:
    """Normal-theory bounds rise until the exact error rate on each two-point null is within the level."""
    if schedule.spending is None:
        return np.full(len(schedule.times), depth(level))
    bounds = schedule.bounds(schedule.spending, level)
    if schedule.exact:
        lattice = _two_point_null(schedule.looks, *schedule.nulls[0], 0, True)
        return lattice.spending_exactly(bounds, spent(schedule.spending, level, schedule.times))
    if schedule.advancing and deciding:
        bounds = bounds + schedule.advanced_lift(bounds, level)
    if schedule.rare_losses and not schedule.population:
        # A run that expects m such losses meets none with chance exp(-m), and its statistic then has this value.
        expected = max(-math.log(level), PSEUDO_UNIT)
        bounds = np.maximum(
            bounds, (2 * (expected - PSEUDO_UNIT * (1 + math.log(expected / PSEUDO_UNIT)))) ** 0.5
        )
    for null, chance in schedule.nulls if deciding else ():
        looks, at_looks = schedule.looks, bounds
        if schedule.information:
            looks = tuple(units for units in looks if units <= _LONGEST_LATTICE)
            variance, units = (1 + null) ** 2 * chance / (1 - chance), np.array(looks)
            seen = units**2 / (units * variance + PSEUDO_UNIT)
            at_looks = np.interp(np.log(seen), np.log(schedule.information), bounds)
        if schedule.population != 1:
            bounds = bounds + _two_point_null(looks, null, chance, schedule.population).lift(at_looks, level)
    return np.minimum(bounds, NEVER)


_two_point_null = lru_cache(maxsize=16)(TwoPointNull)


def _futility(schedule: _Schedule, terms: _Futility, level: float) -> tuple[tuple[float, ...], float | None]:
    """Return each bound as a distance under the planned effect, which is what the mirrored statistic measures."""
    reach = None
    if terms.solved_with is None:
        distances = schedule.bounds(terms.spending, terms.error).tolist()
        distances = distances if schedule.information else distances[:-1]
    else:
        efficacy = schedule.bounds(terms.solved_with, level).tolist()
        drift, bounds = powered(efficacy, schedule.times, terms.error, terms.spending)
        distances = [drift * time**0.5 - bound for time, bound in zip(schedule.times, bounds, strict=False)]
        reach = round(drift, _DECIMALS - 2) if terms.any_effect else None
    distances[: terms.first_look] = [NEVER] * terms.first_look
    return tuple(round(min(NEVER, max(0.01, each)), _DECIMALS - 1) for each in distances), reach
