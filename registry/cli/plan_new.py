"""The command `lookseal plan new` drafts a plan."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Columns,
    Json,
    Location,
    Where,
    command,
    open_registry,
    read_options,
    show,
    suggest,
)
from registry.cli.run import IncludePaths, InspectTasks, LmEvalTasks, Scorers, TaskArgs, draft_from_harness

app = typer.Typer()
plan_app = typer.Typer(help="Write and check plans.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(plan_app, name="plan")

_NO_APPROVER = (
    "The registry has no approver, so the plan says `signoff: none`, and a pass needs no signature. "
    "Remove that line to require one."
)


@plan_app.command()
@command
def new(
    more: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE...]", help="More files, as after --from logs/*.eval or --prompts *.txt"
        ),
    ] = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="FILE", help="Results to take models, items and scales from. Repeatable."
        ),
    ] = None,
    inspect_tasks: InspectTasks = None,
    lm_eval_tasks: LmEvalTasks = None,
    task_arg: TaskArgs = None,
    include_path: IncludePaths = None,
    scorer: Scorers = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PLAN", help="Where to write the plan.")
    ] = Path("plan.yaml"),
    items: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An item file that you already have.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="The experiment's name.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="MODEL", help="The model to beat.")] = None,
    models: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Only these models. openai/NAME, anthropic/NAME and google/NAME get their endpoint and price.",
        ),
    ] = None,
    prompts: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Prompt files, or a folder of them, to choose among. Repeatable."),
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="A Chat Completions server that has all the models.")
    ] = None,
    scale: Annotated[
        str | None, typer.Option(metavar="MIN..MAX", help="The lowest and highest possible score.")
    ] = None,
    question: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="superiority (the default), two_sided, non_inferiority, equivalence, below, above, best or measure.",
        ),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The limit of --question below or above, in the score's units.")
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(help="The difference that is too small to matter, on the score scaled to 0..1."),
    ] = None,
    min_effect: Annotated[
        float | None, typer.Option(help="The smallest effect that the plan must be able to show.")
    ] = None,
    estimand: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="What a claim is about: population (the default), benchmark or full_run."
        ),
    ] = None,
    guardrail: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELDS",
            help="As in task=swe,margin=0.03 or task=attacks,below=0.05 or metric=cost,max_ratio=1.2 or "
            "metric=seconds,percentile=95,below=8 or metric=f1,label=fraud,above=0.8. Repeatable.",
        ),
    ] = None,
    tasks: Annotated[str | None, typer.Option(metavar="A,B", help="The tasks of the main question.")] = None,
    series: Annotated[
        Literal["regression", "gain"] | None,
        typer.Option(help="Draft a series, which checks each new candidate for a regression or for a gain."),
    ] = None,
    where: Where = None,
    column: Columns = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Write a commented plan and its item file."""
    from plans import BadInput, validate_plan
    from registry.readers import draft_plan, parse_bounds, parse_guardrail, read_items, read_with_notes

    if prompts and not results:
        prompts, more = [*prompts, *(more or ())], None
    results = [*(results or ()), *(more or ())]
    if (where or column) and not results:
        raise BadInput("--where and --column apply to results. Add --from FILE.")
    harness = (inspect_tasks, lm_eval_tasks, task_arg, include_path, scorer)
    if any(harness) and (results or items):
        raise BadInput(
            "--inspect and --lm-eval give the items, so they and their options do not go with --from or --items."
        )
    if any(harness) and (prompts or endpoint):
        raise BadInput("A harness makes its own prompts and calls, so leave out --prompts and --endpoint.")
    inputs = [*([items] if items else []), *results, *(prompts or ())]
    asked = {
        "question": question,
        "threshold": threshold,
        "margin": margin,
        "min_effect": min_effect,
        "estimand": estimand,
        "tasks": _listed(tasks) or None,
        "guardrails": [parse_guardrail(each) for each in guardrail or ()] or None,
    }
    shape: dict[str, Any] = {
        "experiment": experiment,
        "baseline": baseline,
        "models": _listed(models),
        "scale": parse_bounds(scale) if scale else None,
        "series": series,
        "family": {name: value for name, value in asked.items() if value is not None},
    }
    options = _repeated("--where", where) + _repeated("--column", column)
    if not any(harness):
        rows, notes = (
            read_with_notes(results, read_options(where, column), counts=True) if results else (None, [])
        )
        notes += (
            [f"Give `decide`, `ingest` and `replay` the same options: {shlex.join(options)}"]
            if options
            else []
        )
        shape["experiment"] = experiment or (results[0].resolve().stem[:200] if len(results) == 1 else None)
        draft = draft_plan(
            rows, read_items(items) if items else None, prompts=prompts or (), endpoint=endpoint, **shape
        )
        draft = replace(draft, notes=(*notes, *draft.notes))
    else:
        draft = draft_from_harness(*harness, **shape)
    if draft.plan.signoff is None and not _has_approver(location):
        unsigned = validate_plan(draft.plan.model_dump(mode="json", exclude_unset=True) | {"signoff": "none"})
        draft = replace(draft, plan=unsigned, notes=(*draft.notes, _NO_APPROVER))
    item_path = draft.write(output, force=force, inputs=inputs)
    plan = draft.plan
    source = ["--results", *map(str, results), *options] if results else ["--lm-eval"] * bool(lm_eval_tasks)
    source += _repeated("--inspect", inspect_tasks) + _repeated("--include-path", include_path)
    source += _repeated("-T", task_arg) if inspect_tasks else []
    deciding = ["decide", str(output), *source]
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
            f"Next: review the plan, see its size with `lookseal plan check {shlex.quote(str(output))}`, then run: "
            + suggest(location, *(("series", "create", str(output)) if series else deciding)),
        ],
    )


def _has_approver(location: str) -> bool:
    """A registry that cannot be asked may have one, so the draft keeps its sign-off."""
    from plans import LooksealError

    if "://" not in location and not Path(location).expanduser().exists():
        return False
    try:
        with open_registry(location) as registry:
            return bool(registry.keys().approvers)
    except LooksealError:
        return True


def _repeated(flag: str, values: Sequence[object] | None) -> list[str]:
    return [word for each in values or () for word in (flag, str(each))]


def _listed(names: str | None) -> list[str]:
    """Split at commas, but not at those within brackets, as in `m [n-shot=5,temperature=1]`."""
    return [name.strip() for name in re.split(r",(?![^\[]*\])", names or "") if name.strip()]
