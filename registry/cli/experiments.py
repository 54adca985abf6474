"""The commands `register`, `look`, `status`, `list`, `log` and `abandon`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Experiment,
    Json,
    Location,
    PlanFile,
    command,
    open_registry,
    progress,
    show,
    status_lines,
    suggest,
    table,
)
from registry.cli.history import write_history

if TYPE_CHECKING:
    from registry.ledger.status import ExperimentStatus
    from registry.protocol.registration import Registered

app = typer.Typer()


def show_status(current: "ExperimentStatus", location: str, as_json: bool) -> None:
    show(current, as_json, lambda: status_lines(current, location))


@app.command()
@command
def register(
    plan: PlanFile,
    approval: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An approver's consent to try a question again.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Calibrate a plan, hash it and draw its order."""
    with progress("Calibrating") as report:
        registry = open_registry(location).on_progress(report)
        found = registry.register(plan, approval=approval)
    show_registered(found, location, as_json)


def show_registered(found: "Registered", location: str, as_json: bool) -> None:
    from registry.report.status import registration_page

    page = registration_page(found, partial(suggest, location), created=found.created)
    show(found, as_json, page.lines)


@app.command()
@command
def look(experiment: Experiment, location: Location = DEFAULT_REGISTRY, as_json: Json = False) -> None:
    """Commit each look that is ready."""
    with progress("Looking") as report:
        current = open_registry(location).on_progress(report).look(experiment)
    show_status(current, location, as_json)


@app.command()
@command
def status(experiment: Experiment, location: Location = DEFAULT_REGISTRY, as_json: Json = False) -> None:
    """Show the last look and what is awaited."""
    show_status(open_registry(location).status(experiment), location, as_json)


@app.command("list")
@command
def list_experiments(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Also write a table, with a row for each figure."
        ),
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """List the registry's experiments, with their dates, models, outcomes and effects."""
    from registry.report.history import history_table
    from registry.report.terminal import block_lines

    results = open_registry(location).experiments()
    if output:
        write_history(results, output)
    empty = ["No experiment is registered here. Start with: lookseal plan new"]
    show(
        {"experiments": results}, as_json, lambda: block_lines([history_table(results)]) if results else empty
    )


@app.command()
@command
def log(experiment: Experiment, location: Location = DEFAULT_REGISTRY, as_json: Json = False) -> None:
    """Show an experiment's history."""
    from registry.report.status import labels

    registry = open_registry(location)
    events, current = registry.log(experiment), registry.status(experiment)
    rows = ([each.index, each.time, each.actor, each.kind, each.text] for each in events)
    show(
        {
            "experiment": experiment,
            "formal": current.formal,
            "label": current.label,
            "provenance": current.provenance,
            "events": events,
        },
        as_json,
        lambda: [
            f"{experiment} ({labels(current)})",
            *table(["entry", "time", "by", "kind", "what"], rows),
        ],
    )


@app.command()
@command
def abandon(
    experiment: Experiment,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is sealed with the experiment.")],
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Seal an experiment as given up."""
    show_status(open_registry(location).abandon(experiment, reason), location, as_json)
