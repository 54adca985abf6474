"""Mistakes in an experiment's set-up, corrected with the same commands."""

import json
from collections import Counter

import pytest
import yaml

import lookseal
from lookseal import LooksealError, Refused
from registry.collectors.saved import transcripts
from tests.model_server import b_is_right, completion, serving, sums
from tests.registry.series.support import series, verifies
from tests.support import cli, row

pytestmark = pytest.mark.usefixtures("quick_and_keyless")
BOTH = pytest.mark.on("sqlite", "server")
PATTERN = {"kind": "exact", "pattern": r"(\d+)\.?$"}
NO_SUCH_MODEL = (404, {"error": {"message": "No such model."}}, {})


def written(url, **fields):
    models = {"a": {"endpoint": url}, "b": {"endpoint": url}}
    return {"experiment": "e", "models": models, "family": {"looks": 4}, "signoff": "none"} | fields


def wordy(call):
    answer = b_is_right(call).replace("no idea", "0")
    return f"The answer is {answer}." if call.model == "b" else answer


def repeats(server):
    return [
        key for key, count in Counter((each.model, each.prompt) for each in server.calls).items() if count > 1
    ]


@pytest.mark.on("server")
@pytest.mark.parametrize("mistake", ["endpoint", "key", "release", "name"])
def test_the_same_commands_go_on_after_a_mistake(registry, tmp_path, monkeypatch, mistake):
    def picky(call):
        if call.headers["Authorization"] != "Bearer right":
            return 401, {"error": {"message": "Wrong key."}}, {}
        return b_is_right(call) if call.model in "ab" else NO_SUCH_MODEL

    def job(models, key, status):
        (tmp_path / "plan.yaml").write_text(
            yaml.safe_dump(written(server.url, models=models, items="items.json"))
        )
        monkeypatch.setenv("KEY", key)
        cli("register", "plan.yaml")
        return cli("run", "e", "--key-env", f"{server.url}=KEY", "--json", status=status)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOKSEAL_REGISTRY", registry.location)
    (tmp_path / "items.json").write_text(json.dumps(sums()))
    with serving(picky) as server, serving(lambda call: NO_SUCH_MODEL) as wrong:
        right = written(server.url)["models"]
        mistaken = {
            "endpoint": right | {"b": {"endpoint": wrong.url}},
            "key": right,
            "release": right | {"b": right["b"] | {"release": "typo"}},
            "name": {"a": right["a"], "typo": right["b"]},
        }
        job(mistaken[mistake], "wrong" if mistake == "key" else "right", 2)
        found = job(right, "right", 0)
        assert job(right, "right", 0)["run"]["trials"] == 0
    name = "e" if mistake == "key" else "e+1"
    assert (found["experiment"], found["formal"], found["provenance"]) == (name, True, "live")
    assert cli("gate", "e", "--json")["candidates"] == ["b"]
    assert cli("status", "e", "--json")["state"] == "SEALED"
    assert ("corrected by e+1" in cli("log", "e")) == (mistake != "key")
    assert verifies(registry, name)
    with pytest.raises(Refused, match="Another plan"):
        registry.register(written(server.url, models=mistaken["endpoint"]), sums())


def test_a_correction_keeps_the_order_and_takes_no_further_generation(registry):
    family = {"looks": 4, "generations": 2}
    registry.register(written("http://127.0.0.1:1/v1", family=family), sums())
    first = registry.next("e").trials
    for port in (2, 3):
        found = registry.register(written(f"http://127.0.0.1:{port}/v1", family=family), sums())
        assert registry.next(found.experiment).trials == first
    assert (found.experiment, registry.latest("e")) == ("e+2", "e+2")
    assert registry.register(written("http://127.0.0.1:4/v1", family=family, experiment="f"), sums()).formal


def test_a_corrected_name_does_not_enter_a_closed_family(registry):
    registry.register({"experiment": "first", "models": ["a", "b"], "family": {"looks": 4}}, sums())
    registry.next("first")
    registry.register({"experiment": "e", "models": ["x", "y"], "family": {"looks": 4}}, sums())
    with pytest.raises(Refused, match="family is closed"):
        registry.register({"experiment": "e", "models": ["a", "b"], "family": {"looks": 4}}, sums())


