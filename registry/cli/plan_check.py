"""The commands `plan check`, `plan schema`, `plan priors` and `replay`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Columns,
    Json,
    Location,
    PlanFile,
    ResultFiles,
    Where,
    command,
    open_registry,
    progress,
    read_options,
    say,
    show,
    suggest,
)
from registry.cli.plan_new import plan_app

app = typer.Typer()


@plan_app.command()
@command
def check(
    plan: PlanFile,
    price: Annotated[float | None, typer.Option(help="The price of one trial.")] = None,
    pilot: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Results that show how often models differ.")
    ] = None,
    where: Where = None,
    column: Columns = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Show a plan's sizes, detectable effect, reachable width and cost. Exits 1 if it could not be registered."""
    from registry.offline.plan_check import check_plan
    from registry.report.plan_check import plan_check_page

    options = read_options(where, column)
    with progress("Simulating") as report:
        found = check_plan(
            plan,
            price=price,
            pilot=pilot,
            where=options.where,
            columns=options.columns,
            registry=lambda: open_registry(location),
            progress=report,
        )
    show(found, as_json, plan_check_page(found, price, str(plan), partial(suggest, location)).lines)
    if not found.passes_gate:
        raise typer.Exit(1)


@plan_app.command()
@command
def schema(as_json: Json = False) -> None:
    """Print the plan's JSON Schema, for editors."""
    import json

    from plans import json_schema

    say(json.dumps(json_schema(), indent=2))


@plan_app.command()
@command
def priors(
    items: Annotated[Path, typer.Argument(metavar="ITEMS", help="An item file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The item file to write.")],
    results: Annotated[
        list[Path] | None, typer.Option("--from", metavar="FILE", help="Earlier results. Repeatable.")
    ] = None,
    experiment: Annotated[
        list[str] | None, typer.Option(metavar="EXP", help="A sealed experiment. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Leave out this model's results. Repeatable.")
    ] = None,
    where: Where = None,
    column: Columns = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Add a prior_score column from earlier results, which saves trials."""
    from optstop_engine.outcome import ENDED
    from plans import BadInput, Refused
    from registry.readers import read_results, write_table
    from registry.readers.priors import with_prior_scores

    if not (results or experiment):
        raise BadInput("Name the earlier results, with --from FILE or --experiment EXP.")
    earlier = [read_results(results, read_options(where, column), counts=True)] if results else []
    for name in experiment or ():
        registry = open_registry(location)
        if (state := registry.status(name).state) not in ENDED:
            raise Refused(f"{name} is {state}. Use it once it is sealed.", code="not_sealed")
        earlier.append(registry.receipts(name))
    scored = with_prior_scores(items, earlier, exclude or ())
    write_table(scored, output)
    show(
        {"items": str(output), "item_count": len(scored)},
        as_json,
        lambda: [
            f"Wrote {len(scored):,} items with a prior_score to {output}. Name that file in the plan's `items`."
        ],
    )


@app.command()
@command
def replay(
    plan: PlanFile,
    files: ResultFiles,
    orderings: Annotated[int, typer.Option(metavar="N", help="Random orders to try.")] = 100,
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes those orders.")] = 0,
    pruned: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the rows that the first ordering would have run."),
    ] = None,
    where: Where = None,
    column: Columns = None,
    as_json: Json = False,
) -> None:
    """Show what a plan would have done on finished results."""
    from registry.offline import replay as replaying
    from registry.report.replay import replay_page

    options = read_options(where, column)
    with progress("Replaying") as report:
        found = replaying.replay(
            plan,
            files,
            orderings=orderings,
            seed=seed,
            where=options.where,
            columns=options.columns,
            pruned=pruned,
            progress=report,
        )
    show(found, as_json, lambda: replay_page(found).lines())
