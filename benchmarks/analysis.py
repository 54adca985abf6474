"""`analyze` against scipy.stats.bootstrap on the same intervals, and its memory on a million rows.

python -m benchmarks.analysis path/to/b_mmlu_pro.csv
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from benchmarks.timing import LOOKSEAL, cpu_seconds, process
from optstop_engine.measure import Estimate
from registry.analysis import analyze
from registry.analysis.results import Part

RESAMPLES = 9999


def speed(path: Path) -> None:
    """Our times are of the whole call, with reading and tests. SciPy gets its arrays for free."""
    ours = partial(analyze, path, method="bootstrap", resamples=RESAMPLES)
    found = ours(orderings=0)
    wide = pl.read_csv(path).pivot("model", index=["item", "slice"], values="score")
    sliced = zip(found.groups, found.descriptive.groups, strict=True)
    figures: list[tuple[Estimate, list[Part], pl.Series]]
    figures = [(each, details.slices, wide[each.key["model"]]) for each, details in sliced]
    figures += [(each, each.slices, wide[each.candidate] - wide[each.baseline]) for each in found.comparisons]
    samples = [(whole, values) for whole, _, values in figures]
    samples += [
        (part, values.filter(wide["slice"] == part.name)) for _, parts, values in figures for part in parts
    ]
    arrays = [values.cast(pl.Float64).to_numpy() for _, values in samples]
    peers: list[Any] = []

    def with_scipy() -> None:
        # Small batches stay in the processor's cache, which is SciPy's faster way.
        options = {"n_resamples": RESAMPLES, "method": "percentile", "batch": 200, "random_state": 0}
        peers[:] = [stats.bootstrap((array,), np.mean, **options).confidence_interval for array in arrays]

    theirs = cpu_seconds(with_scipy, batches=1)
    gaps = [
        max(abs(figure.low - peer.low), abs(figure.high - peer.high)) / (peer.high - peer.low)
        for (figure, _), peer in zip(samples, peers, strict=True)
    ]
    print(f"{len(gaps)} intervals, whose ends differ by {np.mean(gaps):.1%} of the width on average")
    print(f"scipy.stats.bootstrap: {theirs:.2f} CPU-s")
    for name, orderings in (("with the replay", None), ("without the replay", 0)):
        seconds = cpu_seconds(partial(ours, orderings=orderings), batches=1)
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
    texts = {
        "input": pl.Series(number // 100).cast(pl.String).str.pad_end(400, "q"),
        "response": pl.Series(number).cast(pl.String).str.pad_end(600, "r"),
    }
    yield "the first table, with 1,000 characters of input and response a row", pl.DataFrame(binary | texts)


def memory(folder: Path) -> None:
    for name, table in tables():
        table.write_csv(folder / "rows.csv")
        name += f" ({(folder / 'rows.csv').stat().st_size / 1e6:.0f} MB of CSV)"
        cost = process(*LOOKSEAL, "analyze", folder / "rows.csv", "-o", folder / "report.html")
        print(
            f"{name}: {cost.megabytes:.0f} MB (target: under 1,000), {cost.seconds:.1f} s elapsed", flush=True
        )


if __name__ == "__main__":
    speed(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        memory(Path(scratch))
