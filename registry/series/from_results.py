"""A run's trials, taken from finished results.

A release has only one try, so what can be found wrong with the results is refused before its run is registered.
"""

import datetime
from typing import Any

import polars as pl

from optstop_engine.outcome import ENDED
from plans import BadInput, Items
from registry.api import Registry
from registry.deciding.trials import require_one_score
from registry.ledger.details import PlanAndItems
from registry.ledger.series import SeriesStatus
from registry.ledger.status import ExperimentStatus
from registry.offline.pinning import pinned_table
from registry.offline.same_items import refuse_other_items


def start_from_rows(
    registry: Registry, name: str, candidate: str, model: dict[str, Any], rows: pl.DataFrame
) -> tuple[ExperimentStatus, pl.DataFrame, bool]:
    """Start the run. Return it, the rows that it may take, and whether the baseline's were offered for pinning."""
    series, stored = registry.series(name), registry.plan(name)
    own, release = _of_candidate(rows, candidate, model.get("release"), stored)
    theirs = _of_baseline(rows, series, candidate)
    require_one_score(both := pl.concat([own, theirs]))
    refuse_other_items(both, Items(stored.items))
    for each in filter(len, (own, theirs)):
        _require_a_score(each, stored)
    registry._screen_candidate(name, candidate, release or candidate, own)
    # Handing in a baseline's results that are older than the series would make the run exploratory. They are pinned.
    created = datetime.datetime.fromisoformat(series.registered).replace(microsecond=0)
    older, pinned = (pl.col("time") < created).fill_null(False), None
    disputed = (
        theirs[registry._screen_baseline(name, release or candidate, theirs)] if len(theirs) else theirs
    )
    if len(theirs.filter(older)) and not series.baseline_pinned:
        _require_fit_to_pin(theirs, stored)
        pinned = pinned_table(theirs).decode()
    elif series.baseline and stored.plan.score.kind != "verdict" and theirs.is_empty():
        _require_earlier_scores(registry, series)
    status = registry.start_run(
        name, candidate, model | ({"release": release} if release else {}), baseline_results=pinned
    )
    baseline = next((each.baseline for each in status.comparisons if each.baseline), None)
    if baseline not in (
        series.baseline,
        series.baseline_release,
    ):  # the baseline has moved since the run began
        theirs = rows.filter(pl.col("model").eq_missing(baseline))
    _require_reused_release(status, theirs)
    if len(disputed) and status.state not in ENDED:  # they are logged as conflicts
        registry.ingest(status.experiment, disputed.with_columns(model=pl.lit(baseline, pl.String)))
    fresh = theirs.filter(~older).with_columns(model=pl.lit(baseline, pl.String))
    return status, pl.concat([own, fresh]), pinned is not None


def _of_candidate(
    rows: pl.DataFrame, candidate: str, release: str | None, stored: PlanAndItems
) -> tuple[pl.DataFrame, str | None]:
    """Return the candidate's rows and its release, which the rows may state."""
    own = rows.filter(pl.col("model") == candidate)
    if own.is_empty():
        found = ", ".join(rows["model"].unique(maintain_order=True).head(10))
        raise BadInput(
            f"The results have no row for {candidate}. Their models are {found}. Nothing was stored."
        )
    if not own["item"].is_in(list(stored.items["item"])).any():
        raise BadInput(
            f"No row of {candidate} is for an item of the series, such as {stored.items['item'][0]!r}. "
            "Nothing was stored."
        )
    stated = own["release"].drop_nulls().unique().sort().to_list()
    if release is None and len(stated) > 1:
        raise BadInput(
            f"The results hold several releases of {candidate}. Choose one, as in --release {stated[0]}."
        )
    release = release or next(iter(stated), None)
    return _of_release(own, release), release


def _of_baseline(rows: pl.DataFrame, series: SeriesStatus, candidate: str) -> pl.DataFrame:
    theirs = rows.filter(pl.col("model").eq_missing(series.baseline) & pl.col("baseline").is_null())
    if (
        series.baseline == candidate
    ):  # one name serves for each new release, so only the release tells them apart
        return theirs.filter(pl.col("release") == series.baseline_release)
    return _of_release(
        theirs, None if series.baseline_release == series.baseline else series.baseline_release
    )


def _of_release(rows: pl.DataFrame, release: str | None) -> pl.DataFrame:
    if release is None or rows.is_empty():
        return rows
    if (kept := rows.filter(pl.col("release").fill_null(release) == release)).is_empty():
        raise _other_release(rows, release)
    return kept


def _other_release(rows: pl.DataFrame, wanted: str) -> BadInput:
    return BadInput(
        f"The results of {rows['model'][0]} are of the release {rows['release'][0]}, and the run is of {wanted}. "
        "No result was stored."
    )


def _require_reused_release(status: ExperimentStatus, theirs: pl.DataFrame) -> None:
    """The plan may state no release, and rows that are not needed never reach the registry's own check."""
    for release in {each.release for model in status.models for each in model.reused if each.release}:
        if len(others := theirs.filter(pl.col("release") != release)):
            raise _other_release(others, release)


def _require_a_score(rows: pl.DataFrame, stored: PlanAndItems) -> None:
    if rows.filter(pl.col("status") == "ok", pl.col("item").is_in(list(stored.items["item"]))).is_empty():
        raise BadInput(
            f"{rows['source'][0]}: no row of {rows['model'][0]} has a score on an item of the series. Check the "
            "file, or name its score column with --column score=NAME. Nothing was stored."
        )


def _require_earlier_scores(registry: Registry, series: SeriesStatus) -> None:
    if not (series.runs or registry.status(series.series).models):
        raise BadInput(
            f"The results have no row for the baseline {series.baseline}, which has no earlier scores. Add its "
            "results to the first run. Nothing was stored."
        )


def _require_fit_to_pin(rows: pl.DataFrame, stored: PlanAndItems) -> None:
    """The first rows that are pinned stand for good, so they must be whole."""
    first = rows.filter(attempt=1)
    absent = len(set(stored.items["item"]) - set(first["item"]))
    failed = (first["status"] == "failed").sum() / max(len(first), 1)
    if absent or failed > stored.plan.failures.max_failed:
        fault = f"they lack {absent:,} of its items" if absent else f"{failed:.0%} of them failed"
        raise BadInput(
            f"The results of {rows['model'][0]} are older than the series, so they would stand for all its runs, "
            f"but {fault}. Give whole results, or run the baseline again. Nothing was stored."
        )
