"""Each group's score, and the paired differences."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations

import polars as pl

from optstop_engine.measure import Estimate, Intervals, Units, holm, permutation_p
from plans import BadInput
from registry.analysis.results import Comparison, Group, Part
from registry.analysis.trials import Cohort, Trials, columns
from registry.readers.table import listed

MAX_COMPARISONS = 5000

Pair = tuple[Cohort | None, Cohort]
"""The baseline and the candidate. Verdicts already hold the difference, and have no baseline of their own."""


def group(cohort: Cohort, intervals: Intervals) -> Group:
    status, items = cohort.trials["status"], cohort.items
    return Group(
        **dict(cohort.mean(intervals)),
        key=cohort.key,
        trials=len(status),
        items=len(items),
        units=items["unit"].n_unique(),
        failed=(status == "failed").sum(),
        abstained=(status == "abstain").sum(),
        scored_only=None if items["complete"].all() else items["scored"].mean(),
    )


def slices(items: pl.DataFrame, figure: Callable[[pl.DataFrame], Estimate]) -> list[Part]:
    parts = items.with_columns(pl.col("slice").fill_null("(none)")).partition_by("slice", as_dict=True)
    return [Part(**dict(figure(parts[key])), name=key[0], items=len(parts[key])) for key in sorted(parts)]


def default_baseline(models: list[str]) -> str:
    """As in a drafted plan: never chosen by score."""
    return next((name for name in models if name.lower().endswith("baseline")), models[0])


def comparisons(
    trials: Trials, baseline: str | None, all_pairs: bool, intervals: Intervals
) -> list[Comparison]:
    names = dict.fromkeys(
        each.key[role] for each in trials.cohorts for role in ("baseline", "model") if role in each.key
    )
    if baseline is not None and baseline not in names:
        raise BadInput(f"--baseline {baseline}: the results have no such model, only {listed(names)}.")
    pairs = []
    for pair in _pairs(trials, baseline, all_pairs):
        pairs.append(pair)
        if len(pairs) > MAX_COMPARISONS:
            raise BadInput(f"That is over {MAX_COMPARISONS:,} comparisons. Keep some results with --where.")
    found = [each for pair in pairs if (each := _compare(trials, pair, baseline, intervals))]
    if len(found) < len(pairs):
        trials.notes.append(
            f"Pairs of models that share no item, and are not compared: {len(pairs) - len(found):,}."
        )
    adjusted = holm([each.p_value for each in found]) if found else []
    return [each.model_copy(update={"holm_p": p}) for each, p in zip(found, adjusted, strict=True)]


def _pairs(trials: Trials, baseline: str | None, all_pairs: bool) -> Iterator[Pair]:
    settings: defaultdict[tuple[str | None, str | None], dict[str, Cohort]] = defaultdict(dict)
    for each in trials.cohorts:
        if "baseline" not in each.key:
            settings[each.key.get("task"), each.key.get("judge")][each.key["model"]] = each
        elif all_pairs or baseline in (None, each.key["baseline"], each.key["model"]):
            yield None, each
    chosen, lacking = [], []
    for (task, judge), models in settings.items():
        name = baseline or default_baseline(list(models))
        others = [each for model, each in models.items() if model != name]
        if name in models:
            yield from ((models[name], each) for each in others)
            chosen += [name] if others else []
        else:
            lacking.append(" / ".join(filter(None, (task, judge))))
        if all_pairs:
            yield from combinations(others, 2)
    if chosen and baseline is None:
        trials.notes.append(
            f"The baseline is {listed(dict.fromkeys(chosen))}. Choose another with --baseline."
        )
    if lacking:
        trials.notes.append(f"The baseline has no results for {listed(lacking)}.")


def _compare(trials: Trials, pair: Pair, baseline: str | None, intervals: Intervals) -> Comparison | None:
    first, second = pair
    key, items, value = second.key, second.items, pl.col("value")
    if first is None:
        roles, span = [key["baseline"], key["model"]], 1.0
        if baseline == key["model"]:
            roles, items = roles[::-1], items.with_columns(-value)
    else:
        roles, span = [first.key["model"], key["model"]], second.scale.span
        items = items.join(
            first.items.select("number", "value", "complete"), on="number", maintain_order="left"
        )
        items = items.with_columns(
            value - pl.col("value_right"), pl.col("complete") & pl.col("complete_right")
        )
    if items.is_empty():
        return None
    # Means of equal scores can differ by a rounding error, which must stay a tie.
    items = items.with_columns(pl.when(value.abs() > 1e-12 * span).then(value).otherwise(0.0))
    units = Units.of(*columns(items))
    p_value, test = permutation_p(units.totals, intervals.resamples, intervals.seed)

    def difference(part: pl.DataFrame) -> Estimate:
        return intervals.difference(Units.of(*columns(part)), span)

    return Comparison(
        **dict(intervals.difference(units, span)),
        baseline=roles[0],
        candidate=roles[1],
        task=key.get("task"),
        judge=key.get("judge"),
        units=len(units.sizes),
        items=len(items),
        ahead=(items["value"] > 0).sum(),
        behind=(items["value"] < 0).sum(),
        test=test,
        p_value=p_value,
        holm_p=p_value,
        scored_only=None if items["complete"].all() else items["value"].filter(items["complete"]).mean(),
        slices=slices(items, difference) if trials.sliced else [],
    )
