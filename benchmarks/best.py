"""What choosing the best of many costs on real results, and what registering such a plan costs.

python -m benchmarks.best trials DATA_FOLDER
python -m benchmarks.best registration [FOLDER_OF_AN_EARLIER_RELEASE]
"""

import argparse
import resource
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
import yaml

import lookseal
from benchmarks.timing import LOOKSEAL, process, report

ORDERINGS = 200
MARGIN = 0.02
TARGETS = {"g_helm_gsm.csv": 0.25, "g_helm_legalbench.csv": 0.2}
"""The last 30 models of each file may take this share of a full run."""
BEST = {"question": "best", "margin": MARGIN}


def replayed(table: pl.DataFrame, models: int, **family: Any) -> lookseal.Replay:
    """Replay a family on the last models of a table that has a column for each."""
    names = table.columns[-models:]
    results = table.unpivot(names, index="item", variable_name="model", value_name="score")
    plan = {"experiment": "benchmark", "models": names, "family": family}
    return lookseal.replay(plan, results, items=table.select("item"), orderings=ORDERINGS)


def trials(data: Path) -> None:
    for name, most in TARGETS.items():
        table = pl.read_csv(data / name)
        for estimand, models in (("full_run", 30), ("population", 30), ("full_run", table.width - 1)):
            found = replayed(table, models, **BEST, estimand=estimand)
            assert found.selection is not None
            share, right = 1 - found.saved, found.selection.right
            targeted = (estimand, models) == ("full_run", 30)
            report(
                f"{name}, best of {models}, {estimand}",
                f"{found.mean_trials:,.0f} trials, {right:.1%} right, {found.selection.undecided:.1%} undecided",
                f"{found.planned_trials:,} in a full run",
                share,
                f"at most {most}x, 95% right" if targeted else "none",
                not targeted or (share <= most and right >= 0.95),
            )
        ours = replayed(table, 12, **BEST, estimand="full_run").mean_trials
        for estimand in ("population", "full_run"):
            pairs = replayed(table, 12, pairs="all", estimand=estimand).mean_trials
            what, beside = f"{name}, best of 12, full_run", f"{pairs:,.0f} for all pairs, {estimand}"
            report(what, f"{ours:,.0f} trials", beside, pairs / ours, "2x fewer", pairs >= 2 * ours)


def registration_seconds(
    models: int, family: dict[str, Any], release: Path | None = None, items: pl.DataFrame | None = None
) -> float:
    """Return the CPU time of `lookseal register` in a new process, by default on 1,000 items."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plan = {"experiment": "timed", "models": [f"m{index}" for index in range(models)], "family": family}
        (folder / "plan.yaml").write_text(yaml.safe_dump(plan))
        (pl.DataFrame({"item": range(1000)}) if items is None else items).write_csv(folder / "items.csv")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        process(*LOOKSEAL, "register", folder / "plan.yaml", "--registry", folder / "registry", cwd=release)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def registration(release: Path | None) -> None:
    ten = registration_seconds(11, {}, release)
    for estimand, models in (("population", 30), ("full_run", 30), ("population", 200), ("full_run", 200)):
        ours = registration_seconds(models, BEST | {"estimand": estimand})
        report(
            f"Registering the best of {models}, {estimand}",
            f"{ours:.1f} CPU s",
            f"{ten:.1f} for 10 candidates",
            ours / ten,
            "at most 3x" if models == 30 else "none",
            models > 30 or ours <= 3 * ten,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("trials").add_argument("data", type=Path)
    parts.add_parser("registration").add_argument("release", type=Path, nargs="?")
    arguments = parser.parse_args()
    if arguments.part == "trials":
        trials(arguments.data)
    else:
        registration(arguments.release)


if __name__ == "__main__":
    main()
