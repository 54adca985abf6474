"""Where an experiment stands, as its first screen: in a terminal, and at the top of its report."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from optstop_engine.outcome import Heading
from registry.ledger.claims import winners
from registry.ledger.discrepancies import Discrepancy
from registry.ledger.release_gate import release_gate
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Trial
from registry.report import trials
from registry.report.blocks import Block, Section, Text
from registry.report.layouts import layouts
from registry.report.page import Page
from registry.report.standing import deciding, finding, main_claims, size, standing_of
from registry.wording import unscored
from registry.wording.phrases import joined, listed, upper_first
from registry.wording.results import WordedResult

Command = Callable[..., str]
"""A function that makes a command to paste, from the words after `lookseal`."""

_NAMED = 3
_HEIR = re.compile(r"It was (?:amended|corrected) by (.+?)(?:, before any candidate had a score)?\.")


def sign_command(experiment: str, command: Command) -> str:
    return command("sign", experiment, "--approve", "--key", "KEY_FILE")


def changes_command(experiment: str, command: Command) -> str:
    return command("report", experiment, "--with-items")


def plain_command(*words: str) -> str:
    return shlex.join(["lookseal", *words])


def first_screen(status: ExperimentStatus, command: Command = plain_command) -> Page:
    """Lay out what every rendering of an experiment starts with."""
    found, lead = standing_of(status), size(status)
    if found.name == "Blocked":
        lead = f"Its own outcome was: {finding(status)} {lead}"
    elif found.name == "Abandoned":
        lead = f"At its last look: {_at_last_look(status)}" if status.looks else ""
    elif found.name in ("Invalid", "Undecided", "Imprecise"):
        lead = joined(lead, unscored.causes(status.unscored))
    elif status.need == "setup":
        model, cause = next(iter(status.broken.items()))
        lead = f"It is paused, because many of {model}'s trials {unscored.happened(cause)}."
    if len(passed := winners(status)) > 1 and not set(passed) & {
        each.baseline for each in status.comparisons
    }:
        lead += f" The {len(passed)} that passed were not compared with each other, so none is shown to be the best."
    return Page(
        kind="Experiment report",
        registered=True,
        title=status.experiment,
        headline=found.headline,
        tone=found.tone,
        lead=lead,
        next_step=next_step(status, found.name, command),
        alarms=[each for each in _alarms(status) if each[1:] not in found.text],
        alerts=list(_alerts(status)),
        key_figures=layouts(status)[0].key_figures(status),
    )


def status_page(status: ExperimentStatus, command: Command | None = plain_command) -> Page:
    """Lay out an experiment for a terminal. Without a `command` it suggests no next step."""
    page = first_screen(status, command) if command else replace(first_screen(status), next_step="")
    tables = [layout.key_figures(status) for layout in layouts(status)] if status.looks else []
    sections = [Section("", tables if sum(each.total for each in tables) > 1 else [])]
    return replace(page, sections=[*sections, Section("", list(_record(status)))])


def registration_page(status: ExperimentStatus, command: Command, *, created: bool) -> Page:
    """Lay out what `register` and `amend` print."""
    page = first_screen(status, command)
    gated = (
        ", and it passed the calibration gate"
        if status.formal and (status.comparisons or status.selection)
        else ""
    )
    return replace(
        page,
        headline=f"{'Registered' if created else 'Already registered:'} {status.experiment} ({status.label}){gated}.",
        sections=[Section("", [*map(Text, trials.provenances(status)), Text(f"Plan {status.plan_digest}")])],
    )


def next_step(status: ExperimentStatus, name: str, command: Command = plain_command) -> str:
    """Say what to do about the outcome of this name."""
    experiment, claim = status.experiment, deciding(status)
    if status.series == experiment:
        return command("series", "show", experiment)
    if name == "Open":
        return _what_it_needs(status, command)
    if name == "Invalid" or (name == "Undecided" and claim and claim.lost_to_missing):
        return _after_missing_scores(status, command)
    if name == "Abandoned" and (heir := _HEIR.fullmatch(status.reason or "")):
        return f"see its successor: {command('status', heir[1])}"
    if name == "Undecided" and (named := status.selection) and named.best and named.best == named.baseline:
        return f"keep {named.best}."
    export = command("export", experiment, "-o", "bundle.zip")
    changes = changes_command(experiment, command)
    advice = next((each.advice for each in status.groups if each.advice), "accept a wider precision.delta")
    return {
        "Passed": f"it clears the release gate. For an auditor: {export}",
        "Needs sign-off": f"an approver signs it: {sign_command(experiment, command)}",
        "EXPLORATORY": "for a result that can clear a release, register a formal plan before its trials are run.",
        "Blocked": f"do not release on it. For what happened: {command('log', experiment)}",
        "Regressed": "do not release it."
        + (f" To see what got worse: {changes}" if claim and claim.baseline and not claim.metric else ""),
        "Undecided": "do not release on it. "
        + ("A new release gets a new run." if status.series else "A larger set of new items may settle it."),
        "Imprecise": f"{advice}.",
    }.get(name, export)


def _what_it_needs(status: ExperimentStatus, command: Command) -> str:
    experiment = status.experiment
    match status.need:
        case "cost_cap":
            return command("run", experiment, "--max-cost", "HIGHER")
        case "setup":
            cause = next(iter(status.broken.values()))
            mend = (
                f"if the scorer is wrong, run {command('amend', experiment, '--scorer', 'KIND')}"
                if cause == "no_answer"
                else f"{unscored.remedy(cause)}, and run the plan again"
            )
            return f"{mend}. If the replies are the model's own: {command('run', experiment, '--max-failures', '0')}"
        case "replies":
            lost = command("reconcile", experiment, "--lost")
            return f"wait for its collector. If that has stopped, start it again, or give up on it: {lost}"
        case "run" | "look" | "reconcile" as name:
            return command(name, experiment)
    return command("rate" if status.need == "ratings" else "next", experiment)


def _after_missing_scores(status: ExperimentStatus, command: Command) -> str:
    """Say what to mend, and how to ask again. The question has had its one try, so a new name is not enough."""
    if status.series:
        again = "A new release gets a new run."
    elif status.formal and (status.comparisons or status.selection):
        again = (
            "Then run the plan under a new name, on new items or with an approver's consent "
            "(see `lookseal sign --help`)."
        )
    else:
        again = "Then run the plan under a new name."
    if status.unscored:
        listing = command("errors", status.experiment, "-o", "errors.csv")
        return f"{unscored.remedy(next(iter(status.unscored)))}. {again} To list those trials: {listing}"
    retried = any(each.retried for each in status.comparisons)
    return f"{unscored.remedy('error') if retried else 'mend that fault'}. {again}"


def labels(result: Heading) -> str:
    return f"{result.label}, {result.provenance}"


def trial_name(trial: Trial | Discrepancy) -> str:
    return f"{trial.model}, item {trial.item}{f' of {trial.task}' if trial.task else ''}, epoch {trial.epoch}"


def signoff(status: ExperimentStatus) -> str:
    """Say whether it is signed off, or what it lacks."""
    if (approval := status.approval) is None:
        return "A sign-off follows the seal."
    if not approval.approved:
        return f"Not signed off: {'; '.join(approval.lacking)}."
    names = [each.name for each in approval.signatures]
    return f"Signed off by {listed(names)}." if names else "The plan needs no sign-off."


def _at_last_look(result: WordedResult) -> str:
    return joined(finding(result), size(result))


def _alarms(status: ExperimentStatus) -> Iterator[str]:
    signatures = status.approval.signatures if status.approval is not None else ()
    rejections = {f"{each.name} rejected it": each.comment for each in signatures if not each.approve}
    for line in dict.fromkeys(
        [*release_gate(status).blockers, *(each.text for each in status.contradictions)]
    ):
        yield f"{line}: {rejections[line]}" if rejections.get(line) else f"{upper_first(line).rstrip('.')}."
    claims = main_claims(status.comparisons)
    harms = [
        f"{each.finding}."
        for each in status.comparisons
        if each.guardrail and (each.conclusion == "opposite" or each.refuted)
    ]
    harms += [
        f"{each.finding}." for each in reversed(claims) if each.harm and not each.promotable and claims[1:]
    ]
    harms += [harm for each in claims for harm in each.harms]
    yield from harms[:_NAMED]
    if harms[_NAMED:]:
        yield f"The report's tables show {len(harms) - _NAMED:,} more such results."
    if harmed := [each.sentence for each in status.handed_in if each.harm]:
        yield joined(*harmed[:_NAMED])


def _alerts(status: ExperimentStatus) -> Iterator[str]:
    yield from (f"Advisory: {each.text}" for each in status.advisories)
    yield from status.notes
    yield from [each.lag for each in main_claims(status.comparisons) if each.lag][:_NAMED]
    if status.reason:
        yield f"{'Finished early' if status.state == 'SEALED' else 'Abandoned'} because: {status.reason}"
    if status.amends:
        earlier = status.predecessor
        outcome = f"At that one's last look: {_at_last_look(earlier)}" if earlier and earlier.looks else ""
        yield joined(f"It amends {status.amends}, which keeps its own record.", outcome)
    yield from trials.alerts(status)
    yield from _handed_in(status)
    if status.discrepancies:
        yield f"{status.discrepancies:,} receipts are logged as discrepancies, and do not count."
    related = [
        each.experiment
        for each in status.related  # a series' other runs are expected, and its own page lists them
        if each.experiment != status.amends and not f"{each.experiment}@".startswith(f"{status.series}@")
    ]
    if related:
        yield f"The same question, or one like it, was also tried in {listed(related)}."


def _handed_in(status: ExperimentStatus) -> Iterator[str]:
    """Set the leading model's figure over all that was handed in beside that of the early stop."""
    claim, whole = deciding(status), [each for each in status.handed_in if each.task is None]
    if status.selection:
        whole = [
            each for each in whole if each.model == status.selection.ranking[0].model and not each.setting
        ]
    elif claim:
        subject = claim.candidate, claim.baseline, (claim.task,) if claim.task else ()
        whole = [each for each in whole if (each.model, each.baseline, each.setting) == subject]
    if len(whole) == 1 and not (claim and claim.format_estimate(claim.effect) == whole[0].figure):
        yield f"{whole[0].sentence} That figure describes, and decides nothing."


def _record(status: ExperimentStatus) -> Iterator[Block]:
    after = f" after look {status.looks}" if status.looks else ""
    yield Text(f"{status.experiment}: {status.state}{after} ({labels(status)}).")
    if status.looks:
        yield Text(trials.spending(status).note)
    yield from map(Text, trials.provenances(status))
    yield from (
        Text(f"  Not counted: {trial_name(each)}: {each.reason}") for each in status.discrepancy_examples[:5]
    )
    if (
        status.approval is not None
        and status.state == "SEALED"
        and (status.formal or status.approval.signatures)
    ):
        yield Text(signoff(status))
    if status.awaited.advice:
        yield Text(f"Look {status.looks + 1} waits:")
        yield from (Text(f"  {line}") for line in status.awaited.advice)
        for attempt in status.awaited.attempts[:5]:
            yield Text(
                f"  {attempt.status}: {trial_name(attempt)} (request id {attempt.request_id or 'blank'})"
            )
