"""The command `rate`."""

import getpass
import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Json,
    Location,
    command,
    open_registry,
    say,
    show,
    status_lines,
    suggest,
)
from registry.cli.run import RunOptions, with_run_options

if TYPE_CHECKING:
    from registry.api import Registry

app = typer.Typer()

_LINK_DAYS = 30
_WATCH_EVERY_S = 2


@app.command()
@command
@with_run_options
def rate(
    study: Annotated[
        str, typer.Argument(metavar="PLAN_OR_EXP", help="A plan with `people`, or its experiment.")
    ],
    options: RunOptions,
    rater: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Who rates. Repeatable, for a link each. Default: your login name."
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the page. 0 takes a free one.")] = 8751,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a blind sheet, in place of serving the page.")
    ] = None,
    rows: Annotated[
        int | None, typer.Option(min=1, help="Of the sheet. Default: what the next look lacks.")
    ] = None,
    filled: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Store the grades of a blind sheet.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Have people rate answers blind, on a page or a sheet.

    Given a plan, it first gets the answers and the judge's scores, and registers it. It then serves the page on
    loopback, and prints a link for each rater. Running it again resumes.
    """
    from optstop_engine.outcome import ENDED
    from plans import BadInput

    raters = list(dict.fromkeys(rater or ()))
    if (sheet and filled) or (rows and not sheet) or ((sheet or filled) and raters[1:]):
        raise BadInput("Give --sheet or --filled, with one --rater at most. --rows goes with --sheet.")
    with open_registry(location) as registry:
        is_plan = Path(study).suffix.lower() in (".yaml", ".yml", ".json")
        experiment = _register(registry, study, options) if is_plan else study
        if filled:
            _store(registry, experiment, filled, next(iter(raters), None), as_json)
        elif (status := registry.status(experiment)).state in ENDED:
            show(status, as_json, lambda: ["No more ratings are needed.", *status_lines(status, location)])
        elif sheet:
            _write(registry, experiment, sheet, rows, next(iter(raters), None), as_json)
        else:
            _serve(registry, experiment, raters or [getpass.getuser()], port, as_json)


def _register(registry: "Registry", plan: str, options: RunOptions) -> str:
    from registry.rating.prepare import register_study

    def collect(
        draft: "Registry", name: str, max_cost: float | None, commands: list[str] | None = None
    ) -> None:
        replace(options, scorer=None, max_cost=max_cost, command=commands).collect(draft, name)

    scorer = ",".join(options.scorer or ()) or None
    return register_study(
        plan,
        registry=registry,
        scorer=scorer,
        max_cost=options.max_cost,
        collect=collect,
        commands=options.command,
    ).experiment


def _write(
    registry: "Registry", experiment: str, path: Path, rows: int | None, rater: str | None, as_json: bool
) -> None:
    from plans import Refused
    from registry.rating.sheets import blind_sheet

    if not (count := len(blind_sheet(registry, experiment, path, rows=rows, rater=rater))):
        raise Refused("Other raters and sheets hold all the trials that are needed. Wait for their grades.")
    back = suggest(registry.location, "rate", experiment, "--filled", str(path))
    show(
        {"experiment": experiment, "sheet": str(path), "rows": count},
        as_json,
        lambda: [f"Wrote {count:,} rows to {path}. Fill in `grade` and `rater`.", f"Next: {back}"],
    )


def _store(registry: "Registry", experiment: str, path: Path, rater: str | None, as_json: bool) -> None:
    from registry.rating.sheets import return_sheet

    got = return_sheet(registry, experiment, path, rater=rater)
    counts = {
        "corrected": got.corrected,
        "stored before": got.duplicates,
        "blank, and so given out again": got.blank,
        "too late to count": got.late,
    }
    line = "; ".join(
        [f"Stored {got.accepted:,} grades", *(f"{n:,} {what}" for what, n in counts.items() if n)]
    )
    show(got, as_json, lambda: [f"{line}.", *status_lines(registry.status(experiment), registry.location)])


def _serve(registry: "Registry", experiment: str, raters: list[str], port: int, as_json: bool) -> None:
    from plans import BadInput
    from plans.errors import require_extra

    if not ((people := registry.dossier(experiment).plan.people) and people.answers_digest):
        raise BadInput(f"{experiment} has no answers for people to rate. Give `rate` a plan with `people`.")

    def announce(url: str) -> None:
        made = (
            registry.create_token(name, "rater", experiment=experiment, days=_LINK_DAYS) for name in raters
        )
        links = {each.name: f"{url.rstrip('/')}/rate#{each.secret}" for each in made}
        lines = ["Give each rater their own link:", *(f"{name}: {link}" for name, link in links.items())]
        show({"experiment": experiment, "links": links}, as_json, lambda: lines)

    if registry.location.lower().startswith(("http://", "https://")):  # that server has the page
        announce(registry.location)
        return
    for module in ("fastapi", "prometheus_client", "uvicorn"):
        require_extra(module, "server")
    from registry import server

    def listening(url: str) -> None:
        logging.getLogger("lookseal.server").setLevel(logging.WARNING)
        announce(url)
        if not as_json:
            threading.Thread(target=_tell_outcome, args=(registry, experiment), daemon=True).start()

    with suppress(KeyboardInterrupt):
        server.serve(server.create_app(registry.location), port=port, listening=listening)


def _tell_outcome(registry: "Registry", experiment: str) -> None:
    """Say nothing until the seal, since whoever runs the page may be rating too."""
    from optstop_engine.outcome import ENDED

    while (status := registry.status(experiment)).state not in ENDED:
        time.sleep(_WATCH_EVERY_S)
    say(*status_lines(status, registry.location), "No more ratings are needed. Ctrl-C ends the page.")
