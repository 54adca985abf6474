"""Where an experiment stands: the last Result, and what is awaited."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from optstop_engine.handed_in import handed_in
from optstop_engine.outcome import ENDED, ExperimentState, Result
from optstop_engine.window import Status
from plans import ResolvedPlan
from registry.formats.looks import Roots
from registry.ledger.advisories import Advisory, advisories
from registry.ledger.approval import Approval, approval
from registry.ledger.contradictions import Contradiction, contradictions, incidents_of
from registry.ledger.discrepancies import Discrepancy
from registry.ledger.documents import Incident, Reused
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.notes import notes
from registry.ledger.ratings import waiting_ratings
from registry.ledger.registration import ReadBlob
from registry.ledger.replies import Replies, Usage
from registry.ledger.series import is_series
from registry.ledger.setup import broken_models
from registry.ledger.trials import Attempt, open_attempts
from registry.ledger.trust import Trust
from registry.ledger.unscored import scored_alone, unscored_causes
from registry.proof.envelope import Envelope
from registry.wording.needs import Need
from registry.wording.results import WordedHandedIn, WordedResult, scoring_judge

ATTEMPTS_SHOWN = 20
STARTED = ("COLLECTING", "LOOK_READY")
"""In these states, only an experiment's receipts tell what it needs."""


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
    cost_cap: bool = False
    """True when the last thing that happened is that a collector stopped at its spending cap."""
    people: bool = False
    """True when the trials wait for people's ratings."""
    attempts: list[Attempt] = []
    """The first few that are open."""

    @property
    def advice(self) -> list[str]:
        how = (
            "The run stopped at its spending cap. `run` goes on with a higher --max-cost."
            if self.cost_cap
            else "`next` lists them; hand in their results with `ingest`."
        )
        unrated = (
            "trials have not been rated. `rate` gives people a page or a sheet, and `ingest` takes a file."
        )
        cases = {
            unrated if self.people else f"trials have not been run. {how}": self.unsent,
            "requests have no outcome yet. Wait for their collector, or `run` it again; if it is gone, "
            "`reconcile --lost` turns them into unknowns.": self.requested,
            "attempts have an unknown outcome. `reconcile` lists their request ids: `ingest` each outcome under "
            "the same id, or `censor` it with evidence.": self.unknown,
        }
        return [f"{count:,} {text}" for text, count in cases.items() if count]


class ModelProvenance(BaseModel):
    model: str
    provenance: Literal["live", "imported"]
    reused: list[Reused]


class ExperimentStatus(WordedResult):
    """The last look's Result, with what is awaited and what a reader should know beside it."""

    plan_digest: str
    generation: int
    roots: Roots | None
    """The roots as of the last look."""
    receipts: int
    """The attempts that have ended, whether or not a look has used them."""
    usage: Usage
    replies: list[Replies]
    """Empty when no receipt states a cause, a resend or any usage."""
    unscored: dict[str, int] = Field(default_factory=dict)
    """Once it has ended, the used trials without a score, by their cause. The commonest comes first."""
    awaited: Awaited
    need: Need | None = None
    """What it needs next, while it is open."""
    discrepancies: int
    discrepancy_examples: list[Discrepancy]
    related: list[Related]
    reason: str | None
    """Why it was abandoned."""
    predates_plan: bool
    """Some results are older than the registration, which makes the experiment exploratory."""
    approval: Approval | None
    """None until the experiment is sealed."""
    incidents: list[Incident]
    contradictions: list[Contradiction]
    """The receipts, spot checks and incidents that withhold a pass."""
    amends: str | None
    series: str | None
    """The series that it is a run of, or that it is."""
    predecessor: WordedResult | None
    """Where the experiment that it amends stood at its last look."""
    models: list[ModelProvenance]
    """Empty unless some scores are reused."""
    notes: list[str]
    """Why it became exploratory, and whether the models were run at different times."""
    handed_in: list[WordedHandedIn]
    """Once it is sealed, these describe all the results that were handed in, if the looks did not use them all."""
    broken: dict[str, str] = Field(default_factory=dict)
    """Before the first look, the models with many unusable replies, and the commonest cause. Collectors pause."""
    advisories: list[Advisory]
    """Known faults of the experiment's methods that may touch its result."""


