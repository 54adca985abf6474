"""Pin a file of a model's earlier results, or of its proxy scores, by its digest."""

import os
from itertools import product
from pathlib import Path

import polars as pl

from plans import BadInput, Items, Plan, digest
from registry.ledger import proxies, receipts
from registry.ledger.inheritance import PINNED_COLUMNS
from registry.offline.same_items import refuse_other_items
from registry.readers import read_results, results_in

_DIGITS = 9
"""A proxy's mean keeps this many, so that its digest does not depend on a processor's rounding."""


def pin_results(plan: Plan, source: object, items: Items) -> tuple[Plan, list[str]]:
    """Return the plan with the digest of each model's `results` and `proxy`, and those as tables.

    `source` is where the plan came from. If it is a file, they are looked for beside it.
    """
    folder = Path(source).parent if isinstance(source, str | os.PathLike) else Path()
    models, tables = dict(plan.models), []
    for (name, model), field in product(plan.models.items(), ("results", "proxy")):
        if (file := getattr(model, field)) is None:
            continue
        found = read_results(results_in(source, field).get(name, folder / file))
        rows = found.filter(pl.col("model").is_in([name, plan.release_of(name)]))
        if (
            field == "proxy" and found["model"].n_unique() == 1
        ):  # it may be named after a judge or a cheaper model
            rows = found
        if rows.is_empty():
            raise BadInput(f"models.{name}.{field}: {file} has no row for {name}. Check its model column.")
        release = None if model.release == name else model.release
        kept = rows if field == "proxy" or release is None else _of_release(rows, release)
        refuse_other_items(kept, items, f"models.{name}.{field}: {file}")
        if field == "results":
            table = pinned_table(rows, release)
        else:
            table = _proxy_table(rows, plan, items, f"models.{name}.proxy: {file}")
        if getattr(model, f"{field}_digest") not in (None, digest(table)):
            raise BadInput(
                f"models.{name}.{field}: {file} has the digest {digest(table)}, and not the plan's."
            )
        models[name] = models[name].model_copy(update={f"{field}_digest": digest(table)})
        tables.append(table.decode())
    return plan.model_copy(update={"models": models}) if tables else plan, tables


def _proxy_table(rows: pl.DataFrame, plan: Plan, items: Items, where: str) -> bytes:
    """Return each item's mean score. Rows of other items are left out, so that no bundle shows them."""
    listed = pl.DataFrame({"task": items.tasks, "item": items.ids})
    key = ["task", "item"] if "task" in items.columns and not rows["task"].has_nulls() else ["item"]
    if listed.select(key).is_duplicated().any():
        raise BadInput(f"{where} needs a task on every row, since the plan's tasks share some item ids.")
    names = {plan.release_of(name): name for name in plan.models} | {name: name for name in plan.models}
    rows = rows.drop_nulls("score").with_columns(pl.col("baseline").replace(names).fill_null(""))
    table = {}
    for (baseline,), part in rows.filter(pl.col("baseline").is_in(["", *plan.models])).group_by("baseline"):
        means = part.group_by(key).agg(pl.col("score").sort().mean().round_sig_figs(_DIGITS))
        scores = listed.join(means, on=key, how="left", maintain_order="left")["score"]
        if scores.null_count() < len(scores):
            table[str(baseline)] = scores.to_list()
    if not table:
        raise BadInput(
            f"{where} has no score for an item of the plan. Check that task and item are spelt alike."
        )
    return proxies.encode(table)


def _of_release(rows: pl.DataFrame, release: str) -> pl.DataFrame:
    return rows.filter(pl.col("release").is_null() | (pl.col("release") == release))


def pinned_table(rows: pl.DataFrame, release: str | None = None) -> bytes:
    """Return one model's first attempts, in a form that does not depend on how their file was saved.

    `release` is the one that the plan states. Rows of any other are left out.
    """
    stated = rows["release"].drop_nulls().unique().sort().to_list()
    rows = rows.filter(attempt=1)
    if release is not None:
        rows = _of_release(rows, release)
    if rows.is_empty() or (release is None and len(stated) > 1):
        raise BadInput(
            f"The earlier results differ in release: they are of {', '.join(stated[:5]) or 'retries'}, and the plan "
            f"states {release or 'none'}. Give the model the release whose results you mean."
        )
    return receipts.encode(rows.select(PINNED_COLUMNS).unique().sort(PINNED_COLUMNS))
