"""A changed value never scores, and a changed spelling always does."""

# ruff: noqa: E501, RUF001

import json
import random
import re
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from lookseal import BadInput, run
from registry.collectors.replies import Completion
from tests.model_server import completion, serving
from tests.registry.collectors.scoring.test_scorers import scored, scorers

CASES = [json.loads(line) for line in Path(__file__).with_name("scoring.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def score():
    with closing(scorers("math")) as shared:
        yield lambda reply, expected: shared.score(reply, {"item": "1", "expected": expected}).score


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["reply"][:30])
def test_reported_replies(score, case):
    body = {"choices": [{"message": {"content": case["reply"]}, "finish_reason": "stop"}]}
    reply, kind = Completion.model_validate(body).answer().text, case["scorer"]
    given = score(reply, case["expected"]) if kind == "math" else scored(reply, case["expected"], kind)
    assert given == case["right"]


# Each line is a reply, the answers that it equals, and those that it does not.
VALUES = r"""
\boxed{2^{-100}} | \frac{1}{2^{100}} | 2^{-101} ; 0
\boxed{\sqrt{2}\times10^{-400}} | \frac{\sqrt{8}}{2\cdot10^{400}} | \sqrt{3}\times10^{-400} ; 0
\boxed{e^{-90}} | \frac{1}{e^{90}} | e^{-91}
\boxed{1e-30} | 10^{-30} | 0 ; 2e-30
\boxed{10^{100}+1} | 1+100^{50} | 10^{100}
\boxed{6.02\times10^{23}} | 6.02e23 ; 602000000000000000000000 | 6.03\times10^{23}
\boxed{0.12345678} | .123456780 | 0.12345679 ; 0.1234568
\boxed{(1e-9, 2)} | (0.000000001, 2) | (2e-9, 2) ; (0, 2)
\boxed{10^{-20}x} | \frac{x}{10^{20}} | 10^{-21}x
\boxed{(0.333333, -1.414214)} | (\frac13, -\sqrt2) | (\frac13, \sqrt2)
\boxed{0.\overline{3}} | 1/3 | 0.3
\boxed{2(3)} | 6 | 5
\boxed{-2\frac{1}{2}} | -2.5 | -1 ; -1.5
\boxed{10\,000} | 10000 ; 10,\!000 ; 10{,}000 | 0 ; 10
\boxed{R+r} | r+R | 2r
\boxed{\frac{1}{3} \approx 0.33} | 1/3 ; 0.33 | 0.3
\boxed{25\%} | 25 ; 0.25 ; 1/4 ; 25 percent | 2500 ; 0.25\% ; 25‰
The answer is 12.5 percent. | 12.5 ; 0.125 ; 12.5% | 12.5 cm
The answer is 0.5% | 0.005 | 0.5 ; 50%
答案是百分之五 | 5% ; 0.05 | 100
\boxed{5\text{ km}} | 5 ; 5000 m ; 5 kilometres | 5\text{ m} ; 5 kg ; 5000 ; 5\text{ km}^2
The answer is 5 kg. | 5\,\mathrm{kg} ; 5000 grams | 5 g ; 5 pounds
The area is 25 square feet. | 25 ft^2 ; 25 | 25 ft ; 25 m^2
\boxed{9.8\ \mathrm{m/s^2}} | 9.8 ; 9.8 \text{ m/s}^2 | 9.8 m/s
It goes at 60 miles per hour. | 60 mph ; 60 | 60 km/h
The answer is 3 hours 30 minutes. | 3.5 ; 210 minutes | 3 ; 30
The answer is 50 cents. | \$0.50 ; 50 | $50
The answer is €5. | 5 ; 5 euros | \$5
The answer is 20°C | 20 ; 20 degrees Celsius ; 20^\circ | 20°F ; 20^\circ\text{F}
The answer is 5 apples. | 5 ; 5 \text{ apple} | 5 oranges
答案是5千米 | 5 ; 5000米 | 5米 ; 5000
\boxed{4t} | t\cdot4 | 4 ; 4s
\boxed{3t+4s} | 4s+3t | 3t+4
\boxed{2m} | m+m ; 2 \text{ meters} | 2 ; 2g
\boxed{6} million | 6000000 ; 6 million | 6
\boxed{1.5\text{ billion}} | 1500 million ; 1.5e9 | 1.5 ; 1.5 million
\boxed{\frac{1}{2}\text{ million}} | 500000 | 0.5
It costs $2.5M in all. | 2500000 | 2.5
The answer is 2 million 500 thousand. | 2500000 | 2 ; 2000000
The answer is 3 dozen eggs. | 36 | 3
The answer is two hundred and five. | 205 | 2 ; 200
The answer is 5 and a half. | 5.5 | 5
The answer is 3 tenths. | 0.3 | 3
The answer is negative 5. | -5 | 5
The answer is 5 squared. | 25 | 5
The answer is 2 pi. | 2\pi | 2
答案是6万 | 60000 ; 六万 | 6
答案是3亿5000万元。 | 350000000 | 3 ; 5000
答えは1.2億です。 | 120000000 | 1.2
答案是一百零五 | 105 | 150
答案是三分之一 | 1/3 | 3 ; 1
答案是负3 | -3 | 3
\boxed{101_2} | 101_{2} ; 101₂ ; 0b101 | 101 ; 101_3
The answer is 52 in base 8. | 52_8 | 52 ; 8 ; 52_9
\boxed{1F_{16}} | 0x1f | 1F_{17} ; 0x2F
\boxed{4:30 \text{ p.m.}} | 4:30 PM ; 16:30 ; 4:30 | 4:30 am ; 2:15 \text{ p.m.}
The train leaves at 4:30. | 4:30 | 2:15 ; 30
The answer is 4 pm. | 4:00 p.m. | 4 am
The ratio is 3:4. | 6:8 ; 3/4 | 4 ; 4:3
The answer is (1, 2]. | (1,2] ; 1 < x \le 2 | [1,2] ; (1,2) ; 2
So the point is (3, -4). | (3,-4) | (-4,3) ; -4 ; \{3,-4\}
\boxed{(-\infty, 1) \cup (2, \infty)} | (2,\infty)\cup(-\infty,1) | (-\infty,1]\cup(2,\infty)
So we need x > 5. | 5 < x | 5 ; x \ge 5
\boxed{x^2+1=0} | x^2=-1 | x^2+2=0 ; 0
\boxed{x^2 + y^2 = 25} | y^2+x^2=25 | 25
\boxed{f(2) = 5} | 5 | 2
The line is y = 2x + 1. | y=1+2x ; 2x+1 | 1
So x = 2 or x = 3. | 3, 2 | 3 ; 2
\boxed{1 \pm \sqrt{2}} | 1+\sqrt2, 1-\sqrt2 | 1+\sqrt2
\boxed{\begin{pmatrix} 1.5 \\ 2 \end{pmatrix}} | \begin{pmatrix}3/2\\2\end{pmatrix} | \begin{pmatrix}2\\1.5\end{pmatrix}
The answer is 1/2, or 0.5. | 0.5 | 2
That is 120 minutes, or 2 hours. | 2 ; 120 | 60
That makes 12 quarters, or 3 dollars. | 3 | 12
It is 5, not 6. | 5 | 6
The answer is 3 apples + 4 apples = 7 apples. | 7 | 3
So she makes 9 * 2 = $18 per day. | 18 ; $18 | 9
Thus, the answer is $\boxed{\$18}$ a day. | 18 | 1
The answer is 42. I hope that is right, or at least 99% right. | 42 | 99
The final answer is $\frac{3}{4}$. I hope it is correct. | 0.75 | 3
**Answer:** 72 clips | 72 | 7
She finished in 3rd place. | 3 | 2
\boxed{\text{Yes}} | yes | no
The answer is ４２ | 42 | 4
He is left with $5 and 3 coins. | 3 | 5
\boxed{2\pi s} | 2s\pi | 2\pi
\boxed{101_{\text{two}}} | 101_2 | 101_{\text{three}} ; 101
\boxed{5 \text{ light years}} | 5 | 5 \text{ light minutes}
The charge is 1.6 × 10⁻¹⁹ C. | 1.6e-19 | 3.2e-19
The answer is 5 USDs | $5 | €5
So 2x = 10 and x = 5. | 5 | 10
The answer is $5$. | 5 euros | 50
{"answer": 42} | 42 | 4
The answer is 6 billionths | 6e-9 | 6
The answer is 2023-05-01 | 2023-05-01 | 2023-04-02
The answer is 5 km north | 5 km ; 5 | 5 km south
\boxed{12^{\mathrm{th}}\ \text{grade}} | 12 | 1
答案是6多万 | 6万多 | 6 ; 60000
答案是30余人 | 30多 | 30
\boxed{6万多} | 6多万 | 60000
答案是3个半小时 | 3.5 ; 210 minutes | 3
答案是3点半 | 3:30 | 3
答えは3割です。 | 30% | 3
정답은 6만 원 | 60000 | 6
The answer is 6 Milliarden | 6 billion | 6
The answer is 6 млн | 6000000 | 6
The answer is 2 and a quarter. | 9/4 | 2
The answer is 5 degrees below zero. | -5 | 5
The answer is 101 in base two. | 101_2 | 101
\boxed{1,1,2} | 2, 1, 1 ; (1,1,2) | 1,2 ; 1,2,2 ; (1,2)
\boxed{1,2} \boxed{1,2} | 2,1 | 1,2,1,2
\boxed{6}多万 | 6多万 | 6 ; 60000
The answer is 5 GiB | 5120 MiB ; 5 | 5 MiB ; 5 GB
The answer is 5 mln | 5000000 | 5
\boxed{1}, \boxed{2} | 2,1 | 1,1,2
\boxed{\sin 30^\circ} | \frac12 ; \cos(60^\circ) | \sin 30 ; 30
\boxed{2\tan 20° + 1} | 1+2\tan\frac{\pi}{9} | 2\tan 20+1
The answer is 5. Actually, 6 would be too many. | 5 | 6
The answer is 5. Wait, 10/2 = 5. | 5 | 10
We get 5. Actually, 6. | 6 | 5
"""


@pytest.mark.parametrize("line", VALUES.strip().splitlines())
def test_equal_and_unequal_values(score, line):
    reply, *sides = line.split(" | ")
    wanted = {each: right for right, side in zip((1, 0), sides, strict=True) for each in side.split(" ; ")}
    assert {each: score(reply, each) for each in wanted} == wanted


HEDGES = r"""
It is 5 or 6 | The answer is 5 or 6. | The answer is 5, or maybe 6. | The answer is 5 (or 6). | Either 5 or 6.
The answer is 5 apples or 6 apples. | It is between 5 and 6. | The answer is 5 to 6. | The answer is 5, 6.
The answer is 5 and 6. | It could be 5, but it might be 6. | The answer is 5. Alternatively, the answer is 6.
\boxed{5} or \boxed{6} | $\boxed{5}$ or maybe $\boxed{6}$ | \boxed{5 \text{ or } 6} | \boxed{5} or 6 | 5 or \boxed{6}
The answer is $5$ or $6$. | It is $5 or $6. | 答案是5或6 | 5か6です | 答案是5，也可能是6。 | The answer is five or six.
The answer is not 5. | It is more than 5 | The answer is 5-6 | The answer is 5 km or 6 km | 5, or possibly 6
The answer is 5? Or 6? | \boxed{5 \text{ or more}} | The answer is 5 or six | The answer is ±5
The answer is 5. Actually, 6. | The answer is 5. Wait, no, it's 6. | \boxed{5}. Actually, it is 6. | 答案是5。不对，应该是6。
The answer is 5. Correction: 6 | \boxed{5} or more | The answer is over 5. | The answer is 5 or more. | 答案是5以上 | 答案是5以下
"""


@pytest.mark.parametrize("reply", HEDGES.strip().replace("\n", " | ").split(" | "))
def test_two_answers_get_no_credit(score, reply):
    assert [score(reply, "5"), score(reply, "6")] == [0, 0]


def test_the_guides_table(score):
    guide = (Path(__file__).parents[4] / "docs" / "scorers.md").read_text().partition("## Mathematics")[2]
    table = guide.partition("If the question asks")[
        0
    ]  # test_qualified.py has the answers that need a question
    rows = [
        [re.findall("`(.+?)`", cell) for cell in line.split("|")[1:4]]
        for line in re.findall(r"\| `.*", table)
    ]
    assert len(rows) > 10
    for replies, equal, unequal in rows:
        for reply in replies:
            assert [each for each in (*equal, *unequal) if score(reply, each)] == equal, reply


def spellings(digits, power):
    value = Decimal(digits).scaleb(power)
    fraction = rf"\frac{{{digits}}}{{10^{{{-power}}}}}"
    words = (("thousand", 3), ("million", 6), ("万", 4), ("亿", 8))
    sized = [f"{value.scaleb(-size):f} {word}" for word, size in words if 0 <= power < 12]
    return [f"{value:f}", f"{value:,f}", f"{value:e}", rf"{digits} \times 10^{{{power}}}", fraction, *sized]


@pytest.mark.parametrize("seed", range(40))
def test_a_changed_spelling_scores_and_a_changed_value_does_not(score, seed):
    rng = random.Random(seed)
    digits, power = rng.randrange(1, 10 ** rng.randint(1, 12)), rng.randint(*rng.choice([(-40, 15), (-3, 8)]))
    frame = rng.choice(
        [r"So $\boxed{{{}}}$.", "The answer is {}.", "We get {} in the end.", "答案是{}。", "{}"]
    )
    unit = rng.choice(["", "", " km", " hours"])
    reply = frame.format(rng.choice(spellings(digits, power)) + unit)
    same, *others = (
        rng.choice(spellings(*each)) for each in ((digits, power), (digits + 1, power), (digits, power - 1))
    )
    assert score(reply, same + unit) == 1, (reply, same)
    wrong = [*(each + unit for each in others), f"-{same}{unit}", *([f"{same} kg"] if unit else [])]
    assert not [each for each in wrong if score(reply, each)], reply


CHOICES = r"""
B | Ⓑ | ⓑ | 🅑 | （Ｂ） | 答案：Ｂ | 【答案】B | 答案为B选项 | 故选：B。 | 正确选项是B | 我选B | 答案是B，C错误 | 选项B正确
B | 答えは「B」です。 | Bが正解です。 | 解答：B | 정답은 B입니다 | 不选A，选B | 如果选择A则不成立。答案是B | 答案应该是 **B**
B | Answer: B, A is wrong | Answer: B\n\nsince \boxed{V_0} and \boxed{x} | \boxed{\textbf{(B)}\ 12} | \boxed{B. Lima}
B | Answer: B\n\nQuestion: And Chile?\nAnswer: C | B\n\nQ: And Chile?\nA: C | The answer is B, or I am wrong.
B | The answer is (B) Lima, and (C) Cusco is wrong. | Answer: B. Vitamin A or C | 答案不是A，而是B | Answer: (B) A or C
B | Question: Peru?\nAnswer: B | Answer: B\nA) is in Chile\nC) is in Bolivia | The answer is (B). (A) is too small.
BD | Answer: BD | Answer: D, B | 答案：B、D | 故选BD。 | 正解はBとDです。 | The answers are (B) and (D). | B, D | b, d
BD | \boxed{B}, \boxed{D} | \boxed{B,D} | B and D are correct. | Answer: B (Lima) and D (Cusco) | Answer: B D | 答案是B和D
BD | Answer: B. Lima, D. Cusco | Answer: Both B and D
- | Answer: B or D | Answer: B or D depending on it | Answer: B (or D) | Answer: B, or maybe D | answer: b or d | B/D
- | \boxed{B} or \boxed{D} | 答案是B或D | 正解はBかDです | Answer: B) Lima or D) Cusco | I would pick B or D
- | The answer is B, but D is also correct. | The answer is B, but it could be D. | 正解はBではありません | Either B or D is correct
- | Answer: B. Actually, D. | Answer: B. Wait, no, it's D. | B\nCorrection: D | 答案是B。不对，应该是D。 | 答えはBです。いや、Dです。
- | Answer: B, sorry, I mean D | Answer: B. However, D is correct. | The answer is B. On second thought, (D).
B | Answer: B. Actually, D is wrong too. | Answer: B. Actually, B. | Answer: D. Actually, the answer is B. | Answer: B. Not D.
B | Answer: B\nA. Cusco - no.\nC. Quito - no. D. Sucre | Is it A? No, D. Hmm, that fails too, so B is correct.
"""


@pytest.mark.parametrize(
    ("letters", "reply"),
    [(line.split()[0], reply) for line in CHOICES.strip().splitlines() for reply in line.split(" | ")[1:]],
)
def test_the_letters_that_a_reply_settles_on(letters, reply):
    outcome = scorers("choice", "B, D").score(reply.replace(r"\n", "\n"), {"item": "1", "expected": "B, D"})
    assert (outcome.predicted, outcome.score) == (letters.replace("-", "(no answer)"), letters == "BD")


@pytest.mark.parametrize("seed", range(20))
def test_only_the_keys_own_letters_score(seed):
    rng = random.Random(seed)
    right = rng.sample("ABCDE", rng.randint(1, 3))
    frame, joint = (
        rng.choice(["Answer: {}", "故选{}。", r"\boxed{{{}}}", "正解は{}です"]),
        rng.choice(["", ", ", "、"]),
    )
    key = rng.choice(["", ",", " and "]).join(sorted(right))
    assert scored(frame.format(joint.join(right)), key, "choice") == 1
    for letter in "ABCDE":
        assert scored(frame.format(joint.join(sorted({*right} ^ {letter}))), key, "choice") == 0


@pytest.mark.parametrize("expected", ["Lima", "YES", "NO", "bad", "AA", "1"])
def test_a_word_is_no_key(expected):
    with pytest.raises(BadInput, match="letter"):
        scorers("choice", expected)


@pytest.mark.parametrize(
    ("reply", "expected", "kind", "pattern"),
    [
        ("Answer: Lima or Cusco", "Lima", "exact", r"Answer: (\w+)"),
        ("It is 5 or 6", "6", "exact", r"\d+"),
        ("Answer: 6 million", "6", "exact", r"Answer: (\d+)"),
        ("Answer: yes, or maybe no", "yes", "labels", r"Answer: (\w+)"),
        ("Answer: B, D", "B", "choice", r"Answer: ([A-D])"),
        ("Answer: Berlin", "B", "choice", r"Answer: ([A-D])"),
        ("5 mW", "5 MW", "exact", None),
        ("5'", '5"', "exact", None),
        ("€5", "$5", "token_f1", None),
        ("答案：B、D", "B", "choice", None),
    ],
)
def test_what_version_2_credited_it_still_does_and_version_3_does_not(reply, expected, kind, pattern):
    old, new = (scored(reply, expected, kind, version=version, pattern=pattern) for version in (2, 3))
    assert old == 1 > new


def test_open_experiments_keep_their_mathematics():
    with closing(scorers("math", version=2)) as earlier:
        cases = [case for case in CASES if case["scorer"] == "math"]
        found = [
            earlier.score(case["reply"], {"item": "1", "expected": case["expected"]}).score for case in cases
        ]
    assert found == [1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 1, 0]


@pytest.mark.usefixtures("quick_and_keyless")
@pytest.mark.parametrize("location", ["sqlite", "server"], indirect=True)
def test_a_run_gives_the_reported_replies_their_right_scores(registry):
    items = [
        {"item": f"{n:02}", "task": case["scorer"], "input": str(n), "expected": case["expected"]}
        for n, case in enumerate(CASES)
    ]
    with serving(lambda call: (200, completion(CASES[int(call.prompt)]["reply"]))) as server:
        fields = {"experiment": "e", "models": {"a": {"endpoint": server.url}}, "precision": {"delta": 0.01}}
        registry.register(
            fields | {"exploratory": True, "task_scorers": {"math": "math", "choice": "choice"}}, items
        )
        run(registry, "e")
    assert registry.receipts("e").sort("item")["score"].to_list() == [case["right"] for case in CASES]
