"""Gate, hash, draw the order, log."""

import secrets
from importlib.metadata import version
from typing import Any

from optstop_engine.design import resolve
from plans import CheckFailed, Items, Plan, Refused, ResolvedPlan, digest
from plans.public import PublicForm, public_form
from plans.written import as_written
from registry.ledger.approval import check_consent, check_signers
from registry.ledger.documents import Registration
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import lines
from registry.ledger.registration import Opening
from registry.ledger.status import ExperimentStatus
from registry.proof.envelope import Envelope
from registry.protocol import families, timestamps
from registry.protocol.context import Context, summary, trust
from registry.protocol.operation import operation
from registry.protocol.queries import status
from registry.store import Session


class Registered(ExperimentStatus):
    created: bool
    """False when the same plan was there already."""


def draw_nonce() -> bytes:
    return secrets.token_bytes(32)


@operation("author")
def register(context: Context, plan: Plan, items: Items, approval: Envelope | None = None) -> Registered:
    """Fix a plan. The same plan again changes nothing; another under its name is refused."""
    resolved = resolve(plan, items)
    check_signers(resolved, context.actor)
    public, written = public_form(resolved, items), as_written(plan, items)
    neighbours = families.Neighbours(resolved, items)

    def admit(session: Session) -> families.FamilyMembership | None:
        if _is_repeat(session, plan, items, public):
            return None
        membership = neighbours.membership(session)
        if approval is not None:
            check_consent(approval, resolved, public.digest, context.actor, trust(session).approvers())
        elif resolved.family and not resolved.exploratory:
            families.require_open(resolved.family, membership)
        return membership

    # The gate takes seconds, so refuse what can be refused before it, and hold no lock during it.
    if context.database.exists:
        with context.database.reading() as session:
            if admit(session) is None:
                return Registered(**dict(status(context, plan.experiment)), created=False)
    calibration = _gate(context, resolved, items)
    with context.administering() as session:
        if (membership := admit(session)) is not None:
            registration = Registration(
                plan_digest=public.digest,
                source_digest=digest(written),
                nonce=draw_nonce().hex(),
                generation=len(membership.spenders) + 1,
                related=membership.related,
                similar=membership.similar,
                approval=approval,
                calibration=calibration,
                software=f"lookseal {version('lookseal')}",
            )
            record = session.append(
                "registration",
                lines(registration, public.plan),
                context.actor,
                plan.experiment,
                families=membership.families,
                ordinal=0,
                attached=[public.items.canonical],
                withheld=[*public.withheld.values(), written],
            )
            session.add_experiment(
                record.entry.index,
                summary(ExperimentLedger(record, session.blob)),
                families.labels(resolved, membership.families, membership.similar),
                map(resolved.release_of, resolved.models),
            )
    if membership is not None:
        timestamps.after_commit(context, plan.experiment)
    return Registered(**dict(status(context, plan.experiment)), created=membership is not None)


def _is_repeat(session: Session, plan: Plan, items: Items, public: PublicForm) -> bool:
    experiment = plan.experiment
    record = next(session.records(experiment, ("registration",)), None)
    if record is None:
        return False
    opening = Opening(record)
    existing, written = opening.registration, as_written(plan, items, opening.plan.format_version)
    if existing.plan_digest != public.digest and existing.source_digest != digest(written):
        raise Refused(
            f"Another plan is registered as {experiment} ({existing.plan_digest}), and a plan never changes. "
            "Give this one a new `experiment` name.",
            code="conflict",
        )
    return True


def _gate(context: Context, plan: ResolvedPlan, items: Items) -> dict[str, Any] | None:
    if plan.family is None or plan.exploratory:
        return None
    from simulations.calibration import calibration_gate

    calibration = calibration_gate(plan, items, progress=context.progress)
    if not calibration.passed:
        raise CheckFailed(
            "\n".join(["The plan fails the calibration gate, so it cannot be formal.", *calibration.advice]),
            code="gate_failed",
        )
    return calibration.model_dump(mode="json", round_trip=True)
