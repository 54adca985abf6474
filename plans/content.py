"""Which item columns are content, and when two items have the same."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from plans.document import tidy

Columns = Mapping[str, Sequence[str]]

DESCRIPTIVE = ("item", "task", "cluster", "slice", "split", "date", "prior_score", "same_as")
"""These columns name and sort the items. Every other column is content, such as a question or its answer."""
WORDING = ("input", "question", "prompt", "text", "content", "problem", "query", "instruction")
"""These content columns hold what a model is asked, however short it is."""
_LEAST_MEAN_LENGTH = 8
_FEW, _NEARLY_ALL = 0.1, 0.9
_PROSE_WORDS = 6
_IDENTIFIER = re.compile(r"(.*[ _.-])?(id|idx|index|uid|uuid|number|row)", re.IGNORECASE)


def plain(text: str) -> str:
    """Return the text without differences of case, spacing or how accents are encoded."""
    return " ".join(tidy(text).casefold().split())


def is_identifier(name: str) -> bool:
    """Return whether a column of this name holds ids, which differ even between copies of one item."""
    return bool(_IDENTIFIER.fullmatch(name))


def content_columns(columns: Columns) -> list[str]:
    return [name for name in columns if name not in DESCRIPTIVE]


def telling_columns(columns: Columns) -> list[str]:
    """Return the content columns that tell items apart, which a difficulty or a short answer does not."""
    return [name for name in content_columns(columns) if _is_telling(name, columns[name])]


def same_content(columns: Columns) -> list[list[int]] | None:
    """Return each set of rows that differ only in case, spacing and ids, or None if no column tells items apart."""
    compared = [name for name in content_columns(columns) if not is_identifier(name)]
    telling = [columns[name] for name in telling_columns(columns) if name in compared]
    if not telling:
        return None
    # Hashes first, so that a large benchmark's text is not held twice.
    by_hash = defaultdict(list)
    for row, cells in enumerate(zip(*(columns[name] for name in compared), strict=True)):
        if any(column[row] for column in telling):
            by_hash[hash(tuple(map(plain, cells)))].append(row)
    alike = defaultdict(list)
    for row in (row for rows in by_hash.values() if len(rows) > 1 for row in rows):
        alike[tuple(plain(columns[name][row]) for name in compared)].append(row)
    return [rows for rows in alike.values() if len(rows) > 1]


def _is_telling(name: str, cells: Sequence[str]) -> bool:
    """Wording and prose tell items apart unless they are a few templates. Other text must nearly all differ."""
    distinct = len(set(cells) - {""})
    if name in WORDING:
        return distinct > min(1 / _FEW, _FEW * len(cells))
    if sum(map(len, cells)) <= _LEAST_MEAN_LENGTH * len(cells):
        return False
    prose = sum(cell.count(" ") + 1 for cell in cells) >= _PROSE_WORDS * len(cells)
    return distinct > (_FEW if prose else _NEARLY_ALL) * len(cells)
