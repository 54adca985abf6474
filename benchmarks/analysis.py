"""`analyze` against scipy.stats.bootstrap on the same intervals, and its memory on a million rows.

python -m benchmarks.analysis path/to/b_mmlu_pro.csv
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

from registry.analysis import analyze

RESAMPLES = 9999
# Linux's own count of the peak: getrusage would also count what the parent held at the fork.
_PEAK = "import registry.cli as cli\ntry: cli.main()\nfinally: print(open('/proc/self/status').read())"


def speed(path: Path) -> None:
    """Our times are of the whole call, with reading and tests. SciPy gets its arrays for free."""
    ours = {}
    for name, orderings in (("with the replay", None), ("without the replay", 0)):
        start = time.process_time()
        found = analyze(path, method="bootstrap", resamples=RESAMPLES, orderings=orderings)
        ours[name] = time.process_time() - start
    wide = pl.read_csv(path).pivot("model", index=["item", "slice"], values="score")
    sliced = zip(found.groups, found.descriptive.groups, strict=True)
    figures = [(each, details.slices, wide[each.key["model"]]) for each, details in sliced]
    figures += [(each, each.slices, wide[each.candidate] - wide[each.baseline]) for each in found.comparisons]
    theirs, gaps = 0.0, []
    for whole, parts, values in figures:
        samples = [(whole, values), *((part, values.filter(wide["slice"] == part.name)) for part in parts)]
        for figure, sample in samples:
            array, start = sample.cast(pl.Float64).to_numpy(), time.process_time()
            # Small batches stay in the processor's cache, which is SciPy's faster way.
            peer = stats.bootstrap(
                (array,), np.mean, n_resamples=RESAMPLES, method="percentile", batch=200, random_state=0
            ).confidence_interval
            theirs += time.process_time() - start
            gaps.append(
                max(abs(figure.low - peer.low), abs(figure.high - peer.high)) / (peer.high - peer.low)
            )
    print(f"{len(gaps)} intervals, whose ends differ by {np.mean(gaps):.1%} of the width on average")
    print(f"scipy.stats.bootstrap: {theirs:.2f} CPU-s")
    for name, seconds in ours.items():
        print(f"analyze {name}: {seconds:.2f} CPU-s, ratio {theirs / seconds:.1f} (target: at least 5)")


def tables() -> Iterator[tuple[str, pl.DataFrame]]:
    number = np.arange(1_000_000)
    draws = np.random.default_rng(0).random(len(number))
    binary = {
        "model": number % 10,
        "epoch": number // 10 % 10 + 1,
        "item": number // 100,
        "score": (draws < 0.6) * 1,
    }
    yield "10 models x 10,000 items x 10 epochs", pl.DataFrame(binary | {"slice": number // 100 % 20})
    graded = {"model": number % 2, "item": number // 2, "score": draws.round(4), "slice": number // 2 % 20}
    yield "2 models x 500,000 items, continuous", pl.DataFrame(graded)
    verdicts = {
        "item": pl.Series(number // 4).cast(pl.String).str.zfill(36),
        "baseline": "organisation/baseline-model",
        "candidate": pl.Series(["organisation/candidate-one", "organisation/candidate-two"])[number % 2],
        "shown_first": pl.Series(["baseline", "candidate"])[number // 2 % 2],
        "verdict": pl.Series(["A_WIN", "TIE", "B_WIN"])[(3 * draws).astype(int)],
    }
    yield "verdicts in both orders, with long names and ids", pl.DataFrame(verdicts)


def memory(folder: Path) -> None:
    for name, table in tables():
        table.write_csv(folder / "rows.csv")
        name += f" ({(folder / 'rows.csv').stat().st_size / 1e6:.0f} MB of CSV)"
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
