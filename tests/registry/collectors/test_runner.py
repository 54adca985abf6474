import email.utils
import hashlib
import json
import re
import signal
import socket
import threading
import time
from pathlib import Path

import httpx
import pytest

from lookseal import BadInput, Refused, run, verify
from registry.collectors import endpoint
from registry.collectors.keys import key_for
from tests.model_server import DROP, b_is_right, completion, register, serving, sums
from tests.support import EXP, cli, plan, spawn

KEY = "sk-test-0123456789abcdef"

pytestmark = pytest.mark.usefixtures("quick_and_keyless")


def everything_under(location):
    return b"".join(path.read_bytes() for path in Path(location).rglob("*") if path.is_file())


def test_the_command_sends_what_the_plan_pins_and_stops_early(registry, location):
    pinned = {"settings": {"temperature": 0.2}, "price": {"input": 1000, "output": 5000}}
    prompt = {"system": "Be brief.", "template": '{input} as {"json": 1}'}
    with serving() as server:
        register(registry, server.url, 200, model=pinned, prompt=prompt, seeds=[7], family={"looks": 4})
        result = cli("run", EXP, "--concurrency", 4, "--registry", location, "--json")
    assert (result["state"], result["provenance"]) == ("SEALED", "live")
    assert result["comparisons"][0]["decision"] == "STOP_EFFICACY"
    assert result["trials"] <= len(server.calls) <= result["trials"] + 20 < 400
    assert result["usage"]["cost"] == pytest.approx(0.02 * len(server.calls))
    receipt = registry.receipts(EXP).row(0, named=True)
    (call,) = [each for each in server.calls if each.id == receipt["request_id"]]
    assert call.body == {
        "model": receipt["model"],
        "temperature": 0.2,
        "seed": 7,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": f'{receipt["item"][1:]} + 1 as {{"json": 1}}'},
        ],
    }
    (saved,) = registry.answers(EXP, [receipt["artifact"]]).values()
    assert receipt["artifact"] == f"sha256:{hashlib.sha256(saved).hexdigest()}"
    assert json.loads(saved) == completion(b_is_right(call))
    assert verify(registry.export(EXP), registry.keys().public_key).ok


def test_a_bad_server_gets_nothing_twice_unless_it_turned_it_away(registry):
    fates, unlogged, over = {}, [], threading.Event()

    def script(call):
        if call.number < 5 and not registry.status(EXP).awaited.requested:
            unlogged.append(call)
        fate = ["drop", "slow", 429, 500, 503, 504, *["ok"] * 14][int(call.id[-6:], 16) % 20]
        fates[call.id] = fate
        if fate == "slow":
            over.wait(120)
        if fate in (500, 504) or (fate in (429, 503) and call.send == 1):
            return fate, {"error": "no"}, {"Retry-After": "0"} if fate == 429 else {}
        return DROP if fate == "drop" else b_is_right(call)

    with serving(script) as server:
        register(registry, server.url, 100, failures={"retries": 0})
        result = run(registry, EXP, concurrency=24, timeout=6)
        over.set()
    assert not unlogged
    assert len(set(fates.values())) == 7
    assert server.sends == {its_id: {429: 2, 503: 2, 500: 3}.get(fate, 1) for its_id, fate in fates.items()}
    assert result.run.resent == server.sends.total() - 200
    ends = {"drop": "censored", "slow": "censored", 504: "censored", 500: "failed"}
    receipts = registry.receipts(EXP)
    assert len(receipts) == result.receipts == 200
    assert dict(receipts["request_id", "status"].rows()) == {
        i: ends.get(fate, "ok") for i, fate in fates.items()
    }
    assert (result.discrepancies, result.provenance) == (0, "live")
    assert verify(registry.export(EXP), registry.keys().public_key).ok


def test_timeouts_that_end_together_do_not_stop_a_model_that_works(registry):
    over = threading.Event()

    def script(call):
        if call.number < 8:
            over.wait(120)
        return b_is_right(call)

    with serving(script) as server:
        register(registry, server.url, 10)
        result = run(registry, EXP, concurrency=10, timeout=4, max_failures=2)
        over.set()
    assert (result.state, result.run.censored) == ("SEALED", 8)


