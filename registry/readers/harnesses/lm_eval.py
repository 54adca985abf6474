"""lm-evaluation-harness samples, as `--log_samples` writes them: a line for each document and filter."""

import glob
import re
from pathlib import Path
from typing import Any

from plans import BadInput
from registry.readers import json_files, records
from registry.readers.harnesses.wanted import Wanted, own_id
from registry.readers.sources import opening
from registry.readers.table import Grid

_FILE_NAME = re.compile(r"(?:samples_)?(?P<task>.+?)(?:_(?P<stamp>\d{4}-\d\d-\d\dT[\d.-]+))?")
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter"}


def is_sample(record: dict[str, Any]) -> bool:
    return "doc_id" in record and "filtered_resps" in record


def is_summary(document: dict[str, Any]) -> bool:
    return "results" in document and "n-shot" in document


def samples_beside(summary: Path) -> list[Path]:
    stamp = glob.escape(summary.stem.removeprefix("results_"))
    if found := sorted(summary.parent.glob(f"samples_*_{stamp}.jsonl")):
        return found
    raise BadInput(
        f"{summary.name}: holds only means, and no samples_*.jsonl of that run lies beside it. "
        "Run lm-eval with --log_samples."
    )


def read_samples(path: Path, lines: records.Numbered, wanted: Wanted) -> Grid:
    named = _FILE_NAME.fullmatch(path.stem)
    task, stamp = (named["task"], named["stamp"]) if named else (path.stem, None)
    summary: dict[str, Any] = {}
    if (beside := path.with_name(f"results_{stamp}.json")).is_file():
        with opening(beside), json_files.open_json(beside) as file:
            summary = file.first
    # The folder is named after the model, with two underscores for each slash.
    model = summary.get("model_name") or path.resolve().parent.name.replace("__", "/")

    rows, ids = [], {}
    for line, sample in lines:
        document = sample.get("doc") if isinstance(sample.get("doc"), dict) else None
        ids[sample["doc_id"]] = records.as_text(own_id(document))
        trial = wanted.fields("doc", document) | {
            "model": model,
            "task": task,
            "time": summary.get("date"),
            "doc_id": sample["doc_id"],
            "filter": sample.get("filter"),
        }
        metrics = sample.get("metrics") or [
            k for k in sample if k not in _NOT_METRICS and not k.endswith("_hash")
        ]
        rows += [(line, trial | {"metric": metric, "score": sample[metric]}) for metric in metrics]
    # doc_id is only a position, so the data set's own ids are better where every document has its own.
    usable = None not in ids.values() and len(set(ids.values())) == len(ids)
    for _, row in rows:
        row["item"] = ids[row["doc_id"]] if usable else row["doc_id"]
    return records.grid_of_records(path.name, rows, "harness")
