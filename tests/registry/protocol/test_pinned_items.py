"""Pinned results that say what was asked must be of the plan's items."""

import json

import polars as pl
import pytest

import lookseal
from tests.support import cli, items, plan

ITEMS = items(40, input=lambda n: f"Be brief. What is {n} + {n + 50}?", expected=lambda n: str(2 * n + 50))


def pinned(field="results", **columns):
    rows = [each | {"model": "a", "score": n % 2} for n, each in enumerate(items(40, **columns))]
    return plan(models={"a": {field: rows}, "b": {}}, exploratory=True)


@pytest.mark.parametrize(
    "columns",
    [
        {"input": lambda n: f"Be brief. What is {n + 1} + {n + 51}?"},
        {"input": lambda n: f"Be brief. What is {n} {'-' if n == 7 else '+'} {n + 50}?"},
        {"input": lambda n: f"Be brief. What is {'not ' * (n == 7)}{n} + {n + 50}?"},
        {"question": lambda n: f"Who won in {1900 + n}?"},
        {"expected": lambda n: 2 * n + 50 + (n == 39)},
        {"target": lambda n: f"{2 * n + 50}/7"},
    ],
)
@pytest.mark.parametrize("field", ["results", "proxy"])
def test_rows_of_other_items_are_refused(columns, field):
    with pytest.raises(
        lookseal.BadInput, match=f"models.a.{field}: .* item 'q\\d+' has .* as its `{min(columns)}`"
    ):
        lookseal.load_design(pinned(field, **columns), ITEMS)


@pytest.mark.parametrize(
    "columns",
    [
        {"input": lambda n: f"  be brief.\r\nwhat is {n}+{n + 50}? "},
        {"input": lambda n: f"Think it over.\nQ: What is {n} + {n + 50}?\nA:"},
        {"input": lambda n: json.dumps([{"role": "user", "content": f"Sum:\n{n} + {n + 50}"}])},
        {"input": lambda n: f"Be brief. What is {n} + 5..."},
        {"input": lambda n: None, "answer": lambda n: "0", "prompt": lambda n: "terse"},
        {"expected": lambda n: f"{2 * n + 50}.0"},
        {"target": lambda n: f"We add the two numbers up.\n#### {2 * n + 50}"},
        {"expected": lambda n: json.dumps(["many", str(2 * n + 50)])},
    ],
)
def test_another_spelling_of_the_same_items_pins_the_same_scores(columns):
    bare, spelt = (lookseal.load_design(each, ITEMS).plan for each in (pinned(), pinned(**columns)))
    assert spelt.models["a"].results_digest == bare.models["a"].results_digest is not None


@pytest.mark.on("sqlite")
@pytest.mark.parametrize(("count", "wrapped"), [(120, {"model": "b"}), (30, {"task": "t0"})])
def test_one_model_or_one_task_may_wrap_its_questions_in_a_prompt(registry, count, wrapped):
    listed = items(count, task=lambda n: f"t{n % 3}", input=lambda n: f"What is {n} + {n + 500}?")
    rows = [each | {"model": model, "score": 1} for each in listed for model in "ab"]
    for row in rows:
        row["input"] += " Think it over." * (wrapped.items() <= row.items())
    fields = plan(family={"looks": 1}, exploratory=True)
    with pytest.raises(lookseal.BadInput, match="Who won"):
        lookseal.decide(
            fields, [*rows[:-1], rows[-1] | {"input": "Who won?"}], items=listed, registry=registry
        )
    assert lookseal.decide(fields, rows, items=listed, registry=registry).result.state == "SEALED"


@pytest.mark.parametrize(
    ("planned", "saved", "other"),
    [
        ("0.3333333333333333", "0.333333333333333", "0.3334"),
        ("3.5", "3,5", "3,6"),
        ("1234567890123456789", "1234567890123450000", "1234567891123456789"),
        ("true", "1", "0"),
    ],
)
def test_a_key_may_be_spelt_as_a_spreadsheet_saves_it(planned, saved, other):
    listed = items(40, expected=lambda n: planned)
    assert lookseal.load_design(pinned(expected=lambda n: saved), listed).plan.models["a"].results_digest
    with pytest.raises(lookseal.BadInput, match="as its `expected`"):
        lookseal.load_design(pinned(expected=lambda n: other), listed)


def test_tasks_that_share_ids_are_told_apart():
    listed = [each | {"task": task, "expected": task} for task in ("sums", "words") for each in items(20)]
    fields = plan(models={"a": {"results": [each | {"model": "a", "score": 1} for each in listed]}, "b": {}})
    assert lookseal.load_design(fields, listed, exploratory=True).plan.models["a"].results_digest


def test_the_command_registers_nothing(registry, tmp_path):
    fields = pinned(expected=lambda n: n)
    pl.DataFrame(fields["models"]["a"]["results"]).write_csv(tmp_path / "old.csv")
    pl.DataFrame(ITEMS).write_csv(tmp_path / "items.csv")
    (tmp_path / "plan.json").write_text(
        json.dumps(fields | {"models": {"a": {"results": "old.csv"}, "b": {}}})
    )
    said = cli("register", tmp_path / "plan.json", "--registry", registry.location, status=2)
    assert "old.csv: item 'q0' has '0' as its `expected`, and the plan's item has '50'" in said
    assert registry.experiments() == []
