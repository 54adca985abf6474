"""A judge is checked for position bias, for agreement with others, and for judging itself."""

import re
from collections.abc import Iterator
from itertools import combinations

import polars as pl

from optstop_engine import measure
from optstop_engine.measure import Intervals, Units
from plans import BadInput, Score
from registry.analysis.bounds import columns
from registry.analysis.results import JudgeAgreement, PositionBias, SelfJudging
from registry.analysis.trials import OK, Cohort, Trials

MAX_JUDGES = 12
TOLERANCE = 0.1
"""Fractional scores agree within this share of their scale."""

_ANSWER = ["task", "baseline", "model", "item"]
_SNAPSHOT = re.compile(r"[-_@:](\d{4}|\d{8}|\d{4}-\d\d-\d\d|latest)$")


def position_bias(cohort: Cohort, intervals: Intervals) -> PositionBias | None:
    if "baseline" not in cohort.key:
        return None
    rows = cohort.trials.filter(OK, pl.col("shown_first").is_not_null())
    if rows.is_empty():
        return None
    first, score = pl.col("shown_first") == "candidate", pl.col("score")
    rows = rows.with_columns(for_first=pl.when(first).then(score).otherwise(-score))
    pairs = (
        rows.group_by("number", "epoch", maintain_order=True)
        .agg(pl.col("unit").first(), ahead=score.filter(first).mean(), after=score.filter(~first).mean())
        .drop_nulls()
    )
    (ahead, units), after = columns(pairs, "ahead"), columns(pairs, "after")[0]
    advantage = None
    if 4 * len(pairs) >= len(rows):
        advantage = intervals.mean(Units.of((ahead - after) / 2, units), (-1, 1))
    elif rows["shown_first"].n_unique() == 2:
        # Each order counts for half, or a better candidate that is mostly shown first would pass for bias.
        orders = (
            intervals.mean(Units.of(*columns(rows.filter(side), "score")), (-1, 1))
            for side in (first, ~first)
        )
        advantage = measure.Estimate(**{end: value / 2 for end, value in measure.gap(*orders)})
    return PositionBias(
        key=cohort.key,
        first_preferred=(rows["for_first"].filter(rows["score"] != 0) > 0).mean(),
        advantage=advantage,
        both_orders=pairs["number"].n_unique(),
        flipped=intervals.share((ahead != after).astype(float), units) if len(pairs) else None,
        reversed=(ahead * after < 0).mean() if len(pairs) else None,
    )


def tolerance(scale: Score) -> float:
    return TOLERANCE * scale.span if scale.kind == "continuous" else 0.0


def agreements(trials: Trials, reference: Trials | None, intervals: Intervals) -> list[JudgeAgreement]:
    """Hold each judge against the reference or, without one, against the other judges."""
    names = trials.rows["judge"].unique(maintain_order=True).to_list()
    if reference is None and not 1 < len(names) <= MAX_JUDGES:
        if len(names) > MAX_JUDGES:
            trials.notes.append(f"There are over {MAX_JUDGES} judges, so their agreement needs --reference.")
        return []
    judges = {
        name or trials.judge or "the scores": _opinions(trials.rows.filter(pl.col("judge").eq_missing(name)))
        for name in names
    }
    if reference is None:
        pairs = list(combinations(judges.items(), 2))
    else:
        pairs = [(each, ("the reference", _opinions(reference.rows))) for each in judges.items()]
    found = [each for one, other in pairs for each in _agreement(trials, one, other, intervals)]
    if reference is not None and not found:
        raise BadInput(
            "--reference: no row has the model, task and item of a scored result. Check its columns."
        )
    return found


def _opinions(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one opinion for each answer: the mean score, or the side that the verdicts favour on balance."""
    mean = pl.col("score").mean()
    return (
        rows.filter(OK)
        .group_by(_ANSWER, maintain_order=True)
        .agg(pl.col("unit").first(), value=mean)
        .with_columns(pl.when(pl.col("baseline").is_null()).then("value").otherwise(pl.col("value").sign()))
    )


def _agreement(
    trials: Trials, one: tuple[str, pl.DataFrame], other: tuple[str, pl.DataFrame], intervals: Intervals
) -> Iterator[JudgeAgreement]:
    # A reference without tasks stands for results that have just one.
    key = _ANSWER[1:] if not other[1]["task"].count() and one[1]["task"].n_unique() == 1 else _ANSWER
    joined = one[1].join(other[1], on=key, nulls_equal=True, maintain_order="left")
    for (task,), rows in joined.group_by("task", maintain_order=True):
        (ours, units), theirs = columns(rows), columns(rows, "value_right")[0]
        fractional = (ours % 1).any() or (theirs % 1).any()
        found = measure.agreement(
            ours, theirs, units, intervals, TOLERANCE * trials.scales[task].span * fractional
        )
        yield JudgeAgreement(**dict(found), judge=one[0], reference=other[0], task=task)


def self_judging(trials: Trials) -> list[SelfJudging]:
    found = {
        (judge, model): SelfJudging(judge=judge, model=model)
        for each in trials.cohorts
        if (judge := each.key.get("judge", trials.judge))
        for model in (each.key["model"], each.key.get("baseline"))
        if model and _stem(judge) in (_stem(model), _stem(trials.releases.get(model, model)))
    }
    return list(found.values())


def _stem(name: str) -> str:
    """Drop the provider, snapshot date, case and punctuation, so that openai/GPT-4-0613 is gpt4."""
    return re.sub(r"[\s_-]", "", _SNAPSHOT.sub("", name.casefold().rpartition("/")[2])) or name
