"""The answer to `question: best` in words."""

from itertools import accumulate

from pydantic import ConfigDict, computed_field

from optstop_engine.selection.result import RankedModel, Selection
from registry.wording import known, metrics, phrases
from registry.wording.phrases import by_model, joined, level, listed

_MODELS_NAMED, _SHARES_NAMED = 5, 2


class WordedRank(RankedModel):
    """One row of a ranking."""

    model_config = ConfigDict(from_attributes=True)

    @property
    def places(self) -> str:
        return str(self.highest_place) if self.settled else f"{self.highest_place} to {self.lowest_place}"


class WordedSelection(Selection):
    """The named model and the ranking, with the sentences that state them."""

    model_config = ConfigDict(from_attributes=True)

    ranking: list[WordedRank]  # type: ignore[assignment]
    """The named model first, and the others by their estimates."""
    judge: str | None = None
    """The judge who gave the scores, if one did."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sentence(self) -> str:
        """The finding, the first model's score and the caveats."""
        if not self.units:
            return f"{self.finding}."
        return joined(f"{self.finding}.", self.size, self.saving, self.ending, self.losses)

    @property
    def outcome(self) -> str:
        """The one name of what it came to."""
        return phrases.UNSHOWN[self.decision] if self.best is None else "Shown"

    @property
    def places(self) -> list[str]:
        """Each model's range of places, widened so that none is narrower than the order of the list allows."""
        highest = list(accumulate((each.highest_place for each in reversed(self.ranking)), min))
        lowest = accumulate((each.lowest_place for each in self.ranking), max)
        return [
            f"{high} (settled)" if high == low else f"{high} to {low}"
            for high, low in zip(reversed(highest), lowest, strict=True)
        ]

    @property
    def finding(self) -> str:
        """What was concluded and about what, without figures or a full stop."""
        about = phrases.about(self.estimand, self.task_weights, self.judge)
        about += metrics.scoring(self.reducer, self.epochs, self.item_weights)
        best = f"the best of {len(self.ranking)} models {about}"
        near = f"within {phrases.distance(self.margin, self.notation)} of {best}"
        if self.best is not None:
            return f"{self.best} is {near if self._remaining else best}, with {level(self.confidence)} confidence"
        if self.decision == "CONTINUE":
            return f"{'It is still open' if self.units else 'No look has been taken yet at'} which is {best}"
        if self.decision == "INVALID":
            return "No model is named, because more trials have no score than the plan allows"
        return f"No model was shown to be {near}"

    @property
    def size(self) -> str:
        """The first model's score, as a sentence."""
        first = self.ranking[0]
        if first.estimate is None:
            return "No trial has a score."
        score = phrases.score(first.estimate, self.notation) + (
            "" if self.higher_is_better else " (lower is better)"
        )
        verb = "scores" if self.best else "leads with"
        return f"{first.model} {verb} {score} after {self.units:,} of {self.max_units:,} units."

    @property
    def saving(self) -> str:
        """What known scores did."""
        return "" if self.decision == "INVALID" else known.gained(self.known, self.known_gain)

    @property
    def ending(self) -> str:
        """Who else may be the best."""
        if self.best is None:
            return (
                f"The best may be {listed(self._remaining, _MODELS_NAMED, 'or')}." if self._remaining else ""
            )
        rivals = listed(self._remaining, _MODELS_NAMED)
        return joined(
            f"{self.best} is the baseline, so no candidate passes." if self.best == self.baseline else "",
            rivals and f"{rivals} may be better, by less than that margin.",
        )

    @property
    def losses(self) -> str:
        """What is missing, for the models that still count first."""
        lacking = [each for each in self.ranking if each.missing]
        lacking.sort(key=lambda each: (each.status == "dropped", -each.missing))
        shares = by_model({each.model: each.missing for each in lacking[:_SHARES_NAMED]})
        more = (
            f", and for {len(lacking) - _SHARES_NAMED} more of the models" if lacking[_SHARES_NAMED:] else ""
        )
        return joined(shares and f"A score is missing in {shares}{more}.", phrases.copies(self.unchanging))

    @property
    def _remaining(self) -> list[str]:
        return [each.model for each in self.ranking if each.status == "remaining"]
