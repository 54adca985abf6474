"""Run Inspect tasks under a plan. Each gets a copy for each model, which the collecting loop feeds with samples."""

import asyncio
import contextvars
import copy
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

from optstop_engine.outcome import ENDED
from plans import BadInput, LooksealError
from plans.errors import require_extra
from registry.collectors.courier import take_in
from registry.collectors.guards import log
from registry.collectors.harness import PerTask, models_by_name, planned_tasks
from registry.collectors.inspect.calls import NO_KEY, SampleEpoch, Watch, watch_calls
from registry.collectors.inspect.endings import ending_of
from registry.collectors.inspect.plans import (
    check_task,
    planned_samples,
    reducer_names,
    reducer_notes,
    score_choices,
    task_folder,
)
from registry.collectors.inspect.tasks import SuiteTask, load_suite
from registry.collectors.job import Ending, Job, Lost, Where
from registry.collectors.journal import shows_working
from registry.collectors.keys import key_for, without_keys
from registry.collectors.loop import Collected, Collector, Options
from registry.collectors.systems import TASK
from registry.protocol.collecting import Request
from registry.readers.harnesses.inspect_samples import was_cancelled

if TYPE_CHECKING:
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.log import EvalSample
    from inspect_ai.model import Model

    from registry.collectors.inspect.tasks import Tasks
else:
    inspect_ai = require_extra("inspect_ai", "inspect")

CONCURRENCY_PER_MODEL = 4
START_PATIENCE_S = 120.0
MAX_RETRIES = 6
"""A model call is retried this often, unless the task says otherwise. Inspect alone would wait forever."""

_LOAD_CODE = ("hf", "vllm", "vllm-completions", "sglang", "transformer_lens", "nnterp")
"""The providers that download the named model and run it on this machine."""


