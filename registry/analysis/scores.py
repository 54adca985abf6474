"""Each group's score, and each pair of models' paired difference."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from optstop_engine.holm import holm_adjusted
from optstop_engine.measure import Estimate, Intervals, permutation_p
from optstop_engine.measure.paired import Test
from plans import BadInput
from plans.governance import Failures
from registry.analysis.bounds import READINGS, bounded, negated, units_of
from registry.analysis.classes import macro_f1_difference
from registry.analysis.ranks import Rival, rank
from registry.analysis.results import Comparison, Group, Part
from registry.analysis.trials import OK, Cohort, TrialCounts, Trials
from registry.readers.table import listed

MAX_COMPARISONS = 5000

Pair = tuple[Cohort | None, Cohort]
"""A pair is the baseline and the candidate. Verdicts already hold the difference, and have no baseline of their own."""


def groups(trials: Trials, intervals: Intervals) -> list[Group]:
    """Return each group that has a score, ranked among the models of its task, judge and baseline."""
    found, unscored = [], []
    settings = defaultdict(list)
    for cohort in trials.cohorts:
        if (estimate := cohort.mean(intervals)) is None:
            unscored.append(f"{' / '.join(cohort.key.values())} ({len(cohort.trials):,})")
            continue
        found.append(_group(cohort, estimate, trials.failures))
        settings[*map(cohort.key.get, ("task", "judge", "baseline"))].append((found[-1], cohort))
    for rivals in settings.values():
        rank([Rival(group, cohort.items) for group, cohort in rivals], rivals[0][1].scale, intervals)
    if apart := [
        " / ".join(each.key.values()) for each in found if each.decision != "INVALID" and not each.rank
    ]:
        trials.note(
            f"No rank is given to {listed(apart)}, for want of items in common with the other models."
        )
    if partly := [each for each in found if each.shared]:
        most = max(partly, key=lambda each: each.items - (each.shared.items if each.shared else 0))
        assert most.shared is not None
        trials.note(
            f"Ranks use only the items that all the models scored: {most.shared.items:,} of the "
            f"{most.items:,} of {' / '.join(most.key.values())}."
        )
    if unscored:
        trials.notes.append(
            f"These groups have no figure, since none of their trials has a score: {listed(unscored)}."
        )
    return found


def _group(cohort: Cohort, estimate: Estimate, failures: Failures) -> Group:
    rows, items, counts = cohort.trials, cohort.items, cohort.counts
    unscored = rows.select("status", "cause").filter(~OK)
    abstained = (unscored["status"] == "abstain").sum()
    return Group(
        **dict(estimate),
        key=cohort.key,
        decision="INVALID" if counts.past_caps(failures) else "MAX_SAMPLE",
        trials=counts.trials,
        items=len(items),
        units=items["unit"].n_unique(),
        failed=len(unscored) - abstained,
        abstained=abstained,
        retried=rows["retried"].sum(),
        missing_share=counts.unknown / counts.trials,
        causes=dict(sorted(unscored["cause"].drop_nulls().value_counts().rows())),
        scored_only=_mean(items, "scored") if len(unscored) else None,
        higher_is_better=cohort.scale.higher_is_better,
        notation=cohort.scale.notation,
    )


def _mean(items: pl.DataFrame, reading: str) -> float | None:
    return units_of(items.drop_nulls(reading), reading).mean if items[reading].count() else None


def slices(items: pl.DataFrame, figure: Callable[[pl.DataFrame], Estimate | None]) -> list[Part]:
    """A slice in which no trial has a score is left out."""
    parts = items.with_columns(pl.col("slice").fill_null("(none)")).partition_by("slice", as_dict=True)
    return [
        Part(**dict(estimate), name=key[0], items=len(parts[key]))
        for key in sorted(parts)
        if (estimate := figure(parts[key])) is not None
    ]


def default_baseline(models: list[str]) -> str:
    """As in a drafted plan, the baseline is never chosen by its score."""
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
            f"Pairs of models that share no item with a score, and are not compared: {len(pairs) - len(found):,}."
        )
    adjusted = holm_adjusted(np.array([each.p_value for each in found])).tolist() if found else []
    for each, p in zip(found, adjusted, strict=True):
        worse = each.high < 0 if each.higher_is_better else each.low > 0
        each.holm_p, each.harm = p, worse and p <= 2 * intervals.tail and each.decision != "INVALID"
    if len({each.task for each in found}) > 1:
        found.sort(key=lambda each: (not each.harm, _gain(trials, each)))
    return found


def _gain(trials: Trials, comparison: Comparison) -> float:
    """Return a difference as a share of its task's scale, where less is worse."""
    return (
        comparison.estimate / trials.scales[comparison.task].span * (1 if comparison.higher_is_better else -1)
    )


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
    key, items = second.key, second.items
    if first is None:
        roles, span = [key["baseline"], key["model"]], 1.0
        if baseline == key["model"]:
            roles, items = roles[::-1], negated(items)
    else:
        roles, span = [first.key["model"], key["model"]], second.scale.span
        subtracted = negated(first.items).select("number", "complete", *READINGS)
        items = items.join(subtracted, on="number", maintain_order="left").with_columns(
            *(pl.col(name) + pl.col(f"{name}_right") for name in READINGS),
            pl.col("complete") & pl.col("complete_right"),
        )
    # Means of equal scores can differ by a rounding error, which must stay a tie.
    items = items.with_columns(
        pl.when(pl.col(name).abs() <= 1e-12 * span).then(0.0).otherwise(name).alias(name) for name in READINGS
    )
    difference = partial(bounded, figure=partial(intervals.difference, span=span))
    if (estimate := difference(items)) is None:
        return None
    p_value, test = _test(items, intervals)
    counts = [
        TrialCounts.of(each.trials.join(items, on="number", how="semi"))
        if len(items) < len(each.items)
        else each.counts
        for each in pair
        if each is not None
    ]
    return Comparison(
        **dict(estimate),
        baseline=roles[0],
        candidate=roles[1],
        task=key.get("task"),
        judge=key.get("judge"),
        decision="INVALID" if any(each.past_caps(trials.failures) for each in counts) else "MAX_SAMPLE",
        higher_is_better=second.scale.higher_is_better,
        notation=second.scale.notation,
        missing_share=sum(each.unknown for each in counts) / sum(each.trials for each in counts),
        units=items["unit"].n_unique(),
        items=len(items),
        ahead=(items["value"] > 0).sum(),
        behind=(items["value"] < 0).sum(),
        test=test,
        p_value=p_value,
        holm_p=p_value,
        scored_only=None if items["complete"].all() else _mean(items.filter("complete"), "value"),
        slices=slices(items, difference) if trials.sliced else [],
        macro_f1=None if first is None else macro_f1_difference(trials, first, second, intervals),
    )


def _test(items: pl.DataFrame, intervals: Intervals) -> tuple[float, Test]:
    """Test the reading that lies nearest to no difference. If the readings differ in sign, nothing is shown."""
    weight = items.get_column("weight", default=1)
    lowest, highest = (items["lowest"] * weight).sum(), (items["highest"] * weight).sum()
    nearest = units_of(items, "lowest" if lowest > 0 else "highest")
    p_value, test = permutation_p(nearest.totals, intervals.resamples, intervals.seed)
    return 1.0 if lowest <= 0 <= highest else p_value, test
