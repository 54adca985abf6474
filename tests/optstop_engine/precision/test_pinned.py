"""A sealed look is recomputed for years, so every version of the precision method keeps its figures.

A failure here means that a formula or a constant changed. Give the change a new version in plans/methods.py, then
run this file as a script, which adds that version's figures and leaves the others alone.
"""

import json
from dataclasses import astuple
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtri

from optstop_engine import precision
from optstop_engine.precision import GroupRule, GroupScores
from optstop_engine.precision.spread import SpreadGrid
from plans import Score
from plans.methods import VERSIONS
from tests.optstop_engine.precision.cases import ESTIMANDS, RUBRIC, UNIT, design_of

PINNED = Path(__file__).with_name("pinned.json")
FIVE = Score(kind="ordinal", min=0, max=4)


def uniforms(count, salt):
    """NumPy does not promise to keep a random stream, so these come from whole-number arithmetic."""
    return (
        np.array([pow(7919 + salt + 104_729 * n, 65_537, 1_000_003) + 0.5 for n in range(count)]) / 1_000_003
    )


def table(items, epochs, centre, between, within, top=None):
    """Return scores on 0..1, in `top` equal steps if that is given."""
    effects, noise = ndtri(uniforms(items, 1)), ndtri(uniforms(items * epochs, 2)).reshape(items, epochs)
    scores = (centre + between * effects[:, None] + within * noise).clip(0, 1)
    return scores if top is None else np.rint(scores * top) / top


def ranked(scores, noise):
    return {"prior_score": scores[:, 0] + noise * uniforms(len(scores), 3)}


