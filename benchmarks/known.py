"""Measure what known scores save on real results, side by side with the plain estimator on the same orders.

python -m benchmarks.known mmlu|helm|bad|best DATA_FOLDER
python -m benchmarks.known registration
"""

import argparse
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from benchmarks.best import registration_seconds
from benchmarks.comparisons import score_matrix
from optstop_engine.arrays import Floats
from optstop_engine.compare.sizes import fixed_units
from optstop_engine.decide import decide_all
from optstop_engine.decision import Decision
from optstop_engine.design import Design, resolve
from optstop_engine.on_file import OnFile
from optstop_engine.order import Order
from optstop_engine.state import State
from optstop_engine.window import Status, Window
from plans import Items, ResolvedPlan, validate_plan

ORDERINGS, MMLU_ORDERINGS = 60, 300
HELM_PAIRS = 40
HELM = ("g_helm_gsm.csv", "g_helm_legalbench.csv")
PINNED = {"results_digest": "sha256:" + "0" * 64}


class Pair(NamedTuple):
    scores: Floats
    """The baseline's and the candidate's: (2, item)."""
    history: Floats
    """The other models' mean on each item."""


def pairs_of(scores: Floats, most: int | None = None) -> Iterator[Pair]:
    """Yield the ordered pairs within 10 points, or `most` of them spread evenly over that list."""
    means = scores.mean(axis=1)
    close = [[*two] for two in permutations(range(len(scores)), 2) if np.ptp(means[[*two]]) <= 0.1]
    for two in close[:: max(1, len(close) // most)][:most] if most else close:
        yield Pair(scores[two], np.delete(scores, two, axis=0).mean(axis=0))


def items_of(count: int, prior: Floats | None = None) -> Items:
    return Items.of(
        {"item": [f"{row:06}" for row in range(count)]} | ({} if prior is None else {"prior_score": prior})
    )


def plan_of(items: Items, pinned: bool, candidates: int = 1, **family: Any) -> ResolvedPlan:
    models = {"base": PINNED if pinned else {}}
    models |= {f"c{index}": {} for index in range(candidates)}
    return resolve(validate_plan({"experiment": "benchmark", "models": models, "family": family}), items)


def _played(design: Design, scores: Floats, seed: int, orderings: int) -> State:
    """Play (model, item) scores in random orders, with the first model's on file."""
    scores = scores.reshape(1, *design.shape)
    status, on_file = np.broadcast_to(np.int8(Status.OK), scores.shape), OnFile({0: scores[:, 0, :, :, 0]})
    order = Order.shuffled(design, orderings, np.random.default_rng(seed))
    return decide_all(design, order, Window(design, status, scores, on_file=on_file))


def played(
    plan: ResolvedPlan, pair: Pair, prior: Floats | None, seed: int, orderings: int
) -> tuple[float, float]:
    """Return the mean units, and the share of orders that the candidate won."""
    design = Design(plan, items_of(pair.scores.shape[1], prior))
    state = _played(design, pair.scores, seed, orderings)
    assert state.family is not None
    units = np.take(design.comparisons[0].looks, state.comparison_looks[:, 0] - 1)
    return float(units.mean()), float(np.mean(state.family.decision[:, 0] == Decision.STOP_EFFICACY))


def side_by_side(
    pairs: list[Pair], ways: dict[str, tuple[bool, Any]], orderings: int = ORDERINGS, **family: Any
) -> dict[str, float]:
    """Print and return the mean units of each way: whether the baseline is pinned, and what makes `prior_score`."""
    count, used = pairs[0].scores.shape[1], {}
    gaps = np.array([np.diff(pair.scores.mean(axis=1))[0] for pair in pairs])
    for name, (pinned, prior_of) in ({"plain": (False, None)} | ways).items():
        priors = [prior_of and prior_of(pair) for pair in pairs]
        plan = plan_of(items_of(count, priors[0]), pinned, **family)
        units, won = np.transpose(
            [
                played(plan, *each, seed, orderings)
                for seed, each in enumerate(zip(pairs, priors, strict=True))
            ]
        )
        used[name] = units.mean()
        print(
            f"  {name:22} {used[name]:6.0f} units, {used['plain'] / used[name]:.3f}x fewer; wins "
            f"{won[gaps >= 0.05].mean():.3f} of the gaps from 5 points, "
            f"and {won[gaps <= 0].mean():.4f} of those up to 0",
            flush=True,
        )
    return used


_GOOD = {"baseline": (True, None), "baseline and history": (True, lambda pair: pair.history)}
_WEEKLY: dict[str, Any] = {"min_effect": 0.05, "disagreement": 0.3}


def mmlu(folder: Path) -> None:
    """A run with its baseline on file pays for one trial a unit, and a fixed-size test of both models for two."""
    pairs = list(pairs_of(score_matrix(folder, "b_mmlu_pro.csv")))
    print(f"MMLU-Pro: {len(pairs)} ordered pairs within 10 points, {MMLU_ORDERINGS} orders each")
    used = side_by_side(pairs, _GOOD, MMLU_ORDERINGS, **_WEEKLY)
    family = plan_of(items_of(pairs[0].scores.shape[1]), False, **_WEEKLY).family
    assert family is not None
    ratios = ", ".join(f"{name} {2 * fixed_units(family) / units:.2f}" for name, units in used.items())
    print(f"Times fewer trials than the fixed-size test's {2 * fixed_units(family):,}: {ratios}")


def helm(folder: Path) -> None:
    family: dict[str, Any]
    for name in HELM:
        pairs = list(pairs_of(score_matrix(folder, name), HELM_PAIRS))
        for family in ({"min_effect": 0.05}, {"min_effect": 0.05, "estimand": "full_run"}):
            print(f"{name}, {len(pairs)} pairs, {ORDERINGS} orders each, {family}")
            side_by_side(pairs, {"baseline and history": _GOOD["baseline and history"]}, **family)


def bad(folder: Path) -> None:
    rng = np.random.default_rng(1)
    ways = {
        "useless": (False, lambda pair: rng.random(len(pair.history))),
        "reversed": (False, lambda pair: 1 - pair.history),
    }
    for name, family in (("b_mmlu_pro.csv", _WEEKLY), *((each, {"min_effect": 0.05}) for each in HELM)):
        print(name)
        side_by_side(list(pairs_of(score_matrix(folder, name), HELM_PAIRS)), ways, **family)


def best(folder: Path) -> None:
    """The best of a file's last 8 models is sought. The strongest is the baseline, and the rest give the history."""
    for name in HELM:
        scores = score_matrix(folder, name)
        ranked, history = scores[-8:][np.argsort(-scores[-8:].mean(axis=1))], scores[:-8].mean(axis=0)
        for estimand in ("population", "full_run"):
            paid = []
            for pinned, prior in ((False, None), (True, history)):
                items = items_of(len(history), prior)
                terms = {"question": "best", "margin": 0.02, "baseline": "base", "estimand": estimand}
                design = Design(plan_of(items, pinned, 7, **terms), items)
                looks = _played(design, ranked, 0, MMLU_ORDERINGS).comparison_looks[:, 1:]
                paid.append(np.take(design.comparisons[0].looks, looks - 1).sum(axis=1).mean())
            print(f"{name}, {estimand}: {paid[1]:,.0f} trials of candidates, {paid[0] / paid[1]:.2f}x fewer")


def registration() -> None:
    """Time `lookseal register` in a new process, with and without a `prior_score`."""
    for count, models, family in (
        (12_000, 5, _WEEKLY),
        (5000, 2, {"min_effect": 0.05}),
        (1000, 2, {}),
        (1000, 2, {"estimand": "full_run"}),
        (1000, 10, {"question": "best", "margin": 0.03}),
    ):
        plain, known = (
            registration_seconds(models, family, items=pl.DataFrame(items_of(count, prior).columns))
            for prior in (None, np.arange(count) % 10 / 10)
        )
        print(
            f"{count:,} items, {models} models, {family}: {plain:.1f} s plain, {known:.1f} s with known scores, "
            f"{known / plain:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts, on_data = (
        parser.add_subparsers(dest="part", required=True),
        {"mmlu": mmlu, "helm": helm, "bad": bad, "best": best},
    )
    for name in on_data:
        parts.add_parser(name).add_argument("data", type=Path)
    parts.add_parser("registration")
    arguments = parser.parse_args()
    if arguments.part in on_data:
        on_data[arguments.part](arguments.data)
    else:
        registration()


if __name__ == "__main__":
    main()
