"""`commit_look`, the only writer of decisions, and the seal."""

from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field

from optstop_engine import schedule
from optstop_engine.outcome import ExperimentState
from plans import BadInput, Refused, digest
from registry.formats.looks import Look
from registry.ledger.documents import MAX_REMARK
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import lines, tag, unnamed
from registry.ledger.status import ExperimentStatus, awaited
from registry.ledger.storing import outcome_of
from registry.proof import merkle
from registry.proof.envelope import Envelope, Statement
from registry.protocol import disclosing, families, ratings, timestamps
from registry.protocol.alias_history import unlogged_rollback
from registry.protocol.context import Context
from registry.protocol.operation import operation
from registry.protocol.queries import status
from registry.store import Session


class Commit(BaseModel):
    """A look's receipt."""

    won: bool
    """False when another writer committed this look first. The receipt is then theirs."""
    ordinal: int
    digest: str
    sealed: bool


@operation("author", "collector")
def commit_look(
    context: Context,
    experiment: str,
    ordinal: Annotated[int, Field(ge=1)] | None = None,
    unless_futile: bool = False,
) -> Commit:
    """Commit the next look. With `ordinal`, only that look, so that a retry cannot take another.

    `unless_futile` refuses a look that would give up, with the code `futile`, so that a caller who has the next
    look's results can hand them in first.
    """
    while True:
        with context.reading(experiment) as (_, ledger):
            if ordinal is not None and 1 <= ordinal <= ledger.state.look:
                return _receipt(ledger, ordinal, won=False)
            _require_ready(ledger, ordinal)
            computed, last_entry = ledger.next_look(), ledger.last_entry
            if unless_futile and _gives_up(ledger, computed):
                raise Refused(f"The next look of {experiment} would give up on a claim.", code="futile")
        ordinal = computed.terms.ordinal
        with context.writing(experiment) as (session, ledger):
            if ledger.last_entry == last_entry or _still_holds(ledger, computed):
                context.append(session, ledger, "look", lines(computed), ordinal)
                if ledger.state.finished[0]:
                    seal(context, session, ledger, "SEALED")
                commit = _receipt(ledger, ordinal, won=True)
                break
    if commit.sealed:
        timestamps.after_commit(context, experiment)
    return commit


@operation("author", "collector")
def look(context: Context, experiment: str) -> ExperimentStatus:
    """Commit each look that is ready, in order."""
    ordinal = None
    while True:
        try:
            commit = commit_look(context, experiment, ordinal)
        except Refused:
            if ordinal is None:
                raise
            break
        with context.reading(experiment) as (_, ledger):
            context.progress(commit.ordinal, schedule.last_look(ledger.design))
            if not ledger.ready:
                break
            ordinal = ledger.state.look + 1
    return status(context, experiment)


@operation("author")
def abandon(
    context: Context, experiment: str, reason: Annotated[str, Field(max_length=MAX_REMARK)]
) -> ExperimentStatus:
    """Seal an experiment as given up. Its receipts stay, and so does the alpha that it spent."""
    _require_reason(reason)
    with context.writing(experiment) as (session, ledger):
        _require_unsealed(ledger)
        ratings.write_waiting(context, session, ledger)
        seal(context, session, ledger, "ABANDONED", reason)
    timestamps.after_commit(context, experiment)
    return status(context, experiment)


@operation("author")
def finish(
    context: Context, experiment: str, reason: Annotated[str, Field(max_length=MAX_REMARK)]
) -> ExperimentStatus:
    """Seal an experiment now. What its looks have shown stands, and the rest ends undecided."""
    _require_reason(reason)
    with context.reading(experiment) as (_, ledger):
        _require_unsealed(ledger)
        if ledger.plan.format_version == 1:
            raise Refused(
                f"{experiment} is in format 1, which cannot finish early. Run it to its end, or abandon it."
            )
    while True:
        with suppress(Refused):  # nobody may leave out a look that is ready because they dislike it
            look(context, experiment)
        with context.writing(experiment) as (session, ledger):
            if ledger.ready:
                continue
            if not ledger.state.look:
                raise Refused(
                    f"{experiment} has had no look, so it has no result. Abandon it.", code="not_ready"
                )
            if not ledger.sealed:
                seal(context, session, ledger, "SEALED", reason)
        timestamps.after_commit(context, experiment)
        return status(context, experiment)


