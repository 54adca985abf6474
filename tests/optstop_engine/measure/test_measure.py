import itertools
import math

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import calibration, metrics
from statsmodels.stats import contingency_tables, inter_rater, proportion

from optstop_engine import measure
from optstop_engine.measure import Intervals, Units
from tests.optstop_engine.measure.oracles import with_extremes

ANALYTIC, STUDENT, BOOTSTRAP = Intervals(), Intervals(method="student"), Intervals(method="bootstrap")


def ends(figure):
    return figure.low, figure.high


def successes(right, count):
    return (np.arange(count) < right).astype(float)


@given(st.integers(2, 400), st.floats(0, 1), st.sampled_from([0.8, 0.95, 0.99]))
def test_a_share_of_single_trials_has_wilsons_interval(count, rate, confidence):
    right = round(rate * count)
    expected = proportion.proportion_confint(right, count, 1 - confidence, "wilson")
    assert ends(Intervals(confidence).share(successes(right, count))) == pytest.approx(expected, abs=1e-9)


def test_graded_scores_have_students_interval_and_equal_clusters_the_robust_one():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(12), 5)
    values = rng.normal(5, 1, 12)[clusters] + rng.normal(0, 0.5, 60)
    assert ends(ANALYTIC.mean(Units.of(values), (0, 10))) == pytest.approx(with_extremes(values, 0, 10))
    assert ends(STUDENT.mean(Units.of(values), (0, 10))) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    fit = sm.OLS(values, np.ones(60)).fit(cov_type="cluster", cov_kwds={"groups": clusters}, use_t=True)
    assert ends(STUDENT.mean(Units.of(values, clusters), (0, 10))) == pytest.approx(fit.conf_int()[0])


def coverage(figure, count, usual, far, share):
    """Exact, for values that are `far` with the chance `share`, and otherwise within 0.01 of `usual`."""
    held, truth = 0, usual + share * (far - usual)
    for seen in range(min(count, 60)):
        jitter = np.linspace(-0.01, 0.01, count - seen)
        found = figure(Units.of(np.append(usual + jitter, np.full(seen, far))))
        held += stats.binom.pmf(seen, count, share) * (found.low <= truth <= found.high)
    return held


@pytest.mark.parametrize(("count", "share"), [(20, 0.04), (30, 0.04), (30, 0.1), (100, 0.03), (500, 0.006)])
@pytest.mark.parametrize("confidence", [0.95, 0.99])
def test_default_intervals_cover_when_a_far_score_is_rare(count, share, confidence):
    intervals = Intervals(confidence)
    for figure, usual, far in (
        (lambda units: intervals.mean(units, (0, 1)), 0.9, 0),
        (lambda units: intervals.mean(units, (0, 1), binary=True), 0.9, 0),
        (lambda units: intervals.difference(units, 1), 0.04, -0.9),
    ):
        assert coverage(figure, count, usual, far, share) > confidence - 0.005


def test_a_plain_t_interval_does_not():
    assert coverage(lambda units: STUDENT.mean(units, (0, 1)), 30, 0.9, 0, 0.04) < 0.75


def test_intervals_cover_under_unequal_clusters_where_ignoring_them_does_not():
    rng, runs, held = np.random.default_rng(1), 1500, np.zeros(3)
    clusters = np.repeat(np.arange(20), rng.integers(2, 60, 20))
    for _ in range(runs):
        values = (rng.random(len(clusters)) < rng.beta(3, 1.5, 20)[clusters]).astype(float)
        held += [
            each.low <= 2 / 3 <= each.high
            for each in (
                STUDENT.share(values, clusters),
                ANALYTIC.share(values),
                ANALYTIC.share(values, clusters),
            )
        ]
    assert 0.935 < held[0] / runs < 0.98
    assert held[1] / runs < 0.7
    assert held[2] / runs > 0.95


@pytest.mark.parametrize("intervals", [ANALYTIC, STUDENT, BOOTSTRAP])
def test_equal_values_and_single_units_claim_no_certainty(intervals):
    assert intervals.share(np.zeros(30)).high == pytest.approx(
        proportion.proportion_confint(0, 30, method="wilson")[1]
    )
    assert intervals.difference(Units.of(np.zeros(30)), 4).high > 0.1
    assert ends(intervals.mean(Units.of(np.array([2.0, 4.0]), np.zeros(2, int)), (1, 5))) == (1, 5)


