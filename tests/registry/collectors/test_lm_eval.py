"""lm-evaluation-harness under a plan. The oracle is its own plain run of the same model."""

import random
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import lm_eval
import pytest
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks import TaskManager

from lookseal import BadInput, Registry, draft_lm_eval_plan, run_lm_eval, verify
from registry.collectors.saved import SavedRun
from tests.model_server import DROP, completion, serving
from tests.scripted_lm import Scripted
from tests.support import EXP, cli
from tests.test_docs import walk

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = ROOT / "examples/lm_eval_tasks"
TASKS = "next_number,count_down"
MODELS = {name: f"scripted:pretrained={name}" for name in ("weak", "strong")}


@pytest.fixture(autouse=True)
def record(tmp_path, monkeypatch):
    """Return a function that lists what the scripted models have done: loadings, and the prompts of each call."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, "tasks")
    Path("record").touch()
    return lambda: [line.split("\t") for line in Path("record").read_text().splitlines()]


def register(registry, tasks=TASKS, *, scorer=None, task_args=None, **fields):
    arguments = {"num_fewshot": 2, "limit": 40} | (task_args or {})
    terms = {"experiment": EXP, "models": list(MODELS), "family": {"looks": 1}}
    draft = draft_lm_eval_plan(tasks, include_path="tasks", task_args=arguments, scorer=scorer, **terms)
    given = draft.plan.model_dump(exclude_unset=True) | {"exploratory": True, "family": {"looks": 1}} | fields
    registry.register(given, draft.items)


def plain_scores(model, metrics, **arguments):
    """Return what `lm_eval` itself gives every document, by task and id."""
    manager = TaskManager(include_path="tasks", include_defaults=False)
    results = lm_eval.simple_evaluate(
        Scripted(model), tasks=list(metrics), task_manager=manager, bootstrap_iters=0, **arguments
    )
    return {
        (task, sample["doc"]["id"]): sample[metrics[task]]
        for task, samples in results["samples"].items()
        for sample in samples
    }


def scores(registry, model):
    rows = registry.receipts(EXP).filter(model=model)["task", "item", "score"].rows()
    return {(task, item): score for task, item, score in rows}


def test_two_tasks_stop_early_through_a_kill_with_the_scores_of_a_plain_run(registry, location, record):
    options = (
        "--include-path",
        "tasks",
        "-T",
        "num_fewshot=2",
        "--models",
        "weak,strong",
        "--experiment",
        EXP,
    )
    cli("plan", "new", "--lm-eval", TASKS, *options)
    drafted = Path("plan.yaml").read_text()
    family = "family: {baseline: weak, min_effect: 0.3, looks: [50, 100, 240]}"
    Path("plan.yaml").write_text(drafted[: drafted.index("family:")] + family)
    registry.register("plan.yaml")
    words = ["run", EXP, "--lm-eval", "--include-path", "tasks", "--registry", str(location)]
    words += [word for name, model in MODELS.items() for word in ("--model", f"{name}={model}")]
    program = "import tests.scripted_lm as m, registry.cli as c; m.KILL_AT = 3; c.main()"
    killed = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = [{str(ROOT)!r}]; {program}", *words]
    )
    assert killed.returncode == -9
    before = record()

    result = cli(*words, "--json")
    after = record()[len(before) :]
    assert (result["state"], result["provenance"], result["formal"]) == ("SEALED", "live", True)
    assert [each["decision"] for each in result["comparisons"]] == ["STOP_EFFICACY"]
    assert result["trials"] == result["receipts"] < result["planned_trials"]
    assert sorted(model for kind, model, *_ in after if kind == "load") == ["strong", "weak"]
    asked = Counter((model, prompt) for _, model, *prompts in before + after for prompt in set(prompts))
    assert len(asked) == result["trials"]
    assert {key for key, times in asked.items() if times > 1} == {
        (before[-1][1], each) for each in before[-1][2:]
    }
    assert registry.receipts(EXP)["resends"].sum() >= len(set(before[-1][2:]))
    for model in MODELS:
        plain = plain_scores(model, {"next_number": "acc", "count_down": "exact_match"}, num_fewshot=2)
        assert len(scores(registry, model)) == result["trials"] / 2
        assert scores(registry, model).items() <= plain.items()
    # Even the few-shot examples were those of the plain run.
    whole = {(model, prompt) for _, model, *prompts in record()[len(before + after) :] for prompt in prompts}
    assert asked.keys() < whole
    assert verify(registry.export(EXP), registry.keys().public_key).ok
    assert cli(*words, "--json")["run"]["trials"] == 0


def test_a_models_settings_and_the_system_message_mean_what_they_do_in_the_harness(registry, record):
    settings = {"apply_chat_template": True, "max_tokens": 9}
    register(
        registry,
        scorer="acc_norm",
        models={"weak": {}, "strong": {"settings": settings}},
        prompt={"system": "Go on."},
    )
    run_lm_eval(registry, EXP, include_path="tasks", models={name: Scripted(name) for name in MODELS})
    live = len(record())
    metrics = {"next_number": "acc_norm", "count_down": "exact_match"}
    shared = {"num_fewshot": 2, "limit": 40, "system_instruction": "Go on."}
    assert scores(registry, "weak") == plain_scores("weak", metrics, **shared)
    chat = {"apply_chat_template": True, "gen_kwargs": {"max_gen_toks": 9}}
    assert scores(registry, "strong") == plain_scores("strong", metrics, **shared, **chat)
    asked = [
        {(model, prompt) for _, model, *prompts in lines for prompt in prompts}
        for lines in (record()[:live], record()[live:])
    ]
    assert asked[0] == asked[1]


def test_answers_that_a_filter_misses_are_counted_and_the_registry_holds_the_text(registry, monkeypatch):
    monkeypatch.setattr(Scripted, "wrong", "no idea")
    register(registry)
    run_lm_eval(registry, EXP, include_path="tasks", models=MODELS, max_failures=0)
    receipts = registry.receipts(EXP)
    assert set(receipts.filter(cause="no_answer")["task", "score"].rows()) == {("count_down", 0)}
    assert receipts.filter(task="count_down", score=0)["cause"].null_count() == 0
    saved = SavedRun(registry.location, registry.plan(EXP))
    right = receipts.filter(score=1).to_dicts()
    for task in TASKS.split(","):
        question, answer = saved.transcript(next(each for each in right if each["task"] == task))
        *_, earlier, last = map(int, question.splitlines()[-1].rstrip(",").split(","))
        assert answer.split()[0] == str(2 * last - earlier)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("documents.py", "range(200, 220)", "range(300, 320)"),
        ("documents.py", "str(number + 1)", "str(number)"),
        ("count_down.yaml", '"{{numbers}},"', '"Numbers: {{numbers}},"'),
        ("count_down.yaml", "max_gen_toks: 4", "max_gen_toks: 1"),
        ("count_down.yaml", "d+)", "d)"),
    ],
)
def test_a_task_that_has_changed_is_refused(registry, file, old, new):
    register(registry, "count_down")
    shutil.copytree("tasks", "changed")
    text = Path("tasks", file).read_text()
    assert old in text
    Path("changed", file).write_text(text.replace(old, new))
    with pytest.raises(BadInput, match="not what the plan registered"):
        run_lm_eval(registry, EXP, include_path="changed", models=MODELS)
    assert registry.status(EXP).state == "REGISTERED"


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {"task_args": {"num_fewshot": 1}}, "not what the plan registered"),
        ({}, {"task_args": {"limit": 5}}, "not among the task's samples"),
        ({}, {"scorer": "acc_norm"}, "not what the plan registered"),
        ({}, {"task_args": {"seed": 1}}, "it takes: num_fewshot"),
        ({}, {"tasks": "tasks/count_down.yaml"}, "needs the task next_number"),
        ({}, {"models": MODELS | {"weak": "nothing:a=1"}}, "cannot use the back end nothing"),
        ({}, {"models": {"other": "dummy/a"}}, "not among the plan's models"),
        ({"models": {"weak": {"release": "gpt2"}, "strong": {}}}, {}, "pins weak to the release gpt2"),
        (
            {"models": {"weak": {"settings": {"trust_remote_code": True}}, "strong": {}}},
            {},
            "cannot give lm-eval",
        ),
        ({"fixtures": {"lm-eval/tasks": "tasks/count_down.yaml"}}, {}, "has no task tasks/count_down.yaml"),
    ],
)
def test_a_run_that_does_not_fit_is_refused_before_a_model_loads(registry, record, fields, options, message):
    register(registry, **fields)
    with pytest.raises(BadInput, match=message):
        run_lm_eval(registry, EXP, **{"include_path": "tasks", "models": MODELS} | options)
    assert (registry.status(EXP).state, record()) == ("REGISTERED", [])


def test_loading_a_task_leaves_the_programs_random_stream_its_own():
    def draw_after_loading(seed):
        random.seed(seed)
        draft_lm_eval_plan("count_down", include_path="tasks", task_args={"limit": 5})
        return random.random()

    assert draw_after_loading(1) != draw_after_loading(2)


def test_a_model_that_crashes_costs_no_trial(registry):
    register(registry)
    with pytest.raises(BadInput, match="out of memory"):
        run_lm_eval(
            registry, EXP, include_path="tasks", models=MODELS | {"weak": "scripted:pretrained=broken"}
        )
    result = run_lm_eval(registry, EXP, include_path="tasks", models=MODELS)
    assert [(each.trials, each.failed, each.censored) for each in result.counts] == [(80, 0, 0)] * 2


def on_a_server(registry, server, concurrent=3, **fields):
    fields = {
        "models": {"weak": {"settings": {"apply_chat_template": True} | fields.pop("settings", {})}}
    } | fields
    measuring = {"family": None, "precision": {"delta": 0.001}, "failures": {"max_failed": 0.9}}
    register(registry, "count_down", task_args={"limit": 8, "num_fewshot": 0}, **measuring, **fields)
    model = f"local-chat-completions:model=weak,base_url={server.url}/chat/completions,num_concurrent={concurrent}"
    return lambda: run_lm_eval(registry, EXP, include_path="tasks", models={"weak": model})


@pytest.mark.parametrize(
    ("fields", "seeds"),
    [
        ({}, {1234, 1235}),
        ({"seeds": [5, 3]}, {3, 5}),
        ({"settings": {"seed": 7, "temperature": 0.7}}, {7, 8}),
    ],
)
def test_a_server_gets_a_seed_for_each_epoch(registry, fields, seeds):
    with serving(lambda call: "1") as server:
        on_a_server(registry, server, epochs=2, **fields)()
    sent = Counter(call.body["seed"] for call in server.calls)
    assert sent == dict.fromkeys(seeds, 8)
    assert len({(call.prompt, call.body["seed"]) for call in server.calls}) == 16


@pytest.mark.usefixtures("quick_and_keyless")
def test_each_of_a_servers_replies_has_its_own_end_and_none_is_asked_for_twice(registry):
    fates = [
        ((400, {"error": {"code": "context_length_exceeded"}}), ("failed", "error")),
        ((200, completion("1", "length")), ("failed", "cut_off")),
        ((200, completion("1", "abort")), ("failed", "error")),
        ((200, completion("1", None)), ("failed", "unfinished")),
        (DROP, ("censored", None)),
        ((200, {"error": {"code": 504}}), ("censored", None)),
        ((429, {}), ("ok", None)),
    ]
    with serving(lambda call: fates[call.number][0] if call.number < len(fates) else "1") as server:
        assert on_a_server(registry, server)().state == "SEALED"
    assert Counter(registry.receipts(EXP)["status", "cause"].rows()) == Counter(
        [each for _, each in fates] + [("ok", None)]
    )
    assert len(server.calls) == 8 + 1


def test_a_wrong_key_stops_the_run_and_costs_no_trial(registry):
    with serving(lambda call: (401, {})) as server:
        again = on_a_server(registry, server, concurrent=1)
        with pytest.raises(BadInput, match="Check the key"):
            again()
        assert len(server.calls) == 1
        server.script = lambda call: "1"
        (counts,) = again().counts
    assert (counts.trials, counts.failed, counts.censored) == (8, 0, 0)


class Local(Scripted):
    """A model with a tokenizer, which runs on for one prompt and cannot take another."""

    def tok_encode(self, text):
        return ["<s>", *text.split()]

    def generate_until(self, requests):
        self.settings = requests[0].args[1]
        self.prompts = getattr(self, "prompts", [each.args[0] for each in requests])
        if any(each.args[0] == self.prompts[0] for each in requests):
            raise ValueError("too long")
        return ["1 2 3 4" if each.args[0] == self.prompts[1] else "1 2 3" for each in requests]


def test_a_local_model_follows_the_plan_and_one_bad_prompt_fails_alone(registry):
    fields = {
        "models": {"weak": {"settings": {"temperature": 0.7}}},
        "family": None,
        "precision": {"delta": 0.001},
    }
    register(registry, "count_down", task_args={"limit": 8}, failures={"max_failed": 0.9}, **fields)
    model = Local("weak")
    run_lm_eval(registry, EXP, include_path="tasks", models={"weak": model})
    ends = Counter(registry.receipts(EXP)["status", "cause"].rows())
    assert ends == {("failed", "error"): 1, ("failed", "cut_off"): 1, ("ok", None): 6}
    assert normalize_gen_kwargs(model.settings)["temperature"] == 0.7


def test_the_draft_follows_the_tasks_metrics():
    own = Path("tasks/next_number.yaml").read_text().partition("metric_list:")[0]
    metrics = "metric_list: [{metric: f1, aggregation: f1, higher_is_better: true}"
    Path("tasks/f1.yaml").write_text(own.replace("task: next_number", "task: f1") + metrics + "]")
    lower = ", {metric: acc, aggregation: mean, higher_is_better: false}]"
    Path("tasks/bias.yaml").write_text(own.replace("task: next_number", "task: bias") + metrics + lower)
    plan = draft_lm_eval_plan(["tasks/bias.yaml", "count_down"], include_path="tasks").plan
    assert [plan.score_of(task).higher_is_better for task in ("bias", "count_down")] == [False, True]
    assert plan.fixtures["lm-eval/score/bias"] == "acc,none"
    for tasks, scorer, message in [
        ("f1", None, "No metric of f1 is a mean"),
        ("bias", {"bias": "f1"}, "Choose among: acc,none"),
        ("bias", "accuracy", "No task has the mean score accuracy"),
        ("bias", {"other": "acc"}, "names the task 'other'"),
    ]:
        with pytest.raises(BadInput, match=message):
            draft_lm_eval_plan(tasks, include_path="tasks", scorer=scorer)


def test_a_group_with_perplexities_and_documents_without_ids(registry, monkeypatch):
    monkeypatch.setattr(
        "lm_eval.tasks.TaskManager", partial(TaskManager, include_defaults=False)
    )  # for speed
    Path("tasks/texts.jsonl").write_text("".join(f'{{"text": "{n}, {n + 1}, {n + 2}"}}\n' for n in range(12)))
    data = "dataset_path: json\ndataset_kwargs: {data_files: {test: tasks/texts.jsonl}, cache_dir: cache}\n"
    text = "task: texts\noutput_type: loglikelihood_rolling\ntest_split: test\ndoc_to_text: ''\ndoc_to_target: text"
    Path("tasks/texts.yaml").write_text(data + text)
    Path("tasks/both.yaml").write_text("group: both\ntask: [texts, count_down]")
    register(registry, "tasks/both.yaml", task_args={"num_fewshot": 0}, scorer="bits_per_byte")
    plan = registry.plan(EXP).plan
    assert (plan.fixtures["lm-eval/tasks"], plan.score_of("texts").higher_is_better) == ("both", False)
    run_lm_eval(registry, EXP, include_path="tasks", models=MODELS)
    assert registry.receipts(EXP).filter(task="texts")["score"].to_list() == pytest.approx([3] * 24)


def test_a_task_that_runs_a_models_code_needs_consent(registry):
    with Path("tasks/count_down.yaml").open("a") as file:
        file.write("unsafe_code: true\n")
    register(registry, "count_down")
    with pytest.raises(BadInput, match="confirm_run_unsafe_code"):
        run_lm_eval(registry, EXP, include_path="tasks", models=MODELS)
    consent = {"confirm_run_unsafe_code": True}
    assert (
        run_lm_eval(registry, EXP, include_path="tasks", models=MODELS, task_args=consent).state == "SEALED"
    )


def test_the_walk(tmp_path):
    shutil.copytree(EXAMPLES, "examples/lm_eval_tasks")
    walk(tmp_path, "lm-eval.md")
    with Registry(".lookseal") as registry:
        current = registry.status("small@1")
        assert (current.state, current.provenance) == ("SEALED", "live")
        assert verify("bundle.zip", registry.keys().public_key).ok


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Run it with --lm-eval"),
        (("--lm-eval", "--inspect", "task.py"), "one harness"),
        (("--lm-eval", "--max-cost", 1), "reports no costs"),
        (("--include-path", "tasks"), "Add --lm-eval"),
        (("--inspect", "a.py", "b.py"), "'b.py' follows no option"),
        (("--lm-eval", "tasks/count_down.yaml"), "needs the task next_number"),
    ],
)
def test_options_that_do_not_go_together_are_explained(registry, location, words, message):
    register(registry)
    models = (
        [word for name in MODELS for word in ("--model", f"{name}=dummy/{name}")]
        if "--lm-eval" in words
        else []
    )
    assert (
        message
        in cli("run", EXP, *words, *models, "--registry", location, "--json", status=2)["error"]["message"]
    )


def test_a_series_runs_each_candidate_and_reuses_the_baseline(registry, location, record):
    draft = draft_lm_eval_plan(TASKS, include_path="tasks", task_args={"limit": 30}, models=["weak"])
    fields = {
        "experiment": "weekly",
        "precision": None,
        "family": {"looks": 1},
        "series": {"error": "per_run"},
    }
    registry.create_series(
        draft.plan.model_dump(exclude_unset=True) | fields | {"signoff": "none"}, draft.items
    )
    for candidate in ("week-1", "week-2"):
        models = ("--model", f"weak={MODELS['weak']}", "--model", f"{candidate}={MODELS['strong']}")
        options = ("--lm-eval", "--include-path", "tasks", *models, "--registry", location, "--json")
        found = cli("series", "run", "weekly", "--candidate", candidate, *options)
        assert found["outcome"] == "pass"
    assert found["result"]["trials_reused"] == 60
    assert Counter(model for kind, model, *_ in record() if kind == "load") == {"weak": 1, "strong": 2}
