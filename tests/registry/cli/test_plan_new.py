"""`plan new`, and the drafting behind it."""

import json

import polars as pl
import pytest

from optstop_engine.design import resolve
from plans import BadInput, Items, Score
from registry.api import Registry
from registry.offline.replay import replay
from registry.readers import ReadOptions, draft_plan, read_plan, read_results, write_table
from tests.support import cli, invoke


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = invoke("plan", "new", *arguments, "--json")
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


@pytest.mark.parametrize(
    ("orders", "display"), [(["baseline", "candidate"], "both"), (["baseline"], "recorded")]
)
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


@pytest.mark.parametrize(
    ("usual", "odd", "count", "scale"),
    [
        (lambda item: item % 101, 101, 1, "0..100"),
        (lambda item: 40 + item % 60, 850, 4, "0..100"),
        (lambda item: item % 2, 2, 1, "0..1"),
        (lambda item: 1 + item % 5, 0, 1, "1..5"),
        (lambda item: item / 200, 1.0001, 1, "0..1"),
        (lambda item: 1 + item % 10, -1, 40, "1..10"),
        (lambda item: 1 + item % 5, 999, 40, "1..5"),
        (lambda item: 1 + item % 10, 99, 30, "1..10"),
        (lambda item: item % 2, -99, 30, "0..1"),
        (lambda item: item / 200, -1, 40, "0..1"),
        (lambda item: -1 if item > 180 else 1 + item % 5, -2, 20, "1..5"),
    ],
)
def test_a_scale_never_rests_on_an_outlier(usual, odd, count, scale):
    rows = read_results(grid("a", 200, score=lambda item: odd if 6 <= item < 6 + count else usual(item)))
    with pytest.raises(BadInput, match=f"rows, row 7: score {odd} is outside {scale},"):
        draft_plan(rows)
    assert draft_plan(rows, scale=(-100, 1000)).plan.score.max == 1000


@pytest.mark.parametrize(
    "values", [(-1, 0, 1), (-2, -1, 0, 1, 2), (0, 50, 100), (0, 0, 0, 0.5, 1), (1, 1, 2, 10)]
)
def test_coarse_scales_hold_no_codes(values):
    score = draft_plan(read_results(grid("a", score=lambda item: values[item % len(values)]))).plan.score
    assert score.min <= values[0] < values[-1] == score.max


def test_a_given_scale_names_the_rows_outside_it(new, tmp_path):
    write_table(pl.DataFrame(grid(score=lambda item: item % 8)), tmp_path / "r.csv")
    assert "row 9: score 7" in new("--from", "r.csv", "--scale", "0..6", status=2)["error"]["message"]
    new("--from", "r.csv", "--scale", "0..7")
    assert read_plan("plan.yaml")[0].score == Score(kind="ordinal", min=0, max=7)


def test_a_scale_that_another_task_fills_is_no_outlier():
    rows = grid("a", task="s", score=lambda item: 1 + item % 10)
    rows += grid("a", task="t", score=lambda item: 1 + item % 4 if item else 9)
    plan = draft_plan(read_results(rows)).plan
    assert (plan.score.max, plan.task_scores) == (10, {})


def verdicts(orders, **fields):
    return [
        {
            "item": item,
            "baseline": "z",
            "candidate": "b",
            "verdict": ["TIE", "B_WIN"][at],
            "shown_first": first,
        }
        | {name: value(item) for name, value in fields.items()}
        for item in range(60)
        for at, first in enumerate(orders(item))
    ]


