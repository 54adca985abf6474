"""`collect` runs the collecting loop around any function of a model, an item and an epoch."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Unpack

from pydantic import ValidationError

from plans import BadInput, Refused
from registry.collectors.guards import log
from registry.collectors.job import Ending, Item, Job, Lost, Where
from registry.collectors.judge import shown, verdict_score
from registry.collectors.loop import MAX_CONCURRENCY, Collected, Collector, Options
from registry.collectors.replies import salted
from registry.collectors.rescoring import rescore_for
from registry.collectors.systems import of_function
from registry.protocol.collecting import Request

Function = Callable[[Any, Item, int], Any]


def collect(
    registry: Where,
    experiment: str,
    function: Function,
    *,
    folder: str | os.PathLike[str] | None = None,
    mended: bool = False,
    **options: Unpack[Options],
) -> Collected:
    """Call a function for each trial that is needed, until the seal. Calling `collect` again resumes.

    Args:
        registry: The registry, its location, or None for the default one.
        experiment: The name of a registered experiment.
        function: A plain or async `function(model, item, epoch)`, where `item.columns` is the item's row. It
            returns a score, or a dict with `score` or `status` and fields such as `answer` and `cost`. None or an
            exception is a failure. In a plan of verdicts, `model` is the pair of names in display order, and it
            returns one of them, "tie", or None to abstain.
        folder: Where the journal is kept. The default is in the registry's folder.
        mended: Go on although the function's code has changed, because it would have given the same scores so far.
        **options: Any of `concurrency`, `ahead`, `max_cost`, `max_failures`, `lost`, `store_answers` and
            `progress`.

    Returns:
        The experiment's status, with this run's totals in `run`.

    Example:
        >>> collect("my-registry", "first", lambda model, item, epoch: ask(model, item) == "yes")  # doctest: +SKIP
    """
    job = Job(registry, experiment, folder)
    return job.block_on(_collect(job, function, mended, options))


async def collect_async(
    registry: Where,
    experiment: str,
    function: Function,
    *,
    folder: str | os.PathLike[str] | None = None,
    mended: bool = False,
    **options: Unpack[Options],
) -> Collected:
    """Do what `collect` does, with the same parameters, on the caller's event loop."""
    return await _collect(
        await asyncio.to_thread(Job, registry, experiment, folder), function, mended, options
    )


async def _collect(job: Job, function: Function, mended: bool, options: Options) -> Collected:
    systems = dict.fromkeys(job.plan.models, of_function(function))
    await asyncio.to_thread(job.registry._name_systems, job.experiment, systems, mended)
    threads = ThreadPoolExecutor(MAX_CONCURRENCY)  # it starts only as many as are busy at once

    async def call(*arguments: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        returned = await asyncio.get_running_loop().run_in_executor(threads, function, *arguments)
        return await returned if inspect.isawaitable(returned) else returned

    async def work(request: Request) -> Ending:
        its_id = request.request_id
        if its_id in job.journal.calls or its_id in job.doubted:
            raise Lost("The collector stopped while the function was running.", final=True)
        job.journal.sending(its_id, its_id)
        began = time.monotonic()
        try:
            returned = await call(
                shown(request) if request.baseline else request.model, job.item(request), request.epoch
            )
        except Exception as error:
            log.warning("%s, item %r failed: %r", request.model, request.item, error)
            # Receipts are shared, and an exception's text may hold a key.
            returned = {
                "status": "failed",
                "cause": "error",
                "retryable": False,
                "note": type(error).__name__,
            }
        job.journal.unanswered(its_id)  # the loop journals the ending in this same step
        ending = _ending(request, returned, time.monotonic() - began)
        if not isinstance(returned, Mapping) or returned.get("answer") is None or ending.artifact:
            return ending
        body = salted("answer", str(returned["answer"]))
        return ending.model_copy(update={"artifact": job.journal.store(body)})

    with suppress(Refused):  # a collector's token may read no stored answer
        await asyncio.to_thread(rescore_for, job)
    try:
        with job:
            return await Collector(job, work, **options).run()
    finally:
        threads.shutdown(wait=False)


def _ending(request: Request, returned: Any, seconds: float) -> Ending:
    fields = dict(returned) if isinstance(returned, Mapping) else {"score": returned}
    fields.pop("answer", None)
    score = fields.get("score")
    try:
        if score is None:
            if not fields.keys() & {"score", "status"}:
                raise ValueError("it has no score")
            fields.setdefault("status", "abstain" if request.baseline else "failed")
        elif request.baseline:
            winners = {"tie": None} | {name: place for place, name in enumerate(shown(request))}
            if not isinstance(score, str) or score not in winners:
                raise ValueError(f"a verdict is one of {', '.join(winners)}")
            fields["score"] = verdict_score(request, winners[score])
        else:
            fields["score"] = float(score)
        culprits = {
            "judge",
            *(("both", "baseline", "candidate", *shown(request)) if request.baseline else ()),
        }
        if fields.get("failed_by") not in {None, *culprits}:
            raise ValueError(f"failed_by is one of {', '.join(sorted(culprits))}")
        return Ending.model_validate({"seconds": seconds} | fields)
    except (TypeError, ValueError) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        why = f"{first['loc'][0]}: {first['msg']}" if first else error
        raise BadInput(
            f"{request.model}, item {request.item!r}: the function returned {repr(returned)[:200]} ({why}). "
            "It was not stored. Correct the function, and run again.",
            code="bad_score",
        ) from error
