import datetime
import json
import shlex

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from plans import BadInput
from registry import analysis
from registry.report.sources import finding_report
from tests.optstop_engine.measure.oracles import with_extremes
from tests.support import cli, scores


def analyze(rows, **options):
    return analysis.analyze(rows, **{"orderings": 0} | options)


def table(**models):
    return [
        {"model": model, "item": n, "score": score}
        for model, values in models.items()
        for n, score in enumerate(values)
    ]


def test_twelve_against_three_by_the_command(tmp_path):
    rows = table(b=[1] * 12 + [0] * 3 + [1] * 85, a=[0] * 12 + [1] * 88)
    pl.DataFrame(rows).write_csv(path := tmp_path / "results.csv")
    found = cli(
        "analyze", path, "--baseline", "a", "--orderings", 0, "--json", "--registry", tmp_path / "unused"
    )
    assert [(each["key"], each["trials"], each["estimate"]) for each in found["groups"]] == [
        ({"model": "b"}, 100, 0.97),
        ({"model": "a"}, 100, 0.88),
    ]
    (each,) = found["comparisons"]
    assert (each["baseline"], each["candidate"], each["units"], each["test"]) == ("a", "b", 100, "mcnemar")
    assert (each["estimate"], each["p_value"]) == pytest.approx((0.09, 0.03515625))
    text = cli("analyze", path, "--orderings", 0) + json.dumps(found)
    assert text.startswith(
        "EXPLORATORY: a minus b is -9.0 points.\nThat is too large for chance (95% interval -16.6 to"
    )
    assert "significan" not in text.lower()
    assert "winner" not in text.lower()
    assert not (tmp_path / "unused").exists()


@pytest.mark.parametrize("method", ["analytic", "bootstrap"])
def test_epochs_and_clusters_add_no_false_precision(method):
    once = scores({"a": 0.5, "b": 0.7}, 60)
    base = analyze(once, method=method)
    repeated = [row | {"epoch": epoch} for row in once for epoch in range(1, 9)]
    cloned = [
        row | {"item": f"{row['item']}-{copy}", "cluster": row["item"]} for row in once for copy in range(8)
    ]
    for found in (analyze(repeated, method=method), analyze(cloned, method=method)):
        assert found.comparisons[0].units == 60
        assert found.comparisons[0].p_value == pytest.approx(base.comparisons[0].p_value)
        for ours, theirs in zip(
            (*found.groups, *found.comparisons), (*base.groups, *base.comparisons), strict=True
        ):
            assert ours.high - ours.low == pytest.approx(theirs.high - theirs.low, rel=0.06)


def test_tasks_judges_and_releases_are_never_pooled():
    rows = table(a=[1, 1, 0, 0], b=[1, 1, 1, 0])
    for column in ("task", "judge"):
        found = analyze(
            [row | {column: "x"} for row in rows] + [row | {column: "y", "score": 5} for row in rows]
        )
        assert [(each.key[column], each.estimate) for each in found.groups] == [
            ("x", 0.5),
            ("x", 0.75),
            ("y", 5),
            ("y", 5),
        ]
        assert sorted(getattr(each, column) for each in found.comparisons) == ["x", "y"]
    found = analyze([row | {"model": "m", "release": row["model"]} for row in rows])
    assert [each.key["model"] for each in found.groups] == ["m@a", "m@b"]


def test_failures_take_the_worst_score_when_that_is_asked_for():
    rows = table(a=[5, 4, None, 3], b=[5, 4, 5, 3])
    found = analyze(rows, failed="worst")
    assert (found.groups[0].estimate, found.groups[0].scored_only, found.groups[0].failed) == (3.25, 4, 1)
    assert (found.comparisons[0].estimate, found.comparisons[0].scored_only) == (1, 0)
    assert analyze(rows, failed="worst", higher_is_better=False).groups[0].estimate == 4.25


