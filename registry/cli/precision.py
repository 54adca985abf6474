"""These are the commands `validate` and `equivalence`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry.cli.console import (
    DEFAULT_REGISTRY,
    Columns,
    Json,
    Location,
    Where,
    command,
    open_registry,
    progress,
    read_options,
    show,
    table,
)

if TYPE_CHECKING:
    from simulations.equivalence import Effect, Equivalence, Pooled
    from simulations.paper import Validation

app = typer.Typer()


@app.command()
@command
def validate(
    runs: Annotated[int, typer.Option(metavar="N", help="Simulated data sets for each figure.")] = 200,
    seed: Annotated[int, typer.Option(metavar="S", help="The same seed gives the same figures.")] = 0,
    as_json: Json = False,
) -> None:
    """Redo the optstop paper's validation on simulated stand-ins for its data."""
    from simulations.paper import validate

    with progress("Simulating") as report:
        found = validate(runs, seed, report)
    show(found, as_json, lambda: _validation_lines(found))


@app.command()
@command
def equivalence(
    subject: Annotated[
        str, typer.Argument(metavar="EXP|PLAN", help="A sealed shadow run, or a plan's file.")
    ],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="With a plan: the results of its full run."),
    ] = None,
    rope: Annotated[
        float, typer.Option(help="Differences under this, on the 0..1 scale, do not matter.")
    ] = 0.02,
    seed: Annotated[
        int, typer.Option(metavar="S", min=0, help="With a plan: picks the order, as in replay.")
    ] = 0,
    where: Where = None,
    columns: Columns = None,
    location: Location = DEFAULT_REGISTRY,
    as_json: Json = False,
) -> None:
    """Check on a full run whether stopping early would have changed the scores."""
    from plans import BadInput
    from registry.what_if import check_equivalence

    if not files and subject.lower().endswith((".yaml", ".yml", ".json")) and Path(subject).is_file():
        raise BadInput(f"Name the results too: lookseal equivalence {subject} FILE...")
    options = read_options(where, columns)
    found = check_equivalence(
        subject,
        registry=None if files else open_registry(location),
        results=files or None,
        rope=rope,
        seed=seed,
        where=options.where,
        columns=options.columns,
    )
    show(found, as_json, lambda: _equivalence_lines(found))


def _equivalence_lines(found: "Equivalence") -> Iterator[str]:
    yield f"EXPLORATORY: the full run's mean minus the mean at the stop, scaled to 0..1, against ±{found.rope:g}."
    yield from table(
        ["group", "trials", "full", "at the stop", "effect (94% HDI)"],
        (
            [
                " / ".join(group.key.values()),
                f"{group.trials:,} of {group.planned_trials:,}",
                f"{group.full:.4f}",
                f"{group.truncated:.4f}",
                _effect(group.effect) if group.effect else "did not stop early",
            ]
            for group in found.groups
        ),
    )
    if any(group.paired and group.items < group.planned_items for group in found.groups):
        yield (
            "Where a group stopped before its last item, the effect pairs only the items that it saw. "
            "The two means then also differ by the items left out."
        )
    if found.pooled:
        yield _pooled(found.pooled)
    if any(group.effect and group.effect.verdict == "undecided" for group in found.groups):
        yield "Undecided means too little evidence either way, not that a difference was found."


def _validation_lines(found: "Validation") -> Iterator[str]:
    yield found.note
    yield f"\nThe nine cells, {found.runs:,} runs each:"
    yield from table(
        [
            "cell",
            "target",
            "saved",
            "paper",
            "its replays",
            "coverage",
            "deviation",
            "equivalent",
            "different",
        ],
        (
            [
                f"{cell.pathway} {cell.level}",
                cell.target,
                *(f"{share:.1%}" for share in (cell.saved, cell.paper_saved, cell.paper_replay_saved)),
                f"{cell.coverage:.3f}",
                f"{cell.deviation:.4f}",
                f"{cell.equivalent:.0%}",
                f"{cell.different:.0%}",
            ]
            for cell in found.cells
        ),
    )
    yield f"Mean saving: {found.saved:.1%}. The paper reports 81.1%, and its replays 89.1%."
    if found.pooled:
        yield f"\nFirst run. {_pooled(found.pooled)}"
    yield f"The meta-analysis found equivalence in {found.pooled_equivalent:.1%} of runs."
    for ranking in found.rankings:
        yield f"The {ranking.pathway} levels kept their order, intervals apart, in {ranking.preserved:.1%} of runs."
    yield "\nConservatism, acting under a score of 10%:"
    yield from table(
        ["true rate", "factor", "trials", "coverage"],
        (
            [f"{row.rate:.0%}", f"{row.conservatism:g}", f"{row.trials:,.0f}", f"{row.coverage:.3f}"]
            for row in found.sweep
        ),
    )


def _effect(effect: "Effect") -> str:
    return f"{effect.estimate:+.4f} ({effect.low:+.4f} to {effect.high:+.4f}), {effect.verdict}"


def _pooled(pooled: "Pooled") -> str:
    return f"Pooled effect (97% HDI): {_effect(pooled.effect)}; SD between groups {pooled.heterogeneity:.4f}."
