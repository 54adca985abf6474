"""The integrated posteriors against closed forms, brute force and NumPyro."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from optstop_engine.decide import decide_all
from optstop_engine.order import Order
from optstop_engine.precision.measure import Measurement
from optstop_engine.precision.mode import peak
from optstop_engine.precision.saddlepoint import dirichlet_mean_scores
from optstop_engine.reference import sampler, second_opinion
from optstop_engine.reference.opinion import interval_of
from optstop_engine.window import Status, Window
from plans import Score
from plans.precision import PrecisionTerms
from registry.api import Registry
from tests.optstop_engine.precision.cases import (
    ESTIMANDS,
    RUBRIC,
    UNIT,
    design_of,
    graded,
    measured,
    right_or_wrong,
)
from tests.support import EXP, cli, collect, items

FIVE = Score(kind="ordinal", min=0, max=4)
TAILS = [0.015, 0.985]


@pytest.mark.parametrize(
    ("successes", "items"),
    [(0, 20), (14, 20), (1, 1_000), (999, 1_000), (7_000, 20_000), (0, 20_000), (90_000, 200_000)],
)
def test_one_epoch_leaves_the_binomial_posterior_for_the_population(successes, items):
    logits = np.linspace(-16, 16, 400_001)
    log_density = successes * logits - items * np.logaddexp(0, logits) + stats.norm.logpdf(logits, 0, 1.8)
    below = np.cumsum(special.softmax(log_density))
    expected = special.expit(np.interp(TAILS, below, logits))
    (ends,) = measured((np.arange(items) < successes)[:, None] * 1.0).model_intervals("population")
    assert [ends.low[0], ends.high[0]] == pytest.approx(expected, abs=min(0.002, 0.02 * np.ptp(expected)))


@pytest.mark.parametrize(("items", "epochs"), [(20, 4), (200, 4), (20_000, 3), (30, 200)])
def test_repeated_binary_scores_match_a_dense_grid_over_optstops_parameters(items, epochs):
    table = right_or_wrong(items, epochs, spread=1.2)
    successes, counts = np.unique(table.sum(axis=1), return_counts=True)
    reach = min(10 / np.sqrt(items), 2)
    centres, spreads = np.meshgrid(
        0.5 + reach * np.linspace(-1, 1, 400), 1.2 * np.exp(1.5 * reach * np.linspace(-1, 1, 50))
    )
    nodes = np.linspace(-6, 6, 121)
    weights = special.softmax(-(nodes**2) / 2)
    rates = special.expit(centres[..., None] + spreads[..., None] * nodes)
    log_density = stats.norm.logpdf(centres, 0, 1.5) - spreads + np.log(spreads)
    for wins, count in zip(successes, counts, strict=True):
        log_density += count * np.log((rates**wins * (1 - rates) ** (epochs - wins)) @ weights + 1e-300)
    expected = np.quantile(
        rates @ weights, TAILS, weights=special.softmax(log_density), method="inverted_cdf"
    )
    (ends,) = measured(table, prior="optstop").model_intervals("population")
    assert [ends.low[0], ends.high[0]] == pytest.approx(expected, abs=min(0.002, 0.02 * np.ptp(expected)))


@pytest.mark.parametrize("model", ["ordered_logistic", "dirichlet"])
def test_one_epoch_leaves_the_dirichlet_posterior_for_ordinal_scores(model):
    table = np.rint(10 * graded(150, 1))
    shares = np.random.default_rng(0).dirichlet(
        np.bincount(table[:, 0].astype(int), minlength=11) + 1 / 11, 100_000
    )
    (ends,) = measured(table, score=RUBRIC, ordinal_model=model).model_intervals("population")
    assert [ends.low[0], ends.high[0]] == pytest.approx(
        np.quantile(shares @ np.linspace(0, 1, 11), TAILS), abs=0.001
    )


def test_a_two_point_ordered_logistic_is_the_binary_model():
    table, prior = right_or_wrong(300, 6), {"family": "optstop", "scale": 1.5}
    ordinal = measured(table, 1_000, Score(kind="ordinal", min=0, max=1), prior=prior).model_intervals(
        *ESTIMANDS
    )
    assert np.array(ordinal) == pytest.approx(
        np.array(measured(table, 1_000, prior=prior).model_intervals(*ESTIMANDS)), abs=0.001
    )


def test_one_epoch_of_continuous_scores_gives_students_interval():
    table = graded(60, 1)
    (ends,) = measured(table, score=UNIT).model_intervals("population")
    expected = stats.t.interval(0.97, 59, table.mean(), stats.sem(table[:, 0]))
    assert [ends.low[0], ends.high[0]] == pytest.approx(expected, abs=0.001)


def test_the_highest_density_interval_of_a_skewed_posterior_is_shorter_and_lower():
    table = (np.arange(100) < 2)[:, None] * 1.0
    equal, dense = (
        measured(table, interval=kind).intervals("population")[0] for kind in ("equal_tailed", "hdi")
    )
    assert dense.width < 0.97 * equal.width
    assert dense.high < equal.high


def test_the_prior_moves_a_small_sample():
    table = right_or_wrong(20, 1)
    low, high = (
        measured(table, prior={"location": at, "scale": 0.3}).model_intervals("population")[0]
        for at in (-2, 2)
    )
    assert low.high < 0.4 < 0.7 < high.low


def test_mode_and_entropy_match_dirichlet_draws():
    tallies = np.array([[0.1, 4.1, 30.1, 26.1, 9.1, 0.1], [0.1, 0.1, 40.1, 12.1, 0.1, 0.1]])
    mode, entropy = peak(PrecisionTerms(), tallies)
    assert pytest.approx(np.array([[2, 2, 3], [2, 2, 2]])) == np.array(mode).T * 5
    for run, each in enumerate(tallies):
        draws = stats.entropy(np.random.default_rng(0).dirichlet(each, 50_000), axis=1) / np.log(6)
        assert np.array(entropy)[:, run] == pytest.approx(np.quantile(draws, [0.5, *TAILS]), abs=0.012)


@pytest.mark.parametrize(
    ("table", "trials", "settings", "steps"),
    [
        (right_or_wrong(150, 10, -2), 500, {}, 2_500),
        (right_or_wrong(30_000, 5, 1), 70_000, {}, 500),
        (graded(100, 5), 250, {"score": UNIT}, 1_500),
        (np.full((100, 5), 0.7), 500, {"score": UNIT}, 1_500),
        (np.rint(4 * graded(120, 5, 0.2)), 400, {"score": FIVE}, 1_000),
        (np.rint(4 * graded(120, 5, 0.2)), 400, {"score": FIVE, "ordinal_model": "dirichlet"}, 1_000),
    ],
    ids=["binary", "binary, 30,000 items", "continuous", "constant", "ordered logistic", "dirichlet"],
)
def test_every_estimand_agrees_with_numpyro(table, trials, settings, steps):
    measurement = measured(table, trials, **settings)
    draws = sampler(measurement).draws(steps)
    for estimand, ours in zip(ESTIMANDS, measurement.model_intervals(*ESTIMANDS), strict=True):
        # The sampled ends of the population's wide interval move by more than 0.002 in a run this short.
        tolerance = 0.005 if estimand == "population" else 0.002
        assert np.array(ours) == pytest.approx(
            np.array(interval_of(draws.means[estimand], measurement.terms)), abs=tolerance
        )


@pytest.mark.parametrize(("centre", "spread"), [(-1, 0.02), (2, 1.5), (-9, 4), (15, 20), (-100, 300)])
@pytest.mark.parametrize(("epochs", "successes"), [(0, 0), (4, 4), (7, 2), (100, 37)])
def test_the_reference_sums_an_item_effect_out_as_adaptive_quadrature_does(centre, spread, epochs, successes):
    import jax

    from optstop_engine.reference.models import item_logits

    def joint(logit):
        scores = special.expit(logit) ** successes * special.expit(-logit) ** (epochs - successes)
        return stats.norm.pdf(logit, centre, spread) * scores

    reach = (centre - 10 * spread, centre + 10 * spread)
    breaks = np.clip([-30, -3, 0, 3, 30], *reach)
    expected = integrate.quad(joint, *reach, points=breaks, epsabs=0, limit=200)[0]
    nodes = sampler(measured(np.zeros((1, max(epochs, 1)))))._data[-1]
    with jax.enable_x64(True):
        _, logs = item_logits(centre, spread, np.array([epochs]), np.array([successes]), nodes)
    assert np.exp(logs).sum() == pytest.approx(expected, rel=2e-3, abs=0)


def test_the_second_opinion_agrees_and_notices_a_wrong_interval(monkeypatch):
    table = right_or_wrong(100, 10)
    design = design_of(table, delta=0.1)
    order, scores = Order.shuffled(design, 1, np.random.default_rng(0)), table.reshape(1, *design.shape)
    window = Window(design, np.full(scores.shape, Status.OK), scores)
    arguments = (design, order, decide_all(design, order, window), window, 1_000)
    assert [opinion.agrees for opinion in second_opinion(*arguments)] == [True]
    honest = Measurement.model_intervals
    monkeypatch.setattr(
        Measurement,
        "model_intervals",
        lambda *given: [each._replace(low=each.low + 0.025) for each in honest(*given)],
    )
    assert [opinion.agrees for opinion in second_opinion(*arguments)] == [False]


@pytest.mark.parametrize(
    "shares", [[0.2, 0.2, 71.2, 0.2, 0.2], [0.2, 0.2, 0.2, 0.2, 71.2], [9, 30, 50, 20, 4]]
)
def test_the_saddlepoint_finds_the_tails_of_a_dirichlet_mean(shares):
    draws = np.random.default_rng(0).dirichlet(shares, 200_000) @ np.linspace(0, 1, 5)
    mean = np.array(shares) / sum(shares)
    excess = np.quantile(draws, [0.015, 0.985]) - mean @ np.linspace(0, 1, 5)
    grid = np.linspace(-0.06, 0.06, 2_401)
    scores = dirichlet_mean_scores(mean[None], np.array([draws.var()]), grid)
    found = np.interp([0.015, 0.985], special.ndtr(scores), grid)
    assert found == pytest.approx(excess, abs=0.05 * np.ptp(excess))


@pytest.mark.parametrize("model", ["ordered_logistic", "dirichlet"])
def test_mcmc_accepts_a_bundle_whose_ratings_are_all_equal(tmp_path, model):
    registry = Registry(tmp_path / "registry")
    fields = {"experiment": EXP, "models": ["a"], "score": {"kind": "ordinal", "min": 1, "max": 5}}
    registry.register(fields | {"precision": {"ordinal_model": model}}, items(200))
    assert collect(registry, lambda trial: 3).groups[0].trials == 71
    registry.export(EXP, bundle := tmp_path / "bundle.zip")
    assert "NumPyro agrees" in cli("verify", bundle, "--key", registry.keys().public_key, "--mcmc")
