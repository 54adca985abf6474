"""Measure what sequential comparisons find and save on real results, and how well their figures hold.

python -m benchmarks.comparisons savings|close|gaps|epochs DATA_FOLDER
python -m benchmarks.comparisons nulls|figures
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from optstop_engine.arrays import Floats, Ints, take
from optstop_engine.compare import Evidence, FamilyRule, FamilyState
from optstop_engine.compare.power import alone, operating
from optstop_engine.compare.simulate import simulate
from optstop_engine.compare.sizes import fixed_units
from optstop_engine.compare.tables import with_looks
from optstop_engine.decide import decide_all
from optstop_engine.decision import Decision
from optstop_engine.design import Design, resolve
from optstop_engine.order import Order
from optstop_engine.window import Status, Window
from plans import Items, ResolvedPlan, validate_plan
from plans.family import ResolvedFamily

ORDERINGS = 500
GAP_RUNS = 2000
FIGURE_RUNS = 20_000
NULL_RUNS = 10_000
GRADED = {"kind": "continuous", "min": 0, "max": 1}
SHAPES: dict[str, dict[str, Any]] = {
    "default": {},
    "20 looks": {"looks": 20},
    "power spending, exponents 1 and 0.7": {
        "spending": {"parameter": 1},
        "futility_spending": {"parameter": 0.7},
    },
    "e-process": {"method": "e_process"},
    "3 O'Brien-Fleming looks, no futility": {"looks": 3, "spending": "obrien-fleming", "futility": False},
}


def plan_of(
    units: int, candidates: int, score: Any = "binary", passes: int = 1, **family: Any
) -> tuple[ResolvedPlan, Items]:
    models = ["base"] * ("threshold" not in family) + [f"c{index}" for index in range(candidates)]
    fields = {"experiment": "benchmark", "models": models, "score": score, "epochs": passes, "family": family}
    items = Items.of({"item": range(units)})
    return resolve(validate_plan(fields), items), items


def family_of(units: int, candidates: int, score: Any = "binary", **family: Any) -> ResolvedFamily:
    resolved = plan_of(units, candidates, score, **family)[0].family
    assert resolved is not None
    return resolved


def decisions(design: Design, scores: Floats, runs: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the first comparison's decision and units in random orders of (run or 1, arm, item, epoch) scores."""
    scores = scores.reshape(-1, *design.shape).astype(float)
    window = Window(design, np.broadcast_to(np.int8(Status.OK), scores.shape), scores)
    state = decide_all(design, Order.shuffled(design, runs, rng), window)
    assert state.family is not None
    return state.family.decision[:, 0], np.take(design.comparisons[0].looks, state.comparison_looks[:, 0] - 1)


def score_matrix(folder: Path, name: str) -> Floats:
    """Return a file's scores as (model, item)."""
    table = pl.read_csv(folder / name)
    if "model" in table.columns:
        table = table.pivot("model", index="item", values="score")
    return table.drop("item").to_numpy().T.astype(float)


def close_pairs(folder: Path) -> list[Floats]:
    """Return the ordered pairs of MMLU-Pro models that lie within 10 points, each as (model, item)."""
    scores = score_matrix(folder, "b_mmlu_pro.csv")
    return [np.array(pair) for pair in permutations(scores, 2) if abs((pair[1] - pair[0]).mean()) <= 0.1]


def one_of_four(units: int, **terms: Any) -> tuple[ResolvedFamily, Design]:
    """Return a family of four candidates, and the design of one that gets no alpha from the other three."""
    family = family_of(units, 4, min_effect=0.05, disagreement=0.3, **terms)
    single, (plan, items) = with_looks(alone(family), family.max_units), plan_of(units, 1, looks=1)
    named = single.comparisons[0].model_copy(update={"baseline": "base", "candidate": "c0", "task": None})
    single = single.model_copy(update={"comparisons": (named,)})
    return family, Design(plan.model_copy(update={"family": single}), items)


def savings(folder: Path) -> None:
    pairs = close_pairs(folder)
    print(f"MMLU-Pro: {len(pairs)} ordered pairs within 10 points, {ORDERINGS} orders each")
    for name, terms in SHAPES.items():
        (family, design), rng = one_of_four(pairs[0].shape[1], **terms), np.random.default_rng(1)
        single = with_looks(alone(family), family.max_units)
        used = np.mean([decisions(design, pair, ORDERINGS, rng)[1].mean() for pair in pairs])
        disagreements = (float(np.mean(pair[0] != pair[1])) for pair in pairs)
        knowing = np.mean(
            [fixed_units(family.model_copy(update={"disagreement": each})) for each in disagreements]
        )
        print(
            f"{name:38} max {family.max_units:5,}  power {operating(single, 0.05)[0]:.3f}  "
            f"at twice the effect {operating(single, 0.1)[0]:.3f}  mean {used:4.0f}: "
            f"{fixed_units(family) / used:.2f}x fewer than {fixed_units(family):,} fixed, and "
            f"{knowing / used:.2f}x fewer than {knowing:,.0f} fixed for each pair's true disagreement"
        )


