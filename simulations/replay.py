"""A replay runs the production rule on finished data, over many orderings."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy

import numpy as np
from pydantic import BaseModel

from optstop_engine.arrays import Flags, Floats, Ints
from optstop_engine.compare import ComparisonResult
from optstop_engine.decide import decide_all
from optstop_engine.design import Design
from optstop_engine.order import Order
from optstop_engine.outcome import Result, describe
from optstop_engine.precision import GroupResult
from optstop_engine.procedures.limits import full_figure
from optstop_engine.schedule import depth, trials_within
from optstop_engine.selection.spread import SelectionSpread, selection_spread
from optstop_engine.window import Window
from plans import BadInput
from plans.tabular import Tabular

MAX_ORDERINGS = 100_000
MAX_FIGURES = 2_000_000
_BATCH_TRIALS = 8_000_000
_ROUNDING = 1e-9

Windows = Callable[[Sequence[bytes]], Window]
"""The data under each nonce, which sets the order of an item's epochs and a verdict's display order."""


class Spread(BaseModel):
    """A summary of one group or comparison over the orderings."""

    decisions: dict[str, float]
    """The share of orderings that ended in each decision."""
    full: float
    """The full run gives this figure."""
    mean_estimate: float
    mean_error: float
    """The estimate is this far from `full` on average."""
    coverage: float
    """The share of the intervals that hold `full`."""


class GroupSpread(Spread):
    key: dict[str, str]
    mean_trials: float


class ComparisonSpread(Spread):
    baseline: str | None
    candidate: str
    task: str | None
    guardrail: str | None = None
    conclusions: dict[str, float] = {}
    """The share of orderings that came to each conclusion."""
    mean_units: float


class Replay(BaseModel, Tabular):
    experiment: str
    formal: bool = False
    label: str = "EXPLORATORY"
    seed: int
    alpha: float | None = None
    power: float | None = None
    planned_trials: int
    mean_trials: float
    saved: float
    """On average this share of the trials that the plan could have used was not needed."""
    mean_trials_reused: float = 0.0
    """So many of `mean_trials` were pinned results, which cost nothing."""
    mean_trials_plain: float | None = None
    """Where scores were known in advance, the same orderings take this many trials without their help."""
    groups: list[GroupSpread]
    comparisons: list[ComparisonSpread]
    selection: SelectionSpread | None = None
    runs: list[Result]


def nonce(seed: int, ordering: int) -> bytes:
    return hashlib.sha256(f"replay\0{seed}\0{ordering}".encode()).digest()


def replay(
    design: Design,
    windows: Windows,
    orderings: int,
    seed: int,
    progress: Callable[[int, int], None] | None = None,
) -> Replay:
    most = min(MAX_ORDERINGS, MAX_FIGURES // (len(design.groups) + len(design.comparisons)))
    if not 1 <= orderings <= most:
        raise BadInput(f"This plan can be replayed in 1 to {most:,} orderings, not {orderings:,}.")
    runs: list[Result] = []
    full_groups, full_effects, plain_trials = [], [], list[int]()
    batch = max(1, _BATCH_TRIALS // design.size)
    for start in range(0, orderings, batch):
        nonces = [nonce(seed, ordering) for ordering in range(start, min(start + batch, orderings))]
        order, window = Order.registered(design, nonces), windows(nonces)
        state = decide_all(design, order, window)
        reused = _reused(window, depth(design, order, state, window.status))
        plain_trials += _plain_trials(design, order, window)
        runs += (
            Result(
                **dict(outcome),
                experiment=design.plan.experiment,
                state="SEALED",
                formal=False,
                provenance="imported",
                trials_reused=count,
            )
            for outcome, count in zip(describe(design, order, state, window), reused, strict=True)
        )
        full_groups.append(
            [_full_score(window, index, order.runs, runs[0]) for index in range(len(design.groups))]
        )
        full_effects.append(
            [
                np.broadcast_to(full_figure(window, index), order.runs)
                for index in range(len(design.comparisons))
            ]
        )
        if progress:
            progress(len(runs), orderings)
    mean_trials = float(np.mean([run.trials for run in runs]))
    planned_trials = float(np.mean([run.planned_trials for run in runs]))
    family, selections = design.plan.family, [run.selection for run in runs if run.selection]
    won = sum(each.promotable for run in runs for each in run.comparisons)
    return Replay(
        experiment=design.plan.experiment,
        seed=seed,
        alpha=family and family.alpha,
        power=family and family.power,
        planned_trials=round(planned_trials),
        mean_trials=mean_trials,
        saved=1 - mean_trials / planned_trials,
        mean_trials_reused=np.mean([run.trials_reused for run in runs]),
        mean_trials_plain=np.mean(plain_trials) if plain_trials else None,
        groups=[
            GroupSpread(
                **dict(_spread(each, full)),
                key=each[0].key,
                mean_trials=np.mean([one.trials for one in each]),
            )
            for each, full in zip(
                zip(*(run.groups for run in runs), strict=True), np.hstack(full_groups), strict=True
            )
        ],
        comparisons=[
            ComparisonSpread(
                **dict(_spread(each, full)),
                **each[0].model_dump(include={"baseline", "candidate", "task", "guardrail"}),
                conclusions=_shares([one.conclusion for one in each]),
                mean_units=np.mean([one.units for one in each]),
            )
            for each, full in zip(
                zip(*(run.comparisons for run in runs), strict=True), np.hstack(full_effects), strict=True
            )
        ]
        if not selections
        else [],
        selection=selection_spread(family, selections, won, np.hstack(full_effects))
        if family and selections
        else None,
        runs=runs,
    )


def _reused(window: Window, used: Ints) -> list[int]:
    """Count each run's trials that were on file, from the epochs that it used: (run, arm, item)."""
    counts = np.zeros(len(used), dtype=int)
    for arm, scores in window.on_file.scores.items():
        counts += (trials_within(window.design, used[:, arm])[..., 0] & ~np.isnan(scores)).sum(axis=(1, 2))
    return [*counts.tolist()]


