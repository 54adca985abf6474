"""The demo: a baseline and three candidates, from plan to a refused forgery."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from registry.api import Registry
from registry.audit import Verification
from registry.ledger.standing import Standing
from registry.offline.bundles import verify

_SKILL = {"baseline": 0.0, "better": 1.0, "same": 0.0, "worse": -0.8}
_ITEMS = 3000


class Story(BaseModel):
    data: str
    result: Standing
    verification: Verification
    tampered: Verification


def run(folder: Path, progress: Callable[[int, int], None]) -> Story:
    rng = np.random.default_rng(0)
    ease = rng.normal(0.5, 2, _ITEMS)
    scores = {model: rng.logistic(size=_ITEMS) < ease + skill for model, skill in _SKILL.items()}
    plan = {
        "experiment": "demo",
        "models": list(_SKILL),
        "precision": {"delta": 0.1},
        "family": {"min_effect": 0.08},
    }
    with Registry(folder / "registry", actor="demo", key_file=folder / "registry.key") as registry:
        result: Standing = registry.on_progress(progress).register(
            plan, [{"item": item} for item in range(_ITEMS)]
        )
        while trials := registry.next("demo").trials:
            rows = [
                {"model": t.model, "item": t.item, "score": int(scores[t.model][int(t.item)])} for t in trials
            ]
            registry.ingest("demo", rows)
            result = registry.look("demo")
        bundle, key = registry.export("demo", folder / "bundle.zip"), registry.keys().public_key
    return Story(
        data="The scores in this demo are simulated.",
        result=result,
        verification=verify(bundle, key),
        tampered=verify(_with_one_score_changed(bundle), key),
    )


def _with_one_score_changed(bundle: bytes) -> bytes:
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(bundle)) as original, zipfile.ZipFile(changed, "w") as copy:
        for name in original.namelist():
            data = original.read(name)
            copy.writestr(
                name, data.replace(b'"score":0', b'"score":1', 1) if name == "receipts.jsonl" else data
            )
    return changed.getvalue()
