"""What every collector knows about its experiment, and the ways in which an attempt can end."""

import asyncio
import hashlib
import os
import secrets
import signal
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from plans import BadInput, digest
from plans.asking import own_messages
from plans.conversation import Message
from registry.api import DEFAULT_LOCATION, Registry
from registry.collectors.journal import Journal, Row, saved_response
from registry.ledger.causes import Cause
from registry.ledger.status import ExperimentStatus
from registry.ledger.trials import Trial
from registry.protocol.collecting import Request
from registry.readers.schema import MAX_NOTE

T = TypeVar("T")
Where = Registry | str | os.PathLike[str] | None
"""Callers give a registry, its location, or None for the default one."""

_OWNER_FILE = "plan-digest"


class Lost(Exception):
    """The call may have run, and its response is not here. It is `final` once looking it up has been tried."""

    def __init__(self, evidence: str, *, final: bool = False) -> None:
        super().__init__(evidence)
        self.final = final


class Unsent(Exception):
    """The run is stopping, and this attempt's next call has not left. A later run makes it."""


class ModelChanged(BadInput):
    """A reply names another model than earlier replies did."""

    code = "model_changed"

    def __init__(self, model: str, before: str, served: str, *, first: bool) -> None:
        super().__init__(
            f"The replies of {model} named the model {before!r}, and now they name {served!r}. Scores of two models "
            f"must not be mixed, so the run stopped. Serve {before!r} again to go on, or abandon the experiment."
        )
        self.model, self.served, self.first = model, served, first

    def ending(self, model: str) -> "Ending":
        """Return the ending that records the change on a trial of this model."""
        served = self.served if self.model == model else None
        return Ending(status="failed", cause="error", note="another model answered", served_model=served)


class Ending(BaseModel):
    """How an attempt ended."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
    status: Literal["ok", "failed", "abstain"] = "ok"
    score: float | None = None
    cause: Cause | None = None
    failed_by: str | None = None
    """Who failed: `judge`, or for a verdict `baseline`, `candidate`, `both` or one of the two models."""
    retryable: bool = Field(True, exclude=True)
    """False for an error that may come of the item, such as a crash. A retry by default would flatter its model."""
    served_model: str | None = None
    resends: int | None = Field(None, ge=0, lt=10**6)
    note: str | None = None
    """Auditors read the note, so it holds nothing of an item, an answer or an address."""
    detail: str | None = Field(None, exclude=True)
    """An error's own words are shown to whoever runs the collector, and are not stored."""
    prepaid: bool = Field(False, exclude=True)
    """An earlier experiment paid for the reply, so having no cost says nothing about the next trial's."""
    predicted: str | None = None
    label: str | None = None
    confidence: float | None = None
    artifact: str | None = Field(None, pattern=r"^[!-~]{1,200}$")
    input_tokens: int | None = Field(None, ge=0, lt=10**12)
    output_tokens: int | None = Field(None, ge=0, lt=10**12)
    cost: float | None = Field(None, ge=0)
    seconds: float | None = Field(None, ge=0)


class Totals(BaseModel):
    """What one run of a collector did. They hold no score, so watching them is not a look."""

    trials: int = 0
    failed: int = 0
    abstained: int = 0
    censored: int = 0
    off_list: int = 0
    """The answers outside the scorer's labels."""
    causes: dict[Cause, int] = {}
    """The number of replies that were not ordinary answers, by cause."""
    recovered: int = 0
    """The responses that were found on disk or by their id, and so were not asked for again."""
    resent: int = 0
    """The sends that were repeated, because the server gave no answer to them."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    seconds: float = 0
    in_flight: int = 0
    looks: int = 0

    def add(self, ending: Ending) -> None:
        self.trials += 1
        self.failed += ending.status == "failed"
        self.abstained += ending.status == "abstain"
        if ending.cause:
            self.causes[ending.cause] = self.causes.get(ending.cause, 0) + 1
        self.input_tokens += ending.input_tokens or 0
        self.output_tokens += ending.output_tokens or 0
        self.cost += ending.cost or 0


class Item(str):
    """An item is its id, as a string. Its row of the item file is `columns`."""

    columns: dict[str, str]

    @property
    def messages(self) -> list[Message] | None:
        """The item's conversation, if its `messages` or its `input` is one."""
        return own_messages(self.columns)