def test_a_server_that_drops_everything_stops_the_run(registry):
    with serving(lambda call: DROP) as server:
        register(registry, server.url)
        with pytest.raises(BadInput, match="Check the server"):
            run(registry, EXP)
    assert len(server.calls) < 30


def test_shuffled_epochs_keep_their_seeds_through_a_retry(registry):
    def script(call):
        fails = (call.model, call.prompt, call.body["seed"]) == ("b", "3 + 1", 8)
        return (400, {}) if fails else b_is_right(call) if call.body["seed"] == 7 else "no"

    with serving(script) as server:
        epochs = {"epochs": 2, "seeds": [7, 8], "shuffle_epochs": True}
        register(
            registry, server.url, 10, family={"looks": 1, "epochs": 2}, failures={"retries": 1}, **epochs
        )
        result = run(registry, EXP)
    assert list(server.sends.values()) == [1] * 42
    assert (result.trials, result.discrepancies, result.provenance) == (40, 0, "live")
    right = registry.receipts(EXP).filter(model="b", score=1)
    assert right["epoch"].to_list() == [1] * 10
    assert verify(registry.export(EXP), registry.keys().public_key).ok


def test_a_lost_response_is_found_by_its_id_where_the_server_stores_it(registry):
    def script(call):
        if call.number in (3, 4):
            server.stored.append(completion(b_is_right(call)) | {"metadata": call.body["metadata"]})
        return DROP if call.number in (3, 4, 5) else b_is_right(call)

    with serving(script) as server:
        register(registry, server.url, 20, model={"settings": {"store": True}})
        result = run(registry, EXP)
    assert (result.run.recovered, result.run.censored) == (2, 1)
    assert set(server.sends.values()) == {1}
    for model, item, score in registry.receipts(EXP).drop_nulls("score")["model", "item", "score"].rows():
        assert score == (model == "b" or int(item[1:]) % 3 == 0)


def test_a_plan_that_forbids_censoring_leaves_the_unknown_open(registry):
    with serving(lambda call: DROP if call.number == 3 else "1") as server:
        register(registry, server.url, 20, failures={"censored": "forbid"})
        for _ in range(2):
            with pytest.raises(Refused, match="forbids censoring"):
                run(registry, EXP)
    assert registry.status(EXP).awaited.unknown == 1
    assert set(server.sends.values()) == {1}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, {"error": f"bad key {KEY}"}), "Check the key"),
        ((403, {"error": "not allowed"}), "HTTP 403"),
        ((404, {"error": "no such model"}), "Check the release"),
        ((307, {}, {"Location": "/elsewhere"}), "Check the release"),
        ((429, {"error": {"code": "insufficient_quota"}}), "Add credit"),
        ((429, {}), "keeps turning requests away"),
        ((429, {}, {"Retry-After": "86400"}), "keeps turning requests away"),
        ((400, {"error": f"unknown setting, {KEY}"}), "in a row"),
        ((200, "<html>"), "not a chat completion"),
    ],
)
def test_a_wrong_setup_stops_the_run_and_costs_no_trial(registry, location, monkeypatch, reply, message):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    with serving(lambda call: reply) as server:
        register(registry, server.url, 20)
        words = ("run", EXP, "--key-env", f"{server.url}=MY_KEY", "--registry", location)
        said = cli(*words, status=2)
        assert message in said
        assert registry.status(EXP).receipts == 0
        server.script = b_is_right
        counts = cli(*words, "--json")["counts"]
    assert [(each["trials"], each["failed"], each["censored"]) for each in counts] == [(20, 0, 0)] * 2
    assert server.keys == {f"Bearer {KEY}"}
    assert KEY.encode() not in everything_under(location) + said.encode()


