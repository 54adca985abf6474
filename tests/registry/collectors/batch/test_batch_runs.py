import json
from collections import Counter

import pytest

import lookseal
from optstop_engine.rounds import Rounds
from registry.collectors.batch import apis
from tests import model_server
from tests.batch_server import UNRUN, error
from tests.model_server import b_is_right, register, sums
from tests.registry.series.support import series
from tests.support import EXP, cli, plan

BOTH = pytest.mark.parametrize("api", ["chat", "anthropic"])
PRICE = {"input": 1e5, "output": 5e5}
"""A live call costs 2."""


def nearly_equal(call):
    number = int(call.prompt.split()[0])
    return str(number + (number % (2 if call.model == "a" else 3) > 0))


def run(registry, **options):
    return lookseal.run(registry, EXP, batch=True, **options)


@pytest.mark.on("sqlite", "server")
@pytest.mark.parametrize("rounds", [1, 3, None])
def test_rounds_decide_as_a_live_run_does_at_half_price(registry, provider, tmp_path, rounds):
    provider.script, family = nearly_equal, {"looks": 20}
    models = {
        "a": {"endpoint": provider.url, "api": "responses", "price": PRICE},
        "b": {"endpoint": provider.url, "api": "anthropic", "price": PRICE},
    }
    registry.register(plan(models=models, family=family, exploratory=True), sums(300))
    batched = run(registry, rounds=rounds)
    with lookseal.Registry(tmp_path / "live") as other, model_server.serving(nearly_equal) as server:
        register(other, server.url, 300, model={"price": PRICE}, family=family)
        live = lookseal.run(other, EXP, ahead=0)
    assert [each.sentence for each in batched.comparisons] == [each.sentence for each in live.comparisons]
    assert 1 < batched.looks == live.looks < 20
    assert len(provider.batches) <= 2 * (rounds or 6)
    assert batched.trials <= batched.receipts == provider.billed.total() == len(provider.billed)
    assert (batched.receipts == 600) == (rounds == 1)
    assert batched.usage.cost == pytest.approx(batched.receipts * live.usage.cost / live.receipts / 2)
    assert registry.receipts(EXP)["seconds"].is_null().all()
    assert not batched.notes
    assert registry.verification(EXP).ok


def test_the_count_of_rounds_outlasts_the_process(registry, provider, tmp_path):
    provider.script, provider.polls = lambda call: "no idea", 2
    register(registry, provider.url, 300, family={"looks": 20, "futility": False})
    for number in range(20):
        try:
            run(registry, rounds=3, wait=False, folder=tmp_path / str(number))
            break
        except lookseal.Refused as refusal:
            assert refusal.code == "pending"  # noqa: PT017
    assert (registry.status(EXP).trials, len(provider.batches), provider.billed.total()) == (600, 6, 600)


@pytest.mark.on("sqlite", "server")
def test_a_pending_batch_is_left_alone_by_everything_else(registry, location, provider):
    provider.polls = 10**6
    register(registry, provider.url, 6)
    result = cli("run", EXP, "--batch", "--no-wait", "--json", "--registry", location, status=3)
    assert result["error"]["code"] == "pending"
    with pytest.raises(lookseal.Refused, match="--batch"):
        lookseal.run(registry, EXP, lost=True)
    assert registry.reconcile(EXP, lost=True) == []
    for batch in provider.batches.values():
        batch.polls = 0
    cli("run", EXP, "--batch", "--rounds", "2", "--registry", location)
    assert provider.billed.total() == registry.status(EXP).trials == 12


def test_a_verdicts_answers_go_together_and_are_shared(registry, provider):
    def script(call):
        return "[[TIE]]" if call.model == "j" else b_is_right(call)

    provider.script, judge = (
        script,
        {"release": "j", "endpoint": provider.url, "api": "anthropic", "rubric": "Which?"},
    )
    register(
        registry, provider.url, 6, "abc", score="verdict", judge=judge, family={"looks": 1, "display": "both"}
    )
    status = run(registry)
    assert Counter(call.model for call in provider.calls) == {"a": 6, "b": 6, "c": 6, "j": 24}
    assert (len(provider.batches), status.usage.input_tokens) == (4, 420)


