"""This part of an experiment's report gives its groups, which measure scores and compare none."""

from collections.abc import Iterator, Sequence

from optstop_engine.precision import GroupResult
from registry.ledger.details import ExperimentDetails
from registry.report import charts
from registry.report.figures import count, decision, group_names, level, point, share_or_blank, span, unscored
from registry.report.forest import MAX_BARS, ON_FIRST_SCREEN, Bar, forest
from registry.report.page import Block, Chart, Charts, Fold, Table, Text, Tile

_SCOPES = {
    "benchmark": "On the planned items",
    "full_run": "Of the full run",
    "population": "On new items like these",
}


def tiles(groups: Sequence[GroupResult]) -> Iterator[Tile]:
    if len(groups) == 1 and (only := groups[0]).low is not None:
        note = f"{level(only.credibility)} interval {span(only)}{unscored(only.missing_share)}"
        yield Tile(f"Score ({only.quantity})", "Invalid" if only.decision == "INVALID" else point(only), note)
    elif widths := [
        each.high - each.low for each in groups if each.high is not None and each.low is not None
    ]:
        yield Tile("Widest interval", f"{round(max(widths), 6):.3g}", f"among {count(len(widths), 'group')}")


def _best_first(details: ExperimentDetails) -> list[tuple[str, GroupResult]]:
    """Name the groups, and sort those of each task with the best score first."""
    groups, plan = details.standing.groups, details.plan

    def place(group: GroupResult) -> tuple[list[str], bool, float]:
        setting = [value for name, value in sorted(group.key.items()) if name != "model"]
        sign = -1 if plan.score_of(group.key.get("task", "")).higher_is_better else 1
        return setting, group.estimate is None or group.decision == "INVALID", sign * (group.estimate or 0)

    return sorted(
        zip(group_names([each.key for each in groups]), groups, strict=True), key=lambda row: place(row[1])
    )


def chart(details: ExperimentDetails, most: int) -> Chart | None:
    rows = _best_first(details)
    bars = [
        Bar(name, each.estimate, each.low, each.high, "bad" if each.decision == "INVALID" else None)
        for name, each in rows
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    several = len({(each.key.get("task"), len(each.key)) for _, each in rows}) > 1
    cut = f" (the {'first' if several else 'best'} {most} of {len(bars)})" if len(bars) > most else ""
    caption = "" if details.plan.score.higher_is_better or several else "Lower is better."
    return Chart(
        f"Scores with {level(rows[0][1].credibility)} intervals{cut}", forest(bars[:most], "Score"), caption
    )


def table(details: ExperimentDetails) -> Table:
    rows = _best_first(details)
    interval = f"{level(rows[0][1].credibility)} interval"
    return Table(
        ["Group", "Decision", "Score", interval, "Unscored", "Retried", "Target width", "Items", "Trials"],
        (
            [
                name + (" (most frequent score)" if each.quantity == "mode" else ""),
                decision(each.decision),
                point(each),
                span(each),
                share_or_blank(each.missing_share),
                share_or_blank(each.retried_share),
                f"{each.target_width:.3g}",
                f"{each.items:,}",
                f"{each.trials:,} of {each.planned_trials:,}",
            ]
            for name, each in rows
        ),
    )


def blocks(details: ExperimentDetails) -> Iterator[Block]:
    groups = details.standing.groups
    if not groups:
        return
    yield table(details)
    on_first_screen = not details.plan.family and len(groups) <= ON_FIRST_SCREEN
    yield Charts(
        list(filter(None, [None if on_first_screen else chart(details, MAX_BARS), _widths(details)]))
    )
    yield Text(
        f"The registered figure is the score {_SCOPES[groups[0].estimand].lower()} ({groups[0].estimand}). "
        "Each interval holds for its own group, with no correction for the number of groups."
    )
    rows = [
        [name, *(span(found[scope]) if scope in found else "" for scope in _SCOPES)]
        for name, each in _best_first(details)
        if (found := {str(scope): figure for scope, figure in (each.intervals or {}).items()})
    ]
    if rows:
        yield Fold("The mean score under each estimand", [Table(["Group", *_SCOPES.values()], rows)])


def _widths(details: ExperimentDetails) -> Chart | None:
    groups, series = details.standing.groups, []
    for index, name in enumerate(group_names([each.key for each in groups])[:MAX_BARS]):
        widths = {
            each.trials: each.high - each.low
            for each in (outcome.groups[index] for outcome in details.history)
            if each.high is not None and each.low is not None
        }
        if widths:
            series.append(charts.Line(name, list(widths), list(widths.values())))
    if not series:
        return None
    targets = {each.target_width for each in groups}
    target = targets.pop() if len(targets) == 1 else None
    return Chart(
        "Interval width against trials",
        charts.lines(series, "Trials", "Width", target),
        "There is a line for each group." + (" Dashed: the target." if target else ""),
    )
