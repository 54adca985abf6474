"""Known scores save a selection's trials, and cannot name a wrong model."""

import numpy as np
import pytest

from optstop_engine.compare import regression
from optstop_engine.decide import decide_all
from optstop_engine.design import Design, resolve
from optstop_engine.on_file import OnFile
from optstop_engine.order import Order
from optstop_engine.outcome import describe
from optstop_engine.selection.rule import AHEAD
from optstop_engine.selection.scores import UnitScores
from optstop_engine.space import Arm
from optstop_engine.window import Status, Window
from plans import Items, validate_plan
from simulations.calibration import calibrate
from tests.optstop_engine.compare.families import at_most_alpha

DIGEST = "sha256:" + "0" * 64
PINNED, PROXY = {"results_digest": DIGEST}, {"proxy_digest": DIGEST}


def design_of(models, count, prior=None, **family):
    items = Items.of(
        {"item": [f"{row:05}" for row in range(count)]} | ({"prior_score": prior} if prior else {})
    )
    named = {f"m{index}": each for index, each in enumerate(models)}
    plan = validate_plan({"experiment": "e", "models": named, "family": family})
    return Design(resolve(plan, items), items)


def best_of(models, count, **family):
    return design_of(models, count, **{"question": "best", "margin": 0.05} | family)


def window_of(design, scores, proxies=()):
    """The first model's scores are on file, which counts only where its plan says so."""
    scores = np.reshape(scores, (-1, *design.shape))
    known = OnFile({0: scores[:, 0, :, :, 0]}, {Arm(f"m{index}"): each for index, each in enumerate(proxies)})
    return Window(design, np.full(scores.shape, Status.OK), scores, on_file=known)


def decided(design, window, runs):
    order = Order.shuffled(design, runs, np.random.default_rng(1))
    return order, decide_all(design, order, window)


def exactly(rates, count, rng):
    return np.array([rng.permutation(count) < round(rate * count) for rate in rates], dtype=float)


def blurred(scores, share, rng):
    return np.where(rng.random(scores.shape) < share, rng.random(scores.shape), scores)


@pytest.mark.parametrize("estimand", ["population", "full_run"])
def test_proxies_and_a_pinned_baseline_save_trials_and_useless_proxies_cost_few(estimand):
    rng = np.random.default_rng(0)
    scores = exactly([0.7, 0.58, 0.55, 0.5], 1500, rng)

    def played(models, proxies=()):
        design = best_of(models, 1500, baseline="m0", estimand=estimand, looks=12)
        window = window_of(design, scores, proxies)
        found = describe(design, *decided(design, window, 60), window)
        assert np.mean([each.selection.best == "m0" for each in found]) > 0.95
        return np.mean([each.trials for each in found]), found[0].selection

    plain, selection = played([{}] * 4)
    assert (selection.known, selection.known_gain) == ([], None)
    judged, selection = played([PROXY] * 4, blurred(scores, 0.3, rng))
    assert (selection.known, selection.known_gain > 1.5) == (["proxy"], True)
    assert max(judged, played([PINNED, {}, {}, {}])[0]) < 0.8 * plain
    assert played([PROXY] * 4, rng.random(scores.shape))[0] < 1.05 * plain


@pytest.mark.parametrize(("model", "rival"), [(1, 0), (2, 0), (0, 1), (0, 2), (1, 2), (2, 1)])
def test_each_pair_has_the_evidence_of_its_own_comparison(model, rival):
    rng, models, terms = np.random.default_rng(2), [PINNED | PROXY, PROXY, {}], {"looks": [120, 300]}
    scores, prior = exactly([0.5, 0.6, 0.7], 300, rng), rng.random(300).round(3).tolist()
    proxies, runs = blurred(scores[:2], 0.4, rng), np.arange(3)
    design = best_of(models, 300, prior=prior, baseline="m0", **terms)
    order, window = Order.shuffled(design, 3, rng), window_of(design, scores, proxies)
    evidence = [design.family.evidence(order, window, each, 1, runs) for each in range(3)]
    rule, statistic = design.family.rule, design.family.rule.statistics[0]
    found = UnitScores(evidence).test(
        lambda sample, known: statistic.signed(rule.paired(sample, known).against, *AHEAD),
        runs,
        *np.broadcast_arrays(runs * 0 + model, rival),
    )
    low, high = sorted((model, rival))
    alone = design_of(models, 300, prior, baseline=f"m{low}", candidates=[f"m{high}"], **terms)
    pair = window_of(alone, scores[[low, high]], proxies)
    expected = alone.family.rule.evidence(0, pair.units(0, order.unit_sequences[0], 1, runs)).against
    assert found == pytest.approx(statistic.signed(expected, 1 if model > rival else -1, 0.0), abs=1e-6)


@pytest.mark.parametrize("block", [4, 15])
def test_proxies_that_flatter_the_others_on_a_rare_block_name_no_wrong_model(block):
    rng = np.random.default_rng(3)
    scores = exactly([0.6, 0.55, 0.55], 400, rng)
    proxies = scores.copy()
    for own, proxy in zip(scores[1:], proxies[1:], strict=True):
        proxy[np.flatnonzero(own == 0)[:block]] = 1
    design = best_of([PROXY] * 3, 400, estimand="full_run", looks=8)
    _, state = decided(design, window_of(design, scores, proxies), 800)
    assert at_most_alpha(state.family.shown_at[:, 1:].any(axis=1))


def test_the_gate_refuses_an_estimator_that_trusts_its_fit_too_far(monkeypatch):
    design = best_of([PROXY] * 3, 300, looks=4)
    assert max(each.fwer for each in calibrate(design.plan, design.items, runs=4000).scenarios) < 0.06
    original = regression.adjusted
    # It forgets that the list is only a sample of the population.
    monkeypatch.setattr("optstop_engine.compare.sampling.adjusted", lambda units, _: original(units, False))
    assert max(each.fwer for each in calibrate(design.plan, design.items, runs=4000).scenarios) > 0.08


def test_the_gate_simulates_known_scores_in_a_full_run():
    design = best_of([PINNED, PROXY, {}], 300, looks=4, estimand="full_run")
    scenarios = calibrate(design.plan, design.items, runs=2000).scenarios
    assert 0.01 < max(each.fwer for each in scenarios if "known" in each.name) < 0.06
