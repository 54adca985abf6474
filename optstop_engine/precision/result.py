"""A group's decision and figures, in the score's own units."""

import math

from pydantic import BaseModel, ConfigDict, computed_field

from optstop_engine.decision import GroupDecision
from plans.precision import Estimand, Target

_SCOPES = {
    "benchmark": "on the planned items",
    "full_run": "of the full run",
    "population": "on new items like these",
}


class Figures(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Interval(Figures):
    estimate: float
    low: float
    high: float


class Shadow(Interval):
    """Where a group in shadow mode would have stopped."""

    decision: GroupDecision
    look: int
    trials: int


class GroupResult(Figures):
    key: dict[str, str]
    decision: GroupDecision
    trials: int
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    planned_trials: int
    items: int = 0
    """Items with at least one trial."""
    items_stopped: int = 0
    """Items that the item rule took out early."""
    credibility: float
    quantity: Target
    """What the figures are of: the mean score, or the most frequent category."""
    estimand: Estimand
    target_width: float
    """The width that stops the group: delta in the score's units, over the conservatism while scores are low."""
    intervals: dict[Estimand, Interval] | None = None
    """The mean score under each estimand. Null while the group is open."""
    entropy: Interval | None = None
    """With target mode: the categories' entropy, as a share of its maximum."""
    trials_needed: int | None = None
    """For an open group, the projected trials still to run."""
    width_reachable: bool | None = None
    """For an open group, whether the planned trials are projected to reach the target width."""
    shadow: Shadow | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        name = " / ".join(
            [self.key["model"], *(self.key[column] for column in sorted(self.key.keys() - {"model"}))]
        )
        if self.estimate is None or self.low is None or self.high is None:
            return f"{name}: no look yet; up to {self.planned_trials:,} trials are planned."
        places = 0 if self.quantity == "mode" else max(0, 1 - math.floor(math.log10(self.target_width)))
        estimate, low, high = (f"{value:.{places}f}" for value in (self.estimate, self.low, self.high))
        quantity = "most frequent score" if self.quantity == "mode" else "mean score"
        return (
            f"{name}: the {quantity} {_SCOPES[self.estimand]} is {estimate} "
            f"({100 * self.credibility:g}% interval {low} to {high}); {self._verdict()}{self._shadow()}."
        )

    def _verdict(self) -> str:
        used = f"{self.trials:,} of {self.planned_trials:,} trials"
        saved = f"{math.floor(100 * (1 - self.trials / self.planned_trials))}% saved"
        missed = f"the target width {self.target_width:.3g} was not reached"
        if self.quantity == "mode":  # its interval can be one category while the scores are too spread out
            missed = "no clear peak was found"
        if self.decision == "STOP_PRECISION":
            return f"precise enough after {used} ({saved})"
        if self.decision == "STOP_STABLE" and self.quantity == "mode":
            return f"{missed}, and the spread of scores had settled after {used} ({saved})"
        if self.decision == "STOP_STABLE":
            return f"{missed}, and more trials had stopped helping after {used} ({saved}), so add items"
        if self.decision == "MAX_SAMPLE" and self.trials < self.planned_trials:
            return f"{missed} in {used}, as {self.items_stopped:,} items stopped early, so lower item_delta"
        if self.decision == "MAX_SAMPLE":
            return (
                f"{missed} in {used}, so plan more {'items' if self.estimand == 'population' else 'trials'}"
            )
        if self.trials_needed is None:
            return f"still open after {used}"
        forecast = ", which may not reach the target width" if self.width_reachable is False else ""
        return f"still open after {used}, with about {self.trials_needed:,} more to run{forecast}"

    def _shadow(self) -> str:
        if self.shadow is None:
            return ""
        short = "" if self.shadow.decision == "STOP_PRECISION" else ", short of its target"
        return f"; outside shadow mode it would have ended after {self.shadow.trials:,} trials{short}"
