"""`commit_look`, the only writer of decisions, and the seal."""

from typing import Annotated

from pydantic import BaseModel, Field

from optstop_engine import schedule
from plans import BadInput, Refused, digest
from registry.ledger.book import Book
from registry.ledger.documents import MAX_REMARK, Look, Seal
from registry.ledger.log import lines
from registry.ledger.standing import Standing, awaited
from registry.proof import merkle
from registry.proof.envelope import Envelope, Statement
from registry.protocol import families, timestamps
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
    context: Context, experiment: str, ordinal: Annotated[int, Field(ge=1)] | None = None
) -> Commit:
    """Commit the next look. With `ordinal`, only that look, so that a retry cannot take another."""
    while True:
        with context.reading(experiment) as (_, book):
            if ordinal is not None and 1 <= ordinal <= book.state.look:
                return _receipt(book, ordinal, won=False)
            _require_ready(book, ordinal)
            computed, position = book.next_look(), book.position
        ordinal = computed.terms.ordinal
        with context.writing(experiment) as (session, book):
            if book.position == position or _still_holds(book, computed):
                context.append(session, book, "look", lines(computed), ordinal)
                if book.state.finished[0]:
                    _seal(context, session, book, reason=None)
                commit = _receipt(book, ordinal, won=True)
                break
    if commit.sealed:
        timestamps.after_commit(context, experiment)
    return commit


@operation("author", "collector")
def look(context: Context, experiment: str) -> Standing:
    """Commit each look that is ready, in order."""
    ordinal = None
    while True:
        try:
            commit = commit_look(context, experiment, ordinal)
        except Refused:
            if ordinal is None:
                raise
            break
        with context.reading(experiment) as (_, book):
            context.progress(commit.ordinal, schedule.last_look(book.design))
            if not book.ready:
                break
            ordinal = book.state.look + 1
    return status(context, experiment)


@operation("author")
def abandon(
    context: Context, experiment: str, reason: Annotated[str, Field(max_length=MAX_REMARK)]
) -> Standing:
    """Seal an experiment as given up. Its receipts stay, and so does the alpha that it spent."""
    if not reason.strip() or len(reason) > MAX_REMARK:
        raise BadInput(
            f"Give a reason, in at most {MAX_REMARK:,} characters. It is sealed with the experiment."
        )
    with context.writing(experiment) as (session, book):
        _require_unsealed(book)
        _seal(context, session, book, reason)
    timestamps.after_commit(context, experiment)
    return status(context, experiment)


def _still_holds(book: Book, computed: Look) -> bool:
    if not book.ready:
        return False
    due = book.due()
    return book.terms(due, book.window(due)) == computed.terms


def _require_unsealed(book: Book) -> None:
    if book.sealed:
        raise Refused(
            f"{book.name} is {book.phase}, and nothing reopens it. See `lookseal status`.", code="sealed"
        )


def _require_ready(book: Book, ordinal: int | None) -> None:
    _require_unsealed(book)
    due = book.state.look + 1
    if ordinal not in (None, due):
        raise Refused(f"Look {ordinal} is not next: no look is skipped, and look {due} is.", code="not_ready")
    if not book.ready:
        raise Refused(
            "\n".join([f"Look {due} of {book.name} is not ready.", *awaited(book).advice]), code="not_ready"
        )


def _receipt(book: Book, ordinal: int, *, won: bool) -> Commit:
    return Commit(
        won=won, ordinal=ordinal, digest=digest(book.records("look")[ordinal - 1].line), sealed=book.sealed
    )


def _seal(context: Context, session: Session, book: Book, reason: str | None) -> None:
    size, peaks = session.head()
    seal = Seal(
        result=book.result("SEALED" if reason is None else "ABANDONED"),
        reason=reason,
        alpha_spent=book.spends_alpha(closing=True),
        discrepancies=book.discrepancies.count,
        related=tuple(families.relatives(session, book.opening.entry)),
        log_size=size,
        log_root=merkle.root_of_peaks(peaks).hex(),
    )
    statement = Statement.of("seal", book.seal_subjects, seal.model_dump(mode="json", round_trip=True))
    context.append(
        session, book, "seal", lines(Envelope.sign(statement, context.signing_key(session))), ordinal=0
    )
