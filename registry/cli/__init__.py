"""The `lookseal` command. Each module in MODULES adds its commands through a Typer `app`."""

from importlib import import_module

import typer

MODULES: tuple[str, ...] = ("plan_new",)


def build() -> typer.Typer:
    app = typer.Typer(
        help="Stop LLM evaluations early, never crown a false winner, and prove it. Try: lookseal demo",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in MODULES:
        app.add_typer(import_module(f"registry.cli.{module}").app)
    return app


def main() -> None:
    build()(prog_name="lookseal")
