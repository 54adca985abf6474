"""A gate's cost is estimated before it runs, so that one plan cannot hold a machine for an hour."""

from collections.abc import Sequence

from optstop_engine.compare.tables import GATE_RUNS
from plans import BadInput
from plans.family import ResolvedFamily
from simulations.calibration.scenarios import Scenario
from simulations.calibration.selection import SelectionScenario

BUDGET_SECONDS = 300
_SECONDS_PER_DRAW = {"population": 12e-9, "benchmark": 12e-9, "full_run": 60e-9}
"""One kind of unit costs about this much processor time, in one run at one look. Lists need slower draws."""
_SECONDS_PER_MODEL = 15e-9
_UNEVEN_CLUSTERS = 4
"""Each further size of cluster costs a selection this many times as much, since its pairs' counts seldom repeat."""


def gate_seconds(family: ResolvedFamily, scenarios: Sequence[Scenario | SelectionScenario]) -> float:
    """Estimate the processor time on a laptop, as if no run stopped early. It is the same on every machine."""
    seconds = 0.0
    for scenario in scenarios:
        if isinstance(scenario, SelectionScenario):
            first = family.comparisons[0]
            sizes = 1 + _UNEVEN_CLUSTERS * (len(first.unit_sizes) - 1)
            seconds += scenario.width * len(first.looks) * sizes * _SECONDS_PER_MODEL
            continue
        for index, population in scenario.populations.items():
            comparison, cells = family.comparisons[index], len(population.cells)
            repeats = comparison.looks[-1] // (comparison.population or comparison.looks[-1])
            draws = cells * len(comparison.looks) + cells**2 * max(0, repeats - 1)
            seconds += draws * _SECONDS_PER_DRAW[family.estimand]
    return seconds * GATE_RUNS


def require_within_budget(family: ResolvedFamily, scenarios: Sequence[Scenario | SelectionScenario]) -> None:
    if (seconds := gate_seconds(family, scenarios)) > BUDGET_SECONDS:
        looks = max(len(each.looks) for each in family.comparisons)
        raise BadInput(
            f"family: its calibration gate would take about {seconds:,.0f} s of processor time, and a plan may take "
            f"{BUDGET_SECONDS} s. It has {len(family.comparisons):,} comparisons with up to {looks:,} looks. Set fewer "
            "family.looks, drop per_task or weights so that the candidates are alike, or set exploratory: true.",
            code="gate_too_costly",
        )
