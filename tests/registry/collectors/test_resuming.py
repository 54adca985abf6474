"""Stops and crashes, after each of which the next job has only the registry."""

import itertools
import json
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from lookseal import BadInput, Refused, collect, draw_spot_check, run, verify
from plans import digest
from registry.collectors import loop
from registry.collectors.job import run_folder
from registry.collectors.journal import key_of
from registry.collectors.saved import transcripts
from registry.protocol import answers
from registry.store import leases
from tests.model_server import b_is_right, completion, register, serving
from tests.support import EXP, cli, items, plan, row, spawn

pytestmark = pytest.mark.usefixtures("quick_and_keyless")
EXPIRED = (401, {"error": {"message": "The key has expired."}})


def assert_whole(registry, trials):
    status = registry.status(EXP)
    assert (status.state, status.provenance, status.trials) == ("SEALED", "live", trials)
    assert not any(each.censored or each.failed for each in status.counts)
    assert transcripts(registry, EXP)["answer"].count() == trials
    assert verify(registry.export(EXP), registry.keys().public_key).ok


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.on("sqlite", "server")
@pytest.mark.parametrize("from_call", [0, 15])
def test_after_an_expired_key_the_next_job_just_runs(registry, tmp_path, from_call):
    answered, expired = Counter(), True

    def script(call):
        if expired and call.number >= from_call:
            return EXPIRED
        answered[call.id] += 1
        return b_is_right(call)

    with serving(script) as server:
        register(registry, server.url, 20)
        with pytest.raises(BadInput, match="No trial was spent"):
            run(registry, EXP, folder=tmp_path / "lost")
        assert registry.status(EXP).awaited.requested == 0
        expired = False
        run(registry, EXP, folder=tmp_path / "new")
    assert set(answered.values()) == {1}
    assert_whole(registry, 40)


def test_a_judges_expired_key_costs_no_answer_of_a_verdict(registry, tmp_path):
    expired = True
    with serving(lambda call: "x" if call.model != "j" else EXPIRED if expired else "[[A]]") as server:
        judge = {"release": "j", "endpoint": server.url, "rubric": "Which?"}
        register(
            registry, server.url, 6, "abc", score="verdict", judge=judge, family={"looks": 1, "baseline": "a"}
        )
        with pytest.raises(BadInput, match="No trial was spent"):
            run(registry, EXP, concurrency=3, folder=tmp_path / "lost")
        expired = False
        run(registry, EXP, folder=tmp_path / "new")
    assert sum(call.model != "j" for call in server.calls) == 18
    assert registry.status(EXP).usage.input_tokens == 10 * (18 + 12)
    assert set(transcripts(registry, EXP)["answer"]) == {"A: x\n\nB: x"}


def hanging(after):
    """Return a script whose calls hang from the one with this number on, and the event that frees them."""
    free = threading.Event()
    return lambda call: (call.number < after or free.wait(120)) and b_is_right(call), free


def test_sigterm_drains_and_leaves_nothing_requested(registry, location, tmp_path):
    script, free = hanging(20)
    with serving(script) as server:
        register(registry, server.url, 60)
        job = spawn("run", EXP, "--registry", location, "--concurrency", 16, "--folder", tmp_path / "lost")
        wait_for(lambda: len(server.calls) == 36)
        job.send_signal(signal.SIGTERM)
        next(line for line in job.stderr if "Finishing what is in flight" in line)
        job.send_signal(signal.SIGTERM)  # as a runner that signals both the group and the process does
        free.set()
        job.communicate()
        status = registry.status(EXP)
        assert (job.returncode, status.receipts, status.awaited.requested) == (143, 36, 0)
        run(registry, EXP, folder=tmp_path / "new")
    assert set(server.sends.values()) == {1}
    assert_whole(registry, 120)


@pytest.mark.on("server")
def test_a_kill_loses_only_the_calls_in_flight_and_is_noticed(registry, location, tmp_path, monkeypatch):
    script, free = hanging(32)
    with serving(script) as server:
        register(registry, server.url, 100)
        job = spawn("run", EXP, "--registry", location, "--concurrency", 8, "--folder", tmp_path / "lost")
        wait_for(lambda: len(server.calls) == 40 and registry.status(EXP).awaited.requested == 8)
        job.kill()
        job.communicate()
        free.set()
        monkeypatch.setattr(leases, "clock", lambda _: time.time() + loop.LEASE_S)
        monkeypatch.setattr(loop, "GRACE_S", 0)
        result = run(registry, EXP, folder=tmp_path / "new")
    assert (result.state, result.run.censored, set(server.sends.values())) == ("SEALED", 8, {1})


