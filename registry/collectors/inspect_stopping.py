"""Inspect's EarlyStopping protocol, for precision plans. It never waits for another sample, so it cannot stall."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from plans import BadInput, Refused
from plans.errors import require_extra
from registry.collectors.guards import log
from registry.collectors.inspect_plans import item_id, outcome_of, planned_samples
from registry.collectors.job import ENDED, Job, Outcome, Where
from registry.collectors.journal import Row
from registry.ledger.trials import Trial
from registry.protocol.collecting import Request

if TYPE_CHECKING:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.log import EvalSpec
    from inspect_ai.scorer import SampleScore
    from inspect_ai.util import EarlyStop
else:
    inspect_ai = require_extra("inspect_ai", "inspect")


class EarlyStopper:
    """For `Task(early_stopping=...)`: logs each sample, takes the plan's looks, and skips the decided groups."""

    def __init__(self, experiment: str, registry: Where = None, *, scorer: str | None = None) -> None:
        self._job, self._scorer = Job(registry, experiment), scorer
        plan = self._job.plan
        # Under shuffle_epochs each look needs some of every epoch, so none would come before Inspect's last.
        if plan.family is not None or plan.failures.retries or (plan.shuffle_epochs and plan.epochs > 1):
            raise BadInput(
                "Early stopping cannot pair models, retry trials or reorder epochs, so it takes plans with only "
                "`precision`, and no failures.retries or shuffle_epochs. Run this one with `lookseal run --inspect`."
            )
        self._status = self._job.registry.status(experiment)
        # Inspect shares one manager among the models, and its callbacks do not name theirs.
        self._model: ContextVar[str] = ContextVar("model")
        self._items = set(self._job.columns["item"])
        self._wanted: list[Trial] = []
        self._requests: dict[Trial, Request] = {}
        self._running: dict[Trial, str] = {}
        self._rows: list[Row] = []
        self._lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    def ordered(self, dataset: "Sequence[Sample]") -> "list[Sample]":
        """The plan's samples in the order that the looks need them, so that it can stop within the first epoch."""
        job = self._job
        samples = planned_samples(job, dataset)
        everything = len(samples) * len(job.plan.models) * job.plan.epochs
        due = job.registry.next(job.experiment, ahead=everything, lease=0).trials
        return [samples[item] for item in dict.fromkeys([*(trial.item for trial in due), *samples])]

    async def start_task(self, task: "EvalSpec", samples: "list[Sample]", epochs: int) -> str:
        plan = self._job.plan
        planned_samples(self._job, samples)
        names = [name for name in plan.models if plan.release_of(name) == task.model]
        if len(names) != 1:
            raise BadInput(
                f"Exactly one of the plan's models ({', '.join(plan.models)}) must be {task.model}."
            )
        if epochs < plan.epochs:
            raise BadInput(
                f"The plan may need {plan.epochs} epochs, and the task has {epochs}. Raise its epochs."
            )
        if task.config.log_samples is False or task.config.score_on_error:
            raise BadInput(
                "Inspect hides samples under log_samples=False, and errors under score_on_error. Turn it off."
            )
        if task.config.retry_on_error:
            log.warning(
                "Inspect retries a sample last, and its look waits for it. `lookseal run --inspect` saves more."
            )
        self._model.set(names[0])
        await asyncio.to_thread(self._look)  # one may have been due when an earlier run stopped
        return f"lookseal {plan.experiment} {self._job.plan_digest}"

    async def schedule_sample(self, id: str | int, epoch: int) -> "EarlyStop | None":
        trial = self._trial(id, epoch)
        if trial in self._running:  # Inspect's own retry, within the same attempt
            return None
        reason = "not in the plan" if trial is None else self._decision(trial)
        if trial is not None and reason is None:
            self._wanted.append(trial)
            await self._exchange()
            request = self._requests.pop(trial)
            if request.send:
                self._running[trial] = request.request_id
                # Inspect does not report errors to a manager, but the sample's asyncio task ends all the same.
                sample_task = asyncio.current_task()
                assert sample_task is not None
                sample_task.add_done_callback(lambda ended: self._ended(trial, ended.cancelled()))
                return None
            reason = self._decision(trial) or "already attempted"
        return inspect_ai.util.EarlyStop(id=id, epoch=epoch, reason=reason)

    async def complete_sample(self, id: str | int, epoch: int, scores: "dict[str, SampleScore]") -> None:
        if (trial := self._trial(id, epoch)) is not None:
            outcome = outcome_of({name: each.score.value for name, each in scores.items()}, self._scorer)
            row = self._job.row(trial, self._running.get(trial), outcome)
            self._running.pop(trial, None)
            self._rows.append(row)
            await self._exchange()

    async def complete_task(self) -> dict[str, Any]:
        await asyncio.sleep(0)  # lets the last samples' callbacks run
        await self._exchange()
        current = await asyncio.to_thread(self._job.registry.status, self._job.experiment)
        return current.model_dump(
            mode="json", include={"experiment", "plan_digest", "state", "formal", "looks", "trials", "groups"}
        )

    def _trial(self, id: str | int, epoch: int) -> Trial | None:
        item = item_id(id)
        if item not in self._items or epoch > self._job.plan.epochs:
            return None
        return Trial(
            model=self._model.get(), task=self._job.columns.get("task", [None])[0], item=item, epoch=epoch
        )

    def _decision(self, trial: Trial) -> str | None:
        if self._status.state == "ABANDONED":
            return "ABANDONED"
        place = self._job.item(trial).columns | {"model": trial.model}
        for group in self._status.groups:
            if group.decision != "CONTINUE" and all(
                place.get(name, "") == (value or "") for name, value in group.key.items()
            ):
                return str(group.decision)
        return None

    def _ended(self, trial: Trial, cancelled: bool) -> None:
        """A cancelled sample stays requested, and is censored when the task is next run."""
        if (its_id := self._running.pop(trial, None)) and not cancelled:
            self._rows.append(
                self._job.row(trial, its_id, Outcome(status="failed", note="see the Inspect log"))
            )

    async def _exchange(self) -> None:
        """Whoever gets the lock does the waiting work of all, so commits are batched."""
        loop = asyncio.get_running_loop()
        if self._lock is None or self._lock[0] is not loop:  # eval_set retries on a new loop
            self._lock = loop, asyncio.Lock()
        async with self._lock[1]:
            rows, self._rows, wanted, self._wanted = self._rows, [], self._wanted, []
            if rows or wanted:
                await asyncio.to_thread(self._commit, rows, wanted)

    def _commit(self, rows: list[Row], wanted: list[Trial]) -> None:
        job, registry = self._job, self._job.registry
        if rows and registry.ingest(job.experiment, rows).state == "LOOK_READY":
            self._look()
        requests = registry.request(job.experiment, wanted, claim=secrets.token_hex(8))
        self._requests.update(zip(wanted, requests, strict=True))
        earlier = {each.request_id: each for each in requests if not each.send}
        # After the seal nothing is logged, so a refused request tells of no earlier attempt.
        if earlier and registry.status(job.experiment).state not in ENDED:
            self._censor(earlier)

    def _look(self) -> None:
        with suppress(Refused):
            self._job.registry.look(self._job.experiment)
        self._status = self._job.registry.status(self._job.experiment)

    def _censor(self, earlier: dict[str, Request]) -> None:
        """Inspect asks again for a sample that an earlier run cut off. Those that ended are left as they are."""
        job, registry = self._job, self._job.registry
        registry.ingest(job.experiment, [job.unknown_row(each) for each in earlier.values()])
        unknown = {each.request_id for each in registry.reconcile(job.experiment)}
        lost = [its_id for its_id in earlier if its_id in unknown]
        if lost:
            registry.censor(
                job.experiment,
                "An earlier Inspect run stopped while the sample was running.",
                request_ids=lost,
            )
            self._look()
