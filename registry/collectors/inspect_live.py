"""Run an Inspect task under a plan: a copy for each model, fed by the collecting loop through a SampleSource."""

import asyncio
import contextvars
import copy
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

from plans import BadInput, LooksealError
from plans.errors import require_extra
from registry.collectors.inspect_plans import load_task, outcome_of, planned_samples
from registry.collectors.job import ENDED, Job, Lost, Outcome, Where
from registry.collectors.keys import key_for, without_keys
from registry.collectors.loop import Collected, Collector, Options
from registry.protocol.collecting import Request

if TYPE_CHECKING:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.log import EvalSample
    from inspect_ai.model import Model
else:
    inspect_ai = require_extra("inspect_ai", "inspect")

CONCURRENCY_PER_MODEL = 4
START_PATIENCE_S = 120.0
MAX_RETRIES = 6
"""Of a model call, unless the task says otherwise. Inspect's own default would wait for a dead server forever."""

_LOAD_CODE = ("hf", "vllm", "vllm-completions", "sglang", "transformer_lens", "nnterp")
"""Providers that download the named model and run it on this machine."""

_ERROR_KIND = re.compile(r"[\w.]{1,80}(?=\()|Error code: \d+")
"""An exception's type or an HTTP status. Receipts are shared, and the rest of the text may hold a key."""

_Run = tuple[str, int]


