"""The mathematical answer that a reply settles on. One that offers several has them all."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from registry.collectors.scoring import qualifiers
from registry.collectors.scoring.extraction import (
    ANNOUNCED,
    OR,
    SECOND_THOUGHT,
    SENTENCE_END,
    boxes,
    own_turn,
    plain_symbols,
)
from registry.collectors.scoring.notation import LATEX_POWER, is_expression
from registry.collectors.scoring.numerals import SIZE, in_digits, words_in_digits
from registry.collectors.scoring.quantities import Quantity, plain_layout, with_bases
from registry.collectors.scoring.retractions import standing
from registry.collectors.scoring.units import leading_unit, respelled

_SEARCHED_CHARACTERS = 4000
"""A final answer lies near the end, and a reply that repeats itself for pages must not take long to search."""
_NEARBY, _ADJOINING = 200, 40
_MOST_ANSWERS = 30

_DELIMITED = (
    r"\$\$(?s:(.+?))\$\$|\\\[(?s:(.+?))\\\]|\\\((.+?)\\\)"
    r"|(?<![\\\d])\$(?!\d[\d,.]* [a-z]{2})((?:\\\$|[^$\n])+)\$(?!\d)"
)
_GAP = r"\s=:<>≤≥≈\u3000-\u9fff\uac00-\ud7af"
_CHARACTER = rf"(?:[^{_GAP}]|(?<=\d):(?=\d))"
_TERM = (
    r"(?:[(\[](?:[^()\[\]\n,A-Za-z]|[a-z](?![a-z])|\\[a-z]+){1,40}(?:, [^()\[\]\n, ]{1,40})+[)\]]"
    rf"|(?=[^{_GAP}]*(?:[\dπ∞]|\\[a-z])){_CHARACTER}+"
    rf"|(?![aAI] [a-z]{{2}})[-(]?[A-Za-z](?:\([a-z]\))?\)?(?![^{_GAP}.,;]))"
)
_OPERATOR = (
    r"(?<![.,;])(?: [-+*/\xd7\xf7^x·±\u222a] | ?(?:[<>]=?|[=≤≥≈]) ?"
    r"| (?=\d+/\d|\\[a-z]|[√π]|\d{3}\b)|(?<=\\[a-z]{2}) |(?<=times) |(?<=cdot) )"
)
_EXPRESSION = re.compile(rf"{_DELIMITED}|(?<![^{_GAP}])({_TERM}(?:{_OPERATOR}{_TERM})*)")
_SUFFIX = re.compile(
    rf"(?: ?{SIZE})* ?(?:(?i:[ap]\.?m\b\.?)|(?<= )[b-z](?![\w'])"
    r"|(?<= )(?!(?:and|the|for|but|because|since|which|that|when|with|from|after|per|was|are|were|total|left"
    r"|each|not|maybe|perhaps|though|although|exactly|here|then|too|now|more|again)\b)[a-z]{3,}\b)?"
)
_BOUND = re.compile(rf" ?or (?:more|less|fewer)\b(?! than)|[多余餘]{SIZE}+|以上")
_DIRECTION = re.compile(r" (?:north|south|east|west){1,2}\b")
_EITHER = re.compile(rf"(?: [a-z]+){{0,2}}?[个個]?{OR}")
_TURN = re.compile(SECOND_THOUGHT)
_BOTH = re.compile(r" ?(?:[,;、&~]|,? ?and|to|[和与與到至と])? ?")
_CLAUSE_END = re.compile(rf"[$)\\ ]*(?:[.,;、。\n]|です|and\b|\Z|{OR})")
_SEPARATOR = re.compile(
    r"\\[{}]|[(\[{]|[)\]}]|(,? ?(?:\\text\{ ?(?:or|and) ?\}|\b(?:or|and)\b(?! a half| more| less)|或者?|和)"
    r"|[;、]|,(?!(?<=\d,)\d{3}(?!\d)))"
)
_DELIMITER = re.compile(r"(?<!\\)\$(?!\d)|\\[()\[\]]|\\q?quad|\\text\{(?=[a-z ]*\})|(?<=[a-z ])\}")
_TWO_UNITS = re.compile(r"(?<![\d.,/])(\d{1,9}) ?([^\W\d]+)(?: and |,? )?(\d{1,9}) ?([^\W\d]+)")


class _Mention(NamedTuple):
    start: int
    end: int
    text: str


def final_answers(reply: str) -> list[Quantity]:
    """Return the last box, or else what follows the last "answer is", or else the last expression."""
    return _final(standing(own_turn(reply, _final), lambda text: [each.value for each in _final(text)]))


def expected_answers(expected: str) -> list[Quantity]:
    """Read an item's answer. It may also be a worked solution that ends in a box or after `####`."""
    text = _plain(expected)
    if not (found := _boxed(text)):
        text = text.rpartition("####")[2].strip()
        if not re.search(r"\d", text) and re.fullmatch(r"[-\d./%]+", digits := words_in_digits(text)):
            text = digits
        found = _listed(
            _prose(text).replace("$", "") if re.search(r"(?<!\\)\$(?!\d)", text) else _prose(text)
        )
    return found


