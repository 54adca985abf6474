"""Epoch slots and display orders, worked out from docs/bundle.md alone."""

import io
import json
import zipfile
from hashlib import sha256, shake_256

from tests.support import EXP, collect, fixed_nonce, items, plan

ITEMS, EPOCHS, NONCE = 12, 4, (7).to_bytes(32)


def test_shuffled_epochs_and_display_orders_are_as_documented(registry):
    family = {"looks": 1, "epochs": EPOCHS}
    with fixed_nonce(7):
        registry.register(
            plan(score="verdict", epochs=EPOCHS, shuffle_epochs=True, exploratory=True, family=family),
            items(ITEMS),
        )
    collect(registry, lambda trial: {"verdict": "TIE"})
    with zipfile.ZipFile(io.BytesIO(registry.export(EXP))) as archive:
        lines = map(json.loads, archive.read("receipts.jsonl").splitlines())
    stored = {
        each["trial"]: (each["item"], each["epoch"], each["shown_first"]) for each in lines if "trial" in each
    }

    grid, keys = [], []
    for item in sorted(each["item"] for each in items(ITEMS)):
        stream = shake_256(NONCE + f"epochs\0\0{item}".encode()).digest(8 * EPOCHS)
        ranked = sorted((stream[8 * n : 8 * n + 8], n + 1) for n in range(EPOCHS))
        for slot, (_, epoch) in enumerate(ranked, 1):
            grid.append((item, epoch))
            keys.append(sha256(NONCE + f"display\0a\0b\0\0{item}\0{slot}".encode()).digest()[:8])
    shown = [("baseline", "candidate")[sorted(keys).index(key) % 2] for key in keys]
    assert stored == {trial: (*place, shown[trial]) for trial, place in enumerate(grid)}
