"""`faults` runs the fault suite and prints what it found."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from registry.cli.console import Json, command, progress, show, table

if TYPE_CHECKING:
    from registry.faults import FaultReport

app = typer.Typer()

_BREACHES = {
    "unplanned_looks": "from an unplanned look",
    "open_unknowns": "with an open unknown",
    "unbacked_censors": "with an unbacked censor",
    "changed_decisions": "terminal and then changed",
    "pairs_counted_twice": "pairs counted twice",
    "unverified_bundles": "bundles that do not verify",
}


def report_lines(report: "FaultReport") -> Iterator[str]:
    yield "Runs in which each fault did its harm, in the registry and without its guard:"
    yield from table(
        ["", "fault", "runs", "registry", "chance allows", "unguarded", "harm"],
        (
            [
                "ok" if each.ok else "FAILED",
                each.name,
                each.runs,
                each.guarded,
                each.allowed,
                each.control,
                each.harm,
            ]
            for each in report.faults
        ),
    )
    yield f"Of {report.decisions:,} decisions:"
    yield from (f"  {count:,} {_BREACHES[name]}" for name, count in report.breaches)
    yield "Every guard held, and every control bit." if report.ok else "The fault suite FAILED."


@app.command()
@command
def faults(
    only: Annotated[
        list[str] | None, typer.Option(metavar="FAULT", help="Run just this one. Repeatable.")
    ] = None,
    scale: Annotated[int, typer.Option(metavar="N", help="Run each fault N times as often.")] = 1,
    seed: Annotated[int, typer.Option(metavar="S", help="Seeds the simulated scores.")] = 0,
    location: Annotated[str | None, typer.Option("--registry", hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """Try to game experiments, in temporary registries."""
    from registry.faults import run_faults

    with progress("Gaming experiments") as advance:
        report = run_faults(only or (), scale=scale, seed=seed, progress=advance)
    show(report, as_json, lambda: report_lines(report))
    if not report.ok:
        raise typer.Exit(1)
