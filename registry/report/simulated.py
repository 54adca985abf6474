"""Reports of replays and calibrations."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from optstop_engine.compare import ComparisonResult
from optstop_engine.compare.power import alone, operating
from optstop_engine.compare.tables import with_looks
from optstop_engine.precision import GroupResult
from plans.family import ResolvedFamily
from registry.report import charts
from registry.report.figures import count, decimal, decision, group_names, level, pair_names, percent
from registry.report.forest import Bar, forest
from registry.report.page import Block, Chart, Charts, Fold, Page, Section, Table, Tag, Text, Tile
from simulations.calibration import Calibration
from simulations.replay import Replay, Spread

_CURVE_RUNS = 2000
_MOST_POINTS = 1500
_SIMULATED = Tile("Collection", "Simulated", "No model was run.")


def replay_page(replay: Replay) -> Page:
    orderings = count(len(replay.runs), "ordering")
    trials = [run.trials for run in replay.runs]
    coverage = np.mean([each.coverage for each in (*replay.groups, *replay.comparisons)])
    return Page(
        kind="Replay report",
        title=replay.experiment,
        dateline=f"Seed {replay.seed}",
        headline=f"EXPLORATORY: this plan would have saved {percent(replay.saved)} of the trials.",
        tone="warn",
        lead=f"The plan's own rule was run on finished results, in {orderings}.",
        assurances=[
            Tile("Standing", "EXPLORATORY", "A replay makes no formal claim.", "warn"),
            Tile("Collection", "Imported", "The results came before the plan.", "warn"),
            Tile("Verification and sign-off", "None", "Nothing was registered."),
        ],
        figures=[
            Tile(
                "Trials used, on average",
                f"{replay.mean_trials:,.0f}",
                f"of a full run's {replay.planned_trials:,}",
            ),
            Tile(
                "Intervals that hold the full run's figure", percent(float(coverage), 1), f"over {orderings}"
            ),
        ],
        chart=Chart(
            "Trials used in each ordering",
            charts.histogram(trials, "Trials", "Orderings", replay.planned_trials),
            "Dashed: a full run.",
        ),
        sections=[
            Section(
                "Comparisons",
                _spreads(
                    pair_names(replay.comparisons),
                    replay.comparisons,
                    [each.mean_units for each in replay.comparisons],
                    [run.comparisons for run in replay.runs],
                    ("Comparison", "Units", "effects"),
                ),
            ),
            Section(
                "Scores",
                _spreads(
                    group_names([each.key for each in replay.groups]),
                    replay.groups,
                    [each.mean_trials for each in replay.groups],
                    [run.groups for run in replay.runs],
                    ("Group", "Trials", "scores"),
                ),
            ),
        ],
    )


def _spreads(
    names: Sequence[str],
    spreads: Sequence[Spread],
    sizes: Sequence[float],
    runs: Sequence[Sequence[GroupResult | ComparisonResult]],
    words: tuple[str, str, str],
) -> list[Block]:
    if not spreads:
        return []
    subject, size, figures = words
    shown = runs[: max(1, _MOST_POINTS // len(spreads))]
    points = [
        (spread.full, each.estimate)
        for run in shown
        for spread, each in zip(spreads, run, strict=False)
        if each.estimate is not None
    ]
    table = Table(
        [subject, size, "Full run", "Mean at the stop", "Mean error", "Interval holds it", "Decisions"],
        (
            [
                name,
                f"{used:,.0f}",
                *map(decimal, (each.full, each.mean_estimate, each.mean_error)),
                percent(each.coverage),
                ", ".join(f"{decision(end).text} {percent(share)}" for end, share in each.decisions.items()),
            ]
            for name, each, used in zip(names, spreads, sizes, strict=True)
        ),
    )
    chart = Chart(
        f"Full against truncated {figures}",
        charts.against_full([full for full, _ in points], [stopped for _, stopped in points]),
        f"A point for each of {count(len(shown), 'ordering')}. On the dashed line, stopping changed nothing.",
    )
    return [table, Charts([chart] if points else [])]


def calibration_page(found: Calibration, family: ResolvedFamily | None = None) -> Page:
    """With the plan's family it also has a power curve."""
    figures = []
    if found.scenarios:
        worst = max(found.scenarios, key=lambda each: each.upper)
        note = f"95% upper bound {percent(worst.upper, 2)}; the limit is {level(found.alpha or 0)}"
        figures.append(Tile("Worst family-wise error", percent(worst.fwer, 2), note))
    if found.power is not None:
        figures.append(
            Tile(
                "Weakest power", percent(found.power, 1), f"the plan asks for {percent(found.required_power)}"
            )
        )
    if found.coverage:
        least = min(found.coverage, key=lambda each: each.coverage)
        figures.append(
            Tile("Lowest coverage", percent(least.coverage, 1), f"of {level(least.credibility)} intervals")
        )
    control = [f"Negative control “{found.control}”: a safeguard is out, so this is not the plan's own rule."]
    return Page(
        kind="Calibration report",
        title=family.id if family else "a plan's rule",
        dateline=f"Seed {found.seed}",
        headline="The plan passes calibration." if found.passed else "The plan does not pass calibration.",
        tone="good" if found.passed else "bad",
        lead="The rule was run on simulated data, where the truth is known.",
        alerts=[*(control if found.control else []), *found.advice],
        assurances=[
            Tile("Gate", "Passed", tone="good") if found.passed else Tile("Gate", "Not passed", tone="bad"),
            _SIMULATED,
        ],
        figures=figures,
        chart=_null_errors(found) or _coverage(found),
        sections=[
            Section("Null scenarios", [_scenarios(found)] if found.scenarios else []),
            Section("Power", [Charts([_power(family)])] if family else []),
            Section("Coverage", list(_worlds(found))),
        ],
    )


