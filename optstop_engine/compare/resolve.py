"""Resolving fixes everything that a plan's family leaves open."""

from typing import Any

from optstop_engine.compare.comparisons import comparisons_of, planning_terms, roles
from optstop_engine.compare.known import with_known
from optstop_engine.compare.power import (
    alone,
    bearable_disagreement,
    detectable_effect,
    futility_error,
    has_power,
    needed_units,
    textbook_units,
    with_disagreement,
    with_effect,
)
from optstop_engine.compare.questions import question_of
from optstop_engine.compare.sampling import SAMPLINGS, sampling_of
from optstop_engine.compare.tables import (
    design_level,
    gate_sample,
    look_positions,
    sample_share,
    significant_digits,
    with_looks,
)
from plans import BadInput, Items, Plan
from plans.family import Family, ResolvedFamily, Spending

Shape = tuple[Spending, Spending]
"""A shape is how a design spends alpha, and how it spends 1 - power."""


def _power_family(efficacy: float, futility: float) -> Shape:
    return Spending(parameter=efficacy), Spending(parameter=futility)


_EARLY, _BALANCED, _LATE = _power_family(1, 0.7), _power_family(2, 2), _power_family(4, 4)
"""At equal power, earlier spending needs a higher max_units but fewer units on average."""
_ANY_GAP, _ANY_GAP_IN_FULL = _power_family(0.5, 2), _power_family(0.5, 0.5)
"""Their bounds are almost level, so that a gap of any size is found about as soon as it can be."""
_LONG_LIST = 500
"""A shorter list has few trials to save, and needs all of its power."""
_HARM_ALLOWANCE = 0.3
"""Level bounds end higher. With this, nearly as many worse candidates are called worse as under `_BALANCED`."""
_OPEN_ENDED = (
    Spending(family="log-logistic", parameter=2, midpoint=0.36),
    Spending(family="log-logistic", parameter=1, midpoint=0.14),
)
"""Under normal theory this shape needs the fewest units on average, over effects within twice min_effect."""
_FEWEST_OPEN_LOOKS = 8
_OPEN_REACH = 6
"""An open-ended design can run to this many times the units that a fixed-size test would need without ties."""


def resolve_family(plan: Plan, items: Items) -> ResolvedFamily:
    written = plan.family
    assert written is not None
    draft, limited = draft_family(plan, written, items)
    size = written.margin or written.min_effect
    if size is not None and size > (largest := question_of(draft).largest_size) + 1e-12:
        raise BadInput(
            f"family.min_effect: no score is {size:g} of the scale {draft.question} the threshold. "
            f"Set it to {largest:.3g} or less."
        )
    if SAMPLINGS[draft.estimand].exhaustive:
        sized = _for_a_full_run(draft, written, size)
    elif size is None:
        sized = _for_any_effect(draft, written)
    else:
        draft = with_effect(draft, size)
        sized = (None if limited else _open_ended(draft, written)) or _closed(draft, written, limited)
    return with_looks(sized, sized.max_units)


def draft_family(plan: Plan, written: Family, items: Items) -> tuple[ResolvedFamily, bool]:
    """Return the family on all the units that it may take, and whether the plan limits them."""
    sampling = SAMPLINGS[written.estimand]
    if sampling.fixed_items and plan.failures.censored == "drop":
        raise BadInput(
            f"failures.censored: a claim about the {written.estimand} cannot drop units. Use `against`."
        )
    stated = plan.epochs if written.reduces and written.epochs == 1 else written.epochs
    written = written.model_copy(update={"epochs": sampling.epochs(stated, plan.epochs)})
    baseline, candidates = roles(plan, written)
    comparisons = with_known(plan, written, items, comparisons_of(plan, written, items, baseline, candidates))
    mains = [each for each in comparisons if not each.guardrail]
    available = max(each.available_units for each in mains)
    limit = _stated_limit(written, available, plan.exploratory)
    graded, guess = planning_terms(
        plan, written, written.tasks or set(items.tasks), mains, written.threshold is None
    )
    share = written.alpha / written.generations
    sample = () if written.selects else gate_sample(comparisons, written.gate_alpha)
    held = sample_share(comparisons, sample)
    settled: dict[str, Any] = {
        "id": written.id or plan.experiment,
        "baseline": baseline,
        "candidates": candidates,
        "question": written.question or ("two_sided" if written.pairs == "all" else "superiority"),
        "min_effect": written.min_effect or 0.0,
        "max_units": limit or available,
        "disagreement": written.disagreement or guess,
        "guessed_disagreement": written.disagreement is None,
        "futility": written.needs_baseline if written.futility is None else written.futility,
        "spending": written.spending or _BALANCED[0],
        "futility_spending": written.futility_spending or _BALANCED[1],
        "design_alpha": share if written.gate_alpha > share else round(design_level(share * held) / held, 12),
        "gate_sample": sample,
        "graded": graded,
        "concludes_opposite": True,
        "doubts_futility": True,
        "boundaries": (),
        "comparisons": comparisons,
    }
    draft = ResolvedFamily(**dict(written) | settled)
    comparisons = tuple(
        each.model_copy(
            update={
                "looks": look_positions(draft, each, min(limit or each.available_units, each.available_units))
            }
        )
        for each in comparisons
    )
    return draft.model_copy(update={"comparisons": comparisons}), limit is not None


