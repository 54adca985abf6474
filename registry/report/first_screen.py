"""What a board reads first: the decision in a sentence, its figures, and how far to trust it."""

from collections.abc import Iterator

from registry.audit import Verification
from registry.ledger.checklist import failed_spot_check
from registry.ledger.details import ExperimentDetails
from registry.ledger.release_gate import release_gate
from registry.ledger.status import ExperimentStatus
from registry.report import trials
from registry.report.figures import (
    count,
    level,
    listed,
    point,
    span,
    upper_first,
)
from registry.report.page import Tile


def lead(details: ExperimentDetails) -> str:
    status, family = details.standing, details.plan.family
    ended = {"SEALED": "Sealed", "ABANDONED": "Abandoned"}.get(status.state, "Still open")
    parts = [details.plan.description or "", f"{ended} after {count(status.looks, 'look')}."]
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


def alerts(details: ExperimentDetails) -> Iterator[str]:
    status = details.standing
    yield from (f"Advisory: {each.text}" for each in status.advisories)
    yield from status.notes
    if status.reason:
        yield f"{'Finished early' if status.state == 'SEALED' else 'Abandoned'} because: {status.reason}"
    if status.amends:
        states = {each.experiment: f" ({each.state})" for each in status.related if each.state}
        yield f"It amends {status.amends}{states.get(status.amends, '')}, which keeps its own outcome and report."
    if any(each.withheld for each in status.comparisons):
        yield "Failures, abstentions or the display order are past the plan's caps, so a conclusion was withheld."
    yield from trials.alerts(status, details.plan)
    if status.discrepancies:
        yield f"Receipts logged as discrepancies, which do not count: {status.discrepancies:,}."
    if related := [each.experiment for each in status.related if each.experiment != status.amends]:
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


def effect_tiles(status: ExperimentStatus) -> Iterator[Tile]:
    if measured := [each for each in status.comparisons if each.estimate is not None]:
        best = max(
            measured,
            key=lambda each: (each.promotable, (each.estimate or 0) * (1 if each.higher_is_better else -1)),
        )
        where = f" on {best.task}" if best.task else ""
        note = f"{level(best.confidence)} interval {span(best, True)}"
        note += "" if best.higher_is_better else "; lower is better"
        note += f"; the most favourable of {len(measured)}" if len(measured) > 1 else ""
        yield Tile(f"Effect: {best.candidate} minus {best.baseline}{where}", point(best, True), note)
    elif len(status.groups) == 1 and status.looks:
        group = status.groups[0]
        yield Tile(
            f"Score ({group.quantity})", point(group), f"{level(group.credibility)} interval {span(group)}"
        )
    elif widths := [g.high - g.low for g in status.groups if g.high is not None and g.low is not None]:
        yield Tile("Widest interval", f"{max(widths):.3g}", f"among {count(len(widths), 'group')}")
