"""Figures state their criteria, and are written and drawn as what they are."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lookseal
from optstop_engine.measure import Estimate
from registry.report.blocks import Table, Tile
from registry.report.forest import Bar, forest
from registry.report.page import BRIEF_LINES, Page
from registry.wording.figures import span
from tests.support import EXP, cli, collect, items, plan, row, scores


def opened(page, report):
    page.set_content(report.html())
    return " ".join(page.inner_text("main").split())


def test_replay_and_calibration_state_their_criteria(page):
    fields = plan(precision={"delta": 0.3}, family={"looks": 2, "alpha": 0.04, "min_effect": 0.2})
    replay = lookseal.replay(fields, scores({"a": 0.4, "b": 0.7}), items=items(), orderings=3)
    text = opened(page, lookseal.finding_report(replay))
    for part in (
        "97% interval is 30 points wide",
        "4% (alpha)",
        "80% power at a true effect of 20 points",
        "level is 97%",
    ):
        assert part in text
    assert "Mean absolute error" in text
    text = opened(page, lookseal.finding_report(lookseal.calibrate(fields, items=items(), runs=50)))
    for part in ("at most 4% (alpha)", "at a true effect of 0.2", "level is 97%", "tolerance of 2 points"):
        assert part in text


def test_a_bin_is_drawn_by_its_size(page):
    rows = [
        {"model": "a", "item": f"q{n}", "score": n % 2, "confidence": 0.15 if n < 2 else 0.95}
        for n in range(900)
    ]
    opened(page, lookseal.finding_report(lookseal.analyze(rows, orderings=0)))
    dots = page.locator("figure", has_text="stated confidence").locator("use[style*=opacity]").all()
    few, many = (dot.bounding_box()["width"] for dot in dots)
    assert many > 6 * few


def test_an_analysis_has_one_figure_of_the_scored_trials_and_names_its_correction(page):
    rows = scores({"a": 0.4, "b": 0.7, "c": 0.6})
    rows = [each | {"score": None} if place % 47 == 0 else each for place, each in enumerate(rows)]
    text = opened(page, lookseal.finding_report(lookseal.analyze(rows, orderings=0)))
    assert "Scored only" not in text
    assert {"Unscored", "p, uncorrected", "p, Holm's correction"} <= set(page.locator("th").all_inner_texts())


def test_a_run_that_used_every_trial_prints_no_rounding_error(registry, page):
    fields = {
        "models": list("abc"),
        "score": {"kind": "continuous", "min": 0, "max": 7},
        "precision": {"delta": 0.001, "estimand": "full_run"},
        "family": {"estimand": "full_run", "looks": 1},
    }
    rng = np.random.default_rng(0)
    registry.register(plan(exploratory=True) | fields, items(30))
    assert collect(registry, lambda _: 7 * rng.random()).trials == 90
    opened(page, lookseal.experiment_report(registry, EXP))
    shown = page.locator("h1, .figures dd, table:not(.prose) td, .forest text").all_text_contents()
    assert [
        text for text in shown if re.search(r"\.\d{5}|\de-\d\d\b", text) and not text.startswith("sha256")
    ] == []
    assert "p, with alpha spending and Holm's correction" in page.locator("th").all_text_contents()


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_an_interval_keeps_few_digits_and_its_chart_holds_it(low, width):
    figure = Estimate(estimate=low + width / 2, low=low, high=low + width)
    ends = [float(end.replace(",", "")) for end in span(figure, "plain").split(" to ")]
    assert ends == pytest.approx([figure.low, figure.high], abs=max(width / 10, 5.1e-4))
    drawn = forest([Bar("a", figure.estimate, figure.low, figure.high)], "Score")()
    assert all(0 <= float(place) <= 100 for place in re.findall(r'x[12]?="(.*?)%"', drawn))
    ticks = re.findall(r"<text.*?>(.*?)<", drawn)
    assert len(set(ticks)) == len(ticks) >= 2


@given(st.lists(st.text(), max_size=9), st.lists(st.text(min_size=1), max_size=30), st.text())
def test_the_brief_form_never_passes_its_lines(notes, names, text):
    report = Page(
        kind="Experiment report",
        title=text,
        headline=text,
        tone="plain",
        lead=text,
        figures=[Tile(text, text, text)],
        assurances=[Tile(text, text)],
        sections=[],
        alerts=notes,
        key_figures=Table([text], ([name] for name in names)),
    )
    assert len(report.brief().splitlines()) <= BRIEF_LINES


def test_an_amendment_reports_both_outcomes(registry):
    registry.register(plan(exploratory=True), items())
    rows = [
        row(trial, score=int(trial.item[1:]) % (2 if trial.model == "a" else 3) > 0)
        for trial in registry.next(EXP).trials
    ]
    registry.ingest(EXP, rows)
    (first,) = registry.look(EXP).comparisons
    amended = registry.amend(EXP, drop=["q7"]).experiment
    assert first.size in lookseal.experiment_report(registry, EXP).lead
    assert any(first.size in alert for alert in lookseal.experiment_report(registry, amended).alerts)


def test_reuse_and_amendments_are_stated_with_no_private_key(registry, location, tmp_path):
    def week(number, **prod):
        family = {"looks": 4, "baseline": "prod", "generations": 3}
        return plan(experiment=f"week-{number}", models={"prod": prod, f"new-{number}": {}}, family=family)

    def score(trial):
        return int(trial.item[1:]) % 2

    questions = items(input=lambda n: f"What is {n} squared?")
    registry.register(week(1), questions)
    collect(registry, score, "week-1", live=True)
    registry.register(week(2, reuse=["week-1"]), questions)
    amended = registry.amend("week-2", drop=["q7"]).experiment
    status = collect(registry, score, amended)
    Path(location, "registry.key").unlink()
    cli("report", amended, "-o", tmp_path / "report.md", "--registry", location)
    text = (tmp_path / "report.md").read_text()
    for part in (
        "It amends week-2",
        f"{status.trials_reused} of them were reused",
        "trials from week-1 (sealed 20",
        "new-2 is imported",
        "| prod | week-1 |",
        "**Verified**",
    ):
        assert part in text


def test_an_analysis_of_many_models_opens_with_their_ranks():
    rows = scores({"a": 0.3, "b": 0.8, "c": 0.78})
    report = lookseal.finding_report(lookseal.analyze(rows, orderings=0))
    titles = [each.title for each in report.sections if each.blocks]
    assert (report.chart.title, *titles[:2]) == ("Scores", "Scores", "Paired differences")
    assert [row[2] for row in report.key_figures.rows] == ["1 to 2", "1 to 2", ""]


def test_an_analysis_ranks_for_each_judge_and_calls_first_only_what_is():
    rates = {"strict": {"a": 0.2, "b": 0.9, "c": 0.5}, "lax": {"a": 0.8, "b": 0.8, "c": 0.2}}
    rows = [each | {"judge": judge} for judge, its_rates in rates.items() for each in scores(its_rates)]
    headline = lookseal.finding_report(lookseal.analyze(rows, orderings=0)).headline
    assert re.search(r"b ranks first, at \d+\.\d%, by the judge strict", headline)
    assert re.search(r"[ab] leads at \d+\.\d%, by the judge lax, but 2 models may be first", headline)


def test_an_analysis_gives_weights_harm_repeats_and_costs(tmp_path):
    rows = [
        each | {"task": task, "words": 1 + int(each["item"][1:]) % 3, "cost": 0.5}
        for task, rates in {"quiz": {"a": 0.3, "b": 0.9}, "code": {"a": 0.7, "b": 0.4}}.items()
        for each in scores(rates, epochs=2)
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "results.csv")
    text = cli("analyze", tmp_path / "results.csv", "--item-weights", "words", "--orderings", 0)
    parts = ("counts by its words", "On code, b is worse than a", "pass^2", "95th percentile", "each success")
    assert [part for part in parts if part not in text] == []
