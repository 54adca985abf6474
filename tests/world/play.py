"""One seed, from its plan's registration to the release gate."""

import traceback
from typing import NamedTuple

import lookseal
from tests.world import adapters, checks, collectors, harnesses, mishaps, people, plans, setups
from tests.world.items import item_rows
from tests.world.known import with_known_scores
from tests.world.series import play_series

_RACY = {"racing jobs", "signal", "kill", "expired key", "wrong scorer", "inspect"}
"""With these, timing decides which calls are sent."""
_HARMLESS = {"outage", "expired key", "signal"}
"""The mishaps that must change no result, with the folder or without it."""


class Played(NamedTuple):
    seed: int
    experiments: int
    errors: list
    faults: list
    """The name of each check that failed, and what it saw."""
    refusal: str = ""
    """Why the plan could not be registered, as when its items are too few for its power."""


class _Unplayable(Exception):
    pass


def play(stage, seed):
    setup = plans.draw(seed)
    try:
        scene = _play(stage, setup, served="server" in setup)
        if "server" in setup and not _RACY & setup.features and setup.stream("twin").random() < 0.35:
            scene.check(checks.both_ways_agree, _play(stage, setup, served=False), scene)
        if clean := setups.clean_twin(setup):
            with setups.unadjusted():
                twin = _play(stage, clean, served="server" in setup)
            scene.check(setups.a_wrong_endpoint_gives_the_decision_of_the_clean_run, twin, scene)
        if (
            _HARMLESS & setup.features
            and not {"kill", "racing jobs", "wrong endpoint", "server errors"} & setup.features
        ):
            calm = _play(stage, setup, served="server" not in setup, calm=True)
            scene.check(checks.a_mishap_changes_no_result, calm, scene)
    except _Unplayable as refusal:
        return Played(seed, 0, [], [], str(refusal))
    except Exception:
        return Played(seed, 0, [], [("no honest step fails", traceback.format_exc(-4))])
    return Played(seed, len(scene.findings), scene.errors, scene.faults)


def _play(stage, setup, *, served, calm=False):
    with stage.scene(setup, served=served) as scene:
        if calm:
            scene.troubles.calm()
        fields, items = scene.plan = _plan(scene)
        try:
            if "series" in setup:
                experiment = scene.registry.create_series(fields, items).series
            else:
                experiment = setups.register(scene, fields, items)
        except lookseal.CheckFailed as error:
            if error.code != "gate_failed":
                raise
            raise _Unplayable(error) from None
        if "series" in setup:
            play_series(scene, experiment)
        else:
            collectors.collect(scene, experiment)
            blocks = mishaps.after_seal(scene, experiment, scene.registry.status(experiment))
            scene.judge(experiment, blocks, setup.alpha)
        if {"full_run", "ingest"} <= setup.features and not {
            "verdict",
            "series",
            "people",
            "cut-offs",
            "errors",
        } & setup.features:
            replay = lookseal.replay(
                fields, collectors.results(scene.world, setup.models), items=items, orderings=1
            )
            scene.check(checks.replay_knows_the_full_run, scene.world, replay)
        return scene


def _plan(scene):
    setup, world = scene.setup, scene.world
    fields, items = plans.written(setup, scene.url), item_rows(world.items)
    if world.template:
        fields["prompt"]["template"] = world.template
    if setup.features & set(plans.HARNESSES):
        return harnesses.drafted(scene, fields)
    fields = adapters.adapt(setup, fields)
    if "people" in setup:
        return people.study(scene, fields), items
    if "drafted" in setup:
        fields, items = _drafted(scene, fields, items)
    if "pinned results" in setup:
        baseline = setup.models[0]
        rows = collectors.results(world, [baseline])
        stray = rows[0] | {"item": f"{plans.PRIVATE} of another plan"}
        path = collectors.saved([*rows, stray], scene.folder / "earlier.csv")
        fields["models"][baseline] = fields["models"][baseline] | {"results": str(path)}
    return with_known_scores(scene, fields, items)


def _drafted(scene, fields, items):
    """Take the statistical design from `plan new --from`, unedited."""
    setup = scene.setup
    path = collectors.saved(collectors.results(scene.world, setup.models), scene.folder / "pilot.csv")
    draft = lookseal.draft_plan(
        lookseal.read_results(path),
        lookseal.read_items(items),
        baseline=None if {"threshold", "best"} & setup.features else setup.models[0],
        models=setup.models,
        scale=None if "binary" in setup else setup.scale,
        family=setup.family,
    )
    if "series" in setup:
        draft = lookseal.draft_series(draft)
    design = draft.plan.model_dump(exclude_unset=True, exclude={"experiment", "models", "signoff"})
    kept = {name: value for name, value in fields.items() if name not in ("epochs", "score", "family")}
    return kept | design, draft.items


def describe(seed, check, detail):
    return (
        f"Seed {seed} breaks the check that {check}.\n  {detail}\n"
        f"  Features: {', '.join(sorted(plans.draw(seed).features))}\n"
        f"  Replay: python -m benchmarks.world --replay {seed}"
    )
