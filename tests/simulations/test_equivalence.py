import numpy as np
import pytest
from scipy import special, stats

from simulations.equivalence import HETEROGENEITY_SCALE, Effect, pool, truncation

SCORES = np.random.default_rng(0).uniform(0.3, 0.7, (400, 4))
HALF = np.full(400, 2)


def test_the_effect_is_the_paired_t_interval():
    differences = SCORES.mean(axis=1) - SCORES[:, :2].mean(axis=1)
    effect = truncation({}, SCORES, HALF).effect
    expected = stats.t.interval(0.94, 399, differences.mean(), stats.sem(differences))
    assert (effect.low, effect.high) == pytest.approx(expected, abs=2e-4)
    assert effect.verdict == "equivalent"


def test_drift_between_epochs_is_found():
    assert truncation({}, SCORES + np.array([0, 0, 0.1, 0.1]), HALF).effect.verdict == "different"


def test_three_unanimous_items_prove_nothing():
    assert truncation({}, np.ones((3, 4)), HALF[:3]).effect.verdict == "undecided"


def test_with_one_epoch_the_effect_is_that_of_the_items_left_out():
    found = truncation({}, SCORES[:, :1], (np.arange(400) < 100) * 1)
    assert not found.paired
    assert found.effect.estimate == pytest.approx(SCORES[:, 0].mean() - SCORES[:100, 0].mean())
    assert found.error == pytest.approx(SCORES[:, 0].std() * np.sqrt(1 / 100 - 1 / 400), rel=0.02)
    assert truncation({}, SCORES, 2 * HALF).effect is None


def test_pooling_matches_a_dense_grid():
    effects, errors = np.array([0.01, -0.004, 0.02, 0.001]), np.array([0.005, 0.002, 0.01, 0.001])
    blank = truncation({}, SCORES, HALF)
    groups = [
        blank.model_copy(
            update={"error": error, "effect": Effect(estimate=effect, low=0, high=0, verdict="undecided")}
        )
        for effect, error in zip(effects, errors, strict=True)
    ]
    means, spreads = np.linspace(-0.06, 0.06, 1_201), np.arange(0.00005, 0.1, 0.0001)
    log_density = stats.norm.logpdf(effects, means[:, None, None], np.hypot(errors, spreads[:, None])).sum(
        axis=2
    )
    density = special.softmax(log_density + stats.norm.logpdf(spreads, 0, HETEROGENEITY_SCALE))
    marginal = density.sum(axis=1)
    densest = np.argsort(-marginal)
    inside = means[densest[np.cumsum(marginal[densest]) < 0.97]]
    pooled = pool(groups)
    assert (pooled.effect.low, pooled.effect.high) == pytest.approx((inside.min(), inside.max()), abs=3e-4)
    assert pooled.heterogeneity == pytest.approx(density.sum(axis=0) @ spreads, rel=0.01)
    assert pooled.effect.estimate < pooled.shrunk[2] < effects[2]
