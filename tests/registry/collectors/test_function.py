import asyncio
import json
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from lookseal import BadInput, Refused, Registry, collect, collect_async, verify
from registry.collectors import loop
from registry.collectors.job import Ending, Job
from registry.collectors.journal import Journal, key_of, saved_response
from registry.ledger.trials import Trial
from tests import support
from tests.support import EXP, items, plan


def b_wins(model, item, epoch):
    return model == "b" or int(item[1:]) % 3 == 0


def counting(function=b_wins):
    calls = Counter()

    def counted(model, item, epoch):
        calls[model, item, epoch] += 1
        return function(model, item, epoch)

    return counted, calls


@pytest.fixture
def registered(registry):
    registry.register(plan(exploratory=True), items(input=lambda n: f"text {n}"))
    return registry


def test_it_runs_just_the_trials_that_a_hand_written_loop_would(registered, tmp_path):
    function, calls = counting()
    result = collect(registered, EXP, function)
    with Registry(tmp_path / "other") as other:
        other.register(plan(exploratory=True), items(input=lambda n: f"text {n}"))
        by_hand = support.collect(other, support.b_wins)
    assert (result.comparisons, result.roots) == (by_hand.comparisons, by_hand.roots)
    assert set(calls.values()) == {1}
    assert len(calls) == result.trials == result.run.trials < result.planned_trials
    assert result.provenance == "live"
    assert verify(registered.export(EXP), registered.keys().public_key).ok
    assert collect(registered, EXP, function).run.trials == 0


def test_async_functions_overlap_up_to_the_limit_and_waste_is_bounded(registered):
    active, peak = set(), 0

    async def function(model, item, epoch):
        nonlocal peak
        active.add((model, item))
        peak = max(peak, len(active))
        await asyncio.sleep(0.01)
        active.remove((model, item))
        assert item.columns["input"] == f"text {item[1:]}"
        return {"score": np.bool_(b_wins(model, item, epoch)), "cost": 0.5, "input_tokens": 3}

    result = asyncio.run(collect_async(registered, EXP, function, concurrency=6, ahead=10))
    assert peak == 6
    assert result.trials <= result.run.trials <= result.trials + 10
    assert (result.usage.cost, result.usage.input_tokens) == (result.receipts / 2, result.receipts * 3)


def test_it_works_inside_a_running_loop(registered):
    async def notebook_cell():
        return collect(registered, EXP, b_wins, concurrency=4)

    assert asyncio.run(notebook_cell()).state == "SEALED"


def test_failures_are_counted_and_retried_in_pairs_without_their_text(registry):
    registry.register(plan(exploratory=True, failures={"retries": 1}, family={"looks": 1}), items(40))

    def flaky(model, item, epoch):
        if (model, item) == ("b", "q8") or ((model, item) == ("b", "q7") and calls[model, item, epoch] == 1):
            raise RuntimeError("secret-key")
        return 1

    function, calls = counting(flaky)
    result = collect(registry, EXP, function)
    assert {key[:2] for key, count in calls.items() if count == 2} == {
        (m, q) for m in "ab" for q in ("q7", "q8")
    }
    assert [each.failed for each in result.counts] == [0, 1]
    assert registry.receipts(EXP)["note"].drop_nulls().to_list() == ["RuntimeError"]


def test_a_broken_function_burns_nothing(registered):
    with pytest.raises(BadInput, match="failed 10 times in a row"):
        collect(registered, EXP, lambda model, item, epoch: 1 / (model == "a"))
    result = collect(registered, EXP, b_wins, mended=True)
    assert [(each.failed, each.censored) for each in result.counts] == [(0, 0), (0, 0)]
    assert result.comparisons[0].decision == "STOP_EFFICACY"


def test_a_model_that_always_fails_can_be_counted(registered):
    result = collect(
        registered, EXP, lambda model, item, epoch: model == "a" or None, max_failures=0, concurrency=8
    )
    assert result.counts[1].failed == result.counts[1].trials > 0


@pytest.mark.parametrize(
    "returned", [7, 0.5, float("nan"), "good", [1], {"scores": 1}, {"score": 1, "costs": 2}]
)
def test_a_bad_score_stops_the_run_and_is_not_stored(registered, returned):
    with pytest.raises(BadInput, match="not stored"):
        collect(registered, EXP, lambda *_: returned)
    assert registered.status(EXP).receipts == 0
    assert not any(each.censored for each in collect(registered, EXP, b_wins, concurrency=8).counts)


def test_ctrl_c_drains_and_a_rerun_repeats_nothing(registered):
    once = threading.Lock()

    def interrupting(model, item, epoch):
        if len(calls) > 20 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return b_wins(model, item, epoch)

    function, calls = counting(interrupting)
    with pytest.raises(KeyboardInterrupt):
        collect(registered, EXP, function, concurrency=4)
    assert registered.status(EXP).receipts == len(calls)
    result = collect(registered, EXP, function, concurrency=4)
    assert set(calls.values()) == {1}
    assert not any(each.censored for each in result.counts)


def test_the_cap_is_on_the_whole_experiment_and_is_not_passed(registered):
    def priced(*trial):
        return {"score": b_wins(*trial), "cost": 1}

    for cap in (10, 25):
        with pytest.raises(Refused, match="spending cap"):
            collect(registered, EXP, priced, concurrency=8, max_cost=cap)
        assert registered.status(EXP).usage.cost == cap
    with pytest.raises(BadInput, match="no cost"):
        collect(registered, EXP, b_wins, mended=True, max_cost=100)


