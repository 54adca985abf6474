"""The report of a registered experiment, and its sections on the registered outcome."""

import math
from collections.abc import Iterator

import polars as pl

from plans import BadInput
from registry.analysis import describe
from registry.audit import Verification
from registry.ledger.details import ExperimentDetails
from registry.ledger.status import ExperimentStatus
from registry.report import charts, descriptive, first_screen, record, trials
from registry.report.figures import (
    decision,
    group_names,
    level,
    p_value,
    pair_names,
    point,
    span,
)
from registry.report.forest import Bar, forest
from registry.report.outcome import finding
from registry.report.page import Block, Chart, Charts, Fold, Page, Section, Table, Text
from registry.report.simulated import gate_blocks

MAX_PATHS = 60
MAX_BARS = 100
_ON_FIRST_SCREEN = 8


def experiment_page(
    details: ExperimentDetails, receipts: pl.DataFrame | None, verification: Verification | None
) -> Page:
    """Report an experiment. Without receipts it has no descriptive figures; without a verification it says so."""
    status = details.standing
    _, headline, tone = finding(status, status.incidents)
    alerts, described = list(first_screen.alerts(details)), []
    if receipts is not None:
        try:
            found = describe(details, receipts)
            alerts, described = alerts + found.warnings, descriptive.sections(found)
        except BadInput:
            alerts.append("There are too many combinations of model and task for descriptive figures.")
    if verification and not verification.ok:
        headline, tone = "This record failed verification. Do not rely on it.", "bad"
    return Page(
        kind="Experiment report",
        registered=True,
        title=status.experiment,
        dateline=f"Registered {details.registered_at[:10]} by {details.registered_by}",
        headline=headline,
        tone=tone,
        lead=first_screen.lead(details),
        alarms=list(first_screen.alarms(details)),
        alerts=alerts,
        assurances=list(first_screen.assurances(details, verification)),
        figures=[*first_screen.effect_tiles(status), *trials.spending_tiles(status)],
        chart=_effects(status, _ON_FIRST_SCREEN) or _scores(status, _ON_FIRST_SCREEN),
        sections=[
            Section("Comparisons", list(_comparisons(details))),
            Section("Scores", list(_groups(details))),
            Section("Cost and time", list(trials.usage_blocks(status))),
            Section("Error rate and power", gate_blocks(details.calibration, details.plan.family)),
            *described,
            *record.sections(details, verification),
        ],
    )


