"""Results as one observation a trial, with the columns that describe items."""

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import polars as pl

from optstop_engine.arrays import Floats, Ints
from optstop_engine.measure import Estimate, Intervals, Units
from plans import BadInput, Items, Score
from plans.content import WORDING
from registry.analysis.results import Key
from registry.ledger.details import ExperimentDetails
from registry.readers import SCHEMA
from registry.readers.infer import customary_scale

MAX_GROUPS = 5000
MAX_SLICES = 200
GROUP = ["task", "judge", "baseline", "model"]
TRIAL = [*GROUP, "item", "epoch", "shown_first"]
LABELS = ("cluster", "slice", "split", "date")
ANSWERS = ("predicted", "label", "confidence")
UNNAMED_JUDGE = "(unnamed)"
_OURS = ("group", "number", "unit", "value")

OK = pl.col("status") == "ok"


class Cohort(NamedTuple):
    """One group's results. In both frames `value` is the score with failures filled in."""

    key: Key
    scale: Score
    trials: pl.DataFrame
    items: pl.DataFrame
    """A row for each item, with the mean over its trials."""

    def mean(self, intervals: Intervals, items: pl.DataFrame | None = None) -> Estimate:
        units = Units.of(*columns(self.items if items is None else items))
        if self.scale.kind == "verdict":
            return intervals.difference(units, 1)
        return intervals.mean(units, (self.scale.min, self.scale.max), binary=self.scale.kind == "binary")


def columns(frame: pl.DataFrame, value: str = "value") -> tuple[Floats, Ints]:
    return frame[value].cast(pl.Float64).to_numpy(), frame["unit"].to_numpy()


@dataclass
class Trials:
    rows: pl.DataFrame
    """With `number`, the item's place in `items`, and `unit`."""
    items: pl.DataFrame
    """A row for each task and item."""
    scales: Mapping[str | None, Score]
    notes: list[str] = field(default_factory=list)
    cutoffs: Mapping[str, datetime.date] = field(default_factory=dict)
    judge: str | None = None
    """The judge of rows that name none."""
    releases: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def sliced(self) -> bool:
        return "slice" in self.items and self.items["slice"].n_unique() <= MAX_SLICES

    @cached_property
    def cohorts(self) -> list[Cohort]:
        return list(self._cohorts())

    def _cohorts(self) -> Iterator[Cohort]:
        """Rows are sorted by group and item, so a group is a slice and nothing is copied."""
        labels = self.items.select(name for name in LABELS[1:] if name in self.items)
        start = 0
        for length in self.rows["group"].rle().struct.field("len"):
            trials = self.rows.slice(start, length)
            start += length
            first = trials.row(0, named=True)
            key = {name: first[name] for name in reversed(GROUP) if first[name] is not None}
            scale = self.scales[first["task"]] if first["baseline"] is None else Score(kind="verdict")
            worst = scale.min if scale.higher_is_better else scale.max
            trials = trials.with_columns(value=pl.col("score").fill_null(0 if "baseline" in key else worst))
            items = trials.group_by("number", maintain_order=True).agg(
                pl.col("unit").first(),
                pl.col("value").mean(),
                scored=pl.col("score").mean(),
                trials=pl.len(),
                complete=OK.all(),
            )
            yield Cohort(key, scale, trials, items.hstack(labels[items["number"]]) if labels.width else items)


