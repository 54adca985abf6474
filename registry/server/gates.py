"""The calibration gate runs in processes of its own, so that a registration slows no other request."""

import multiprocessing
import os
import signal
import threading
from collections import OrderedDict
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from plans import Items, LooksealError, ResolvedPlan, canonical, digest

if TYPE_CHECKING:
    from simulations.calibration import Calibration

GATES_AT_ONCE = 2
_REMEMBERED = 64


class GateProcesses:
    """A plan's gate runs once, however often its request is sent. The processes start when first needed."""

    def __init__(self) -> None:
        self._spawning = multiprocessing.get_context("spawn")
        # Only the server holds the writing end, so the workers see the pipe close even if it is killed.
        self._watched, self._held = self._spawning.Pipe(duplex=False)
        self._pool: ProcessPoolExecutor | None = None
        self._gates: OrderedDict[str, Future[Calibration]] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, plan: ResolvedPlan, items: Items) -> "Calibration":
        from simulations.calibration import calibration_gate

        name, pool = digest(canonical(plan)), None
        try:
            with self._lock:
                pool = self._pool = self._pool or ProcessPoolExecutor(
                    GATES_AT_ONCE, self._spawning, _start_worker, (self._watched,)
                )
                if name not in self._gates:
                    self._gates[name] = pool.submit(calibration_gate, plan, items)
                    if len(self._gates) > _REMEMBERED:
                        self._gates.popitem(last=False)
                gate = self._gates[name]
            return gate.result()
        except BrokenExecutor as error:
            with self._lock:
                if self._pool is pool:
                    self._pool = None
                    self._gates.clear()
            raise LooksealError(
                "The calibration gate was cut off on the server. Nothing was stored, and it is safe to try again.",
                code="interrupted",
            ) from error

    def stop(self) -> None:
        """End the processes now. A request that waits for one is told to try again."""
        self._held.close()


def _start_worker(watched: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server hears it too, and ends us
    if hasattr(os, "nice"):
        os.nice(10)

    def end_with_the_server() -> None:
        watched.poll(None)
        os._exit(0)

    threading.Thread(target=end_with_the_server, daemon=True).start()
