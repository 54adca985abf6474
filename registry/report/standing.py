"""An experiment's outcome under its one name, and in one sentence. It always agrees with the release gate."""

from collections.abc import Sequence
from typing import NamedTuple

from registry.ledger.claims import claims_of, statistical_outcome, winners
from registry.ledger.release_gate import release_gate
from registry.ledger.status import ExperimentStatus
from registry.report.blocks import Tag, Tone
from registry.wording.comparisons import WordedComparison
from registry.wording.figures import unscored
from registry.wording.groups import WordedGroup
from registry.wording.phrases import by_judge, count, joined, listed
from registry.wording.results import WordedResult

TONES: dict[str, Tone] = {
    "Passed": "good",
    "Shown": "good",
    "Measured": "good",
    "Needs sign-off": "warn",
    "EXPLORATORY": "warn",
    "Imprecise": "warn",
    "Regressed": "bad",
    "Blocked": "bad",
    "Invalid": "bad",
    "Abandoned": "bad",
    "Undecided": "plain",
    "Open": "plain",
}
"""Every name that an outcome has. Shown is said of the data alone, and only what `gate` lets through is Passed."""


class Standing(NamedTuple):
    name: str
    text: str
    tone: Tone
    formal: bool = True

    @property
    def label(self) -> str:
        return self.name if self.formal or self.name == "EXPLORATORY" else f"{self.name} (EXPLORATORY)"

    @property
    def headline(self) -> str:
        return f"{self.label}: {self.text}"


def tag(name: str) -> Tag:
    return Tag(name, TONES[name])


def standing_of(status: ExperimentStatus) -> Standing:
    gate = release_gate(status)
    found = standing(status, gate.blockers, signed_off=gate.ok)
    held = [each.candidate for each in status.contradictions if each.candidate]
    if held and not gate.blockers:
        found = _warned(found, f"But no pass of {listed(held)} stands.")
    seen = {part.task for each in status.comparisons for part in each.tasks if part.harm}
    unseen = [each.task for each in status.handed_in if each.harm and each.task and each.task not in seen]
    if unseen and found.name != "Blocked":  # the looks stopped too early to see these
        return _warned(
            found, f"But all that was handed in shows a loss on {listed([*dict.fromkeys(unseen)])}."
        )
    return found


def standing(result: WordedResult, blockers: Sequence[str] = (), *, signed_off: bool = True) -> Standing:
    """Name and state an outcome. `blockers` stand against it whoever signs."""
    name, text = outcome(result), finding(result)
    if name == "Abandoned":
        text = "It was abandoned before its end, and concludes nothing."
    elif blockers and name in ("Shown", "Measured"):
        return Standing(
            "Blocked", f"Do not rely on this result, because {blockers[0].rstrip('.')}.", "bad", result.formal
        )
    elif name == "Shown":
        name = "EXPLORATORY" if not result.formal else "Passed" if signed_off else "Needs sign-off"
    found = Standing(name, text, "bad" if blockers else TONES[name], result.formal)
    claims = main_claims(result.comparisons)
    if harmed := [each for each in claims if not each.harm and any(part.harm for part in each.tasks)]:
        tasks = listed([part.task for part in harmed[0].tasks if part.harm])
        others = f", and {count(len(harmed) - 1, 'other')} on some task" if harmed[1:] else ""
        return _warned(found, f"But {harmed[0].candidate} is worse on {tasks}{others}.")
    leaning = name == "Undecided" and any(
        each.harm or each.conclusion == "shown" for each in result.comparisons
    )
    return _warned(found) if leaning or not result.formal else found


def _warned(found: Standing, warning: str = "") -> Standing:
    return found._replace(text=joined(found.text, warning), tone="bad" if found.tone == "bad" else "warn")


def outcome(result: WordedResult, candidate: str | None = None) -> str:
    """Name what the data came to, for all or for one candidate, before any sign-off."""
    if candidate is None and result.state != "SEALED":
        return "Abandoned" if result.state == "ABANDONED" else "Open"
    if winners(result, candidate):
        return "Shown"
    if statistical_outcome(result, candidate) == "regressed":
        return "Regressed"
    names = {each.outcome for each in result.comparisons if candidate in (None, each.candidate)}
    if result.selection:
        names.add(result.selection.outcome)
    names = names or {each.outcome for each in result.groups}
    return next((name for name in ("Invalid", "Open", "Imprecise", "Measured") if name in names), "Undecided")


