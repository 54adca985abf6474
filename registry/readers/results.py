"""`read_results`: any sources of results to one frame of trials."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import polars as pl

from plans import BadInput
from registry.readers import cells, harnesses, layouts, limits, trials, zones
from registry.readers.harnesses import promptfoo
from registry.readers.schema import AMOUNTS, CHOICES, KNOWN, SCHEMA, column_name
from registry.readers.sources import Source, grids_of, no_rows, which
from registry.readers.table import Grid, Shrink, Table, Thinning, listed

_DERIVED = ("epoch", "attempt", "cached", "status", "shown_first", "time", "source", "row", *AMOUNTS)
"""Columns with defaults or several spellings, which `where` compares once they have been read."""


@dataclass(frozen=True)
class ReadOptions:
    where: dict[str, str] = field(default_factory=dict)
    """Keep only rows with these values, in our columns or the file's."""
    columns: dict[str, str] = field(default_factory=dict)
    """Our name for a column, and the file's header for it. An empty header sets the file's column aside."""
    timezone: str | None = None
    """Times that state no zone are in this one: a name such as Europe/Paris, or an offset such as -05:00."""

    @classmethod
    def of(
        cls, where: Mapping[str, str] | None, columns: Mapping[str, str] | None, timezone: str | None = None
    ) -> Self:
        return cls(dict(where or {}), dict(columns or {}), timezone)


class BadRows(BadInput):
    code = "bad_rows"

    def __init__(self, message: str, readable: pl.DataFrame) -> None:
        super().__init__(message)
        self.readable = readable
        """The other rows, so that a caller who knows the plan can name their faults too."""


def read_results(
    sources: Source | Sequence[Source],
    options: ReadOptions | None = None,
    *,
    counts: bool = False,
    others: Mapping[str, Shrink | None] | None = None,
) -> pl.DataFrame:
    """A row for each trial: the columns of SCHEMA, then the sources' other columns as text.

    With `counts`, rows of successes and trials are expanded to epochs. `others` saves memory on large files:
    of the columns whose names are not ours, only these need be kept, each through its function if it has one.
    Raises BadInput that names bad rows, or that lists the scorers, filters, metrics or prompts to choose from.
    """
    options = options or ReadOptions()
    where, columns = _normalised(options)
    if not where and not columns and isinstance(sources, pl.DataFrame) and trials.is_finished(sources):
        return _observations(zones.placed(sources, options.timezone))

    thinning = None if others is None else partial(_unneeded, others, where.keys(), columns)
    tables = [table for source in _each(sources) for table in _tables(source, where, columns, thinning)]
    if not tables:
        raise BadInput(
            f"--column score={columns['score']}: no such scorer or metric. Leave it out to list them."
        )
    late = {
        name: value
        for name, value in where.items()
        if name in _DERIVED
        and not any(f"file_{name}" in table for table in tables if name in ("source", "row"))
    }
    for name, value in where.items():
        if name not in late and name != "sheet":
            tables = _keep(tables, name, value)
    _refuse_pooling(tables)

    faults = cells.Faults()
    frames = [trials.typed(_uncounted(table, counts, faults), faults) for table in tables]
    rows = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal")
    if faults.count:
        readable = rows.drop_nulls(["model", "item", "epoch", "score"])
        raise BadRows(faults.message(), readable.clear() if late else readable)
    limits.check_shape("The results", len(rows), 1)
    rows = _observations(zones.placed(rows, options.timezone))
    for name, value in late.items():
        wanted = Table("--where", {name: pl.Series([value])}, pl.Series([1]))
        kept = rows.filter(
            rows[name].eq_missing(cells.convert(wanted, name, trials.kind_of(wanted, name), faults))
        )
        if kept.is_empty() or faults.count:
            raise _no_match(name, value, rows[name])
        rows = kept
    return rows


def _normalised(options: ReadOptions) -> tuple[dict[str, str], dict[str, str]]:
    columns = {column_name(ours): column_name(theirs) for ours, theirs in options.columns.items()}
    if unknown := columns.keys() - KNOWN:
        raise BadInput(
            f"--column takes our name first, as in score=HEADER, and {min(unknown)!r} is not one: "
            f"{', '.join(sorted(KNOWN))}."
        )
    ours = {theirs: name for name, theirs in columns.items() if theirs not in columns}
    where = {column_name(name): cells.tidy(str(value)) for name, value in options.where.items()}
    return {ours.get(name, name): value for name, value in where.items()}, columns


def _each(sources: Any) -> Sequence[Source]:
    """A list of dicts is one source; any other list is a list of sources."""
    several = isinstance(sources, list | tuple) and sources and not isinstance(sources[0], Mapping)
    return list(sources) if several else [sources]


def _unneeded(
    others: Mapping[str, Shrink | None],
    filtered: Collection[str],
    columns: Mapping[str, str],
    headers: Sequence[str],
) -> dict[str, Shrink | None]:
    """In a wide table or promptfoo's, any column may hold scores."""
    names = {header: column_name(header) for header in headers}
    present = {*names.values()} - columns.keys() - {*columns.values()} | {
        ours for ours in columns if columns[ours]
    }
    if not present & layouts.OF_LONG_TABLES or promptfoo.is_table(headers):
        return {}
    whole = {*KNOWN, *filtered, *columns.values(), *(name for name, shrink in others.items() if not shrink)}
    unneeded = {header: others.get(name) for header, name in names.items() if name not in whole}
    # A prompt is only told from others, and may be each trial's whole text.
    prompts = [header for header, name in names.items() if name == "prompt" and name not in columns.values()]
    return unneeded | dict.fromkeys(prompts, cells.abridged)


