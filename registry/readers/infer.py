"""What finished results say about a plan's shape. Scores set only the scale, never a model's role."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from plans import BadInput, Items, Score
from registry.readers.plan_files import read_items
from registry.readers.schema import ITEM_LABELS
from registry.readers.sources import which
from registry.readers.table import listed

_ITEM = ["task", "item"]
_NEARLY_ALL = 0.9
"""The share of items that must have another epoch or display order for the plan to ask for it."""


@dataclass
class Inferred:
    fields: dict[str, Any]
    items: Items
    notes: list[str] = field(default_factory=list)


def infer(
    rows: pl.DataFrame, items: Items | None, models: Sequence[str] | None, baseline: str | None
) -> Inferred:
    notes: list[str] = []
    judged = rows["baseline"].is_not_null().any()
    if judged:
        rows, baseline = _against_one_baseline(rows, baseline, models)
    present = rows["model"].unique(maintain_order=True).to_list()
    models = list(dict.fromkeys([*([baseline] if baseline else []), *(models or present)]))
    tried = [name for name in models if not judged or name != baseline]
    if absent := [name for name in tried if name not in present]:
        raise BadInput(f"The results have no model {absent[0]!r}, only {listed(present)}.")
    if not tried:
        raise BadInput(f"--models names no candidate. The results have {listed(present)}.")
    rows = rows.filter(pl.col("model").is_in(tried), pl.col("status") != "unknown")
    rows = rows.with_columns(pl.col("task").fill_null(""))

    fields: dict[str, Any] = {"models": {name: {} for name in models} | _releases(rows)}
    if len(judges := rows["judge"].drop_nulls().unique()) > 1:
        raise BadInput(f"A plan has one judge. {which('judge', judges.to_list())}", code="ambiguous")
    if len(judges):
        fields["judge"] = {"release": judges[0]}
    if items is not None:
        rows = _among(rows, items)
    both = judged and _mostly_both_orders(rows)
    shared, fields["epochs"] = _shared(rows, tried, 2 if both else 1, baseline)
    total = len(items) if items else rows.n_unique(_ITEM)
    if len(shared) < total:
        notes.append(
            f"Left out {total - len(shared):,} of {total:,} items, for which some model lacks a result."
        )
    if (rows["epoch"] > fields["epochs"]).any():
        notes.append(f"Epochs past {fields['epochs']} are left out, since too few items have them.")
    rows = rows.join(shared, on=_ITEM, how="semi")
    if rows.n_unique(["model", *_ITEM, "epoch", "attempt", "shown_first"]) < len(rows):
        notes.append(
            "Some trials have several rows, but only one can count. For repeats, add an epoch column."
        )

    if judged:
        fields |= {"score": {"kind": "verdict"}, "family": {"display": "both" if both else "recorded"}}
    else:
        fields |= _scales(rows, notes)
    if rows["time"].is_not_null().any():
        notes.append("These results carry times from before registration: ingesting them is exploratory.")
    if items is None:
        return Inferred(fields, _items_of(rows), notes)
    kept = set(shared.iter_rows())
    keys = zip(items.tasks, items.ids, strict=True)
    return Inferred(fields, items.take([at for at, key in enumerate(keys) if key in kept]), notes)


def _against_one_baseline(
    rows: pl.DataFrame, baseline: str | None, models: Sequence[str] | None
) -> tuple[pl.DataFrame, str]:
    if rows["baseline"].null_count():
        raise BadInput(
            "The results mix verdicts and scores, and a plan takes one or the other. Give one kind."
        )
    baselines = rows["baseline"].unique().sort().to_list()
    chosen = [baseline] if baseline else [name for name in baselines if name in (models or ())] or baselines
    if len(chosen) > 1 or chosen[0] not in baselines:
        raise BadInput(
            f"The verdicts are against {listed(baselines)}. Choose one with --baseline.", code="ambiguous"
        )
    return rows.filter(pl.col("baseline") == chosen[0]), chosen[0]


def _releases(rows: pl.DataFrame) -> dict[str, dict[str, str]]:
    releases: dict[str, dict[str, str]] = {}
    for model, release in rows.select("model", "release").drop_nulls().unique().sort(pl.all()).iter_rows():
        if (first := releases.setdefault(model, {"release": release})["release"]) != release:
            raise BadInput(
                f"Model {model!r} has the releases {first!r} and {release!r}. Keep one with --where, "
                "or compare releases with --column model=release."
            )
    return releases


def _among(rows: pl.DataFrame, items: Items) -> pl.DataFrame:
    """The rows of these items, under the items' tasks."""
    ours, theirs = set(items.tasks), rows["task"].unique().to_list()
    if ours == {""} and len(theirs) > 1:
        raise BadInput(f"The item file has no task column. {which('task', theirs)}", code="ambiguous")
    if len(ours) == 1 and (ours == {""} or theirs == [""]):
        rows = rows.with_columns(task=pl.lit(min(ours)))
    kept = rows.join(pl.DataFrame({"task": items.tasks, "item": items.ids}), on=_ITEM, how="semi")
    if kept.is_empty():
        raise BadInput(
            f"No result is for an item of the item file. Its ids are {listed(items.ids, 3)}, "
            f"and the results have {listed(rows['item'].unique(maintain_order=True), 3)}. Check the tasks."
        )
    return kept


