"""Plans on Inspect tasks: their drafts, and the check that a task is the registered one."""

import functools
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from plans import BadInput
from plans.document import tidy
from plans.errors import require_extra
from registry.collectors.harness import (
    DraftOptions,
    ItemRow,
    PerTask,
    check_items,
    draft_suite,
    fingerprint,
    item_row,
    scores_by_task,
)
from registry.collectors.inspect.endings import ScoreChoice
from registry.collectors.inspect.sources import own_sources
from registry.collectors.inspect.tasks import SuiteTask, load_suite
from registry.collectors.job import Job
from registry.readers.draft import Draft

if TYPE_CHECKING:
    from inspect_ai import Task
    from inspect_ai.dataset import Sample
    from inspect_ai.util import SandboxEnvironmentSpec

    from registry.collectors.inspect.tasks import Tasks

SCORE_FIXTURE = "inspect/score/{}"
"""Under this name in a plan's `fixtures` stands the score that was chosen for a task."""
_DOCKER_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile")
_TASK_FIXTURE = "inspect/task/{}"
"""Under this name stands a digest of how the task asks and scores, which the plan's own fields cannot say."""
_SOURCE_FIXTURE = "inspect/source/{}"
"""Under this name stands a digest of the code of the task's own solvers, tools and scorers."""
_TASK_FIELDS = {
    "version",
    "message_limit",
    "token_limit",
    "turn_limit",
    "time_limit",
    "working_limit",
    "cost_limit",
}
_CONNECTION_SETTINGS = {
    *("max_retries", "max_transient_retries", "max_connections", "adaptive_connections"),
    *("timeout", "attempt_timeout", "stream_idle_timeout", "batch", "cache_prompt"),
}

_PINNED = "media, files, setup, sandbox or metadata"
_MEDIA = ("image", "audio", "video", "document")
"""A piece of a message of each of these types has a field of that name, which holds its data or its address."""


def draft_inspect_plan(
    task: "Tasks",
    *,
    task_args: Mapping[str, Any] | None = None,
    scorer: PerTask = None,
    **options: Unpack[DraftOptions],
) -> Draft:
    """Draft a plan whose items are the samples of one Inspect task or of several.

    Args:
        task: A Task, a name as `inspect eval` takes it, a file that lists tasks, or a list of these.
        task_args: Arguments for the tasks that are given by name.
        scorer: The score that counts where a task has several, or a mapping from task to score.
        **options: The `experiment`, `models`, `baseline`, `scale` and `family`, as for `draft_plan`.

    Example:
        draft_inspect_plan(["sums.py", "words.py"], models=["toy/old", "toy/new"]).write("plan.yaml")
    """
    suite = load_suite(task, task_args)
    tasks, choices = {name: each.task for name, each in suite.items()}, score_choices(suite, scorer)
    fixtures = {SCORE_FIXTURE.format(name): each.name for name, each in choices.items() if each.name}
    fixtures |= {_TASK_FIXTURE.format(name): _task_digest(each) for name, each in tasks.items()}
    fixtures |= {
        _SOURCE_FIXTURE.format(name): code for name, each in tasks.items() if (code := _source_digest(each))
    }
    rows = {}
    for name, each in tasks.items():
        describer = _Describer(task_folder(each))
        rows[name] = [describer.row(item, sample) for item, sample in samples_by_item(each.dataset).items()]
    scales = {name: {"kind": "continuous", "min": 0, "max": 1} for name in tasks if _is_graded(tasks[name])}
    epochs = {each.epochs or 1 for each in tasks.values()}
    notes = []
    right_or_wrong = [name for name in tasks if name not in scales]
    if right_or_wrong and not options.get("scale"):
        notes.append(
            f"Scores of {', '.join(right_or_wrong)} are taken to be right or wrong. For partial credit or a rating, "
            f"set `{'task_scores' if len(tasks) > 1 else 'score'}`."
        )
    if len(epochs) > 1:
        notes.append(
            f"The tasks differ in their epochs. A plan has one number, so it allows each {max(epochs)}."
        )
    for name, each in tasks.items():
        if len(each.scorer or ()) > 1 and not choices[name].name:
            notes.append(
                f"{name} has several scorers. Choose one with --scorer {name}=NAME, here or in `run`."
            )
        notes += reducer_notes(name, reducer_names(each))
        if each.config.max_tokens:
            notes.append(
                f"{name} cuts replies off at {each.config.max_tokens} tokens, and such a reply gets no score. "
                "If the limit is part of the task, add `failures: {cut_off: scored}`."
            )
    return draft_suite(
        rows,
        scales,
        fields={"epochs": max(epochs), "fixtures": fixtures},
        notes=notes,
        options=options,
    )


