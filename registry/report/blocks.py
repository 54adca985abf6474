"""The plain blocks that every screen and report is made of."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from markupsafe import Markup

Tone = Literal["good", "warn", "bad", "plain"]

MAX_ROWS = 500
ON_FIRST_SCREEN = 12

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
FIGURE = re.compile(r"[-+<]? ?[\d.,]+(e[-+]\d+)?%?( points?| of [\d,]+)?|")


@dataclass(frozen=True)
class Tag:
    """A short state, drawn as a coloured pill."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Shaded:
    """A cell whose background darkens with its share of the row."""

    text: str
    share: float


@dataclass(frozen=True)
class Link:
    """A cell that the web view links to an experiment's page. Elsewhere it is only text."""

    text: str
    experiment: str


Cell = str | Tag | Shaded | Link
Value = Cell | int | None
"""What a row may hold. A whole number is written with commas, and None is blank."""


@dataclass(frozen=True)
class Text:
    """A paragraph. Any tone but plain sets it off as an alert."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Code:
    text: str


class Table:
    """Rows under a header, less the columns that are blank throughout."""

    def __init__(
        self, header: Sequence[str], rows: Iterable[Iterable[Value]], style: str = "", most: int = MAX_ROWS
    ) -> None:
        rows = iter(rows)
        shown = [[_cell(value) for value in row] for row in islice(rows, most)]
        self.total = len(shown) + sum(1 for _ in rows)
        kept = [at for at in range(len(header)) if style == "matrix" or any(row[at] != "" for row in shown)]
        self.header = [header[at] for at in kept]
        self.rows = [[row[at] for at in kept] for row in shown]
        self.numeric = [
            at > 0 and all(isinstance(cell := row[at], str) and FIGURE.fullmatch(cell) for row in shown)
            for at in kept
        ]
        self.style = style

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Value]], style: str = "", most: int = MAX_ROWS) -> Self:
        """Make a table of rows that name their own columns."""
        rows = iter(rows)
        first = next(rows, None)
        if first is None:
            return cls([], [])
        return cls(list(first), (row.values() for row in chain([first], rows)), style, most)


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], "Markup"]
    """Called only for HTML, so that text and Markdown cost no drawing."""
    caption: str = ""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    caption: str = ""


@dataclass(frozen=True)
class Fold:
    """Blocks that a browser hides until they are asked for. Paper shows them, and a terminal does not."""

    title: str
    blocks: Sequence["Block"]


Block = Text | Code | Table | Charts | Fold


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    descriptive: bool = False


@dataclass(frozen=True)
class Tile:
    """One figure or assurance on a report's first screen."""

    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"


def inert(text: str) -> str:
    """Replace control characters with their escapes, so that a name cannot reorder or hide its neighbours."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


def _cell(value: Value) -> Cell:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value
