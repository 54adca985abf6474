"""Choose the best of twenty agents, and check that it beats the one in production.

Run it with `python examples/best.py`. It makes a registry in `.lookseal`. Replace `solve` with your own agents.
"""

import random

import lookseal

SKILL = {"production": 0.62} | {f"agent-{number:02}": 0.40 + 0.02 * number for number in range(1, 20)}


def solve(model, item, epoch):
    """Stand in for running an agent on a task. Some tasks are hard for all of them."""
    ease = random.Random(item).uniform(-0.2, 0.2)
    return random.Random(f"{model} {item}").random() < SKILL[model] + ease


plan = {
    "experiment": "best-agent",
    "models": list(SKILL),
    "family": {"question": "best", "margin": 0.03, "baseline": "production", "estimand": "full_run"},
    "signoff": "none",
}
with lookseal.Registry(".lookseal") as registry:
    registry.register(plan, [{"item": f"task-{number}"} for number in range(600)])
    result = lookseal.collect(registry, "best-agent", solve)
    print(result.selection.sentence)
    for row in result.selection.ranking:
        print(f"{row.places:>8}  {row.model:<10}  {row.estimate:.3f}  {row.trials:>3} trials  {row.status}")
    for comparison in result.comparisons:
        print(comparison.sentence)
    print(f"It took {result.trials:,} of {result.planned_trials:,} trials.")
    print("The release gate says:", registry.gate("best-agent").outcome)
