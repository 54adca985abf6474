"""Early stopping for an Inspect task under a precision plan. It never waits for a sample, so it cannot stall."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import to_jsonable_python

from optstop_engine.outcome import ENDED
from plans import BadInput, Refused
from plans.errors import require_extra
from registry.collectors.courier import Courier
from registry.collectors.guards import Streaks, log
from registry.collectors.harness import planned_items
from registry.collectors.inspect.calls import SampleEpoch, Watch, watch_calls
from registry.collectors.inspect.endings import ScoreChoice, ending_of, failure
from registry.collectors.inspect.plans import (
    SCORE_FIXTURE,
    item_id,
    planned_samples,
    reducer_notes,
    samples_by_item,
)
from registry.collectors.job import Ending, Job, ModelChanged, Where
from registry.collectors.journal import Row, key_of, shows_working
from registry.collectors.replies import salted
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


class _Caller(NamedTuple):
    """The model and task for which Inspect is calling, with the place of each item in the plan."""

    model: str
    inspect_name: str
    task: str | None
    places: dict[str, int]
    score: ScoreChoice
    watch: Watch
    streaks: Streaks


_CALLER: ContextVar[_Caller | None] = ContextVar("caller", default=None)
"""Inspect shares one manager among the models, and its callbacks do not name theirs."""


def _caller() -> _Caller:
    caller = _CALLER.get()
    assert caller is not None
    return caller


def _current_watch() -> Watch | None:
    caller = _CALLER.get()
    return caller.watch if caller else None


class EarlyStopper:
    """A task's `early_stopping` that logs each sample, takes the plan's looks, and skips the decided groups.

    Args:
        registry: The registry, its location, or None for the default one.
        experiment: The experiment's name.
        scorer: The score that counts, if the task has several.
        max_failures: Stop after this many errors in a row, without counting them. 0 counts every error.
        store_answers: Whether the registry keeps each sample's answer.

    Example:
        Task(dataset, generate(), scorer=match(), epochs=10, early_stopping=EarlyStopper(".lookseal", "sums@1"))
    """

    def __init__(
        self,
        registry: Where,
        experiment: str,
        *,
        scorer: str | None = None,
        max_failures: int = 10,
        store_answers: bool = True,
    ) -> None:
        if not isinstance(experiment, str):
            raise BadInput(
                'Give a registry and then an experiment, as in EarlyStopper(".lookseal", "sums@1").'
            )
        self._job = job = Job(registry, experiment)
        self._max_failures, self._store_answers = max_failures, store_answers
        self._courier = Courier(job, store_answers=store_answers)
        self._scorer = scorer
        if job.plan.family is not None or job.plan.failures.retries:
            raise BadInput(
                "Early stopping cannot pair models or retry trials, so it takes plans with only `precision`, "
                "and no failures.retries. Run this one with `lookseal run --inspect`."
            )
        self._status = job.registry.status(job.experiment)
        self._epoch_order = job.registry.epoch_order(job.experiment) if job.plan.epochs > 1 else None
        self._callers: list[_Caller] = []
        self._wanted: list[Trial] = []
        self._requests: dict[Trial, Request] = {}
        self._running: dict[Trial, Request] = {}
        self._lost: dict[str, Request] = {}
        self._lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    def ordered(self, dataset: "Sequence[Sample]", task: str | None = None) -> "list[Sample]":
        """Return the plan's samples in the order that the looks need, so that it can stop within the first epoch.

        A plan of several tasks needs the name of this one as `task`.
        """
        job, key = self._job, self._task_key(task)
        found, planned = samples_by_item(dataset), planned_items(job, key)
        everything = job.plan.item_count * len(job.plan.models) * job.plan.epochs
        due = job.registry.next(job.experiment, ahead=everything, lease=0).trials
        order = dict.fromkeys([*(trial.item for trial in due if trial.task == key), *planned])
        return [found[item] for item in order if item in found]  # `start_task` refuses any that is missing

    async def start_task(self, task: "EvalSpec", samples: "list[Sample]", epochs: int) -> str:
        plan, key = self._job.plan, self._task_key(task.task)
        planned_samples(self._job, key, samples, Path(task.task_file or ".").parent)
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
        for note in reducer_notes(task.task, task.config.epochs_reducer):
            log.warning(note)
        chosen = plan.fixtures.get(SCORE_FIXTURE.format(task.task), self._scorer)
        score = ScoreChoice(chosen, [each.name for each in task.scorers or ()])
        watch = Watch(
            plan, names[0], lambda id, epoch: trial.epoch if (trial := self._trial(id, epoch)) else epoch
        )
        streaks = Streaks(self._job, self._max_failures)
        self._begin(_Caller(names[0], task.model, key, planned_items(self._job, key), score, watch, streaks))
        await self._exchange()
        await asyncio.to_thread(self._look)  # one may have been due when an earlier run stopped
        return f"lookseal {plan.experiment} {self._job.plan_digest}"

    async def schedule_sample(self, id: str | int, epoch: int) -> "EarlyStop | None":
        trial = self._trial(id, epoch)
        if trial in self._running:  # Inspect's own retry, within the same attempt
            return None
        caller = _caller()
        if caller.streaks.failing or caller.watch.refusal:
            raise await caller.watch.stop(caller.streaks.refusal(caller.model))
        reason = "not in the plan" if trial is None else self._decision(trial)
        if trial is not None and reason is None:
            self._wanted.append(trial)
            await self._exchange()
            request = self._requests.pop(trial)
            if request.send:
                self._running[trial] = request
                self._job.journal.sending(request.request_id, request.request_id)
                # Inspect does not report errors to a manager, but the sample's asyncio task ends all the same.
                _when_task_ends(lambda ended: self._ended(caller, trial, (str(id), epoch), ended.cancelled()))
                return None
            reason = self._decision(trial) or "already attempted"
        return inspect_ai.util.EarlyStop(id=id, epoch=epoch, reason=reason)

    async def complete_sample(self, id: str | int, epoch: int, scores: "dict[str, SampleScore]") -> None:
        if (trial := self._trial(id, epoch)) is None:
            return
        if trial not in self._running:
            # Inspect took it from an earlier log and shows only its score, which cannot tell a cut-off reply.
            self._wanted.append(trial)
            await self._exchange()
            if (request := self._requests.pop(trial)).send:
                await asyncio.to_thread(self._censor, {request.request_id: request})
            return
        caller, job = _caller(), self._job
        sample = _current_sample(scores)
        ending = ending_of(job, caller.model, caller.inspect_name, sample, caller.score)
        if self._store_answers:
            body = salted("answer", sample["output"].get("completion", ""))
            ending = ending.model_copy(update={"artifact": job.journal.store(body)})
        changed = None
        try:
            job.require_same_model(caller.model, ending.served_model)
        except ModelChanged as error:
            changed, ending = error, error.ending(caller.model)
        if (
            str(id),
            epoch,
        ) not in caller.watch.lost:  # else a solver has caught the error, and `_ended` censors it
            self._finish(caller, self._running[trial], ending)
            del self._running[trial]
        await self._exchange()
        if changed:
            raise changed

    async def complete_task(self) -> dict[str, Any]:
        await asyncio.sleep(0)  # lets the last samples' callbacks run
        caller = _caller()
        refusal = caller.streaks.settle(ending=False)
        await self._exchange()
        if reason := caller.watch.refusal or refusal:
            raise reason
        current = await asyncio.to_thread(self._job.registry.status, self._job.experiment)
        return current.model_dump(
            mode="json", include={"experiment", "plan_digest", "state", "formal", "looks", "trials", "groups"}
        )

    def _task_key(self, name: str | None) -> str | None:
        """Return the task's name in the plan's items, which is None if they have no task column."""
        tasks: set[str | None] = set(self._job.columns.get("task", [None]))
        if len(tasks) > 1 and name not in tasks:
            raise BadInput(f"The task {name} is not among the plan's: {', '.join(sorted(map(str, tasks)))}.")
        return name if len(tasks) > 1 else tasks.pop()

    def _trial(self, id: str | int, epoch: int) -> Trial | None:
        """One fresh run is like another, so Inspect's first epoch is the one that the plan takes first."""
        caller, item = _caller(), item_id(id)
        if item not in caller.places or epoch > self._job.plan.epochs:
            return None
        registered = self._epoch_order[caller.places[item]][epoch - 1] if self._epoch_order else epoch
        return Trial(model=caller.model, task=caller.task, item=item, epoch=registered)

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

    def _begin(self, caller: _Caller) -> None:
        """Open the journal, which tells a later run what was never answered, for as long as a task is running."""
        if not self._callers:
            self._job.__enter__()
            self._job.learn_served_models(self._status)
            caller.streaks.take_back_unproven()
        self._callers.append(caller)
        _CALLER.set(caller)
        watch_calls(inspect_ai.model.get_model(), _current_watch)
        _when_task_ends(lambda _: self._end(caller))

    def _end(self, caller: _Caller) -> None:
        """Store what is left. Inspect does not call `complete_task` for a task that has failed."""
        caller.streaks.settle(ending=True)
        self._callers.remove(caller)
        if not self._callers:
            with closing(self._job.journal):
                self._courier.deliver(self._ready_rows(), list(self._job.journal.requested))
                self._commit(self._lost, {}, look=True)

    def _finish(self, caller: _Caller, request: Request, ending: Ending) -> None:
        self._job.journal.finished(request, self._job.row(request, request.request_id, ending))
        if shows_working(ending.status, ending.cause):
            caller.streaks.worked(caller.model, time.monotonic())
        else:
            self._job.journal.unanswered(request.request_id)
            caller.streaks.failed(request, ending.detail or "no score")

    def _ended(self, caller: _Caller, trial: Trial, key: SampleEpoch, cancelled: bool) -> None:
        """Note a sample that gave no score. A cancelled one stays requested, and the next run censors it."""
        if (request := self._running.pop(trial, None)) is None:
            return
        watch = caller.watch
        if key in watch.lost:
            self._lost[request.request_id] = request
        elif (watch.refusal and not cancelled) or (
            cancelled and key not in watch.answered and (watch.refusal or key in watch.errors)
        ):
            self._job.journal.unanswered(request.request_id)
        elif not cancelled:
            ending = failure(watch.errors.get(key, "the sample's error"))
            self._finish(caller, request, ending)

    def _ready_rows(self) -> dict[str, Row]:
        withheld = {key for each in self._callers for key in each.streaks.withheld}
        return {key: row for key, row in self._job.journal.results.items() if key not in withheld}

    async def _exchange(self) -> None:
        """Store and log for all who are waiting, so that commits are batched."""
        loop, journal = asyncio.get_running_loop(), self._job.journal
        if self._lock is None or self._lock[0] is not loop:  # eval_set retries on a new loop
            self._lock = loop, asyncio.Lock()
        async with self._lock[1]:
            rows, wanted, lost = self._ready_rows(), self._wanted, self._lost
            self._wanted, self._lost = [], {}
            journal.hold([each for each in wanted if key_of(each) not in journal.held], secrets.token_hex(8))
            by_claim = defaultdict(list)
            for trial in wanted:
                by_claim[journal.held[key_of(trial)]].append(trial)
            ready = bool(rows) and (await self._courier.exchange(rows)).state == "LOOK_READY"
            if ready or wanted or lost:
                await asyncio.to_thread(self._commit, lost, by_claim, look=ready)

    def _commit(self, lost: dict[str, Request], wanted: dict[str, list[Trial]], *, look: bool) -> None:
        job, registry, journal = self._job, self._job.registry, self._job.journal
        if look:
            self._look()
        for claim, trials in wanted.items():
            for trial, request in zip(
                trials, registry.request(job.experiment, trials, claim=claim), strict=True
            ):
                ended = key_of(trial) in journal.results
                sent = request.request_id in journal.calls or key_of(trial) in journal.doubted
                self._requests[trial] = request.model_copy(
                    update={"send": request.send and not (sent or ended)}
                )
                if self._requests[trial].send:
                    journal.logged(trial, request.request_id)
                elif not ended:
                    lost[request.request_id] = request
        # After the seal nothing is logged, so a refused request tells of no earlier attempt.
        if lost and registry.status(job.experiment).state not in ENDED:
            self._censor(lost)

    def _look(self) -> None:
        with suppress(Refused):
            self._job.registry.look(self._job.experiment)
        self._status = self._job.registry.status(self._job.experiment)

    def _censor(self, earlier: dict[str, Request]) -> None:
        """Censor these attempts, but leave those that have ended as they are."""
        job, registry = self._job, self._job.registry
        registry.ingest(job.experiment, [job.unknown_row(each) for each in earlier.values()])
        unknown = {each.request_id for each in registry.reconcile(job.experiment)}
        lost = [its_id for its_id in earlier if its_id in unknown]
        if lost:
            registry.censor(
                job.experiment,
                "The sample's reply was lost, or an earlier Inspect run stopped while it was running.",
                request_ids=lost,
            )
            self._look()


def _when_task_ends(callback: Callable[[asyncio.Task[Any]], None]) -> None:
    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(callback)


def _current_sample(scores: "dict[str, SampleScore]") -> dict[str, Any]:
    """Gather the running sample as a log would hold it. Inspect gives a manager only the scores."""
    state = require_extra("inspect_ai.solver._task_state", "inspect").sample_state()
    sample = {
        "scores": {name: each.score for name, each in scores.items()},
        "output": state.output,
        "model_usage": require_extra("inspect_ai.model._model", "inspect").sample_model_usage(),
        "events": [
            each for each in inspect_ai.log.transcript().events if each.event in ("model", "span_begin")
        ],
    }
    logged: dict[str, Any] = to_jsonable_python(
        sample, exclude={"events": {"__all__": {"input", "tools"}}}, exclude_none=True, fallback=str
    )
    return logged
