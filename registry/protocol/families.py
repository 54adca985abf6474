"""A family closes at registration, so a new name does not buy a comparison new alpha."""

from collections.abc import Iterable
from typing import NamedTuple

from plans import Items, Refused, ResolvedPlan
from plans.family import ResolvedFamily
from plans.series import PLACEHOLDER
from registry.ledger import series
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.log import Entry, tag, unnamed
from registry.ledger.registration import Opening
from registry.protocol.context import opening_of
from registry.protocol.disclosing import names_of
from registry.protocol.overlap import Overlap, Overlaps
from registry.store import Session
from registry.store.session import Summary

MAX_FAMILIES = 100


class FamilyMembership(NamedTuple):
    """Where a new plan belongs."""

    families: tuple[str, ...]
    related: tuple[str, ...]
    spenders: dict[str, ResolvedFamily]
    """The related experiments that hold a share of the alpha."""
    similar: tuple[str, ...]
    """The experiments that are outside its families, but ran one of its releases on what may be the same items."""


def labels(plan: ResolvedPlan, families: Iterable[str], similar: Iterable[str]) -> set[str]:
    links = {f"similar:{name}" for name in similar}
    if plan.family is None:
        return links
    own = {f"id:{plan.family.id}", *_role_labels(plan, "baseline", "model")}
    if series.is_series(plan):
        own.add(series.LABEL)
    return links | own | {f"family:{each}" for each in families}


def relatives(session: Session, registration: Entry) -> dict[str, Summary]:
    members = session.summaries(f"family:{family}" for family in registration.families)
    return {name: each for name, each in members.items() if tag(name) != registration.experiment}


def similar(session: Session, ledger: ExperimentLedger) -> dict[str, Summary]:
    """Return the similar experiments that were registered before this one, and after it."""
    names = names_of(session, ledger.plan) if ledger.registration.similar else {}
    return session.summaries(
        [f"similar:{each}" for each in (ledger.name, unnamed(tag(ledger.name)))],
        named=[names.get(each, each) for each in ledger.registration.similar],
    )


class Neighbours:
    """The experiments that a new plan may be related to. Each is read once, however often they are looked
    up.
    """

    def __init__(self, plan: ResolvedPlan, items: Items) -> None:
        self._plan, self._overlaps = plan, Overlaps(plan, items)
        self._read: dict[str, tuple[Opening, Overlap]] = {}

    def sharing(self, session: Session, releases: Iterable[str]) -> dict[str, tuple[Opening, Overlap]]:
        """Return the experiments that name any of these releases, in the order of registration."""
        return {name: self.read(session, name) for name in session.naming(releases)}

    def read(self, session: Session, name: str) -> tuple[Opening, Overlap]:
        if name not in self._read:
            opening = opening_of(session, name)
            self._read[name] = opening, self._overlaps.of(opening, session.blob)
        return self._read[name]

    def membership(self, session: Session) -> FamilyMembership:
        plan = self._plan
        sharing = self.sharing(session, {*map(plan.release_of, plan.models)} - {PLACEHOLDER})
        families: set[str] = set()
        if plan.family:
            # Its baseline in any role of theirs, or their baseline in any role of its own.
            rivals = session.labelled(_role_labels(plan, "model", "baseline"))
            same = [name for name in rivals if self.read(session, name)[1] == Overlap.SAME]
            for name in (*session.labelled([f"id:{plan.family.id}"]), *same):
                families.update(self.read(session, name)[0].record.entry.families)
        families = {each for each in families if not each.startswith(series.TAG_PREFIX)}
        if len(families) > MAX_FAMILIES:
            raise Refused(
                f"The plan would join more than {MAX_FAMILIES} families. Use fewer baselines or items."
            )
        members = session.labelled(f"family:{family}" for family in families)
        terms = {name: self.read(session, name)[0].plan.family for name, spent in members.items() if spent}
        return FamilyMembership(
            families=(*sorted(families or [tag(plan.experiment)]), *series.tags_of(plan))
            if plan.family
            else (),
            related=tuple(members),
            spenders={name: family for name, family in terms.items() if family},
            similar=tuple(
                unnamed(tag(name))
                for name, (_, overlap) in sharing.items()
                if overlap and name not in members
            ),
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
        else "a further try that the first plan reserved with family.generations, but none is left"
    )
    raise Refused(
        f"This question was tried in {', '.join(list(membership.spenders)[:5])}, so its family is closed. The plan has "
        "the same baseline (for a limit, the same release) and items, or the same family.id. Trying until something "
        "passes would raise the chance of a false win. Ways out:\n"
        f"- {generation};\n"
        "- have a registry approver who is not the author run `lookseal sign PLAN`, and register with --approval;\n"
        "- set `exploratory: true`, for figures that cannot pass the release gate;\n"
        "- use new items and a new family id.\n"
        "To try many candidates on one set of items, start with a series: `lookseal plan new --series gain`.",
        code="closed_family",
    )


def _role_labels(plan: ResolvedPlan, for_baselines: str, for_all: str) -> set[str]:
    assert plan.family is not None
    found: set[str] = set()
    for pair in plan.family.comparisons:
        if plan.family.selects:  # any of its models may be the one that the others are held against
            found.update(f"{role}:{plan.release_of(pair.candidate)}" for role in (for_baselines, for_all))
        elif (
            pair.baseline is None
        ):  # a release gets one try at a limit on these items, and a series names none
            found.update([] if series.is_series(plan) else [f"limit:{plan.release_of(pair.candidate)}"])
        else:
            found.add(f"{for_baselines}:{plan.release_of(pair.baseline)}")
            found.update(f"{for_all}:{plan.release_of(model)}" for model in (pair.baseline, pair.candidate))
    return found
