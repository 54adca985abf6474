"""JSON and JSON Lines files."""

import decimal
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from plans import BadInput
from registry.readers import limits, records, text_files
from registry.readers.table import Grid, Thinning, stacked

BULK_CHARACTERS = 50_000

_NOT_SPACE = re.compile(r"\S")
_PLAIN_KEY = re.compile(r"\w[\w .-]*")
_ESCAPE = (
    r'\\(?:["\\/bfnrt]|u(?i:[0-9a-cef][0-9a-f]{3}|d[0-7][0-9a-f]{2})'
    r"|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))"  # Surrogates only in pairs.
)
_STRING = rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"'
_NUMBER = r"-?(?:0|[1-9][0-9]{0,49})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,3})?"
_RESPELLED = r"^-0$|^-?0\.0{6}|^-?[0-9.]+[eE]"
"""Numbers that Python writes otherwise than the file does."""
_GAP = "\x1f"  # JSON cannot hold it unescaped.


class JsonFile:
    """A file's top-level values. After a look at `first`, take either `values` or `grid`."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._name, self._file = path, path.name, file
        self._line, self._ahead = 1, file.readline()
        self._opening = self._parse(*self._piece())
        self._head = list(islice(self._opening, 2))
        self.first: Any = self._head[0][1] if self._head else None

    def values(self) -> Iterator[tuple[int, Any]]:
        """Each with the line where it starts."""
        yield from chain(self._head, self._opening)
        while self._ahead:
            yield from self._parse(*self._piece())

    def grid(self, thinning: Thinning | None = None) -> Grid:
        """The rows of JSON Lines, of an array, or of an object that wraps one array of objects."""
        if len(self._head) == 1 and not self._ahead and (rows := _rows_within(self.first)) is not None:
            return records.grid_of_records(self._name, enumerate(rows, 1), thinning=thinning)
        columns = len(self.first) if isinstance(self.first, dict) else 1
        text_files.check_length(self._path, columns, "}\n")
        return stacked(self._name, self._grids(), thinning)

    def _grids(self) -> Iterator[Grid]:
        yield from records.batches(self._name, chain(self._head, self._opening))
        while self._ahead:
            line, text = self._piece()
            if len(text) >= BULK_CHARACTERS and (grid := _in_bulk(self._name, line, text)):
                yield grid
            else:
                yield from records.batches(self._name, self._parse(line, text))

    def _piece(self) -> tuple[int, str]:
        """Some lines, and the number of the first. What is read ahead is never blank."""
        line, text = self._line, self._ahead
        while (ahead := text_files.next_piece(self._file)) and (not text.strip() or ahead.isspace()):
            text += ahead
        self._line, self._ahead = line + text.count("\n"), ahead
        return line, text

    def _parse(self, line: int, text: str) -> Iterator[tuple[int, Any]]:
        self._check_objects(text)
        start = end = 0
        while found := _NOT_SPACE.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            try:
                value, end = _decode(text, start, self._name, line, partial=bool(self._ahead))
            except EOFError:  # The value goes on past this piece, as a whole document does.
                text, self._ahead = "".join((text[start:], self._ahead, self._file.read())), ""
                self._check_objects(text)
                start = end = 0
            else:
                yield line, value

    def _check_objects(self, text: str) -> None:
        """A document is parsed whole, which for too many rows would take minutes and many gigabytes."""
        if len(text) > limits.MAX_ROWS:
            limits.check_shape(self._name, text.count('{"') + text.count("{\n"), 1)


@contextmanager
def open_json(path: Path) -> Iterator[JsonFile]:
    with text_files.open_text(path) as file:
        yield JsonFile(path, file)


def json_document(text: str, name: str) -> Any:
    return _decode(text.lstrip(), 0, name, 1)[0]


def _decode(text: str, start: int, name: str, line: int, *, partial: bool = False) -> tuple[Any, int]:
    """The value at `start`, which is on `line`, and its end. Decimals keep the id 1.10 apart from 1.1."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        if partial and error.pos == len(text):
            raise EOFError from error
        near = (
            text[max(start, error.pos - 15) : error.pos] + text[error.pos : error.pos + 15].partition("\n")[0]
        )
        line += text.count("\n", start, error.pos)
        raise BadInput(
            f"{name}, line {line}: not valid JSON near {near!r} ({error.msg}). "
            "Look for a comment, a code fence, a comma too many or a cut-off line."
        ) from error
    except RecursionError as error:
        raise BadInput(f"{name}, line {line}: nested deeper than {limits.MAX_DEPTH} levels.") from error
    except (ValueError, ArithmeticError) as error:
        raise BadInput(f"{name}, line {line}: {error}.") from error


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} is given twice. Keep one")
            seen.add(key)
    return fields


_DECODER = json.JSONDecoder(parse_float=decimal.Decimal, object_pairs_hook=_distinct_keys)


def _rows_within(document: Any) -> list[Any] | None:
    if isinstance(document, dict) and not {"item", "id"} & document.keys():
        arrays = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        document = arrays[0] if len(arrays) == 1 else document
    return document if isinstance(document, list) else None


def _in_bulk(name: str, line: int, text: str) -> Grid | None:
    """Lines that are flat objects with the same keys in the same order. None for any others.

    Polars' JSON reader takes 1.10 for 1.1 and passes over a repeated key. So the lines are matched with
    JSON's grammar, and then cut at their keys as if those were a CSV file's separators.
    """
    text = text.removesuffix("\n")
    opening = text.partition("\n")[0]
    try:
        first = json_document(opening, name)
    except BadInput:
        return None
    if not (isinstance(first, dict) and first and all(map(_PLAIN_KEY.fullmatch, first))):
        return None
    limits.check_shape(name, 1, len(first))
    space = " " if opening.startswith(f'{{"{next(iter(first))}": ') else ""
    keys = [f'{"," + space if at else "{"}"{key}":{space}' for at, key in enumerate(first)]
    value = f"(?:{_STRING}|{_NUMBER}|true|false|null)"
    row = "".join(pl.escape_regex(key) + value for key in keys) + r"\}"
    lines = pl.Series([text])
    try:
        if not lines.str.contains(rf"\A{row}(?:\n{row})*\z").item():
            return None
    except pl.exceptions.ComputeError:  # So many keys that the pattern is too large.
        return None
    cut = lines.str.strip_suffix("}").str.replace_many([*keys, "}\n"], [*[_GAP] * len(keys), "\n"])
    frame = pl.read_csv(
        cut.item().encode(), has_header=False, separator=_GAP, quote_char=None, infer_schema=False
    )
    cells = [_texts(tokens) for tokens in frame.get_columns()[1:]]
    return Grid(name, list(first), cells, pl.int_range(line, line + len(frame), eager=True))


def _texts(tokens: pl.Series) -> pl.Series:
    """What `records.as_text` gives for each JSON value."""
    texts = tokens.replace("null", None).str.strip_prefix('"').str.strip_suffix('"').replace("", None)
    odd = tokens.str.contains("\\", literal=True) | tokens.str.contains(_RESPELLED)
    if odd.any():
        values = _DECODER.decode(f"[{','.join(tokens.filter(odd).to_list())}]")
        texts = texts.scatter(odd.arg_true(), [str(value) for value in values])
    return texts
