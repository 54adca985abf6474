"""Which scores that are known before the trials a plan's comparisons use, and why a plan may use none."""

from collections.abc import Sequence
from typing import Literal

from plans import Items
from plans.family import Family, KnownScore, ResolvedComparison, ResolvedFamily
from plans.plan import PlanFields

Obstacle = Literal["amendment", "benchmark", "e_process", "dropped_units"]


def offered(
    plan: PlanFields, family: Family, items: Items, comparison: ResolvedComparison
) -> tuple[KnownScore, ...]:
    """Return the kinds of known score that the plan has for a comparison of scores."""
    if comparison.guardrail and comparison.guardrail.rule.metric:
        return ()
    models = [
        plan.models[name] for name in (comparison.baseline, comparison.candidate) if name in plan.models
    ]
    # A selection has a comparison for each model, the baseline among them.
    has_baseline = comparison.baseline or family.baseline == comparison.candidate
    kinds: dict[KnownScore, object] = {
        "baseline": has_baseline and (models[0].reuse or models[0].results_digest),
        "prior_score": len(set(items.columns.get("prior_score", ())) - {""}) > 1,
        "proxy": any(each.proxy_digest for each in models),
    }
    return tuple(kind for kind, present in kinds.items() if present)


def obstacle(plan: PlanFields, family: Family) -> Obstacle | None:
    """Return what keeps a plan to the plain estimator, if anything does."""
    obstacles: dict[Obstacle, object] = {
        # It keeps an order that its author has seen, so its scores could have been chosen for that order.
        "amendment": plan.amends,
        "benchmark": family.estimand == "benchmark",
        # Its theorem does not allow for weights that are fitted on the units that it bets on.
        "e_process": family.method == "e_process",
        # The units that remain are no fair sample of the list, whose mean the estimator relies on.
        "dropped_units": plan.failures.censored == "drop",
    }
    return next((name for name, present in obstacles.items() if present), None)


def with_known(
    plan: PlanFields, family: Family, items: Items, comparisons: Sequence[ResolvedComparison]
) -> tuple[ResolvedComparison, ...]:
    if obstacle(plan, family):
        return tuple(comparisons)
    return tuple(
        each.model_copy(update={"known": offered(plan, family, items, each)}) for each in comparisons
    )


def without_known(family: ResolvedFamily) -> ResolvedFamily:
    """Return the family under the plain estimator, with the same looks and bounds."""
    comparisons = tuple(each.model_copy(update={"known": ()}) for each in family.comparisons)
    return family.model_copy(update={"comparisons": comparisons})
