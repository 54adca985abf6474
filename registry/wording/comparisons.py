"""A comparison in words."""

from typing import NamedTuple

from pydantic import ConfigDict, computed_field

from optstop_engine.compare import ComparisonResult, TaskFigures
from optstop_engine.decision import Conclusion
from registry.wording import metrics, phrases
from registry.wording.known import named
from registry.wording.phrases import by_model, joined, level

_TASKS_NAMED = 3


class _Words(NamedTuple):
    noun: str
    claim: str
    """What follows "the candidate is" when the claim is shown."""
    denial: str
    """What follows it when the opposite is shown."""
    planned: str = "a model as good as planned"
    """The candidate that the plan's power is for."""


_QUESTIONS = {
    "superiority": _Words("a gain", "better than {baseline}", "worse than {baseline}", "a gain of {effect}"),
    "two_sided": _Words("a difference", "different from {baseline}", "", "a difference of {effect}"),
    "non_inferiority": _Words(
        "no loss past the margin",
        "at most {margin} worse than {baseline}",
        "more than {margin} worse than {baseline}",
        "a model as good as {baseline}",
    ),
    "equivalence": _Words(
        "equivalence",
        "within {margin} of {baseline}",
        "more than {margin} away from {baseline}",
        "a model equal to {baseline}",
    ),
    "above": _Words(
        "a score inside the limit", "above {limit}", "below {limit}", "a model {effect} above it"
    ),
    "below": _Words(
        "a score inside the limit", "below {limit}", "above {limit}", "a model {effect} below it"
    ),
    "ratio": _Words(
        "a ratio", "under {ratio} times {baseline} in {metric}", "over {ratio} times {baseline} in {metric}"
    ),
}
_LIMITS = {
    "above": _Words("a figure inside the limit", "above {limit} in {metric}", "below {limit} in {metric}"),
    "below": _Words("a figure inside the limit", "below {limit} in {metric}", "above {limit} in {metric}"),
}
"""The words for a metric that is held against a number."""


