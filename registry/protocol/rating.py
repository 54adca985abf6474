"""Give trials to raters and take their grades, on the page or on a sheet. No rater chooses a trial."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from optstop_engine.arrays import Ints
from optstop_engine.outcome import ENDED, Heading
from plans import BadInput, Refused
from plans.document import Name
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import now, tag
from registry.ledger.ratings import Rating, Ratings, has_no_receipt, is_correctable
from registry.ledger.trials import unsent
from registry.protocol import looks, ratings
from registry.protocol.collecting import record_shown
from registry.protocol.context import Context, opening_of
from registry.protocol.operation import operation
from registry.protocol.studies import Card, Study, grade_of, place_of, score_of, ticket_of, trial_at
from registry.store import Session, leases
from registry.store.leases import Held

PAGE_LEASE_S = 300
SHEET_LEASE_S = 3 * 24 * 3600
MAX_SHEET_ROWS = 20_000

_LOOKS_IN_HAND = 2
"""Raters go on to the look after the next while its last trials are with others. A stop wastes no more than that."""
_CORRECTABLE = 20
_SHEET = "sheet"
_ROWS_NAMED = 10


class Turn(BaseModel):
    """All that a rater's browser is told."""

    state: Literal["rate", "wait", "done"]
    card: Card | None = None
    rated: int = 0
    earlier: list[str] = []
    """The tickets of the rater's latest ratings that can still be corrected, oldest first."""


class SheetRow(BaseModel):
    row: int
    ticket: str
    rater: Name | None
    grade: str | None


class Sheet(BaseModel):
    cards: list[Card]


class Returned(Heading):
    """What became of a sheet's rows."""

    accepted: int = 0
    corrected: int = 0
    duplicates: int = 0
    blank: int = 0
    """The rows without a grade, which go to the next sheet or rater."""
    late: int = 0
    """The grades that came after the seal, or that differ from one which a look has used."""


def next_turn(context: Context, experiment: str | None) -> Turn:
    """Return the actor's trial in this study, or in the oldest open one. Asking again gives the same trial."""
    turn = Turn(state="done")
    for name in _studies(context, experiment):
        take_looks(context, name)
        with context.writing(name) as (session, ledger):
            if ledger.sealed:
                continue
            record_shown(context, session, ledger)
            study, rater = Study.of(session, ledger), context.actor
            hand = _Hands(session, ledger, _on_page(rater), rater).deal(1, _LOOKS_IN_HAND, PAGE_LEASE_S)
            own = Ratings.of(ledger).of_rater.get(rater, [])
            turn = Turn(
                state="rate" if hand else "wait",
                card=study.card(session, ledger, hand[0], _on_page(rater)) if hand else None,
                rated=len(own),
                earlier=[
                    ticket_of(ledger, each, _on_page(rater))
                    for each in own[-_CORRECTABLE:]
                    if is_correctable(ledger, each, rater)
                ],
            )
        if turn.card:
            break
    return turn


def rated_card(context: Context, experiment: str | None, ticket: str) -> Card | None:
    """Return a trial that the actor was given with the grade so far, or None if its study has ended."""
    bearer = _on_page(context.actor)
    for name in _studies(context, experiment):
        with context.reading(name) as (session, ledger):
            if not ledger.sealed and (place := place_of(ledger, ticket, bearer)) is not None:
                card = Study.of(session, ledger).card(session, ledger, place, bearer)
                given = Ratings.of(ledger).given(place, context.actor)
                return card.model_copy(update={"grade": given and grade_of(ledger, place, given.score)})
    return None


def grade_card(context: Context, experiment: str | None, ticket: str, grade: str) -> bool:
    """Log the actor's grade, or correct it. Return False if it came too late."""
    for name in _studies(context, experiment):
        if (place := place_of(context.registered(name), ticket, _on_page(context.actor))) is None:
            continue
        with context.writing(name) as (session, ledger):
            try:
                rating = Rating(place, context.actor, score_of(ledger, place, grade), now())
            except ValueError as error:
                raise BadInput(f"Not stored: {error}.", code="bad_grade") from error
            return not _take(context, session, ledger, [rating]).late
    return False


