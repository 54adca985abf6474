"""The page of an analysis."""

from collections.abc import Iterator, Sequence

from registry.analysis.results import Analysis, Comparison, Group, Overall
from registry.report import descriptive
from registry.report.blocks import (
    ON_FIRST_SCREEN,
    Block,
    Chart,
    Charts,
    Code,
    Fold,
    Section,
    Table,
    Tag,
    Text,
    Tile,
    Tone,
)
from registry.report.forest import MAX_BARS, Bar, forest
from registry.report.page import Page
from registry.report.standing import tag
from registry.wording import figures
from registry.wording.figures import (
    both,
    group_names,
    p_value,
    percent,
    point,
    share_or_blank,
    span,
    unscored,
)
from registry.wording.phrases import by_judge, count, joined, level, listed, scaled

_MOST_CHARTS, _RANKINGS_NAMED = 24, 3
_TESTS = {
    "mcnemar": "McNemar",
    "exact_permutation": "permutation, exact",
    "permutation": "permutation",
}


def analysis_page(found: Analysis) -> Page:
    effects, scores = _forests(found, True), _forests(found, False)
    is_leaderboard = bool(scores) and len(found.groups) > 2 and _one_setting(found)
    first = next(iter(scores if is_leaderboard else effects or scores))
    on_top = [first] if first[1] <= ON_FIRST_SCREEN and not found.overall else []
    rest = [
        [chart for chart, size in forests if (chart, size) not in on_top] for forests in (effects, scores)
    ]
    method = f"Bootstrap, seed {found.seed}" if found.method == "bootstrap" else found.method.capitalize()
    score_table = _scores(found)
    ranges = [Text(f"The ranges of ranks hold together, with {level(found.confidence)} confidence.")]
    ranges = ranges if "Could rank" in score_table.header else []
    differences = _differences_table(found) if found.comparisons else score_table
    results = [
        Section("Paired differences", list(_differences(found, differences, rest[0]))),
        Section("Scores", [score_table, *ranges, Charts(rest[1]), *map(Text, found.notes)]),
    ]
    return Page(
        kind="Analysis",
        title=listed(found.sources),
        dateline=count(found.trials, "trial"),
        headline=f"EXPLORATORY: {_headline(found)}",
        tone="warn",
        lead=_lead(found),
        next_step="for a formal decision, register a plan. `lookseal plan new` drafts one.",
        alarms=_harms(found),
        alerts=found.descriptive.warnings,
        assurances=[
            Tile("Standing", "EXPLORATORY", "No plan was registered.", "warn"),
            Tile("Collection", "Imported", "Nothing is verified or signed off.", "warn"),
            Tile("Intervals", level(found.confidence), f"{method}; repeats and clusters count once."),
        ],
        figures=list(_figures(found)),
        chart=_overall_chart(found) or (first[0] if on_top else None),
        key_figures=score_table if is_leaderboard else differences,
        sections=[
            Section("Overall", list(_overall(found))),
            *(reversed(results) if is_leaderboard else results),
            *descriptive.sections(found.descriptive),
            Section("With a sequential plan", list(_savings(found))),
        ],
    )


def _headline(found: Analysis) -> str:
    if len(found.comparisons) == 1:
        (only,) = found.comparisons
        if only.decision == "INVALID":
            return _invalid(f"{only.candidate} and {only.baseline}", only.missing_share)
        size = f"{point(only, only.notation, True)}{by_judge(only.judge)}{unscored(only.missing_share)}"
        return f"{only.candidate} minus {only.baseline} is {size}."
    if all(each.decision == "INVALID" for each in found.groups):
        models = listed([*dict.fromkeys(each.key["model"] for each in found.groups)])
        return _invalid(models, max(each.missing_share for each in found.groups))
    rankings: dict[tuple[str | None, ...], list[Group | Overall]] = {}
    rows: Sequence[Group | Overall] = found.overall or found.groups
    for each in sorted(rows, key=lambda each: each.rank or 0):
        if each.rank:
            rankings.setdefault(tuple(map(each.key.get, ("task", "baseline", "judge"))), []).append(each)
    if not 1 <= len(rankings) <= _RANKINGS_NAMED or len({setting[:2] for setting in rankings}) > 1:
        return f"{len(found.groups)} scores, which share no one ranking."
    return "; ".join(map(_leader, rankings.values())) + "."


