"""The part of a reply that still stands, once it has taken an answer back or only supposed one."""

import re
from collections.abc import Callable

_MOST_RETRACTIONS, _REACH = 3, 400
_TURN = (
    r"(?:(?:actually|wait|no(?=[,.!])|oops|sorry|hmm+|hold on|oh|correction|on (?:second thoughts?|reflection)"
    r"|不[对對]|等等|抱歉|いや)[ ,.:!*、。\uff0c\uff01-]{1,4})"
)
_WRONG = (
    r"(?:(?:'s| is| was| seems) (?:wrong|incorrect|a mistake|not (?:right|correct|it|the answer))"
    r"|(?: isn't| can't be| cannot be) (?:right|correct))"
)
_IT = r"(?:that|this|it)(?: answer)?"
_VALUE = r"[$(*]{0,3}(?:-?\d[\d,./]{0,20}(?<![.,])|(?-i:[A-J]))[$)*]{0,3}"
_RETRACTION = re.compile(
    rf"(?:(?<=[.!?。\n])|(?<=[,;-])(?= ?(?:but |{_TURN})))[ *]{{0,4}}(?:but |however, )?"
    rf"(?P<turn>{_TURN}{{1,4}})?(?:I (?:think|see|reali[sz]e) (?:that )?)?(?:"
    r"(?P<own>I (?:was wrong|made (?:a|an) (?:mistake|error)|miscalculated|miscounted|misread|take (?:that|it) back"
    r"|retract)|(?:scratch|ignore|disregard|forget) (?:that|the above|my answer)(?: answer)?(?= ?[.,:;!-]|\s*\Z)"
    rf"|just kidding|my (?:answer|result){_WRONG}|我?[算弄搞][错錯]了|間違えました)"
    rf"|(?P<last>{_IT}{_WRONG}(?(turn)|(?=[.!]|\s*\Z))|(?(turn)(?:no[.!]?\s*\Z|I (?:don't|do not) know)|(?!)))"
    rf"|(?(turn)(?:(?P<named>{_VALUE}){_WRONG}|(?:it(?:'s| is) |it (?=isn't|can't))?(?:not|isn't|can't be) "
    rf"(?P<denied>{_VALUE})(?= ?[.,;!]|\s*\Z)"
    r"|(?P<anew>(?=the (?:correct |right |final )?answer (?:is|should be|must be)\b)))|(?!)))",
    re.IGNORECASE,
)
"""A reply takes back its `own` answer, the `last` thing said, or a value that it names, or it announces one `anew`."""
_OF_AN_EARLIER_TURN = re.compile(r"[^.\n]{0,40}\b(?:earlier|before|previous|first|initial|last time)")
_RESTORED = re.compile(
    r"(?:right|correct) after all|answer (?:still )?(?:stands|holds)|checks out", re.IGNORECASE
)
_SUPPOSED = re.compile(
    r"(?:(?:n't|\bnot) (?:think|believe|true)|\b(?:might|may) (?:think|guess)|\bI doubt"
    r"|(?<!check )(?<!see )\b(?:if|whether)|\bsuppose)"
    rf"(?: that)? (?:the (?:correct )?answer (?:is|was|were)|it(?:'s| is)) {_VALUE}(?!\w)",
    re.IGNORECASE,
)


def standing(reply: str, answer_of: Callable[[str], object]) -> str:
    """Return what follows the last retraction of the reply's answer. `answer_of` gives a text's answer, if any."""
    reply = _SUPPOSED.sub("", reply)
    for found in reversed(list(_RETRACTION.finditer(reply.replace("\u2019", "'")))[-_MOST_RETRACTIONS:]):
        before, after = reply[: found.start()].rstrip(" ,;-"), reply[found.end() :]
        if _RESTORED.search(after) or not (answer := answer_of(before)):
            continue
        if found["own"]:
            is_taken_back = not _OF_AN_EARLIER_TURN.match(after)
        elif found["last"]:
            is_taken_back = answer_of(_last_sentence(before)) == answer
        elif value := found["named"] or found["denied"]:
            is_taken_back = answer_of(value) == answer
        else:
            is_taken_back = bool(answer_of(after))
        if is_taken_back:
            return after.lstrip(" .,:;!、。")
    return reply


def _last_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])\s+|\n|(?<=。)", text[-_REACH:].rstrip(" \n,;.。$\\]-"))[-1]
