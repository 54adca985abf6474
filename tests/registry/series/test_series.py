"""A series takes candidate after candidate against a baseline that is paid for once."""

import datetime
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lookseal
from lookseal import BadInput, Refused, Registry, run_series, verify
from plans.family import Family
from plans.series import run_alpha
from registry.proof.keys import PrivateKey
from simulations.calibration import calibration_gate
from tests.forgery import Forgery
from tests.model_server import b_is_right, serving, sums
from tests.registry.series.support import GAIN, NO_WORSE, RESULTS, of, run, series, verifies
from tests.support import cli, items, scores


@pytest.mark.on("sqlite", "postgresql", "server")
def test_weeks_go_by_with_no_consent_and_the_baseline_moves_only_when_promoted(weekly):
    first, second = run(weekly, "worse"), run(weekly, "better")
    assert (first.outcome, first.result.trials_reused, second.outcome) == ("regressed", 0, "pass")
    assert weekly.series("weekly").baseline == "prod"
    with pytest.raises(Refused, match="cannot be promoted"):
        weekly.promote_run("weekly", "worse")
    weekly.promote_run("weekly")
    third = run(weekly, "same")
    assert (third.outcome, third.result.comparisons[0].baseline) == ("regressed", "better")
    found = weekly.series("weekly")
    assert [(each.candidate, each.outcome, each.promoted) for each in found.runs] == [
        ("worse", "regressed", False),
        ("better", "pass", True),
        ("same", "regressed", False),
    ]
    assert (found.baseline, found.false_passes_by_chance) == ("better", pytest.approx(0.15))
    assert [each.experiment for each in weekly.experiments()] == [each.experiment for each in found.runs]
    assert all(verifies(weekly, each.experiment) for each in found.runs)
    assert weekly.audit().ok


def test_no_trial_of_the_baseline_is_paid_for_twice_and_none_is_taken_without_need(weekly):
    runs = [run(weekly, name).result for name in ("worse", "same", "better")]
    paid = pl.concat(weekly.receipts(each.experiment) for each in runs).filter(
        pl.col("reused_from").is_null()
    )
    assert paid.select("model", "item").is_unique().all()
    assert len(paid) == sum(each.trials - each.trials_reused for each in runs)
    inherited = sum(source.trials for each in runs for model in each.models for source in model.reused)
    assert sum(each.receipts for each in runs) == len(paid) + inherited
    assert runs[2].trials_reused > 0


def test_a_run_repeats_the_gate_only_if_its_design_has_changed(weekly, monkeypatch):
    gated = []
    monkeypatch.setattr(
        "simulations.calibration.calibration_gate",
        lambda plan, items, progress=None: gated.append(plan.experiment) or calibration_gate(plan, items),
    )
    for name in ("worse", "same", "better"):
        run(weekly, name)
    assert gated == ["weekly@same"]  # from then on, the baseline's scores are known
    assert verify(weekly.export("weekly@better"), weekly.keys().public_key, recalibrate=True)
    assert "weekly@better" in gated


def test_each_run_draws_a_fresh_order(weekly):
    names = [weekly.start_run("weekly", name).experiment for name in ("one", "other")]
    one, other = ({trial.item for trial in weekly.next(name).trials} for name in names)
    assert len(one & other) < len(one) / 2


def test_running_again_resumes_and_then_changes_nothing(weekly):
    partial = run(weekly, "better", of("better") + of("prod")[:5])
    assert (partial.outcome, partial.result.state) == ("undecided", "COLLECTING")
    assert "such as prod on item" in partial.lacking[0]
    finished = run(weekly, "better")
    weekly.promote_run("weekly")
    before = weekly.checkpoint()
    assert (finished.outcome, run(weekly, "better").outcome) == ("pass", "pass")
    assert weekly.checkpoint() == before


