"""Score an amendment's trials from the answers that its predecessor stored, with no call."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import polars as pl

from optstop_engine.outcome import ENDED
from registry.api import Registry
from registry.collectors.job import Ending, Job
from registry.collectors.saved import SavedRun
from registry.collectors.scoring import Scorers
from registry.ledger.trials import Trial
from registry.protocol.answers import PAGE_ANSWERS

_KEY = ("model", "task", "item", "epoch")
_OF_THE_REPLY = ("artifact", "served_model", "input_tokens", "output_tokens", "cost", "seconds")


def rescore(registry: Registry, experiment: str) -> None:
    """Take the looks for which the stored answers suffice. `run` does the rest, and any judge or Python scorer."""
    rescore_for(Job(registry, experiment))


def rescore_for(job: Job) -> None:
    registry, plan = job.registry, job.plan
    kinds = {each.kind for each in (plan.scorer, *plan.task_scorers.values())}
    if plan.amends is None or plan.score.kind == "verdict" or kinds & {"judge", "python"}:
        return
    before = registry.plan(plan.amends)
    if (before.plan.scorer, before.plan.task_scorers) == (plan.scorer, plan.task_scorers):
        return
    # A trial that ended with no reply stays a failure, unless its model never gave one.
    has_reply = pl.col("artifact").is_not_null()
    unanswered = pl.col("status").is_in(["failed", "censored"]) & has_reply.any().over("model")
    # Scoring an imported reply here would log it as a live trial.
    earlier = registry.receipts(plan.amends).drop_nulls("request_id").filter(has_reply | unanswered)
    if earlier.is_empty():
        return
    tried: set[Trial] = set()
    by_trial = {tuple(row[name] for name in _KEY): row for row in earlier.iter_rows(named=True)}
    saved = SavedRun(registry, before, job.given_folder)
    with closing(Scorers(plan, job.columns, None)) as scorers:
        while (due := registry.next(job.experiment, lease=0)).state not in ENDED:
            if due.state == "LOOK_READY":
                registry.look(job.experiment)
                continue
            known = [
                (each, by_trial[_key(each)])
                for each in due.trials
                if _key(each) in by_trial and each not in tried
            ]
            if not known:
                return
            tried.update(trial for trial, _ in known)
            for start in range(0, len(known), PAGE_ANSWERS):
                _hand_in(job, saved, scorers, known[start : start + PAGE_ANSWERS])


def _hand_in(job: Job, saved: SavedRun, scorers: Scorers, known: list[tuple[Trial, dict[str, Any]]]) -> None:
    registry = job.registry
    bodies = registry.answers(str(job.plan.amends), [receipt["artifact"] for _, receipt in known])
    endings = [
        (trial, _ending(job, scorers, trial, receipt, found.answer if found else ""))
        for trial, receipt in known
        if (found := saved.read(receipt, bodies)) or not receipt["artifact"]
    ]
    if endings:
        requests = registry.request(job.experiment, [trial for trial, _ in endings])
        rows = [
            job.row(request, request.request_id, ending)
            for request, (_, ending) in zip(requests, endings, strict=True)
            if request.send
        ]
        registry.store_answers(job.experiment, list(bodies.values()))
        if rows:
            registry.ingest(job.experiment, rows)


def _ending(job: Job, scorers: Scorers, trial: Trial, receipt: Mapping[str, Any], answer: str) -> Ending:
    failed = receipt["status"] in ("failed", "censored")
    ending = (
        Ending(status="failed", retryable=False) if failed else scorers.score(answer, job.item(trial).columns)
    )
    cause = ending.cause if receipt["cause"] in (None, "no_answer") else receipt["cause"]
    return ending.model_copy(update={name: receipt[name] for name in _OF_THE_REPLY} | {"cause": cause})


def _key(trial: Trial) -> tuple[Any, ...]:
    return tuple(getattr(trial, name) for name in _KEY)