class WordedComparison(ComparisonResult):
    """A comparison's decision and figures, with the sentences that state them."""

    model_config = ConfigDict(from_attributes=True)

    judge: str | None = None
    """The judge who gave the scores, if one did."""
    scored_alone: Conclusion | None = None
    """What the scored trials alone would have shown, where it ended undecided with some scores missing."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        """The finding, its size and its caveats."""
        if self.low is None:
            return f"{self.finding}."
        return joined(
            f"{self.finding}.", self.size, self.saving, self.ending, self.losses, *self.harms, self.lag
        )

    @property
    def outcome(self) -> str:
        """The one name of what it came to."""
        if self.conclusion == "opposite" or self.winner not in (None, self.candidate):
            return "Regressed"
        if self.conclusion == "shown":
            return "Shown"
        return "Undecided" if self.refuted else phrases.UNSHOWN[self.decision]

    @property
    def finding(self) -> str:
        """What was concluded and about what, without figures or a full stop."""
        candidate, claim = self.candidate, f"{self.claim}{self.about}"
        if self.low is None:
            return f"No look has been taken yet at whether {candidate} is {self.claim}"
        if self.winner not in (None, candidate):
            return f"{candidate} is worse than {self.winner}{self._where}{self.about}"
        if self.winner:
            return f"{candidate} is better than {self.baseline}{self._where}{self.about}"
        if self.conclusion == "shown":
            ceiling = f", counting each trial up to {self.ceiling:g}" if self.ceiling else ""
            return f"{candidate} is {claim}{ceiling}"
        if self.refuted:
            return f"The claim that {candidate} is {self.claim} is withheld, because later trials refute it"
        if self.conclusion == "opposite":
            return f"{candidate} is {self._opposite}{self.about}"
        if self.decision == "INVALID":
            return f"Nothing is concluded on whether {candidate} is {self.claim}, because {self._fault}"
        is_open = self.decision == "CONTINUE"
        if self.harm and self.baseline is not None and not self.metric:
            rest = "it is still open whether it is" if is_open else "it was not shown to be"
            return (
                f"{candidate} is worse than {self.baseline}{self._where}{self.about}, and {rest} {self.claim}"
            )
        if is_open:
            return f"It is still open whether {candidate} is {claim}"
        why = f", because {self._lacking}" if self.scored_alone == "shown" and self.lost_to_missing else ""
        return f"{candidate} was not shown to be {claim}{why}"

    @property
    def name(self) -> str:
        """Its label in a table or a chart."""
        if self.metric:
            return f"{self.metric_name[0].upper()}{self.metric_name[1:]} of {self.candidate}{self._where}"
        return self.candidate + (f" minus {self.baseline}" if self.baseline else "") + self._where

    @property
    def noun(self) -> str:
        return self._words.noun

    @property
    def claim(self) -> str:
        """The words that follow "the candidate is"."""
        return self._filled(self._words.claim) + self._where

    @property
    def about(self) -> str:
        """The words that follow a claim, with the space or the comma before them."""
        judge = None if self.metric else self.judge
        about = phrases.about(self.estimand, self.task_weights, judge)
        return (
            (", " if self.task else " ")
            + about
            + metrics.scoring(self.reducer, self.epochs, self.item_weights)
        )

    @property
    def metric_name(self) -> str:
        return metrics.name(self)

    @property
    def effect(self) -> float | None:
        """The figure to quote. A stop on a difference flatters it, so that is then the adjusted one."""
        if self.refuted:
            return self.used_estimate
        if (
            self.adjusted_estimate is None
            or self.baseline is None
            or self.metric
            or self.conclusion == "undecided"
        ):
            return self.estimate
        return self.adjusted_estimate

    @property
    def figure(self) -> str:
        """The effect as text or, for cost, time or tokens, the candidate's mean over the baseline's."""
        if self.outcome == "Invalid":
            return ""
        if not self.max_ratio:
            return self.format_estimate(self.effect)
        if self.refuted and self.used_ratio is not None:
            return f"{self.used_ratio:.3g} times"
        if self.candidate_score is None or not self.baseline_score:
            return ""
        return f"{self.candidate_score / self.baseline_score:.3g} times"

    @property
    def size(self) -> str:
        """The effect, its interval and each model's score, as whole sentences."""
        units = f"{self.units:,} of {self.max_units:,} units{self._where}"
        if self.estimate is None and self.metric and not self.max_ratio:
            return f"After {units}, the trials give no figure for {self.metric_name}."
        if self.estimate is None:
            return f"None of the {self.units:,} units has a score."
        if self.outcome == "Invalid":
            return f"It ended after {units}."
        if self.refuted:
            return f"Over all {self.used_units:,} units that were used{self._where}, the figure is {self.figure}."
        own, other = self.format_score(self.candidate_score), self.format_score(self.baseline_score)
        if self.max_ratio:
            ratio = self.figure and f", which is {self.figure} as much"
            means = f"{self.candidate} averages {own} a trial and {self.baseline} {other}"
            return f"In {self.metric_name}, {means}{ratio}, after {units}."
        spread = "exact" if self.low == self.high else f"{level(self.confidence)} interval {self.interval()}"
        effect = f"{self.figure} ({spread}{'' if self.higher_is_better or not self.baseline else '; lower is better'})"
        if self.metric:
            return f"For {self.candidate}, {metrics.subject(self)} is {effect} after {units}."
        if self.baseline is None:
            return f"{self.candidate} scores {effect} after {units}."
        scores = f"{self.candidate} scored {own} and {self.baseline} {other}" if own and other else "it ended"
        return f"The difference is {effect}{self._early_stop}. After {units}, {scores}."

    @property
    def _early_stop(self) -> str:
        """What the stop did to the figure. After the very first look, there is nothing to adjust it by."""
        if self.figure != self.format_estimate(self.estimate):
            return ", allowing for the early stop"
        lucky = self.conclusion != "undecided" and self.units < self.max_units and self.nulls == [0]
        return ", which the early stop may exaggerate" if lucky else ""

    @property
    def saving(self) -> str:
        """What known scores did. They are why the figure may differ from what the models' own scores suggest."""
        if not self.known or self.outcome == "Invalid" or self.refuted or self.low == self.high:
            return ""
        worth = (self.plain_units or 0) > self.units
        gain = f", which makes these units as precise as {self.plain_units:,}" if worth else ""
        return f"The figure is adjusted by {named(self.known)}{gain}."

    @property
    def ending(self) -> str:
        """Why an undecided comparison ended or was held back. It is empty for any other."""
        if self.conclusion != "undecided" or self.decision == "INVALID":
            return ""
        if self.decision == "CONTINUE":
            return f"This look could conclude nothing, because {self._fault}." if self.withheld else ""
        if self.ruled_out:
            return f"Its trials ended because {self.candidate} failed another of its claims."
        if self.lost_to_missing:
            shown = self.claim if self.scored_alone == "shown" else self._opposite
            return (
                f"The missing scores cost the result. The scored trials alone show that {self.candidate} is "
                f"{shown}, but a result must hold however the others would have come out."
            )
        if self.low == self.high:
            return ""
        unequal = (
            "" if self.harm or self.nulls != [0] or self.metric else "That does not show that they are equal."
        )
        if self.decision == "MAX_SAMPLE":
            return joined("The units ran out.", unequal, self._ceiling_advice)
        stopped = "It stopped early, because the units left were unlikely to show the claim."
        if not (self.min_effect or self.margin) or self.power is None:
            return joined(stopped, unequal)
        missed = (
            f"Such a stop misses {self._filled(self._words.planned)} about {1 - self.power:.0%} of the time."
        )
        return joined(stopped, unequal, missed)

    @property
    def lost_to_missing(self) -> bool:
        """Whether it ended undecided only because scores are missing."""
        return self.scored_alone in ("shown", "opposite") and not (self.ruled_out or self.refuted)

    @property
    def losses(self) -> str:
        """What is missing, retried or repeated, unless the finding says so."""
        lacking = f"The {metrics.needed(self)}" if self.metric else "A score"
        told = self.outcome == "Invalid"
        return joined(
            ""
            if not self.missing or self._lacking in self.finding
            else f"{lacking} is missing in {by_model(self.missing)}.",
            "That did not cost the result, since the scored trials alone do not settle it either."
            if self.scored_alone == "undecided"
            else "",
            "" if told or not self.retried else f"A retry gave the score in {by_model(self.retried)}.",
            phrases.copies(self.unchanging),
        )

    @property
    def harms(self) -> list[str]:
        """Each harm that the finding leaves out."""
        verdict = "which is past the limit" if self.baseline is None else "so there it is worse"
        harms = [f"{self._task_scores(each)}, {verdict}." for each in self.tasks if each.harm]
        if len(harms) > _TASKS_NAMED:
            harms[_TASKS_NAMED:] = [f"{len(harms) - _TASKS_NAMED:,} more of the tasks show harm."]
        if self.conclusion == "shown" and self.harm and self.winner is None:
            harms.insert(0, f"{self.candidate} is worse than {self.baseline}, though {self.claim}.")
        return harms

    @property
    def lag(self) -> str:
        """A warning of the task that leans the wrong way under a pooled win, if one does."""
        if (task := self.lagging_task) is None:
            return ""
        return f"{self._task_scores(task)}, on too few units to tell whether it falls short there."

    def interval(self, task: TaskFigures | None = None) -> str:
        """Write its interval, or that of one of its tasks."""
        ends = task or self
        if ends.low is None:
            return ""
        if ends.high is None:
            return f"{self.format_estimate(ends.low)} or more"
        return (
            f"{self.format_estimate(ends.low).removesuffix(' points')} to {self.format_estimate(ends.high)}"
        )

    def format_estimate(self, value: float | None) -> str:
        """Write a difference, such as +4.2 points, or a score where there is no baseline."""
        if value is None or self.baseline is None:
            return self.format_score(value)
        return self._number(value, "+") + (" points" if self.notation == "percent" else "")

    def format_score(self, value: float | None) -> str:
        """Write a score, such as 61.2%, or a trial's mean cost, time or tokens."""
        if value is None:
            return ""
        if self.metric and not self.max_ratio:
            return metrics.amount(value, self.metric)
        if self.metric:
            return f"{value:,.{phrases.places_for(value / 10) if value else 0}f}"
        return self._number(value, "") + ("%" if self.notation == "percent" else "")

    def _number(self, value: float, sign: str) -> str:
        """Write a value with the digits that the interval's width supports."""
        width = ((self.high or 0) - (self.low or 0)) or abs(self.estimate or 0) or 0.1
        if self.notation == "percent":
            return f"{100 * value:{sign}z,.{max(1, phrases.places_for(max(150 * width, 1e-7)))}f}"
        return f"{value:{sign}z,.{phrases.places_for(max(0.15 * width, 1e-7))}f}"

    @property
    def _words(self) -> _Words:
        return (_LIMITS if self.metric and not self.max_ratio else _QUESTIONS)[self.question]

    def _filled(self, template: str) -> str:
        limit = self.threshold or 0.0
        return template.format(
            baseline=self.baseline,
            margin=phrases.distance(self.margin or 0.0, self.notation),
            effect=phrases.distance(self.min_effect or 0.0, self.notation),
            limit=f"{100 * limit:.6g}%"
            if self.notation == "percent"
            else f"{metrics.in_unit(limit, self.metric):.6g}{metrics.unit(self.metric)}",
            ratio=f"{self.max_ratio or 0:g}",
            metric=self.metric_name,
        )

    @property
    def _where(self) -> str:
        return "" if self.task is None else f" on {self.task}"

    @property
    def _opposite(self) -> str:
        return self._filled(self._words.denial or _QUESTIONS["superiority"].denial) + self._where

    @property
    def _lacking(self) -> str:
        return f"{by_model(self.missing)} have no {metrics.needed(self) if self.metric else 'score'}"

    @property
    def _fault(self) -> str:
        """Why the data are past the plan's caps."""
        faults = [self._lacking] if self.missing else []
        faults += [f"{by_model(self.retried)} needed a retry"] if self.retried else []
        if not faults:
            return "one model's answer was shown to the judge first too often"
        return f"{' and '.join(faults)}, which is more than the plan allows"

    @property
    def _ceiling_advice(self) -> str:
        usual = max(self.candidate_score or 0, self.baseline_score or 0)
        if not (self.ceiling and usual):
            return ""
        if not self.max_ratio:
            return "Fewer units are needed when the ceiling is just above the dearest trial's cost."
        return (
            f"The ceiling is {self.ceiling / usual:.3g} times the usual trial's {self.metric_name}. "
            "Fewer units are needed when it is just above the largest trial's."
        )

    def _task_scores(self, task: TaskFigures) -> str:
        other = f" and {self.baseline} {self.format_score(task.baseline_score)}" if self.baseline else ""
        return f"On {task.task}, {self.candidate} scores {self.format_score(task.candidate_score)}{other}"