def test_a_release_has_one_try(weekly):
    run(weekly, "same", of("prod") + of("same", release="checkpoint-7"))
    with pytest.raises(Refused, match="checkpoint-7 has had its try, as same"):
        run(weekly, "better", of("prod") + of("better", release="checkpoint-7"))
    with pytest.raises(Refused, match="is the baseline"):
        run(weekly, "prod")
    screening = {"experiment": "screening", "models": ["prod", "best"], "family": GAIN, "exploratory": True}
    weekly.register(screening, items(400))
    weekly.ingest("screening", RESULTS)
    with pytest.raises(Refused, match="in screening"):
        run(weekly, "best")
    assert len(weekly.series("weekly").runs) == 1


def test_the_series_owns_its_family_and_takes_no_results_itself(weekly):
    with pytest.raises(Refused, match="family is closed"):
        weekly.register({"experiment": "aside", "models": ["prod", "b"], "family": GAIN}, items(400))
    with pytest.raises(Refused, match="family is closed"):
        weekly.create_series(series(experiment="afresh"), items(400))
    for call in (lambda: weekly.next("weekly"), lambda: weekly.ingest("weekly", of("prod"))):
        with pytest.raises(Refused, match="is a series"):
            call()
    with pytest.raises(Refused, match="terms never change"):
        weekly.amend("weekly", drop=["q1"])
    weekly.abandon("weekly", "It is retired.")
    with pytest.raises(Refused, match="no more runs"):
        run(weekly, "better")


@pytest.mark.parametrize("change", [{"family": NO_WORSE | {"alpha": 0.2}}, {"models": ["weak", "b"]}, {}])
def test_only_the_plan_that_the_series_derives_registers_as_its_run(weekly, change):
    claim = {"error": "per_run", "run": {"series": "weekly", "release": "b", "number": 1}}
    forged = series(NO_WORSE, experiment="weekly@b", models=["prod", "b"], series=claim) | change
    with pytest.raises(Refused, match="not the next run"):
        weekly.register(forged, items(400 if change else 300))


def test_an_amendment_of_a_run_needs_consent_and_takes_its_place(weekly, tmp_path):
    name = weekly.start_run("weekly", "better").experiment
    with pytest.raises(Refused, match="consent"):
        weekly.amend(name, drop=["q1"])
    weekly.add_approver("chair", lookseal.new_key(tmp_path / "key"))
    draft = weekly.draft_amendment(name, drop=["q1"], fields={"author": "analyst"})
    consent = lookseal.sign_plan(draft.plan, tmp_path / "key", items=draft.items)
    weekly.register(draft.plan, draft.items, approval=consent)
    assert (run(weekly, "better").outcome, run(weekly, "worse").outcome) == ("pass", "regressed")
    runs = weekly.series("weekly").runs
    assert [(each.number, each.experiment) for each in runs] == [(1, f"{name}+1"), (2, "weekly@worse")]
    assert all(verifies(weekly, each.experiment) for each in runs)


def test_a_rollback_restores_the_baseline(weekly):
    run(weekly, "better")
    weekly.promote_run("weekly")
    weekly.report_incident("weekly@better", "It leaks prompts.")
    assert run(weekly, "best").result.comparisons[0].baseline == "prod"


def test_it_follows_an_alias(registry):
    other = [row | {"item": f"other-{row['item']}"} for row in RESULTS]
    registry.create_series(series(series={"error": "per_run", "follows": "live"}), items(400))
    elsewhere = {"experiment": "e", "models": ["prod", "better"], "family": GAIN, "signoff": "none"}
    registry.register(elsewhere, [{"item": f"other-q{n}"} for n in range(400)])
    registry.ingest("e", other)
    registry.look("e")
    registry.promote("e", "weekly")
    assert registry.series("weekly").baseline == "prod"
    registry.promote("e", "live")
    assert run(registry, "best").result.comparisons[0].baseline == "better"
    assert registry.promote_run("weekly").alias == "live"


