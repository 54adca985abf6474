"""Plain means of every result that was handed in, used or not. They describe, and decide nothing."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtri

from optstop_engine.arrays import Floats, Ints
from optstop_engine.measure.leaderboard import places
from optstop_engine.space import TrialSpace
from optstop_engine.window import Status, Window


class HandedIn(BaseModel):
    """A group's mean score, or a comparison's mean difference, over all its scored items."""

    model: str
    baseline: str | None = None
    setting: tuple[str, ...] = ()
    """The comparison's task, or the values of the group's other columns."""
    notation: Literal["plain", "percent"] = "plain"
    items: int = 0
    estimate: float = 0.0
    """The mean, in the score's own units. For a comparison it is candidate minus baseline."""
    task: str | None = None
    """The task, where the figure is that of one task in a pooled comparison."""
    harm: bool = False
    """The candidate is clearly worse on this task, allowing for the number of tasks."""
    rank: int | None = None
    """A model's place in a `best` experiment whose results were all handed in."""
    rank_low: int | None = None
    rank_high: int | None = None
    """The ranges from `rank_low` hold all the true ranks at once, at 95%."""


def handed_in(window: Window) -> list[HandedIn]:
    """Return the figures, with any that shows harm first."""
    design, family = window.design, window.design.plan.family
    found: dict[tuple[str, str | None, tuple[str, ...]], HandedIn] = {}
    by_task: list[HandedIn] = []

    def add(values: Floats, subject: HandedIn, weights: Floats | None = None) -> None:
        if (scored := ~np.isnan(values)).any():
            subject.items = int(scored.sum())
            subject.estimate = float(
                np.average(values[scored], weights=None if weights is None else weights[scored])
            )
            found.setdefault((subject.model, subject.baseline, subject.setting), subject)

    for pair, comparison in zip(family.comparisons if family else (), design.comparisons, strict=True):
        if pair.guardrail and pair.guardrail.rule.metric:
            continue
        assert family is not None
        reducer = "mean" if pair.guardrail else family.reducer
        means = [_item_means(window, arm, comparison.rows, reducer, family.epochs) for arm in comparison.arms]
        weights = comparison.weights if family.item_weights else None
        values = means[-1]
        if len(means) == 2:
            low, high = design.bounds[comparison.rows].T
            direction = np.where(design.higher_is_better[comparison.rows], 1, -1)
            values = (means[1] - means[0]) / (high - low) * direction * pair.scale
        setting = (pair.task,) if pair.task else ()
        subject = HandedIn(
            model=pair.candidate, baseline=pair.baseline, setting=setting, notation=pair.notation
        )
        if pair.baseline is not None and not pair.guardrail:
            by_task += _by_task(design, comparison.rows, subject, values, weights, pair.scale, family.alpha)
        add(values, subject, weights)
    ranked = (
        family and family.selects and not (family.reduces or family.item_weights)
    )  # ranks are of plain means
    for model, place in places(window).items() if ranked else ():
        if whole := found.get((model, None, ())):
            whole.rank, whole.rank_low, whole.rank_high = place
    for group in design.groups:
        key = group.rule.key
        others = tuple(value for column, value in key.items() if column != "model")
        subject = HandedIn(model=key["model"], setting=others, notation=group.rule.method.score.notation)
        add(_item_means(window, group.arm, group.rows), subject)
    return sorted([*found.values(), *by_task], key=lambda each: not each.harm)


def _by_task(
    design: TrialSpace,
    rows: Ints,
    subject: HandedIn,
    differences: Floats,
    weights: Floats | None,
    scale: float,
    alpha: float,
) -> Iterator[HandedIn]:
    """A pooled comparison may stop before it has seen enough of a task to notice a fall there."""
    codes, weights = np.unique(design.task_of[rows]), np.ones(len(rows)) if weights is None else weights
    for code in codes if len(codes) > 1 else ():
        scored = (design.task_of[rows] == code) & ~np.isnan(differences)
        if scored.any():
            units = np.bincount(design.cluster_of[rows][scored], (differences * weights)[scored] / scale)
            yield HandedIn(
                **subject.model_dump(include={"model", "baseline", "setting", "notation"}),
                items=scored.sum(),
                estimate=np.average(differences[scored], weights=weights[scored]),
                task=design.tasks[code],
                harm=units.sum() < ndtri(alpha / len(codes)) * np.sqrt(units @ units),
            )


def _item_means(window: Window, arm: int, rows: Ints, reducer: str = "mean", epochs: int = 1) -> Floats:
    """Return each item's mean over its scored trials, or NaN if it has none. A reducer needs all of its `epochs`."""
    scored = window.status[0, arm, rows] == Status.OK
    if reducer != "mean":
        scores = np.where(scored, window.score[0, arm, rows], np.nan)[:, :epochs]
        return np.asarray((np.min if reducer == "all" else np.max)(scores, axis=(1, 2)))
    with np.errstate(invalid="ignore"):
        return np.asarray((window.score[0, arm, rows] * scored).sum(axis=(1, 2)) / scored.sum(axis=(1, 2)))
