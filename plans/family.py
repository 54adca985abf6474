"""The family section of a plan, as written and as resolved."""

from typing import Literal

from pydantic import Field

from plans.document import Document, Name


class Family(Document):
    id: Name | None = None
    """The family's name. Default: the experiment's."""
    baseline: Name | None = None
    """The model to beat. Default: the first model."""
    candidates: tuple[Name, ...] | None = None
    """Default: every other model."""
    question: Literal["superiority", "two_sided", "non_inferiority", "equivalence"] = "superiority"
    """What each comparison tries to show."""
    alpha: float = Field(0.05, gt=0, lt=0.5)
    """The family-wise error rate."""
    epochs: int = Field(1, ge=1)
    """Epochs averaged into a unit."""
    generations: int = Field(1, ge=1, le=100)
    """Experiments that share this alpha equally."""
    display: Literal["registered", "both", "recorded"] = "registered"
    """For verdicts: only the registered display order counts, both averaged, or whichever was recorded."""


class ResolvedComparison(Document):
    baseline: str
    candidate: str
    task: str | None = None
    """The one task that it covers; None pools all items."""
    looks: tuple[int, ...]
    """Units at each look."""


class ResolvedFamily(Family):
    id: Name
    baseline: Name
    candidates: tuple[Name, ...]
    comparisons: tuple[ResolvedComparison, ...]