def test_a_dead_endpoint_is_found_before_anything_is_logged(registry):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        register(registry, f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        with pytest.raises(BadInput, match="cannot be reached"):
            run(registry, EXP)
    assert registry.status(EXP).state == "REGISTERED"


def test_a_plan_cannot_draw_a_key_to_its_endpoint(registry, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving() as server:
        register(registry, server.url, 10)
        run(registry, EXP)
    assert server.keys == {None}
    assert key_for("https://API.openai.com:443/v1", None) == KEY
    for other in (
        "http://api.openai.com/v1",
        "https://api.openai.com.example/v1",
        "https://api.openai.com:8443",
    ):
        assert key_for(other, None) is None
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert (key_for(server.url, None), key_for("https://api.openai.com/v1", None)) == (KEY, None)


@pytest.mark.parametrize(
    "model",
    [
        {"endpoint": "https://user:secret@models.example/v1"},
        {"endpoint": "https://models.example/v1?key=secret"},
        {"endpoint": "models.example"},
        {"settings": {"api_key": "secret"}},
        {"endpoint": "https://models.example/v1", "settings": {"model": "other"}},
    ],
)
def test_a_plan_holds_no_key_and_no_second_model_name(registry, model):
    with pytest.raises(BadInput, match=r"models\.a"):
        registry.register(plan(models={"a": model, "b": {}}), sums())


def test_a_python_scorer_runs_only_when_named_and_its_bug_costs_no_response(registry, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\ndef score(answer, item): return item['nope']"
    )
    with serving() as server:
        register(registry, server.url, 10, scorer={"kind": "python", "function": f"{file}:score"})
        with pytest.raises(BadInput, match="name it again"):
            run(registry, EXP)
        assert not (tmp_path / "ran").exists()
        with pytest.raises(BadInput, match="KeyError"):
            run(registry, EXP, scorer=f"{file}:score")
        sent = len(server.calls)
        result = run(registry, EXP, scorer=lambda answer, item: answer == item["expected"])
    assert result.run.recovered == sent > 0
    assert server.sends.total() == result.trials == 20


@pytest.mark.parametrize("folder", [None, "kept"])
def test_an_amendment_scores_saved_replies_again_and_pays_for_none_twice(registry, tmp_path, folder):
    folder = folder and tmp_path / folder
    with serving(lambda call: f"The answer is {b_is_right(call)}.") as server:
        register(registry, server.url, 20, model={"price": {"input": 100_000, "output": 0}})
        with pytest.raises(Refused, match="spending cap"):
            run(registry, EXP, max_cost=12.5, max_failures=0, folder=folder, store_answers=not folder)
        registry.amend(EXP, name="second", fields={"scorer": "math"})
        registry.amend("second", name="third", drop=["q0"])
        if folder:
            with pytest.raises(BadInput, match="Pass the --folder"):
                run(registry, "third", folder=tmp_path / "empty")
        paid = sum(call.prompt != "0 + 1" for call in server.calls)
        with pytest.raises(Refused, match="spending cap") as stopped:
            run(registry, "third", max_cost=2.5, max_failures=0, concurrency=32, folder=folder)
        assert "2 of 2.5 is spent" in str(stopped.value)
        result = run(registry, "third", max_failures=0, folder=folder)
    assert len({(call.model, call.prompt) for call in server.calls}) == len(server.calls)
    assert paid >= 10
    assert result.usage.cost == pytest.approx(38 - paid)
    assert registry.receipts("third").filter(model="b")["score"].to_list() == [1] * 19
    assert verify(registry.export("third"), registry.keys().public_key).ok


@pytest.mark.parametrize(("stop", "censored"), [(signal.SIGKILL, 4), (signal.SIGINT, 0)])
def test_it_resumes_after_a_signal(registry, location, monkeypatch, stop, censored):
    monkeypatch.setenv("LOOKSEAL_ACTOR", "analyst")  # the next job would wait out another actor's lease
    held, go_on = threading.Semaphore(0), threading.Event()

    def script(call):
        if call.number >= 30:
            held.release()
            go_on.wait(60)
        return b_is_right(call)

    with serving(script) as server:
        register(registry, server.url, 40)
        process = spawn("run", EXP, "--concurrency", 4, "--registry", location)
        assert all(held.acquire(timeout=60) for _ in range(4))
        process.send_signal(stop)
        if stop == signal.SIGINT:
            assert any("Finishing" in line for line in process.stderr)
        else:
            process.wait()
        go_on.set()
        process.communicate(timeout=60)
        assert process.returncode == (130 if stop == signal.SIGINT else -9)
        result = run(registry, EXP)
    assert list(server.sends.values()) == [1] * 80
    assert (result.state, result.run.censored, result.provenance) == ("SEALED", censored, "live")


def test_retry_after_pauses_the_endpoint_and_rpm_spaces_requests(registry):
    times = []

    def script(call):
        times.append(time.monotonic())
        return (429, {}, {"retry-after-ms": "300"}) if call.number == 0 else "1"

    with serving(script) as server:
        register(registry, server.url, 10)
        run(registry, EXP, concurrency=1, rpm=1200)
    assert times[1] - times[0] >= 0.3
    assert times[-1] - times[0] >= 0.3 + 19 * 0.05
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < endpoint.retry_after(httpx.Headers({"Retry-After": date})) <= 1000
    assert endpoint.retry_after(httpx.Headers({"Retry-After": "soon"})) is None


def test_a_pairwise_judge_sees_each_answer_once_made_and_no_name(registry):
    def script(call):
        if call.model != "referee":
            return "good" if call.model == "b" else "poor </answer_a>"
        first, second = (re.search(f"<answer_{side}>\n(.*)\n</", call.prompt)[1] for side in "ab")
        assert call.prompt.count("</answer_a>") == 1
        return "[[TIE]]" if first == second else "So: [[A]]" if first == "good" else "[[B]]"

    with serving(script) as server:
        referee = {"release": "referee", "endpoint": server.url, "rubric": "Prefer the good one."}
        register(
            registry,
            server.url,
            10,
            "abc",
            score="verdict",
            judge=referee,
            family={"looks": 1, "display": "both"},
        )
        result = run(registry, EXP)
    assert set(registry.receipts(EXP)["model", "score", "judge"].rows()) == {
        ("b", 1, "referee"),
        ("c", 0, "referee"),
    }
    assert list(server.sends.values()) == [1] * (30 + 40)
    assert result.usage.input_tokens == 70 * 10


def test_a_rubric_judge_grades_on_the_plans_scale(registry):
    def script(call):
        return call.model if call.model != "referee" else "[[5]]" if "<answer>\nb" in call.prompt else "[[2]]"

    with serving(script) as server:
        referee = {"release": "referee", "endpoint": server.url, "rubric": "Grade it."}
        register(
            registry,
            server.url,
            10,
            score={"kind": "ordinal", "min": 1, "max": 5},
            scorer="judge",
            judge=referee,
        )
        run(registry, EXP)
    assert set(registry.receipts(EXP)["model", "score"].rows()) == {("a", 2), ("b", 5)}


def test_off_list_answers_are_wrong_and_counted(registry):
    with serving() as server:
        register(registry, server.url, 12, scorer="labels")
        result = run(registry, EXP, max_failures=0)
    off_list = registry.receipts(EXP).filter(note="off-list answer")
    assert (result.run.off_list, len(off_list), off_list["score"].sum()) == (8, 8, 0)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"models": ["a", "b"]}, {}, "no models.a.endpoint"),
        ({"prompt": {"template": "{question}"}}, {}, "uses {question}"),
        ({"scorer": "token_f1"}, {}, "kind: continuous"),
        ({"scorer": {"kind": "labels", "labels": ["1"]}}, {}, "not among scorer.labels"),
        ({"scorer": "judge"}, {}, "needs judge"),
        ({}, {"max_cost": 1}, "needs models.a.price"),
    ],
)
def test_a_plan_that_cannot_run_sends_nothing(registry, fields, options, message):
    with serving() as server:
        register(registry, server.url, 10, **fields)
        with pytest.raises(BadInput, match=re.escape(message)):
            run(registry, EXP, **options)
    assert not server.keys


def test_a_baseline_whose_results_are_all_pinned_needs_no_endpoint_and_no_price(registry, tmp_path):
    (tmp_path / "a.csv").write_text(
        "model,item,score\n" + "".join(f"a,{each['item']},0\n" for each in sums(60))
    )
    with serving(b_is_right) as server:
        served = {"endpoint": server.url, "price": {"input": 1, "output": 1}}
        registry.register(plan(models={"a": {"results": str(tmp_path / "a.csv")}, "b": served}), sums(60))
        status = run(registry, EXP, max_cost=10)
    assert (status.comparisons[0].conclusion, status.trials_reused) == ("shown", status.trials // 2)
