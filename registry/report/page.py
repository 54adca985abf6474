"""A report as plain blocks, and its two renderings. Escaping happens here and nowhere else."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from plans import BadInput

Tone = Literal["good", "warn", "bad", "plain"]

MAX_ROWS = 500
MAX_MARKDOWN_ROWS = 60

_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?![\d.])|(?<=^\d)[.)](?= )")
_AUTOLINK = re.compile(r"(@|#(?=\d)|:(?=//|\w+:)|www(?=\.))", re.IGNORECASE)
_FIGURE = re.compile(r"[-+\u2212<]? ?[\d.,]+(e[-+]\d+)?%?( of [\d,]+)?|")


@dataclass(frozen=True)
class Tag:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Shaded:
    text: str
    share: float


Cell = str | Tag | Shaded


@dataclass(frozen=True)
class Text:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Code:
    text: str


class Table:
    """Columns that are blank throughout are left out."""

    def __init__(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], style: str = "") -> None:
        rows = iter(rows)
        shown = list(islice(rows, MAX_ROWS))
        self.total = len(shown) + sum(1 for _ in rows)
        kept = [at for at in range(len(header)) if style == "matrix" or any(row[at] != "" for row in shown)]
        self.header = [header[at] for at in kept]
        self.rows = [[row[at] for at in kept] for row in shown]
        self.numeric = [
            at > 0 and all(isinstance(cell := row[at], str) and _FIGURE.fullmatch(cell) for row in shown)
            for at in kept
        ]
        self.style = style


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[], Markup]
    """Called only for HTML."""
    caption: str = ""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    caption: str = ""


@dataclass(frozen=True)
class Fold:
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
    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    headline: str
    tone: Tone
    lead: str
    figures: Sequence[Tile]
    assurances: Sequence[Tile]
    sections: Sequence[Section]
    chart: Chart | None = None
    alerts: Sequence[str] = field(default_factory=tuple)
    dateline: str = ""
    registered: bool = False

    def html(self) -> str:
        """One file that needs no network and runs no script."""
        return _TEMPLATES.get_template("page.html").render(page=self)

    def markdown(self) -> str:
        """For a pull request: without charts, and with long tables cut short."""
        text = _TEMPLATES.get_template("page.md").render(page=self, most=MAX_MARKDOWN_ROWS)
        return re.sub(r"\n{3,}", "\n\n", text)

    def write(self, path: str | os.PathLike[str]) -> None:
        """In the format that the name's extension gives."""
        text = self.markdown() if check_name(path) == ".md" else self.html()
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")


def check_name(path: str | os.PathLike[str]) -> str:
    """The extension of a report's file."""
    if (suffix := Path(path).suffix.lower()) not in (".html", ".htm", ".md"):
        raise BadInput(f"{path}: a report's name ends in .html or .md.")
    return suffix


def visible(text: str) -> str:
    """Control characters as their escapes, so that a name cannot reorder or hide its neighbours."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _markdown(cell: Cell) -> str:
    text = " ".join(visible(cell if isinstance(cell, str) else cell.text).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # Code hosts link addresses and notify @names after parsing; a word joiner stops that.
    return _AUTOLINK.sub("\\1\u2060", _MARKDOWN.sub(r"\\\g<0>", text))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{visible(text).rstrip()}\n{fence}"


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("registry.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters |= {"md": _markdown, "fenced": _fenced, "kind": lambda block: type(block).__name__}
    return environment


_TEMPLATES = _environment()
