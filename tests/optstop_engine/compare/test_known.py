"""Known scores remove noise, and no predictor can buy a false claim."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from optstop_engine.compare import FamilyRule, regression
from optstop_engine.compare.evidence import KNOWN_BASELINE, Evidence, Known, PlainUnits, Sample
from optstop_engine.compare.populations import Cell, Population
from optstop_engine.compare.statistic import LikelihoodRatio
from optstop_engine.decision import Decision
from optstop_engine.design import Design
from optstop_engine.on_file import OnFile
from optstop_engine.order import Order
from optstop_engine.space import Arm
from optstop_engine.window import Status
from simulations.calibration import calibrate
from tests.optstop_engine.compare.families import at_most_alpha, decided, outcomes, resolved, window_of

DIGEST = "sha256:" + "0" * 64
PINNED = {"models": {"base": {"results_digest": DIGEST}, "c0": {}}}
WITH_PROXY = {"models": {"base": {}, "c0": {"proxy_digest": DIGEST}}}
ESTIMANDS = ("population", "full_run")


def on_file(scores):
    """The baseline's part of (run, arm, item) scores."""
    return OnFile({0: np.asarray(scores, dtype=float)[:, 0, :, None]})


def alike(rng, runs, items, gain=0.0, level=0.0):
    """Return (run, arm, item) scores on items of very different difficulty, and each item's chance."""
    logits = rng.normal(level, 2.5, (runs, 1, items))
    chances = 1 / (1 + np.exp(-logits - np.array([[0], [gain]])))
    return 1.0 * (rng.random(chances.shape) < chances), chances[:, 0]


def fitted(differences, values, means, units, sampled=True):
    sample = Sample(differences[:, None], np.ones((len(differences), 1)), np.ones((len(differences), 1)))
    known = Known(values[:, :, None], means[:, None], units)
    plain = PlainUnits(Evidence(sample, sample, sample, np.ones(1, dtype=bool)), known=(known,) * 3)
    return regression.adjusted(plain, sampled).observed


@pytest.mark.parametrize("sampled", [True, False])
def test_on_many_units_it_is_the_textbook_regression_estimator(sampled):
    """Cochran's Sampling Techniques gives the estimate, and its variance under double sampling."""
    rng, taken, units = np.random.default_rng(0), 20_000, 80_000
    values = rng.random((3, units))
    differences = ([0.5, -0.6, 0.1] @ values + rng.uniform(-0.2, 0.2, units))[:taken]
    design = np.c_[np.ones(taken), values[:, :taken].T - values.mean(axis=1)]
    weights, (residual,), *_ = np.linalg.lstsq(design, differences, rcond=None)
    variance = residual / taken**2 + sampled * (differences.var() - residual / taken) / units
    mean, error = fitted(differences, values[:, :taken], values.mean(axis=1), units, sampled).mean_and_error()
    assert mean[0] == pytest.approx(weights[0], abs=1e-5)
    assert error[0] == pytest.approx(variance**0.5, rel=0.01)


