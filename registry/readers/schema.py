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
        "zoneless": pl.Boolean(),
        "cached": pl.Boolean(),
        "note": pl.String(),
        "cause": pl.String(),
        "resends": pl.Int64(),
        "input_tokens": pl.Int64(),
        "output_tokens": pl.Int64(),
        "cost": pl.Float64(),
        "seconds": pl.Float64(),
        "source": pl.String(),
        "row": pl.Int64(),
    }
)
AMOUNTS = ("score", "cost", "seconds")
STATUSES = ("ok", "failed", "abstain", "unknown")
SIDES = ("baseline", "candidate")
CAUSES = ("error", "filtered", "cut_off", "refusal", "no_answer")
"""A cause says why a trial has no score, or what was notable about its reply."""
VERDICTS = {"A_WIN": -1, "B_WIN": 1, "TIE": 0}
"""A verdict is scored for the candidate, which is side B."""
VERDICT_NAMES = {score: name for name, score in VERDICTS.items()}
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