def _leader(ranking: Sequence[Group | Overall]) -> str:
    """Say who leads one ranking. Only a model that no other can pass ranks first."""
    top = ranking[0]
    tasks = f" over {top.tasks} tasks" if isinstance(top, Overall) else ""
    shared = f" on the {top.shared.items:,} items that all share" if top.shared else ""
    scope = f"{tasks}{shared}{by_judge(top.key.get('judge'))}{unscored(top.missing_share)}"
    if len(ranking) == 1:
        return f"{top.key['model']} scores {both(top, top.notation)}{scope}"
    score = point(top.shared or top, top.notation)
    if top.rank_high == 1:
        return f"{top.key['model']} ranks first, at {score}{scope}"
    rivals = sum(each.rank_low == 1 for each in ranking)
    return f"{top.key['model']} leads at {score}{scope}, but {rivals} models may be first"


def _invalid(subject: str, missing_share: float) -> str:
    return f"Invalid. Nothing is concluded about {subject}{unscored(missing_share)}."


def _lead(found: Analysis) -> str:
    invalid = sum(each.decision == "INVALID" for each in found.groups)
    alpha = round(1 - found.confidence, 9)
    clear = sum(each.holm_p <= alpha and each.decision != "INVALID" for each in found.comparisons)
    return joined(
        f"{clear} of {len(found.comparisons)} paired differences are too large for chance."
        if found.comparisons[1:]
        else "",
        *(
            _against_chance(found, each, bool(clear))
            for each in found.comparisons
            if not found.comparisons[1:]
        ),
        f"Invalid, for too many unscored trials: {count(invalid, 'score')}." if invalid else "",
        f"Each item counts by its {found.item_weights}." if found.item_weights else "",
        "The figures hold for one look at finished results.",
    )


def _against_chance(found: Analysis, only: Comparison, clear: bool) -> str:
    if only.decision == "INVALID":
        return ""
    verdict = "That is too large for chance" if clear else "Chance alone could explain that"
    return f"{verdict} ({level(found.confidence)} interval {span(only, only.notation, True)})."


def _harms(found: Analysis) -> list[str]:
    """Name the worst falls among several tasks, which an overall score can hide."""
    return [
        f"On {each.task}, {each.candidate} is worse than {each.baseline}{by_judge(each.judge)}: "
        f"{both(each, each.notation, True)}."
        for each in found.comparisons
        if each.harm and found.overall
    ][:_RANKINGS_NAMED]


def _overall(found: Analysis) -> Iterator[Block]:
    if not found.overall:
        return
    interval = f"{level(found.confidence)} interval"
    yield Table.of(
        {
            "Model": name,
            "Rank": _rank(each),
            "Could rank": figures.ranks(each.rank_low, each.rank_high),
            "Over items": point(each, each.notation),
            interval: span(each, each.notation),
            "Over tasks": both(each.over_tasks, each.notation),
            "Tasks": each.tasks,
            "Unscored": share_or_blank(each.missing_share),
        }
        for name, each in zip(group_names([each.key for each in found.overall]), found.overall, strict=True)
    )
    yield Text(
        "Over items, a task counts by its size; over tasks, all count alike. The rank is by the first."
    )
    if found.overall[0].rescaled:
        yield Text(
            "The tasks differ in scale or direction, so each counts from 0 for its worst score to 1 for its best."
        )
    elif not found.overall[0].higher_is_better:
        yield Text("Lower is better.")


def _overall_chart(found: Analysis) -> Chart | None:
    names = group_names([each.key for each in found.overall])
    label, factor = figures.axis_of("Score", (each.notation for each in found.overall))
    bars = [_bar(name, each, factor) for name, each in zip(names, found.overall, strict=True)]
    if not bars:
        return None
    title = f"Scores over all items{figures.shown_of(ON_FIRST_SCREEN, len(bars))}"
    return Chart(title, forest(bars[:ON_FIRST_SCREEN], label))


def _rank(figure: Group | Overall) -> int | Tag | None:
    return tag("Invalid") if figure.decision == "INVALID" else figure.rank


def _bar(name: str, figure: Group | Overall | Comparison, factor: int) -> Bar:
    tone: Tone | None = "bad" if figure.decision == "INVALID" else None
    return Bar(name, factor * figure.estimate, factor * figure.low, factor * figure.high, tone)