def _shaped(draft: ResolvedFamily, written: Family, shape: Shape, **more: Any) -> ResolvedFamily:
    spending, futility_spending = written.spending or shape[0], written.futility_spending or shape[1]
    return draft.model_copy(update={"spending": spending, "futility_spending": futility_spending, **more})


def _for_any_effect(draft: ResolvedFamily, written: Family) -> ResolvedFamily:
    """The plan takes all of its units, and stops for futility only when efficacy is out of their reach."""
    draft = draft.model_copy(update={"any_effect": True})
    if _spends_early(draft):
        draft = _shaped(draft, written, _ANY_GAP, harm_allowance=_HARM_ALLOWANCE)
    return with_effect(draft, detectable_effect(alone(draft)) or question_of(draft).largest_size)


def _spends_early(draft: ResolvedFamily) -> bool:
    """A first pass over a benchmark holds little of its information, and an e-process has no spending to choose."""
    sampling = sampling_of(draft)
    return draft.max_units >= _LONG_LIST and not (sampling.in_passes or sampling.betting)


def _for_a_full_run(draft: ResolvedFamily, written: Family, size: float | None) -> ResolvedFamily:
    """All the units settle any gap, so only a plan that limits them needs sizing."""
    complete = all(each.looks[-1] == each.available_units for each in draft.comparisons if not each.guardrail)
    error = significant_digits(1 - draft.power)
    # Without a least effect, efficacy is out of reach just when the opposite is shown.
    terms = {
        "futility_error": error,
        "futility": draft.futility and size is not None,
        "any_effect": size is None,
    }
    early = _ANY_GAP_IN_FULL if _spends_early(draft) else _EARLY
    draft = _shaped(draft, written, early if complete else _BALANCED, **terms)
    largest = question_of(draft).largest_size
    if complete:
        one_unit = significant_digits(
            max(1e-4, 2 / min(each.available_units for each in draft.comparisons)), up=True
        )
        return with_effect(draft, size or min(one_unit, largest))
    # Sampling without replacement only adds power, so sizes for a population are safe.
    unbounded = tuple(each.model_copy(update={"population": None}) for each in draft.comparisons)
    stand_in = draft.model_copy(update={"estimand": "population", "comparisons": unbounded})
    if size is None:
        return with_effect(draft, detectable_effect(alone(stand_in)) or largest)
    return with_disagreement(
        with_effect(draft, size), _within_reach(with_effect(stand_in, size)).disagreement
    )


def _open_ended(draft: ResolvedFamily, written: Family) -> ResolvedFamily | None:
    """Go on until the information decides, however many units that takes. Return None if the items are too few."""
    few_looks = isinstance(written.looks, int) and written.looks < _FEWEST_OPEN_LOOKS
    if written.spending or written.futility_spending or few_looks or SAMPLINGS[draft.estimand].fixed_items:
        return None
    single, question = alone(draft), question_of(draft)
    fixed = textbook_units(single, single.design_alpha)
    if fixed > single.max_units:
        return None
    units = draft.max_units
    if draft.futility:
        units = min(units, round(_OPEN_REACH * fixed / min(1.0, question.variance())))
    draft = _shaped(draft, written, _OPEN_ENDED, open_ended_units=fixed, max_units=units)
    if not draft.futility:
        return draft if has_power(alone(draft)) else None
    error = futility_error(alone(draft))
    return None if error is None else draft.model_copy(update={"futility_error": error})


def _closed(draft: ResolvedFamily, written: Family, limited: bool) -> ResolvedFamily:
    """Plan a last look. Only a plan with its own spending, or few looks, stops short of the units that it may take."""
    shortened = not (limited or SAMPLINGS[draft.estimand].fixed_items) and bool(
        written.spending or written.looks
    )
    for shape in (_BALANCED, _LATE) if limited else (_EARLY, _BALANCED, _LATE):
        trial = _shaped(draft, written, shape)
        if not shortened:
            if has_power(alone(trial)):
                return trial
        elif units := needed_units(alone(trial), draft.max_units):
            return trial.model_copy(update={"max_units": units})
    return _within_reach(draft)


def _within_reach(draft: ResolvedFamily) -> ResolvedFamily:
    """Our own guess never refuses a plan: it falls to the most disagreement at which the units have power."""
    question = question_of(draft)
    if not (draft.guessed_disagreement and (question.paired or draft.graded)) or has_power(alone(draft)):
        return draft
    return with_disagreement(draft, bearable_disagreement(alone(draft)) or draft.disagreement)


def _stated_limit(family: Family, available: int, exploratory: bool) -> int | None:
    last_look = family.looks[-1] if isinstance(family.looks, tuple) else None
    limit = family.max_units or last_look
    if limit is None or exploratory:
        return limit and min(limit, available)
    if last_look and last_look > limit:
        raise BadInput(f"family.looks: the last look, {last_look:,}, is past max_units. Make them agree.")
    if limit > available:
        raise BadInput(
            f"family.{'max_units' if family.max_units else 'looks'}: {limit:,} units, but the items hold "
            f"only {available:,}. Lower it, or add items."
        )
    return limit
