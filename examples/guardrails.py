"""Is a model better, and no worse where it matters? Run `python examples/guardrails.py`. The models are simulated."""

import random
import tempfile

import lookseal

PLAN = {
    "experiment": "release",
    "models": ["prod", "careful", "costly"],
    "task_scores": {"jailbreaks": {"kind": "binary", "higher_is_better": False}},
    "signoff": "none",
    "family": {
        "baseline": "prod",
        "tasks": ["knowledge"],
        "guardrails": [
            {"task": "coding", "margin": 0.05},
            {"task": "jailbreaks", "below": 0.05},
            {"metric": "cost", "max_ratio": 1.5, "ceiling": 0.04},
        ],
    },
}
RATES = {
    "prod": {"knowledge": 0.60, "coding": 0.50, "jailbreaks": 0.01},
    "careful": {"knowledge": 0.72, "coding": 0.52, "jailbreaks": 0.005},
    "costly": {"knowledge": 0.78, "coding": 0.55, "jailbreaks": 0.005},
}
PRICES = {"prod": 0.010, "careful": 0.011, "costly": 0.030}


def try_item(model, item, epoch):
    """Replace this with a call to your model and your grader. A cost guardrail needs each trial's cost."""
    task = item.columns["task"]
    difficulty = random.Random(task + item.columns["item"]).random()
    return {"score": int(difficulty < RATES[model][task]), "cost": PRICES[model]}


with tempfile.TemporaryDirectory() as folder, lookseal.Registry(folder) as registry:
    registry.register(
        PLAN, [{"task": task, "item": number} for task in RATES["prod"] for number in range(400)]
    )
    result = lookseal.collect(registry, "release", try_item)
    for candidate in ("careful", "costly"):
        gate = registry.gate("release", candidate)
        print(f"{candidate}: {gate.outcome}", *gate.failed_guardrails)
        for comparison in result.comparisons:
            if comparison.candidate == candidate:
                print("  ", comparison.sentence)
