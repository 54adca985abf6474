"""The web view, in a browser, on one registry of 67 experiments."""

import base64
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect
from selenium.webdriver.support.wait import WebDriverWait

from lookseal import Registry, new_key, run_series, verify
from plans import Items
from registry.ledger.log import now, tag
from registry.proof.keys import PrivateKey
from registry.server import create_app
from tests.browser import PHONE, cut_text, hurry, program
from tests.formats.make import save_key
from tests.servers import behind_nginx, serving
from tests.support import EXP, b_wins, cli, collect, fixed_nonce, items, plan, row, scores

ODD_NAME = '<img src=x> a/b?c&d="é"'
SEALED = ("approved", "loser", "rejected", "waiting", "half-signed", "incident", "by-command", "by-browser")


def seal(registry, name, keys, wins=True):
    """Seal a formal experiment, in a family of its own, that needs the approval of both Ada and Ben."""
    approvers = [{"name": each, "key": keys[each].with_suffix(".pub").read_text()} for each in ("Ada", "Ben")]
    fields = plan(
        experiment=name,
        models=[f"old-{name}", f"new-{name}"],
        author={"name": "analyst"},
        signoff={"approvers": approvers, "quorum": 2},
    )
    with fixed_nonce():
        registry.register(fields, items(task=lambda _: name))
    collect(registry, lambda t: int((wins and t.model.startswith("new")) or int(t.item[1:]) % 3 == 0), name)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Ada's key is from `lookseal key new`, and the others are from ssh-keygen."""
    folder = tmp_path_factory.mktemp("keys")
    new_key(folder / "Ada")
    for name, passphrase in (("Ben", ""), ("stranger", ""), ("locked", "secret words")):
        words = ["-q", "-t", "ed25519", "-N", passphrase, "-f", folder / name]
        subprocess.run([program("ssh-keygen"), *words], check=True)
    return {name: folder / name for name in ("Ada", "Ben", "stranger", "locked")}


