"""Several Inspect tasks under one plan, what the plan pins, and a task's own modules."""

import base64
import builtins
import sys
from collections import Counter
from pathlib import Path

import inspect_ai
import pytest
import yaml
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText, GenerateConfig
from inspect_ai.scorer import includes, match
from inspect_ai.solver import generate, system_message

from lookseal import BadInput, EarlyStopper, draft_inspect_plan, inspect_tasks, run_inspect, verify
from registry.collectors.inspect.tasks import load_suite
from tests.model_server import completion, serving
from tests.support import EXP, cli, spawn

SUMS = Path(__file__).with_name("sums_task.py")
QUIET = {"display": "none", "log_realtime": False, "ctl_server": False}
PNG = b"\x89PNG\r\n\x1a\n"

OTHER_TASKS = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, f1, includes, mean, scorer
from inspect_ai.solver import generate, solver
from inspect_ai.util import sandbox


@task
def overlap(count):
    samples = [Sample(f"{n} in words", target=f"{n + 1} apples") for n in range(count)]
    return Task(samples, solver=generate(), scorer=f1())


@solver
def read_the_file():
    async def solve(state, generate):
        state.user_prompt.text = await sandbox().read_file("question.txt")
        return await generate(state)

    return solve


@scorer(metrics=[mean()])
def rating():
    async def score(state, target):
        return Score(value=5 if state.output.completion == target.text else 1)

    return score


@task
def agent(count):
    samples = [Sample("Read it.", target=str(n + 1), files={"question.txt": f"{n} on file"}) for n in range(count)]
    return Task(samples, solver=read_the_file(), scorer=[includes(), rating()], sandbox="local")
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("SUMS_CALLS", str(tmp_path / "calls"))
    load_suite(str(SUMS))  # registers the scripted models


def register(registry, task, **fields):
    plan = {
        "experiment": EXP,
        "models": ["scripted/base"],
        "exploratory": True,
        "precision": {"delta": 0.001},
    }
    registry.register(plan | fields, draft_inspect_plan(task, models=["a"]).items)


def test_three_tasks_with_a_guardrail_survive_a_kill_and_seal(registry, location, monkeypatch):
    Path("others.py").write_text(OTHER_TASKS)
    tasks = ("--inspect", SUMS, "--inspect", "others.py", "-T", "count=60")
    models = "scripted/weak,scripted/better"
    cli("plan", "new", *tasks, "--scorer", "agent=rating", "--models", models, "--experiment", EXP)
    plan = yaml.safe_load(Path("plan.yaml").read_text())
    assert plan["task_scores"].keys() == {"overlap"}
    plan["task_scores"]["agent"] = {"kind": "ordinal", "min": 1, "max": 5}
    plan["family"] = {"baseline": "scripted/weak", "min_effect": 0.4, "looks": [30, 60, 120]}
    plan["family"] |= {"tasks": ["sums", "overlap"], "guardrails": [{"task": "agent", "margin": 0.3}]}
    plan["failures"] = {"max_failed": 0.3}
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    registry.register("plan.yaml")
    words = ("run", EXP, *tasks, "--concurrency", 2, "--registry", location)
    with monkeypatch.context() as killing:
        killing.setenv("SUMS_KILL_AT", "25")
        process = spawn(*words)
    assert (process.communicate(timeout=300), process.returncode)[1] == -9

    with pytest.raises(BadInput, match="needs the task agent"):
        run_inspect(registry, EXP, str(SUMS), task_args={"count": 60})
    with pytest.raises(BadInput, match="registered the score rating"):
        run_inspect(
            registry, EXP, [str(SUMS), "others.py"], task_args={"count": 60}, scorer={"agent": "includes"}
        )
    result = cli(*words, "--json")
    assert (result["state"], result["provenance"], result["formal"]) == ("SEALED", "live", True)
    conclusions = {each["task"]: each["conclusion"] for each in result["comparisons"]}
    assert conclusions == {None: "shown", "agent": "shown"}
    assert result["trials"] < result["planned_trials"]
    assert 1 <= result["run"]["censored"] <= 2
    assert len(Path("calls").read_text().split()) <= result["receipts"]
    scored = registry.receipts(EXP).filter(status="ok")
    assert set(scored["task", "model", "score"].rows()) == {
        ("sums", "scripted/weak", 0),
        ("sums", "scripted/better", 1),
        ("overlap", "scripted/weak", 0),
        ("overlap", "scripted/better", 0.67),
        ("agent", "scripted/weak", 1),
        ("agent", "scripted/better", 5),
    }
    assert verify(registry.export(EXP), registry.keys().public_key).ok


