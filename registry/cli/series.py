"""The `series` commands, which hold each new candidate against a standing baseline."""

from dataclasses import replace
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
    Where,
    command,
    open_registry,
    progress,
    show,
    suggest,
)
from registry.cli.decide import MoreResults, Results, Timezone, trial_source
from registry.cli.run import RunOptions, with_run_options
from registry.cli.signoff import AcceptLoss

app = typer.Typer()
series_app = typer.Typer(
    help="Run the same check on each new candidate.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(series_app, name="series")

Series = Annotated[str, typer.Argument(metavar="SERIES", help="The `experiment` of the series' plan.")]


@series_app.command()
@command
def create(
    plan: PlanFile,
    approval: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An approver's consent to try a question again.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Calibrate and register a plan without its candidate."""
    from registry.report.series import series_page

    with progress("Calibrating") as report:
        found = open_registry(location).on_progress(report).create_series(plan, approval=approval)
    show(found, as_json, replace(series_page(found, partial(suggest, location)), alerts=found.notes).lines)


@series_app.command()
@command
@with_run_options
def run(
    series: Series,
    candidate: Annotated[str, typer.Option(metavar="NAME", help="The model to try.")],
    options: RunOptions,
    more: MoreResults = None,
    results: Results = None,
    release: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The candidate's exact version. Default: its name.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="The candidate's server. Default: the first baseline's.")
    ] = None,
    api: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="What that server speaks, as in a plan. Default: the first baseline's."
        ),
    ] = None,
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The candidate's own prompt. Default: the first baseline's."),
    ] = None,
    where: Where = None,
    column: Columns = None,
    timezone: Timezone = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Try a candidate against the baseline.

    It takes from results only the trials that it needs. It exits 0 on a pass, 1 on a regression, and otherwise 5.
    Running it again resumes.
    """
    from registry.readers.draft.served import read_prompt
    from registry.series.running import run_series

    source = trial_source([*(results or ()), *(more or ())], options, where, column, timezone)
    stated = {"release": release, "endpoint": endpoint, "api": api, "prompt": prompt and read_prompt(prompt)}
    model = {name: value for name, value in stated.items() if value}
    with open_registry(location) as registry:
        found = run_series(registry, series, candidate, model=model, **source)
    show(found, as_json, found.page(partial(suggest, location)).lines)
    raise typer.Exit(found.exit_status)


@series_app.command("show")
@command
def show_series(
    series: Annotated[
        str | None, typer.Argument(metavar="[SERIES]", help="Left out, every series is shown.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Show a series' baseline, what it guarantees, and every run."""
    from registry.report.series import series_page, series_table
    from registry.report.terminal import block_lines

    registry = open_registry(location)
    if series is not None:
        found = registry.series(series)
        return show(found, as_json, series_page(found, partial(suggest, location)).lines)
    every = registry.all_series()
    return show(
        {"series": every},
        as_json,
        lambda: (
            block_lines([series_table(every)])
            if every
            else ["No series is registered here. Start with: lookseal plan new --series regression"]
        ),
    )


@series_app.command()
@command
def promote(
    series: Series,
    candidate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its name or its release. Default: the latest run's.")
    ] = None,
    accept_loss: AcceptLoss = False,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Make a candidate that passed the baseline of later runs."""
    registry = open_registry(location)
    alias = registry.promote_run(series, candidate, accept_loss=accept_loss)
    show(
        registry.series(series),
        as_json,
        lambda: [f"The alias {alias.alias} now serves {alias.release}, which passed {alias.experiment}."],
    )
