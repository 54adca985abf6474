"""What a board reads first: the decision in a sentence, its figures, and how far to trust it."""

from collections.abc import Iterator

import polars as pl

from registry.audit import Verification
from registry.ledger.details import ExperimentDetails
from registry.ledger.status import ExperimentStatus
from registry.report.figures import (
    count,
    level,
    listed,
    percent,
    point,
    span,
)
from registry.report.page import Tile


def lead(dossier: ExperimentDetails) -> str:
    status, family = dossier.standing, dossier.plan.family
    ended = {"SEALED": "Sealed", "ABANDONED": "Abandoned"}.get(status.state, "Still open")
    parts = [dossier.plan.description or "", f"{ended} after {count(status.looks, 'look')}."]
    if family and status.formal:
        parts.append(f"The plan holds the chance of any false claim to {level(family.alpha)} over all looks.")
    elif not family and len(dossier.plan.models) > 1:
        parts.append("The plan measures each model and compares none.")
    return " ".join(filter(None, parts))


def alerts(status: ExperimentStatus) -> Iterator[str]:
    yield from (f"Advisory: {each.text}" for each in status.advisories)
    yield from status.notes
    if status.reason:
        yield f"Abandoned because: {status.reason}"
    yield from (f"A {each.kind} failure is logged: {each.reason}" for each in status.incidents)
    if any(each.withheld for each in status.comparisons):
        yield "Failures, abstentions or the display order are past the plan's caps, so efficacy was withheld."
    if status.discrepancies:
        yield f"Receipts logged as discrepancies, which do not count: {status.discrepancies:,}."
    if status.related:
        yield f"The same question was also tried in {listed([each.experiment for each in status.related])}."


def status_tiles(status: ExperimentStatus) -> Iterator[Tile]:
    if status.formal:
        why = (
            "The registered plan passed the gate." if status.comparisons else "It follows a registered plan."
        )
        yield Tile("Standing", "Formal", why, "good")
    else:
        why = "Some results are older than the plan." if status.predates_plan else "It makes no formal claim."
        yield Tile("Standing", "EXPLORATORY", why, "warn")
    if not status.receipts:
        yield Tile("Collection", "No results yet")
    elif status.provenance == "live":
        yield Tile("Collection", "Live", "Every attempt was logged before it was sent.", "good")
    else:
        yield Tile("Collection", "Imported", "Nothing proves that the plan came before the data.", "warn")


def verified_tile(status: ExperimentStatus, verification: Verification | None) -> Tile:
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


def signed_tile(status: ExperimentStatus) -> Tile:
    approval = status.approval
    if approval is None:
        return Tile("Sign-off", "Not signed off", "That follows the seal.")
    if approval.approved:
        return Tile(
            "Sign-off", "Approved", f"By {listed([each.name for each in approval.signatures])}.", "good"
        )
    lacking = "; ".join(approval.lacking)
    if any(not each.approve for each in approval.signatures):
        return Tile("Sign-off", "Rejected", f"{lacking}.", "bad")
    return Tile("Sign-off", "Not signed off", f"{lacking[0].upper()}{lacking[1:]}.", "warn")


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


def spending_tiles(status: ExperimentStatus, receipts: pl.DataFrame | None) -> Iterator[Tile]:
    """Trials that were run but not used are spent, not saved."""
    planned, usage = status.planned_trials, status.usage
    run = max(status.trials, status.receipts)
    extra = f"; {run:,} were run" if run > status.trials else ""
    yield Tile("Trials used", f"{status.trials:,}", f"of a full run's {planned:,}{extra}")
    if status.state != "SEALED":
        return
    unspent = max(planned - run, 0)
    note = f"{count(unspent, 'trial')} never run"
    if usage.cost:
        price = receipts["cost"].mean() if receipts is not None else None
        saved = unspent * (price if isinstance(price, float) else usage.cost / run)
        note += f", worth about {saved:,.2f}; {usage.cost:,.2f} was spent"
    elif tokens := usage.input_tokens + usage.output_tokens:
        note += f", or about {unspent * tokens / run:,.0f} tokens"
    if run > status.trials:
        note += f". Stopping on time saves {(planned - status.trials) * 100 // planned}%."
    yield Tile("Saved", percent(unspent * 100 // planned / 100), note)