@pytest.mark.parametrize(
    ("name", "text", "counts"),
    [
        ("tasks.txt", f"\ufeff# the suite\r\n{SUMS}\r\n\r\nothers.py@agent\r\n", {"sums": 3, "agent": 3}),
        (
            "tasks.yaml",
            "- others.py@overlap\n- {task: others.py@overlap, name: again}",
            {"overlap": 3, "again": 3},
        ),
    ],
)
def test_a_file_lists_tasks_from_its_own_folder(name, text, counts):
    Path("suite").mkdir()
    Path("suite/others.py").write_text(OTHER_TASKS)
    Path("suite", name).write_text(text, encoding="utf-8")
    assert Counter(draft_inspect_plan(f"suite/{name}", task_args={"count": 3}).items.tasks) == counts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"- {SUMS}\n- {SUMS}", "Two tasks are named sums"),
        (f"- {{task: {SUMS}, arguments: 1}}", "arguments Extra inputs"),
        (f"- {{task: {SUMS}, args: {{count: 0}}}}", "cannot be loaded"),
        ("task: a", "cannot be read as a list of tasks"),
        ("[]", "No Inspect task"),
        ("- nowhere.py", "names no Inspect task"),
    ],
)
def test_a_wrong_list_of_tasks_is_explained(text, message):
    Path("tasks.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        draft_inspect_plan("tasks.yaml")


def test_a_stated_scale_and_question_reach_the_draft():
    family = {"question": "non_inferiority", "margin": 0.2}
    plan = draft_inspect_plan(str(SUMS), scale=(1, 10), family=family, models=["a", "b"]).plan
    assert (plan.score.min, plan.score.max, plan.family.margin, plan.precision) == (1, 10, 0.2, None)


def rich_task(**changes):
    """Return a task whose one sample has everything that a sample can have."""
    Path("repo").mkdir(exist_ok=True)
    files = {"photo.png": PNG, "repo/code.py": b"x = 1", "setup.sh": b"true", "compose.yaml": b"a: 1"}
    for name, content in files.items():
        Path(name).write_bytes(changes.pop(name, content))
    message = ChatMessageUser(content=[ContentText(text="1 photo"), ContentImage(image="photo.png")])
    fields = {
        "input": [message],
        "target": "2",
        "files": {"repo": "repo", "note.txt": "inline"},
        "setup": "setup.sh",
        "sandbox": ("local", "compose.yaml"),
        "metadata": {"tags": {"b", "a", "c"}, "checker": object(), "row_id": 7},
    }
    return inspect_ai.Task([Sample(**fields | changes)], solver=generate(), scorer=match())


@pytest.mark.parametrize(
    "changes",
    [
        {"photo.png": PNG + b"other"},
        {"repo/code.py": b"x = 2"},
        {"setup.sh": b"false"},
        {"compose.yaml": b"a: 2"},
        {"files": {"repo": "repo", "note.txt": "changed"}},
        {"metadata": {"tags": {"b", "a"}, "checker": object(), "row_id": 7}},
        {"metadata": {"tags": {"b", "a", "c"}, "checker": object(), "row_id": 8}},
        {"choices": ["1", "2"]},
    ],
)
def test_a_sample_that_differs_in_anything_is_refused(registry, changes):
    register(registry, rich_task())
    assert draft_inspect_plan(rich_task()).items.columns == registry.plan(EXP).items
    with pytest.raises(BadInput, match="not what the plan registered"):
        run_inspect(registry, EXP, rich_task(**changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"solver": [system_message("Be brief."), generate()]},
        {"scorer": match(location="any")},
        {"config": GenerateConfig(temperature=1)},
        {"token_limit": 5},
        {"sandbox": "local"},
    ],
)
def test_a_task_that_asks_or_scores_in_another_way_is_refused(registry, changes):
    def task(**given):
        usual = {"solver": [system_message("Think."), generate()], "scorer": match(), "name": "t"}
        return inspect_ai.Task([Sample("1 + 1", target="2")], **usual | given)

    draft = draft_inspect_plan(task(), experiment=EXP, models=["scripted/base"])
    registry.register(draft.plan.model_copy(update={"exploratory": True}), draft.items)
    with pytest.raises(BadInput, match="settings of t are not what the plan registered"):
        inspect_tasks(registry, EXP, task(**changes))
    assert len(inspect_tasks(registry, EXP, task(config=GenerateConfig(max_connections=2)))) == 1


