"""What rows mean: statuses, verdicts, filters, counts and cached repeats."""

import datetime
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plans import BadInput
from registry.readers import SCHEMA, ReadOptions, cells, read_results, write_table


def trial(**fields):
    return {"model": "a", "item": "q1", "score": 1} | fields


def verdict(word, **fields):
    return {"item": "q1", "baseline": "a", "candidate": "b", "verdict": word} | fields


def test_defaults_and_other_columns():
    rows = read_results([trial(**{" Slice": " x ", "source": "web", "Input Tokens": 3}), trial(item=0)])
    assert list(rows.schema.items()) == [*SCHEMA.items(), ("slice", pl.String), ("file_source", pl.String)]
    assert {name: value for name, value in rows.row(1, named=True).items() if value is not None} == {
        "model": "a",
        "item": "0",
        "epoch": 1,
        "score": 1,
        "status": "ok",
        "attempt": 1,
        "zoneless": False,
        "cached": False,
        "source": "rows",
        "row": 2,
    }
    assert rows.select("slice", "file_source", "input_tokens").row(0) == ("x", "web", 3)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (trial(score=None), (None, "failed", None)),
        (trial(score=" ", status="ok"), (None, "failed", None)),
        (trial(status="Unknown"), (None, "unknown", None)),
        (trial(status="failed", score="NaN"), (None, "failed", None)),
        (trial(error="timeout"), (None, "failed", "timeout")),
        (trial(error="x" * 900, status="ok"), (None, "failed", "x" * 500)),
        (trial(error=False), (1, "ok", None)),
        (trial(error=0.25), (1, "ok", None)),
        (trial(verdict="correct", baseline=None), (1, "ok", None)),
        ({"model": "a", "item": 1, "status": "unknown"}, (None, "unknown", None)),
        (verdict("A_WIN"), (-1, "ok", None)),
        (verdict("b win"), (1, "ok", None)),
        (verdict("Tie"), (0, "ok", None)),
        (verdict(""), (None, "abstain", None)),
        (verdict("B_WIN", error="judge down"), (None, "failed", "judge down")),
    ],
)
def test_outcomes(row, expected):
    assert read_results([row]).select("score", "status", "note").rows() == [expected]


