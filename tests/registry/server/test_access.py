"""Roles, tokens, scopes and limits."""

import html
import io
import json
import re
import socket
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from lookseal import BadInput, Refused, Registry, new_key, verify
from registry.ledger.trust import announce_key
from registry.proof.keys import PrivateKey
from registry.protocol.tokens import digest_of
from registry.server import create_app
from tests.servers import ServerProcess
from tests.support import EXP, b_wins, cli, collect, items, plan, scores

ROLES = ("admin", "author", "collector", "approver", "auditor")
# The operations behind each phrase of the table of roles in docs/server.md.
PHRASES = {
    "read item text and prompts": "plan",
    "read receipts": "counted_receipts",
    "read answers": "counted_receipts_with_answers counted_answers stored_answers",
    "`next`": "next_trials epoch_order release",
    "`run`": "check_key note_cost_cap request exchange take_over collector_state save_collector_state "
    "name_systems store_answers stored_answers",
    "`answers --delete`": "delete_answers",
    "`rate --sheet`": "blind_sheet return_sheet",
    "`ingest`": "ingest new_results",
    "`reconcile`": "reconcile",
    "`censor`": "censor",
    "`look`": "look commit_look",
    "`export`": "export",
    "`export --with-items`": "export_with_items",
    "`sign`": "submit_signoff",
    "`promote`": "promote promote_run",
    "annotate": "annotate",
    "report an incident": "report_incident",
    "`register`": "register reusable",
    "`amend`": "written_plan",
    "`finish`": "finish",
    "`abandon`": "abandon",
    "`timestamp`": "timestamp",
    "`series create`": "create_series",
    "`series run`": "start_run screen_baseline screen_candidate",
    "`audit`": "audit",
    "`token list`": "tokens",
}
EVERYONES = (
    "aliases all_series checkpoint dossier experiments gate history keys latest series status verification"
)
ADMINS = "add_approver create_token revoke_key revoke_token rotate_key"


def documented_roles():
    text = (Path(__file__).parents[3] / "docs/server.md").read_text()
    rows = dict(re.findall(rf"^\| `({'|'.join(ROLES[1:])})` \| (.*) \|$", text, re.MULTILINE))
    rows["author"] = rows["author"].replace("All of those", f"{rows['collector']}; {rows['approver']}")
    allowed = {name: set(ROLES) for name in EVERYONES.split()} | {name: {"admin"} for name in ADMINS.split()}
    for role, row in rows.items():
        for name in " ".join(
            PHRASES[phrase.replace("Read", "read")] for phrase in re.split("[;,] ", row)
        ).split():
            allowed.setdefault(name, {"admin"}).add(role)
    return allowed


ALLOWED = documented_roles()


def test_every_route_with_every_role_and_none(sealed):
    paths = sealed.http.get("/openapi.json").json()["paths"]
    assert paths.keys() == {"/health", *(f"/v1/{name}" for name in ALLOWED)}
    tokens = {role: sealed.token(role) for role in ROLES}
    before = sealed.own.checkpoint()
    for name, allowed in ALLOWED.items():
        for stranger in (None, "lookseal_wrong")[: 2 if name == "status" else 1]:
            assert sealed.post(name, stranger, experiment=EXP).status_code == 401, name
        for role, token in tokens.items():
            # Whoever is let in gets as far as the argument that no operation has.
            assert sealed.post(name, token, wrong=1).status_code == (400 if role in allowed else 403), (
                name,
                role,
            )
    pages = {
        "/": ROLES,
        "/report": ROLES,
        "/report.html": ROLES,
        "/progress": ROLES,
        "/series": ROLES,
        "/key": ROLES,
        "/answers": ALLOWED["counted_answers"],
        "/bundle": ALLOWED["export"],
        "/metrics": ("admin", "auditor"),
    }
    for path, allowed in pages.items():
        assert sealed.get(path, None, experiment=EXP).status_code == 401
        for role, token in tokens.items():
            assert sealed.get(path, token, experiment=EXP).status_code == (200 if role in allowed else 403)
    no_signoff = announce_key(PrivateKey.generate(), None).model_dump(mode="json", by_alias=True)
    verdict = {"experiment": EXP, "envelope": no_signoff}
    for role, token in tokens.items():
        with_items = sealed.get("/bundle", token, experiment=EXP, items="yes")
        assert with_items.status_code == (200 if role in ALLOWED["export_with_items"] else 403)
        signing = sealed.http.post("/signoff", json=verdict, headers={"Cookie": f"lookseal={token}"})
        assert ("cannot call" in signing.text) == (role not in ALLOWED["submit_signoff"])
    served = {route.path for route in create_app(sealed.own.location).routes}
    assert served - paths.keys() == {
        *pages,
        "/login",
        "/logout",
        "/signoff",
        "/web.js",
        "/keys.js",
        "/rate",
        "/rate.js",
        "/openapi.json",
    }
    assert sealed.get("/health", None).json() == {"ok": True}
    assert sealed.own.checkpoint() == before


