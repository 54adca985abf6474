"""A few dozen of the kills and full disks that `python -m benchmarks.durability` runs by the thousand."""

import random
import tempfile

import pytest

durability = pytest.importorskip("benchmarks.durability", reason="needs POSIX", exc_type=ModuleNotFoundError)


def test_kills_lose_nothing_and_leave_no_half_commit():
    """Other tests' files may be in memory, where a commit is too short for a kill to fall within it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as on_disk:
        tally = durability.kill(on_disk, 24)
    assert durability.harm(tally) == 0, tally


def test_a_full_disk_is_reported_and_loses_nothing(tmp_path):
    tally = durability.fill(tmp_path, 8)
    assert durability.harm(tally) == 0, tally


def test_the_check_sees_a_lost_batch_and_a_half_commit(tmp_path):
    victim = durability.Victim(tmp_path, random.Random(0))
    assert victim.check(acknowledged=[durability.BATCH])["lost"]
    with victim.open() as registry:
        registry.ingest(durability.EXP, victim.steps[0][:-1])
    assert victim.check(acknowledged=[])["half_commits"]
