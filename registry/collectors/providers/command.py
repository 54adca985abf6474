"""The carrier that runs a command for each trial, with the trial on its standard input."""

import asyncio
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from plans import BadInput, Refused
from registry.collectors.endpoint import CallFailed
from registry.collectors.guards import log
from registry.collectors.job import Job, printable
from registry.collectors.providers import APIS
from registry.collectors.providers.api import Body
from registry.collectors.providers.service import stored_output
from registry.collectors.systems import of_command

Words = str | Sequence[str | os.PathLike[str]]
"""A command line, which is split as a shell would split it, or its words."""

MAX_OUTPUT_BYTES = 16 << 20
_ERROR_BYTES = 4096
_ERROR_LINES = 10
_FAILURES_SHOWN = 5
_DRAIN_S = 5
_MARK = "LOOKSEAL_CALL"
"""Children inherit this variable, so those that have left the command's process group can still be found."""
_WITHHELD = ("LOOKSEAL_TOKEN", "LOOKSEAL_PASSPHRASE", "LOOKSEAL_KEY_FILE")
"""With these, the system under test could write its own receipts."""
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_WATCHDOG = """
import contextlib, os, signal, sys
groups = set()
for line in sys.stdin:
    groups ^= {int(line)}
for group in groups:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
"""
"""Each process group is named once as it starts, and once as it ends. The input ends if the collector is killed."""


class Command:
    takes_seeds = True

    def __init__(self, job: Job, model: str, words: Words, timeout: float) -> None:
        self.job, self._model, self._timeout = job, model, timeout
        self._words = split_command(model, words)
        self._system = of_command(self._words)
        self._environment = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._shown: set[str] = set()

    async def check(self) -> None:
        if shutil.which(self._words[0]) is None:
            raise self._unstartable("no such program, or it is not executable")
        log.info("Running %s for %s", self._words[0], self._model)

    async def close(self) -> None:
        if self._watchdog:
            await asyncio.to_thread(self._watchdog.communicate)

    async def look_up(self, call_id: str) -> bytes | None:
        return None

    async def complete(self, call_id: str, owner: str, body: Body) -> bytes:
        await self.job.wait(0)
        if of_command(self._words) != self._system:
            raise Refused(
                f"The script of {self._model} changed during the run, so the run stopped. Scores of two systems "
                "must not be mixed. Put the script back as it was, and run again.",
                code="tried",
            )
        self.job.journal.sending(call_id, owner)
        try:
            return await self._output(APIS["service"].tagged(body, call_id))
        except (CallFailed, BadInput):
            self.job.journal.unanswered(call_id)
            raise

    async def _output(self, trial: Body) -> bytes:
        try:
            ran = await self._run(json.dumps(trial).encode() + b"\n")
        except OSError as error:
            raise self._unstartable(error.strerror or str(error)) from None
        if ran.status == 0 and not ran.overran:
            return stored_output(ran.output.decode(errors="replace"))
        note = f"the command {ran.overran or _exit(ran.status)}"
        lines = ran.errors.decode(errors="replace").strip().splitlines()[-_ERROR_LINES:]
        detail = ": ".join([note, *map(printable, lines[-1:])])
        if detail not in self._shown and len(self._shown) < _FAILURES_SHOWN:
            self._shown.add(detail)
            log.warning("%s, item %r: %s.", self._model, trial["item"], note)
            for line in lines:
                log.warning("    %s", line)
        # Passing a limit is the system's own doing, so it gets no second chance.
        raise CallFailed(note, "unfinished" if ran.overran else "error", detail)

    async def _run(self, given: bytes) -> "_Process":
        if self._watchdog is None:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHDOG],
                stdin=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        mark, older = secrets.token_hex(8), set(psutil.pids())
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Process(given),
            *self._words,
            env=self._environment | {_MARK: mark},
            start_new_session=True,
        )
        group = transport.get_pid()
        self._tell_watchdog(group)
        try:
            if not await _within(self._timeout, process.ended):
                process.overran = f"ran past its time limit of {self._timeout:g} s"
        finally:
            _kill(group, mark, older)
            self._tell_watchdog(group)
            await _within(_DRAIN_S, process.drained)
            process.status = transport.get_returncode()
            transport.close()
        return process

    def _tell_watchdog(self, group: int) -> None:
        assert self._watchdog
        assert self._watchdog.stdin
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(b"%d\n" % group)

    def _unstartable(self, why: str) -> BadInput:
        return BadInput(
            f"The command of {self._model} cannot start {self._words[0]!r}: {why}. It runs without a shell, so "
            "write it as in `python agent.py` or `env NAME=1 ./agent`. No trial was spent on this.",
            code="endpoint",
        )


class _Process(asyncio.SubprocessProtocol):
    """A running command. Its exit is awaited apart from its pipes, which a child may keep open."""

    def __init__(self, given: bytes) -> None:
        self._given = given
        self.output, self.errors = bytearray(), bytearray()
        self.status: int | None = None
        self.overran = ""
        self.ended, self.drained = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        pipe = transport.get_pipe_transport(0)
        assert isinstance(pipe, asyncio.WriteTransport)
        pipe.write(self._given)
        pipe.write_eof()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors = (self.errors + data)[-_ERROR_BYTES:]
        elif len(self.output) + len(data) <= MAX_OUTPUT_BYTES:
            self.output += data
        else:
            self.overran = f"wrote more than {MAX_OUTPUT_BYTES >> 20} MiB"
            self.ended.set()

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


def split_command(model: str, words: Words) -> list[str]:
    try:
        split = shlex.split(words) if isinstance(words, str) else [str(each) for each in words]
    except ValueError as error:
        raise BadInput(f"The command of {model} cannot be split into words: {error}.") from None
    if not split:
        raise BadInput(
            f'The command of {model} is empty. Write it as in --command "{model}=python agent.py".'
        )
    if isinstance(words, str) and (found := _SHELL_WORDS.intersection(split)):
        raise BadInput(
            f"The command of {model} runs without a shell, so {min(found)} would be a plain argument. "
            "Put the commands in a script, and name that."
        )
    return [os.path.expanduser(split[0]), *split[1:]]


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


def _kill(group: int, mark: str, older: set[int]) -> None:
    """End a command's process group, and each process since `older` that carries its mark."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for pid in set(psutil.pids()) - older:
        with suppress(psutil.Error):
            if (stray := psutil.Process(pid)).environ().get(_MARK) == mark:
                stray.kill()


def _exit(status: int | None) -> str:
    return f"was ended by signal {-status}" if status and status < 0 else f"exited with status {status}"
