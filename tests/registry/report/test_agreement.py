"""The terminal, the brief, the report and the web view give an outcome one name, and never contradict `gate`."""

import html
import re
import shlex
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

import lookseal
from registry.ledger.documents import Annotation
from registry.ledger.log import tag
from registry.ledger.spot_checks import SPOT_CHECK
from registry.report.standing import Standing
from registry.server import create_app
from registry.server.listing import listing
from registry.server.overview import Row
from tests.servers import serving
from tests.support import EXP, b_wins, cli, collect, fixed_nonce, items, plan, scores

FAILED_CHECK = {"seed": 0, "drawn": 50, "population": 100, "labelled": 50, "agreement": 0.5, "low": 0.4}
FAILED_CHECK |= {"high": 0.6, "kappa": None, "correlation": None, "tolerance": 0, "sheet": "x"}
DEAR = {"family": {"looks": 4, "guardrails": [{"metric": "cost", "max_ratio": 1.5, "ceiling": 4}]}}

# Each case has the plan's fields, a trial's score, what happens after the seal, and the outcome's name.
CASES = {
    "approved": ({}, b_wins, ["approve"], "Passed"),
    "needs-none": ({"signoff": "none"}, b_wins, [], "Passed"),
    "unsigned": ({}, b_wins, [], "Needs sign-off"),
    "rejected": ({}, b_wins, ["reject"], "Blocked"),
    "incident": ({}, b_wins, ["approve", "incident"], "Blocked"),
    "spot-checked": ({}, b_wins, ["approve", "spot check"], "Blocked"),
    "spot-checked-unsigned": ({}, b_wins, ["spot check"], "Blocked"),
    "exploratory": ({"exploratory": True}, b_wins, [], "EXPLORATORY"),
    "worse": ({}, lambda trial: 1 - b_wins(trial), [], "Regressed"),
    "dear": (
        DEAR,
        lambda trial: {"score": b_wins(trial), "cost": 3 if trial.model == "b" else 1},
        [],
        "Regressed",
    ),
    "equal": ({}, lambda _: 1, ["approve"], "Undecided"),
    "failing": ({}, lambda trial: b_wins(trial) if int(trial.item[1:]) % 4 else None, [], "Invalid"),
    "open": ({}, None, [], "Open"),
    "abandoned": ({}, None, ["abandon"], "Abandoned"),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    lookseal.new_key(folder / "Ada")
    with lookseal.Registry(folder / "registry", actor="analyst") as own:
        own.add_approver("Ada", folder / "Ada.pub")
        events = {
            "approve": lambda name: own.sign(name, folder / "Ada", approve=True),
            "reject": lambda name: own.sign(name, folder / "Ada", approve=False),
            "incident": lambda name: own.report_incident(name, "refusals doubled"),
            "spot check": lambda name: own.annotate(name, Annotation(topic=SPOT_CHECK, fields=FAILED_CHECK)),
            "abandon": lambda name: own.abandon(name, "no time"),
        }
        for name, (fields, score, afterwards, _) in CASES.items():
            models = {model: {"release": f"{model}-{name}"} for model in "ab"}
            with fixed_nonce():
                own.register(
                    plan(experiment=name, models=models) | fields, items(task=lambda _, task=name: task)
                )
            if score:
                collect(own, score, name)
            for event in afterwards:
                events[event](name)
        headers = {"Authorization": f"Bearer {own.create_token('Ada', 'approver').secret}"}
        with (
            serving(create_app(own.location)) as url,
            httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as http,
        ):
            yield SimpleNamespace(own=own, http=http)


def opening(page):
    """Return the tone and the headline of a report or of a page of the web view."""
    tone, headline = re.search(r'class="decision (\w+).*?<h1>(.*?)</h1>', page, re.DOTALL).groups()
    return tone, html.unescape(headline)


@pytest.mark.parametrize("name", CASES)
def test_every_screen_opens_with_the_outcome_that_the_gate_has(site, name):
    gate, expected = site.own.gate(name), CASES[name][-1]
    assert (gate.ok, gate.outcome == "regressed") == (expected == "Passed", expected == "Regressed")
    terminal = cli("status", name, "--registry", site.own.location).splitlines()
    assert terminal[0].startswith(f"{expected}: ")
    assert any(line.startswith("Next: ") for line in terminal[:3])
    history = cli("log", name, "--registry", site.own.location)
    assert not re.search("STOP_|MAX_SAMPLE|CONTINUE|INVALID", "\n".join([*terminal, history]))
    assert (" regressed" in history) == (expected == "Regressed")

    report = lookseal.experiment_report(site.own, name)
    web = site.http.get("/report", params={"experiment": name}).text
    tone, headline = opening(web)
    assert terminal[0] == report.headline == headline
    assert report.brief().replace("\\", "").startswith(f"### {name}: {headline}")
    assert (report.tone, tone == "good") == (tone, gate.ok)
    assert (tone == "bad") == (expected in ("Blocked", "Regressed", "Invalid", "Abandoned"))
    assert ("waits for the sign-off" in web) == (expected == "Needs sign-off")
    assert (">Passes<" in web) == gate.ok
    step = re.search('class="next">.*', web)[0]
    assert ("on this page" in step) == (name in ("unsigned", "worse"))

    row = re.search(rf">{name}</a>.*?</li>", site.http.get("/").text, re.DOTALL)[0]
    assert f'<span class="tag {tone}">{expected}</span>' in row
    assert re.search(rf"(?m)^ *{name} +\S+ +{expected} ", cli("list", "--registry", site.own.location))


@pytest.mark.parametrize("name", ["approved", "needs-none", "unsigned", "rejected", "incident"])
def test_an_approval_is_true_only_if_it_was_given_and_stands(site, name):
    assert bool(site.own.status(name).approval) == (CASES[name][-1] == "Passed")


def test_the_list_does_not_pass_a_damaged_experiment_and_still_shows_the_rest(site, tmp_path):
    site.own.backup(tmp_path / "copy")
    with closing(sqlite3.connect(tmp_path / "copy" / "registry.sqlite")) as database, database:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER {name}")
        cut = "UPDATE entries SET document = substr(document, 1, 150) WHERE experiment = ? AND kind = ?"
        database.executemany(cut, [(tag("needs-none"), "registration"), (tag("approved"), "signoff")])
    shown = cli("list", "--registry", tmp_path / "copy")
    assert all(re.search(rf"(?m)^{name} +Blocked", shown) for name in ("needs-none", "approved"))
    assert "Needs sign-off" in shown


def test_only_what_a_signature_can_release_waits_for_one(site):
    waiting = site.http.get("/", params={"signoff": "me"}).text
    assert re.findall(r'href="report\?experiment=(.*?)"', waiting) == ["unsigned"]


def test_the_figure_in_large_type_is_the_one_that_blocks(site):
    report = lookseal.experiment_report(site.own, "dear")
    assert (report.figures[0].label, report.figures[0].value) == ("Cost of b", "3 times")


def test_the_pages_command_verifies_a_bundle_from_before_the_key_was_rotated(site, tmp_path):
    bundles = tmp_path / "before.zip", tmp_path / "after.zip"
    site.own.export("approved", bundles[0])
    site.own.rotate_key()
    site.own.export("approved", bundles[1])
    page = html.unescape(site.http.get("/report", params={"experiment": "approved"}).text)
    options = shlex.split(re.search(r"lookseal verify BUNDLE.zip (.*?)</pre>", page)[1])
    assert all(cli("verify", bundle, *options).startswith("VERIFIED") for bundle in bundles)


def test_a_series_tells_of_a_promotion_that_was_undone_and_of_the_change_since_its_start(tmp_path):
    family = {"looks": 4, "question": "non_inferiority", "margin": 0.1}
    weekly = plan(
        experiment="weekly", models=["prod"], family=family, signoff="none", series={"error": "per_run"}
    )
    with lookseal.Registry(tmp_path / "registry") as own:
        own.create_series(weekly, items(400))
        for candidate in ("better", "best"):
            lookseal.run_series(
                own, "weekly", candidate, results=scores({"prod": 0.4, "better": 0.7, "best": 1}, 400)
            )
            own.promote_run("weekly")
        own.report_incident("weekly@best", "refusals doubled")
    text = cli("series", "show", "weekly", "--registry", tmp_path / "registry")
    assert text.startswith("Blocked: best, the latest candidate.")
    assert re.search("best was promoted, and then rolled back: .*refusals doubled", text)
    assert "Since the first baseline" in text


def test_scores_and_comparisons_on_one_screen_have_one_unit(registry):
    registry.register(plan(precision={"delta": 0.1}), items())
    collect(registry, b_wins)
    screen = cli("status", EXP, "--registry", registry.location)
    assert re.search(r"Measured +100.0% +\d+.\d% to 100.0% +10 points", screen)
    assert not re.search(r"(?<![\d.+-])0\.\d+ to", screen)


def test_a_series_names_the_judge_that_its_results_name(registry):
    registry.create_series(
        plan(experiment="weekly", models=["prod"], signoff="none", series={"error": "per_run"}), items()
    )
    results = [row | {"judge": "critic"} for row in scores({"prod": 0.4, "new": 0.9})]
    lookseal.run_series(registry, "weekly", "new", results=results)
    assert "by the judge critic" in cli("series", "show", "weekly", "--registry", registry.location)


@pytest.mark.parametrize(
    ("name", "words"), [("評価第\uff12版", "第2版"), ("Café", "cafe"), ("Café", "Cafe\u0301")]
)
def test_a_search_ignores_accents_and_width(name, words):
    rows = [Row(each, Standing("Open", "", "plain")) for each in (name, "other")]
    found = listing(rows, {"q": words}, SimpleNamespace(name="Ada", role="auditor"))
    assert [row.experiment for row in found["rows"]] == [name]
