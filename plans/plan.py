"""A plan as its author writes it, and the resolved form that is hashed and stored."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from plans.collection import Dataset, Judge, Model, Prompt, Scorer
from plans.document import Document, Name
from plans.family import Family, ResolvedFamily
from plans.governance import Author, Failures, Signoff
from plans.methods import Methods, newest
from plans.people import People, check_people
from plans.precision import Precision, ResolvedPrecision
from plans.score import Score
from plans.series import PLACEHOLDER, ResolvedSeries, Series, check_series

ResolvedFormat = Literal[
    "lookseal.resolved-plan/v1", "lookseal.resolved-plan/v2", "lookseal.resolved-plan/v3"
]
RESOLVED_FORMATS: tuple[ResolvedFormat, ...] = get_args(ResolvedFormat)


class PlanFields(Document):
    """The fields that resolving leaves as they are."""

    experiment: Name
    """The name that commands use. A registry holds one plan under each name."""
    amends: Name | None = None
    """The experiment that this one replaces, keeping its order and its receipts. `lookseal amend` sets it."""
    description: str | None = Field(None, max_length=10_000)
    """What the experiment is for."""
    author: Author | None = None
    """Who wrote the plan."""
    models: dict[Name, Model] = Field(min_length=1, max_length=200)
    """A list of names, or a mapping from name to release, endpoint and settings."""
    epochs: int = Field(1, ge=1, le=1000)
    """The most times that a model is tried on one item."""
    shuffle_epochs: bool = True
    """Take each item's epochs in a random order, in case a file sorted them. Set false to import epoch by epoch."""
    exploratory: bool = False
    """An exploratory plan always registers, and is never formal."""
    score: Score = Field(default_factory=Score)
    """The scale of every task that task_scores does not name."""
    task_scores: dict[Name, Score] = Field(default_factory=dict)
    """The scales of single tasks."""
    failures: Failures = Field(default_factory=Failures)
    """The rules for retries, censoring and the caps on missing data."""
    signoff: Signoff | None = None
    """The people who must approve the result. By default any approver of the registry may, and `none` needs nobody."""
    dataset: Dataset = Field(default_factory=Dataset)
    """Where the items came from."""
    prompt: Prompt = Field(default_factory=Prompt)
    """The wording that models are given."""
    scorer: Scorer = Field(default_factory=Scorer)
    """How `lookseal run` scores a response."""
    task_prompts: dict[Name, Prompt] = Field(default_factory=dict)
    """The prompts of single tasks."""
    task_scorers: dict[Name, Scorer] = Field(default_factory=dict)
    """The scorers of single tasks."""
    judge: Judge | None = None
    """The judge's release and rubric. Receipts from another judge do not count."""
    people: People | None = Field(None, exclude_if=lambda people: people is None)
    """People give the scores that count. The plan's judge or scorer, if any, then only saves them work."""
    seeds: tuple[int, ...] = ()
    """One generation seed for each epoch."""
    fixtures: dict[Name, str] = Field(default_factory=dict)
    """The names and digests of tool fixtures, or of anything else to pin."""

    def score_of(self, task: str) -> Score:
        return self.task_scores.get(task, self.score)

    def prompt_of(self, task: str) -> Prompt:
        return self.task_prompts.get(task, self.prompt)

    def scorer_of(self, task: str) -> Scorer:
        return self.task_scorers.get(task, self.scorer)

    def release_of(self, model: str) -> str:
        return self.models[model].release or model

    @field_validator("models", mode="before")
    @classmethod
    def _as_mapping(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            if not all(isinstance(name, str | int | float) for name in given):
                raise ValueError("write a list of names, or a mapping from name to settings")
            names = [str(name).strip() for name in given]
            if len(set(names)) < len(names):
                raise ValueError("a model is named twice")
            return {name: {} for name in names}
        if isinstance(given, dict):
            return {name: {} if model is None else model for name, model in given.items()}
        return given

    @field_validator("author", mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Plan(PlanFields):
    """A plan says what to measure or compare, and how sure to be. It has the fields of a plan's file.

    Example:
        Plan(experiment="b-vs-a", models=["a", "b"], family={"min_effect": 0.05})
    """

    format: Literal["lookseal.plan/v1"] = Field("lookseal.plan/v1", alias="schema")
    """The version of this format."""
    items: str = "items.csv"
    """The item file, beside the plan."""
    precision: Precision | None = None
    """Stop each group when its score is known well enough."""
    family: Family | None = None
    """Compare candidates with a baseline."""
    series: Series | None = None
    """A standing check, which `series run` applies to each new candidate."""

    @model_validator(mode="before")
    @classmethod
    def _bare_sections(cls, given: Any) -> Any:
        """`precision:` with nothing under it asks for the defaults."""
        if isinstance(given, dict) and given.get("precision", 0) is None and not given.get("family"):
            return given | {"precision": {}}
        return given

    @model_validator(mode="before")
    @classmethod
    def _series_without_models(cls, given: Any) -> Any:
        """A series that holds each candidate against a threshold has no baseline to name."""
        if isinstance(given, dict) and given.get("series") and not given.get("models"):
            return given | {"models": [PLACEHOLDER]}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.series is not None:
            check_series(self.series, self.models, self.family, self.exploratory)
        if self.precision is None and self.family is None:
            raise ValueError(
                "a plan needs precision, family or both. "
                "`family: {}` compares the models, and `precision: {}` measures them"
            )
        if any(score.kind == "verdict" for score in self.task_scores.values()) or (
            self.score.kind == "verdict" and self.task_scores
        ):
            raise ValueError("task_scores: verdicts cannot share a plan with other score kinds")
        if self.score.kind == "verdict" and self.family is None:
            raise ValueError("family: verdicts compare two models, so name a baseline and candidates")
        if self.seeds and len(self.seeds) != self.epochs:
            raise ValueError(f"seeds: give one for each of the {self.epochs} epochs")
        follows_another = self.amends or (self.series and self.series.run)
        if len(set(self.seeds)) < len(self.seeds) and not follows_another:
            raise ValueError("seeds: two epochs with one seed would be copies. Give each epoch its own")
        earlier_scores = {"reuse", "results", "results_digest", "proxy", "proxy_digest"}
        if self.judge and any(value for name, value in self.judge if name in earlier_scores):
            raise ValueError("judge: only a model's scores can be reused. Remove reuse, results and proxy")
        if self.people is not None:
            check_people(self)
        if self.family is not None:
            self._check_family(self.family)
        return self

    def _check_family(self, family: Family) -> None:
        for name in (family.baseline, *(family.candidates or ())):
            if name is not None and name not in self.models:
                raise ValueError(f"family: {name!r} is not among models ({', '.join(self.models)})")
        if self.series is None and len(self.models) < 2 and family.needs_baseline:
            raise ValueError("family: a comparison needs at least two models")
        if family.epochs > self.epochs:
            raise ValueError(f"family.epochs: {family.epochs} is above the plan's epochs. Raise epochs")


class ResolvedPlan(PlanFields):
    format: ResolvedFormat = Field(RESOLVED_FORMATS[-1], alias="schema")
    methods: Methods = Field(default_factory=newest)
    item_root: str
    item_count: int
    withheld: dict[str, str] = Field(default_factory=dict)
    """In the public form, the digest of each private field and of the items with their text."""
    precision: ResolvedPrecision | None
    family: ResolvedFamily | None
    series: ResolvedSeries | None = Field(None, exclude_if=lambda series: series is None)

    @property
    def format_version(self) -> int:
        """The experiment's looks and its seal are stored in this format too."""
        return RESOLVED_FORMATS.index(self.format) + 1
