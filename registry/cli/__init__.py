"""The `lookseal` command. Each module in MODULES adds its commands through a Typer `app`."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from lookseal import __version__
from registry.cli.console import complain
from registry.cli.help import Grouped

MODULES: tuple[str, ...] = (
    "decide",
    "demo",
    "analysis",
    "plan_new",
    "plan_check",
    "calibration",
    "precision",
    "experiments",
    "amend",
    "receipts",
    "run",
    "rate",
    "series",
    "report",
    "audit",
    "faults",
    "signoff",
    "keys",
    "server",
)
_QUICK = {"list": "experiments", "status": "experiments", "next": "receipts"}
"""Scripts call these commands in a loop, so each loads only its own module."""
_OBJECTS_PER_COLLECTION = 100_000
"""Imports make many objects and no garbage. Python's own threshold spends a fifth of a short command on them."""


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"lookseal {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def build(modules: Sequence[str] = MODULES) -> typer.Typer:
    app = typer.Typer(
        cls=Grouped,
        help="Stop LLM evaluations early, never crown a false winner, and prove it. Try: lookseal demo",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for module in modules:
        app.add_typer(its_app := import_module(f"registry.cli.{module}").app)
        for group in its_app.registered_groups:
            group.cls = Grouped
    return app


def _skip_last_collections() -> None:
    """Spare Python's exit its search for garbage, unless code of the user's may have left a file to be closed."""
    if "registry.collectors" not in sys.modules:
        gc.freeze()


def main() -> None:
    if sys.argv[1:2] != ["serve"]:  # a server must let go of large requests promptly
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(_skip_last_collections)
    modules = MODULES
    if sys.argv[1:] and sys.argv[1] in _QUICK:
        modules = (_QUICK[sys.argv[1]],)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the letters of a model's name
    try:
        status = build(modules)(prog_name="lookseal", standalone_mode=False)
    except typer.Abort:
        status = 130
    except typer.TyperException as error:
        if "--json" in sys.argv:
            complain("usage", error.format_message(), as_json=True)
        else:
            error.show()  # type: ignore[attr-defined]  # usage errors have it; Typer exports only their base
        status = 2
    sys.exit(status)