@BOTH
@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_partial_batch_loses_no_answer(registry, provider, api, ending):
    provider.ending = lambda batch: ending if batch.number < 2 else None
    provider.script = lambda call: UNRUN if call.batch.ending and call.place % 3 else b_is_right(call)
    register(registry, provider.url, 12, model={"api": api})
    if ending == "cancelled":
        with pytest.raises(lookseal.Refused, match="was cancelled"):
            run(registry)
        assert (registry.status(EXP).receipts, len(provider.batches)) == (8, 2)
    assert run(registry).trials == len(provider.billed) == provider.billed.total() == 24
    assert [len(each.ids) for each in provider.batches.values()] == [12, 12, 8, 8]


def test_rounds_of_one_size_are_not_taken_for_empty_batches(registry, provider, monkeypatch):
    monkeypatch.setattr(Rounds, "next_end", lambda self, status, left: status.looks + 1)
    provider.script = lambda call: "no idea"
    register(registry, provider.url, 150, family={"looks": [30, 60, 90, 120, 150], "futility": False})
    assert run(registry).trials == 300
    assert [len(each.ids) for each in provider.batches.values()] == [30] * 10


def test_batches_that_keep_coming_back_empty_stop_the_run(registry, provider):
    provider.ending, provider.script = lambda batch: "expired", lambda call: UNRUN
    register(registry, provider.url, 4)
    with pytest.raises(lookseal.BadInput, match="no result"):
        run(registry)
    assert registry.status(EXP).receipts == 0


@BOTH
@pytest.mark.parametrize(
    ("status", "sends", "ending"), [(400, 1, "failed"), (500, 3 + 3 + 1, "failed"), (504, 1, "censored")]
)
def test_an_error_has_the_sequel_of_a_live_one(registry, provider, api, status, sends, ending):
    def script(call):
        return error(status) if (call.model, call.prompt) == ("a", "1 + 1") else b_is_right(call)

    provider.script = script
    register(registry, provider.url, 6, model={"api": api})
    run(registry)
    assert (
        len(provider.calls) == 11 + sends
    )  # a server's error is sent three times, and retried with its pair
    assert Counter(registry.receipts(EXP)["status"]) == {"ok": 11, ending: 1}


@pytest.mark.parametrize(
    ("api", "fault"), [("chat", "model_not_found"), ("anthropic", 404), ("anthropic", 400)]
)
def test_a_wrong_setup_spends_no_trial_and_keeps_the_other_answers(registry, provider, api, fault):
    if isinstance(fault, str):
        provider.ending = lambda batch: fault if batch.number == 0 else None
    else:
        provider.script = lambda call: error(fault) if call.model == "a" else b_is_right(call)
    register(registry, provider.url, 12, model={"api": api})
    with pytest.raises(lookseal.BadInput, match=str(fault)):
        run(registry)
    assert registry.status(EXP).receipts == 12
    provider.script = b_is_right
    assert run(registry).run.failed == 0
    assert provider.billed.total() == 24


def test_a_run_that_stopped_with_nothing_pending_can_go_on_live(registry, provider):
    provider.ending = lambda batch: "model_not_found"
    register(registry, provider.url, 4)
    with pytest.raises(lookseal.BadInput):
        run(registry)
    assert len(registry.next(EXP).trials) == 8


@BOTH
@pytest.mark.parametrize(("limit", "value"), [("most_requests", 5), ("most_bytes", 900)])
def test_limits_on_size_are_kept(registry, provider, monkeypatch, api, limit, value):
    monkeypatch.setattr(apis.BATCH_APIS[api], limit, value)
    register(registry, provider.url, 12, model={"api": api})
    assert run(registry).trials == provider.billed.total() == 24
    sizes = [len(each.ids) if limit == "most_requests" else each.bytes for each in provider.batches.values()]
    assert value * 0.8 < max(sizes) <= value


def test_a_short_queue_gets_smaller_batches(registry, provider):
    provider.ending = lambda batch: "token_limit_exceeded" if len(batch.ids) > 5 else None
    register(registry, provider.url, 16)
    assert run(registry).trials == provider.billed.total() == 32


@BOTH
def test_a_batch_that_is_gone_is_censored_only_on_request(registry, provider, api):
    provider.polls = 1
    register(registry, provider.url, 4, model={"api": api})
    with pytest.raises(lookseal.Refused):
        run(registry, wait=False)
    provider.batches.popitem()
    with pytest.raises(lookseal.BadInput, match="--lost"):
        run(registry)
    assert run(registry, lost=True).run.censored == 4
    assert provider.billed.total() == 8


