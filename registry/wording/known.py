"""Scores that were known before the trials, in words."""

from collections.abc import Sequence

from optstop_engine.compare.known import Obstacle
from plans.family import KnownScore

_KINDS: dict[KnownScore, str] = {
    "baseline": "the baseline's scores on file",
    "prior_score": "prior_score",
    "proxy": "the proxy scores",
}
_OBSTACLES: dict[Obstacle, str] = {
    "amendment": "an amendment keeps an order that has been seen",
    "benchmark": "its estimand is benchmark",
    "e_process": "its method is the e-process",
    "dropped_units": "it drops censored units",
}


def named(kinds: Sequence[KnownScore]) -> str:
    *others, last = (_KINDS[each] for each in kinds)
    return f"{', '.join(others)} and {last}" if others else last


def unused(kinds: Sequence[KnownScore], obstacle: Obstacle) -> str:
    return f"The estimates are not adjusted by {named(kinds)}, because {_OBSTACLES[obstacle]}."


def used(kinds: Sequence[KnownScore], removed: float | None) -> str:
    """Say what a plan's known scores do. On a pilot they `removed` this share of the variance."""
    saving = (
        "`replay` shows the saving on finished results."
        if removed is None
        else f"On the pilot they explain {removed:.0%} of the variance."
    )
    return f"The estimates are adjusted by {named(kinds)}, so it may need fewer trials than these figures say. {saving}"


def gained(kinds: Sequence[KnownScore], gain: float | None) -> str:
    """Say what known scores did for a selection, whose first two models they compared `gain` times as precisely."""
    if not kinds:
        return ""
    worth = (
        f" For the first two, that is as good as {gain:.1f} times the units." if gain and gain >= 1.05 else ""
    )
    return f"The gaps between the models are adjusted by {named(kinds)}.{worth}"
