"""One small experiment for every branch of every method, and the seeded results that each is given."""

import random
from collections.abc import Callable
from typing import NamedTuple

from tests.support import items


class Branch(NamedTuple):
    plan: dict
    columns: dict[str, Callable[[int], object]] = {}  # noqa: RUF012
    count: int = 120
    rates: tuple[float, ...] = (0.4, 0.7, 0.6)
    """The mean score of each model, on the 0..1 scale."""
    missing: dict[str, float] = {}  # noqa: RUF012
    """The share of trials that end in each status other than ok."""


def family(models=2, plan=None, **fields):
    return {"models": ["old", "new", "third"][:models], "family": {"looks": 4} | fields} | (plan or {})


def precision(plan=None, **fields):
    terms = {"delta": 0.12, "looks": [30, 60, 100, 150, 220]} | fields
    return {"models": ["old"], "epochs": 3, "precision": terms} | (plan or {})


ORDINAL = {"score": {"kind": "ordinal", "min": 0, "max": 4}}
CONTINUOUS = {"score": {"kind": "continuous", "min": 0, "max": 4}}
VERDICT = {"score": "verdict"}
EQUAL = (0.5, 0.5)
CLUSTERS = {"cluster": lambda n: f"c{n % 20 if n < 60 else n // 2}"}
PRIORS = {"prior_score": lambda n: n % 10 / 10}
TASKS = {"task": lambda n: "xy"[n % 2]}
OPTED_OUT = {"failures": {"counts_as": "worst", "abstained": "tie"}}
GUARDRAILS = [
    {"task": "y", "margin": 0.2},
    {"task": "y", "above": 0.5},
    {"metric": "cost", "max_ratio": 2, "ceiling": 0.02},
]

METRICS = [
    {"metric": "cost", "percentile": 80, "below": 0.0145},
    {"metric": "cost_per_success", "below": 0.03, "ceiling": 0.02},
    *({"metric": each, "label": "x", "above": 0.4} for each in ("f1", "recall", "precision")),
]

