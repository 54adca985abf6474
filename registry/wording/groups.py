"""A group's measured score in words."""

from pydantic import ConfigDict, computed_field

from optstop_engine.precision import GroupResult
from registry.wording.phrases import about, copies, distance, joined, level, places_for, share


class WordedGroup(GroupResult):
    """A group's decision, estimate and interval, with the sentence that states them."""

    model_config = ConfigDict(from_attributes=True)

    judge: str | None = None
    """The judge who gave the scores, if one did."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        """The score, its interval and why the group ended."""
        if self.low is None:
            return f"{self.name}: no look yet; up to {self.planned_trials:,} trials are planned."
        advice = f", so {self.advice}" if self.advice else ""
        repeats = copies([self.key["model"]] if self.unchanging else [])
        return joined(f"{self.name}: {self.size}; {self.ending}{advice}{self._shadow}.", repeats)

    @property
    def outcome(self) -> str:
        """The one name of what it came to."""
        return {"CONTINUE": "Open", "STOP_PRECISION": "Measured", "INVALID": "Invalid"}.get(
            self.decision, "Imprecise"
        )

    @property
    def name(self) -> str:
        return " / ".join(self.key[column] for column in ("model", *sorted(self.key.keys() - {"model"})))

    @property
    def size(self) -> str:
        """The score and its interval, without a full stop."""
        if self.estimate is None:
            return "no trial has a score"
        quantity = "most frequent score" if self.quantity == "mode" else "mean score"
        shares = {"have no score": self.missing_share, "were retried": self.retried_share}
        faults = " and ".join(f"{share(part)} of the trials {what}" for what, part in shares.items() if part)
        return (
            f"the {quantity} is {self.format_score(self.estimate)} "
            f"({level(self.credibility)} interval {self.interval}) {about(self.estimand, 'items', self.judge)}"
            + (f", where {faults}" if faults else "")
        )

    @property
    def interval(self) -> str:
        return "" if self.low is None else f"{self.format_score(self.low)} to {self.format_score(self.high)}"

    @property
    def ending(self) -> str:
        """How the group ended or where it stands, without a full stop."""
        used = f"{self.trials:,} of {self.planned_trials:,} trials"
        missed, settled = (
            f"the target width of {self.format_width(self.target_width)} was not reached",
            "more trials had stopped helping",
        )
        if self.quantity == "mode":  # its interval can be one category while the scores are too spread out
            missed, settled = "no clear peak was found", "the spread of scores had settled"
        still_open = f"still open after {used}"
        if self.trials_needed is not None:
            still_open += f", with about {self.trials_needed:,} more to run"
            still_open += ", which may not reach the target width" if self.width_reachable is False else ""
        return {
            "CONTINUE": still_open,
            "STOP_PRECISION": f"precise enough after {used}",
            "STOP_STABLE": f"{missed}, and {settled} after {used}",
            "MAX_SAMPLE": f"{missed} in {used}",
            "INVALID": f"nothing is concluded after {used}, as that is more than the plan allows",
        }[self.decision]

    @property
    def advice(self) -> str:
        """What would reach the target that it missed, as a clause. It is empty if nothing is known to."""
        first = "mend what leaves trials without a score, or " if self.missing_share else ""
        if self.decision == "MAX_SAMPLE" and self.trials < self.planned_trials and self.items_stopped:
            return f"lower item_delta, which stopped {self.items_stopped:,} items early"
        if self.decision == "MAX_SAMPLE":
            return f"{first}plan more {_HELPS.get(self.estimand, 'epochs or items')}"
        return f"{first}add items" if self.decision == "STOP_STABLE" and self.quantity != "mode" else ""

    def format_score(self, value: float | None) -> str:
        """Write a score with the digits that the target width supports."""
        places = 0 if self.quantity == "mode" else places_for(self.target_width)
        if value is None:
            return ""
        return f"{value:z.{max(1, places - 2)}%}" if self.notation == "percent" else f"{value:z,.{places}f}"

    def format_width(self, width: float) -> str:
        return distance(float(f"{width:.3g}"), self.notation)

    @property
    def _shadow(self) -> str:
        if self.shadow is None:
            return ""
        short = "" if self.shadow.decision == "STOP_PRECISION" else ", short of its target"
        return f"; outside shadow mode it would have ended after {self.shadow.trials:,} trials{short}"


_HELPS = {"population": "items"}
"""What narrows an interval, where further epochs would not."""