def _plain(text: str) -> str:
    text = re.sub("(?<=[\\dA-F)])[₀-₉]+", r"_{\g<0>}", text)
    return plain_symbols(text, LATEX_POWER)


def _prose(text: str) -> str:
    return _TWO_UNITS.sub(_in_one_unit, with_bases(in_digits(respelled(text))))


def _in_one_unit(found: re.Match[str]) -> str:
    """Add up "3 hours 20 minutes"."""
    (large, end), (small, _) = leading_unit(found[2]), leading_unit(found[4])
    if not (large and small and end == len(found[2]) > 1 and large.dimensions == small.dimensions):
        return found[0]
    part = int(found[3]) * small.factor / large.factor
    return f"{Fraction(found[1]) + part} {found[2]}" if part < 1 and small.factor < large.factor else found[0]


def _final(reply: str) -> list[Quantity]:
    text = _plain(reply)
    if boxed := _boxed(text):
        return boxed
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])|`", "", text[-_SEARCHED_CHARACTERS:])
    text = _prose(re.sub(r"(?<!\d)~ ?(?=[-$\d])", "≈ ", text.replace("</answer>", "\n")).strip())
    for announced in reversed(list(ANNOUNCED.finditer(text))[-_MOST_ANSWERS:]):
        start = len(text) - len(text[announced.end() :].lstrip())
        rest = text[start:]
        line = rest if rest.startswith(("$$", "\\[")) else rest.partition("\n")[0]
        if re.match(r"-?\d|[百千]分之\d", spelled := words_in_digits(line)) and not re.match(
            r"one (?!h|t)|一[个種种定]", line
        ):
            text, line = text[:start] + spelled + rest[len(line) :], spelled
        if _is_formula(line):
            return _with_rivals(text, _Mention(start, start + len(line.rstrip(". ")), _undelimited(line)))
        if found := list(_mentions(text, start, start + len(line))):
            # In "3 apples + 4 apples = 7 apples" the answer is the result.
            while found[1:] and (
                re.fullmatch(r" ?[-+*/x=\xd7] ?", text[found[0].end : found[1].start])
                or "-digit" in found[0].text
            ):
                del found[0]
            return _with_rivals(text, found[0])
        if qualifiers.DENIED.search(re.split(r"[-$\d]", line)[0]):
            return []
    if _is_formula(text):
        return _listed(_undelimited(text))
    if len(text) < _NEARBY and re.fullmatch(r"[-\d./%]+[.。]?", spelled := words_in_digits(text)):
        text = spelled
    found = list(_mentions(text, 0, len(text)))
    with_digits = [each for each in found if re.search(r"\d|\\[a-z]", each.text)]
    return _with_rivals(text, (with_digits or found)[-1]) if found else []


def _is_formula(text: str) -> bool:
    return is_expression(text) and not re.search(r"^[^{]*\}|\d[.,;] +[A-Za-z(]\w|\d \(", text)


def _undelimited(text: str) -> str:
    return re.sub(r"(?<!\\)\$", "", text) if re.search(r"(?<!\\)\$(?!\.?\d)", text) else text


def _boxed(text: str) -> list[Quantity]:
    """Return the last box's answers, with those of the boxes that are listed with it."""
    found = list(boxes(text))[-_MOST_ANSWERS:]
    if not found or not 0 < len((found[-1][2] or "").strip()) <= _SEARCHED_CHARACTERS:
        return []
    start, end, content = found.pop()
    contents = [str(content)]
    while found:
        gap = re.sub(r"\s+", " ", _DELIMITER.sub("", text[found[-1][1] : start]))
        if not (_BOTH.fullmatch(gap) or _EITHER.fullmatch(re.sub(r"\b[a-z] ?= ?$", "", gap))):
            break
        start, _, content = found.pop()
        contents.insert(0, str(content)[:_SEARCHED_CHARACTERS])
    after = _prose(_DELIMITER.sub("", plain_layout(text[end : end + _NEARBY].partition("\n")[0])))
    suffix = bound.end() if (bound := _BOUND.match(after)) else _suffix_end(after, 0)
    contents[-1] += "" if re.fullmatch(r" ?[a-z]", after[:suffix]) else after[:suffix]
    # Before a box, ", or" leads from the working to the answer. A bare "5 or" is a second answer.
    before = _DELIMITER.sub("", text[max(0, start - _NEARBY) : start]).replace("$", "")
    if qualifiers.NEGATED.search(before):
        return [Quantity(f"\\ne {contents[0]}")]
    if bound := qualifiers.BEFORE.search(before, max(0, len(before) - _ADJOINING)):
        contents[0] = bound[0] + contents[0]
    if other := re.search(r"(?<!\S)(-?[\d./]+) or (?:maybe |perhaps |possibly )?\Z", before):
        contents.insert(0, other[1])
    # A list that is boxed twice is said twice, and has no more members for that.
    lists = [_listed(_prose(content)) for content in contents]
    answers = [each for at, own in enumerate(lists) if len(own) < 2 or own not in lists[:at] for each in own]
    later = _prose(_DELIMITER.sub("", plain_layout(text[end : end + _NEARBY].replace("\n", ". "))))
    rivals = _with_rivals(after, _Mention(0, suffix, ""), listing=False)
    return [*answers, *(rivals or _second_thought(later, _suffix_end(later, 0)))]


def _mentions(text: str, start: int, end: int) -> Iterator[_Mention]:
    """Yield each expression with its unit and its qualifier, but none that the text denies."""
    part, at = text[start:end], 0
    while found := _EXPRESSION.search(part, at):
        expression, at = "".join(group or "" for group in found.groups()), found.end()
        if found[5]:
            if not re.search(r"[\dπ∞]|\\[a-z]", expression):
                continue
            at -= len(expression) - len(expression := expression.rstrip(".,;?"))
            if re.search(
                "[A-Za-z]{2}", re.sub(r"\\[a-z]+|sqrt|sin|cos|tan|log", "", expression.rpartition("=")[0])
            ):
                expression = expression.rpartition("=")[2]  # a sum in units, as in 60km/h * 2h = 120
            if len(re.findall(r"[()\[\]]", expression)) == 1:  # a bracket of the sentence
                expression = expression.strip("()")
            expression = expression if "{" in expression else expression.rstrip("}")  # that of a JSON object
            expression = re.sub(r"(?<=\d)/(?=[a-z]{3})", " per ", expression)
        suffix, at = part[at : _suffix_end(part, at)], _suffix_end(part, at)
        near = max(0, found.start() - _ADJOINING), found.start()
        bound, closing = qualifiers.BEFORE.search(part, *near), qualifiers.qualifier_after(part, at)
        operand = "=" not in expression and qualifiers.OPERAND.search(part, *near)
        if bound or not (
            operand or qualifiers.DENIED.search(part, *near) or qualifiers.REJECTED.match(part, at)
        ):
            whole = f"{bound[0] if bound else ''}{expression}{suffix}{closing}"
            yield _Mention(start + found.start(), start + at, whole)


def _suffix_end(text: str, at: int) -> int:
    """Return where the words of size, the unit or the noun that follow a number end."""
    sizes = re.compile(rf"(?: ?{SIZE})* ?").match(text, at)
    assert sizes is not None
    if length := leading_unit(text[sizes.end() : sizes.end() + _NEARBY])[1]:
        end = sizes.end() + length
        return direction.end() if (direction := _DIRECTION.match(text, end)) else end
    suffix = _SUFFIX.match(text, at)
    assert suffix is not None
    return at + len(suffix[0].rstrip())


def _with_rivals(text: str, answer: _Mention, listing: bool = True) -> list[Quantity]:
    """Return an answer with those that "or" ties to it and, with `listing`, those that are listed beside it."""

    def tied(first: _Mention, second: _Mention) -> bool:
        gap = text[first.end : second.start]
        # "12 quarters, or 3 dollars" and "$5 and 3 coins" count different things.
        one, other = (_listed(each.text) for each in (first, second))
        counted = {each.nouns or (each.unit and each.unit.dimensions) for each in (*one[-1:], *other[:1])}
        if len(counted - {None}) > 1:
            return False
        if _EITHER.fullmatch(gap) or _EITHER.fullmatch(gap + " "):
            return True
        bare = first.text[-1:].isdigit() or text[first.end - 1 : first.end] in "$)"
        ranged = text[: first.start].endswith("between ") or gap == " to "
        ends = ranged or _CLAUSE_END.match(text, second.end)
        # "From 5 to 6" and "2x = 10 and x = 5" lead to their last number.
        led = text[: first.start].endswith("from ") or re.match(r"[^=]{3,}=", first.text)
        return bool(listing and bare and gap.strip() and _BOTH.fullmatch(gap) and ends and not led)

    chain = [answer]
    for each in reversed(list(_mentions(text, max(0, answer.start - _NEARBY), answer.start))):
        if not tied(each, chain[0]):
            break
        chain.insert(0, each)
    for each in _mentions(text, answer.end, answer.end + _NEARBY):
        if not tied(chain[-1], each):
            break
        chain.append(each)
    listed = [quantity for each in chain for quantity in _listed(each.text)]
    return [*listed, *(_second_thought(text, chain[-1].end) if listing else ())]


def _second_thought(text: str, end: int) -> list[Quantity]:
    """Return the answer that the reply turns to straight after the one that ends here."""
    other = next(_mentions(text, end, end + _NEARBY), None)
    if other and _TURN.fullmatch(text, end, other.start) and re.match(SENTENCE_END, text[other.end :]):
        return _listed(other.text.rpartition("=")[2])
    return []


def _listed(latex: str) -> list[Quantity]:
    """Split at each comma, "and" and "or" that no bracket holds."""
    latex = plain_layout(latex).strip().lstrip("≈= ")
    if whole := re.fullmatch(r"\\text[a-z]*\{([^{}]*\d[^{}]*)\}", latex):
        latex = whole[1]
    parts, start, depth = [], 0, 0
    for mark in _SEPARATOR.finditer(latex):
        if not mark[1]:
            depth += 1 if mark[0][-1] in "([{" else -1
        elif depth == 0:
            parts.append(latex[start : mark.start()])
            start = mark.end()
    parts.append(latex[start:])
    parts = parts if len(parts) <= _MOST_ANSWERS else [latex]
    return [found for part in parts if (found := Quantity.read(part)).value]
