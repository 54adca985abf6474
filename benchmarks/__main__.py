"""Run every speed benchmark, one after another: python -m benchmarks [--shared FOLDER] [--rscript PATH] [NAME...]

FOLDER holds data/b_mmlu_pro.csv and reference/. The R peers need rpact, gsDesign and jsonlite.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--rscript", type=Path, default=Path(shutil.which("Rscript") or "Rscript"))
    given = parser.parse_args()
    data, peer = given.shared / "data", given.shared / "reference/peer_timing.R"
    arguments: dict[str, list[str | Path]] = {
        "ledger": [],
        "growth": [],
        "interfaces": [],
        "features": [],
        "readers": [],
        "posterior": ["speed"],
        "boundaries": [given.rscript, peer, given.shared / "reference/boundaries.json"],
        "calibration": ["speed", given.rscript, peer],
        "comparisons": ["savings", data],
        "known": ["mmlu", data],
        "people": ["nq301", data],
        "batches": [data],
        "limit": [given.rscript],
        "best": ["trials", data],
        "series": ["savings", data],
        "analysis": [data / "b_mmlu_pro.csv"],
        "runner": [],
        "server": ["ingest", "latency"],
    }
    if unknown := set(given.names) - set(arguments):
        parser.error(f"no benchmark is named {min(unknown)}; choose from {', '.join(arguments)}")
    for name in given.names or arguments:
        print(f"\n## {name}\n", flush=True)
        if missing := [each for each in arguments[name] if isinstance(each, Path) and not each.exists()]:
            print(f"Not run: it needs {missing[0]}.")
        else:
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments[name]], check=True)


if __name__ == "__main__":
    main()
