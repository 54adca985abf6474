"""Small plans, seeded scores and a collector's loop, for the tests of every package."""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
from typer.main import get_command
from typer.testing import CliRunner

from registry.cli import build

EXP = "exp@1"


def items(count=200, **columns):
    """Columns are functions of the item's number."""
    return [{"item": f"q{n}", **{name: of(n) for name, of in columns.items()}} for n in range(count)]


def plan(**fields):
    """A formal comparison of b with a in four looks. Keep `family` as it is to share one gate among tests."""
    return {"experiment": EXP, "models": ["a", "b"], "family": {"looks": 4}} | fields


def scores(rates, count=200, epochs=1, seed=0):
    """A complete results table, in which each model is right at its rate."""
    rng = np.random.default_rng(seed)
    return [
        {"model": model, "item": f"q{n}", "epoch": epoch + 1, "score": int(rng.random() < rate)}
        for model, rate in rates.items()
        for n in range(count)
        for epoch in range(epochs)
    ]


def row(trial, **outcome):
    """The result of one trial from `next` or `request`."""
    fields = trial.model_dump(exclude={"send", "status", "model" if trial.baseline else "candidate"})
    return {name: value for name, value in fields.items() if value is not None} | outcome


def collect(registry, score, experiment=EXP, live=False):
    """Run `score(trial)`, a score or a dict of columns, through next, ingest and look until the seal."""
    while (found := registry.next(experiment)).state != "SEALED":
        if found.trials:
            trials = registry.request(experiment, found.trials) if live else found.trials
            outcomes = (each if isinstance(each, dict) else {"score": each} for each in map(score, trials))
            registry.ingest(experiment, [row(t, **each) for t, each in zip(trials, outcomes, strict=True)])
        else:
            registry.look(experiment)
    return registry.status(experiment)


def b_wins(trial):
    return int(trial.model == "b" or int(trial.item[1:]) % 3 == 0)


@contextmanager
def fixed_nonce(seed=0):
    """Users cannot choose the nonce, so tests that need one order patch the draw."""
    with mock.patch("registry.protocol.registration.draw_nonce", return_value=seed.to_bytes(32)):
        yield


@cache
def commands():
    return get_command(build())


def invoke(*words):
    """Run a command in this process. Typer's runner would build all the commands again each time."""
    with mock.patch("typer.testing._get_command", lambda built: built):
        return CliRunner().invoke(commands(), [str(word) for word in words])


def cli(*words, status=0):
    """Return a command's JSON document with --json, or else its text."""
    result = invoke(*words)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def spawn(*words, **options):
    """Start the real command in a process of its own."""
    command = [sys.executable, "-m", "registry.cli", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
