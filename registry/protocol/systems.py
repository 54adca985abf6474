"""The command or function that gave each model's scores, kept as a digest beside the log."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from plans import Refused
from registry.ledger.amendment import models_with_own_scores
from registry.ledger.experiment import ExperimentLedger
from registry.protocol.context import Context, lineage
from registry.protocol.operation import operation
from registry.store import Session, answers

_REMEMBERED = 100


class System(BaseModel):
    """What answers for a model. The plan itself pins an endpoint or an Inspect task, so those need no digest."""

    kind: Literal["command", "function", "endpoint", "task"]
    digest: Annotated[str, Field(max_length=100)] = ""


@operation("author", "collector")
def name_systems(context: Context, experiment: str, systems: dict[str, System], mended: bool = False) -> None:
    """Note what answers for each model, and refuse another system than the one that has its scores.

    A function is also the harness, which may need mending. `mended` vouches that it would give the same scores.
    """
    with context.writing(experiment) as (session, ledger):
        known = _of_scored_models(session, ledger)
        for model in (each for each in ledger.plan.models if each in systems):
            system, earlier = systems[model], known.get(model, [])
            if earlier and system not in earlier:
                _require_allowed(ledger, model, earlier[-1], system, mended)
            known[model] = [*(each for each in earlier if each != system), system][-_REMEMBERED:]
        if not ledger.sealed:
            saved = {model: [each.model_dump() for each in its] for model, its in known.items()}
            answers.save_state(session, experiment, answers.SYSTEMS, json.dumps(saved))


def new_version(in_series: bool) -> str:
    """Say how to have a new version of a model tried."""
    if in_series:
        return "name the new version with --release"
    return (
        "give the plan a new `experiment` name, and the new version its own `release`. A second comparison on the "
        "same items also needs `exploratory: true` or an approver's consent"
    )


def _require_allowed(ledger: ExperimentLedger, model: str, before: System, now: System, mended: bool) -> None:
    kinds = {before.kind, now.kind}
    mendable = kinds == {"function"} and not ledger.sealed
    # After the seal, a call that names no command may only want the outcome.
    if (mended and mendable) or (ledger.sealed and now.kind != "command" and kinds != {"function"}):
        return
    others = {"command": "another command, or another version of its script", "function": "other code"}
    source = others[now.kind] if len(kinds) == 1 else f"its {before.kind}, and not from this {now.kind}"
    harm, back = (
        ("So its outcome says nothing of this one", "To see that outcome, use `lookseal gate`")
        if ledger.sealed
        else ("Scores of two systems must not be mixed", "To go on, run it as before")
    )
    if mendable:
        back += ". If the change would have altered none of those scores, call `lookseal.collect` with `mended=True`"
    raise Refused(
        f"The scores of {model} in {ledger.name} came from {source}. {harm}. {back}. To try this one, "
        f"{new_version(bool(ledger.plan.series))}. Nothing was run.",
        code="tried",
    )


def _of_scored_models(session: Session, ledger: ExperimentLedger) -> dict[str, list[System]]:
    """Return the systems of the models that have a score of their own."""
    line = lineage(session, ledger.name)
    scored = models_with_own_scores(ledger, line)
    known: dict[str, list[dict[str, Any]]] = {}
    for name in reversed(line):
        known |= json.loads(answers.state(session, name).get(answers.SYSTEMS, "{}"))
    return {model: [System(**each) for each in its] for model, its in known.items() if model in scored}
