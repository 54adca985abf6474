"""Inspect logs, read without importing Inspect. Scores are taken from the sample summaries alone."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from plans import BadInput
from registry.readers import json_files, records
from registry.readers.harnesses.wanted import Wanted
from registry.readers.table import Grid

Sample = dict[str, Any]

_GRADES = {"C": 1, "I": 0, "P": 0.5, "N": 0}
_WORDS = {"yes": 1, "no": 0}


def is_log(document: dict[str, Any]) -> bool:
    return "version" in document and isinstance(document.get("eval"), dict)


def read_json(name: str, log: dict[str, Any], wanted: Wanted) -> Grid:
    return _grid(name, log["eval"], log.get("samples") or [], wanted, lambda sample: sample)


def read_eval(path: Path, wanted: Wanted) -> Grid:
    from registry.readers.archive import open_archive

    with open_archive(path, "Inspect log") as archive:

        def member(name: str) -> Any:
            return json_files.json_document(archive.read(name).decode(), f"{path.name}, {name}")

        def in_full(sample: Sample) -> Any:
            name = f"samples/{sample['id']}_epoch_{sample['epoch']}.json"
            return member(name) if name in archive.names else sample

        # A run that was killed leaves only its journal.
        header = member("header.json" if "header.json" in archive.names else "_journal/start.json")
        journal = [name for name in archive.names if name.startswith("_journal/summaries/")]
        parts = ["summaries.json"] if "summaries.json" in archive.names else journal
        archive.check_size(*parts)
        samples = [sample for part in parts for sample in member(part)]
        return _grid(path.name, header["eval"], samples, wanted, in_full)


def _grid(
    name: str, run: dict[str, Any], samples: list[Sample], wanted: Wanted, in_full: Callable[[Sample], Sample]
) -> Grid:
    if not samples:
        raise BadInput(f"{name}: the log holds no samples. Run Inspect without --no-log-samples.")
    scores = [dict(sample_scores(sample)) for sample in samples]
    measures = list(dict.fromkeys(measure for each in scores for measure in each))
    if not measures and not all(sample.get("error") for sample in samples):
        raise BadInput(f"{name}: no sample has a score. Score the log first: inspect score {name}")
    measures = measures or [(scorer["name"], None) for scorer in run.get("scorers") or ()] or [(None, None)]

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for row, (sample, scored) in enumerate(zip(samples, scores, strict=True), 1):
            if sample.get("completed") is False and not scored and not sample.get("error"):
                continue  # Still running when the log was written: no outcome yet.
            trial = wanted.fields("metadata", sample.get("metadata")) | _trial(run, sample)
            # Summaries do not mark cache hits, but a hit uses no tokens.
            trial["cached"] = run["model"] not in (sample.get("model_usage") or {}) and _from_cache(
                in_full(sample), run["model"]
            )
            for scorer, metric in measures:
                yield row, trial | {"scorer": scorer, "metric": metric, "score": scored.get((scorer, metric))}

    return records.grid_of_records(name, rows(), "harness")


def sample_scores(sample: Sample) -> Iterator[tuple[tuple[str | None, str | None], Any]]:
    """Values by (scorer, metric). Text that Inspect would silently count as 0 is left to be refused."""
    for scorer, score in (sample.get("scores") or {}).items():
        values = score["value"] if isinstance(score["value"], dict) else {None: score["value"]}
        for metric, value in values.items():
            if isinstance(value, str):
                value = _GRADES.get(value, _WORDS.get(value.lower(), value))
            yield (scorer, metric), value


def _trial(run: dict[str, Any], sample: Sample) -> dict[str, Any]:
    error, limit = sample.get("error"), sample.get("limit")
    usage = (sample.get("model_usage") or {}).values()

    def total(key: str) -> Any:
        amounts = [each[key] for each in usage if each.get(key) is not None]
        return sum(amounts) if amounts else None

    return {
        "model": run["model"],
        "task": run["task"],
        "item": sample["id"],
        "epoch": sample["epoch"],
        "status": "failed" if error else None,
        "error": error.get("message") if isinstance(error, dict) else error,
        "note": limit and f"{limit['type'] if isinstance(limit, dict) else limit} limit",
        "time": sample.get("started_at") or run.get("created"),
        "seconds": sample.get("total_time"),
        "input_tokens": total("input_tokens"),
        "output_tokens": total("output_tokens"),
        "cost": total("total_cost"),
    }


def _from_cache(sample: Sample, model: str) -> bool:
    calls = [e for e in sample.get("events") or () if e.get("event") == "model" and e.get("model") == model]
    return bool(calls) and all(call.get("cache") == "read" for call in calls)
