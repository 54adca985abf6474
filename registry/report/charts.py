"""Charts as inline SVG. All have one width, narrow enough for a phone."""

import io
import re
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec

from markupsafe import Markup

from registry.report.page import Tone, visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

P = ParamSpec("P")
Numbers = Sequence[float]

_WIDTH = 5.0
_INK, _SOFT, _BLUE = "#17222e", "#566270", "#2563a8"
_TONES = {"good": "#14704f", "warn": "#b07400", "bad": "#b3261e", "plain": "#566270"}
_SERIES = (_BLUE, "#d1691f", "#14704f", "#8e4ba8", "#b3261e", "#0e8a9c", "#7a6a2f", "#566270")
_LABEL = 28
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lookseal",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab3bd",
    "axes.labelcolor": _SOFT,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "xtick.color": _SOFT,
    "ytick.color": _SOFT,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
# Matplotlib's settings are global.
_DRAWING = threading.Lock()


class Bar(NamedTuple):
    name: str
    estimate: float
    low: float
    high: float
    tone: Tone | None = None


class Line(NamedTuple):
    name: str
    x: Numbers
    y: Numbers


def chart(plot: Callable[P, "Axes"]) -> Callable[P, Callable[[], Markup]]:
    """Turns a function that plots into one that takes the data now and draws when asked."""

    def draw(*args: P.args, **kwargs: P.kwargs) -> Markup:
        target = io.StringIO()
        with _style():
            figure: Any = plot(*args, **kwargs).figure
            figure.savefig(
                target, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        svg = target.getvalue()
        # Inside HTML it needs no prolog or namespaces, takes the page's font, and must not repeat ids.
        svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)
        svg = re.sub(r'<g id="[^"]*"', "<g", re.sub(r"(<text [^>]*?)font-family: [^;\"]*;? ?", r"\1", svg))
        return Markup(re.sub(r">\s+<", "><", svg))

    @wraps(plot)
    def later(*args: P.args, **kwargs: P.kwargs) -> Callable[[], Markup]:
        return partial(draw, *args, **kwargs)

    return later


