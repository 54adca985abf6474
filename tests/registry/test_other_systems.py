"""A command or a function never gets the scores, or the outcome, of another."""

import io
import runpy
import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest
import yaml

import lookseal
from tests.model_server import serving, sums
from tests.support import EXP, cli, items, plan

FAMILY = {"question": "above", "threshold": 0.2, "looks": 1}
PLAN = plan(models=["b"], family=FAMILY, signoff="none")
RIGHT, WRONG = """echo '{"score": 1, "cost": 1}'\n""", """echo '{"score": 0, "cost": 1}'\n"""
COMMAND = "b=sh agent.sh Zq7Secret"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("plan.yaml").write_text(yaml.safe_dump(PLAN))
    Path("items.csv").write_text("item\n" + "".join(f"q{n}\n" for n in range(12)))
    Path("agent.sh").write_text(RIGHT)


def decide(location, command=COMMAND, *more, status=0):
    return cli("decide", "plan.yaml", "--command", command, "--registry", location, *more, status=status)


@pytest.mark.on("sqlite", "server")
def test_an_old_pass_is_refused_to_another_command_or_script(location, registry):
    decide(location)
    registry.delete_answers(EXP)
    assert "Nothing was run" in decide(location)
    assert "Nothing was run" in cli("decide", "plan.yaml", "--registry", location)
    assert "a new `experiment` name" in decide(location, "b=sh agent.sh --fast", status=3)
    Path("agent.sh").write_text(WRONG)
    assert "another version of its script" in decide(location, status=3)
    with zipfile.ZipFile(io.BytesIO(registry.export(EXP))) as bundle:
        assert not any(b"Zq7Secret" in bundle.read(name) for name in bundle.namelist())


def test_a_command_can_be_corrected_until_its_first_score_and_resumes_in_another_checkout(
    location, registry, monkeypatch
):
    decide(location, "b=no-such-program", status=2)
    decide(location, f"b=sh {Path.cwd()}/agent.sh", "--max-cost", 3, "--concurrency", 1, status=5)
    before = registry.status(EXP).receipts
    assert "must not be mixed" in decide(location, status=3)
    with pytest.raises(lookseal.Refused, match="came from its command"):
        lookseal.collect(registry, EXP, lambda *_: 1)
    assert 0 < before == registry.status(EXP).receipts
    monkeypatch.chdir(shutil.copytree(".", "../other"))
    decide(location, f"b=sh {Path.cwd()}/agent.sh")


def test_an_amendment_keeps_the_command_with_the_scores(location, registry):
    decide(location, COMMAND, "--max-cost", 3, "--concurrency", 1, status=5)
    name = registry.amend(EXP, drop=[registry.next(EXP).trials[-1].item]).experiment
    with pytest.raises(lookseal.Refused, match="another command"):
        lookseal.run(registry, name, commands={"b": "sh agent.sh"})


def test_a_script_that_changes_during_the_run_stops_it(location, registry):
    Path("next.txt").write_text(WRONG)
    Path("agent.sh").write_text(RIGHT + "mv next.txt agent.sh\n")
    assert "changed during the run" in decide(location, COMMAND, "--concurrency", 1, status=3)
    status = registry.status(EXP)
    assert (status.receipts, status.awaited.requested, status.awaited.unknown) == (1, 0, 0)


def test_a_series_asks_for_a_release(location, registry):
    registry.create_series(PLAN | {"models": ["a"], "series": {"error": "per_run"}}, items(12))
    words = ("series", "run", EXP, "--candidate", "b", "--registry", location, "--command", COMMAND)
    cli(*words)
    Path("agent.sh").write_text(WRONG)
    assert "--release" in cli(*words, status=3)
    assert "b scores 0" in cli(*words, "--release", "b2", status=5)


@pytest.mark.parametrize("series", [False, True])
def test_results_of_other_questions_register_nothing(registry, series):
    asked = items(12, input=lambda n: f"What is {n} + 1?")
    rows = [each | {"model": "b", "score": 1} for each in items(12, input=lambda n: f"What is {n + 50} * 7?")]
    if series:
        registry.create_series(PLAN | {"models": ["a"], "series": {"error": "per_run"}}, asked)
    start = partial(lookseal.decide, PLAN, items=asked, registry=registry)
    with pytest.raises(lookseal.BadInput, match="other items"):
        (partial(lookseal.run_series, registry, EXP, "b") if series else start)(results=rows)
    assert not registry.experiments()


_PROGRAM = """
import lookseal
LIMIT = {limit}
def solve(item):
    return len(item) < LIMIT  {comment}
def main(registry):
    return lookseal.decide("plan.yaml", lambda model, item, epoch: solve(item), registry=registry, report={report!r})
"""


def test_a_function_is_known_by_its_code_and_not_by_the_call_around_it(registry):
    def program(name, limit=9, comment="", report=None):
        Path(name).write_text(_PROGRAM.format(limit=limit, comment=comment, report=report))
        return runpy.run_path(name)["main"](registry)

    assert program("first.py")
    assert program("second.py", comment="# Short ones are easy.", report="report.md")
    with pytest.raises(lookseal.Refused, match="came from other code"):
        program("third.py", limit=0)


@pytest.mark.on("sqlite", "server")
def test_a_changed_function_goes_on_only_if_it_is_said_to_be_mended(registry):
    def first(*_):
        return {"score": 1, "cost": 1}

    def second(*_):
        return {"score": 1, "cost": 0}

    registry.register("plan.yaml")
    with pytest.raises(lookseal.Refused, match="spending cap"):
        lookseal.collect(registry, EXP, first, max_cost=3)
    before = registry.status(EXP).receipts
    with pytest.raises(lookseal.Refused, match=r"must not be mixed.*mended=True"):
        lookseal.decide("plan.yaml", second, registry=registry)
    assert 0 < before == registry.status(EXP).receipts
    assert lookseal.collect(registry, EXP, second, mended=True).state == "SEALED"
    assert lookseal.decide("plan.yaml", second, registry=registry)
    with pytest.raises(lookseal.Refused, match="says nothing of this one"):
        lookseal.collect(registry, EXP, lambda *_: 0, mended=True)


def test_a_stand_in_function_is_not_mixed_with_the_endpoint(registry):
    with serving() as server:
        models = {"b": {"release": "b1", "endpoint": server.url}}
        registry.register(PLAN | {"models": models}, sums(12))
        with pytest.raises(lookseal.Refused, match="spending cap"):
            lookseal.collect(registry, EXP, lambda *_: {"score": 1, "cost": 1}, max_cost=3)
        with pytest.raises(lookseal.Refused, match="came from its function"):
            lookseal.run(registry, EXP)