class Job:
    def __init__(
        self, registry: Where, experiment: str, folder: str | os.PathLike[str] | None = None
    ) -> None:
        self.registry = registry if isinstance(registry, Registry) else Registry(registry)
        self.experiment = experiment = self.registry.latest(experiment, amended=True)
        found = self.registry.plan(experiment)
        self.plan, self.plan_digest, self.columns = found.plan, found.plan_digest, found.items
        if self.plan.people:
            raise BadInput(
                f"People give the scores of {experiment}, so nothing is run. `lookseal rate` gives them a page "
                "or a sheet, and `ingest` takes their ratings."
            )
        ids = self.columns["item"]
        self._rows = {
            key: n for n, key in enumerate(zip(self.columns.get("task", [None] * len(ids)), ids, strict=True))
        }
        self.given_folder = folder
        self.folder = run_folder(self.registry.location, self.plan_digest, folder)
        self.totals = Totals()
        self.stopping = False
        self.interrupted = False
        self.doubted: set[str] = set()
        """The journal cannot vouch for these attempts, so any of their calls may have been made."""
        self.resends: Counter[str] = Counter()
        """The number of repeated sends of each attempt in flight, by its request id."""
        self.earlier: dict[str, str] = {}
        """The response to each question that the experiments before an amendment have paid for."""
        self._evidence: dict[str, str] = {}
        self.journal: Journal

    def __enter__(self) -> Self:
        self.journal = Journal(self.folder, keep=bool(self.given_folder))
        if not (owner := self.folder / _OWNER_FILE).exists():
            owner.write_text(self.plan_digest)
        self.stopping = self.interrupted
        return self

    def __exit__(self, *_: object) -> None:
        self.journal.close()

    @cached_property
    def name(self) -> str:
        """A name for the experiment's collecting that is the same on every machine."""
        return self.registry._agreed(self.experiment, "name", self.folder.name)

    def models_to_run(self) -> list[str]:
        """Return the plan's models, less any whose reused scores cover all of its trials."""
        plan = self.plan
        if not any(model.reuse or model.results_digest for model in plan.models.values()):
            return list(plan.models)
        trials = plan.item_count * plan.epochs
        models = self.registry.status(self.experiment).models
        covered = {each.model for each in models if sum(part.trials for part in each.reused) >= trials}
        return [name for name in plan.models if name not in covered]

    def require_runnable(self, trial: Trial, models: Container[str]) -> None:
        if trial.model not in models:
            raise BadInput(
                f"Under this plan's failures.retries, {trial.model} must run item {trial.item!r} again, but all its "
                "scores were pinned or reused. Hand in the attempts that `lookseal next` lists, and run again."
            )

    def item(self, trial: Trial) -> Item:
        item, row = Item(trial.item), self._rows[trial.task, trial.item]
        item.columns = {name: cells[row] for name, cells in self.columns.items()}
        return item

    def is_scored(self, cause: Cause | None) -> bool:
        """Say whether the plan scores a reply with this cause. If not, its trial has no score."""
        if cause == "cut_off":
            return self.plan.failures.cut_off == "scored"
        return cause not in ("error", "unfinished") and (
            cause != "filtered" or not self.plan.methods.reads_final_answers
        )

    def learn_served_models(self, status: ExperimentStatus) -> None:
        """Take from the registry the names that replies gave to runs in other folders."""
        for replies in status.replies:
            for name in replies.served_models:
                if name not in self.journal.served_models[replies.model]:
                    self.journal.served(replies.model, name)

    def require_same_model(self, model: str, served: str | None) -> None:
        """Remember the name in a model's first reply, and raise ModelChanged for a reply with another."""
        if not (served := printable(served or "")[:200]):
            return
        known = self.journal.served_models[model]
        if not known and model not in self.plan.models:  # no receipt names the model that judged
            self.journal.served(model, self.registry._agreed(self.experiment, "judge", served))
        if first := served not in known:
            self.journal.served(model, served)
            if model not in self.plan.models:
                key, own = f"judge-{digest(served.encode())}", secrets.token_hex(8)
                first = self.registry._agreed(self.experiment, key, own) == own
        if served != known[0]:
            raise ModelChanged(model, known[0], served, first=first)

    def row(self, trial: Trial, request_id: str | None, ending: Ending) -> Row:
        """Return an ending as `ingest` takes it. It is checked here, since a bad row would hold up its batch."""
        scale, score = self.plan.score_of(trial.task or ""), ending.score
        if ending.status == "ok" and (
            score is None or not scale.min <= score <= scale.max or (scale.kind != "continuous" and score % 1)
        ):
            raise BadInput(
                f"{trial.model}, item {trial.item!r}: the score {score} does not fit the plan's {scale.kind} scale, "
                f"{scale.min:g}..{scale.max:g}. It was not stored. Correct the scoring, and run again.",
                code="bad_score",
            )
        fields = {name: getattr(trial, name) for name in Trial.model_fields if name != "candidate"}
        fields |= ending.model_dump() | {"request_id": request_id, "time": datetime.now(UTC).isoformat()}
        fields |= {name: printable(fields[name]) for name in ("note", "predicted", "label") if fields[name]}
        fields["served_model"] = printable(ending.served_model or "")[:200] or None
        fields["score"] = score if ending.status == "ok" else None
        if ending.cause == "error" and not ending.retryable and self.plan.failures.retries is None:
            fields["retryable"] = "false"
        fields["release"] = self.plan.release_of(trial.model)
        fields["judge"] = self.plan.judge and self.plan.judge.release
        return {name: value for name, value in fields.items() if value is not None}

    def unknown_row(self, request: Request, note: str | None = None) -> Row:
        return self.row(request, request.request_id, Ending(status="failed", note=note)) | {
            "status": "unknown"
        }

    async def once(
        self,
        call_id: str,
        request: Request,
        send: Callable[[], Awaitable[bytes]],
        look_up: Callable[[], Awaitable[bytes | None]] | None = None,
    ) -> bytes:
        """Return the response to a call, which is made only if it never was. `send` journals its leaving."""
        call = self.journal.calls.get(call_id)
        if call and call.artifact and (saved := saved_response(self.folder, call.artifact)) is not None:
            return saved
        if call and call.artifact and look_up is None:
            raise Lost("Its response was left out of the registry, and is not in this folder.", final=True)
        if call or request.request_id in self.doubted:
            if look_up is None or (body := await look_up()) is None:
                evidence = self._evidence.get(call_id, "Its collector stopped before a response was saved.")
                searched = (
                    "The server does not list its id." if look_up else "There is nowhere to look it up."
                )
                raise Lost(f"{evidence} {searched}", final=True)
            self.totals.recovered += 1
        else:
            try:
                body = await send()
            except Lost as lost:
                self._evidence[call_id] = str(lost)
                raise
        self.journal.answered(call_id, call.owner if call else request.request_id, body)
        return body

    async def wait(self, seconds: float) -> None:
        """Sleep, but raise Unsent as soon as the run is stopping."""
        end = time.monotonic() + seconds
        while not self.stopping:
            if (left := end - time.monotonic()) <= 0:
                return
            await asyncio.sleep(min(left, 0.1))
        raise Unsent

    @contextmanager
    def draining_on_interrupt(self) -> Iterator[None]:
        """Raise Ctrl-C or SIGTERM once what is in flight has been stored. A second Ctrl-C is raised at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        caught: list[int] = []

        def drain(number: int, _: object) -> None:
            if not caught:
                os.write(2, b"\nFinishing what is in flight. Another Ctrl-C gives it up as lost.\n")
            caught.append(number)
            self.stopping = self.interrupted = True
            signal.signal(signal.SIGINT, before[signal.SIGINT])

        before = {
            signal.SIGINT: signal.getsignal(signal.SIGINT) or signal.default_int_handler,
            signal.SIGTERM: signal.getsignal(signal.SIGTERM) or signal.SIG_DFL,
        }
        for number in before:
            signal.signal(number, drain)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if signal.SIGTERM in caught:
            if callable(own := before[signal.SIGTERM]):
                own(signal.SIGTERM, None)
            raise SystemExit(128 + signal.SIGTERM)
        if self.interrupted:
            raise KeyboardInterrupt

    def block_on(self, work: Coroutine[Any, Any, T]) -> T:
        with self.draining_on_interrupt():
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                pass
            else:  # a notebook's loop cannot be entered again
                with ThreadPoolExecutor(1) as thread:
                    return thread.submit(asyncio.run, work).result()
            return asyncio.run(work)


def run_folder(location: str, plan_digest: str, given: str | os.PathLike[str] | None = None) -> Path:
    """Return where an experiment's journal and responses lie. Experiments never share a journal."""
    remote = "://" in location
    # A password or token in the URL may change while the registry stays the same.
    name = hashlib.sha256(
        f"{location.rpartition('@')[2] if remote else ''}\0{plan_digest}".encode()
    ).hexdigest()[:16]
    if not given:
        return Path(DEFAULT_LOCATION if remote else location, "runs", name).absolute()
    owner = Path(given, _OWNER_FILE)
    taken = owner.is_file() and owner.read_text() not in ("", plan_digest)
    return Path(given, name if taken else "").absolute()


def printable(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:MAX_NOTE]).split())
