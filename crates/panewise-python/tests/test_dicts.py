"""Rows as dicts, against the same rows as pyarrow converts them."""

import random
import warnings
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import panewise
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

EACH_ROW = {"time": "t", "time_unit": "s", "rolling": "1rows", "answer": "arrival"}
NOON = datetime(2024, 3, 4, 12)
# The second time that the clocks showed it.
REPEATED = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)


def echo(kind):
    return panewise.Engine(pa.schema({"t": pa.int64(), "x": kind}), **EACH_ROW, metrics="x")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.bool_(), True),
        (pa.int8(), -128),
        (pa.int64(), 3.0),
        (pa.uint64(), 2**64 - 1),
        (pa.float32(), 0.5),
        (pa.float64(), 2**53),
        (pa.string(), "é"),
        (pa.large_string(), ""),
        (pa.string_view(), "a text of more than twelve bytes"),
        (pa.dictionary(pa.int8(), pa.string()), "a"),
        (pa.binary(), b"\xff"),
        (pa.decimal128(38, 2), Decimal("-123456789012345678901234567890123456.78")),
        (pa.decimal128(5, 2), 7),
        (pa.date32(), date(1969, 12, 31)),
        (pa.date64(), date(2024, 2, 29)),
        (pa.time32("s"), time(23, 59, 59)),
        (pa.time64("ns"), time(0, 0, 0, 1)),
        (pa.duration("ms"), -timedelta(days=3, milliseconds=1)),
        (pa.timestamp("s"), datetime(1, 1, 1)),
        (pa.timestamp("us"), datetime(1969, 12, 31, 23, 59, 59, 999_999)),
        (pa.timestamp("ns", "UTC"), pd.Timestamp("2024-03-04 12:00:00.000000001Z")),
        (pa.timestamp("ms", "+05:30"), NOON.replace(tzinfo=timezone.utc)),
        (pa.timestamp("us", "Europe/Berlin"), REPEATED),
    ],
)
def test_a_value_is_read_and_given_back_as_pyarrow_does(kind, value):
    rows = [{"t": 1, "x": value}, {"t": 2, "x": None}]
    expected = echo(kind).push(pa.table({"t": [1, 2], "x": pa.array([value, None], kind)})).to_arrow().to_pylist()
    answers = echo(kind).push(rows)
    assert str(answers[0]["x"]) == str(expected[0]["x"])
    assert answers == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.bool_(), 1),
        (pa.int8(), 128),
        (pa.int64(), 1.5),
        (pa.int64(), True),
        (pa.int64(), "1"),
        (pa.int64(), 1e300),
        (pa.float64(), 2**53 + 1),
        (pa.float64(), [1.0]),
        (pa.string(), 1),
        (pa.decimal128(5, 2), Decimal("0.001")),
        (pa.decimal128(5, 2), 1000),
        (pa.decimal128(5, 2), float("nan")),
        (pa.date32(), NOON),
        (pa.timestamp("s"), NOON + timedelta(milliseconds=1)),
        (pa.timestamp("us"), REPEATED),
        (pa.timestamp("us"), pd.NaT),
        (pa.timestamp("us", "UTC"), NOON),
        (pa.timestamp("ns"), datetime(9999, 1, 1)),
        (pa.list_(pa.int64()), [1]),
    ],
)
def test_a_value_that_does_not_fit_is_refused_and_no_row_is_taken(kind, value):
    engine = echo(kind)
    with pytest.raises(panewise.DataError, match=r"row 2 has .* for 'x'"):
        engine.push([{"t": 1, "x": None}, {"t": 2, "x": value}])
    assert engine.stats()["rows"] == 0


def test_only_the_columns_that_the_job_reads_must_be_there():
    engine = panewise.Engine({"t": int, "x": float, "note": str}, **EACH_ROW, metrics="x")
    assert engine.push({"t": 1, "x": 2, "other": object()})[0]["x"] == 2.0
    assert engine.push([]) == []
    with pytest.raises(panewise.DataError, match="row 1 has no 'x'"):
        engine.push({"t": 2, "X": 2})
    for wrong in (Decimal, 1.5, "alice"):
        with pytest.raises(panewise.JobError, match="the schema has"):
            panewise.Engine({"t": int, "x": wrong}, **EACH_ROW, metrics="x")


def test_nested_results_are_lists_and_dicts():
    metrics = ["array_agg(x) as xs", "named_struct('n', count(*), 'top', max(x)) as both"]
    result = panewise.aggregate(
        pa.table({"t": [1, 2], "x": ["a", None]}), time="t", time_unit="s", size="1h", metrics=metrics
    )
    assert result.to_dicts() == result.to_arrow().to_pylist()


@pytest.mark.parametrize("window", [{"size": "1m", "step": "20s"}, {"rolling": "1m"}, {"gap": "3s"}])
def test_dicts_in_any_cuts_give_the_replay(window):
    trades = pq.read_table(ROOT / "testdata/trades.parquet")
    job = {"time": "ts", "key": "sym", "lateness": 0, "metrics": ["std(price)", "sum(qty)"], **window}
    engine = panewise.Engine({"ts": datetime, "sym": str, "price": float, "qty": int}, **job)
    rows, served, cuts = trades.to_pylist(), [], random.Random(1)
    while rows:
        count = cuts.randint(1, 4)
        served += engine.push(rows[:count] if count > 1 else rows[0])
        del rows[:count]
    served += engine.flush().to_dicts()
    assert sorted(map(str, served)) == sorted(map(str, panewise.aggregate(trades, **job).to_arrow().to_pylist()))


@pytest.mark.parametrize(("lateness", "error"), [(None, panewise.DataError), (0, panewise.LateRowsWarning)])
def test_a_late_dict_is_told_and_no_window_is_lost(lateness, error):
    engine = panewise.Engine({"t": int}, time="t", time_unit="s", size="1s", lateness=lateness, metrics="sum(t) as s")
    with warnings.catch_warnings(), pytest.raises(error):
        warnings.simplefilter("error")
        engine.push([{"t": 5}, {"t": 6}, {"t": 1, "id": "late"}])
    assert engine.late == [{"t": 1, "id": "late"}]
    assert [row["s"] for row in engine.push({"t": 7})] == [5, 6] and engine.late == []


def test_a_changed_job_takes_a_snapshot_if_asked():
    job = {"time": "t", "time_unit": "s", "size": "10s"}
    engine = panewise.Engine({"t": int}, **job, metrics="count(*) as n")
    engine.push({"t": 1})
    changed = panewise.Engine({"t": int}, **job, metrics=["count(*) as n", "min(t) as first"])
    with pytest.raises(panewise.SnapshotError):
        changed.restore(engine.snapshot())
    rows = changed.restore(engine.snapshot(), changed=True).push([{"t": 2}, {"t": 15}, {"t": 25}])
    assert [(row["n"], row["first"]) for row in rows] == [(2, None), (1, 15)]
