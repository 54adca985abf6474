"""Chromium and Firefox, and the checks that the tests of reports and of the web view share."""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = {"width": 390, "height": 844}
_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
_PATIENCE_MS = 90_000

_CUT_TEXT = """() => {
  const cut = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    if (!node.data.trim() || !node.parentElement.checkVisibility()) continue;
    const range = document.createRange();
    range.selectNodeContents(node);
    const frame = node.parentElement.closest("td, th, figure > svg, main, body").getBoundingClientRect();
    const { left, right } = range.getBoundingClientRect();
    const scrolls = node.parentElement.closest(".matrix") && matchMedia("screen").matches;
    const outside = left < Math.max(frame.left, 0) - 4 || right > Math.min(frame.right, innerWidth) + 4;
    if (outside && !scrolls) cut.push(node.data);
  }
  return cut;
}"""


def program(name):
    """Return a program's path. Without it the test is skipped, or fails in CI."""
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    """It lasts for a module only, since Playwright keeps an event loop running in this thread."""
    expect.set_options(timeout=_PATIENCE_MS)
    path = shutil.which("chromium-headless-shell") or program(
        "chromium"
    )  # the first opens pages twice as fast
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS.split())


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(_PATIENCE_MS)
        yield context.new_page()


@pytest.fixture
def firefox(tmp_path):
    """Firefox as it is released, which Playwright cannot drive. It saves its downloads in the test's folder."""
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = os.path.realpath(program("firefox-esr"))
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    with webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as driver:
        driver.implicitly_wait(_PATIENCE_MS / 1000)
        yield driver


def hurry(page):
    """Have the pages of its context refresh themselves ten times as often."""
    page.context.add_init_script(
        "{ const later = setTimeout; window.setTimeout = (f, ms, ...more) => later(f, ms / 10, ...more); }"
    )


def cut_text(page):
    """List the text that reaches out of its cell, its chart or the window."""
    return page.evaluate(_CUT_TEXT)


def printed(page, folder):
    """Print to A4, and return each sheet's text without its white space."""
    page.pdf(path=folder / "printed.pdf", format="A4")
    words = [program("pdftotext"), "-raw", "-enc", "UTF-8", folder / "printed.pdf", "-"]
    text = subprocess.run(words, capture_output=True, encoding="utf-8", check=True).stdout
    return [squeezed(sheet) for sheet in text.split("\f")[:-1]]


def squeezed(text):
    return "".join(text.split())
