"""A screen says why scores are missing, whether that cost the result, and what an open experiment needs."""

import html
import re
from types import SimpleNamespace

import httpx
import pytest
import yaml

import lookseal
from registry.server import create_app
from tests.servers import serving
from tests.support import cli, fixed_nonce, items, plan, row, scores

ERROR, CUT_OFF = ({"status": "failed", "cause": cause} for cause in ("error", "cut_off"))
ONE_LOOK = {"family": {"looks": 1}, "signoff": "none"}

# Of 200 items, a model alone is right on so many, and another's trials fail on 8, which is 4%.
LOSSES = {
    "cost": ("b", 10, "b", ERROR, "cost the result. The scored trials alone show that b is better than a"),
    "hid": ("a", 10, "a", CUT_OFF, "cost the result. The scored trials alone show that b is worse than a"),
    "spared": ("b", 1, "b", {}, "That did not cost the result"),
}
TOLD = {
    "cost": ("8 ended in an error", "mend what makes the calls fail"),
    "hid": ("8 hit the token limit", "raise `max_tokens`"),
    "spared": ("8 were handed in as failed or blank", "new items may settle it"),
    "invalid": ("32 hit the token limit", "raise `max_tokens`"),
}


def results(ahead, lead, failing, failure, failures=8):
    rows = [
        {"model": m, "item": f"q{n}", "score": int(n >= 100 or (m == ahead and n < lead))}
        for m in "ab"
        for n in range(200)
    ]
    lost = {f"q{n}" for n in range(200 - failures, 200)}
    return [r | {"score": None} | failure if r["model"] == failing and r["item"] in lost else r for r in rows]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with lookseal.Registry(tmp_path_factory.mktemp("needs")) as own:

        def register(name, model=None, **fields):
            models = {each: {"release": f"{each}-{name}", **(model or {})} for each in "ab"}
            with fixed_nonce():
                own.register(plan(experiment=name, models=models, **ONE_LOOK | fields), items())

        for name, case in (LOSSES | {"invalid": ("b", 60, "b", CUT_OFF, 32)}).items():
            register(name)
            own.ingest(name, results(*(case[:4] if name in LOSSES else case)))
            own.look(name)
        register("served", {"endpoint": "http://127.0.0.1:9/v1"})
        for name in ("empty", "ready", "waiting", "lost", "paused"):
            register(name)
        own.ingest("ready", results("b", 9, None, {}))
        for name in ("waiting", "lost", "paused"):
            sent = own.request(name, own.next(name, lease=0).trials[:20])
        own.ingest("paused", [row(each, **CUT_OFF) for each in sent])
        own.reconcile("lost", lost=True)
        headers = {"Authorization": f"Bearer {own.create_token('Ada', 'auditor').secret}"}
        with (
            serving(create_app(own.location)) as url,
            httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as http,
        ):
            yield SimpleNamespace(own=own, http=http, url=url)


@pytest.mark.parametrize("name", TOLD)
def test_missing_scores_come_with_their_cause_their_cost_and_a_remedy(site, name):
    screens = [
        cli("status", name, "--registry", site.own.location),
        lookseal.experiment_report(site.own, name).brief().replace("\\", ""),
        html.unescape(site.http.get("/report", params={"experiment": name}).text),
    ]
    parts = [*TOLD[name], LOSSES[name][-1] if name in LOSSES else "Nothing is concluded"]
    assert [part for part in parts for screen in screens if part not in screen] == []
    assert ("because 4% of b's trials have no score" in screens[0].splitlines()[0]) == (name == "cost")


@pytest.mark.parametrize("name", LOSSES)
def test_the_scored_trials_alone_are_read_as_an_experiment_on_just_those_would_be(site, name, registry):
    registry.register(plan(**ONE_LOOK, exploratory=True), items(192))
    registry.ingest("exp@1", results(*LOSSES[name][:4]))
    (claim,), (alone,) = site.own.status(name).comparisons, registry.look("exp@1").comparisons
    assert (claim.conclusion, claim.scored_alone) == ("undecided", alone.conclusion)


def test_the_advice_to_ask_again_allows_for_the_closed_family(site):
    assert (
        "on new items or with an approver's consent" in lookseal.experiment_report(site.own, "cost").next_step
    )
    models = {each: {"release": f"{each}-cost"} for each in "ab"}
    with pytest.raises(lookseal.Refused, match="family is closed"):
        site.own.register(plan(experiment="again", models=models, **ONE_LOOK), items())


@pytest.mark.parametrize(
    ("name", "need", "step"),
    [
        ("served", "its trials to be run", "lookseal run served"),
        ("empty", "results (", "lookseal next empty"),
        ("ready", "its next look", "lookseal look ready"),
        ("waiting", "its collector to finish", "wait for its collector"),
        ("lost", "lost replies", "lookseal reconcile lost"),
        ("paused", "a check of its set-up", "raise `max_tokens`"),
    ],
)
def test_both_lists_say_what_an_open_experiment_needs(site, name, need, step):
    assert need in re.search(rf"(?m)^{name} .*", cli("list", "--registry", site.own.location))[0]
    listed = re.search(rf">{name}</a>.*?</li>", site.http.get("/").text, re.DOTALL)[0]
    assert f"needs {need}" in listed
    assert ("Held up" in listed) == (name in ("lost", "paused"))
    assert f"Next: {step}" in cli("status", name, "--registry", site.own.location)


def test_a_share_has_one_unit_on_every_screen(registry, tmp_path):
    rows = [each | {"slice": f"s{n % 2}"} for n, each in enumerate(scores({"a": 0.4, "b": 0.7}, epochs=2))]
    fields = plan(family=None, precision={"delta": 0.2})
    registry.register(fields, items())
    registry.ingest("exp@1", [each for each in rows if each["epoch"] == 1])
    registry.look("exp@1")
    rows = [each | {"slice": each["item"][-1]} for each in rows]
    findings = lookseal.analyze(rows, orderings=0), lookseal.replay(fields, rows, items=items(), orderings=2)
    for page in (lookseal.experiment_report(registry, "exp@1"), *map(lookseal.finding_report, findings)):
        text = page.markdown().partition("<summary>Plan")[0]
        assert re.search(r"\d\d\.\d%", text)
        assert re.findall(r".{0,30}(?<!&lt; )(?<![\d.])0\.\d+(?![\d%]| points| to).{0,9}", text) == []
    graded = lookseal.analyze([each | {"score": 1 + 4 * each["score"]} for each in rows], orderings=0)
    assert re.search(r"b minus a is \+1\.\d+\.$", lookseal.finding_report(graded).headline)


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({}, "decide plan.yaml --results FILE"),
        ({"models": {m: {"endpoint": "http://127.0.0.1:9/v1"} for m in "ab"}}, "decide plan.yaml\n"),
        ({"models": ["a"], "series": {"error": "per_run"}}, "series create plan.yaml"),
    ],
)
def test_a_check_suggests_the_command_that_a_draft_does(fields, step, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOOKSEAL_REGISTRY", raising=False)
    (tmp_path / "items.csv").write_text("item\n" + "".join(f"q{n}\n" for n in range(200)))
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan(**ONE_LOOK) | fields))
    said = cli("plan", "check", "plan.yaml")
    assert f"Next: lookseal {step}" in said
    assert re.search(r"an effect of [\d.]+ points", said)
