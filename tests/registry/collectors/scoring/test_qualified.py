"""A number that a reply bounds, denies, supposes or takes back is not its answer, and a plain one still is."""

# ruff: noqa: E501, RUF001

from contextlib import closing

import pytest

from tests.registry.collectors.scoring.test_scorers import scored, scorers


def replies(table):
    return [each.replace("⏎", "\n") for each in table.strip().replace("\n", " | ").split(" | ")]


@pytest.fixture(scope="module")
def score():
    with closing(scorers("math")) as shared:
        yield (
            lambda reply, expected="6", question="": (
                shared.score(reply, {"item": "1", "expected": expected, "input": question}).score
            )
        )


NOT_SIX = r"""
at least 6 | The answer is at least 6. | There are at most 6 apples. | It is no more than $6$. | Answer: up to 6 | At least 6 km
The answer is at least $\boxed{6}$. | \boxed{\text{at least } 6} | \boxed{\ge 6} | It is ≥ 6 | It is > 6. | 答案是至少6 | 少なくとも6です
There are 6 apples or more. | It takes 6 at most. | The answer is 6 or above. | It is greater than or equal to 6. | It is no less than 6
The answer is below 6. | It exceeds 6. | She walks just over 6 km. | It takes almost 6 hours. | The answer is nearly 6. | It is close to 6.
The answer is 6ish. | It is not exactly 6. | It can't be 6. | It is not equal to 6. | Anything but 6. | It is neither 5 nor 6. | 答案不是6
6 is wrong. | 6 is not the answer. | 答えは6ではありません。 | It is not $\boxed{6}$. | The answer is never 6. | It is ≠ 6
I don't think the answer is 6. | If the answer is 6, the sum is odd, which is absurd. | The answer is half of 6. | The answer is twice 6.
The answer is 6. No, that's wrong. | The answer is 6. Wait, that can’t be right. | The answer is 6. Scratch that. | \boxed{6}⏎⏎I take that back.
The answer is 6, but that is incorrect. | The answer is 6. Actually, 6 is wrong. | The answer is 6. Wait, it's not 6. | The answer is 6. Actually, no.
The answer is 6. Hmm, I don't know. | So $\boxed{6}$. It is even.⏎⏎Wait, I made a mistake. There are seven. | 答案是6。抱歉，算错了。
\[⏎\boxed{6}⏎\]⏎Wait, that is wrong. | The answer is 6. Actually, it is 7 because one was left out. | Answer: 6 - no, that's wrong
"""
SIX = r"""
The answer is about 6. | It takes approximately 6 hours. | It adds up to 6. | We round up to 6. | They need at least 6 buses.
So we need at least $\boxed{6}$ colours. | She can buy at most 6 pens. | The function has a maximum of 6. | It grows by a factor of 6.
At least 2 are red, so the answer is 6. | The answer is 6, which is at least 5. | It is 6, not 7. | It is not 5 but 6. | Half of 12 = 6
Half of 12 is 6. | The answer is 6. Some say 7, but that is wrong. | The answer is 6. If I made a mistake, tell me. | So we get => 6 | <answer>6</answer>
The answer is 6. Sorry, I made a mistake in my earlier reply. | The answer is 6. Actually, 7 is wrong. | The answer is 6 rather than 7.
The answer is 5. No, that's wrong. It is 6. | \boxed{5}⏎⏎Wait, I made a mistake. It should be 6. | \boxed{5}. Actually, the answer is 6.
\boxed{6}. Wait, that can't be right. But 6 * 4 = 24, so it is right after all. | The answer is 6. Wait, that's wrong. Again: 2 * 3 = 6.
The answer is 6. 7 is wrong. | Binary 110 is 6. | The answer is 6, or at least I think so. | Over 3 days she reads 6. | We get $x \ge \boxed{6}$.
The answer is 6. No, it is not 7. | If the answer is 5, the sum is odd. So it is 6. | It must be greater than $\boxed{6}$. | The cost is spread over 6. | The answer is 6. That is right.
"""


@pytest.mark.parametrize(
    ("reply", "right"),
    [(each, right) for right, table in enumerate((NOT_SIX, SIX)) for each in replies(table)],
)
def test_whether_the_answer_is_six(score, reply, right):
    assert score(reply) == right


@pytest.mark.parametrize(
    ("reply", "expected", "asked", "other"),
    [
        ("It takes at least 6 moves.", "6", "What is the fewest moves?", "What is the most moves?"),
        (r"It is at most \boxed{6}.", "6", "Find the maximum.", "Find the sum."),
        ("It takes almost 6 hours.", "6", "How long, to the nearest hour?", "How long is it?"),
        ("binary 101", "101", "Write 5 in base two.", "What is 100 + 1?"),
        ("The answer is 101_2.", "101", "Write 5 in binary.", "Write 10 in base 3."),
        ("In base 8: 17", "17", "Write 15 in base $8$.", "What is 8 + 9?"),
        ("The answer is hex 10.", "10", "Write 16 in hexadecimal.", "A hexagon has 4 more sides. How many?"),
        ("答案是二进制101", "101", "把5写成二进制", "100加1"),
    ],
)
def test_the_question_decides_whether_a_qualified_answer_is_right(score, reply, expected, asked, other):
    assert [score(reply, expected, question) for question in (asked, other, "")] == [1, 0, 0]


@pytest.mark.parametrize("question", ["", "It needs at least how many?"])
def test_a_key_may_be_a_bound(score, question):
    assert [score(each, "at least 6", question) for each in ("It is at least 6.", "at least 7")] == [1, 0]


NOT_B = r"""
The answer is not (B). | It can't be (B). | Anything but (B). | Answer: B. No, that's wrong. | Answer: B⏎⏎Wait, I made a mistake.
Answer: B. Actually, B is wrong. | I don't think the answer is B. | Answer: B. Actually, D because it is larger. | \boxed{B}. Scratch that.
"""
B = r"""
Not (A), so (B). | Answer: B. This is incorrect because whales breathe air. | Answer: B. B is incorrect, as whales breathe air.
Answer: B⏎(C) Quito. No, that's wrong. | Answer: A. Wait, that's wrong. It is (B). | Answer: B. Actually, C is wrong. | If the answer is A, it fails. So (B).
"""


@pytest.mark.parametrize(
    ("reply", "right"), [(each, right) for right, table in enumerate((NOT_B, B)) for each in replies(table)]
)
def test_whether_the_choice_is_b(reply, right):
    assert scored(reply, "B", "choice") == right


@pytest.mark.parametrize("reply", ["It is at least 6", "It is not 6", "It is 6. No, that's wrong."])
def test_a_pattern_takes_no_qualified_number_except_in_open_experiments(reply):
    assert [scored(reply, "6", "exact", version=each, pattern=r"\d+") for each in (2, 3)] == [1, 0]
