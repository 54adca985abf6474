"""The figures of a guardrail on a percentile, a cost or a class, in their own units."""

from collections.abc import Callable

import numpy as np

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare import ComparisonResult, Evidence, FamilyRule
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.metrics import Limit
from optstop_engine.window import Window, take_units

_HALVINGS = 32
_EDGE = 1e-6
"""The search keeps this far from the ends of 0..1. A bound past that is no bound."""


def in_own_units(
    window: Window,
    rule: FamilyRule,
    index: int,
    sequence: Ints,
    look: int,
    runs: Ints,
    evidence: Evidence,
    results: list[ComparisonResult],
) -> list[ComparisonResult]:
    """Restate the runs' results under a `Limit`. Its interval holds the limits that the same test cannot settle."""
    comparison = window.design.comparisons[index]
    if not isinstance(metric := comparison.metric, Limit):
        return results
    count, passes = comparison.extent(look)
    reached, counted = take_units(window.design, comparison, sequence, count, window.status, runs)
    places = np.full(sequence.shape, -1)
    np.put_along_axis(
        places, sequence[:, : reached.shape[1]], np.where(counted, np.arange(counted.shape[1]), -1), 1
    )
    run_of, item_of = np.nonzero(places[:, comparison.unit_of] >= 0)
    cells = run_of * counted.shape[1] + places[run_of, comparison.unit_of[item_of]]
    trials = window.trials(index, passes * comparison.epochs)
    source = runs[run_of] if len(window.status) > 1 else 0
    facts = [each[source, item_of, :, 0] for each in trials.values]
    scored = trials.readings.scored[source, item_of, :, 0]

    def by_unit(values: Floats) -> Floats:
        return np.bincount(cells, values.mean(axis=1), counted.size).reshape(counted.shape).astype(float)

    sizes, stretch = by_unit(np.ones(scored.shape)), np.reshape(evidence.stretch, (-1, 1))
    starts = (0, *comparison.looks[: look - 1]) if comparison.sampling.keeps_order else ()
    steps, level = rule.steps(index, look, evidence), rule.level * rule.shares[index]
    inward = 1 if metric.rule.above else -1

    def end(sign: int) -> Floats:
        """Return the furthest limit that each run is shown to be inside of, or with -1 outside of."""
        bound = rule.bounds[index].efficacy(level, steps, sign)

        def is_shown(limit: Floats) -> Flags:
            sums = by_unit(metric.advantages(facts, limit[run_of, None])[sign < 0]) / stretch
            sample = Sample.of_units(sums, sizes, starts)
            return np.asarray(rule.statistics[index].value(sample, sign, sign * metric.null(limit)) >= bound)

        place = _last_shown(lambda place: is_shown(metric.limit_at(place)), sign * inward, len(runs))
        with np.errstate(divide="ignore"):
            return metric.limit_at(place)

    inner, outer = end(1), end(-1)
    restated, rows_of = [], np.split(np.arange(len(run_of)), np.searchsorted(run_of, range(1, len(runs))))
    for run, (result, rows) in enumerate(zip(results, rows_of, strict=True)):
        estimate = metric.point([each[rows] for each in facts], scored[rows].astype(float))
        # Each end agrees with the decision, which under `benchmark` has a finer statistic.
        shown, opposed, edge = (
            result.conclusion == "shown",
            result.conclusion == "opposite",
            inward * metric.limit,
        )
        near = inward * (max if shown else min)(inward * _rounded(inner[run]), edge)
        far = inward * (min if opposed else max)(inward * _rounded(outer[run]), edge)
        low, high = sorted((near, far))
        if estimate is not None:
            # NumPy's percentile lies between two trials, which can be on either side of the limit.
            estimate = far if opposed and inward * estimate > edge else estimate
            low, high = min(low, estimate), max(high, estimate)
            if result.low == result.high:  # a full run is complete
                low = high = estimate
        figures = {
            "estimate": estimate,
            "candidate_score": estimate,
            "adjusted_estimate": None,
            "low": low,
            "high": high if np.isfinite(high) else None,
        }
        restated.append(result.model_copy(update=figures))
    return restated


def full_figure(window: Window, index: int) -> Floats:
    """Return a comparison's figure in its own units over all the scored trials, for each of the window's runs."""
    comparison = window.design.comparisons[index]
    if not isinstance(comparison.metric, Limit):
        resolved = comparison.sampling.comparison
        return resolved.origin + resolved.scale * window.full_effect(index)
    trials = window.trials(index, window.design.epochs)
    runs = zip(trials.readings.scored.astype(float), *trials.values, strict=True)
    return np.array([comparison.metric.point(facts, scored) for scored, *facts in runs], dtype=float)


def _last_shown(shown: Callable[[Floats], Flags], direction: int, runs: int) -> Floats:
    """Find where a test stops succeeding, as the place rises from 0 or, in the direction -1, falls from 1."""
    start = np.full(runs, _EDGE if direction > 0 else 1 - _EDGE)
    good, bad = start, 1 - start
    for _ in range(_HALVINGS):
        middle = (good + bad) / 2
        passed = shown(middle)
        good, bad = np.where(passed, middle, good), np.where(passed, bad, middle)
    return np.where(good == start, float(direction < 0), good)


def _rounded(value: float) -> float:
    """Drop what is left of the search, so that a percentile's bound is one of its trials' figures."""
    return float(f"{value:.8g}")
