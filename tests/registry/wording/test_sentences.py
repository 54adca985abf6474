"""Sentences agree with the figures that they state."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optstop_engine.compare.metrics import LIMITS
from optstop_engine.compare.questions import QUESTIONS
from registry.wording.comparisons import WordedComparison
from registry.wording.groups import WordedGroup
from registry.wording.results import WordedResult
from registry.wording.selections import WordedSelection

SHOWN = {"decision": "STOP_EFFICACY", "conclusion": "shown", "low": 0.03, "high": 0.38}
COST = {"question": "ratio", "guardrail": "cost", "metric": "cost", "max_ratio": 1.5, "ceiling": 0.04}
COST |= {"notation": "plain", "higher_is_better": False, "baseline_score": 0.01, "candidate_score": 0.0098}


def comparison(**fields):
    terms = {
        "baseline": "a",
        "candidate": "b",
        "question": "superiority",
        "notation": "percent",
        "power": 0.8,
    }
    figures = {
        "units": 100,
        "max_units": 2000,
        "confidence": 0.9,
        "estimate": 0.21,
        "low": -0.02,
        "high": 0.38,
    }
    return WordedComparison(**terms | figures | {"baseline_score": 0.5, "candidate_score": 0.71} | fields)


def group(**fields):
    terms = {"key": {"model": "m"}, "credibility": 0.97, "quantity": "mean", "estimand": "population"}
    figures = {
        "trials": 80,
        "planned_trials": 200,
        "estimate": 0.5,
        "low": 0.4,
        "high": 0.6,
        "target_width": 0.1,
    }
    return WordedGroup(**terms | figures | fields)


def selection(places, **fields):
    ranking = [
        {"model": f"m{n}", "estimate": 0.8 - n / 100, "highest_place": high, "lowest_place": low}
        for n, (high, low) in enumerate(places)
    ]
    terms = {"baseline": None, "margin": 0.01, "estimand": "population", "task_weights": "items"}
    figures = {
        "confidence": 0.95,
        "higher_is_better": True,
        "notation": "percent",
        "units": 50,
        "max_units": 90,
    }
    return WordedSelection(**terms | figures | fields, ranking=ranking)


def test_a_win_quotes_the_adjusted_difference():
    assert comparison(**SHOWN, winner="b", adjusted_estimate=0.17).sentence == (
        "b is better than a on items like these. The difference is +17.0 points (90% interval +3.0 to +38.0 points), "
        "allowing for the early stop. After 100 of 2,000 units, b scored 71.0% and a 50.0%."
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            SHOWN | {"question": "non_inferiority", "margin": 0.01},
            "b is at most 1 point worse than a on items",
        ),
        (
            SHOWN | {"question": "below", "baseline": None, "threshold": 0.1, "task": "t"},
            "below 10% on t, on items",
        ),
        (
            SHOWN | {"estimand": "full_run", "task_weights": "equal"},
            "these items, with each task weighing the same",
        ),
        (SHOWN | {"low": 0.21, "high": 0.21}, "+21.0 points (exact)"),
        (SHOWN | {"unchanging": ["a", "b"]}, "ever changed between the epochs of a and b"),
        (SHOWN | {"retried": {"b": 0.025}}, "A retry gave the score in 2.5% of b's trials."),
        (SHOWN | COST, "under 1.5 times a in cost on items like these, counting each trial up to 0.04."),
        (
            COST | {"decision": "INVALID", "refuted": True, "used_ratio": 1.96, "used_units": 900},
            "is 1.96 times.",
        ),
        (
            {"decision": "INVALID", "missing": {"b": 0.16}},
            "because 16% of b's trials have no score, which is more",
        ),
        ({"decision": "INVALID", "retried": {"b": 0.1}}, "because 10% of b's trials needed a retry"),
        ({"decision": "INVALID"}, "shown to the judge first too often"),
        ({"decision": "INVALID", "estimate": None}, "None of the 100 units has a score."),
        (
            {"decision": "MAX_SAMPLE", "missing": {"b": 0.04}, "scored_alone": "shown"},
            "because 4% of b's trials have no score.",
        ),
        (
            {"decision": "MAX_SAMPLE", "missing": {"b": 0.04}, "estimate": -0.01},
            "A score is missing in 4% of b's",
        ),
        ({"decision": "MAX_SAMPLE"}, "The units ran out. That does not show that they are equal."),
        (
            {"decision": "STOP_FUTILITY", "min_effect": 0.05},
            "misses a gain of 5 points about 20% of the time.",
        ),
    ],
)
def test_a_comparison_says(fields, words):
    sentence = comparison(**fields).sentence
    assert words in sentence
    assert "ruled out" not in sentence


@given(
    st.sampled_from(sorted(QUESTIONS.keys() - {"best", *LIMITS})),
    st.sampled_from(["CONTINUE", "STOP_EFFICACY", "STOP_FUTILITY", "MAX_SAMPLE", "INVALID"]),
    st.lists(st.floats(-1, 1), min_size=3, max_size=3).map(sorted),
)
def test_every_question_has_words_for_every_decision(question, decision, ends):
    terms = {"margin": 0.05, "threshold": 0.1} | (COST if question == "ratio" else {"question": question})
    found = comparison(
        **terms, decision=decision, **dict(zip(("low", "estimate", "high"), ends, strict=True))
    )
    assert found.sentence.endswith(".")
    assert not re.search(r"None|[{}]|  |[A-Z]{4}|\bnan\b", found.sentence)
    assert (found.outcome == "Shown") == (decision == "STOP_EFFICACY")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"decision": "STOP_PRECISION"},
            "m: the mean score is 0.50 (97% interval 0.40 to 0.60) on items like these;",
        ),
        (
            {"decision": "INVALID", "missing_share": 0.8},
            "80% of the trials have no score; nothing is concluded",
        ),
        (
            {"decision": "STOP_STABLE", "missing_share": 0.08},
            "so mend what leaves trials without a score, or add",
        ),
        ({"decision": "STOP_STABLE", "quantity": "mode"}, "no clear peak was found"),
        ({"decision": "MAX_SAMPLE", "items_stopped": 10}, "lower item_delta, which stopped 10 items early"),
        ({"decision": "CONTINUE", "trials_needed": 40}, "with about 40 more to run"),
        ({"decision": "STOP_PRECISION", "unchanging": True}, "between the epochs of m"),
    ],
)
def test_a_group_says(fields, words):
    assert words in group(**fields).sentence


def test_a_selection_that_names_none_says_who_may_be_best():
    sentence = selection([(1, 3)] * 3, decision="MAX_SAMPLE").sentence
    assert sentence.startswith("No model was shown to be within 1 point of the best of 3 models")
    assert sentence.endswith("The best may be m0, m1 or m2.")


def test_no_model_is_placed_under_one_that_is_listed_below_it():
    assert selection([(1, 15), (1, 2), (4, 16), (3, 16)]).places == [
        "1 to 15",
        "1 to 15",
        "3 to 16",
        "3 to 16",
    ]


def test_a_judges_scores_are_called_so_and_its_costs_are_not():
    heading = {"experiment": "e", "state": "SEALED", "formal": True, "provenance": "live", "judge": "big"}
    result = WordedResult(
        **heading | {"looks": 1, "trials": 1, "planned_trials": 1, "counts": []},
        comparisons=[comparison(**SHOWN), comparison(**SHOWN | COST)],
        groups=[group(decision="STOP_PRECISION")],
    )
    sentences = [each["sentence"] for part in ("comparisons", "groups") for each in result.model_dump()[part]]
    assert ["by the judge big" in each for each in sentences] == [True, False, True]