def awaited(ledger: ExperimentLedger) -> Awaited:
    if ledger.sealed or is_series(ledger.plan):
        return Awaited()
    due = ledger.due()
    counts = np.bincount(due.status, minlength=len(Status))
    blocking = np.flatnonzero((due.status > Status.MISSING) & (due.status < Status.OK))[:ATTEMPTS_SHOWN]
    places = list(zip(due.layers[blocking].tolist(), due.trials[blocking].tolist(), strict=True))
    return Awaited(
        unsent=int(counts[Status.MISSING]) - waiting_ratings(ledger),
        people=ledger.plan.people is not None,
        requested=int(counts[Status.REQUESTED]),
        unknown=int(counts[Status.UNKNOWN] + counts[Status.RECONCILING]),
        cost_cap=any(each.entry.index == ledger.position for each in ledger.records("cost_cap")),
        attempts=open_attempts(ledger, places) if places else [],
    )


def need_of(
    plan: ResolvedPlan, state: ExperimentState, awaited: Awaited | None = None, *, paused: bool = False
) -> Need | None:
    """Name what an experiment needs next. One that has no receipts yet needs no `awaited`."""
    if state in ENDED or is_series(plan):
        return None
    awaited = awaited or Awaited()
    called = [name for name, model in plan.models.items() if not (model.results_digest or model.reuse)]
    needs: Mapping[Need, object] = {
        "cost_cap": awaited.cost_cap,
        "reconcile": awaited.unknown,
        "setup": paused,
        "look": state == "LOOK_READY",
        "ratings": plan.people,
        "replies": awaited.requested,
        "run": all(f"models.{name}.endpoint" in plan.withheld for name in called or plan.models),
    }
    return next((need for need, holds in needs.items() if holds), "results")


def status_of(
    ledger: ExperimentLedger,
    trust: Trust,
    related: list[Related],
    detached: Sequence[Envelope] = (),
    predecessor: Result | None = None,
    read: ReadBlob | None = None,
) -> ExperimentStatus:
    seal, replies = ledger.seal, ledger.attempts.replies
    waits, broken = awaited(ledger), {} if seal or ledger.last_look else broken_models(ledger.attempts)
    status = ExperimentStatus(
        **dict(ledger.result()) | {"groups": ledger.projected_groups()},
        plan_digest=ledger.registration.plan_digest,
        generation=ledger.registration.generation,
        roots=ledger.last_look.terms.roots if ledger.last_look else None,
        judge=scoring_judge(ledger.plan, ledger.last_look.terms.judge) if ledger.last_look else None,
        receipts=ledger.attempts.ended,
        usage=replies.usage,
        replies=[] if replies.is_blank else replies.by_model(ledger.used),
        amends=ledger.plan.amends,
        series=ledger.plan.series.name if ledger.plan.series else None,
        predecessor=predecessor,
        models=_provenances(ledger) if ledger.registration.reused else [],
        notes=notes(ledger),
        handed_in=handed_in(ledger.window()) if seal and ledger.has_unused else [],
        advisories=advisories(ledger, read),
        unscored=unscored_causes(ledger) if seal else {},
        awaited=waits,
        broken=broken,
        discrepancies=ledger.discrepancies.count,
        discrepancy_examples=ledger.discrepancies.examples,
        related=related,
        reason=seal.reason if seal else None,
        predates_plan=ledger.attempts.predates_plan,
        approval=approval(ledger, trust, detached) if seal else None,
        incidents=incidents_of(ledger),
        contradictions=contradictions(ledger, ledger.refuted()),
    )
    status.need = need_of(ledger.plan, status.state, waits, paused=bool(broken and ledger.attempts.requested))
    for index, conclusion in scored_alone(ledger).items() if seal else ():
        status.comparisons[index].scored_alone = conclusion
    return status


def _provenances(ledger: ExperimentLedger) -> list[ModelProvenance]:
    found = []
    for model in dict.fromkeys(arm.model for arm in ledger.design.arms):
        reused = [each for each in ledger.registration.reused if each.model == model]
        live = model not in ledger.attempts.imported and all(each.live for each in reused)
        found.append(ModelProvenance(model=model, provenance="live" if live else "imported", reused=reused))
    return found
