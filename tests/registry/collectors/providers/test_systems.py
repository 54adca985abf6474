"""Commands and services as candidates."""

import json
import logging
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from lookseal import BadInput, Registry, collect, run, transcripts
from registry.collectors import trials
from tests.model_server import register, serving, sums
from tests.support import EXP, plan, spawn

AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]


@pytest.fixture
def local(tmp_path):
    """A registry with a plan that measures the model b on two items."""
    registry = Registry(tmp_path / "registry")
    registry.register(plan(models=["b"], family=None, precision={}, exploratory=True), sums(2))
    return registry


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def all_ended(pids):
    for pid in pids.read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_command_gets_its_trial_on_standard_input_and_its_words_as_they_are(local, monkeypatch):
    monkeypatch.setenv("LOOKSEAL_TOKEN", "for-the-collector")
    run(local, EXP, commands={"b": shlex.join([*AGENT, "echo"]) + " '$HOME; `id`' *"})
    receipt = local.receipts(EXP).filter(item="q1").row(0, named=True)
    (stored,) = local.answers(EXP, [receipt["artifact"]]).values()
    said = json.loads(json.loads(stored)["system_output"])
    assert (said["words"], said["token"], receipt["score"]) == (["$HOME; `id`", "*"], None, 1)
    assert isinstance(said["trial"].pop("seed"), int)
    trial = {"model": "b", "task": None, "item": "q1", "epoch": 1, "request_id": receipt["request_id"]}
    assert said["trial"] == trial | {"columns": sums(2)[1]}


@pytest.mark.parametrize("by_function", [False, True])
def test_equal_short_replies_cannot_be_told_from_their_digests(local, by_function):
    if by_function:
        collect(local, EXP, lambda *_: {"score": 1, "answer": "A"})
    else:
        run(local, EXP, commands={"b": [*AGENT[:3], "-c", "print('A')"]})
    assert local.receipts(EXP)["artifact"].n_unique() == 2
    assert transcripts(local, EXP)["answer"].str.strip_chars().to_list() == ["A", "A"]


def test_a_broken_command_shows_its_last_error_lines_and_spends_no_trial(local, caplog):
    with pytest.raises(BadInput, match="status 1: KeyError: 'tool'"):
        run(local, EXP, commands={"b": [*AGENT, "crash"]})
    assert "Loading" in caplog.text
    totals = run(local, EXP, commands={"b": [*AGENT, "v2"]}).run
    assert (totals.trials, totals.failed, totals.cost) == (2, 0, 1)


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ({"b": "no-such-agent"}, "cannot start 'no-such-agent'"),
        ({"b": "cat | cat"}, "without a shell"),
        ({"b": "cat 'open"}, "cannot be split"),
        ({"b": " "}, "is empty"),
        ({"c": "cat"}, "models are b"),
        ({}, "--command"),
    ],
)
def test_a_command_that_cannot_run_is_refused_before_any_trial(local, commands, words):
    with pytest.raises(BadInput, match=words):
        run(local, EXP, commands=commands)
    assert local.status(EXP).receipts == 0


def test_a_command_that_floods_its_output_is_ended(local):
    with pytest.raises(BadInput, match="more than 16 MiB"):
        run(local, EXP, commands={"b": [*AGENT, "flood"]})


def test_children_end_with_a_command_that_has_answered(local, tmp_path):
    run(local, EXP, commands={"b": [*AGENT, "leave", tmp_path / "pids"]})
    assert list(local.receipts(EXP)["score"]) == [1, 1]
    eventually(lambda: all_ended(tmp_path / "pids"))


def test_a_slow_command_shows_progress_and_ends_with_its_children_at_its_limit(
    local, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(trials, "LONG_TRIAL_S", 0.4)
    with caplog.at_level(logging.INFO, "lookseal"):
        totals = run(
            local, EXP, commands={"b": [*AGENT, "hang", tmp_path / "pids"]}, timeout=3, max_failures=0
        ).run
    assert (totals.failed, totals.causes) == (2, {"unfinished": 2})
    assert "has run for 0:00:0" in caplog.text
    eventually(lambda: all_ended(tmp_path / "pids"))


def test_commands_end_when_the_collector_is_killed(local, tmp_path):
    pids, words = tmp_path / "pids", shlex.join([*AGENT, "stay", str(tmp_path / "pids")])
    with spawn("run", EXP, "--command", f"b={words}", "--registry", local.location) as collector:
        eventually(lambda: pids.exists() and pids.read_text().count("\n") == 2)
        collector.kill()
    eventually(lambda: all_ended(pids))


@pytest.mark.parametrize(
    ("reply", "receipt"),
    [
        (b"1\n", {"score": 1}),
        ("1", {"score": 1}),
        (1, {"score": 1}),
        ({"answer": "2", "score": 1}, {"score": 0}),
        ({"score": True, "label": "x", "seconds": 9}, {"score": 1, "label": "x", "seconds": 9}),
        ({"answer": 1, "input_tokens": 3, "output_tokens": 1}, {"score": 1, "cost": 5}),
        ({"answer": "1", "served_model": "v7", "cost": 2}, {"served_model": "v7", "cost": 2}),
        ({"answer": "1", "cause": "cut_off"}, {"status": "failed", "cause": "cut_off"}),
        ({"status": "abstain"}, {"status": "abstain"}),
        ({"answer": None}, {"status": "failed", "cause": "error"}),
        ({"response": "1"}, {"status": "failed", "cause": "unfinished"}),
    ],
)
def test_a_services_reply_becomes_its_receipt(local, reply, receipt):
    with serving(lambda call: (200, reply)) as server:
        model = {"api": "service", "price": {"input": 1e6, "output": 2e6}}
        register(local, server.url + "/ask/", 4, model=model, experiment="rag")
        run(local, "rag", max_failures=0)
    assert {call.path for call in server.calls} == {"/v1/ask/"}
    assert local.receipts("rag").filter(model="a", item="q0").row(0, named=True).items() >= receipt.items()


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"score": 7}, "does not fit"),
        ({"score": "high"}, "`score` is 'high'"),
        (b"1", "no `expected` column"),
    ],
)
def test_a_reply_that_cannot_be_scored_stops_the_run_until_it_is_corrected(local, reply, words):
    with serving(lambda call: (200, reply)) as server:
        models = {name: {"endpoint": server.url, "api": "service"} for name in "ab"}
        tickets = [{"item": f"t{n}", "ticket": f"Ticket {n}"} for n in range(4)]
        local.register(plan(experiment="rag", models=models, exploratory=True, family={"looks": 1}), tickets)
        with pytest.raises(BadInput, match=words):
            run(local, "rag")
        server.script = lambda call: (200, {"score": 1})
        run(local, "rag")
    assert list(local.receipts("rag")["score"]) == [1] * 8
