"""What one seed draws: its features, and the plan that has them."""

import random
from dataclasses import dataclass
from functools import lru_cache

from tests.world import adapters

SEEDS_PER_PLAN = 1000
"""Seeds that differ only in their last three digits share a statistical design, and so one calibration."""

QUESTIONS = ("superiority", "two_sided", "non_inferiority", "equivalence", "threshold", "best")
ESTIMANDS = ("population", "benchmark", "full_run")
HARNESSES = ("inspect", "lm-eval")
COLLECTORS = ("run", "collect", "ingest", *HARNESSES)
FEATURES = (
    *QUESTIONS,
    *ESTIMANDS,
    *("binary", "ordinal", "continuous", "verdict", "lower is better"),
    *("e_process", "epochs", "candidates", "all pairs", "tasks", "per task", "task weights"),
    *("task guardrail", "cost guardrail", "precision", "counts as worst", "retries"),
    *("drafted", "series", "online_fdr", "pinned results", "sign-off"),
    *("prior scores", "proxy"),
    *COLLECTORS,
    *("embedded", "server"),
    *("repeated questions", "chat messages", "seeds", "cache", "runaway cost", "slow when wrong"),
    *("cut-offs", "errors", "biased judge", "drift"),
    *("outage", "expired key", "signal", "sigterm", "kill", "lost folder", "racing jobs"),
    *("wrong endpoint", "wrong scorer", "server errors"),
    "people",
    *("wrong clock", "incident", "spot check", "stale file"),
    *adapters.FEATURES,
    *("batches", "decide"),
)

PRIVATE = "Zq7Private"
"""Every text that a default bundle must leave out holds this word."""
MODEL_NAME = r"\bm\d+-\d\b"
WRONG_PATH = "/wrong"
MAIN_TASKS, GUARDED_TASK = ("first", "second"), "guarded"
MAX_RATIO, USUAL_TOKENS, CEILING_TOKENS, PRICE = 1.5, 100, 250, 100.0
SETTINGS = {"temperature": 0.7, "max_tokens": 20_000}
_SCALES = {"binary": (0, 1), "ordinal": (1, 5), "continuous": (0, 10), "verdict": (0, 1)}
_DRAFTED_FIELDS = ("question", "threshold", "margin", "estimand", "guardrails", "tasks")


@dataclass(frozen=True)
class Setup:
    """One seed's features, and the parts of its plan that name no model."""

    seed: int
    features: frozenset
    family: dict
    failures: dict
    epochs: int
    candidates: int
    copies: tuple
    """How many items ask each question of a task."""

    def __contains__(self, feature):
        assert feature in FEATURES, feature
        return feature in self.features

    def one_of(self, features):
        return next(each for each in features if each in self)

    def stream(self, purpose):
        """Return random numbers of their own, so that a new draw elsewhere leaves these as they are."""
        return random.Random(f"{purpose} {self.seed}")

    @property
    def models(self):
        """The baseline, or under a threshold one more candidate, and then the candidates."""
        return [f"m{self.seed}-{number}" for number in range(1 + self.candidates)]

    @property
    def main_tasks(self):
        return MAIN_TASKS if "tasks" in self else MAIN_TASKS[:1]

    @property
    def tasks(self):
        return (*self.main_tasks, *[GUARDED_TASK] * ("task guardrail" in self))

    @property
    def scale(self):
        return _SCALES[self.one_of(_SCALES)]

    @property
    def experiments(self):
        return self.candidates if "series" in self else 1

    @property
    def scores_in_python(self):
        """`exact` gives only right or wrong, where higher is better."""
        return "run" in self and bool({"ordinal", "continuous", "lower is better"} & self.features)

    @property
    def retries(self):
        return "retries" in self or "server errors" in self

    @property
    def alpha(self):
        return self.family.get("alpha", 0.05) / self.family.get("generations", 1)