def gate_blocks(stored: Mapping[str, Any] | None, family: ResolvedFamily | None) -> list[Block]:
    """What the gate found at registration."""
    found = Calibration.model_validate(stored) if stored else None
    if found is None or family is None or not (errors := _null_errors(found)):
        return []
    worst = max(each.upper for each in found.scenarios)
    return [
        Text(
            f"Before registration, the rule was run on {count(len(found.scenarios), 'simulated scenario')} in which "
            f"a claim would be false. Its error rate was at most {percent(worst, 2)} (95% upper bound), and its "
            f"power at the planned effect was {percent(found.power, 1)}."
        ),
        Charts([errors, _power(family)]),
        Fold("The scenarios", [_scenarios(found)]),
    ]


def _scenarios(found: Calibration) -> Table:
    return Table(
        ["Scenario", "Runs", "Family-wise error", "95% upper bound", "Limit"],
        (
            [
                each.name,
                f"{each.runs:,}",
                percent(each.fwer, 2),
                percent(each.upper, 2),
                Tag("held", "good") if each.upper <= (found.alpha or 0) else Tag("exceeded", "bad"),
            ]
            for each in found.scenarios
        ),
    )


def _null_errors(found: Calibration) -> Chart | None:
    if not found.scenarios or found.alpha is None:
        return None
    bars = [
        Bar(each.name, each.fwer, each.fwer, each.upper, "good" if each.upper <= found.alpha else "bad")
        for each in found.scenarios
    ]
    return Chart(
        "False claims in each null scenario",
        forest(bars, "Family-wise error", (0, found.alpha)),
        "Each line runs to the 95% upper bound. Dashed: the limit.",
    )


def _coverage(found: Calibration) -> Chart | None:
    bars = [Bar(each.name, each.coverage, each.coverage, each.coverage) for each in found.coverage]
    if not bars:
        return None
    return Chart(
        "Coverage in each simulated world", forest(bars, "Coverage", [found.coverage[0].credibility])
    )


def _worlds(found: Calibration) -> Iterator[Block]:
    if found.coverage:
        yield Table(
            ["World", "Runs", "Coverage", "Mean trials", "Family-wise error"],
            (
                [
                    each.name,
                    f"{each.runs:,}",
                    percent(each.coverage, 1),
                    f"{each.mean_trials:,.0f}",
                    percent(each.fwer, 1),
                ]
                for each in found.coverage
            ),
        )


def _power(family: ResolvedFamily) -> Chart:
    single = alone(family)
    return Chart(
        "Power against the true effect",
        lambda: charts.lines(
            [_power_curve(single)], "True advantage, on the 0..1 scale", "Power", family.power
        )(),
        f"The weakest comparison alone, in {_CURVE_RUNS:,} simulated runs a point. Dashed: the planned power.",
    )


@lru_cache(maxsize=64)
def _power_curve(single: ResolvedFamily) -> charts.Line:
    sized = with_looks(single, single.max_units, p_values=False)
    low, high = (-single.margin, single.margin) if single.margin else (0, min(1.5 * single.min_effect, 1))
    effects = np.linspace(low, high, 7).tolist()
    return charts.Line("", effects, [operating(sized, effect, _CURVE_RUNS)[0] for effect in effects])
