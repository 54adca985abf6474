"""The web view, in a browser."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from registry import verify
from tests.support import EXP, items, plan

ODD_NAME = '<img src=x> a/b?c&d="é"'


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_from_signing_in_to_a_bundle_that_verifies(sealed, page):
    sealed.own.register(plan(experiment=ODD_NAME, exploratory=True), items())
    sealed.own.request(ODD_NAME, sealed.own.next(ODD_NAME, limit=3).trials)
    sealed.own.reconcile(ODD_NAME, lost=True)
    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))

    page.goto(sealed.url)
    assert EXP not in page.content()
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    sign_in(page, sealed.token("approver"))
    waiting, done = page.locator("tbody tr").nth(0), page.locator("tbody tr").nth(1)
    for text in (ODD_NAME, "EXPLORATORY", "COLLECTING", "3 unknown outcomes", "trials not yet run"):
        expect(waiting).to_contain_text(text)
    expect(done).to_contain_text("Sign-off it has 0 of 1 approvals")
    assert page.locator("img").count() == 0
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert page.request.post(f"{sealed.url}/v1/keys").status == 401

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == f"{EXP}.zip"
    assert verify(download.value.path(), sealed.own.keys().public_key).ok

    for name in (ODD_NAME, EXP):
        page.get_by_role("link", name=name).click()
        expect(page.locator(".masthead")).to_contain_text(name)
        assert name != EXP or page.locator("svg").count()
        page.go_back()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert [text for text in complaints if "401" not in text] == []


def test_a_form_from_another_site_is_refused(site):
    form = {"token": site.token("auditor")}
    assert site.http.post("/login", data=form, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    behind_tls = site.http.post("/login", data=form, headers={"Origin": "https://registry.example"})
    assert "Secure" in behind_tls.headers["set-cookie"]


def test_the_list_comes_in_pages(site, monkeypatch):
    monkeypatch.setattr("registry.server.web.PAGE_SIZE", 1)
    site.own.register(plan(experiment="newest", exploratory=True), items())
    token = site.token("auditor")
    first, second = (site.get("/", token, page=number).text for number in (1, 2))
    assert ("newest" in first, EXP in first, "Older" in first) == (True, False, True)
    assert ("newest" in second, EXP in second, "Older" in second) == (False, True, False)
    assert site.get("/", token, page="x").status_code == 400
    assert site.get("/report", token, experiment="absent").status_code == 404