def _effects(status: ExperimentStatus, most: int) -> Chart | None:
    every = status.comparisons
    bars = [
        Bar(name, each.estimate, each.low, each.high, decision(each.decision).tone)
        for name, each in zip(pair_names(every), every, strict=True)
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    first, marks = every[0], [0.0]
    caption = (
        f"{level(first.confidence)} intervals, which hold together wherever each stops. Green: claim shown."
    )
    if first.margin and len({(each.margin, each.higher_is_better) for each in every}) == 1:
        worse = -first.margin if first.higher_is_better else first.margin
        marks += [worse, -worse] if first.question == "equivalence" else [worse]
        caption += " Dashed: the margin."
    baseline = first.baseline if len({each.baseline for each in every}) == 1 else "its baseline"
    title = f"Effect against {baseline}{_first(bars, most)}"
    return Chart(title, forest(bars[:most], "Candidate minus baseline", marks), caption)


def _scores(status: ExperimentStatus, most: int) -> Chart | None:
    groups = status.groups
    bars = [
        Bar(name, each.estimate, each.low, each.high)
        for name, each in zip(group_names([each.key for each in groups]), groups, strict=True)
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    title = f"Scores with {level(groups[0].credibility)} intervals{_first(bars, most)}"
    return Chart(title, forest(bars[:most], "Score"))


def _first(bars: list[Bar], most: int) -> str:
    return f" (the first {most} of {len(bars)})" if len(bars) > most else ""


def _comparisons(details: ExperimentDetails) -> Iterator[Block]:
    status = details.standing
    every = status.comparisons
    if not every:
        return
    yield Table(
        [
            "Candidate",
            "Baseline",
            "Task",
            "Decision",
            "Effect",
            f"{level(every[0].confidence)} interval",
            "Bias-adjusted",
            "Adjusted p",
            "Units",
        ],
        (
            [
                each.candidate,
                each.baseline,
                each.task or "",
                decision(each.decision),
                point(each, True),
                span(each, True),
                point(each.model_copy(update={"estimate": each.adjusted_estimate}), True),
                p_value(each.adjusted_p),
                f"{each.units:,} of {each.max_units:,}",
            ]
            for each in every
        ),
    )
    yield Text(
        "Effects are candidate minus baseline. Stopping early flatters an effect, and the bias-adjusted one "
        "allows for that. “Not shown” does not mean that the models are equal."
    )
    yield Fold("Each decision in a sentence", [Text(each.sentence) for each in every[:MAX_BARS]])
    if len(every) > _ON_FIRST_SCREEN and (plot := _effects(status, MAX_BARS)):
        yield Charts([plot])
    paths = [chart for at, name in enumerate(pair_names(every)) if (chart := _path(details, at, name))]
    cut = f" These are the first {MAX_PATHS} of {len(paths)}." if len(paths) > MAX_PATHS else ""
    yield Charts(
        paths[:MAX_PATHS], f"Each comparison stops at the first look where its evidence crosses a bound.{cut}"
    )


def _path(details: ExperimentDetails, index: int, name: str) -> Chart | None:
    looks = {(each := outcome.comparisons[index]).units: each for outcome in details.history}
    steps = [each for each in looks.values() if each.statistic is not None]
    if not steps:
        return None
    units, statistic, efficacy, futility = (
        [math.nan if (value := getattr(each, field)) is None else value for each in steps]
        for field in ("units", "statistic", "efficacy_bound", "futility_bound")
    )
    tag = decision(steps[-1].decision)
    return Chart(f"{name} · {tag.text}", charts.path(units, statistic, efficacy, futility, tag.tone))


def _groups(details: ExperimentDetails) -> Iterator[Block]:
    status = details.standing
    groups = status.groups
    if not groups:
        return
    names = group_names([each.key for each in groups])
    yield Table(
        [
            "Group",
            "Decision",
            "Score",
            f"{level(groups[0].credibility)} interval",
            "Target width",
            "Items",
            "Trials",
        ],
        (
            [
                name + (" (most frequent score)" if each.quantity == "mode" else ""),
                decision(each.decision),
                point(each),
                span(each),
                f"{each.target_width:.3g}",
                f"{each.items:,}",
                f"{each.trials:,} of {each.planned_trials:,}",
            ]
            for name, each in zip(names, groups, strict=True)
        ),
    )
    on_first_screen = not status.comparisons and len(groups) <= _ON_FIRST_SCREEN
    plot = None if on_first_screen else _scores(status, MAX_BARS)
    yield Charts(list(filter(None, [plot, _widths(details, names)])))
    scopes = {
        "benchmark": "On the planned items",
        "full_run": "Of the full run",
        "population": "On new items like these",
    }
    yield Text(
        f"The registered figure is the score {scopes[groups[0].estimand].lower()} ({groups[0].estimand})."
    )
    rows = [
        [name, *(span(found[scope]) if scope in found else "" for scope in scopes)]
        for name, each in zip(names, groups, strict=True)
        if (found := {str(scope): figure for scope, figure in (each.intervals or {}).items()})
    ]
    if rows:
        yield Fold("The mean score under each estimand", [Table(["Group", *scopes.values()], rows)])


def _widths(details: ExperimentDetails, names: list[str]) -> Chart | None:
    series = []
    for index, name in enumerate(names[:MAX_BARS]):
        widths = {
            each.trials: each.high - each.low
            for each in (outcome.groups[index] for outcome in details.history)
            if each.high is not None and each.low is not None
        }
        if widths:
            series.append(charts.Line(name, list(widths), list(widths.values())))
    if not series:
        return None
    targets = {each.target_width for each in details.standing.groups}
    target = targets.pop() if len(targets) == 1 else None
    return Chart(
        "Interval width against trials",
        charts.lines(series, "Trials", "Width", target),
        "One line for each group." + (" Dashed: the target." if target else ""),
    )