def score_choices(
    suite: Mapping[str, SuiteTask], scorer: PerTask, fixtures: Mapping[str, str] | None = None
) -> dict[str, ScoreChoice]:
    """Return each task's choice of score, and refuse another than the one that the plan's fixtures registered."""
    registry = require_extra("inspect_ai._util.registry", "inspect")
    named, choices = scores_by_task(scorer, suite), {}
    for name, (task, listed) in suite.items():
        registered = (fixtures or {}).get(SCORE_FIXTURE.format(name))
        given = named.get(name) or listed or named.get("")
        if registered and given not in (None, registered):
            raise BadInput(
                f"The plan registered the score {registered} for {name}, not {given}. Leave it out."
            )
        scorers = [registry.registry_unqualified_name(each) for each in task.scorer or ()]
        choices[name] = ScoreChoice(registered or given, scorers, in_suite=len(suite) > 1)
    return choices


def check_task(job: Job, key: str | None, task: "Task") -> None:
    """Refuse a task whose solver, scorers or settings are not those that the plan was drafted on."""
    name = key or job.plan.dataset.name
    if job.plan.fixtures.get(_TASK_FIXTURE.format(name)) not in (None, _task_digest(task)):
        raise BadInput(
            f"The solver, scorers, sandbox, limits or settings of {name} are not what the plan registered. Check "
            "the task's arguments. If the change is meant, draft the plan again and register it under a new name.",
            code="other_code",
        )
    pinned = job.plan.fixtures.get(_SOURCE_FIXTURE.format(name))
    if pinned and pinned != _source_digest(task):
        raise BadInput(
            f"The code of a solver, tool or scorer of {name} is not what the plan registered. Restore it, or draft "
            "the plan again and register it under a new name.",
            code="other_code",
        )


def planned_samples(
    job: Job, task: str | None, samples: Iterable["Sample"], folder: Path
) -> dict[str, "Sample"]:
    """Return the samples by item, once those of the plan are known to be what it registered."""
    found, describer = samples_by_item(samples), _Describer(folder)
    check_items(job, task, lambda item: describer.row(item, found[item]) if item in found else None, _PINNED)
    return found


def item_id(sample_id: object) -> str:
    return tidy(str(sample_id)).strip()


def samples_by_item(samples: Iterable["Sample"]) -> dict[str, "Sample"]:
    """Samples with no id are numbered from 1, as Inspect does it."""
    found: dict[str, Sample] = {}
    for number, sample in enumerate(samples, 1):
        named = sample if sample.id is not None else sample.model_copy(update={"id": number})
        if found.setdefault(item_id(named.id), named) is not named:
            raise BadInput(f"Two samples of the task have the id {named.id!r}. Give each its own.")
    return found


def task_folder(task: "Task") -> Path:
    return Path(require_extra("inspect_ai._eval.task.util", "inspect").task_run_dir(task))


def reducer_names(task: "Task") -> list[str]:
    reducers = require_extra("inspect_ai.scorer._reducer.registry", "inspect")
    return reducers.reducer_log_names(task.epochs_reducer) or []


def reducer_notes(task: str, reducers: Sequence[str] | None) -> list[str]:
    """Say so if Inspect's figure for the task is not the mean over epochs, which is what a plan estimates."""
    others = ", ".join(name for name in reducers or () if name != "mean")
    if not others:
        return []
    return [
        f"{task} combines its epochs with the reducer {others}. Lookseal takes their mean, so its figure will not "
        "be the one that Inspect reports."
    ]


def _steps(task: "Task") -> list[Any]:
    return [*require_extra("inspect_ai._eval.task.run", "inspect").resolve_plan(task, None).steps]


