"""`boundaries`, `calibrate` and `shadow`."""

import json

import numpy as np
import polars as pl
import pytest

from lookseal import Registry
from tests.support import invoke


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOKSEAL_REGISTRY", raising=False)
    (tmp_path / "items.csv").write_text("item\n" + "\n".join(map(str, range(200))))

    def command(line, status=0):
        result = invoke(*line.split())
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return command


def write_plan(folder, sections):
    (folder / "plan.yaml").write_text(f"{{experiment: x, models: [a, b, c], {sections}}}")


def test_boundaries_match_gsdesign(run):
    found = run("boundaries --alpha 0.025 --at 0.25,0.5,1 --spending obrien-fleming --power 0.8 --json")
    assert found["efficacy_z"] == pytest.approx([4.332634, 2.963132, 1.968604], abs=1e-6)
    assert len(found["futility_z"]) == 2
    assert "cannot stop yet" in run("boundaries --at 0.01,1 --spending obrien-fleming")
    linear = (
        run(f"boundaries --at 0.5,1 --spending {each} --json")
        for each in ("hsd --parameter 0", "power --parameter 1")
    )
    assert len({tuple(each["efficacy_z"]) for each in linear}) == 1


@pytest.mark.parametrize(
    "options",
    [
        "--at a",
        "--at 0.5,0.2",
        "--at 1 --alpha 0",
        "--at 1 --alpha nan",
        "--at 1 --parameter inf",
        "--at 1 --spending pocock --parameter 1",
        "--at 0.5 --power 0.8",
    ],
)
def test_boundaries_refuses_bad_input(run, options):
    assert run(f"boundaries {options} --json", status=2)["error"]["code"] == "bad_input"


def test_calibrate_passes_a_sound_plan_on_threads_or_processes(run, tmp_path):
    write_plan(tmp_path, "family: {looks: 3}")
    found = run("calibrate plan.yaml --json")
    assert found["passed"]
    assert found == run("calibrate plan.yaml --processes 2 --json")
    assert "exceeded" in run("calibrate plan.yaml --runs 5000 --control uncorrected", status=1)


def test_calibrate_advises_and_takes_own_results(run, tmp_path):
    write_plan(tmp_path, "family: {looks: 3, min_effect: 0.02, disagreement: 0.3}, precision: {delta: 0.3}")
    rows = [
        {"model": m, "item": i, "score": int(i % k > 0)}
        for m, k in zip("abc", (2, 3, 5), strict=True)
        for i in range(80)
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "pilot.csv")
    text = run("calibrate plan.yaml --runs 200 --from pilot.csv", status=1)
    for expected in ("own results, reweighted", "mid scores", "It would pass with family.min_effect"):
        assert expected in text


@pytest.mark.parametrize("runs", [1, 10, 100, 1000])
def test_a_short_calibration_does_not_blame_a_sound_plan(run, tmp_path, runs):
    write_plan(tmp_path, "family: {looks: 3}")
    found = run(f"calibrate plan.yaml --runs {runs} --json", status=1)
    assert (found["passed"], {each["runs"] for each in found["scenarios"]}) == (False, {runs})
    assert "too few to tell" in " ".join(found["advice"])
    assert "family." not in " ".join(found["advice"])


def test_plan_check_foresees_a_refusal_for_power(run, tmp_path):
    write_plan(tmp_path, "family: {looks: 3, min_effect: 0.02, disagreement: 0.3}")
    text = run("plan check plan.yaml", status=1)
    assert "It would pass with family.min_effect" in text
    assert "lookseal register" not in text
    write_plan(tmp_path, "family: {looks: 3}")
    found = run("plan check plan.yaml --json")
    assert (found["passes_gate"], found["advice"]) == (True, [])
    benchmark, full_run = (each["detectable_effect"] for each in found["other_estimands"])
    assert found["family"]["min_effect"] > 2 * benchmark > full_run


def test_exploratory_json_is_labelled_and_names_no_winner(run, tmp_path):
    write_plan(tmp_path, "exploratory: true, family: {looks: 3}")
    rows = [{"model": m, "item": i, "score": int(m == "b")} for m in "abc" for i in range(200)]
    pl.DataFrame(rows).write_csv(tmp_path / "results.csv")
    found = [run("register plan.yaml --json")]
    run("ingest x results.csv")
    lines = ("look x", "status x", "list", "log x", "export x -o x.zip", "replay plan.yaml results.csv")
    found += [*(run(f"{line} --json") for line in lines), run("gate x --json", status=1)]
    for text in map(json.dumps, found):
        assert "EXPLORATORY" in text
        assert "winner" not in text


def test_shadow_lists_what_would_differ_and_changes_nothing(run, tmp_path):
    """Of the first 100 items b wins 14 and loses 2, which is too little for the e-process."""
    write_plan(tmp_path, "family: {looks: [100, 200]}")
    with Registry(tmp_path / ".lookseal") as registry:
        registry.register(tmp_path / "plan.yaml")
        assert run("shadow x --json", status=3)["error"]
        first = sorted({trial.item for trial in registry.next("x").trials})
        scores = {"a": np.arange(100) >= 14, "b": np.arange(100) < 98, "c": np.zeros(100)}
        registry.ingest(
            "x",
            [
                {"model": m, "item": i, "score": int(s)}
                for m in scores
                for i, s in zip(first, scores[m], strict=True)
            ],
        )
        assert [each.decision for each in registry.look("x").comparisons] == [
            "STOP_EFFICACY",
            "STOP_FUTILITY",
        ]
        before = registry.log("x")
        (difference,) = run("shadow --json")["differences"]
        assert (difference["candidate"], difference["shadow_decision"]) == ("b", "CONTINUE")
        assert run("shadow x --multiplicity bonferroni --json")["differences"] == []
        assert "Shown at 100 units  Open at 100 units" in run("shadow")
        assert registry.log("x") == before
