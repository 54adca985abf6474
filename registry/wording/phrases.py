"""Numbers, shares and lists of names as text."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal

Notation = Literal["plain", "percent"]

ABOUT = {
    "population": "on items like these",
    "benchmark": "on these items, in expectation",
    "full_run": "in a full run of these items",
}
"""What a claim is about, for each estimand."""
UNSHOWN = {"CONTINUE": "Open", "STOP_FUTILITY": "Undecided", "MAX_SAMPLE": "Undecided", "INVALID": "Invalid"}
"""The outcome of each decision under which no claim was shown."""
_WEIGHING = {"equal": ", with each task weighing the same", "stated": ", with the plan's task weights"}


def about(estimand: str, task_weights: str, judge: str | None) -> str:
    """Say what a claim is about, and on whose word."""
    return ABOUT[estimand] + _WEIGHING.get(task_weights, "") + by_judge(judge)


def by_judge(judge: str | None) -> str:
    return f", by the judge {judge}" if judge else ""


def score(value: float, notation: Notation) -> str:
    """Write a score that has no interval, such as 61.2%."""
    return f"{value:z.1%}" if notation == "percent" else f"{value:z,.4g}"


def difference(value: float, notation: Notation) -> str:
    """Write a difference that has no interval, such as +4.2 points."""
    return f"{100 * value:+z.1f} points" if notation == "percent" else f"{value:+z,.3g}"


def distance(value: float, notation: Notation) -> str:
    """Write a margin or a least effect as the plan gave it, such as 5 points."""
    if notation == "plain":
        return f"{value:.6g}"
    points = f"{100 * value:.6g}"
    return "1 point" if points == "1" else f"{points} points"


def scaled(value: float, notation: Notation) -> str:
    """Write a distance that a plan gives on the score scaled to 0..1."""
    return distance(value, notation) + (" on the 0..1 scale" if notation == "plain" else "")


def places_for(width: float) -> int:
    """Return the decimal places that an interval of this width supports."""
    return max(0, 1 - math.floor(math.log10(width)))


def share(part: float) -> str:
    """Write a share with three digits, so that a part is never rounded to none or to all."""
    return f"{100 * (part if part == 1 else min(part, 0.999)):.3g}%"


def level(confidence: float) -> str:
    return f"{100 * confidence:.4g}%"


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3, word: str = "and") -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def by_model(shares: Mapping[str, float]) -> str:
    return " and ".join(f"{share(part)} of {model}'s trials" for model, part in shares.items())


def copies(models: Sequence[str]) -> str:
    """Warn that these models' epochs may be copies of each other, if there are any."""
    if not models:
        return ""
    return (
        f"No item's score ever changed between the epochs of {listed(models)}, so they may be copies, as from a "
        "fixed seed or a cache. The result then holds for those replies only."
    )


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def joined(*sentences: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, sentences))


def folded(text: str) -> str:
    """Drop case, width and accents, so that cafe finds Café however either was typed."""
    return "".join(
        each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each)
    )
