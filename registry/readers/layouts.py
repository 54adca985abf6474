"""Brings the layouts that results come in (other headers, a column per model, counts) to one row a trial."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from plans import BadInput
from registry.readers import cells, limits
from registry.readers.schema import CHOICES, KNOWN, SIDES
from registry.readers.table import Table, listed

SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "mean", "average", "avg", "overall")
_SCORE_WORDS = {
    "acc",
    "accuracy",
    "correct",
    "exact_match",
    "f1",
    "grade",
    "passed",
    "rating",
    "result",
    "reward",
    "success",
    "value",
}
"""Headers that name a measure, so that the table cannot be taken for one with a column per model."""
OF_LONG_TABLES = frozenset({"model", "score", "verdict", "successes"})
_ALIASES = {"item": "id", "time": "timestamp"}


def renamed(table: Table, columns: Mapping[str, str]) -> Table:
    """Our names for the file's. A name mapped to nothing is set aside, as is a column that is displaced."""
    for ours, theirs in columns.items():
        if theirs and theirs not in table:
            raise BadInput(
                f"{table.source}: --column {ours}={theirs}, but its columns are {listed(table.columns)}."
            )
    taken = {ours: table.columns[theirs] for ours, theirs in columns.items() if theirs}
    if columns:
        table = table.without(*columns.values()).setting_aside(*columns).setting(**taken)
    for ours, theirs in _ALIASES.items():
        if ours not in table and ours not in columns and theirs in table:
            table = table.setting(**{ours: table.columns[theirs]}).without(theirs)
    return table


def lengthened(table: Table, filtered: Collection[str]) -> Table:
    """A table with a column per model as a long one. Any other table as it is.

    The `filtered` columns tell rows apart, and so are no models.
    """
    if table.columns.keys() & OF_LONG_TABLES or "item" not in table:
        return table
    unreserved = (name for name in table.columns if name in SIDES or name not in (*KNOWN, *SUMMARY_WORDS))
    models = [name for name in unreserved if name not in filtered and _holds_scores(table.columns[name])]
    if not models or set(models) & _SCORE_WORDS:
        return table
    keys = pl.DataFrame(
        {n: table.columns[n] for n in ("task", "item", "epoch", "judge", *CHOICES, *filtered) if n in table}
    )
    if (repeated := keys.is_duplicated() & keys["item"].is_not_null()).any():
        raise BadInput(
            f"{table.source}: no `model` and `score` columns, and not a column per model either, since item "
            f"{keys['item'].filter(repeated)[0]!r} has several rows. Add an `epoch` column, or name the "
            f"columns with --column model=HEADER --column score=HEADER. It has {listed(table.columns)}."
        )
    refuse_summary_row(table)
    limits.check_shape(table.source, len(table) * len(models), len(table.columns) - len(models) + 2)
    positions = pl.int_range(len(table) * len(models), eager=True)
    names = pl.Series([table.headers.get(name, name) for name in models]).gather(positions // len(table))
    scores = pl.concat([table.columns[name] for name in models])
    return table.without(*models).take(positions % len(table)).setting(model=names, score=scores)


def _holds_scores(column: pl.Series) -> bool:
    """Half is enough, so that a few bad cells are reported rather than the model being dropped."""
    sample = column.drop_nulls().head(1000).to_list()
    return bool(sample) and 2 * sum(map(cells.looks_numeric, sample)) >= len(sample)


def refuse_summary_row(table: Table) -> None:
    for column in (table.columns["item"], next(iter(table.columns.values()))):
        last = column[-1] or ""
        if last.strip(" :").lower() in SUMMARY_WORDS and (column == last).sum() == 1:
            raise BadInput(
                f"{table.source}, row {table.rows[-1]}: {last!r} looks like a row of totals. "
                "Remove it or, if it is an item, move it up."
            )


def holds_counts(table: Table) -> bool:
    return "successes" in table and "trials" in table and "score" not in table


def expanded(table: Table, faults: cells.Faults) -> Table:
    """A row for each counted trial. Counts keep no order, so successes fall on epochs by a seeded shuffle."""
    import numpy as np

    if "epoch" in table:
        raise BadInput(f"{table.source}: counts of successes and trials cannot have an `epoch` column.")
    successes = cells.convert(table, "successes", cells.whole(table, "successes", 0), faults, required=True)
    trials = cells.convert(table, "trials", cells.whole(table, "trials", 1), faults, required=True)
    faults.add(table, successes > trials, lambda at: f"{successes[at]} successes in only {trials[at]} trials")
    faults.raise_any()
    limits.check_shape(table.source, int(trials.cast(pl.Float64).sum()), len(table.columns))

    keys = pl.DataFrame(
        {n: cells.tidy_all(table.columns[n]) for n in ("model", "task", "item") if n in table}
    )
    order = keys.select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()
    sizes = trials.to_numpy()[order]
    row = np.repeat(order, sizes)
    epoch = np.arange(len(row)) - np.repeat(sizes.cumsum() - sizes, sizes)
    # Seeded by a key, so that files with one model each are not shuffled alike.
    draws = np.random.default_rng(zlib.crc32(repr(keys.row(order[0])).encode())).random(len(row))
    shuffled = epoch[np.lexsort((draws, np.repeat(np.arange(len(sizes)), sizes)))]
    score = (shuffled < successes.to_numpy()[row]).astype(np.int8)
    long = table.without("successes", "trials").take(pl.Series(row))
    long = long.setting(epoch=pl.Series(epoch + 1).cast(pl.String), score=pl.Series(score).cast(pl.String))
    # Totals of a counted row must not be multiplied by its trials.
    later = pl.Series(epoch > 0)
    totals = [name for name in ("input_tokens", "output_tokens", "cost", "seconds") if name in long]
    return replace(long, columns=long.columns | {n: cells.only(long.columns[n], ~later) for n in totals})
