"""Pin a file of a model's earlier results by its digest."""

import os
from pathlib import Path

import polars as pl

from plans import BadInput, Plan, digest
from registry.ledger import receipts
from registry.ledger.reuse import PINNED_COLUMNS
from registry.readers import read_results


def pin_results(plan: Plan, source: object) -> tuple[Plan, list[str]]:
    """Return the plan with the digest of each model's results file, and those results as tables.

    `source` is where the plan came from. If it is a file, the results are looked for beside it.
    """
    folder = Path(source).parent if isinstance(source, str | os.PathLike) else Path()
    models, tables = dict(plan.models), []
    for name, model in plan.models.items():
        if model.results is None:
            continue
        rows = read_results(folder / model.results).filter(
            pl.col("model").is_in([name, plan.release_of(name)])
        )
        if rows.is_empty():
            raise BadInput(
                f"models.{name}.results: {model.results} has no row for {name}. Check its model column."
            )
        table = pinned_table(rows)
        if model.results_digest not in (None, digest(table)):
            raise BadInput(
                f"models.{name}.results: {model.results} has the digest {digest(table)}, and not the plan's."
            )
        models[name] = model.model_copy(update={"results_digest": digest(table)})
        tables.append(table.decode())
    return plan.model_copy(update={"models": models}) if tables else plan, tables


def pinned_table(rows: pl.DataFrame) -> bytes:
    """Its digest depends on what was scored, and not on how the file was saved."""
    return receipts.encode(rows.select(PINNED_COLUMNS).unique().sort(PINNED_COLUMNS))
