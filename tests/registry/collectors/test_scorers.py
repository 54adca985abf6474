import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from plans.score import Score
from registry import load_design
from registry.collectors import judge
from registry.collectors.scorers import scorer_for, token_f1
from registry.ledger.trials import Trial


def scored(answer, expected, kind, **scorer):
    fields = {"experiment": "e", "models": ["a"], "precision": {}, "scorer": {"kind": kind, **scorer}}
    fields["score"] = {"kind": "continuous", "min": 0, "max": 1}
    design = load_design(fields, [{"item": "1", "expected": expected}], exploratory=True)
    return scorer_for(design.plan, design.items.columns, None)(
        answer, {"item": "1", "expected": expected}
    ).score


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        (' **"Paris".**\n', "paris", 1),
        ("STRASSE", "Straße", 1),
        ("東京。", "東京", 1),
        ("NYC", '["New York", "NYC"]', 1),
        ("-5", "5", 0),
        ("1.5", "15", 0),
        (".5", "5", 0),
        ("C++", "C", 0),
        ("", "A", 0),
        ("*", "!", 0),
    ],
)
def test_exact_match_drops_only_what_cannot_change_the_answer(answer, expected, score):
    assert scored(answer, expected, "exact") == score


def test_a_pattern_takes_its_last_match():
    assert scored("Answer: 3? No. Answer: 4", "4", "exact", pattern=r"Answer: (\d+)") == 1
    assert scored("4", "4", "exact", pattern=r"Answer: (\d+)") == 0


def test_overlap_scores_agree_with_their_libraries():
    answer, expected = "The cat, sat on a mat today.", "the cat sat on the mat"
    assert scored(answer, expected, "bleu") == pytest.approx(
        sacrebleu.sentence_bleu(answer, [expected]).score / 100
    )
    for variant, theirs in RougeScorer(["rouge1", "rouge2", "rougeL"]).score(expected, answer).items():
        assert scored(answer, expected, "rouge", variant=variant) == pytest.approx(theirs.fmeasure)


@given(*[st.text("abc1 ,", min_size=1).map("x ".__add__)] * 2)
def test_token_f1_is_rouge_1(answer, expected):
    assert token_f1(answer, [expected]) == pytest.approx(
        RougeScorer(["rouge1"]).score(expected, answer)["rouge1"].fmeasure
    )


@pytest.mark.parametrize("kind", ["token_f1", "rouge", "bleu"])
@pytest.mark.parametrize("text", ["кошка сидит дома", "猫坐在垫子上", "बिल्ली घर में है"])
def test_other_scripts_get_full_and_partial_credit(kind, text):
    assert scored(text, text, kind) == pytest.approx(1)
    assert 0 < scored(text[:-2], text, kind) < 1


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("[[4]]", 4),
        ("[[ 4 ]] so [[4]]", 4),
        ("4", None),
        ("[[3]] [[4]]", None),
        ("[[6]]", None),
        ("[[3.5]]", None),
    ],
)
def test_a_grade_is_single_and_on_the_scale(reply, score):
    outcome = judge.read(reply, Trial(model="a", item="1"), Score(kind="ordinal", min=1, max=5))
    assert (outcome.score, outcome.status) == (score, "ok" if score else "abstain")
