"""The report of an analysis."""

from collections.abc import Iterator

from registry.analysis.results import Analysis, Comparison
from registry.report import descriptive
from registry.report.figures import (
    both,
    count,
    decimal,
    group_names,
    level,
    listed,
    p_value,
    pair_names,
    percent,
    point,
    span,
)
from registry.report.forest import Bar, forest
from registry.report.page import Block, Chart, Charts, Code, Fold, Page, Section, Table, Text, Tile

_ON_FIRST_SCREEN = 12
_MOST_BARS = 200
_MOST_CHARTS = 24
_TESTS = {
    "mcnemar": "McNemar",
    "exact_permutation": "permutation, exact",
    "permutation": "permutation",
}


def analysis_page(found: Analysis) -> Page:
    effects, scores = _forests(found, True), _forests(found, False)
    first = next(iter(effects or scores))
    on_top = [first] if first[1] <= _ON_FIRST_SCREEN else []
    rest = [
        [chart for chart, size in forests if (chart, size) not in on_top] for forests in (effects, scores)
    ]
    method = f"Bootstrap, seed {found.seed}" if found.method == "bootstrap" else found.method.capitalize()
    return Page(
        kind="Analysis",
        title=listed(found.sources),
        dateline=count(found.trials, "trial"),
        headline=f"EXPLORATORY: {_headline(found)}",
        tone="warn",
        lead=_lead(found),
        alerts=found.descriptive.warnings,
        assurances=[
            Tile("Standing", "EXPLORATORY", "No plan was registered.", "warn"),
            Tile("Collection", "Imported", "Nothing is verified or signed off.", "warn"),
            Tile("Intervals", level(found.confidence), f"{method}; repeats and clusters count once."),
        ],
        figures=list(_figures(found)),
        chart=first[0] if on_top else None,
        sections=[
            Section("Paired differences", list(_differences(found, rest[0]))),
            Section("Scores", [_scores(found), Charts(rest[1]), *map(Text, found.notes)]),
            *descriptive.sections(found.descriptive),
            Section("With a sequential plan", list(_savings(found))),
        ],
    )


def _headline(found: Analysis) -> str:
    groups, comparisons = found.groups, found.comparisons
    if len(comparisons) == 1:
        return f"{comparisons[0].candidate} minus {comparisons[0].baseline} is {both(comparisons[0], True)}."
    if len(groups) == 1:
        return f"{groups[0].key['model']} scores {both(groups[0])}."
    if not _one_setting(found):
        models = {each.key["model"] for each in groups}
        return f"{len(groups)} scores of {count(len(models), 'model')}, with each task and judge kept apart."
    least, most = (pick(groups, key=lambda each: each.estimate) for pick in (min, max))
    if least.estimate == most.estimate:
        return f"all {len(groups)} scores are {point(most)}."
    subject = "net verdicts" if "baseline" in most.key else "scores"
    return f"{subject} run from {point(least)} ({least.key['model']}) to {point(most)} ({most.key['model']})."


def _lead(found: Analysis) -> str:
    caveat = "These figures hold for one look at finished results. A formal claim takes a registered plan."
    if len(found.comparisons) < 2:
        return caveat
    alpha = round(1 - found.confidence, 9)
    small = sum(each.holm_p <= alpha for each in found.comparisons)
    return (
        f"Holm's p is at most {alpha:g} for {small} of {len(found.comparisons)} paired differences. {caveat}"
    )


def _one_setting(found: Analysis) -> bool:
    return len({(each.key.get("task"), each.key.get("judge")) for each in found.groups}) == 1


def _figures(found: Analysis) -> Iterator[Tile]:
    interval = f"{level(found.confidence)} interval"
    if _one_setting(found):
        sign = 1 if found.higher_is_better else -1
        if found.comparisons:
            best = max(found.comparisons, key=lambda each: sign * each.estimate)
            among = f"; the most favourable of {len(found.comparisons)}" * (len(found.comparisons) > 1)
            yield Tile(
                f"{best.candidate} minus {best.baseline}",
                point(best, True),
                f"{interval} {span(best, True)}{among}",
            )
        elif len(found.groups) == 1:
            yield Tile("Score", point(found.groups[0]), f"{interval} {span(found.groups[0])}")
    missing = sum(each.failed + each.abstained for each in found.groups)
    yield Tile(
        "Trials",
        f"{found.trials:,}",
        f"in {count(len(found.groups), 'group')}; {missing:,} failed or abstained",
    )
    if found.savings and found.savings.saved is not None:
        scope = f", for {found.savings.scope}" if found.savings.scope else ""
        width = f", measuring scores to a width of {found.savings.delta:g}" if found.savings.delta else ""
        yield Tile(
            "A sequential plan would have saved", percent(found.savings.saved), f"of the trials{width}{scope}"
        )


