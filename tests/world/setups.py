"""Mistakes in a plan's set-up, which its author notices in the first job and corrects."""

import copy
import dataclasses
from unittest import mock

import lookseal
from tests.world import collectors
from tests.world.checks import require
from tests.world.plans import WRONG_PATH

_UNREPEATABLE = {"racing jobs", "signal", "expired key", "epochs", "errors", "server errors"}
"""With these, the order of the calls decides what the models answer."""


def register(scene, fields, items):
    """Register the plan, after a job under a mistaken one if that is drawn. Return the experiment's name."""
    registry, mistaken = scene.registry, copy.deepcopy(fields)
    if "wrong endpoint" in scene.setup:
        mistaken["models"] = {
            name: terms | {"endpoint": scene.url + WRONG_PATH} for name, terms in fields["models"].items()
        }
    elif "wrong scorer" in scene.setup:
        mistaken["scorer"] = fields.get("scorer", {}) | {"pattern": "FINAL ANSWER: (.+)"}
    if mistaken == fields:
        return registry.register(fields, items).experiment
    name = registry.register(mistaken, items).experiment
    try:
        collectors.run(scene, registry, name, scene.folder / "mistaken", concurrency=2, max_failures=10)
    except (lookseal.BadInput, lookseal.Refused) as error:
        expected = error.code == "paused" if "wrong scorer" in scene.setup else "404" in str(error)
        require(expected, f"The job with a mistake stopped with: {error}")
    status = registry.status(name)
    require(not status.looks, "A look was taken under a mistaken set-up.")
    if 2 * len({row for _, row, _ in scene.world.calls}) > len(items):  # too much has been seen
        return registry.amend(name, fields={"scorer": "exact", "exploratory": True}).experiment
    corrected = registry.register(fields, items)
    require(corrected.formal and corrected.amends == name, f"The correction of {name} is not formal.")
    return corrected.experiment


def clean_twin(setup):
    """Return the setup without its wrong endpoint, if the two must then decide alike."""
    if "wrong endpoint" in setup and not _UNREPEATABLE & setup.features:
        return dataclasses.replace(setup, features=setup.features - {"wrong endpoint"})
    return None


def unadjusted():
    """Hold a clean twin to the plain estimator, since a correction is not adjusted by known scores."""
    return mock.patch("optstop_engine.compare.known.obstacle", return_value="amendment")


def a_wrong_endpoint_gives_the_decision_of_the_clean_run(clean, corrected):
    require(
        clean.findings == corrected.findings, f"Clean: {clean.findings}. Corrected: {corrected.findings}."
    )
