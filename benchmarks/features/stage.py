"""The registries, servers and made-up files on which jobs are timed."""

import json
import multiprocessing
import tempfile
import threading
import zlib
from contextlib import ExitStack, suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np
import polars as pl
import psutil
import yaml

from lookseal import Registry
from registry.protocol.operation import Role
from tests import batch_server, model_server
from tests.servers import ServerProcess

WAYS = ("CLI", "Python", "HTTP")

_WORDS = np.array([f"{zlib.crc32(bytes([n])):x}"[: 3 + n % 6] for n in range(250)] + ["café", "第2版"])
_PAGE = 5000


class Stage(ExitStack):
    """A registry for each way, and mock providers in a process of their own."""

    def __enter__(self) -> Self:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        ours, theirs = multiprocessing.Pipe()
        self._mock = multiprocessing.get_context("spawn").Process(target=_serve_models, args=(theirs,))
        self._mock.start()
        self.callback(self._mock.kill)
        with Registry(self.folder / "served") as served:
            token = served.create_token("bench", "admin").secret
        server = self.enter_context(ServerProcess(self.folder / "served", self.folder / "server.log"))
        locations = (self.folder / "commands", self.folder / "embedded", server.url)
        self.registries = {
            way: self.enter_context(Registry(location, token=token))
            for way, location in zip(WAYS, locations, strict=True)
        }
        self.live_url, self.batch_url = ours.recv()
        return self

    def cpu_seconds(self) -> float:
        """Return the processor time so far of this process and all below it, but for the mock providers."""
        own, total = psutil.Process(), 0.0
        for process in (own, *own.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4]) if process.pid != self._mock.pid else 0
        return total


def _serve_models(pipe: Connection) -> None:
    def answer(call: Any) -> str:
        number, luck = int(call.prompt.split()[0]), zlib.crc32(f"{call.model} {call.prompt}".encode())
        return str(number + (luck % 10 < number % 7 + 3))

    with model_server.serving(answer) as live, batch_server.serving(answer) as batches:
        pipe.send((live.url, batches.url))
        threading.Event().wait()


class Place:
    """One cell's folder and registry, and the files of two equally good models on `size` items."""

    _numbers = count()

    def __init__(self, stage: Stage, way: str, size: int) -> None:
        self.stage, self.way, self.size, self.registry = stage, way, size, stage.registries[way]
        self.name = f"e{next(self._numbers)}"
        self.folder, self.models = stage.folder / self.name, [f"old-{self.name}", f"new-{self.name}"]
        self.to_seal: str | None = self.name
        """The experiment that the job must leave sealed, with its trials scored."""
        self.folder.mkdir()
        self.rng = np.random.default_rng(size)
        self.chance = self.rng.beta(1.5, 1, size)
        number = pl.int_range(size)
        self.items = pl.select(
            task=pl.format("task-{}", number % 5),
            item=pl.format("q{}", number),
            input=pl.format("{} + 1 = ? {}", number, self.prose(size, 40)),
            expected=number + 1,
        )

    def require_done(self) -> None:
        if self.to_seal is not None:
            found = self.registry.status(self.to_seal)
            if found.state != "SEALED" or any(each.decision == "INVALID" for each in found.comparisons):
                raise SystemExit(
                    f"The job left {found.experiment} {found.state}: {found.comparisons[0].sentence}"
                )

    def prose(self, texts: int, words: int) -> pl.Series:
        drawn = pl.Series(_WORDS).gather(self.rng.integers(len(_WORDS), size=texts * words))
        return drawn.reshape((texts, words)).arr.join(" ")

    def save(self, name: str, rows: pl.DataFrame) -> Path:
        rows.write_csv(path := self.folder / name)
        return path

    def scores(self, *models: str, epochs: int = 1) -> pl.DataFrame:
        keys = self.items.select("task", "item")
        return pl.concat(
            keys.with_columns(
                model=pl.lit(model), epoch=epoch, score=(self.rng.random(self.size) < self.chance).astype(int)
            )
            for model in models or self.models
            for epoch in range(1, epochs + 1)
        )

    def plan(self, family: dict[str, Any] | None = None, **fields: Any) -> Path:
        self.save("items.csv", self.items)
        shared = {"experiment": self.name, "items": "items.csv", "models": self.models, "signoff": "none"}
        written = shared | {"family": {"futility": False} | (family or {})} | fields
        (path := self.folder / "plan.yaml").write_text(yaml.safe_dump(written, sort_keys=False))
        return path

    def served(self, url: str, **terms: str) -> Path:
        return self.plan(models={name: {"endpoint": url, **terms} for name in self.models}, exploratory=True)

    def answered(self) -> None:
        """Seal an experiment whose replies, of about 1 kB each, are stored."""
        scorer = {"kind": "exact", "pattern": r"= (\d+)$"}
        self.registry.register(self.plan(exploratory=True, scorer=scorer))
        rows = self.scores().join(self.items.select("item", "expected"), on="item")
        said = zip(self.prose(len(rows), 160), rows["expected"] + 1 - rows["score"], strict=True)
        bodies = [json.dumps(model_server.completion(f"{text} = {number}")).encode() for text, number in said]
        pages = (bodies[start : start + _PAGE] for start in range(0, len(bodies), _PAGE))
        artifacts = [each for page in pages for each in self.registry.store_answers(self.name, page)]
        sent = self.registry.request(self.name, self.registry.next(self.name, ahead=len(rows)).trials)
        ids = pl.DataFrame([each.model_dump(include={"model", "item", "request_id"}) for each in sent])
        rows = rows.drop("expected").with_columns(artifact=pl.Series(artifacts))
        self.registry.ingest(self.name, rows.join(ids, on=["model", "item"]))
        self.registry.look(self.name)

    def study(self) -> Path:
        """Return a plan whose pairs of answers people are to compare."""
        answers = self.scores().select("model", "task", "item", answer=self.prose(2 * self.size, 160))
        self.save("answers.csv", answers)
        people = {"rubric": "Which is better?", "answers": "answers.csv"}
        return self.plan(score="verdict", people=people, exploratory=True)

    def browser(self, role: Role) -> httpx.Client:
        token = self.registry.create_token(self.name, role, experiment=self.name if role == "rater" else None)
        headers = {"Authorization": f"Bearer {token.secret}"}
        client = httpx.Client(base_url=self.registry.location, headers=headers, timeout=600, trust_env=False)
        return self.stage.enter_context(client)
