"""The scale that trials are scored on."""

from typing import Any, Literal, Self

from pydantic import model_validator

from plans.document import Document

MAX_CATEGORIES = 101
_FIXED_BOUNDS = {"binary": (0, 1), "verdict": (-1, 1)}


class Score(Document):
    kind: Literal["binary", "ordinal", "continuous", "verdict"] = "binary"
    """A score is right or wrong, a whole number, any number in a range, or a judge's A/B verdict (-1, 0, +1)."""
    min: float = 0
    """The lowest possible score. Ordinal and continuous scores need it."""
    max: float = 1
    """The highest possible score. Ordinal and continuous scores need it."""
    higher_is_better: bool = True
    """Set this to false for an error rate, a latency or the like."""

    @property
    def notation(self) -> Literal["plain", "percent"]:
        """Scores from 0 to 1 are written as percentages, and their differences in points."""
        return "percent" if (self.min, self.max) == (0, 1) else "plain"

    @property
    def span(self) -> float:
        return self.max - self.min

    @model_validator(mode="before")
    @classmethod
    def _with_bounds(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"kind": given}
        if not isinstance(given, dict):
            return given
        kind = str(given.get("kind", "binary"))
        if kind in _FIXED_BOUNDS:
            return dict(zip(("min", "max"), _FIXED_BOUNDS[kind], strict=True)) | given
        if kind in ("ordinal", "continuous") and not {"min", "max"} <= given.keys():
            raise ValueError(f"{kind} scores need their bounds, as in {{kind: {kind}, min: 0, max: 10}}")
        return given

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if (self.min, self.max) != _FIXED_BOUNDS.get(self.kind, (self.min, self.max)):
            raise ValueError(f"{self.kind} scores have fixed bounds. Remove min and max, or use kind ordinal")
        if not 0 < self.span < 1e15:
            raise ValueError("max must be above min, by less than 1e15")
        if self.kind == "ordinal" and (self.min % 1 or self.max % 1 or self.span >= MAX_CATEGORIES):
            raise ValueError(
                f"ordinal bounds are whole numbers, with at most {MAX_CATEGORIES} categories. "
                "For finer scores use kind continuous"
            )
        if self.kind == "verdict" and not self.higher_is_better:
            raise ValueError("a verdict already names the better side. Remove higher_is_better")
        return self
