"""Amend an experiment: a successor takes over its order and its receipts."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from optstop_engine.design import Design
from plans import Items, Plan, Refused, validate_plan
from plans.amendment import forbidden_change, renamed, rescores, successor, without_items, without_keys
from plans.written import read_written
from registry.ledger.amendment import (
    CORRECTABLE,
    consent_needed,
    is_untried,
    models_with_own_scores,
    set_aside,
    unscored_models,
)
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.reuse import Source
from registry.ledger.series import is_run
from registry.protocol import looks, ratings
from registry.protocol.alias_history import changes
from registry.protocol.answers import has_pending_batch
from registry.protocol.context import Context, find_opening, lineage, opening_of, summary
from registry.protocol.correcting import CORRECTED, next_name, successor_of
from registry.protocol.operation import operation
from registry.protocol.sources import Sources
from registry.store import Session


class WrittenPlan(BaseModel):
    fields: dict[str, Any]
    items: dict[str, list[str]]
    seen: list[list[str]] = []
    """The items that a new scorer must leave out to stay formal, after a pause."""
    decided: bool = False
    """It is sealed with a candidate's scores, so a successor is exploratory or needs consent."""
    next_name: str

    def amended(
        self, name: str | None, drop: Collection[str], added: Mapping[str, Any], changes: Mapping[str, Any]
    ) -> tuple[Plan, Items]:
        """Return the successor's plan and items. An `author` among the changes means that consent will be asked."""
        items, rescored = without_items(Items(self.items), drop), rescores(self.fields, changes)
        own: dict[str, Any] = {
            "experiment": name or self.next_name,
            "amends": self.fields["experiment"],
            "items": "items.csv",
        }
        if rescored and not (changes.get("author") or changes.get("exploratory")):
            items = without_keys(items, {(task, item) for task, item in self.seen}) if self.seen else items
            own |= {"exploratory": True} if self.decided else {}
        return validate_plan(
            successor(self.fields, items, added, rescored=rescored) | own | dict(changes)
        ), items


@operation("author")
def written_plan(context: Context, experiment: str) -> WrittenPlan:
    """Return the plan as its author wrote it, and its items, to draft an amendment from."""
    with context.reading(experiment) as (session, ledger):
        tried, name = not is_untried(ledger), f"{experiment}+1"
        while find_opening(session, name):
            name = next_name(name)
        return WrittenPlan(
            fields=_written(session, ledger),
            items=ledger.opening.whole_items(session.blob).columns,
            seen=sorted(map(list, set_aside(ledger))) if tried and ledger.formal else [],
            decided=tried and ledger.sealed,
            next_name=name,
        )


def require_amendable(ledger: ExperimentLedger, plan: Plan, session: Session, *, correcting: bool) -> None:
    """`correcting` says that the plan was registered again under the experiment's own name."""
    untried = is_untried(ledger)
    if ledger.sealed and not untried:
        if not rescores(_written(session, ledger), plan.model_dump(mode="json")):
            raise Refused(
                f"{ledger.name} is {ledger.phase}, so an amendment can only give it another scorer.",
                code="sealed",
            )
        if is_run(ledger.plan) and any(each.alias.experiment == ledger.name for each in changes(session)):
            raise Refused(f"{ledger.name} was promoted, and later runs rest on its scores.", code="sealed")
    if has_pending_batch(session, ledger):
        raise Refused(
            f"{ledger.name} has a batch with its provider, and a change now would lose those answers. Collect them "
            f"with `lookseal run {ledger.name} --batch`. Or cancel the batch at the provider, `lookseal abandon` the "
            "experiment, and repeat this command. Nothing was changed.",
            code="not_ready",
        )
    # A wrong endpoint may leave attempts that never end, and a correction is made unattended.
    unattended = (untried and (correcting or is_run(ledger.plan))) or ledger.sealed
    if ledger.attempts.open and not (unattended or set_aside(ledger)):
        raise Refused(
            f"{ledger.name} has {len(ledger.attempts.open):,} attempts without an outcome. End them first: "
            "run it again, or see `lookseal reconcile`.",
            code="not_ready",
        )