def test_honest_timestamps_keep_a_run_formal(weekly):
    now = datetime.datetime.now(datetime.UTC)
    old = of("prod", time=(now - datetime.timedelta(days=30)).isoformat())
    found = run(weekly, "better", old + of("better", time=now.isoformat()))
    assert (found.outcome, found.result.trials_reused) == ("pass", found.result.trials // 2)
    kinder = [row | {"score": 0} for row in old]
    assert run(weekly, "worse", kinder + of("worse")).outcome == "regressed"
    stale = run(weekly, "best", of("best", time=old[0]["time"]))
    assert (stale.outcome, stale.result.formal) == ("unapproved", False)
    assert verifies(weekly, found.experiment)


def test_a_pinned_file_serves_every_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(of("prod")).write_csv("prod.csv")
    with Registry("registry") as registry:
        registry.create_series(series(models={"prod": {"results": "prod.csv"}}), items(400))
        Path("prod.csv").unlink()
        for name in ("better", "worse"):
            found = run(registry, name, of(name)).result
            assert (found.state, found.trials_reused) == ("SEALED", found.trials // 2)
            assert verifies(registry, found.experiment)


def test_a_threshold_and_a_guardrail(registry):
    limit = series({"question": "above", "threshold": 0.7, "looks": 4})
    registry.create_series({name: each for name, each in limit.items() if name != "models"}, items(400))
    assert [run(registry, name).outcome for name in ("better", "same")] == ["pass", "regressed"]
    assert registry.series("weekly").baseline is None
    assert verifies(registry, "weekly@better")

    guarded = {"looks": 4, "tasks": ["main"], "guardrails": [{"task": "safe", "margin": 0.1}]}
    both = [
        row | {"task": task, "input": f"{task} {row['item']}"}
        for task in ("main", "safe")
        for row in items(400)
    ]
    registry.create_series(series(guarded, experiment="release", models=["base"]), both)
    rates = {
        "main": {"base": 0.5, "good": 0.8, "unsafe": 0.8},
        "safe": {"base": 0.9, "good": 1, "unsafe": 0.4},
    }
    results = [row | {"task": task} for task in rates for row in scores(rates[task], 400)]
    outcomes = [run_series(registry, "release", name, results=results).outcome for name in ("good", "unsafe")]
    assert outcomes == ["pass", "regressed"]


def test_a_pass_waits_for_its_approver_unless_the_plan_needs_none(registry):
    registry.create_series({name: each for name, each in series().items() if name != "signoff"}, items(400))
    assert run(registry, "better").outcome == registry.series("weekly").runs[0].outcome == "unapproved"


def test_it_collects_live_and_the_cost_cap_leaves_it_open(registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["series", "run", "weekly", "--candidate", "b", "--registry", registry.location, "--json"]
    with serving(b_is_right) as server:
        model = {"endpoint": server.url, "price": {"input": 1e3, "output": 1e3}}
        registry.create_series(series(models={"a": model}), sums())
        capped = cli(*words, "--max-cost", "0.2", status=5)
        assert (capped["outcome"], capped["result"]["state"]) == ("undecided", "COLLECTING")
        cli(*words, "--endpoint", f"{server.url}/other", status=3)
        found = cli(*words)
    assert (found["outcome"], found["result"]["provenance"]) == ("pass", "live")


def test_jobs_that_start_at_once_get_a_number_each(weekly):
    def start(name):
        with Registry(weekly.location) as own:
            return own.start_run("weekly", name).experiment

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(start, ["a", "b", "c", "c"]))) == 3
    assert [each.number for each in weekly.series("weekly").runs] == [1, 2, 3]
    assert weekly.audit().ok


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": ["a", "b"]}, "only its first baseline"),
        ({"models": None}, "name the series' first baseline"),
        ({"family": None, "precision": {}}, "a `family` section"),
        ({"family": {"generations": 2}}, r"family\.generations"),
        ({"series": None, "models": ["a", "b"]}, "series: missing"),
        (
            {"series": {"error": "online_fdr"}, "family": {"method": "group_sequential"}},
            "only with the e-process",
        ),
    ],
)
def test_a_plan_that_suits_no_series_is_named(registry, change, message):
    with pytest.raises(BadInput, match=message):
        registry.create_series(series() | change, items())