@pytest.mark.parametrize("graded", [False, True])
def test_the_bootstrap_matches_scipys_and_ignores_row_order(graded):
    rng = np.random.default_rng(2)
    clusters = rng.integers(300, size=600)
    values = rng.beta(2, 5, 600) if graded else (rng.random(600) < 0.3).astype(float)
    units = Units.of(values, clusters)
    expected = stats.bootstrap(
        units,
        lambda totals, sizes, axis: totals.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        random_state=0,
    ).confidence_interval
    found = BOOTSTRAP.mean(units, (0, 1))
    assert ends(found) == pytest.approx(expected, abs=0.03 * (expected.high - expected.low))
    assert ends(BOOTSTRAP.mean(Units(units.totals[::-1], units.sizes[::-1]), (0, 1))) == pytest.approx(
        ends(found)
    )
    assert Intervals(method="bootstrap", seed=1).mean(units, (0, 1)) != found


@pytest.mark.parametrize(
    ("count", "win", "loss"), [(30, 0.1, 0.02), (60, 0.3, 0.3), (100, 0.03, 0.0), (50, 0.6, 0.1)]
)
def test_paired_binary_intervals_have_their_exact_coverage(count, win, loss):
    held = 0
    for wins, losses in itertools.product(range(count + 1), repeat=2):
        if wins + losses <= count:
            ties = count - wins - losses
            chance = (
                math.comb(count, wins)
                * math.comb(count - wins, losses)
                * win**wins
                * loss**losses
                * (1 - win - loss) ** ties
            )
            found = ANALYTIC.difference(Units.of(np.repeat([1.0, -1, 0], [wins, losses, ties])), 1)
            held += chance * (found.low <= win - loss <= found.high)
    assert held > 0.94


def test_a_gap_between_shares_has_newcombes_interval():
    found = measure.gap(ANALYTIC.share(successes(56, 70)), ANALYTIC.share(successes(48, 80)))
    assert ends(found) == pytest.approx(
        proportion.confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
    )


@given(st.integers(0, 500), st.integers(0, 500))
def test_mcnemar_is_exact(wins, losses):
    expected = contingency_tables.mcnemar([[5, wins], [losses, 5]], exact=True).pvalue
    assert measure.mcnemar(wins, losses) == pytest.approx(expected, rel=1e-9)
    assert measure.permutation_p(np.repeat([0.5, -0.5, 0], [wins, losses, 3])) == (
        pytest.approx(expected, rel=1e-9),
        "mcnemar",
    )


@settings(max_examples=40)
@given(st.lists(st.integers(-6, 6), min_size=2, max_size=10))
def test_small_permutation_tests_enumerate_every_sign(thirds):
    signs = np.array(list(itertools.product((-1, 1), repeat=len(thirds))))
    assert measure.permutation_p(np.array(thirds) / 3)[0] == pytest.approx(
        np.mean(np.abs(signs @ thirds) >= abs(sum(thirds)))
    )


@pytest.mark.parametrize("count", [60, 600])
def test_large_permutation_tests_match_scipys(count):
    values = np.random.default_rng(3).standard_t(3, count)
    values += 1.8 * values.std() / count**0.5 - values.mean()  # a p-value near 0.07
    expected = stats.permutation_test((values,), np.sum, permutation_type="samples", random_state=0).pvalue
    assert measure.permutation_p(values) == (
        pytest.approx(expected, abs=4 * (3 * expected / 9999) ** 0.5),
        "permutation",
    )


def test_a_far_tail_is_bounded_past_the_resamples_reach():
    p_value, test = measure.permutation_p(np.linspace(1, 2, 60))
    assert test == "permutation"
    assert 2 * 0.5**60 <= p_value < 1e-10


@given(st.integers(1, 200), st.data())
def test_pass_at_k_is_the_share_of_subsets_with_a_success(trials, data):
    right, k = data.draw(st.integers(0, trials)), data.draw(st.integers(1, trials))
    found = measure.pass_at_k(np.array([right]), np.array([trials]), k)
    assert found[0] == pytest.approx(1 - math.comb(trials - right, k) / math.comb(trials, k))


