"""Item files and plan files."""

import pytest

from plans import BadInput, Items
from registry.readers import read_items, read_plan

ITEMS = Items.of({"item": ["1", "é"], "prior_score": ["0.5", "1"], "input": [" two\nlines ", "'-1'"]})
PLAN = "experiment: données\nmodels: [a]\nprecision: {}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("i.csv", "item,prior_score,input\n1,0.5,\" two\nlines \"\né,1,'-1'\n"),
        (
            "i.csv",
            "\ufeffItems\r\n\r\nID;Prior Score;Input\r\n"
            " e\u0301;1,0;'-1'\r\n1;0,50;\" two\r\nlines \"\r\n;;\r\n",
        ),
        (
            "i.jsonl",
            '{"id": 1, "prior_score": 5e-1, "input": " two\\nlines "}\n'
            '{"id": "é", "prior_score": 1.0, "input": "\'-1\'"}',
        ),
    ],
)
def test_the_item_root_does_not_depend_on_how_the_file_was_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_items(tmp_path / name).root == ITEMS.root


def test_nested_values_become_json_and_our_result_columns_stay_content():
    items = read_items([{"id": 1, "choices": ["é", {"b": 1.5, "a": None}], "row": " x", "source": "web"}])
    assert items.columns == {
        "item": ["1"],
        "choices": ['["é", {"a": null, "b": 1.5}]'],
        "row": [" x"],
        "source": ["web"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question\n2+2\n", "no `item` or `id` column"),
        ("item,cluster\n\n1,c\n2,\n", "row 4: cluster is blank"),
        ("item\n1\n1\n", r"i\.csv: Item '1' is listed twice"),
        ("item,prior_score\n1,high\n", "row 2: prior_score 'high'"),
        ("item,input,prior_score\n1,x,1\n2,y,1\nTotal,,2\n", "row of totals"),
    ],
)
def test_bad_items(tmp_path, text, message):
    (tmp_path / "i.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_items(tmp_path / "i.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_finds_its_items_beside_it(tmp_path, encoding):
    (tmp_path / "plan.yaml").write_text(PLAN, encoding=encoding, newline="\r\n")
    (tmp_path / "items.csv").write_text("item\n01\n")
    plan, items = read_plan(tmp_path / "plan.yaml")
    assert (plan.experiment, items.ids) == ("données", ["01"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAN, "items: no file"),
        (PLAN + "#" * 10**6, "over the limit"),
        (PLAN.replace("s: ", "s:\xa0"), "Line 2 holds a no-break"),
    ],
    ids=["no items", "too large", "no-break space"],
)
def test_bad_plan_files(tmp_path, text, message):
    (tmp_path / "plan.yaml").write_bytes(text.encode())
    with pytest.raises(BadInput, match=message):
        read_plan(tmp_path / "plan.yaml")