BRANCHES = {
    "superiority": Branch(family()),
    "futility": Branch(family(min_effect=0.2), rates=(0.6, 0.4)),
    "no-futility": Branch(family(futility=False), rates=EQUAL),
    "two-sided": Branch(family(question="two_sided"), rates=(0.7, 0.3)),
    "non-inferiority": Branch(family(question="non_inferiority", margin=0.2), rates=EQUAL),
    "equivalence": Branch(family(question="equivalence", margin=0.25), rates=EQUAL),
    "all-pairs": Branch(family(3, pairs="all")),
    "weights": Branch(family(3, weights={"new": 2})),
    "bonferroni": Branch(family(3, multiplicity="bonferroni")),
    "per-task": Branch(family(per_task=True), TASKS, 200),
    "generations": Branch(family(generations=2)),
    "e-process": Branch(family(method="e_process")),
    "obrien-fleming": Branch(family(spending="obrien-fleming", futility_spending="obrien-fleming")),
    "pocock": Branch(family(spending="pocock", futility_spending="pocock")),
    "hsd": Branch(family(spending="hsd", futility_spending="hsd")),
    "unit-epochs": Branch(family(plan={"epochs": 3, "shuffle_epochs": False}, epochs=2)),
    "unit-clusters": Branch(family(), CLUSTERS),
    "lower-is-better": Branch(family(plan={"score": {"higher_is_better": False}}), rates=(0.7, 0.4)),
    "task-scales": Branch(family(plan={"task_scores": {"y": CONTINUOUS["score"]}}), TASKS),
    "repeated-items": Branch(family(), {"input": lambda n: f"What is {n // 2} squared?"}),
    "failures": Branch(family(), missing={"failed": 0.02}),
    "past-the-caps": Branch(family(), missing={"failed": 0.2}),
    "abstentions": Branch(family(), missing={"abstain": 0.03}),
    "retries": Branch(family(plan={"failures": {"retries": 2}}), missing={"failed": 0.08}),
    "censored-against": Branch(family(), missing={"unknown": 0.015}),
    "censored-dropped": Branch(family(plan={"failures": {"censored": "drop"}}), missing={"unknown": 0.015}),
    "display-registered": Branch(family(plan=VERDICT), missing={"abstain": 0.03}),
    "display-both": Branch(family(plan=VERDICT | {"precision": {"delta": 0.2}}, display="both")),
    "display-recorded": Branch(family(plan=VERDICT, display="recorded")),
    "benchmark": Branch(precision({"shuffle_epochs": False})),
    "shuffled-epochs": Branch(precision({"shuffle_epochs": True})),
    "full-run": Branch(precision(estimand="full_run")),
    "population": Branch(precision(estimand="population", delta=0.2)),
    "population-clusters": Branch(precision(estimand="population", delta=0.25), CLUSTERS),
    "hdi": Branch(precision(interval="hdi")),
    "optstop-prior": Branch(precision(prior="optstop")),
    "low-score": Branch(precision(delta=0.2), rates=(0.0,)),
    "stable": Branch(precision(estimand="population", delta=0.02, stable_window=4, stable_slope=0.01)),
    "strata": Branch(precision(), PRIORS, 200),
    "post-strata": Branch(family(plan={"precision": {"delta": 0.2}}), PRIORS, 200),
    "item-stops": Branch(precision({"epochs": 8}, item_delta=0.6, delta=0.08, looks=None), count=40),
    "shadow": Branch(precision(shadow=True, delta=0.2)),
    "group-failures": Branch(precision(), missing={"failed": 0.03, "abstain": 0.02}),
    "continuous": Branch(precision(CONTINUOUS, delta=0.06)),
    "continuous-optstop": Branch(precision(CONTINUOUS, delta=0.06, prior="optstop")),
    "ordered-logistic": Branch(precision(ORDINAL, delta=0.07)),
    "ordered-logistic-optstop": Branch(precision(ORDINAL, delta=0.07, prior="optstop")),
    "ordered-logistic-mode": Branch(precision(ORDINAL, target="mode")),
    "dirichlet": Branch(precision(ORDINAL, delta=0.07, ordinal_model="dirichlet")),
    "dirichlet-mode": Branch(precision(ORDINAL, target="mode", ordinal_model="dirichlet")),
    # Format 2 added these.
    "to-its-power": Branch(family(min_effect=0.2, looks=None), count=300, rates=(0.4, 0.6)),
    "default-looks": Branch(family(looks=None), rates=(0.5, 0.55)),
    "opposite": Branch(family(question="non_inferiority", margin=0.1, futility=False), rates=(0.8, 0.3)),
    "on-the-benchmark": Branch(
        family(plan={"epochs": 6}, estimand="benchmark", looks=None), count=30, rates=(0.4, 0.55)
    ),
    "in-a-full-run": Branch(family(estimand="full_run"), rates=(0.4, 0.55)),
    "in-a-full-run-by-e-process": Branch(family(estimand="full_run", method="e_process")),
    "log-logistic": Branch(family(spending="log-logistic")),
    "below": Branch(family(1, question="below", threshold=0.2), rates=(0.05,), missing={"failed": 0.01}),
    "above": Branch(family(plan=CONTINUOUS, question="above", threshold=2), rates=(0.3, 0.7)),
    "guardrails": Branch(family(3, tasks=["x"], guardrails=GUARDRAILS), TASKS, 300, rates=(0.4, 0.8, 0.1)),
    "failures-as-worst": Branch(
        family(plan=OPTED_OUT | {"precision": {"delta": 0.2}}), missing={"failed": 0.02, "abstain": 0.03}
    ),
    "equal-task-weights": Branch(family(task_weights="equal"), {"task": lambda n: "xy"[n % 4 > 0]}, 200),
    "display-none": Branch(family(plan=VERDICT, display="none")),
    "group-past-the-caps": Branch(precision(), missing={"failed": 0.3}),
    "best": Branch(family(3, question="best", margin=0.1), count=200, rates=(0.3, 0.8, 0.5)),
    "best-over-a-baseline": Branch(
        family(3, question="best", margin=0.05, baseline="old", estimand="full_run")
    ),
    "private-text": Branch(
        family(plan={"prompt": {"system": "Be brief."}}), {"input": lambda n: f"What is {n} squared?"}
    ),
    # Format 3 added these.
    "every-epoch-of-a-full-run": Branch(family(plan={"epochs": 3}, estimand="full_run"), count=60),
    "blamed-verdicts": Branch(family(plan=VERDICT | OPTED_OUT), missing={"failed": 0.03}),
    "known-scores": Branch(family(), PRIORS, 300),
    "known-in-a-full-run": Branch(family(estimand="full_run"), PRIORS, 300, rates=(0.4, 0.55)),
    "known-under-a-limit": Branch(family(1, question="below", threshold=0.5), PRIORS, 300, rates=(0.3,)),
    "known-in-a-selection": Branch(
        family(3, question="best", margin=0.1, baseline="old"), PRIORS, 200, rates=(0.3, 0.8, 0.5)
    ),
    "spent-early": Branch(family(looks=None), count=500, rates=(0.55, 0.45)),
    "early-looks": Branch(family(looks=None), count=1200),
    "all-epochs": Branch(family(plan={"epochs": 3}, reducer="all")),
    "any-epoch": Branch(family(plan={"epochs": 3}, reducer="any")),
    "item-weights": Branch(family(item_weights="words"), {"words": lambda n: 1 + n % 7}),
    "metrics": Branch(family(guardrails=METRICS), {"label": lambda n: "xy"[n % 2]}, 300),
}
OPEN = ("futility", "failures", "non-inferiority", "strata", "group-failures", "benchmark")
"""The branches that are also frozen after their first look, to be finished by a later release."""


