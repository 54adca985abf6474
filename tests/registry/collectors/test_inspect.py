import math
import shlex
import shutil
from collections import Counter
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.log import read_eval_log_sample_summaries

from lookseal import (
    BadInput,
    EarlyStopper,
    Registry,
    draft_inspect_plan,
    inspect_tasks,
    read_results,
    run_inspect,
    verify,
)
from registry.collectors.inspect import live
from registry.collectors.inspect.endings import ScoreChoice, chosen_score
from registry.collectors.inspect.tasks import load_suite
from tests.model_server import serving
from tests.support import EXP, cli, spawn
from tests.test_docs import ROOT, blocks

TASK = f"{Path(__file__).with_name('sums_task.py')}@sums"
QUIET = {"display": "none", "log_realtime": False, "ctl_server": False}


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    """Return a function that counts how often each (model, number) has been asked."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("SUMS_CALLS", str(tmp_path / "calls"))
    return lambda: Counter(
        (m, int(n)) for m, n in (line.split(",") for line in Path("calls").read_text().split())
    )


def register(registry, count, *names, **fields):
    task = load_suite(TASK, {"count": count})["sums"].task
    given = {
        "experiment": EXP,
        "models": [f"scripted/{name}" for name in names],
        "exploratory": True,
    } | fields
    registry.register(given, draft_inspect_plan(task, models=["a"]).items)
    return task


def test_four_models_stop_early_through_errors_retries_and_a_kill(registry, location, calls, monkeypatch):
    names = ",".join(f"scripted/{name}" for name in ("base", "strong", "weak", "same"))
    cli("plan", "new", "--inspect", TASK, "-T", "count=150", "--models", names, "--experiment", EXP)
    drafted = Path("plan.yaml").read_text()
    family = "family: {baseline: scripted/base, min_effect: 0.25, looks: [20, 40, 60, 80, 150]}"
    Path("plan.yaml").write_text(
        f"{drafted[: drafted.index('family:')]}{family}\nfailures: {{max_failed: 0.5}}"
    )
    digest = registry.register("plan.yaml").plan_digest
    words = ("run", EXP, "--inspect", TASK, "-T", "count=150", "--concurrency", 3, "--registry", location)
    with monkeypatch.context() as killing:
        killing.setenv("SUMS_KILL_AT", "30")
        killing.setenv("LOOKSEAL_ACTOR", "analyst")  # the next job would wait out another actor's lease
        process = spawn(*words)
    assert (process.communicate(timeout=300), process.returncode)[1] == -9

    result = run_inspect(
        registry, EXP, TASK, task_args={"count": 150}, eval_args=QUIET | {"retry_on_error": 1}
    )
    decisions = {each.candidate: each.decision for each in result.comparisons}
    assert (decisions["scripted/strong"], decisions["scripted/weak"]) == ("STOP_EFFICACY", "STOP_FUTILITY")
    assert decisions["scripted/same"] != "STOP_EFFICACY"
    counts = {each.model.partition("/")[2]: each for each in result.counts}
    assert counts["weak"].trials < counts["base"].trials
    assert result.trials < 0.7 * result.planned_trials
    assert counts["weak"].failed > 0
    assert 1 <= result.run.censored <= 3
    asked = calls()
    assert {(model, number % 10) for (model, number), times in asked.items() if times > 1} == {
        ("weak", 7),
        ("strong", 8),
    }
    assert len(asked) <= result.trials == result.receipts
    assert (result.provenance, result.formal, result.discrepancies) == ("live", True, 0)
    assert verify(registry.export(EXP), registry.keys().public_key).ok
    logs = [inspect_ai.log.read_eval_log(each, header_only=True) for each in inspect_ai.log.list_eval_logs()]
    assert {log.eval.metadata["lookseal"]["plan_digest"] for log in logs} == {digest}
    assert cli(*words, "--json")["run"]["trials"] == 0


def test_a_live_run_and_an_import_of_its_logs_agree(registry):
    task = register(
        registry, 10, "base", "weak", epochs=2, shuffle_epochs=True, family={"looks": 1, "epochs": 2}
    )
    run_inspect(registry, EXP, task, eval_args=QUIET | {"score_on_error": True})
    columns = ["model", "item", "epoch", "status", "score"]
    imported = read_results(sorted(Path("logs").glob("*.eval")))[columns]
    assert sorted(registry.receipts(EXP)[columns].rows()) == sorted(imported.rows())
    assert (len(imported), (imported["status"] == "failed").sum()) == (40, 2)
    assert len(task.dataset) == 10


def test_the_plans_retry_runs_both_sides_again(registry, calls):
    task = register(registry, 10, "base", "strong", family={"looks": 1}, failures={"retries": 1})
    assert [each.failed for each in run_inspect(registry, EXP, task, eval_args=QUIET).counts] == [0, 0]
    assert {key for key, times in calls().items() if times == 2} == {("base", 8), ("strong", 8)}


@pytest.mark.parametrize("immediate", [True, False])
def test_an_eval_set_retry_resumes_and_its_last_log_is_whole(registry, calls, monkeypatch, immediate):
    monkeypatch.setattr(live, "START_PATIENCE_S", 60 if immediate else 1)
    task = register(registry, 20, "base", "strong", family={"looks": 1})
    tasks = inspect_tasks(registry, EXP, task, concurrency=2)
    ok, logs = inspect_ai.eval_set(
        tasks, "logs", fail_on_error=True, retry_immediate=immediate, retry_wait=0.01, **QUIET
    )
    current = registry.status(EXP)
    assert (ok, current.state, current.provenance, current.discrepancies) == (
        True,
        "SEALED",
        "live",
        0,
    )
    # Sum 8 is first in this order, so it may fail before anything has shown that the model works, and then it
    # is taken back and runs again. Sum 18 fails later, and must stand.
    assert calls()["strong", 8] <= 2
    assert {key for key, times in calls().items() if times > 1} <= {("strong", 8)}
    assert current.receipts == current.trials == 40
    logged = {
        (log.eval.model, str(s.id)) for log in logs for s in read_eval_log_sample_summaries(log.location)
    }
    assert logged >= set(registry.receipts(EXP).filter(status="ok")["model", "item"].rows())


def test_tasks_run_one_at_a_time_stop_with_the_reason(registry, monkeypatch):
    task = register(registry, 5, "base", "same", family={"looks": 1})
    with monkeypatch.context() as impatient:
        impatient.setattr(live, "START_PATIENCE_S", 0.2)
        logs = inspect_ai.eval(inspect_tasks(registry, EXP, task), max_tasks=1, **QUIET)
    assert "max_tasks" in logs[0].error.message
    assert not any(each.censored for each in run_inspect(registry, EXP, task, eval_args=QUIET).counts)


def test_a_plans_endpoint_gets_its_settings_and_no_key(registry, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    with serving(lambda call: (401, {"error": {"message": "who are you"}})) as server:
        task = register(
            registry,
            3,
            models={"b": {"endpoint": server.url, "settings": {"temperature": 0.5}}},
            precision={},
        )
        with pytest.raises(BadInput, match="No key was sent"):
            run_inspect(registry, EXP, task, eval_args=QUIET)
    assert server.keys == {"Bearer none"}
    assert (server.calls[0].body["model"], server.calls[0].body["temperature"]) == ("b", 0.5)
    assert registry.status(EXP).receipts == 0


def test_a_key_that_a_server_echoes_reaches_no_receipt_and_no_saved_sample(registry, monkeypatch):
    key = "sk-test-0123456789abcdef"
    monkeypatch.setenv("MINE", key)
    with serving(lambda call: (403, {"error": {"message": f"bad key {key}"}})) as server:
        task = register(registry, 3, models={"b": {"endpoint": server.url}}, precision={})
        run_inspect(registry, EXP, task, key_env={server.url: "MINE"}, max_failures=0, eval_args=QUIET)
    assert server.keys == {f"Bearer {key}"}
    assert set(registry.receipts(EXP)["note"]) == {"HTTP 403 (see the Inspect log)"}
    saved = registry.answers(EXP, registry.receipts(EXP)["artifact"]).values()
    assert saved
    assert not any(key.encode() in each for each in saved)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["scripted/base"], {"task_args": {"count": 3}}, "not among the task's samples"),
        (["scripted/base"], {"task_args": {"step": 2}}, "not what the plan registered"),
        (["scripted/base"], {"eval_args": {"limit": 1}}, "The plan decides"),
        (["hf/someone/model"], {}, "name it again"),
        ({"m": {"endpoint": "http://127.0.0.1:9/openai?api-version=2024-10-21"}}, {}, "m=openai/azure/m"),
        (["no-provider"], {}, "cannot load the model"),
        ({"m": {"release": "scripted/base"}}, {"models": {"m": "scripted/weak"}}, "pins m"),
    ],
)
def test_a_task_that_does_not_fit_is_refused_before_it_runs(registry, models, options, message):
    register(registry, 5, models=models, precision={})
    with pytest.raises(BadInput, match=message):
        run_inspect(registry, EXP, TASK, **options)
    assert registry.status(EXP).state == "REGISTERED"


def test_scores_are_never_pooled_or_guessed():
    values = {"match": "C", "rubric": {"style": 0.5, "facts": math.nan}}
    assert [chosen_score(values, ScoreChoice(name))[1] for name in ("match", "style", "rubric/facts")] == [
        1,
        0.5,
        None,
    ]
    for scores, name in [
        (values, None),
        (values, "rubric"),
        ({"match": "7/10"}, None),
        ({"match": [1]}, None),
    ]:
        with pytest.raises(BadInput):
            chosen_score(scores, ScoreChoice(name))


def test_another_scorer_never_stands_in_for_the_chosen_one():
    assert chosen_score({"match": "C"}, ScoreChoice("rubric", ["match"], in_suite=True)) == ("match", 1)
    assert chosen_score({"match": "C"}, ScoreChoice("rubric", ["match", "rubric"], in_suite=True)) == (
        None,
        None,
    )


@pytest.mark.parametrize(("count", "epochs"), [(100, 1), (20, 5)])
def test_early_stopping_skips_decided_groups_despite_errors(registry, count, epochs):
    task = register(
        registry, count, "strong", "weak", epochs=epochs, precision={"delta": 0.4, "conservatism": 1}
    )
    stopper = task.early_stopping = EarlyStopper(registry, EXP)
    if epochs == 1:
        inspect_ai.task_with(task, dataset=stopper.ordered(task.dataset))
    models = ["scripted/strong", "scripted/weak"]
    logs = inspect_ai.eval(task, models, epochs=epochs, max_samples=2, fail_on_error=False, **QUIET)
    current = registry.status(EXP)
    assert [log.status for log in logs] == ["success"] * 2
    assert (current.state, current.provenance, current.discrepancies) == (
        "SEALED",
        "live",
        0,
    )
    skipped = sum(len(log.results.early_stopping.early_stops) for log in logs)
    assert current.receipts == 2 * count * epochs - skipped
    # Past what the looks used, a model runs what was in flight, or in the dataset's order the rest of an epoch.
    assert current.receipts - current.trials <= 2 * (4 if epochs == 1 else count) < skipped
    assert sum(each.failed for each in current.counts) > 0
    assert verify(registry.export(EXP), registry.keys().public_key).ok


def test_early_stopping_does_not_stall_on_retries_or_on_one_task_at_a_time(registry):
    task = register(registry, 10, "strong", "weak", precision={"delta": 0.01})
    task.early_stopping = EarlyStopper(registry, EXP)
    limits = {"max_tasks": 1, "max_samples": 1, "retry_on_error": 1, "fail_on_error": False}
    inspect_ai.eval(task, ["scripted/strong", "scripted/weak"], **limits, **QUIET)
    current = registry.status(EXP)
    assert (current.state, [each.failed for each in current.counts]) == ("SEALED", [0, 1])


def test_early_stopping_refuses_a_plan_that_it_cannot_follow(registry):
    register(registry, 8, "base", precision={}, failures={"retries": 1})
    with pytest.raises(BadInput, match="run --inspect"):
        EarlyStopper(registry, EXP)


def test_early_stopping_takes_the_registry_first(registry):
    with pytest.raises(BadInput, match="Give a registry and then an experiment"):
        EarlyStopper(EXP, registry)


@pytest.mark.parametrize("collector", ["manager", "run"])
def test_shuffled_epochs_cost_no_more_samples_than_epochs_in_order(tmp_path, calls, collector):
    paid = {}
    for shuffled in (False, True):
        Path("calls").write_text("")
        with Registry(tmp_path / str(shuffled)) as registry:
            fields = {"epochs": 10, "precision": {"delta": 0.3}} | (
                {} if shuffled else {"shuffle_epochs": False}
            )
            task = register(registry, 15, "base", **fields)
            assert registry.plan(EXP).plan.shuffle_epochs == shuffled
            if collector == "run":
                run_inspect(registry, EXP, task, eval_args=QUIET)
            else:
                task.early_stopping = EarlyStopper(registry, EXP)
                inspect_ai.eval(task, "scripted/base", epochs=10, max_samples=1, **QUIET)
            current = registry.status(EXP)
            assert (current.state, current.provenance, current.discrepancies) == ("SEALED", "live", 0)
            assert verify(registry.export(EXP), registry.keys().public_key).ok
            paid[shuffled] = calls().total()
            assert paid[shuffled] == current.trials
    assert paid[True] == paid[False] <= 75


def test_early_stopping_censors_what_an_earlier_run_cut_off(registry, calls):
    task = register(registry, 8, "base", precision={"delta": 0.01})
    (cut_off,) = registry.request(EXP, registry.next(EXP, limit=1).trials)
    task.early_stopping = EarlyStopper(registry, EXP)
    inspect_ai.eval(task, "scripted/base", **QUIET)
    current = registry.status(EXP)
    assert (current.state, current.counts[0].censored) == ("SEALED", 1)
    assert ("base", int(cut_off.item) - 1) not in calls()


def test_early_stopping_goes_on_through_an_eval_set_retry(registry, calls):
    task = register(registry, 10, "strong", epochs=2, precision={"delta": 0.01}, failures={"max_failed": 0.5})
    task.early_stopping = EarlyStopper(registry, EXP)
    options = {"epochs": 2, "max_samples": 1, "retry_wait": 0.01}
    assert inspect_ai.eval_set(task, "logs", model="scripted/strong", **options, **QUIET)[0]
    current = registry.status(EXP)
    assert (current.state, current.discrepancies, current.counts[0].failed) == ("SEALED", 0, 1)
    assert current.receipts == 20
    assert current.counts[0].censored <= 1  # the error cancels the sample that has just started
    assert max(calls().values()) == 2


def test_the_walk():
    shutil.copytree(ROOT / "examples", "examples")
    ((_, commands),) = blocks(ROOT / "docs/inspect.md", "sh")
    for line in commands.splitlines():
        cli(*shlex.split(line)[1:])
    with Registry(".lookseal") as registry:
        assert registry.status("sums@1").comparisons[0].decision == "STOP_EFFICACY"
        assert verify("bundle.zip", registry.keys().public_key).ok