def from_results(
    rows: pl.DataFrame, items: Items | None = None, *, higher_is_better: bool = True, keep: bool = False
) -> Trials:
    """`rows` come from `read_results`. `items` supply item columns that they lack. `keep` keeps their own columns."""
    notes: list[str] = []
    wanted = (
        *TRIAL,
        "score",
        "status",
        "attempt",
        "release",
        "artifact",
        "row",
        *LABELS,
        *ANSWERS,
        *WORDING,
    )
    own = [
        name for name in rows.columns if keep and (name == "note" or name not in (*SCHEMA, *wanted, *_OURS))
    ]
    rows = _apart(rows.select(*(name for name in wanted if name in rows), *own), notes)
    if unknown := (rows["status"] == "unknown").sum():
        notes.append(f"Left out {unknown:,} trials whose outcome is unknown.")
        rows = rows.filter(pl.col("status") != "unknown")
    if not rows["score"].count():
        raise BadInput("No row has a score or a verdict. Check the score column.")
    rows, table = _indexed(rows, None if items is None else dict(items.columns))
    rows = _one_for_each(rows, notes)
    score = (
        pl.col("score").filter(pl.col("baseline").is_null()) if rows["baseline"].count() else pl.col("score")
    )
    seen = rows.group_by("task").agg(low=score.min(), high=score.max(), whole=(score % 1 == 0).all())
    scales = {
        task: customary_scale(low or 0, high or 0, whole).model_copy(
            update={"higher_is_better": higher_is_better}
        )
        for task, low, high, whole in seen.iter_rows()
    }
    if "slice" in table and table["slice"].n_unique() > MAX_SLICES:
        notes.append(f"There are over {MAX_SLICES} slices, so they are not shown.")
    return Trials(rows, table, scales, notes)


def from_experiment(dossier: ExperimentDetails, receipts: pl.DataFrame) -> Trials:
    """Censored trials have no outcome to describe, and are left out."""
    plan, items = dossier.plan, dict(dossier.items)
    tasks = items.get("task")
    if "date" not in items and plan.dataset.date:
        items["date"] = [plan.dataset.date.isoformat()] * plan.item_count
    judges = receipts["judge"].drop_nulls()
    rows = receipts.filter(pl.col("status") != "censored").with_columns(judge=pl.lit(None, pl.String))
    if not tasks or len(set(tasks)) == 1:
        rows = rows.with_columns(task=pl.lit(tasks[0] if tasks else None, pl.String))
    elif rows["task"].has_nulls():  # allowed where the item's id tells its task
        task_of = dict(zip(items["item"], tasks, strict=True))
        rows = rows.with_columns(pl.col("task").fill_null(pl.col("item").replace_strict(task_of)))
    rows = rows.select(
        *TRIAL,
        "score",
        "status",
        "artifact",
        "request_id",
        "note",
        *(name for name in ANSWERS if rows[name].count()),
    )
    rows, table = _indexed(rows, items)
    return Trials(
        rows,
        table,
        {task or None: plan.score_of(task) for task in set(tasks or [""])},
        cutoffs={name: model.training_cutoff for name, model in plan.models.items() if model.training_cutoff},
        judge=(plan.judge and plan.judge.release) or (judges[0] if len(judges) else None),
        releases={name: plan.release_of(name) for name in plan.models},
    )


