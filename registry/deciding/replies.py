"""The replies in finished results, kept as a collector's are, so that reports can set them side by side."""

import hashlib
import secrets
from collections.abc import Sequence

import polars as pl

from plans.content import WORDING
from registry.api import Registry
from registry.collectors.saved import imported_reply
from registry.offline.answers import in_pages
from registry.offline.same_items import KEYS
from registry.readers.schema import TRIAL_KEY

_REPLIES = ("output", "response", "reply", "completion", "generation", "answer")
_LONGEST_TEXT = 1_000_000
"""Three texts of this length fit in one stored answer, whatever their characters."""


def with_stored_replies(registry: Registry, experiment: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Store the new rows' replies with their questions, and return the rows with those digests as their `artifact`.

    A row that was handed in before gets none, so that an edit of its text is no conflict.
    """
    if (reply := _reply_column(rows)) is None:
        return rows
    keys = KEYS if reply == "answer" else (*KEYS, "answer")
    new = pl.Series(registry._new_results(experiment, rows), dtype=pl.UInt32)
    texts = rows.select(
        place=pl.int_range(pl.len()),
        trial=pl.concat_str(*TRIAL_KEY, "attempt", separator="\0", ignore_nulls=True),
        question=_first_of(rows, _wording(rows)),
        expected=_first_of(rows, keys),
        reply=pl.when(pl.col("artifact").is_null(), pl.col("baseline").is_null()).then(reply).cast(pl.String),
    )[new].drop_nulls("reply")
    if texts.is_empty():
        return rows
    # Receipts show each body's digest, against which a short reply could be guessed. Racing jobs share the secret.
    secret = registry._agreed(experiment, "salt", secrets.token_hex(16))
    bodies = [
        imported_reply([*map(_storable, text)], hashlib.sha256(f"{secret}{trial}".encode()).hexdigest()[:32])
        for _, trial, *text in texts.iter_rows()
    ]
    digests = [each for page in in_pages(bodies) for each in registry.store_answers(experiment, page)]
    return rows.with_columns(rows["artifact"].clone().scatter(texts["place"], digests))


def _storable(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[…]\n{text[-half:]}"


def _reply_column(rows: pl.DataFrame) -> str | None:
    """An `answer` that never differs within an item is the expected one, and no reply."""
    name = next((name for name in _REPLIES if name in rows), None)
    if name == "answer" and rows.n_unique(["task", "item", name]) == rows.n_unique(["task", "item"]):
        return None
    return name


def _wording(rows: pl.DataFrame) -> list[str]:
    """Name the columns that may hold the question. A harness's `content` is a digest of it."""
    names = [name for name in WORDING if name in rows and name != "content"]
    # A `prompt` that is the same for all of a model's items is a template, or the name of one.
    templates = "prompt" in rows and rows.n_unique(["model", "task", "prompt"]) == rows.n_unique(
        ["model", "task"]
    )
    return [name for name in names if not (templates and name == "prompt")]


def _first_of(rows: pl.DataFrame, names: Sequence[str]) -> pl.Expr:
    return pl.coalesce(*(pl.col(name).cast(pl.String) for name in names if name in rows), pl.lit(""))