@pytest.fixture(scope="module")
def board(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("board") / "registry"
    with Registry(folder, actor="analyst") as own:
        for number in range(57):
            own.register(
                plan(experiment=f"draft-{number}", family=None, precision={}), items(9, task=lambda _: "d")
            )
        for name in SEALED:
            seal(own, name, keys, wins=name != "loser")
        for name in ("approved", "loser", "incident", "half-signed"):
            own.sign(name, keys["Ada"], approve=True)
            if name != "half-signed":
                own.sign(name, keys["Ben"], approve=True)
        own.sign("rejected", keys["Ben"], approve=False)
        own.report_incident("incident", "refusals doubled")
        for name in ("running", ODD_NAME):
            own.register(plan(experiment=name, exploratory=True), items())
        people = {"Ada": "approver", "Ben": "approver", "board": "approver", "rig": "collector"}
        tokens = {name: own.create_token(name, role).secret for name, role in people.items()}
        with serving(create_app(folder)) as url:
            yield SimpleNamespace(own=own, url=url, tokens=tokens, folder=folder)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def visit(page, board, path="/", who="Ada"):
    page.goto(board.url + path)
    sign_in(page, board.tokens[who])
    page.get_by_role("button", name="Sign out").wait_for()


def listed(page):
    return page.locator(".experiments a").all_text_contents()


def entry(page, name):
    return page.locator(".experiments > li").filter(has=page.get_by_role("link", name=name, exact=True))


def give_verdict(page, key, button, comment=""):
    page.get_by_label("Your private key").set_input_files(key)
    page.get_by_label("Comment").fill(comment)
    page.get_by_role("button", name=button).click()


def test_an_approver_signs_in_the_browser_and_the_key_stays_there(board, keys, page):
    sent, comment = [], 'Fine by me: "é" 模型 😀\nand a second line'
    page.on("request", lambda request: sent.append(f"{request.url} {request.post_data}"))
    visit(page, board, "/report?experiment=by-browser")
    expect(page.locator("#signoff")).to_contain_text("Yet to sign: Ada, Ben.")
    for key, message in (
        (keys["Ada"].with_suffix(".pub"), "not its .pub"),
        (keys["locked"], "has a passphrase"),
        (keys["stranger"], "not one of the approvers"),
    ):
        give_verdict(page, key, "Approve")
        expect(page.locator("#answer")).to_contain_text(message)
    assert board.own.status("by-browser").approval.signatures == []

    give_verdict(page, keys["Ben"], "Reject", "Too slow")
    expect(page.locator(".assurances")).to_contain_text("Rejected")
    give_verdict(page, keys["Ben"], "Approve")
    expect(page.locator("#signoff")).to_contain_text("Yet to sign: Ada.")
    give_verdict(page, keys["Ada"], "Approve", comment)
    expect(page.locator(".assurances")).to_contain_text("Approved")

    signatures = board.own.status("by-browser").approval.signatures
    assert {each.name: each.comment for each in signatures} == {"Ada": comment, "Ben": ""}
    assert board.own.gate("by-browser").ok
    assert verify(board.own.export("by-browser"), board.own.keys().public_key).ok
    seed = PrivateKey.load(keys["Ada"]).key.private_bytes_raw()
    secrets = [*keys["Ada"].read_text().splitlines()[1:-1], seed.hex(), base64.b64encode(seed).decode()[:40]]
    assert any("payloadType" in each for each in sent)
    assert not any(secret in each for secret in secrets if len(secret) > 20 for each in sent)


def test_an_approver_needs_no_terminal(sealed, browser, tmp_path):
    site, own = sealed, sealed.own
    approver, admin = (browser.new_context().new_page() for _ in range(2))
    approver.goto(f"{site.url}/key")
    sign_in(approver, own.create_token("Zoë <b>", "approver").secret)
    with approver.expect_download() as download:
        approver.get_by_role("button", name="Make a key").click()
    download.value.save_as(key := tmp_path / "made.key")
    key.chmod(0o600)
    approver.get_by_role("link", name="have the admin confirm it").click()
    fingerprint = approver.locator("#fingerprint").inner_text()
    assert fingerprint in subprocess.check_output([program("ssh-keygen"), "-lf", key], text=True)
    fields = {"name": "Zoë <b>", "key": str(PrivateKey.load(key).public)}
    posting = (
        "fields => fetch('key', {method: 'POST', body: new URLSearchParams(fields)}).then(r => r.status)"
    )
    assert (approver.evaluate(posting, fields), own.keys().approvers) == (403, {})

    admin.goto(approver.url)
    sign_in(admin, own.create_token("root", "admin").secret)
    expect(admin.locator("#fingerprint")).to_have_text(fingerprint)
    admin.get_by_role("button", name="The fingerprints match").click()
    expect(admin.locator(".alert.good")).to_have_text("Zoë <b> can approve with this key.")

    approver.goto(f"{site.url}/report?experiment={EXP}")
    expect(approver.locator("#effect")).to_contain_text("One more approval releases it")
    give_verdict(approver, key, "Approve")
    expect(approver.locator("#effect")).to_contain_text("It has passed the gate already")
    assert own.gate(EXP)


def test_firefox_makes_a_key_and_signs_with_it(sealed, firefox, tmp_path):
    def element(path):
        return firefox.find_element("xpath", path)

    firefox.get(f"{sealed.url}/key")
    element("//input[@id='token']").send_keys(sealed.token("approver"))
    element("//button[.='Sign in']").click()
    element("//form[@id='making' and not(@hidden)]/button").click()
    element("//p[@id='made' and not(@hidden)]/a").click()
    fingerprint, key = element("//*[@id='fingerprint']").text, tmp_path / "lookseal-approver.key"
    WebDriverWait(firefox, 60).until(lambda _: key.exists() and key.stat().st_size)
    public = PrivateKey.load(key).public
    assert public.fingerprint == fingerprint
    sealed.own.add_approver("approver", str(public))

    firefox.get(f"{sealed.url}/report?experiment={EXP}")
    element("//form[not(@hidden)]//input[@id='key-file']").send_keys(str(key))
    element("//textarea").send_keys("Fine: é 模型")
    element("//button[@value='approve']").click()
    assert element("//p[@id='answer' and not(@hidden)]").get_attribute("class") == "alert good"
    assert [each.comment for each in sealed.own.status(EXP).approval.signatures] == ["Fine: é 模型"]
    assert sealed.own.gate(EXP)


def test_the_command_on_the_page_signs_as_it_stands(board, keys, page, monkeypatch):
    visit(page, board, "/report?experiment=by-command")
    monkeypatch.setenv("LOOKSEAL_TOKEN", board.tokens["Ada"])
    for command, who in zip(page.locator("pre.command").all_inner_texts(), ("Ada", "Ben"), strict=True):
        cli(*(keys[who] if word == "KEY_FILE" else word for word in shlex.split(command)[1:]))
    signatures = board.own.status("by-command").approval.signatures
    assert {each.name: each.approve for each in signatures} == {"Ada": True, "Ben": False}


def test_a_collector_is_offered_no_verdict_and_no_bundle(board, page):
    visit(page, board, "/report?experiment=waiting", who="rig")
    expect(page.locator("#signoff")).to_contain_text("Yet to sign: Ada, Ben.")
    assert page.locator("#signing, a[href^=bundle]").count() == 0
    assert page.request.post(f"{board.url}/signoff", data={"experiment": "waiting"}).status in (400, 403)
    assert page.request.post(f"{board.url}/v1/keys").status == 401  # the API takes no cookie


def test_each_row_has_its_date_outcome_and_sign_off(board, page):
    visit(page, board)
    expect(page.locator("#totals")).to_contain_text("67 experiments. These are 1 to 25")
    texts = {
        "approved": [
            "Passed new-approved is better than old-approved",
            "Approved By Ada, Ben",
            f"{now()[:4]}-",
        ],
        "loser": ["Undecided", "Signed off"],
        "rejected": ["Rejected By Ben"],
        "half-signed": ["Waiting", "1 of 2 approvals", "Yet to sign: Ben."],
        "incident": ["Blocked", "Do not rely"],
        ODD_NAME: ["Open (EXPLORATORY)", "by analyst"],
    }
    for name, parts in texts.items():
        shown = " ".join(entry(page, name).inner_text().split())
        assert [part for part in parts if part not in shown] == [], shown
    green = {name: entry(page, name).locator(".good").count() for name in ("approved", "loser", "incident")}
    assert green == {"approved": 2, "loser": 0, "incident": 0}
    assert "Waiting" not in entry(page, "rejected").inner_text()
    assert page.locator("img").count() == 0


def test_search_filters_and_pages(board, page):
    visit(page, board)
    for words, found in (
        ("NEW-LOSER", ["loser"]),
        ('d="E"', [ODD_NAME]),
        ('d="e\u0301"', [ODD_NAME]),
        ("\uff4cos\uff45r", ["loser"]),
        ("<img", [ODD_NAME]),
        ("no such thing", []),
    ):
        page.get_by_label("Search").fill(words)
        with page.expect_navigation():
            page.get_by_role("button", name="Show").click()
        assert listed(page) == found
    expect(page.locator("#totals")).to_contain_text("0 of 67")
    for label, value, found in (
        ("Outcome", "Undecided", {"loser"}),
        ("Standing", "Exploratory", {"running", ODD_NAME}),
    ):
        page.goto(board.url)
        page.get_by_label(label).select_option(value)
        with page.expect_navigation():
            page.get_by_role("button", name="Show").click()
        assert set(listed(page)) == found
    page.goto(f"{board.url}/?q=draft")
    seen = listed(page)
    while page.get_by_role("link", name="Older").count():
        with page.expect_navigation():
            page.get_by_role("link", name="Older").click()
        seen += listed(page)
    assert seen == [f"draft-{number}" for number in reversed(range(57))]
    assert page.goto(f"{board.url}/?page=x").status == 400


@pytest.mark.parametrize(
    ("who", "names"),
    [
        ("Ada", {"waiting"}),
        ("Ben", {"waiting", "half-signed"}),
        ("board", {"waiting", "half-signed"}),
        ("rig", set()),
    ],
)
def test_waiting_for_me(board, page, who, names):
    visit(page, board, who=who)
    with page.expect_navigation():
        page.get_by_role("link", name="Waiting for me").click()
    assert set(listed(page)) - {"by-browser", "by-command"} == names
    assert ("No approver has your token's name" in page.inner_text("main")) == (who == "board")


def test_an_experiments_page_leads_on(board, page):
    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    visit(page, board)
    page.get_by_role("link", name="approved", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the bundle").click()
    assert download.value.suggested_filename == "approved.zip"
    assert verify(download.value.path(), page.inner_text("#key")).ok
    listing = subprocess.run(
        ["ssh-keygen", "-lf", board.folder / "registry.key"], capture_output=True, text=True
    )
    assert page.inner_text("#fingerprint") == listing.stdout.split()[1]
    expect(page.locator("#evidence")).to_contain_text("by another route")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save the report").click()
    assert "<script" not in Path(download.value.path()).read_text()
    page.get_by_role("link", name="Experiments", exact=True).click()
    page.get_by_role("link", name=ODD_NAME).click()
    expect(page.locator(".masthead")).to_contain_text(ODD_NAME)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert [text for text in complaints if "401" not in text] == []


def test_progress_updates_itself_until_the_seal(board, page):
    trials = board.own.next("running").trials
    hurry(page)
    visit(page, board, "/report?experiment=running")
    expect(page.locator("#progress")).to_contain_text(f"{len(trials)} trials have not been run")
    expect(page.locator("#progress li code")).to_have_text(["next", "ingest"])
    sent = board.own.request("running", trials[:3])
    board.own.reconcile("running", lost=True)
    expect(page.locator("#progress")).to_contain_text("3 attempts have an unknown outcome")
    listing = page.request.get(f"{board.url}/?q=running").text()
    assert "Held up: it needs lost replies to be found or censored" in listing
    board.own.ingest("running", [row(each, score=b_wins(each)) for each in sent])
    collect(board.own, b_wins, "running")
    expect(page.locator("h1")).to_contain_text("b is better than a")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()


def test_a_series_has_a_page_with_a_chart_of_its_runs(site, page, location, tmp_path):
    family = {"looks": 4, "question": "non_inferiority", "margin": 0.1}
    weekly = plan(
        experiment="weekly", models=["prod"], family=family, signoff="none", series={"error": "per_run"}
    )
    site.own.create_series(weekly, items(400))
    results = scores({"prod": 0.5, "worse": 0.1, "better": 0.85, "best": 1}, 400)
    for candidate in ("worse", "better"):
        run_series(site.own, "weekly", candidate, results=results)
    site.own.promote_run("weekly")

    hurry(page)
    page.set_viewport_size(PHONE)
    page.goto(site.url)
    sign_in(page, site.token("auditor"))
    expect(page.locator(".experiments a")).to_have_text(["weekly@better", "weekly@worse", EXP])
    page.get_by_role("link", name="Series").click()
    page.get_by_role("link", name="weekly").click()
    expect(page.locator("h1")).to_contain_text("Passed: better, the latest candidate.")
    run_series(site.own, "weekly", "best", results=results)
    expect(page.locator("td a")).to_have_text(["best", "better (promoted)", "worse"])
    assert page.locator("td .tag").all_inner_texts() == ["Passed", "Passed", "Regressed"]
    expect(page.locator("figure")).to_contain_text("Dotted: a new baseline")
    site.own.report_incident("weekly@best", "refusals doubled")
    expect(page.locator(".decision.bad h1")).to_contain_text("Blocked: best, the latest candidate.")
    expect(page.locator("header .alert.bad")).to_contain_text("refusals doubled")
    assert page.locator("td .tag").all_inner_texts() == ["Blocked", "Passed", "Regressed"]
    assert cut_text(page) == []
    page.get_by_role("link", name="worse").click()
    expect(page.locator("h1")).to_contain_text("worse is more than 10 points worse than prod")
    page.get_by_role("link", name="Its series").click()
    expect(page.locator(".masthead")).to_contain_text("Series report")

    cli("report", "weekly", "-o", tmp_path / "weekly.html", "--registry", location)
    page.goto((tmp_path / "weekly.html").as_uri())
    assert (page.locator("figure svg").count(), page.locator("a, script").count()) == (1, 0)


def test_a_link_survives_signing_in_and_coming_from_another_site(board, page):
    link = f"{board.url}/report?experiment=loser"
    page.goto(link)
    assert "new-loser" not in page.content()
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    sign_in(page, board.tokens["Ada"])
    expect(page).to_have_url(link)
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"]

    page.goto(board.url.replace("127.0.0.1", "localhost") + "/login")  # to a browser, another site
    page.evaluate("link => document.body.innerHTML = `<a href='${link}'>the result</a>`", link)
    page.get_by_role("link", name="the result").click()
    expect(page.locator("h1")).to_contain_text("new-loser")


@pytest.mark.parametrize("target", ["//localhost/", "http://localhost/", ".//localhost/", "./nowhere"])
def test_signing_in_leads_only_to_our_own_pages(site, target):
    reply = site.http.post("/login", data={"token": site.token("auditor"), "next": target})
    assert reply.headers["location"] == "."


def test_login_and_mistyped_paths_are_pages(board, page):
    assert page.goto(f"{board.url}/login").status == 200
    sign_in(page, board.tokens["Ada"])
    expect(page.locator("h1")).to_have_text("Experiments")
    for path in ("/reprot", "/report/a/b", "/v1/status", "/logout", "/report?experiment=absent"):
        assert page.goto(board.url + path).status == 404
        expect(page.locator("h1")).to_have_text("Not found")
        page.get_by_role("link", name="All experiments").click()
        expect(page).to_have_url(f"{board.url}/")
    assert page.request.post(f"{board.url}/v1/absent").json()["error"]["code"] == "not_found"


@pytest.mark.parametrize("path", ["/", "/report?experiment=half-signed"])
def test_a_phone_shows_everything(board, page, path):
    page.set_viewport_size(PHONE)
    visit(page, board, path)
    assert "Yet to sign: Ben." in page.inner_text("main")
    if path != "/":
        expect(page.locator("nav .tag", has_text="Waiting")).to_be_in_viewport()
    assert cut_text(page) == []


def test_a_damaged_experiment_leaves_the_others_listed_and_the_list_loads_no_items(
    board, page, tmp_path, monkeypatch
):
    board.own.backup(tmp_path / "copy")
    with closing(sqlite3.connect(tmp_path / "copy" / "registry.sqlite")) as database, database:
        for (trigger,) in database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f"DROP TRIGGER {trigger}")
        cut = "UPDATE entries SET document = substr(document, 1, 150) WHERE experiment = ? AND kind = ?"
        database.executemany(cut, [(tag("loser"), "registration"), (tag("rejected"), "signoff")])
        database.execute("UPDATE experiments SET result = '{' WHERE name = 'waiting'")
    with serving(create_app(tmp_path / "copy")) as url:
        with monkeypatch.context() as patch:
            patch.setattr(Items, "__init__", None)
            page.goto(f"{url}/?outcome=Damaged")
            sign_in(page, board.tokens["Ada"])
            expect(page.locator("#totals")).to_contain_text("3 of 67")
        assert set(listed(page)) == {"loser", "rejected", "waiting"}
        page.get_by_role("link", name="loser").click()
        expect(page.locator("main")).to_contain_text("lookseal audit")
        page.goto(f"{url}/report?experiment=approved")
        expect(page.locator("h1")).to_contain_text("is better than")


def test_a_registry_of_release_0_1_is_listed_and_shown(tmp_path):
    copy = shutil.copytree(Path(__file__).parents[2] / "formats" / "v1" / "registry", tmp_path / "registry")
    save_key(copy / "registry.key")
    with Registry(copy) as own, serving(create_app(copy)) as url:
        headers = {"Authorization": f"Bearer {own.create_token('reader', 'auditor').secret}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as http:
            listing = http.get("/").text
            assert all(f">{each.experiment}</a>" in listing for each in own.experiments())
            assert "Damaged" not in listing
            assert "Advisory" in http.get("/report", params={"experiment": "binary"}).text


def test_a_form_from_another_site_is_refused(site):
    form = {"token": site.token("approver")}
    for path in ("/login", "/signoff"):
        assert site.http.post(path, data=form, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


@pytest.mark.on("postgresql")
def test_two_servers_on_postgresql_behind_nginx_with_tls_through_an_outage(
    registry, location, postgres, keys, page, tmp_path
):
    seal(registry, "release", keys)
    registry.register(plan(exploratory=True), items())
    guide = (Path(__file__).parents[3] / "docs" / "server.md").read_text()
    documented = re.search(r"```nginx\n(.*?)```", guide, re.DOTALL)[1].replace("127.0.0.1:8750", "lookseal")
    watcher = registry.create_token("watcher", "auditor").secret
    hurry(page)
    with (
        serving(create_app(location)) as one,
        serving(create_app(location)) as other,
        behind_nginx(program("nginx"), [one, other], documented, tmp_path) as url,
    ):
        page.goto(f"{url}/report?experiment=release")
        sign_in(page, registry.create_token("Ada", "approver").secret)
        expect(page.locator("pre.command").first).to_contain_text(f"--registry {url} release")
        assert page.context.cookies()[0]["secure"]
        give_verdict(page, keys["Ada"], "Approve")
        expect(page.locator("#signoff")).to_contain_text("Yet to sign: Ben.")

        listing = page.context.new_page()
        postgres.crash()
        try:
            assert listing.goto(url).status == 503
            expect(listing.get_by_role("alert")).to_contain_text("cannot use its database")
            give_verdict(page, keys["Ben"], "Approve", "Written during the outage")
            expect(page.locator("#answer")).to_contain_text("safe to try again")
            expect(page.locator("#stale")).to_contain_text("This page is as of")
        finally:
            postgres.start()
        expect(page.locator("#stale")).to_be_hidden()
        expect(listing.locator(".experiments a")).to_have_text([EXP, "release"])
        page.get_by_role("button", name="Approve").click()
        expect(entry(listing, "release")).to_contain_text("Approved")

        for server in (one, other):
            metrics = page.request.get(f"{server}/metrics", headers={"Authorization": f"Bearer {watcher}"})
            assert re.search(r'route="/(report|progress)?",status="200"', metrics.text())
    assert registry.status("release").approval.signatures[-1].comment == "Written during the outage"
    assert registry.gate("release").ok