def _forests(found: Analysis, effects: bool) -> list[tuple[Chart, int]]:
    """Draw a chart for each task and judge, since their scales may differ. Each comes with its number of bars."""
    settings: dict[tuple[str | None, str | None], list[Bar]] = {}
    baselines = {each.baseline for each in found.comparisons}
    if effects:
        for each in found.comparisons:
            name = each.candidate if len(baselines) == 1 else f"{each.candidate} vs {each.baseline}"
            settings.setdefault((each.task, each.judge), []).append(
                Bar(name, each.estimate, each.low, each.high)
            )
    elif any("baseline" not in each.key for each in found.groups) or not found.comparisons:
        for group in found.groups:
            bar = Bar(group.key["model"], group.estimate, group.low, group.high)
            settings.setdefault((group.key.get("task"), group.key.get("judge")), []).append(bar)
    subject = (
        f"Difference from {min(baselines) if len(baselines) == 1 else 'the baseline'}"
        if effects
        else "Scores"
    )
    forests = []
    for setting, bars in list(settings.items())[:_MOST_CHARTS]:
        where = f": {' / '.join(filter(None, setting))}" if len(settings) > 1 else ""
        cut = f" (the best {_MOST_BARS} of {len(bars)})" if len(bars) > _MOST_BARS else ""
        bars = sorted(bars, key=lambda bar: bar.estimate, reverse=found.higher_is_better)[:_MOST_BARS]
        draw = forest(bars, "Candidate minus baseline", [0]) if effects else forest(bars, "Score")
        caption = "" if found.higher_is_better else "Lower is better."
        forests.append((Chart(f"{subject}{where}{cut}", draw, caption), len(bars)))
    return forests


def _names(comparisons: list[Comparison]) -> list[str]:
    judges = {each.judge for each in comparisons}
    return [
        name + (f" / {each.judge}" if len(judges) > 1 else "")
        for name, each in zip(pair_names(comparisons), comparisons, strict=True)
    ]


def _differences_table(found: Analysis) -> Table:
    every = found.comparisons
    baselines = {each.baseline for each in every}
    return Table(
        [
            f"Against {min(baselines)}" if len(baselines) == 1 else "Pair",
            "Difference",
            f"{level(found.confidence)} interval",
            "On items that both scored",
            "Higher",
            "Lower",
            "Units",
            "p, uncorrected",
            "p, Holm's correction",
            "Test",
        ],
        (
            [
                name,
                point(each, True),
                span(each, True),
                decimal(each.scored_only, True),
                *(f"{n:,}" for n in (each.ahead, each.behind, each.units)),
                p_value(each.p_value),
                p_value(each.holm_p),
                _TESTS[each.test],
            ]
            for name, each in zip(_names(every), every, strict=True)
        ),
    )


def _differences(found: Analysis, forests: list[Chart]) -> Iterator[Block]:
    if not found.comparisons:
        return
    yield _differences_table(found)
    yield Text(
        "Differences are candidate minus baseline, on the items that both have; Higher and Lower count those items. "
        "p is two-sided. Only Holm's correction allows for the number of comparisons; the intervals do not."
        + ("" if found.higher_is_better else " Lower scores are better.")
    )
    yield Charts(forests)
    rows = [
        [name, part.name, f"{part.items:,}", point(part, True), span(part, True)]
        for name, each in zip(_names(found.comparisons), found.comparisons, strict=True)
        for part in each.slices
    ]
    if rows:
        yield Fold(
            "Differences by slice", [Table(["Pair", "Slice", "Items", "Difference", "Interval"], rows)]
        )


def _scores(found: Analysis) -> Table:
    lacking = any(each.failed or each.abstained for each in found.groups)
    clustered = any(each.units < each.items for each in found.groups)
    return Table(
        [
            "Group",
            "Score",
            f"{level(found.confidence)} interval",
            "Items",
            "Clusters",
            "Trials",
            "Failed",
            "Abstained",
            "On its own scored trials",
        ],
        (
            [
                name,
                point(each),
                span(each),
                f"{each.items:,}",
                f"{each.units:,}" * clustered,
                f"{each.trials:,}",
                f"{each.failed:,}" * lacking,
                f"{each.abstained:,}" * lacking,
                decimal(each.scored_only),
            ]
            for name, each in zip(group_names([each.key for each in found.groups]), found.groups, strict=True)
        ),
    )


def _savings(found: Analysis) -> Iterator[Block]:
    if (savings := found.savings) is None:
        return
    if savings.saved is None:
        yield Text(savings.why_not or "")
    else:
        aims = [f"measures each score to a width of {savings.delta:g}"] if savings.delta else []
        aims += [f"looks for an advantage of {savings.min_effect:g}"] if savings.min_effect else []
        yield Text(
            f"A plan that {' and '.join(aims)} (on the 0..1 scale) would have used {savings.mean_trials:,.0f} of "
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
