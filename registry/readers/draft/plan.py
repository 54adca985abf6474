"""Draft a first plan for its author to edit."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from plans import BadInput, Items, Plan, template, validate_plan
from plans.content import content_columns
from plans.family import MAX_EFFECT
from plans.series_draft import Purpose, as_series
from registry.readers import cells
from registry.readers.draft.infer import Inferred, infer
from registry.readers.draft.labels import with_labels
from registry.readers.draft.questions import family_of
from registry.readers.draft.served import PromptFile, served, with_prompts
from registry.readers.files.sources import Source
from registry.readers.files.write import write_table
from registry.readers.plan_files import read_items
from registry.readers.priors import with_history
from registry.readers.results import as_results
from registry.readers.scales import stated_scale

DEFAULT_EXPERIMENT = "my-experiment"
_EXAMPLE_MODELS = ("model-a", "model-b")
_EXAMPLE_ITEMS = 200
_PROMPT_MARGIN = 0.02


@dataclass(frozen=True)
class Draft:
    """A plan with its items, ready to write or to register."""

    plan: Plan
    items: Items
    notes: tuple[str, ...]
    """What was guessed or left out, for the author to check."""

    def write(
        self, path: str | os.PathLike[str], *, force: bool = False, inputs: Collection[Path] = ()
    ) -> Path:
        """Write the plan, and its item file beside it, whose path is returned.

        An item file that already holds these items is used as it is. Others are replaced only with `force`,
        and `inputs` never.
        """
        path = Path(path)
        protected = {each.resolve() for each in inputs}
        if path.is_dir() or path.resolve() in protected:
            raise BadInput(f"{path} is a folder or an input file. Name a new file for the plan with -o.")
        # CSV cannot keep a carriage return, and content is easier to edit as JSON.
        has_content = content_columns(self.items.columns)
        name = "items.jsonl" if has_content or "\r" in "".join(self.items.ids) else "items.csv"
        item_path = path.with_name(name)
        if path.stem != "plan" or item_path.resolve() in protected:
            item_path = path.with_name(f"{path.stem}-{name}")
        beside = [each for each in inputs if each.parent.resolve() == path.parent.resolve()]
        reused = next((each for each in (*beside, item_path) if self._held_by(each)), None)
        if not reused and item_path.resolve() in protected:
            raise BadInput(f"{item_path} is an input file. Give the plan another name with -o.")
        for target in (path,) if reused else (path, item_path):
            if os.path.lexists(target) and not force:
                raise BadInput(
                    f"{target} exists. Choose another name with -o, or replace it with --force.",
                    code="exists",
                )

        item_path = reused or item_path
        plan = self.plan.model_copy(update={"items": item_path.name})
        if path.suffix.lower() == ".json":
            text = json.dumps(template.fields_of(plan), indent=2, ensure_ascii=False) + "\n"
        else:
            text = template.render(plan, self.notes)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not reused:
            write_table(pl.DataFrame(dict(self.items.columns)), item_path)
        path.write_text(text, encoding="utf-8")
        return item_path

    def _held_by(self, path: Path) -> bool:
        try:
            return path.is_file() and read_items(path).columns == self.items.columns
        except BadInput:
            return False


def draft_plan(
    rows: Source | Sequence[Source] | None = None,
    items: Source | Items | None = None,
    *,
    experiment: str | None = None,
    baseline: str | None = None,
    models: Sequence[str] | None = None,
    prompts: Sequence[PromptFile] | PromptFile = (),
    endpoint: str | None = None,
    scale: tuple[float, float] | None = None,
    family: Mapping[str, Any] | None = None,
    fields: dict[str, Any] | None = None,
    series: Purpose | None = None,
) -> Draft:
    """Draft a plan from results, from items alone, or as an example to edit.

    By default it compares the models with a baseline, or measures the only one.

    Args:
        rows: Results, as `read_results` takes or returns them. They give the models, the shared items, the scales
            and the epochs.
        items: The items to keep, with their content.
        experiment: The experiment's name.
        baseline: The model to beat.
        models: The models to keep. Without results, `openai/NAME`, `anthropic/NAME` and `google/NAME` get their
            endpoint, API and price.
        prompts: Prompt files, or folders of them, to choose among. Each is a candidate on each of `models`.
        endpoint: The base URL of a Chat Completions server that has all the models.
        scale: The lowest and the highest possible score, instead of a guess.
        family: Fields of the plan's `family`, such as `question`, `threshold`, `margin` and `guardrails`.
            The question `measure` asks for each model's score instead.
        fields: Top-level fields of the plan, such as `epochs`, which replace those that are inferred.
        series: Draft a series that checks each new candidate for a `regression` or for a `gain`.

    Example:
        draft_plan("attacks.csv", family={"question": "below", "threshold": 0.1}).write("plan.yaml")
    """
    baseline = baseline and cells.tidy(baseline)
    models = models and [cells.tidy(name) for name in models]
    items = items if items is None or isinstance(items, Items) else read_items(items)
    rows, assumed = (None, []) if rows is None else as_results(rows)
    files = [prompts] if isinstance(prompts, str | os.PathLike) else prompts
    if files and (rows is not None or not models or items is None):
        raise BadInput(
            "Prompts need --items, and a model to run on in place of results, as in --models openai/NAME or "
            "--models NAME --endpoint URL."
        )
    if rows is None:
        found = _unseen(items, models, None if files else baseline)
    else:
        found = infer(rows, items, models, baseline, scale)
        found.items = with_history(found.items, rows, found.fields["models"], found.notes)
        found.items = with_labels(found.items, rows, family)
    if endpoint or (rows is None and "fixtures" not in (fields or {})):  # a harness calls providers by itself
        known = found.fields["models"] if rows is not None else {}
        found.fields["models"] = {
            name: known.get(name, {}) | served(name, endpoint, found.notes) for name in found.fields["models"]
        }
    if files:
        found.fields["models"] = with_prompts(found.fields["models"], files, found.items.columns)
        if len(found.fields["models"]) > 1 and not (baseline or series):
            family = {"question": "best"} | dict(family or {})
            if family["question"] == "best" and "margin" not in family:
                family |= {"margin": _PROMPT_MARGIN}
                found.notes.append(
                    f"A prompt within {_PROMPT_MARGIN} of the best will do. Set your own margin."
                )
    given: dict[str, Any] = {"experiment": experiment or DEFAULT_EXPERIMENT} | found.fields
    if scale and rows is None:
        given["score"] = stated_scale(scale, whole=False)
    names = list(given["models"])
    baseline = baseline or (names[0] if "family" in given else None)  # Verdicts name their baseline.
    asked = given.pop("family", {}) | dict(family or {})
    measuring = asked.get("question") == "measure" and asked.pop("question")
    if (asked or not measuring) and (
        drafted := family_of(asked, names, baseline or None, found.items, rows, found.notes)
    ):
        given["family"] = drafted
    if measuring or "family" not in given:
        given["precision"] = {}
    given |= fields or {}
    if series:
        given, notes = as_series(given, series)
        found.notes.extend(notes)
    plan = validate_plan(given, "The drafted plan")
    if rows is None and items is not None and "fixtures" not in given:
        found.notes.extend(_on_scoring(plan, items))
    if not series and (obstacle := _obstacle_to_formal(plan, found.items)) and not plan.exploratory:
        plan = plan.model_copy(update={"exploratory": True})
        found.notes.append(f"EXPLORATORY, since {obstacle}")
    return Draft(plan, found.items, (*assumed, *found.notes))


def _unseen(items: Items | None, models: Sequence[str] | None, baseline: str | None) -> Inferred:
    notes = []
    if not models:
        models = _EXAMPLE_MODELS[1:] if baseline else _EXAMPLE_MODELS
        notes.append("The model names are examples. Put in your own.")
    if items is None:
        items = Items.of({"item": [f"q{number:03}" for number in range(1, _EXAMPLE_ITEMS + 1)]})
        notes.append("The item ids are examples. Put in your own, or draft again with --items or --from.")
    return Inferred(
        {"models": list(dict.fromkeys([*([baseline] if baseline else []), *models]))}, items, notes
    )


def _on_scoring(plan: Plan, items: Items) -> list[str]:
    """Say how the replies of endpoints will be scored, or which columns the items lack for that."""
    called = [model for model in plan.models.values() if model.endpoint]
    if not called or {"scorer", "prompt", "judge", "people"} & plan.model_fields_set:
        return []
    worded = "messages" in items.columns or all(model.prompt and model.prompt.template for model in called)
    needed = ["expected"] if worded else ["input", "expected"]
    if lacking := [f"`{name}`" for name in needed if name not in items.columns]:
        return [
            f"The items have no column {' or '.join(lacking)}. A model is sent `input`, and its reply is held "
            "against `expected`. Rename your columns, or give the plan its own `prompt` and `scorer`."
        ]
    return [
        "A reply is right only if it equals `expected`. If the models answer in sentences, add `scorer: math` for "
        "a final number, or `scorer: choice` for a letter."
    ]


def _obstacle_to_formal(plan: Plan, items: Items) -> str | None:
    """Resolving also proves that the draft is within the engine's limits."""
    from optstop_engine.design import resolve

    try:
        family = resolve(plan, items).family
    except BadInput as error:
        resolve(plan.model_copy(update={"exploratory": True}), items)
        return f"a formal plan is refused: {error}"
    if family and family.min_effect >= MAX_EFFECT:
        return f"{family.max_units:,} units are too few to show any difference. Add items for a formal plan."
    return None
