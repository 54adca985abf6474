"""The precision section of a plan, as written and as resolved."""

from typing import Literal

from pydantic import Field

from plans.document import Document, Name
from plans.score import Score


class Precision(Document):
    group_by: tuple[Name, ...] = ("model", "task")
    """Item columns whose values form groups. Each model always has its own groups."""
    estimand: Literal["benchmark", "full_run", "population"] = "benchmark"
    """What the interval is for: the planned items, the finished run, or new items like these."""
    delta: float = Field(0.05, gt=0, lt=1)
    """Stop when the interval's full width, on the score scaled to 0..1, is under this."""
    credibility: float = Field(0.97, ge=0.5, lt=1)
    """The posterior probability inside the interval."""
    conservatism: float = Field(5, ge=1, le=1000)
    """The width is multiplied by this while the score is near zero."""


class ResolvedGroup(Document):
    key: dict[str, str]
    """`model`, and the value of each item column that the plan groups by."""
    score: Score
    looks: tuple[int, ...]
    """The length of the group's schedule, in trials, at each look. The last is items x epochs."""


class ResolvedPrecision(Precision):
    groups: tuple[ResolvedGroup, ...]
