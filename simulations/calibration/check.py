"""At the calibration gate a formal family must show, by simulation, its error rate and its power."""

import hashlib
from collections.abc import Hashable, Sequence
from concurrent.futures import Executor

from scipy.special import betaincinv

from optstop_engine.compare.power import anonymous
from optstop_engine.compare.tables import GATE_CONFIDENCE, GATE_RUNS
from optstop_engine.design import Design
from optstop_engine.procedures import FamilyProcedure
from optstop_engine.procedures.base import Scenario
from optstop_engine.window import Window
from plans import BadInput, Items, ResolvedPlan, canonical
from plans.family import ResolvedFamily
from simulations.calibration import advice, joint
from simulations.calibration.controls import Control
from simulations.calibration.rehearsal import rehearse
from simulations.calibration.report import Calibration, Coverage, ScenarioResult
from simulations.calibration.workers import Progress, tally

MAX_RUNS = 1_000_000_000
BUDGET_SECONDS = 300
"""A gate's cost is estimated before it runs, so that one plan cannot hold a machine for an hour."""
_REMEMBERED = 256
_gates: dict[Hashable, Calibration] = {}


def calibration_gate(plan: ResolvedPlan, items: Items, progress: Progress | None = None) -> Calibration:
    """Registration runs this and stores it. It depends on the statistical design alone, so it is remembered."""
    design = Design(plan, items)
    if (procedure := design.family) is None:
        raise BadInput(
            "Only a plan with a family has a gate. `calibrate` reports a precision plan's coverage."
        )
    rehearse(design)
    found = _gates.get(key := gate_terms(plan))
    if found is None:
        scenarios = procedure.scenarios()
        if plan.methods.budgets_gate:  # an auditor can run the gate of any plan that 0.1.0 registered
            _require_within_budget(procedure.anonymous, scenarios)
        found = _check_family(procedure, scenarios, GATE_RUNS, progress=progress)
        if len(_gates) >= _REMEMBERED:
            _gates.clear()
        _gates[key] = found
    return found.model_copy(deep=True)


def gate_terms(plan: ResolvedPlan) -> Hashable:
    """Return all that a gate's result depends on, within one release."""
    return plan.family and anonymous(plan.family), plan.failures, plan.score.kind == "verdict", plan.methods


def calibrate(
    plan: ResolvedPlan,
    items: Items,
    *,
    runs: int = GATE_RUNS,
    executor: Executor | None = None,
    progress: Progress | None = None,
    results: Window | None = None,
    control: Control | None = None,
) -> Calibration:
    """Run the gate's scenarios `runs` times each and, for a plan with precision, check coverage under the joint rule.

    `results` adds nulls in the shape of the user's own differences. `control` takes a safeguard out.
    """
    if not 1 <= runs <= MAX_RUNS:
        raise BadInput(f"runs must lie in 1..{MAX_RUNS:,}, not {runs:,}.")
    design = Design(plan, items)
    if design.family is None:
        if results is not None or control is not None:
            raise BadInput("Own results and controls test a family's error rate, and the plan has no family.")
        found = Calibration(passed=True, seed=0)
    else:
        rehearse(design)
        scenarios = design.family.scenarios(results, ties=control == "abstentions-tie")
        found = _check_family(design.family, scenarios, runs, control, executor, progress)
    if plan.precision is None or control is not None:
        return found
    worlds = joint.coverage(design, runs, found.seed, executor, progress)
    short = [world for world in worlds if _falls_short(world)]
    return found.model_copy(
        update={
            "coverage": worlds,
            "passed": found.passed and not short,
            "advice": found.advice + [advice.on_coverage(world) for world in short],
        }
    )


def _require_within_budget(family: ResolvedFamily, scenarios: Sequence[Scenario]) -> None:
    if (seconds := GATE_RUNS * sum(each.seconds(family) for each in scenarios)) > BUDGET_SECONDS:
        looks = max(len(each.looks) for each in family.comparisons)
        raise BadInput(
            f"family: its calibration gate would take about {seconds:,.0f} s of processor time, and a plan may take "
            f"{BUDGET_SECONDS} s. It has {len(family.comparisons):,} comparisons with up to {looks:,} looks. Set fewer "
            "family.looks, drop per_task or weights so that the candidates are alike, or set exploratory: true.",
            code="gate_too_costly",
        )


def _falls_short(world: Coverage) -> bool:
    """Credible intervals promise coverage only on average, so only a clear shortfall counts."""
    held = round(world.coverage * world.intervals)
    return upper_bound(held, world.intervals, 0.999) < world.credibility - world.tolerance


def seed_of(family: ResolvedFamily) -> int:
    """Only what changes the rule or its scenarios changes the seed, so a new name cannot buy a second try."""
    terms = family.model_dump(
        mode="json", include={"question", "margin", "min_effect", "disagreement", "method"}
    )
    rules = [
        (comparison.looks, comparison.unit_sizes, family.boundaries[comparison.boundary].model_dump())
        for comparison in family.comparisons
    ]
    return int.from_bytes(hashlib.sha256(canonical([terms, sorted(map(repr, rules))])).digest()[:6])


def upper_bound(errors: int, runs: int, confidence: float = GATE_CONFIDENCE) -> float:
    """Return Clopper and Pearson's exact one-sided bound on a rate."""
    return 1.0 if errors == runs else float(betaincinv(errors + 1, runs - errors, confidence))


def _check_family(
    procedure: FamilyProcedure,
    worlds: Sequence[Scenario],
    runs: int,
    control: Control | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Calibration:
    family = procedure.anonymous
    seed = seed_of(family)
    powered, *tallies = tally(family, worlds, runs, seed, control, executor, progress)
    scenarios = [
        ScenarioResult(
            name=null.name,
            runs=runs,
            fwer=min(1.0, found.wrong / runs / null.share),
            false_opposite=min(1.0, found.wrongly_opposed / runs / null.share),
            upper=min(1.0, upper_bound(max(found.wrong, found.wrongly_opposed), runs) / null.share),
        )
        for null, found in zip(worlds[1:], tallies, strict=True)
    ]
    alpha, power = family.gate_alpha, powered.shown / runs
    worst = max(scenarios, key=lambda scenario: scenario.upper)
    passed = worst.upper <= alpha and power >= family.power
    reasons = []
    if control is None:
        reasons += advice.on_error_rate(family, worst) if worst.upper > alpha else []
        reasons += advice.on_power(procedure, power, runs) if power < family.power else []
    return Calibration(
        passed=passed,
        alpha=alpha,
        power=power,
        required_power=family.power,
        effect=procedure.planned_effect[1],
        scenarios=scenarios,
        seed=seed,
        control=control,
        advice=list(dict.fromkeys(reasons)),
    )