def test_a_mistake_in_the_results_does_not_use_up_the_try(weekly):
    with pytest.raises(BadInput, match="no row for beter"):
        run(weekly, "beter")
    with pytest.raises(BadInput, match="several scores"):
        run(weekly, "better", RESULTS + of("better", score=0))
    with pytest.raises(BadInput, match="no row for the baseline prod"):
        run(weekly, "better", of("better"))
    with pytest.raises(BadInput, match="release r2, and the run is of r3"):
        run(weekly, "better", of("prod") + of("better", release="r2"), model={"release": "r3"})
    with pytest.raises(BadInput, match="for an item of the series"):
        run(weekly, "better", of("better", item="other")[:1])
    old = of("prod", time="2020-01-01T00:00:00Z")
    with pytest.raises(BadInput, match="lack 100 of its items"):
        run(weekly, "better", old[:300] + of("better"))
    with pytest.raises(BadInput, match="20% of them failed"):
        run(weekly, "better", [row | {"score": None} for row in old[:80]] + old[80:] + of("better"))
    assert weekly.series("weekly").runs == []


def test_old_rows_that_come_too_late_to_be_pinned_leave_the_run_formal(weekly):
    weekly.start_run("weekly", "better")
    found = run(weekly, "better", of("prod", time="2020-01-01T00:00:00Z") + of("better"))
    assert (found.result.formal, "older than the series" in found.lacking[0]) == (True, True)
    assert run(weekly, "better").outcome == "pass"


def test_rows_of_another_release_of_the_baseline_are_refused_by_name(registry):
    registry.create_series(series(models={"prod": {"release": "v2"}}), items(400))
    with pytest.raises(BadInput, match="release v1, and the run is of v2"):
        run(registry, "better", of("prod", release="v1", time="2020-01-01T00:00:00Z") + of("better"))


def test_reused_scores_never_stand_for_a_later_release_under_the_same_name(weekly):
    run(weekly, "worse", of("prod", release="v1", time="2020-01-01T00:00:00Z") + of("worse"))
    with pytest.raises(BadInput, match="release v2, and the run is of v1"):
        run(weekly, "better", of("prod", release="v2") + of("better"))


def test_one_name_may_serve_for_each_new_release(weekly):
    first, second = (of(each, model="nightly", release=each) for each in ("better", "best"))
    run(weekly, "nightly", of("prod") + first)
    weekly.promote_run("weekly")
    found = run(weekly, "nightly", first + second, model={"release": "best"})
    assert (found.outcome, found.result.comparisons[0].baseline) == ("pass", "better")


@pytest.fixture(scope="module")
def gains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gains")
    with Registry(folder) as registry:
        registry.create_series(series(error="online_fdr"), items(400))
        assert [run(registry, name).outcome for name in ("better", "same", "best")] == [
            "pass",
            "undecided",
            "pass",
        ]
        yield registry, PrivateKey.load(folder / "registry.key")


def test_online_fdr_lowers_alpha_with_each_run_and_raises_it_with_each_pass(gains):
    registry, _ = gains
    shares = [math.sqrt(10 / (9 + run)) - math.sqrt(10 / (10 + run)) for run in (1, 2, 3, 4)]
    expected = [
        0.05 * share * math.sqrt(passes + 1) / 2 for share, passes in zip(shares, (0, 1, 1, 2), strict=True)
    ]
    found = registry.series("weekly")
    assert [*(each.alpha for each in found.runs), found.next_alpha] == pytest.approx(expected, rel=0.01)
    assert all(verifies(registry, each.experiment) for each in found.runs)


def with_run(forgery, **fields):
    forgery.plan["series"]["run"] |= fields


