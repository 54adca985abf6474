"""Time `run --lm-eval` beside the harness alone, on two real models, and compare every score.

It needs `lm-eval[hf]` and downloads the models, so `make bench` leaves it out.
Usage, with OMP_NUM_THREADS=1: python -m benchmarks.lm_eval_run [DOCUMENTS_PER_TASK] [BATCH_SIZE] [ROUNDS]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TASKS = Path(__file__).resolve().parents[1] / "examples/lm_eval_tasks"
METRICS = {"next_number": "acc", "count_down": "exact_match"}
MODELS = ("distilbert/distilgpt2", "openai-community/gpt2")
SHOTS = 2


def harness_alone(limit: int, batch_size: int) -> None:
    """Print the harness's scores. It runs at its quickest: one process, and no index of its own tasks."""
    import lm_eval
    from lm_eval.tasks import TaskManager

    manager, scores = TaskManager(include_path=TASKS, include_defaults=False), []
    shared = {
        "num_fewshot": SHOTS,
        "limit": limit,
        "batch_size": batch_size,
        "device": "cpu",
        "bootstrap_iters": 0,
    }
    for model in MODELS:
        results = lm_eval.simple_evaluate(
            "hf", {"pretrained": model}, list(METRICS), task_manager=manager, **shared
        )
        for task, samples in results["samples"].items():
            scores += [(model, task, each["doc"]["id"], float(each[METRICS[task]])) for each in samples]
    print(json.dumps(scores))


def timed(words: Sequence[object]) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def main(limit: int = 60, batch_size: int = 1, rounds: int = 3) -> None:
    import lookseal

    draft = lookseal.draft_lm_eval_plan(
        list(METRICS), include_path=TASKS, task_args={"num_fewshot": SHOTS, "limit": limit}, models=MODELS
    )
    # No interval gets this narrow, so every document is run, and every look is paid for.
    plan = draft.plan.model_dump(exclude_unset=True) | {"experiment": "timed", "precision": {"delta": 0.001}}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder, lookseal.Registry(folder) as registry:
            registry.register(plan, draft.items)
            options = ("--include-path", TASKS, "-T", f"batch_size={batch_size}", "-T", "device=cpu")
            commands = [
                ("-m", "registry.cli", "run", "timed", "--lm-eval", *options, "--registry", folder),
                ("-c", f"from benchmarks.lm_eval_run import *; harness_alone({limit}, {batch_size})"),
            ]
            with ThreadPoolExecutor(2) as threads:  # at the same time, so that both meet the same load
                (ours, _), (theirs, printed) = threads.map(timed, commands)
            plain = set(map(tuple, json.loads(printed.splitlines()[-1])))
            live = set(registry.receipts("timed")["model", "task", "item", "score"].rows())
            print(
                f"Lookseal {ours:.1f} s in {registry.status('timed').looks} looks, the harness {theirs:.1f} s: "
                f"{ours / theirs:.2f}x. {len(live & plain)} of {len(plain)} scores are equal."
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
