"""Where an experiment stands: the last Result, and what is awaited."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from optstop_engine.outcome import ExperimentState, Result
from optstop_engine.window import Status
from registry.ledger.approval import Approval, approval
from registry.ledger.attempts import Usage
from registry.ledger.book import Book
from registry.ledger.discrepancies import Discrepancy
from registry.ledger.documents import Incident, Roots
from registry.ledger.trials import Attempt, open_attempts
from registry.ledger.trust import Trust
from registry.proof.envelope import Envelope

ATTEMPTS_SHOWN = 20


class Related(BaseModel):
    """Another experiment of the same family. A bundle knows its name and no more."""

    experiment: str
    state: ExperimentState | None = None
    formal: bool | None = None


class Awaited(BaseModel):
    """What the next look lacks."""

    unsent: int = 0
    requested: int = 0
    unknown: int = 0
    attempts: list[Attempt] = []
    """The first few that are open."""

    @property
    def advice(self) -> list[str]:
        cases = {
            "trials have not been run. `next` lists them; hand in their results with `ingest`.": self.unsent,
            "requests have no outcome yet. Wait for their collector; if it is gone, "
            "`reconcile --lost` turns them into unknowns.": self.requested,
            "attempts have an unknown outcome. `reconcile` lists their request ids: `ingest` each outcome under "
            "the same id, or `censor` it with evidence.": self.unknown,
        }
        return [f"{count:,} {text}" for text, count in cases.items() if count]


class Standing(Result):
    plan_digest: str
    generation: int
    roots: Roots | None
    """As of the last look."""
    receipts: int
    """Attempts that have ended, whether or not a look has used them."""
    usage: Usage
    awaited: Awaited
    discrepancies: int
    discrepancy_examples: list[Discrepancy]
    related: list[Related]
    reason: str | None
    """Why it was abandoned."""
    predates_plan: bool
    """Some results are older than the registration, which makes the experiment exploratory."""
    approval: Approval | None
    """None until it is sealed."""
    incidents: list[Incident]


def awaited(book: Book) -> Awaited:
    if book.sealed:
        return Awaited()
    due = book.due()
    counts = np.bincount(due.status, minlength=len(Status))
    blocking = np.flatnonzero((due.status > Status.MISSING) & (due.status < Status.OK))[:ATTEMPTS_SHOWN]
    places = list(zip(due.layers[blocking].tolist(), due.trials[blocking].tolist(), strict=True))
    return Awaited(
        unsent=int(counts[Status.MISSING]),
        requested=int(counts[Status.REQUESTED]),
        unknown=int(counts[Status.UNKNOWN] + counts[Status.RECONCILING]),
        attempts=open_attempts(book, places) if places else [],
    )


def standing(book: Book, trust: Trust, related: list[Related], detached: Sequence[Envelope] = ()) -> Standing:
    seal = book.seal
    return Standing(
        **dict(book.result()),
        plan_digest=book.registration.plan_digest,
        generation=book.registration.generation,
        roots=book.last_look.terms.roots if book.last_look else None,
        receipts=book.attempts.ended,
        usage=book.attempts.usage,
        awaited=awaited(book),
        discrepancies=book.discrepancies.count,
        discrepancy_examples=book.discrepancies.examples,
        related=related,
        reason=seal.reason if seal else None,
        predates_plan=book.attempts.predates_plan,
        approval=approval(book, trust, detached) if seal else None,
        incidents=[Incident.model_validate_json(record.line) for record in book.records("incident")],
    )


class Gate(BaseModel):
    ok: bool
    experiment: str
    candidates: list[str]
    """Those that pass the gate."""
    lacking: list[str]


def gate(verified: Standing, candidate: str | None = None) -> Gate:
    """Whether a verified experiment is a formal, approved win.

    A candidate must pass each of its comparisons with the family's baseline, which is that of the first.
    """
    against = [each for each in verified.comparisons if each.baseline == verified.comparisons[0].baseline]
    names = {each.candidate for each in against if candidate in (None, each.candidate)}
    winners = sorted(names - {each.candidate for each in against if not each.promotable})
    lacking = [f"a {each.kind} failure is logged: {each.reason}" for each in verified.incidents]
    if verified.state != "SEALED":
        lacking.append(f"it is {verified.state}, not SEALED")
    if not verified.formal:
        lacking.append("it is EXPLORATORY")
    if not winners:
        lacking.append(f"{candidate} did not pass its comparisons" if candidate else "no candidate passed")
    if verified.approval:
        lacking += verified.approval.lacking
    return Gate(
        ok=not lacking, experiment=verified.experiment, candidates=[] if lacking else winners, lacking=lacking
    )
