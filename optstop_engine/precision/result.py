"""A group's decision and figures are given in the score's own units."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from optstop_engine.decision import GroupDecision
from plans.precision import Estimand, Target


class FiniteFigures(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Interval(FiniteFigures):
    estimate: float
    low: float
    high: float


class Shadow(Interval):
    """A group in shadow mode would have stopped here."""

    decision: GroupDecision
    look: int
    trials: int


class GroupResult(FiniteFigures):
    """A group's decision, its estimate and its interval, in the score's own units."""

    key: dict[str, str]
    decision: GroupDecision
    trials: int
    estimate: float | None = None
    """The estimate is of the scored trials. The interval holds however the others would have come out."""
    low: float | None = None
    high: float | None = None
    planned_trials: int
    items: int = 0
    """The number of items with at least one trial."""
    items_stopped: int = 0
    """The item rule took this many items out early."""
    missing_share: float = 0.0
    """The share of the trials without a score."""
    retried_share: float = 0.0
    """The share of the trials that got a score only when tried again."""
    unchanging: bool = False
    """Items were repeated and no score ever changed, so the epochs may be copies."""
    compared: bool = False
    """The plan's family uses trials too, so the group's stop alone does not say what was saved."""
    notation: Literal["plain", "percent"] = "plain"
    """A mean score from 0 to 1 is written in percent."""
    credibility: float
    quantity: Target
    """The figures are of the mean score, or of the most frequent category."""
    estimand: Estimand
    target_width: float
    """The width that stops the group: delta in the score's units, over the conservatism while scores are low."""
    intervals: dict[Estimand, Interval] | None = None
    """The mean score under each estimand, once the group has ended with a score."""
    entropy: Interval | None = None
    """With target mode, this is the categories' entropy, as a share of its maximum."""
    trials_needed: int | None = None
    """An open group is projected to need this many more trials."""
    width_reachable: bool | None = None
    """For an open group, this says whether the planned trials are projected to reach the target width."""
    shadow: Shadow | None = None
