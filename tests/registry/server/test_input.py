"""The server checks for itself all that a client sends."""

import os
from unittest import mock

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis.checks import load_all_checks

from tests.support import EXP, plan

ROWS = {"model": ["a", "b"], "item": ["q1", "q1"], "score": [1, 0]}
ITEMS = {"item": [f"q{n}" for n in range(100)]}
EXAMPLES = int(os.environ.get("LOOKSEAL_FUZZ_EXAMPLES", "10"))


@pytest.mark.parametrize(
    "change",
    [
        {"status": ["ok", "requested"]},
        {"status": ["ok", "censored"]},
        {"score": [1, 7]},
        {"score": [1]},
        {"epoch": [1, 0]},
        {"attempt": [1, 2**70]},
        {"item": ["q1", "q\0"]},
        {"item": ["q1", None]},
        {"time": [None, "yesterday"]},
        {"trial": [0, 1]},
        {"baseline": ["a", "b"]},
    ],
)
def test_bad_rows_store_nothing(site, change):
    answer = site.post("ingest", site.token("collector"), experiment=EXP, rows=ROWS | change)
    assert (answer.status_code, answer.json()["error"]["exit_status"]) == (400, 2)
    assert site.own.status(EXP).state == "REGISTERED"


def test_a_blank_score_is_a_failure(site):
    rows = {"model": ["a", "b"] * 200, "item": [f"q{n // 2}" for n in range(400)], "score": [None, 1] * 200}
    assert site.post("ingest", site.token("collector"), experiment=EXP, rows=rows).json()["accepted"] == 400
    baseline, candidate = site.own.look(EXP).counts
    assert (baseline.failed, candidate.failed) == (baseline.trials, 0)


def test_text_is_never_taken_for_a_path(site, tmp_path):
    token, file = site.token("admin"), tmp_path / "table.csv"
    file.write_text("model,item,score\na,q1,1\n")
    written = plan(experiment="other", exploratory=True, items=str(file))
    assert site.post("ingest", token, experiment=EXP, rows=str(file)).status_code == 400
    assert site.post("register", token, plan=str(file), items=ITEMS).status_code == 400
    assert site.post("register", token, plan=written, items=str(file)).status_code == 400
    assert site.post("register", token, plan=written, items=ITEMS).json()["created"]
    assert len(site.own.plan("other").items["item"]) == 100


def test_items_are_sorted_and_checked_again(site):
    token, written = site.token("author"), plan(experiment="other", exploratory=True)
    assert site.post("register", token, plan=written, items={"item": ["x", "x"]}).status_code == 400
    first = site.post("register", token, plan=written, items=ITEMS).json()
    again = site.post("register", token, plan=written, items={"item": ITEMS["item"][::-1]}).json()
    assert (again["created"], again["plan_digest"]) == (False, first["plan_digest"])


@pytest.mark.parametrize("fields", [{"fixtures": {"big": "x" * 1_100_000}}, {"epochs": 0}, {"famly": {}}])
def test_a_plan_has_the_limits_of_its_file(site, fields):
    answer = site.post("register", site.token("author"), plan=plan(**fields), items=ITEMS)
    assert answer.json()["error"]["code"] == "bad_plan"


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff", b"[" * 100_000, b'{"experiment": "\\ud800"}'], ids=len
)
def test_a_body_that_is_no_document(site, body):
    headers = {"Authorization": f"Bearer {site.token('author')}"}
    assert site.http.post("/v1/status", content=body, headers=headers).status_code == 400


def test_an_internal_error_tells_the_client_nothing(site):
    with mock.patch("registry.protocol.queries.status_of", side_effect=RuntimeError("private")):
        answer = site.post("status", site.token("author"), experiment=EXP)
    assert (answer.status_code, answer.json()["error"]["code"]) == (500, "internal")
    assert "private" not in answer.text


@pytest.mark.on("postgresql")
@pytest.mark.parametrize("site", [{"rate": 1e6}], indirect=True)
@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis_finds_no_server_error(site, mode):
    load_all_checks()
    checks = schemathesis.checks.CHECKS.get_by_names(
        [
            "not_a_server_error",
            "status_code_conformance",
            "content_type_conformance",
            "response_schema_conformance",
        ]
    )
    schema = schemathesis.openapi.from_dict(site.http.get("/openapi.json").json())
    headers, statuses = {"Authorization": f"Bearer {site.own.create_token('the fuzzer', 'admin').secret}"}, []
    # `abandon` goes last, so that the others meet an open experiment.
    for found in sorted(schema.get_all_operations(), key=lambda each: "abandon" in each.ok().path):
        if found.ok().path == "/health":
            continue

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(found.ok().as_strategy(generation_mode=mode))
        def check(case):
            if (
                isinstance(case.body, dict)
                and isinstance(case.body.get("experiment"), str)
                and len(statuses) % 4
            ):
                case.body["experiment"] = EXP
            response = case.call(base_url=site.url, headers=headers)
            statuses.append(response.status_code)
            case.validate_response(response, checks=checks)

        check()
    assert len(statuses) > 200
    assert 400 in statuses
    assert mode.value == "negative" or {200, 404, 409} <= set(statuses)
    assert site.own.audit().ok
