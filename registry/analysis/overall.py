"""Each model gets a score across tasks, and a rank."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import polars as pl

from optstop_engine.measure import Intervals
from optstop_engine.measure.means import SHARE
from registry.analysis.bounds import READINGS, bounded, negated
from registry.analysis.results import Group, Overall
from registry.analysis.trials import Cohort, Trials
from registry.readers.table import listed

_TIE_DIGITS = 12


def overall(trials: Trials, intervals: Intervals) -> list[Overall]:
    """Models are held to the tasks on which all have a score, so that none gains from skipping a hard one."""
    settings: dict[tuple[str | None, ...], dict[str, dict[str, Cohort]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for each in trials.cohorts:
        if "task" in each.key and each.items["value"].count():
            key = each.key
            settings[key.get("judge"), key.get("baseline")][key["model"]][key["task"]] = each
    found: list[Overall] = []
    for models in settings.values():
        tasks = list(dict.fromkeys(task for cohorts in models.values() for task in cohorts))
        shared = [task for task in tasks if all(task in cohorts for cohorts in models.values())]
        if len(shared) < len(tasks) > 1:
            left_out = listed([task for task in tasks if task not in shared])
            trials.notes.append(f"Overall scores leave out the tasks that some model lacks: {left_out}.")
        if len(shared) > 1:
            scores = [
                _across(trials, [cohorts[task] for task in shared], intervals) for cohorts in models.values()
            ]
            rank(scores)
            found += sorted(scores, key=lambda each: each.rank or len(scores) + 1)
    return found


def rank(scores: Sequence[Group] | Sequence[Overall]) -> None:
    """Set each rank, from 1 for the best. Ties share a rank, and a score past the caps has none."""
    valid = [each for each in scores if each.decision != "INVALID"]
    merits = [
        round(each.estimate if each.higher_is_better else -each.estimate, _TIE_DIGITS) for each in valid
    ]
    for each, place in zip(
        valid, pl.Series(merits, dtype=pl.Float64).rank("min", descending=True), strict=True
    ):
        each.rank = place


def _across(trials: Trials, cohorts: list[Cohort], intervals: Intervals) -> Overall:
    scales = {(each.scale.min, each.scale.max, each.scale.higher_is_better) for each in cohorts}
    rescaled = len(scales) > 1
    low, high, higher_is_better = (*SHARE, True) if rescaled else scales.pop()
    parts = [(_merits(each) if rescaled else each.items).select("unit", *READINGS) for each in cohorts]
    over_items = pl.concat(parts)
    # An item with no score stands at its own task's mean, or a task's failures would lower its weight.
    over_tasks = pl.concat(
        part.with_columns(pl.col("value").fill_null(strategy="mean"), weight=1 / len(part)) for part in parts
    )
    binary = all(each.scale.kind == "binary" for each in cohorts)
    by_item = bounded(over_items, partial(intervals.mean, bounds=(low, high), binary=binary))
    assert by_item is not None
    counts = [each.counts for each in cohorts]
    return Overall(
        **dict(by_item),
        key={name: value for name, value in cohorts[0].key.items() if name != "task"},
        decision="INVALID" if any(each.past_caps(trials.failures) for each in counts) else "MAX_SAMPLE",
        over_tasks=bounded(over_tasks, partial(intervals.mean, bounds=(low, high))),
        tasks=len(cohorts),
        items=len(over_items),
        missing_share=sum(each.unknown for each in counts) / sum(each.trials for each in counts),
        rescaled=rescaled,
        higher_is_better=higher_is_better,
    )


def _merits(cohort: Cohort) -> pl.DataFrame:
    """Return the items' readings from 0 for the worst score to 1 for the best."""
    scale = cohort.scale
    items, worst = (
        (cohort.items, scale.min) if scale.higher_is_better else (negated(cohort.items), -scale.max)
    )
    return items.with_columns((pl.col(*READINGS) - worst) / scale.span)
