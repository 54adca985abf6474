"""Comparisons use the disagreement that they see, and all that their estimand allows."""

import numpy as np
import pytest

from benchmarks import comparisons as benchmark
from optstop_engine.compare import ComparisonResult
from optstop_engine.compare.populations import Population, three_point
from optstop_engine.compare.power import operating
from optstop_engine.decide import decide_all
from optstop_engine.decision import Decision
from optstop_engine.design import Design
from optstop_engine.order import Order
from optstop_engine.outcome import blank_outcome, describe
from tests.optstop_engine.compare.families import (
    GRADED,
    at_most_alpha,
    coins,
    decided,
    family_of,
    outcomes,
    resolved,
    window_of,
)

SHOWN = Decision.STOP_EFFICACY


def paired(fixes, breaks, items):
    scores = np.ones((2, items))
    scores[0, :fixes] = scores[1, fixes : fixes + breaks] = 0
    return scores


def test_twelve_fixes_and_no_breaks_are_shown():
    assert (decided(resolved(500), paired(12, 0, 500), runs=400)[0] == SHOWN).mean() >= 0.9


def test_equal_models_stop_once_a_gain_is_out_of_reach_and_a_worse_one_is_called_worse():
    decisions, units = decided(resolved(500), coins([0.5, 0.5], 400, 500), runs=400)
    assert (decisions == Decision.STOP_FUTILITY).mean() > 0.7
    assert units.mean() < 350
    found = [result for (result,) in outcomes(resolved(500), paired(50, 100, 500), runs=40)]
    assert np.mean([result.harm for result in found]) >= 0.9


def test_a_plan_without_a_least_effect_finds_a_large_gap_early_on_any_list():
    """Wald's test that knew the gap of 25 points would need about 40 units."""
    for items in (1000, 12_000):
        decisions, units = decided(resolved(items), coins([0.4, 0.65], 1, items), runs=200)
        assert (decisions == SHOWN).all()
        assert units.mean() < 110


@pytest.mark.parametrize("disagreement", [0.1, 0.3, 0.8])
def test_power_and_cost_follow_the_disagreement_that_is_seen_and_not_the_guess(disagreement):
    family = family_of(30_000, min_effect=0.05, disagreement=0.2)
    power, units = operating(family, Population.of(three_point(0.05, disagreement), 0.05), 10_000)
    assert power > 0.78
    assert units < disagreement * ((1.645 + 0.842) / 0.05) ** 2


def test_a_futility_stop_carries_the_effect_and_power_that_it_was_planned_for():
    ((result,),) = outcomes(resolved(2000, min_effect=0.05), np.ones((2, 2000)))
    assert result.units < 150
    assert (result.decision, result.min_effect, result.power) == ("STOP_FUTILITY", 0.05, 0.8)


def test_a_loss_beyond_the_margin_is_the_opposite_and_one_within_reach_of_it_is_still_harm():
    terms = {"question": "non_inferiority", "margin": 0.05, "looks": 1}
    ((beyond,),), ((unsure,),) = (outcomes(resolved(**terms), paired(10, lost, 400)) for lost in (100, 32))
    assert (beyond.conclusion, unsure.conclusion, unsure.harm) == ("opposite", "undecided", True)


def test_a_result_of_the_first_release_gets_its_conclusion_from_its_interval():
    stored = {
        "baseline": "a",
        "candidate": "b",
        "question": "non_inferiority",
        "margin": 0.05,
        "max_units": 9,
    }
    figures = {"decision": "STOP_FUTILITY", "confidence": 0.9, "estimate": -0.2, "low": -0.37, "high": -0.08}
    assert ComparisonResult(**stored, **figures).conclusion == "opposite"


@pytest.mark.parametrize("method", ["group_sequential", "e_process"])
def test_a_full_run_is_settled_by_its_last_unit_and_a_tie_is_seldom_called_early(method):
    plan = resolved(200, estimand="full_run", method=method, looks=8)
    found = [result for (result,) in outcomes(plan, paired(31, 30, 200), runs=60)]
    assert np.mean([result.conclusion == "shown" for result in found]) > 0.9
    complete = next(result for result in found if result.units == 200)
    assert complete.low == complete.estimate == complete.high == pytest.approx(0.005)
    ((even,),) = outcomes(resolved(200, estimand="full_run", looks=1), paired(30, 30, 200))
    assert (even.low, even.high, even.units) == (0, 0, 200)
    tied = decided(plan, paired(30, 30, 200), runs=2000)[0]
    for wrong in (SHOWN, Decision.STOP_OPPOSITE):
        assert at_most_alpha(tied == wrong)


@pytest.mark.parametrize(("gap", "least", "most"), [(0.1, 0.8, 1), (0.0, 0, 0.06)])
def test_epochs_add_information_about_a_benchmark_whose_items_differ_both_ways(gap, least, most):
    rates = np.array([np.tile([0.05, 0.8], 15), np.tile([0.8, 0.05], 15) + gap])
    scores = np.random.default_rng(1).random((1000, 2, 30, 10)) < rates[..., None]
    decisions, _ = decided(resolved(30, plan={"epochs": 10}, estimand="benchmark"), scores, runs=1000)
    assert least <= (decisions == SHOWN).mean() <= most


