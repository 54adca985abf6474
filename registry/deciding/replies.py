"""The replies in finished results, kept as a collector's are, so that reports can set them side by side."""

import polars as pl

from plans.content import WORDING
from registry.api import Registry
from registry.collectors.saved import imported_reply
from registry.offline.answers import in_pages
from registry.offline.same_items import KEYS
from registry.readers.schema import TRIAL_KEY

_REPLIES = ("output", "response", "reply", "completion", "generation", "answer")


def with_stored_replies(registry: Registry, experiment: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Store each row's reply with its question, and return the rows with those digests as their `artifact`."""
    if (reply := _reply_column(rows)) is None:
        return rows
    keys = KEYS if reply == "answer" else (*KEYS, "answer")
    texts = rows.select(
        question=_first_of(rows, WORDING),
        expected=_first_of(rows, keys),
        # Rows of one trial stay duplicates of each other, whatever their text.
        reply=pl.col(reply).cast(pl.String).first().over(*TRIAL_KEY, "attempt"),
    )
    wanted = (
        texts["reply"].is_not_null() & rows["artifact"].is_null() & rows["baseline"].is_null()
    ).arg_true()
    bodies = [imported_reply(*each) for each in texts[wanted].iter_rows()]
    digests = [each for page in in_pages(bodies) for each in registry.store_answers(experiment, page)]
    return rows.with_columns(rows["artifact"].clone().scatter(wanted, pl.Series(digests, dtype=pl.String)))


def _reply_column(rows: pl.DataFrame) -> str | None:
    """An `answer` that never differs within an item is the expected one, and no reply."""
    name = next((name for name in _REPLIES if name in rows), None)
    if name == "answer" and rows.n_unique(["task", "item", name]) == rows.n_unique(["task", "item"]):
        return None
    return name


def _first_of(rows: pl.DataFrame, names: tuple[str, ...]) -> pl.Expr:
    # A harness's `content` is a digest of the question.
    found = (pl.col(name).cast(pl.String) for name in names if name in rows and name != "content")
    return pl.coalesce(*found, pl.lit(""))
