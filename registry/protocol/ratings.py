"""Log ratings, and turn the first of each trial into its receipt."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from optstop_engine.window import Status
from plans import Plan, Refused, digest, validate_plan
from plans.written import read_written
from registry.ledger import receipts
from registry.ledger.attempts import Ruling
from registry.ledger.bind import Bound
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.ratings import Rating, Ratings, encode, has_no_receipt, sort_out
from registry.ledger.trials import request_id, trials_at
from registry.protocol.answers import bundle_of
from registry.protocol.context import Context
from registry.protocol.studies import Study
from registry.readers.cells import tidy_all
from registry.store import Session, answers

Taken = tuple[Bound, list[int], pl.DataFrame]
"""The rows that were ruled on, the count of each ruling, and the conflicts."""

_CLAIM = "given to a rater"
_BEHIND_THE_ANSWERS = {"models", "prompt", "task_prompts", "judge", "scorer", "task_scorers"}


def log(context: Context, session: Session, ledger: ExperimentLedger, ratings: Sequence[Rating]) -> None:
    if ratings:
        context.append(session, ledger, "ratings", encode(ratings))


def close_look(context: Context, session: Session, ledger: ExperimentLedger, ahead: int = 1) -> None:
    """Write a coming look's receipts once all of its trials are rated. Until then each rating can be corrected."""
    if ledger.sealed:
        return
    due, rated, study = ledger.due(ahead), Ratings.of(ledger).of_trial, Study.of(session, ledger)
    places = due.trials[due.status == Status.MISSING].tolist()
    unrated = np.array([each for each in places if each not in rated], dtype=int)
    if not len(unrated) or (
        study.has_failures and all(map(study.failures, trials_at(ledger, unrated, 0 * unrated)))
    ):
        _write_receipts(context, session, ledger, places)


def write_waiting(context: Context, session: Session, ledger: ExperimentLedger) -> None:
    """Write the receipts of all the ratings that wait for their look, so that they are kept and spend their try."""
    if not ledger.sealed:
        waiting = [each for each in Ratings.of(ledger).of_trial if has_no_receipt(ledger, each)]
        _write_receipts(context, session, ledger, waiting)


def hand_over(context: Context, session: Session, ledger: ExperimentLedger, successor: Plan) -> None:
    """Make a study ready for its amendment, which goes on with the same answers."""
    if (people := ledger.plan.people) and people.answers_digest:
        written = validate_plan(read_written(session.blob(ledger.registration.source_digest)))
        old, new = (
            each.model_dump(mode="json", include=_BEHIND_THE_ANSWERS) for each in (written, successor)
        )
        if old != new:
            raise Refused(
                f"The answers of {ledger.name} are fixed, so it takes no other model, endpoint, settings, prompt, "
                "judge or scorer. Register the plan under a new `experiment` name.",
                code="amendment",
            )
    write_waiting(context, session, ledger)


def take_in(
    context: Context,
    session: Session,
    ledger: ExperimentLedger,
    bound: Bound,
    take: Callable[[Bound, pl.DataFrame], Taken],
) -> Taken:
    """Take in rows from people. Another rater's row for a trial is a further rating, and no conflict.

    `take` stores the rows that may be receipts.
    """
    write_waiting(context, session, ledger)  # ratings from the page came first
    batch = receipts.as_receipts(bound.rows)
    batch = batch.with_columns(rater=tidy_all(batch["rater"]))
    ruled, first, further, repeats = sort_out(ledger, batch)
    counts, conflicts = [0] * len(Ruling), batch.clear()
    if ruled:
        bound, counts, conflicts = take(Bound(bound.rows[ruled], bound.ignored), batch[ruled])
    first, beside = (
        [each for each in some if not has_no_receipt(ledger, each.trial)] for some in (first, further)
    )
    log(context, session, ledger, first + beside)
    counts[Ruling.ACCEPTED] += len(beside)
    counts[Ruling.DUPLICATE] += repeats
    if stray := len(further) - len(beside):
        bound = Bound(bound.rows, bound.ignored | {"a further rating of a trial that does not count": stray})
    return bound, counts, conflicts


def _write_receipts(context: Context, session: Session, ledger: ExperimentLedger, places: list[int]) -> None:
    """The registry itself gave these trials out and logged their ratings, so their attempts count as requested."""
    if not places:
        return
    study, ratings, rows, bodies = Study.of(session, ledger), Ratings.of(ledger), [], []
    trials = trials_at(ledger, np.array(places), np.zeros(len(places), dtype=int))
    for place, trial in zip(places, trials, strict=True):
        named = dict(trial) | {"trial": place, "request_id": request_id(ledger, place, 1)}
        ending: dict[str, Any]
        if failures := study.failures(trial):
            by = "both" if len(failures) > 1 else "candidate" if trial.model in failures else "baseline"
            ending = {"status": "failed", "cause": min(failures.values()), "failed_by": trial.baseline and by}
        else:
            rating = ratings.first(place)
            bodies += study.bodies(session, trial)
            if trial.baseline:
                bodies.append(bundle_of(list(study.artifacts(trial).values())))
            ending = rating._asdict() | {
                "status": "abstain" if rating.score is None else "ok",
                "artifact": digest(bodies[-1]),
            }
        rows += [named | {"status": "requested", "note": _CLAIM}, named | ending]
    answers.add(session, ledger.name, bodies)
    batch = pl.DataFrame(rows, receipts.FIELDS)
    accepted = batch.filter(pl.Series(ledger.admit(batch) == Ruling.ACCEPTED))
    context.append(session, ledger, "receipts", receipts.encode(accepted))
