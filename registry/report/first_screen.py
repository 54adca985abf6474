"""A board reads this first: the decision in a sentence, its figures, and how far to trust it."""

import math
from collections.abc import Iterator

from registry.audit import Verification
from registry.ledger.checklist import failed_spot_check
from registry.ledger.details import ExperimentDetails
from registry.ledger.release_gate import release_gate
from registry.ledger.status import ExperimentStatus
from registry.report import comparisons, groups, ranking, trials
from registry.report.figures import (
    count,
    level,
    listed,
    upper_first,
)
from registry.report.outcome import at_last_look, finding, main_claims
from registry.report.page import Tile

_HARMS_NAMED = 3


def lead(details: ExperimentDetails) -> str:
    status, family = details.standing, details.plan.family
    ended = {"SEALED": "Sealed", "ABANDONED": "Abandoned"}.get(status.state, "Still open")
    claims = main_claims(status.comparisons)
    parts = [details.plan.description or ""]
    if status.state == "ABANDONED" and status.looks:
        parts.append(f"At its last look: {at_last_look(status)}")
    elif status.incidents:
        parts.append(f"Its own outcome was: {finding(status).text}")
    if len(claims) == 1:
        parts.append(claims[0].ending)
    passed = {each.candidate for each in claims if each.promotable}
    if len(passed) > 1 and not passed & {each.baseline for each in claims}:
        parts.append(
            f"The {len(passed)} that passed were not compared with each other, so none is shown to be the best."
        )
    if (series := details.plan.series) and series.run:
        parts.append(f"This is run {series.run.number} of the series {series.name}.")
    parts.append(f"{ended} after {count(status.looks, 'look')}." if status.looks else "")
    if family and status.formal:
        parts.append(f"The plan holds the chance of any false claim to {level(family.alpha)} over all looks.")
    elif not family and len(details.plan.models) > 1:
        parts.append("The plan measures each model and compares none.")
    return " ".join(filter(None, parts))


def alarms(details: ExperimentDetails) -> Iterator[str]:
    status = details.standing
    yield from (f"A failure is logged ({each.kind}): {each.reason}" for each in status.incidents)
    if failure := failed_spot_check(details.annotations):
        yield f"A spot check failed: {failure}."
    for each in status.approval.signatures if status.approval else ():
        if not each.approve:
            yield f"{each.name} rejected it" + (f": {each.comment}" if each.comment else ".")
    yield from comparisons.alarms(status.comparisons)
    if harmed := [each.sentence for each in status.handed_in if each.harm]:
        yield " ".join(harmed[:_HARMS_NAMED])


def alerts(details: ExperimentDetails) -> Iterator[str]:
    status = details.standing
    yield from (f"Advisory: {each.text}" for each in status.advisories)
    yield from status.notes
    yield from comparisons.lagging_tasks(status.comparisons)
    if status.reason:
        yield f"{'Finished early' if status.state == 'SEALED' else 'Abandoned'} because: {status.reason}"
    if status.amends:
        amends = f"It amends {status.amends}, which keeps its own record."
        earlier = status.predecessor
        yield (
            f"{amends} At that one's last look: {at_last_look(earlier)}"
            if earlier and earlier.looks
            else amends
        )
    if any(each.withheld for each in status.comparisons):
        yield "Failures, abstentions or the display order are past the plan's caps, so a conclusion was withheld."
    yield from trials.alerts(status, details.plan)
    yield from _handed_in(status)
    if status.discrepancies:
        yield f"Receipts logged as discrepancies, which do not count: {status.discrepancies:,}."
    series = details.plan.series  # its other runs are expected, and its own report lists them
    related = [
        name
        for name in (each.experiment for each in status.related)
        if name != status.amends and not (series and f"{name}@".startswith(f"{series.name}@"))
    ]
    if related:
        yield f"The same question, or one like it, was also tried in {listed(related)}."


def assurances(details: ExperimentDetails, verification: Verification | None) -> Iterator[Tile]:
    status = details.standing
    if status.formal:
        why = (
            "The plan passed the calibration gate."
            if details.plan.family
            else "It follows a registered plan."
        )
        yield Tile("Standing", "Formal", why, "good")
    else:
        why = "Some results are older than the plan." if status.predates_plan else "It makes no formal claim."
        yield Tile("Standing", "EXPLORATORY", why, "warn")
    yield trials.collection_tile(status, details.registered_at)
    yield _verification_tile(status, verification)
    yield _signoff_tile(status)
    if (
        details.plan.family
        and status.state == "SEALED"
        and status.formal
        and verification
        and verification.ok
    ):
        yield _release_tile(status)


def _release_tile(status: ExperimentStatus) -> Tile:
    gate = release_gate(status)
    if gate.ok:
        return Tile("Release gate", "Passes", f"For {listed(gate.candidates)}.", "good")
    assert status.approval is not None
    if gate.lacking == status.approval.lacking and all(each.approve for each in status.approval.signatures):
        return Tile("Release gate", "Not yet", "It waits for the sign-off.", "warn")
    if gate.failed_guardrails and not status.incidents:
        return Tile("Release gate", "Fails", f"Guardrails not held: {listed(gate.failed_guardrails)}.", "bad")
    return Tile("Release gate", "Fails", f"{upper_first(gate.lacking[0])}.", "bad")


def _verification_tile(status: ExperimentStatus, verification: Verification | None) -> Tile:
    if verification is None:
        why = "See the command at the end." if status.approval else "That follows the seal."
        return Tile("Verification", "Not verified", why)
    if verification.ok:
        return Tile(
            "Verification",
            "Verified",
            f"Signatures checked; {count(status.looks, 'look')} recomputed.",
            "good",
        )
    return Tile("Verification", "FAILED", verification.checks[0].detail, "bad")


def _signoff_tile(status: ExperimentStatus) -> Tile:
    approval = status.approval
    if approval is None:
        return Tile("Sign-off", "Not signed off", "That follows the seal.")
    if approval.approved and not approval.approvals:
        return Tile("Sign-off", "Not needed", "The plan asks for none.")
    if approval.approved:
        return Tile(
            "Sign-off", "Approved", f"By {listed([each.name for each in approval.signatures])}.", "good"
        )
    lacking = "; ".join(approval.lacking)
    if any(not each.approve for each in approval.signatures):
        return Tile("Sign-off", "Rejected", f"{lacking}.", "bad")
    return Tile("Sign-off", "Not signed off", f"{upper_first(lacking)}.", "warn")


def figures(status: ExperimentStatus) -> Iterator[Tile]:
    if status.selection:
        yield from ranking.tiles(status.selection)
    else:
        yield from (
            comparisons.tiles(status.comparisons) if status.comparisons else groups.tiles(status.groups)
        )
    yield from trials.spending_tiles(status)


def _handed_in(status: ExperimentStatus) -> Iterator[str]:
    """Set the figures of all that was handed in beside those of an early stop, which chance can flatter."""
    strongest = next(iter(main_claims(status.comparisons)), None)
    whole = (each for each in status.handed_in if each.task is None)
    for each in sorted(whole, key=lambda each: not strongest or each.name != strongest.name)[:1]:
        if (
            strongest is None
            or strongest.estimate is None
            or not math.isclose(each.estimate, strongest.estimate)
        ):
            yield f"{each.sentence} That figure describes, and decides nothing."
