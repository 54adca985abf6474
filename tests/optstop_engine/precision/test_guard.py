import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from optstop_engine.precision.quantiles import skewed_quantile
from tests.optstop_engine.precision.cases import ESTIMANDS, UNIT, graded, measured, right_or_wrong

WIDTH_IN_ERRORS = 2 * stats.norm.ppf(0.985)


@pytest.mark.parametrize("shape", [1, 3, 50])
@pytest.mark.parametrize("sign", [1, -1])
def test_quantiles_match_the_gamma(shape, sign):
    levels = np.array([0.015, 0.5, 0.985])
    found = skewed_quantile(
        np.float64(sign * shape), np.float64(shape), 2.0 * sign * shape, sign * stats.norm.ppf(levels)
    )
    assert sign * found == pytest.approx(stats.gamma.ppf(levels, shape), abs=0.025)


@pytest.mark.parametrize(("successes", "trials"), [(3, 400), (50, 100), (90, 100), (700, 2_000)])
def test_one_epoch_gives_the_binomial_interval(successes, trials):
    table = (np.arange(trials) < successes)[:, None] * 1.0
    guard = measured(table).guarded("benchmark")
    low, high = proportion_confint(successes, trials, 0.03, "jeffreys")
    assert [guard.low[0], guard.high[0]] == pytest.approx([low, high], abs=0.06 * (high - low))


def test_repeats_narrow_nothing_until_there_are_thirty():
    table = np.repeat(right_or_wrong(200, 1), 10, axis=1)
    first, before, after = (
        measured(table, trials).intervals("benchmark")[0].width[0] for trials in (200, 229, 230)
    )
    assert before > 0.95 * first
    assert after < 0.5 * first


def test_widths_follow_the_variance_components():
    table = graded(4_000, 10, between=0.12, within=0.08)
    between, within = 0.12**2, 0.08**2
    expected = {
        "benchmark": within / 12_000,
        "full_run": within * (1 / 12_000 - 1 / 40_000),
        "population": between / 4_000 + within / 12_000,
    }
    for estimand in ESTIMANDS:
        width = measured(table, 12_000, UNIT).guarded(estimand).width[0]
        assert width == pytest.approx(WIDTH_IN_ERRORS * np.sqrt(expected[estimand]), rel=0.03)


def test_post_stratifying_weights_strata_by_their_planned_shares():
    strata = np.arange(20_000) % 2
    strata[:3_000] = 0
    table = (0.2 + 0.5 * strata + np.random.default_rng(0).uniform(0, 0.2, 20_000))[:, None]
    (ends,) = measured(table, 6_000, UNIT, {"prior_score": strata}).intervals("benchmark")
    parts = [(np.mean(strata == each), table[:6_000][strata[:6_000] == each]) for each in (0, 1)]
    assert ends.estimate[0] == pytest.approx(sum(share * seen.mean() for share, seen in parts))
    error = np.sqrt(sum(share**2 * seen.var(ddof=1) / len(seen) for share, seen in parts))
    assert ends.width[0] == pytest.approx(WIDTH_IN_ERRORS * error, rel=0.08)


def test_copies_within_a_cluster_add_nothing_for_the_population():
    table = right_or_wrong(300, 1)
    copied = measured(
        np.repeat(table, 5, axis=0), columns={"cluster": np.arange(1_500) // 5}, estimand="population"
    )
    assert np.array(copied.guarded("population")) == pytest.approx(
        np.array(measured(table).guarded("population")), abs=0.001
    )


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_three_unanimous_items_leave_a_wide_interval_that_reaches_the_bound(value):
    (ends,) = measured(np.full((3, 1), value)).intervals("benchmark")
    assert ends.width[0] > 0.5
    assert ends.low[0] <= value <= ends.high[0]
