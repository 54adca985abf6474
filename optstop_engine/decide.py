"""The joint rule takes one look at a batch of runs. Live looks, replay, simulation and the verifier all call it."""

import numpy as np

from optstop_engine.arrays import put, take
from optstop_engine.design import Design
from optstop_engine.order import Order
from optstop_engine.state import State
from optstop_engine.window import Window


def decide(design: Design, order: Order, state: State, window: Window) -> State:
    """Apply the boundaries to open comparisons and the precision rule to open groups.

    Neither reads the other's verdict, so precision never names a winner and never ends a comparison.
    """
    look = state.look + 1
    open_groups, open_comparisons = state.open_groups, state.open_comparisons
    groups = list(state.groups)
    for index in np.flatnonzero(open_groups.any(axis=0)).tolist():
        runs = np.flatnonzero(open_groups[:, index])
        stepped = design.groups[index].rule.step(
            order.group_ranks[index][runs], take(groups[index], runs), look, window.group_scores(index, runs)
        )
        groups[index] = put(groups[index], runs, stepped)
    family = state.family
    if design.rule is not None and family is not None and open_comparisons.any():
        runs = np.flatnonzero(open_comparisons.any(axis=1))
        evidence = [
            window.evidence(index, order.unit_sequences[index][runs], look, runs) if due else None
            for index, due in enumerate(map(np.any, open_comparisons.T))
        ]
        family = put(family, runs, design.rule.step(take(family, runs), look, evidence))
    return State(
        look,
        tuple(groups),
        family,
        state.group_looks + open_groups,
        state.comparison_looks + open_comparisons,
    )


def decide_all(design: Design, order: Order, window: Window) -> State:
    """Take every look, on a window that holds all the data."""
    state = State.start(design, order.runs)
    while not state.finished.all():
        state = decide(design, order, state, window)
    return state