def _apart(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Releases and judges are never pooled. A trial that failed before any judge saw it is no second judge."""
    if rows["release"].count():
        release = pl.col("release")
        several = release.drop_nulls().n_unique().over("model") > 1
        if rows.select(several.any()).item():
            notes.append("Releases of one model are shown apart.")
            named = pl.format("{}@{}", "model", release.fill_null("unnamed"))
            rows = rows.with_columns(model=pl.when(several).then(named).otherwise("model"))
    if 0 < (untasked := rows["task"].null_count()) < len(rows):
        notes.append(f"Rows with a blank task, though others have one, are shown apart: {untasked:,}.")
    if 0 < rows["judge"].count() < len(rows):
        judges = rows["judge"].drop_nulls().unique()
        scored_without = rows.select((OK & pl.col("judge").is_null()).any()).item()
        name = judges[0] if len(judges) == 1 and not scored_without else UNNAMED_JUDGE
        rows = rows.with_columns(pl.col("judge").fill_null(name))
    return rows.drop("release")


def _indexed(rows: pl.DataFrame, given: Mapping[str, object] | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Rows sorted by group and item, and the table of items."""
    groups = _codes(rows, GROUP, by_appearance=True)
    if len(rows) and (count := groups.n_unique()) > MAX_GROUPS:
        raise BadInput(
            f"The results have {count:,} combinations of model, task and judge, and the limit is {MAX_GROUPS:,}. "
            "Keep some with --where, or pool the tasks with --column task="
        )
    rows = rows.with_columns(group=groups, number=_codes(rows, ["task", "item"]))
    described = [name for name in (*LABELS, *WORDING) if name in rows and rows[name].count()]
    firsts = rows["number"].arg_unique()
    table = rows.select("task", "item")[firsts.gather(rows["number"].gather(firsts).arg_sort())]
    for name in described:
        values = rows.select("number", name).drop_nulls().unique(maintain_order=True)
        torn = values.filter(values["number"].is_duplicated())
        if len(torn) and name in ("cluster", "slice"):
            raise BadInput(
                f"Item {table['item'][torn['number'][0]]!r} has several values of `{name}`, which describes an item. "
                f"Make them agree, or set the column aside with --column {name}="
            )
        if not len(torn):  # a date or text that varies within an item is the run's, not the item's
            blank = pl.Series(name, dtype=pl.String).extend_constant(None, len(table))
            table = table.with_columns(blank.scatter(values["number"], values[name]))
    if given is not None:
        table = _with_columns_of(table, pl.DataFrame(given))
    units = pl.int_range(len(table), dtype=pl.UInt32, eager=True)
    if "cluster" in table:  # an item without a cluster is a unit of its own
        units = (table["cluster"].rank("dense") + len(table)).fill_null(units)
    rows = rows.drop(name for name in described if name in table).with_columns(
        unit=units.gather(rows["number"])
    )
    # Blank columns are not moved, which keeps memory low.
    order = rows.select(pl.arg_sort_by("group", "number", "epoch", maintain_order=True)).to_series()
    return pl.DataFrame([each.gather(order) if each.count() else each for each in rows]), table


def _with_columns_of(table: pl.DataFrame, given: pl.DataFrame) -> pl.DataFrame:
    key = ["task", "item"] if "task" in given and table["task"].count() else ["item"]
    if given.select(key).is_duplicated().any():
        raise BadInput("The item file has an item under several tasks, and the results have no task column.")
    if len(table) and table.join(given, on=key, how="semi").is_empty():
        raise BadInput(f"No result is for an item of the item file, whose ids are like {given['item'][0]!r}.")
    given = given.select(*key, pl.exclude("number", *table.columns).replace("", None))
    return table.join(given, on=key, how="left", maintain_order="left")


def _codes(rows: pl.DataFrame, names: list[str], by_appearance: bool = False) -> pl.Series:
    """A number from 0 for each combination, in sorted order or with each column in order of appearance."""
    codes = pl.zeros(len(rows), pl.Int64, eager=True)
    for name in names:
        if rows[name].count():
            column = rows[name].fill_null("")
            values = column.unique(maintain_order=True) if by_appearance else column.unique().sort()
            places = column.replace_strict(values, pl.int_range(len(values), eager=True))
            codes = (codes * len(values) + places).rank("dense").cast(pl.Int64) - 1
    return codes.cast(pl.UInt32)


def _one_for_each(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A trial's last attempt counts. Rows that still share a trial are copies if all agree, and else repeats."""
    key = ["group", "number", "epoch", *(["shown_first"] if rows["shown_first"].count() else [])]
    if (rows["attempt"] > 1).any():
        rows = rows.filter(pl.col("attempt") == pl.col("attempt").max().over(key))
    if extra := len(rows) - rows.n_unique(key):
        if rows.n_unique([*key, "score"]) == len(rows) - extra:
            notes.append(f"Left out {extra:,} rows that repeat another's trial and score.")
            return rows.unique(key, keep="first", maintain_order=True)
        notes.append(
            f"{extra:,} rows share an item and epoch with another. They are averaged as repeats of the item; "
            "if they are different items or runs, tell them apart by a task or model column."
        )
    return rows