@pytest.mark.parametrize("changed", ["system.txt", "compose.yaml", "Dockerfile", "the indentation"])
def test_a_change_in_a_file_beside_the_task_is_refused(registry, changed, tmp_path, monkeypatch):
    def task(indent="  "):
        samples = [Sample(f"if x:\n  a\n{indent}b", target="2")]
        solver = [system_message("system.txt"), generate()]
        return inspect_ai.Task(samples, solver=solver, scorer=match(), sandbox="docker", name="t")

    monkeypatch.chdir(tmp_path)
    for name in ("system.txt", "compose.yaml", "Dockerfile"):
        (tmp_path / name).write_text("first")
    draft = draft_inspect_plan(task(), experiment=EXP, models=["scripted/base"])
    registry.register(draft.plan.model_copy(update={"exploratory": True}), draft.items)
    assert len(inspect_tasks(registry, EXP, task())) == 1
    (tmp_path / changed).write_text("second")
    with pytest.raises(BadInput, match="not what the plan registered"):
        inspect_tasks(registry, EXP, task("" if changed == "the indentation" else "  "))


def test_one_question_on_other_images_is_another_item_and_a_copy_is_the_same_unit():
    def sample(number, image):
        pieces = [ContentText(text="What is it?"), ContentImage(image=f"data:image/png;base64,AAA{image}")]
        return Sample([ChatMessageUser(content=pieces)], target="cat", metadata={"source_id": number})

    samples = [sample(number, image) for number, image in enumerate("ABCDEFGHIJKLMNOPQRSTA")]
    clusters = draft_inspect_plan(inspect_ai.Task(samples, scorer=match())).items.columns["cluster"]
    assert sorted(Counter(clusters).values()) == [1] * 19 + [2]


def test_an_image_file_reaches_the_model(registry):
    task = rich_task(files=None, setup=None, sandbox=None)
    with serving(lambda call: (200, completion("2") | {"usage": None, "model": "m"})) as server:
        register(registry, task, models={"m": {"endpoint": server.url}})
        run_inspect(registry, EXP, task, eval_args=QUIET)
    assert server.calls[0].prompt[1]["image_url"]["url"].endswith(base64.b64encode(PNG).decode())
    assert registry.receipts(EXP)["score"].to_list() == [1]