def inspect_tasks(
    registry: Where,
    experiment: str,
    task: "Tasks",
    *,
    task_args: Mapping[str, Any] | None = None,
    models: "Mapping[str, str | Model] | None" = None,
    scorer: PerTask = None,
    key_env: Mapping[str, str] | None = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> "list[inspect_ai.Task]":
    """Return a copy of each task for each model of the plan, to pass together to Inspect's `eval` or `eval_set`.

    The arguments are those of `run_inspect`. The copies wait for each other, so all must run at once.

    Example:
        tasks = inspect_tasks(".lookseal", "sums@1", sums())
        eval_set(tasks, log_dir="logs/sums", max_tasks=len(tasks))
    """
    job = Job(registry, experiment, folder)
    return _LiveRun(job, load_suite(task, task_args), models, scorer, key_env, options).tasks


def run_inspect(
    registry: Where,
    experiment: str,
    task: "Tasks",
    *,
    task_args: Mapping[str, Any] | None = None,
    models: "Mapping[str, str | Model] | None" = None,
    scorer: PerTask = None,
    key_env: Mapping[str, str] | None = None,
    eval_args: Mapping[str, Any] | None = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Collected:
    """Run the tasks for all the plan's models until the seal. Calling it again resumes.

    Args:
        registry: A Registry, or its location.
        experiment: The experiment's name.
        task: A Task, a name as `inspect eval` takes it, a file that lists tasks, or a list of these.
        task_args: Arguments for the tasks that are given by name.
        models: Inspect's model for a plan's model. By default it is the model's release.
        scorer: The score that counts where a task has several, or a mapping from task to score.
        key_env: The environment variable that holds the key of each endpoint in the plan.
        eval_args: Further arguments for Inspect's `eval`.
        folder: The folder for the journal and the finished samples.
        **options: The options of every collector, such as `concurrency` and `max_cost`.

    Example:
        run_inspect(".lookseal", "suite@1", [sums(), words()], eval_args={"retry_on_error": 1})
    """
    if fixed := {"model", "limit", "sample_id", "epochs", "max_tasks"} & (eval_args or {}).keys():
        raise BadInput(f"The plan decides `{min(fixed)}`. Leave it out.")
    job = Job(registry, experiment, folder)
    live = _LiveRun(job, load_suite(task, task_args), models, scorer, key_env, options)
    status = job.registry.status(experiment)
    if status.state in ENDED:
        take_in(job, store_answers=options.get("store_answers", True))
        return Collected(**dict(status), run=job.totals)
    # Only the raw response shows an error that a grader's server sent with the status 200.
    arguments = {"display": "none", "log_model_api": True, **(eval_args or {})}
    with job.draining_on_interrupt():
        logs = inspect_ai.eval(live.tasks, max_tasks=len(live.tasks), **arguments)
    if live.result is None:
        faults = [each.error.message for each in logs if each.error]
        raise live.error or BadInput(
            f"Inspect stopped: {'; '.join(faults) or 'cancelled'}. Run again to resume."
        )
    return live.result


class _LiveRun:
    """One collector serves all the copies of the tasks. It starts with the first of them, and again after a retry."""

    def __init__(
        self,
        job: Job,
        suite: Mapping[str, SuiteTask],
        models: "Mapping[str, str | Model] | None",
        scorer: PerTask,
        key_env: Mapping[str, str] | None,
        options: Options,
    ) -> None:
        self.job, self.options = job, options
        self.result: Collected | None = None
        self.error: Exception | None = None
        self._collecting: asyncio.Task[None] | None = None
        self._keys = [value.strip() for name, value in os.environ.items() if name.endswith("_API_KEY")]
        given = models_by_name(job, models)
        options.setdefault("concurrency", CONCURRENCY_PER_MODEL * len(job.plan.models))
        planned, choices = planned_tasks(job, suite), score_choices(suite, scorer, job.plan.fixtures)
        self._choices = {key: choices[name] for key, name in planned.items()}
        self._samples: dict[str | None, dict[str, Sample]] = {}
        for key, name in planned.items():
            task = suite[name].task
            self._samples[key] = planned_samples(job, key, task.dataset, task_folder(task))
            check_task(job, key, task)
            if len(task.scorer or ()) > 1 and self._choices[key].name is None:
                raise BadInput(
                    f"The task {name} has several scorers. Choose one with --scorer {name}=NAME (scorer=).",
                    code="ambiguous",
                )
            for note in reducer_notes(name, reducer_names(task)):
                log.warning(note)
        job.registry._name_systems(job.experiment, dict.fromkeys(job.plan.models, TASK))
        self._models = {name: self._model(name, given[name], key_env) for name in job.models_to_run()}
        self._sources = {
            (key, model): _Source(self, Watch(job.plan, model)) for key in planned for model in self._models
        }
        self.tasks = [
            self._copy(planned[key], suite[planned[key]].task, model, source)
            for (key, model), source in self._sources.items()
        ]

    def _copy(self, name: str, task: "inspect_ai.Task", model: str, source: "_Source") -> "inspect_ai.Task":
        settings = self.job.plan.models[model].settings
        if unknown := settings.keys() - inspect_ai.model.GenerateConfig.model_fields.keys():
            raise BadInput(f"models.{model}.settings: Inspect has no setting {min(unknown)!r}.")
        config = {"max_retries": MAX_RETRIES} | task.config.model_dump(exclude_none=True) | settings
        pinned = {"experiment": self.job.experiment, "plan_digest": self.job.plan_digest, "model": model}
        watched = copy.copy(self._models[model])  # Inspect hands the same object to whoever names the model
        watched.api = copy.copy(watched.api)
        watch_calls(watched, lambda: source.watch)
        return inspect_ai.task_with(
            copy.copy(task),
            name=name,
            dataset=source,
            model=watched,
            config=inspect_ai.model.GenerateConfig.model_validate(config),
            metadata=(task.metadata or {}) | {"lookseal": pinned},
            fail_on_error=False,  # the plan's failure rule takes its place
            early_stopping=None,
            max_samples=self.options["concurrency"],
        )

    def _model(self, name: str, given: "str | Model | None", key_env: Mapping[str, str] | None) -> "Model":
        release, endpoint = self.job.plan.release_of(name), self.job.plan.models[name].endpoint
        own, api = self.job.plan.models[name].prompt, self.job.plan.models[name].api
        if own and (own.system, own.template) != (None, None):
            raise BadInput(
                f"models.{name}.prompt: an Inspect task's solver writes its own prompts. Remove it."
            )
        if given is None and api != "chat":
            raise BadInput(
                f"models.{name}.api: Inspect reaches a plan's endpoint only through Chat Completions. Name "
                f"Inspect's own provider, as in --model {name}=anthropic/{release}."
            )
        if given is None and endpoint is None and release.partition("/")[0] in _LOAD_CODE:
            raise BadInput(
                f"{release} would be downloaded and run on this machine. A plan cannot do that by itself: "
                f"if you trust it, name it again with --model {name}={release}.",
                code="untrusted",
            )
        if given is None and "?" in (endpoint or ""):
            raise BadInput(
                f"Inspect calls Azure through its own provider. Set AZUREAI_OPENAI_BASE_URL and "
                f"AZUREAI_OPENAI_API_KEY, and add --model {name}=openai/azure/{release}."
            )
        if given is not None and release != name and not f"/{given}".endswith(f"/{release}"):
            raise BadInput(f"The plan pins {name} to the release {release}, so it cannot run as {given}.")
        try:
            if given is None and endpoint is not None:
                key = key_for(endpoint, key_env) or NO_KEY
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
        for source in self._sources.values():
            source.watch.refusal = None
        try:
            with self.job:
                self.result = await Collector(self.job, self._work, **self.options).run()
        except Exception as error:
            self.error = error

    async def _work(self, request: Request) -> Ending:
        self.job.require_runnable(request, self._models)
        job, source, its_id = self.job, self._sources[request.task, request.model], request.request_id
        sample = self._samples[request.task][request.item]
        if request.attempt > 1:  # a log holds each id once in each epoch
            sample = sample.model_copy(update={"id": f"{sample.id} (attempt {request.attempt})"})

        async def send() -> bytes:
            whole = await _with_media_inline(sample)
            await source.started(request.model)
            job.journal.sending(its_id, its_id)
            done = await source.run(whole, request.epoch)
            if evidence := source.watch.lost.get((str(done.id), done.epoch)):
                raise Lost(evidence)
            if done.error and source.watch.refusal:
                job.journal.unanswered(its_id)
                raise source.watch.refusal
            return await asyncio.to_thread(
                lambda: without_keys(
                    done.model_dump_json(exclude_none=True, fallback=str).encode(), self._keys
                )
            )

        logged = json.loads(await job.once(its_id, request, send))
        artifact, inspect_name = job.journal.calls[its_id].artifact, str(self._models[request.model])
        ending = ending_of(job, request.model, inspect_name, logged, self._choices[request.task])
        if not shows_working(ending.status, ending.cause):
            job.journal.unanswered(its_id)
        return ending.model_copy(update={"artifact": artifact})


async def _with_media_inline(sample: "Sample") -> "Sample":
    """Inspect reads the media files only of the samples that a task starts with, and these are added later."""
    images = require_extra("inspect_ai._eval.task.images", "inspect")
    try:
        inline: Sample = await images.materialize_sample_input(
            sample, images.capture_task_input_media([sample])
        )
    except Exception as error:
        raise BadInput(f"The media of sample {sample.id!r} cannot be read: {error!r}.") from error
    return inline


class _Source(inspect_ai.SampleSource):
    """The samples of one model's copy of a task. Inspect reuses it for a retry, so it keeps no cursor."""

    def __init__(self, live: _LiveRun, watch: Watch) -> None:
        self._live, self.watch = live, watch
        self._feeder: asyncio.Task[Any] | None = None
        self._context = contextvars.Context()
        self._enqueued = asyncio.Event()
        self._pending: dict[SampleEpoch, tuple[Sample, asyncio.Future[EvalSample]]] = {}
        self._scored: dict[SampleEpoch, Sample] = {}

    async def started(self, model: str) -> None:
        began = time.monotonic()
        while self._feeder is None:
            if time.monotonic() - began > START_PATIENCE_S:
                raise BadInput(
                    f"A task of {model} is not running. All the plan's tasks must run at once, so pass them "
                    "together, with max_tasks at least their number."
                )
            await self._live.job.wait(0.05)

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
        collecting = self._live.collecting(restart=new_attempt)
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
        if self._live.error:
            raise self._live.error
        return None

    async def sample_complete(self, sample: "EvalSample") -> None:
        run = str(sample.id), sample.epoch
        if sample.error and was_cancelled(sample.error.message):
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

    def _give_up(self, run: SampleEpoch, evidence: str) -> None:
        with suppress(KeyError, asyncio.InvalidStateError):
            self._pending.pop(run)[1].set_exception(Lost(evidence, final=True))
