"""The command `decide`, and the options for results that it shares with `series run`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Columns,
    Json,
    Location,
    PlanFile,
    Where,
    command,
    named_values,
    open_registry,
    show,
    suggest,
)
from registry.cli.run import RunOptions, with_run_options

app = typer.Typer()

MoreResults = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE...]", help="More results, as after --results logs/*.eval"),
]
Results = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Take the trials from these results. Repeatable.")
]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The zone of times that state none, such as Europe/Paris or UTC."),
]


@app.command()
@command
@with_run_options
def decide(
    plan: PlanFile,
    options: RunOptions,
    more: MoreResults = None,
    results: Results = None,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="Where to write the report, as .html or .md."),
    ] = Path("report.html"),
    where: Where = None,
    column: Columns = None,
    timezone: Timezone = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Take a plan to its sealed outcome and its report.

    It registers the plan, runs the trials or reads them from results, and stops once the answer is clear. It exits
    0 on a pass, 1 on a regression, and otherwise 5. Running it again resumes.
    """
    from registry.deciding import decide as deciding

    source = trial_source([*(results or ()), *(more or ())], options, where, column, timezone)
    with open_registry(location) as registry:
        found = deciding.decide(plan, registry=registry, report=output, **source)
    show(
        dict(found, report=str(output)),
        as_json,
        lambda: [*found.page(partial(suggest, location)).lines(), f"The report is in {output}."],
    )
    raise typer.Exit(found.exit_status)


def trial_source(
    files: list[Path],
    options: RunOptions,
    where: list[str] | None,
    column: list[str] | None,
    timezone: str | None,
) -> dict[str, Any]:
    """Return the arguments of `decide` and `run_series` that say where the trials come from."""
    from plans import BadInput

    if not files:
        if where or column or timezone:
            raise BadInput("--where, --column and --timezone apply to results. Add --results FILE.")
        return {"collect": options.collect}
    if options != RunOptions(no_answers=options.no_answers):
        raise BadInput("With --results nothing is run, so leave out the options of collectors.")
    return {
        "results": files,
        "where": named_values(where, "--where"),
        "columns": named_values(column, "--column"),
        "timezone": timezone,
        "store_answers": not options.no_answers,
    }