def _tables(
    source: Source, where: Mapping[str, str], columns: Mapping[str, str], thinning: Thinning | None
) -> Iterator[Table]:
    expected = set(filter(None, columns.values()))
    if isinstance(source, str | os.PathLike):
        # A harness has no column per metric, but naming one as the score is a natural way to choose it.
        metric = where.get("metric", columns.get("score"))
        files = harnesses.read_path(
            Path(source), harnesses.Wanted(metric, expected | where.keys(), expected, thinning)
        )
    else:
        files = [grids_of(source, thinning=thinning)]
    for grids in files:
        table = Table.of(_one_sheet(grids, where.get("sheet")))
        if not len(table):
            raise no_rows(table.source)
        mapping = dict(columns)
        if table.origin == "harness" and mapping.get("score") and mapping["score"] not in table:
            table = _measured_by(table, mapping.pop("score"))
            if not len(table):
                continue
        if not table.columns.keys() >= SCHEMA.keys():  # Rows that we have read before keep their origin.
            table = table.setting_aside("source", "row")
        yield layouts.lengthened(layouts.renamed(table, mapping), where.keys())


def _measured_by(table: Table, measure: str) -> Table:
    names = pl.DataFrame({name: table.columns[name] for name in ("scorer", "metric") if name in table})
    return table.filter(names.select(pl.any_horizontal(pl.all().str.to_lowercase() == measure)).to_series())


def _one_sheet(grids: list[Grid], sheet: str | None) -> Grid:
    chosen = [grid for grid in grids if sheet is None or cells.tidy(grid.sheet or "") == sheet]
    if len(chosen) == 1:
        return chosen[0]
    if grids[0].sheet is None:
        raise BadInput(
            f"{grids[0].source}: --where sheet= chooses among a workbook's sheets, and this is none."
        )
    options = which("sheet", [str(grid.sheet) for grid in grids])
    raise BadInput(f"{grids[0].source}: which sheet holds the results? {options}", code="ambiguous")


def _keep(tables: list[Table], name: str, value: str) -> list[Table]:
    kept, seen = [], []
    spelled = cells.abridged if name == "prompt" else cells.tidy_all
    wanted = spelled(pl.Series([value])).item() or ""
    for table in tables:
        others = {"model": "candidate", "candidate": "model", "id": "item"}.get(name, f"file_{name}")
        column = table.columns.get(name, table.columns.get(others))
        if column is not None:
            seen.append(spelled(column))
            kept.append(table.filter(seen[-1].fill_null("") == wanted))
        elif name in CHOICES and any(name in other for other in tables):
            kept.append(table)
        else:
            raise BadInput(
                f"{table.source}: --where {name}={value}, but its columns are {listed(table.columns)}."
            )
    if not any(map(len, kept)):
        raise _no_match(name, value, pl.concat(seen))
    return [table for table in kept if len(table)]


def _no_match(name: str, value: str, column: pl.Series) -> BadInput:
    values = listed(column.drop_nulls().unique().sort())
    return BadInput(f"--where {name}={value} leaves no rows. There, {name} holds {values}.")


def _refuse_pooling(tables: list[Table]) -> None:
    """A harness's task must have one value of each choice. Elsewhere, where it may vary, a trial must."""
    questions = []
    for name in CHOICES:
        for from_harness in (True, False):
            having = [
                table for table in tables if name in table and (table.origin == "harness") == from_harness
            ]
            if not having:
                continue
            key = ["task"] if from_harness else [*trials.KEY, "candidate", "attempt"]
            parts = [pl.DataFrame({n: t.columns[n] for n in (*key, name) if n in t}) for t in having]
            rows = pl.concat(parts, how="diagonal").drop_nulls(name).with_columns(whole=pl.lit(0))
            # Most trials have one row, and their prompts, which may be long, need no comparing.
            rows = rows.filter(rows.drop(name).is_duplicated()).unique()
            clashing = rows.filter(rows.drop(name).is_duplicated())
            if len(clashing):
                tasks = sorted(set(clashing["task"].drop_nulls()) if "task" in clashing else ())
                scope = f" (task {listed(tasks, 5)})" if len(tasks) else ""
                questions.append(f"Several values of `{name}`{scope}. {which(name, set(clashing[name]))}")
    if questions:
        names = listed(dict.fromkeys(table.source for table in tables), 3)
        raise BadInput(
            "\n".join([f"{names}: different measurements cannot be pooled.", *questions]), code="ambiguous"
        )


def _uncounted(table: Table, counts: bool, faults: cells.Faults) -> Table:
    if not layouts.holds_counts(table):
        return table
    if not counts:
        raise BadInput(
            f"{table.source}: counts of successes and trials do not say which epoch scored what, so they "
            "cannot be receipts. Give a row for each trial, or use `replay` or `analyze`. Nothing was stored."
        )
    for name in ("model", "item"):
        if name not in table:
            raise table.lacks(name)
    return layouts.expanded(table, faults)


def _observations(rows: pl.DataFrame) -> pl.DataFrame:
    kept = trials.without_cached_repeats(rows)
    if kept.is_empty():
        raise BadInput(
            f"{rows['source'][0]}: every row is a cached repeat, which is no new observation. "
            "Run the trials again with the cache off. Nothing was stored."
        )
    return kept
