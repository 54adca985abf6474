"""An amendment runs nothing again, and buys no second chance."""

import pytest

from lookseal import BadInput, Refused, new_key, verify
from tests.support import EXP, b_wins, cli, collect, items, plan, row

only_sqlite = pytest.mark.on("sqlite")
NEXT = EXP + "+1"


def hand_in(registry, score=b_wins, broken=0):
    """Run the next look's trials live. The first `broken` items fail for every model."""
    trials = registry.request(EXP, registry.next(EXP).trials)
    failing = list(dict.fromkeys(trial.item for trial in trials))[:broken]
    registry.ingest(
        EXP, [row(t, **({"status": "failed"} if t.item in failing else {"score": score(t)})) for t in trials]
    )
    return trials, failing


def tied(trial):
    return (int(trial.item[1:]) + (trial.model == "b") * (trial.item[-1] in "0124")) % 2


def test_dropping_a_broken_item_keeps_the_order_and_the_receipts(registry):
    registry.register(plan(), items())
    trials, failing = hand_in(registry, broken=4)
    successor = registry.amend(EXP, drop=failing)
    assert (successor.experiment, successor.formal, successor.receipts) == (NEXT, True, len(trials) - 8)
    assert (registry.status(EXP).state, registry.status(EXP).reason) == (
        "ABANDONED",
        f"It was amended by {NEXT}.",
    )
    lacking = registry.next(NEXT).trials
    assert len(lacking) == 2 * 3  # the look is of 49 units now, and 46 are there
    status = collect(registry, b_wins, NEXT, live=True)
    assert (status.provenance, status.amends, status.counts[0].failed) == ("live", EXP, 0)
    assert [each.experiment for each in status.related] == [EXP]
    found = verify(registry.export(NEXT), registry.keys().public_key)
    assert found.ok, found.checks
    assert registry.audit().ok


@only_sqlite
def test_an_added_model_is_the_only_one_to_run(registry):
    registry.register(plan(), items())
    hand_in(registry)
    cli("amend", EXP, "--add-model", "c: {release: c-2}", "--registry", registry.location)
    assert {trial.model for trial in registry.next(NEXT).trials} == {"c"}
    registry.amend(NEXT, name="third", add_models=["d"])
    assert {trial.model for trial in registry.next("third").trials} == {"c", "d"}
    assert collect(registry, b_wins, "third").trials_reused == 100
    assert verify(registry.export("third"), registry.keys().public_key).ok


@only_sqlite
@pytest.mark.parametrize("change", ["a look", "a scored item", "the scorer"])
def test_whoever_could_choose_by_the_scores_needs_consent(registry, change, tmp_path):
    registry.register(plan(family={"looks": 4, "futility": False}), items())
    trials, failing = hand_in(registry, tied, broken=1)
    if change == "a look":
        registry.look(EXP)
    words = ["--scorer", "token_f1"] if change == "the scorer" else ["--drop", trials[-1].item]
    words = [
        "amend",
        EXP,
        *(["--drop", failing[0]] if change == "a look" else words),
        "--registry",
        registry.location,
    ]
    assert cli(*words, "--json", status=3)["error"]["code"] == "consent"
    assert (len(registry.experiments()), registry.status(EXP).reason) == (1, None)

    registry.add_approver("chair", new_key(tmp_path / "key"))
    cli(*words, "--author", "analyst", "-o", tmp_path / "plan.yaml")
    cli("sign", tmp_path / "plan.yaml", "--approve", "--key", tmp_path / "key", "-o", tmp_path / "consent")
    successor = registry.register(tmp_path / "plan.yaml", approval=tmp_path / "consent")
    assert (successor.formal, successor.receipts) == (True, 0 if change == "the scorer" else len(trials) - 2)
    status = collect(registry, tied, NEXT)
    assert status.predecessor.comparisons == registry.status(EXP).comparisons
    assert (
        verify(registry.export(NEXT), registry.keys().public_key).result.predecessor.comparisons
        == status.predecessor.comparisons
    )


