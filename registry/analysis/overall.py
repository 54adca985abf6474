"""Each model's score across tasks, and its rank."""

from collections import defaultdict

import polars as pl

from optstop_engine.measure import Intervals
from plans import Score
from registry.analysis.bounds import READINGS, mean_on, negated, units_of
from registry.analysis.ranks import Rival, common, only, rank
from registry.analysis.results import Overall
from registry.analysis.trials import Cohort, Trials
from registry.readers.table import listed

_MERIT = Score(kind="continuous", min=0, max=1)


def overall(trials: Trials, intervals: Intervals) -> list[Overall]:
    """Score the models of each judge and baseline on the items that all have, so that none gains by skipping."""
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
        shared = {
            task: cut
            for task in tasks
            if (cut := _on_shared_items([each.get(task) for each in models.values()]))
        }
        if len(shared) < len(tasks) > 1:
            left_out = listed([task for task in tasks if task not in shared])
            trials.note(f"Overall scores leave out the tasks that some model lacks: {left_out}.")
        if len(shared) > 1:
            scales = [cohorts[0].scale for cohorts in shared.values()]
            rescaled = len({(each.min, each.max, each.higher_is_better) for each in scales}) > 1
            scale = (
                _MERIT if rescaled else next((each for each in scales if each.kind != "binary"), scales[0])
            )
            rivals = [
                _across(trials, list(cohorts), scale, rescaled, intervals)
                for cohorts in zip(*shared.values(), strict=True)
            ]
            rank(rivals, scale, intervals)
            scores = [each.figure for each in rivals if isinstance(each.figure, Overall)]
            found += sorted(scores, key=lambda each: each.rank or len(scores) + 1)
    return found


def _on_shared_items(given: list[Cohort | None]) -> list[Cohort] | None:
    """Cut one task's groups down to the items that all have. None means that some model has no score there."""
    cohorts = [each for each in given if each is not None]
    if len(cohorts) < len(given):
        return None
    numbers = common([each.items["number"].to_numpy() for each in cohorts])
    cohorts = [each._replace(items=only(each.items, numbers)) for each in cohorts]
    return cohorts if all(each.items["value"].count() for each in cohorts) else None


def _across(
    trials: Trials, cohorts: list[Cohort], scale: Score, rescaled: bool, intervals: Intervals
) -> Rival:
    kept = ["number", "unit", *READINGS, *(["weight"] if "weight" in cohorts[0].items else [])]
    parts = [(_merits(each) if rescaled else each.items).select(kept) for each in cohorts]
    over_items = pl.concat(parts)
    # An item with no score stands at its own task's mean, or a task's failures would lower its weight.
    over_tasks = pl.concat(
        part.with_columns(
            pl.col("value").fill_null(
                units_of(part.drop_nulls("value"), "value").mean if part["value"].has_nulls() else 0
            ),
            weight=part["weight"] / part["weight"].sum() if "weight" in part else 1 / len(part),
        )
        for part in parts
    )
    by_item = mean_on(scale, over_items, intervals)
    assert by_item is not None
    counts = [each.counts for each in cohorts]
    figure = Overall(
        **dict(by_item),
        key={name: value for name, value in cohorts[0].key.items() if name != "task"},
        decision="INVALID" if any(each.past_caps(trials.failures) for each in counts) else "MAX_SAMPLE",
        over_tasks=mean_on(scale, over_tasks, intervals),
        tasks=len(cohorts),
        items=len(over_items),
        missing_share=sum(each.unknown for each in counts) / sum(each.trials for each in counts),
        rescaled=rescaled,
        notation=scale.notation,
        higher_is_better=scale.higher_is_better,
    )
    return Rival(figure, over_items)


def _merits(cohort: Cohort) -> pl.DataFrame:
    """Return the items' readings from 0 for the worst score to 1 for the best."""
    scale = cohort.scale
    items, worst = (
        (cohort.items, scale.min) if scale.higher_is_better else (negated(cohort.items), -scale.max)
    )
    return items.with_columns((pl.col(*READINGS) - worst) / scale.span)
