"""Scenarios are cut into seeded batches, so that no result depends on who ran which batch."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import numpy as np

from optstop_engine.compare.questions import question_of
from optstop_engine.compare.simulate import simulate
from plans.family import ResolvedFamily
from simulations.calibration.controls import Control, rule_under, selection_rule_under
from simulations.calibration.scenarios import Scenario
from simulations.calibration.selection import SelectionScenario

Progress = Callable[[int, int], None]
Job = TypeVar("Job")
Answer = TypeVar("Answer")

_BATCH_RUNS = 50_000
_BATCH_COMPARISONS = 1_500_000
"""A batch holds this many runs times comparisons, which bounds a worker's memory at about 300 MB."""
_IN_FLIGHT = 512


class Batch(NamedTuple):
    family: ResolvedFamily
    scenario: Scenario | SelectionScenario
    control: Control | None
    runs: int
    seed: tuple[int, int, int]
    """This holds the design's seed, the scenario's place and the batch's first run."""


class Tally(NamedTuple):
    """Each field counts runs."""

    wrong: int
    """A false claim was shown."""
    wrongly_opposed: int
    """The opposite of a true claim was shown."""
    shown: int
    """The scenario's first comparison went to the candidate."""


def run_batch(batch: Batch) -> Tally:
    if isinstance(batch.scenario, SelectionScenario):
        selector = selection_rule_under(batch.family, batch.control)
        wrong, shown = batch.scenario.run(selector, batch.runs, np.random.default_rng(batch.seed))
        return Tally(wrong, 0, shown)
    rule = rule_under(_taking_part(batch.family, batch.scenario), batch.control)
    populations = list(batch.scenario.populations.values())
    ran = simulate(rule, populations, batch.runs, np.random.default_rng(batch.seed))
    errors = (each(rule, populations).any(axis=1) for each in (ran.wrong, ran.wrongly_opposed))
    return Tally(*(int(each.sum()) for each in (*errors, ran.state.statistic[:, 0] > 0)))


def _taking_part(family: ResolvedFamily, scenario: Scenario) -> ResolvedFamily:
    """Narrow the family to a scenario's comparisons. A guardrail on its own is tested as a main claim is."""
    comparisons = tuple(family.comparisons[index] for index in scenario.populations)
    if len(comparisons) == 1:
        family = question_of(family, *scenario.populations).family
        comparisons = (comparisons[0].model_copy(update={"guardrail": None}),)
    places = {index: place for place, index in enumerate(scenario.populations)}
    comparisons = tuple(
        each.model_copy(update={"guardrail": rail.model_copy(update={"guards": places[rail.guards]})})
        if (rail := each.guardrail)
        else each
        for each in comparisons
    )
    update: dict[str, object] = {
        "comparisons": comparisons,
        "design_alpha": family.design_alpha * scenario.share,
    }
    if not scenario.obey_futility:
        update["boundaries"] = tuple(each.model_copy(update={"futility": ()}) for each in family.boundaries)
    return family.model_copy(update=update)


def tally(
    family: ResolvedFamily,
    scenarios: Sequence[Scenario | SelectionScenario],
    runs: int,
    seed: int,
    control: Control | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> list[Tally]:
    """Run each scenario `runs` times."""
    batches = [
        Batch(family, scenario, control, min(size, runs - first), (seed, place, first))
        for place, scenario in enumerate(scenarios)
        for size in [min(_BATCH_RUNS, _BATCH_COMPARISONS // scenario.width)]
        for first in range(0, runs, size)
    ]
    totals = np.zeros((len(scenarios), len(Tally._fields)), dtype=np.int64)
    done = 0
    for batch, found in zip(batches, in_order(run_batch, batches, executor), strict=True):
        totals[batch.seed[1]] += found
        done += batch.runs
        if progress:
            progress(done, runs * len(scenarios))
    return [Tally(*each) for each in totals.tolist()]


def in_order(
    work: Callable[[Job], Answer], jobs: Sequence[Job], executor: Executor | None
) -> Iterator[Answer]:
    """Yield each job's answer. By default there is a thread for each core: NumPy releases the interpreter's lock,
    and threads, unlike processes, are safe in a script without a main guard and inside a server.
    """
    with nullcontext(executor) if executor else ThreadPoolExecutor(cores()) as pool:
        pending: deque[Future[Answer]] = deque()
        try:
            for job in jobs:
                pending.append(pool.submit(work, job))
                if len(pending) >= _IN_FLIGHT:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
