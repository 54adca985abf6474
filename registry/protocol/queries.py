"""Read an experiment. No query gives a score that is newer than the last look."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel, Field

from plans import BadInput, CheckFailed
from registry.ledger import details, receipts, series
from registry.ledger.claims import StatisticalOutcome, statistical_outcome
from registry.ledger.documents import Reused
from registry.ledger.events import Event, narrate
from registry.ledger.release_gate import release_gate
from registry.ledger.status import STARTED, ExperimentStatus, Related, need_of, status_of
from registry.ledger.trust import Trust
from registry.protocol import alias_history, disclosing, families
from registry.protocol.context import Context, trust
from registry.protocol.head import Head
from registry.protocol.operation import EVERYONE, operation
from registry.store import heads
from registry.wording.needs import Need
from registry.wording.results import WordedResult, scoring_judge

_MOST_READ = 50
"""A list reads the receipts of this many open experiments, the newest ones, to learn what each needs."""


class Listed(WordedResult):
    """An experiment's last Result, with its place in the registry's history."""

    registered_at: str = ""
    sealed_at: str | None = None
    outcome: StatisticalOutcome | None = None
    """What its comparisons came to, whether or not anyone has signed. None while open or without any."""
    signed_off: bool = False
    """It is sealed, and has the sign-off that it needs, with nothing against it."""
    blockers: list[str] = Field(default_factory=list)
    """What stands against it, and no further signature would mend."""
    need: Need | None = None
    """What it needs next. It is None once it has ended, and for the older ones among very many that are open."""


class Experiments(BaseModel):
    experiments: list[Listed]


@operation(*EVERYONE)
def status(context: Context, experiment: str) -> ExperimentStatus:
    """Return the last Result, and what is awaited."""
    with context.reading(experiment) as (session, ledger):
        related = [
            Related(experiment=name, state=each.result.state, formal=each.result.formal)
            for name, each in (
                families.relatives(session, ledger.opening.record.entry) | families.similar(session, ledger)
            ).items()
        ]
        earlier = None if ledger.plan.amends is None else session.summary(ledger.plan.amends)
        found = status_of(
            ledger,
            trust(session),
            related,
            predecessor=earlier.result if earlier else None,
            read=session.blob,
        )
        if statistical_outcome(found) == "pass":
            found.contradictions.extend(alias_history.unlogged_contradictions(session, ledger.opening))
        return with_sources(found, disclosing.names_of(session, ledger.plan)) if found.models else found


def with_sources(found: ExperimentStatus, names: Mapping[str, str]) -> ExperimentStatus:
    """Return a status with its sources renamed."""
    models = [each.model_copy(update={"reused": named(each.reused, names)}) for each in found.models]
    return found.model_copy(update={"models": models})


def named(reused: Iterable[Reused], names: Mapping[str, str]) -> list[Reused]:
    return [each.model_copy(update={"source": names.get(each.source, each.source)}) for each in reused]


@operation(*EVERYONE)
def experiments(context: Context) -> Experiments:
    """Return every experiment's last Result, in the order of registration."""
    if not context.database.exists:
        return Experiments(experiments=[])
    with context.database.reading() as session:
        standing = session.labelled([series.LABEL])
        trusted, revisions, found = trust(session), heads.revisions(session), []
        summaries = session.summaries()
        started = [name for name, each in summaries.items() if each.result.state in STARTED][-_MOST_READ:]
        for name, summary in summaries.items():
            if name in standing or name not in revisions:
                continue
            try:
                row = _listed(context, Head(context, session, name, revisions[name].position), trusted)
                if name in started:
                    row.need = status(context, name).need
                found.append(row)
            except (CheckFailed, BadInput, ValueError):  # one damaged experiment must not hide the others
                found.append(Listed(**dict(summary.result), blockers=["its records cannot be read"]))
        return Experiments(experiments=found)


def _listed(context: Context, head: Head, trusted: Trust) -> Listed:
    result, signed = head.result(), head.approval(trusted)
    blockers = [] if signed is None else signed.blockers
    if head.unchecked:
        blockers = release_gate(status(context, head.name)).blockers
    return Listed(
        **dict(result),
        judge=scoring_judge(head.plan),
        registered_at=head.registered_at,
        sealed_at=head.records("seal")[0].entry.time if head.sealed else None,
        outcome=statistical_outcome(result)
        if (result.comparisons or result.selection) and result.state == "SEALED"
        else None,
        signed_off=bool(signed) and not blockers,
        blockers=blockers,
        need=None if result.state in STARTED else need_of(head.plan, result.state),
    )


@operation("author", "collector", "approver")
def plan(context: Context, experiment: str) -> details.PlanAndItems:
    """Return the resolved plan and its items, with their text."""
    with context.reading(experiment) as (session, ledger):
        return details.plan_and_items(ledger, session.blob)


@operation(*EVERYONE)
def dossier(context: Context, experiment: str) -> details.ExperimentDetails:
    """Return the plan, the status and every look's outcome."""
    current = status(context, experiment)
    with context.reading(experiment) as (_, ledger):
        return details.details_of(ledger, current)


@operation("author", "approver", "auditor")
def counted_receipts(context: Context, experiment: str) -> bytes:
    """Return the receipts that the looks used as JSON Lines, without answers or notes."""
    return _counted(context, experiment, with_answers=False)


@operation("author", "approver")
def counted_receipts_with_answers(context: Context, experiment: str) -> bytes:
    """Return the receipts that the looks used as JSON Lines, with their answers and notes."""
    return _counted(context, experiment, with_answers=True)


@operation(*EVERYONE)
def history(context: Context, experiment: str) -> list[Event]:
    """Return what happened, when, and at whose hands."""
    with context.reading(experiment) as (session, _):
        return narrate(session.records(experiment))


def _counted(context: Context, experiment: str, *, with_answers: bool) -> bytes:
    with context.reading(experiment) as (session, ledger):
        parts = [receipts.encode(ledger.counted(ledger.reused_receipts(session.blob)))]
        for page in session.pages(experiment, ("receipts",)):
            if with_answers:
                rows = receipts.read(page, session.blob)
            else:  # format 1 logged them in clear
                rows, _ = receipts.split_answers(receipts.read(page))
            parts.append(receipts.encode(ledger.counted(rows)))
    return b"".join(parts)
