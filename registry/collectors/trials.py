"""The work of one trial under `run`: ask its models, then score or judge their replies."""

import asyncio
import hashlib
import json
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from optstop_engine.outcome import ENDED
from plans import BadInput, asking, digest
from plans.collection import Model, Price, Scorer, requested_name
from plans.conversation import Message
from registry.collectors import judge
from registry.collectors.endpoint import CallFailed, Endpoint
from registry.collectors.guards import log
from registry.collectors.job import Ending, Job, Unsent, printable
from registry.collectors.keys import key_for
from registry.collectors.loop import Collected, Collector, Options
from registry.collectors.providers import APIS, Api, Carrier, ModelRequest
from registry.collectors.providers.command import Command, Words
from registry.collectors.replies import shown_answer
from registry.collectors.reported import AMOUNTS, DESCRIPTIONS, reported_amounts, reported_ending
from registry.collectors.saved import EarlierReplies
from registry.collectors.scoring import OFF_LIST, PythonScorer, Scorers, require_predictions
from registry.ledger.causes import Cause
from registry.protocol.collecting import Request

LONG_TRIAL_S = 60.0

_JUDGE = "the judge"
_MOST_WARNINGS = 20
_UNSCORED = {
    "error": "ended in an error",
    "filtered": "was filtered",
    "cut_off": "was cut off",
    "unfinished": "has no finish reason that is known as a normal end",
}


class _Reply(NamedTuple):
    text: str
    cause: Cause | None
    served_model: str | None
    artifact: str
    usage: dict[str, float]
    """The usage is empty when another attempt made the call, and so has paid for it."""
    tool_calls: str
    prepaid: bool = False
    reported: Ending | None = None
    """What a service or a command said of the trial."""


class _Askee(NamedTuple):
    """A model or the judge, and the way to it."""

    model: Model
    api: Api
    carrier: Carrier

    @property
    def is_system(self) -> bool:
        return self.api is APIS["service"]