def _require_reason(reason: str) -> None:
    if not reason.strip() or len(reason) > MAX_REMARK:
        raise BadInput(
            f"Give a reason, in at most {MAX_REMARK:,} characters. It is sealed with the experiment."
        )


def _gives_up(ledger: ExperimentLedger, computed: Look) -> bool:
    """Say whether the look has a stop that the next look's results, if they were in hand, might put off."""
    before, now = (
        sum(
            (each.decision, each.conclusion) == ("STOP_FUTILITY", "undecided") for each in outcome.comparisons
        )
        for outcome in (ledger.outcome, outcome_of(ledger.design, computed))
    )
    return ledger.plan.methods.uses_trials_in_hand and now > before


def _still_holds(ledger: ExperimentLedger, computed: Look) -> bool:
    if not ledger.ready or _gives_up(ledger, computed):  # what has arrived since may put the stop off
        return False
    due = ledger.due()
    return ledger.terms(due, ledger.window(due)) == computed.terms


def _require_unsealed(ledger: ExperimentLedger) -> None:
    if ledger.sealed:
        raise Refused(
            f"{ledger.name} is {ledger.phase}, and nothing reopens it. See `lookseal status`.", code="sealed"
        )


def _require_ready(ledger: ExperimentLedger, ordinal: int | None) -> None:
    _require_unsealed(ledger)
    due = ledger.state.look + 1
    if ordinal not in (None, due):
        raise Refused(f"Look {ordinal} is not next: no look is skipped, and look {due} is.", code="not_ready")
    if not ledger.ready:
        raise Refused(
            "\n".join([f"Look {due} of {ledger.name} is not ready.", *awaited(ledger).advice]),
            code="not_ready",
        )


def _receipt(ledger: ExperimentLedger, ordinal: int, *, won: bool) -> Commit:
    return Commit(
        won=won,
        ordinal=ordinal,
        digest=digest(ledger.records("look")[ordinal - 1].line),
        sealed=ledger.sealed,
    )


def seal(
    context: Context,
    session: Session,
    ledger: ExperimentLedger,
    state: ExperimentState,
    reason: str | None = None,
) -> None:
    # Release 0.2.0 logged a rollback on no experiment but the one that failed.
    if ledger.plan.format_version < 3 and (incident := unlogged_rollback(session, ledger.opening)):
        context.append(session, ledger, "incident", incident)
    size, peaks = session.head()
    related: tuple[str, ...] = ()
    similar = tuple(families.similar(session, ledger))
    if ledger.plan.format_version < 3:
        related = tuple(families.relatives(session, ledger.opening.record.entry))
    else:  # a name may give away a model, and the log shows the family
        similar = tuple(unnamed(tag(name)) for name in similar)
    fields = {
        "result": ledger.sealed_result(state),
        "reason": reason,
        "alpha_spent": ledger.spends_alpha(closing=True),
        "discrepancies": ledger.discrepancies.count,
        "related": related,
        "similar": similar,
        "log_size": size,
        "log_root": merkle.root_of_peaks(peaks).hex(),
    }
    predicate = ledger.format.seal.model_validate(fields, extra="ignore")
    statement = Statement.of("seal", ledger.seal_subjects, predicate.model_dump(mode="json", round_trip=True))
    context.append(
        session, ledger, "seal", lines(Envelope.sign(statement, context.signing_key(session))), ordinal=0
    )
    disclosing.disclose(context, session, ledger)
