"""Hand out trials, and take in what became of them."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import Field

from optstop_engine.arrays import Ints
from optstop_engine.outcome import Heading
from optstop_engine.window import Status
from plans import BadInput, Refused
from registry.ledger import receipts
from registry.ledger.attempts import REASONS, Ruling
from registry.ledger.bind import Bound
from registry.ledger.discrepancies import EXAMPLES, Discrepancy
from registry.ledger.documents import MAX_REMARK
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import Kind
from registry.ledger.notes import drift_notes, notes
from registry.ledger.series import require_experiment
from registry.ledger.status import Awaited, awaited
from registry.ledger.trials import Attempt, Trial, open_attempts, request_id, trials_at, unsent
from registry.protocol import ratings
from registry.protocol.context import Context
from registry.protocol.leases import Holder, Leases, Seconds
from registry.protocol.operation import operation
from registry.protocol.screening import differing
from registry.store import Session, answers

DOCUMENT_RECEIPTS = 50_000
LEASE_EXPIRED = "the lease of its collector expired"

Count = Annotated[int, Field(ge=0, le=100_000_000)]


class Next(Heading):
    look: int | None
    """The look that these trials are for."""
    trials: list[Trial]
    leased: int
    """The unsent trials of that look that other collectors hold."""
    awaited: Awaited


class Request(Trial):
    request_id: str
    send: bool
    """False when the attempt was logged before under another claim, has ended, or is listed a second time."""


class Ingested(Heading):
    accepted: int
    duplicates: int
    conflicts: int
    """The rows that are logged as discrepancies and not counted."""
    late: int
    """How many of the conflicts came after their look or the seal."""
    ignored: int
    ignored_reasons: dict[str, int]
    conflict_examples: list[Discrepancy]
    notes: list[str]


@operation("author", "collector")
def next_trials(
    context: Context,
    experiment: str,
    limit: Count | None = None,
    ahead: Count = 0,
    lease: Seconds | None = None,
    holder: Holder = "default",
    through: Count | None = None,
) -> Next:
    """Return the unsent trials of the next look, then up to `ahead` of later looks, which a stop may make needless.

    Trials leased to others are left out. `lease` reserves the rest for the holder, and renews all it holds.
    No trial is of a look after the one numbered `through`.
    """
    seconds = context.default_lease if lease is None else lease
    if not seconds:
        with context.reading(experiment) as (session, ledger):
            leases = Leases(session, ledger, context.actor, holder)
            if (ledger.records("shown") or ledger.sealed) and not leases.expired:
                return hand_out(ledger, leases, limit, ahead, 0, through)
    with context.writing(experiment) as (session, ledger):
        record_shown(context, session, ledger)
        leases = Leases(session, ledger, context.actor, holder)
        end_expired(context, session, ledger, leases)
        return hand_out(ledger, leases, limit, ahead, seconds, through)


@operation("author", "collector")
def check_key(context: Context, experiment: str) -> None:
    """Refuse if the registry lacks the private key that it needs to seal, before any trial is paid for."""
    with context.reading(experiment) as (session, _):
        context.signing_key(session)


@operation("author", "collector")
def note_cost_cap(context: Context, experiment: str) -> None:
    """Log that a collector stopped at its spending cap, so that the status can say why nothing happens."""
    with context.writing(experiment) as (session, ledger):
        if not (ledger.sealed or awaited(ledger).cost_cap):
            context.append(session, ledger, "cost_cap", b"")


@operation("author", "collector")
def epoch_order(context: Context, experiment: str) -> list[list[int]]:
    """List each item's epochs in the order in which the looks use them. Items are in the plan's order."""
    with context.writing(experiment) as (session, ledger):
        record_shown(context, session, ledger)
        order: list[list[int]] = (ledger.epoch_sequences + 1).tolist()
        return order


@operation("author", "collector")
def release(context: Context, experiment: str, holder: Holder = "default") -> None:
    """Give back the trials that the holder has leased and not sent."""
    with context.writing(experiment) as (session, ledger):
        Leases(session, ledger, context.actor, holder, alone=True).release()


@operation("author", "collector")
def request(
    context: Context,
    experiment: str,
    trials: list[Trial],
    claim: Annotated[str, Field(min_length=1, max_length=200)],
    lease: Seconds | None = None,
    holder: Holder = "default",
) -> list[Request]:
    """Log attempts before they are sent. Asking again under the same claim gives the same answer.

    With `lease`, those to send become unknowns unless the holder ends them or renews in time.
    """
    if not trials:
        return []
    with context.writing(experiment) as (session, ledger):
        requests = log_requests(context, session, ledger, trials, claim)
        if lease:
            leases, sent = Leases(session, ledger, context.actor, holder, alone=True), ledger.attempts.open
            ids = {each.request_id for each in requests if each.send}
            leases.renew(lease, sent=leases.flat([place for place in sent if sent[place].request_id in ids]))
    return requests


def log_requests(
    context: Context, session: Session, ledger: ExperimentLedger, trials: Sequence[Trial], claim: str
) -> list[Request]:
    if not trials:
        return []
    rows = _bind_trials(ledger, trials)
    places = list(zip((rows["attempt"] - 1).to_list(), rows["trial"].to_list(), strict=True))
    ids = [request_id(ledger, trial, layer + 1) for layer, trial in places]
    batch = receipts.as_receipts(
        rows.hstack([pl.Series("request_id", ids), pl.Series("note", [claim] * len(ids))])
    )
    rulings = ledger.admit(batch)
    _store(context, session, ledger, "receipts", _accepted(batch, rulings))
    send = [
        first
        and ledger.attempts.open.get(place) == (its_id, claim)
        and bool(ledger.attempts.status[place] == Status.REQUESTED)
        for place, its_id, first in zip(places, ids, batch["request_id"].is_first_distinct(), strict=True)
    ]
    return [
        Request(**trial.model_dump(include=set(Trial.model_fields)), request_id=its_id, send=its_turn)
        for trial, its_id, its_turn in zip(trials, ids, send, strict=True)
    ]


@operation("author", "collector")
def ingest(context: Context, experiment: str, rows: pl.DataFrame) -> Ingested:
    """Store the new receipts, and log those that conflict. `rows` come from `read_results`."""
    cached = context.registered(experiment)
    bound = cached.bind(rows)
    batch = receipts.as_receipts(bound.rows)
    with context.writing(experiment) as (session, ledger):
        if ledger.registration != cached.registration:  # a backup was restored, and the name registered anew
            bound = ledger.bind(rows)
            batch = receipts.as_receipts(bound.rows)
        take = partial(take_in, context, session, ledger)
        bound, counts, conflicts = (
            ratings.take_in(context, session, ledger, bound, take)
            if ledger.plan.people
            else take(bound, batch)
        )
        ingested = Ingested(
            **dict(ledger.heading()),
            accepted=counts[Ruling.ACCEPTED],
            duplicates=counts[Ruling.DUPLICATE],
            conflicts=len(conflicts),
            late=counts[Ruling.LATE],
            ignored=sum(bound.ignored.values()),
            ignored_reasons=bound.ignored,
            notes=[*notes(ledger), *drift_notes(ledger.plan, bound.rows)],
            conflict_examples=[
                Discrepancy.model_validate(row) for row in conflicts.head(EXAMPLES).to_dicts()
            ],
        )
        return context.answering(ingested)


@operation("author", "collector")
def new_results(context: Context, experiment: str, rows: pl.DataFrame) -> list[int]:
    """Return the place of the first row that ends each attempt which has no result yet. A seal leaves none."""
    bound = context.registered(experiment).bind(rows.with_row_index("_place")).rows
    with context.reading(experiment) as (_, ledger):
        status = ledger.attempts.status
        ending = bound.filter(
            pl.col("status") != "unknown", pl.col("attempt") <= len(status), not ledger.sealed
        )
        first = ending.unique(["trial", "attempt"], keep="first", maintain_order=True)
        is_new = status[first["attempt"].to_numpy() - 1, first["trial"].to_numpy()] < Status.OK
    return first["_place"].filter(is_new).to_list()


@operation("author", "collector")
def reconcile(context: Context, experiment: str, lost: bool = False) -> list[Attempt]:
    """Mark the unknown attempts as being looked up, and list them. `lost` adds those still requested."""
    with context.writing(experiment) as (session, ledger):
        end_expired(context, session, ledger, Leases(session, ledger, context.actor, ""))
        attempts = ledger.attempts
        given_up = set(unprotected(session, ledger, list(attempts.open)) if lost else ())
        places = [
            each for each in attempts.open if each in given_up or attempts.status[each] != Status.REQUESTED
        ]
        advance(context, session, ledger, places, ("unknown", "reconciling"))
        return open_attempts(ledger, places)


@operation("author", "collector")
def censor(
    context: Context,
    experiment: str,
    evidence: Annotated[str, Field(max_length=MAX_REMARK)],
    request_ids: Sequence[str] = (),
    items: Sequence[str] = (),
) -> list[Trial]:
    """End unknown attempts, named by request id or by item, whose outcome cannot be had."""
    if not evidence.strip() or len(evidence) > MAX_REMARK:
        raise BadInput(
            f"A censor needs evidence, in at most {MAX_REMARK:,} characters, that the outcome is lost."
        )
    if not (request_ids or items):
        raise BadInput("Name the attempts to censor, by request id or by item. `reconcile` lists them.")
    with context.writing(experiment) as (session, ledger):
        if ledger.plan.failures.censored == "forbid":
            raise Refused(
                f"The plan {experiment} forbids censoring. Reconcile the attempt, or abandon.", code="censor"
            )
        places = list(ledger.attempts.open)
        wanted_ids, wanted_items = set(request_ids), set(items)
        chosen = {
            place: attempt
            for place, attempt in zip(places, open_attempts(ledger, places), strict=True)
            if attempt.status != "requested"
            and (attempt.request_id in wanted_ids or attempt.item in wanted_items)
        }
        unmatched = wanted_ids - {each.request_id for each in chosen.values()}
        if unmatched := unmatched | wanted_items - {each.item for each in chosen.values()}:
            raise Refused(
                f"{min(unmatched)!r} has no attempt with an unknown outcome, and only those can be censored. "
                "Nothing was stored.",
                code="censor",
            )
        advance(context, session, ledger, list(chosen), ("censored",), evidence)
        return [Trial.model_validate(dict(attempt)) for attempt in chosen.values()]


def take_in(
    context: Context, session: Session, ledger: ExperimentLedger, bound: Bound, batch: pl.DataFrame
) -> tuple[Bound, list[int], pl.DataFrame]:
    """Store the receipts of bound rows. Return the rows that were ruled on, each ruling's count and the conflicts."""
    if len(ledger.attempts.reused) and (fresh := _without_reused(session, ledger, bound)) is not bound:
        bound, batch = fresh, receipts.as_receipts(fresh.rows)
    _require_clear_times(ledger, bound.rows)
    rulings = ledger.admit(batch)
    counts = np.bincount(rulings, minlength=len(Ruling)).tolist()
    _store(context, session, ledger, "receipts", _accepted(batch, rulings))
    conflicts = _conflicts(batch, rulings)
    if len(conflicts):
        _store(context, session, ledger, "discrepancies", ledger.discrepancies.unseen(conflicts))
    return bound, counts, conflicts


