"""A year of use, and a benchmark with much text: python -m benchmarks.growth"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from lookseal import Registry
from registry.store import Database

EXPERIMENTS, ITEMS, TEXT_BYTES = 100, 12_000, 200_000_000


def benchmark_items(count, length):
    rng = random.Random(0)
    words = [rng.randbytes(3).hex() for _ in range(5000)]
    for number in range(count):
        text = {"input": " ".join(rng.choices(words, k=length // 7))} if length else {}
        yield {"item": f"q{number}", **text}


def many_experiments(folder):
    items, seconds, locked, writing = list(benchmark_items(ITEMS, 400)), [], [], Database.writing

    @contextmanager
    def timed(database):
        with writing(database) as session:
            start = time.process_time()
            yield session
        locked.append(time.process_time() - start)

    family = {"max_units": 1000, "min_effect": 0.1}
    with Registry(folder) as registry, mock.patch.object(Database, "writing", timed):
        for week in range(-1, EXPERIMENTS):  # the one before the first pays for the imports and the sizing
            models = ["prod" if week >= 0 else "other", f"new-{week}"]
            start = time.process_time()
            registry.register(
                {"experiment": f"week {week}", "models": models, "exploratory": True, "family": family}, items
            )
            seconds.append(time.process_time() - start)
    first, last = min(seconds[1:4]), min(seconds[-3:])
    print(f"Registering: {first:.3f} CPU-s at first and {last:.3f} at last, {last / first:.2f}x (target 2x)")
    size = (folder / "registry.sqlite").stat().st_size
    print(
        f"The last held the write lock for {min(locked[-3:]):.3f} CPU-s. The registry takes {size / 1e6:.1f} MB"
    )


def peak_megabytes(folder, *words):
    command = [sys.executable, "-m", "registry.cli", *words]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return usage.ru_maxrss / 1000


def peaks(folder, length):
    folder.mkdir()
    with (folder / "items.jsonl").open("w") as file:
        file.writelines(json.dumps(item) + "\n" for item in benchmark_items(ITEMS, length))
    (folder / "plan.json").write_text(
        '{"experiment": "e", "items": "items.jsonl", "models": ["m"], "precision": {}}'
    )
    (folder / "results.csv").write_text(
        "model,item,score\n" + "".join(f"m,q{n},{n % 2}\n" for n in range(ITEMS))
    )
    commands = (("register", "plan.json"), ("status", "e"), ("ingest", "e", "results.csv"), ("look", "e"))
    return {words[0]: peak_megabytes(folder, *words) for words in commands}


def much_text(folder):
    bare, full = peaks(folder / "ids", 0), peaks(folder / "text", TEXT_BYTES // ITEMS)
    for name in ("status", "ingest", "look"):
        print(
            f"{name}: {full[name]:.0f} MB with the text, {full[name] / bare[name]:.2f}x that with ids alone (target 1x)"
        )
    size = (folder / "text" / "items.jsonl").stat().st_size / 1e6
    print(
        f"register: {full['register']:.0f} MB, {full['register'] / size:.2f}x the {size:.0f} MB file (target 3x)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        much_text(Path(scratch))  # first, since a child's peak starts from this process's
        many_experiments(Path(scratch, "year"))
