"""Each way in which a team gets a world's scores into a registry."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import polars as pl

import lookseal
from tests.world import batches, harnesses, people
from tests.world.checks import require, written_reply
from tests.world.plans import COLLECTORS, PRIVATE
from tests.world.provider import SLOW_S, grade

_MOST_JOBS = 6


def collect(scene, experiment):
    """Run jobs until the experiment is sealed, as a team would after each mishap."""
    job = people.rate if "people" in scene.setup else _JOBS[scene.setup.one_of(COLLECTORS)]
    if "decide" in scene.setup:
        job = partial(_decide, job)
    if "racing jobs" in scene.setup:
        with scene.host.open() as rival, ThreadPoolExecutor(2) as threads:
            folders = [scene.folder / f"{experiment}-{number}" for number in (1, 2)]
            list(threads.map(job, [scene] * 2, (scene.registry, rival), [experiment] * 2, folders))
        return
    folder = scene.folder / experiment
    for _ in range(_MOST_JOBS):
        try:
            with scene.troubles.mortal(scene.registry):
                job(scene, scene.registry, experiment, folder)
            return
        except BaseException as error:
            if not scene.troubles.explain(error):
                raise
        if "lost folder" in scene.setup:
            shutil.rmtree(folder)


def results(world, models, **columns):
    """Return the full run of these models, as a harness would have saved it."""
    return [
        {"model": model, "task": item.task, "item": item.id, "epoch": draw + 1}
        | _outcome(world, world.reply(model, row, draw))
        | columns
        for model in models
        for row, item in enumerate(world.items)
        for draw in range(world.setup.epochs)
    ]


def saved(rows, path):
    pl.DataFrame(rows, infer_schema_length=None).write_csv(path)
    return path


def _outcome(world, reply):
    if reply.failure in ("error", "dropped"):
        return {"status": "failed", "cause": "error", "note": f"{PRIVATE} broke"}
    if reply.failure and world.setup.failures.get("cut_off") != "scored":
        return {"status": "failed", "cause": "cut_off"} | reply.usage
    return {"status": "ok", "score": float(reply.score)} | reply.usage


def _judged(world, shown, row):
    """Return a verdict's outcome, whose score is the winner's name or "tie"."""
    replies = [world.reply(model, row, 0) for model in shown]
    outcomes = [_outcome(world, each) for each in replies]
    if world.judge_fails[row] and world.judge_abstains:
        return {"status": "abstain", "cause": "no_answer"}
    if world.judge_fails[row] or any(each["status"] == "failed" for each in outcomes):
        return {"status": "failed", "cause": "error"}
    place = world.verdict(*(each.score for each in replies))
    return {"status": "ok", "score": "tie" if place is None else shown[place]}


def run(scene, registry, experiment, folder, **options):
    scorer = grade if scene.setup.scores_in_python else None
    options |= batches.options(scene)
    lookseal.run(registry, experiment, folder=folder, scorer=scorer, **_options(scene) | options)


def _function(scene, registry, experiment, folder, **options):
    world = scene.world

    async def solve(model, item, epoch):
        scene.troubles.before_call()
        if "verdict" in scene.setup:
            return _judged(world, model, world.rows[item])
        reply = world.ask(model, world.rows[item], epoch=epoch)
        if reply.wrong and "slow when wrong" in scene.setup:
            await asyncio.sleep(SLOW_S)
        return _outcome(world, reply)

    lookseal.collect(registry, experiment, solve, folder=folder, **_options(scene), **options)


def _options(scene):
    return {"concurrency": 32, "ahead": 0, "max_failures": 0}


def _files(scene, registry, experiment, folder):
    """Hand in the full run at once, and then whatever else `next` lists."""
    world, path = scene.world, folder.with_suffix(".csv")
    if "verdict" not in scene.setup:
        registry.ingest(experiment, saved(results(world, registry.plan(experiment).plan.models), path))
    while (due := registry.next(experiment, lease=0)).state != "SEALED":
        if due.trials:
            registry.ingest(experiment, saved([_row(world, each) for each in due.trials], path))
        with suppress(lookseal.Refused):  # it needs retries, or the rival was quicker
            registry.look(experiment)


def _decide(job, scene, registry, experiment, folder):
    """Give the plan to `decide`, which finds it registered. A file serves unless the looks must ask for more."""
    fields, items = scene.plan
    if job is _files and not {"verdict", "retries"} & scene.setup.features:
        rows = results(scene.world, scene.setup.models)
        rows = [each | {"output": written_reply(each)} for each in rows]
        source = {"results": saved(rows, folder.with_suffix(".csv"))}
    else:
        source = {"collect": partial(job, scene, folder=folder)}
    found = lookseal.decide(fields, items=items, registry=registry, **source)
    require(found.experiment == experiment, f"decide began {found.experiment}, and left {experiment}.")
    require(bool(found) == registry.gate(experiment).ok, f"decide and the gate disagree: {found!r}")


def _row(world, trial):
    row, fields = world.rows[trial.item], trial.model_dump(exclude_none=True)
    if not trial.baseline:
        draw = trial.epoch - 1 + world.setup.epochs * (trial.attempt - 1)
        return fields | _outcome(world, world.reply(trial.model, row, draw))
    shown = (trial.baseline, trial.model)[:: 1 if trial.shown_first == "baseline" else -1]
    outcome = _judged(world, shown, row)
    verdicts = {trial.baseline: "A_WIN", trial.model: "B_WIN", "tie": "TIE", None: None}
    del fields["model"]
    return fields | {"verdict": verdicts[outcome.pop("score", None)]} | outcome


_JOBS = {
    "run": run,
    "collect": _function,
    "ingest": _files,
    "inspect": harnesses.run_inspect,
    "lm-eval": harnesses.run_lm_eval,
}
