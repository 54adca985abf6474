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