@pytest.mark.parametrize(
    "bad",
    [
        {"score": float("nan")},
        {"score": float("inf")},
        {"score": "1e999"},
        {"score": "7/10"},
        {"score": "85%"},
        {"score": "1_0"},
        {"model": " "},
        {"item": None},
        {"item": "a\0"},
        {"epoch": 0},
        {"epoch": 1.5},
        {"epoch": 10**30},
        {"status": "done"},
        {"time": "01/02/2026"},
        {"shown_first": "A"},
        {"input_tokens": -1},
        {"resends": 0.5},
        {"baseline": "a"},
        {"baseline": "z", "score": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("good_rows", [1, 300])
def test_a_bad_row_is_named(bad, good_rows):
    with pytest.raises(BadInput, match=rf"^rows, row {good_rows + 1}: [^\n]*\nNothing was stored\.$"):
        read_results([trial()] * good_rows + [trial(**bad)])


def test_ten_bad_rows_are_named_and_the_rest_counted():
    with pytest.raises(BadInput) as refusal:
        read_results([trial(score="x") if row % 2 else trial(epoch=0) for row in range(25)])
    lines = str(refusal.value).splitlines()
    assert [line.split(":")[0] for line in lines[:10]] == [f"rows, row {row}" for row in range(1, 11)]
    assert lines[10:] == ["And 15 more.", "Nothing was stored."]


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-14T09:30:00Z",
        "2026-03-14 15:00:00+05:30",
        "2026-03-14 09:30:00",
        1773480600,
        1773480600000,
        datetime.datetime(2026, 3, 14, 9, 30),
    ],
)
@pytest.mark.parametrize("count", [1, 300])
def test_times(time, count):
    rows = read_results([trial(timestamp=time)] * count)
    assert set(rows["time"]) == {datetime.datetime(2026, 3, 14, 9, 30, tzinfo=datetime.UTC)}


@pytest.mark.parametrize(
    ("time", "timezone", "expected", "zoneless"),
    [
        ("2026-07-14 09:30", None, "09:30", True),
        ("2026-07-14", None, "23:59", True),
        ("2026-07-14T09:30:00.5", "America/Los_Angeles", "16:30", False),
        ("2026-07-14 09:30", "+05:30", "04:00", False),
        ("2026-07-14 09:30", "UTC-3:30", "13:00", False),
        ("2026-11-01 01:30", "America/New_York", "05:30", False),
        ("2026-07-14 09:30 UTC", "-08:00", "09:30", False),
        ("2026-07-14T09:30:00-0100", "Asia/Tokyo", "10:30", False),
        ("2026-07-14t09:30z", None, "09:30", False),
        (1773480600, "Asia/Tokyo", "09:30", False),
    ],
)
def test_a_time_without_a_zone_is_marked_or_placed(time, timezone, expected, zoneless):
    given = [trial(time=time), trial(item="q2")]
    for source in (given, read_results(given)):
        rows = read_results(source, ReadOptions(timezone=timezone))
        assert (f"{rows['time'][0]:%H:%M}", rows["zoneless"].to_list()) == (expected, [zoneless, False])


@pytest.mark.parametrize(
    ("timezone", "message"), [("Mars/Base", "takes a name"), ("America/New_York", "row 1: .* skipped")]
)
def test_a_zone_that_does_not_fit(timezone, message):
    with pytest.raises(BadInput, match=message):
        read_results([trial(time="2026-03-08 02:30")], ReadOptions(timezone=timezone))


@pytest.mark.parametrize(
    ("time", "end"),
    [("2026-07-14", "23:59:59"), ("2026-07-14 09:30", "09:30:59"), ("2026-07-14T10:30+01:00", "09:30:59")],
)
@pytest.mark.parametrize("count", [1, 300])
def test_a_day_or_a_minute_is_read_as_its_end(time, end, count):
    assert f"{read_results([trial(time=time)] * count)['time'][0]:%F %T}" == f"2026-07-14 {end}"


def test_causes_and_resends_pass_through():
    rows = read_results([trial(score=None, cause="Cut off", resends=2), trial(item=2, cause="refusal")])
    assert rows.select("status", "cause", "resends").rows() == [
        ("failed", "cut_off", 2),
        ("ok", "refusal", None),
    ]
    assert read_results([trial(cause="arithmetic")]).select("cause", "file_cause").row(0) == (
        None,
        "arithmetic",
    )
    with pytest.raises(BadInput, match="row 2: cause 'eror'"):
        read_results([trial(cause="error"), trial(cause="eror")])


@settings(max_examples=250)
@given(
    name=st.sampled_from(["item", "score", "epoch", "slice"]),
    text=st.text("01.,+-e \xa0\u0301\0", max_size=6) | st.sampled_from(["inf", "nan", "1.234", "１", "0x1"]),  # noqa: RUF001
)
def test_shortcuts_read_as_the_parsers_do(name, text):
    outcomes = []
    for threshold in (0, 10):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cells, "SHORT_COLUMN", threshold)
            try:
                outcomes.append(read_results([trial(**{name: text})]).rows())
            except BadInput as error:
                outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(
    "source",
    [
        [trial(time="2026-03-14T09:30:00.25Z", cost=0.1, slice="x"), trial(item="é", error="boom", epoch=2)],
        [verdict("A_WIN", shown_first="candidate", judge="j"), verdict(None, item=2)],
    ],
)
def test_rows_read_again_are_unchanged(tmp_path, source):
    rows = read_results(source)
    for suffix in ("csv", "jsonl", "parquet"):
        write_table(rows, tmp_path / f"r.{suffix}")
    for again in (rows, rows.to_dicts(), *tmp_path.iterdir()):
        assert read_results(again).equals(rows)


@pytest.mark.parametrize(
    ("name", "value"), [("score", float("nan")), ("epoch", 0), ("status", "x"), ("item", "")]
)
def test_a_frame_in_our_form_is_still_checked(name, value):
    with pytest.raises(BadInput, match=name):
        read_results(read_results([trial()]).with_columns(pl.lit(value, SCHEMA[name]).alias(name)))


