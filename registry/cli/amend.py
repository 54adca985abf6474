"""The command `amend`."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Experiment,
    Json,
    Location,
    command,
    open_registry,
    progress,
    show,
)
from registry.cli.experiments import show_registered, show_status

app = typer.Typer()

_HEADER = re.compile(r'[,;\t]|^"?(item|id|item_id)"?$', re.IGNORECASE)


@app.command()
@command
def amend(
    experiment: Experiment,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="ITEM", help="Leave out an item, or those that a file lists. Repeatable."),
    ] = None,
    scorer: Annotated[
        str | None,
        typer.Option(
            metavar="YAML",
            help="A corrected scorer, such as math. The stored answers are scored again.",
        ),
    ] = None,
    add_model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Add a model, or 'NAME: {endpoint: URL}'. Repeatable."),
    ] = None,
    finish: Annotated[
        str | None, typer.Option(metavar="REASON", help="Seal it now, and leave what is open undecided.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="EXP", help="The successor's name. Default: EXP+1.")
    ] = None,
    author: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who amends it. Consent needs an author.")
    ] = None,
    exploratory: Annotated[
        bool, typer.Option("--exploratory", help="Make the successor exploratory.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PLAN", help="Only write the successor's plan, for an approver to sign."
        ),
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Drop items, correct the scorer, add a model or finish now, and run nothing again."""
    from plans import BadInput
    from plans.parse import parse_value

    if bool(drop or scorer or add_model) == (finish is not None):
        raise BadInput("Give --drop, --scorer or --add-model, or else --finish REASON alone.")
    registry = open_registry(location)
    if finish is not None:
        return show_status(registry.finish(experiment, finish), location, as_json)
    models: dict[str, Any] = {}
    for each in add_model or ():
        given = parse_value(each, "--add-model") if ": {" in each else None
        models |= given if isinstance(given, dict) else {each: {}}
    fields = {
        "scorer": scorer and parse_value(scorer, "--scorer"),
        "author": author,
        "exploratory": exploratory,
    }
    draft = registry.draft_amendment(
        experiment,
        name=name,
        drop=[item for each in drop or () for item in _dropped(each)],
        add_models=models,
        fields={k: v for k, v in fields.items() if v},
    )
    if output is not None:
        item_path = draft.write(output)
        then = f"Next, an approver runs: lookseal sign {shlex.quote(str(output))} --approve --key KEY -o consent.json"
        lines = [
            f"Wrote {output}, with its items in {item_path}. {experiment} is unchanged until it is registered.",
            then,
        ]
        return show({"plan": str(output), "items": str(item_path)}, as_json, lambda: lines)
    with progress("Calibrating") as report:
        found = registry.on_progress(report).register(draft.plan, draft.items)
    if scorer:
        from registry.collectors.rescoring import rescore

        rescore(registry, found.experiment)
        found = found.model_copy(update=dict(registry.status(found.experiment)))
    if found.looks:
        return show_status(found, location, as_json)
    return show_registered(found, location, as_json)


def _dropped(given: str) -> list[str]:
    """Return the item that is named, or those of a file: a table of items, or text with one on each line."""
    from registry.readers import read_items
    from registry.readers.files.text_files import open_text

    if not os.path.isfile(given):
        return [given]
    if (path := Path(given)).suffix.lower() in ("", ".txt", ".csv"):
        with open_text(path) as file:
            lines = [line.strip() for line in file if line.strip()]
        if not (lines and _HEADER.search(lines[0])):
            return lines
    return [f"{task}/{item}" if task else item for task, item in read_items(path).keys]