def require_successor(
    session: Session, sources: Sources, plan: Plan, items: Items, predecessor: ExperimentLedger
) -> None:
    """Refuse any change but to drop items, correct the scorer, add models, or correct what has no score."""
    old, after = predecessor.design.items, plan.model_dump(mode="json")
    unscored = unscored_models(predecessor, set(old.keys) - set(items.keys))
    before, correctable = _written(session, predecessor), CORRECTABLE
    if not is_run(predecessor.plan):
        correctable = (*CORRECTABLE, "release")
        places = zip(before["models"], after["models"], strict=False)
        names = {
            was: now
            for was, now in places
            if was in unscored and was not in after["models"] and now not in before["models"]
        }
        before, unscored = renamed(before, names), {names.get(name, name) for name in unscored}
        if unscored >= before["models"].keys():
            before |= {name: after[name] for name in ("judge", "prompt", "task_prompts")}
    for name in unscored & after["models"].keys():
        kept = {field: value for field, value in before["models"][name].items() if field not in correctable}
        before["models"][name] = kept | {k: v for k, v in after["models"][name].items() if k in correctable}
    called = models_with_own_scores(predecessor, lineage(session, predecessor.name))
    for name in (before["models"].keys() & after["models"].keys()) - called:
        # Its pinned or reused scores did not come from this address.
        before["models"][name]["endpoint"] = after["models"][name].get("endpoint")
    changed = forbidden_change(before, plan, items)
    if not set(items.keys) <= set(old.keys):
        changed = "the items, some of which are new"
    elif content := sources.other_content(sources.read(predecessor.name)):
        changed = content
    if changed:
        raise Refused(
            "An amendment may only drop items, correct the scorer, add models, or correct a model that has no "
            f"score. This one changes {changed}.",
            code="amendment",
        )


def close(
    context: Context, session: Session, predecessor: ExperimentLedger, plan: Plan, *, correcting: bool
) -> None:
    """Abandon an open experiment for its successor. A sealed one keeps its outcome."""
    ratings.hand_over(context, session, predecessor, plan)
    require_amendable(predecessor, plan, session, correcting=correcting)
    untried, heir = is_untried(predecessor), plan.experiment
    if not predecessor.sealed:
        how = CORRECTED if correcting else "It was amended by"
        reason = f"{how} {heir}{', before any candidate had a score' * untried}."
        looks.seal(context, session, predecessor, "ABANDONED", reason)
        session.update_experiment(summary(predecessor))
        return
    rescoring = predecessor.phase == "SEALED" and not untried
    sharing = session.naming(map(predecessor.plan.release_of, predecessor.plan.models))
    for name in filter(None, [*sharing, successor_of(session, predecessor.name)]):
        other = opening_of(session, name).plan
        # Trying a scorer out on a result does not stand in the way of one that has consent.
        if name != heir and other.amends == predecessor.name and not (rescoring and other.exploratory):
            raise Refused(f"{predecessor.name} has been amended already. Go on with {name}.", code="sealed")


def require_no_consent_needed(successor: Design, predecessor: Source) -> None:
    if reason := consent_needed(successor, predecessor):
        raise Refused(
            f"A formal amendment needs an approver's consent, because {reason}. Nothing was changed. Either add "
            "--exploratory, or write the plan with -o PLAN, have a registry approver run `lookseal sign PLAN`, and "
            "register it with --approval.",
            code="consent",
        )


def _written(session: Session, ledger: ExperimentLedger) -> dict[str, Any]:
    if ledger.plan.format_version == 1:
        raise Refused(
            f"{ledger.name} was registered in format 1, which did not keep the plan as written.",
            code="amendment",
        )
    return read_written(session.blob(ledger.registration.source_digest))
