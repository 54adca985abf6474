"""Notice results whose epochs are not interchangeable, as in a file that lists repeats best first."""

import polars as pl

from plans import ResolvedPlan

_LEAST_ITEMS = 30
_STANDARD_ERRORS = 5


def drift_notes(plan: ResolvedPlan, rows: pl.DataFrame) -> list[str]:
    """Names no score and no direction, since no look has used these rows yet."""
    if (
        plan.shuffle_epochs
        or plan.epochs == 1
        or len(rows) < 2 * _LEAST_ITEMS
        or rows["epoch"].n_unique() == 1
    ):
        return []
    score, change = pl.col("score").sort_by("epoch"), pl.col("change")
    drifting = (
        rows.filter(pl.col("score").is_not_null())
        .group_by("model", "task", "item")
        .agg(change=score.last() - score.first())
        .group_by("model")
        .agg(drifts=change.sum() ** 2 > _STANDARD_ERRORS**2 * (change**2).sum())
        .filter("drifts")["model"]
    )
    if drifting.is_empty():
        return []
    closed = (
        " Its family is closed now, so that needs an approval or `exploratory: true`." if plan.family else ""
    )
    return [
        f"The first and last epochs of {', '.join(drifting.sort().head(5))} score clearly differently, so the repeats "
        "may have been sorted, and a stop on the early epochs would be biased. "
        f"Abandon this experiment, and register the plan with `shuffle_epochs: true`.{closed}"
    ]
