"""An experiment's outcome in a word and in a sentence, for a report's headline and for a row of a list."""

from collections.abc import Sequence
from typing import NamedTuple

from optstop_engine.compare import ComparisonResult
from optstop_engine.outcome import Result
from registry.ledger.documents import Incident
from registry.report.figures import count, listed, point
from registry.report.page import Tone


class Finding(NamedTuple):
    label: str
    text: str
    tone: Tone


def finding(result: Result, incidents: Sequence[Incident] = ()) -> Finding:
    if incidents:
        text = f"Do not rely on this result: a failure was logged against it ({incidents[-1].kind})."
        return Finding("Incident", text, "bad")
    if result.state == "ABANDONED":
        return Finding("Abandoned", "The experiment was abandoned before its end.", "bad")
    if not result.looks:
        return Finding("Open", "The plan is registered, and no look has been taken yet.", "plain")
    text, tone = _finding(result) if result.comparisons else _precision_finding(result)
    label = (
        "Open"
        if result.state != "SEALED"
        else "Measured"
        if not result.comparisons
        else "Shown"
        if tone == "good"
        else "Not shown"
    )
    return Finding(label, text, tone) if result.formal else Finding(label, f"EXPLORATORY: {text}", "warn")


def _finding(status: Result) -> tuple[str, Tone]:
    every = status.comparisons
    shown = [each for each in every if each.decision == "STOP_EFFICACY"]
    still_open = sum(each.decision == "CONTINUE" for each in every)
    invalid = sum(each.decision == "INVALID" for each in every)
    tone: Tone = "good" if any(each.promotable for each in shown) else "bad" if invalid else "plain"
    first = every[0]
    if len(every) == 1:
        return first.sentence.partition(f": {first.candidate} minus {first.baseline} is ")[0].rstrip(
            "."
        ) + ".", tone
    one_baseline = len({(each.baseline, each.task) for each in every}) == 1
    rest = len(every) - len(shown) - still_open - invalid
    if one_baseline and shown and all(each.promotable for each in shown):
        parts = [f"{listed([each.candidate for each in shown])} {_is(len(shown))} {_claim(first)}"]
        if rest:
            parts.append(
                f"{rest}\xa0other {'candidate was' if rest == 1 else 'candidates were'} not shown to be"
            )
    elif one_baseline and not shown:
        parts = [f"No candidate {'has yet been' if still_open else 'was'} shown to be {_claim(first)}"]
    else:
        subject = "a difference" if first.margin is None else first.question.replace("_", "-")
        parts = [f"{len(shown)} of {len(every)} comparisons showed {subject}"]
    for number, state in ((still_open, "still open"), (invalid, "invalid")):
        if number:
            parts.append(f"{count(number, 'comparison')} {_is(number)} {state}")
    return "; ".join(parts) + ".", tone


def _is(number: int) -> str:
    return "is" if number == 1 else "are"


def _claim(each: ComparisonResult) -> str:
    if each.margin is None:
        return f"better than {each.baseline}"
    if each.question == "equivalence":
        return f"within {each.margin:.4g} of {each.baseline}"
    return f"at most {each.margin:.4g} worse than {each.baseline}"


def _precision_finding(status: Result) -> tuple[str, Tone]:
    groups = status.groups
    precise = sum(each.decision == "STOP_PRECISION" for each in groups)
    tone: Tone = "good" if precise == len(groups) else "plain"
    if len(groups) == 1:
        reached = "to" if precise else "short of" if status.state == "SEALED" else "not yet to"
        return (
            f"{groups[0].key['model']} scores {point(groups[0])}, measured {reached} the planned precision.",
            tone,
        )
    share = "All" if precise == len(groups) else f"{precise} of"
    so_far = "" if status.state == "SEALED" else " so far"
    return f"{share} {len(groups)} scores are measured to the planned precision{so_far}.", tone
