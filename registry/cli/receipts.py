"""The commands `next`, `ingest`, `reconcile`, `censor` and `answers`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Columns,
    Experiment,
    Json,
    Location,
    ResultFiles,
    Where,
    command,
    open_registry,
    progress,
    read_options,
    show,
    suggest,
    table,
)
from registry.cli.decide import Timezone

if TYPE_CHECKING:
    from registry.ledger.trials import Trial

app = typer.Typer()

_ROWS_SHOWN = 20


def _filled(trials: Sequence["Trial"]) -> dict[str, list[object]]:
    """Return the columns of a results file for these trials, less those that say nothing."""
    judged = trials[0].baseline is not None
    names = ["baseline", "candidate", "shown_first"] if judged else ["model"]
    names += ["task", "item", "epoch", "attempt", "request_id"]
    columns = {name: [getattr(trial, name, None) for trial in trials] for name in names}
    return {
        name: cells for name, cells in columns.items() if set(cells) != ({1} if name == "attempt" else {None})
    }


def _trial_table(trials: Sequence["Trial"], limit: int | None = None) -> list[str]:
    columns = _filled(trials[:limit])
    more = [f"… and {len(trials) - limit:,} more."] if limit and len(trials) > limit else []
    return [*table(list(columns), zip(*columns.values(), strict=True)), *more]


def _next_step(location: str, experiment: str, state: str) -> str:
    from optstop_engine.outcome import ENDED

    name = "status" if state in ENDED else "look" if state == "LOOK_READY" else "next"
    return f"Next: {suggest(location, name, experiment)}"


@app.command("next")
@command
def next_trials(
    experiment: Experiment,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write the trials as a table.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many.")] = None,
    ahead: Annotated[int, typer.Option(min=0, help="Add up to this many trials of later looks.")] = 0,
    request: Annotated[
        bool,
        typer.Option(
            "--request", help="Log them as sent, for live provenance. Results need their request_id."
        ),
    ] = False,
    lease: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="SECONDS", help="Reserve them, so that other collectors get other trials."
        ),
    ] = None,
    holder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Name the lease, to renew it and list its trials again."),
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """List the trials that the next look lacks."""
    import platform

    import polars as pl

    from registry.api import Registry
    from registry.readers import write_table

    # A server may lease unasked. That lease is this machine's, so that asking twice lists the same trials.
    registry = Registry(location, holder=holder or (None if lease else f"machine {platform.node()}"))
    found = registry.next(experiment, limit=limit, ahead=ahead, lease=lease)
    trials: Sequence[Trial] = found.trials
    if output and trials:  # before any request is logged, so that a bad path costs nothing
        write_table(pl.DataFrame(_filled(trials)), output)
    if request:
        trials = [each for each in registry.request(experiment, trials) if each.send]
    if output and (request or not trials):
        write_table(
            pl.DataFrame(_filled(trials) if trials else {"model": [], "item": [], "epoch": []}), output
        )

    def lines() -> Iterator[str]:
        if not trials:
            yield f"{experiment} ({found.label}) is {found.state}: no trial to run."
            if found.leased:
                yield f"Other collectors hold leases on the {found.leased:,} trials that have not been run."
            yield from found.awaited.model_copy(update={"unsent": 0} if found.leased else {}).advice
            if not found.awaited.advice:
                yield _next_step(location, experiment, found.state)
            return
        where = f", in {output}" if output else ""
        yield f"{len(trials):,} trials to run for look {found.look} of {experiment} ({found.label}){where}."
        if not output:
            yield from _trial_table(trials, None if request else _ROWS_SHOWN)
            yield "For all of them in a file, add -o trials.csv or --json."
        outcome = "verdict" if trials[0].baseline else "score"
        then = suggest(location, "ingest", experiment, str(output or "FILE"))
        yield f"Next: run them, add a {outcome} column, then: {then}"

    show(dict(found, label=found.label) | {"trials": trials}, as_json, lines)


@app.command()
@command
def ingest(
    experiment: Experiment,
    files: ResultFiles,
    where: Where = None,
    column: Columns = None,
    timezone: Timezone = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Deduplicate and store results."""
    from registry.report.status import labels, trial_name

    options = read_options(where, column)
    with progress("Storing"):
        found = open_registry(location).ingest(
            experiment, files, where=options.where, columns=options.columns, timezone=timezone
        )
    refusal = f"{found.conflicts:,} rows are logged as discrepancies and do not count"
    error = {
        "error": {"code": "sealed" if found.late == found.conflicts else "conflict", "message": refusal + "."}
    }

    def lines() -> Iterator[str]:
        yield (
            f"{experiment} ({labels(found)}): {found.accepted:,} accepted, {found.duplicates:,} duplicates, "
            f"{found.conflicts:,} conflicts, {found.ignored:,} ignored."
        )
        yield from (f"  {count:,} ignored: {reason}" for reason, count in found.ignored_reasons.items())
        yield from found.notes
        if found.conflicts:
            yield refusal + ":"
            yield from (f"  {trial_name(each)}: {each.reason}" for each in found.conflict_examples[:5])
        yield _next_step(location, experiment, found.state)

    show(dict(found, label=found.label) | (error if found.conflicts else {}), as_json, lines)
    if found.conflicts:
        raise typer.Exit(3)


@app.command()
@command
def reconcile(
    experiment: Experiment,
    lost: Annotated[
        bool, typer.Option("--lost", help="Also give up on requests whose collector is gone.")
    ] = False,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """List the attempts of unknown outcome, to look up."""
    attempts = open_registry(location).reconcile(experiment, lost=lost)
    show(
        {"experiment": experiment, "attempts": attempts},
        as_json,
        lambda: (
            [
                *_trial_table(attempts),
                "Look each up with the provider, and ingest its outcome under that request_id. Do not rerun it.",
                "If it is lost for good: "
                + suggest(location, "censor", experiment, "--request-id", "ID", "--evidence", "TEXT"),
            ]
            if attempts
            else [f"{experiment} has no attempt of unknown outcome."]
        ),
    )


@app.command()
@command
def censor(
    experiment: Experiment,
    evidence: Annotated[str, typer.Option(metavar="TEXT", help="What shows that the outcome cannot be had.")],
    request_id: Annotated[list[str] | None, typer.Option(metavar="ID", help="Repeatable.")] = None,
    item: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="All of an item's unknowns. Repeatable.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """End attempts whose outcome is lost for good."""
    from registry.report.status import trial_name

    trials = open_registry(location).censor(
        experiment, evidence, request_ids=request_id or (), items=item or ()
    )
    show(
        {"experiment": experiment, "censored": trials},
        as_json,
        lambda: [
            *(f"Censored {trial_name(each)}." for each in trials),
            f"Next: {suggest(location, 'status', experiment)}",
        ],
    )


@app.command()
@command
def answers(
    experiment: Experiment,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the used trials with their answers."),
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them. Every seal still verifies.")] = False,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Count, save or delete the stored answers."""
    from registry.collectors.saved import transcripts
    from registry.readers import write_table

    registry = open_registry(location)
    if output:
        write_table(transcripts(registry, experiment), output)
    found = (registry.delete_answers if delete else registry.stored_answers)(experiment)
    amount = f"{found.answers:,} answers of {experiment} ({found.size / 1e6:,.1f} MB)"
    said = [f"Wrote the trials that the looks used to {output}."] if output else []
    show(found, as_json, lambda: [*said, f"Deleted {amount}." if delete else f"The registry holds {amount}."])
