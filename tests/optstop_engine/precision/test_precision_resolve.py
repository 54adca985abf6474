import numpy as np
import pytest

from optstop_engine.design import Design, resolve
from optstop_engine.precision import forecast
from plans import BadInput, Items, ResolvedPlan, canonical, validate_plan
from simulations.coverage import binary, simulate

ITEMS = {"item": range(12), "task": ["sums", "essays"] * 6, "difficulty": ["easy"] * 4 + ["hard"] * 8}


def resolved(columns=ITEMS, precision=None, **fields):
    plan = {"experiment": "x", "models": ["b", "a"], "precision": precision or {}} | fields
    return resolve(validate_plan(plan), Items.of(columns))


def test_groups_cross_models_with_any_item_columns():
    plan = resolved(precision={"group_by": ["task", "difficulty"]})
    assert [tuple(group.key.values()) for group in plan.precision.groups] == [
        (model, difficulty, task)
        for model in "ab"
        for difficulty in ("easy", "hard")
        for task in ("essays", "sums")
    ]
    assert [len(group.rows) for group in Design(plan, Items.of(ITEMS)).groups] == [2, 2, 4, 4] * 2


def test_task_leaves_the_key_when_items_have_none():
    assert [group.key for group in resolved({"item": range(5)}).precision.groups] == [
        {"model": "a"},
        {"model": "b"},
    ]


def test_tasks_of_different_kinds_get_their_own_models():
    precision = resolved(task_scores={"essays": {"kind": "ordinal", "min": 1, "max": 5}}).precision
    models = {group.key["task"]: precision.methods[group.method].model for group in precision.groups}
    assert models == {"essays": "ordered_logistic", "sums": "logit_normal"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"precision": {"group_by": ["colour"]}}, "no column 'colour'"),
        (
            {
                "precision": {"group_by": []},
                "task_scores": {"sums": {"kind": "continuous", "min": 0, "max": 9}},
            },
            "mix tasks",
        ),
        ({"precision": {"target": "mode"}}, "only ordinal"),
        ({"precision": {"looks": [5, 5]}}, "more trials than"),
        ({"precision": {"prior": "flat"}}, "prior.family"),
        ({"precision": {"group_by": ["item"]}, "columns": {"item": range(2_501)}}, "5,002 groups"),
        ({"columns": {"item": ["q"], "prior_score": ["high"]}}, "Item 'q': prior_score"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(BadInput, match=message):
        resolved(**arguments)


def test_default_looks_overshoot_little_and_end_at_the_full_run():
    looks = np.array(resolved({"item": range(800)}, epochs=10).precision.methods[0].looks)
    assert looks[-1] == 8_000
    assert 830 in looks
    assert (np.diff(looks) > 0).all()
    assert (np.diff(looks) <= np.maximum(8, 0.06 * looks[:-1])).all()


@pytest.mark.parametrize("estimand", ["benchmark", "full_run"])
def test_no_stop_is_lost_before_the_first_default_look(estimand):
    source = binary(200, 1, 1 - 1e-9)
    first = source.design(estimand=estimand).groups[0].rule.method.looks[0]
    assert simulate(source, 1, estimand=estimand, looks=list(range(1, 200))).trials >= first


def test_a_plans_own_looks_are_cut_at_the_groups_size():
    assert resolved(precision={"looks": [2, 4, 100]}).precision.methods[0].looks == (2, 4, 6)


def test_optstops_priors_are_resolved_and_single_values_override_them():
    prior = resolved(precision={"prior": {"family": "optstop", "location": -1}}).precision.methods[0].prior
    assert (prior.location, prior.scale, prior.spread) == (-1, 1.5, 1)


def test_many_groups_stay_small_and_survive_storage():
    plan = resolved({"item": range(20_000), "task": [row % 100 for row in range(20_000)]}, epochs=10)
    assert len(plan.precision.groups) == 200
    assert len(canonical(plan)) < 15_000
    assert ResolvedPlan.model_validate_json(canonical(plan)) == plan


@pytest.mark.parametrize("estimand", ["benchmark", "full_run", "population"])
def test_the_forecast_predicts_a_simulation(estimand):
    source = binary(200, 10, 0.8, 0.6)
    design = source.design(estimand=estimand, stable_slope=0)
    case = forecast(design.plan, design.items)[0].cases[1]
    stops = simulate(source, 100, estimand=estimand, stable_slope=0)
    assert case.trials == pytest.approx(stops.trials, rel=0.1)
    assert case.reaches_delta == (estimand != "population")
    if not case.reaches_delta:
        assert case.reachable_width == pytest.approx(
            np.mean([r.high - r.low for r in stops.results]), rel=0.1
        )
