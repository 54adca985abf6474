"""A bundle proves the result without handing over the benchmark."""

import shutil

import pytest

from lookseal import Refused, Registry, verify
from tests.forgery import unzipped, zipped
from tests.formats.make import save_key
from tests.formats.test_released import V1
from tests.support import EXP, b_wins, collect, items, plan

SECRETS = [
    b"secret question",
    b"secret answer",
    b"secret prompt",
    b"secret.example",
    b"secret reply",
    b"secret note",
    b"secret setting",
]


@pytest.fixture
def sealed(registry):
    models = {
        name: {
            "endpoint": "https://secret.example/v1",
            "settings": {"seed": 1, "extra_body": {"x": "secret setting"}},
        }
        for name in "ab"
    }
    registry.register(
        plan(models=models, prompt={"system": "A secret prompt."}),
        items(
            input=lambda n: f"A secret question {n}?",
            expected=lambda n: f"secret answer {n}",
            slice=lambda n: "s",
        ),
    )
    answers = {"label": "secret answer", "predicted": "secret reply", "note": "secret note"}
    collect(registry, lambda trial: {"score": b_wins(trial), **answers}, live=True)
    return registry


def test_only_a_bundle_with_items_holds_private_text_and_both_verify(sealed):
    key = sealed.keys().public_key
    plain, whole = sealed.export(EXP), sealed.export(EXP, with_items=True)
    for secret in SECRETS:
        assert secret not in b"".join(unzipped(plain).values())
        assert secret in b"".join(unzipped(whole).values())
        assert secret not in sealed.dossier(EXP).model_dump_json().encode()
    assert verify(plain, key).ok
    assert verify(plain, key).result == verify(whole, key).result


def test_those_who_run_and_review_trials_get_the_text_back(sealed):
    found = sealed.plan(EXP)
    assert (found.plan.prompt.system, found.items["input"][0]) == ("A secret prompt.", "A secret question 0?")
    assert found.plan.models["b"].endpoint == "https://secret.example/v1"
    assert set(sealed.receipts(EXP)["predicted"]) == {"secret reply"}


@pytest.mark.on("sqlite")
def test_a_changed_missing_or_added_blob_fails(sealed):
    key, members = sealed.keys().public_key, unzipped(sealed.export(EXP, with_items=True))
    blobs = [name for name in members if name.startswith("blobs/")]
    assert len(blobs) > 4
    for name in blobs:
        assert not verify(zipped(members | {name: members[name][:-1] + b"~"}), key).ok
        assert not verify(zipped({other: data for other, data in members.items() if other != name}), key).ok
    assert not verify(zipped(members | {"blobs/" + "0" * 64: b"x"}), key).ok


@pytest.mark.on("sqlite")
def test_format_1_exports_its_text_only_on_request(location, tmp_path):
    with Registry(
        shutil.copytree(V1 / "with-text", location), key_file=save_key(tmp_path / "key")
    ) as registry:
        with pytest.raises(Refused, match="--with-items"):
            registry.export("text")
        assert verify(registry.export("text", with_items=True), V1 / "registry.pub").ok
        assert "input" in registry.plan("text").items
        assert "input" not in registry.dossier("text").items
        assert registry.verification("text").ok


@pytest.mark.on("sqlite")
def test_an_attempt_of_unknown_outcome_gives_nothing_away(registry):
    registry.register(plan(exploratory=True), items())
    registry.ingest(
        EXP,
        [{"model": "a", "item": "q1", "status": "unknown", "note": "secret note", "label": "secret answer"}],
    )
    registry.abandon(EXP, "That is all.")
    assert b"secret" not in b"".join(unzipped(registry.export(EXP)).values())
    assert verify(registry.export(EXP), registry.keys().public_key).ok


@pytest.mark.on("sqlite")
def test_ids_that_are_the_questions_themselves_are_exported_only_on_request(registry):
    registry.register(
        plan(exploratory=True), [{"item": f"What is the square of {n}, please?"} for n in range(50)]
    )
    registry.abandon(EXP, "That is all.")
    with pytest.raises(Refused, match="--with-items"):
        registry.export(EXP)
    assert verify(registry.export(EXP, with_items=True), registry.keys().public_key).ok