@given(st.integers(0, 10_000), st.integers(1, 40), st.integers(1, 4), st.sampled_from([1, 2, 100]))
def test_any_fit_is_finite_and_in_range_and_a_whole_list_is_left_alone(seed, taken, scores, steps):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, steps + 1, (scores, 2 * taken)) / steps * (rng.random((scores, 1)) < 0.8)
    differences = np.clip(rng.choice([-2, 0, 2]) * values[0, :taken] + rng.integers(-1, 2, taken), -1, 1)
    part = fitted(differences, values[:, :taken], values.mean(axis=1), 2 * taken)
    assert abs(part.mean_and_error()[0][0]) <= 1 + 1e-9
    for sign in (1, -1):
        assert np.isfinite(LikelihoodRatio(1).value(part, sign, rng.uniform(-0.99, 0.99))).all()
    reversed_ = fitted(differences, 1 - values[:, :taken], 1 - values.mean(axis=1), 2 * taken)
    assert reversed_.sums == pytest.approx(part.sums, abs=1e-6)
    whole = fitted(differences, values[:, :taken], values[:, :taken].mean(axis=1), taken)
    assert whole.sums[:, 0] == pytest.approx(differences, abs=1e-9)


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_live_and_simulated_evidence_agree_in_distribution(estimand):
    items, runs, looks, rng = 100, 2500, [20, 70], np.random.default_rng(1)
    pairs, chances = np.array([(0, 1), (0, 0), (1, 0), (1, 1)]), np.array([0.25, 0.15, 0.2, 0.4])
    kinds = rng.choice(4, (runs, items), p=chances)
    if estimand == "full_run":
        kinds = np.tile(np.repeat(np.arange(4), np.rint(chances * items).astype(int)), (runs, 1))
    scores = np.moveaxis(pairs[kinds], -1, 1)
    design = Design(*resolved(items, plan=PINNED | {"exploratory": True}, estimand=estimand, looks=looks))
    window, order = window_of(design, scores, on_file=on_file(scores)), Order.shuffled(design, runs, rng)
    cells = tuple(Cell(chance, b - a, stratum=a) for chance, (a, b) in zip(chances, pairs, strict=True))
    sampling = design.comparisons[0].sampling
    stream = sampling.stream(Population(cells, 0.05, None, ((0,), (1,)), KNOWN_BASELINE), runs)
    for look, added in enumerate(np.diff([0, *looks]).tolist(), 1):
        live = design.family.evidence(order, window, 0, look, np.arange(runs))
        simulated = sampling.evidence(stream.extend(rng, added, {}))
        assert live.observed.mean_and_error()[0].std() < 0.95 * live.unadjusted.mean_and_error()[0].std()
        for sign in (1, -1):
            values = [
                sampling.statistic().value(e.doubting(sign), sign, -0.3).round(5) for e in (live, simulated)
            ]
            assert ks_2samp(*values, method="asymp").pvalue > 1e-4, (look, sign)


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_a_pinned_baseline_and_history_save_units_and_noise_costs_few(estimand):
    rng, terms = np.random.default_rng(2), {"estimand": estimand, "looks": 30}
    scores, chances = alike(rng, 1, 1500, gain=0.6)

    def units(plan=None, prior=None):
        planned = resolved(1500, columns=prior is not None and {"prior_score": prior}, plan=plan, **terms)
        return decided(planned, scores, runs=200, on_file=on_file(scores))[1].mean()

    plain = units()
    assert units(PINNED, chances[0]) < units(PINNED) < 0.95 * plain
    assert units(prior=rng.random(1500)) < 1.05 * plain


@pytest.mark.parametrize("explained", [0.2, 0.6, 0.85, 0.97])
@pytest.mark.parametrize(
    "terms", [{"looks": 20}, {"looks": [30, 60, 390, 400], "spending": {"parameter": 4}}]
)
def test_advanced_looks_keep_their_level_on_brownian_paths(terms, explained):
    family = resolved(plan=PINNED, **terms)[0].family
    rule, looks = FamilyRule(family), np.array(family.comparisons[0].looks)
    gain = 1 / (1 - explained * (1 - looks / 400))
    information = looks * gain
    steps = (
        np.random.default_rng(0).standard_normal((400_000, len(looks))) * np.diff([0, *information]) ** 0.5
    )
    advanced = np.array([rule.samplings[0].advanced(*each) for each in zip(looks, gain, strict=True)])
    assert advanced == pytest.approx(information)
    bounds = rule.bounds[0].efficacy(family.design_alpha, rule.step_at_units(0, advanced))
    crossed = (steps.cumsum(axis=1) / information**0.5 >= bounds).any(axis=1).mean()
    assert 0.7 * family.design_alpha < crossed < family.design_alpha + 0.001


def test_a_guardrail_on_scores_is_shown_sooner_and_holds_its_level():
    rng, runs, tasks = np.random.default_rng(6), 600, {"task": ["main"] * 100 + ["safety"] * 500}
    terms = {"tasks": ["main"], "guardrails": [{"task": "safety", "margin": 0.1}], "looks": 10}
    scores = 1.0 * (rng.random((runs, 2, 600)) < 0.5)
    scores[:, :, :100] = [[0], [1]]
    worse = scores.copy()
    worse[:, 1, 100:] *= rng.random((runs, 500)) < 0.8

    def guardrail(scores, plan=None):
        planned = resolved(600, columns=tasks, plan=plan, **terms)
        found = [each[1] for each in outcomes(planned, scores, runs=runs, on_file=on_file(scores))]
        return np.array([each.conclusion == "shown" for each in found]), np.mean(
            [each.units for each in found]
        )

    assert guardrail(scores, PINNED)[1] < 0.85 * guardrail(scores)[1]
    assert at_most_alpha(guardrail(worse, PINNED)[0])