def test_spare_attempts_are_given_back_when_calls_slow_down_and_then_hang(registry, monkeypatch):
    free, numbers = threading.Event(), itertools.count()
    registry.register(plan(exploratory=True, family={"looks": 1}), items(20))
    started = []

    def function(model, item, epoch):
        started.append(item)
        if next(numbers) >= 4:
            monkeypatch.setattr(loop, "QUICK_S", 1e-6)  # the calls so far now count as slow
            free.wait(120)
        return 1

    with ThreadPoolExecutor() as pool:
        job = pool.submit(collect, registry, EXP, function, concurrency=2)
        try:
            wait_for(lambda: len(started) == 6 and registry.status(EXP).awaited.requested == 2)
        finally:
            free.set()
    assert job.result().state == "SEALED"


def test_slow_calls_are_logged_only_as_they_are_sent(registry, monkeypatch):
    monkeypatch.setattr(loop, "QUICK_S", 0.001)
    registry.register(plan(exploratory=True, family={"looks": 1}), items(10))
    logged = []

    def function(model, item, epoch):
        logged.append(registry.status(EXP).awaited.requested)
        time.sleep(0.002)
        return 1

    collect(registry, EXP, function, concurrency=3)
    assert max(logged) == 3


@pytest.mark.parametrize("store", [True, False])
def test_answers_are_in_the_registry_or_in_the_folder_and_never_both(
    registry, location, tmp_path, monkeypatch, store
):
    monkeypatch.setattr(answers, "PAGE_BYTES", 40)
    registry.register(plan(exploratory=True, family={"looks": 1}), items(10, input=lambda n: f"text {n}"))
    for options in ({"store_answers": store}, {}):
        collect(registry, EXP, lambda model, item, _: {"score": 0, "answer": f"{model} on {item}"}, **options)
        assert registry.stored_answers(EXP).answers == 20 * store
        assert len(list(Path(location).rglob("responses/*"))) == 20 * (not store)
    cli("errors", EXP, "-o", tmp_path / "wrong.csv", "--registry", location)
    draw_spot_check(EXP, tmp_path / "sheet.csv", registry=registry)
    for name in ("wrong.csv", "sheet.csv"):
        rows = pl.read_csv(tmp_path / name).to_dicts()
        assert [each["model_answer"] for each in rows] == [
            f"{each['model']} on {each['item']}" for each in rows
        ]


def test_the_folder_of_an_earlier_release_is_taken_in(registry, location):
    with serving() as server:
        register(registry, server.url, 5)
        ended, answered, unsent = registry.request(EXP, registry.next(EXP, limit=3).trials, claim="old")
        folder = run_folder(location, registry.status(EXP).plan_digest)
        (folder / "responses").mkdir(parents=True)
        events = [["hold", "old", [key_of(each) for each in (ended, answered, unsent)]]]
        for request in (answered, ended):
            body = json.dumps(completion(f"old {request.request_id}")).encode()
            (folder / "responses" / f"{digest(body)[7:]}.json").write_bytes(body)
            events.append(["answered", request.request_id, request.request_id, digest(body)])
        registry.ingest(EXP, [result := row(ended, status="ok", score=0, artifact=digest(body))])
        events += [["finished", key_of(ended), result], ["forget", [key_of(ended)]]]
        (folder / "old.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        run(registry, EXP)
    shutil.rmtree(folder)
    assert len(server.calls) == 8
    assert transcripts(registry, EXP)["answer"].str.starts_with("old").sum() == 2
    assert_whole(registry, 10)


def test_an_answer_that_was_left_out_is_never_paid_for_again(registry, tmp_path):
    def broken(answer, columns):
        raise RuntimeError

    with serving() as server:
        register(registry, server.url, 20, scorer={"kind": "python", "function": "own:grade"})
        with pytest.raises((BadInput, Refused)):
            run(registry, EXP, scorer=broken, concurrency=1, store_answers=False, folder=tmp_path / "lost")
        result = run(registry, EXP, scorer=lambda *_: 1, folder=tmp_path / "new")
    assert (result.run.censored, set(server.sends.values())) == (1, {1})
