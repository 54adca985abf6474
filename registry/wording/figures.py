"""Estimates, shares and the names of rows, as tables write them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from registry.wording.phrases import Notation, difference, places_for, score


class Estimated(Protocol):
    @property
    def estimate(self) -> float | None: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


class Paired(Protocol):
    @property
    def baseline(self) -> str | None: ...
    @property
    def candidate(self) -> str: ...
    @property
    def task(self) -> str | None: ...


def point(figure: Estimated, notation: Notation, signed: bool = False) -> str:
    """Write a score, such as 61.2%, or with `signed` a difference, such as +4.2 points."""
    return _number(figure.estimate, figure, notation, signed)


def span(figure: Estimated, notation: Notation, signed: bool = False) -> str:
    if figure.low is None or figure.high is None:
        return ""
    low, high = (_number(end, figure, notation, signed) for end in (figure.low, figure.high))
    return f"{low.removesuffix(' points')} to {high}"


def both(figure: Estimated | None, notation: Notation, signed: bool = False) -> str:
    if figure is None:
        return ""
    return f"{point(figure, notation, signed)} ({span(figure, notation, signed).removesuffix(' points')})"


def bare(value: float | None, notation: Notation, signed: bool = False) -> str:
    """Write a score or a difference that has no interval."""
    if value is None or notation == "plain":
        return decimal(value, signed)
    return (difference if signed else score)(value, notation)


def axis_of(label: str, notations: Iterable[Notation], signed: bool = False) -> tuple[str, int]:
    """Return the label of a chart's axis with its unit, and the factor that puts figures in that unit."""
    if set(notations) != {"percent"}:
        return label, 1
    return f"{label}, in {'points' if signed else 'percent'}", 100


def decimal(value: float | None, signed: bool = False) -> str:
    return "" if value is None else f"{value:{'+' if signed else ''}z.3f}"


def significant(value: float | None) -> str:
    """Write a cost, a time or a count with three significant digits, and never with an exponent."""
    if value is None:
        return ""
    return f"{value:,.{places_for(abs(value) / 10) if value else 0}f}"


def p_value(value: float | None) -> str:
    return "" if value is None else "< 0.0001" if value < 1e-4 else f"{value:.4f}"


def percent(share: float | None, places: int = 0) -> str:
    """Write a share as a percentage, which is never rounded to all or none."""
    if share is None:
        return ""
    step = 10.0 ** -(places + 2)
    return f"{min(max(share, step), 1 - step) if 0 < share < 1 else share:.{places}%}"


def share_or_blank(share: float) -> str:
    return percent(share, 1) if share else ""


def unscored(share: float, bound: str = "") -> str:
    """Return the clause that must follow a figure when some of its trials have no score."""
    return f", with {bound}{percent(share, 1)} of the trials unscored" if share else ""


def ranks(low: int | None, high: int | None) -> str:
    """Write the range that a rank may lie in, unless it is settled."""
    return "" if low == high else f"{low} to {high}"


def shown_of(most: int, total: int) -> str:
    return f" (the best {most} of {total})" if total > most else ""


def group_names(keys: Sequence[Mapping[str, str]]) -> list[str]:
    """Name each group by its model, and whichever other columns tell the groups apart."""
    columns = sorted({name for key in keys for name in key} - {"model"})
    telling = [name for name in columns if len({key.get(name) for key in keys}) > 1]
    return [" / ".join(key[name] for name in ("model", *telling) if name in key) for key in keys]


def pair_names(pairs: Sequence[Paired]) -> list[str]:
    """Name each comparison by its candidate, and by its baseline and task where those vary."""
    baselines, tasks = {each.baseline for each in pairs}, {each.task for each in pairs}
    return [
        each.candidate
        + (f" vs {each.baseline}" if len(baselines) > 1 and each.baseline else "")
        + (f" / {each.task}" if len(tasks) > 1 and each.task else "")
        for each in pairs
    ]


def _number(value: float | None, figure: Estimated, notation: Notation, signed: bool) -> str:
    """Write a value with the digits that its interval's width supports."""
    if value is None:
        return ""
    width = 0 if figure.low is None or figure.high is None else figure.high - figure.low
    # A group that ran every trial knows its score, and its width is then no more than rounding.
    exact = width <= 1e-4 * abs(figure.estimate or 0) or width < 1e-7
    places = 3 if exact or 0.01 <= width < 2 else places_for(width)
    sign = "+" if signed else ""
    if notation == "plain":
        return f"{value:{sign}z,.{places}f}"
    return f"{100 * value:{sign}z,.{max(1, places - 2)}f}{' points' if signed else '%'}"
