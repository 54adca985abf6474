"""Resolving fixes the looks and bounds of a plan with `question: best`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optstop_engine.compare.known import with_known
from optstop_engine.compare.resolve import draft_family
from optstop_engine.compare.tables import DEFAULT_LOOKS, with_bounds
from plans import BadInput, Items, Plan
from plans.family import Family, ResolvedFamily, Spending

_SPENDING = Spending(parameter=0.7)
"""Most models are dropped early, so alpha is spent early. Exponents from 0.3 to 1 cost within 3% of each other."""
_FIRST_LOOK = 25
"""Fewer units than this seldom show anything at a level that is shared among many models."""


def resolve_selection(plan: Plan, items: Items) -> ResolvedFamily:
    """Give each model one comparison with no baseline, so that its trials end on their own."""
    written = plan.family
    assert written is not None
    _check(plan, written)
    draft, _ = draft_family(plan, written, items)
    first = draft.comparisons[0]
    looks = draft.looks or DEFAULT_LOOKS
    places = _early_looks(looks, draft.max_units) if isinstance(looks, int) else first.looks
    shared = {"baseline": None, "looks": places, **_scale(plan, draft.tasks or items.tasks)}
    names = [name for name in (draft.baseline, *draft.candidates) if name]
    each_model = [first.model_copy(update=shared | {"candidate": name}) for name in names]
    terms = {
        "spending": written.spending or _SPENDING,
        "any_effect": written.min_effect is None,
        "futility": draft.baseline is not None and written.futility is not False,
        "comparisons": with_known(plan, written, items, each_model),
    }
    family = draft.model_copy(update=terms)
    return family.model_copy(update={"boundaries": with_bounds(one_pair(family, 0, 1)).boundaries})


def one_pair(family: ResolvedFamily, baseline: int, candidate: int) -> ResolvedFamily:
    """Return the family of two models' comparison alone, at the level that the rule gives it."""
    first, second = family.comparisons[baseline], family.comparisons[candidate]
    known = tuple(sorted({*first.known, *{*second.known} - {"baseline"}}))
    pair = second.model_copy(update={"baseline": first.candidate, "origin": 0.0, "known": known})
    level = family.design_alpha / (len(family.comparisons) - 1)
    return family.model_copy(update={"comparisons": (pair,), "design_alpha": level, "futility": False})


def asking_better(pair: ResolvedFamily) -> ResolvedFamily:
    """Return a pair's family as an ordinary comparison, of whether one model is better than the other."""
    terms = {"question": "superiority", "margin": None, "min_effect": pair.margin, "any_effect": False}
    return pair.model_copy(update=terms)


def _early_looks(looks: int, units: int) -> tuple[int, ...]:
    """Space looks evenly in the square root of the units, so that they are closest while most models still run."""
    roots = np.linspace(units**0.5, min(_FIRST_LOOK, units / 4) ** 0.5, looks)
    return tuple(sorted({max(1, round(root * root)) for root in roots.tolist()}))


def _scale(plan: Plan, tasks: Sequence[str]) -> dict[str, Any]:
    """A merit of one half is the score `origin`. Tasks on different scales are ranked on the 0..1 scale."""
    scales = {(each.min, each.max, each.higher_is_better) for each in map(plan.score_of, set(tasks))}
    low, high, upward = scales.pop() if len(scales) == 1 else (0, 1, True)
    return {
        "scale": float(high - low if upward else low - high),
        "origin": (low + high) / 2,
        "notation": "percent" if (low, high) == (0, 1) else "plain",
    }


def _check(plan: Plan, written: Family) -> None:
    if plan.score.kind == "verdict":
        raise BadInput(
            "family.question: best ranks models by their own scores, and a verdict belongs to two. "
            "Score each model alone, or use pairs: all."
        )
    if len(written.candidates or plan.models) + bool(written.baseline) < 2:
        raise BadInput("family.question: best chooses among two models or more. Name more candidates.")
    if written.futility_spending:
        raise BadInput("family.futility_spending: under question: best every stop spends alpha. Remove it.")
    if plan.failures.censored == "drop":
        raise BadInput(
            "failures.censored: under question: best all models run the same units. Use `against`."
        )
    if plan.failures.abstained == "tie":
        raise BadInput("failures.abstained: under question: best there is no pair to tie. Use `against`.")
