"""Gate, hash, draw the order, log."""

import secrets
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from itertools import chain
from typing import Any

from optstop_engine.design import Design, resolve
from plans import CheckFailed, Items, Plan, Refused, ResolvedPlan, digest
from plans.family import ResolvedFamily
from plans.public import PublicForm, public_form
from plans.written import as_written
from registry.ledger import proxies, receipts
from registry.ledger.approval import check_consent, check_signers
from registry.ledger.disclosures import Scores
from registry.ledger.documents import Registration, Reused
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.grid import Grid
from registry.ledger.inheritance import Inheritance
from registry.ledger.log import lines
from registry.ledger.reuse import require_reusable
from registry.ledger.series import is_run
from registry.ledger.status import ExperimentStatus
from registry.proof.envelope import Envelope
from registry.protocol import amending, correcting, disclosing, families, series_rules, timestamps
from registry.protocol.context import Context, find_opening, opening_of, summary, trust
from registry.protocol.operation import operation
from registry.protocol.queries import named, status
from registry.protocol.sources import Sources, pinned_earlier
from registry.store import Session


class Registered(ExperimentStatus):
    created: bool
    """False when the same plan was there already."""


def draw_nonce() -> bytes:
    return secrets.token_bytes(32)


@operation("author")
def register(
    context: Context, plan: Plan, items: Items, approval: Envelope | None = None, pinned: Sequence[str] = ()
) -> Registered:
    """Fix a plan. The same plan again changes nothing. Another under its name corrects its set-up, or is refused.

    `pinned` holds the tables of earlier results that the plan names by digest, as JSON Lines.
    """
    found = correcting.correction(context, plan, items)
    if found == plan.experiment:
        return enter(context, plan, items, approval, pinned)
    if isinstance(found, str):
        return Registered(**dict(status(context, found)), created=False)
    try:
        return enter(context, *found, None, pinned, as_correction=True)
    except Refused as error:
        if error.code not in ("amendment", "consent"):
            raise
        raise correcting.taken(plan.experiment, "and this one is no correction of it") from error


def enter(
    context: Context,
    plan: Plan,
    items: Items,
    approval: Envelope | None,
    pinned: Sequence[str],
    *,
    as_correction: bool = False,
) -> Registered:
    """Register a plan under its own name."""
    new = _NewExperiment(context, plan, items, approval, pinned)
    # The gate takes seconds, so refuse what can be refused before it, and hold no lock during it.
    if context.database.exists or new.reuses:
        with context.database.reading() as session:
            if new.admit(session) is None:
                return Registered(**dict(status(context, plan.experiment)), created=False)
            if plan.amends is None:
                new.reuse_from(session)
    if plan.amends is not None:
        with context.reading(plan.amends) as (session, predecessor):
            amending.require_amendable(predecessor, plan, session, correcting=as_correction)
            amending.require_successor(session, Sources(session, new.public, items), plan, items, predecessor)
    calibration = _gate(context, new.resolved, items)
    if plan.amends is None:
        with context.administering() as session:
            created = new.log(session, calibration)
    else:
        with context.writing(plan.amends) as (session, predecessor):
            amending.close(context, session, predecessor, plan, correcting=as_correction)
            new.reuse_from(session)
            created = new.log(session, calibration)
        timestamps.after_commit(context, plan.amends)
    if created:
        timestamps.after_commit(context, plan.experiment)
    return Registered(**dict(status(context, plan.experiment)), created=created)


@operation("author")
def reusable(context: Context, plan: Plan, items: Items, pinned: Sequence[str] = ()) -> list[Reused]:
    """Say which trials a plan would reuse if it were registered now."""
    new = _NewExperiment(context, plan.model_copy(update={"amends": None}), items, None, pinned)
    with context.database.reading() as session:
        new.reuse_from(session)
        return named(new.inheritance.reused, disclosing.names_of(session, new.resolved))