def _plain_trials(own: Design, order: Order, window: Window) -> list[int]:
    """Count each run's trials as if no score were known in advance. Return none if none is."""
    if own.family is None or not any(each.known for each in own.family.family.comparisons):
        return []
    plain, plan = copy(window), own.plan.model_copy(update={"family": own.family.plain_family})
    design = plain.design = Design(plan, own.items, own.proxies)
    used = depth(design, order, decide_all(design, order, plain), window.status)
    return [*(used.sum(axis=(1, 2), dtype=int) * design.sides).tolist()]


def used_trials(design: Design, windows: Windows, seed: int) -> Flags:
    """Flag the trials that the first ordering uses, flat."""
    nonces = [nonce(seed, 0)]
    order, window = Order.registered(design, nonces), windows(nonces)
    return trials_within(
        design, depth(design, order, decide_all(design, order, window), window.status)
    ).ravel()


def _full_score(window: Window, index: int, runs: int, example: Result) -> Floats:
    low, high = window.design.bounds[window.design.groups[index].rows[0]]
    scores = window.group_scores(index, np.arange(runs)).scored
    scores = scores.reshape(len(scores), -1) * (high - low)
    if example.groups[index].quantity == "mode":
        known = [row[~np.isnan(row)].round().astype(int) for row in scores]
        return np.broadcast_to([low + np.bincount(row, minlength=1).argmax() for row in known], runs)
    return np.broadcast_to(low + _mean(scores), runs)


def _mean(values: Floats) -> Floats:
    """Average the last axis over what is known. With nothing known the mean is NaN."""
    counts = (~np.isnan(values)).sum(axis=-1)
    return np.asarray(np.nansum(values, axis=-1) / np.where(counts > 0, counts, np.nan))


def _spread(results: Sequence[GroupResult] | Sequence[ComparisonResult], full: Floats) -> Spread:
    estimate, low, high = np.array([(each.estimate, each.low, each.high) for each in results], dtype=float).T
    return Spread(
        decisions=_shares([each.decision for each in results]),
        full=full.mean(),
        mean_estimate=float(_mean(estimate)),
        mean_error=float(_mean(np.abs(estimate - full))),
        coverage=np.mean((low - _ROUNDING <= full) & ~(full > high + _ROUNDING)),
    )


def _shares(names: Sequence[str]) -> dict[str, float]:
    return {name: count / len(names) for name, count in Counter(names).most_common()}
