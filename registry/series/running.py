"""The one call of a CI job: register a candidate's run, collect, look, and give the outcome."""

from collections.abc import Callable, Mapping
from typing import Any

from optstop_engine.outcome import ENDED
from plans.document import tidy
from registry.api import RegistrySource, as_registry
from registry.deciding.outcome import RunOutcome
from registry.deciding.trials import Collect, TrialSource
from registry.offline.loading import Results
from registry.readers import ReadOptions
from registry.series.from_results import start_from_rows

_ONLY_THE_FIRST = (
    ". The baseline's rows that are older than the series count only if they are the first to be pinned"
)


def run_series(
    registry: RegistrySource,
    series: str,
    candidate: str,
    *,
    model: Mapping[str, Any] | None = None,
    results: Results | Callable[..., Any] | None = None,
    collect: Collect | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    timezone: str | None = None,
    store_answers: bool = True,
) -> RunOutcome:
    """Try a candidate against a series' baseline, and return the outcome. Calling it again resumes.

    Args:
        registry: The registry, its location, or None for the default one.
        series: The series' name.
        candidate: The candidate's name, which is also its release unless `model` or the results state one.
        model: The candidate's `release`, `endpoint` or `settings`. The rest are the first baseline's.
        results: Files, a frame or a function, as for `decide`. Only the trials that the looks use are stored.
            `where`, `columns` and `timezone` are as for `Registry.ingest`.
        collect: A function that is given the registry and the run's name, and collects the trials. By default they
            are sent to the models' endpoints.
        store_answers: Whether the registry keeps the replies, such as those in the results' `output` column.

    Example:
        found = lookseal.run_series(".lookseal", "weekly", "week-7", results="week-7.csv")
        assert found.outcome == "pass"
    """
    source = TrialSource.of(results, collect, ReadOptions.of(where, columns, timezone), store_answers)
    opened = as_registry(registry)
    if source.rows is None:
        status, pinned = opened.start_run(series, candidate, model), False
    else:
        status, rows, pinned = start_from_rows(
            opened, series, tidy(candidate), dict(model or {}), source.rows
        )
        source = source._replace(rows=rows)
    found = source.decide(opened, status)
    if pinned and found.result.state not in ENDED:
        found.lacking[0] += _ONLY_THE_FIRST
    runs = (each for each in opened.series(series).runs if each.experiment == found.experiment)
    found.change_from_first = next((each.change_from_first for each in runs), None)
    return found