@pytest.mark.parametrize(("concurrency", "cap"), [(32, 60), (1, 200)])
def test_after_the_cap_no_request_is_awaited_and_any_collector_goes_on(
    registry, location, tmp_path, concurrency, cap
):
    registry.register(plan(exploratory=True, family={"looks": 1}), items(60))
    function, calls = counting(lambda *trial: {"score": b_wins(*trial), "cost": 1 + len(calls) // 10})
    with pytest.raises(Refused, match="spending cap"):
        collect(registry, EXP, function, concurrency=concurrency, ahead=64, max_cost=cap)
    status = registry.status(EXP)
    assert (status.awaited.requested, status.receipts) == (0, len(calls))
    result = collect(location, EXP, function, concurrency=8, folder=tmp_path / "elsewhere")
    assert (result.state, result.run.censored, set(calls.values())) == ("SEALED", 0, {1})


def test_a_cap_that_just_covers_the_trials_needed_is_enough(registry):
    registry.register(plan(exploratory=True, family={"looks": 1}), items(10))
    result = collect(registry, EXP, lambda *_: {"score": 1, "cost": 1}, concurrency=4, max_cost=20)
    assert (result.state, result.usage.cost) == ("SEALED", 20)


def test_experiments_that_are_given_one_folder_keep_apart(registry, tmp_path):
    for name in ("first", "second"):
        registry.register(plan(experiment=name, exploratory=True, family={"looks": 1}), items(10))
        assert collect(registry, name, b_wins, folder=tmp_path / "run").run.trials == 20
    assert len(list((tmp_path / "run").rglob("*.jsonl"))) == 2


def test_running_again_under_the_same_cap_does_not_pass_it(registered):
    for _ in range(2):
        with pytest.raises(Refused, match="spending cap"):
            collect(registered, EXP, lambda *_: {"score": 1, "cost": 1}, max_cost=4.5)
    assert registered.status(EXP).usage.cost == 4


def test_a_free_model_does_not_open_the_cap_for_a_dear_one(registered):
    with pytest.raises(Refused, match="spending cap"):
        collect(
            registered,
            EXP,
            lambda model, *_: {"score": 1, "cost": int(model == "b")},
            concurrency=32,
            max_cost=3,
        )
    assert registered.status(EXP).usage.cost == 3


@pytest.mark.on("sqlite", "server")
def test_collectors_share_the_trials(registered, location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, calls = counting()
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: collect(location, EXP, function, concurrency=2), range(3)))
    assert {each.state for each in results} == {"SEALED"}
    assert set(calls.values()) == {1}
    assert results[0].discrepancies == 0


def test_another_collectors_attempts_are_censored_only_on_request(registered, monkeypatch):
    monkeypatch.setattr(loop, "PATIENCE_S", 0.1)
    (theirs,) = registered.request(EXP, registered.next(EXP, limit=1).trials)
    function, calls = counting()
    with pytest.raises(Refused, match="another collector"):
        collect(registered, EXP, function, concurrency=8)
    assert collect(registered, EXP, function, concurrency=8, lost=True).run.censored == 1
    assert (theirs.model, theirs.item, 1) not in calls


def test_verdicts_are_shown_in_the_registered_order_and_mapped_back(registry):
    registry.register(plan(exploratory=True, score="verdict"), items())
    order = {t.item: t.shown_first for t in registry.next(EXP, ahead=200).trials}
    function, calls = counting(lambda pair, item, epoch: "b")
    result = collect(registry, EXP, function, concurrency=8)
    assert all(pair[0] == {"baseline": "a", "candidate": "b"}[order[item]] for pair, item, _ in calls)
    assert set(registry.receipts(EXP)["score"]) == {1}
    assert result.comparisons[0].decision == "STOP_EFFICACY"


@pytest.mark.parametrize(("rebooted", "censored"), [(False, 0), (True, 1)])
def test_after_a_power_cut_what_was_held_is_not_trusted_to_be_unsent(
    registered, tmp_path, rebooted, censored
):
    (trial,) = registered.next(EXP, limit=1).trials
    registered.request(EXP, [trial], claim="earlier")
    events = [["opened", psutil.boot_time() - 3600 * rebooted], ["hold", "earlier", [key_of(trial)]]]
    (tmp_path / "left.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    function, calls = counting()
    assert collect(registered, EXP, function, folder=tmp_path).run.censored == censored
    assert calls[trial.model, trial.item, 1] == 1 - censored


def test_a_kill_does_not_store_the_failures_of_a_model_that_never_worked(registered, tmp_path):
    (request,) = registered.request(EXP, registered.next(EXP, limit=1).trials, claim="earlier")
    with Job(registered, EXP, tmp_path) as killed:
        killed.journal.hold([request], "earlier")
        killed.journal.finished(request, killed.row(request, request.request_id, Ending(status="failed")))
    assert [each.failed for each in collect(registered, EXP, b_wins, folder=tmp_path).counts] == [0, 0]


def test_a_journal_takes_over_dead_ones_and_ignores_a_torn_line(tmp_path):
    first, second = Journal(tmp_path), Journal(tmp_path)
    first.hold([Trial(model="a", item="1")], "one")
    second.hold([Trial(model="a", item="2")], "two")
    second.answered("call", "owner", b"body")
    first.close()
    second.close()
    for path in tmp_path.glob("*.jsonl"):
        path.write_bytes(path.read_bytes() + b'["forget", ["')
    for _ in range(2):
        journal = Journal(tmp_path)
        assert sorted(journal.held.values()) == ["one", "two"]
        assert saved_response(tmp_path, journal.calls["call"].artifact) == b"body"
        journal.close()
    next((tmp_path / "responses").iterdir()).write_bytes(b"edited")
    assert saved_response(tmp_path, journal.calls["call"].artifact) is None