def _source_digest(task: "Task") -> str | None:
    sources = own_sources([*_steps(task), *(task.scorer or ())])
    return fingerprint(sources) if sources else None


def _task_digest(task: "Task") -> str:
    """Digest the task's settings, with its solvers and scorers by name and arguments, as in Inspect's logs."""
    registry = require_extra("inspect_ai._util.registry", "inspect")

    def portable(value: Any) -> Any:
        if isinstance(value, str) and os.path.isfile(template := os.path.join(task_folder(task), value)):
            return _content(template)
        if registry.is_model_dict(value):  # where a grader is served makes no difference
            return value["model"]
        if isinstance(value, dict):
            return {key: portable(inner) for key, inner in value.items()}
        return [portable(inner) for inner in value] if isinstance(value, list) else value

    return fingerprint(
        [
            [portable(registry.registry_value(each)) for each in (*_steps(task), *(task.scorer or ()))],
            portable(registry.registry_value(task.model_roles)),
            task.config.model_dump(exclude_none=True, exclude=_CONNECTION_SETTINGS),
            {name: getattr(task, name) for name in _TASK_FIELDS},
            _Describer(task_folder(task)).sandbox(task.sandbox),
        ]
    )


def _is_graded(task: "Task") -> bool:
    """Return True if one of Inspect's own scorers will give the task partial credit."""
    registry = require_extra("inspect_ai._util.registry", "inspect")
    return any(
        registry.registry_info(scorer).name == "inspect_ai/f1"
        or registry.registry_params(scorer).get("partial_credit")
        for scorer in task.scorer or ()
        if registry.is_registry_object(scorer)
    )


class _Describer:
    """A maker of rows from one task's samples, which reads each file that they share only once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._content = functools.cache(_content)

    def row(self, item: str, sample: "Sample") -> ItemRow:
        given = sample.input
        attachments = {
            "messages": [] if isinstance(given, str) else self._beyond_text(given),
            "files": {name: self._content(source) for name, source in (sample.files or {}).items()},
            "setup": sample.setup and self._content(sample.setup),
            "sandbox": self.sandbox(sample.sandbox),
        }
        return item_row(
            item,
            given if isinstance(given, str) else "\n".join(f"{each.role}: {each.text}" for each in given),
            sample.target,
            sample.choices,
            {name: value for name, value in attachments.items() if value},
            sample.metadata or {},
        )

    def _beyond_text(self, messages: Sequence[Any]) -> list[Any]:
        """List what the messages hold besides their text, each with its place. Their ids are drawn at random."""
        found: list[Any] = []
        for place, message in enumerate(messages):
            for order, piece in enumerate(() if isinstance(message.content, str) else message.content):
                if piece.type != "text":
                    fields = piece.model_dump(exclude_none=True)
                    if piece.type in _MEDIA:
                        fields[piece.type] = self._content(fields[piece.type])
                    found.append([place, order, fields])
            calls = getattr(message, "tool_calls", None) or ()
            found += [[place, call.function, call.arguments] for call in calls]
        return found

    def sandbox(self, spec: "SandboxEnvironmentSpec | None") -> object:
        """Inspect looks for a configuration file beside the task first, or for Docker's usual ones."""
        if spec is None or not isinstance(spec.config, str | None):
            return spec
        files = [self._folder / name for name in _DOCKER_FILES] if spec.type == "docker" else []
        if spec.config is not None:
            named = (
                self._folder / spec.config
                if os.path.exists(self._folder / spec.config)
                else Path(spec.config)
            )
            return [spec.type, self._content(str(named)), *self._contents([named.parent / _DOCKER_FILES[-1]])]
        return [spec.type, *self._contents(files)]

    def _contents(self, files: Sequence[Path]) -> list[object]:
        return [self._content(str(file)) for file in files if os.path.isfile(file)]


def _content(source: str) -> object:
    """Return a digest of a local file, or of each file in a folder. Inline data and URLs stand for themselves."""
    path = source.removeprefix("file://")
    if os.path.isdir(path):
        inside = (
            file for file in Path(path).rglob("*") if file.is_file() and "__pycache__" not in file.parts
        )
        return {file.relative_to(path).as_posix(): _content(str(file)) for file in inside}
    if not os.path.isfile(path):
        return hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