MIXED = [
    {"System": "a", "Q": 1, "acc": 1, "score": 9, "split": "dev", "source": "web"},
    {"System": "a", "Q": 2, "acc": None, "score": 9, "split": "test", "source": "book"},
    {"System": "b", "Q": 3, "acc": 0, "score": 9, "split": "test", "source": "book"},
]
HEADERS = {"model": "System", "item": "q", "score": "acc"}


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ({"Split": "test"}, "23"),
        ({"model": "b"}, "3"),
        ({"System": "a", "split": "test"}, "2"),
        ({"status": "failed"}, "2"),
        ({"epoch": "1"}, "123"),
        ({"score": "1.0"}, "1"),
        ({"source": "web"}, "1"),
    ],
)
def test_where_on_our_columns_or_the_files(where, items):
    assert "".join(read_results(MIXED, ReadOptions(where, HEADERS))["item"]) == items


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ReadOptions({"split": "train"}, HEADERS), "leaves no rows. There, split holds dev, test"),
        (ReadOptions({"epoch": "x"}, HEADERS), "leaves no rows"),
        (ReadOptions({"spilt": "dev"}, HEADERS), "its columns are"),
        (ReadOptions({}, {"score": "f1"}), "its columns are"),
        (ReadOptions({}, {"acc": "score"}), "our name first"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(BadInput, match=message):
        read_results(MIXED, options)


def test_metrics_of_one_trial_are_never_pooled_but_prompts_may_vary_by_item():
    with pytest.raises(BadInput, match="--where 'metric=token f1'"):
        read_results([[trial(metric="acc")], [trial(metric="token f1")]])
    assert len(read_results([trial(prompt="2+2?"), trial(item="q2", prompt="3+3?")])) == 2


@pytest.mark.parametrize("epochs", [range(1, 6), [None] * 5])
@pytest.mark.parametrize("first_cached", [False, True])
def test_cached_repeats_are_one_observation(epochs, first_cached):
    repeats = [trial(epoch=epoch, cached=first_cached or at > 0) for at, epoch in enumerate(epochs)]
    assert read_results(repeats).select("epoch", "cached").rows() == [(1, first_cached)]


def test_a_cached_repeat_alone_is_refused():
    with pytest.raises(BadInput, match="cached repeat"):
        read_results([trial(epoch=2, cached=True)])


def test_counts_expand_in_a_shuffled_order_that_ignores_row_order():
    counts = [{"model": "a", "item": item, "successes": 2, "trials": 4, "cost": 1} for item in range(1000)]
    rows = read_results(counts, counts=True)
    assert set(rows.group_by("item").agg(pl.sum("score", "epoch", "cost")).drop("item").rows()) == {
        (2, 10, 1)
    }
    assert rows.group_by("epoch").agg(pl.mean("score"))["score"].to_list() == pytest.approx(
        [0.5] * 4, abs=0.06
    )
    assert read_results(counts[::-1], counts=True).drop("row").equals(rows.drop("row"))
    with pytest.raises(BadInput, match="which epoch"):
        read_results(counts)
    for bad, message in (({"successes": 5}, "5 successes in only 4"), ({"trials": 10**12}, "more than")):
        with pytest.raises(BadInput, match=message):
            read_results([counts[0] | bad], counts=True)


def test_real_tables_agree_with_pandas(shared):
    for path in sorted((shared / "data").glob("*.csv")):
        table = pd.read_csv(path)
        if "verdict" in table:
            table = table.assign(
                model=table.candidate, score=table.verdict.map({"A_WIN": -1, "TIE": 0, "B_WIN": 1})
            )
        elif "trials" in table:
            table["score"] = table.successes / table.trials
        elif "model" not in table:
            table = table.melt("item", var_name="model", value_name="score")
        means = read_results(path, counts=True).group_by("model").agg(pl.mean("score"))
        assert dict(means.rows()) == pytest.approx(table.groupby("model").score.mean().to_dict()), path.name


def test_import_stays_light():
    heavy = "{'numpy', 'scipy', 'pandas', 'inspect_ai', 'openpyxl', 'sqlalchemy'}"
    code = f"import sys, registry.readers; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_key_that_an_error_echoes_is_not_kept():
    error = "AuthenticationError: Incorrect API key provided: sk-abc123def456ghi789jkl012."
    rows = read_results([{"model": "a", "item": "q", "score": None, "error": error}])
    assert rows["note"].to_list() == ["AuthenticationError: Incorrect API key provided: [hidden]."]
