"""A group's columns may allow further figures: classes, calibration, pass@k, stability and slices."""

import math
from functools import partial

import numpy as np
import polars as pl

from optstop_engine import measure
from optstop_engine.measure import Classification, Estimate, Intervals, Reliability
from optstop_engine.measure.means import SHARE
from registry.analysis.bounds import bounded, columns
from registry.analysis.results import Details, Stability
from registry.analysis.scores import slices
from registry.analysis.trials import Cohort, Trials

MAX_CLASSES = 1000
_KS = (1, 2, 3, 5, 10, 20, 50, 100)
_NEARLY_ALL = 0.9


def details(trials: Trials, cohort: Cohort, intervals: Intervals) -> Details | None:
    """Return None if the columns allow nothing."""
    found = Details(
        key=cohort.key,
        slices=slices(cohort.items, partial(cohort.mean, intervals)) if trials.sliced else [],
        classification=_classes(trials, cohort, intervals),
        calibration=_calibration(trials, cohort, intervals),
        pass_at_k=_pass_at_k(cohort, intervals),
        stability=_stability(cohort, intervals),
    )
    return found if any(value for name, value in found if name != "key") else None


def _labelled(trials: Trials, cohort: Cohort) -> pl.DataFrame:
    """Return the scored trials. One without a label of its own takes its item's."""
    rows = cohort.trials.drop_nulls("value")
    if "label" not in trials.items:
        return rows
    labels = trials.items["label"].gather(rows["number"])
    return rows.with_columns(rows["label"].fill_null(labels) if "label" in rows else labels)


def _classes(trials: Trials, cohort: Cohort, intervals: Intervals) -> Classification | None:
    rows = _labelled(trials, cohort)
    if not ("predicted" in rows and "label" in rows and rows["predicted"].count()):
        return None
    rows = rows.select("label", "predicted", "unit").drop_nulls("label")
    names = rows["label"].unique().sort()
    # Labels that hardly recur are free-form answers, not classes.
    if not 0 < len(names) <= min(MAX_CLASSES, max(20, len(cohort.items) / 2)):
        return None
    if not (numbers := names.cast(pl.Float64, strict=False)).has_nulls():
        names = names.gather(numbers.arg_sort())
    labels, predicted = (
        rows[name]
        .replace_strict(names, range(len(names)), default=len(names), return_dtype=pl.Int64)
        .to_numpy()
        for name in ("label", "predicted")
    )
    return measure.classification(names.to_list(), labels, predicted, rows["unit"].to_numpy(), intervals)


def _calibration(trials: Trials, cohort: Cohort, intervals: Intervals) -> Reliability | None:
    rows = _labelled(trials, cohort)
    if "confidence" not in rows or not rows["confidence"].count():
        return None
    if cohort.scale.kind == "binary" and cohort.scale.higher_is_better:
        correct = pl.col("score")
    elif "predicted" in rows and "label" in rows:
        correct = pl.col("predicted") == pl.col("label")
    else:
        return None
    rows = rows.select("confidence", "unit", value=correct).drop_nulls()
    confidence = rows["confidence"].cast(pl.Float64, strict=False)
    if rows.is_empty() or not confidence.is_between(0, 1).fill_null(False).all():
        if (
            note := "Some values of `confidence` are not numbers in 0..1, so calibration is not shown."
        ) not in trials.notes:
            trials.notes.append(note)
        return None
    return measure.reliability(confidence.to_numpy(), *columns(rows), intervals)


def _depth(counts: pl.Series) -> int:
    """Return the most trials that nearly all items have."""
    return int(counts.sort(descending=True)[math.ceil(_NEARLY_ALL * len(counts)) - 1])


def _pass_at_k(cohort: Cohort, intervals: Intervals) -> dict[int, Estimate]:
    if cohort.scale.kind != "binary" or not cohort.scale.higher_is_better:
        return {}
    if (depth := _depth(cohort.items["trials"])) < 2:
        return {}
    items = cohort.items.filter(pl.col("trials") >= depth)
    counts, known = (columns(items, name)[0] for name in ("trials", "known"))
    fewest, most = (np.rint(columns(items, name)[0] * counts) for name in ("lowest", "highest"))
    found = {}
    for k in (k for k in _KS if k <= depth):
        scored = np.where(known >= k, measure.pass_at_k(fewest, np.maximum(known, k), k), np.nan)
        readings = items.select(
            "unit",
            value=pl.Series(scored).fill_nan(None),
            lowest=measure.pass_at_k(fewest, counts, k),
            highest=measure.pass_at_k(most, counts, k),
        )
        if estimate := bounded(readings, partial(intervals.mean, bounds=SHARE, binary=True)):
            found[k] = estimate
    return found


def _stability(cohort: Cohort, intervals: Intervals) -> Stability | None:
    """A verdict is repeated only in the same display order."""
    if len(cohort.trials) == len(cohort.items):
        return None
    rows, value = cohort.trials.drop_nulls("value"), pl.col("value")
    key = ["number", "shown_first"] if "baseline" in cohort.key else ["number"]
    repeated = (
        rows.group_by(key, maintain_order=True)
        .agg(pl.col("unit").first(), pl.len(), value=value.min() < value.max())
        .filter(pl.col("len") > 1)
    )
    if repeated.is_empty():
        return None
    means: list[float] = []
    # Trials that one row of counts stands for were dealt to epochs at random.
    if "row" not in rows or rows.n_unique(["number", "row"]) > len(cohort.items) or "baseline" in cohort.key:
        epochs = rows.group_by("number", "epoch", maintain_order=True).agg(value.mean())
        common = epochs["epoch"].value_counts().filter(pl.col("count") >= _NEARLY_ALL * len(cohort.items))
        epochs = epochs.join(common, on="epoch", how="semi").filter(pl.len().over("number") == len(common))
        if len(common) > 1:
            means = epochs.group_by("epoch").agg(value.mean()).sort("epoch")["value"].to_list()
    return Stability(
        items=repeated["number"].n_unique(),
        changing=intervals.share(*columns(repeated)),
        epoch_means=means,
        spread=np.std(means, ddof=1) if means else None,
    )
