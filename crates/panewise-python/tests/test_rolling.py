from datetime import datetime, timedelta
from itertools import pairwise

import pandas as pd
import panewise
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT
from polars.testing import assert_frame_equal

TRADES, QUOTES = ROOT / "testdata/trades.parquet", ROOT / "testdata/quotes.parquet"
BY = {"time": "ts", "key": "sym"}


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=1)


@pytest.mark.parametrize("closed", ["right", "left", "both", "none"])
@pytest.mark.parametrize("order", [pl.DataFrame.clone, shuffled])
def test_rows_line_up_with_the_input_and_equal_polars(closed, order):
    trades = order(pl.read_parquet(TRADES))
    metrics = {"mean": "avg(price)", "middle": "med(price)"}
    got = panewise.rolling(trades, **BY, size=timedelta(seconds=30), closed=closed, metrics=metrics)
    window = {"by": "ts", "window_size": "30s", "closed": closed}
    mean, middle = pl.col("price").rolling_mean_by(**window), pl.col("price").rolling_median_by(**window)
    assert_frame_equal(pl.DataFrame(got), trades.select("ts", "sym", mean=mean.over("sym"), middle=middle.over("sym")))


def test_an_as_of_join_equals_polars_from_frames_and_paths():
    trades, quotes = pl.read_parquet(TRADES), pl.read_parquet(QUOTES)
    expected = trades.join_asof(quotes, on="ts", by="sym", check_sortedness=False).select("ts", "sym", "qty", "bid")
    job = BY | {"size": "unbounded", "metrics": ["qty", "last(bid) as bid"]}
    for events, probes in [(quotes, trades), (QUOTES, TRADES), (shuffled(quotes), trades), (quotes, TRADES)]:
        assert_frame_equal(pl.DataFrame(panewise.rolling(events, probes=probes, **job)), expected)
    assert_frame_equal(pl.DataFrame(panewise.rolling(quotes, probes=shuffled(trades), **job)), shuffled(expected))


def test_late_and_skipped_probes_have_null_metrics():
    rows = pl.DataFrame({"t": [5, 1, 6, None, 7], "k": list("aaaab"), "v": [1, 2, -4, 8, 16]})
    job = {"time": "t", "time_unit": "s", "key": "k", "size": ("-9s", "1s"), "metrics": {"total": "sum(v)"}}
    with pytest.warns(panewise.LateRowsWarning):
        got = pl.DataFrame(panewise.rolling(rows, **job, lateness=0, where="v > 0"))
    assert got.select("k", "total").rows() == [("a", 1), ("a", None), ("a", None), ("a", None), ("b", 16)]
    chosen = pl.DataFrame(panewise.rolling(rows.drop_nulls(), **job, at="v < 2"))
    assert chosen["total"].to_list() == [2, 2]


def test_aggregate_and_the_engine_give_the_command_lines_bits(command):
    job = BY | {"rolling": "1m", "closed": "left", "metrics": ["price - avg(price) as surprise", "ema(price, 5) as e"]}
    expected, trades = pl.DataFrame(command(TRADES, **job)[0]), pl.read_parquet(TRADES)
    assert_frame_equal(pl.DataFrame(panewise.aggregate(trades, **job)), expected, check_exact=True)
    engine = panewise.Engine(trades.schema, **job)
    assert_frame_equal(pl.DataFrame(engine.push(trades)), expected.sort("ts"), check_exact=True)


@pytest.mark.parametrize("repeats", [1, 40])
def test_a_frame_sorted_by_key_keeps_its_order(repeats):
    trades = pl.read_parquet(TRADES)
    days = [trades.with_columns(pl.col("ts") + timedelta(days=day)) for day in range(repeats)]
    trades = pl.concat(days).sort("sym", "ts", maintain_order=True)
    got = panewise.rolling(trades, **BY, size="30s", metrics={"mean": "avg(price)"})
    expected = trades.select("ts", "sym", mean=pl.col("price").rolling_mean_by("ts", "30s").over("sym"))
    assert_frame_equal(pl.DataFrame(got), expected)


def test_keys_of_many_rows_and_of_few_keep_their_order():
    lengths = [5000, 3, 700, 2048, 2049, 1, 40_000, 900]
    keys = [key for key, length in enumerate(lengths) for _ in range(length)]
    times = [time for length in lengths for time in range(length)]
    rows = pl.DataFrame({"t": times, "k": keys})
    got = panewise.rolling(rows, time="t", time_unit="s", key="k", size="unbounded", metrics={"n": "count(*)"})
    assert got.to_polars().select("k", "n").rows() == [(key, time + 1) for key, time in zip(keys, times)]


