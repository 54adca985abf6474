"""A server's replies through Inspect, and what the receipts then say."""

import json
from pathlib import Path

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, match, model_graded_qa, scorer
from inspect_ai.solver import generate

from lookseal import (
    BadInput,
    EarlyStopper,
    LooksealError,
    draft_inspect_plan,
    inspect_tasks,
    read_results,
    run_inspect,
)
from registry.collectors.saved import question_and_answer
from tests.model_server import DROP, completion, serving
from tests.support import EXP

QUIET = {"display": "none", "log_realtime": False, "ctl_server": False}
USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def reply(text="secret", finish="stop", model="m-2026", usage=USAGE, **message):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": text} | message,
    }
    return 200, {"id": "c", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


def task_of(items, scoring=None):
    samples = [Sample(f"private {name}", target="secret", id=name) for name in items]
    return inspect_ai.Task(samples, solver=generate(), scorer=scoring or match(), name="t")


def register(registry, task, model, **fields):
    plan = {"experiment": EXP, "models": model, "exploratory": True, "precision": {"delta": 0.001}}
    plan["failures"] = {"max_failed": 0.99, "max_abstained": 0.99} | fields.pop("failures", {})
    registry.register(plan | fields, draft_inspect_plan(task, models=["a"]).items)


def endings(registry):
    return {
        item: tuple(rest) for item, *rest in registry.receipts(EXP)["item", "status", "cause", "score"].rows()
    }


REPLIES = {
    "right": (reply(), ("ok", None, 1)),
    "empty": (reply(""), ("ok", "no_answer", 0)),
    "cut": (reply(finish="length"), ("failed", "cut_off", None)),
    "filtered": (reply(finish="content_filter"), ("failed", "filtered", None)),
    "blocked": (
        (400, {"error": {"message": "secret", "code": "content_filter"}}),
        ("failed", "filtered", None),
    ),
    "overlong": (
        (400, {"error": {"message": "secret", "code": "context_length_exceeded"}}),
        ("failed", "error", None),
    ),
    "refused": (reply(None, refusal="I will not."), ("ok", "refusal", 0)),
    "broken": (reply(finish="error"), ("failed", "error", None)),
    "aborted": (reply(finish="abort"), ("failed", "error", None)),
    "looping": (reply(finish="repetition"), ("failed", "cut_off", None)),
    "open": (reply(finish=None), ("failed", "unfinished", None)),
    "native": (reply(finish="end_turn"), ("ok", None, 1)),
    "long": (
        (400, {"error": {"message": "The max_tokens or model output limit was reached."}}),
        ("failed", "cut_off", None),
    ),
    "thinking": (reply("<think>secret</think>no"), ("ok", None, 0)),
    "rejected": ((400, {"error": {"message": "private secret"}}), ("failed", "error", None)),
}


@pytest.mark.parametrize("collector", ["run", "manager"])
def test_replies_that_are_no_answers_get_no_score_and_no_receipt_holds_text(registry, collector):
    task = task_of(REPLIES)
    with serving(lambda call: REPLIES[call.prompt.split()[1]][0]) as server:
        if collector == "run":
            register(registry, task, {"m": {"endpoint": server.url}})
            run_inspect(registry, EXP, task, max_failures=0, eval_args=QUIET)
        else:
            register(registry, task, ["openai-api/here/m"])
            task.early_stopping = EarlyStopper(registry, EXP)
            model = get_model("openai-api/here/m", base_url=server.url, api_key="none")
            inspect_ai.eval(task, model, fail_on_error=False, **QUIET)
    assert endings(registry) == {name: ending for name, (_, ending) in REPLIES.items()}
    imported = read_results(sorted(Path("logs").glob("*.eval")))["item", "status", "cause", "score"].rows()
    # An import keeps the score of a cut-off reply, since the plan that decides on it is not known yet.
    assert {item: tuple(rest) for item, *rest in imported} == endings(registry) | {
        "cut": ("ok", "cut_off", 1),
        "looping": ("ok", "cut_off", 1),
    }
    assert len(server.calls) == len(REPLIES)
    assert registry.status(EXP).replies[0].served_models == ["m-2026"]
    written = registry.receipts(EXP).write_ndjson()
    assert "secret" not in written
    assert "private" not in written


def run_by(collector, registry, task, server, key="none", **arguments):
    """Run the task on the server's model m, and return Inspect's error if it stops."""
    model = get_model("openai-api/here/m", base_url=server.url, api_key=key)
    if collector == "manager":
        task.early_stopping = EarlyStopper(registry, EXP)
        (log,) = inspect_ai.eval(task, model, **arguments, **QUIET)
    else:
        tasks = inspect_tasks(registry, EXP, task, models={"openai-api/here/m": model})
        (log,) = inspect_ai.eval(tasks, log_model_api=False, **arguments, **QUIET)
    return log.error and log.error.message


@pytest.mark.parametrize("collector", ["tasks", "manager"])
def test_a_lost_call_is_sent_once_and_a_late_error_has_no_score(registry, collector):
    fates = {
        "right": (reply(), "ok"),
        "dropped": (DROP, "censored"),
        "long": (REPLIES["long"][0], "failed"),
        "gateway": ((504, {}), "censored"),
        "inside": ((200, {"error": {"code": 504, "message": "Late"}}), "censored"),
        "broken": ((200, completion("secret", choice={"error": {"code": 502}}, model="m-2026")), "failed"),
    }
    task = task_of(fates)
    register(registry, task, ["openai-api/here/m"])
    with serving(lambda call: fates[call.prompt.split()[1]][0]) as server:
        assert run_by(collector, registry, task, server, retry_on_error=1, fail_on_error=False) is None
    assert {item: each[0] for item, each in endings(registry).items()} == {k: v[1] for k, v in fates.items()}
    # The task's own `retry_on_error` may repeat only the confirmed error.
    assert sorted(call.prompt.split()[1] for call in server.calls) == sorted([*fates, "broken"])


@pytest.mark.parametrize(
    ("collector", "status", "fail_on_error"),
    [("tasks", 401, False), ("manager", 401, True), ("manager", 401, False), ("manager", 400, False)],
)
def test_a_wrong_key_stops_the_run_and_costs_no_trial(registry, collector, status, fail_on_error):
    task = task_of(map(str, range(24)))
    register(registry, task, ["openai-api/here/m"])
    with serving(
        lambda call: reply() if "right" in call.headers["Authorization"] else (status, {})
    ) as server:
        error = run_by(collector, registry, task, server, "wrong", fail_on_error=fail_on_error, max_samples=4)
        assert ("Check the key" if status == 401 else "in a row") in error
        assert registry.status(EXP).receipts == 0
        assert len(server.calls) < 24
        assert run_by(collector, registry, task, server, "right") is None
    assert set(endings(registry).values()) == {("ok", None, 1)}
    assert registry.status(EXP).state == "SEALED"


@pytest.mark.parametrize("collector", ["tasks", "manager"])
@pytest.mark.parametrize(("fields", "seeds"), [({}, [7, 8, 9]), ({"seeds": [5, 1, 3]}, [1, 3, 5])])
def test_each_epoch_has_its_own_seed(registry, collector, fields, seeds):
    task = inspect_ai.task_with(task_of("a"), config=GenerateConfig(seed=7), epochs=3)
    register(registry, task, ["openai-api/here/m"], epochs=3, **fields)
    with serving(lambda call: reply()) as server:
        run_by(collector, registry, task, server)
    assert sorted(call.body["seed"] for call in server.calls) == seeds


OWN_CODE = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import chain, generate, solver

HINT = "Be brief."
UNUSED = 1


def tidy(text):
    return text.strip()


@solver
def hinting():
    async def solve(state, generate):
        state.user_prompt.text += HINT  # a remark
        return state

    return solve


@scorer(metrics=[accuracy()])
def same():
    async def score(state, target):
        return Score(value=tidy(state.output.completion) == target.text)

    return score


@task
def own():
    return Task([Sample("Say it.", target="it")], solver=chain(hinting(), generate()), scorer=same())
"""


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ("+= HINT", "= HINT", True),
        ("brief", "long", True),
        ("strip", "lower", True),
        ("==", "!=", True),
        ("a remark", "another", False),
        ("UNUSED = 1", "UNUSED = 2", False),
    ],
)
def test_the_code_of_solvers_and_scorers_is_pinned(registry, old, new, refused):
    Path("before.py").write_text(OWN_CODE)
    Path("after.py").write_text(OWN_CODE.replace(old, new))
    draft = draft_inspect_plan("before.py", models=["mockllm/model"], experiment=EXP)
    registry.register(draft.plan.model_dump(exclude_unset=True) | {"exploratory": True}, draft.items)
    if refused:
        with pytest.raises(BadInput, match="The code of a solver, tool or scorer of own"):
            inspect_tasks(registry, EXP, "after.py")
    else:
        assert len(inspect_tasks(registry, EXP, "after.py")) == 1


def test_a_plan_may_score_a_cut_off_reply(registry):
    task = task_of(["cut", "filtered"])
    with serving(lambda call: REPLIES[call.prompt.split()[1]][0]) as server:
        register(registry, task, {"m": {"endpoint": server.url}}, failures={"cut_off": "scored"})
        run_inspect(registry, EXP, task, eval_args=QUIET)
    assert endings(registry) == {"cut": ("ok", "cut_off", 1), "filtered": ("failed", "filtered", None)}


def test_a_graders_outage_is_no_wrong_answer(registry):
    grades = {
        "wrong": (reply("GRADE: I"), ("ok", None, 0)),
        "silent": (reply("I cannot say."), ("abstain", None, None)),
        "cut": (reply("One might say GRADE: I, but", finish="length"), ("abstain", "cut_off", None)),
        "down": ((400, {"error": {"message": "no such model"}}), ("failed", "error", None)),
    }

    def script(call):
        return (
            reply()
            if call.model == "m"
            else next(v[0] for k, v in grades.items() if f"private {k}" in call.prompt)
        )

    with serving(script) as server:
        grader = get_model("openai-api/here/grader", base_url=server.url, api_key="none")
        task = task_of(grades, model_graded_qa(model=grader))
        register(registry, task, {"m": {"endpoint": server.url}})
        run_inspect(registry, EXP, task, max_failures=0, eval_args=QUIET)
    assert endings(registry) == {name: ending for name, (_, ending) in grades.items()}


def test_a_zero_from_a_scorer_that_could_not_grade_abstains(registry):
    @scorer(metrics=[accuracy()])
    def catching():
        async def score(state, target):
            return Score(
                value=0, reason="grader_failed" if state.sample_id == "a" else "invalid_response_format"
            )

        return score

    task = task_of("ab", catching())
    with serving(lambda call: reply()) as server:
        register(registry, task, {"m": {"endpoint": server.url}})
        run_inspect(registry, EXP, task, eval_args=QUIET)
    assert endings(registry) == {"a": ("abstain", None, None), "b": ("ok", "no_answer", 0)}


def test_cached_and_reasoning_tokens_are_priced_and_held_to_the_cap(registry):
    usage = {"prompt_tokens": 5010, "completion_tokens": 2, "total_tokens": 6012}
    usage["prompt_tokens_details"] = {"cached_tokens": 5000}
    cost = (10 * 100 + 5000 * 50 + 1002 * 1000) / 1e6
    task = task_of(map(str, range(20)))
    with serving(lambda call: reply(usage=usage)) as server:
        price = {"input": 100, "cached_input": 50, "output": 1000}
        register(registry, task, {"m": {"endpoint": server.url, "price": price}})
        with pytest.raises(LooksealError, match="spending cap"):
            run_inspect(registry, EXP, task, max_cost=3.5 * cost, eval_args=QUIET)
        assert len(server.calls) == 3
        used = run_inspect(registry, EXP, task, eval_args=QUIET).usage
    assert (used.input_tokens, used.output_tokens) == (20 * 5010, 20 * 1002)
    assert used.cost == pytest.approx(20 * cost)


@pytest.mark.parametrize("collector", ["run", "manager"])
def test_the_run_stops_when_the_replies_name_another_model(registry, collector):
    task = task_of(map(str, range(10)))
    with serving(lambda call: reply(model="first" if call.number < 3 else "second")) as server:
        if collector == "run":
            register(registry, task, {"m": {"endpoint": server.url}})
            with pytest.raises(LooksealError, match="now they name 'second'"):
                run_inspect(registry, EXP, task, concurrency=1, eval_args=QUIET)
        else:
            register(registry, task, ["openai-api/here/m"])
            task.early_stopping = EarlyStopper(registry, EXP)
            model = get_model("openai-api/here/m", base_url=server.url, api_key="none")
            (log,) = inspect_ai.eval(task, model, max_samples=1, **QUIET)
            assert "now they name 'second'" in log.error.message.replace("\\'", "'")
    assert len(server.calls) == 4
    assert registry.status(EXP).receipts == 4


def test_a_call_that_inspect_sent_again_is_counted(registry):
    task = task_of("a")
    with serving(lambda call: reply() if call.number else (503, {}, {"retry-after-ms": "1"})) as server:
        register(registry, task, {"m": {"endpoint": server.url}})
        run_inspect(registry, EXP, task, eval_args=QUIET)
    assert registry.receipts(EXP)["score", "resends"].rows() == [(1, 1)]


def test_the_runs_folder_gives_the_question_and_the_answer(registry):
    question, answer = "private " + "long " * 100, "<think>hm</think>" + "word " * 100 + "secret"
    task = inspect_ai.Task([Sample(question, target="secret")], solver=generate(), scorer=match())
    with serving(lambda call: reply(answer)) as server:
        register(registry, task, {"m": {"endpoint": server.url}})
        run_inspect(registry, EXP, task, folder="run", eval_args=QUIET)
    (artifact,) = registry.receipts(EXP)["artifact"]
    (saved,) = Path("run").rglob(f"{artifact.removeprefix('sha256:')}.json")
    assert question_and_answer(json.loads(saved.read_bytes())) == (question, answer.partition("</think>")[2])
