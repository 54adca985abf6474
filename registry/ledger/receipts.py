"""Receipts as the lines of a document, and back."""

import io
from collections.abc import Iterable

import polars as pl

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.3fZ"
MAX_TEXT = 2000
CAUSES = ("error", "filtered", "cut_off", "refusal", "no_answer")
"""A receipt may say why its trial has no score, or what was notable about its reply."""

FIELDS = pl.Schema(
    {
        "trial": pl.Int64,
        "model": pl.String,
        "baseline": pl.String,
        "task": pl.String,
        "item": pl.String,
        "epoch": pl.Int64,
        "shown_first": pl.String,
        "attempt": pl.Int64,
        "status": pl.String,
        "score": pl.Float64,
        "request_id": pl.String,
        "release": pl.String,
        "judge": pl.String,
        "artifact": pl.String,
        "time": pl.String,
        "note": pl.String,
        "served_model": pl.String,
        "cause": pl.String,
        "resends": pl.Int64,
        "input_tokens": pl.Int64,
        "output_tokens": pl.Int64,
        "cost": pl.Float64,
        "seconds": pl.Float64,
        "predicted": pl.String,
        "label": pl.String,
        "confidence": pl.String,
        "reason": pl.String,
    }
)
"""Only discrepancies have a `reason`. Other columns of a results file are not stored."""

_BLANK = {name: pl.Series(name, [None], kind) for name, kind in FIELDS.items()}


def as_receipts(rows: pl.DataFrame) -> pl.DataFrame:
    """Bound rows with exactly the receipt's fields."""
    given, columns = rows.to_dict(), []
    for name, blank in _BLANK.items():
        column = given.get(name)
        if column is None or name == "reason" or column.null_count() == len(rows):
            column = blank.new_from_index(0, len(rows))
        elif column.dtype == pl.Datetime:
            column = column.dt.to_string(TIME_FORMAT)
        elif name == "cause":  # a file may have a column of its own under this name
            column = column.set(~column.is_in(CAUSES).fill_null(False), None)
        elif name == "resends":
            column = column.cast(pl.Int64, strict=False).clip(0, 255)
        elif name in ("note", "served_model", "predicted", "label", "confidence"):
            column = column.str.head(MAX_TEXT)
        columns.append(column)
    return pl.DataFrame(columns)


def encode(receipts: pl.DataFrame) -> bytes:
    """Fields that no receipt of the batch has are left out."""
    body = io.BytesIO()
    pl.DataFrame([column for column in receipts if column.null_count() < len(column)]).write_ndjson(body)
    return body.getvalue()


def decode(bodies: Iterable[bytes]) -> pl.DataFrame:
    data = b"".join(bodies)
    return pl.read_ndjson(data, schema=FIELDS) if data else FIELDS.to_frame()
