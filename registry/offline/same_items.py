"""Whether results are of a plan's items, where their rows say what was asked or expected."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import product
from operator import and_
from textwrap import shorten

import polars as pl

from plans import BadInput, Items
from plans.content import plain
from plans.conversation import conversation, text_of

_QUESTIONS = ("input", "messages", "question", "problem")
KEYS = ("expected", "target", "gold", "reference", "expected_output", "ground_truth")
"""Not `answer`, which in results is the model's."""
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+|[+*/^<>]|-(?= ?\d)")
_SAMPLED, _QUOTED, _WORKED_SOLUTION = 200, 70, 6
_SPREADSHEET_ROUNDING = 1e-14


def refuse_other_items(rows: pl.DataFrame, items: Items, where: str = "The results") -> None:
    """Refuse rows whose question or expected answer contradicts that of the plan's item with the same id."""
    for theirs, ours in (*product(_QUESTIONS, repeat=2), *product(KEYS, repeat=2)):
        if theirs not in rows or ours not in items.columns:
            continue
        # A file may have both a `question` and the `input` that was made of it.
        if theirs != ours and (ours in rows or theirs in items.columns):
            continue
        for item, given, planned in _contradictions(_pairs(rows, items, theirs, ours), theirs in _QUESTIONS):
            raise BadInput(
                f"{where}: item {item!r} has {_quoted(given)} as its `{theirs}`, and the plan's item has "
                f"{_quoted(planned)}. Scores of other items cannot be compared. Give results of the plan's own "
                f"items or, if they are the same, remove the column `{theirs}` from the results. "
                "Nothing was stored.",
                code="other_items",
            )


def _contradictions(pairs: pl.DataFrame, are_questions: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the item and both texts where they disagree. Each model and each task may have its own prompt."""
    agreed: set[tuple[str, str]] = set()
    differs = pl.col("given") != pl.col("planned")
    for part in pairs.filter(differs.any().over("model", "task")).partition_by("model", "task"):
        agree = _same_question(part) if are_questions else _same_key
        for item, given, planned in part.filter(differs)["item", "given", "planned"].iter_rows():
            if (given, planned) not in agreed and not agree(given, planned):
                yield item, given, planned
            agreed.add((given, planned))


def _pairs(rows: pl.DataFrame, items: Items, theirs: str, ours: str) -> pl.DataFrame:
    """Return each item's text on both sides. A row without a task is paired only if its id tells the item."""
    listed = pl.DataFrame({"task": items.tasks, "item": items.ids, "planned": items.columns[ours]})
    given = rows.select("model", "task", "item", given=pl.col(theirs).cast(pl.String)).unique(
        maintain_order=True
    )
    joined = given.join(
        listed.with_columns(alone=pl.col("item").is_unique()), on="item", maintain_order="left"
    )
    untasked = pl.col("task").is_null() | (pl.col("task_right") == "")
    same = pl.when(untasked).then("alone").otherwise(pl.col("task") == pl.col("task_right"))
    return joined.filter(same, pl.col("given") != "", pl.col("planned") != "").select(
        "model", "item", "given", "planned", task="task_right"
    )


def _same_question(pairs: pl.DataFrame) -> Callable[[str, str], bool]:
    """Return the test for one model's task. Unless most questions are verbatim, a prompt may wrap each."""
    sample = pairs.gather_every(1 + len(pairs) // _SAMPLED)
    if 2 * sum(map(_is_verbatim, sample["given"], sample["planned"])) > len(sample):
        return _is_verbatim
    their_template, our_template = (_shared({*sample[side]}) for side in ("given", "planned"))

    def has_its_words(given: str, planned: str) -> bool:
        theirs, ours = Counter(_words(given)), Counter(_words(planned))
        return ours - our_template <= theirs or theirs - their_template <= ours

    return has_its_words


def _is_verbatim(given: str, planned: str) -> bool:
    theirs, ours = _words(given), _words(planned)
    return theirs == (ours[: len(theirs)] if _is_cut(given) else ours)


def _is_cut(text: str) -> bool:
    return text.rstrip().endswith(("...", "…"))


def _shared(texts: set[str]) -> Counter[str]:
    return reduce(and_, (Counter(_words(each)) for each in texts)) if len(texts) > 1 else Counter()


def _words(text: str) -> list[str]:
    if messages := conversation(text):
        text = " ".join(map(text_of, messages))
    words = _WORD.findall(plain(text))
    return words[:-1] if _is_cut(text) else words


def _same_key(given: str, planned: str) -> bool:
    return any(_same_answer(*pair) for pair in product(_answers(given), _answers(planned)))


def _answers(key: str) -> Iterable[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(several := json.loads(key), list):
            return [key, *map(str, several)]
    return [key]


def _same_answer(one: str, other: str) -> bool:
    """An option's letter cannot be held against its number or its text. A worked solution holds its answer."""
    if numbers := [*product(_numbers(one), _numbers(other))]:
        return any(math.isclose(*pair, rel_tol=_SPREADSHEET_ROUNDING) for pair in numbers)
    short, long = sorted((_WORD.findall(plain(each)) for each in (one, other)), key=len)
    letters = [bool(re.fullmatch(r"\W*[A-Ja-j]\W*", each)) for each in (one, other)]
    return (
        short == long or letters[0] != letters[1] or (len(long) >= _WORKED_SOLUTION and {*short} <= {*long})
    )


def _numbers(text: str) -> Iterator[float]:
    """Yield each reading of a number. Its comma may be a decimal one, and a truth value may be saved as a digit."""
    for comma in ("", "."):
        with suppress(ValueError):
            yield float({"true": "1", "false": "0"}.get(plain(text), text).replace(",", comma))


def _quoted(text: str) -> str:
    return repr(shorten(text, _QUOTED, placeholder="...") if " " in text[:_QUOTED] else text[:_QUOTED])
