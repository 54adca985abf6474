"""Time the reading of results, beside a bare polars parse of the same file: python -m benchmarks.readers"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.timing import cpu_seconds, process, results
from registry.readers import Source, read_results, write_table

ROWS = 1_000_000
_READ = "import sys; from registry.readers import read_results; read_results(sys.argv[1])"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, bare_parse in (("results.csv", pl.read_csv), ("results.jsonl", pl.read_ndjson)):
            write_table(results(ROWS // 20), path := Path(folder, name))
            ours, bare = (cpu_seconds(partial(read, path)) for read in (read_results, bare_parse))
            peak = process(sys.executable, "-c", _READ, path).megabytes
            print(f"{name}, {ROWS:,} rows: {ours:.2f} s (target about 1), {ours / bare:.1f}x the bare parse")
            print(f"Peak memory of the process: {peak:.0f} MB (target under 1,000)")
    few = results(5, epochs=5, models=2)
    sources: dict[str, Source] = {
        "1 dict": few.head(1).to_dicts(),
        "50 dicts": few.to_dicts(),
        "50 dicts with every column": read_results(few).to_dicts(),
        "50 rows in SCHEMA form": read_results(few),
    }
    for name, source in sources.items():
        print(f"{name}: {1000 * cpu_seconds(partial(read_results, source), 100):.2f} ms (target 1 to 2)")


if __name__ == "__main__":
    main()
