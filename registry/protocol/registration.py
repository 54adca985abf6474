"""Gate, hash, draw the order, log."""

import secrets
from importlib.metadata import version
from typing import Any

from optstop_engine.design import resolve
from plans import CheckFailed, Items, Plan, Refused, ResolvedPlan, canonical, digest
from registry.ledger.approval import check_consent, check_signers
from registry.ledger.documents import Registration
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import lines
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
    plan_bytes = canonical(resolved)
    digests = digest(plan_bytes), digest(canonical(plan.model_copy(update={"items": items.root})))

    def admit(session: Session) -> families.FamilyMembership | None:
        if _is_repeat(session, plan.experiment, digests):
            return None
        membership = families.find_membership(session, resolved, items)
        if approval is not None:
            check_consent(approval, resolved, digests[0], context.actor, trust(session).approvers())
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
                plan_digest=digests[0],
                source_digest=digests[1],
                nonce=draw_nonce().hex(),
                generation=len(membership.spenders) + 1,
                related=membership.related,
                approval=approval,
                calibration=calibration,
                software=f"lookseal {version('lookseal')}",
            )
            body = lines(registration, plan_bytes, items.canonical)
            record = session.append(
                "registration", body, context.actor, plan.experiment, families=membership.families, ordinal=0
            )
            session.add_experiment(
                record.entry.index,
                summary(ExperimentLedger(record)),
                families.labels(resolved, membership.families),
            )
    if membership is not None:
        timestamps.after_commit(context, plan.experiment)
    return Registered(**dict(status(context, plan.experiment)), created=membership is not None)


def _is_repeat(session: Session, experiment: str, digests: tuple[str, str]) -> bool:
    record = next(session.records(experiment, ("registration",)), None)
    if record is None:
        return False
    existing = Registration.model_validate_json(record.body.partition(b"\n")[0])
    if existing.plan_digest != digests[0] and existing.source_digest != digests[1]:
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
