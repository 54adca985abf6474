"""An Inspect task in a plan's terms: its samples as items, and its scores as outcomes."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from plans import BadInput, Items
from plans.document import tidy
from plans.errors import require_extra
from registry.collectors.job import Job, Outcome
from registry.readers import draft_plan
from registry.readers.draft import Draft
from registry.readers.harnesses.inspect_logs import sample_scores
from registry.readers.schema import ITEM_LABELS

if TYPE_CHECKING:
    from inspect_ai import Task
    from inspect_ai.dataset import Sample

_CONTENT = ("input", "expected", "choices")


def load_task(task: "Task | str", task_args: Mapping[str, Any] | None = None) -> "Task":
    """A Task, or its name as `inspect eval` takes it."""
    if isinstance(task, str):
        loader = require_extra(
            "inspect_ai._eval.loader", "inspect"
        )  # Inspect has no public way to load by name
        try:
            found = loader.load_tasks([task], dict(task_args or {}))
        except Exception as error:
            raise BadInput(f"The Inspect task {task} cannot be loaded: {error!r}.") from error
        if len(found) != 1:
            names = ", ".join(each.name for each in found) or "none"
            raise BadInput(f"{task} must name one Inspect task, and has: {names}. Write it as file.py@name.")
        loaded: Task = found[0]
    else:
        loaded = task
    if loaded.sample_source is not None:
        raise BadInput(
            f"The task {loaded.name} makes its samples as it runs, and a plan needs them in advance."
        )
    if not loaded.scorer:
        raise BadInput(f"The task {loaded.name} has no scorer.")
    return loaded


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


def _content(sample: "Sample") -> dict[str, str]:
    def text(value: str | Sequence[str]) -> str:
        return value if isinstance(value, str) else json.dumps(list(value), ensure_ascii=False)

    given = sample.input
    question = given if isinstance(given, str) else "\n".join(f"{each.role}: {each.text}" for each in given)
    return {"input": question, "expected": text(sample.target), "choices": text(sample.choices or "")}


def draft_inspect_plan(
    task: "Task | str",
    *,
    task_args: Mapping[str, Any] | None = None,
    experiment: str | None = None,
    baseline: str | None = None,
    models: Sequence[str] | None = None,
) -> Draft:
    """A plan with the task's samples as its items. Metadata named cluster or slice carries over."""
    loaded = load_task(task, task_args)
    rows = [
        {
            "item": item,
            **_content(sample),
            **{name: (sample.metadata or {}).get(name) for name in ITEM_LABELS},
        }
        for item, sample in samples_by_item(loaded.dataset).items()
    ]
    items = Items.of({name: [row[name] for row in rows] for name in ("item", *_CONTENT, *ITEM_LABELS)})
    fields: dict[str, Any] = {"epochs": loaded.epochs or 1, "dataset": {"name": loaded.name}}
    notes = ["Scores are taken to be right or wrong. For partial credit or a rating, set `score`."]
    if len({*(models or ()), *filter(None, [baseline])}) > 1:
        fields["precision"] = None
        notes.append("It only compares. Add `precision: {}` to measure each model too, at more samples.")
    draft = draft_plan(
        None, items, experiment=experiment or loaded.name, baseline=baseline, models=models, fields=fields
    )
    return Draft(draft.plan, draft.items, (*draft.notes, *notes))


def planned_samples(job: Job, samples: Iterable["Sample"]) -> dict[str, "Sample"]:
    """The plan's items among the task's samples, which must still say what was registered."""
    if job.plan.score.kind == "verdict" or len(set(job.columns.get("task", ()))) > 1:
        raise BadInput(
            "An Inspect task runs under a plan of scores on one task. Register such a plan for each task."
        )
    found = samples_by_item(samples)
    for row, item in enumerate(job.columns["item"]):
        if item not in found:
            raise BadInput(
                f"The plan's item {item!r} is not among the task's samples. Check its arguments and limit."
            )
        for name, now in _content(found[item]).items():
            if name in job.columns and job.columns[name][row].split() != now.split():
                raise BadInput(
                    f"The {name} of sample {item!r} is not what the plan registered. If the task shuffles its "
                    "samples or choices, give the shuffle a seed, and register the plan again under a new name."
                )
    return {item: found[item] for item in job.columns["item"]}


def outcome_of(values: Mapping[str, Any], scorer: str | None) -> Outcome:
    """From each scorer's raw value. `scorer` is a scorer's name, a key of its value, or `scorer/key`."""
    scores = dict(sample_scores({"scores": {name: {"value": value} for name, value in values.items()}}))
    if not scores:
        return Outcome(status="abstain", note="the scorer gave no score")
    names = {"/".join(filter(None, measure)): measure for measure in scores}
    chosen = [name for name, measure in names.items() if scorer in (None, name, *measure)]
    if len(chosen) != 1:
        raise BadInput(
            f"The task's scores are {', '.join(names)}, which are never pooled. Choose one with --scorer (scorer=).",
            code="ambiguous",
        )
    value = scores[names[chosen[0]]]
    try:
        score = float({"true": 1, "false": 0}.get(str(value).lower(), math.nan if value is None else value))
        # NaN is how Inspect's graders say that they could not grade.
        return Outcome(status="abstain", note="unscored") if math.isnan(score) else Outcome(score=score)
    except (TypeError, ValueError) as error:
        raise BadInput(
            f"The score {value!r} of {chosen[0]} is no number or grade. It was not stored.", code="bad_score"
        ) from error
