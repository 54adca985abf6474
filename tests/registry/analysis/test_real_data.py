"""Public results, against figures worked out here with pandas, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import calibration, metrics

from registry.analysis import analyze
from tests.optstop_engine.measure.oracles import with_extremes
from tests.support import cli

SIGNS = {"A_WIN": -1, "TIE": 0, "B_WIN": 1}


@pytest.fixture
def data(shared):
    def read(name, **options):
        path = shared / "data" / f"{name}.csv"
        return pd.read_csv(path), analyze(path, orderings=0, **options)

    return read


def test_20news(data):
    rows, found = data("f_20news")
    (details,) = found.descriptive.groups
    classes = details.classification
    assert found.groups[0].estimate == pytest.approx(metrics.accuracy_score(rows.label, rows.predicted))
    assert [each.f1.estimate for each in classes.classes] == pytest.approx(
        metrics.f1_score(rows.label, rows.predicted, average=None)
    )
    assert [each.estimate for _, each in classes.macro] == pytest.approx(
        metrics.precision_recall_fscore_support(rows.label, rows.predicted, average="macro")[:3]
    )
    assert [row[:-1] for row in classes.confusion] == metrics.confusion_matrix(
        rows.label, rows.predicted
    ).tolist()
    accuracy, stated = calibration.calibration_curve(
        rows.score, rows.confidence, n_bins=10, strategy="uniform"
    )
    counts = np.histogram(rows.confidence, 10, (0, 1))[0]
    assert details.calibration.ece == pytest.approx(
        np.average(np.abs(accuracy - stated), weights=counts[counts > 0])
    )


def test_qlora_shows_its_position_bias(data):
    rows, found = data("c_qlora_oa", judge="GPT-4")
    rows["score"] = rows.verdict.map(SIGNS)
    for bias, comparison in zip(found.descriptive.position_bias, found.comparisons, strict=True):
        orders = rows[rows.candidate == comparison.candidate].pivot(
            index="item", columns="shown_first", values="score"
        )
        assert (comparison.units, comparison.estimate) == (953, pytest.approx(orders.mean(axis=1).mean()))
        orders = orders.dropna()
        expected = with_extremes((orders.candidate - orders.baseline) / 2, -1, 1)
        assert (bias.advantage.low, bias.advantage.high) == pytest.approx(expected)
        assert bias.advantage.low > 0
        assert bias.flipped.estimate == pytest.approx((orders.candidate != orders.baseline).mean())
    assert any("shown first in 3 of 3" in warning for warning in found.descriptive.warnings)
    assert [each.model for each in found.descriptive.self_judging] == ["gpt-4"]


def test_pandalm_keeps_judges_apart_and_claims_no_position_bias(data):
    rows, found = data("c_pandalm")
    assert len(found.comparisons) == 20
    assert all(each.advantage is None for each in found.descriptive.position_bias)
    opinions = rows.assign(score=rows.verdict.map(SIGNS)).pivot(
        index=["candidate", "item"], columns="judge", values="score"
    )
    assert len(found.descriptive.agreement) == 10
    for each in found.descriptive.agreement:
        pairs = opinions[[each.judge, each.reference]].dropna()
        assert (each.pairs, each.kappa.estimate) == (
            len(pairs),
            pytest.approx(metrics.cohen_kappa_score(*pairs.T.to_numpy())),
        )


def test_hanna_judges_against_the_people(data, shared):
    people, found = data("d_hanna_human")
    means = people.groupby(["model", "task", "item"]).score.mean()
    for each in found.groups:
        items = means[each.key["model"], each.key["task"]]
        assert (each.low, each.high) == pytest.approx(with_extremes(items, 1, 5))
    rows, found = data("d_hanna_llm_judges", reference=shared / "data" / "d_hanna_human.csv")
    rows = rows.join(means.rename("people"), on=["model", "task", "item"]).dropna()
    assert len(found.descriptive.agreement) == 12
    for each in found.descriptive.agreement:
        part = rows[(rows.judge == each.judge) & (rows.task == each.task)]
        assert each.pearson == pytest.approx(stats.pearsonr(part.score, part.people)[0])
        assert each.spearman == pytest.approx(stats.spearmanr(part.score, part.people)[0])


def test_tasks_on_different_scales(data):
    rows, found = data("e_hanna")
    expected = rows.groupby(["model", "task"]).score.mean().to_dict()
    assert {(each.key["model"], each.key["task"]): each.estimate for each in found.groups} == pytest.approx(
        expected
    )


def test_cruxeval_gives_the_published_pass_at_5(data):
    _, found = data("a_cruxeval_input")
    (details,) = (each for each in found.descriptive.groups if each.key["model"] == "gpt-4-0613")
    assert details.pass_at_k[5].estimate == pytest.approx(0.768, abs=5e-4)


def test_mmlu_pro_and_counts(data):
    rows, found = data("b_mmlu_pro")
    wide = rows.pivot(index="item", columns="model", values="score")
    for each in found.comparisons:
        change = wide[each.candidate] - wide[each.baseline]
        assert each.p_value == pytest.approx(
            stats.binomtest((change > 0).sum(), (change != 0).sum()).pvalue, rel=1e-6, abs=1e-300
        )
    by_slice = {
        (each.key["model"], part.name): part.estimate
        for each in found.descriptive.groups
        for part in each.slices
    }
    assert by_slice == pytest.approx(rows.groupby(["model", "slice"]).score.mean().to_dict())
    rows, found = data("a_terminal_bench_counts")
    expected = (rows.successes / rows.trials).groupby(rows.model).mean().to_dict()
    assert {each.key["model"]: each.estimate for each in found.groups} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("words", "means"),
    [
        ("inspect/baseline.eval inspect/candidate.json", [2 / 3, 53 / 60]),
        ("promptfoo/results.json", [2 / 3, 53 / 60]),
        ("promptfoo/results.csv", [2 / 3, 53 / 60]),
        (
            "lm-eval/baseline lm-eval/candidate --where task=sums_gen --where filter=strict-match",
            [0.45, 0.65],
        ),
    ],
)
def test_harness_output(shared, monkeypatch, words, means):
    """The candidate has 52 right of 60, and one failed trial on an item that it otherwise always gets right."""
    monkeypatch.chdir(shared / "formats")
    found = cli("analyze", *words.split(), "--json")
    assert [each["estimate"] for each in found["groups"]] == pytest.approx(means)
    assert found["comparisons"][0]["units"] == 20
