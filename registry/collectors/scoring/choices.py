"""The letters that a reply to a multiple-choice question settles on."""

import re
from string import ascii_uppercase

from registry.collectors.scoring.extraction import (
    ANNOUNCED,
    OR,
    SECOND_THOUGHT,
    SENTENCE_END,
    boxes,
    own_turn,
    plain_symbols,
)
from registry.collectors.scoring.retractions import standing

# Unicode gives the white-on-black letters no plain form.
_PLAIN = {first + n: letter for first in (0x1F150, 0x1F170) for n, letter in enumerate(ascii_uppercase)}
_PLAIN |= {ord(mark): bracket for marks, bracket in (("「『", "("), ("」』", ")")) for mark in marks}
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\[()\[\],; ]|[*_`$\"{}]|</?answer>")
_MARKED = re.compile(r"(?:\*\*|\[\[|【|')([A-Z])(?:\*\*|\]\]|】|')")
"""Markup around a letter alone shows that it is no word of the sentence."""
_BOXED = re.compile(
    r"\s*(?i:option |choice )?(?:\(?[A-Z](?:[).:]| - | +[A-Z][a-z]{2}).*|\(?[a-j]\)?"
    r"|[A-Z](?:(?:[\s,、/&]|and|or)*[A-J])*)\s*",
    re.DOTALL,
)
_LEAD = r"(?i:(?:both |either )?(?:option|choice|letter)s? |both |either |[选選][项項] ?|選択肢 ?)?[(\[]{0,2}"
_NO_WORD = r"(?![A-Za-z\d'\u2019+^-]|\.[A-Za-z\d]| ?=|\)? ?(?:では|じゃ))"
_LETTER = re.compile(
    rf"\s*{_LEAD}(?:([A-J]{{2,10}}|[B-HJ-Z]"
    rf"|[AI](?! (?!because|since|given|based|due\b|as\b|is\b|and\b|or\b|which)[a-z])){_NO_WORD}"
    r"|([a-j])(?=[)\]]|\.? *(?:\n|$|。)|(?:, ?| or | and )[a-j]\b(?! [a-z]{3})))[)\]]?"
)
"""The words `A` and `I`, and any small letter, are a choice only where no sentence goes on from them."""
_OPTION_TEXT = r"(?:(?:(?<=\))|[.:]| -) [^\n.]{1,80}?| \([^()\n]{1,80}\))"
_NEXT_OPTION = r"(?=\(?[A-J](?:[).] | \()(?![^.\n]{0,80}\b(?:wrong|incorrect|false|not)\b))"
_OR = re.compile(rf"(?:{OR}| ?/ ?)(?:Answer: )?|{_OPTION_TEXT}{OR}{_NEXT_OPTION}")
_AND = re.compile(
    r"(?:,? ?(?:and\b|[&+和与與及と]|以及) ?| ?[,;、・] ?|\n(?=[A-J]\Z)|(?<!\)) (?=[A-Z]\b)| ?(?=\())(?:Answer: )?"
)
_AND_AFTER_TEXT = re.compile(rf"{_OPTION_TEXT}?(?:,? and |[,;] ){_NEXT_OPTION}")
_GOES_ON = re.compile(
    r" (?!(?:and|or|are (?:both |all )?(?:correct|right|true))\b)[a-z]"
    r"|[选選]?[项項]?(?:[错錯不说說中は]|[都均]?[是为]?[错錯不])"
)
_ALSO = re.compile(
    r"\b([A-J])\)? (?:is also|is(?= possible)|(?:could|might|may) also be) (?:correct|right|possible|valid)"
)
_CHANGED = re.compile(rf"(?<![A-Za-z]){SECOND_THOUGHT}(?<![A-Za-z])(?i:option )?\(?([A-HJ]){SENTENCE_END}")
_CHOSEN = re.compile(r"(?:故|[应應][该該当當]?|所以|因此|我|本[题題]),? ?[选選][择擇]?(?:的?是)?:?")
_NAMED = re.compile(
    r"(?<![A-Za-z])((?:[A-Z]\)?(?:, |,? and |,? or |[、和或とか])\(?){0,9}[A-Z])\)?"
    r"(?: (?:is|are) (?:the |both )?(?:correct|right|best)\b| ?[选選]?[项項]?是?正[确確]|が正[解し]|を選|です)"
    r"|(?:(?<!not )(?<!n't )\b(?:choose|pick|select|go with) (?:option )?"
    r"|(?<![不别])[选選][择擇]? ?)\(?([A-Z])(?![A-Za-z])"
)
_LISTED = re.compile(
    r"^ *(?i:option )?\(?([A-Z])(?:[).:、](?![A-Za-z\d])| - | *$)|\(([A-Z])\)"
    r"|(?:\bis|\bbe|'s|:| -|(?<!不)是 ?\(?)(?:(?<=[ 是(])| )([A-Z])\)?[.。]?\s*\Z",
    re.MULTILINE,
)
_RULED_OUT = re.compile(
    r"(?:(?:\bnot|n't|\bcannot|\bnever)(?: be)?|\b(?:anything but|except|other than|rules? out|eliminates?)|不是)"
    r" ?(?:option )?\(?\Z",
    re.IGNORECASE,
)
_KEY = re.compile(r"[A-Z]|[A-J]{2,10}")


def key(expected: str) -> str | None:
    """Return an item's letters in order, as from "(b)", "BD" or "B, D". None means that it is no key."""
    text = re.sub(r"\band\b|[\s,;、&()\[\]*_`\"'“”.。]", "", plain_symbols(expected).translate(_PLAIN))
    letters = "".join(sorted(set(text.upper())))
    word = not text.isupper() and text.upper() != letters
    return letters if _KEY.fullmatch(letters) and len(letters) == len(text) and not word else None


