"""The page of a replay."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from registry.report import charts
from registry.report.blocks import Block, Chart, Charts, Section, Table, Text, Tile
from registry.report.page import Page
from registry.report.standing import finding, outcome
from registry.wording.comparisons import WordedComparison
from registry.wording.figures import axis_of, percent
from registry.wording.groups import WordedGroup
from registry.wording.phrases import count, distance, joined, level, score
from registry.wording.results import WordedResult
from simulations.replay import Replay, Spread

_MOST_POINTS = 1500
_NEXT = {
    "Invalid": "mend what left trials without a score. No plan can conclude from these results.",
    "Undecided": "add items, or plan for a larger effect.",
    "Imprecise": "add items, or accept a wider precision.delta.",
}


def replay_page(replay: Replay) -> Page:
    runs = [WordedResult.model_validate(run) for run in replay.runs]
    names = [outcome(run) for run in runs]
    name, times = Counter(names).most_common(1)[0]
    used = f"On average it used {replay.mean_trials:,.0f} of {replay.planned_trials:,} trials"
    used += (
        ", and concluded nothing."
        if name == "Invalid"
        else f", which would have saved {percent(replay.saved)}."
    )
    return Page(
        kind="Replay report",
        title=replay.experiment,
        dateline=f"Seed {replay.seed}",
        headline=f"EXPLORATORY: the outcome would have been {name} in {times:,} of {count(len(runs), 'ordering')}.",
        tone="bad" if name == "Invalid" else "warn",
        lead=joined(finding(runs[names.index(name)]), used, *_known(replay)),
        next_step=_NEXT.get(name, "for a formal decision, register the plan before its trials are run."),
        assurances=[
            Tile("Standing", "EXPLORATORY", "A replay makes no formal claim.", "warn"),
            Tile("Collection", "Imported", "The results came before the plan.", "warn"),
        ],
        figures=[Tile("Outcomes", name, _shares(names)), *_held(replay)],
        chart=Chart(
            "Trials used in each ordering",
            charts.histogram([run.trials for run in runs], "Trials", "Orderings", replay.planned_trials),
            "Dashed: all that the plan could use.",
        ),
        sections=[
            Section("The best model", list(_named(replay))),
            Section(
                "Comparisons",
                list(_spreads(replay.comparisons, [run.comparisons for run in runs], "effects")),
            ),
            Section("Scores", list(_spreads(replay.groups, [run.groups for run in runs], "scores"))),
            Section("The rule", [Text(joined(*_criteria(replay)))]),
        ],
    )


def _known(replay: Replay) -> Iterator[str]:
    if replay.mean_trials_reused:
        yield f"{replay.mean_trials_reused:,.0f} of those trials were on file already."
    if replay.mean_trials_plain is not None:
        yield f"Without adjusting by known scores it would have used {replay.mean_trials_plain:,.0f}."


def _criteria(replay: Replay) -> Iterator[str]:
    first = replay.runs[0]
    if first.groups:
        groups = sorted(map(WordedGroup.model_validate, first.groups), key=lambda each: each.target_width)
        target = " to ".join(
            dict.fromkeys(each.format_width(each.target_width) for each in (groups[0], groups[-1]))
        )
        yield f"A score stops once its {level(first.groups[0].credibility)} interval is {target} wide."
    if replay.alpha is not None:
        yield f"The chance of any false claim is held to {level(replay.alpha)} (alpha)."
    for claim in first.comparisons[:1] if replay.comparisons and replay.power else ():
        power = f"The plan has {level(replay.power or 0)} power"
        if claim.min_effect:
            yield f"{power} at a true effect of {distance(claim.min_effect, claim.notation)}."
        elif claim.margin:
            yield f"{power} when the models are equal."
        else:
            yield "The plan states no least effect, so it goes on while any could still be shown."


def _held(replay: Replay) -> Iterator[Tile]:
    """Give the coverage of each kind of interval apart, since their nominal levels differ."""
    first = replay.runs[0]
    if replay.selection:
        note = "That is one within the margin of the full run's best."
        yield Tile("Orderings that name a right model", percent(replay.selection.right, 1), note)
    kinds: list[tuple[str, Sequence[Spread], list[float]]] = [
        ("score", replay.groups, [each.credibility for each in first.groups]),
        ("effect", replay.comparisons, [each.confidence for each in first.comparisons]),
    ]
    for figure, spreads, levels in kinds:
        if spreads:
            held = percent(fmean(each.coverage for each in spreads), 1)
            yield Tile(
                f"Intervals that hold the full run's {figure}",
                held,
                f"The nominal level is {level(levels[0])}.",
            )


def _named(replay: Replay) -> Iterator[Block]:
    if (found := replay.selection) is None or (first := replay.runs[0].selection) is None:
        return
    won = found.beats_baseline
    yield Text(
        f"It named a model within the margin of the full run's best in {percent(found.right, 1)} of them, "
        f"and none in {percent(found.undecided, 1)}."
        + ("" if won is None else f" It showed a win over the baseline in {percent(won, 1)}.")
    )
    yield Table.of(
        {
            "Model": model,
            "Full run": score(full, first.notation),
            "Named": percent(found.named.get(model)),
            "Mean trials": round(found.mean_trials[model]),
        }
        for model, full in found.full.items()
    )


def _spreads(
    spreads: Sequence[Spread], runs: Sequence[Sequence[WordedGroup | WordedComparison]], figures: str
) -> Iterator[Block]:
    """Set each group or comparison beside its full run. `runs` holds them for each ordering."""
    if not spreads:
        return
    rows = []
    for spread, results in zip(spreads, zip(*runs, strict=True), strict=True):
        first = results[0]
        size, written = (
            ("units", first.format_estimate) if figures == "effects" else ("trials", first.format_score)
        )
        rows.append(
            {
                "Figure": first.name,
                "Outcomes": _shares(each.outcome for each in results),
                f"Mean {size}": round(fmean(getattr(each, size) for each in results)),
                "Full run": written(spread.full),
                "Mean at the stop": written(spread.mean_estimate),
                "Mean absolute error": written(spread.mean_error).removeprefix("+"),
                "Interval holds it": percent(spread.coverage),
            }
        )
    yield Table.of(rows)
    title, factor = axis_of(
        f"Full against truncated {figures}", (each.notation for each in runs[0]), figures == "effects"
    )
    shown = runs[: max(1, _MOST_POINTS // len(spreads))]
    points = [
        (factor * spread.full, factor * each.estimate)
        for run in shown
        for spread, each in zip(spreads, run, strict=True)
        if each.estimate is not None
    ]
    if points:
        caption = f"A point for each of {count(len(shown), 'ordering')}. On the dashed line, stopping changed nothing."
        yield Charts(
            [
                Chart(
                    title,
                    charts.against_full(*zip(*points, strict=True)),
                    caption,
                )
            ]
        )


def _shares(names: Iterable[str]) -> str:
    counts = Counter(names)
    return ", ".join(f"{name} {percent(times / counts.total())}" for name, times in counts.most_common())
