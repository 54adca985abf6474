"""Guardrails on percentiles, costs and classes, and reduced and weighted scores, as a team uses them."""

import io
import zipfile

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

import lookseal
from lookseal import BadInput
from optstop_engine.decide import decide_all
from optstop_engine.measure import Intervals, cost_per_success
from optstop_engine.order import Order
from registry.offline.loading import Finished
from simulations.replay import nonce
from tests.support import EXP, cli, collect, fixed_nonce, items, plan
from tests.world.metrics import runaway_tokens

CLASSES = np.array(["Zq7plain", "Zq7refund", "fraud"])
COUNT = 2000
LATENCY = {"metric": "seconds", "percentile": 95, "below": 4}
FRAUD = {"metric": "f1", "label": "fraud", "above": 0.6}
COST = {"metric": "cost_per_success", "below": 2.5, "ceiling": 20}
FAMILY = {"question": "non_inferiority", "margin": 0.05, "looks": 4, "guardrails": [LATENCY, FRAUD, COST]}
LABELS = CLASSES[np.random.default_rng(0).choice(3, COUNT, p=[0.65, 0.3, 0.05])]


def run_of(model, found=0.75, p95=2.5, seed=0):
    """A classifier's results. It finds this share of the fraud, and its time is lognormal with this p95."""
    rng = np.random.default_rng([seed, ord(model)])
    right = rng.random(COUNT) < np.where(LABELS == "fraud", found, 0.9)
    others = np.where(
        rng.random(COUNT) < 0.1, "fraud", np.where(CLASSES[0] == LABELS, CLASSES[1], CLASSES[0])
    )
    predicted = np.where(right, LABELS, np.where(LABELS == "fraud", CLASSES[0], others))
    columns = {
        "model": model,
        "item": [f"q{n}" for n in range(COUNT)],
        "label": LABELS,
        "predicted": predicted,
    }
    usage = {
        "seconds": p95 * rng.lognormal(-1.645 * 0.6, 0.6, COUNT),
        "cost": rng.lognormal(-0.5, 0.7, COUNT),
    }
    return pl.DataFrame(columns | usage | {"score": right * 1})


def decided(registry, rows, labelled=False, **fields):
    with fixed_nonce():
        registry.register(plan(family=FAMILY, signoff="none") | fields, items(COUNT, **_labels(labelled)))
    registry.ingest(EXP, rows)
    return collect(registry, None)


def _labels(labelled):
    return {"label": LABELS.__getitem__} if labelled else {}


@pytest.mark.on("sqlite", "server")
def test_an_equal_release_passes_and_is_reported_in_each_metrics_own_units(registry):
    rows = pl.concat([run_of("a"), run_of("b")])
    _, latency, fraud, cost = decided(registry, rows.drop("label"), labelled=True).comparisons
    assert registry.gate(EXP).ok
    assert f"p95 is {latency.estimate:.3g} s" in latency.sentence
    assert "b is above 60% in F1 for fraud" in fraud.sentence
    assert latency.low < 2.5 < latency.high <= 4
    assert 0.6 <= fraud.low < fraud.estimate < fraud.high < 1
    assert cost.low < np.exp(-0.5 + 0.7**2 / 2) / 0.8925 < cost.high <= 2.5
    bundle = registry.export(EXP)
    assert lookseal.verify(bundle, registry.keys().public_key).ok
    with zipfile.ZipFile(io.BytesIO(bundle)) as members:
        assert not [name for name in members.namelist() if b"zq7" in members.read(name).lower()]
    assert "2.5" in lookseal.experiment_report(registry, EXP).markdown()


@pytest.mark.parametrize(("worse", "name"), [({"p95": 8}, "p95 seconds"), ({"found": 0.3}, "f1 of fraud")])
def test_a_release_that_keeps_its_accuracy_but_not_its_metrics_is_regressed(registry, worse, name):
    status = decided(registry, pl.concat([run_of("a"), run_of("b", **worse)]))
    assert registry.gate(EXP).outcome == "regressed"
    assert [each.guardrail for each in status.comparisons if each.conclusion == "opposite"] == [name]
    assert lookseal.verify(registry.export(EXP), registry.keys().public_key).ok