def draw(seed):
    features, *terms = _plan(seed // SEEDS_PER_PLAN)
    return Setup(seed, _seed_features(features, random.Random(f"features {seed}")), *terms)


class _Drawn(set):
    def __init__(self, rng, features=()):
        super().__init__(features)
        self.rng = rng

    def has(self, *features):
        return not self.isdisjoint(features)

    def maybe(self, feature, chance, *, given=(), unless=()):
        if self.rng.random() < chance and (not given or self.has(*given)) and not self.has(*unless):
            self.add(feature)

    def choose(self, weights):
        self.update(self.rng.choices(list(weights), list(weights.values())))


def _plan_features(rng):
    """Draw what the calibration depends on. `unless` holds what the schema refuses, or what has no one truth."""
    found = _Drawn(rng)
    found.choose(dict(zip(QUESTIONS, (4, 3, 4, 3, 3, 3), strict=True)))
    found.maybe("series", 0.25, given=("superiority", "non_inferiority", "threshold"))
    found.maybe("online_fdr", 0.4, given=["series"], unless=["non_inferiority"])
    found.choose({"population": 4, "benchmark": 4 * (not found.has("best", "series")), "full_run": 3})
    found.maybe("drafted", 0.2, unless=["online_fdr"])
    judged = not found.has("threshold", "best", "benchmark", "drafted", "series")
    found.choose({"binary": 4, "ordinal": 2, "continuous": 2, "verdict": 8 * judged})
    found.maybe("lower is better", 0.3, unless=("verdict", "drafted"))
    found.maybe("epochs", 1 if found.has("benchmark") else 0.35, unless=["verdict"])
    if not found.issuperset({"best", "full_run"}):
        found.maybe("e_process", 0.3, unless=("benchmark", "drafted", "online_fdr"))
    found.maybe(
        "candidates", 1 if found.has("best") else 0.35 * (not found.has("drafted")), unless=["series"]
    )
    found.maybe("all pairs", 0.8, given=["candidates"], unless=("threshold", "best", "verdict", "drafted"))
    found.maybe("tasks", 0.4, unless=["drafted"])
    found.maybe("per task", 0.6, given=["tasks"], unless=("best", "series"))
    found.maybe("task weights", 0.8, given=["tasks"], unless=["per task"])
    unguarded = ("best", "two_sided", "all pairs", "per task", "verdict", "online_fdr")
    found.maybe("task guardrail", 0.4, unless=(*unguarded, "drafted"))
    found.maybe("cost guardrail", 0.6, unless=(*unguarded, "threshold"))
    found.maybe("repeated questions", 0.25, unless=["benchmark"])
    found.maybe("counts as worst", 0.5 if found.has("verdict") else 0.2, unless=["drafted"])
    found.maybe("retries", 0.35, unless=("full_run", "drafted", "verdict"))
    return found


def _seed_features(of_plan, rng):
    """Draw what costs no new calibration: the collector, the world's habits and the mishaps."""
    found = _Drawn(rng, of_plan)
    other = ("series", "drafted", "tasks", "task guardrail", "cost guardrail", "repeated questions")
    harness = found.has("binary") and not found.has(*other, "lower is better")
    found.choose({"run": 9, "collect": 4, "ingest": 7, "inspect": harness, "lm-eval": 3 * harness})
    found.choose({"embedded": 3, "server": 2 if found.has("series") else 1})
    found.maybe("precision", 0.25, unless=("verdict", "series", "drafted", *HARNESSES))
    found.maybe("pinned results", 0.3, unless=("verdict", "threshold", "best", "all pairs", *HARNESSES))
    found.maybe("chat messages", 0.5, given=["run"], unless=["repeated questions"])
    found.maybe("seeds", 0.6, given=("run", *HARNESSES))
    found.maybe("cache", 0.3, given=["epochs"], unless=("seeds", "lm-eval"))
    found.maybe("runaway cost", 0.7, given=["cost guardrail"])
    found.maybe("slow when wrong", 0.3, given=("run", "collect"))
    failing = 0.7 if found.has("retries", "counts as worst") else 0.15
    found.maybe("cut-offs", failing, unless=["lm-eval"])
    if not found.issuperset({"retries", "counts as worst"}):
        found.maybe("errors", failing, unless=HARNESSES)
    found.maybe("biased judge", 0.9, given=["verdict"], unless=["full_run"])
    found.maybe("drift", 0.7 * found.has("non_inferiority"), given=["series"])
    found.maybe("racing jobs", 0.18, unless=HARNESSES)
    found.maybe("outage", 0.4, given=["run"])
    found.maybe("expired key", 0.45, given=["run"], unless=["racing jobs"])
    found.maybe("signal", 0.3, given=("run", "collect"), unless=["racing jobs"])
    found.maybe("lost folder", 0.6, given=("expired key", "signal"))
    found.maybe("sign-off", 0.25, unless=("series", "drafted"))
    found.maybe("wrong clock", 0.9, given=["sign-off"])
    found.maybe("incident", 0.5 if found.has("series") else 0.12)
    found.maybe("spot check", 0.3, unless=("verdict", "series"))
    found.maybe("stale file", 0.7 if found.has("series") else 0.3, given=("ingest", "series"))
    if not found.has("counts as worst", "errors", "verdict", "full_run"):
        found.maybe("server errors", 0.25, given=("run", "collect"))
    found.maybe("wrong endpoint", 0.2, given=["run"], unless=("series", "expired key", "signal"))
    if found.issuperset({"run", "binary", "population"}):
        stops = ("wrong endpoint", "expired key", "signal", "errors", "server errors", "cut-offs")
        # A draft on so few items has a first look of under five replies, which cannot show a broken set-up.
        found.maybe(
            "wrong scorer", 0.6, unless=("drafted", "series", "pinned results", "lower is better", *stops)
        )
    found.maybe("sigterm", 0.6, given=["signal"])
    found.maybe(
        "kill",
        0.2,
        given=("run", "collect"),
        unless=("racing jobs", "series", "signal", "expired key", "wrong scorer", "wrong endpoint"),
    )
    if "lost folder" not in found:
        found.maybe("lost folder", 0.6, given=["kill"])
    adapters.draw(found, random.Random(f"adapters {sorted(found)}"))
    found.maybe("prior scores", 0.25, unless=("drafted", *HARNESSES))
    found.maybe("proxy", 0.25, unless=HARNESSES)
    unrated = ("series", "drafted", "retries", "cost guardrail", "stale file", "pinned results")
    found.maybe("people", 0.4, given=["ingest"], unless=(*unrated, "prior scores", "proxy"))
    found.maybe("batches", 0.25, given=["run"], unless=("cost guardrail", "service"))
    found.maybe("decide", 0.4, unless=("series", "people", "wrong scorer", *HARNESSES))
    found.maybe("pinned results", 0.3, given=["best"], unless=("people", "wrong scorer", *HARNESSES))
    return frozenset(found)


@lru_cache(maxsize=256)
def _plan(number):
    rng = random.Random(f"plan {number}")
    found = _plan_features(rng)
    # Series and guardrails have most to show after a pass, which few items seldom give.
    sizes = (72, 96) if found.has("series", "cost guardrail") else (36, 48, 72)
    questions = rng.choice(sizes) // (1 + found.has("tasks", "benchmark"))
    copies = (1,) * max(questions, 24 * found.has("threshold"))
    if found.has("repeated questions"):
        copies = (tuple(rng.choice(([4], [2], [1, 2, 3]))) * questions)[: max(questions // 2, 16)]
    epochs = 2 + found.has("benchmark") if found.has("epochs") else 1
    failures = {"counts_as": "worst"} if found.has("counts as worst") else {}
    failures |= {"retries": 1} if found.has("retries") else {}
    if not found.has("drafted"):
        failures |= {"max_failed": 0.3} if failures else rng.choice(({}, {"cut_off": "scored"}))
    candidates = rng.randint(3, 5) if found.has("series") else 1 + found.has("candidates")
    return frozenset(found), _family(found, epochs, rng), failures, epochs, candidates, copies


def _family(found, epochs, rng):
    (question,), (estimand,) = found.intersection(QUESTIONS), found.intersection(ESTIMANDS)
    family = {"question": question, "estimand": estimand}
    if question == "threshold":
        family |= _limit(found, rng.choice((0.6, 0.75)), key="threshold")
        family["question"] = "below" if found.has("lower is better") else "above"
    elif question in ("non_inferiority", "equivalence", "best"):
        family["margin"] = rng.choice((0.1, 0.2) if question == "best" else (0.25, 0.3))
    guardrails = []
    if found.has("task guardrail"):
        limit = _limit(found, 0.3) if question == "threshold" or rng.random() < 0.3 else {"margin": 0.35}
        guardrails.append({"task": GUARDED_TASK} | limit)
        family["tasks"] = list(MAIN_TASKS[: 1 + found.has("tasks")])
    if found.has("cost guardrail"):
        metric, unit = rng.choice((("cost", PRICE / 1e6), ("output_tokens", 1)))
        guardrails.append({"metric": metric, "max_ratio": MAX_RATIO, "ceiling": CEILING_TOKENS * unit})
    family |= {"guardrails": guardrails} if guardrails else {}
    if found.has("drafted"):
        return {name: value for name, value in family.items() if name in _DRAFTED_FIELDS}
    optional = {
        "method": found.has("e_process") and "e_process",
        "pairs": found.has("all pairs") and "all",
        "per_task": found.has("per task"),
        "task_weights": found.has("task weights") and dict(zip(MAIN_TASKS, (2, 1), strict=True)),
        "epochs": estimand == "population" and rng.random() < 0.7 and epochs,
        "multiplicity": rng.random() < 0.2 and not found.has("series") and "bonferroni",
        "spending": rng.random() < 0.2
        and not found.has("e_process", "online_fdr")
        and {"family": rng.choice(("pocock", "obrien-fleming", "hsd"))},
        "display": found.has("verdict") and rng.random() < 0.3 and "both",
    }
    family |= {"looks": rng.randint(2, 3), "alpha": rng.choice((0.05, 0.1, 0.2))}
    family |= {"futility": False} if rng.random() < 0.4 else {}
    sized = question in ("superiority", "two_sided") and not found.has("verdict", "online_fdr")
    optional |= {
        "min_effect": rng.random() < 0.2 and sized and family["alpha"] > 0.05 and 0.5,
        "generations": rng.random() < 0.1 and not found.has("series") and family["alpha"] > 0.05 and 2,
    }
    return family | {name: value for name, value in optional.items() if value}


def _limit(found, quality, key=None):
    """Return a limit in the score's own units, which a model of this quality just reaches."""
    (kind,), lower = found.intersection(_SCALES), found.has("lower is better")
    low, high = _SCALES[kind]
    value = round(low + (high - low) * (1 - quality if lower else quality), 6)
    return {key or ("below" if lower else "above"): value}


def written(setup, url):
    """Return the plan's fields as its author would write them."""
    kind, (low, high), rng = setup.one_of(_SCALES), setup.scale, setup.stream("plan")
    score = {"kind": kind} | ({"min": low, "max": high} if kind in ("ordinal", "continuous") else {})
    served = {"endpoint": url, "settings": dict(SETTINGS), "price": {"input": 0, "output": PRICE}}
    models = setup.models[:1] if "series" in setup else setup.models
    fields = {
        "experiment": f"e{setup.seed}",
        "epochs": setup.epochs,
        "score": score | ({"higher_is_better": False} if "lower is better" in setup else {}),
        # Whoever knows that errors follow the score must turn off the retry, which takes them for chance.
        "failures": ({"retries": 0} if "errors" in setup else {}) | setup.failures,
        "family": dict(setup.family),
        "models": dict.fromkeys(models, served),
        "prompt": {"system": f"Be brief, {PRIVATE}."},
        "shuffle_epochs": setup.stream("epochs").random() < 0.8,
    }
    if "best" in setup and (rng.random() < 0.5 or "pinned results" in setup):
        fields["family"]["baseline"] = models[0]
    if "seeds" in setup and "lm-eval" not in setup and rng.random() < 0.6:
        served["settings"]["seed"] = 7
    elif "seeds" in setup:
        fields["seeds"] = list(range(11, 11 + setup.epochs))
    if "precision" in setup:
        fields["precision"] = {"delta": 0.35, "estimand": rng.choice(ESTIMANDS), "looks": [12]}
        fields["precision"] |= rng.choice(({}, {"interval": "hdi"}, {"shadow": True}, {"credibility": 0.9}))
    if "series" in setup:
        fields["series"] = {"error": "online_fdr" if "online_fdr" in setup else "per_run"}
    if "sign-off" not in setup:
        fields["signoff"] = "none"
    if "run" in setup and kind == "verdict":
        fields["judge"] = {"release": "judge", "endpoint": url, "rubric": f"Prefer the truth, {PRIVATE}."}
    elif setup.scores_in_python:
        fields["scorer"] = {"kind": "python", "function": "tests.world.provider:grade"}
    return fields