def test_no_role_reads_a_score_newer_than_the_last_look(site):
    scale = {"kind": "continuous", "min": 0, "max": 1}
    site.own.register(plan(experiment="fine", exploratory=True, score=scale), items())
    site.own.ingest("fine", [{"model": "a", "item": "q1", "score": 0.7654321}])
    admin = site.token("admin")
    answers = [site.get(path, admin, experiment="fine") for path in ("/", "/report", "/bundle", "/metrics")]
    answers += [site.post(name, admin) for name in ALLOWED]
    answers += [site.post(name, admin, experiment="fine") for name in ALLOWED]
    assert sum(each.status_code == 200 for each in answers) > 15
    assert not any(b"7654321" in each.content for each in answers)
    assert site.post("export", admin, experiment="fine").json()["error"]["code"] == "not_sealed"


def test_only_those_who_run_or_review_trials_read_item_text(site):
    private = plan(experiment="private", exploratory=True, prompt={"system": "SECRET prompt"})
    site.own.register(
        private, items(input=lambda n: f"SECRET question {n}", target=lambda n: "SECRET answer")
    )
    collect(
        site.own,
        lambda trial: {"score": b_wins(trial), "label": "SECRET answer", "predicted": "x"},
        "private",
    )

    def leaks(reply):
        if not reply.content.startswith(b"PK"):
            return b"SECRET" in reply.content
        with zipfile.ZipFile(io.BytesIO(reply.content)) as bundle:
            return any(b"SECRET" in bundle.read(name) for name in bundle.namelist())

    def routes_with_text(role):
        token = site.token(role)
        replies = {name: site.post(name, token, experiment="private") for name in ALLOWED}
        for path in ("/", "/report", "/report.html", "/progress", "/bundle"):
            replies[path] = site.get(path, token, experiment="private")
        replies["/bundle with items"] = site.get("/bundle", token, experiment="private", items="yes")
        return {name for name, reply in replies.items() if leaks(reply)}

    assert routes_with_text("auditor") == set()
    assert routes_with_text("collector") == {"plan"}
    assert routes_with_text("approver") >= {"plan", "export_with_items", "/bundle with items"}
    assert routes_with_text("admin").isdisjoint({"export", "/bundle", "dossier"})


def test_a_token_for_one_experiment_sees_no_other(sealed, tmp_path):
    sealed.own.add_approver("chair", new_key(tmp_path / "key"))
    sealed.own.sign(EXP, tmp_path / "key", approve=True)
    sealed.own.promote(EXP, "production")
    mine = plan(experiment="mine", exploratory=True, models={"a": {"reuse": [EXP]}, "c": {}})
    assert sealed.own.register(mine, items()).models[0].reused
    for role in ("author", "auditor"):
        token = sealed.token(role, experiment="mine")
        answers = [sealed.get(path, token, experiment="mine") for path in ("/", "/report", "/metrics")]
        answers += [
            sealed.post(name, token, **given)
            for name in ALLOWED.keys() - {"plan", "written_plan"}  # which hold what its own author wrote
            for given in ({}, {"experiment": "mine"})
        ]
        assert not any(EXP in each.text or "production" in each.text for each in answers)
        for name in ALLOWED:
            there, absent = (sealed.post(name, token, experiment=other) for other in (EXP, "absent"))
            assert there.status_code in (400, 403)
            assert there.text == absent.text
        assert {
            sealed.get(path, token, experiment=EXP).status_code
            for path in ("/report", "/progress", "/bundle", "/series")
        } == {403}
    with Registry(sealed.url, token=sealed.token("author", experiment="mine")) as remote:
        assert [each.experiment for each in remote.experiments()] == ["mine"]
        assert len(remote.status("mine").related) == 1
        for beyond in (
            lambda: remote.promote("mine", "x"),
            lambda: remote.register(plan(experiment="y"), items()),
        ):
            with pytest.raises(Refused, match="only for mine"):
                beyond()