def _merit(figure: Group | Comparison) -> tuple[bool, float]:
    """Give a key that sorts the best figure first, and the invalid ones last."""
    return figure.decision == "INVALID", -figure.estimate if figure.higher_is_better else figure.estimate


def _one_setting(found: Analysis) -> bool:
    return len({(each.key.get("task"), each.key.get("judge")) for each in found.groups}) == 1


def _figures(found: Analysis) -> Iterator[Tile]:
    interval = f"{level(found.confidence)} interval"
    if _one_setting(found):
        if valid := [each for each in found.comparisons if each.decision != "INVALID"]:
            best = min(valid, key=_merit)
            among = f"; the most favourable of {len(valid)}" * (len(valid) > 1)
            note = f"{interval} {span(best, best.notation, True)}{unscored(best.missing_share)}{among}"
            yield Tile(f"{best.candidate} minus {best.baseline}", point(best, best.notation, True), note)
        elif len(found.groups) == 1 and (only := found.groups[0]).decision != "INVALID":
            yield Tile(
                "Score",
                point(only, only.notation),
                f"{interval} {span(only, only.notation)}{unscored(only.missing_share)}",
            )
    missing = sum(each.failed + each.abstained for each in found.groups)
    yield Tile(
        "Trials",
        f"{found.trials:,}",
        f"in {count(len(found.groups), 'group')}; {missing:,} failed or abstained",
    )
    if found.savings and found.savings.saved is not None:
        scope = f", for {found.savings.scope}" if found.savings.scope else ""
        width = (
            f", measuring scores to a width of {_scaled(found, found.savings.delta)}"
            if found.savings.delta
            else ""
        )
        yield Tile(
            "A sequential plan would have saved", percent(found.savings.saved), f"of the trials{width}{scope}"
        )


def _forests(found: Analysis, effects: bool) -> list[tuple[Chart, int]]:
    """Draw a chart for each task and judge, since their scales may differ. Each comes with its number of bars."""
    settings: dict[tuple[str | None, str | None], list[tuple[str, Group | Comparison]]] = {}
    lower_is_better: set[str | None] = {
        each.key.get("task") for each in found.groups if not each.higher_is_better
    }
    baselines = {each.baseline for each in found.comparisons}
    if effects:
        for each in sorted(found.comparisons, key=_merit):
            name = each.candidate if len(baselines) == 1 else f"{each.candidate} vs {each.baseline}"
            settings.setdefault((each.task, each.judge), []).append((name, each))
    elif any("baseline" not in each.key for each in found.groups) or not found.comparisons:
        for group in sorted(found.groups, key=_merit):
            setting = group.key.get("task"), group.key.get("judge")
            settings.setdefault(setting, []).append((group.key["model"], group))
    subject = (
        f"Difference from {min(baselines) if len(baselines) == 1 else 'the baseline'}"
        if effects
        else "Scores"
    )
    forests = []
    for setting in sorted(settings, key=str)[:_MOST_CHARTS]:
        where = f": {' / '.join(filter(None, setting))}" if len(settings) > 1 else ""
        rows, quantity = settings[setting], "Candidate minus baseline" if effects else "Score"
        label, factor = figures.axis_of(quantity, (figure.notation for _, figure in rows), effects)
        title = f"{subject}{where}{figures.shown_of(MAX_BARS, len(rows))}"
        bars = [_bar(name, figure, factor) for name, figure in rows[:MAX_BARS]]
        draw = forest(bars, label, [0] if effects else [])
        forests.append((Chart(title, draw, "Lower is better." * (setting[0] in lower_is_better)), len(bars)))
    return forests


def _names(comparisons: list[Comparison]) -> list[str]:
    judges = {each.judge for each in comparisons}
    return [
        name + (f" / {each.judge}" if len(judges) > 1 else "")
        for name, each in zip(figures.pair_names(comparisons), comparisons, strict=True)
    ]


