"""The gate runs a sample of alike candidates, and refuses a plan that would cost too much."""

import pytest

import lookseal
from simulations.calibration import calibration_gate
from tests.support import items


def design_of(candidates, count=300, tasks=1, **family):
    plan = {
        "experiment": "e",
        "models": [f"m{index:03}" for index in range(candidates + 1)],
        "family": family,
    }
    return lookseal.load_design(plan, items(count, task=lambda n: f"t{n % tasks}"))


@pytest.mark.parametrize(
    ("candidates", "terms", "sampled"),
    [
        (15, {}, 0),
        (101, {}, 15),
        (40, {"tasks": 3, "per_task": True}, 15),
        (100, {"alpha": 0.01}, 20),
        (40, {"weights": {"m001": 2}}, 0),
    ],
)
def test_a_sample_holds_each_kind_of_comparison_in_its_proportion(candidates, terms, sampled):
    family = design_of(candidates, looks=2, **terms).plan.family
    tasks = [family.comparisons[index].task for index in family.gate_sample]
    assert len(tasks) == sampled
    assert len({tasks.count(task) for task in tasks}) <= 1


def test_a_samples_error_rates_are_those_of_the_whole_family_or_a_little_over():
    guardrails = [{"task": "t1", "margin": 0.2}]
    design = design_of(45, tasks=2, looks=2, guardrails=guardrails)
    unsampled = design.plan.family.model_copy(update={"gate_sample": ()})
    whole = lookseal.calibrate(
        design.plan.model_copy(update={"family": unsampled}), design.items, runs=20_000
    )
    sampled = lookseal.calibrate(design.plan, design.items, runs=60_000)
    assert max(each.fwer for each in whole.scenarios) > 0.035
    for ours, theirs in zip(sampled.scenarios, whole.scenarios, strict=True):
        assert theirs.fwer - 0.006 <= ours.fwer <= 1.25 * theirs.fwer + 0.006, ours.name


def test_a_hundred_candidates_pass_the_gate_and_fail_it_without_their_correction():
    design = design_of(100, looks=2)
    assert calibration_gate(design.plan, design.items).passed
    uncorrected = lookseal.calibrate(design.plan, design.items, runs=2000, control="uncorrected")
    assert max(each.fwer for each in uncorrected.scenarios) > 0.3


def test_a_gate_past_the_budget_is_refused_before_it_runs():
    design, started = design_of(60, looks=100, estimand="full_run", weights={"m001": 2}), []
    with pytest.raises(lookseal.BadInput, match="a plan may take 300 s") as refusal:
        calibration_gate(design.plan, design.items, lambda *done: started.append(done))
    assert (refusal.value.code, started) == ("gate_too_costly", [])
