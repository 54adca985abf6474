"""`plan new`, and the drafting behind it."""

import json

import pytest
from typer.testing import CliRunner

from optstop_engine.design import resolve
from plans import BadInput, Items
from registry.cli import build
from registry.readers import ReadOptions, draft_plan, read_plan, read_results


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(build(), ["plan", "new", *map(str, arguments), "--json"])
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return run


def grid(models="ab", items=60, epochs=1, score=lambda item: item % 2, **fields):
    return [
        {"model": model, "item": item, "epoch": epoch + 1, "score": score(item)} | fields
        for model in models
        for item in range(items)
        for epoch in range(epochs)
    ]


@pytest.mark.parametrize("name", ["plan.yaml", "sub/other.json"])
def test_the_example_is_a_formal_plan(new, name):
    new("-o", name)
    plan, items = read_plan(name)
    assert not plan.exploratory
    assert len(resolve(plan, items).family.comparisons) == 1


def test_nothing_is_replaced_unasked_and_inputs_never(new, tmp_path):
    (tmp_path / "items.csv").write_text(mine := "item\n1\n2\n")
    assert "--force" in new(status=2)["error"]["message"]
    assert not (tmp_path / "plan.yaml").exists()
    assert new("--items", "items.csv", "--models", "a")["items"] == "items.csv"
    new("--items", "items.csv", status=2)
    new("--items", "items.csv", "-o", "items.csv", "--force", status=2)
    (tmp_path / "r.csv").write_text("model,item,score\na,1,1\n")
    assert new("--items", "items.csv", "--from", "r.csv", "--force")["item_count"] == 1
    assert read_plan("plan.yaml")[1].ids == ["1"]
    assert (tmp_path / "items.csv").read_text() == mine


@pytest.mark.parametrize(
    ("source", "options", "shape", "score"),
    [
        ("data/a_terminal_bench_counts.csv", [], (12, 88, 5), ("binary", 0, 1)),
        ("data/c_qlora_oa.csv", [], (4, 953, 1), ("verdict", -1, 1)),
        ("data/d_hanna_human.csv", ["--models", "GPT,CTRL"], (2, 576, 3), ("ordinal", 1, 5)),
        (
            "data/d_hanna_llm_judges.csv",
            ["--where", "judge=ChatGPT", "--models", "GPT"],
            (1, 576, 1),
            ("continuous", 1, 5),
        ),
        ("formats/promptfoo/results.json", [], (2, 20, 3), ("binary", 0, 1)),
    ],
)
def test_real_results(new, shared, source, options, shape, score):
    new("--from", shared / source, *options)
    plan, items = read_plan("plan.yaml")
    assert (len(plan.models), len(items), plan.epochs) == shape
    assert (plan.score.kind, plan.score.min, plan.score.max) == score
    assert (plan.family is None) == (shape[0] == 1)
    assert not plan.exploratory


def test_only_what_all_models_share():
    rows = grid("a", 62, 2, slice="s") + grid("b", 60, 3)[:-2]
    draft = draft_plan(read_results(rows), baseline="b")
    assert (draft.plan.epochs, len(draft.items), set(draft.items.columns["slice"])) == (2, 59, {"s"})
    assert (draft.plan.family.baseline, draft.plan.family.candidates) == ("b", ("a",))
    assert any("3 of 62 items" in note for note in draft.notes)


def test_scales_by_task():
    scores = {
        "a": lambda i: i % 2,
        "b": lambda i: 1,
        "c": lambda i: 2 + i % 3,
        "d": lambda i: i * 1.5,
        "e": lambda i: -i / 99,
    }
    plan = draft_plan(
        read_results([grid("m", task=task, score=score) for task, score in scores.items()])
    ).plan
    assert plan.score.kind == "binary"
    assert {task: (s.kind, s.min, s.max) for task, s in plan.task_scores.items()} == {
        "c": ("ordinal", 1, 5),
        "d": ("continuous", 0, 100),
        "e": ("continuous", -1, 1),
    }


@pytest.mark.parametrize(("orders", "display"), [(["baseline", "candidate"], "both"), ([None], "recorded")])
def test_verdicts(orders, display):
    rows = [
        {
            "item": item,
            "baseline": "z",
            "candidate": "b",
            "verdict": "TIE",
            "shown_first": first,
            "judge": judge,
        }
        for item in range(60)
        for first in orders
        for judge in "jk"
    ]
    with pytest.raises(BadInput, match="--where judge=k"):
        draft_plan(read_results(rows))
    plan = draft_plan(read_results(rows, ReadOptions({"judge": "k"}))).plan
    assert (plan.family.baseline, plan.family.display, plan.judge.release) == ("z", display, "k")


@pytest.mark.parametrize("rows", [grid(items=2), grid(cluster="one")])
def test_too_few_units_make_it_exploratory(rows):
    draft = draft_plan(read_results(rows))
    assert draft.plan.exploratory
    assert "EXPLORATORY" in draft.notes[-1]


def test_content_survives_writing(tmp_path):
    items = Items.of({"item": ["=1", "2"], "input": ["a\r\nb", " "], "expected": ["", "'=x"]})
    draft_plan(None, items, models=["no"]).write(tmp_path / "plan.yaml")
    assert read_plan(tmp_path / "plan.yaml")[1].root == items.root


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (grid(), {"baseline": "c"}, "no model 'c', only a, b"),
        (grid("a") + grid("b", item="x"), {}, "share items"),
        (grid("a", cluster="x") + grid("b", cluster="y"), {}, "several values of `cluster`"),
        (grid(release="1") + grid(release="2"), {}, "the releases '1' and '2'"),
        (grid(task="s") + grid(task="t"), {"items": Items.of({"item": [1]})}, "--where task=s"),
        (grid(), {"items": Items.of({"item": ["q1"]})}, "No result is for an item"),
        (grid(score=lambda item: None), {}, "No row has a score"),
    ],
)
def test_what_cannot_be_inferred_is_named(rows, options, message):
    with pytest.raises(BadInput, match=message):
        draft_plan(read_results(rows), **options)
