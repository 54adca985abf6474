"""A replay shows what the plan that `plan new --from` drafts would have saved on these results."""

import shlex
from collections.abc import Sequence

import polars as pl

from optstop_engine.design import Design, resolve
from plans import BadInput
from registry.analysis.results import Savings
from registry.offline.loading import Finished
from registry.readers import ReadOptions, draft_plan
from simulations.replay import replay

ORDERINGS = 10
MOST_ROWS = 200_000
MOST_GROUPS = 100
"""Past these the replay would outweigh the analysis, so it runs only when asked for."""


def savings(
    rows: pl.DataFrame,
    files: Sequence[str],
    options: ReadOptions,
    baseline: str | None,
    orderings: int | None,
    seed: int,
    obstacle: str | None,
) -> Savings:
    """A plan has one judge and one baseline, so of several it takes the first."""
    where, scope = dict(options.where), []
    if len(judges := rows["judge"].drop_nulls().unique(maintain_order=True)) > 1:
        where["judge"] = judges[0]
        rows = rows.filter(pl.col("judge") == judges[0])
        scope.append(f"judge {judges[0]}")
    if len(baselines := rows["baseline"].drop_nulls().unique(maintain_order=True)):
        baseline = baseline if baseline and baseline in baselines else baselines[0]
        scope += [f"baseline {baseline}"] if len(baselines) > 1 else []
    reading = [
        word
        for flag, pairs in (("--where", where), ("--column", options.columns))
        for name, value in pairs.items()
        for word in (flag, f"{name}={value}")
    ]
    models = None if obstacle else _sharing_items(rows, baseline)
    choices = [
        *(["--baseline", baseline] if baseline else []),
        *(["--models", ",".join(models)] if models else []),
    ]
    scope += [f"models {', '.join(models)}"] if models else []
    sources = [word for file in files for word in ("--from", file)]
    draft = ["lookseal", "plan", "new", *sources, *choices, *reading]
    orderings = orderings or ORDERINGS
    again = [
        "lookseal",
        "replay",
        "plan.yaml",
        *files,
        *reading,
        "--orderings",
        str(orderings),
        "--seed",
        str(seed),
    ]
    found = Savings(commands=[shlex.join(draft), shlex.join(again)] if files else [], why_not=obstacle)
    if obstacle:
        return found
    try:
        drafted = draft_plan(rows, baseline=baseline, models=models)
        design = Design(
            resolve(drafted.plan.model_copy(update={"exploratory": True}), drafted.items), drafted.items
        )
        finished = Finished(design, rows)
        finished.require_complete()
    except BadInput as error:
        return Savings(commands=[], why_not=f"No plan can be drafted from these results as they are. {error}")
    replayed = replay(design, finished.window, orderings, seed)
    plan = design.plan
    return Savings(
        commands=found.commands,
        scope="; ".join(scope) or None,
        orderings=orderings,
        planned_trials=replayed.planned_trials,
        mean_trials=replayed.mean_trials,
        saved=replayed.saved,
        delta=plan.precision.delta if plan.precision else None,
        min_effect=plan.family.min_effect if plan.family else None,
    )


def _sharing_items(rows: pl.DataFrame, baseline: str | None) -> list[str] | None:
    """Return the models of the first item, or None if some item has every model."""
    by_item = rows.group_by("task", "item", maintain_order=True).agg(
        pl.col("model").unique(maintain_order=True)
    )
    if by_item["model"].list.len().max() == rows["model"].n_unique():
        return None
    models: list[str] = by_item["model"][0].to_list()
    return models if baseline is None or baseline in models or rows["baseline"].count() else None