def _differences_table(found: Analysis) -> Table:
    every = found.comparisons
    baselines = {each.baseline for each in every}
    return Table.of(
        {
            f"Against {min(baselines)}" if len(baselines) == 1 else "Pair": name,
            "Difference": point(each, each.notation, True),
            f"{level(found.confidence)} interval": span(each, each.notation, True),
            "Harm": Tag("Worse", "bad") if each.harm and every[1:] else None,
            "In macro F1": both(each.macro_f1, "percent", True),
            "Unscored": share_or_blank(each.missing_share),
            "On items that both scored": _scored_only(each, True),
            "Higher": each.ahead,
            "Lower": each.behind,
            "Units": each.units,
            "p, uncorrected": p_value(each.p_value),
            "p, Holm's correction": p_value(each.holm_p),
            "Test": tag("Invalid") if each.decision == "INVALID" else _TESTS[each.test],
        }
        for name, each in zip(_names(every), every, strict=True)
    )


def _differences(found: Analysis, table: Table, forests: list[Chart]) -> Iterator[Block]:
    if not found.comparisons:
        return
    yield table
    yield Text(
        "Differences are candidate minus baseline, on the items that both have; Higher and Lower count those items. "
        "p is two-sided. Only Holm's correction allows for the number of comparisons; the intervals do not."
        + _direction(found)
    )
    yield Charts(forests)
    rows = [
        [
            name,
            part.name,
            f"{part.items:,}",
            point(part, each.notation, True),
            span(part, each.notation, True),
        ]
        for name, each in zip(_names(found.comparisons), found.comparisons, strict=True)
        for part in each.slices
    ]
    if rows:
        yield Fold(
            "Differences by slice", [Table(["Pair", "Slice", "Items", "Difference", "Interval"], rows)]
        )


def _scored_only(figure: Group | Comparison, signed: bool = False) -> str:
    """Give the figure without unscored trials only where the estimate has them in it."""
    text = figures.bare(figure.scored_only, figure.notation, signed)
    return "" if text == figures.bare(figure.estimate, figure.notation, signed) else text


def _direction(found: Analysis) -> str:
    if found.higher_is_better:
        tasks = sorted({each.key.get("task", "") for each in found.groups if not each.higher_is_better})
        return f" Lower scores are better on {listed(tasks)}." if tasks else ""
    return " Lower scores are better."


def _scores(found: Analysis) -> Table:
    lacking = any(each.failed or each.abstained for each in found.groups)
    clustered = any(each.units < each.items for each in found.groups)
    rows = sorted(
        zip(group_names([each.key for each in found.groups]), found.groups, strict=True),
        key=lambda row: (
            row[1].key.get("task", ""),
            row[1].key.get("judge", ""),
            row[1].rank or len(found.groups) + 1,
        ),
    )
    ranked = any(each.rank != 1 for each in found.groups)
    return Table.of(
        {
            "Group": name,
            "Rank": _rank(each) if ranked else None,
            "Could rank": figures.ranks(each.rank_low, each.rank_high) if ranked else None,
            "On shared items": point(each.shared, each.notation) if each.shared else None,
            "Score": point(each, each.notation),
            f"{level(found.confidence)} interval": span(each, each.notation),
            "Items": each.items,
            "Clusters": each.units if clustered else None,
            "Trials": each.trials,
            "Failed": each.failed if lacking else None,
            "Abstained": each.abstained if lacking else None,
            "On its own scored trials": _scored_only(each),
        }
        for name, each in rows
    )


def _scaled(found: Analysis, value: float) -> str:
    return scaled(value, "percent" if all(each.notation == "percent" for each in found.groups) else "plain")


def _savings(found: Analysis) -> Iterator[Block]:
    if (savings := found.savings) is None:
        return
    if savings.saved is None:
        yield Text(savings.why_not or "")
    else:
        aims = [f"measures each score to a width of {_scaled(found, savings.delta)}"] if savings.delta else []
        aims += (
            [f"looks for an advantage of {_scaled(found, savings.min_effect)}"] if savings.min_effect else []
        )
        yield Text(
            f"A plan that {' and '.join(aims)} would have used {savings.mean_trials:,.0f} of "
            f"{savings.planned_trials:,} trials{f' ({savings.scope})' if savings.scope else ''}: "
            f"{percent(savings.saved)} saved, on average over {count(savings.orderings, 'ordering')}."
            + (
                " It needs nearly all of these results; a wider precision.delta needs fewer."
                * (savings.saved < 0.05)
            )
        )
    if savings.commands:
        yield Text("To write that plan and replay it:")
        yield Code("\n".join(savings.commands))
