import itertools
import signal
import threading
from datetime import datetime, timedelta

import duckdb
import panewise
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

TRADES = ROOT / "testdata/trades.parquet"
METRICS = ["first(price) as open", "std(price) as sd", "sum(qty) / count(*) as mean"]
BARS = {"time": "ts", "key": "sym", "size": "1m", "metrics": METRICS}


@pytest.mark.parametrize("shape", [{}, {"size": "3m", "step": "20s", "fill": "ffill"}, {"size": None, "gap": "5s"}])
def test_every_library_gives_the_command_lines_bits(command, shape):
    job = {name: value for name, value in (BARS | shape).items() if value}
    expected, table = command(TRADES, **job)[0].to_pylist(), pq.read_table(TRADES)
    frame = pl.read_parquet(TRADES)
    categorical = frame.with_columns(pl.col("sym").cast(pl.Categorical))
    for data in (TRADES, [str(TRADES)], table, frame, categorical, duckdb.read_parquet(str(TRADES)), table.to_pandas()):
        assert pa.table(panewise.aggregate(data, **job)).to_pylist() == expected


@pytest.mark.parametrize(
    "write",
    [
        lambda table, path: pq.write_table(table, path, write_page_checksum=True, dictionary_pagesize_limit=4096),
        lambda table, path: pq.write_table(table, path, data_page_version="2.0", data_page_size=4096),
        lambda table, path: pl.from_arrow(table).write_parquet(path, compression="snappy"),
        lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
    ],
)
def test_parquet_of_other_writers_is_read_as_they_wrote_it(tmp_path, write):
    rows = range(20_000)
    columns = {
        "ts": pa.array([1_700_000_000_000_000 + row * row for row in rows], pa.timestamp("us")),
        "k": [f"k{row % 11}" if row % 7 else None for row in rows],
        "x": [row % 999 / 7 if row % 3 else None for row in rows],
        "n": pa.array([row // 50 for row in rows], pa.int32()),
    }
    write(table := pa.table(columns), path := tmp_path / "in.parquet")
    job = {"time": "ts", "key": "k", "size": "1s", "metrics": ["sum(x)", "last(x)", "sum(n)", "max(ts)"]}
    read, given = (pa.table(panewise.aggregate(data, **job)).to_pylist() for data in (path, table))
    assert read == given


def test_the_result_prints_and_converts():
    bars = panewise.aggregate(TRADES, time="ts", size=timedelta(seconds=30), metrics={"a b": "count(*)"})
    assert "20 rows" in repr(bars) and "a b" in repr(bars)
    assert pl.DataFrame(bars)["a b"].sum() == duckdb.sql('select sum("a b") from bars').fetchall()[0][0] == 600
    assert len(panewise.aggregate(TRADES, **BARS, from_=datetime(2030, 1, 1))) == 0
    assert sum(map(len, panewise.stream(TRADES, **BARS, lateness=0))) == len(panewise.aggregate(TRADES, **BARS))


def test_errors_and_warnings():
    with pytest.raises(panewise.JobError, match="price"):
        panewise.aggregate(TRADES, **BARS | {"metrics": "avg(prize)"})
    with pytest.raises(panewise.DataError, match="nowhere"):
        panewise.aggregate("nowhere.parquet", **BARS)
    with pytest.raises(TypeError, match="dict is no table"):
        panewise.aggregate({"ts": [1]}, **BARS)
    with pytest.warns(panewise.LateRowsWarning, match="were late"):
        panewise.aggregate(pl.read_parquet(TRADES).reverse(), **BARS, lateness="1s")


def test_a_python_function_is_a_full_aggregate():
    job = BARS | {"metrics": ["tail(qty) as a", "last(qty) as b"]}
    tail = panewise.Aggregate(lambda qty: qty[-1], pa.int64())
    result = pa.table(panewise.aggregate(TRADES, **job, functions={"tail": tail}))
    assert result["a"] == result["b"]
    with pytest.raises(panewise.DataError, match=r'metric "a".*ZeroDivisionError'):
        panewise.aggregate(TRADES, **job, functions={"tail": lambda qty: 1 / 0})


def test_ctrl_c_interrupts_an_endless_input():
    batch = pq.read_table(TRADES).to_batches()[0]

    def endless():
        for count in itertools.count():
            if count == 3:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            yield batch

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        panewise.aggregate(pa.RecordBatchReader.from_batches(batch.schema, endless()), **BARS)
    signal.signal(signal.SIGINT, previous)


def test_the_engine_resumes_from_a_snapshot():
    table = pq.read_table(TRADES)
    engine = panewise.Engine(table.schema, **BARS)
    parts = [engine.push(table[:300])]
    engine = panewise.Engine(table.schema, threads=3, **BARS).restore(engine.snapshot())
    parts += [engine.push(table[300:]), engine.advance_watermark(datetime(2024, 3, 4, 9, 40))]
    with pytest.raises(panewise.DataError, match="lateness="):
        engine.push(table[:2])
    assert (len(engine.late), engine.stats()["rows"], len(engine.flush())) == (2, 602, 0)
    live = pa.concat_tables(map(pa.table, parts)).sort_by([("window_end", "ascending"), ("sym", "ascending")])
    assert live == pa.table(panewise.aggregate(table, **BARS))
    with pytest.raises(panewise.SnapshotError):
        engine.restore(b"junk")


def test_late_rows_are_dropped_only_under_a_stated_lateness():
    table = pq.read_table(TRADES)
    stated, unstated = panewise.Engine(table.schema, lateness=0, **BARS), panewise.Engine(table.schema, **BARS)
    assert pa.table(stated.push(table[:300])) == pa.table(unstated.push(table[:300]))
    with pytest.warns(panewise.LateRowsWarning):
        stated.push(table[:2])
    with pytest.raises(panewise.DataError, match="is late"):
        unstated.push(table[:2])
    assert pa.table(stated.push(table[300:])) == pa.table(unstated.push(table[300:]))


def test_the_dolphindb_engine():
    table, seen = pq.read_table(TRADES), []
    output = pa.schema({"at": pa.timestamp("us"), "volume": pa.int64()})
    minute = 60_000_000
    engine = panewise.TimeSeriesEngine.create(
        "bars", table.schema, (output, seen.append), minute, minute, "sum(qty)", time_col="ts"
    ).submit()
    engine.append(table)
    expected = pa.table(panewise.aggregate(table, time="ts", size="1m", metrics="sum(qty) as v"))["v"][:-1]
    assert pa.table(seen[0])["volume"] == expected and engine.stat["num_rows"] == 600


def test_the_guide_runs_and_draws_its_plots(tmp_path, monkeypatch, run_page):
    (tmp_path / "testdata").symlink_to(ROOT / "testdata")
    monkeypatch.chdir(tmp_path)
    run_page("python.md")
    assert {file.name for file in tmp_path.glob("*.png")} == {file.name for file in (ROOT / "docs/plots").iterdir()}


def test_a_stated_dialect_is_read_and_a_skipped_line_is_warned_of(tmp_path):
    path = tmp_path / "log.txt"
    path.write_text("# logger\n1  1.5\n2  NaN\n3\n4  2.5  oops\n")
    dialect = {"comment": "#", "delimiter": "spaces", "columns": ["t", "v"], "pad_rows": True, "on_error": "skip"}
    job = {"time": "t", "time_unit": "s", "size": "1h", "metrics": {"rows": "count(*)", "values": "count(v)"}}
    with pytest.warns(panewise.DoubtWarning) as caught:
        result = pl.DataFrame(panewise.aggregate(path, **job, **dialect, bad_output=tmp_path / "bad.csv"))
    assert result.select("rows", "values").rows() == [(3, 1)]
    assert ["line 5" in str(each.message) for each in caught] == [True]
    assert pl.read_csv(tmp_path / "bad.csv")["line"].to_list() == [5]
