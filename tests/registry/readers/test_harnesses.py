"""Output of Inspect, lm-evaluation-harness and promptfoo, against their true means."""

import json
import shutil
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from plans import BadInput
from registry.readers import ReadOptions, limits, read_results


def expected(folder):
    return json.loads((folder / "expected.json").read_text())["models"]


def check_means(rows, models):
    assert set(rows["model"]) == set(models)
    for model, truth in models.items():
        own = rows.filter(model=model)
        assert (len(own), own["item"].n_unique(), own["epoch"].max()) == (truth["rows"], truth["items"], 3)
        assert own["score"].fill_null(0).mean() == pytest.approx(truth["mean_error_as_zero"])
        assert own["score"].mean() == pytest.approx(truth["mean_of_scored_rows"])
        assert own.group_by("item").agg(pl.mean("score"))["score"].mean() == pytest.approx(
            truth["mean_of_item_means"]
        )
    assert rows.filter(status="failed").select("item", "epoch").rows() == [("q06", 2)]


def dumped(path, document):
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("suffix", ["eval", "json"])
def test_inspect(shared, suffix):
    folder = shared / "formats/inspect"
    rows = read_results([folder / f"{model}.{suffix}" for model in ("baseline", "candidate")])
    check_means(rows, expected(folder))
    assert rows["note"].drop_nulls().to_list() == ["RuntimeError('mock provider failure')"]
    assert rows.filter(model="mockllm/candidate")["input_tokens"].sum() == 472
    assert not rows["time"].null_count()


def test_zstandard_logs_are_read_without_inspects_patch(shared):
    code = "import sys; from registry.readers import read_results\n"
    code += "print(len(read_results(sys.argv[1])), 'zipfile_zstd' in sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", code, shared / "formats/inspect/baseline.eval"], text=True
    )
    assert output.split() == ["60", "False"]


def test_damaged_or_oversized_logs(shared, tmp_path, monkeypatch):
    log = shared / "formats/inspect/baseline.eval"
    data = bytearray(log.read_bytes())
    with zipfile.ZipFile(log) as archive:
        data[archive.getinfo("summaries.json").header_offset + 500] ^= 1
    (tmp_path / "damaged.eval").write_bytes(data)
    with pytest.raises(BadInput, match="damaged"):
        read_results(tmp_path / "damaged.eval")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(BadInput, match="unpacks to"):
        read_results(log)


def sample(item, value, **fields):
    return {"id": item, "epoch": 1, "scores": {"match": {"value": value}}} | fields


def log_of(*samples):
    return {"version": 2, "eval": {"model": "m", "task": "t"}, "samples": samples}


def test_inspect_values_errors_and_limits(tmp_path):
    samples = [sample(at, value) for at, value in enumerate(["C", "I", "P", "N", "yes", True, "0.7", 7])]
    samples += [
        sample(8, "C", error={"message": "boom"}),
        sample(9, "I", limit={"type": "token"}, metadata={"cluster": "c"}),
    ]
    rows = read_results(dumped(tmp_path / "log.json", log_of(*samples)))
    assert rows["score"].to_list() == [1, 0, 0.5, 0, 1, 1, 0.7, 7, None, 0]
    assert rows.tail(2).select("status", "note", "cluster").rows() == [
        ("failed", "boom", None),
        ("ok", "token limit", "c"),
    ]


@pytest.mark.parametrize("value", ["c", "7/10", [1, 0]])
def test_a_malformed_grade_does_not_become_zero(tmp_path, value):
    with pytest.raises(BadInput, match="row 2: score"):
        read_results(dumped(tmp_path / "log.json", log_of(sample(1, "C"), sample(2, value))))


def test_inspect_asks_for_the_scorer_and_metric(tmp_path):
    scores = {"match": {"value": "C"}, "rubric": {"value": {"tone": 3, "why": "fine"}}}
    path = dumped(
        tmp_path / "log.json", log_of(sample(1, None, scores=scores), sample(2, None, scores={}, error="x"))
    )
    with pytest.raises(BadInput, match="--where scorer=match"):
        read_results(path)
    with pytest.raises(BadInput, match="--where metric=tone"):
        read_results(path, ReadOptions({"scorer": "rubric"}))
    assert read_results(path, ReadOptions({"metric": "tone"}))["score"].to_list() == [3, None]
    assert read_results(path, ReadOptions(columns={"score": "match"}))["score"].to_list() == [1, None]


