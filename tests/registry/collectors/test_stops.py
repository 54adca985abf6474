"""What a collector says when money or the registry's key stops it."""

from pathlib import Path

import pytest

from lookseal import BadInput, Refused, collect, verify
from tests.support import EXP, cli, items, plan


@pytest.mark.on("sqlite", "server")
def test_the_status_names_the_cap_until_the_run_goes_on(registry, location, tmp_path):
    def run(cap):
        return collect(registry, EXP, lambda *_: {"score": 1, "cost": 1}, max_cost=cap, folder=tmp_path)

    registry.register(plan(exploratory=True, family={"looks": 1}), items(10))
    with pytest.raises(Refused, match="spending cap"):
        run(5)
    said = cli("status", EXP, "--registry", location)
    assert "15 trials have not been run. The run stopped at its spending cap" in said
    assert f"Next: lookseal run {EXP} --max-cost" in said
    assert not run(None).awaited.cost_cap
    assert verify(registry.export(EXP), registry.keys().public_key).ok


def test_a_missing_key_is_found_before_any_call(registry, location):
    registry.register(plan(exploratory=True), items(10))
    Path(location, "registry.key").unlink()
    calls = []
    with pytest.raises(BadInput, match="private key"):
        collect(registry, EXP, lambda *trial: calls.append(trial))
    assert not calls