@pytest.mark.on("sqlite")
def test_the_looks_roots_cover_the_predictions(registry, tmp_path):
    rows = pl.concat([run_of("a"), run_of("b")])
    other = rows.with_columns(predicted=pl.when(score=0).then(pl.lit(CLASSES[0])).otherwise("predicted"))
    with lookseal.Registry(tmp_path / "other") as second:
        one_look = {"family": FAMILY | {"looks": 1}}
        assert decided(registry, rows, **one_look).roots.data != decided(second, other, **one_look).roots.data


@pytest.mark.parametrize("estimand", ["population", "full_run"])
def test_point_values_are_those_of_scikit_learn_and_numpy(estimand):
    rows = run_of("b")
    classes = [FRAUD | {"metric": each} for each in ("recall", "precision", "f1")]
    family = FAMILY | {"looks": 1, "estimand": estimand, "guardrails": [*classes, LATENCY, COST]}
    found = lookseal.replay(
        plan(family=family), pl.concat([run_of("a"), rows]), items=items(COUNT), orderings=2
    )
    truth, said = rows["label"] == "fraud", rows["predicted"] == "fraud"
    expected = [each(truth, said) for each in (recall_score, precision_score, f1_score)]
    expected += [np.percentile(rows["seconds"], 95), rows["cost"].sum() / rows["score"].sum()]
    assert [each.estimate for each in found.runs[0].comparisons[1:]] == pytest.approx(expected)
    assert [each.full for each in found.comparisons[1:]] == pytest.approx(expected)
    assert {each.coverage for each in found.comparisons[1:]} == {1}


def test_an_equal_release_passes_four_times_in_five_on_2000_items():
    fields, passes = plan(family=FAMILY), []
    design = lookseal.load_design(fields, items(COUNT))

    for seed in range(30):
        rows = lookseal.read_results(pl.concat([run_of(name, seed=seed) for name in "ab"]))
        order = Order.shuffled(design, 1, np.random.default_rng(seed))
        passes.append((decide_all(design, order, Finished(design, rows).window()).family.statistic > 0).all())
    assert np.mean(passes) >= 0.8


def test_results_without_predictions_conclude_nothing_and_say_why():
    rows = pl.concat([run_of("a"), run_of("b")]).drop("predicted")
    found = lookseal.replay(plan(family=FAMILY), rows, items=items(COUNT), orderings=1).runs[0].comparisons[2]
    assert (found.decision, found.promotable) == ("INVALID", False)
    assert "no prediction or label" in found.sentence


def test_calls_that_fail_at_once_do_not_flatter_a_percentile():
    slow = run_of("b", p95=4.5)
    cut = (pl.col("seconds") > 4) & (pl.int_range(pl.len()) % 3 > 0)
    rows = slow.with_columns(
        seconds=pl.when(cut).then(0.1).otherwise("seconds"), score=pl.when(~cut).then("score")
    )
    fields = plan(family=FAMILY | {"margin": 0.2, "guardrails": [LATENCY]}, failures={"max_failed": 0.2})
    found = lookseal.replay(fields, pl.concat([run_of("a"), rows]), items=items(COUNT), orderings=10)
    assert np.percentile(rows["seconds"], 95) < 4
    assert "shown" not in found.comparisons[1].conclusions


def test_a_percentile_that_later_trials_refute_is_withheld():
    """The guardrail's first look meets only quick trials, and the main question then runs on."""
    family = {"futility": False, "looks": 4, "guardrails": [LATENCY]}
    fields, rows = plan(family=family), pl.concat([run_of("a"), run_of("b")])
    design = lookseal.load_design(fields, items(COUNT), exploratory=True)

    first = [
        design.items.ids[row] for row in Order.registered(design, [nonce(0, 0)]).unit_sequences[1][0, :500]
    ]
    rows = rows.with_columns(seconds=pl.when(pl.col("item").is_in(first)).then(1.0).otherwise(9.0))
    found = lookseal.replay(fields, rows, items=items(COUNT), orderings=1).runs[0].comparisons[1]
    assert (found.refuted, found.conclusion, found.figure) == (True, "undecided", "9 s")