@contextmanager
def _style() -> Iterator[None]:
    import matplotlib.style

    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser sets the text, in whichever font has the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _axes(x: str, y: str = "", height: float = 2.7, left: float = 0.62, legend: int = 0) -> "Axes":
    """Margins are in inches, with room on top for the rows of a legend."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    top = 0.1 + 0.19 * legend
    total = height + top
    axes = Figure((_WIDTH, total)).add_axes(
        (left / _WIDTH, 0.48 / total, 1 - (left + 0.2) / _WIDTH, (height - 0.48) / total)
    )
    axes.set(xlabel=visible(x), ylabel=y)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y" if y else "x")
    return axes


def _legend(axes: "Axes", columns: int, names: Sequence[str] | None = None) -> None:
    """Names are passed in, since Matplotlib drops labels that begin with an underscore."""
    given = () if names is None else (axes.lines[: len(names)], names)
    axes.legend(
        *given, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, borderaxespad=0.1, borderpad=0
    )


def _short(name: str, most: int) -> str:
    name = " ".join(visible(name).split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most - most // 2 - 1) :]}"


@chart
def forest(bars: Sequence[Bar], label: str, marks: Numbers = ()) -> "Axes":
    """The first mark is solid; the others are dashed."""
    wrapped = [textwrap.wrap(_short(bar.name, 2 * _LABEL), _LABEL) or [""] for bar in bars]
    names = ["\n".join(each) for each in wrapped]
    ems = max(
        sum(0.7 if char.isupper() else 0.54 if char.isascii() else 1 for char in line)
        for each in wrapped
        for line in each
    )
    pitch = 0.06 + 0.15 * max(map(len, wrapped))
    height = 0.62 + max(pitch * len(bars), min(0.4 * len(bars) + 0.6, 1.9))
    axes = _axes(label, height=height, left=min(0.2 + ems * 9.5 / 72, 2.8))
    rows = range(len(bars))
    colours = [_TONES[bar.tone] if bar.tone else _BLUE for bar in bars]
    for at, mark in enumerate(marks):
        axes.axvline(mark, color=_SOFT, linewidth=0.9, linestyle="--" if at else "-")
    axes.hlines(rows, [bar.low for bar in bars], [bar.high for bar in bars], colours, linewidth=2.2)
    axes.scatter([bar.estimate for bar in bars], rows, 42, colours, edgecolors="white", zorder=3)
    axes.set_yticks(rows, names, color=_INK, linespacing=1)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
    return axes


@chart
def path(units: Numbers, statistic: Numbers, efficacy: Numbers, futility: Numbers, tone: Tone) -> "Axes":
    """Bounds are NaN where a look has none."""
    axes = _axes("Units", "Statistic", height=2.3, legend=1)
    axes.plot(units, statistic, "o-", color=_INK, markersize=3.5, linewidth=1.4, label="Evidence", zorder=3)
    axes.plot(units[-1:], statistic[-1:], "o", color=_TONES[tone], markersize=8, zorder=4)
    bounds = [
        (efficacy, "Efficacy bound", _TONES["good"], 1),
        (futility, "Futility bound", _TONES["warn"], 0),
    ]
    bounds = [each for each in bounds if any(value == value for value in each[0])]
    for values, name, colour, _ in bounds:
        axes.plot(units, values, "_--", color=colour, linewidth=1.1, markersize=9, label=name)
    axes.plot((0, units[0]), (0, statistic[0]), color=_INK, linewidth=0.8, linestyle=":")
    axes.margins(y=0.15)
    limits = axes.get_ylim()
    for values, _, colour, side in bounds:
        # The shading reaches a little past the looks, so that a single look has some.
        reach = (units[0] - 0.08 * units[-1], *units, 1.08 * units[-1])
        axes.fill_between(
            reach, (values[0], *values, values[-1]), limits[side], color=colour, alpha=0.1, linewidth=0
        )
    axes.set(xlim=(0, units[-1] * 1.08), ylim=limits)
    _legend(axes, 3)
    return axes


@chart
def lines(
    series: Sequence[Line], x: str, y: str, level: float | None = None, diagonal: bool = False
) -> "Axes":
    """Up to eight series are named. More are drawn alike."""
    named = 1 < len(series) <= len(_SERIES)
    axes = _axes(x, y, legend=(len(series) + 1) // 2 if named else 0)
    for at, line in enumerate(series):
        colour, alpha = (_SERIES[at], 1.0) if len(series) <= len(_SERIES) else (_BLUE, 0.4)
        axes.plot(
            line.x,
            line.y,
            "o-",
            color=colour,
            alpha=alpha,
            linewidth=1.3,
            markersize=4,
            markevery=(1 if len(line.x) <= 12 else [-1]),
        )
    if level is not None:
        axes.axhline(level, color=_SOFT, linewidth=0.9, linestyle="--")
    if diagonal:
        axes.plot((0, 1), (0, 1), color=_SOFT, linewidth=0.9, linestyle="--")
    axes.set_ylim(bottom=0)
    if named:
        _legend(axes, 2, [_short(line.name, 26) for line in series])
    return axes


@chart
def against_full(full: Numbers, stopped: Numbers) -> "Axes":
    axes = _axes("Full run", "At the stop")
    ends = (min(*full, *stopped), max(*full, *stopped))
    axes.plot(ends, ends, color=_SOFT, linewidth=0.9, linestyle="--")
    axes.scatter(full, stopped, 16, _BLUE, alpha=0.35, linewidths=0)
    return axes


@chart
def histogram(values: Numbers, x: str, y: str, most: float) -> "Axes":
    axes = _axes(x, y, height=2.2)
    axes.hist(values, bins=40, range=(0, most), color=_BLUE)
    axes.axvline(most, color=_SOFT, linewidth=0.9, linestyle="--")
    return axes
