"""Write a plan as commented YAML, for its author to review and edit."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from plans.plan import Plan

_COMMENTS = {
    "experiment": "The name that commands use",
    "items": "Beside this file. Column item; optional task, cluster, slice, prior_score",
    "epochs": "The most times that a model is tried on one item",
    "shuffle_epochs": "Takes repeats in a random order. false: to import epoch by epoch",
    "exploratory": "true: always registers, never formal",
    "score": "binary, verdict, or ordinal or continuous with min and max",
    "task_scores": "Tasks on another scale",
    "series": "per_run: each run has alpha. online_fdr: at most that share of passes is false",
    "judge": "Results from another judge do not count",
    "precision": "Stop each group once its score is known well enough",
    "precision.group_by": "Add slice for a figure per slice",
    "precision.estimand": "benchmark (these items), full_run, or population (items like these)",
    "precision.delta": "The interval's full width, on the score scaled to 0..1",
    "precision.credibility": "The posterior probability inside the interval",
    "family": "The decision that the experiment is for",
    "family.baseline": "The model to beat",
    "family.alpha": "The chance of any false claim; one-sided",
    "family.power": "The chance of showing a true effect that matters",
    "family.question": "What the experiment tries to show",
    "family.threshold": "The limit, in the score's own units",
    "family.margin": "A difference too small to matter, on the score scaled to 0..1",
    "family.tasks": "The tasks of the main question",
    "family.guardrails": "A candidate passes only if each of these is shown too",
    "family.estimand": "population (items like these), benchmark (these items) or full_run",
    "family.min_effect": "The smallest effect that matters",
    "family.epochs": "Epochs averaged into a unit",
    "family.display": "Which display orders count: registered, both, recorded, or none if there is no order",
}
_SUGGESTIONS = {
    "family": (
        ("min_effect: 0.05", "The smallest effect that matters. Left out: any effect"),
        ("max_units: 800", "Left out: as many units as the power needs"),
        ("looks: [200, 400, 800]", "The units at each look, or a count of looks"),
    )
}
_ALWAYS_SHOWN = {
    "precision": ("group_by", "estimand", "delta", "credibility"),
    "family": ("estimand", "alpha", "power"),
}
_FIRST = ("schema", "experiment", "items", "models", "epochs", "shuffle_epochs", "exploratory", "score")
_BLOCKS = ("models", "task_scores", "precision", "family")
_COMMENT_COLUMN = 30


def fields_of(plan: Plan) -> dict[str, Any]:
    """Return the fields that the author set, and the defaults that most deserve a look."""
    every, given = plan.model_dump(mode="json"), plan.model_dump(mode="json", exclude_unset=True)
    fields = {name: every[name] for name in _FIRST if name != "shuffle_epochs" or plan.epochs > 1} | given
    fields["models"] = given["models"] if any(given["models"].values()) else list(plan.models)
    fields["score"] = _score(every["score"])
    if plan.signoff and not plan.signoff.quorum:
        fields["signoff"] = "none"
    if plan.task_scores:
        fields["task_scores"] = {task: _score(score) for task, score in every["task_scores"].items()}
    for section in ("precision", "family"):
        if fields.pop(section, None) is not None:
            fields[section] = {
                name: value
                for name, value in every[section].items()
                if name in (*given[section], *_ALWAYS_SHOWN[section])
            } | given[section]
    return fields


def _score(score: dict[str, Any]) -> dict[str, Any]:
    if score["kind"] == "verdict":
        return {"kind": "verdict"}
    return {name: v for name, v in score.items() if score["kind"] != "binary" or name not in ("min", "max")}


def render(plan: Plan, notes: Sequence[str] = ()) -> str:
    """Return YAML that parses back to `plan`, under comments that hold `notes`."""
    opening = [
        "A Lookseal plan. Review it with `lookseal plan check`, and run it with `lookseal decide`.",
        *notes,
    ]
    comments = ["# " + "".join(c if c.isprintable() else " " for c in note) for note in opening]
    return "\n".join([*comments, *_lines(fields_of(plan))]) + "\n"


def _lines(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if name in _BLOCKS and isinstance(value, dict) and value:
            yield from ("", _commented(f"{name}:", _COMMENTS.get(name)))
            for key, inner in value.items():
                listed = inner if (name, key) == ("family", "guardrails") else ()
                line = f"  {_flow(key)}:" if listed else f"  {_flow(key)}: {_flow(inner)}"
                yield _commented(line, _COMMENTS.get(f"{name}.{key}"))
                yield from (f"    - {_flow(each)}" for each in listed)
            for suggestion, comment in _SUGGESTIONS.get(name, ()):
                # Under a margin, power is planned for equal models.
                if suggestion.partition(":")[0] not in (*value, "min_effect" if "margin" in value else ""):
                    yield _commented(f"  # {suggestion}", comment)
        else:
            yield _commented(f"{name}: {_flow(value)}", _COMMENTS.get(name))


def _commented(line: str, comment: str | None) -> str:
    return f"{line:{_COMMENT_COLUMN - 2}}  # {comment}" if comment else line


def _flow(value: Any) -> str:
    """Return one line of YAML. A name is quoted unless every YAML reader would take it for the same text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        if re.fullmatch(r"[A-Za-z][\w./@+-]*", value, re.ASCII) and yaml.safe_load(value) == value:
            return value
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")
    return "null" if value is None else repr(value).lower().removesuffix(".0")