@BOTH
@pytest.mark.parametrize("how", ["amend", "register"])
def test_a_wrong_scorer_pauses_and_is_corrected_formally(registry, tmp_path, how):
    with serving(wordy) as server:
        registry.register(written(server.url), sums())
        for _ in range(2):
            with pytest.raises(Refused, match="replies of b hold no answer") as paused:
                lookseal.run(registry, "e", folder=tmp_path)
            assert registry.status("e").looks == 0
            assert _ or str(paused.value).count("The answer is") == 3
        seen = {call.prompt for call in server.calls}
        if how == "amend":
            registry.amend("e", fields={"scorer": PATTERN})
        else:
            registry.register(written(server.url, scorer=PATTERN), sums())
        status = lookseal.run(registry, "e", folder=tmp_path)
    assert (status.experiment, status.formal, repeats(server)) == ("e+1", True, [])
    assert len(registry.plan("e+1").items["item"]) == 200 - len(seen)
    assert registry.gate("e+1")
    assert verifies(registry, "e+1")


def test_cut_off_replies_pause_a_function_too_and_the_user_may_go_on(registry):
    def solve(model, item, epoch):
        cut_off = model == "b" and int(item[1:]) % 2
        return {"status": "failed", "cause": "cut_off", "note": "too long"} if cut_off else 1

    registry.register({"experiment": "e", "models": ["a", "b"], "family": {"looks": 4}}, sums())
    with pytest.raises(Refused, match=r"(?s)were cut off.*too long.*max_tokens.*--max-failures 0"):
        lookseal.collect(registry, "e", solve)
    assert lookseal.collect(registry, "e", solve, max_failures=0).comparisons[0].decision == "INVALID"


def test_a_series_keeps_the_scorer_to_which_its_first_run_was_corrected(registry):
    with serving(lambda call: f"It is {int(call.prompt.split()[0]) + (call.model != 'a')}.") as server:
        registry.create_series(series(models={"a": {"endpoint": server.url}}), sums(400))
        with pytest.raises(Refused, match="paused"):
            lookseal.run_series(registry, "weekly", "b")
        registry.amend("weekly@b", fields={"scorer": PATTERN})
        found = [lookseal.run_series(registry, "weekly", name) for name in "bc"]
    assert [(each.experiment, each.outcome) for each in found] == [
        ("weekly@b+1", "pass"),
        ("weekly@c", "pass"),
    ]
    assert verifies(registry, "weekly@b+1")


@BOTH
def test_a_sealed_experiment_is_rescored_with_no_call(registry, tmp_path):
    with serving(wordy) as server:
        registry.register(written(server.url), sums())
        before = lookseal.run(registry, "e", folder=tmp_path / "lost", max_failures=0)
    with pytest.raises(Refused, match="only give it another scorer"):
        registry.amend("e", drop=["q1"])
    with pytest.raises(Refused, match="consent"):
        registry.amend("e", fields={"scorer": PATTERN, "author": "analyst"})
    found = cli(
        "amend",
        "e",
        "--scorer",
        yaml.safe_dump(PATTERN, default_flow_style=True),
        "--registry",
        registry.location,
        "--json",
    )
    assert (found["state"], found["formal"], found["comparisons"][0]["promotable"]) == ("SEALED", False, True)
    assert (
        registry.status("e").comparisons
        == registry.status("e+1").predecessor.comparisons
        == before.comparisons
    )
    assert (registry.gate("e").ok, registry.gate("e+1").ok) == (False, False)
    assert transcripts(registry, "e+1")["answer"].null_count() == 0
    assert verifies(registry, "e+1")

    registry.add_approver("chair", lookseal.new_key(tmp_path / "key"))
    registry.draft_amendment("e", fields={"scorer": PATTERN, "author": "analyst"}).write(
        tmp_path / "plan.yaml"
    )
    cli("sign", tmp_path / "plan.yaml", "--approve", "--key", tmp_path / "key", "-o", tmp_path / "consent")
    assert registry.register(tmp_path / "plan.yaml", approval=tmp_path / "consent").formal


