"""What an analysis finds. Figures are in the score's own units."""

import datetime
from typing import Literal

from optstop_engine.measure import Agreement, Classification, Estimate, Method, Reliability
from optstop_engine.measure.means import Figures
from optstop_engine.measure.paired import Test

Key = dict[str, str]
"""`model`, with `task`, `judge` and `baseline` where the results have them."""


class Part(Estimate):
    """A figure on some of the items."""

    name: str
    items: int


class Group(Estimate):
    key: Key
    decision: Literal["MAX_SAMPLE"] = "MAX_SAMPLE"
    trials: int
    items: int
    units: int
    failed: int
    abstained: int
    scored_only: float | None
    """The estimate without failed and abstained trials. Null if there are none, or no others."""


class Comparison(Estimate):
    baseline: str
    candidate: str
    task: str | None
    judge: str | None
    decision: Literal["MAX_SAMPLE"] = "MAX_SAMPLE"
    units: int
    items: int
    ahead: int
    """Items on which the candidate scores higher."""
    behind: int
    test: Test
    p_value: float
    """Two-sided and unadjusted."""
    holm_p: float
    """Adjusted for all the comparisons of this analysis."""
    scored_only: float | None
    """The difference on items where neither side failed or abstained. Null if that is all or none."""
    slices: list[Part]


class Stability(Figures):
    items: int
    """Those with several trials."""
    changing: Estimate
    """The share of them whose score is not the same every time."""
    epoch_means: list[float]
    """Over the items that have each of these epochs. Empty when trials carry no order."""
    spread: float | None
    """The standard deviation of those means."""


class Details(Figures):
    key: Key
    slices: list[Part]
    classification: Classification | None
    calibration: Reliability | None
    pass_at_k: dict[int, Estimate]
    stability: Stability | None


class PositionBias(Figures):
    key: Key
    first_preferred: float | None
    """Of verdicts that name a side, the share for the side shown first."""
    advantage: Estimate | None
    """What being shown first adds to a verdict, on its -1..1 scale. Null if only one order was shown."""
    both_orders: int
    """Items judged in both orders."""
    flipped: Estimate | None
    """The share of those whose verdict changes with the order."""
    reversed: float | None
    """The share that goes from one side's win to the other's."""


class JudgeAgreement(Agreement):
    judge: str
    reference: str
    task: str | None


class SelfJudging(Figures):
    judge: str
    model: str


class Split(Figures):
    """A group's score on items that it may have been trained on, against the others."""

    key: Key
    by: Literal["date", "visibility"]
    cutoff: datetime.date | None = None
    exposed_items: int
    """No newer than the cut-off, or public."""
    other_items: int
    exposed: Estimate | None
    other: Estimate | None
    gap: Estimate | None


class Duplicates(Figures):
    items: int
    """Those that repeat an earlier item's content."""
    examples: list[list[str]]


class Descriptive(Figures):
    """Each part is filled in where the columns allow."""

    groups: list[Details]
    slice_coverage: dict[str, int] | None
    position_bias: list[PositionBias]
    agreement: list[JudgeAgreement]
    self_judging: list[SelfJudging]
    leakage: list[Split]
    duplicates: Duplicates | None
    warnings: list[str]
    """What in these figures should make a reader doubt the scores."""


class Savings(Figures):
    commands: list[str]
    """They write the plan and replay it."""
    scope: str | None = None
    orderings: int = 0
    planned_trials: int | None = None
    mean_trials: float | None = None
    saved: float | None = None
    """Null if it was not replayed."""
    delta: float | None = None
    min_effect: float | None = None
    why_not: str | None = None


class Analysis(Figures):
    label: Literal["EXPLORATORY"] = "EXPLORATORY"
    formal: Literal[False] = False
    sources: list[str]
    trials: int
    confidence: float
    method: Method
    seed: int
    higher_is_better: bool
    groups: list[Group]
    comparisons: list[Comparison]
    descriptive: Descriptive
    savings: Savings | None
    notes: list[str]