def finding(result: WordedResult) -> str:
    """State what the last look found."""
    if not result.looks:
        return "The plan is registered, and no look has been taken yet."
    if result.selection:
        return joined(f"{result.selection.finding}.", *(f"{each.finding}." for each in result.comparisons))
    if not result.comparisons:
        return _scores(result.groups, result.state == "SEALED")
    claims = main_claims(result.comparisons)
    guardrails = [each for each in result.comparisons if each.guardrail]
    if len(claims) == 1:
        return _with_guardrails(claims[0], guardrails)
    if len(claims) == len(claims_of(result)) and len({(each.baseline, each.task) for each in claims}) == 1:
        claim = claims[0].claim + claims[0].about + (", with every guardrail held" if guardrails else "")
        return _candidates(claim, {each.candidate: outcome(result, each.candidate) for each in claims})
    shown = sum(each.conclusion == "shown" for each in claims)
    others = {
        "regressed": sum(each.conclusion == "opposite" for each in claims),
        "still open": sum(each.outcome == "Open" for each in claims),
        "invalid": sum(each.outcome == "Invalid" for each in claims),
        "of the guardrails failed": sum(each.outcome == "Regressed" for each in guardrails),
    }
    rest = "".join(f"; {number} {state}" for state, number in others.items() if number)
    return f"{shown} of {len(claims)} comparisons showed {claims[0].noun}{rest}."


def size(result: WordedResult) -> str:
    """State the figure that the outcome rests on, and why it ended if it is undecided."""
    if not result.looks:
        return f"It could use {result.planned_trials:,} trials."
    if selection := result.selection:
        return joined(
            selection.size,
            selection.saving,
            selection.ending,
            selection.losses,
            *(each.size for each in result.comparisons),
        )
    if claim := deciding(result):
        return joined(claim.size, claim.saving, claim.ending, claim.losses)
    return "" if result.groups[1:] else result.groups[0].sentence


def main_claims(comparisons: Sequence[WordedComparison]) -> list[WordedComparison]:
    """Sort the claims that passed before the others, and each kind by its effect in the score's direction."""

    def strength(each: WordedComparison) -> tuple[bool, bool, bool, float]:
        valid = each.effect is not None and each.decision != "INVALID"
        advantage = (each.effect or 0) * (1 if each.higher_is_better else -1)
        return each.promotable, each.conclusion == "shown", valid, advantage

    return sorted((each for each in comparisons if not each.guardrail), key=strength, reverse=True)


def deciding(result: WordedResult) -> WordedComparison | None:
    """Return the strongest candidate's main claim or, if another of its claims blocks it, that one."""
    for strongest in main_claims(result.comparisons)[:1]:
        rows = claims_of(result).get(strongest.candidate, ())
        own = [each for each in result.comparisons if each in rows]
        failed = [each for each in own if each.conclusion == "opposite" or each.refuted]
        unshown = [each for each in own if each.conclusion != "shown" and strongest.conclusion == "shown"]
        return (failed or unshown or [strongest])[0]
    return None


def _with_guardrails(claim: WordedComparison, guardrails: Sequence[WordedComparison]) -> str:
    if failed := [each.guardrail or "" for each in guardrails if each.conclusion == "opposite"]:
        return f"{claim.candidate} fails its guardrail on {listed(failed)}."
    if not guardrails or claim.conclusion != "shown":
        return f"{claim.finding}."
    if unsettled := [each.guardrail or "" for each in guardrails if each.conclusion != "shown"]:
        return f"{claim.finding}, but its guardrail on {listed(unsettled)} has not been shown to hold."
    held = {1: "its guardrail holds", 2: "both guardrails hold"}.get(
        len(guardrails), f"all {len(guardrails)} guardrails hold"
    )
    return f"{claim.finding}, and {held}."


def _candidates(claim: str, outcomes: dict[str, str]) -> str:
    """Name the strongest of those that passed, and count the rest. `outcomes` has the strongest first."""
    passed = [name for name, its_outcome in outcomes.items() if its_outcome == "Shown"]
    if passed:
        parts = [f"{listed(passed)} {'are' if passed[1:] else 'is'} {claim}"]
    else:
        parts = [
            f"No candidate {'has yet been' if 'Open' in outcomes.values() else 'was'} shown to be {claim}"
        ]
    for other in ("Regressed", "Open", "Invalid", *(["Undecided"] if passed else [])):
        if names := [name for name, its_outcome in outcomes.items() if its_outcome == other]:
            verb = "" if other == "Regressed" else "are " if names[1:] else "is "
            parts.append(f"{f'{len(names)} candidates' if names[1:] else names[0]} {verb}{other.lower()}")
    return "; ".join(parts) + "."


def _scores(groups: Sequence[WordedGroup], sealed: bool) -> str:
    precise, invalid = (sum(each.outcome == name for each in groups) for name in ("Measured", "Invalid"))
    missing, first = max(each.missing_share for each in groups), groups[0]
    if groups[1:]:
        share = "All" if precise == len(groups) else f"{precise} of"
        ending = ("" if sealed else " so far") + (f"; {invalid} invalid" if invalid else "")
        ending += unscored(missing, "up to ")
        return f"{share} {len(groups)} scores are measured to the planned precision{ending}."
    if invalid or first.estimate is None:
        return f"Nothing is concluded for {first.name}{unscored(missing)}."
    reached = "to" if precise else "short of" if sealed else "not yet to"
    return (
        f"{first.name} scores {first.format_score(first.estimate)}{by_judge(first.judge)}, "
        f"measured {reached} the planned precision{unscored(missing)}."
    )