def test_two_amendments_do_not_change_a_scorer_where_one_may_not(registry):
    registry.register({"experiment": "e", "models": ["a", "b"], "family": {"looks": 4}}, sums())
    registry.ingest("e", [row(each, score=1) for each in registry.next("e").trials])
    registry.amend("e", add_models=["c"])
    with pytest.raises(Refused, match="consent"):
        registry.amend("e+1", fields={"scorer": "math"})


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("drop.txt", b"\xef\xbb\xbfq1\r\n\r\nq2\r\n"),
        ("drop.csv", b"item,why\nq1,typo\nq2,leak\n"),
        ("ids.csv", b"q1\nq2"),
    ],
)
def test_drop_takes_a_file(registry, tmp_path, name, data):
    registry.register(written("http://127.0.0.1:1/v1", exploratory=True), sums(10))
    (tmp_path / name).write_bytes(data)
    cli("amend", "e", "--drop", tmp_path / name, "--drop", "q3", "--registry", registry.location)
    assert set(registry.plan("e+1").items["item"]) == {f"q{n}" for n in (0, 4, 5, 6, 7, 8, 9)}


@pytest.mark.parametrize(("failures", "sends"), [({}, 2), ({"retries": 0}, 1), ({"counts_as": "worst"}, 1)])
def test_a_server_error_is_retried_in_pairs_by_default(registry, tmp_path, failures, sends):
    asked = Counter()

    def flaky(call):
        asked[call.model, call.prompt] += 1
        if (call.model, call.prompt, asked[call.model, call.prompt]) == ("b", "1 + 1", 1):
            return 500, {"error": {"message": "It broke."}}, {"x-should-retry": "false"}
        return (
            (200, completion("3", "length"))
            if (call.model, call.prompt) == ("b", "2 + 1")
            else b_is_right(call)
        )

    with serving(flaky) as server:
        registry.register(written(server.url, family={"looks": 1}, failures=failures), sums(60))
        lookseal.run(registry, "e", folder=tmp_path)
    assert [asked[model, prompt] for prompt in ("1 + 1", "2 + 1") for model in "ab"] == [sends, sends, 1, 1]
    assert verifies(registry, "e")


def test_an_imported_error_waits_for_no_retry_and_earns_none(registry):
    registry.register({"experiment": "e", "models": ["a", "b"], "family": {"looks": 4}}, sums())
    first, *others = registry.next("e").trials
    rows = [row(first, status="failed", cause="error"), *(row(each, score=1) for each in others)]
    assert registry.ingest("e", rows).state == "LOOK_READY"
    assert registry.ingest("e", [row(first, score=1, attempt=2)]).conflicts == 1


def test_a_correction_is_refused_once_the_candidate_has_a_score(registry):
    with serving() as server:
        registry.register(written(server.url), sums())
        registry.ingest("e", [row(each, score=1) for each in registry.next("e").trials[:2]])
        with pytest.raises(LooksealError, match="until a candidate has a score"):
            registry.register(written(server.url + "/other"), sums())


@BOTH
def test_a_baseline_on_file_may_correct_its_endpoint_until_that_has_given_a_score(registry, tmp_path):
    def plan(url, **baseline):
        pinned = {"endpoint": url, "results": str(tmp_path / "a.json")} | baseline
        return written(url, models={"a": pinned, "b": {"endpoint": url}})

    on_file = [{"model": "a", "item": each["item"], "score": 0} for each in sums()[:5]]
    (tmp_path / "a.json").write_text(json.dumps(on_file))
    with serving() as server:
        registry.register(plan(server.url + "/wrong"), sums())
        with pytest.raises(Refused, match="no correction"):
            registry.register(plan(server.url, settings={"temperature": 1}), sums())
        corrected = registry.register(plan(server.url), sums())
        assert (corrected.experiment, corrected.formal) == ("e+1", True)

        own = next(each for each in registry.next("e+1").trials if each.model == "a")
        registry.ingest("e+1", [row(own, score=1)])
        for price in (
            1,
            2,
        ):  # the score binds the endpoint here, and after a further correction carries it over
            with pytest.raises(Refused, match="no correction"):
                registry.register(plan(server.url, endpoint=server.url + "/other"), sums())
            priced = plan(server.url)
            priced["models"]["b"]["price"] = {"input": price, "output": price}
            assert registry.register(priced, sums()).experiment == f"e+{price + 1}"
    assert verifies(registry, "e+2")
