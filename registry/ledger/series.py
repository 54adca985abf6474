"""How a series shows in the log, and what its status holds.

A series is registered like an experiment, and takes no results. Its entry and those of its runs carry a tag that
commits to its error rule, so that the log alone gives each run's number.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from plans import Refused, ResolvedPlan, canonical
from plans.series import ErrorRule, ResolvedSeries
from plans.tabular import Tabular
from registry.ledger.contradictions import Contradiction
from registry.ledger.documents import Incident
from registry.ledger.log import tag
from registry.wording.results import WordedResult

TAG_PREFIX = "series-"
LABEL = "series"
"""The label of a series' own registration in the index."""

GateOutcome = Literal["pass", "regressed", "undecided", "unapproved"]


def series_tag(series: ResolvedSeries, *, amended: bool = False) -> str:
    """An amended run has a tag apart, since it keeps its predecessor's number."""
    terms = canonical([series.name, series.error, series.alpha, series.alias]).decode()
    return f"{TAG_PREFIX}{tag(terms)}{'+' * amended}"


def tags_of(plan: ResolvedPlan) -> tuple[str, ...]:
    return (series_tag(plan.series, amended=plan.amends is not None),) if plan.series else ()


def is_series(plan: ResolvedPlan) -> bool:
    return plan.series is not None and plan.series.run is None


def is_run(plan: ResolvedPlan) -> bool:
    return plan.series is not None and plan.series.run is not None


def baseline_of(plan: ResolvedPlan) -> str | None:
    """Return the release that a run is held against."""
    return plan.release_of(plan.family.baseline) if plan.family and plan.family.baseline else None


def require_experiment(plan: ResolvedPlan) -> None:
    if is_series(plan):
        raise Refused(
            f"{plan.experiment} is a series, and only its runs have trials. Start one with `lookseal series run`.",
            code="series",
        )


class _Described(BaseModel):
    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)


class SeriesRun(_Described):
    experiment: str
    number: int
    candidate: str
    baseline: str | None
    registered: str
    alpha: float
    outcome: GateOutcome
    promoted: bool
    rolled_back: bool = False
    """It was promoted, and an incident undid that."""
    result: WordedResult
    change_from_first: float | None = None
    """The main claim's change from the series' first baseline: its own and those of the promotions before it."""
    blockers: list[str] = []
    """What stands against its pass, and no further signature would mend."""
    contradictions: list[Contradiction] = []
    incidents: list[Incident] = []
    """The failures that were logged against the run after it passed."""
    rejected_by: list[str] = []
    """The approvers who rejected its pass."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def estimate(self) -> float | None:
        """The main claim's figure: the candidate minus the baseline, or its own score against a limit."""
        return self.result.comparisons[0].estimate


class SeriesStatus(_Described, Tabular):
    """Every try of a series, oldest first."""

    series: str
    error: ErrorRule
    alpha: float
    baseline: str | None
    """The next run is held against this model. A threshold has none."""
    baseline_release: str | None
    first_baseline: str | None = None
    baseline_pinned: bool = False
    """A file of the baseline's results stands for all the runs against it."""
    alias: str
    follows_nothing: bool = False
    """It follows an alias that does not exist yet."""
    registered: str
    closed: bool
    next_alpha: float
    runs: list[SeriesRun]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passes(self) -> int:
        """The number of formal runs that showed their claim, approved or not."""
        return sum(run.result.formal and run.outcome in ("pass", "unapproved") for run in self.runs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def false_passes_by_chance(self) -> float:
        """At most this many passes would be expected by now if no candidate deserved one."""
        return sum(run.alpha for run in self.runs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def guarantee(self) -> str:
        rate = f"{100 * self.alpha:.3g}%"
        if self.error == "online_fdr":
            return f"On average, at most {rate} of the passes are false, however long the series goes on."
        each_run = f"A candidate that should not pass has at most a {rate} chance of passing, in each run."
        if not (expected := self.false_passes_by_chance):
            return each_run
        return f"{each_run} Chance alone would be expected to give up to {expected:.2g} false passes by now."
