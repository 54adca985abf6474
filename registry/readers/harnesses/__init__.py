"""Recognises the output of Inspect, lm-evaluation-harness and promptfoo among files of results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plans import BadInput
from registry.readers import json_files
from registry.readers.harnesses import inspect_logs, lm_eval, promptfoo
from registry.readers.harnesses.wanted import Wanted
from registry.readers.sources import JSON_SUFFIXES, grids_of, opening
from registry.readers.table import Grid

__all__ = ["Wanted", "read_path"]

_LOG_NAMES = ("samples_*.jsonl", "*.eval", "[0-9][0-9][0-9][0-9]-*T*_*.json")


def read_path(path: Path, wanted: Wanted) -> list[list[Grid]]:
    """For each file that the path stands for, its grid, or a grid for each sheet of a workbook."""
    if path.is_dir():
        logs = sorted({log for pattern in _LOG_NAMES for log in path.rglob(pattern) if log.is_file()})
        if not logs:
            raise BadInput(
                f"{path}: no Inspect logs or lm-eval samples in this folder. Name the files, "
                "or run lm-eval with --log_samples."
            )
        return [grids for log in logs for grids in read_path(log, wanted)]
    suffix = path.suffix.lower()
    if suffix == ".eval":
        with opening(path), _layout_of(path, "an Inspect log"):
            return [[inspect_logs.read_eval(path, wanted)]]
    if suffix in JSON_SUFFIXES:
        with opening(path), json_files.open_json(path) as file:
            return _read_json(path, file, wanted)
    grids = grids_of(path, wanted.headers, wanted.thinning)
    return [
        [promptfoo.read_grid(grid, wanted) if promptfoo.is_table(grid.headers) else grid for grid in grids]
    ]


def _read_json(path: Path, file: json_files.JsonFile, wanted: Wanted) -> list[list[Grid]]:
    first, values = file.first, file.values()
    if isinstance(first, dict):
        if inspect_logs.is_log(first):
            with _layout_of(path, "an Inspect log"):
                return [[inspect_logs.read_json(path.name, first, wanted)]]
        if promptfoo.is_export(first) or promptfoo.is_result(first):
            with _layout_of(path, "promptfoo output"):
                return [[promptfoo.read_json(path.name, values, wanted)]]
        if lm_eval.is_sample(first):
            with _layout_of(path, "lm-eval samples"):
                return [[lm_eval.read_samples(path, values, wanted)]]
        if lm_eval.is_summary(first):
            return [grids for samples in lm_eval.samples_beside(path) for grids in read_path(samples, wanted)]
    return [[file.grid(wanted.thinning)]]


@contextmanager
def _layout_of(path: Path, kind: str) -> Iterator[None]:
    """A field that is missing, or of another type than the tool writes, is a fault of the file."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{path.name}: looks like {kind}, but a field is missing or malformed ({error!r}). "
            "Write it again with the tool, or export a table of model, item and score."
        ) from error
