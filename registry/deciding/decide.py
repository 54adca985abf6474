"""`decide` registers a plan, gets its trials, looks and seals."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from plans import BadInput, Items, Plan, Refused
from registry.api import RegistrySource, as_registry
from registry.deciding.outcome import RunOutcome
from registry.deciding.trials import Collect, TrialSource, require_one_score
from registry.ledger.bind import Binder
from registry.offline.loading import (
    Loaded,
    PlanSource,
    Results,
    design_of,
    load_whole,
    refuse_other_direction,
)
from registry.offline.same_items import refuse_other_items
from registry.protocol.collecting import Ingested
from registry.protocol.systems import new_version
from registry.readers import Draft, ReadOptions, Source, draft_plan
from registry.report.page import check_name
from registry.report.status import trial_name


def decide(
    plan: PlanSource | Draft,
    results: Results | Callable[..., Any] | None = None,
    *,
    items: Source | Items | None = None,
    registry: RegistrySource = None,
    collect: Collect | None = None,
    report: str | os.PathLike[str] | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    timezone: str | None = None,
    store_answers: bool = True,
) -> RunOutcome:
    """Register a plan, get its trials, look and seal. It is false unless it passed. Calling it again resumes.

    Args:
        plan: A plan's file, its fields, or a draft.
        results: Files, a frame or a list of dicts; or a `function(model, item, epoch)` that scores one trial, as
            `collect` takes it. By default the trials are sent to the models' endpoints.
        items: The items, when the plan is not a file. By default they are those that the results share.
        registry: The registry, its location, or None for the default one.
        collect: A function that is given the registry and the experiment's name, and collects the trials.
        report: Where to write the report, as .html or .md.
        where: Only the results with these values are read. `columns` and `timezone` are as for `Registry.ingest`.
        store_answers: Whether the registry keeps the replies, such as those in the results' `output` column.

    Example:
        plan = {"experiment": "b-vs-a", "models": ["a", "b"], "family": {}, "signoff": "none"}
        assert lookseal.decide(plan, "results.csv")
    """
    if report is not None:
        check_name(report)
    if not isinstance(plan, str | os.PathLike | Mapping | Plan | Draft):
        raise BadInput(
            "`decide` takes a plan first, and then its results. `lookseal.draft_plan(results)` drafts one."
        )
    if isinstance(plan, Draft):
        plan, items = plan.plan, plan.items
    source = TrialSource.of(results, collect, ReadOptions.of(where, columns, timezone), store_answers)
    if items is None and isinstance(plan, Mapping) and "items" not in plan:
        if source.rows is not None:
            items = draft_plan(source.rows, models=list(plan.get("models") or ())).items
        elif not os.path.exists(Plan.model_fields["items"].default):
            raise BadInput(
                "The plan has no items. Give `items=`, as a file, a data frame or a list of dicts."
            )
    loaded = load_whole(plan, items)
    if loaded.plan.series:
        raise BadInput(
            f"{loaded.plan.experiment} is the plan of a series. Register it with `lookseal series create`, "
            "and try each candidate with `lookseal series run`."
        )
    if source.rows is not None:
        _require_scores(loaded, source.rows)
    opened = as_registry(registry)
    status = opened._register(loaded)
    if source.rows is not None:  # every row goes in, so that the report can describe them all
        source.notes.extend(
            _left_out(source.ingest(opened, status.experiment, source.rows), status.experiment)
        )
    found = source.decide(opened, status)
    if loaded.plan.family is None:
        found.notes.append(
            "The plan only measures, so nothing can pass, and the exit status is 5. To hold the score against a "
            "limit, use `question: above` or `below`."
        )
    if (
        found.outcome == "unapproved"
        and status.formal
        and not (loaded.plan.signoff or opened.keys().approvers)
    ):
        found.notes.append(
            "The registry has no approver yet. Name one who is not the author, with `lookseal approver add`. "
            "A plan that says `signoff: none` needs nobody."
        )
    if report is not None:
        from registry.report.sources import experiment_report

        experiment_report(opened, status.experiment).write(report)
    return found


def _require_scores(loaded: Loaded, rows: pl.DataFrame) -> None:
    """Refuse results that could decide nothing, while that still costs no try."""
    design = design_of(loaded.plan.model_copy(update={"exploratory": True}), loaded.items, ())
    plan = design.plan
    refuse_other_direction(plan, design.items, rows)
    bound = Binder(design).bind(rows).rows
    refuse_other_items(bound, design.items)
    require_one_score(bound)
    scored = set(bound.filter(status="ok")["model"].unique())
    for arm in design.arms:
        model = plan.models[arm.model]
        if arm.model not in scored and not (model.reuse or model.results_digest):
            raise BadInput(
                f"{rows['source'][0]}: no row of {arm.model} has a score on an item of the plan. Check the file, "
                "or name its score column with --column score=NAME. Nothing was registered."
            )


def _left_out(stored: Ingested, experiment: str) -> list[str]:
    """Return notes on the rows that were ignored, or refuse results that contradict earlier ones."""
    if stored.conflicts:
        first = stored.conflict_examples[0]
        raise Refused(
            f"{stored.conflicts:,} rows are not the results that {experiment} was given before, such as "
            f"{trial_name(first)}, which {first.reason}. They are logged, and do not count. For new results, "
            f"{new_version(in_series=False)}.",
            code="conflict",
        )
    return [f"{count:,} rows were ignored: {reason}." for reason, count in stored.ignored_reasons.items()]