@operation("author", "collector")
def blind_sheet(
    context: Context,
    experiment: str,
    rows: Annotated[int, Field(ge=1, le=MAX_SHEET_ROWS)] | None = None,
    rater: Name | None = None,
) -> Sheet:
    """Reserve about `rows` trials for a sheet, by default those of the next look. Asking again gives the same."""
    take_looks(context, experiment)
    with context.writing(experiment) as (session, ledger):
        if ledger.sealed:
            raise Refused(f"{experiment} is {ledger.phase}, so no more ratings are needed.", code="sealed")
        study = Study.of(session, ledger)
        record_shown(context, session, ledger)
        hands = _Hands(session, ledger, f"{_SHEET}\0{rater or ''}", rater)
        # A rater's sheet goes on to a later look when others hold all of the next one.
        reaches = [None] if rows else range(1, len(hands.others) + 2)
        hand = next(
            filter(None, (hands.deal(rows or MAX_SHEET_ROWS, each, SHEET_LEASE_S) for each in reaches)), []
        )
        return Sheet(cards=[study.card(session, ledger, each, _SHEET) for each in hand])


@operation("author", "collector")
def return_sheet(
    context: Context, experiment: str, rows: list[SheetRow], source: str = "The sheet"
) -> Returned:
    """Log a sheet's grades, free its blank rows, and take the looks that are ready."""
    with context.writing(experiment) as (session, ledger):
        given, places = _read(ledger, rows, source)
        returned = _take(context, session, ledger, given)
        for holder, held in leases.load(session, experiment).items():
            leases.save(session, experiment, holder, held._replace(reserved=_without(held.reserved, places)))
    take_looks(context, experiment)
    with context.reading(experiment) as (_, ledger):
        return returned.model_copy(update=dict(ledger.heading()) | {"blank": len(rows) - len(given)})


def take_looks(context: Context, experiment: str) -> None:
    """Take each look that is rated. One that would give up first gets the ratings of the look after it."""
    futile = False
    while True:
        with context.writing(experiment) as (session, ledger):
            ratings.close_look(context, session, ledger, ahead=1 + futile)
            if not ledger.ready:
                return
            ordinal = ledger.state.look + 1
        try:
            looks.commit_look(context, experiment, ordinal, unless_futile=not futile)
            futile = False
        except Refused as error:
            if error.code not in ("sealed", "futile"):
                raise
            futile = error.code == "futile"


def _studies(context: Context, experiment: str | None) -> list[str]:
    """Name the one study that a rater is held to, or else all that are open, oldest first."""
    if experiment is not None:
        return [experiment]
    with context.database.reading() as session:
        states = {name: each.result.state for name, each in session.summaries().items()}
        plans = [opening_of(session, name).plan for name in states if states[name] not in ENDED]
    return [plan.experiment for plan in plans if plan.people and plan.people.answers_digest]


def _on_page(rater: str) -> str:
    return f"rater\0{rater}"


def _without(places: Ints, gone: Sequence[int]) -> Ints:
    return np.asarray(places[~np.isin(places, gone)])


def _read(ledger: ExperimentLedger, rows: Sequence[SheetRow], source: str) -> tuple[list[Rating], list[int]]:
    """Return a sheet's ratings and the places of all its rows, or refuse the whole sheet."""
    given, places, faults, time = [], [], [], now()
    scores: dict[tuple[int, str], float | None] = {}
    for row in rows:
        try:
            if (place := place_of(ledger, row.ticket, _SHEET)) is None:
                raise ValueError(f"the id {row.ticket[:40]!r} is not from a sheet of {ledger.name}")
            places.append(place)
            if row.grade is None:
                continue
            if row.rater is None:
                raise ValueError("the rater is blank. Fill it in, or add --rater NAME")
            score = score_of(ledger, place, row.grade)
            if scores.setdefault((place, row.rater), score) != score:
                raise ValueError(f"{row.rater} gave this id another grade above")
            given.append(Rating(place, row.rater, score, time))
        except ValueError as error:
            faults.append(f"{source}, row {row.row}: {error}.")
    if faults:
        more = [f"And {len(faults) - _ROWS_NAMED:,} more rows."] * (len(faults) > _ROWS_NAMED)
        raise BadInput("\n".join([*faults[:_ROWS_NAMED], *more, "Nothing was stored."]), code="bad_rows")
    return given, places


