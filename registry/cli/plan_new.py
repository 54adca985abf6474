"""`lookseal plan new`."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from registry.cli.console import Columns, Json, Where, command, read_options, show
from registry.cli.run import InspectTask, TaskArgs, task_arguments

app = typer.Typer()
plan_app = typer.Typer(help="Write and check plans.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(plan_app, name="plan")


@plan_app.command()
@command
def new(
    more: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="More results, as after --from logs/*.eval"),
    ] = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="FILE", help="Results to take models, items and scales from. Repeatable."
        ),
    ] = None,
    task: InspectTask = None,
    task_arg: TaskArgs = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PLAN", help="Where to write the plan.")
    ] = Path("plan.yaml"),
    items: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An item file that you already have.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="The experiment's name.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="MODEL", help="The model to beat.")] = None,
    models: Annotated[str | None, typer.Option(metavar="A,B", help="Only these models.")] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="MIN..MAX", help="The lowest and highest possible score.")
    ] = None,
    where: Where = None,
    column: Columns = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    as_json: Json = False,
) -> None:
    """Write a commented plan and its item file."""
    from plans import BadInput
    from registry.readers import draft_plan, read_items, read_results
    from registry.readers.scales import parse_bounds

    results = [*(results or ()), *(more or ())]
    if (where or column) and not results:
        raise BadInput("--where and --column apply to results. Add --from FILE.")
    if (task and (results or items)) or (task_arg and not task):
        raise BadInput(
            "--inspect TASK gives the items, so it goes with --task-arg, and not with --from or --items."
        )
    inputs = [*([items] if items else []), *results]
    names = [name for name in (models or "").split(",") if name.strip()]
    if task is None:
        draft = draft_plan(
            read_results(results, read_options(where, column), counts=True) if results else None,
            read_items(items) if items else None,
            experiment=experiment or (results[0].resolve().stem[:200] if len(results) == 1 else None),
            baseline=baseline,
            models=names,
            scale=parse_bounds(scale) if scale else None,
        )
    else:
        from registry.collectors.inspect_plans import draft_inspect_plan

        with redirect_stdout(sys.stderr):  # the task's own code may print
            draft = draft_inspect_plan(
                task,
                task_args=task_arguments(task_arg),
                experiment=experiment,
                baseline=baseline,
                models=names,
            )
    item_path = draft.write(output, force=force, inputs=inputs)
    plan = draft.plan
    document = {
        "plan": str(output),
        "items": str(item_path),
        "experiment": plan.experiment,
        "models": list(plan.models),
        "item_count": len(draft.items),
        "epochs": plan.epochs,
        "exploratory": plan.exploratory,
        "notes": draft.notes,
    }
    show(
        document,
        as_json,
        lambda: [
            f"Wrote {output}, with its items in {item_path}.",
            f"Experiment {plan.experiment}: {len(plan.models)} x {len(draft.items):,} x {plan.epochs} "
            f"(models x items x epochs), {plan.score.kind} scores.",
            *draft.notes,
            f"Next: review the plan, then run: lookseal plan check {shlex.quote(str(output))}",
        ],
    )
