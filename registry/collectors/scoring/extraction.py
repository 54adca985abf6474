"""The parts of a reply that every scorer looks for: numbers, boxes, announced answers and hedges."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial

from registry.collectors.scoring import qualifiers
from registry.collectors.scoring.numerals import SIZE
from registry.collectors.scoring.retractions import standing

NUMBER = (
    r"(?:(?<![\w.)-])-)?"
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?"
    r"(?:[eE][-+]?\d+)?(?:[/^]-?\d+)*"
)
"""A number keeps its sign, separators, decimal point, exponent and denominator."""

_SUPERSCRIPTS = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹]+")
_JOINS_A_DIGIT = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞₀-₉])")
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{FRACTION SLASH}": "/"})

BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")

ANNOUNCED = re.compile(
    r"(?<!incorrect )(?<!wrong )(?<![a-z])(?:answers?|(?:correct|best|right) (?:option|choice)s?)[*_]*"
    r"(?:(?: (?:to|for|of) [^.:\n]{1,60}?)? (?:is|are|would be|should be|must be)\b[*_ ]*:?|[*_\" ]*[:=])"
    r"|(?<!错误)(?<!錯誤)(?<!错误的)(?<!錯誤的)(?<!不)"
    r"(?:答案|正[确確]的?[选選][项項]|正解|正答|答え|解答(?=は|: ?[A-J]$)|回答|정답)"
    r"[* ]*(?:(?:[应應][该該当當]?|就)?(?:[是为為]|[选選][择擇]?)|は[、,]?|은|[:】\]])[* ]*:?"
    r"|^答:|^####(?= *[-$\d][^a-z\n]*$)|<answer>",
    re.IGNORECASE | re.MULTILINE,
)
OR = (
    r"(?i:[\s,;.?(、。]{0,4}(?:(?:and/)?or\b|alternatively\b|(?:but |(?:al)?though )?(?:maybe|perhaps|possibly)\b"
    r"|(?:but |(?:al)?though |however,? )?(?:it |(?:the )?answer )?(?:could|might|may) (?:also |well )?be\b"
    r"|或者?是?|[还還]是|也(?:可能|[许許])是?|または|又は|もしくは|あるいは|か)"
    r"(?:[\s,]{1,3}(?:maybe|perhaps|possibly|else|even|also|it(?:'s| is| (?:could|might|may) be)"
    r"|(?:the )?answer(?: is| (?:could|might|may) be|:))){0,4}[\s,]{0,3})"
)
"""What stands between two answers that a reply does not choose between."""
SECOND_THOUGHT = (
    r"(?i:[\s,;:.!?*$)、。-]{0,6}(?:です。)?(?:(?:actually|wait|no(?=[,!])|oops|sorry|correction|rather|but|however|hmm"
    r"|on second thoughts?|I mean|I meant|make that|scratch that|I (?:choose|pick)"
    r"|不[对對]|等等|更正|抱歉|其[实實]|いや|やはり|訂正)[ ,:.!*、。-]{0,4}){1,4}"
    r"(?:(?:I think )?(?:it(?:'s| is| (?:should|must) be)|that's) |(?:[应應][该該]?)?[是为為选選] ?)?)"
)
"""What leads from an answer to another, which counts if it ends its sentence."""
SENTENCE_END = (
    r"[$)*]*(?: is (?:correct|right)| instead|です)?(?:[.!。](?!\d)|,? (?:because|since)\b| *(?:\n|\Z))"
)

_NEXT_QUESTION = re.compile(r"(\n?)\n\[?(?:Question|Q|Problem|[问問][题題]|[题題]目)(?: ?\d+)?[:\]\uff1a]")
_ITS_ANSWER = re.compile(r"^\[?(?:Answer|A|Solution|答案?|解答?)[:\]\uff1a]", re.MULTILINE)
_SIZE_AFTER = re.compile(rf"(?<=\d)(?: ?{SIZE})+")
_HEDGE_AFTER = re.compile(rf"(?![.。\n])(?<![a-z](?=[a-z])){OR}(?!so\b)[$(]?-?\w+\)?")
_HEDGE_BEFORE = re.compile(rf"\w+\)?(?![.。\n\w]){OR}\Z", re.ASCII)
_LETTERS_AFTER = re.compile(
    r"(?<=\b[A-Z])(?:[A-Za-z]+|(?:(?: ?[,、/&] ?|,? and )[A-Z]\b(?! [a-z]))+)", re.ASCII
)
_HEDGE_REACH = 80


def plain_symbols(text: str, power: str = "^{}") -> str:
    """Fold the ways in which Unicode writes one character, without turning 10² into 102."""
    text = _SUPERSCRIPTS.sub(lambda found: power.format(found[0]), _JOINS_A_DIGIT.sub(" ", text))
    return unicodedata.normalize("NFKC", text).translate(_SIGNS)


def last_match(pattern: str, reply: str, version: int, question: str = "") -> str:
    """Return the last match that stands, or its first group, with the rest of an answer that it cuts short."""
    if version < 3:
        return _last_match(pattern, reply, version, question)
    answer_of = partial(_last_match, pattern, version=version, question=question)
    return answer_of(standing(reply, answer_of))


def _last_match(pattern: str, reply: str, version: int, question: str) -> str:
    found = list(re.finditer(pattern, reply))
    if not found:
        return ""
    match = found[-1]
    start, end = match.span(min(1, match.re.groups))
    for number in re.finditer(NUMBER, reply) if version > 1 else ():
        if number.start() < start == match.start() < number.end():
            start = number.start()
        if number.start() < end == match.end() < number.end():
            end = number.end()
    if version > 2 and start < end:
        for rest in (_SIZE_AFTER, _LETTERS_AFTER, _HEDGE_AFTER) if end >= match.end() else ():
            end = more.end() if (more := rest.match(reply, end)) else end
        if start <= match.start() and (
            other := _HEDGE_BEFORE.search(reply, max(0, start - _HEDGE_REACH), start)
        ):
            start = other.start()
        elif start <= match.start() and reply[start].isdigit():
            lead = qualifiers.without_asked(reply[max(0, start - _HEDGE_REACH) : start], question)
            if words := qualifiers.BEFORE.search(lead) or qualifiers.DENIED.search(lead):
                return words[0] + reply[start:end]
    return reply[start:end]


def boxes(text: str) -> Iterator[tuple[int, int, str | None]]:
    """Yield each box's start, end and content. One that never closes has none."""
    end = 0
    while box := BOX.search(text, end):
        depth = 1
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                break
        else:
            yield box.start(), len(text), None
            return
        end = brace.end()
        yield box.start(), end, text[box.end() : brace.start()]


def own_turn(reply: str, answers: Callable[[str], object]) -> str:
    """Drop the further questions that a model makes up and answers, once it has answered its own."""
    for _, found in zip(range(3), _NEXT_QUESTION.finditer(reply), strict=False):
        before = reply[: found.start()]
        settled = ANNOUNCED.search(plain_symbols(before)) or BOX.search(before)
        if (settled or (found[1] and _ITS_ANSWER.search(reply, found.end()))) and answers(before):
            return before
    return reply