@pytest.mark.parametrize("higher_is_better", [True, False])
@pytest.mark.parametrize("reducer", ["all", "any"])
def test_reducers_are_inspects(reducer, higher_is_better):
    from inspect_ai.scorer import Score, at_least

    scores = np.random.default_rng(0).integers(2, size=(2, 60, 3))
    rows = [
        {"model": "ab"[model], "item": f"q{n}", "epoch": epoch + 1, "score": int(score)}
        for (model, n, epoch), score in np.ndenumerate(scores)
    ]
    score = {"kind": "binary", "higher_is_better": higher_is_better}
    fields = plan(epochs=3, score=score, family={"reducer": reducer, "looks": 1})
    found = lookseal.replay(fields, rows, items=items(60), orderings=1)
    reduce = at_least(3 if reducer == "all" else 1)
    a, b = (
        np.mean([reduce([Score(value=int(each)) for each in item]).value for item in own]) for own in scores
    )
    (result,) = found.runs[0].comparisons
    assert (result.baseline_score, result.candidate_score, result.estimate) == pytest.approx((a, b, b - a))
    assert found.comparisons[0].full == pytest.approx(b - a)
    assert f"{reducer} {'of ' * (reducer == 'any')}3 epochs" in result.sentence


def test_a_missing_epoch_matters_only_if_the_others_leave_the_item_open(registry):
    """b always fails its first epoch, so it never passes all three, whatever the lost ones held."""
    family = {"reducer": "all", "question": "below", "threshold": 0.2, "looks": 1}
    registry.register(plan(models=["b"], epochs=3, family=family, failures={"max_failed": 0.4}), items(80))
    status = collect(registry, lambda trial: {"status": "failed"} if trial.epoch == 3 else trial.epoch - 1)
    assert (status.comparisons[0].conclusion, status.comparisons[0].estimate) == ("shown", 0)
    assert lookseal.verify(registry.export(EXP), registry.keys().public_key).ok


def test_item_weights_give_the_word_error_rate_and_verify_from_a_default_bundle(registry):
    rng = np.random.default_rng(0)
    words = rng.integers(1, 60, 300)
    errors = {"a": rng.binomial(words, 0.3), "b": rng.binomial(words, np.where(words < 10, 0.6, 0.1))}
    score = {"kind": "continuous", "min": 0, "max": 1, "higher_is_better": False}
    columns = {"words": words.__getitem__, "audio": lambda n: f"{n}.wav", "task": lambda n: f"t{n % 2}"}
    registry.register(plan(score=score, family={"item_weights": "words", "looks": 1}), items(300, **columns))
    status = collect(registry, lambda trial: errors[trial.model][(n := int(trial.item[1:]))] / words[n])
    (result,) = status.comparisons
    assert (result.winner, result.candidate_score) == ("b", pytest.approx(errors["b"].sum() / words.sum()))
    assert result.tasks[0].estimate == pytest.approx(
        (errors["b"] - errors["a"])[::2].sum() / words[::2].sum()
    )
    assert result.tasks[0].low < result.tasks[0].estimate < result.tasks[0].high
    assert lookseal.verify(registry.export(EXP), registry.keys().public_key).ok


@pytest.mark.parametrize(
    ("family", "words"),
    [
        ({"guardrails": [{"metric": "macro_f1", "margin": 0.05}]}, "Guard each class"),
        ({"metric": "macro-F1"}, "Guard each class"),
        ({"guardrails": [{"metric": "f1", "above": 0.8}]}, "needs label, as in"),
        ({"guardrails": [FRAUD | {"above": 80}]}, "between 0 and 1"),
        ({"guardrails": [FRAUD | {"label": "frad"}]}, "none of its items has the label 'frad'"),
        ({"guardrails": [{"metric": "seconds", "below": 8}]}, "needs percentile"),
        ({"guardrails": [LATENCY | {"percentile": 0.95}]}, "from 1 to 99.9"),
        ({"guardrails": [LATENCY | {"ceiling": 60}]}, "takes no ceiling"),
        ({"guardrails": [{"metric": "cost_per_success", "below": 2}]}, "needs a ceiling"),
        (
            {"guardrails": [{"task": f"t{n}", "margin": 0.1} for n in range(201)]},
            "201, and a plan may have 200. Join",
        ),
        ({"task_weights": {"t": 0}}, "t weighs 0.*list the others in family.tasks"),
        ({"reducer": "all"}, "several tries"),
        ({"reducer": "all", "estimand": "benchmark"}, "one by one"),
        ({"item_weights": "wrds"}, "no column 'wrds'"),
        ({"item_weights": "words"}, "item 'q0' has '0'"),
        ({"item_weights": "label"}, "item 'q0' has"),
    ],
)
def test_a_mistake_gets_its_cause_and_what_to_do(family, words):
    with pytest.raises(BadInput, match=words):
        lookseal.load_design(plan(family=family), items(200, words=int, **_labels(True)))


