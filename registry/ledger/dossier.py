"""All that may be shown of an experiment: nothing in it is newer than the last look."""

from typing import Any

from pydantic import BaseModel

from optstop_engine.outcome import Outcome
from plans import ResolvedPlan
from registry.ledger.book import Book
from registry.ledger.documents import Annotation, Look
from registry.ledger.standing import Standing


class PlanAndItems(BaseModel):
    plan: ResolvedPlan
    plan_digest: str
    items: dict[str, list[str]]
    """Columns, sorted by task and item."""


class Dossier(PlanAndItems):
    standing: Standing
    registered_at: str
    registered_by: str
    calibration: dict[str, Any] | None
    history: list[Outcome]
    """The outcome of each look."""
    annotations: list[Annotation]


def plan_and_items(book: Book) -> PlanAndItems:
    return PlanAndItems(
        plan=book.plan, plan_digest=book.registration.plan_digest, items=book.design.items.columns
    )


def dossier(book: Book, standing: Standing) -> Dossier:
    return Dossier(
        **dict(plan_and_items(book)),
        standing=standing,
        registered_at=book.opening.entry.time,
        registered_by=book.opening.header.actor,
        calibration=book.registration.calibration,
        history=[Look.model_validate_json(record.line).outcome for record in book.records("look")],
        annotations=[Annotation.model_validate_json(record.line) for record in book.records("annotation")],
    )
