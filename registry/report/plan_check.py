"""The page of a plan's check: what it will cost, and what it can show."""

from collections.abc import Iterator

from optstop_engine.compare import Sizing
from registry.offline.plan_check import PlanCheck
from registry.report.blocks import Block, Section, Table, Text
from registry.report.page import Page
from registry.report.status import Command
from registry.wording import known
from registry.wording.figures import bare, percent
from registry.wording.metrics import assumption
from registry.wording.phrases import ABOUT, Notation, count, distance, joined, scaled


def plan_check_page(found: PlanCheck, price: float | None, plan: str, command: Command) -> Page:
    """Lay out the check of the plan in this file."""
    start = {
        "series": ("series", "create", plan),
        "people": ("rate", plan),
        "inspect": ("decide", plan, "--inspect", "TASK"),
        "lm-eval": ("decide", plan, "--lm-eval"),
        "endpoints": ("decide", plan),
        "results": ("decide", plan, "--results", "FILE"),
    }[found.source]
    valid = f"{found.experiment} is valid ({'formal' if found.formal else 'EXPLORATORY'})"
    cost = "" if found.planned_cost is None else f" (cost {found.planned_cost:,.2f})"
    expected = (
        found.family
        and f"If the candidates are as planned, expect {_trials(found.family.expected_trials, price)}."
    )
    return Page(
        kind="Plan check",
        title=found.experiment,
        headline=valid
        + (", and can be registered." if found.passes_gate else ", but would not pass the calibration gate."),
        lead=joined(
            expected or "",
            f"It could use {found.planned_trials:,} trials{cost} on {found.items:,} items.",
            "For the cost, give one trial's with --price."
            if price is None and found.source == "endpoints"
            else "",
        ),
        next_step=command(*start) if found.passes_gate else joined(*found.advice),
        alerts=list(_notes(found)),
        sections=[
            Section(
                "Comparisons", list(_family(found.family, price, found.notation)) if found.family else []
            ),
            Section("The best model", list(_selection(found, price))),
            Section("Precision", list(_precision(found, price))),
            Section("In batches", list(_batches(found, price))),
            Section("", [Text(f"Plan {found.plan_digest}")]),
        ],
    )


def _notes(found: PlanCheck) -> Iterator[str]:
    if found.trials_reused:
        yield f"{found.trials_reused:,} trials are reused. The figures count only those that must be run."
    if found.known_unused:
        yield known.unused(found.known, found.known_unused)
    elif found.known:
        yield known.used(found.known, found.pilot_explained)
    if found.pilot_disagreement is not None:
        yield f"The figures take the pilot's disagreement, {found.pilot_disagreement:g}, as family.disagreement."
    for other in found.other_estimands:
        reach = (
            f"detect a difference of {distance(other.detectable_effect, found.notation)}, with "
            f"{count(other.epochs, 'epoch')}"
            if other.detectable_effect
            else "settle any difference"
        )
        yield (
            f"With `estimand: {other.estimand}`, the items could {reach}. "
            f"The claim would then hold only {ABOUT[other.estimand]}."
        )