MIXED, STEADY = table(120, 4, 0.6, 0.4, 0.3, 1), table(400, 1, 0.5, 1, 0, 1)
RATED, CLUSTERS = table(60, 4, 0.6, 0.2, 0.1, 4), {"cluster": (uniforms(120, 4) ** 2 * 14).astype(int)}
CASES = {
    "binary": (MIXED, Score(), {}, {"delta": 0.1}),
    "binary, paper's prior": (MIXED, Score(), {}, {"delta": 0.1, "prior": "optstop", "interval": "hdi"}),
    "binary, rare": (table(150, 6, 0.0, 0.1, 0.15, 1), Score(), {}, {"estimand": "full_run"}),
    "binary, steady items": (table(40, 30, 0.5, 3, 0.02, 1), Score(), {}, {"estimand": "population"}),
    "binary, many items": (table(6_000, 2, 0.7, 0.1, 0.4, 1), Score(), {}, {"looks": [9_000]}),
    "binary, three items": (np.ones((3, 2)), Score(), {}, {"credibility": 0.9999, "interval": "hdi"}),
    "strata": (STEADY, Score(), ranked(STEADY, 0), {"delta": 0.1}),
    "strata, ties": (STEADY, Score(), {"prior_score": np.repeat([0, 1, 2], [31, 200, 169])}, {"delta": 0.15}),
    "binary, to the end": (np.ones((100, 2)), Score(), {}, {"estimand": "full_run", "delta": 0.001}),
    "ordered logistic, fine": (table(30, 2, 0.5, 0.2, 0.1, 10), RUBRIC, {}, {"prior": "optstop"}),
    "strata, epochs": (MIXED, Score(), ranked(MIXED, 2), {"delta": 0.1}),
    "clusters": (MIXED, Score(), CLUSTERS, {"estimand": "population", "delta": 0.2}),
    "one large cluster": (
        MIXED,
        Score(),
        {"cluster": np.arange(120) // 110},
        {"estimand": "population", "credibility": 0.5},
    ),
    "item stops": (table(30, 16, 0.7, 0.4, 0.2, 1), Score(), {}, {"item_delta": 0.5}),
    "continuous": (table(80, 4, 0.6, 0.2, 0.1), UNIT, {}, {}),
    "continuous, constant": (np.full((20, 5), 0.9), UNIT, {}, {"prior": "optstop"}),
    "ordered logistic": (RATED, FIVE, {}, {"delta": 0.06}),
    "ordered logistic, paper's prior": (RATED, FIVE, {}, {"delta": 0.06, "prior": "optstop"}),
    "ordered logistic, steady items": (table(30, 3, 0.5, 0.3, 0, 10), RUBRIC, {}, {}),
    "ordered logistic, alike items": (table(200, 5, 0.5, 0, 0.2, 4), FIVE, {}, {"looks": [900]}),
    "ordered logistic, constant": (np.full((80, 1), 0.5), FIVE, {}, {}),
    "dirichlet": (RATED, FIVE, {}, {"delta": 0.06, "ordinal_model": "dirichlet"}),
    "dirichlet, paper's prior": (RATED, FIVE, {}, {"ordinal_model": "dirichlet", "prior": "optstop"}),
    "mode": (table(60, 2, 0.7, 0.05, 0.05, 10), RUBRIC, {}, {"target": "mode"}),
    "mode, flat": (
        table(120, 1, 0.5, 0.4, 0, 10),
        RUBRIC,
        CLUSTERS,
        {"target": "mode", "estimand": "population"},
    ),
}


def figures(case, version):
    """Return the widths at every look, and the result and the model's own intervals at the last."""
    scaled, score, columns, settings = CASES[case]
    design = design_of(scaled, score, columns, **settings)
    plan = design.plan.model_copy(
        update={"methods": design.plan.methods.model_copy(update={"precision": version})}
    )
    rule, scores = GroupRule(plan, plan.precision.groups[0], design.items), GroupScores(scaled[None])
    keys = np.argsort(uniforms(len(scaled), 5))[None]
    ranks, state, found = (
        rule.ranks(keys, np.asarray(columns.get("cluster", keys[0]))[None]),
        rule.start(1),
        [],
    )
    while not state.decision[0]:
        state = rule.step(ranks, state, len(found) + 1, scores)
        found.append(state.widths[0, -1])
    looks = np.array([len(found)])
    (result,) = rule.results(ranks, state, looks, scores)
    modelled = rule.read(rule.depth(ranks, state, looks), scores).lowest.model_intervals(*ESTIMANDS)
    intervals = [result, *result.intervals.values(), *filter(None, [result.entropy])]
    ends = [(each.estimate, each.low, each.high) for each in intervals]
    return [
        int(state.decision[0]),
        result.trials,
        int(ranks[0] @ keys[0]),
        *found,
        *np.ravel(ends),
        *np.ravel(modelled),
    ]


def constants():
    """Return every named number of the method, since some move the figures only of data that no case has."""
    found = {}
    for name in sorted(path.stem for path in Path(precision.__file__).parent.glob("[a-z]*.py")):
        for constant, value in vars(import_module(f"{precision.__name__}.{name}")).items():
            if (
                constant.isupper()
                and type(value) is not bool
                and isinstance(value, int | float | np.ndarray | SpreadGrid)
            ):
                numbers = np.ravel(astuple(value) if isinstance(value, SpreadGrid) else value)
                summary = numbers if len(numbers) < 60 else [len(numbers), numbers[0], numbers[-1]]
                found[f"{name}.{constant}"] = np.array(summary, dtype=float).tolist()
    return found


def test_no_constant_has_changed():
    pinned = json.loads(PINNED.read_text())
    for name, values in constants().items():
        assert values == pytest.approx(pinned[name], rel=1e-12, abs=0), name


@pytest.mark.parametrize("version", VERSIONS["precision"])
@pytest.mark.parametrize("case", CASES)
def test_a_version_keeps_its_figures(case, version):
    pinned = json.loads(PINNED.read_text())[f"{version}: {case}"]
    assert figures(case, version) == pytest.approx(pinned, rel=0, abs=1e-10)


if __name__ == "__main__":
    now = {
        f"{version}: {case}": np.round(figures(case, version), 12).tolist()
        for version in VERSIONS["precision"]
        for case in CASES
    }
    kept = now | constants() | (json.loads(PINNED.read_text()) if PINNED.exists() else {})
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(values)}" for name, values in kept.items())
    PINNED.write_text(f"{{\n{lines}\n}}\n")
