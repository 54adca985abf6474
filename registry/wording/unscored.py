"""The causes of trials without a score, and what to do about each."""

from collections.abc import Mapping
from typing import NamedTuple

from registry.wording.phrases import listed

_CAUSES_NAMED = 4


class _Words(NamedTuple):
    happened: str
    remedy: str


_AS_WRONG = "if that is the model's own wrong answer, say so in the plan with `failures: {counts_as: worst}`"
_CAUSES = {
    "error": _Words("ended in an error", "mend what makes the calls fail"),
    "cut_off": _Words("hit the token limit", "raise `max_tokens` in the model's settings"),
    "filtered": _Words("met the provider's content filter", _AS_WRONG),
    "refusal": _Words("ended in a refusal", _AS_WRONG),
    "no_answer": _Words("held no answer that the scorer could find", _AS_WRONG),
    "unfinished": _Words("came to no normal end", "mend what ends the replies early"),
    "judge": _Words("failed at the judge", "mend what makes the judge's calls fail"),
    "abstained": _Words("got no grade from the judge or scorer", "mend the judge's prompt or the scorer"),
    "censored": _Words("lost the reply, as in a timeout", "mend what loses the replies, or raise --timeout"),
    "unstated": _Words("were handed in as failed or blank", "find out why those trials failed"),
}


def causes(counts: Mapping[str, int]) -> str:
    """Say why trials have no score, if any has none."""
    parts = [f"{number:,} {happened(cause)}" for cause, number in counts.items()]
    return f"Of the trials without a score, {listed(parts[:_CAUSES_NAMED], _CAUSES_NAMED)}." if parts else ""


def happened(cause: str) -> str:
    """Return the words that follow "trials" for one cause."""
    return _CAUSES[cause].happened


def remedy(cause: str) -> str:
    """Say what to do about one cause, as a clause."""
    return _CAUSES[cause].remedy
