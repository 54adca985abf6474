"""What a look stores of each comparison, and of the trials behind them."""

from registry.formats.stored import Figures, Stored


class ComparisonV1(Stored):
    baseline: str
    candidate: str
    task: str | None
    question: str
    margin: float | None
    min_effect: float | None
    higher_is_better: bool
    decision: str
    units: int
    max_units: int
    estimate: float | None
    low: float | None
    high: float | None
    confidence: float
    adjusted_estimate: float | None
    adjusted_p: float | None
    statistic: float | None
    efficacy_bound: float | None
    futility_bound: float | None
    withheld: bool
    better: str | None
    promotable: bool


class FamilyStateV1(Stored):
    """The fields map to the rule's state by position."""

    decision: list[int]
    shown_at: list[int]
    statistic: Figures


class CountsV1(Stored):
    model: str
    baseline: str | None
    trials: int
    failed: int
    abstained: int
    censored: int


class ComparisonV2(ComparisonV1):
    pass


class FamilyStateV2(FamilyStateV1):
    pass


class CountsV2(CountsV1):
    pass
