"""Plain means of every result that was handed in, used or not. They describe, and decide nothing."""

import numpy as np
from pydantic import BaseModel, computed_field

from optstop_engine.arrays import Floats, Ints
from optstop_engine.window import Status, Window


class HandedIn(BaseModel):
    """This is a group's mean score, or a comparison's mean difference, over all its scored items."""

    name: str
    items: int
    estimate: float
    """This is in the score's own units. For a comparison it is candidate minus baseline."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        return (
            f"Over all {self.items:,} scored items that were handed in, {self.name} is {self.estimate:.3g}."
        )


def handed_in(window: Window) -> list[HandedIn]:
    design, found = window.design, []
    family = design.plan.family
    for pair, comparison in zip(family.comparisons if family else (), design.comparisons, strict=True):
        if pair.guardrail and pair.guardrail.rule.metric:
            continue
        means = [_item_means(window, arm, comparison.rows) for arm in comparison.arms]
        values, name = means[-1], f"the mean score of {pair.candidate}"
        if pair.baseline is not None:
            name = f"{pair.candidate} minus {pair.baseline}"
        if len(means) == 2:
            low, high = design.bounds[comparison.rows].T
            direction = np.where(design.higher_is_better[comparison.rows], 1, -1)
            values = (means[1] - means[0]) / (high - low) * direction * pair.scale
        found.append((name + (f" on {pair.task}" if pair.task else ""), values))
    for group in design.groups:
        name = " / ".join([group.rule.key["model"], *(v for k, v in group.rule.key.items() if k != "model")])
        found.append((f"the mean score of {name}", _item_means(window, group.arm, group.rows)))
    return [
        HandedIn(name=name, items=len(scored), estimate=scored.mean())
        for name, values in dict(found).items()
        if len(scored := values[~np.isnan(values)])
    ]


def _item_means(window: Window, arm: int, rows: Ints) -> Floats:
    """Return each item's mean over its scored trials, or NaN if it has none."""
    scored = window.status[0, arm, rows] == Status.OK
    with np.errstate(invalid="ignore"):
        return np.asarray((window.score[0, arm, rows] * scored).sum(axis=(1, 2)) / scored.sum(axis=(1, 2)))
