"""All that may be shown of an experiment: nothing in it is newer than the last look."""

from typing import Any

from pydantic import BaseModel

from optstop_engine.outcome import Outcome
from plans import ResolvedPlan
from registry.ledger.documents import Annotation
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.status import ExperimentStatus


class PlanAndItems(BaseModel):
    plan: ResolvedPlan
    plan_digest: str
    items: dict[str, list[str]]
    """Columns, sorted by task and item."""


class ExperimentDetails(PlanAndItems):
    standing: ExperimentStatus
    registered_at: str
    registered_by: str
    calibration: dict[str, Any] | None
    history: list[Outcome]
    """The outcome of each look."""
    annotations: list[Annotation]


def plan_and_items(ledger: ExperimentLedger) -> PlanAndItems:
    return PlanAndItems(
        plan=ledger.plan, plan_digest=ledger.registration.plan_digest, items=ledger.design.items.columns
    )


def details_of(ledger: ExperimentLedger, status: ExperimentStatus) -> ExperimentDetails:
    return ExperimentDetails(
        **dict(plan_and_items(ledger)),
        standing=status,
        registered_at=ledger.opening.entry.time,
        registered_by=ledger.opening.header.actor,
        calibration=ledger.registration.calibration,
        history=ledger.history(),
        annotations=[Annotation.model_validate_json(record.line) for record in ledger.records("annotation")],
    )
