"""Serving aliases: promoted only on an approved win, rolled back by any logged failure."""

from plans import Refused
from plans.document import Name
from registry.ledger import standing
from registry.ledger.documents import Alias, Incident
from registry.ledger.log import lines
from registry.protocol import evidence
from registry.protocol.context import Context, trust
from registry.protocol.operation import EVERYONE, operation
from registry.store import Session


@operation(*EVERYONE)
def aliases(context: Context) -> list[Alias]:
    """What each alias serves now."""
    if not context.database.exists:
        return []
    with context.database.reading() as session:
        return list(serving(session).values())


@operation("author", "approver")
def promote(context: Context, experiment: str, alias: Name, candidate: str | None = None) -> Alias:
    """Point an alias at the candidate that won."""
    verdict = evidence.gate(context, experiment, candidate)
    with context.writing(experiment) as (session, book):
        if verdict.ok:  # a rejection or an incident may have come while it was being verified
            verdict = standing.gate(standing.standing(book, trust(session), []), candidate)
        if not verdict.ok:
            raise Refused(
                f"{experiment} cannot be promoted: {'; '.join(verdict.lacking)}.", code="not_approved"
            )
        if len(verdict.winners) > 1:
            raise Refused(
                f"{' and '.join(verdict.winners)} passed. Choose with --candidate.", code="ambiguous"
            )
        (winner,) = verdict.winners
        beaten = [
            book.plan.release_of(each.baseline)
            for each in book.outcome.comparisons
            if each.candidate == winner
        ]
        release, current = book.plan.release_of(winner), serving(session).get(alias)
        if current and (current.release, current.experiment) == (release, experiment):
            return current
        if current and current.release not in beaten:
            raise Refused(
                f"{alias} serves {current.release}, which {experiment} did not compare {winner} with.",
                code="conflict",
            )
        baseline = current.release if current else beaten[0]
        promoted = Alias(
            alias=alias, release=release, baseline=baseline, experiment=experiment, rolled_back=False
        )
        context.append(session, book, "alias", lines(promoted))
        return promoted


@operation("author", "approver", "auditor")
def report_incident(context: Context, experiment: str, incident: Incident) -> list[Alias]:
    """Log a failure, and roll back each alias that rests on the experiment. Returns those aliases."""
    with context.writing(experiment) as (session, book):
        if all(record.body != lines(incident) for record in book.records("incident")):
            return roll_back(context, session, experiment, incident)
    return []


def roll_back(context: Context, session: Session, experiment: str, incident: Incident) -> list[Alias]:
    """Reads none of the experiment's other documents, since a failed audit may mean that they are unreadable."""
    session.append("incident", lines(incident), context.actor, experiment)
    restored = [
        alias.model_copy(update={"release": alias.baseline, "rolled_back": True})
        for alias in serving(session).values()
        if alias.experiment == experiment and not alias.rolled_back
    ]
    for alias in restored:
        session.append("alias", lines(alias), context.actor, experiment)
    return restored


def serving(session: Session) -> dict[str, Alias]:
    changes = (Alias.model_validate_json(record.line) for record in session.records(kinds=("alias",)))
    return {alias.alias: alias for alias in changes}
