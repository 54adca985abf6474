"""Time whole jobs by interface and size: python -m benchmarks.features [--way WAY] [NAME...]

Each cell is one run on SQLite, in processor seconds and, in brackets, by the clock. Processor time is that of the
client, its children and the server together, without the mock providers. A command is a new process, so it pays for
its imports. Python and the server have decided one experiment before. HTTP is the Python client, or a page's own
request, calling `lookseal serve` on loopback. The models are equally good and no plan gives up, so that nearly every
run uses all of its trials. Jobs on files of results are formal, and include the calibration gate. The others are
exploratory, so that the gate does not hide their own cost.
"""

import argparse
import os
import time

from benchmarks.features.jobs import FEATURES, Feature
from benchmarks.features.stage import WAYS, Place, Stage

GROWTHS = (1, 10)
_WARM_UP = 100


def cell(stage: Stage, feature: Feature, way: str, size: int) -> str:
    work = feature.prepare(place := Place(stage, way, size))
    cpu, clock = stage.cpu_seconds(), time.perf_counter()
    work()
    clock, cpu = time.perf_counter() - clock, stage.cpu_seconds() - cpu
    place.require_done()
    return f"{cpu:.2f} ({clock:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of {', '.join(FEATURES)}.")
    parser.add_argument("--way", choices=WAYS, action="append", help="Time only this interface.")
    given = parser.parse_args()
    if unknown := set(given.names) - set(FEATURES):
        parser.error(f"no feature is named {min(unknown)}; choose from {', '.join(FEATURES)}")
    columns = [(way, growth) for growth in GROWTHS for way in given.way or WAYS]
    headers = [way if growth == 1 else f"{way}, {growth}x" for way, growth in columns]
    print(f"Processor seconds (clock seconds). {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}.\n")
    print(f"| Job | Items | {' | '.join(headers)} |\n|---|--:|{'--:|' * len(columns)}", flush=True)
    with Stage() as stage:
        for way in set(given.way or WAYS) - {"CLI"}:
            cell(stage, FEATURES["file"], way, _WARM_UP)
        for each in map(FEATURES.__getitem__, given.names or FEATURES):
            cells = [cell(stage, each, way, each.size * x) if way in each.ways else "" for way, x in columns]
            print(f"| {each.label} | {each.size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
