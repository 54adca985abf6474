"""An experiment's trials, from a collector or from finished results, until its seal."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import polars as pl

from optstop_engine.design import MAX_TRIALS
from optstop_engine.outcome import ENDED
from plans import BadInput, Refused
from registry.api import Registry
from registry.deciding.outcome import RunOutcome
from registry.deciding.replies import with_stored_replies
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Trial
from registry.offline.loading import Results
from registry.protocol.collecting import Ingested
from registry.protocol.systems import new_version
from registry.readers import ReadOptions, read_with_notes
from registry.store.answers import SYSTEMS

Collect = Callable[[Registry, str], object]
"""A function that collects the trials of the experiment that it is given."""

_KEY = ["model", "item", "epoch", "attempt"]


class TrialSource(NamedTuple):
    """Where an experiment's trials come from: finished results, or else a collector."""

    rows: pl.DataFrame | None
    collect: Collect | None
    notes: list[str]
    store_answers: bool = True

    @classmethod
    def of(
        cls,
        results: Results | Callable[..., Any] | None,
        collect: Collect | None,
        options: ReadOptions,
        store_answers: bool,
    ) -> Self:
        """Read the results, unless they are a function that scores one trial."""
        if results is None:
            return cls(None, collect, [], store_answers)
        if collect is not None:
            raise BadInput("A run takes its trials from results or from a collector. Give one of them.")
        if callable(results):
            from registry.collectors import function

            return cls(None, partial(function.collect, function=results, store_answers=store_answers), [])
        rows, notes = read_with_notes(results, options)
        return cls(rows, None, notes, store_answers)

    def ingest(self, registry: Registry, experiment: str, rows: pl.DataFrame) -> Ingested:
        """Hand in some of the rows."""
        if self.store_answers:
            rows = with_stored_replies(registry, experiment, rows)
        return registry.ingest(experiment, rows)

    def decide(self, registry: Registry, status: ExperimentStatus) -> RunOutcome:
        """Take a registered experiment as far as these trials go, and ask the release gate."""
        name, unfinished, notes = status.experiment, None, self.notes
        if self.rows is not None:
            unfinished = _hand_in(registry, name, self.rows, partial(self.ingest, registry, name))
        elif status.state not in ENDED:
            unfinished = _run_collector(registry, name, self.collect, self.store_answers)
        else:
            _require_same_systems(registry, name, self.collect)
            notes = [
                f"Nothing was run, as {name} had ended already. If a model has changed since, this outcome is "
                f"not its own: {new_version(bool(status.series))}."
            ]
        return RunOutcome.of(registry, name, unfinished, notes)


def _require_same_systems(registry: Registry, experiment: str, collect: Collect | None) -> None:
    """Have the collector refuse code that is not what gave an ended experiment's scores.

    Lookseal's own collectors leave a record of their code, and run nothing after the seal. Others are not called.
    """
    if collect is not None and SYSTEMS in registry._collector_state(experiment):
        try:
            collect(registry, experiment)
        except BadInput as error:  # what else it lacks for a run, such as a key, is no longer needed
            if error.code == "other_code":
                raise Refused(str(error), code="tried") from error


def _run_collector(
    registry: Registry, experiment: str, collect: Collect | None, store_answers: bool
) -> str | None:
    """Return why the collector stopped, if it did so at its spending cap. The default one calls the endpoints."""
    if collect is None:
        from registry.collectors import runner

        collect = partial(runner.run, store_answers=store_answers)
    try:
        collect(registry, experiment)
    except Refused as error:
        if error.code != "cost_cap":
            raise
        return str(error)
    return None


def _hand_in(
    registry: Registry, experiment: str, rows: pl.DataFrame, store: Callable[[pl.DataFrame], object]
) -> str | None:
    """Hand in each look's trials until the seal. Return what the results lack, if they run out before it.

    A look that would give up gets the next look's trials too. No others go in, since a series would reuse them.
    """
    keys, asked = rows.select(*_KEY, "task").with_row_index(), None

    def ingest(trials: list[Trial]) -> None:
        if trials and len(needed := rows[_places(keys, trials)]):
            store(needed)

    while (due := registry.next(experiment, lease=0)).state not in ENDED:
        if due.trials and due.trials == asked:
            return (
                f"the results lack {len(asked):,} trials that look {due.look} needs, such as {asked[0].model} on "
                f"item {asked[0].item!r}. The same command resumes once they are there"
            )
        if not due.trials and due.state != "LOOK_READY":
            return " ".join(due.awaited.advice) or "another collector holds its trials"
        ingest(asked := due.trials)
        try:
            registry._commit_unless_futile(experiment)
        except Refused as error:  # any other says that the look is not ready, or that another job was quicker
            if error.code == "futile" and due.look:
                ingest(registry.next(experiment, ahead=MAX_TRIALS, through=due.look + 1, lease=0).trials)
                with suppress(Refused):
                    registry.commit_look(experiment, due.look)
    return None


def _places(keys: pl.DataFrame, trials: list[Trial]) -> pl.Series:
    """Return the indexes of the rows that may be these trials. A blank task stands for any, as `ingest` has it."""
    wanted = pl.DataFrame(
        {name: [getattr(trial, name) for trial in trials] for name in (*_KEY, "task")},
        schema={name: keys.schema[name] for name in (*_KEY, "task")},
    )
    same_task = (pl.col("task") == pl.col("task_right")).fill_null(True)
    return keys.join(wanted, on=_KEY).filter(same_task)["index"].unique().sort()


def require_one_score(rows: pl.DataFrame) -> None:
    scored = rows.filter(pl.col("status") == "ok")
    scores = (
        pl.col("score")
        .n_unique()
        .over(*_KEY, "task", "baseline", "shown_first", "judge", "release", *{"rater"} & {*rows.columns})
    )
    for row in scored.filter(scores > 1).head(1).to_dicts():
        raise BadInput(
            f"{row['source']}, row {row['row']}: {row['model']} has several scores on item {row['item']!r}. Number "
            "repeats in an epoch column, or keep one with --where. Nothing was stored."
        )
