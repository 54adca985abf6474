"""A report is made of plain blocks, and is rendered as HTML or Markdown. Escaping happens here and nowhere else."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from plans import BadInput

Tone = Literal["good", "warn", "bad", "plain"]

MAX_ROWS = 500
MAX_MARKDOWN_ROWS = 60
BRIEF_LINES = 20

_BRIEF_NOTES = 4
_BRIEF_FRAME = 10
"""The brief form has this many lines besides its notes and its table's rows."""
_GUTTER = 2
_WIDTH_STEPS = (36, 48, 60, 74, 88, 104, 120, 136, 999)
_LONG_TEXT = 18
"""Text that is longer than this many characters may break anywhere, and is given a column that wide."""

_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?![\d.])|(?<=^\d)[.)](?= )")
_AUTOLINK = re.compile(r"(@|#(?=\d)|:(?=//|\w+:)|www(?=\.))", re.IGNORECASE)
_FIGURES = re.compile(r"([-+\u2212<\d.,%() \xa0]|to|of|points){1,60}")
_FIGURE = re.compile(r"[-+\u2212<]? ?[\d.,]+(e[-+]\d+)?%?(\xa0points| of [\d,]+)?|")
_PLACES_OR_DATE = re.compile(r"\d+ to \d+|\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Tag:
    """A tag is a short state, drawn as a coloured pill."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Shaded:
    """This cell's background darkens with its share of the row."""

    text: str
    share: float


@dataclass(frozen=True)
class Link:
    """The web view links this cell to an experiment's page. A report file shows only its text."""

    text: str
    experiment: str


Cell = str | Tag | Shaded | Link


@dataclass(frozen=True)
class Text:
    """A text is a paragraph. Any tone but plain sets it off as an alert."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Code:
    text: str


class Table:
    """A table leaves out the columns that are blank throughout.

    Where a screen or a sheet of paper is narrower than `min_width`, each row is shown as a block of labelled figures.
    """

    def __init__(
        self, header: Sequence[str], rows: Iterable[Sequence[Cell]], style: str = "", most: int = MAX_ROWS
    ) -> None:
        rows = iter(rows)
        shown = list(islice(rows, most))
        self.total = len(shown) + sum(1 for _ in rows)
        kept = [at for at in range(len(header)) if style == "matrix" or any(row[at] != "" for row in shown)]
        self.header = [header[at] for at in kept]
        self.rows = [[row[at] for at in kept] for row in shown]
        self.numeric = [
            at > 0 and all(isinstance(cell := row[at], str) and _FIGURE.fullmatch(cell) for row in shown)
            for at in kept
        ]
        self.style = style

    @property
    def min_width(self) -> int:
        """Under this width, in characters, a column would be squeezed out of sight."""
        columns = zip(self.header, *self.rows, strict=True)
        return sum(
            _GUTTER + max(map(_unbroken_width, [*str(name).split(" "), *cells])) for name, *cells in columns
        )


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], Markup]
    """This is called only for HTML, so Markdown costs no drawing."""
    caption: str = ""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    caption: str = ""


@dataclass(frozen=True)
class Fold:
    """A screen hides these blocks until they are asked for. Paper shows them."""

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
    """A tile shows one figure or assurance on the first screen."""

    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Page:
    """A page is a report, which can be written as HTML or as Markdown.

    Example:
        page = lookseal.experiment_report(registry, "model-b-vs-a@3")
        print(page.headline)
        page.write("report.html")
    """

    kind: str
    title: str
    headline: str
    tone: Tone
    lead: str
    figures: Sequence[Tile]
    assurances: Sequence[Tile]
    sections: Sequence[Section]
    chart: Chart | None = None
    alarms: Sequence[str] = ()
    """Alarms tell of harm or of a failure, and come before the alerts, which advise care."""
    alerts: Sequence[str] = ()
    dateline: str = ""
    registered: bool = False
    highlights: Sequence[Block] = ()
    """These blocks end the first screen."""
    key_figures: Table | None = None
    """This table stands in for the chart and the sections in the brief form."""

    def html(self) -> str:
        """Return one document that needs no network and runs no script."""
        return TEMPLATES.get_template("page.html").render(page=self)

    def markdown(self) -> str:
        """Return the same text as Markdown, without charts and with long tables cut short."""
        text = TEMPLATES.get_template("page.md").render(page=self, most=MAX_MARKDOWN_ROWS)
        return re.sub(r"\n{3,}", "\n\n", text)

    def brief(self) -> str:
        """Return the first screen as at most 20 lines of Markdown, for a pull request."""
        notes = [*self.alarms, *self.alerts]
        if len(notes) > _BRIEF_NOTES:
            notes[_BRIEF_NOTES - 1 :] = [" ".join(notes[_BRIEF_NOTES - 1 :])]
        rows = BRIEF_LINES - _BRIEF_FRAME - len(notes)
        return TEMPLATES.get_template("brief.md").render(page=self, notes=notes, most=rows)

    def write(self, path: str | os.PathLike[str], *, brief: bool = False) -> None:
        """Write the report to `path`, whose extension, .html or .md, gives the format.

        With `brief`, it holds only the first screen.
        """
        if check_name(path) == ".md":
            text = self.brief() if brief else self.markdown()
        else:
            text = (replace(self, sections=()) if brief else self).html()
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")


def check_name(path: str | os.PathLike[str]) -> str:
    """Return the extension of a report's file, or refuse one that names no format."""
    if (suffix := Path(path).suffix.lower()) not in (".html", ".htm", ".md"):
        raise BadInput(f"{path}: a report's name ends in .html or .md.")
    return suffix


def visible(text: str) -> str:
    """Replace control characters with their escapes, so that a name cannot reorder or hide its neighbours."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


def _is_long(cell: Cell) -> bool:
    return not isinstance(cell, Tag) and len(_text(cell)) > _LONG_TEXT and not _FIGURES.fullmatch(_text(cell))


def _stays_whole(cell: Cell) -> bool:
    """A figure such as "80 of 200", a range of places and a date are never broken over lines."""
    return isinstance(cell, str) and bool(_FIGURE.fullmatch(cell) or _PLACES_OR_DATE.fullmatch(cell))


def _unbroken_width(cell: Cell) -> int:
    if _is_long(cell):
        return _LONG_TEXT
    if isinstance(cell, Tag):
        return len(cell.text) + _GUTTER
    return len(_text(cell)) if _stays_whole(cell) else max(map(len, _text(cell).split(" ")))


def _markdown(cell: Cell) -> str:
    text = " ".join(visible(_text(cell)).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Code hosts link addresses and notify @names after parsing; a word joiner stops that.
    return _AUTOLINK.sub("\\1\u2060", _MARKDOWN.sub(r"\\\g<0>", text))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{visible(text).rstrip()}\n{fence}"


def templates(*packages: str) -> Environment:
    """Load the reports' templates, and those of the packages that build on them."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "registry.report")]),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters |= {"md": _markdown, "fenced": _fenced, "kind": lambda block: type(block).__name__}
    environment.tests |= {"long": _is_long, "whole": _stays_whole}
    environment.globals |= {"width_steps": _WIDTH_STEPS, "with_links": False}
    return environment


TEMPLATES = templates()