@pytest.mark.parametrize("expected", [2.6, 2.8, 2.95])
def test_losses_too_rare_to_be_met_make_no_winner_even_at_one_look(expected):
    """Under this null a run meets no loss more often than alpha, so a run without one must not win."""
    scores = np.array([np.zeros(400), np.full(400, expected / (400 - expected))])
    assert (1 - expected / 400) ** 400 > 0.05
    assert decided(resolved(plan={"score": GRADED}, looks=1), scores)[0] != SHOWN


def test_a_benchmarks_interval_holds_its_expected_difference():
    rates = np.random.default_rng(1).beta(0.4, 0.4, (2, 40, 1))
    scores = np.random.default_rng(2).random((300, 2, 40, 6)) < rates
    found = [
        each for (each,) in outcomes(resolved(40, plan={"epochs": 6}, estimand="benchmark"), scores, runs=300)
    ]
    assert np.mean([each.low <= (rates[1] - rates[0]).mean() <= each.high for each in found]) >= 0.9
    assert all(each.units <= 40 or each.units % 40 == 0 for each in found)


def test_a_task_that_falls_while_the_pool_rises_is_flagged():
    tasks = ["falls"] * 300 + ["flat"] * 100 + ["rises"] * 600
    baseline = np.concatenate([np.arange(300) < 216, np.ones(100), np.zeros(600)])
    candidate = np.concatenate([np.arange(300) < 147, np.ones(100), np.arange(600) < 200])
    ((result,),) = outcomes(resolved(1000, columns={"task": tasks}, looks=1), [baseline, candidate])
    falls, flat, rises = result.tasks
    assert (result.winner, falls.harm, flat.harm, rises.harm) == ("c0", True, False, False)
    assert (falls.units, falls.baseline_score, falls.candidate_score) == pytest.approx((300, 0.72, 0.49))
    assert all(each.low <= each.estimate <= each.high for each in result.tasks)


def test_a_falling_task_is_named_even_when_the_pool_stops_before_its_harm_is_shown():
    scores = np.hstack([paired(0, 69, 300), paired(300, 0, 600)])
    plan = resolved(900, columns={"task": ["falls"] * 300 + ["rises"] * 600})
    found = [result for (result,) in outcomes(plan, scores, runs=30)]
    assert any(result.lagging_task for result in found)
    assert (
        np.mean([result.tasks[0].harm or result.lagging_task == result.tasks[0] for result in found]) >= 0.9
    )


@pytest.mark.parametrize(
    ("weights", "estimate", "conclusion"),
    [("items", 0.04, "shown"), ("equal", -0.2, "opposite"), ({"large": 3, "small": 1}, -0.05, "opposite")],
)
def test_tasks_weigh_by_their_items_equally_or_as_stated(weights, estimate, conclusion):
    """The candidate gains 10 points on 900 items, and loses 50 on 100."""
    tasks = {"task": ["large"] * 900 + ["small"] * 100}
    scores = np.hstack([paired(90, 0, 900), paired(0, 50, 100)])
    ((result,),) = outcomes(
        resolved(1000, columns=tasks, task_weights=weights, estimand="full_run", looks=1), scores
    )
    assert (result.estimate, result.conclusion) == (pytest.approx(estimate), conclusion)
    assert result.candidate_score - result.baseline_score == pytest.approx(estimate)
    assert [each.estimate for each in result.tasks] == pytest.approx([0.1, -0.5])
    assert result.task_weights == (weights if isinstance(weights, str) else "stated")


def test_equal_task_weights_hold_alpha_when_the_large_task_favours_the_candidate():
    plan = resolved(500, columns={"task": ["large"] * 450 + ["small"] * 50}, task_weights="equal", looks=5)
    scores = np.concatenate([coins([0.4, 0.7], 2000, 450), coins([0.7, 0.4], 2000, 50, seed=1)], axis=2)
    assert at_most_alpha(decided(plan, scores, runs=2000)[0] == SHOWN)


@pytest.mark.parametrize(
    ("terms", "planned"),
    [
        ({}, 600),
        ({"epochs": 2, "max_units": 100}, 400),
        ({"estimand": "benchmark"}, 6000),
        ({"max_units": 20, "columns": {"cluster": [int(item**0.7) for item in range(300)]}}, None),
    ],
)
def test_nothing_is_saved_by_a_plan_that_uses_all_that_it_could(terms, planned):
    design = Design(*resolved(300, plan={"epochs": 10}, futility=False, looks=2, **terms))
    order, window = (
        Order.shuffled(design, 3, np.random.default_rng(0)),
        window_of(design, np.ones(design.shape)),
    )
    for outcome in describe(design, order, decide_all(design, order, window), window):
        assert outcome.trials == outcome.planned_trials <= blank_outcome(design).planned_trials
        assert planned in (None, blank_outcome(design).planned_trials)


def test_real_close_pairs_are_found(shared):
    scores, rng = benchmark.score_matrix(shared / "data", "g_helm_gsm.csv"), np.random.default_rng(0)
    differences = scores[:, None] - scores
    z = differences.mean(axis=2) / np.maximum(differences.std(axis=2), 1e-9) * 1000**0.5
    pairs = np.array([scores[[second, first]] for first, second in np.argwhere((z >= 2.6) & (z <= 3.2))])
    pairs = np.repeat(pairs, 5, axis=0)
    for estimand in ("population", "full_run"):
        decisions, _ = benchmark.decisions(Design(*resolved(1000, estimand=estimand)), pairs, len(pairs), rng)
        assert (decisions == SHOWN).mean() >= 0.95
