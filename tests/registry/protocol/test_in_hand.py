"""Futility does not throw away results that are there already."""

import pytest

from lookseal import blind_sheet, decide, return_sheet, run_series, verify
from tests.support import EXP, collect, items, plan, row

pytestmark = pytest.mark.on("sqlite", "server")

PLAN = plan(family={"looks": 4, "min_effect": 0.15}, signoff="none")


def unlucky_start(registry):
    return unlucky_scores(registry, registry.register(PLAN, items()).experiment)


def unlucky_scores(registry, experiment):
    """Return scores by which b is a little behind at the first look, and wins every later item."""
    first = sorted({trial.item for trial in registry.next(experiment, lease=0).trials})

    def score(model, item):
        return int((model == "a" and item in first[:2]) or (model == "b" and item not in first))

    return score


def test_a_comparison_goes_on_while_its_trials_are_in_hand(registry):
    score = unlucky_start(registry)
    registry.ingest(
        EXP, [each | {"model": m, "score": score(m, each["item"])} for each in items() for m in "ab"]
    )
    found = registry.look(EXP)
    assert (found.looks, found.comparisons[0].conclusion) == (2, "shown")
    assert verify(registry.export(EXP), registry.keys().public_key)


@pytest.mark.parametrize(("lacking", "ends"), [(0, (2, "shown")), (1, (1, "undecided"))])
def test_a_look_ahead_counts_once_it_holds_all_of_the_next_look(registry, lacking, ends):
    score = unlucky_start(registry)
    requests = registry.request(EXP, registry.next(EXP, ahead=1000, through=2).trials)
    ended = requests[: len(requests) - lacking]
    registry.ingest(EXP, [row(each, score=score(each.model, each.item)) for each in ended])
    found = registry.look(EXP)
    assert (found.provenance, found.looks, found.comparisons[0].conclusion) == ("live", *ends)
    assert verify(registry.export(EXP), registry.keys().public_key)


@pytest.mark.parametrize(("whole", "ends"), [(True, (2, "shown")), (False, (1, "undecided"))])
def test_a_series_goes_on_in_its_file_and_stores_only_what_it_uses(registry, whole, ends):
    registry.create_series(PLAN | {"models": ["a"], "series": {"error": "per_run"}}, items())
    name = registry.start_run(EXP, "b").experiment
    score, first = unlucky_scores(registry, name), registry.next(name, lease=0).trials
    trials = registry.next(name, ahead=1000, lease=0).trials if whole else first
    rows = [row(each, score=score(each.model, each.item)) for each in trials]
    found = run_series(registry, EXP, "b", results=rows).result
    assert (found.looks, found.comparisons[0].conclusion) == ends
    assert found.receipts == found.trials < 400
    assert verify(registry.export(name), registry.keys().public_key)


@pytest.mark.parametrize(("whole", "ends"), [(True, "shown"), (False, "undecided")])
def test_a_selection_goes_on_against_its_baseline(registry, whole, ends):
    family = {"question": "best", "baseline": "a", "margin": 0.2, "looks": [100, 200]}
    fields = plan(models=["a", "b", "c"], family=family, signoff="none")
    registry.register(fields, items())
    first = sorted({trial.item for trial in registry.next(EXP, lease=0).trials})

    def score(model, item):
        return int(model != "c" and (item in first[1:] or model == "b"))

    rows = [
        each | {"model": model, "score": score(model, each["item"])}
        for each in items()
        for model in "abc"
        if whole or each["item"] in first
    ]
    found = decide(fields, rows, items=items(), registry=registry).result
    assert (found.state, found.selection.best, found.comparisons[0].conclusion) == ("SEALED", "b", ends)
    assert verify(registry.export(EXP), registry.keys().public_key)


def test_a_sheet_that_was_rated_ahead_is_used(registry):
    answers = [
        each | {"model": model, "answer": f"{model} {each['item']}"} for each in items() for model in "ab"
    ]
    people = {"rubric": "Is it good?", "answers": answers, "twice": 0}
    registry.register(PLAN | {"people": people}, items())
    score, sheet = unlucky_scores(registry, EXP), blind_sheet(registry, EXP, rows=400)
    grades = [{"id": ticket, "grade": score(*text.split())} for ticket, text in sheet["id", "answer"].rows()]
    return_sheet(registry, EXP, grades, rater="Ada")
    found = registry.status(EXP)
    assert (found.looks, found.comparisons[0].conclusion) == (2, "shown")
    assert verify(registry.export(EXP), registry.keys().public_key)


@pytest.mark.parametrize("live", [False, True])
def test_it_stops_where_going_on_would_cost_trials(registry, live):
    score = unlucky_start(registry)
    found = collect(registry, lambda trial: score(trial.model, trial.item), live=live)
    assert (found.looks, found.comparisons[0].decision) == (1, "STOP_FUTILITY")
    assert verify(registry.export(EXP), registry.keys().public_key)
