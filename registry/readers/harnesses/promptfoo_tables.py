"""Read promptfoo's CSV export: the test's variables, and then the columns of each provider and prompt."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from registry.readers import paths
from registry.readers.harnesses.promptfoo import PASS, Outcome, grid_of, item_of
from registry.readers.options import Wanted
from registry.readers.schema import column_name
from registry.readers.table import Grid

_HEADER = re.compile(r"\[(?P<model>.+?)\] ?(?P<prompt>.*)", re.DOTALL)
_STATUS_SCORES = {"PASS": 1, "FAIL": 0, "ERROR": None}
_PACKED = re.compile(r"\[(PASS|FAIL|ERROR)\] ?(?:\((-?[\d.]+)((?:, [^:()]+: -?[\d.]+)*)\))?")
"""Until 2025 one cell held the status, the scores and the output, as in `[PASS] (1.00, tone: 0.50) text`."""


def has_status_columns(headers: Sequence[str]) -> bool:
    return bool(_before_statuses(headers))


def is_table(grid: Grid) -> bool:
    return bool(_before_statuses(grid.headers) or _packed_columns(grid))


def _before_statuses(headers: Sequence[str]) -> list[int]:
    return [
        at
        for at, (header, following) in enumerate(pairwise(headers))
        if _HEADER.fullmatch(header.strip()) and column_name(following) == "status"
    ]


def _packed_columns(grid: Grid) -> list[int]:
    if {"score", "verdict"} & set(map(column_name, grid.headers)):
        return []
    samples = (cells.head(20).drop_nulls().str.strip_chars() for cells in grid.cells)
    return [at for at, sample in enumerate(samples) if len(sample) and all(map(_PACKED.match, sample))]


def read_grid(path: Path, grid: Grid, wanted: Wanted) -> Grid:
    packed = not has_status_columns(grid.headers)
    starts = _packed_columns(grid) if packed else _before_statuses(grid.headers)
    headers = [header.strip() for header in grid.headers]
    of_the_test = [
        at for at in range(len(headers) if packed else starts[0]) if at not in starts and headers[at]
    ]
    outcomes = []
    for row, *cells in zip(grid.rows, *grid.cells, strict=True):
        variables = {headers[at]: cells[at] for at in of_the_test}
        for start, end in pairwise([*starts, len(headers)]):
            status, scores = (
                _unpacked(cells[start]) if packed else _spread(headers[start:end], cells[start:end])
            )
            if status:  # A provider that was not run on a test has none.
                trial = (
                    wanted.fields("vars", variables)
                    | item_of(variables)
                    | _provider_and_prompt(headers[start])
                )
                trial |= {"epoch": None, "status": "failed" if status == "ERROR" else None}
                scores[PASS] = _STATUS_SCORES.get(status, status)
                outcomes.append(Outcome(row, start, trial, scores, trial["content"] or ""))
    return grid_of(path, outcomes, wanted)


def _provider_and_prompt(header: str) -> dict[str, Any]:
    if isinstance(fields := paths.decoded(header), dict):
        return {
            "model": paths.find(fields, "provider"),
            "prompt": fields.get("label") or fields.get("display"),
        }
    named = _HEADER.fullmatch(header)
    return named.groupdict() if named else {"model": None, "prompt": header}


def _spread(headers: Sequence[str], cells: Sequence[str | None]) -> tuple[str, dict[str, Any]]:
    block = dict(zip(headers[1:], cells[1:], strict=True))
    scores: dict[str, Any] = {
        h[7:].strip(): cell for h, cell in block.items() if h.lower().startswith("metric:") and cell
    }
    scores["score"] = next((cell for header, cell in block.items() if header.lower() == "score"), None)
    return (cells[1] or "").strip().upper(), scores


def _unpacked(cell: str | None) -> tuple[str, dict[str, Any]]:
    if not (found := _PACKED.match((cell or "").strip())):
        return (cell or "").strip(), {}
    return found[1], dict(re.findall(r", ([^:]+): (-?[\d.]+)", found[3] or "")) | {"score": found[2]}