def test_a_killed_run_is_read_from_its_journal(tmp_path):
    with zipfile.ZipFile(tmp_path / "killed.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps(log_of()))
        archive.writestr("_journal/summaries/1.json", json.dumps([sample(1, "C")]))
        archive.writestr(
            "_journal/summaries/2.json", json.dumps([sample(2, None, scores=None, completed=False)])
        )
    assert read_results(tmp_path).select("item", "score").rows() == [("1", 1)]


def test_inspect_cache_hits_are_not_new_observations(tmp_path):
    code = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import CachePolicy, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import match
from inspect_ai.solver import generate
output = ModelOutput.from_content("mockllm/m", "4")
output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
solver = generate(cache=CachePolicy(per_epoch=False))
task = Task([Sample("2+2", target="4")], solver=solver, scorer=match(), epochs=3)
eval(task, get_model("mockllm/m", custom_outputs=[output] * 3), log_dir="logs", max_samples=1, display="none")
"""
    homes = dict.fromkeys(("HOME", "INSPECT_CACHE_DIR"), str(tmp_path))
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=homes, check=True)
    assert read_results(tmp_path / "logs").select("epoch", "score", "cached").rows() == [(1, 1, False)]


def test_lm_eval(shared):
    folder = shared / "formats/lm-eval"
    for model, tasks in expected(folder).items():
        for task, truth in tasks.items():
            for measure in truth.keys() - {"items", "rows"}:
                where = dict(zip(("metric", "filter"), measure.split(","), strict=True))
                files = (*(folder / model).glob(f"samples_{task}*"), *(folder / model).glob("results*"))
                for source in (folder, *files):
                    rows = read_results(source, ReadOptions(where)).filter(model=model)
                    assert (set(rows["task"]), rows["item"][0], len(rows)) == ({task}, "q01", truth["items"])
                    assert rows["score"].mean() == pytest.approx(truth[measure])
                    assert not rows["time"].null_count()


def test_lm_eval_filters_are_never_pooled(shared):
    with pytest.raises(BadInput, match=r"--where filter=flexible-extract\n  --where filter=strict-match$"):
        read_results(shared / "formats/lm-eval", ReadOptions({"task": "sums_gen"}))


def test_lm_eval_samples_alone_with_other_columns(shared, tmp_path):
    (folder := tmp_path / "org__model").mkdir()
    shutil.copy(next((shared / "formats/lm-eval/baseline").glob("samples_sums_mc*")), folder)
    rows = read_results(folder, ReadOptions(columns={"score": "acc", "item": "doc_id", "slice": "doc.gold"}))
    assert (len(rows), *rows.select("model", "item", "slice").row(0)) == (20, "org/model", "0", "0")


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_promptfoo(shared, suffix):
    folder = shared / "formats/promptfoo"
    path = folder / f"results.{suffix}"
    check_means(read_results(path), expected(folder))
    check_means(read_results(path, ReadOptions({"metric": "exact"})), expected(folder))
    graded = (
        read_results(path, ReadOptions({"metric": "score"}))
        .group_by("model")
        .agg(pl.col("score").fill_null(0).mean())
    )
    assert dict(graded.rows()) == pytest.approx(
        {m: truth["mean_of_score_field"] for m, truth in expected(folder).items()}
    )
    with pytest.raises(BadInput, match="no metric 'f1'"):
        read_results(path, ReadOptions({"metric": "f1"}))


def result(prompt="p", column=0, **fields):
    base = {"provider": {"id": "m"}, "prompt": {"label": prompt}, "promptIdx": column, "vars": {"q": "2+2"}}
    return base | {"success": True, "testIdx": 0} | fields


def test_promptfoo_cached_repeats_prompts_and_twin_providers(tmp_path):
    def read(results, **where):
        return read_results(
            dumped(tmp_path / "r.json", {"results": {"results": results}}), ReadOptions(where)
        )

    assert len(read([result(response={"cached": repeat > 0}) for repeat in range(5)])) == 1
    prompts = [result("terse"), result("polite", 1, success=False)]
    assert read(prompts).select("model", "score").rows() == [("m [terse]", 1), ("m [polite]", 0)]
    assert read(prompts, prompt="polite")["score"].to_list() == [0]
    assert read([result(), result(column=1)]).select("model", "epoch").rows() == [("m #1", 1), ("m #2", 1)]
    with pytest.raises(BadInput, match="looks like promptfoo output"):
        read([result(provider=None)])