def test_classes_match_scikit_learn_and_a_plain_bootstrap():
    rng = np.random.default_rng(4)
    labels = rng.choice(4, 800, p=[0.5, 0.25, 0.15, 0.1])
    predicted = np.where(rng.random(800) < 0.7, labels, rng.integers(5, size=800))
    found = measure.classification("abcd", labels, predicted, np.arange(800), ANALYTIC)
    *expected, support = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(4), average=None
    )
    for name, values in zip(("precision", "recall", "f1"), expected, strict=True):
        assert [getattr(each, name).estimate for each in found.classes] == pytest.approx(values)
        assert getattr(found.macro, name).estimate == pytest.approx(values.mean())
    assert [each.support for each in found.classes] == support.tolist()
    assert found.confusion == metrics.confusion_matrix(labels, predicted)[:4].tolist()
    draws = [
        metrics.f1_score(labels[at], predicted[at], labels=range(4), average=None)
        for at in rng.integers(800, size=(500, 800))
    ]
    assert ends(found.macro.f1) == pytest.approx(
        np.quantile(np.mean(draws, axis=1), (0.025, 0.975)), abs=0.008
    )
    assert ends(found.classes[1].f1) == pytest.approx(
        np.quantile(draws, (0.025, 0.975), axis=0)[:, 1], abs=0.012
    )

    repeated = measure.classification(
        "abcd", *(np.tile(each, 9) for each in (labels, predicted, np.arange(800))), ANALYTIC
    )
    assert ends(repeated.macro.f1) == pytest.approx(ends(found.macro.f1), abs=0.005)


def test_many_unlike_units_are_bootstrapped_in_batches():
    rng = np.random.default_rng(5)
    labels = rng.integers(10, size=15_000)
    predicted = np.where(rng.random(15_000) < 0.5, labels, rng.integers(10, size=15_000))
    single, batched = (
        measure.classification("0123456789", labels, predicted, np.arange(15_000) // size, ANALYTIC).macro.f1
        for size in (1, 5)
    )
    assert batched.high - batched.low == pytest.approx(single.high - single.low, rel=0.12)


def test_a_perfect_classifier_still_has_an_interval():
    labels = np.arange(20) % 2
    assert measure.classification("ab", labels, labels, np.arange(20), ANALYTIC).macro.f1.low < 0.9


def test_calibration_matches_scikit_learn():
    rng = np.random.default_rng(6)
    confidence = rng.random(500)
    correct = (rng.random(500) < confidence**2).astype(float)
    found = measure.reliability(confidence, correct, np.arange(500), ANALYTIC)
    accuracy, stated = calibration.calibration_curve(correct, confidence, n_bins=10, strategy="uniform")
    assert [each.accuracy.estimate for each in found.bins] == pytest.approx(accuracy)
    assert found.ece == pytest.approx(
        np.histogram(confidence, 10, (0, 1))[0] @ np.abs(accuracy - stated) / 500
    )
    assert found.brier == pytest.approx(metrics.brier_score_loss(correct, confidence))


def test_agreement_matches_its_oracles():
    rng = np.random.default_rng(7)
    first = rng.integers(1, 6, 400).astype(float)
    second = np.clip(first + rng.integers(-1, 3, 400), 1, 5)
    found = measure.agreement(first, second, np.arange(400), ANALYTIC)
    kappa = inter_rater.cohens_kappa(metrics.confusion_matrix(first, second))
    assert found.kappa.estimate == pytest.approx(kappa.kappa)
    assert ends(found.kappa) == pytest.approx((kappa.kappa_low, kappa.kappa_upp), abs=5e-4)
    assert found.weighted_kappa == pytest.approx(
        metrics.cohen_kappa_score(first, second, weights="quadratic")
    )
    assert (found.pearson, found.spearman) == pytest.approx(
        (stats.pearsonr(first, second)[0], stats.spearmanr(first, second)[0])
    )
    same = measure.agreement(np.ones(9), np.ones(9), np.arange(9), ANALYTIC)
    assert (same.agreement.estimate, same.kappa, same.weighted_kappa, same.pearson) == (1, None, None, None)
