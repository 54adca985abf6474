"""Spending boundaries against gsDesign: time for 20 looks, and agreement with stored reference values.

python -m benchmarks.boundaries RSCRIPT PEER_TIMING_R BOUNDARIES_JSON
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import cpu_seconds
from optstop_engine.compare import efficacy_bounds
from plans.family import Spending

FAMILIES = {
    "ld_obrien_fleming": "obrien-fleming",
    "ld_pocock": "pocock",
    "kim_demets": "power",
    "hwang_shih_decani": "hsd",
}


def peer_timings(rscript: Path, script: Path) -> Any:
    return json.loads(subprocess.run([rscript, script], capture_output=True, check=True).stdout)


def largest_gap(reference: Path) -> float:
    gaps = []
    for design in json.loads(reference.read_text())["designs"]:
        given = design["alpha_spending"]
        spending = Spending(family=FAMILIES[given["family"]], parameter=given["parameter"])
        bounds = efficacy_bounds(design["alpha_one_sided"], design["information_fractions"], spending)
        gap = np.abs(np.subtract(bounds, design["gsDesign_fine"]["efficacy_z"]))
        gaps.append(gap[design["comparable_looks"]].max())
    return float(max(gaps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rscript", "peer_timing", "reference"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    peers, spending = (
        peer_timings(arguments.rscript, arguments.peer_timing),
        Spending(family="obrien-fleming"),
    )
    print(peers["versions"])
    for row in peers["design"]:
        fractions = [look / row["looks"] for look in range(1, row["looks"] + 1)]
        ours = cpu_seconds(lambda at=fractions: efficacy_bounds(0.025, at, spending), 100)
        peer = row["gsDesign_efficacy_s"]
        print(
            f"{row['looks']:2} looks: {ours * 1e3:.2f} ms, gsDesign {peer * 1e3:.1f} ms, "
            f"rpact {row['rpact_efficacy_s'] * 1e3:.0f} ms: {peer / ours:.1f}x gsDesign"
            + (" (target 5x)" if row["looks"] == 20 else "")
        )
    print(f"Largest gap from gsDesign's finest grid: {largest_gap(arguments.reference):.1e} (target 1e-5)")


if __name__ == "__main__":
    main()
