"""A comparison's decision and figures."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from optstop_engine.compare.questions import QUESTIONS, Question
from optstop_engine.decision import ComparisonDecision, Conclusion
from plans.family import Estimand, KnownScore
from plans.guardrail import Metric

_LAGGING = 0.2
"""A task lags when it falls short by this share of its interval's width, which is about a standard error."""


class _Figures(BaseModel):
    model_config = ConfigDict(
        defer_build=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class TaskFigures(_Figures):
    """The figures of one task of a pooled comparison, on its scale. No decision rests on them."""

    task: str
    units: int
    baseline_score: float | None = None
    candidate_score: float | None = None
    estimate: float | None = None
    low: float
    high: float
    harm: bool
    """The interval, which allows for the number of tasks, shows the candidate worse or past the limit."""


class ComparisonResult(_Figures):
    """Figures are in the score's own units: candidate minus baseline or, against a threshold, the model's score."""

    baseline: str | None
    candidate: str
    task: str | None = None
    question: str
    estimand: Estimand = "population"
    task_weights: Literal["items", "equal", "stated"] = "items"
    item_weights: str | None = None
    reducer: Literal["mean", "all", "any"] = "mean"
    epochs: int = 1
    """The epochs of an item that `reducer` takes."""
    guardrail: str | None = None
    """A guardrail has this name, and a main claim has none."""
    metric: Metric | None = None
    max_ratio: float | None = None
    """Where this is set, the figures are the candidate's mean less this many times the baseline's."""
    percentile: float | None = None
    label: str | None = None
    """The class whose recall, precision or F1 the figures are."""
    ceiling: float | None = None
    threshold: float | None = None
    margin: float | None = None
    min_effect: float | None = None
    """The least effect that matters. It is None under a margin, and when the plan states none."""
    power: float | None = None
    """A futility stop drops a candidate that is as good as planned with about one less this chance."""
    higher_is_better: bool = True
    notation: Literal["plain", "percent"] = "plain"
    """Scores from 0 to 1 are written as percentages, and their differences in points."""
    decision: ComparisonDecision = "CONTINUE"
    conclusion: Conclusion = "undecided"
    """The claim was shown, or its opposite was, or neither."""
    units: int = 0
    max_units: int
    estimate: float | None = None
    """The mean of the scored trials. The interval allows for any outcome of the others."""
    low: float | None = None
    high: float | None = None
    """None also where the trials are too few to put any bound on a percentile or a cost."""
    confidence: float
    """All of the family's intervals hold with this chance, wherever each stops."""
    baseline_score: float | None = None
    candidate_score: float | None = None
    """Each model has this mean score on the units used. For verdicts it is the share won, with half of each tie."""
    adjusted_estimate: float | None = None
    """At a terminal decision this is the estimate less the bias that stopping gives it."""
    adjusted_p: float | None = None
    """The p-value for all looks, comparisons and generations. It is at most alpha just when efficacy is shown."""
    statistic: float | None = None
    """Efficacy needs this at or over `efficacy_bound`, and futility at or under `futility_bound`."""
    efficacy_bound: float | None = None
    futility_bound: float | None = None
    withheld: bool = False
    """Too much was missing, or the display order was unbalanced, so this look could conclude nothing."""
    ruled_out: bool = False
    """The trials ended because another of the candidate's claims was shown to be false."""
    refuted: bool = False
    """The claim was shown on its own units and then taken back, because all of the used trials contradict it."""
    used_units: int | None = None
    used_estimate: float | None = None
    """The estimate that refuted the claim, on `used_units` units."""
    used_ratio: float | None = None
    """With a `max_ratio`, the candidate's mean over the baseline's on those units."""
    winner: str | None = Field(None, alias="better")
    """The model that was shown to be better. Its JSON key is a word that exploratory output may use too."""
    promotable: bool = False
    """The candidate was shown to be what the question asked, and so was each of its guardrails."""
    missing: dict[str, float] = {}
    """Each model that lacks any scores lacks this share of them."""
    retried: dict[str, float] = {}
    """The share of each model's trials that was scored only on a later attempt."""
    unchanging: list[str] = []
    """The models that repeated items and never changed a score, so that their epochs may be copies."""
    known: list[KnownScore] = []
    """The kinds of score, fixed before the trials, that adjusted the estimate but not each model's own score."""
    plain_units: int | None = None
    """The units that would be as precise without them."""
    tasks: list[TaskFigures] = []
    """A comparison that pools several tasks has the figures of each."""

    @model_validator(mode="after")
    def _with_conclusion(self) -> Self:
        """Release 0.1.0 stored no conclusion, so it is read from the decision and the interval."""
        if self.conclusion == "undecided" and self.decision != "CONTINUE":
            if self.decision == "STOP_EFFICACY":
                self.conclusion = "shown"
            elif self._question.has_opposite and self._beyond(self.nulls):
                self.conclusion = "opposite"
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def harm(self) -> bool:
        """The interval shows that the candidate is worse than the baseline, or past its limit."""
        return self._beyond([self.threshold or 0.0])

    @property
    def nulls(self) -> list[float]:
        """The claim has its edges here, in the score's own units."""
        return self._question.nulls(self.margin or self.threshold or 0.0, self.higher_is_better)

    @property
    def lagging_task(self) -> TaskFigures | None:
        """A pooled claim can be shown before any task shows harm. This task then leans furthest the wrong way."""

        def lag(task: TaskFigures) -> float:
            shortfall = (self.threshold or 0.0) - task.estimate if task.estimate is not None else 0.0
            return shortfall * (1 if self.higher_is_better else -1) / max(task.high - task.low, 1e-12)

        if self.conclusion != "shown" or not self.tasks or any(each.harm for each in self.tasks):
            return None
        furthest = max(self.tasks, key=lag)
        # After a quick stop one loss is little, unless the task is also plainly apart from the pool.
        apart = self.estimate is not None and not furthest.low <= self.estimate <= furthest.high
        return furthest if lag(furthest) > (1e-9 if apart else _LAGGING) else None

    @property
    def _question(self) -> type[Question]:
        return QUESTIONS[self.question]

    def _beyond(self, edges: list[float]) -> bool:
        """Tell whether the interval lies wholly on the bad side of one edge, or outside of two."""
        if self.low is None or self.withheld:
            return False
        under, over = self.high is not None and self.high < min(edges) - 1e-12, self.low > max(edges) + 1e-12
        return under or over if len(edges) > 1 else under if self.higher_is_better else over