def close(folder: Path) -> None:
    """Count the orders in which a plan with no min_effect shows a small but real gain."""
    rng, fixes = np.random.default_rng(1), np.ones((2, 500))
    fixes[0, :12] = 0
    shown = decisions(Design(*plan_of(500, 1)), fixes, 2000, rng)[0] == Decision.STOP_EFFICACY
    print(f"12 fixes and no breaks in 500 items: shown in {shown.mean():.1%} of orders")
    for name in ("b_mmlu_pro.csv", "g_helm_gsm.csv", "g_helm_legalbench.csv"):
        scores = score_matrix(folder, name)
        pairs = [np.array(pair) for pair in permutations(scores, 2) if 2.6 <= _z(pair[1] - pair[0]) <= 3.2]
        for estimand in ("population", "full_run") if pairs else ():
            design = Design(*plan_of(scores.shape[1], 1, estimand=estimand))
            ended, units = np.mean([_shown_and_units(design, pair, rng) for pair in pairs], axis=0)
            print(
                f"{name}, {len(pairs)} pairs with z of 2.6 to 3.2, {estimand}: shown {ended:.1%}, on {units:.0f} units"
            )


def gaps(folder: Path) -> None:
    """Set a plan with no min_effect beside even looks that spend late, and beside Wald's limit.

    Wald's limit is the fewest units on which any test that knew a pair's gap could find it 95% of the time.
    """
    designs: dict[str, dict[str, Any]] = {"default": {}, "late": {"looks": 20, "spending": {"parameter": 2}}}
    for name in ("g_helm_gsm.csv", "g_helm_legalbench.csv", "b_mmlu_pro.csv"):
        scores = score_matrix(folder, name)
        count, places = scores.shape[1], np.array([*permutations(range(len(scores)), 2)])
        z = np.array([_z(scores[second] - scores[first]) for first, second in places])
        near = np.abs(np.diff(scores.mean(axis=1)[places])[:, 0]) <= 0.1
        wald = np.mean(2 * 0.9 * np.log(19) * count / z[z >= 2.6] ** 2)
        kinds = {
            "z of 2.6 or more": z >= 2.6,
            "z of 2.6 to 3.2": (z >= 2.6) & (z <= 3.2),
            "within 10 points": near,
            "within 10 points, z under -3.2": near & (z <= -3.2),
        }
        print(f"{name}: Wald's limit for z of 2.6 or more is {wald:.0f} units")
        for label, terms in designs.items():
            design, rng = Design(*plan_of(count, 1, **terms)), np.random.default_rng(1)
            for kind, chosen in ((kind, each) for kind, each in kinds.items() if each.any()):
                pairs = np.resize(rng.permutation(places[chosen]), (GAP_RUNS, 2))
                ended, units = decisions(design, scores[pairs], GAP_RUNS, rng)
                shown, worse = (
                    np.mean(ended == Decision.STOP_EFFICACY),
                    np.mean(ended == Decision.STOP_OPPOSITE),
                )
                print(
                    f"  {label:8} {kind:31} {units.mean():5.0f} units; shown {shown:.1%}, worse {worse:.1%}"
                )


def _z(differences: Floats) -> float:
    return float(differences.mean() / max(differences.std(), 1e-9) * len(differences) ** 0.5)


def _shown_and_units(design: Design, pair: Floats, rng: np.random.Generator) -> tuple[float, float]:
    ended, units = decisions(design, pair, 100, rng)
    return float(np.mean(ended == Decision.STOP_EFFICACY)), float(units.mean())


def epochs(folder: Path) -> None:
    """Each run draws its items from CRUXEval's, and then ten epochs at each model's rate on each item."""
    table = pl.read_csv(folder / "a_cruxeval_input.csv")
    rates = (
        table.pivot("model", index="item", values="score", aggregate_function="mean")
        .drop("item")
        .to_numpy()
        .T
    )
    rng, runs = np.random.default_rng(1), 2000
    for count, gap in ((200, 0.048), (30, 0.11)):
        pair = min(
            map(np.array, permutations(rates, 2)), key=lambda each: abs((each[1] - each[0]).mean() - gap)
        )
        drawn = pair[
            :, rng.permuted(np.tile(np.arange(pair.shape[1]), (runs, 1)), axis=1)[:, :count]
        ].swapaxes(0, 1)
        scores = rng.random((*drawn.shape, 10)) < drawn[..., None]
        at_gap = np.abs((drawn[:, 1] - drawn[:, 0]).mean(axis=1) - gap) < gap / 10
        for estimand in ("population", "benchmark"):
            ended, units = decisions(
                Design(*plan_of(count, 1, passes=10, estimand=estimand)), 1.0 * scores, runs, rng
            )
            shown = ended == Decision.STOP_EFFICACY
            print(
                f"{count} items x 10 epochs, gap {(pair[1] - pair[0]).mean():.3f}, {estimand}: "
                f"power {shown.mean():.3f}, "
                f"and {shown[at_gap].mean():.3f} where the drawn items have that gap; {units.mean():.0f} units"
            )