class _NewExperiment:
    def __init__(
        self, context: Context, plan: Plan, items: Items, approval: Envelope | None, pinned: Sequence[str]
    ) -> None:
        self._context, self._plan, self._items, self._approval = context, plan, items, approval
        self.resolved = resolve(plan, items)
        check_signers(self.resolved, context.actor)
        require_reusable(self.resolved)
        self.public = public_form(self.resolved, items)
        self._neighbours = families.Neighbours(self.resolved, items)
        self._tables = {digest(data): data for data in map(str.encode, pinned)}
        self._grid = Grid(Design(self.public.plan, self.public.items), draw_nonce())
        self.inheritance, self._sources_before = Inheritance(self._grid), 0
        self._carried: tuple[tuple[Reused, ...], bytes] = (), b""
        self._taken: dict[str, list[tuple[disclosing.Earlier, Scores, bytes]]] = {}
        self._pinned: dict[str, bytes] = {}
        self._planned_at: str | None = None

    @property
    def reuses(self) -> bool:
        return any(model.reuse or model.results_digest for model in self._plan.models.values())

    def admit(self, session: Session) -> families.FamilyMembership | None:
        """Refuse a plan that its family has no room for. Return None if it is registered already."""
        if _is_repeat(session, self._plan, self._items, self.public):
            return None
        plan, membership = self.resolved, self._neighbours.membership(session)
        if plan.series:
            rivals = {name: self._neighbours.read(session, name)[0] for name in membership.spenders}
            series_rules.admit(session, self._plan, self._items, rivals)
        if self._approval is not None:
            check_consent(
                self._approval, plan, self.public.digest, self._context.actor, trust(session).approvers()
            )
        elif plan.family and not plan.exploratory and not is_run(plan):
            families.require_open(
                plan.family, membership._replace(spenders=self._rivals(session, membership))
            )
        return membership

    def _rivals(self, session: Session, membership: families.FamilyMembership) -> dict[str, ResolvedFamily]:
        """Return those that hold a share of the alpha against it. A correction takes over its predecessor's.

        An amendment was admitted with its predecessor, unless it has another release in place of one of theirs.
        """
        plan, settled = self._plan, set[str]()
        if plan.amends is None:
            amended = (self._neighbours.read(session, name)[0].plan.amends for name in membership.spenders)
            settled = {name for name in amended if name and correcting.was_corrected(session, name)}
        elif (earlier := find_opening(session, plan.amends)) is None or set(
            map(earlier.plan.release_of, earlier.plan.models)
        ) <= set(map(plan.release_of, plan.models)):
            return {}
        name = plan.amends
        while name is not None:
            settled.add(name)
            name = opening_of(session, name).plan.amends
        return {name: each for name, each in membership.spenders.items() if name not in settled}

    def reuse_from(self, session: Session) -> None:
        if not (self.reuses or self._plan.amends):
            return
        sources = Sources(session, self.public, self._items)
        predecessor = None if self._plan.amends is None else sources.read(self._plan.amends)
        if predecessor:
            self._grid = predecessor.ledger.successor(self._grid.design)
            self._planned_at = predecessor.ledger.planned_at
            if not (self._plan.exploratory or self._approval):
                amending.require_no_consent_needed(self._grid.design, predecessor)
        inheritance = self.inheritance = Inheritance(self._grid)
        if predecessor:
            predecessor.bequeath(inheritance)
            self._carried = tuple(inheritance.reused), receipts.encode(inheritance.rows)
        for name in dict.fromkeys(arm.model for arm in self._grid.design.arms):
            model = self.resolved.models[name]
            if model.reuse:
                self._taken[name] = sources.fill(inheritance, name, model.reuse)
            if its_digest := model.results_digest:
                table = self._tables.get(its_digest) or pinned_earlier(session, its_digest)
                self._pinned[name] = receipts.encode(inheritance.take_pinned(name, table))
        self._sources_before = sources.log_size

    def _proxies(self, session: Session) -> list[bytes]:
        """Return the tables of proxy scores. The run of a series names those that the series registered."""
        named = dict.fromkeys(proxies.digests(self.resolved).values())
        return [self._tables.get(each) or proxies.kept(each, session.blob) for each in named]

    def log(self, session: Session, calibration: dict[str, Any] | None) -> bool:
        if (membership := self.admit(session)) is None:
            return False
        plan, written = self.public.plan, as_written(self._plan, self._items)
        carried, carried_receipts = self._carried
        links = {
            model: disclosing.link(session, self._context.actor, taken)
            for model, taken in self._taken.items()
            if taken
        }
        for model in self._pinned:  # the whole table is in no bundle, but amendments and later runs name it
            if table := self._tables.get(str(plan.models[model].results_digest)):
                session.keep(table)
        registration = Registration(
            plan_digest=self.public.digest,
            source_digest=digest(written),
            nonce=self._grid.nonce.hex(),
            generation=len(membership.spenders) + 1,
            similar=membership.similar,
            approval=self._approval,
            calibration=calibration,
            software=_software(),
            reused=carried,
            reused_receipts=digest(carried_receipts) if carried else None,
            links={model: digest(each[-1]) for model, each in links.items()},
            pinned={model: digest(table) for model, table in self._pinned.items()},
            sources_before=self._sources_before,
            dropped=self._grid.dropped,
            planned_at=self._planned_at or series_rules.planned_at(session, plan),
        )
        record = session.append(
            "registration",
            lines(registration, plan),
            self._context.actor,
            plan.experiment,
            families=membership.families,
            ordinal=0,
            attached=[
                self.public.items.canonical,
                *([carried_receipts] if carried else []),
                *(each[-1] for each in links.values()),
                *self._pinned.values(),
                *self._proxies(session),
            ],
            withheld=[*self.public.withheld.values(), written],
        )
        tables = (table for taken in self._taken.values() for _, _, table in taken)
        at_hand = {digest(data): data for data in chain(tables, *links.values())}
        session.add_experiment(
            record.entry.index,
            summary(ExperimentLedger(record, lambda name: at_hand.get(name) or session.blob(name))),
            families.labels(plan, membership.families, membership.similar),
            map(plan.release_of, plan.models),
        )
        return True


def _is_repeat(session: Session, plan: Plan, items: Items, public: PublicForm) -> bool:
    experiment = plan.experiment
    if (opening := find_opening(session, experiment)) is None:
        return False
    existing, written = opening.registration, as_written(plan, items, opening.plan.format_version)
    if existing.plan_digest != public.digest and existing.source_digest != digest(written):
        raise correcting.taken(experiment, existing.plan_digest)
    return True


def _software() -> str:
    return f"lookseal {version('lookseal')}"


def _gate(context: Context, plan: ResolvedPlan, items: Items) -> dict[str, Any] | None:
    if plan.family is None or plan.exploratory:
        return None
    from simulations.calibration import calibration_gate, gate_terms

    if plan.series and plan.series.run:  # week after week, it would give the same result
        with context.database.reading() as session:
            last = series_rules.SeriesLedger(session, plan.series.name).latest
        stored, software = last.registration.calibration, last.registration.software
        if stored and (software, gate_terms(last.plan)) == (_software(), gate_terms(plan)):
            return stored
    calibration = (context.calibration_gate or partial(calibration_gate, progress=context.progress))(
        plan, items
    )
    if not calibration.passed:
        raise CheckFailed(
            "\n".join(["The plan fails the calibration gate, so it cannot be formal.", *calibration.advice]),
            code="gate_failed",
        )
    return calibration.model_dump(mode="json", round_trip=True)
