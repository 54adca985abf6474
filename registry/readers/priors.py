"""The `prior_score` column, made from earlier results."""

from collections.abc import Collection, Sequence

import polars as pl

from plans import BadInput, Items
from registry.readers.files.sources import Source
from registry.readers.plan_files import read_items
from registry.readers.results import as_results, each_source


def with_prior_scores(
    items: Source | Items, earlier: Source | Sequence[Source], exclude: Collection[str] = ()
) -> pl.DataFrame:
    """Return the items, each with the earlier models' mean score on it, scaled to 0..1 within its task.

    `earlier` is results, as `read_results` takes them or `Registry.receipts` returns them. An item that none has
    gets the mean.
    """
    items = items if isinstance(items, Items) else read_items(items)
    table = pl.DataFrame(items.columns).drop("prior_score", strict=False)
    frames = [as_results(each)[0] for each in each_source(earlier)]
    rows = pl.concat([each.select("model", "task", "item", "score") for each in frames]).drop_nulls("score")
    if strangers := set(exclude) - set(rows["model"]):
        raise BadInput(f"--exclude {min(strangers)}: the earlier results have no such model.")
    rows = rows.filter(~pl.col("model").is_in(list(exclude)))
    key = ["task", "item"] if "task" in table.columns and not rows["task"].has_nulls() else ["item"]
    score = pl.col("score")
    scaled = ((score - score.min()) / (score.max() - score.min())).over("task").fill_nan(0.5)
    priors = (
        rows.with_columns(score=scaled)
        .group_by("model", *key)
        .agg(score.mean())
        .group_by(key)
        .agg(prior_score=score.sort().mean())
    )
    table = table.join(priors, on=key, how="left", maintain_order="left")
    if table["prior_score"].null_count() == len(table):
        raise BadInput(
            "The earlier results have none of these items. Check that task and item are spelt alike."
        )
    return table.with_columns(pl.col("prior_score").fill_null(strategy="mean").round(4))


def with_history(items: Items, rows: pl.DataFrame, models: Collection[str], notes: list[str]) -> Items:
    """Return the items with a `prior_score` from the results' other models, if they have none and that gives one."""
    others = rows.filter(~pl.col("model").is_in(list(models)), pl.col("baseline").is_null()).drop_nulls(
        "score"
    )
    if "prior_score" in items.columns or others.is_empty():
        return items
    try:
        scores = with_prior_scores(items, others)["prior_score"]
    except BadInput:  # they ran other items
        return items
    if scores.n_unique() == 1:
        return items
    count = others["model"].n_unique()
    notes.append(
        f"Each item's prior_score is the mean of the {count:,} other model{'s' * (count > 1)}. It can save trials."
    )
    return Items({**items.columns, "prior_score": [repr(each + 0.0).removesuffix(".0") for each in scores]})
