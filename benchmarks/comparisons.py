"""What sequential comparisons save on real results, and how well their figures hold at the stop.

python -m benchmarks.comparisons savings DATA_FOLDER
python -m benchmarks.comparisons figures
"""

import argparse
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from optstop_engine.compare import Evidence, FamilyRule, FamilyState
from optstop_engine.compare.power import alone, operating
from optstop_engine.compare.simulate import planned, simulate
from optstop_engine.compare.sizes import fixed_units
from optstop_engine.compare.tables import with_looks
from optstop_engine.design import resolve
from plans import Items, ResolvedPlan, validate_plan
from plans.family import ResolvedFamily

ORDERINGS = 500
FIGURE_RUNS = 20_000
SHAPES: dict[str, dict[str, Any]] = {
    "default": {},
    "rho 2, futility rho 2": {"spending": {"parameter": 2}, "futility_spending": {"parameter": 2}},
    "rho 0.7, futility rho 0.3": {"spending": {"parameter": 0.7}, "futility_spending": {"parameter": 0.3}},
    "default, 60 looks": {"looks": 60},
    "e-process": {"method": "e_process"},
    "3 O'Brien-Fleming looks, no futility": {"looks": 3, "spending": "obrien-fleming", "futility": False},
}


def plan_of(units: int, candidates: int, score: Any = "binary", **family: Any) -> tuple[ResolvedPlan, Items]:
    models = ["base", *(f"c{index}" for index in range(candidates))]
    plan = validate_plan({"experiment": "benchmark", "models": models, "score": score, "family": family})
    items = Items.of({"item": range(units)})
    return resolve(plan, items), items


def family_of(units: int, candidates: int, score: Any = "binary", **family: Any) -> ResolvedFamily:
    resolved = plan_of(units, candidates, score, **family)[0].family
    assert resolved is not None
    return resolved


def mean_units(single: ResolvedFamily, differences: np.ndarray, rng: np.random.Generator) -> float:
    """Units that one comparison uses, over random orders of real differences."""
    rule, shuffled = FamilyRule(single), rng.permuted(np.tile(differences, (ORDERINGS, 1)), axis=1)
    state, used = rule.start(ORDERINGS), np.zeros(ORDERINGS)
    for look, units in enumerate(single.comparisons[0].looks, 1):
        used[state.decision[:, 0] == 0] = units
        seen = shuffled[:, :units]
        evidence = Evidence.from_units(seen, seen, seen, np.ones(seen.shape, int), np.ones(ORDERINGS, bool))
        state = rule.step(state, look, [evidence])
    return float(used.mean())


def savings(folder: Path) -> None:
    """Each ordered pair is one of four candidates, and gets no alpha from the other three."""
    table = pl.read_csv(folder / "b_mmlu_pro.csv").pivot("model", index="item", values="score")
    scores = table.drop("item").to_numpy().T.astype(float)
    pairs = [
        second - first for first, second in permutations(scores, 2) if abs((second - first).mean()) <= 0.1
    ]
    print(f"MMLU-Pro: {len(pairs)} ordered pairs within 10 points, {ORDERINGS} orders each")
    for name, terms in SHAPES.items():
        family = family_of(scores.shape[1], 4, min_effect=0.05, disagreement=0.3, **terms)
        single, rng = with_looks(alone(family), family.max_units), np.random.default_rng(1)
        used, fixed = np.mean([mean_units(single, each, rng) for each in pairs]), fixed_units(family)
        print(
            f"{name:38} max {family.max_units:5,}  power {operating(single, 0.05)[0]:.3f}  "
            f"at twice the effect {operating(single, 0.1)[0]:.3f}  mean {used:5.0f} of {fixed:,} fixed: "
            f"{fixed / used:.2f}x" + ("" if terms else " (target 2.8x)")
        )


def figures_at_the_stop(family: ResolvedFamily, effects: Sequence[float]) -> str:
    rule, stops = FamilyRule(family), []

    def record(
        state: FamilyState, look: int, evidence: Sequence[Evidence | None], running: Any, runs: Any
    ) -> None:
        for index, known in enumerate(evidence):
            rows = np.flatnonzero(running[:, index] & (state.decision[:, index] != 0))
            if known and len(rows):
                part = Evidence(*(each.take(rows) for each in known[:3]), known.within_caps[rows])
                results = rule.results(FamilyState(*(field[rows] for field in state)), index, look, part)
                for run, each in zip(runs[rows], results, strict=True):
                    figures = (each.low, each.high, each.estimate, each.adjusted_estimate)
                    stops.append((run, index, *np.subtract(figures, effects[index])))

    populations = [planned(family, index, effect) for index, effect in enumerate(effects)]
    simulate(rule, populations, FIGURE_RUNS, np.random.default_rng(1), record)
    run, index, low, high, raw, adjusted = np.array(stops).T
    too_high, missed = (
        len(np.unique(run[wrong])) / FIGURE_RUNS for wrong in (low > 0, (low > 0) | (high < 0))
    )
    return (
        f"all intervals hold {1 - missed:.3f} (target {rule.blank(0).confidence:g}), "
        f"all lower ends {1 - too_high:.3f} (target {1 - family.alpha:g}); first candidate's bias "
        f"{raw[index == 0].mean():+.4f} raw, {adjusted[index == 0].mean():+.4f} adjusted"
    )


def figures() -> None:
    print(f"min_effect 0.05, {FIGURE_RUNS:,} runs a row")
    for effects in ([-0.001], [0.025], [0.05], [0.1], [-0.001] * 4, [0.05] * 4, [0.1, 0.1, 0.1, -0.001]):
        family = family_of(5000, len(effects), min_effect=0.05)
        print(f"true effects {effects}: {figures_at_the_stop(family, effects)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("savings").add_argument("data", type=Path)
    parts.add_parser("figures")
    arguments = parser.parse_args()
    if arguments.part == "savings":
        savings(arguments.data)
    else:
        figures()


if __name__ == "__main__":
    main()