def test_retries_copies_repeats_and_unknowns():
    rows = table(a=[1, 0, None])
    assert analyze([*rows, rows[2] | {"attempt": 2, "score": 1}]).groups[0].estimate == pytest.approx(2 / 3)
    assert analyze(rows * 2).trials == 3
    repeats = analyze([*rows, rows[0], rows[0] | {"score": 0}])
    assert (repeats.trials, repeats.groups[0].estimate) == (5, pytest.approx(1 / 3))
    (unknown,) = analyze([*rows[:2], rows[2] | {"status": "unknown"}]).groups
    assert (unknown.estimate, unknown.missing_share) == (0.5, 1 / 3)


def test_pairs_use_shared_items_and_holm_counts_them_all():
    rows = [*scores({"a": 0.4, "b": 0.6, "c": 0.7}, 80)[10:], {"model": "d", "item": "other", "score": 1}]
    found = analyze(rows, all_pairs=True)
    assert [(each.baseline, each.candidate, each.units) for each in found.comparisons] == [
        ("a", "b", 70),
        ("a", "c", 70),
        ("b", "c", 80),
    ]
    least = min(found.comparisons, key=lambda each: each.p_value)
    assert least.holm_p == pytest.approx(3 * least.p_value)
    assert any("share no item" in note for note in found.notes)


def verdicts(count, verdict, orders=lambda n: ("baseline", "candidate")):
    return [
        {"item": n, "baseline": "a", "candidate": "gpt-4", "shown_first": first, "verdict": verdict(n, first)}
        for n in range(count)
        for first in orders(n)
    ]


def test_a_judge_that_always_takes_the_first_answer():
    rows = verdicts(40, lambda n, first: "A_WIN" if first == "baseline" else "B_WIN")
    found = analyze(rows, judge="openai/GPT-4-0613")
    (bias,) = found.descriptive.position_bias
    assert (bias.first_preferred, bias.advantage.estimate, bias.flipped.estimate, bias.reversed) == (
        1,
        1,
        1,
        1,
    )
    assert (found.comparisons[0].estimate, found.comparisons[0].units) == (0, 40)
    assert [each.model for each in found.descriptive.self_judging] == ["gpt-4"]
    assert not analyze(rows, judge="gpt-4o").descriptive.self_judging


def test_a_better_candidate_mostly_shown_first_is_no_position_bias():
    rows = verdicts(
        200, lambda n, first: "B_WIN" if n % 5 else "A_WIN", lambda n: ["candidate" if n % 8 else "baseline"]
    )
    found = analyze(rows, baseline="gpt-4")
    assert found.descriptive.position_bias[0].advantage.estimate == pytest.approx(0)
    assert not found.descriptive.warnings
    assert (found.comparisons[0].candidate, found.comparisons[0].estimate) == ("a", pytest.approx(-0.6))


def test_leakage_checks_and_slice_coverage():
    items = [
        {
            "item": n,
            "date": "2023-05-01T10:00" if n < 40 else "2025-01-01",
            "split": "Public" if n < 40 else "private",
            "slice": "normal" if n % 10 else "boundary",
            "input": f"Question {n}" if n else " question  1",
        }
        for n in range(100)
    ]
    found = analyze(
        table(a=[int(n < 40 or n % 2) for n in range(100)]),
        items=items,
        cutoffs={"a": datetime.date(2024, 1, 1)},
    ).descriptive
    assert [(each.by, each.exposed_items, each.gap.estimate) for each in found.leakage] == [
        ("date", 40, 0.5),
        ("visibility", 40, 0.5),
    ]
    assert found.duplicates.examples == [["0", "1"]]
    assert found.slice_coverage == {"normal": 90, "boundary": 10, "adversarial": 0}
    assert [(each.name, each.estimate) for each in found.groups[0].slices] == [
        ("boundary", 0.4),
        ("normal", pytest.approx(66 / 90)),
    ]
    assert len(found.warnings) == 3


