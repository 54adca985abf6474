"""What the reference's labels would say of all the items, from a judge's scores and some of those labels."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from optstop_engine.measure import Intervals
from optstop_engine.measure.corrected import corrected_mean
from optstop_engine.measure.means import Bounds
from registry.analysis.bounds import columns, units_of
from registry.analysis.results import Comparison, Corrected
from registry.analysis.trials import OK, Cohort, Trials

LEAST_LABELS = 10


def corrected(
    trials: Trials, reference: Trials, comparisons: Sequence[Comparison], intervals: Intervals
) -> list[Corrected]:
    """Correct each group's score and each paired difference that has enough labelled items."""
    given = (
        reference.rows.filter(OK)
        .group_by("task", "baseline", "model", "item")
        .agg(label=pl.col("score").mean())
    )
    by_arm = given.partition_by("task", "baseline", "model", as_dict=True)
    # A reference without tasks stands for results that have just one.
    untasked = not given["task"].count() and trials.rows["task"].n_unique() == 1
    found, scored = [], {}
    for cohort in trials.cohorts:
        model, task, judge, baseline = (
            cohort.key.get(name) for name in ("model", "task", "judge", "baseline")
        )
        if (labels := by_arm.get((None if untasked else task, baseline, model))) is None:
            continue
        scale = cohort.scale if baseline else reference.scales[None if untasked else task]
        items, names = _items(trials, cohort, labels), {"model": model, "task": task, "judge": judge}
        names["notation"] = scale.notation if scale.notation == cohort.scale.notation else "plain"
        found.append(_corrected(items, (scale.min, scale.max), intervals, baseline=baseline, **names))
        if baseline is None:
            scored[model, task, judge] = items, scale.span, names["notation"]
    for each in comparisons:
        ours, theirs = (scored.get((name, each.task, each.judge)) for name in (each.candidate, each.baseline))
        if ours and theirs:
            paired = ours[0].join(theirs[0], on="number", maintain_order="left")
            paired = paired.with_columns(
                pl.col(name) - pl.col(f"{name}_right") for name in ("value", "label")
            )
            names = {
                "model": each.candidate,
                "baseline": each.baseline,
                "task": each.task,
                "judge": each.judge,
                "notation": ours[2],
            }
            found.append(_corrected(paired, (-ours[1], ours[1]), intervals, **names))
    if None in found:
        trials.note(
            f"A figure is corrected only if {LEAST_LABELS} of its items have a label, for both models of a pair. "
            f"Figures with fewer: {found.count(None):,}."
        )
    return list(filter(None, found))


def _items(trials: Trials, cohort: Cohort, labels: pl.DataFrame) -> pl.DataFrame:
    """An item that the judge left unscored stays in, at the judge's mean, since people could still rate it."""
    items = cohort.items.with_columns(pl.col("value").fill_null(strategy="mean").fill_null(0))
    items = items.with_columns(item=trials.items["item"].gather(items["number"]))
    return items.join(labels.select("item", "label"), on="item", how="left", maintain_order="left")


def _corrected(items: pl.DataFrame, bounds: Bounds, intervals: Intervals, **names: Any) -> Corrected | None:
    if (count := items["label"].count()) < LEAST_LABELS:
        return None
    (judged, units), labels = columns(items), columns(items, "label")[0]
    weights = items["weight"].to_numpy() if "weight" in items else None
    return Corrected(
        **dict(corrected_mean(judged, labels, units, bounds, intervals, weights)),
        **names,
        items=len(items),
        labelled=count,
        judged=units_of(items, "value").mean,
    )
