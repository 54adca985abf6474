"""Family closure: a new name does not buy a comparison new alpha."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from plans import Items, Refused, ResolvedPlan
from plans.content import WORDING, plain, telling_columns
from plans.family import ResolvedFamily
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import Entry, tag
from registry.store import Session
from registry.store.session import Summary

MAX_FAMILIES = 100


class FamilyMembership(NamedTuple):
    """Where a new plan belongs."""

    families: tuple[str, ...]
    related: tuple[str, ...]
    spenders: dict[str, ResolvedFamily]
    """The related experiments that hold a share of the alpha."""


def labels(plan: ResolvedPlan, families: Iterable[str]) -> set[str]:
    if plan.family is None:
        return set()
    return {
        f"id:{plan.family.id}",
        *_role_labels(plan, "baseline", "model"),
        *(f"family:{each}" for each in families),
    }


def relatives(session: Session, registration: Entry) -> dict[str, Summary]:
    members = session.summaries(f"family:{family}" for family in registration.families)
    return {name: each for name, each in members.items() if tag(name) != registration.experiment}


def find_membership(session: Session, plan: ResolvedPlan, items: Items) -> FamilyMembership:
    if plan.family is None:
        return FamilyMembership((), (), {})
    namesakes = session.summaries([f"id:{plan.family.id}"])
    # Its baseline in any role of theirs, or their baseline in any role of its own.
    sharing = session.summaries(_role_labels(plan, "model", "baseline"))
    families: set[str] = set()
    for name in namesakes | sharing:
        other = _registered(session, name)
        if name in namesakes or overlap(plan, items, other.plan, other.design.items):
            families.update(other.opening.entry.families)
    if len(families) > MAX_FAMILIES:
        raise Refused(f"The plan would join more than {MAX_FAMILIES} families. Use fewer baselines or items.")
    members = session.summaries(f"family:{family}" for family in families)
    spenders = {name: _registered(session, name).plan.family for name, each in members.items() if each.spent}
    return FamilyMembership(
        tuple(sorted(families or [tag(plan.experiment)])),
        tuple(members),
        {name: family for name, family in spenders.items() if family},
    )


def require_open(family: ResolvedFamily, membership: FamilyMembership) -> None:
    """The family must have reserved a generation that is still free, and the plan take no more than its share."""
    earlier = membership.spenders.values()
    if not earlier:
        return
    reserved, alpha = min(each.generations for each in earlier), min(each.alpha for each in earlier)
    shares = sum(each.alpha / each.generations for each in (*earlier, family))
    if len(earlier) < min(reserved, family.generations) and shares <= alpha * (1 + 1e-9):
        return
    generation = (
        f"take a reserved generation, with family.generations: {reserved} and family.alpha: {alpha:g}"
        if len(earlier) < reserved
        else "a reserved generation, but none is left (family.generations reserves them in a family's first plan)"
    )
    raise Refused(
        f"The family is closed. The plan shares its id, or a baseline and items, with "
        f"{', '.join(list(membership.spenders)[:5])}, and a second try at the same question "
        "would raise the chance of a false win. Ways out:\n"
        f"- {generation};\n"
        "- have a registry approver who is not the author run `lookseal sign PLAN`, and register with --approval;\n"
        "- set `exploratory: true`;\n"
        "- use new items and a new family id.",
        code="closed_family",
    )


def overlap(plan: ResolvedPlan, items: Items, other_plan: ResolvedPlan, other_items: Items) -> bool:
    """By content where both have it, or else by data set, task and item."""
    content, other_content = _content(items), _content(other_items)
    if not set().union(*content.values()).isdisjoint(chain.from_iterable(other_content.values())):
        return True
    datasets = {plan.dataset.name, other_plan.dataset.name}
    if None in datasets:
        # Only like can be told from like: prompts in one file and URLs in the other may be of the same items.
        if content.keys() & other_content.keys():
            return False
    elif len(datasets) > 1:
        return False
    if "task" in items.columns and "task" in other_items.columns:
        keys = set(zip(items.tasks, items.ids, strict=True))
        return not keys.isdisjoint(zip(other_items.tasks, other_items.ids, strict=True))
    return not set(items.ids).isdisjoint(other_items.ids)


def _content(items: Items) -> dict[str, set[str]]:
    """The text that tells items apart, by its kind. Labels such as a difficulty or a short answer do not."""
    texts: dict[str, set[str]] = {}
    for name in telling_columns(items.columns):
        kind = texts.setdefault("wording" if name in WORDING else name, set())
        kind.update(filter(None, map(plain, items.columns[name])))
    return texts


def _role_labels(plan: ResolvedPlan, for_baselines: str, for_all: str) -> set[str]:
    assert plan.family is not None
    pairs = plan.family.comparisons
    return {f"{for_baselines}:{plan.release_of(pair.baseline)}" for pair in pairs} | {
        f"{for_all}:{plan.release_of(model)}" for pair in pairs for model in (pair.baseline, pair.candidate)
    }


def _registered(session: Session, experiment: str) -> ExperimentLedger:
    return ExperimentLedger(next(session.records(experiment, ("registration",))))
