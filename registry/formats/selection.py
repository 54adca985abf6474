"""A look stores this of a plan with `question: best`."""

from collections.abc import Sequence

from registry.formats.stored import Stored


class RankedModelV2(Stored):
    model: str
    estimate: float | None
    trials: int
    units: int
    status: str
    highest_place: int
    lowest_place: int
    missing: float


class SelectionV2(Stored):
    best: str | None
    decision: str
    baseline: str | None
    margin: float
    estimand: str
    task_weights: str
    confidence: float
    higher_is_better: bool
    notation: str
    units: int
    max_units: int
    ranking: Sequence[RankedModelV2]


class SelectionV3(SelectionV2):
    unchanging: list[str]
    known: list[str]
    known_gain: float | None
