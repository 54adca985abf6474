"""What a newcomer meets between a first plan and the cause of a regression."""

import json
import re

import polars as pl
import pytest
import yaml

import lookseal
from lookseal import BadInput, Refused
from tests.model_server import b_is_right, serving, sums
from tests.support import cli

PLAN = {"experiment": "e", "models": ["old", "new"], "family": {"looks": 2}, "signoff": "none"}


def results(question="input", expected="expected", reply="output"):
    """The new model is wrong on every odd sum."""
    return [
        {"model": model, "item": f"q{n}", "score": int(right), question: f"What is {n} + 1?", expected: n + 1}
        | ({reply: f"{model} says {n + right}"} if reply else {})
        for n in range(60)
        for model, right in (("old", True), ("new", n % 2 == 0))
    ]


@pytest.fixture
def here(registry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOKSEAL_REGISTRY", registry.location)
    return tmp_path


@pytest.mark.on("sqlite", "server")
@pytest.mark.parametrize("headers", [(), ("question", "answer", "response")])
def test_a_files_own_questions_and_replies_show_what_got_worse(registry, here, headers):
    pl.DataFrame(results(*headers)).write_csv("mine.csv")
    (here / "plan.json").write_text(json.dumps(PLAN))
    pl.DataFrame(results()).select("item").unique().write_csv("items.csv")
    assert "says" not in cli("decide", "plan.json", "--results", "mine.csv", status=1)
    assert "says" not in (here / "report.html").read_text()

    shown = cli("report", "e", "--with-items")
    n = int(shown.split("Item: q")[1].split()[0])
    assert n % 2
    for text in (f"What is {n} + 1?", f"Expected: {n + 1}", f"old says {n + 1}", f"new says {n}"):
        assert text in shown
        assert text in (here / "report.html").read_text()

    registry.delete_answers("e")
    cli("decide", "plan.json", "--results", "mine.csv", status=1)
    assert (registry.stored_answers("e").answers, registry.status("e").discrepancies) == (0, 0)


@pytest.mark.parametrize(
    ("rows", "store"), [(results(), False), (results(expected="answer", reply=None), True)]
)
def test_no_reply_is_kept_when_none_is_wanted_or_given(registry, rows, store):
    lookseal.decide(PLAN, rows, registry=registry, store_answers=store)
    assert registry.stored_answers("e").answers == 0
    assert "No replies are stored" in lookseal.experiment_report(registry, "e", with_items=True).markdown()


def letters(count, **columns):
    """Return replies that are as easy to guess as can be."""
    return [each | {"output": "A"} | columns for each in results("unused", "unread")[:count]]


def test_a_short_reply_cannot_be_guessed_from_its_digest(registry, tmp_path):
    digests = set()
    for each in (registry, lookseal.Registry(tmp_path / "other")):
        lookseal.decide(PLAN | {"family": {"looks": 1}}, letters(120), registry=each)
        digests |= {*each.receipts("e")["artifact"]}
    assert len(digests) == 240


@pytest.mark.on("sqlite", "server")
def test_only_new_rows_leave_a_reply_and_edited_text_is_no_conflict(registry):
    items = [{"item": f"q{n}", "input": f"Question {n}?"} for n in range(60)]
    given = {"items": items, "registry": registry}
    plan = PLAN | {"family": {"looks": 1}}
    assert lookseal.decide(plan, letters(40), **given).outcome == "undecided"
    edited = letters(120, output="B", prompt="Answer {{question}}")
    found = lookseal.decide(
        plan, [*edited, *letters(2, model="other")[:1], edited[-1] | {"output": "C"}], **given
    )
    assert (found.outcome, found.result.discrepancies) == ("regressed", 0)
    assert registry.stored_answers("e").answers == 120
    read = lookseal.transcripts(registry, "e")
    assert set(read["item", "question", "answer"].rows()) == {
        (f"q{n}", f"Question {n}?", "A" if n < 20 else "B") for n in range(60)
    }


@pytest.mark.on("sqlite")
def test_a_reply_too_long_to_store_keeps_its_ends_and_its_score(registry):
    rows = results()
    rows[0]["output"] = f"First {'😀' * 6_000_000} last"
    assert lookseal.decide(PLAN | {"family": {"looks": 1}}, rows, registry=registry).outcome == "regressed"
    words = lookseal.transcripts(registry, "e").filter(model="old", item="q0")["answer"].item().split()
    assert (words[0], words[2], words[-1]) == ("First", "[…]", "last")


def test_a_new_scorer_does_not_make_imported_replies_live(registry, here):
    items = [{"item": f"q{n}", "expected": n + 1} for n in range(60)]
    lookseal.decide(PLAN, results(), items=items, registry=registry)
    amended = cli("amend", "e", "--scorer", "{kind: exact, pattern: 'says (.+)'}", "--json")
    assert (amended["receipts"], amended["provenance"]) == (0, "imported")


@pytest.mark.parametrize("edited", [False, True])
def test_a_corrected_plan_does_not_undo_the_scorer_that_amend_gave_it(registry, here, edited):
    def decide(release, status, **fields):
        models = {"a": {"endpoint": server.url}, "b": {"endpoint": server.url, "release": release}}
        (here / "plan.yaml").write_text(yaml.safe_dump(PLAN | {"models": models, "items": "i.json"} | fields))
        return cli("decide", "plan.yaml", "--json", status=status)

    def wordy(call):
        if call.model == "typo":
            return 404, {"error": {"message": "No such model."}}, {}
        return f"It is {b_is_right(call)}" if call.model == "b" else "0"

    scorer = {"kind": "exact", "pattern": r"\d+"}
    (here / "i.json").write_text(json.dumps(sums(120)))
    with serving(wordy) as server:
        decide("typo", 2)
        assert decide("b", 3)["error"]["code"] == "paused"
        amended = cli("amend", "e", "--scorer", json.dumps(scorer), "--json")["experiment"]
        found = decide("b", 0, **({"scorer": scorer} if edited else {}))
    assert (found["experiment"], found["result"]["formal"]) == (amended, True)
    assert f"lookseal status {amended}" in cli("status", "e")


def test_a_failed_assert_shows_whole_sentences_and_what_is_lacking(registry):
    tied = lookseal.decide(PLAN, [each | {"score": 1} for each in results()], registry=registry)
    assert len(repr(tied)) <= 240
    assert re.fullmatch(r"<Undecided: .* The difference is .*\.>", repr(tied))
    unsigned = {"experiment": "f", "models": ["a", "b"], "family": {"looks": 2}}
    found = lookseal.decide(unsigned, lambda model, *_: model == "b", items=sums(40), registry=registry)
    assert "0 of 1 approvals" in repr(found)
    assert "no approver yet" in str(found)


@pytest.mark.parametrize("looks", [1, 2])
def test_a_stop_at_the_first_look_says_that_its_figure_is_not_adjusted(registry, looks):
    found = lookseal.decide(PLAN | {"family": {"looks": looks}}, results(), registry=registry)
    assert found.result.looks == 1
    assert ("the early stop may exaggerate" in str(found)) == (looks > 1)


def test_mistaken_calls_say_what_to_do(registry, here):
    with pytest.raises(BadInput, match="takes a plan first"):
        lookseal.decide(results(), PLAN)
    with pytest.raises(BadInput, match="Give `items=`"):
        lookseal.decide(PLAN, lambda *_: 1)
    with pytest.raises(BadInput, match="--results FILE"):
        lookseal.decide(PLAN, items=sums(40))
    with pytest.raises(BadInput, match=r"returned \{'answer': 'Lima'\}"):
        lookseal.decide(PLAN, lambda *_: {"answer": "Lima"}, items=sums(40))
    with pytest.raises(Refused, match=r"(?s)was tried in e,.*--series"):
        lookseal.decide(PLAN | {"experiment": "again"}, items=sums(40))


@pytest.mark.parametrize(
    ("columns", "note"),
    [({}, "only if it equals `expected`"), ({"input": "question"}, "no column `input`")],
)
def test_a_draft_says_how_replies_will_be_scored(columns, note):
    items = pl.DataFrame(sums(40)).rename(columns)
    draft = lookseal.draft_plan(items=items, models=["a", "b"], endpoint="http://127.0.0.1:1/v1")
    assert note in " ".join(draft.notes)
