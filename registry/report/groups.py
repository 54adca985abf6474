"""An experiment's groups, which measure scores and compare none, as tables and charts."""

from collections.abc import Iterator, Sequence

from registry.ledger.details import ExperimentDetails
from registry.ledger.status import ExperimentStatus
from registry.report import charts
from registry.report.blocks import ON_FIRST_SCREEN, Block, Chart, Charts, Fold, Table, Text, Tile
from registry.report.forest import MAX_BARS, Bar, forest
from registry.report.standing import tag
from registry.wording.figures import axis_of, group_names, share_or_blank, span, unscored
from registry.wording.groups import WordedGroup
from registry.wording.phrases import ABOUT, count, level, upper_first

TITLE = "Scores"


def tiles(status: ExperimentStatus) -> Iterator[Tile]:
    groups = status.groups
    if len(groups) == 1 and (only := groups[0]).low is not None:
        value = "Invalid" if only.outcome == "Invalid" else only.format_score(only.estimate)
        note = f"{level(only.credibility)} interval {only.interval}{unscored(only.missing_share)}"
        yield Tile(f"Score ({only.quantity})", value, note)
    elif widths := [
        (each.high - each.low, each) for each in groups if each.high is not None and each.low is not None
    ]:
        width, widest = max(widths, key=lambda pair: pair[0])
        yield Tile(
            "Widest interval", widest.format_width(round(width, 6)), f"among {count(len(widths), 'group')}"
        )


def key_figures(status: ExperimentStatus) -> Table:
    return _table(status.groups)


def highlights(status: ExperimentStatus) -> list[Block]:
    return []


def _table(groups: Sequence[WordedGroup]) -> Table:
    return Table.of(
        {
            "Group": name + (" (most frequent score)" if each.quantity == "mode" else ""),
            "Outcome": tag(each.outcome),
            "Score": each.format_score(each.estimate),
            f"{level(each.credibility)} interval": each.interval,
            "Unscored": share_or_blank(each.missing_share),
            "Retried": share_or_blank(each.retried_share),
            "Target width": each.format_width(each.target_width),
            "Items": each.items,
            "Trials": f"{each.trials:,} of {each.planned_trials:,}",
            "Still to run": each.trials_needed,
        }
        for name, each in zip(group_names([each.key for each in groups]), groups, strict=True)
    )


def _best_first(details: ExperimentDetails) -> list[WordedGroup]:
    """Sort the groups of each task with the best score first."""

    def place(group: WordedGroup) -> tuple[list[str], bool, float]:
        setting = [value for name, value in sorted(group.key.items()) if name != "model"]
        sign = -1 if details.plan.score_of(group.key.get("task", "")).higher_is_better else 1
        return setting, group.estimate is None or group.outcome == "Invalid", sign * (group.estimate or 0)

    return sorted(details.standing.groups, key=place)


def chart(details: ExperimentDetails, most: int = ON_FIRST_SCREEN) -> Chart | None:
    groups = _best_first(details)
    label, factor = axis_of("Score", (each.notation for each in groups))
    bars = [
        Bar(
            name,
            factor * each.estimate,
            factor * each.low,
            factor * each.high,
            "bad" if each.outcome == "Invalid" else None,
        )
        for name, each in zip(group_names([each.key for each in groups]), groups, strict=True)
        if each.estimate is not None and each.low is not None and each.high is not None
    ]
    if not bars:
        return None
    several = len({(each.key.get("task"), len(each.key)) for each in groups}) > 1
    cut = f" (the {'first' if several else 'best'} {most} of {len(bars)})" if len(bars) > most else ""
    caption = "" if details.plan.score.higher_is_better or several else "Lower is better."
    return Chart(
        f"Scores with {level(groups[0].credibility)} intervals{cut}", forest(bars[:most], label), caption
    )


def blocks(details: ExperimentDetails) -> Iterator[Block]:
    groups = _best_first(details)
    yield _table(groups)
    on_first_screen = not details.plan.family and len(groups) <= ON_FIRST_SCREEN
    yield Charts(
        list(filter(None, [None if on_first_screen else chart(details, MAX_BARS), _widths(details)]))
    )
    yield Text(
        f"The registered figure is the score {ABOUT[groups[0].estimand]}. "
        "Each interval holds for its own group, with no correction for the number of groups."
    )
    rows = [
        {"Group": name}
        | {
            upper_first(ABOUT[scope]): span(figure, each.notation)
            for scope, figure in sorted(each.intervals.items())
        }
        for name, each in zip(group_names([each.key for each in groups]), groups, strict=True)
        if each.intervals
    ]
    if rows:
        yield Fold("The mean score under each estimand", [Table.of(rows)])


def _widths(details: ExperimentDetails) -> Chart | None:
    groups, series = details.standing.groups, []
    label, factor = axis_of("Width", (each.notation for each in groups), signed=True)
    for index, name in enumerate(group_names([each.key for each in groups])[:MAX_BARS]):
        widths = {
            each.trials: factor * (each.high - each.low)
            for each in (outcome.groups[index] for outcome in details.history)
            if each.high is not None and each.low is not None
        }
        if widths:
            series.append(charts.Line(name, list(widths), list(widths.values())))
    if not series:
        return None
    targets = {factor * each.target_width for each in groups}
    target = targets.pop() if len(targets) == 1 else None
    return Chart(
        "Interval width against trials",
        charts.lines(series, "Trials", label, target),
        "There is a line for each group." + (" Dashed: the target." if target else ""),
    )
