"""Fix everything that a plan's family leaves open."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from optstop_engine.compare.power import alone, detectable_effect, has_power, needed_units, with_effect
from optstop_engine.compare.tables import design_level, significant_digits, with_looks
from plans import BadInput, Items, Plan
from plans.family import MAX_COMPARISONS, MAX_EFFECT, Family, ResolvedComparison, ResolvedFamily, Spending

MIN_EFFECTIVE_CLUSTERS = 10
DISAGREEMENT = {"binary": 0.3, "verdict": 0.8, "ordinal": 0.15, "continuous": 0.1}
"""Default mean squared differences of one trial on each side."""
_ALIKE = 0.5
"""The correlation assumed among the differences that are averaged into a unit."""
_SIZE_CLASSES = 3
_EARLY, _BALANCED, _LATE = (1.0, 0.7), (2.0, 2.0), (4.0, 4.0)
"""Exponents for spending alpha and beta. At equal power, early spending needs a higher max_units but
fewer units on average, so a plan takes the earliest that its items allow. A stated limit starts balanced."""


def resolve_family(plan: Plan, items: Items) -> ResolvedFamily:
    family = plan.family
    assert family is not None
    baseline, candidates = _roles(plan, family)
    comparisons = _comparisons(plan, family, items, baseline, candidates)
    available = max(comparison.available_units for comparison in comparisons)
    limit = _stated_limit(family, available, plan.exploratory)
    kinds = {plan.score_of(task).kind for task in set(items.tasks)}
    repeats = family.epochs * (2 if "verdict" in kinds and family.display == "both" else 1)
    averaged = repeats * min(sum(size * share for size, share in c.unit_sizes) for c in comparisons)
    disagreement = max(DISAGREEMENT[kind] for kind in kinds) * (_ALIKE + (1 - _ALIKE) / averaged)
    settled: dict[str, Any] = {
        "id": family.id or plan.experiment,
        "baseline": baseline,
        "candidates": candidates,
        "question": family.question or ("two_sided" if family.pairs == "all" else "superiority"),
        "min_effect": family.min_effect or 0.0,
        "max_units": limit or available,
        "disagreement": family.disagreement or significant_digits(disagreement),
        "spending": family.spending or Spending(parameter=_BALANCED[0]),
        "futility_spending": family.futility_spending or Spending(parameter=_BALANCED[1]),
        "design_alpha": design_level(family.alpha / family.generations),
        "graded": repeats > 1
        or not kinds <= {"binary", "verdict"}
        or any(c.largest_unit > 1 for c in comparisons),
        "boundaries": (),
        "comparisons": comparisons,
    }
    draft = ResolvedFamily(**dict(family) | settled)
    effect = family.margin or family.min_effect
    if effect is None:
        draft = with_effect(draft, detectable_effect(alone(draft)) or MAX_EFFECT)
        return with_looks(draft, draft.max_units)
    draft = with_effect(draft, effect)
    for shape in (_BALANCED, _LATE) if limit else (_EARLY, _BALANCED, _LATE):
        trial = _shaped(draft, family, shape)
        if units := (has_power(alone(trial)) and limit) if limit else needed_units(alone(trial), available):
            return with_looks(trial, units)
    # The units are too few. The plan takes them all, and the gate says what would pass.
    return with_looks(draft, draft.max_units)


def _shaped(draft: ResolvedFamily, written: Family, shape: tuple[float, float]) -> ResolvedFamily:
    spending = written.spending or Spending(parameter=shape[0])
    futility_spending = written.futility_spending or Spending(parameter=shape[1])
    return draft.model_copy(update={"spending": spending, "futility_spending": futility_spending})


def _roles(plan: Plan, family: Family) -> tuple[str, tuple[str, ...]]:
    spare = [name for name in plan.models if name not in (family.candidates or ())]
    if not spare:
        raise BadInput("family.candidates: every model is a candidate. Leave one out, to be the baseline.")
    baseline = family.baseline or spare[0]
    candidates = family.candidates or tuple(sorted(name for name in plan.models if name != baseline))
    if unknown := (family.weights or {}).keys() - set(candidates):
        raise BadInput(f"family.weights: {min(unknown)!r} is not a candidate ({', '.join(candidates)}).")
    return baseline, candidates


def _comparisons(
    plan: Plan, family: Family, items: Items, baseline: str, candidates: tuple[str, ...]
) -> tuple[ResolvedComparison, ...]:
    pairs = [(baseline, candidate) for candidate in candidates]
    if family.pairs == "all":
        pairs += combinations(candidates, 2)
    by_task = family.per_task and "task" in items.columns
    rows_of = items.rows_by(["task"] if by_task else [])
    if len(pairs) * len(rows_of) > MAX_COMPARISONS:
        raise BadInput(
            f"family: {len(pairs) * len(rows_of):,} comparisons, and a family may hold {MAX_COMPARISONS}. "
            "Name fewer candidates, or drop per_task or pairs: all."
        )
    comparisons = []
    for key, rows in rows_of.items():
        task = key[0] if key else None
        clusters = items.columns.get("cluster")
        sizes = np.array(
            list(Counter(clusters[row] for row in rows).values()) if clusters else [1] * len(rows)
        )
        if sizes.max() > 1 and not plan.exploratory:
            _check_clusters(sizes, task)
        shared: dict[str, Any] = {
            "task": task,
            "looks": (),
            "boundary": 0,
            "scale": _scale(plan, key or sorted(set(items.tasks))),
            "available_units": len(sizes),
            "largest_unit": int(sizes.max()),
            "unit_sizes": _size_classes(sizes),
        }
        comparisons += [
            ResolvedComparison(
                baseline=first, candidate=second, weight=(family.weights or {}).get(second, 1.0), **shared
            )
            for first, second in pairs
        ]
    return tuple(comparisons)


def _check_clusters(sizes: np.ndarray, task: str | None) -> None:
    effective = sizes.sum() ** 2 / (sizes**2).sum()
    if effective < MIN_EFFECTIVE_CLUSTERS:
        where = "" if task is None else f" of task {task!r}"
        raise BadInput(
            f"items: the {len(sizes):,} clusters{where} amount to {effective:.1f} of equal size, and a "
            f"formal comparison needs {MIN_EFFECTIVE_CLUSTERS}. If they are fixed categories, not a sample, "
            "rename the cluster column to `slice`. Otherwise add clusters, or set exploratory: true."
        )


def _scale(plan: Plan, tasks: Sequence[str]) -> float:
    """Tasks on different scales are pooled on the 0..1 scale, where higher is better."""
    scores = map(plan.score_of, tasks)
    scales = {score.span if score.higher_is_better else -score.span for score in scores}
    return scales.pop() if len(scales) == 1 and plan.score.kind != "verdict" else 1.0


def _size_classes(sizes: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Classes of equal width in log size. Each keeps the items and the squared sizes of its units."""
    edges = np.geomspace(sizes.min(), sizes.max(), _SIZE_CLASSES + 1)[1:-1] + 1e-6
    class_of = np.digitize(sizes, edges)
    members = [sizes[class_of == each] for each in np.unique(class_of)]
    typical = [float((each**2).sum() / each.sum()) for each in members]
    counts = [float(each.sum()) / size for each, size in zip(members, typical, strict=True)]
    return tuple(
        (round(size, 3), round(count / sum(counts), 8)) for size, count in zip(typical, counts, strict=True)
    )


def _stated_limit(family: Family, available: int, exploratory: bool) -> int | None:
    last_look = family.looks[-1] if isinstance(family.looks, tuple) else None
    limit = family.max_units or last_look
    if limit is None or exploratory:
        return limit and min(limit, available)
    if last_look and last_look > limit:
        raise BadInput(f"family.looks: the last look, {last_look:,}, is past max_units. Make them agree.")
    if limit > available:
        raise BadInput(
            f"family.{'max_units' if family.max_units else 'looks'}: {limit:,} units, but the items hold "
            f"only {available:,}. Lower it, or add items."
        )
    return limit
