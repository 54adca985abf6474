"""The columns that results are read into, and how headers are matched with them."""

import re
import unicodedata

import polars as pl

SCHEMA = pl.Schema(
    {
        "model": pl.String(),
        "task": pl.String(),
        "item": pl.String(),
        "epoch": pl.Int64(),
        "score": pl.Float64(),
        "status": pl.String(),
        "baseline": pl.String(),
        "shown_first": pl.String(),
        "judge": pl.String(),
        "release": pl.String(),
        "attempt": pl.Int64(),
        "request_id": pl.String(),
        "artifact": pl.String(),
        "time": pl.Datetime("us", "UTC"),
        "cached": pl.Boolean(),
        "note": pl.String(),
        "input_tokens": pl.Int64(),
        "output_tokens": pl.Int64(),
        "cost": pl.Float64(),
        "seconds": pl.Float64(),
        "source": pl.String(),
        "row": pl.Int64(),
    }
)
STATUSES = ("ok", "failed", "abstain", "unknown")
SIDES = ("baseline", "candidate")
MAX_NOTE = 500

CHOICES = ("scorer", "filter", "metric", "prompt")
"""Columns whose values are different measurements of one trial, and so must never be pooled."""
ITEM_LABELS = ("cluster", "slice")
KNOWN = frozenset(
    {*SCHEMA, *CHOICES, *ITEM_LABELS}
    | {"candidate", "verdict", "error", "successes", "trials", "id", "timestamp"}
    | {"prior_score", "predicted", "label", "confidence"}
)

_BY_LETTERS = {name.replace("_", ""): name for name in KNOWN}
_GAPS = re.compile(r"[\s_-]")


def column_name(header: str) -> str:
    """A header, trimmed and in lower case. `Shown first` and `shownFirst` both give `shown_first`."""
    if header in KNOWN:
        return header
    name = unicodedata.normalize("NFC", header).strip().lower()
    return _BY_LETTERS.get(_GAPS.sub("", name), name)
