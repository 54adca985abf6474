"""Words beside a number that make it a bound, a near miss or a denial, unless the question asks for just that."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from plans.content import is_wording
from registry.collectors.scoring.numerals import words_in_digits


class _Qualifier(NamedTuple):
    before: str
    after: str
    asked: str
    """A question with these words is answered by the bound itself: "at least 6" is the fewest that will do."""
    mark: str
    """The value is left as an unfinished sum, which equals no number."""


_STATED = r"(?:\A|(?<=\bis )|(?<=\bbe )|(?<=: ))"
""""Adds up to 6" and "has a maximum of 6" are exact, so such words count only where a value is stated."""
_CLAUSE_END = r"(?=[.;!]| *\n| *\Z)"
_QUALIFIERS = (
    _Qualifier(
        rf"\bat (?:the very )?least|\bnot? (?:less|fewer) than|{_STATED}a minimum of"
        "|至少有?|最少|不[少低小][于於]|少なくとも",
        rf" (?:or|and) (?:more|greater|higher|above|over|up){_CLAUSE_END}| at (?:the very )?least{_CLAUSE_END}",
        r"\b(?:least|minim|fewest|smallest|lowest|shortest|earliest|need|requir|must)|至少|最[少小低]|需要|少なくとも",
        "+",
    ),
    _Qualifier(
        rf"\bat (?:the very )?most|\bnot? (?:more|greater) than|{_STATED}(?:a maximum of|up to)"
        "|至多|最多有?|不超[过過]|多くとも",
        rf" (?:or|and) (?:less|fewer|lower|below|under){_CLAUSE_END}| at (?:the very )?most{_CLAUSE_END}",
        r"\b(?:most|maxim|greatest|largest|highest|longest|latest|can\b|could)|至多|最[多大高]",
        "-",
    ),
    _Qualifier(
        r"\b(?:almost(?! exactly)|nearly|close to|just (?:shy|short) of|not quite)|[将將接]近",
        rf"-?(?:ish|odd){_CLAUSE_END}",
        r"\b(?:round|nearest|estimat|approximat|about how|closest)|大[约約]|四[舍捨]五入",
        "+-",
    ),
)
_OPENING = r" ?(?:\\?\$|\\\()? ?"
BEFORE = re.compile(rf"(?:{'|'.join(each.before for each in _QUALIFIERS)}){_OPENING}\Z", re.IGNORECASE)
"""A qualifier that ends where a number starts."""
_NOT = r"(?:\bnot|n't|\bcannot|\bnever)(?: (?:be|exactly|just|equals?|to))*|\banything but|不是|不等[于於]"
NEGATED = re.compile(rf"(?:{_NOT}){_OPENING}\Z", re.IGNORECASE)
DENIED = re.compile(
    rf"(?:{_NOT}|\b(?:neither|nor|except)"
    r"|\b(?:more|less|fewer|greater|larger|smaller|bigger|higher|lower|other|rather) than(?: or equal to)?"
    rf"|(?:{_STATED}|\b(?:just|slightly|little|bit|well) )(?:over|under|above|below)|\bexceeds|\bupwards of"
    rf"|\w (?:[<>]=?|[≤≥≠]|!=)|[大小][于於]|超[过過]|不到){_OPENING}\Z",
    re.IGNORECASE,
)
"""Words after which a number is not the answer."""
REJECTED = re.compile(
    r" (?:is|was|would be) (?:wrong|incorrect|impossible|not (?:the answer|correct|right|possible))\b"
    r"| isn't (?:the answer|correct|right)\b|では(?:ない|ありません)|是?不[对對]|是[错錯]"
)
"""Words before which it is not."""
OPERAND = re.compile(
    r"\b(?:(?:half|third|quarter|cube root|logarithm|reciprocal|inverse|multiple) of|twice|double|triple) \Z",
    re.IGNORECASE,
)
"""Words after which a number alone is only what the answer is worked out from."""

_REQUIREMENT = re.compile(
    r"\b((?:need|require)[sd]?\b[^.\n]{0,40}? )at least |\b(can (?!be\b)[^.\n]{1,40}? )at most ",
    re.IGNORECASE,
)
_BASES = {"binary": 2, "二进制": 2, "二進": 2, "octal": 8, "八进制": 8, "hex": 16, "十六进制": 16}


def question_of(columns: Mapping[str, str]) -> str:
    return " ".join(text for name, text in columns.items() if name == "messages" or is_wording(name))


def without_asked(text: str, question: str) -> str:
    """Drop the qualifiers that only repeat what was asked for, or that state a need."""
    for each in _QUALIFIERS:
        pattern = re.compile(rf"(?:{each.before}) ?|{each.after}", re.IGNORECASE)
        if pattern.search(text) and re.search(each.asked, question, re.IGNORECASE):
            text = pattern.sub("", text)
    return _REQUIREMENT.sub(r"\1\2", text)


def unqualified(text: str) -> tuple[str, str]:
    """Return a quantity without the qualifier that leads or ends it, and that one's mark."""
    for each in _QUALIFIERS:
        if found := re.search(rf"\A(?:{each.before}) ?|(?:{each.after})\Z", text, re.IGNORECASE):
            return text[: found.start()] + text[found.end() :], each.mark
    return text, ""


def qualifier_after(text: str, at: int) -> str:
    found = (re.compile(each.after, re.IGNORECASE).match(text, at) for each in _QUALIFIERS)
    return next((each[0] for each in found if each), "")


def bases_asked(question: str) -> set[int]:
    """Return the bases that a question names. Its key may then give the digits alone."""
    numbers = re.findall(r"\bbase[ -]?\$?(\d\d?|[a-z]+)\b", question, re.IGNORECASE)
    named = {base for name, base in _BASES.items() if re.search(rf"{name}(?!ag)", question, re.IGNORECASE)}
    return named | {int(digits) for digits in map(words_in_digits, set(numbers)) if digits.isdecimal()}
