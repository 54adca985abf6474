"""`run`: an experiment's trials against the OpenAI-compatible endpoints that its plan names."""

import asyncio
import hashlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Unpack
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field, ValidationError

from plans import BadInput, digest
from plans.collection import Model
from registry.collectors import judge
from registry.collectors.endpoint import Endpoint, Failed
from registry.collectors.guards import log
from registry.collectors.job import ENDED, Job, Outcome, Unsent, Where
from registry.collectors.keys import key_for
from registry.collectors.loop import Collected, Collector, Options
from registry.collectors.scorers import OFF_LIST, PythonScorer, scorer_for
from registry.protocol.collecting import Request

DEFAULT_CONCURRENCY = 8

_PLACEHOLDER = re.compile(r"\{([^\W\d][\w -]*)\}")


def run(
    registry: Where,
    experiment: str,
    *,
    key_env: Mapping[str, str] | None = None,
    scorer: str | PythonScorer | None = None,
    rpm: float | None = None,
    timeout: float = 600,
    folder: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Collected:
    """Generate, score and look until the seal. Calling it again resumes.

    `key_env` maps a server's URL to the environment variable that holds its key. `scorer` allows the plan's
    Python scorer. `rpm` limits the requests a minute to each endpoint, and `timeout` the seconds of each.
    """
    if not timeout > 0 or not (rpm is None or rpm > 0):
        raise BadInput("timeout and rpm must be above 0.")
    job = Job(registry, experiment, folder)
    connections = options.setdefault("concurrency", DEFAULT_CONCURRENCY)
    # Enough to keep the endpoint busy while a look is taken, and in a large plan at most a twentieth of it.
    planned = len(job.plan.models) * job.plan.item_count * job.plan.epochs
    options.setdefault("ahead", min(max(planned // 20, 2 * connections), 8 * connections))
    return job.block_on(_Runner(job, key_env, scorer, rpm, timeout, options).run())


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None


class _Choice(BaseModel):
    message: _Message


class _Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0, lt=10**9)
    completion_tokens: int | None = Field(None, ge=0, lt=10**9)


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class _Reply(NamedTuple):
    text: str
    artifact: str
    usage: dict[str, float]
    """Empty when another attempt made the call, and so has paid for it."""


class _Runner:
    def __init__(
        self,
        job: Job,
        key_env: Mapping[str, str] | None,
        scorer: str | PythonScorer | None,
        rpm: float | None,
        timeout: float,
        options: Options,
    ) -> None:
        self.job, self.plan, self.options = job, job.plan, options
        self.judged = self.plan.score.kind == "verdict" or self.plan.scorer.kind == "judge"
        served: dict[str, Model] = {f"models.{name}": model for name, model in self.plan.models.items()}
        if self.judged:
            if not (self.plan.judge and self.plan.judge.release and self.plan.judge.rubric) or scorer:
                raise BadInput(
                    "A judged plan needs judge: {release, endpoint, rubric}, and takes no other scorer."
                )
            served["judge"] = self.plan.judge
        for name, model in served.items():
            if model.endpoint is None:
                raise BadInput(
                    f"The plan has no {name}.endpoint. Register one that has, or name an Inspect task with --inspect."
                )
            if options.get("max_cost") is not None and model.price is None:
                raise BadInput(
                    f"A spending cap needs {name}.price in the plan, as in {{input: 2.5, output: 10}}."
                )
        self._check_prompt()
        self._score = None if self.judged else scorer_for(self.plan, job.columns, scorer)
        urls = sorted({str(model.endpoint) for model in served.values()})
        self._endpoints = {url: Endpoint(job, url, key_for(url, key_env), timeout, rpm) for url in urls}
        self._calling: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._failures: dict[str, Failed] = {}

    def _check_prompt(self) -> None:
        names = _PLACEHOLDER.findall(self.plan.prompt.template)
        missing = [name for name in names if name not in self.job.columns]
        if missing or not names:
            fault = f"uses {{{missing[0]}}}" if missing else "uses no column"
            raise BadInput(
                f"prompt.template {fault}, and the items have: {', '.join(self.job.columns)}. "
                "Register a corrected plan."
            )

    async def run(self) -> Collected:
        collector = Collector(self.job, self._work, **self.options)
        try:
            with self.job:
                if self.job.registry.status(self.job.experiment).state not in ENDED:
                    with suppress(Unsent):
                        for endpoint in self._endpoints.values():
                            log.info("Sending to %s", endpoint.url)
                            await endpoint.check()
                return await collector.run()
        finally:
            for endpoint in self._endpoints.values():
                await endpoint.close()

    async def _work(self, request: Request) -> Outcome:
        began, replies = time.monotonic(), list[_Reply]()
        try:
            outcome = await self._outcome(request, replies)
        except Failed as failure:
            outcome = Outcome(status="failed", note=str(failure))
        self.job.totals.off_list += outcome.note == OFF_LIST
        usage: defaultdict[str, float] = defaultdict(int, seconds=time.monotonic() - began)
        for reply in replies:
            for name, amount in reply.usage.items():
                usage[name] += amount
        artifacts = [reply.artifact for reply in replies]
        if len(artifacts) > 1:
            artifacts = [self.job.journal.store(json.dumps({"responses": artifacts}).encode())]
        return outcome.model_copy(update=usage | {"artifact": artifacts[0] if artifacts else None})

    async def _outcome(self, request: Request, replies: list[_Reply]) -> Outcome:
        plan, columns = self.plan, self.job.item(request).columns
        question = _PLACEHOLDER.sub(lambda found: columns[found[1]], plan.prompt.template)
        messages = [{"role": "system", "content": plan.prompt.system}] if plan.prompt.system else []
        messages.append({"role": "user", "content": question})
        seed = {"seed": plan.seeds[request.epoch - 1]} if plan.seeds else {}
        for name in judge.shown(request) if request.baseline else [request.model]:
            call_id = self._answer_id(request, name) if request.baseline else request.request_id
            replies.append(
                await self._ask(call_id, request, plan.models[name], {"messages": messages} | seed)
            )
        if self._score and plan.scorer.kind in ("exact", "labels"):
            return self._score(replies[0].text, columns)
        if self._score:
            return await asyncio.to_thread(self._score, replies[0].text, columns)
        assert plan.judge is not None
        scale = plan.score_of(request.task or "")
        brief = judge.messages(
            str(plan.judge.rubric), scale, question, columns, [each.text for each in replies]
        )
        try:
            replies.append(
                await self._ask(f"{request.request_id}-judge", request, plan.judge, {"messages": brief})
            )
        except Failed as failure:
            raise Failed(f"the judge: {failure}") from None
        return judge.read(replies[-1].text, request, scale)

    def _answer_id(self, request: Request, model: str) -> str:
        """Verdicts on one item share each model's answer: across candidates, and across display orders."""
        parts = [self.job.folder.name, model, request.task, request.item, request.epoch, request.attempt]
        return "ls-" + hashlib.sha256(json.dumps([self.job.plan_digest, *parts]).encode()).hexdigest()[:32]

    async def _ask(self, call_id: str, request: Request, model: Model, fields: dict[str, Any]) -> _Reply:
        endpoint, journal = self._endpoints[str(model.endpoint)], self.job.journal
        body = model.settings | fields | {"model": model.release}
        async with self._calling.setdefault(call_id, asyncio.Lock()):
            if call_id in self._failures:
                raise self._failures[call_id]
            try:
                response = await self.job.once(
                    call_id,
                    request,
                    lambda: endpoint.complete(call_id, request.request_id, body),
                    (lambda: endpoint.look_up(call_id)) if body.get("store") is True else None,
                )
                try:
                    completion = _Completion.model_validate_json(response)
                except ValidationError:
                    journal.unanswered(call_id)
                    raise Failed(
                        f"not a chat completion: {response[:200].decode(errors='replace')}"
                    ) from None
            except Failed as failure:
                self._failures[call_id] = failure
                raise
        content = completion.choices[0].message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        paying = journal.calls[call_id].owner == request.request_id
        return _Reply(text, digest(response), _usage(completion.usage, model) if paying else {})


def _usage(usage: _Usage | None, model: Model) -> dict[str, float]:
    if usage is None or usage.prompt_tokens is None or usage.completion_tokens is None:
        return {}
    amounts: dict[str, float] = {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
    }
    if model.price:
        amounts["cost"] = model.price.of(usage.prompt_tokens, usage.completion_tokens)
    return amounts
