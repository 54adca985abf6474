"""This part of an experiment's report gives its claims: comparisons, thresholds and guardrails."""

import math
from collections.abc import Iterator, Sequence

from optstop_engine.compare import ComparisonResult
from optstop_engine.compare.result import TaskFigures
from plans.family import ResolvedFamily
from registry.ledger.details import ExperimentDetails
from registry.report import charts
from registry.report.figures import decision, level, p_value, pair_names, shown_of, significant
from registry.report.forest import MAX_BARS, ON_FIRST_SCREEN, Bar, forest
from registry.report.outcome import main_claims
from registry.report.page import MAX_ROWS, Block, Chart, Charts, Fold, Table, Tag, Text, Tile

MAX_PATHS = 60
_ALARMS = 3
_POINTS = "\xa0points"


def conclusion(each: ComparisonResult) -> Tag:
    if each.decision in ("CONTINUE", "INVALID"):
        return decision(each.decision)
    if each.conclusion == "opposite":
        return Tag("Failed" if each.guardrail else "Opposite shown", "bad")
    if each.conclusion == "undecided":
        return Tag("Not shown, and worse", "bad") if each.harm and not each.metric else Tag("Not shown")
    if each.harm and each.winner:
        return Tag("Worse", "bad")
    return Tag("Held" if each.guardrail else "Shown", "good")


def figure(each: ComparisonResult, value: float | None) -> str:
    """Write an estimate in the comparison's own terms: a difference, or a score where it has no baseline."""
    if value is None:
        return ""
    text = each.format_estimate(value)
    return text.replace("-", "\u2212").replace(" ", "\xa0")


def interval(each: ComparisonResult, ends: ComparisonResult | TaskFigures | None = None) -> str:
    ends = ends or each
    if ends.low is None:
        return ""
    return f"{figure(each, ends.low).removesuffix(_POINTS)}\xa0to\xa0{figure(each, ends.high)}"


def _score(each: ComparisonResult, value: float | None) -> str:
    return "" if value is None else significant(value) if each.metric else each.format_score(value)


def tiles(every: Sequence[ComparisonResult]) -> Iterator[Tile]:
    """Give the strongest main claim's estimate, with each model's own score."""
    measured = [
        each for each in main_claims(every) if each.estimate is not None and each.decision != "INVALID"
    ]
    for best in measured[:1]:
        notes = [f"{level(best.confidence)} interval {interval(best)}"]
        if best.baseline is None:
            notes.append(f"it must be {best.claim}")
        else:
            if best.candidate_score is not None and best.baseline_score is not None:
                own, other = _score(best, best.candidate_score), _score(best, best.baseline_score)
                notes.append(f"{best.candidate} scores {own} against {other}")
            notes += [] if best.higher_is_better else ["lower is better"]
        notes += [f"the most favourable of {len(measured)}"] if len(measured) > 1 else []
        yield Tile(
            best.name if best.baseline else f"Score of {best.name}",
            figure(best, best.estimate),
            "; ".join(notes) + ".",
        )


def alarms(every: Sequence[ComparisonResult]) -> Iterator[str]:
    """Say each harm that the headline has no room for."""
    claims = main_claims(every)
    harms = [f"{each.finding}." for each in every if each.guardrail and each.conclusion == "opposite"]
    harms += [
        f"{each.finding}." for each in reversed(claims) if each.harm and not each.promotable and claims[1:]
    ]
    harms += [
        f"{each.candidate} is worse than {each.baseline}, though {each.claim}."
        for each in claims
        if each.harm and each.promotable
    ]
    harms += [_task_harm(each, part) for each in claims for part in each.tasks if part.harm]
    yield from harms[:_ALARMS]
    if len(harms) > _ALARMS:
        yield f"The tables below show {len(harms) - _ALARMS:,} more such results."


def lagging_tasks(every: Sequence[ComparisonResult]) -> list[str]:
    """Warn of a task that leans the wrong way under a pooled win, which may have stopped too early to show harm."""
    return [
        f"{_task_scores(each, part)}, on too few units to tell whether it falls short there."
        for each in main_claims(every)
        if (part := each.lagging_task)
    ][:_ALARMS]