def test_stability_and_pass_at_k():
    runs = np.array([[1, 1, 1], [0, 0, 0], [1, 0, 0], [1, 1, 0]])
    rows = [{"model": "a", "item": n, "epoch": e + 1, "score": int(s)} for (n, e), s in np.ndenumerate(runs)]
    (found,) = analyze(rows).descriptive.groups
    assert [each.estimate for each in found.pass_at_k.values()] == pytest.approx(
        [0.5, (1 + 2 / 3 + 1) / 4, 0.75]
    )
    assert (found.stability.epoch_means, found.stability.changing.estimate) == ([0.75, 0.5, 0.25], 0.5)
    counts = [
        {"model": "a", "item": n, "successes": int(run.sum()), "trials": 3} for n, run in enumerate(runs)
    ]
    (counted,) = analyze(counts).descriptive.groups
    assert (counted.pass_at_k, counted.stability.epoch_means) == (found.pass_at_k, [])


def test_the_printed_commands_give_the_printed_saving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(scores({"a b": 0.9, "c": 0.97}, 500, 3)).write_csv("my results.csv")
    savings = cli("analyze", "my results.csv", "--json")["savings"]
    _, replayed = (cli(*shlex.split(command)[1:], "--json") for command in savings["commands"])
    assert savings["saved"] == pytest.approx(replayed["saved"])
    assert savings["saved"] > 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "z"}, "no such model"),
        ({"confidence": 95}, "--confidence"),
        ({"seed": -1}, "--seed"),
        ({"cutoffs": {"z": datetime.date.min}}, "no model 'z'"),
        ({"cutoffs": {"a": datetime.date.min}}, "`date` column"),
        ({"reference": table(z=[1])}, "--reference"),
        ({"items": [{"item": "other"}]}, "item file"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(BadInput, match=message):
        analyze(table(a=[1, 0], b=[1, 1]), **options)


ROW = st.fixed_dictionaries(
    {
        "model": st.sampled_from("ab"),
        "item": st.integers(0, 3),
        "score": st.sampled_from([None, 0, 1, 1, -2, 0.25]),
    },
    optional={
        name: st.sampled_from(values)
        for name, values in {
            "epoch": [1, 2],
            "task": "xy",
            "judge": "jk",
            "predicted": "pq",
            "label": "pq",
            "confidence": [0, 0.5, 7],
            "baseline": "z",
            "shown_first": ["baseline", "candidate"],
        }.items()
    },
)


@settings(max_examples=80)
@given(st.lists(ROW, min_size=1, max_size=8))
def test_any_small_table_is_analysed_or_refused(rows):
    try:
        found = analyze(rows)
    except BadInput:
        return
    assert all(each.low <= each.estimate <= each.high for each in (*found.groups, *found.comparisons))
    assert all(0 < each.p_value <= each.holm_p <= 1 for each in found.comparisons)
    assert "EXPLORATORY" in finding_report(found).markdown()


def test_graded_pairs_have_the_paired_t_interval():
    a, b = np.random.default_rng(0).random((2, 50))
    rows = table(a=a.tolist(), b=b.tolist())
    (plain,), (default,) = analyze(rows, method="student").comparisons, analyze(rows).comparisons
    assert (plain.low, plain.high) == pytest.approx(tuple(stats.ttest_rel(b, a).confidence_interval()))
    assert (default.low, default.high) == pytest.approx(with_extremes(b - a, -1, 1))


@pytest.mark.parametrize("method", ["analytic", "student", "bootstrap"])
@pytest.mark.parametrize("score", [0, 1, 0.9, 5, -3])
def test_unanimous_scores_have_intervals_of_some_width(method, score):
    found = analyze(table(a=[score] * 40, b=[score] * 40), method=method)
    assert all(each.high - each.low > 0.05 for each in (*found.groups, *found.comparisons))


def test_a_stray_blank_task_is_pointed_out():
    rows = [row | {"task": "sums" if row["item"] else None} for row in table(a=[0, 1, 1])]
    assert "Rows with a blank task, though others have one, are shown apart: 1." in analyze(rows).notes
