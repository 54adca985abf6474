"""A plan with `question: best`, from its check to its seal, its gate and its alias."""

import runpy
from pathlib import Path

import polars as pl
import pytest
import yaml

import lookseal
from tests.support import EXP, cli, collect, items, scores

RATES = {"a": 0.5, "b": 0.95, "c": 0.2, "d": 0.6}


def plan(experiment=EXP, models=RATES, **family):
    terms = {"question": "best", "margin": 0.05, "looks": 4} | family
    return {"experiment": experiment, "models": list(models), "family": terms, "signoff": "none"}


def sealed(registry, **family):
    registry.register(plan(**family), items())
    known = {(each["model"], each["item"]): each["score"] for each in scores(RATES)}
    return collect(registry, lambda trial: known[trial.model, trial.item])


@pytest.mark.on("sqlite", "server")
def test_the_named_model_is_sealed_verified_and_promoted(registry):
    status = sealed(registry)
    assert (status.selection.best, status.formal, status.comparisons) == ("b", True, [])
    assert status.receipts == status.trials < status.planned_trials
    verified = lookseal.verify(registry.export(EXP), registry.keys().public_key)
    assert verified.ok
    assert verified.result.selection == status.selection
    assert (registry.gate(EXP).outcome, registry.gate(EXP).candidates) == ("pass", ["b"])
    assert not registry.gate(EXP, "d").ok
    assert registry.promote(EXP, "prod").release == "b"
    assert registry.experiments()[0].outcome == "pass"


@pytest.mark.parametrize(("baseline", "outcome", "passing"), [("a", "pass", ["b"]), ("b", "regressed", [])])
def test_with_a_baseline_only_a_win_over_it_passes_the_gate(registry, baseline, outcome, passing):
    assert sealed(registry, baseline=baseline).selection.best == "b"
    assert (registry.gate(EXP).outcome, registry.gate(EXP).candidates) == (outcome, passing)
    assert lookseal.verify(registry.export(EXP), registry.keys().public_key).ok


def test_the_same_models_cannot_be_chosen_among_again_on_the_same_items(registry):
    sealed(registry)
    for again in (
        plan("again", ["d", "x"]),
        {"experiment": "again", "models": ["x", "b"], "family": {"looks": 4}},
    ):
        with pytest.raises(lookseal.Refused, match="family is closed"):
            registry.register(again, items())


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plan.yaml").write_text(yaml.safe_dump(plan()))
    pl.DataFrame(items()).write_csv("items.csv")
    table = pl.DataFrame(scores(RATES))
    table.write_csv("results.csv")
    checked = cli("plan", "check", "plan.yaml", "--pilot", "results.csv", "--json")
    top_two = table.pivot("model", index="item", values="score").select((pl.col("b") != pl.col("d")).mean())
    assert checked["pilot_disagreement"] == pytest.approx(top_two.item())
    powers = [each["power"] for each in checked["selection"]["cases"]]
    assert powers[0] > powers[1] > powers[2]
    assert "with 5% failures" in cli("plan", "check", "plan.yaml", "--price", 0.01)
    assert "full run's best in 100.0% of them" in cli("replay", "plan.yaml", "results.csv", "--orderings", 5)
    assert "passed the calibration gate" in cli("register", "plan.yaml")
    assert cli("status", EXP, "--json")["selection"]["best"] is None
    cli("ingest", EXP, "results.csv")
    assert "1 (settled)" in cli("look", EXP)
    selection = cli("status", EXP, "--json")["selection"]
    assert selection["best"] == selection["ranking"][0]["model"] == "b"
    assert selection["ranking"][0]["estimate"] == pytest.approx(0.95, abs=0.08)
    assert "named" in cli("log", EXP)
    cli("report", EXP, "-o", "report.md")
    assert "b is the best of 4 models" in Path("report.md").read_text()


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/best.py"))
    assert example["SKILL"][example["result"].selection.best] >= 0.74
    assert capsys.readouterr().out.endswith("The release gate says: pass\n")
