"""`run`."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Experiment,
    Json,
    Location,
    command,
    complain,
    inert,
    named_values,
    open_registry,
    show,
)
from registry.cli.wording import next_step, status_lines

if TYPE_CHECKING:
    from registry.collectors.job import Totals
    from registry.collectors.loop import Options

app = typer.Typer()

InspectTask = Annotated[
    str | None,
    typer.Option("--inspect", metavar="TASK", help="An Inspect task, such as task.py or task.py@name."),
]
TaskArgs = Annotated[
    list[str] | None, typer.Option("--task-arg", "-T", metavar="NAME=VALUE", help="An argument of that task.")
]

_LOG_EVERY_S = 30


def task_arguments(given: list[str] | None) -> dict[str, Any]:
    """Values are YAML, as they are for `inspect eval`."""
    import yaml

    from plans import BadInput

    try:
        return {name: yaml.safe_load(value) for name, value in named_values(given, "--task-arg").items()}
    except yaml.YAMLError as error:
        raise BadInput(f"--task-arg takes values in YAML: {error}") from error


@app.command()
@command
def run(
    experiment: Experiment,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Trials in flight. Default: 8, or 4 a model with --inspect.")
    ] = None,
    key_env: Annotated[
        list[str] | None,
        typer.Option(metavar="URL=VARIABLE", help="Send this server the key in this environment variable."),
    ] = None,
    scorer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Allow the plan's Python scorer, or choose among a task's scores."),
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, help="A cap on the experiment's total cost.")
    ] = None,
    rpm: Annotated[
        float | None, typer.Option(help="At most this many requests a minute to each endpoint.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For each request. Default: 600.")
    ] = None,
    ahead: Annotated[
        int | None, typer.Option(min=0, help="Trials of later looks that may run while a look waits.")
    ] = None,
    max_failures: Annotated[
        int, typer.Option(min=0, help="Stop after this many failures in a row by one model. 0: never.")
    ] = 10,
    lost: Annotated[
        bool, typer.Option("--lost", help="Look up or censor the open attempts of collectors that are gone.")
    ] = False,
    folder: Annotated[
        Path | None,
        typer.Option("--folder", metavar="FOLDER", help="Where to keep the journal and the responses."),
    ] = None,
    task: InspectTask = None,
    task_arg: TaskArgs = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODEL", help="With --inspect: Inspect's name for a plan's model."),
    ] = None,
    log_dir: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="With --inspect: where its logs go.")
    ] = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Run the trials, on the plan's endpoints or through an Inspect task, until it is sealed. Resumes."""
    from contextlib import redirect_stdout

    import registry
    from plans import BadInput

    if task is None and (task_arg or model or log_dir):
        raise BadInput("--task-arg, --model and --log-dir belong to an Inspect task. Add --inspect TASK.")
    if task is not None and (rpm is not None or timeout is not None):
        raise BadInput("Inspect makes the requests of its tasks, so leave out --rpm and --timeout.")
    options: Options = {"max_cost": max_cost, "max_failures": max_failures, "lost": lost}
    if concurrency is not None:
        options["concurrency"] = concurrency
    if ahead is not None:
        options["ahead"] = ahead
    keys = named_values(key_env, "--key-env")
    try:
        # What a task or a scorer prints must not land in the JSON document.
        with (
            open_registry(location) as opened,
            redirect_stdout(sys.stderr),
            _watching() as options["progress"],
        ):
            if task is None:
                seconds = 600 if timeout is None else timeout
                collected = registry.run(
                    opened,
                    experiment,
                    key_env=keys,
                    scorer=scorer,
                    rpm=rpm,
                    timeout=seconds,
                    folder=folder,
                    **options,
                )
            else:
                collected = registry.run_inspect(
                    opened,
                    experiment,
                    task,
                    task_args=task_arguments(task_arg),
                    models=named_values(model, "--model"),
                    scorer=scorer,
                    key_env=keys,
                    eval_args={"log_dir": log_dir},
                    folder=folder,
                    **options,
                )
    except KeyboardInterrupt:
        complain("interrupted", "Interrupted. The same command resumes.", as_json)
        raise typer.Exit(130) from None
    show(
        collected,
        as_json,
        lambda: [
            *status_lines(collected),
            f"This run: {_totals_line(collected.run)}.",
            next_step(location, experiment, collected.state),
        ],
    )


def _totals_line(totals: "Totals") -> str:
    counts = {
        "failed": totals.failed,
        "abstained": totals.abstained,
        "censored": totals.censored,
        "off-list": totals.off_list,
        "recovered": totals.recovered,
        "turned away and resent": totals.resent,
        "tokens in": totals.input_tokens,
        "tokens out": totals.output_tokens,
    }
    parts = [f"{totals.trials:,} trials in {totals.seconds:,.0f} s"]
    parts += [f"{count:,} {name}" for name, count in counts.items() if count]
    return ", ".join(parts + ([f"cost {totals.cost:.4g}"] if totals.cost else []))


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(inert(record.getMessage()), file=sys.stderr)


@contextmanager
def _watching() -> Iterator[Callable[["Totals"], None]]:
    """A live line on a terminal, or else a line now and then. Scores wait for their look, so it shows none."""
    from rich.console import Console
    from rich.text import Text

    console, log, handler = Console(stderr=True), logging.getLogger("lookseal"), _ToStandardError()
    lines_logged = 0

    def report(totals: "Totals") -> None:
        nonlocal lines_logged
        line = f"Look {totals.looks + 1}: {totals.in_flight} in flight, {_totals_line(totals)}"
        status.update(Text(line))
        if not console.is_terminal and totals.seconds // _LOG_EVERY_S > lines_logged:
            lines_logged += 1
            log.info(line)

    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with console.status("Starting") as status:
            yield report
    finally:
        log.removeHandler(handler)
