"""Each feature's job. A function makes the files that it needs, and returns the part that is timed."""

import json
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

import lookseal
from benchmarks.features.stage import WAYS, Place
from benchmarks.timing import LOOKSEAL

Work = Callable[[], object]

_AGENT = """read -r trial; echo "$trial" | cksum | { read -r sum _; echo "{\\"score\\": $((sum % 2))}"; }\n"""
_GRADES = ("left", "right", "tie")
_TURNS = 100


class Feature(NamedTuple):
    label: str
    size: int
    """The usual number of items."""
    prepare: Callable[[Place], Work]
    ways: tuple[str, ...]


FEATURES: dict[str, Feature] = {}


def feature(
    label: str, size: int = 1000, ways: tuple[str, ...] = WAYS
) -> Callable[[Callable[[Place], Work]], None]:
    def add(prepare: Callable[[Place], Work]) -> None:
        FEATURES[prepare.__name__] = Feature(label, size, prepare, ways)

    return add


def _either(place: Place, words: tuple[object, ...], call: Work) -> Work:
    return partial(_command, place, *words) if place.way == "CLI" else call


def _command(place: Place, *words: object) -> None:
    where = () if words[0] == "analyze" else ("--registry", place.registry.location)
    ran = subprocess.run([*LOOKSEAL, *map(str, (*words, *where))], cwd=place.folder, capture_output=True)
    if ran.returncode not in (0, 1, 5):
        raise SystemExit(f"{words} exited {ran.returncode}: {ran.stderr.decode()}")


def _decide(place: Place, plan: Path, words: tuple[object, ...] = (), **source: Any) -> Work:
    report = place.folder / "report.html"
    call = partial(lookseal.decide, plan, registry=place.registry, report=report, **source)
    return _either(place, ("decide", plan, *words), call)


def _from_rows(place: Place, plan: Path, rows: pl.DataFrame) -> Work:
    path = place.save("results.csv", rows)
    return _decide(place, plan, ("--results", path), results=path)


@feature("`decide` from a file")
def file(place: Place) -> Work:
    return _from_rows(place, place.plan(), place.scores())


@feature("`decide` from endpoints", 100)
def endpoints(place: Place) -> Work:
    return _decide(place, place.served(place.stage.live_url))


@feature("`decide --batch`", 200)
def batches(place: Place) -> Work:
    plan = place.served(place.stage.batch_url)
    return _decide(place, plan, ("--batch",), collect=partial(lookseal.run, batch=True))


@feature("`decide` from services", 50)
def services(place: Place) -> Work:
    return _decide(place, place.served(f"{place.stage.live_url}/agent", api="service"))


@feature("`decide --command`", 20)
def commands(place: Place) -> Work:
    (script := place.folder / "agent.sh").write_text(_AGENT)
    lines = dict.fromkeys(place.models, f"sh {script}")
    words = tuple(f"--command={model}={line}" for model, line in lines.items())
    return _decide(place, place.plan(exploratory=True), words, collect=partial(lookseal.run, commands=lines))


@feature("Known scores: a pinned baseline and `prior_score`")
def known(place: Place) -> Work:
    old, new = place.models
    place.items = place.items.with_columns(prior_score=place.chance.round(2))
    place.save("old.csv", place.scores(old))
    return _from_rows(place, place.plan(models={old: {"results": "old.csv"}, new: {}}), place.scores(new))


@feature("Guardrails on p95, the cost for each success and F1")
def metrics(place: Place) -> Work:
    place.items = place.items.with_columns(
        label=place.rng.choice(["fraud", "fine"], place.size, p=[0.3, 0.7])
    )
    rows = place.scores().join(place.items.select("item", "label"), on="item")
    other = pl.col("label").replace({"fraud": "fine", "fine": "fraud"})
    rows = rows.with_columns(
        predicted=pl.when(score=1).then("label").otherwise(other),
        seconds=place.rng.lognormal(0, 0.7, len(rows)),
        cost=place.rng.lognormal(-4, 0.7, len(rows)).clip(max=0.5),
    )
    guardrails = [  # each limit is about the true figure, so that none closes early
        {"metric": "seconds", "percentile": 95, "below": 3.2},
        {"metric": "cost_per_success", "below": 0.04, "ceiling": 0.5},
        {"metric": "f1", "label": "fraud", "above": 0.47},
    ]
    return _from_rows(place, place.plan({"guardrails": guardrails}), rows)


