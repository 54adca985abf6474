"""`analyze` against scipy.stats.bootstrap on the same intervals, and its memory on a million rows.

python -m benchmarks.analysis path/to/b_mmlu_pro.csv
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from registry.analysis import analyze

RESAMPLES = 9999
SHAPES = {
    "10 models x 10,000 items x 10 epochs, binary, 20 slices": (10, 10_000, 10, False),
    "2 models x 500,000 items, continuous, 20 slices": (2, 500_000, 1, True),
    "1 model x 1,000,000 items, binary, 20 slices": (1, 1_000_000, 1, False),
}
# Linux's own count of the peak: getrusage would also count what the parent held at the fork.
_PEAK = "import registry.cli as cli\ntry: cli.main()\nfinally: print(open('/proc/self/status').read())"


def speed(path: Path) -> None:
    """Ours is the whole call: reading, tests, every slice and the replay. SciPy gets only the headline intervals."""
    start = time.process_time()
    found = analyze(path, method="bootstrap", resamples=RESAMPLES)
    ours = time.process_time() - start
    wide = pl.read_csv(path).pivot("model", index="item", values="score")
    samples = [wide[each.key["model"]] for each in found.groups]
    samples += [wide[each.candidate] - wide[each.baseline] for each in found.comparisons]
    arrays = [each.cast(pl.Float64).to_numpy() for each in samples]
    start = time.process_time()
    peers = [
        stats.bootstrap(
            (each,), np.mean, n_resamples=RESAMPLES, method="percentile", batch=200, random_state=0
        ).confidence_interval
        for each in arrays
    ]
    theirs = time.process_time() - start
    ends = [(each.low, each.high) for each in (*found.groups, *found.comparisons)]
    sliced = sum(len(each.slices) for each in (*found.descriptive.groups, *found.comparisons))
    print(f"{len(ends)} intervals; their ends differ by at most {np.abs(np.subtract(ends, peers)).max():.4f}")
    print(f"analyze, with {sliced} more for slices: {ours:.2f} s; SciPy: {theirs:.2f} s")
    print(f"ratio {theirs / ours:.1f} (target: at least 5)")


def memory(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name, (models, items, epochs, graded) in SHAPES.items():
        model, item, epoch = np.indices((models, items, epochs)).reshape(3, -1)
        draws = rng.random(len(item))
        columns = {"model": model, "item": item, "epoch": epoch + 1, "slice": item % 20}
        pl.DataFrame(columns | {"score": draws.round(4) if graded else (draws < 0.6) * 1}).write_csv(
            folder / "rows.csv"
        )
        before = os.times()
        command = [sys.executable, "-c", _PEAK, "analyze", folder / "rows.csv", "-o", folder / "report.html"]
        status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        print(f"{name}: {peak:.0f} MB (target: under 1,000), {seconds:.1f} CPU-s")


if __name__ == "__main__":
    speed(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        memory(Path(scratch))