def chosen(reply: str) -> str | None:
    """Return the letters that the reply settles on, in order. One that wavers between them has no answer."""
    return _chosen(standing(own_turn(reply, _chosen), _chosen)) or None


def _chosen(reply: str) -> str:
    text = _MARKED.sub(r"(\1)", _unboxed(plain_symbols(reply).translate(_PLAIN)))
    text = _MARKUP.sub("", text.replace("<answer>", "Answer: ")).strip()
    found, end = _settled(text)
    return "" if any(letter not in found for letter in _CHANGED.findall(text, end)) else found


def _settled(text: str) -> tuple[str, int]:
    """Return the letters, and the place after which the reply may still change its mind."""
    found, end = None, 0
    for start in sorted(each.end() for pattern in (ANNOUNCED, _CHOSEN) for each in pattern.finditer(text)):
        if start >= end and (letters := _letters(text, start)):
            found, end = letters
    if found is not None:
        return "" if any(letter not in found for letter in _ALSO.findall(text, end)) else found, end
    lines = [line.rstrip(".。 ") for line in text.splitlines()] or [""]
    alone = [each[0] if (each := _letters(line, 0)) and each[1] == len(line) else None for line in lines]
    if (alone[-1], alone[0]) != (None, None) and len(alone) - alone.count(None) == 1:
        return alone[-1] or alone[0] or "", 0 if alone[-1] is None else len(text)
    for pattern in (_NAMED, _LISTED):
        starts = [each.start(each.lastindex or 0) for each in pattern.finditer(text)]
        starts = [start for start in starts if not _RULED_OUT.search(text, max(0, start - 40), start)]
        if named := {_starting_at(text, start) for start in starts}:
            return named.pop() if len(named) == 1 else "", starts[-1]
    return "", 0


def _unboxed(text: str) -> str:
    """Turn each box of letters into an announced answer, and drop those of formulas."""
    pieces, last = [], 0
    for start, end, content in boxes(text):
        plain = _MARKUP.sub("", content or "").strip()
        answer = f"({plain})" if len(plain) == 1 else plain
        pieces += [text[last:start], f"Answer: {answer}" if _BOXED.fullmatch(plain) else ""]
        last = end
    return "".join([*pieces, text[last:]])


def _starting_at(text: str, start: int) -> str:
    if re.compile(rf"\b[A-Z]\)?{OR}\(?\Z", re.ASCII).search(text, max(0, start - 40), start):
        return ""
    return found[0] if (found := _letters(text, start)) else text[start]


def _letters(text: str, start: int) -> tuple[str, int] | None:
    """Read a list of letters, and return them and its end. There are none if "or" parts them."""
    if not (letter := _LETTER.match(text, start)) or not key(letters := (letter[1] or letter[2]).upper()):
        return None
    end = letter.end()
    for _ in ascii_uppercase:
        if (joint := _OR.match(text, end)) and (other := _LETTER.match(text, joint.end())):
            if (other[1] or other[2]).upper() != letters:
                return "", other.end()
        elif (joint := _AND.match(text, end)) and (other := _LETTER.match(text, joint.end())):
            if _GOES_ON.match(text, other.end()) or (other[1] and len(other[1]) > 1):
                break
        elif joint := _AND_AFTER_TEXT.match(text, end):
            if not (other := _LETTER.match(text, joint.end())):
                break
        else:
            break
        letters, end = letters + (other[1] or other[2]).upper(), other.end()
    return "".join(sorted(set(letters))), end