def _mostly_both_orders(rows: pl.DataFrame) -> bool:
    orders = rows.group_by("model", *_ITEM, "epoch").agg(pl.col("shown_first").drop_nulls().n_unique())
    return (orders["shown_first"] == 2).sum() >= _NEARLY_ALL * len(orders) > 0


def _shared(
    rows: pl.DataFrame, models: list[str], sides: int, baseline: str | None
) -> tuple[pl.DataFrame, int]:
    """The items that every model has in every epoch, and the most epochs that keep nearly all of them."""
    trial = ["model", "shown_first"] if sides == 2 else ["model"]
    trials = rows.select(*_ITEM, "epoch", *trial).drop_nulls().unique()
    complete = trials.group_by(*_ITEM, "epoch").len().filter(pl.col("len") == len(models) * sides)
    epoch = pl.col("epoch")
    depths = complete.group_by(_ITEM).agg(depth=(epoch.rank() == epoch).sum()).filter(pl.col("depth") > 0)
    if depths.is_empty():
        pair = ",".join(list(dict.fromkeys([baseline or models[0], *models]))[:2])
        raise BadInput(
            f"No item has a result in epoch 1 for every one of {listed(models)}. "
            f"Choose models that share items, as in --models {shlex.quote(pair)}."
        )
    epochs = int(depths["depth"].sort(descending=True)[math.ceil(_NEARLY_ALL * len(depths)) - 1])
    return depths.filter(pl.col("depth") >= epochs).select(_ITEM), epochs


def _items_of(rows: pl.DataFrame) -> Items:
    labels = [name for name in (*ITEM_LABELS, "prior_score") if name in rows]
    by_item = rows.group_by(_ITEM)
    for name in labels:
        torn = by_item.agg(pl.col(name).drop_nulls().n_unique()).filter(pl.col(name) > 1)
        if len(torn):
            raise BadInput(
                f"Item {torn['item'].min()!r} has several values of `{name}`, which describes an item. "
                f"Make them agree, or set the column aside with --column {name}="
            )
    table = by_item.agg(pl.col(name).drop_nulls().first() for name in labels).sort(_ITEM)
    for name in ("task", "cluster"):
        if name in table and 0 < len(blank := table.filter(pl.col(name).fill_null("") == "")) < len(table):
            raise BadInput(
                f"Item {blank['item'][0]!r} has no {name}, though others do. "
                f"Fill it in, or set the column aside with --column {name}="
            )
    return read_items(table)


def _scales(rows: pl.DataFrame, notes: list[str]) -> dict[str, Any]:
    score = pl.col("score")
    seen = (
        rows.drop_nulls("score")
        .group_by("task")
        .agg(low=score.min(), high=score.max(), whole=(score % 1 == 0).all())
    )
    scales = {task: customary_scale(*found) for task, *found in seen.sort("task").iter_rows()}
    if not scales:
        raise BadInput("No row has a score, so the scale is unknown. Check the score column.")
    usual = Counter(scales.values()).most_common(1)[0][0]
    if any(scale.kind != "binary" for scale in scales.values()):
        notes.append(
            "Score bounds are guessed from the values seen, and higher is taken as better. Check both."
        )
    others = {task: scale for task, scale in scales.items() if scale != usual}
    return {"score": usual} | ({"task_scores": others} if others else {})


def customary_scale(low: float, high: float, whole: bool) -> Score:
    """The narrowest customary scale that holds the values."""
    if whole and 0 <= low <= high <= 1:
        return Score(kind="binary")
    reach = max(high, -low)
    tops = (1, 2, 3, 5, 10) if whole and low <= 0 else (1, 5, 10)
    top = next((top for top in (*tops, *(10**power for power in range(2, 15))) if reach <= top), None)
    if top is None:
        raise BadInput(f"A score of {reach:g} is too large for a plan's scale. Check the score column.")
    bottom = -top if low < 0 else 1 if low >= 1 and top in (5, 10) else 0
    return Score(kind="ordinal" if whole and top <= 10 else "continuous", min=bottom, max=top)
