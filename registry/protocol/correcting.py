"""Correct an experiment by registering its plan again. A score spends a try, and a registration does not."""

import re
from collections.abc import Mapping
from typing import Any

from optstop_engine.window import Status
from plans import Items, Plan, Refused, validate_plan
from plans.amendment import rescores, successor, without_keys
from plans.written import read_written
from registry.ledger.amendment import candidates_of, is_untried, set_aside
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.setup import broken_models
from registry.proof.envelope import Envelope
from registry.protocol.answers import has_pending_batch
from registry.protocol.context import Context, find_opening
from registry.protocol.operation import EVERYONE, operation
from registry.store import Session

CORRECTED = "It was corrected by"
_SET_UP = ("models", "judge", "prompt", "task_prompts", "scorer", "task_scorers")
_NAMES = {"experiment", "amends", "items"}


@operation(*EVERYONE)
def latest(context: Context, experiment: str, amended: bool = False) -> str:
    """Return the last correction of an experiment, or its own name.

    With `amended`, any amendment that came before a result is followed too.
    """
    while context.database.exists:
        with context.database.reading() as session:
            following = successor_of(session, experiment)
        if following is None:
            break
        with context.reading(experiment) as (session, ledger):
            failed = is_untried(ledger) and (
                ledger.state.look or "amended by" not in str(ledger.seal and ledger.seal.reason)
            )
            early = not ledger.state.look or is_untried(ledger)
            if not (failed or was_corrected(session, experiment) or (amended and early)):
                break
        experiment = following
    return experiment


def was_corrected(session: Session, experiment: str) -> bool:
    """Say whether an experiment that has a successor was abandoned for it as for a correction."""
    seals = (
        Envelope.parse(each.line).statement().predicate for each in session.records(experiment, ("seal",))
    )
    return any((each["reason"] or "").startswith(CORRECTED) and not each["result"]["looks"] for each in seals)


def next_name(experiment: str) -> str:
    found = re.fullmatch(r"(.+)\+(\d{1,6})", experiment)
    return f"{found[1]}+{int(found[2]) + 1}" if found else f"{experiment}+1"


def is_correctable(ledger: ExperimentLedger) -> bool:
    return is_untried(ledger) or bool(set_aside(ledger))


def went_wrong(session: Session, ledger: ExperimentLedger) -> bool:
    """Say whether a correctable experiment holds failures that the same plan, run again, might not meet."""
    if not is_untried(ledger):
        return "error" in broken_models(ledger.attempts).values() and not has_pending_batch(session, ledger)
    arms = ledger.design.arms
    failed = (ledger.attempts.status[0] > Status.OK).reshape(len(arms), -1).any(axis=1)
    candidates = candidates_of(ledger.plan)
    its_own = any(flag and arm.model in candidates for arm, flag in zip(arms, failed, strict=True))
    return its_own and (ledger.sealed or not ledger.attempts.open)


def as_correction(
    session: Session, ledger: ExperimentLedger, fields: Mapping[str, Any], name: str
) -> tuple[Plan, Items]:
    """Return the amendment that has these fields, and the items that no pause has shown."""
    before = read_written(session.blob(ledger.registration.source_digest))
    items = ledger.opening.whole_items(session.blob)
    if seen := not is_untried(ledger) and set_aside(ledger):
        items = without_keys(items, seen)
    amended = successor(fields, items, {}, rescored=rescores(before, _in_full(fields)))
    return validate_plan(amended | {"experiment": name, "amends": ledger.name}), items


def correction(context: Context, plan: Plan, items: Items) -> tuple[Plan, Items] | str:
    """Return the amendment that a plan under a registered name asks for, or else the name that stands for it."""
    if plan.amends or plan.series or not context.database.exists:
        return plan.experiment
    with context.database.reading() as session:
        first = find_opening(session, plan.experiment)
        if first is None or first.plan.format_version == 1 or first.plan.series or first.plan.amends:
            return plan.experiment
        original = read_written(session.blob(first.registration.source_digest))
    if original["items"] != items.root:
        return plan.experiment
    name, fields = latest(context, plan.experiment, True), plan.model_dump(mode="json", exclude_unset=True)

    def stated_for(session: Session, ledger: ExperimentLedger) -> tuple[Mapping[str, Any], set[str]]:
        """Return the plan's fields as they would stand in this experiment, and those that differ from its own."""
        stated = fields
        if ledger.name != plan.experiment:
            kept = ledger.opening.whole_items(session.blob)
            stated = successor(fields, kept, {}, rescored=rescores(original, _in_full(fields)))
        return stated, _changes(read_written(session.blob(ledger.registration.source_digest)), stated)

    # A plan that has not been edited since `amend` must not undo the amendment.
    unedited = False
    if name != (corrected := latest(context, plan.experiment)):
        with context.reading(corrected) as (session, ledger):
            unedited = not stated_for(session, ledger)[1]
    with context.reading(name) as (session, ledger):
        stated, changed = stated_for(session, ledger)
        if changed and unedited:
            return name
        mends = bool(changed.intersection(_SET_UP))
        if (mends or (not changed and went_wrong(session, ledger))) and is_correctable(ledger):
            return as_correction(session, ledger, stated, next_name(name))
        if changed and name != plan.experiment:
            raise taken(plan.experiment, f"it goes on as {name}")
    return name


def taken(experiment: str, detail: str) -> Refused:
    return Refused(
        f"Another plan is registered as {experiment} ({detail}), and a plan never changes. Only its set-up can be "
        "corrected, until a candidate has a score. Give this one a new `experiment` name.",
        code="conflict",
    )


def _in_full(fields: Mapping[str, Any]) -> dict[str, Any]:
    return validate_plan(fields).model_dump(mode="json", exclude=_NAMES)


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    old, new = _in_full(before), _in_full(after)
    reordered = list(old["models"]) != list(new["models"])
    return {name for name in old | new if old.get(name) != new.get(name)} | (
        {"models"} if reordered else set()
    )


def successor_of(session: Session, experiment: str) -> str | None:
    for name in dict.fromkeys([next_name(experiment), f"{experiment}+1"]):
        if (opening := find_opening(session, name)) and opening.plan.amends == experiment:
            return name
    return None