def inspect_tasks(
    registry: Where,
    experiment: str,
    task: "inspect_ai.Task | str",
    *,
    task_args: Mapping[str, Any] | None = None,
    models: "Mapping[str, str | Model] | None" = None,
    scorer: str | None = None,
    key_env: Mapping[str, str] | None = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> "list[inspect_ai.Task]":
    """A copy of the task for each model of the plan, to pass together to Inspect's `eval` or `eval_set`."""
    return _Session(
        Job(registry, experiment, folder), load_task(task, task_args), models, scorer, key_env, options
    ).tasks


def run_inspect(
    registry: Where,
    experiment: str,
    task: "inspect_ai.Task | str",
    *,
    task_args: Mapping[str, Any] | None = None,
    models: "Mapping[str, str | Model] | None" = None,
    scorer: str | None = None,
    key_env: Mapping[str, str] | None = None,
    eval_args: Mapping[str, Any] | None = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Collected:
    """Run the task for all the plan's models until the seal. Calling it again resumes.

    A model's release is its name in Inspect, unless `models` says otherwise. `scorer` chooses among several
    scores. `eval_args` go to Inspect's `eval`.
    """
    if fixed := {"model", "limit", "sample_id", "epochs", "max_tasks"} & (eval_args or {}).keys():
        raise BadInput(f"The plan decides `{min(fixed)}`. Leave it out.")
    job = Job(registry, experiment, folder)
    session = _Session(job, load_task(task, task_args), models, scorer, key_env, options)
    status = job.registry.status(experiment)
    if status.state in ENDED:
        return Collected(**dict(status), run=job.totals)
    with job.draining_on_interrupt():
        logs = inspect_ai.eval(
            session.tasks, max_tasks=len(session.tasks), **{"display": "none", **(eval_args or {})}
        )
    if session.result is None:
        faults = [log.error.message for log in logs if log.error]
        raise session.error or BadInput(
            f"Inspect stopped: {'; '.join(faults) or 'cancelled'}. Run again to resume."
        )
    return session.result


class _Session:
    """One collector behind all the models' tasks. It starts with the first of them, and again after a retry."""

    def __init__(
        self,
        job: Job,
        task: "inspect_ai.Task",
        models: "Mapping[str, str | Model] | None",
        scorer: str | None,
        key_env: Mapping[str, str] | None,
        options: Options,
    ) -> None:
        self.job, self.scorer, self.options = job, scorer, options
        self.samples = planned_samples(job, task.dataset)
        self.result: Collected | None = None
        self.error: Exception | None = None
        self._collecting: asyncio.Task[None] | None = None
        self._keys = [value.strip() for name, value in os.environ.items() if name.endswith("_API_KEY")]
        if stray := (models or {}).keys() - job.plan.models.keys():
            raise BadInput(f"{min(stray)!r} is not among the plan's models: {', '.join(job.plan.models)}.")
        if len(task.scorer or ()) > 1 and scorer is None:
            raise BadInput(
                f"The task {task.name} has several scorers. Choose one with --scorer (scorer=).",
                code="ambiguous",
            )
        concurrency = options.setdefault("concurrency", CONCURRENCY_PER_MODEL * len(job.plan.models))
        self.sources = {name: _Source(self) for name in job.plan.models}
        self.tasks = []
        for name, source in self.sources.items():
            settings = job.plan.models[name].settings
            if unknown := settings.keys() - inspect_ai.model.GenerateConfig.model_fields.keys():
                raise BadInput(f"models.{name}.settings: Inspect has no setting {min(unknown)!r}.")
            config = {"max_retries": MAX_RETRIES} | task.config.model_dump(exclude_none=True) | settings
            pinned = {"experiment": job.experiment, "plan_digest": job.plan_digest, "model": name}
            self.tasks.append(
                inspect_ai.task_with(
                    copy.copy(task),
                    dataset=source,
                    model=self._model(name, (models or {}).get(name), key_env),
                    config=inspect_ai.model.GenerateConfig.model_validate(config),
                    metadata=(task.metadata or {}) | {"lookseal": pinned},
                    fail_on_error=False,  # the plan's failure rule takes its place
                    early_stopping=None,
                    max_samples=concurrency,
                )
            )

    def _model(self, name: str, given: "str | Model | None", key_env: Mapping[str, str] | None) -> "Model":
        release, endpoint = self.job.plan.release_of(name), self.job.plan.models[name].endpoint
        if given is None and endpoint is None and release.partition("/")[0] in _LOAD_CODE:
            raise BadInput(
                f"{release} would be downloaded and run on this machine. A plan cannot do that by itself: "
                f"if you trust it, name it again with --model {name}={release}.",
                code="untrusted",
            )
        if given is not None and release != name and not f"/{given}".endswith(f"/{release}"):
            raise BadInput(f"The plan pins {name} to the release {release}, so it cannot run as {given}.")
        try:
            if given is None and endpoint is not None:
                key = key_for(endpoint, key_env) or "none"
                self._keys.append(key)
                return inspect_ai.model.get_model(
                    f"openai-api/lookseal/{release}", base_url=endpoint, api_key=key
                )
            return inspect_ai.model.get_model(given or release)
        except LooksealError:
            raise
        except Exception as error:
            raise BadInput(
                f"Inspect cannot load the model {given or release}: {error} See --model."
            ) from error

    def collecting(self, *, restart: bool) -> asyncio.Task[None]:
        if self._collecting is None or (restart and self._collecting.done() and self.result is None):
            self._collecting = asyncio.create_task(self._collect(), context=contextvars.Context())
        return self._collecting

    async def _collect(self) -> None:
        self.error = None
        try:
            with self.job:
                self.result = await Collector(self.job, self._work, **self.options).run()
        except Exception as error:
            self.error = error

    async def _work(self, request: Request) -> Outcome:
        job, source, its_id = self.job, self.sources[request.model], request.request_id
        sample = self.samples[request.item]
        if request.attempt > 1:  # a log holds each id once in each epoch
            sample = sample.model_copy(update={"id": f"{sample.id} (attempt {request.attempt})"})

        async def send() -> bytes:
            await source.started(request.model)
            job.journal.sending(its_id, its_id)
            done = await source.run(sample, request.epoch)
            return await asyncio.to_thread(
                lambda: without_keys(
                    done.model_dump_json(exclude_none=True, fallback=str).encode(), self._keys
                )
            )

        logged = json.loads(await job.once(its_id, request, send))
        usage = logged.get("model_usage", {}).values()
        fields = {"artifact": job.journal.calls[its_id].artifact, "seconds": logged.get("total_time")}
        for ours, theirs in {
            "input_tokens": "input_tokens",
            "output_tokens": "output_tokens",
            "cost": "total_cost",
        }.items():
            fields[ours] = (
                sum(amounts) if (amounts := [each[theirs] for each in usage if theirs in each]) else None
            )
        if fields["cost"] is None and (price := job.plan.models[request.model].price) and usage:
            fields["cost"] = price.of(fields["input_tokens"], fields["output_tokens"])
        if "error" in logged:  # whatever its score, as when the log is imported
            job.journal.unanswered(its_id)
            kind = _ERROR_KIND.match(logged["error"]["message"])
            return Outcome(
                status="failed", note=f"{kind[0] if kind else 'An error'} (see the Inspect log)", **fields
            )
        notes = [f"{logged['limit']['type']} limit"] if "limit" in logged else []
        notes += [f"{len(logged['error_retries'])} retries in Inspect"] if logged.get("error_retries") else []
        outcome = outcome_of(
            {name: score.get("value") for name, score in logged.get("scores", {}).items()}, self.scorer
        )
        return outcome.model_copy(update=fields | {"note": ", ".join(notes) or outcome.note})


class _Source(inspect_ai.SampleSource):
    """One model's samples. Inspect reuses this object when it retries the task, so it keeps no cursor."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._feeder: asyncio.Task[Any] | None = None
        self._context = contextvars.Context()
        self._enqueued = asyncio.Event()
        self._pending: dict[_Run, tuple[Sample, asyncio.Future[EvalSample]]] = {}
        self._scored: dict[_Run, Sample] = {}

    async def started(self, model: str) -> None:
        began = time.monotonic()
        while self._feeder is None:
            if time.monotonic() - began > START_PATIENCE_S:
                raise BadInput(
                    f"The task of {model} is not running. All the plan's tasks must run at once, so pass them "
                    "together, with max_tasks at least their number."
                )
            await self._session.job.wait(0.05)

    async def run(self, sample: "Sample", epoch: int) -> "EvalSample":
        done: asyncio.Future[EvalSample] = asyncio.get_running_loop().create_future()
        self._pending[str(sample.id), epoch] = sample, done
        self._context.run(inspect_ai.enqueue_sample, sample, epoch=epoch)
        self._enqueued.set()
        return await done

    async def next_samples(self) -> "list[Sample] | None":
        feeder = asyncio.current_task()
        assert feeder is not None
        new_attempt = feeder is not self._feeder
        collecting = self._session.collecting(restart=new_attempt)
        if new_attempt:
            self._detach(self._feeder)
            self._feeder, self._context = feeder, contextvars.copy_context()
            feeder.add_done_callback(self._detach)
            if self._scored:  # Inspect takes these from the failed log, which it then deletes
                for (_, epoch), sample in self._scored.items():
                    inspect_ai.enqueue_sample(sample, epoch=epoch)
                return []
        if not collecting.done():
            enqueued = self._enqueued = asyncio.Event()
            wake = lambda _: enqueued.set()  # noqa: E731
            collecting.add_done_callback(wake)
            await enqueued.wait()
            collecting.remove_done_callback(wake)
            return []
        if self._session.error:
            raise self._session.error
        return None

    async def sample_complete(self, sample: "EvalSample") -> None:
        run = str(sample.id), sample.epoch
        if sample.error and sample.error.message.startswith(("CancelledError(", "Cancelled(")):
            self._give_up(run, "The sample was cancelled in Inspect.")
        elif run in self._pending:
            given, done = self._pending.pop(run)
            if not sample.error:
                self._scored[run] = given
            with suppress(asyncio.InvalidStateError):
                done.set_result(sample)

    async def sample_abandoned(self, sample: "Sample", epoch: int) -> None:
        self._give_up((str(sample.id), epoch), "The sample was cancelled in Inspect.")

    def _detach(self, feeder: object) -> None:
        if feeder is self._feeder:
            self._feeder = None
            for run in list(self._pending):
                self._give_up(run, "The Inspect task ended while the sample was running.")

    def _give_up(self, run: _Run, evidence: str) -> None:
        with suppress(KeyError, asyncio.InvalidStateError):
            self._pending.pop(run)[1].set_exception(Lost(evidence, final=True))
