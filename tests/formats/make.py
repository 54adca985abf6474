"""Freeze what this release stores: python -m tests.formats.make FOLDER

The folder gets a registry, a bundle for each experiment, and their digests.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from plans import digest
from registry import Registry, new_key
from registry.proof.keys import PrivateKey
from tests.support import collect, items

GRADED = {"min": 0, "max": 4}
PLANS = {
    "binary": {"epochs": 3, "shuffle_epochs": True, "failures": {"retries": 1}},
    "ordinal": {"epochs": 2, "score": {"kind": "ordinal", **GRADED}},
    "continuous": {"epochs": 2, "score": {"kind": "continuous", **GRADED}},
    "verdict": {"score": "verdict"},
}


def save_key(path):
    """A key of all zeros, which protects nothing, so that no key file need be kept."""
    PrivateKey(Ed25519PrivateKey.from_private_bytes(bytes(32))).save(path)
    return path


def outcome(kind, trial, rng):
    if kind == "binary" and rng.random() < 0.02:
        return {"status": "failed"}
    merit = min(1, max(0, rng.gauss(0.65 if trial.model.endswith("new") else 0.35, 0.2)))
    if kind == "verdict":
        return {"verdict": rng.choices(["A_WIN", "TIE", "B_WIN"], [2, 2, 6])[0]}
    return {"binary": round(merit), "ordinal": round(4 * merit), "continuous": round(4 * merit, 3)}[kind]


def main(folder):
    folder.mkdir()
    rng, expected = random.Random(0), {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        Registry(folder / "registry", actor="author", key_file=save_key(Path(scratch, "key"))) as registry,
    ):
        key = Path(scratch, "approver")
        signoff = {"approvers": [{"name": "approver", "key": new_key(key)}]}
        for kind, fields in PLANS.items():
            plan = {
                "experiment": kind,
                "models": [f"{kind}-old", f"{kind}-new"],
                "author": "author",
                "signoff": signoff,
                "precision": {"delta": 0.15, "looks": [40, 80, 130]},
                "family": {"looks": 4},
            }
            registry.register(plan | fields, items(80))
            collect(registry, lambda trial, kind=kind: outcome(kind, trial, rng), kind, live=kind == "binary")
            standing = registry.sign(kind, key, approve=True)
            bundle = registry.export(kind, folder / f"{kind}.zip")
            expected[kind] = {
                "bundle": digest(bundle),
                "plan": standing.plan_digest,
                "data_root": standing.roots.data,
                "decisions": [each.decision for each in (*standing.comparisons, *standing.groups)],
            }
        registry.register(
            {"experiment": "open", "models": ["model"], "precision": {"delta": 0.2}}, items(200)
        )
        registry.ingest(
            "open", [dict(trial) | {"score": rng.randrange(2)} for trial in registry.next("open").trials]
        )
        registry.look("open")
        (folder / "registry.pub").write_text(registry.keys().public_key + "\n")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