@only_sqlite
def test_an_exploratory_amendment_needs_no_consent_and_cannot_turn_formal(registry):
    registry.register(plan(), items())
    trials, _ = hand_in(registry)
    assert not registry.amend(EXP, drop=[trials[0].item], fields={"exploratory": True}).formal
    with pytest.raises(Refused, match="was exploratory"):
        registry.amend(NEXT, add_models=["c"], fields={"exploratory": False})


@only_sqlite
@pytest.mark.parametrize(
    ("fields", "its_items", "named"),
    [
        ({"family": {"looks": 4, "alpha": 0.2}}, items(), "family"),
        ({"models": ["b", "a"]}, items(), "models"),
        ({"epochs": 2}, items(), "epochs"),
        ({}, items(201), "the items"),
        ({}, items(input=str), "content"),
    ],
)
def test_an_amendment_changes_nothing_else(registry, fields, its_items, named):
    registry.register(plan(), items())
    with pytest.raises(Refused, match=f"changes {named}"):
        registry.register(plan(experiment="other", amends=EXP) | fields, its_items)


@only_sqlite
def test_what_cannot_be_amended_says_why(registry):
    registry.register(plan(), items())
    with pytest.raises(BadInput, match="no item 'q999'"):
        registry.amend(EXP, drop=["q999"])
    with pytest.raises(Refused, match="no look"):
        registry.finish(EXP, "Out of time.")
    registry.request(EXP, registry.next(EXP).trials[:1])
    with pytest.raises(Refused, match="without an outcome"):
        registry.amend(EXP, drop=["q1"])


def test_finishing_keeps_what_was_shown_and_shows_nothing_more(registry):
    registry.register(
        plan(models=["a", "b", "c"], signoff="none", family={"looks": 4, "futility": False}), items()
    )
    hand_in(registry, lambda trial: b_wins(trial) or (trial.model == "c" and trial.item[-1] == "1"))
    status = registry.finish(EXP, "Out of time.")
    assert (status.state, status.looks, status.reason) == ("SEALED", 1, "Out of time.")
    assert [(each.decision, each.promotable) for each in status.comparisons] == [
        ("STOP_EFFICACY", True),
        ("MAX_SAMPLE", False),
    ]
    assert registry.gate(EXP).candidates == ["b"]
    assert verify(registry.export(EXP), registry.keys().public_key).result.comparisons == status.comparisons
    assert registry.audit().ok


@only_sqlite
def test_verdicts_keep_their_display_order_when_items_are_dropped(registry):
    registry.register(plan(score="verdict", exploratory=True), items())
    trials = registry.next(EXP, ahead=200).trials
    registry.ingest(EXP, [row(trial, verdict="B_WIN") for trial in trials])
    assert registry.amend(EXP, drop=[f"q{n}" for n in range(0, 140, 2)]).receipts == 130
    assert registry.amend(NEXT, name="third", drop=["q1"]).receipts == 129
    registry.look("third")
    assert verify(registry.export("third"), registry.keys().public_key).ok


@only_sqlite
def test_a_new_scorer_gives_up_the_scores_of_the_old_one(registry, tmp_path):
    (tmp_path / "a.csv").write_text("model,item,score\n" + "".join(f"a,q{n},0\n" for n in range(200)))
    registry.register(plan(models={"a": {"results": str(tmp_path / "a.csv")}, "b": {}}), items())
    kept = registry.draft_amendment(EXP, drop=["q1"]).plan.model_dump(exclude_unset=True)
    with pytest.raises(Refused, match="changes models"):
        registry.register(kept | {"scorer": "token_f1"}, items())
    assert registry.amend(EXP, fields={"scorer": "token_f1"}).receipts == 0
    assert {trial.model for trial in registry.next(NEXT).trials} == {"a", "b"}