def _task_harm(each: ComparisonResult, part: TaskFigures) -> str:
    return _task_scores(each, part) + ("." if each.baseline else ", which is past the limit.")


def _task_scores(each: ComparisonResult, part: TaskFigures) -> str:
    against = f" against {_score(each, part.baseline_score)} for {each.baseline}" if each.baseline else ""
    return f"On {part.task}, {each.candidate} scores {_score(each, part.candidate_score)}{against}"


def highlights(every: Sequence[ComparisonResult]) -> list[Table]:
    """Put the guardrails on the first screen, and each task's figure when one shows harm or leans that way."""
    harmed = [each for each in main_claims(every) if any(part.harm for part in each.tasks)]
    harmed += [each for each in main_claims(every) if each.lagging_task]
    return [_guardrail_table(every, ON_FIRST_SCREEN), _task_table(harmed[:1], ON_FIRST_SCREEN)]


def chart(every: Sequence[ComparisonResult], most: int, *, muted: bool = False) -> Chart | None:
    """Plot the strongest main claims. A muted chart has no colour."""
    claims = main_claims(every)
    if not claims:
        return None
    first, broken = (
        claims[0],
        {each.candidate for each in every if each.guardrail and each.conclusion == "opposite"},
    )
    factor = 100 if {each.notation for each in claims} == {"percent"} else 1
    bars = [
        Bar(
            name,
            factor * each.estimate,
            factor * each.low,
            factor * each.high,
            "plain"
            if muted or (each.conclusion == "shown" and each.candidate in broken)
            else conclusion(each).tone,
        )
        for name, each in zip(pair_names(claims), claims, strict=True)
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    nulls = (
        [factor * null for null in first.nulls] if len({tuple(each.nulls) for each in claims}) == 1 else []
    )
    caption = (
        f"These {level(first.confidence)} intervals hold together, wherever each stops."
        if len(bars) > 1
        else f"This {level(first.confidence)} interval holds wherever the test stops."
    )
    if first.baseline is None:
        title, label, marks = "Scores against the limit", "Score" + ", in percent" * (factor > 1), nulls
        caption += " The line is the limit." * bool(nulls)
    else:
        baselines = {each.baseline for each in claims}
        title = f"Difference from {first.baseline if len(baselines) == 1 else 'the baseline'}"
        label, marks = "Candidate minus baseline" + ", in points" * (factor > 1), [0.0, *filter(None, nulls)]
        caption += " Dashed: the margin." * (len(marks) > 1)
        caption += " Lower is better." * all(not each.higher_is_better for each in claims)
    return Chart(title + shown_of(most, len(bars)), forest(bars[:most], label, marks), caption)


def key_figures(every: Sequence[ComparisonResult]) -> Table:
    """List the failed guardrails, the main claims with the strongest first, and then the other guardrails."""
    failed = [each for each in every if each.guardrail and each.conclusion == "opposite"]
    others = [each for each in every if each.guardrail and each.conclusion != "opposite"]
    return _table([*failed, *main_claims(every), *others])


def _table(rows: Sequence[ComparisonResult], most: int = MAX_ROWS) -> Table:
    if not rows:
        return Table([], [])
    paired = any(each.baseline for each in rows)
    claims_differ = len({each.claim for each in rows}) > 1 or bool(rows[0].guardrail)
    return Table(
        [
            "Candidate" if paired else "Model",
            "Guardrail",
            "Claim",
            "Conclusion",
            "Its score",
            "Baseline's score",
            "Difference",
            f"{level(rows[0].confidence)} interval",
        ],
        (
            [
                each.candidate,
                each.guardrail or "",
                each.claim * claims_differ,
                conclusion(each),
                _score(each, each.candidate_score if each.baseline else each.estimate),
                _score(each, each.baseline_score),
                figure(each, each.estimate) + " from the limit" * bool(each.metric) if each.baseline else "",
                interval(each),
            ]
            for each in rows
        ),
        most=most,
    )


def _guardrail_table(every: Sequence[ComparisonResult], most: int = MAX_ROWS) -> Table:
    order = {"opposite": 0, "undecided": 1, "shown": 2}
    return _table(
        sorted((each for each in every if each.guardrail), key=lambda each: order[each.conclusion]), most
    )


def _task_table(pooled: Sequence[ComparisonResult], most: int = MAX_ROWS) -> Table:
    return Table(
        ["Task", "Candidate", "Harm", "Its score", "Baseline's score", "Difference", "Interval", "Units"],
        (
            [
                part.task,
                name,
                Tag("Worse" if each.baseline else "Past the limit", "bad") if part.harm else "",
                _score(each, part.candidate_score),
                _score(each, part.baseline_score),
                figure(each, part.estimate) if each.baseline else "",
                interval(each, part),
                f"{part.units:,}",
            ]
            for name, each in zip(pair_names(pooled), pooled, strict=True)
            for part in sorted(each.tasks, key=lambda part: not part.harm)
        ),
        most=most,
    )


def blocks(details: ExperimentDetails) -> Iterator[Block]:
    every, family = details.standing.comparisons, details.plan.family
    if not every or family is None:
        return
    claims = main_claims(every)
    guardrails = [each for each in every if each.guardrail]
    if len({each.claim for each in claims}) == 1:
        yield Text(f"The claim is that {'each' if claims[1:] else claims[0].candidate} is {claims[0].claim}.")
    yield _table(claims)
    yield _guardrail_table(guardrails)
    if any(each.metric for each in guardrails):
        yield Text("For cost, time or tokens, a score is the mean for a trial.")
    yield from _corrections([*claims, *guardrails], family)
    if any(each.tasks for each in claims):
        yield Text(
            "Each task's own figures follow. Their intervals are corrected for the number of tasks, "
            "and no decision rests on them."
        )
        yield _task_table(claims)
    yield Fold(
        "Each decision in a sentence", [Text(each.sentence) for each in [*claims, *guardrails][:MAX_BARS]]
    )
    if len(claims) > ON_FIRST_SCREEN and (plot := chart(every, MAX_BARS)):
        yield Charts([plot])
    paths = [path for each in [*claims, *guardrails][:MAX_PATHS] if (path := _path(details, each))]
    cut = f" These are the first {MAX_PATHS} of {len(every)}." if len(every) > MAX_PATHS else ""
    yield Charts(paths, f"Each comparison stops at the first look where its evidence crosses a bound.{cut}")


def _corrections(rows: Sequence[ComparisonResult], family: ResolvedFamily) -> Iterator[Block]:
    looks = "an e-process" if family.method == "e_process" else "alpha spending"
    several = len(main_claims(rows)) > 1
    number = f" and {family.multiplicity.capitalize()}'s correction" if several else ""
    yield Table(
        [
            "Figure",
            "Estimate, corrected for early stopping",
            f"p, with {looks}{number}",
            "Units",
            "Why it ended",
        ],
        (
            [
                each.name,
                figure(each, each.adjusted_estimate),
                p_value(each.adjusted_p),
                f"{each.units:,} of {each.max_units:,}",
                each.ending,
            ]
            for each in rows
        ),
    )
    yield Text(
        f"Stopping early flatters an estimate. The intervals and p allow for every look through {looks}."
        + " The intervals split alpha among the comparisons, as Bonferroni does." * several
    )


def _path(details: ExperimentDetails, final: ComparisonResult) -> Chart | None:
    looks = {
        each.units: each
        for outcome in details.history
        for each in outcome.comparisons
        if (each.candidate, each.baseline, each.task, each.guardrail, each.question)
        == (final.candidate, final.baseline, final.task, final.guardrail, final.question)
    }
    steps = [each for each in looks.values() if each.statistic is not None]
    if not steps:
        return None
    units, statistic, efficacy, futility = (
        [math.nan if (value := getattr(each, field)) is None else value for each in steps]
        for field in ("units", "statistic", "efficacy_bound", "futility_bound")
    )
    tag = conclusion(final)
    return Chart(f"{final.name} · {tag.text}", charts.path(units, statistic, efficacy, futility, tag.tone))
