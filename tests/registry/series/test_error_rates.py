"""Series that reuse one draw of the baseline keep their error rates, through the production rule."""

import numpy as np
from scipy.stats import binomtest

from benchmarks.series import GAIN, power_after, simulate


def test_per_run_keeps_each_run_at_alpha():
    first, _, last = simulate("per_run", "population", np.zeros((1000, 3)), np.random.default_rng(0)).false.T
    for week in (first, last):
        assert week.any()
        assert binomtest(int(week.sum()), len(week), 0.05, "greater").pvalue > 0.001


def test_online_fdr_keeps_equal_models_from_passing_where_per_run_does_not():
    def share_with_a_false_pass(error):
        return (
            simulate(error, "population", np.zeros((200, 8)), np.random.default_rng(0))
            .false.any(axis=1)
            .mean()
        )

    assert share_with_a_false_pass("online_fdr") <= 0.05 < share_with_a_false_pass("per_run")


def test_online_fdr_finds_a_gain_after_fifty_failures():
    assert power_after(50, "population", GAIN, 200, np.random.default_rng(0)) > 0.9
