"""Estimates that a sample of people's labels corrects."""

import numpy as np
import polars as pl
import pytest

from lookseal import analyze, write_table
from tests.support import cli

NUMBERS = np.arange(1000)
PEOPLE = np.array([NUMBERS * 7 % 10 < 6, NUMBERS * 3 % 11 < 6], dtype=float)
JUDGE = np.array([np.abs(PEOPLE[0] - (NUMBERS % 7 == 0)), np.maximum(PEOPLE[1], NUMBERS % 3 == 0)])
"""It errs at random on a, and favours b."""
PPI_PY = [
    (0.59861177, 0.54576171, 0.65146182),
    (0.54843607, 0.49586567, 0.60100647),
    (-0.05, -0.12223425, 0.02223425),
]
"""For a, b and their difference with 200 labels: `ppi_mean_pointestimate` and `ppi_mean_ci` of ppi_py 0.2.3."""


def rows(scores):
    count = scores.shape[1]
    return pl.DataFrame(
        {"model": np.repeat(["a", "b"], count), "item": [*range(count)] * 2, "score": scores.ravel()}
    )


def corrected(judge, labelled, **options):
    return analyze(judge, reference=rows(PEOPLE[:, :labelled]), orderings=0, **options).descriptive.corrected


def test_estimates_are_ppi_pys_and_intervals_a_little_wider():
    student, default = corrected(rows(JUDGE), 200, method="student"), corrected(rows(JUDGE), 200)
    for plain, wary, (estimate, low, high) in zip(student, default, PPI_PY, strict=True):
        assert plain.estimate == wary.estimate == pytest.approx(estimate, abs=1e-8)
        assert (plain.low, plain.high) == pytest.approx((low, high), abs=0.001)  # Student's t, where it has z
        assert (wary.low, wary.high) == pytest.approx((low, high), abs=0.01)  # it leans toward unmet errors
        assert wary.high - wary.low > high - low
    assert (default[2].baseline, default[2].judged, default[2].labelled) == ("a", pytest.approx(0.125), 200)


def test_with_every_item_labelled_or_a_constant_judge_it_is_peoples_mean():
    for judge, count in ((JUDGE, 1000), (np.ones_like(JUDGE), 50)):
        found = corrected(rows(judge), count)
        assert [each.estimate for each in found[:2]] == pytest.approx(PEOPLE[:, :count].mean(axis=1))


def test_labels_that_all_agree_with_the_judge_leave_room_for_its_errors():
    first = corrected(rows(PEOPLE), 20)[0]
    assert first.high - first.low > 0.15


def test_an_item_that_the_judge_left_blank_keeps_its_label():
    blank = rows(JUDGE).with_columns(score=pl.when(pl.col("item") % 5 > 0).then("score"))
    assert {(each.items, each.labelled) for each in corrected(blank, 200)} == {(1000, 200)}


def test_the_command_says_when_the_figures_hold(tmp_path):
    for name, table in (
        ("judge", rows(JUDGE)),
        ("many", rows(PEOPLE[:, :200])),
        ("few", rows(PEOPLE[:, :9])),
    ):
        write_table(table, tmp_path / f"{name}.csv")
    many, few = (
        " ".join(
            cli("analyze", tmp_path / "judge.csv", "--reference", tmp_path / name, "--orderings", 0).split()
        )
        for name in ("many.csv", "few.csv")
    )
    assert "b vs a +12.5 points -5.0 points" in many
    assert "only if the labelled items were a random sample" in many
    assert "corrected only if 10 of its items have a label" in few