def _take(context: Context, session: Session, ledger: ExperimentLedger, given: Sequence[Rating]) -> Returned:
    known, returned, new = Ratings.of(ledger), Returned(**dict(ledger.heading())), []
    distinct = sorted(set(given), key=lambda each: known.draw("first", each.trial, each.rater))
    returned.duplicates = len(given) - len(distinct)
    for rating in distinct:
        earlier = known.given(rating.trial, rating.rater)
        if earlier and earlier.score == rating.score:
            returned.duplicates += 1
        elif ledger.sealed or (earlier and not is_correctable(ledger, rating.trial, rating.rater)):
            returned.late += 1
        else:
            returned.corrected += earlier is not None
            returned.accepted += earlier is None
            new.append(rating)
    ratings.log(context, session, ledger, new)
    return returned


class _Hands:
    """The trials that each rater or sheet holds. What one leaves goes to another when its lease runs out."""

    def __init__(self, session: Session, ledger: ExperimentLedger, holder: str, rater: str | None) -> None:
        self._session, self._ledger, self._holder, self._rater = session, ledger, tag(holder), rater
        self._ratings, self._study = Ratings.of(ledger), Study.of(session, ledger)
        self._now, self.others = leases.clock(session), leases.load(session, ledger.name)
        own = self.others.pop(self._holder, None)
        self._own: list[int] = own.reserved.tolist() if own else []
        for other, held in list(self.others.items()):
            if held.expires <= self._now and not len(held.sent):
                leases.save(session, ledger.name, other, None)
                del self.others[other]

    def deal(self, least: int, reach: int | None, seconds: float) -> list[int]:
        """Return what the holder has, or at least `least` trials if the next `reach` looks have them."""
        hand = dict.fromkeys(filter(self._is_wanted, self._own))
        taken = {each for held in self.others.values() for each in held.reserved.tolist()}
        for together in self._offers(reach):
            if len(hand) >= least:
                break
            hand |= dict.fromkeys(each for each in together if each not in taken and self._is_wanted(each))
        held = Held(self._now + seconds, np.array(list(hand), dtype=np.int64), np.zeros(0, dtype=np.int64))
        leases.save(self._session, self._ledger.name, self._holder, held)
        return list(hand)

    def _offers(self, reach: int | None) -> Iterator[list[int]]:
        """Yield second ratings, and then each item's trials in an order that says nothing of their models.

        One rater takes all the answers to an item, so that a harsh rater does not add noise to their difference.
        """
        yield from ([each] for each in self._ratings.awaiting_second)
        for places, _ in islice(unsent(self._ledger), reach):
            _, rows, epochs, _ = np.unravel_index(places, self._ledger.design.shape)
            slots = zip(rows.tolist(), epochs.tolist(), places.tolist(), strict=True)
            for _, together in groupby(slots, lambda each: each[:2]):
                unrated = (place for *_, place in together if place not in self._ratings.of_trial)
                yield sorted(unrated, key=lambda place: self._ratings.draw("turn", place))

    def _is_wanted(self, place: int) -> bool:
        if place in self._ratings.of_trial:
            return self._rater not in (None, self._ratings.awaiting_second.get(place, self._rater))
        return has_no_receipt(self._ledger, place) and not (
            self._study.has_failures and self._study.failures(trial_at(self._ledger, place))
        )
