"""Input past these limits is refused."""

from pathlib import Path

from plans import BadInput

MAX_FILE_BYTES = 2**31
MAX_UNPACKED_BYTES = 2**30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 500_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_DEPTH = 100


def check_file(path: Path, limit: int | None = None) -> None:
    limit = limit or MAX_FILE_BYTES
    if not path.exists():
        raise BadInput(f"{path}: no such file. Check the path.", code="file")
    if not (path.is_file() or path.is_fifo()):
        raise BadInput(f"{path}: not a file. Name a file.", code="file")
    if (size := path.stat().st_size) > limit:
        raise BadInput(f"{path.name}: {size:,} bytes is over the limit of {limit:,} for such a file.")


def check_shape(name: str, rows: int, columns: int) -> None:
    for count, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise BadInput(f"{name}: more than {limit:,} {what}. Split it into smaller tables.")