@pytest.mark.parametrize(
    ("forge", "detail"),
    [
        (lambda each: with_run(each, number=1), "as run 1"),
        (lambda each: with_run(each, passed=["weekly@better", "weekly@same"]), "no seal shows more than 1"),
        (lambda each: with_run(each, passed=["weekly@better"] * 2), "twice"),
        (lambda each: with_run(each, passed=[]), "its series gives it"),
        (lambda each: with_run(each, release="other"), "not named after"),
        (lambda each: each.plan["series"].update(alpha=0.4), "terms of its series"),
        (lambda each: each.plan["series"].update(error="per_run"), "terms of its series"),
        (lambda each: each.registration.update(planned_at="2000-01-01T00:00:00.000Z"), "not dated"),
    ],
)
def test_the_keys_holder_cannot_give_a_run_more_alpha(gains, forge, detail):
    registry, key = gains
    forgery = Forgery(registry.export("weekly@best"), key)
    assert verify(forgery.bundle(), str(key.public)).ok
    forge(forgery)
    (check,) = verify(forgery.bundle(), str(key.public)).checks
    assert (check.name, detail in check.detail) == ("series", True), check


FAMILIES = {name: Family(estimand=name) for name in ("population", "full_run")}


def test_the_shares_and_the_reshaping_meet_the_theorems_conditions():
    assert (
        sum(run_alpha("online_fdr", 0.05, FAMILIES["full_run"], number, 0) for number in range(1, 100_000))
        <= 0.05
    )
    rewards = [
        0,
        *(run_alpha("online_fdr", 0.05, FAMILIES["population"], 1, passes) for passes in range(20_000)),
    ]
    unit = run_alpha("online_fdr", 0.05, FAMILIES["full_run"], 1, 0)
    assert sum((rewards[count] - rewards[count - 1]) / unit / count for count in range(1, len(rewards))) <= 1


@given(st.integers(1, 20_000), st.integers(0, 20_000), st.sampled_from(["population", "full_run"]))
def test_a_runs_alpha_is_one_that_a_plan_can_hold(number, passes, estimand):
    assert 1e-12 < run_alpha("online_fdr", 0.05, FAMILIES[estimand], number, min(passes, number - 1)) < 0.05


def test_the_commands_from_a_draft_to_a_promotion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(RESULTS).write_csv("results.csv")
    cli("plan", "new", "--from", "results.csv", "--series", "regression", "--experiment", "weekly")
    assert "weekly is valid (formal)" in cli("plan", "check", "plan.yaml")
    assert cli("series", "create", "plan.yaml", "--json")["series"] == "weekly"
    pl.DataFrame(of("same") + of("prod")[:5]).write_csv("alone.csv")
    assert "results lack" in cli(
        "series", "run", "weekly", "--candidate", "same", "--results", "alone.csv", status=5
    )
    for candidate, status in (("worse", 1), ("better", 0)):
        said = cli(
            "series", "run", "weekly", "--candidate", candidate, "--results", "results.csv", status=status
        )
    assert said.startswith("Passed: better is")
    assert "now serves better" in cli("series", "promote", "weekly")
    shown = cli("series", "show", "weekly", "--json")
    assert (shown["baseline"], [each["outcome"] for each in shown["runs"]]) == (
        "better",
        ["undecided", "regressed", "pass"],
    )
    assert "0.15 false passes" in cli("series", "show", "weekly")
    assert cli("series", "show", "monthly", "--json", status=2)["error"]["code"] == "not_found"


def test_creating_a_series_states_its_power_at_runs_1_and_10(gains, weekly):
    steady = weekly.create_series(series(NO_WORSE), items(400))
    assert steady.power[0].power == steady.power[1].power
    assert "as good as the baseline" in steady.notes[0]
    falling = gains[0].create_series(series(error="online_fdr"), items(400))
    first, tenth = falling.power
    assert [(first.run, first.alpha), (tenth.run, tenth.alpha)] == [
        (number, run_alpha("online_fdr", 0.05, FAMILIES["population"], number, 0)) for number in (1, 10)
    ]
    assert tenth.power < first.power == pytest.approx(0.8, abs=0.03)