def test_a_result_for_a_pandas_frame_has_its_index():
    rows = pd.DataFrame({"t": [3, 1, 2], "v": [4, 1, 2], "name": list("cab")}, index=[30, 10, 20])
    job = {"time": "t", "time_unit": "s", "size": "unbounded"}
    got = panewise.rolling(rows, **job, metrics=["*", "sum(v) as total"]).to_pandas()
    assert list(got.columns) == ["t", "v", "name", "total"]
    assert rows.assign(total=got["total"])["total"].to_dict() == {30: 7, 10: 1, 20: 3}
    chosen = panewise.rolling(rows, **job, at="v > 1", metrics={"total": "sum(v)"}).to_pandas()
    assert chosen["total"].to_dict() == {30: 1, 20: 1}


def test_the_two_sides_have_their_own_names():
    trades, quotes = pl.read_parquet(TRADES), pl.read_parquet(QUOTES)
    expected = trades.join_asof(quotes.select("ts", "sym", "bid"), on="ts", by="sym", check_sortedness=False)
    quotes = quotes.rename({"ts": "quoted", "sym": "ticker"})
    sides = {"time": "quoted", "key": "ticker", "probe_time": "ts", "probe_key": "sym"}
    for probes in (trades, TRADES):
        got = panewise.rolling(quotes, probes=probes, **sides, size="unbounded", metrics=["*", "last(bid) as bid"])
        assert_frame_equal(pl.DataFrame(got), expected, check_column_order=False)


def test_a_half_life_equals_pandas():
    rows = pl.read_parquet(TRADES).filter(pl.col("sym") == pl.col("sym").first()).unique("ts", maintain_order=True)
    frame = rows.select("ts", "price").to_pandas()
    got = panewise.rolling(frame, time="ts", size="unbounded", metrics={"mean": "ema(price, '5s')"}).to_pandas()
    expected = frame["price"].ewm(halflife="5s", times=frame["ts"]).mean()
    pd.testing.assert_series_equal(got["mean"], expected, check_names=False)


def test_bad_lines_that_would_not_be_saved_are_refused(tmp_path):
    (tmp_path / "in.csv").write_text("t,x\n1,1\n2\n")
    job = {"time": "t", "time_unit": "s", "size": "1m", "metrics": "sum(x)", "on_error": "skip"}
    with pytest.raises(panewise.JobError, match="use aggregate"):
        panewise.rolling(tmp_path / "in.csv", **job, bad_output=tmp_path / "bad.csv")


@pytest.mark.parametrize("seconds", [[1, 2, 3], [3, 1, 2]])
def test_a_result_does_not_change_with_its_pandas_frame(seconds):
    frame = pd.DataFrame({"ts": pd.to_datetime(seconds, unit="s"), "k": [1, 1, 2], "x": [1.0, 2.0, 3.0]})
    result = panewise.rolling(frame, time="ts", key="k", size="1h", metrics="sum(x)")
    before = result.to_dicts()
    frame.loc[0, ["ts", "k"]] = [pd.Timestamp(0), 9]
    assert result.to_dicts() == before


def test_answers_line_up_with_probes_that_come_in_uneven_chunks():
    whole = pl.select(t=pl.int_range(200_000)).with_columns(k=(pl.col("t") % 7).cast(pl.String))
    whole = whole.with_columns(pl.col("t").cast(pl.Datetime("us")))
    cuts = [0, 5, 5, 70_000, 70_001, 200_000]
    batches = [whole[start:end].to_arrow() for start, end in pairwise(cuts)]
    result = panewise.rolling(pa.concat_tables(batches), time="t", key="k", size="unbounded", metrics="count(*) as n")
    assert_frame_equal(result.to_polars(), whole.with_columns(n=pl.int_range(1, pl.len() + 1).over("k")))


@pytest.mark.parametrize("order", [pl.DataFrame.clone, shuffled])
def test_probes_that_at_chooses_have_their_own_times_and_keys(order):
    trades = order(pl.read_parquet(TRADES))
    got = panewise.rolling(trades, **BY, size="unbounded", at="qty % 3 = 0", metrics="qty")
    assert_frame_equal(got.to_polars(), trades.filter(pl.col("qty") % 3 == 0).select("ts", "sym", "qty"))


def test_a_probe_that_is_passed_over_as_bad_keeps_its_row():
    rows = pl.DataFrame({"t": [datetime(2020, 1, 1), datetime(2020, 1, 2), datetime(2200, 1, 1)], "v": [1, 2, 4]})
    with pytest.warns(panewise.DoubtWarning):
        got = panewise.rolling(
            rows, time="t", size="unbounded", metrics="sum(v) as s", max_future="1d", on_error="skip"
        )
    assert_frame_equal(got.to_polars(), rows.select("t", s=pl.Series([1, 3, None])))
