"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from registry.cli.console import DEFAULT_REGISTRY, Json, Location, command, open_registry, progress, show

app = typer.Typer()


@app.command()
@command
def report(
    source: Annotated[
        str,
        typer.Argument(
            metavar="EXP",
            help="An experiment, a series, a bundle, or the --json output of analyze, replay or calibrate.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="An .html or .md file. [default: report.html, or report.md with --brief]",
        ),
    ] = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Only the first screen: in Markdown, at most 20 lines.")
    ] = False,
    with_items: Annotated[
        bool,
        typer.Option("--with-items", help="Add the items that got worse or better, with both replies."),
    ] = False,
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="KEY", help="For a bundle: the registry's public key, or its file."),
    ] = None,
    plan: Annotated[
        Path | None, typer.Option("--plan", metavar="PLAN", help="For a calibration: adds its power curve.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Write a report: one HTML file, or Markdown for a pull request."""
    import os

    from plans import BadInput
    from registry.report import sources
    from registry.report.page import check_name

    output = output or Path("report.md" if brief else "report.html")
    check_name(output)
    suffix = os.path.splitext(source)[1].lower() if os.path.isfile(source) else None
    if key is None and suffix == ".zip":
        raise BadInput(
            "A bundle is verified before it is reported. Add --key, with the registry's public key."
        )
    if with_items and (brief or key or plan or suffix == ".json"):
        raise BadInput("--with-items goes with the whole report of an experiment in a registry.")
    with progress("Reporting"):
        if plan is not None or (key is None and suffix == ".json"):
            page = sources.finding_report(source, plan)
        elif key is not None:
            page = sources.bundle_report(source, key)
        else:
            page = sources.experiment_report(open_registry(location), source, with_items=with_items)
        page.write(output, brief=brief)
    start: list[str] = []
    if with_items and page.registered:
        from registry.report.changes import preview

        start = [*preview(page.sections[0]), ""]
    show(
        {"report": str(output), "title": page.title, "headline": page.headline},
        as_json,
        lambda: [page.headline, *start, f"Wrote {output}."],
    )