def advance(
    context: Context,
    session: Session,
    ledger: ExperimentLedger,
    places: list[tuple[int, int]],
    statuses: Sequence[str],
    note: str | None = None,
) -> None:
    """Move open attempts through these statuses, under their own request ids."""
    if not places:
        return
    attempts = open_attempts(ledger, places)
    rows = _bind_trials(ledger, attempts).with_columns(
        request_id=pl.Series([attempt.request_id for attempt in attempts], dtype=pl.String),
        note=pl.lit(note, dtype=pl.String),
    )
    batch = receipts.as_receipts(pl.concat([rows.with_columns(status=pl.lit(status)) for status in statuses]))
    _store(context, session, ledger, "receipts", _accepted(batch, ledger.admit(batch)))


def end_expired(context: Context, session: Session, ledger: ExperimentLedger, leases: Leases) -> None:
    """Turn what dead collectors had sent into unknowns."""
    lost = unprotected(session, ledger, leases.end_expired())
    advance(context, session, ledger, lost, ("unknown",), LEASE_EXPIRED)


def unprotected(
    session: Session, ledger: ExperimentLedger, places: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Leave out the open attempts whose claim has a saved state, as those of a pending batch have."""
    saved = answers.state(session, ledger.name) if places else {}
    return [place for place in places if ledger.attempts.open[place].claim not in saved]


def record_shown(context: Context, session: Session, ledger: ExperimentLedger) -> None:
    require_experiment(ledger.plan)
    if not (ledger.records("shown") or ledger.sealed):
        context.append(session, ledger, "shown", b"")


def hand_out(
    ledger: ExperimentLedger,
    leases: Leases,
    limit: int | None,
    ahead: int,
    seconds: float,
    through: int | None,
) -> Next:
    trials: list[Trial] = []
    given, room, leased = [], None, 0
    looks = None if through is None else max(0, through - ledger.state.look)
    for unsent_trials, layers in islice(unsent(ledger), looks):
        places = leases.places(unsent_trials, layers)
        free = leases.available(places)
        if room is None:
            room = len(free) + ahead if limit is None else min(limit, len(free) + ahead)
            leased = len(places) - len(free)
        chosen = free[: room - len(trials)]
        trials += trials_at(ledger, unsent_trials[chosen], layers[chosen])
        given.append(places[chosen])
        if len(trials) == room:
            break
    if seconds and given:
        leases.renew(seconds, reserved=np.concatenate(given))
    return Next(
        **dict(ledger.heading()),
        look=None if ledger.sealed else ledger.state.look + 1,
        trials=trials,
        leased=leased,
        awaited=awaited(ledger),
    )


def _bind_trials(ledger: ExperimentLedger, trials: Sequence[Trial]) -> pl.DataFrame:
    named = {
        name: [getattr(trial, name) for trial in trials] for name in Trial.model_fields if name != "candidate"
    }
    blank: dict[str, Any] = {name: [None] * len(trials) for name in ("score", "judge", "release")}
    fixed = {"status": "requested", "source": "trials"}
    columns = named | blank | {name: [value] * len(trials) for name, value in fixed.items()}
    rows = pl.DataFrame(
        [pl.Series(name, values, receipts.FIELDS.get(name, pl.String)) for name, values in columns.items()]
        + [pl.Series("row", np.arange(1, len(trials) + 1))]
    )
    bound = ledger.bind(rows)
    if bound.ignored:
        raise BadInput(f"Some trials are outside the plan: {'; '.join(bound.ignored)}. Nothing was stored.")
    return bound.rows


def _without_reused(session: Session, ledger: ExperimentLedger, bound: Bound) -> Bound:
    """Leave out the rows of reused trials. Those that contradict a pinned file stay, and become conflicts."""
    for each in ledger.registration.reused:
        others = bound.rows.filter(
            pl.col("model") == each.model, pl.col("release") != pl.lit(each.release, pl.String)
        )
        if len(others):
            raise BadInput(
                f"The results are of the release {others['release'][0]} of {each.model}, but its reused scores are of "
                f"{each.release}. Register a plan that states the release. Nothing was stored."
            )
    reused = (
        np.isin(bound.rows["trial"].to_numpy(), ledger.attempts.reused)
        & (bound.rows["attempt"] == 1).to_numpy()
    )
    files = [each.source for each in ledger.registration.reused if each.sealed_at is None]
    if files and (disputed := reused & differing(ledger, bound.rows)).any():
        pinned = ledger.reused_receipts(session.blob).filter(pl.col("reused_from").is_in(files))
        reused &= ~(disputed & np.isin(bound.rows["trial"].to_numpy(), pinned["trial"].to_numpy()))
    if not reused.any():
        return bound
    return Bound(
        bound.rows.filter(pl.Series(~reused)), bound.ignored | {"a trial that is reused": int(reused.sum())}
    )


def _require_clear_times(ledger: ExperimentLedger, rows: pl.DataFrame) -> None:
    if ledger.formal and not ledger.sealed and rows["zoneless"].any():
        status = ledger.attempts.status
        layers = rows["attempt"].to_numpy().clip(max=len(status)) - 1
        new = status[layers, rows["trial"].to_numpy()] == Status.MISSING
        ledger.attempts.times.require_clear(rows.filter(pl.Series(new)))


def _accepted(batch: pl.DataFrame, rulings: Ints) -> pl.DataFrame:
    accepted = rulings == Ruling.ACCEPTED
    return batch if accepted.all() else batch.filter(pl.Series(accepted))


def _conflicts(batch: pl.DataFrame, rulings: Ints) -> pl.DataFrame:
    refused = np.flatnonzero(rulings > Ruling.DUPLICATE)
    if not len(refused):
        return batch.clear()
    return batch[refused].with_columns(
        reason=pl.Series([REASONS[ruling] for ruling in rulings[refused].tolist()])
    )


def _store(
    context: Context, session: Session, ledger: ExperimentLedger, kind: Kind, batch: pl.DataFrame
) -> None:
    for start in range(0, len(batch), DOCUMENT_RECEIPTS):
        public, answers = receipts.split_answers(batch.slice(start, DOCUMENT_RECEIPTS))
        context.append(session, ledger, kind, receipts.encode(public), withheld=answers)
