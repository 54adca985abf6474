"""The figures of an analysis, in the score's own units.

An estimate is of the scored trials, and its interval holds however the other trials would have come out.
"""

import datetime
from typing import Literal

from pydantic import Field

from optstop_engine.measure import Agreement, Amount, Classification, Estimate, Method, Reliability
from optstop_engine.measure.means import Figures
from optstop_engine.measure.paired import Test
from plans.tabular import Tabular
from registry.wording.phrases import Notation

Key = dict[str, str]
"""A key has `model`, with `task`, `judge` and `baseline` where the results have them."""
End = Literal["MAX_SAMPLE", "INVALID"]
"""Nothing is concluded from a figure that is INVALID: too many of its trials failed or abstained."""


class Noted(Figures):
    notation: Notation = "plain"
    """Screens write scores from 0 to 1 as percentages, and their differences in points."""


class Part(Estimate):
    """A figure on some of the items."""

    name: str
    items: int


class Ranked(Noted, Estimate):
    """A score with its place among those of the same task, judge and baseline."""

    rank: int | None = None
    """1 for the best, on the items that the models share. Null if it is INVALID, or shares no item."""
    rank_low: int | None = None
    rank_high: int | None = None
    """The ranges from `rank_low` hold all the true ranks at once, with the analysis's confidence."""
    shared: Part | None = None
    """The score that was ranked, where that leaves out some of this model's items."""


class Group(Ranked):
    key: Key
    decision: End
    trials: int
    items: int
    units: int
    failed: int
    abstained: int
    retried: int
    missing_share: float
    """The share of the trials that has no score."""
    causes: dict[str, int]
    """The trials without a score are counted here by the cause that their rows give."""
    scored_only: float | None
    """The estimate without failed and abstained trials. It is null if there are none, or no others."""
    higher_is_better: bool


class Overall(Ranked):
    """A model's estimate across tasks is over items, so a task counts by its size."""

    key: Key
    decision: End
    over_tasks: Estimate
    """In this figure every task counts alike."""
    tasks: int
    items: int
    missing_share: float
    rescaled: bool
    """The tasks differ in scale or direction, so each was scaled from 0 for its worst score to 1 for its best."""
    higher_is_better: bool


class Comparison(Noted, Estimate):
    baseline: str
    candidate: str
    task: str | None
    judge: str | None
    decision: End
    higher_is_better: bool
    missing_share: float
    """The share of the trials on the shared items that has no score."""
    units: int
    items: int
    ahead: int
    """The candidate scores higher on this many items."""
    behind: int
    test: Test
    p_value: float
    """It is two-sided and unadjusted, and reads trials without a score against the difference."""
    holm_p: float
    """It is adjusted for all the comparisons of this analysis."""
    scored_only: float | None
    """The difference on items where neither side failed or abstained. It is null if that is all or none."""
    slices: list[Part]
    harm: bool = False
    """Whether the candidate is worse, by its interval and by `holm_p`."""
    macro_f1: Estimate | None = None
    """The difference in macro-F1, on the items that both scored."""


class Stability(Figures):
    items: int
    """The items that have several scored trials."""
    changing: Estimate
    """The share of them that does not get the same score every time."""
    epoch_means: list[float]
    """They are over the items that have each of these epochs, and are empty when trials carry no order."""
    spread: float | None
    """Those means have this standard deviation."""


class Details(Noted):
    key: Key
    slices: list[Part]
    classification: Classification | None
    calibration: Reliability | None
    pass_at_k: dict[int, Estimate]
    pass_all_k: dict[int, Estimate]
    """pass^k: the chance that all of k trials succeed."""
    percentiles: dict[str, dict[int, Amount]]
    """The 50th, 90th, 95th and 99th of a trial's `seconds`, `cost`, `input_tokens` and `output_tokens`."""
    cost_per_success: Amount | None
    stability: Stability | None


class PositionBias(Figures):
    key: Key
    first_preferred: float | None
    """Of the verdicts that name a side, the share for the side shown first."""
    advantage: Estimate | None
    """Being shown first adds this to a verdict, on its -1..1 scale. It is null if only one order was shown."""
    both_orders: int
    """The items that were judged in both orders."""
    flipped: Estimate | None
    """For this share of those, the verdict changes with the order."""
    reversed: float | None
    """The share that goes from one side's win to the other's."""


class JudgeAgreement(Agreement):
    judge: str
    reference: str
    task: str | None


class Corrected(Noted, Estimate):
    """What the reference would say of all the items. It holds only if the labelled ones were a random sample."""

    model: str
    baseline: str | None
    """Where this is set, the figures are the model's less the baseline's, or the mean verdict."""
    task: str | None
    judge: str | None
    judged: float
    """The same figure by the judge's scores alone."""
    items: int
    labelled: int


class SelfJudging(Figures):
    judge: str
    model: str


class Split(Noted):
    """A split sets a group's score on items that it may have been trained on against the others."""

    key: Key
    by: Literal["date", "visibility"]
    cutoff: datetime.date | None = None
    exposed_items: int
    """The items that are no newer than the cut-off, or are public."""
    other_items: int
    exposed: Estimate | None
    other: Estimate | None
    gap: Estimate | None


class Duplicates(Figures):
    items: int
    """The items that repeat an earlier item's content."""
    examples: list[list[str]]


class Descriptive(Figures):
    """Each part is filled in where the columns allow."""

    groups: list[Details]
    slice_coverage: dict[str, int] | None
    position_bias: list[PositionBias]
    agreement: list[JudgeAgreement]
    corrected: list[Corrected] = Field(default_factory=list)
    self_judging: list[SelfJudging]
    leakage: list[Split]
    duplicates: Duplicates | None
    warnings: list[str]
    """Each warning names a figure that should make a reader doubt the scores."""


class Savings(Figures):
    commands: list[str]
    """They write the plan and replay it."""
    scope: str | None = None
    orderings: int = 0
    planned_trials: int | None = None
    mean_trials: float | None = None
    saved: float | None = None
    """The share of the plan's trials that was not needed. It is null without a replay."""
    delta: float | None = None
    min_effect: float | None = None
    why_not: str | None = None


class Analysis(Figures, Tabular):
    """The scores, paired differences and descriptive checks of finished results. It decides nothing."""

    label: Literal["EXPLORATORY"] = "EXPLORATORY"
    formal: Literal[False] = False
    sources: list[str]
    trials: int
    confidence: float
    method: Method
    item_weights: str | None = None
    """The column by which items count in every score."""
    seed: int
    higher_is_better: bool
    """False only if lower is better on every task. Each group and comparison gives its own direction."""
    groups: list[Group]
    overall: list[Overall]
    """Scores across tasks, in one ranking for each judge and baseline. The best comes first."""
    comparisons: list[Comparison]
    """With several tasks, those that show harm come first, and then the least favourable."""
    descriptive: Descriptive
    savings: Savings | None
    notes: list[str]
