"""Reading results, beside a bare polars parse of the same file: python -m benchmarks.readers"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from registry.readers import read_results

ROWS = 1_000_000


def cpu_seconds(work: Callable[[], object], calls: int = 1, runs: int = 5) -> float:
    """The median over runs of one call's processor time, summed over threads."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        for _ in range(calls):
            work()
        times.append((time.process_time() - start) / calls)
    return sorted(times)[runs // 2]


def trials(count: int) -> pl.DataFrame:
    at = pl.int_range(count)
    return pl.select(
        model=pl.format("model-{}", at % 10),
        task=pl.lit("arithmetic"),
        item=pl.format("q{}", at // 50),
        epoch=at // 10 % 5 + 1,
        score=at.hash(0) % 2,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        csv, lines = Path(folder, "results.csv"), Path(folder, "results.jsonl")
        trials(ROWS).write_csv(csv)
        ours, bare = cpu_seconds(partial(read_results, csv)), cpu_seconds(partial(pl.read_csv, csv))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(f"CSV, {ROWS:,} rows: {ours:.2f} s (target about 1), {ours / bare:.1f}x the bare parse")
        print(f"Peak memory of the process: {peak:.0f} MB (target under 1,000)")
        trials(ROWS).write_ndjson(lines)
        ours, bare = (cpu_seconds(partial(read, lines), runs=3) for read in (read_results, pl.read_ndjson))
        print(f"JSON Lines, {ROWS:,} rows: {ours:.2f} s (no target), {ours / bare:.1f}x the bare parse")
    few = trials(50)
    for name, source in {
        "1 dict": few.head(1).to_dicts(),
        "50 dicts": few.to_dicts(),
        "50 dicts with every column": read_results(few).to_dicts(),
        "50 rows in SCHEMA form": read_results(few),
    }.items():
        print(f"{name}: {1000 * cpu_seconds(partial(read_results, source), 100):.2f} ms (target 1 to 2)")


if __name__ == "__main__":
    main()
