"""The further figures that a group's columns allow: classes, calibration, repeats, usage and slices."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from optstop_engine import measure
from optstop_engine.arrays import Floats
from optstop_engine.measure import Amount, Estimate, Intervals, Reliability
from optstop_engine.measure.means import SHARE
from registry.analysis.bounds import bounded, columns
from registry.analysis.classes import classification, labelled
from registry.analysis.results import Details, Stability
from registry.analysis.scores import slices
from registry.analysis.trials import AMOUNTS, Cohort, Trials

_PERCENTILES = (50, 90, 95, 99)
_KS = (1, 2, 3, 5, 10, 20, 50, 100)
_NEARLY_ALL = 0.9


def details(trials: Trials, cohort: Cohort, intervals: Intervals) -> Details | None:
    """Return None if the columns allow nothing."""
    found = Details(
        key=cohort.key,
        notation=cohort.scale.notation,
        slices=slices(cohort.items, partial(cohort.mean, intervals)) if trials.sliced else [],
        classification=classification(trials, cohort, intervals),
        calibration=_calibration(trials, cohort, intervals),
        pass_at_k=_passes(cohort, measure.pass_at_k, intervals),
        pass_all_k=_passes(cohort, measure.pass_all_k, intervals),
        percentiles=_percentiles(cohort, intervals),
        cost_per_success=_cost_per_success(trials, cohort, intervals),
        stability=_stability(cohort, intervals),
    )
    return found if any(value for name, value in found if name not in ("key", "notation")) else None


def _calibration(trials: Trials, cohort: Cohort, intervals: Intervals) -> Reliability | None:
    rows = labelled(trials, cohort)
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
        trials.note("Some values of `confidence` are not numbers in 0..1, so calibration is not shown.")
        return None
    return measure.reliability(confidence.to_numpy(), *columns(rows), intervals)


def _depth(counts: pl.Series) -> int:
    """Return the most trials that nearly all items have."""
    return int(counts.sort(descending=True)[math.ceil(_NEARLY_ALL * len(counts)) - 1])


def _passes(
    cohort: Cohort, chance: Callable[[Floats, Floats, int], Floats], intervals: Intervals
) -> dict[int, Estimate]:
    if cohort.scale.kind != "binary" or not cohort.scale.higher_is_better:
        return {}
    if (depth := _depth(cohort.items["trials"])) < 2:
        return {}
    items = cohort.items.filter(pl.col("trials") >= depth)
    counts, known = (columns(items, name)[0] for name in ("trials", "known"))
    fewest, most = (np.rint(columns(items, name)[0] * counts) for name in ("lowest", "highest"))
    found = {}
    for k in sorted({*(k for k in _KS if k < depth), depth}):
        scored = np.where(known >= k, chance(fewest, np.maximum(known, k), k), np.nan)
        readings = items.select(
            pl.col("^(unit|weight)$"),
            value=pl.Series(scored).fill_nan(None),
            lowest=chance(fewest, counts, k),
            highest=chance(most, counts, k),
        )
        if estimate := bounded(readings, partial(intervals.mean, bounds=SHARE, binary=True)):
            found[k] = estimate
    return found


def _percentiles(cohort: Cohort, intervals: Intervals) -> dict[str, dict[int, Amount]]:
    """Take every trial that has the amount: a failed one was waited for and paid for too."""
    return {
        name: measure.percentiles(*columns(rows, name), _PERCENTILES, intervals)
        for name in AMOUNTS
        if name in cohort.trials and len(rows := cohort.trials.select(name, "unit").drop_nulls())
    }


def _cost_per_success(trials: Trials, cohort: Cohort, intervals: Intervals) -> Amount | None:
    """Divide all that was paid by the successes that it bought. A trial without a score bought none."""
    rows, scale = cohort.trials, cohort.scale
    if "cost" not in rows or not rows["cost"].count() or scale.kind != "binary" or not scale.higher_is_better:
        return None
    if rows["cost"].filter(rows["score"].is_not_null()).has_nulls():
        trials.note("The cost of a success is left out where some scored trials have no cost.")
        return None
    sums = rows.group_by("unit", maintain_order=True).agg(pl.col("cost", "value").sum())
    return measure.cost_per_success(sums["cost"].to_numpy(), sums["value"].to_numpy(), intervals)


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
