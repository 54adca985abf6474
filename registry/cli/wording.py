"""This module holds the results as lines that a person can act on."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from registry.cli.console import DEFAULT_REGISTRY
from registry.cli.selection import ranking_lines

if TYPE_CHECKING:
    from optstop_engine.outcome import Heading, Result
    from registry.audit import Check
    from registry.ledger.advisories import Advisory
    from registry.ledger.approval import Approval
    from registry.ledger.discrepancies import Discrepancy
    from registry.ledger.release_gate import ReleaseGate
    from registry.ledger.status import ExperimentStatus, Related
    from registry.ledger.trials import Trial

_LISTED = 8


def suggest(location: str, *words: str) -> str:
    """Return a command to paste. A URL may hold a password, so it is not repeated."""
    implied = location == (os.environ.get("LOOKSEAL_REGISTRY") or DEFAULT_REGISTRY)
    where = () if implied else ("--registry", "URL" if re.search("://.*[@?]", location) else location)
    return shlex.join(["lookseal", *words, *where])


def labels(result: "Heading") -> str:
    return f"{result.label}, {result.provenance}"


def trial_name(trial: "Trial | Discrepancy") -> str:
    return f"{trial.model}, item {trial.item}{f' of {trial.task}' if trial.task else ''}, epoch {trial.epoch}"


def result_lines(result: "Result") -> Iterator[str]:
    after = f" after look {result.looks}" if result.looks else ""
    yield f"{result.experiment}: {result.state}{after} ({labels(result)})"
    if not result.looks:
        yield f"No look yet. The plan could use {result.planned_trials:,} trials."
        return
    if result.selection:
        yield from ranking_lines(result.selection)
    yield from (f"  {each.decision:<14}  {each.sentence}" for each in result.comparisons)
    yield from (f"  {each.decision:<14}  {each.sentence}" for each in result.groups)
    spent = f"Used {result.trials:,} of the {result.planned_trials:,} trials that the plan could use"
    saved = 100 * (result.planned_trials - result.trials) // result.planned_trials
    yield f"{spent}: {saved}% saved." if result.state == "SEALED" else f"{spent} so far."
    lacking = [each for each in result.counts if each.failed or each.abstained or each.censored]
    for each in lacking:
        against = f" against {each.baseline}" if each.baseline else ""
        yield (
            f"{each.model}{against}: {each.failed:,} failed, {each.abstained:,} abstained and "
            f"{each.censored:,} censored, of {each.trials:,} trials."
        )
    if len(lacking) < len(result.counts):
        yield f"No {'other model had a ' if lacking else ''}failed, abstained or censored trial."


def status_lines(status: "ExperimentStatus") -> Iterator[str]:
    yield from result_lines(status)
    yield from (each.sentence for each in status.replies if each.counts)
    yield from advisory_lines(status.advisories)
    if status.reason:
        yield f"{'Finished early' if status.state == 'SEALED' else 'Abandoned'} because: {status.reason}"
    yield from reuse_lines(status)
    yield from (
        f"Descriptive: {each.sentence}"
        for each in [each for each in status.handed_in if each.harm or not each.task][:_LISTED]
    )
    yield from status.notes
    if status.discrepancies:
        yield f"{status.discrepancies:,} receipts are logged as discrepancies and do not count:"
        yield from (f"  {trial_name(each)}: {each.reason}" for each in status.discrepancy_examples[:5])
    if status.related:
        generation = (
            f"Generation {status.generation} of its family. "
            if (status.comparisons or status.selection) and not status.series
            else ""
        )
        yield generation + related_line(status.related)
    yield from (f"A {each.kind} failure is logged: {each.reason}" for each in status.incidents)
    if status.approval and status.state == "SEALED" and (status.formal or status.approval.signatures):
        yield from approval_lines(status.approval)
    if status.awaited.advice:
        yield f"Look {status.looks + 1} waits:"
        yield from (f"  {line}" for line in status.awaited.advice)
        for attempt in status.awaited.attempts[:5]:
            yield f"  {attempt.status}: {trial_name(attempt)} (request id {attempt.request_id or 'blank'})"


def reuse_lines(status: "ExperimentStatus") -> Iterator[str]:
    if status.amends:
        earlier = status.predecessor if status.predecessor and status.predecessor.looks else None
        yield f"It amends {status.amends}, which " + ("stood like this:" if earlier else "had no look.")
        if earlier:
            yield from (f"  {each.sentence}" for each in earlier.comparisons or earlier.groups)
    if status.trials_reused:
        yield f"{status.trials_reused:,} of those trials were reused."
    for model in status.models:
        sources = [
            f"{each.trials:,} trials from "
            + (f"{each.source} (sealed {each.sealed_at[:10]})" if each.sealed_at else "a pinned file")
            for each in model.reused
        ]
        more = f" and {len(sources) - _LISTED:,} more" if len(sources) > _LISTED else ""
        yield f"{model.model} is {model.provenance}" + (
            f", with {', '.join(sources[:_LISTED])}{more}." if sources else "."
        )


def related_line(related: "list[Related]") -> str:
    names = [
        f"{each.experiment} ({each.state})" if each.state else each.experiment for each in related[-_LISTED:]
    ]
    earlier = f"{len(related) - _LISTED:,} others, and " if len(related) > _LISTED else ""
    return f"Related experiments: {earlier}{', '.join(names)}."


def gate_lines(found: "ReleaseGate") -> Iterator[str]:
    if found.ok:
        yield f"PASS: {found.experiment} is a verified, formal, approved win for {', '.join(found.candidates)}."
    else:
        yield f"FAIL: {found.experiment} does not clear a release ({found.outcome})."
        yield from (f"  - {line}" for line in found.lacking)
    yield from found.warnings
    yield from advisory_lines(found.advisories)


def advisory_lines(advisories: "list[Advisory]") -> Iterator[str]:
    yield from (f"Advisory ({each.name}): {each.text}" for each in advisories)


def approval_lines(approval: "Approval") -> Iterator[str]:
    done = "Signed off." if approval.approvals else "It needs no sign-off."
    yield done if approval.approved else f"Not signed off: {'; '.join(approval.lacking)}."
    for each in approval.signatures:
        role, comment = f" ({each.role})" if each.role else "", f": {each.comment}" if each.comment else ""
        yield f"  {'approved' if each.approve else 'rejected'} by {each.name}{role}{comment}"


def next_step(location: str, experiment: str, state: str) -> str:
    if state in ("SEALED", "ABANDONED"):
        return f"Next: {suggest(location, 'export', experiment, '-o', 'bundle.zip')}"
    return f"Next: {suggest(location, 'look' if state == 'LOOK_READY' else 'next', experiment)}"


def check_lines(checks: "list[Check]") -> Iterator[str]:
    yield from (f"  {'ok' if each.ok else 'FAILED':<6}  {each.name:<11}  {each.detail}" for each in checks)
