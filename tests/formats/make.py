"""Freeze what this release stores: python -m tests.formats.make FOLDER

The folder gets a bundle for each method branch, a registry of open experiments, and what each came to.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from plans import digest
from registry import Registry
from registry.proof.keys import PrivateKey
from tests.formats.branches import BRANCHES, OPEN, plan_and_items, result
from tests.support import row


def save_key(path):
    """A key of all zeros, which protects nothing, so that no key file need be kept."""
    PrivateKey(Ed25519PrivateKey.from_private_bytes(bytes(32))).save(path)
    return path


def run(registry, name, looks=None):
    """Collect live until the seal, or until this many looks have been taken."""
    while (found := registry.next(name)).state != "SEALED" and found.look - 1 != looks:
        if found.trials:
            trials = registry.request(name, found.trials)
            registry.ingest(name, [row(trial, **result(name, trial)) for trial in trials])
        elif lost := registry.reconcile(name):
            registry.censor(name, "The server kept no record.", request_ids=[a.request_id for a in lost])
        else:
            registry.look(name)
    return registry.status(name)


def ending(status):
    parts = (*status.comparisons, *status.groups)
    return {
        "plan": status.plan_digest,
        "data_root": status.roots.data,
        "decisions": [each.decision for each in parts],
        "figures": [round(figure, 7) for each in parts for figure in (each.estimate, each.low, each.high)],
    }


def main(folder):
    folder.mkdir()
    expected = {"bundles": {}, "open": {}}
    with tempfile.TemporaryDirectory() as scratch:
        key = save_key(Path(scratch, "key"))
        for name in BRANCHES:
            with Registry(Path(scratch, name), actor="author", key_file=key) as registry:
                registry.register(*plan_and_items(name))
                found = ending(run(registry, name))
                bundle = registry.export(name, folder / f"{name}.zip")
                expected["bundles"][name] = found | {"bundle": digest(bundle)}
        with Registry(folder / "open", actor="author", key_file=key) as registry:
            for name in OPEN:
                registry.register(*plan_and_items(name))
                run(registry, name, looks=1)
            (folder / "registry.pub").write_text(registry.keys().public_key + "\n")
        with Registry(shutil.copytree(folder / "open", Path(scratch, "open")), key_file=key) as registry:
            expected["open"] = {name: ending(run(registry, name)) for name in OPEN}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
