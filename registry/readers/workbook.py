"""xlsx workbooks."""

import io
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import polars as pl

from plans import BadInput
from registry.readers import formulas, limits
from registry.readers.archive import open_archive
from registry.readers.schema import column_name
from registry.readers.table import HEADER_SEARCH_ROWS, Grid, find_header, names_items

_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\s[^<>]*?\bt=)"e"')
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_FILLED_COLUMN = re.compile(rb'c r="([A-Z]+)\d+"[^<>]*(?<!/)>')
_FILLED_ROW = re.compile(rb'row r="(\d{1,12})"[^<>]*(?<!/)>')


def read_workbook(path: Path, expected: Collection[str]) -> list[Grid]:
    """The sheets that look most like our tables, so that a sheet of notes is passed over."""
    import fastexcel

    found = []
    try:
        workbook = fastexcel.read_excel(_checked(path))
        for sheet in workbook.sheet_names:
            texts, numbers = (
                workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
                for dtype in ("string", "float")
            )
            if texts.is_empty():
                continue
            limits.check_shape(path.name, *texts.shape)
            frame = pl.DataFrame(map(_exact, texts, numbers))
            at, known = find_header(frame.head(HEADER_SEARCH_ROWS).rows(), expected)
            headers = [header or "" for header in frame.row(at)]
            rows = pl.int_range(at + 2, len(frame) + 1, eager=True)
            grid = Grid(
                path.name, headers, frame[at + 1 :].get_columns(), rows, sheet=sheet
            ).without_blank_rows()
            has_id = names_items(map(column_name, headers), expected)
            found.append(((len(grid.rows) > 0, has_id, known > 0), grid))
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        raise BadInput(
            f"{path.name}: not a readable xlsx workbook ({str(error).splitlines()[0]})."
        ) from error
    if not found:
        raise BadInput(f"{path.name}: no rows. Every sheet is empty.")
    best = max(rank for rank, _ in found)
    return [grid for rank, grid in found if rank == best]


def _exact(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    """The engine rounds numbers that it turns into text, and gives every date a time of day."""
    rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    cells = numbers.cast(pl.String).zip_with(rounded, texts).alias(texts.name)
    return formulas.unescape(cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").replace("", None))


def _checked(path: Path) -> bytes:
    """The workbook with its error cells, such as #N/A, as text: the engine would read them as blanks."""
    copy = io.BytesIO()
    with open_archive(path, "xlsx workbook") as archive, zipfile.ZipFile(copy, "w") as members:
        archive.check_size(*archive.names)
        for name in archive.names:
            data = archive.read(name)
            if "worksheets/" in name:
                _check_sheet(path.name, data)
                data = _ERROR_CELL.sub(rb'\1"str"', data) if b't="e"' in data else data
            members.writestr(name, data)
    return copy.getvalue()


def _check_sheet(name: str, xml: bytes) -> None:
    if b"</f>" in xml and (cell := _UNCALCULATED.search(xml)):
        raise BadInput(
            f"{name}, cell {cell[1].decode()}: a formula that was never calculated. "
            "Open the workbook in a spreadsheet and save it."
        )
    # The engine allocates the whole rectangle up to the last filled row and column.
    letters = max(set(_FILLED_COLUMN.findall(xml)), key=lambda found: (len(found), found), default=b"A")
    last_row = max(map(int, _FILLED_ROW.findall(xml)), default=1)
    width = sum((letter - 64) * 26**place for place, letter in enumerate(letters[:8][::-1]))
    if width * last_row > limits.MAX_SHEET_CELLS:
        raise BadInput(
            f"{name}: a sheet reaches column {letters[:8].decode()} and row {last_row:,}, over the limit of "
            f"{limits.MAX_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
        )
