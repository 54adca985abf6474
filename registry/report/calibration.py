"""The page of a calibration, and what an experiment's report says of its own."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from optstop_engine.compare import power_curve
from plans.family import ResolvedFamily
from registry.report import charts
from registry.report.blocks import Block, Chart, Charts, Fold, Section, Table, Tag, Text, Tile
from registry.report.forest import Bar, forest
from registry.report.page import Page
from registry.wording.figures import percent
from registry.wording.phrases import count, joined, level
from simulations.calibration import Calibration

_CURVE_RUNS = 2000


def calibration_page(found: Calibration, family: ResolvedFamily | None = None) -> Page:
    """Report a calibration. Given the plan's family, the page also has a power curve."""
    figures = []
    if found.scenarios:
        worst = max(found.scenarios, key=lambda each: each.upper)
        note = f"95% upper bound {percent(worst.upper, 2)}; alpha is {level(found.alpha or 0)}"
        figures.append(Tile("Worst rate of false claims", percent(worst.fwer, 2), note))
    if found.power is not None:
        note = f"{_planned_effect(found, family)}; the plan asks for {percent(found.required_power)}"
        figures.append(Tile("Weakest power", percent(found.power, 1), note))
    if found.coverage:
        least = min(found.coverage, key=lambda each: each.coverage)
        note = f"the nominal level is {level(least.credibility)}"
        figures.append(Tile("Lowest coverage", percent(least.coverage, 1), note))
    control = f"Negative control '{found.control}': a safeguard is out, so this is not the plan's own rule."
    return Page(
        kind="Calibration report",
        title=family.id if family else "a plan's rule",
        dateline=f"Seed {found.seed}",
        headline="The plan passes calibration." if found.passed else "The plan does not pass calibration.",
        tone="good" if found.passed else "bad",
        lead=joined(*(f"{each.label}: {each.value} ({each.note})." for each in figures)),
        next_step="run it, with `lookseal decide`." if found.passed else joined(*found.advice),
        alerts=[control] if found.control else [],
        assurances=[Tile("Collection", "Simulated", "No model was run.")],
        figures=figures,
        chart=_null_errors(found) or _coverage(found),
        sections=[
            Section("Null scenarios", [_scenarios(found)] if found.scenarios else []),
            Section("Power", [Charts([_power(family)])] if family else []),
            Section("Coverage", [_worlds(found)] if found.coverage else []),
            Section("How it is judged", [Text(joined(*_criteria(found, family)))]),
        ],
    )


def _criteria(found: Calibration, family: ResolvedFamily | None) -> Iterator[str]:
    yield "The rule was run on simulated data, where the truth is known."
    if found.alpha is not None:
        yield (
            f"To pass, its rate of false claims must be at most {level(found.alpha)} (alpha) in every scenario, "
            f"by a 95% upper bound, and its power at least {percent(found.required_power)} "
            f"{_planned_effect(found, family)}."
        )
    for world in found.coverage[:1]:
        yield (
            f"Its {level(world.credibility)} intervals pass unless their coverage is clearly under "
            f"{level(world.credibility - world.tolerance)}, which is a tolerance of {100 * world.tolerance:g} points."
        )


def _planned_effect(found: Calibration, family: ResolvedFamily | None) -> str:
    effect = family.min_effect if family and found.effect is None else found.effect
    if effect is None:
        return "at the planned effect"
    return f"at a true effect of {effect:.3g} on the 0..1 scale" if effect else "when the models are equal"


def gate_blocks(stored: Mapping[str, Any] | None, family: ResolvedFamily | None) -> list[Block]:
    """Say what the calibration gate found at registration."""
    found = Calibration.model_validate(stored) if stored else None
    if found is None or family is None or not (errors := _null_errors(found)):
        return []
    worst = max(each.upper for each in found.scenarios)
    return [
        Text(
            f"Before registration, the rule was run on {count(len(found.scenarios), 'simulated scenario')} in which "
            f"a claim would be false. Its error rate was at most {percent(worst, 2)} (95% upper bound), against an "
            f"alpha of {level(found.alpha or 0)}. Its power was {percent(found.power, 1)} "
            f"{_planned_effect(found, family)}."
        ),
        Charts([errors, _power(family)]),
        Fold("The scenarios", [_scenarios(found)]),
    ]


def _scenarios(found: Calibration) -> Table:
    alpha = found.alpha or 0
    return Table.of(
        {
            "Scenario": each.name,
            "Runs": each.runs,
            "False claims": percent(each.fwer, 2),
            "False regressions": percent(each.false_opposite or None, 2),
            "95% upper bound": percent(each.upper, 2),
            f"Alpha of {level(alpha)}": Tag("held", "good")
            if each.upper <= alpha
            else Tag("exceeded", "bad"),
        }
        for each in found.scenarios
    )


def _worlds(found: Calibration) -> Table:
    return Table.of(
        {
            "World": each.name,
            "Runs": each.runs,
            "Coverage": percent(each.coverage, 1),
            "Mean trials": round(each.mean_trials),
            "False claims": percent(each.fwer, 1),
        }
        for each in found.coverage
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
        forest(bars, "Share of runs with a false claim", (0, found.alpha)),
        "Each line runs to the 95% upper bound. Dashed: alpha.",
    )


def _coverage(found: Calibration) -> Chart | None:
    bars = [Bar(each.name, each.coverage, each.coverage, each.coverage) for each in found.coverage]
    if not bars:
        return None
    nominal, tolerance = found.coverage[0].credibility, found.coverage[0].tolerance
    return Chart(
        "Coverage in each simulated world",
        forest(bars, "Coverage", [nominal, nominal - tolerance]),
        "Solid: the nominal level. Dashed: the tolerance.",
    )


def _power(family: ResolvedFamily) -> Chart:
    return Chart(
        "Power against the true effect",
        lambda: charts.lines(
            [_power_line(family)], "True advantage, on the 0..1 scale", "Power", family.power
        )(),
        f"The weakest comparison alone, in {_CURVE_RUNS:,} simulated runs a point. Dashed: the planned power.",
    )


@lru_cache(maxsize=64)
def _power_line(family: ResolvedFamily) -> charts.Line:
    points = sorted(power_curve(family, _CURVE_RUNS).items())
    return charts.Line("", [effect for effect, _ in points], [point.power for _, point in points])