class Runner:
    def __init__(
        self,
        job: Job,
        commands: Mapping[str, Words],
        key_env: Mapping[str, str] | None,
        scorer: str | PythonScorer | None,
        rpm: float | None,
        timeout: float,
        options: Options,
    ) -> None:
        self.job, self.plan, self.options = job, job.plan, options
        self._commands, self._key_env, self._rpm, self._timeout = commands, key_env, rpm, timeout
        if unknown := commands.keys() - self.plan.models.keys():
            raise BadInput(
                f"A command is given for {min(unknown)!r}, and the plan's models are {', '.join(self.plan.models)}."
            )
        self._carriers: dict[object, Carrier] = {}
        self._askees = {
            name: self._askee(name, self.plan.models[name], commands.get(name))
            for name in job.models_to_run()
        }
        worded = {name: not each.is_system for name, each in self._askees.items()}
        tasks = set(job.columns.get("task", [""]))
        if any(worded.values()):  # a system can state its own prediction
            require_predictions(self.plan, tasks)
        if any(map(self._is_judged, tasks)):
            if not (self.plan.judge and self.plan.judge.release and self.plan.judge.rubric):
                raise BadInput("A judged plan needs judge: {release, endpoint, rubric}.")
            self._askees[_JUDGE] = self._askee(_JUDGE, self.plan.judge, None)
        asking.check_prompts(self.plan, job.columns, worded)
        # Systems may give their own scores, and then the items need no expected answers.
        unscored = self.plan.scorer == Scorer() and not (self.plan.task_scorers or "expected" in job.columns)
        has_scorer = _JUDGE in self._askees or any(worded.values()) or not unscored
        self._scorers = Scorers(self.plan, job.columns, scorer) if has_scorer else None
        self._earlier = EarlierReplies(job)
        self._calling: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._failures: dict[str, CallFailed] = {}
        self._warned: set[str] = set()
        self._in_flight: dict[str, tuple[float, Request]] = {}

    def _askee(self, name: str, model: Model, command: Words | None) -> _Askee:
        if command is not None:
            self._carriers[name] = Command(self.job, name, command, self._timeout)
            return _Askee(model, APIS["service"], self._carriers[name])
        field, api = "judge" if name == _JUDGE else f"models.{name}", APIS[model.api]
        if model.endpoint is None:
            ways = f' use `decide` with --results FILE, give it a command with --command "{name}=COMMAND",'
            raise BadInput(
                f"The plan has no {field}.endpoint. Add one,{'' if name == _JUDGE else ways} "
                "or name an Inspect task with --inspect."
            )
        if self.options.get("max_cost") is not None and model.price is None and model.api != "service":
            raise BadInput(
                f"A spending cap needs {field}.price in the plan, as in {{input: 2.5, output: 10}}."
            )
        if refused := model.settings.keys() & api.refused_settings:
            raise BadInput(
                f"{field}.settings.{min(refused)} cannot be sent with api: {model.api}. Remove it, and amend the plan."
            )
        if (place := (model.endpoint, model.api)) not in self._carriers:
            self._carriers[place] = self._endpoint(model)
        return _Askee(model, api, self._carriers[place])

    def _endpoint(self, model: Model) -> Carrier:
        key = key_for(str(model.endpoint), self._key_env, model.api)
        return Endpoint(self.job, str(model.endpoint), model.api, key, self._timeout, self._rpm)

    def _collector(self) -> Collector:
        return Collector(self.job, self._work, **self.options)

    def _price(self, name: str) -> Price | None:
        return self._askees[name].model.price

    def _is_judged(self, task: str) -> bool:
        return self.plan.score.kind == "verdict" or self.plan.scorer_of(task).kind == "judge"

    async def run(self) -> Collected:
        collector = self._collector()
        watching = asyncio.create_task(self._tell_of_long_trials())
        try:
            with self.job:
                if self.job.registry.status(self.job.experiment).state not in ENDED:
                    with suppress(Unsent):
                        for carrier in self._carriers.values():
                            await carrier.check()
                return await collector.run()
        finally:
            watching.cancel()
            if self._scorers:
                self._scorers.close()
            for carrier in self._carriers.values():
                await carrier.close()

    async def _tell_of_long_trials(self) -> None:
        while True:
            await asyncio.sleep(LONG_TRIAL_S / 2)
            now = time.monotonic()
            if long := [each for each in self._in_flight.values() if now - each[0] >= LONG_TRIAL_S]:
                began, request = long[0]
                seconds = timedelta(seconds=round(now - began))
                others = f", the longest of {len(long)} slow trials" if len(long) > 1 else ""
                log.info("%s, item %r has run for %s%s.", request.model, request.item, seconds, others)

    async def _work(self, request: Request) -> Ending:
        began, replies = time.monotonic(), dict[str, _Reply]()
        self._in_flight[request.request_id] = began, request
        try:
            ending = await self._ending(request, replies)
        except CallFailed as failure:
            ending = failure.ending
        finally:
            del self._in_flight[request.request_id]
        self.job.totals.off_list += ending.note == OFF_LIST
        usage: defaultdict[str, float] = defaultdict(int)
        for reply in replies.values():
            for name, amount in reply.usage.items():
                usage[name] += amount
        usage.setdefault("seconds", time.monotonic() - began)
        # A model that gave no reply keeps its place, so that a transcript shows each answer on its side.
        askees = dict.fromkeys([*_models_of(request), *replies]) if replies else {}
        artifacts = [replies[name].artifact if name in replies else "" for name in askees]
        if len(artifacts) > 1:
            artifacts = [self.job.journal.store(json.dumps({"responses": artifacts}).encode())]
        served = {name: reply.served_model for name, reply in replies.items()}
        found = {"artifact": artifacts[0] if artifacts else None, "served_model": served.get(request.model)}
        return ending.model_copy(
            update=usage | found | {"prepaid": any(each.prepaid for each in replies.values())}
        )

    async def _ending(self, request: Request, replies: dict[str, _Reply]) -> Ending:
        """Return how the trial ended. Each reply goes into `replies` at once, since a failure has paid for it too."""
        plan, task, columns = self.plan, request.task or "", self.job.item(request).columns
        await self._answers(request, replies)
        cause = next((reply.cause for reply in replies.values() if reply.cause), None)
        reported = replies[request.model].reported or Ending()
        if any(each.reported and each.reported.status == "abstain" for each in replies.values()):
            return Ending(status="abstain", cause=cause, note=reported.note)
        if reported.score is not None and not request.baseline:
            ending = reported.model_copy(update=dict.fromkeys(AMOUNTS))
        elif self._is_judged(task):
            ending = await self._judged(request, asking.question(plan, task, columns), replies)
            cause = ending.cause or cause
        else:
            ending = await self._scored(request, replies[request.model])
        described = {name: getattr(ending, name) or getattr(reported, name) for name in DESCRIPTIONS}
        return ending.model_copy(update=described | {"cause": cause or ending.cause})

    async def _scored(self, request: Request, reply: _Reply) -> Ending:
        assert self._scorers
        columns = self.job.item(request).columns | (
            {"tool_calls": reply.tool_calls} if reply.tool_calls else {}
        )
        if self.plan.scorer_of(request.task or "").kind in ("exact", "labels", "choice"):
            return self._scorers.score(reply.text, columns)  # too quick to be worth a thread
        return await asyncio.to_thread(self._scorers.score, reply.text, columns)

    async def _answers(self, request: Request, replies: dict[str, _Reply]) -> None:
        """Ask the trial's model, or a verdict's two, and raise CallFailed unless each has given an answer."""
        task, columns = request.task or "", self.job.item(request).columns
        failures: dict[str, CallFailed] = {}
        unsent = False
        if request.baseline and request.request_id in self.job.doubted:
            # Either call may have been made, so no other verdict on the item may make it.
            for name in _models_of(request):
                if (call_id := self._answer_id(request, name)) not in self.job.journal.calls:
                    self.job.journal.sending(call_id, request.request_id)
        for name in _models_of(request):
            call_id = self._answer_id(request, name) if request.baseline else request.request_id
            if name not in self._askees:  # before format 3, reused scores were retried too
                self._askees[name] = self._askee(name, self.plan.models[name], self._commands.get(name))
            bare = self._askees[name].is_system and not asking.is_worded(self.plan, task, name)
            messages = [] if bare else asking.messages(self.plan, task, columns, name)
            try:
                replies[name] = await self._ask(call_id, request, name, messages)
                self._require_scored(name, replies[name])
            except Unsent:  # the other model is still asked, so that one batch carries both calls
                unsent = True
            except CallFailed as failure:
                failures["candidate" if name == request.model else "baseline"] = failure
                if self.plan.failures.counts_as != "worst":  # only there does the other's answer matter
                    break
        if unsent:
            raise Unsent
        if failures:
            # A spoiled reply goes first, since it rules out a retry.
            role, first = min(failures.items(), key=lambda each: each[1].cause == "error")
            by = ("both" if len(failures) > 1 else role) if request.baseline else first.by
            retryable = all(each.retryable for each in failures.values())
            raise CallFailed(str(first), first.cause, first.detail, by, retryable=retryable)

    async def _judged(self, request: Request, question: str, replies: dict[str, _Reply]) -> Ending:
        model, scale = self.plan.judge, self.plan.score_of(request.task or "")
        assert model is not None
        answers = [shown_answer(each.text, each.tool_calls) for each in replies.values()]
        brief = judge.messages(str(model.rubric), scale, question, self.job.item(request).columns, answers)
        try:
            reply = await self._ask(f"{request.request_id}-judge", request, _JUDGE, brief)
            replies[_JUDGE] = reply
            if reply.cause == "cut_off" and self.plan.methods.reads_final_answers:
                return Ending(status="abstain", cause="cut_off", note=f"the reply of {_JUDGE} was cut off")
            self._require_scored(_JUDGE, reply)
        except CallFailed as failure:
            raise CallFailed(
                f"{_JUDGE}: {failure}",
                failure.cause,
                f"{_JUDGE}: {failure.detail}",
                "judge",
                retryable=failure.retryable,
            ) from None
        if reply.reported and reply.reported.score is not None:
            return Ending(score=reply.reported.score)
        return judge.read(reply.text, request, scale)

    def _require_scored(self, name: str, reply: _Reply) -> None:
        if failure := self._failure(name, reply):
            self._warn(f"A trial has no score, since {failure}.")
            raise failure

    def _failure(self, name: str, reply: _Reply) -> CallFailed | None:
        if reply.reported and reply.reported.status == "failed":
            note, by = reply.reported.note or f"{name} reported a failure", reply.reported.failed_by
        elif reply.cause and not self.job.is_scored(reply.cause):
            note, by = f"the reply of {name} {_UNSCORED[reply.cause]}", None
        else:
            return None
        detail = f"{note}. It is saved under its digest, {reply.artifact}."
        return CallFailed(note, reply.cause or "error", detail, by, retryable=reply.cause == "error")

    def _warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            log.warning("%s", printable(message))

    def _answer_id(self, request: Request, model: str) -> str:
        """Return the id under which an item's verdicts share a model's answer, across candidates and orders."""
        parts = [self.job.name, model, request.task, request.item, request.epoch, request.attempt]
        return "ls-" + hashlib.sha256(json.dumps([self.job.plan_digest, *parts]).encode()).hexdigest()[:32]

    def _question(self, request: Request, name: str, messages: list[Message]) -> ModelRequest:
        askee = self._askees[name]
        settings, place = askee.model.settings, [request.task, request.item, request.epoch]
        if askee.api.takes_seeds and (
            name != _JUDGE or (self.plan.methods.scores_strictly and "seed" in settings)
        ):
            settings = asking.seeded(self.plan, settings, request.epoch)
        if askee.is_system:
            settings = {"seed": asking.seed_of(place)} | settings
        trial = request.model_dump(include={"task", "item", "epoch"}) | {
            "model": askee.model.release if name == _JUDGE else name,
            "columns": self.job.item(request).columns,
        }
        return ModelRequest(requested_name(askee.model.release or name), settings, messages, trial)

    async def _ask(self, call_id: str, request: Request, name: str, messages: list[Message]) -> _Reply:
        _, api, carrier = self._askees[name]
        body = api.body(self._question(request, name, messages))
        spare = asking.spare_seed(
            self.plan, body, [self.job.plan_digest, name, request.task, request.item, request.epoch]
        )
        # An amendment numbers its requests anew, so it knows an earlier one by what was asked, and of whom.
        pair = _models_of(request) if name == _JUDGE else ()
        asked = [name, pair, request.task, request.item, request.epoch]
        question, response = _digest_of([*asked, request.attempt, body]), None
        if self.plan.amends:  # where the trial was retried, the retry's answer is the one that counted
            retried = _digest_of([*asked, request.attempt + 1, body])
            response = self._earlier.response(retried) or self._earlier.response(question)
        if response is not None:
            self.job.journal.store(response)
            self.job.totals.recovered += 1
            return self._read(response, request, name)._replace(prepaid=True)
        journal = self.job.journal
        async with self._calling.setdefault(call_id, asyncio.Lock()):
            if call_id in self._failures:
                raise self._failures[call_id]
            try:
                response = await self.job.once(
                    call_id,
                    request,
                    lambda: _complete(carrier, call_id, request.request_id, body, spare),
                    (lambda: carrier.look_up(call_id)) if api.is_listed(body) else None,
                )
            except CallFailed as failure:
                self._failures[call_id] = failure
                raise
            paying = journal.calls[call_id].owner == request.request_id
            try:
                reply = self._read(response, request, name, paying=paying)
            except BadInput:  # another model answered, or a system's report must be corrected
                journal.unanswered(call_id)
                raise
            if (broken := self._failure(name, reply)) and broken.cause in ("error", "unfinished"):
                journal.unanswered(call_id)  # if the setup is at fault, a later run sends the trial again
                self._failures[call_id] = broken
            else:
                journal.asked(question, reply.artifact)
        return reply

    def _read(self, response: bytes, request: Request, name: str, *, paying: bool = False) -> _Reply:
        """Read a response, with what it used if this attempt pays for it."""
        completion, price = self._askees[name].api.read(response), self._price(name)
        text, cause, calls = completion.answer(self.plan.methods.scorer)
        served, usage, reported = completion.model, completion.amounts(price), None
        if self._askees[name].is_system:
            reported = reported_ending(self.job, request, name, completion.report, scored=bool(self._scorers))
            if reported.score is None and (completion.report or {}).keys() >= {"answer", "score"}:
                self._warn(f"{name} gives both an answer and a score. The answer is scored as the plan says.")
            cause, served = reported.cause or cause, reported.served_model
            usage = reported_amounts(reported, price)
        served = None if cause == "error" else served
        self.job.require_same_model(name, served)
        return _Reply(
            text, cause, served, digest(response), usage if paying else {}, calls, reported=reported
        )


async def _complete(
    carrier: Carrier, call_id: str, owner: str, body: dict[str, Any], spare_seed: dict[str, int]
) -> bytes:
    """Send the call, and leave out the spare seed for a server that takes none, as Gemini's and Mistral's do."""
    if spare_seed and carrier.takes_seeds:
        try:
            return await carrier.complete(call_id, owner, body | spare_seed)
        except CallFailed as failure:
            if failure.cause != "error" or not re.match("HTTP (400|422): .*seed", failure.detail or ""):
                raise
            carrier.takes_seeds = False
    return await carrier.complete(call_id, owner, body)


def _digest_of(asked: list[Any]) -> str:
    return digest(json.dumps(asked, sort_keys=True).encode())


def _models_of(request: Request) -> tuple[str, ...]:
    return judge.shown(request) if request.baseline else (request.model,)
