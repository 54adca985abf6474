"""The benchmarks share these clocks, child processes and synthetic results."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

LOOKSEAL = (sys.executable, "-m", "registry.cli")


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cpu_seconds(work: Callable[[], object], calls: int = 1, batches: int = 3) -> float:
    """Warm up once, and return the median batch's processor time, summed over threads."""
    work()
    times = []
    for _ in range(batches):
        start = time.process_time()
        for _ in range(calls):
            work()
        times.append((time.process_time() - start) / calls)
    return statistics.median(times)


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def process(*command: object, cwd: Path | None = None, status: int | None = 0) -> Cost:
    """Return the elapsed time and peak memory of a new process. With no `status`, any outcome will do."""
    # A child's peak starts at its parent's size, so a small go-between starts it and reports.
    go_between = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL); "
        "print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-S", "-c", go_between, *map(str, command)]
    environment = {name: value for name, value in os.environ.items() if name != "LOOKSEAL_REGISTRY"}
    found, seconds, peak = subprocess.check_output(words, cwd=cwd, env=environment).split()
    if int(found) not in ((0, 1, 5) if status is None else (status,)):
        raise SystemExit(f"{command} exited {int(found)}, not {status}")
    return Cost(float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3))


def results(items: int, models: int = 4, epochs: int = 5, seed: int = 0) -> pl.DataFrame:
    """Make right/wrong scores on items of differing difficulty. Each model is a point better than the one before."""
    at = pl.int_range(items * models * epochs)
    item, model = at // (models * epochs), at % models
    chance = 100 + item.hash(seed) % 700 + 10 * model
    return pl.select(
        model=pl.format("model-{}", model),
        item=pl.format("q{}", item),
        epoch=at // models % epochs + 1,
        score=(at.hash(seed + 1) % 1000 < chance).cast(pl.Int8),
    )


def report(what: str, ours: str, beside: str, ratio: float, target: str, met: bool) -> None:
    """Print one row of a Markdown table."""
    print(
        f"| {what} | {ours} | {beside} | {ratio:.2f}x | {target}{'' if met else ' (**missed**)'} |",
        flush=True,
    )
