"""When an experiment may be corrected, and when its successor may be formal."""

from collections.abc import Collection

import numpy as np
import polars as pl

from optstop_engine.design import Design
from optstop_engine.window import Status
from plans import ResolvedPlan
from plans.collection import Model
from plans.items import ItemKey
from registry.ledger.attempts import Attempts
from registry.ledger.experiment import ExperimentLedger
from registry.ledger.reuse import Source, rescored
from registry.ledger.series import is_run, is_series
from registry.ledger.setup import DRAINED_SHARE, broken_models, seen_items

CORRECTABLE = tuple(
    name
    for name in Model.model_fields
    if name not in ("release", "reuse", "results", "results_digest", "proxy", "proxy_digest")
)
"""A model's fields that an amendment may change until it has a score. Outside a series, so may its release."""


def candidates_of(plan: ResolvedPlan) -> list[str]:
    return [name for name in plan.models if not plan.family or name != plan.family.baseline]


def unscored_models(ledger: ExperimentLedger, dropped: Collection[ItemKey] = ()) -> set[str]:
    """Return the models that have no score, but on the dropped items."""
    arms, ok = ledger.design.arms, (ledger.attempts.status == Status.OK).any(axis=0)
    by_item = ok.reshape(ledger.design.shape).any(axis=(2, 3))
    if dropped:
        by_item = by_item[:, [key not in dropped for key in ledger.design.items.keys]]
    scored = by_item.any(axis=1)
    named = ({arm.model, arm.baseline} for arm, has_score in zip(arms, scored, strict=True) if has_score)
    return set(ledger.plan.models).difference(*named)


def models_with_own_scores(ledger: ExperimentLedger, lineage: Collection[str]) -> set[str]:
    """Return the models with a score from this experiment or one that it amends, and not only scores on file."""
    own = (ledger.attempts.status == Status.OK).any(axis=0)
    own[ledger.attempts.reused] = False
    arms = ledger.design.arms
    flags = zip(arms, own.reshape(len(arms), -1).any(axis=1), strict=True)
    scored = {name for arm, has_score in flags if has_score for name in (arm.model, arm.baseline) if name}
    return scored | {each.model for each in ledger.registration.reused if each.source in lineage}


def is_untried(ledger: ExperimentLedger) -> bool:
    """Say whether no candidate has a score yet. A score spends a try, and a registration does not."""
    return not is_series(ledger.plan) and unscored_models(ledger).issuperset(candidates_of(ledger.plan))


def set_aside(ledger: ExperimentLedger, attempts: Attempts | None = None) -> set[ItemKey]:
    """Return the items that a correction must leave out after a pause, or none if it may not follow one.

    A set-up that was chosen for its scores on these items gains nothing on the others. Starting afresh is itself a
    choice, so it takes a broken set-up, comes before any look, and is allowed once.
    """
    attempts = attempts or ledger.attempts
    looked = ledger.seal.result.looks if ledger.seal else ledger.state.look
    if looked or ledger.dropped or not broken_models(attempts, DRAINED_SHARE):
        return set()
    seen = seen_items(attempts)
    return seen if 2 * len(seen) <= len(ledger.design.items) else set()


def consent_needed(successor: Design, predecessor: Source) -> str | None:
    """Say why a formal successor needs an approver's consent. Whoever has seen scores could choose by them."""
    seal = predecessor.ledger.seal
    assert seal is not None
    if not seal.result.formal:
        return f"{predecessor.name} was exploratory"
    scores = predecessor.everything().filter(pl.col("status") == "ok")
    tried = scores["model"].is_in(candidates_of(predecessor.ledger.plan)).any()
    kept, seen = set(successor.items.keys), _set_aside_in(predecessor) if tried else set()
    if seen and kept.isdisjoint(seen):
        scores = scores.filter(~_is_among(scores, seen))
        tried = scores["model"].is_in(candidates_of(predecessor.ledger.plan)).any()
    if is_run(successor.plan) and (tried or not _is_correction(successor, predecessor, seen)):
        return "its series fixed the items and the scorer, and gives each candidate one try"
    if seal.result.looks and tried:
        return f"{predecessor.name} has had a look"
    own = pl.col("reused_from") == predecessor.name
    if successor.plan.format_version >= 3:  # or two amendments in a row could do what one may not
        own |= pl.col("model").is_in(candidates_of(predecessor.ledger.plan))
    scored = scores.filter(own)
    if len(scored) and rescored(successor.plan, predecessor):
        return f"it discards the {len(scored):,} scores that {predecessor.name} holds"
    dropped = scored.filter(~_is_among(scored, kept))["item"]
    return f"it drops items that already have a score, such as {dropped[0]!r}" if len(dropped) else None


def _is_among(rows: pl.DataFrame, keys: set[ItemKey]) -> pl.Series:
    found = [(task or "", item) in keys for task, item in rows["task", "item"].iter_rows()]
    return pl.Series(found, dtype=pl.Boolean)


def _set_aside_in(predecessor: Source) -> set[ItemKey]:
    ledger = predecessor.ledger
    attempts = Attempts(ledger.design, ledger.planned_at)
    attempts.admit(predecessor.own, np.broadcast_to(False, ledger.design.size), sealed=False)
    return set_aside(ledger, attempts)


def _is_correction(successor: Design, predecessor: Source, seen: set[ItemKey]) -> bool:
    """Only a series' first run may correct the scorer, which the later ones then keep."""
    earlier, series = predecessor.ledger, successor.plan.series
    is_first = bool(series and series.run and series.run.number == 1)
    return (
        list(successor.items.keys) == [key for key in earlier.design.items.keys if key not in seen]
        and successor.plan.models.keys() == earlier.plan.models.keys()
        and (is_first or not rescored(successor.plan, predecessor))
    )