def test_a_reducer_other_than_the_mean_is_pointed_out(registry, caplog):
    samples = [Sample(f"{n} + 1", target=str(n + 1)) for n in range(6)]
    task = inspect_ai.Task(
        samples, solver=generate(), scorer=match(), epochs=inspect_ai.Epochs(6, "pass_at_5")
    )
    assert any("reducer pass_at_5" in note for note in draft_inspect_plan(task).notes)
    register(registry, task, epochs=6, precision={"delta": 0.6})
    assert run_inspect(registry, EXP, task, eval_args=QUIET).trials < 30
    assert "reducer pass_at_5" in caplog.text
    assert [log.status for log in map(inspect_ai.log.read_eval_log, inspect_ai.log.list_eval_logs())] == [
        "success"
    ]
    inspect_ai.task_with(task, epochs=inspect_ai.Epochs(2, "mean"))
    assert not any("reducer" in note for note in draft_inspect_plan(task).notes)


def test_one_manager_serves_the_tasks_of_a_suite(registry):
    tasks = [
        inspect_ai.Task(
            [Sample(f"{n} {name}", target=str(n + 1)) for n in range(6)], scorer=scorer, name=name
        )
        for name, scorer in {"first": match(), "second": includes()}.items()
    ]
    register(registry, tasks)
    tasks[0].early_stopping = tasks[1].early_stopping = EarlyStopper(registry, EXP)
    inspect_ai.eval(tasks, "scripted/base", **QUIET)
    assert Counter(registry.receipts(EXP)["task", "score"].rows()) == {
        ("first", 1): 5,
        ("first", 0): 1,
        ("second", 1): 5,
        ("second", 0): 1,
    }


OWN_MODULES = """
import plans.sizes
import registry
from helper import TARGET
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer

import lookseal


@scorer(metrics=[accuracy()])
def late():
    async def score(state, target):
        from registry import NAME

        return Score(value=NAME == target.text and lookseal.Registry is not None)

    return score


@task
def own():
    samples = [Sample(f"{n} x", target=TARGET) for n in range(plans.sizes.COUNT)]
    return Task(samples, scorer=late(), name=registry.NAME)
"""


def test_a_task_imports_its_own_registry_and_plans(registry, monkeypatch):
    monkeypatch.setattr(builtins, "__import__", builtins.__import__)
    ours = {name: sys.modules[name] for name in ("registry", "plans")}
    for name in ("one", "two"):
        Path(name, "plans").mkdir(parents=True)
        Path(name, "task.py").write_text(OWN_MODULES.replace("helper", f"helper_{name}"))
        Path(name, "registry.py").write_text(f"NAME = {name!r}")
        Path(name, f"helper_{name}.py").write_text("from registry import NAME as TARGET")
        Path(name, "plans/sizes.py").write_text("import registry\nCOUNT = len(registry.NAME)")
    tasks = ["one/task.py", "two/task.py@own"]
    register(registry, tasks)
    run_inspect(registry, EXP, tasks, eval_args=QUIET)
    assert Counter(registry.receipts(EXP)["task", "score"].rows()) == {("one", 1): 3, ("two", 1): 3}
    assert {name: __import__(name) for name in ours} == ours


def test_a_series_runs_a_suite_and_reuses_the_baseline(registry, location):
    Path("others.py").write_text(OTHER_TASKS)
    tasks = [str(SUMS), "others.py@overlap"]
    draft = draft_inspect_plan(tasks, task_args={"count": 15}, models=["scripted/base"])
    fields = {
        "experiment": "weekly",
        "precision": None,
        "family": {"looks": 1},
        "series": {"error": "per_run"},
    }
    registry.create_series(
        draft.plan.model_dump(exclude_unset=True) | fields | {"signoff": "none"}, draft.items
    )
    options = (
        "--inspect",
        tasks[0],
        "--inspect",
        tasks[1],
        "-T",
        "count=15",
        "--registry",
        location,
        "--json",
    )
    cli("series", "run", "weekly", "--candidate", "scripted/same", *options, status=5)
    found = cli("series", "run", "weekly", "--candidate", "scripted/better", *options)
    assert (found["outcome"], found["result"]["trials_reused"]) == ("pass", 30)
    assert Counter(call.partition(",")[0] for call in Path("calls").read_text().split())["base"] == 30
