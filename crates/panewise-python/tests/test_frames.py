"""Frames as their libraries make them, and results as those libraries want them."""

import pickle
import sqlite3

import duckdb
import pandas as pd
import panewise
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

TRADES = ROOT / "testdata/trades.parquet"
BARS = {"time": "ts", "key": "sym", "size": "1m", "metrics": ["first(price) as open", "sum(qty) as volume"]}


def rows(*tables):
    found = [row for table in tables for row in table.to_arrow().to_pylist()]
    return sorted(found, key=lambda row: (row["window_end"], row["sym"]))


@pytest.fixture(scope="module")
def expected():
    return rows(panewise.aggregate(TRADES, **BARS))


def test_unread_columns_are_not_converted(expected):
    mixed = pd.read_parquet(TRADES).assign(note=[1, "a", b"b"] * 200)
    odd = pl.read_parquet(TRADES).with_columns(nothing=None, wide=pl.lit(1, pl.Int128))
    for frame in (mixed, odd):
        assert rows(panewise.aggregate(frame, **BARS)) == expected
    with pytest.raises(panewise.DataError, match="note"):
        panewise.aggregate(mixed, **BARS | {"metrics": "last(note)"})
    with pytest.raises(panewise.JobError, match="price"):
        panewise.aggregate(odd, **BARS | {"metrics": "avg(prize)"})


def test_a_polars_frame_in_chunks_gives_the_rows_of_the_whole():
    whole = pl.select(ts=pl.int_range(300_000)).with_columns(sym=pl.format("a rather long name {}", pl.col("ts") % 7))
    chunks = pl.concat([whole[:100_001], whole[100_001:220_000], whole[220_000:]], rechunk=False)
    uneven = chunks.with_columns(qty=pl.concat([whole["ts"][:5], whole["ts"][5:]], rechunk=False))
    job = {"time": "ts", "time_unit": "ms", "key": "sym", "size": "1s", "metrics": "sum(qty) as qty"}
    found = panewise.aggregate(uneven, **job).to_polars()
    sums = whole.group_by(window_start=pl.col("ts") // 1000 * 1000, sym="sym").agg(qty=pl.col("ts").sum())
    assert uneven.n_chunks() > 1
    assert found.select(pl.col("window_start").dt.epoch("ms"), "sym", "qty").equals(sums.sort("window_start", "sym"))


def test_lazy_frames_are_read(expected):
    for frame in (pl.scan_parquet(TRADES), pa.dataset.dataset(TRADES), duckdb.read_parquet(str(TRADES))):
        assert rows(panewise.aggregate(frame, **BARS)) == expected
    assert rows(*panewise.stream(pl.scan_parquet(TRADES), **BARS, lateness=0)) == expected


def test_a_generator_runs_on_the_callers_thread():
    database = sqlite3.connect(":memory:")
    schema = pa.schema({"t": pa.int64()})

    def batches():
        for second in range(5):
            yield pa.record_batch([database.execute("select ?", [second]).fetchone()], schema)

    job = {"time": "t", "time_unit": "s", "size": "2s", "metrics": {"n": "count(*)"}}
    whole = panewise.aggregate(pa.RecordBatchReader.from_batches(schema, batches()), **job)
    parts = panewise.stream(pa.RecordBatchReader.from_batches(schema, batches()), **job, lateness=0)
    assert whole.to_polars()["n"].to_list() == [n for part in parts for n in part.to_polars()["n"]] == [2, 2, 1]


@pytest.mark.parametrize("name", [None, "ts"])
def test_a_time_index_is_the_time(expected, name):
    frame = pd.read_parquet(TRADES).set_index("ts").rename_axis(name)
    assert rows(panewise.aggregate(frame, **BARS | {"time": None})) == expected
    assert rows(panewise.aggregate(frame, **BARS | {"time": name or "__index_level_0__"})) == expected
    engine = panewise.Engine(frame, **BARS | {"time": None})
    assert rows(engine.push(frame), engine.flush()) == expected
    assert len(panewise.rolling(frame, key="sym", size="1m", metrics="avg(price)")) == len(frame)


def test_categorical_keys_come_back_as_they_were():
    trades = pl.read_parquet(TRADES)
    for kind in (pl.Categorical(), pl.Enum(trades["sym"].unique().sort(descending=True))):
        frame = trades.with_columns(pl.col("sym").cast(kind))
        result = panewise.aggregate(frame, **BARS)
        assert result.to_polars().schema["sym"] == kind and pl.DataFrame(result).schema["sym"] == pl.String
        assert len(frame.join(result.to_polars(), on="sym")) == len(trades.join(pl.DataFrame(result), on="sym")) > 0
    frame = pd.read_parquet(TRADES).astype({"sym": "category"})
    assert panewise.aggregate(frame, **BARS).to_pandas()["sym"].dtype == frame["sym"].dtype


def test_a_result_is_pickled_and_shown_as_html():
    frame = pl.read_parquet(TRADES).with_columns(sym=pl.lit("<b>&").cast(pl.Categorical))
    result = panewise.aggregate(frame, **BARS | {"size": "30s"})
    copy = pickle.loads(pickle.dumps(result))
    assert copy.to_arrow() == result.to_arrow() and copy.to_polars().schema == result.to_polars().schema
    html = result._repr_html_()
    assert "<td>&lt;b&gt;&amp;</td>" in html and html.count("<tr>") == 11 and "20 rows" in html


def test_the_engine_matches_columns_by_name(expected):
    trades, frame = pl.read_parquet(TRADES), pd.read_parquet(TRADES)
    for schema in (trades.schema, trades, frame, pq.read_schema(TRADES)):
        engine = panewise.Engine(schema, **BARS)
        parts = [
            frame[frame.index.isin(range(100))],
            frame[100:200].assign(extra=[1, "a"] * 50).iloc[:, ::-1],
            trades[200:400].with_columns(pl.col("qty").cast(pl.Int32), pl.col("ts").dt.cast_time_unit("ns")),
            trades[400:].with_columns(pl.col("sym").cast(pl.Categorical)).to_arrow(),
        ]
        assert rows(*[engine.push(part) for part in parts], engine.flush()) == expected


def test_the_engine_refuses_what_a_cast_would_change():
    trades = pl.read_parquet(TRADES)
    engine = panewise.Engine(trades, **BARS)
    for wrong, message in [
        (trades.with_columns(qty=0.5), "without loss"),
        (trades.with_columns(qty=pl.lit("1")), "without loss"),
        (trades.with_columns(pl.col("ts").dt.replace_time_zone("Asia/Tokyo")), "without loss"),
        (trades.drop("qty"), 'no column "qty"'),
    ]:
        with pytest.raises(panewise.DataError, match=message):
            engine.push(wrong)
    assert engine.stats()["rows"] == 0
