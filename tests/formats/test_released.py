"""What each released format stored still opens and verifies. Add a folder for a new format; never rewrite one."""

import json
import shutil
from pathlib import Path

import pytest

from plans import digest
from registry import Registry, verify
from tests.formats.make import save_key
from tests.support import collect

pytestmark = pytest.mark.parametrize(
    "folder", [Path(__file__).with_name("v1")], ids=lambda folder: folder.name
)


def assert_as_released(standing, expected):
    assert (standing.plan_digest, standing.roots.data) == (expected["plan"], expected["data_root"])
    assert [each.decision for each in (*standing.comparisons, *standing.groups)] == expected["decisions"]
    assert standing.approval.approved


def test_bundles_verify_and_keep_their_digests(folder):
    released = json.loads((folder / "expected.json").read_text())
    assert set(released) == {"binary", "ordinal", "continuous", "verdict"}
    for name, expected in released.items():
        bundle = (folder / f"{name}.zip").read_bytes()
        found = verify(bundle, folder / "registry.pub")
        assert (found.ok, digest(bundle)) == (True, expected["bundle"]), found.checks
        assert_as_released(found.result, expected)


def test_the_registry_opens_and_carries_on(folder, tmp_path):
    copy = shutil.copytree(folder / "registry", tmp_path / "registry")
    with Registry(copy, key_file=save_key(tmp_path / "key")) as registry:
        for name, expected in json.loads((folder / "expected.json").read_text()).items():
            assert_as_released(registry.status(name), expected)
        assert collect(registry, lambda trial: int(trial.item[1:]) % 2, "open").looks > 1
        assert verify(registry.export("open"), folder / "registry.pub").ok
        assert registry.audit().ok
