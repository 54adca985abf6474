"""A comparison's decision and figures, and the sentence that states them."""

import math

from pydantic import BaseModel, ConfigDict, Field, computed_field

from optstop_engine.decision import ComparisonDecision
from plans.family import Question


class ComparisonResult(BaseModel):
    """Effects are candidate minus baseline, in the score's own units."""

    model_config = ConfigDict(
        defer_build=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    baseline: str
    candidate: str
    task: str | None = None
    question: Question
    margin: float | None = None
    """As a distance in the score's own units."""
    min_effect: float | None = None
    """As a distance in the score's own units; None under a margin."""
    higher_is_better: bool = True
    decision: ComparisonDecision = "CONTINUE"
    units: int = 0
    max_units: int
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    confidence: float
    """The chance that all of the family's intervals hold, wherever each stops."""
    adjusted_estimate: float | None = None
    """At a terminal decision: the estimate less the bias that stopping gives it."""
    adjusted_p: float | None = None
    """Adjusted for the looks, the family and its generations. At most alpha just when efficacy is shown."""
    statistic: float | None = None
    """Efficacy at or over `efficacy_bound`, else futility at or under `futility_bound`."""
    efficacy_bound: float | None = None
    futility_bound: float | None = None
    withheld: bool = False
    """Too much was missing, or the display order was unbalanced, so this look could not show efficacy."""
    winner: str | None = Field(None, alias="better")
    """The model that was shown to be better. Its JSON key is a word that exploratory output may use too."""
    promotable: bool = False
    """The candidate was shown to be what the question asked: better, non-inferior or equivalent."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        where = "" if self.task is None else f" on {self.task}"
        if self.estimate is None or self.low is None or self.high is None:
            return f"{self.candidate} against {self.baseline}{where}: no look has been taken yet."
        digits = min(8, max(0, 2 - math.floor(math.log10(max((self.high - self.low) / 2, 1e-8) * 3))))
        estimate, low, high = (f"{each:+z.{digits}f}" for each in (self.estimate, self.low, self.high))
        return (
            f"{self._finding(where)}: {self.candidate} minus {self.baseline} is {estimate} "
            f"({self.confidence * 100:.4g}% interval {low} to {high}"
            f"{'' if self.higher_is_better else '; lower is better'}) "
            f"after {self.units:,} of {self.max_units:,} units."
        )

    def _finding(self, where: str) -> str:
        candidate, baseline, margin = self.candidate, self.baseline, f"{self.margin or 0:.4g}"
        claim = {
            "superiority": f"better than {baseline}",
            "two_sided": f"different from {baseline}",
            "non_inferiority": f"at most {margin} worse than {baseline}",
            "equivalence": f"within {margin} of {baseline}",
        }[self.question] + where
        if self.decision == "STOP_EFFICACY":
            if self.winner is None:
                return f"{candidate} is {claim}"
            return f"{self.winner} is better than {baseline if self.promotable else candidate}{where}"
        held = " (the data are past the plan's caps, so efficacy was withheld)" if self.withheld else ""
        if self.decision == "CONTINUE":
            return f"It is still open whether {candidate} is {claim}{held}"
        if self.decision == "INVALID":
            return (
                f"Nothing is concluded about {candidate} and {baseline}{where}, because failures, "
                "abstentions or the display order are past the plan's caps"
            )
        ending = (
            "more units were unlikely to help" if self.decision == "STOP_FUTILITY" else "the units ran out"
        )
        caveat = "does not show the opposite" if self.margin else "does not show that they are equal"
        return f"{candidate} was not shown to be {claim}{held} and {ending}, which {caveat}"