@feature("pass^3 with item weights")
def weights(place: Place) -> Work:
    place.items = place.items.with_columns(words=place.rng.integers(5, 60, place.size))
    plan = place.plan({"reducer": "all", "item_weights": "words"}, epochs=3)
    return _from_rows(place, plan, place.scores(epochs=3))


@feature("A series' third run")
def series(place: Place) -> Work:
    old, new = place.models
    no_worse = {"question": "non_inferiority", "margin": 1.3 / place.size**0.5}
    place.registry.create_series(place.plan(no_worse, models=[old], series={"error": "per_run"}))
    path = place.save("results.csv", place.scores(old, "first", "second", new))
    run = partial(lookseal.run_series, place.registry, place.name, results=path)
    run("first")
    run("second")
    place.to_seal = f"{place.name}@{new}"
    return _either(
        place, ("series", "run", place.name, "--candidate", new, "--results", path), partial(run, new)
    )


@feature("`report --with-items`")
def report(place: Place) -> Work:
    place.answered()
    page = partial(lookseal.experiment_report, place.registry, place.name, with_items=True)
    words = ("report", place.name, "--with-items")
    return _either(place, words, lambda: page().write(place.folder / "report.html"))


@feature("A page of answers side by side", ways=("HTTP",))
def answers(place: Place) -> Work:
    return _side_by_side(place)


@feature("A search of those answers", ways=("HTTP",))
def search(place: Place) -> Work:
    return _side_by_side(place, q="cafe 第2版")


def _side_by_side(place: Place, **query: str) -> Work:
    place.answered()
    get = partial(place.browser("approver").get, "/answers", params=query | {"experiment": place.name})
    return lambda: get().raise_for_status()


@feature("Rescoring stored answers", 300)
def rescoring(place: Place) -> Work:
    place.answered()
    place.to_seal = f"{place.name}+1"

    scorer = {"kind": "exact", "pattern": r"(\d+)$"}

    def call() -> None:
        amended = place.registry.amend(place.name, fields={"scorer": scorer, "exploratory": True})
        lookseal.collect(place.registry, amended.experiment, lambda *_: None)

    return _either(place, ("amend", place.name, "--scorer", json.dumps(scorer), "--exploratory"), call)


@feature("Ratings: a blind sheet, out and back", 200)
def sheet(place: Place) -> Work:
    plan, blank, filled = place.study(), place.folder / "blank.csv", place.folder / "filled.csv"

    def write() -> None:
        lookseal.register_study(plan, registry=place.registry)
        lookseal.blind_sheet(place.registry, place.name, blank, rows=place.size, rater="Ada")

    def out_and_back() -> None:
        _either(place, ("rate", plan, "--sheet", blank, "--rows", place.size, "--rater", "Ada"), write)()
        rows = pl.read_csv(blank)
        rows.with_columns(grade=place.rng.choice(_GRADES, len(rows))).write_csv(filled)
        back = partial(lookseal.return_sheet, place.registry, place.name, filled)
        _either(place, ("rate", place.name, "--filled", filled), back)()

    return out_and_back


@feature(f"Ratings: {_TURNS} grades on the page", 300, ways=("HTTP",))
def page(place: Place) -> Work:
    lookseal.register_study(place.study(), registry=place.registry)
    browser, place.to_seal = place.browser("rater"), None

    def rate() -> None:
        given = {}
        for grade in ["tie"] * (_TURNS + 1):
            card = browser.post("/rate", json=given).raise_for_status().json()["card"]
            given = {"ticket": card["ticket"], "grade": grade}

    return rate


@feature("`analyze` of 20 models, with ranges of ranks", ways=WAYS[:2])
def ranks(place: Place) -> Work:
    place.to_seal = None
    path = place.save("results.csv", place.scores(*(f"model-{n}" for n in range(20))))
    return _either(place, ("analyze", path), partial(lookseal.analyze, path))


@feature("`analyze --reference`, with a fifth labelled", ways=WAYS[:2])
def reference(place: Place) -> Work:
    place.to_seal = None
    judged = place.save("judge.csv", place.scores())
    people = place.save("people.csv", place.scores().filter(pl.col("item").hash() % 5 == 0))
    words = ("analyze", judged, "--reference", people)
    return _either(place, words, partial(lookseal.analyze, judged, reference=people))
