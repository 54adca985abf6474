"""Measure coverage and trials at the stop: python -m benchmarks.coverage PART [DATA_FOLDER] [--runs N]

PART is stress, real, strata or rerun. The last three read the public results files in DATA_FOLDER.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from optstop_engine.arrays import Floats
from plans import Score
from registry.readers import VERDICTS
from simulations.coverage import STRESS_CASES, resampled, simulate

ESTIMANDS = ("benchmark", "full_run", "population")
RATING = {"min": 1, "max": 5}
MOST_GROUPS = 12
"""Files with more are thinned to this many, evenly from the lowest mean to the highest."""


def tables(rows: pl.DataFrame, *keys: str) -> list[Floats]:
    """Return one (item, epoch) table for each group, in order of their means."""
    found = [
        group["score"].to_numpy().astype(float).reshape(group["item"].n_unique(), -1)
        for group in rows.sort(*keys, "item", "epoch").partition_by(*keys)
    ]
    found.sort(key=np.mean)
    return [
        found[index] for index in np.unique(np.linspace(0, len(found) - 1, MOST_GROUPS).round().astype(int))
    ]


def real_files(folder: Path) -> Iterator[tuple[str, Score, list[Floats]]]:
    """The three slowest files give three groups each: a low, a middle and a high mean."""

    def read(name: str) -> pl.DataFrame:
        return pl.read_csv(folder / f"{name}.csv", infer_schema_length=None)

    crux = tables(read("a_cruxeval_input"), "model")
    yield "CRUXEval, 800 x 10", Score(), crux[::4]
    yield "CRUXEval, 200 x 10", Score(), [table[:200] for table in crux]
    counts = read("a_terminal_bench_counts").join(pl.DataFrame({"epoch": range(5)}), how="cross")
    yield (
        "Terminal-Bench",
        Score(),
        tables(counts.with_columns(score=pl.col("epoch") < pl.col("successes")), "model"),
    )
    yield "MMLU-Pro", Score(), tables(read("b_mmlu_pro"), "model")[::3]
    yield "20 Newsgroups", Score(), tables(read("f_20news"), "model")
    verdict = pl.col("verdict").replace_strict(VERDICTS, default=0)
    signed = Score(kind="continuous", min=-1, max=1)
    both_orders = read("c_qlora_oa").group_by("candidate", "item").agg(score=verdict.mean(), epoch=1)
    yield "QLoRA verdicts", signed, tables(both_orders, "candidate")
    yield (
        "PandaLM verdicts",
        signed,
        tables(read("c_pandalm").with_columns(score=verdict, epoch="judge"), "candidate"),
    )
    yield (
        "HANNA ratings",
        Score(kind="ordinal", **RATING),
        tables(read("d_hanna_human"), "model", "task")[1::5],
    )
    judged = read("d_hanna_llm_judges").with_columns(pl.col("score").fill_null(1))
    yield "HANNA LLM judges", Score(kind="continuous", **RATING), tables(judged, "model", "task", "judge")
    graded, rubric = read("e_hanna"), pl.col("task") == "hanna-rubric-mean"
    yield "HANNA rubric means", Score(kind="continuous", **RATING), tables(graded.filter(rubric), "model")
    yield "HANNA ROUGE-1", Score(kind="continuous", min=0, max=1), tables(graded.filter(~rubric), "model")


def stress(runs: int, only: str) -> None:
    print(f"Coverage (mean trials) under {', '.join(ESTIMANDS)}. Target: at least 0.95.")
    for name, source in STRESS_CASES.items():
        if only not in name:
            continue
        found = [simulate(source, runs, estimand=estimand) for estimand in ESTIMANDS]
        print(
            f"| {name} |",
            " | ".join(f"{each.coverage:.3f} ({each.trials:,.0f})" for each in found),
            "|",
            flush=True,
        )


def real(folder: Path, runs: int, only: str) -> None:
    print(
        f"Lowest and mean coverage of the groups (mean trials) under {', '.join(ESTIMANDS)}. Target: at least 0.955."
    )
    for name, score, groups in real_files(folder):
        if only not in name:
            continue
        cells = []
        for estimand in ESTIMANDS:
            found = [
                simulate(resampled(table, estimand, score), runs, seed, estimand=estimand)
                for seed, table in enumerate(groups)
            ]
            coverages = [each.coverage for each in found]
            cells.append(
                f"{min(coverages):.3f}, {np.mean(coverages):.3f} ({np.mean([each.trials for each in found]):,.0f})"
            )
        print(f"| {name} | {len(groups)} |", " | ".join(cells), "|", flush=True)


def strata(folder: Path, runs: int, estimand: str) -> None:
    """Run each MMLU-Pro model with no prior_score, the other models' mean, and a random one."""
    groups = tables(pl.read_csv(folder / "b_mmlu_pro.csv"), "model")
    print("Mean score; trials (coverage) with none, the others' and a random prior_score; the two ratios.")
    ratios = []
    for seed, table in enumerate(groups):
        others = (np.sum(groups, axis=0) - table)[:, 0] / (len(groups) - 1)
        random = np.random.default_rng(seed).random(len(table))
        found = [
            simulate(resampled(table, "full_run", Score(), **columns), runs, seed, estimand=estimand)
            for columns in ({}, {"prior_score": others}, {"prior_score": random})
        ]
        ratios.append((found[0].trials / found[1].trials, found[2].trials / found[0].trials))
        cells = " | ".join(f"{each.trials:,.0f} ({each.coverage:.3f})" for each in found)
        print(f"| {table.mean():.3f} | {cells} | {ratios[-1][0]:.2f} | {ratios[-1][1]:.3f} |", flush=True)
    fewer, cost = np.array(ratios).T
    print(
        f"Median: {np.median(fewer):.2f}x fewer trials (target 1.4x). Random: at most {cost.max():.3f}x (target 1.05x)."
    )


def rerun(folder: Path, runs: int) -> None:
    """One epoch of each CRUXEval model is the prior_score of another."""
    print("Mean score; share of items that changed; coverage (trials) of the second epoch's own mean.")
    for seed, table in enumerate(tables(pl.read_csv(folder / "a_cruxeval_input.csv"), "model")):
        last, now = np.random.default_rng(seed).permuted(table, axis=1).T[:2]
        source = resampled(now[:, None], "full_run", Score(), prior_score=last)
        found = [simulate(source, runs, seed, estimand=estimand) for estimand in ESTIMANDS[:2]]
        cells = " | ".join(f"{each.coverage:.3f} ({each.trials:,.0f})" for each in found)
        print(f"| {now.mean():.3f} | {np.mean(last != now):.3f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["stress", "real", "strata", "rerun"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--runs", type=int, default=2_000)
    parser.add_argument(
        "--only", default="", help="With real or stress: just the rows whose name holds this."
    )
    parser.add_argument("--estimand", choices=ESTIMANDS[:2], default="benchmark", help="With strata.")
    given = parser.parse_args()
    if given.part == "stress":
        stress(given.runs, given.only)
    elif given.folder is None:
        parser.error("give the folder of results files")
    elif given.part == "real":
        real(given.folder, given.runs, given.only)
    elif given.part == "rerun":
        rerun(given.folder, given.runs)
    else:
        strata(given.folder, given.runs, given.estimand)


if __name__ == "__main__":
    main()
