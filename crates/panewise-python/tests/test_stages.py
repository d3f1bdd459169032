"""Later stages, look-ups, duplicates and window functions, against DuckDB."""

import duckdb
import panewise
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

FLIGHTS = pq.read_table(ROOT / "testdata/flights.parquet")[:3000]
TRADES = pq.read_table(ROOT / "testdata/trades.parquet")
SECTORS = pa.table({"sym": ["ACME", "BOLT"], "sector": ["tools", "tools"]})

# DuckDB breaks no ties, so it is told to by the keys.
CALLS = [
    "rank() over (order by n desc)",
    "dense_rank() over (partition by origin order by delay)",
    "percent_rank() over (order by delay desc)",
    "cume_dist() over (partition by origin order by n, delay nulls first)",
    "row_number() over (order by n desc{ties})",
    "ntile(4) over (order by delay{ties})",
    "lag(delay) over (order by n{ties})",
    "lead(n, 2, -1) over (partition by origin order by delay desc{ties})",
    "n / sum(n) over ()",
    "stddev(delay) over (partition by origin)",
    "count(distinct n) over ()",
    "count(*) filter (where delay > 0) over ()",
    "sum(n) over (order by delay)",
    "median(delay) over (order by n{ties} rows between 2 preceding and 1 following)",
    "max(delay) over (order by n{ties} rows between 1 following and unbounded following)",
    "avg(delay) over (order by n groups between 2 preceding and 1 preceding)",
    "first_value(carrier) over (order by n desc{ties})",
    "last_value(carrier) over (order by n desc{ties} rows between current row and 2 following)",
    "rank() over (order by n - avg(n) over (partition by origin))",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_window_function_is_that_of_duckdb(call):
    metrics = {"n": "count(*)", "delay": "max(dep_delay) filter (where dep_delay > -3)", "x": call.format(ties="")}
    got = panewise.aggregate(FLIGHTS, time="departed", key=["origin", "carrier"], size="6h", tz="UTC", metrics=metrics)
    db = duckdb.connect()
    db.register("flights", FLIGHTS)
    db.register("got", got.to_arrow())
    db.sql(f"""create table keys as select floor(epoch(departed) / 21600) as start, origin, carrier,
               count(*) as n, {metrics["delay"]} as delay from flights group by 1, 2, 3""")
    peer = call.format(ties=", origin, carrier")
    if "n - avg(n)" in peer:
        peer, source = (
            "rank() over (order by d)",
            "(select *, n - avg(n) over (partition by start, origin) as d from keys)",
        )
    else:
        source = "keys"
    peer = peer.replace("over (partition by ", "OVER (partition by start, ").replace(
        "over (", "over (partition by start "
    )
    expected = db.sql(f"select ({peer})::text from {source} order by start, origin, carrier").fetchall()
    given = db.sql("select x::text from got order by window_start, origin, carrier").fetchall()

    def values(rows):
        return [cell if cell is None or "carrier)" in call else float(cell) for (cell,) in rows]

    assert len(given) > 300
    assert values(given) == pytest.approx(values(expected))


@pytest.mark.parametrize("rank", ["rank", "row_number"])
def test_a_top_list_is_the_head_of_the_whole_ranking(rank):
    job = {"time": "departed", "key": "dest", "size": "3h"}
    job["metrics"] = {"n": "count(*)", "place": f"{rank}() over (order by n desc)"}
    whole = panewise.aggregate(FLIGHTS, **job).to_polars()
    for having in ["place <= 3", "place < 5 and n > 2", "place = 2", "place <= 3 or n = 1"]:
        top = panewise.aggregate(FLIGHTS, **job, having=having).to_polars()
        assert len(top) and top.equals(whole.filter(pl.sql_expr(having)))


def test_stages_give_what_one_call_after_another_gives(tmp_path):
    bars = {"time": "ts", "key": "sector", "size": "10s", "metrics": "last(price) as close"}
    trend = {"rolling": "3rows", "metrics": "avg(close) as mean"}
    joined = pl.DataFrame(TRADES).join(pl.DataFrame(SECTORS), on="sym", how="left", maintain_order="left")
    expected = panewise.aggregate(panewise.aggregate(joined, **bars), time="window_end", key="sector", **trend)
    pq.write_table(SECTORS, path := tmp_path / "sectors.parquet")
    twice = pa.concat_tables([TRADES, TRADES])
    for table in [SECTORS, pl.DataFrame(SECTORS).lazy(), SECTORS.to_pandas().set_index("sym"), path]:
        got = panewise.aggregate(twice, **bars, dedupe="*", lookup=table, on="sym", then=[trend])
        assert got.to_arrow().to_pydict() == expected.to_arrow().to_pydict()


def test_an_engine_gives_a_later_stage_as_it_goes_or_refuses_it():
    job = {"time": "ts", "key": "sym", "size": "10s", "metrics": "count(*) as n"}
    job["then"] = {"no_key": True, "size": "1m", "metrics": "sum(n) as n"}
    with pytest.raises(panewise.JobError, match=r'stage 2.*clock="stream"'):
        panewise.Engine(TRADES.schema, **job)
    engine = panewise.Engine(TRADES.schema, **job, clock="stream")
    closed, rest = engine.push(TRADES).to_polars(), engine.flush().to_polars()
    assert len(rest) == 1 and closed["n"].sum() + rest["n"].sum() == len(TRADES)


def test_rolling_keeps_a_row_for_each_duplicate_and_takes_a_key_that_is_looked_up():
    rows = pa.concat_tables([TRADES[:1], TRADES[:3]])
    job = {"time": "ts", "key": "sector", "size": "1h", "metrics": "count(*) as n", "lookup": SECTORS, "on": "sym"}
    got = panewise.rolling(rows, **job, dedupe="*").to_polars()
    assert got["n"].to_list()[:3] == [1, None, 2] and got["sector"].to_list()[:3] == ["tools"] * 3
    with pytest.raises(panewise.JobError, match="no later stages"):
        panewise.rolling(rows, **job, then=[{"size": "1h", "metrics": "sum(n)"}])
