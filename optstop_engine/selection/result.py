"""The named model, if there is one, and the ranking of them all."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, computed_field

from optstop_engine.decision import ComparisonDecision
from plans.family import Estimand, KnownScore


class _Figures(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True)


class RankedModel(_Figures):
    """One row of a ranking."""

    model: str
    estimate: float | None = None
    """Its mean score. For a dropped model it is the leader's, less their gap on the units that both ran."""
    trials: int = 0
    units: int = 0
    status: Literal["named", "remaining", "dropped"] = "remaining"
    """A dropped model was shown to be behind another. One that remains may still be the best."""
    highest_place: int = 1
    lowest_place: int
    """Its true place lies between these two, and each end errs with about the chance alpha. They narrow at the end."""
    missing: float = 0.0
    """The share of its trials without a score."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def settled(self) -> bool:
        """Its exact place was shown."""
        return self.highest_place == self.lowest_place


class Selection(_Figures):
    """The answer to `question: best`. Figures are in the score's own units."""

    best: str | None = None
    """The model that was shown to be within the margin of the best. It is None if none was."""
    decision: ComparisonDecision = "CONTINUE"
    baseline: str | None
    margin: float
    estimand: Estimand
    task_weights: Literal["items", "equal", "stated"]
    item_weights: str | None = None
    reducer: Literal["mean", "all", "any"] = "mean"
    epochs: int = 1
    """The epochs of an item that `reducer` takes."""
    confidence: float
    """A wrong model is named with at most the rest of this chance."""
    higher_is_better: bool
    notation: Literal["plain", "percent"]
    units: int = 0
    max_units: int
    unchanging: list[str] = []
    """The models that repeated items and never changed a score, so that their epochs may be copies."""
    known: list[KnownScore] = []
    """The kinds of score, fixed before the trials, that adjusted each pair's difference but no model's estimate."""
    known_gain: float | None = None
    """Without them, the first two models would need this many times the units to be compared as precisely."""
    ranking: list[RankedModel]
    """The named model comes first, and the others follow by their estimates."""

    def ended(self) -> Self:
        """Return the selection as it stands when its trials end early, with no model named that was not already."""
        return self.model_copy(update={"decision": "MAX_SAMPLE"}) if self.decision == "CONTINUE" else self