Draw = Callable[[np.random.Generator, tuple[int, ...]], Floats]


def _null_differences() -> Iterator[tuple[str, Any, Draw]]:
    """None of these is among the gate's scenarios."""
    for share in (0.01, 0.03, 0.12, 0.55, 0.9, 1.0):
        yield (
            f"{share:.0%} disagree",
            "binary",
            lambda rng, size, p=share: rng.choice(  # type: ignore[misc]
                [-1.0, 0.0, 1.0], size, p=[p / 2, 1 - p, p / 2]
            ),
        )
    yield "1% total losses", GRADED, lambda rng, size: np.where(rng.random(size) < 0.01, -1, 1 / 99)
    yield "30% losses of 0.7", GRADED, lambda rng, size: np.where(rng.random(size) < 0.3, -0.7, 0.3)
    yield "a long lower tail", GRADED, lambda rng, size: 0.1 - rng.beta(0.3, 2.7, size)


def nulls() -> None:
    """A full run's list is centred so that its mean is zero. Half of a benchmark's items lean each way."""
    designs: dict[str, dict[str, Any]] = {
        "default": {"units": 400},
        "min_effect": {"units": 1000, "min_effect": 0.1},
        "full_run": {"units": 400, "estimand": "full_run"},
        "benchmark": {"units": 60, "passes": 6, "estimand": "benchmark"},
    }
    print(f"False winners in {NULL_RUNS:,} runs at alpha 0.05, futility off:", ", ".join(designs))
    for name, score, draw in _null_differences():
        rates, rng = [], np.random.default_rng(1)
        for terms in designs.values():
            design = Design(*plan_of(candidates=1, score=score, futility=False, **terms))
            shown = [_false_winners(design, draw, rng) for _ in range(NULL_RUNS // 2000)]
            rates.append(f"{np.mean(shown):.4f}")
        print(f"{name:20}", *rates, flush=True)


def _false_winners(design: Design, draw: Draw, rng: np.random.Generator, runs: int = 2000) -> float:
    assert design.plan.family is not None
    differences, estimand = draw(rng, (runs, *design.shape[1:3])), design.plan.family.estimand
    if estimand == "full_run" and design.plan.score.kind == "binary":
        differences[:, 200:] = -differences[:, :200]
    elif estimand == "full_run":
        differences = (differences - differences.mean(axis=1, keepdims=True)) / 2
    elif estimand == "benchmark":
        differences[:, :10], differences[:, 10:20] = 1, -1
    scores = np.stack([np.maximum(-differences, 0), np.maximum(differences, 0)], axis=1)
    return float(np.mean(decisions(design, scores, runs, rng)[0] == Decision.STOP_EFFICACY))


def figures_at_the_stop(family: ResolvedFamily, effects: Sequence[float]) -> str:
    rule, stops = FamilyRule(family), []

    def record(
        state: FamilyState, look: int, evidence: Sequence[Evidence | None], running: Any, runs: Any
    ) -> None:
        for index, known in enumerate(evidence):
            rows = np.flatnonzero(running[:, index] & (state.decision[:, index] != 0))
            if known and len(rows):
                observed = known.observed.take(rows)
                part = Evidence(observed, observed, observed, known.within_caps[rows])
                for run, each in zip(
                    runs[rows], rule.results(take(state, rows), index, look, part), strict=True
                ):
                    figures = (each.low, each.high, each.estimate, each.adjusted_estimate)
                    stops.append((run, index, *np.subtract(figures, effects[index])))

    populations = [question.planned(effect) for question, effect in zip(rule.questions, effects, strict=True)]
    simulate(rule, populations, FIGURE_RUNS, np.random.default_rng(1), record)
    run, index, low, high, raw, adjusted = np.array(stops).T
    too_high, missed = (
        len(np.unique(run[wrong])) / FIGURE_RUNS for wrong in (low > 0, (low > 0) | (high < 0))
    )
    return (
        f"all {rule.blank(0).confidence:.0%} intervals hold {1 - missed:.3f}, all lower ends {1 - too_high:.3f}; "
        f"first candidate's bias {raw[index == 0].mean():+.4f} raw, {adjusted[index == 0].mean():+.4f} adjusted"
    )


def figures() -> None:
    print(f"min_effect 0.05, {FIGURE_RUNS:,} runs a row")
    for effects in ([-0.001], [0.025], [0.05], [0.1], [0.1, 0.1, 0.1, -0.001]):
        family = family_of(5000, len(effects), min_effect=0.05)
        print(f"true effects {effects}: {figures_at_the_stop(family, effects)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    on_data, simulated = (
        {"savings": savings, "close": close, "gaps": gaps, "epochs": epochs},
        {"nulls": nulls, "figures": figures},
    )
    for name in on_data:
        parts.add_parser(name).add_argument("data", type=Path)
    for name in simulated:
        parts.add_parser(name)
    arguments = parser.parse_args()
    if arguments.part in on_data:
        on_data[arguments.part](arguments.data)
    else:
        simulated[arguments.part]()


if __name__ == "__main__":
    main()
