"""Amend an open experiment: a successor takes over its order and its receipts."""

from typing import Any

from pydantic import BaseModel

from optstop_engine.design import Design
from plans import Items, Plan, Refused
from plans.amendment import forbidden_change
from plans.written import read_written
from registry.ledger.amendment import consent_needed
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.reuse import Source
from registry.protocol.context import Context
from registry.protocol.operation import operation
from registry.protocol.sources import Sources
from registry.store import Session


class WrittenPlan(BaseModel):
    fields: dict[str, Any]
    items: dict[str, list[str]]


@operation("author")
def written_plan(context: Context, experiment: str) -> WrittenPlan:
    """Return the plan as its author wrote it, and its items, to draft an amendment from."""
    with context.reading(experiment) as (session, ledger):
        return WrittenPlan(
            fields=_written(session, ledger), items=ledger.opening.whole_items(session.blob).columns
        )


def require_amendable(ledger: ExperimentLedger) -> None:
    if ledger.sealed:
        raise Refused(
            f"{ledger.name} is {ledger.phase}, and only an open experiment can be amended.", code="sealed"
        )
    if ledger.attempts.open:
        raise Refused(
            f"{ledger.name} has {len(ledger.attempts.open):,} attempts without an outcome. End them first: "
            "run it again, or see `lookseal reconcile`.",
            code="not_ready",
        )


def require_successor(
    session: Session, sources: Sources, plan: Plan, items: Items, predecessor: ExperimentLedger
) -> None:
    """An amendment may drop items, correct the scorer and add models. All else stays as it was registered."""
    changed = forbidden_change(_written(session, predecessor), plan, items)
    old = predecessor.design.items
    if not set(items.keys) <= set(old.keys):
        changed = "the items, some of which are new"
    elif content := sources.other_content(sources.read(predecessor.name)):
        changed = content
    if changed:
        raise Refused(
            f"An amendment may only drop items, correct the scorer or add models. This one changes {changed}.",
            code="amendment",
        )


def require_no_consent_needed(successor: Design, predecessor: Source) -> None:
    if reason := consent_needed(successor, predecessor):
        raise Refused(
            f"A formal amendment needs an approver's consent, because {reason}. Nothing was changed. Either add "
            "--exploratory, or write the plan with -o PLAN, have a registry approver run `lookseal sign PLAN`, and "
            "register it with --approval.",
            code="consent",
        )


def _written(session: Session, ledger: ExperimentLedger) -> dict[str, Any]:
    if ledger.plan.format_version == 1:
        raise Refused(
            f"{ledger.name} was registered in format 1, which did not keep the plan as written.",
            code="amendment",
        )
    return read_written(session.blob(ledger.registration.source_digest))
