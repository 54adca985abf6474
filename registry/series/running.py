"""`run_series` is the one call of a CI job: it registers the run, collects, looks, and gives the outcome."""

import datetime
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict

from plans import BadInput, Refused
from plans.document import tidy
from plans.tabular import Tabular
from registry.api import Registry
from registry.argument_order import RegistrySource, as_registry
from registry.ledger.series import Outcome
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Trial
from registry.offline.loading import Results
from registry.offline.pinning import pinned_table
from registry.readers import ReadOptions, read_results

_ENDED = ("SEALED", "ABANDONED")
_KEY = ["model", "item", "epoch", "attempt"]


class RunOutcome(BaseModel, Tabular):
    """This is how one candidate fared in a series."""

    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)

    series: str
    experiment: str
    outcome: Outcome
    lacking: list[str]
    """These say why it is not a pass."""
    result: ExperimentStatus


def run_series(
    registry: RegistrySource,
    series: str,
    candidate: str,
    *,
    model: Mapping[str, Any] | None = None,
    results: Results | None = None,
    collect: Callable[[Registry, str], object] | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    timezone: str | None = None,
) -> RunOutcome:
    """Try a candidate against a series' baseline, and return the outcome. Calling it again resumes.

    Args:
        registry: This is a registry or its location.
        series: This names the series.
        candidate: This names the candidate, which is also its release unless `model` or the results state one.
        model: These are the candidate's `release`, `endpoint` or `settings`. The rest are the first baseline's.
        results: Only the trials that the looks need are taken from these files or frames. `where`, `columns` and
            `timezone` are as for `Registry.ingest`.
        collect: This is called with the registry and the run's name to collect the trials. By default they are
            sent to the models' endpoints.

    Example:
        found = lookseal.run_series(".lookseal", "weekly", "week-7", results="week-7.csv")
        assert found.outcome == "pass"
    """
    if results is not None and collect is not None:
        raise BadInput("A run takes its trials from results or from a collector. Give one of them.")
    opened, unfinished = as_registry(registry), None
    if results is not None:
        rows = read_results(results, ReadOptions.of(where, columns, timezone))
        experiment = _start_from(opened, series, tidy(candidate), dict(model or {}), rows)
        unfinished = _take_needed(opened, experiment, rows)
    else:
        status = opened.start_run(series, candidate, model)
        experiment = status.experiment
        if status.state not in _ENDED:
            unfinished = _collect(opened, experiment, collect)
    gate = opened.gate(experiment)
    return RunOutcome(
        series=series,
        experiment=experiment,
        outcome=gate.outcome,
        lacking=[unfinished] if unfinished else gate.lacking,
        result=opened.status(experiment),
    )


def _collect(
    registry: Registry, experiment: str, collect: Callable[[Registry, str], object] | None
) -> str | None:
    """Return why the collector stopped, if it did so at its spending cap."""
    if collect is None:
        from registry.collectors import runner

        collect = runner.run
    try:
        collect(registry, experiment)
    except Refused as error:
        if error.code != "cost_cap":
            raise
        return str(error)
    return None


def _start_from(
    registry: Registry, series: str, candidate: str, model: dict[str, Any], rows: pl.DataFrame
) -> str:
    """Check the results before the run is registered, because a release has only one try."""
    current = registry.series(series)
    own = rows.filter(pl.col("model") == candidate)
    if own.is_empty():
        found = ", ".join(rows["model"].unique(maintain_order=True).head(10))
        raise BadInput(
            f"The results have no row for {candidate}. Their models are {found}. Nothing was stored."
        )
    _require_one_score(rows.filter(pl.col("model").is_in([candidate, current.baseline])))
    releases = own["release"].drop_nulls().unique().sort().to_list()
    if not model.get("release") and len(releases) > 1:
        raise BadInput(
            f"The results hold several releases of {candidate}. Choose one, as in --release {releases[0]}."
        )
    if not model.get("release") and releases:
        model["release"] = releases[0]
    # The baseline's results may be older than the series. They then count as a pinned file, and say so.
    baseline = None if current.baseline == candidate else current.baseline
    theirs = rows.filter(pl.col("model").eq_missing(baseline) & pl.col("baseline").is_null())
    created = datetime.datetime.fromisoformat(current.registered).replace(microsecond=0)
    pinned = pinned_table(theirs).decode() if (theirs["time"] < created).any() else None
    return registry.start_run(series, candidate, model, baseline_results=pinned).experiment


def _take_needed(registry: Registry, experiment: str, rows: pl.DataFrame) -> str | None:
    """Hand in each look's trials until the seal. Return what the results lack, if they run out before it."""
    keys, asked = rows.select(*_KEY, "task").with_row_index(), None
    while (due := registry.next(experiment, lease=0)).state not in _ENDED:
        if due.trials and due.trials == asked:
            return (
                f"the results lack {len(asked):,} trials that look {due.look} needs, such as {asked[0].model} on "
                f"item {asked[0].item!r}. The same command resumes once they are there"
            )
        if not due.trials and due.state != "LOOK_READY":
            return " ".join(due.awaited.advice) or "another collector holds its trials"
        if (asked := due.trials) and len(needed := rows[_places(keys, asked)]):
            registry.ingest(experiment, needed)
        with suppress(Refused):  # the look is not ready, or another job was quicker
            registry.look(experiment)
    return None


def _places(keys: pl.DataFrame, trials: list[Trial]) -> pl.Series:
    """Return the indexes of the rows that may be these trials. A blank task stands for any, as `ingest` has it."""
    wanted = pl.DataFrame(
        {name: [getattr(trial, name) for trial in trials] for name in (*_KEY, "task")},
        schema={name: keys.schema[name] for name in (*_KEY, "task")},
    )
    same_task = (pl.col("task") == pl.col("task_right")).fill_null(True)
    return keys.join(wanted, on=_KEY).filter(same_task)["index"].unique().sort()


def _require_one_score(rows: pl.DataFrame) -> None:
    scored = rows.filter(pl.col("status") == "ok")
    scores = pl.col("score").n_unique().over(*_KEY, "task", "baseline", "shown_first", "judge", "release")
    for row in scored.filter(scores > 1).head(1).to_dicts():
        raise BadInput(
            f"{row['source']}, row {row['row']}: {row['model']} has several scores on item {row['item']!r}. Number "
            "repeats in an epoch column, or keep one with --where. Nothing was stored."
        )