@pytest.mark.parametrize("level", [-6, 0, 6])
@pytest.mark.parametrize("shape", ["plain", "clusters", "weights", "missing", "partly on file", "margin"])
def test_equal_models_stay_within_alpha(shape, level):
    rng, runs, items = np.random.default_rng(3), 1500, 240
    scores, terms, columns = alike(rng, runs, items, level=level)[0], {"looks": 4, "futility": False}, {}
    status, known = np.full(scores.shape, Status.OK), on_file(scores)
    if shape == "clusters":
        cluster = np.repeat(np.arange(120), [1, 3] * 60)
        scores, columns = scores[:, :, cluster], {"cluster": cluster}
        known = on_file(scores)
    elif shape == "weights":
        columns, terms["task_weights"] = {"task": ["a"] * 60 + ["b"] * 180}, "equal"
    elif shape == "missing":
        status[:, 1][(scores[:, 1] == 0) & (rng.random((runs, items)) < 0.03)] = Status.FAILED
    elif shape == "partly on file":
        known.scores[0][:, ::3] = np.nan
    elif shape == "margin":  # the candidate loses a tenth of the items outright
        scores[:, 0, :] = np.where(lost := rng.random((runs, items)) < 0.1, 1, scores[:, 0])
        scores[:, 1][lost], known = 0, on_file(scores)
        terms |= {"question": "non_inferiority", "margin": 0.1}
    planned = resolved(items, columns=columns, plan=PINNED, **terms)
    assert at_most_alpha(decided(planned, scores, status, runs, on_file=known)[0] == Decision.STOP_EFFICACY)


@pytest.mark.parametrize("block", [3, 8, 20])
@pytest.mark.parametrize("question", [{}, {"question": "above", "threshold": 0.5}])
def test_a_proxy_that_is_right_but_for_a_rare_block_buys_no_claim(question, block):
    candidate = np.arange(1000) % 2
    proxy = np.where(np.arange(1000) < 2 * block, 1.0, candidate)
    models = {name: each for name, each in WITH_PROXY["models"].items() if name == "c0" or not question}
    planned = resolved(1000, plan={"models": models}, estimand="full_run", looks=8, **question)
    scores = [candidate] if question else [np.full(1000, 1) - candidate, candidate]
    found = decided(planned, scores, runs=600, on_file=OnFile(proxies={Arm("c0"): proxy}))[0]
    assert at_most_alpha(found == Decision.STOP_EFFICACY)


def test_a_verdicts_proxy_saves_units_and_a_full_run_is_exact():
    rng = np.random.default_rng(4)
    verdicts = rng.choice([-1.0, 0, 1], 600, p=[0.35, 0.2, 0.45])
    judge = np.where(rng.random(600) < 0.85, verdicts, 1)
    known, plan = OnFile(proxies={Arm("c0", "base"): judge}), WITH_PROXY | {"score": "verdict"}
    planned = resolved(600, plan=plan, estimand="full_run", display="none", looks=12)
    with_judge, without = (
        decided(planned, verdicts, runs=100, on_file=each)[1].mean() for each in (known, None)
    )
    assert with_judge < without / 1.5
    whole = resolved(600, plan=plan, estimand="full_run", display="none", looks=1)
    ((result,),) = outcomes(whole, verdicts, on_file=known)
    assert [result.low, result.estimate, result.high] == pytest.approx([verdicts.mean()] * 3)


def test_scores_that_promoted_the_baseline_cannot_show_a_regression():
    rng, runs = np.random.default_rng(5), 1000
    scores = 1.0 * (rng.random((runs, 2, 300)) < 0.5)
    scores[:, 0, :120] = 1  # luck, by which it won
    promoting = np.zeros((runs, 2, 300, 1, 1), dtype=bool)
    promoting[:, 0, :120] = True
    planned = resolved(300, plan=PINNED, looks=4, futility=False)
    found = decided(planned, scores, runs=runs, promoting=promoting, on_file=on_file(scores))[0]
    assert at_most_alpha(found == Decision.STOP_OPPOSITE)


@pytest.mark.parametrize(
    ("plan", "family"),
    [
        ({"amends": "earlier"}, {}),
        ({"failures": {"censored": "drop"}}, {}),
        ({}, {"method": "e_process"}),
        ({"epochs": 2}, {"estimand": "benchmark"}),
    ],
)
def test_some_plans_keep_the_plain_estimator(plan, family):
    assert resolved(100, plan=PINNED | plan, looks=2, **family)[0].family.comparisons[0].known == ()


def test_the_gate_refuses_an_estimator_that_trusts_its_fit_too_far(monkeypatch):
    planned = resolved(300, plan=PINNED, looks=4)
    sound = calibrate(*planned, runs=4000)
    assert sum("known" in each.name for each in sound.scenarios) == 3
    assert max(each.fwer for each in sound.scenarios) < 0.06
    original = regression.adjusted
    # It forgets that the list is only a sample of the population.
    monkeypatch.setattr("optstop_engine.compare.sampling.adjusted", lambda units, _: original(units, False))
    assert max(each.fwer for each in calibrate(*planned, runs=4000).scenarios) > 0.08
