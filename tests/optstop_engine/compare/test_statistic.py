"""The statistic against a general optimiser, its screens, and the tools under it."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import binom, chisquare

from optstop_engine.compare.draws import binomial, multinomial
from optstop_engine.compare.evidence import Sample
from optstop_engine.compare.lattice import TwoPointNull
from optstop_engine.compare.statistic import Claim, EProcess, LikelihoodRatio

DIFFERENCES = st.lists(st.one_of(st.sampled_from([-1.0, 0.0, 1.0]), st.floats(-1, 1)), max_size=60)
CLAIMS = st.builds(Claim, st.sampled_from([1, -1]), st.sampled_from([0.0, -0.05, -0.5, -0.99, 0.2]))


def sample_of(differences):
    return Sample.of_units(np.array([differences], dtype=float), np.ones((1, len(differences)), dtype=int))


def oracle(differences, sign, null):
    gains = (sign * np.asarray(differences, dtype=float) - null) / (1 + null)
    best = minimize_scalar(
        lambda stake: -np.log1p(stake * gains).sum() - 0.5 * np.log1p(-stake),
        bounds=(0, 1 - 1e-12),
        options={"xatol": 1e-13},
    )
    return max(0.0, -2 * best.fun) ** 0.5


@settings(max_examples=300)
@given(DIFFERENCES, CLAIMS)
def test_the_statistic_is_the_best_stakes_wealth(differences, claim):
    value = LikelihoodRatio(1).value(sample_of(differences), *claim)[0]
    assert value == pytest.approx(oracle(differences, *claim), abs=1e-6)


@settings(max_examples=300)
@given(DIFFERENCES, CLAIMS, st.sampled_from([LikelihoodRatio(1), EProcess(1)]))
def test_the_screens_never_change_an_answer(differences, claim, statistic):
    sample = sample_of(differences)
    value = statistic.value(sample, *claim)[0]
    assert value < 0.01 or statistic.may_reach(sample, claim, value - 1e-7)[1][0] >= value
    assert not len(statistic.surely_reaches(sample, claim, value + 1e-6))


@settings(max_examples=100)
@given(DIFFERENCES, st.sampled_from([1, -1]), st.floats(0.5, 6))
def test_a_confidence_limit_is_where_the_statistic_meets_the_bound(differences, sign, bound):
    limit = sign * LikelihoodRatio(1).confidence_limit(sample_of(differences), sign, bound)[0]
    assert oracle(differences, sign, limit + 1e-6) < bound
    assert limit < -1 + 1e-5 or oracle(differences, sign, limit - 1e-6) > bound


def test_the_e_process_is_a_fair_game_under_a_skewed_null():
    """Exact expected wealth, over every count of total losses in 40 units."""
    losses = np.arange(41)
    sample = Sample(np.array([[-1.0], [0.05 / 0.95]]), np.ones((2, 1)), np.array([losses, 40.0 - losses]))
    wealth = np.exp(EProcess(1)._log_wealth(sample, sample.sums))
    assert binom.pmf(losses, 40, 0.05) @ wealth == pytest.approx(1)


def test_padding_counts_for_nothing_and_clusters_are_weighted_by_their_items():
    sample = Sample.of_units(np.array([[9.0, -1.0, 0.0]]), np.array([[9, 1, 0]]))
    assert sample.counts.sum() == 2
    assert sample.mean_and_error()[0] == pytest.approx([0.8])


def test_exact_error_rates_match_an_enumeration():
    looks, bounds = (4, 7, 10), np.array([1.9, 1.6, 1.2])
    crossing = {
        path
        for path in product((-1, 1), repeat=10)
        if any(oracle(path[:units], 1, 0) >= bound for units, bound in zip(looks, bounds, strict=True))
    }
    null = TwoPointNull(looks, 0.0, 0.5)
    assert null.error_rate(bounds) == pytest.approx(len(crossing) / 2**10)
    lifted = null.raised(bounds, 0.05)
    assert null.error_rate(lifted) <= 0.05 < null.error_rate(lifted - 0.005)


@pytest.mark.parametrize(
    ("trials", "chance"), [(1, 0.5), (15, 0.02), (16, 0.9), (200, 0.15), (511, 0.5), (900, 0.3)]
)
def test_draws_follow_the_binomial_distribution(trials, chance):
    drawn = binomial(np.random.default_rng(0), np.full(400_001, trials), trials, chance)
    expected = binom.pmf(np.arange(trials + 1), trials, chance) * len(drawn)
    # Counts too rare for the test share a bin with the commonest one.
    bins = np.where(expected > 5, np.arange(trials + 1), expected.argmax())
    observed, expected = (
        np.bincount(bins, each) for each in (np.bincount(drawn, minlength=trials + 1), expected)
    )
    assert chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_multinomial_draws_add_up_and_have_their_means():
    trials = np.arange(200_000) % 41
    counts = np.array(multinomial(np.random.default_rng(0), trials, 40, [0.1, 0.6, 0.3]))
    assert (counts.sum(axis=0) == trials).all()
    assert counts.min() == 0
    assert counts.mean(axis=1) == pytest.approx([2, 12, 6], abs=0.03)