def test_a_bundle_from_before_a_rotation_verifies_with_the_command_on_its_page(sealed, tmp_path):
    old = sealed.own.export(EXP, tmp_path / "old.zip")
    sealed.own.rotate_key()
    sealed.own.export(EXP, tmp_path / "new.zip")
    page = html.unescape(sealed.get("/report", sealed.token("auditor"), experiment=EXP).text)
    options = re.search("<pre>lookseal verify BUNDLE.zip (.*)</pre>", page)[1].split()
    for name in ("old.zip", "new.zip"):
        assert cli("verify", tmp_path / name, *options).startswith("VERIFIED")
    assert "another seal" in verify(old, options[1], seal="sha256:" + "0" * 64).checks[0].detail
    assert "rotated" in verify(old, sealed.own.keys().public_key).checks[0].detail


@pytest.mark.on("sqlite", "postgresql")
def test_the_life_of_a_token_is_on_record(site, monkeypatch):
    monkeypatch.setenv("LOOKSEAL_TOKEN", site.token("admin"))
    made = cli("token", "create", "rig 7", "--role", "collector", "--registry", site.url, "--json")
    with Registry(site.url, token=made["secret"], actor="someone else") as remote:
        remote.ingest(EXP, scores({"a": 0.5}, 3))
        assert site.own.log(EXP)[-1].actor == "rig 7"
        assert "revoked by admin" in cli("token", "revoke", "rig 7", "--registry", site.url)
        with pytest.raises(BadInput, match="revoked") as refusal:
            remote.status(EXP)
    assert refusal.value.code == "unauthorized"
    listed = cli("token", "list", "--registry", site.url, "--json")["tokens"][-1]
    assert (listed["id"], listed["created_by"], listed["revoked_by"]) == (made["id"], "admin", "admin")
    assert "secret" not in listed
    cli("token", "revoke", "nobody", "--registry", site.url, status=2)


def test_a_token_expires_and_is_stored_hashed(site, location):
    brief, lasting = site.token("auditor", days=1e-9), site.token("auditor", days=None)
    assert "expired" in site.post("keys", brief).json()["error"]["message"]
    assert site.post("keys", lasting).status_code == 200
    stored = Path(location, "registry.sqlite").read_bytes()
    assert digest_of(lasting).encode() in stored
    assert lasting.encode() not in stored


@pytest.mark.parametrize(
    "terms", [{"role": "root"}, {"role": "admin", "experiment": EXP}, {"role": "author", "days": 0}]
)
def test_tokens_that_cannot_be(registry, terms):
    with pytest.raises(BadInput):
        registry.create_token("x", **terms)
    assert registry.tokens() == []


def test_collectors_lease_by_default_and_people_do_not(site, monkeypatch):
    def listed(token):
        monkeypatch.setenv("LOOKSEAL_TOKEN", token)
        return cli("next", EXP, "--limit", 4, "--registry", site.url, "--json")["trials"]

    author, collector = site.token("author"), site.token("collector")
    assert listed(author) == listed(author) == listed(collector) == listed(collector) != listed(author)
    with Registry(site.url, token=collector) as one, Registry(site.url, token=collector) as other:
        assert not set(one.next(EXP, limit=4).trials) & set(other.next(EXP, limit=4).trials)
        assert other.next(EXP, lease=0).leased == 8