def test_the_spending_cap_holds(registry, provider):
    register(registry, provider.url, 30, model={"price": PRICE})
    with pytest.raises(lookseal.Refused, match="spending cap"):
        run(registry, max_cost=20.5)
    assert provider.billed.total() == registry.status(EXP).usage.cost == 20
    assert run(registry).usage.cost == 60


def test_retries_of_failed_trials_belong_to_their_round(registry, provider):
    provider.script = lambda call: (
        error(400) if call.batch.number == 0 and call.place == 0 else b_is_right(call)
    )
    register(registry, provider.url, 6, failures={"retries": 1})
    assert sum(each.failed for each in run(registry, rounds=1).counts) == 0
    assert [len(each.ids) for each in provider.batches.values()] == [6, 6, 1, 1]  # a retry runs both sides


@pytest.mark.parametrize(
    "sections",
    [
        {"family": {"question": "best", "margin": 0.2, "looks": 8}},
        {"family": None, "precision": {"delta": 0.3}},
    ],
)
def test_other_procedures_run_in_rounds(registry, provider, sections):
    register(registry, provider.url, 200, **sections)
    assert run(registry).trials <= provider.billed.total() < 400
    assert len(provider.batches) <= 12


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        (
            {"family": {"looks": 1, "guardrails": [{"metric": "seconds", "max_ratio": 2, "ceiling": 9}]}},
            {},
            "time",
        ),
        ({"model": {"api": "service"}}, {}, "no batch API"),
        ({}, {"commands": {"a": "true"}}, "no batch API"),
        ({}, {"rounds": 0}, "rounds"),
        ({}, {"batch": False, "rounds": 2}, "--batch"),
    ],
)
def test_what_batches_cannot_do_is_refused_before_any_trial(registry, provider, fields, options, words):
    register(registry, provider.url, **fields)
    with pytest.raises(lookseal.BadInput, match=words):
        lookseal.run(registry, EXP, **{"batch": True} | options)
    assert not provider.seen


def test_a_server_without_batches_is_refused(registry, provider):
    provider.meddle = lambda step, handle: error(404)
    register(registry, provider.url)
    with pytest.raises(lookseal.BadInput, match="no batch API"):
        run(registry)


def test_plan_check_shows_batches_beside_a_live_run(tmp_path):
    (tmp_path / "items.csv").write_text("item\n" + "\n".join(f"q{n}" for n in range(200)))
    (path := tmp_path / "plan.json").write_text(json.dumps(plan(items="items.csv", exploratory=True)))
    found = cli("plan", "check", path, "--price", 2, "--json")
    batch, live = found["batch"], found["family"]["expected_cost"]
    assert live / 2 <= batch["expected_cost"] < live
    assert f"{batch['cost_ratio']:.0%} of a live run's cost" in " ".join(cli("plan", "check", path).split())


@pytest.mark.on("server")
def test_a_run_of_a_series_resumes_its_batches_on_the_same_try(registry, provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    provider.polls = 1
    registry.create_series(series(models={"a": {"endpoint": provider.url, "api": "anthropic"}}), sums())
    words = [
        "series",
        "run",
        "weekly",
        "--candidate",
        "b",
        "--batch",
        "--registry",
        registry.location,
        "--json",
    ]
    assert cli(*words, "--no-wait", status=3)["error"]["code"] == "pending"
    assert cli(*words)["outcome"] == "pass"
    assert (len(registry.series("weekly").runs), max(provider.billed.values())) == (1, 1)


def test_a_correction_waits_for_a_pending_batch_or_its_abandonment(registry, provider):
    def registered(**settings):
        models = {name: {"endpoint": provider.url, "settings": settings} for name in "ab"}
        return registry.register(plan(models=models, family={"looks": 1}), sums(12))

    provider.polls = 10**6
    registered(max_tokens=1)
    with pytest.raises(lookseal.Refused, match="with the provider"):
        run(registry, wait=False)
    with pytest.raises(lookseal.Refused, match="would lose those answers"):
        registered(max_tokens=100)
    registry.abandon(EXP, "The limit was wrong.")
    assert registered(max_tokens=100).formal
    provider.polls = 0
    assert run(registry).trials == 24
