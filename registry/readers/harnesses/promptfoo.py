"""promptfoo output. The score is the test's pass or fail, unless `--where metric=` names another."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from plans import BadInput
from registry.readers import records
from registry.readers.harnesses.wanted import Wanted, own_id
from registry.readers.schema import column_name
from registry.readers.table import Grid, listed

PASS = "success"
_ERROR_REASON = 2  # `error` is set on wrong answers too; only this failureReason means that the call failed.
_OUTPUT_HEADER = re.compile(r"\[(?P<model>.+?)\] ?(?P<prompt>.*)", re.DOTALL)
_STATUS_SCORES = {"PASS": 1, "FAIL": 0, "ERROR": None}

Outcome = tuple[int, int, dict[str, Any], dict[str, Any]]
"""Row number, the column of promptfoo's table (provider and prompt), the trial, and its scores by metric."""


def is_export(document: dict[str, Any]) -> bool:
    results = document.get("results")
    return isinstance(results, dict) and isinstance(results.get("results"), list)


def is_result(record: dict[str, Any]) -> bool:
    return {"promptIdx", "testIdx", "success"} <= record.keys()


def is_table(headers: Sequence[str]) -> bool:
    return bool(_output_columns(headers))


def read_json(name: str, values: Iterator[tuple[int, Any]], wanted: Wanted) -> Grid:
    outcomes = []
    for line, value in values:
        if is_export(value):
            run = value["results"]
            outcomes += [
                _outcome(row, each, run.get("timestamp"), wanted)
                for row, each in enumerate(run["results"], 1)
            ]
        else:
            outcomes.append(_outcome(line, value, None, wanted))
    return _grid(name, outcomes, wanted)


def _outcome(row: int, result: dict[str, Any], time: str | None, wanted: Wanted) -> Outcome:
    test, response = result.get("testCase") or {}, result.get("response") or {}
    variables = result.get("vars") or test.get("vars") or {}
    tokens = response.get("tokenUsage") or result.get("tokenUsage") or {}
    failed = result.get("failureReason") == _ERROR_REASON or bool(response.get("error"))
    ids = (own_id(variables), own_id(test.get("metadata")), result.get("repeatGroupId"), _digest(variables))
    repeat, latency = result.get("repeatIndex"), result.get("latencyMs")
    trial = wanted.fields("metadata", test.get("metadata")) | wanted.fields("vars", variables)
    trial |= {
        "model": result["provider"].get("label") or result["provider"]["id"],
        "item": records.as_text(next(each for each in ids if each is not None)),
        "epoch": None if repeat is None else repeat + 1,
        "prompt": (result.get("prompt") or {}).get("label"),
        "status": "failed" if failed else None,
        "error": (result.get("error") or response.get("error")) if failed else None,
        "cached": bool(response.get("cached")),
        "time": time,
        "seconds": None if latency is None else latency / 1000,
        "input_tokens": tokens.get("prompt"),
        "output_tokens": tokens.get("completion"),
        "cost": result.get("cost"),
    }
    scores = (result.get("namedScores") or {}) | {PASS: result["success"], "score": result.get("score")}
    return row, result.get("promptIdx", 0), trial, scores


def _output_columns(headers: Sequence[str]) -> list[int]:
    return [
        at
        for at, (header, following) in enumerate(pairwise(headers))
        if _OUTPUT_HEADER.fullmatch(header.strip()) and column_name(following) == "status"
    ]


def read_grid(grid: Grid, wanted: Wanted) -> Grid:
    """The CSV export: the test's variables, and then a block of columns for each provider and prompt."""
    starts = _output_columns(grid.headers)
    headers = [header.strip() for header in grid.headers]
    outcomes = []
    for row, *cells in zip(grid.rows, *grid.cells, strict=True):
        variables = dict(zip(headers[: starts[0]], cells, strict=False))
        item = own_id(variables) or _digest(variables)
        for start, end in pairwise([*starts, len(headers)]):
            block = dict(zip(headers[start + 1 : end], cells[start + 1 : end], strict=True))
            status = (cells[start + 1] or "").strip().upper()
            if not status:
                continue  # This provider was not run on this test.
            scores = {
                h[7:].strip(): cell for h, cell in block.items() if h.lower().startswith("metric:") and cell
            }
            scores["score"] = next((cell for h, cell in block.items() if h.lower() == "score"), None)
            scores[PASS] = _STATUS_SCORES.get(status, status)
            names = _OUTPUT_HEADER.findall(headers[start])[0]
            trial = wanted.fields("vars", variables) | dict(zip(("model", "prompt"), names, strict=True))
            trial |= {"item": item, "epoch": None, "status": "failed" if status == "ERROR" else None}
            outcomes.append((row, start, trial, scores))
    return _grid(grid.source, outcomes, wanted)


def _digest(variables: dict[str, Any]) -> str:
    """An id for a test that has none, which does not depend on the test's position."""
    texts = {name: records.as_text(value) or "" for name, value in variables.items()}
    return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:16]


def _grid(name: str, outcomes: list[Outcome], wanted: Wanted) -> Grid:
    metrics = {column_name(metric): metric for *_, scores in outcomes for metric in scores}
    metric = metrics.get(column_name(wanted.metric or PASS))
    if metric is None and outcomes:
        raise BadInput(f"{name}: no metric {wanted.metric!r}. It has {listed(metrics.values())}.")
    columns: dict[tuple[str, str], dict[int, None]] = {}
    for _, column, trial, _ in outcomes:
        columns.setdefault((trial["model"], trial["prompt"]), {})[column] = None
    repeats: Counter[tuple[int, str]] = Counter()
    rows = []
    for row, column, trial, scores in outcomes:
        # One provider listed twice without labels must not pass for repeats.
        if len(alike := sorted(columns[trial["model"], trial["prompt"]])) > 1:
            trial["model"] += f" #{alike.index(column) + 1}"
        repeats[column, trial["item"]] += 1
        trial["epoch"] = trial["epoch"] or repeats[column, trial["item"]]
        if metric in scores or trial["status"]:  # A named metric may belong to only some tests.
            rows.append((row, trial | {"metric": wanted.metric or PASS, "score": scores.get(metric or PASS)}))
    return records.grid_of_records(name, rows, "harness")