def _family(family: Sizing, price: float | None, notation: Notation) -> Iterator[Block]:
    goal = f"{'a margin' if family.margin else 'an effect'} of {scaled(family.margin or family.min_effect, notation)}"
    yield Text(
        f"It makes {count(family.comparisons, 'comparison')}, each on up to {family.max_units:,} units in "
        f"{family.looks} looks. Power is {family.power:.0%} for {goal}, "
        f"at a disagreement of {family.disagreement:g}."
    )
    if family.open_ended:
        yield Text(
            "It goes on until the disagreement that it sees gives it that power, so it seldom nears its last look."
        )
    if family.detectable_effect is not None:
        yield Text(
            f"The smallest effect that these units detect reliably is "
            f"{distance(family.detectable_effect, notation)}."
        )
    for case in family.with_failures:
        yield Text(
            f"If {case.failure_rate * 100:g}% of each model's trials fail at random, power is {case.power:.0%}."
        )
    cases = {
        "expected, if candidates are as planned": (family.expected_units, family.expected_trials),
        "expected, if they just fall short": (family.expected_units_null, family.expected_trials_null),
        "at most": (family.max_units, family.max_trials),
        "a fixed-size test with the power asked": (family.fixed_units, family.fixed_trials),
    }
    yield Table.of(
        {"Case": name, "Units": round(units), "All models": _trials(trials, price)}
        for name, (units, trials) in cases.items()
        if units <= family.max_units
    )
    if family.fixed_units > family.max_units:
        yield Text("A fixed-size test with the power asked would need more units than the plan has.")
    yield Table.of(
        {
            "True effect": bare(each.effect, notation, signed=True),
            "Power": percent(each.power, 1),
            "Expected units": round(each.expected_units),
        }
        for each in family.curve
    )
    yield Table.of(
        {
            "Guardrail": each.name,
            "Units": each.max_units,
            "Power": percent(each.power),
            "For a candidate, if": assumption(each),
            "Least margin, or distance inside the limit": _figure(
                each.detectable_effect, notation if each.assumed is None else "plain"
            ),
        }
        for each in family.guardrails
    )
    if any(each.kind in ("ratio", "per_success") for each in family.guardrails):
        yield Text(
            "The power for a mean cost, time or token count assumes that a usual trial is a tenth of the ceiling, or "
            "that half of the trials succeed. `lookseal replay` gives it for results that you have."
        )
    if family.by_disagreement:
        yield Text(
            "The items may be too few. The more often two models disagree, the larger an effect must be:"
        )
        rows = (
            [_figure(each.disagreement), _figure(each.detectable_effect, notation) or "none"]
            for each in family.by_disagreement
        )
        yield Table(["Disagreement", "Least effect detected"], rows)


def _batches(found: PlanCheck, price: float | None) -> Iterator[Block]:
    if (batch := found.batch) is None:
        return
    yield Text(
        f"With `run --batch`, expect {batch.cost_ratio:.0%} of a live run's cost, in {batch.expected_rounds:.1f} "
        f"rounds of up to a day each (at most {batch.most_rounds}). Trials past the stop are paid for too."
    )
    live = (
        found.family.expected_trials
        if found.family
        else found.selection and found.selection.cases[0].expected_trials
    )
    if live:
        half = price and price * batch.cost_ratio / batch.trials_ratio
        rows = [
            ["live", _trials(live, price), "-"],
            ["in batches", _trials(live * batch.trials_ratio, half), f"{batch.expected_rounds:.1f}"],
        ]
        yield Table(["Run", "Expected", "Rounds"], rows)


def _selection(found: PlanCheck, price: float | None) -> Iterator[Block]:
    if (sizes := found.selection) is None:
        return
    yield Text(
        f"It seeks the best of {sizes.models} models, within {scaled(sizes.margin, found.notation)}. Each takes up to "
        f"{sizes.max_units:,} units in {sizes.looks} looks. At a disagreement of {sizes.disagreement:g}:"
    )
    rows = (
        [each.description, percent(each.power), _trials(each.expected_trials, price)] for each in sizes.cases
    )
    yield Table(["Case", "Power", "Expected"], rows)
    yield Text("Power is the chance of naming a right model and, if there is a baseline, of showing its win.")


def _precision(found: PlanCheck, price: float | None) -> Iterator[Block]:
    for forecast in found.precision:
        yield Text(
            f"It measures {count(forecast.groups, 'group')} of {forecast.items:,} items and up to "
            f"{forecast.planned_trials:,} trials, "
            f"aiming at a width of {distance(forecast.target_width, found.notation)}."
        )
        yield Table.of(
            {
                "If a group has": case.description,
                "It should stop after": _trials(case.trials, price),
                "Width after all trials": distance(float(f"{case.reachable_width:.3g}"), found.notation)
                + ("" if case.reaches_delta else " (too wide)"),
            }
            for case in forecast.cases
        )


def _trials(trials: float, price: float | None) -> str:
    return f"{trials:,.0f} trials" + ("" if price is None else f" (cost {trials * price:,.2f})")


def _figure(value: float | None, notation: Notation = "plain") -> str:
    return "" if value is None else distance(value, notation)