SIDES = ["baseline", "candidate"]
AWKWARD = {
    "no order": (verdicts(lambda item: [None]), True),
    "some orders": (verdicts(lambda item: [SIDES[item % 2] if item % 5 else None]), True),
    "no judge": (verdicts(lambda item: SIDES), False),
    "some judges": (verdicts(lambda item: SIDES, judge=lambda item: "j" if item % 3 else None), False),
    "half in both orders": (verdicts(lambda item: SIDES if item % 4 > 1 else [SIDES[item % 2]]), False),
    "a few in both orders": (verdicts(lambda item: [SIDES[item % 2]] if item > 5 else SIDES), False),
    "retries": (grid(score=lambda item: item % 2 if item else None) + grid(items=1, attempt=2), False),
    "ragged epochs": (grid(epochs=2) + grid("a", 3, epoch=3, score=lambda item: 50), False),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_a_draft_works_on_its_own_file(tmp_path, kind):
    rows, exploratory = AWKWARD[kind]
    draft = draft_plan(read_results(rows))
    assert draft.plan.exploratory == exploratory
    registry = Registry(tmp_path / "registry")
    registry.register(draft.plan.model_copy(update={"exploratory": True}), draft.items)
    assert registry.ingest(draft.plan.experiment, rows).conflicts == 0
    assert registry.look(draft.plan.experiment).state == "SEALED"


def test_rows_that_disagree_on_a_trial_are_named():
    with pytest.raises(BadInput, match=r"row 2 and rows, row 121 give different results.*epoch=repeat"):
        draft_plan(read_results([*grid(), {"model": "a", "item": 1, "score": 0}]))


@pytest.mark.parametrize("column", ["question", "goal"])
def test_items_with_one_wording_are_one_unit(column):
    rows = [row | {column: f"What is the {row['item'] // 2}th prime of the list?"} for row in grid(items=80)]
    items = draft_plan(read_results(rows)).items
    assert (len(items), len(set(items.columns["cluster"])), column in items.columns) == (80, 40, False)


@pytest.mark.parametrize(("question", "threshold"), [("below", 0.7), ("above", 0.3)])
def test_a_limit_for_one_model(new, tmp_path, question, threshold):
    write_table(pl.DataFrame(grid("a", 200)), tmp_path / "r.csv")
    assert not new("--from", "r.csv", "--question", question, "--threshold", threshold)["exploratory"]
    (found,) = replay("plan.yaml", "r.csv", orderings=1).runs[0].comparisons
    assert (found.baseline, found.threshold, found.conclusion) == (None, threshold, "shown")


def test_the_best_of_many_has_no_baseline_unless_asked(new, tmp_path):
    rows = [
        row
        for at in range(25)
        for row in grid([f"m{at}"], 300, score=lambda item, at=at: int(at == 7 or item % 2))
    ]
    write_table(pl.DataFrame(rows), tmp_path / "r.csv")
    assert "--question best" in " ".join(new("--from", "r.csv", "-o", "all.yaml")["notes"])
    assert not new("--from", "r.csv", "--question", "best", "--margin", 0.05)["exploratory"]
    assert read_plan("plan.yaml")[0].family.baseline is None
    assert replay("plan.yaml", "r.csv", orderings=1).runs[0].selection.best == "m7"
    new("--from", "r.csv", "--question", "best", "--margin", 0.05, "--baseline", "m0", "--force")
    assert read_plan("plan.yaml")[0].family.baseline == "m0"


def test_guardrails_leave_the_other_tasks_to_the_main_question(new, tmp_path):
    rows = [row for task in ("main", "swe") for row in grid(items=400, task=task, cost=0.02)]
    write_table(
        pl.DataFrame([row | {"cost": 0.06} if row["model"] == "b" else row for row in rows]),
        tmp_path / "r.csv",
    )
    new("--from", "r.csv", "--guardrail", "task=swe,margin=0.1", "--guardrail", "metric=cost,max_ratio=1.2")
    family = read_plan("plan.yaml")[0].family
    assert (family.tasks, family.guardrails[0].margin, family.guardrails[1].ceiling) == (("main",), 0.1, 0.09)
    found = replay("plan.yaml", "r.csv", orderings=1).runs[0].comparisons
    assert {each.guardrail: each.conclusion for each in found}["cost"] == "opposite"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--question", "below"], "threshold"),
        (["--question", "worst"], "superiority"),
        (["--guardrail", "swe"], "task=swe,margin=0.03"),
        (["--guardrail", "metric=cost,max_ratio=2"], "ceiling"),
    ],
)
def test_a_question_that_is_incomplete_says_what_it_lacks(new, options, message):
    assert message in new(*options, status=2)["error"]["message"]


@pytest.mark.parametrize("models", ["prod", "prod,new"])
@pytest.mark.parametrize(
    ("options", "question", "margin"),
    [
        ("--series regression --margin 0.05", "non_inferiority", 0.05),
        ("--series regression --margin 0.05 --question non_inferiority", "non_inferiority", 0.05),
        ("--series regression --question non_inferiority", "non_inferiority", 0.03),
        ("--series regression --guardrail above=0.2", "non_inferiority", 0.03),
        ("--series gain --min-effect 0.2", None, None),
    ],
)
def test_a_series_is_drafted_with_its_options(tmp_path, models, options, question, margin):
    cli("plan", "new", "--models", models, *options.split(), "-o", tmp_path / "plan.yaml")
    plan, _ = read_plan(tmp_path / "plan.yaml")
    assert (list(plan.models), plan.series.error) == (["prod"], "per_run")
    assert (plan.family.question, plan.family.margin) == (question, margin)