@pytest.mark.parametrize("site", [{"max_body_mb": 0.002}], indirect=True)
def test_a_large_body_is_refused_whether_or_not_it_states_its_length(site):
    token = site.token("collector")
    with Registry(site.url, token=token) as remote, pytest.raises(BadInput, match="--max-body") as refusal:
        remote.ingest(EXP, scores({"a": 0.5}))
    assert refusal.value.code == "too_large"
    chunks = iter([b" " * 1500] * 2)
    assert (
        site.http.post("/v1/ingest", content=chunks, headers={"Authorization": f"Bearer {token}"}).status_code
        == 413
    )
    assert site.own.status(EXP).receipts == 0


@pytest.mark.parametrize("site", [{"rate": 0.1}], indirect=True)
def test_the_rate_is_limited_for_each_token(site):
    one, other = site.token("auditor"), site.token("auditor")
    assert [site.post("keys", token).status_code for token in (one, one, other)] == [200, 429, 200]


def test_bad_tokens_are_slowed_and_do_not_shut_out_one_in_use(site, monkeypatch):
    good = site.token("auditor")
    assert site.post("keys", good).status_code == 200
    stopped = time.monotonic()
    monkeypatch.setattr("registry.server.limits.monotonic", lambda: stopped)
    statuses = [site.post("keys", "mistyped").status_code for _ in range(42)]
    assert statuses == [401] * 40 + [429] * 2
    assert site.post("keys", good).status_code == 200


def test_the_command_listens_on_loopback_and_logs_json_without_secrets(registry, location, tmp_path):
    made = registry.create_token("watcher", "auditor")
    with ServerProcess(location, tmp_path / "log") as server:
        assert server.url.startswith("http://127.0.0.1:")
        with Registry(server.url, token=made.secret) as remote:
            assert remote.experiments() == []
        metrics = httpx.get(
            f"{server.url}/metrics", headers={"Authorization": f"Bearer {made.secret}"}, trust_env=False
        )
        port = server.url.rpartition(":")[2]
        assert "Choose another" in cli("serve", "--port", port, "--registry", location, status=2)
    assert re.search(r'lookseal_requests_total\{route="/v1/experiments",status="200"\} 1', metrics.text)
    log = (tmp_path / "log").read_text()
    first = json.loads(log.splitlines()[0])
    assert (first["route"], first["status"], first["actor"], first["token"]) == (
        "/v1/experiments",
        200,
        "watcher",
        made.id,
    )
    assert made.secret not in log


def test_a_server_without_the_key_does_not_start(registry, location, monkeypatch, tmp_path):
    registry.keys()
    monkeypatch.setenv("LOOKSEAL_KEY_FILE", str(tmp_path / "elsewhere"))
    assert cli("serve", "--port", 0, "--registry", location, "--json", status=2)["error"]["code"] == "no_key"


def test_a_folder_that_has_moved_admits_nobody(site, location, postgres):
    token = site.token("auditor")
    site.own.move(postgres.new_location())
    assert site.post("status", token, experiment=EXP).json()["error"]["code"] == "moved"
    assert "new database" in cli("serve", "--port", 0, "--registry", location, status=3)


def test_large_bodies_are_read_in_turn_and_a_stalled_one_gives_way(site, monkeypatch):
    monkeypatch.setattr("registry.server.limits.LARGE_BODY_BYTES", 100)
    monkeypatch.setattr("registry.server.limits.STALL_S", 0.5)
    token, port = site.token("collector"), httpx.URL(site.url).port
    head = f"POST /v1/ingest HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 99999\r\n\r\n"
    with ExitStack() as stack:
        senders = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(3)]
        started = time.monotonic()
        for sender in senders:
            sender.sendall(head.encode() + b" " * 200)
        assert [sender.recv(12) for sender in senders] == [b"HTTP/1.1 400"] * 3
        assert time.monotonic() - started >= 1  # the third began to stall only when a turn came free
    rows = {"model": ["a"] * 50, "item": [f"q{n}" for n in range(50)], "score": [1] * 50}
    assert site.post("ingest", token, experiment=EXP, rows=rows).json()["accepted"] == 50
