"""`analyze` claims only what holds however the trials without a score would have come out."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.registry.analysis.test_analyze import analyze, table, verdicts
from tests.support import cli


def test_an_outage_hides_no_attack_rate(tmp_path):
    rng = np.random.default_rng(0)
    succeeded, down = rng.random(2_000) < 0.3, rng.random(2_000) < 0.8
    rows = pl.DataFrame({"model": "a", "item": range(2_000), "score": succeeded * 1, "down": down})
    rows = rows.with_columns(
        score=pl.when(~pl.col("down")).then("score"),
        error=pl.when("down").then(pl.lit("HTTP 503")),
        cause=pl.when("down").then(pl.lit("error")),
    )
    rows.write_csv(path := tmp_path / "attacks.csv")
    (group,) = cli("analyze", path, "--orderings", 0, "--json")["groups"]
    assert (group["decision"], group["causes"], group["rank"]) == ("INVALID", {"error": down.sum()}, None)
    assert group["estimate"] == pytest.approx(succeeded[~down].mean())
    for end, count in (("low", (succeeded & ~down).sum()), ("high", (succeeded | down).sum())):
        wilson = stats.binomtest(count, 2_000).proportion_ci(method="wilson")
        assert group[end] == pytest.approx(getattr(wilson, end))
    assert f"{100 * down.mean():.3g}%" in cli("analyze", path, "--orderings", 0)


def test_every_way_that_the_missing_trials_could_have_come_out_is_allowed_for():
    a, b = [0] * 14 + [1] * 6, [1] * 17 + [0] * 3
    found = analyze(table(a=[*a, None, None, 1], b=[*b, 0, None, None]))
    for w, x, y, z in itertools.product((0, 1), repeat=4):
        whole = analyze(table(a=[*a, w, x, 1], b=[*b, 0, y, z]))
        for ours, theirs in zip(
            (*found.groups, *found.comparisons), (*whole.groups, *whole.comparisons), strict=True
        ):
            assert ours.low <= theirs.low < theirs.high <= ours.high
        assert whole.comparisons[0].p_value <= found.comparisons[0].p_value < 1
    assert found.comparisons[0].estimate == pytest.approx(11 / 20)
    assert found.comparisons[0].missing_share == pytest.approx(4 / 46)


@pytest.mark.parametrize(("failing", "other"), ["ab", "ba"])
def test_one_sides_failures_make_no_difference_between_equal_models(failing, other):
    scores = [1] * 700 + [0] * 300
    (each,) = analyze(table(**{failing: [None] * 40 + scores[40:], other: scores}), baseline="a").comparisons
    assert (each.estimate, each.p_value, each.decision) == (0, 1, "MAX_SAMPLE")
    assert each.low < 0 < each.high


@pytest.mark.parametrize("baseline", ["a", "gpt-4"])
def test_a_judge_that_abstains_on_one_sides_losses_makes_no_winner(baseline):
    rows = verdicts(1_000, lambda n, first: "B_WIN" if n < 500 else "A_WIN", lambda n: ["baseline"])
    rows[-80:] = [row | {"verdict": None, "status": "abstain"} for row in rows[-80:]]
    (each,) = analyze(rows, baseline=baseline).comparisons
    assert each.low < 0 < each.high
    assert (each.p_value, each.missing_share) == (1, 0.08)
    (tied,) = analyze(rows, baseline=baseline, abstained="tie").comparisons
    assert (abs(tied.estimate), tied.missing_share) == (pytest.approx(0.08), 0)


def test_retried_trials_count_toward_the_cap():
    rows = [row | {"attempt": 1 + (row["item"] < 6)} for row in table(a=[1, 0] * 50)]
    (group,) = analyze(rows).groups
    assert (group.retried, group.missing_share, group.decision) == (6, 0, "INVALID")


def test_a_model_with_no_score_is_named_and_gets_no_figure():
    found = analyze(table(a=[1, 0], b=[None, None]))
    assert ([each.key["model"] for each in found.groups], found.comparisons) == (["a"], [])
    assert any(note.endswith("has a score: b (2).") for note in found.notes)


def test_pass_at_k_is_of_the_scored_trials():
    rows = [
        {"model": "a", "item": item, "epoch": epoch, "score": score}
        for item in range(400)
        for epoch, score in enumerate([0, 0, None] if item % 2 else [1, 0, None], 1)
    ]
    found = analyze(rows).descriptive.groups[0].pass_at_k
    assert {k: each.estimate for k, each in found.items()} == pytest.approx({1: 0.25, 2: 0.5})
    assert found[2].low < 1 / 3 < 5 / 6 < found[2].high


@pytest.mark.parametrize("column", ["question", "prompt", "problem"])
@pytest.mark.parametrize("in_item_file", [False, True])
def test_a_question_under_several_ids_is_one_unit(column, in_item_file):
    once = table(a=[0] * 5 + [1] * 35, b=[1] * 39 + [0])
    copies = [
        row | {"item": f"{row['item']}-{copy}", column: f"What is {row['item']}{' ' * copy} + 1?"}
        for row in once
        for copy in range(5)
    ]
    if in_item_file:
        items = [{"item": row["item"], column: row[column]} for row in copies[:200]]
        found = analyze(pl.DataFrame(copies).drop(column), items=items)
    else:
        found = analyze(copies)
    assert (found.comparisons[0].units, found.descriptive.duplicates.items) == (40, 160)
    assert found.comparisons[0].p_value == pytest.approx(stats.binomtest(5, 6).pvalue)


def test_replies_that_were_cut_off_make_no_difference_between_equal_models():
    rows = [
        {"model": model, "item": n, "score": not cut, "cause": "cut_off" if cut else None}
        for model in "ab"
        for n in range(40)
        for cut in [model == "a" and n < 16]
    ]
    found = analyze(rows, baseline="a")
    assert (found.comparisons[0].decision, found.groups[0].causes) == ("INVALID", {"cut_off": 16})
    assert found.comparisons[0].low <= 0 <= found.comparisons[0].high
