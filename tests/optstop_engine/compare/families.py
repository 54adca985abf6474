"""Plans and data for the tests of comparisons."""

import numpy as np
from scipy.stats import binomtest

from optstop_engine.compare import Evidence, FamilyRule
from optstop_engine.compare.evidence import Sample
from optstop_engine.decide import decide_all
from optstop_engine.design import Design, resolve
from optstop_engine.order import Order
from optstop_engine.outcome import describe
from optstop_engine.window import Status, Window
from plans import Items, validate_plan

GRADED = {"kind": "continuous", "min": 0, "max": 1}


def resolved(items=400, candidates=1, columns=None, plan=None, **family):
    """A resolved plan and its items. The baseline is `base`, and the candidates are c0, c1 and so on."""
    models = ["base"] * ("threshold" not in family) + [f"c{index}" for index in range(candidates)]
    written = validate_plan({"experiment": "test", "models": models, "family": family, **(plan or {})})
    table = Items.of({"item": [f"{item:06}" for item in range(items)], **(columns or {})})
    return resolve(written, table), table


def family_of(*args, **kwargs):
    return resolved(*args, **kwargs)[0].family


def window_of(design, scores, status=None, **more):
    """`scores` is (arm, item) or (arm, item, epoch, side), perhaps for each run, with arms in the design's order."""
    scores = np.asarray(scores, dtype=float).reshape(-1, *design.shape)
    status = np.full(scores.shape, Status.OK) if status is None else np.reshape(status, scores.shape)
    shown_first = np.indices(scores.shape).sum(axis=0) % 2 == 1
    return Window(design, status, scores, shown_first, **more)


def outcomes(plan_and_items, scores, status=None, runs=1, **more):
    """The comparisons' results in each of some random orders, through the whole engine."""
    design = Design(*plan_and_items)
    window, order = (
        window_of(design, scores, status, **more),
        Order.shuffled(design, runs, np.random.default_rng(0)),
    )
    return [each.comparisons for each in describe(design, order, decide_all(design, order, window), window)]


def decided(plan_and_items, scores, status=None, runs=1, **more):
    """Return each (run, comparison)'s decision code and units, which is quicker than describing them."""
    design = Design(*plan_and_items)
    order = Order.shuffled(design, runs, np.random.default_rng(0))
    state = decide_all(design, order, window_of(design, scores, status, **more))
    units = [
        np.take(each.looks, looks - 1)
        for each, looks in zip(design.comparisons, state.comparison_looks.T, strict=True)
    ]
    return state.family.decision, np.transpose(units)


def coins(rates, runs, items, seed=0):
    """Return (run, arm, item) scores, each right at its arm's rate."""
    return np.random.default_rng([1, seed]).random((runs, len(rates), items)) < np.array(rates)[:, None]


def at_most_alpha(errors):
    return binomtest(int(errors.sum()), errors.size, 0.05, "greater").pvalue > 0.001


def evidence_of(differences, within_caps=True):
    """From complete (run, unit) differences."""
    sizes, caps = np.ones(differences.shape, dtype=int), np.full(len(differences), within_caps)
    sample = Sample.of_units(differences, sizes)
    return Evidence(sample, sample, sample, caps)


def follow(family, differences):
    """Take every look at (comparison, run, unit) differences. Gives results by comparison and run."""
    rule, runs = FamilyRule(family), differences.shape[1]
    state, last = rule.start(runs), np.zeros((runs, len(differences)), dtype=int)
    looks = family.comparisons[0].looks
    for look, units in enumerate(looks, 1):
        last[state.decision == 0] = look
        state = rule.step(state, look, [evidence_of(each[:, :units]) for each in differences])
    results = np.empty((len(differences), runs), dtype=object)
    for index, each in enumerate(differences):
        for look in np.unique(last[:, index]).tolist():
            rows = np.flatnonzero(last[:, index] == look)
            part = state._make(field[rows] for field in state)
            found = rule.results(part, index, look, evidence_of(each[rows, : looks[look - 1]]))
            for row, result in zip(rows, found, strict=True):
                results[index, row] = result
    return results


def wins_and_losses(effects, runs, units, disagreement=0.3, seed=0):
    """(comparison, run, unit) differences with these true means."""
    rng = np.random.default_rng(seed)
    chances = ([(disagreement - e) / 2, 1 - disagreement, (disagreement + e) / 2] for e in effects)
    return np.array([rng.choice([-1.0, 0.0, 1.0], (runs, units), p=each) for each in chances])
