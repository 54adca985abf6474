"""What each model's replies were like, and what they cost."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from optstop_engine.arrays import Flags, Ints
from optstop_engine.design import Design
from registry.ledger.causes import CAUSES
from registry.ledger.receipts import ANSWERED

_CAUSE_CODES = pl.Enum(["", *CAUSES])
_MOST_SERVED = 1000
_CAUSE_WORDS = {
    "error": "with an error",
    "filtered": "filtered",
    "cut_off": "cut off",
    "refusal": "refusals",
    "no_answer": "with no answer that the scorer could find",
    "unfinished": "with no normal end",
}


class Usage(BaseModel):
    """Totals over the receipts that state them."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    seconds: float = 0


class Replies(BaseModel):
    """One model's replies. The counts are of the trials that the looks used, with all their attempts."""

    model: str
    baseline: str | None = None
    causes: dict[str, int]
    """The number of replies that were an error, filtered, cut off, a refusal or without an answer to score."""
    resends: int
    """The number of requests that were sent again because the server never answered."""
    served_models: list[str]
    """The models that the replies named, in the order first seen."""
    usage: Usage
    """The totals over all of the model's receipts, whether or not a look has used them."""
    per_trial: dict[str, float]
    """The mean of each field of `usage` that any receipt states."""

    @property
    def counts(self) -> dict[str, int]:
        """Each count that is not zero, under the words that follow it in a sentence."""
        counts = {_CAUSE_WORDS[cause]: count for cause, count in self.causes.items()}
        return counts | ({"requests sent again": self.resends} if self.resends else {})

    @property
    def sentence(self) -> str:
        against = f" against {self.baseline}" if self.baseline else ""
        counts = ", ".join(f"{count:,} {words}" for words, count in self.counts.items())
        return f"Replies of {self.model}{against}: {counts}."


class ReplyLog:
    """The arrays over (attempt, trial). One that stays blank takes no memory."""

    def __init__(self, design: Design, shape: tuple[int, int]) -> None:
        self._design = design
        self._causes, self._resends = np.zeros(shape, dtype=np.uint8), np.zeros(shape, dtype=np.uint8)
        self.served: dict[str, list[str]] = {}
        """For each model of the plan, these are the models that its replies named, in the order first seen."""
        self.metrics = {name: np.full(shape, np.nan) for name in design.metrics}
        """Guardrails read these figures of each attempt. They are NaN where its receipt states none."""
        self._noted = False
        self._totals, self._stated, self._inherited = np.zeros((3, len(design.arms), len(Usage.model_fields)))

    def add(self, accepted: pl.DataFrame) -> None:
        trials, layers = accepted["trial"].to_numpy(), accepted["attempt"].to_numpy() - 1
        for stored, column in ((self._causes, accepted["cause"]), (self._resends, accepted["resends"])):
            if column.null_count() < len(column):
                codes = column.cast(_CAUSE_CODES).to_physical() if column.name == "cause" else column
                given = column.is_not_null().to_numpy()
                stored[layers[given], trials[given]] = codes.drop_nulls().to_numpy()
                self._noted = True
        if accepted["served_model"].null_count() < len(accepted):
            named = accepted["model", "served_model"].drop_nulls().unique(maintain_order=True)
            for model, served in named.head(_MOST_SERVED).iter_rows():
                self.served[model] = list(dict.fromkeys([*self.served.get(model, ()), served]))[:_MOST_SERVED]
        for name, values in self.metrics.items():
            ended = accepted["status"].is_in(ANSWERED).to_numpy()
            values[layers[ended], trials[ended]] = accepted[name].cast(pl.Float64).to_numpy()[ended]
        for place, name in enumerate(Usage.model_fields):
            if (column := accepted[name]).null_count() < len(column):
                amounts = column.to_numpy()
                arms = self._arms(trials[stated := ~np.isnan(amounts)])
                self._totals[:, place] += np.bincount(arms, amounts[stated], len(self._totals))
                self._stated[:, place] += np.bincount(arms, minlength=len(self._totals))

    def spoiled(self, layer: int) -> Flags:
        """Flag the trials whose receipt for this attempt gives a cause that is the model's own doing."""
        return np.asarray(self._causes[layer] > 1 + CAUSES.index("error"))

    def causes_of(self, layers: Ints, trials: Ints) -> NDArray[np.str_]:
        """Return the cause that each of these attempts' receipts gives, or a blank."""
        return np.array(["", *CAUSES])[self._causes[layers, trials]]

    def forget_usage(self) -> None:
        """Leave what has been added so far out of the totals, since an earlier experiment paid for it."""
        self._inherited = self._totals.copy()

    @property
    def usage(self) -> Usage:
        return _usage((self._totals - self._inherited).sum(axis=0))

    @property
    def is_blank(self) -> bool:
        return not (self._noted or self.served or self._stated.any())

    def by_model(self, used: Flags) -> list[Replies]:
        replies = []
        for index, (arm, its_used) in enumerate(
            zip(self._design.arms, used.reshape(len(self._design.arms), -1), strict=True)
        ):
            trials = np.flatnonzero(its_used) + index * len(its_used)
            counts = np.bincount(self._causes[:, trials].ravel(), minlength=len(CAUSES) + 1)[1:].tolist()
            means = zip(Usage.model_fields, self._totals[index], self._stated[index], strict=True)
            replies.append(
                Replies(
                    **arm._asdict(),
                    causes={cause: count for cause, count in zip(CAUSES, counts, strict=True) if count},
                    resends=int(self._resends[:, trials].sum()),
                    served_models=self.served.get(arm.model, []),
                    usage=_usage(self._totals[index] - self._inherited[index]),
                    per_trial={name: total / stated for name, total, stated in means if stated},
                )
            )
        return replies

    def _arms(self, trials: Ints) -> Ints:
        return trials // (self._design.size // len(self._design.arms))


def _usage(totals: Any) -> Usage:
    return Usage(**dict(zip(Usage.model_fields, totals.tolist(), strict=True)))