def test_plan_new_drafts_the_guardrails_and_plan_check_gives_each_its_power(tmp_path):
    rows = pl.concat([run_of("a"), run_of("b")])
    rows.write_csv(tmp_path / "results.csv")
    rules = (
        *(
            "metric=seconds,percentile=95,below=4",
            "metric=f1,label=fraud,above=0.6",
            "above=0.8",
            "margin=0.05",
        ),
        *("metric=cost_per_success,below=2.5", "metric=cost,max_ratio=1.5"),
    )
    options = [word for rule in rules for word in ("--guardrail", rule)]
    cli("plan", "new", "-o", tmp_path / "plan.yaml", "--from", tmp_path / "results.csv", *options)
    written, its_items = lookseal.read_plan(tmp_path / "plan.yaml")
    drafted = written.family.guardrails
    assert [each.ceiling is not None for each in drafted] == [False] * 4 + [True] * 2
    assert rows["cost"].max() < drafted[4].ceiling < 2 * rows["cost"].max()
    quick = written.model_copy(update={"family": written.family.model_copy(update={"looks": 3})})
    design = lookseal.load_design(quick, its_items)
    sizes = lookseal.sizing(design.plan, design.items).model_dump()["guardrails"]
    assert [0.78 < each["power"] <= 1 for each in sizes] == [True] * 6
    assert (0.02 < sizes[0]["assumed"] < 0.05, 0.6 < sizes[1]["assumed"] < 0.75) == (True, True)


def test_the_gate_runs_a_few_of_a_hundred_guardrails_for_all():
    rules = [{"task": f"t{n}", "margin": 0.3} for n in range(100)]
    suite = items(5000, task=lambda n: f"t{n // 50 if n < 4970 else 98}")
    design = lookseal.load_design(plan(family={"looks": 2, "guardrails": rules}), suite)
    run = [each for each in design.plan.family.comparisons[1:] if each.guardrail.simulated]
    assert (len(run), {each.available_units for each in run}) == (5, {20, 50, 80})
    assert len(design.family.scenarios()) < 30


def test_a_series_holds_each_release_to_its_metrics(registry):
    rules = [LATENCY, FRAUD]
    fields = plan(
        experiment="nightly",
        models=["a"],
        series={"error": "per_run"},
        signoff="none",
        family=FAMILY | {"guardrails": rules},
    )
    registry.create_series(fields, items(COUNT, **_labels(True)))
    rows = pl.concat([run_of("a"), run_of("b", p95=8)])
    assert lookseal.run_series(registry, "nightly", "b", results=rows).outcome == "regressed"
    assert (
        lookseal.run_series(registry, "nightly", "c", results=pl.concat([run_of("a"), run_of("c")])).outcome
        == "pass"
    )
    assert registry.audit().ok


def test_an_amendment_keeps_the_predictions_that_it_carries_over(registry):
    registry.register(plan(family=FAMILY, signoff="none"), items(COUNT))
    registry.ingest(EXP, pl.concat([run_of("a"), run_of("b")]))
    name = registry.amend(EXP, drop=["q0"], fields={"exploratory": True}).experiment
    fraud = collect(registry, None, name).comparisons[2]
    assert (fraud.missing, fraud.conclusion) == ({}, "shown")
    assert lookseal.verify(registry.export(name), registry.keys().public_key).ok


def test_a_function_collector_gives_the_predictions_and_the_times(registry, tmp_path):
    rules = [FRAUD | {"metric": "recall"}, LATENCY | {"percentile": 50, "below": 60}]
    family = {"question": "above", "threshold": 0.5, "looks": 2, "guardrails": rules}
    registry.register(
        plan(models=["b"], family=family, signoff="none"), items(80, expected=lambda n: CLASSES[n % 3])
    )

    def solve(model, item, epoch):
        return {"score": 1, "predicted": CLASSES[int(item[1:]) % 3].upper()}

    lookseal.collect(registry, EXP, solve, folder=tmp_path / "job")
    assert registry.status(EXP).comparisons[1].estimate == 1
    assert registry.gate(EXP).ok


def test_the_cost_of_a_success_allows_for_a_runaway_that_a_small_sample_lacks():
    score, tokens = runaway_tokens()
    samples = np.random.default_rng(0).integers(len(score), size=(400, 50))
    found = [cost_per_success(tokens[each], score[each], Intervals()) for each in samples]
    assert np.mean([each.low <= tokens.sum() / score.sum() <= each.high for each in found]) >= 0.95