def plan_and_items(name):
    branch = BRANCHES[name]
    # Each has models of its own, so that no two fall into one family.
    models = {model: {"release": f"{name}-{model}"} for model in branch.plan["models"]}
    return branch.plan | {"experiment": name, "models": models}, items(branch.count, **branch.columns)


def result(name, trial):
    """Depends only on the trial, so that any release can finish an experiment on the same results."""
    branch = BRANCHES[name]
    rng = random.Random(
        f"{name} {trial.model} {trial.item} {trial.epoch} {trial.attempt} {trial.shown_first}"
    )
    chance = rng.random()
    for status, share in branch.missing.items():
        if (chance := chance - share) < 0:
            blame = rng.choice(["baseline", "candidate", "judge"]) if name == "blamed-verdicts" else None
            return {"status": status} | ({"failed_by": blame} if blame else {})
    rate = branch.rates[branch.plan["models"].index(trial.model)]
    rate += min(rate, 1 - rate) * (int(trial.item[1:]) % 10 - 4.5) / 6
    score = branch.plan.get("task_scores", {}).get(trial.task) or branch.plan.get("score", {})
    if score == "verdict":
        return {"verdict": "TIE" if rng.random() < 0.2 else "B_WIN" if rng.random() < rate else "A_WIN"}
    if "kind" not in score:
        costed = "guardrails" in branch.plan.get("family", ())
        row = {"score": int(rng.random() < rate)}
        row |= {"cost": round(rng.uniform(0.005, 0.015), 4)} if costed else {}
        if "label" in branch.columns:
            row["predicted"] = "xy"[(int(trial.item[1:]) + (rng.random() < 0.2)) % 2]
        return row
    graded = 4 * min(1, max(0, rate + (rng.random() - 0.5) * 0.4))
    return {"score": round(graded) if score["kind"] == "ordinal" else round(graded, 3)}
