import os
import sys
from decimal import Decimal

import duckdb
import panewise
import panewise.spark
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from pyspark import TaskContext
from pyspark.sql import SparkSession

METRICS = ["std(distance) as sd", "last(dep_delay) as delay", "sum(fare) as fares", "med(arr_delay) as middle"]
JOB = {"time": "scheduled", "key": "carrier", "lateness": "20m", "metrics": METRICS}
SHAPES = [
    {"size": "1h", "fill": "ffill"},
    {"size": "3h", "step": "25m"},
    {"gap": "45m"},
    {"rolling": "-2h..-10m"},
    {"rolling": "2h", "answer": "arrival"},
    {"size": "1d", "tz": "Asia/Kathmandu", "fill": "null"},
]


@pytest.fixture(scope="module")
def spark():
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    settings = {"spark.ui.enabled": False, "spark.sql.shuffle.partitions": 3, "spark.sql.adaptive.enabled": False}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.sql.session.timeZone": "America/Havana"}
    settings |= {"spark.sql.execution.arrow.maxRecordsPerBatch": 500}
    with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate() as session:
        yield session


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    rows = pq.read_table(ROOT / "testdata/flights.parquet")[:4000].to_pydict()
    scheduled = pa.array(rows["scheduled"], pa.timestamp("us", "UTC"))
    table = pa.table({
        **{name: rows[name] for name in ("distance", "dep_delay", "arr_delay")},
        "seq": range(4000),
        "scheduled": scheduled,
        "wall": scheduled.cast(pa.timestamp("us")),
        "nanos": [int(time.timestamp()) * 10**9 + 1 for time in rows["scheduled"]],
        "carrier": [None if carrier == "UA" else carrier for carrier in rows["carrier"]],
        "fare": pa.array([Decimal(miles) / 100 for miles in rows["distance"]], pa.decimal128(9, 2)),
    })  # fmt: skip
    pq.write_table(table, path := tmp_path_factory.mktemp("spark") / "flights.parquet")
    return path


def as_set(table):
    columns = [column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column for column in table.columns]
    return sorted(map(repr, zip(*(column.to_pylist() for column in columns))))


@pytest.mark.parametrize(
    "shape",
    [shape | {"clock": clock} for shape in SHAPES for clock in ("key", "stream")]
    + [
        {"time": "wall", "size": "7m", "origin": "first-row", "force_trigger": "30m", "fill": "null", "fill_limit": 3},
        {
            "key": "substr(carrier, 1, 1) as c",
            "size": "1h",
            "fill": "linear",
            "metrics": ["twavg(distance)", "avg(fare)"],
        },
        {"time": "nanos", "time_unit": "ns", "size": "1h", "update": "20m", "clock": "stream", "where": "seq % 7 > 0"},
    ],
)
def test_a_cluster_gives_the_command_lines_rows(spark, flights, command, shape):
    windows, late = command(flights, **JOB | shape)
    df = spark.read.parquet(str(flights)).repartition(4)
    assert as_set(panewise.spark.aggregate(df, "seq", **JOB | shape).toArrow()) == as_set(windows)
    assert as_set(panewise.spark.late_rows(df, "seq", **JOB | shape).toArrow()) == as_set(late)
    assert len(late) or "1d" in shape.values()


def test_a_retried_task_changes_nothing(spark, flights, command, tmp_path):
    marker = tmp_path / "failed"

    def fail_once(batches):
        for batch in batches:
            yield batch
            if TaskContext.get().attemptNumber() == 0:
                marker.touch()
                raise RuntimeError("a task fails")

    job, df = JOB | {"size": "1h", "clock": "stream"}, spark.read.parquet(str(flights))
    for run, expected in zip((panewise.spark.aggregate, panewise.spark.late_rows), command(flights, **job)):
        result = run(df, "seq", **job)
        assert as_set(result.mapInArrow(fail_once, result.schema).toArrow()) == as_set(expected)
    assert marker.exists()


def test_without_an_order_no_row_is_late(spark, flights, command):
    job = {"time": "scheduled", "key": "carrier", "size": "1h", "metrics": ["sum(fare) as fares"]}
    result = panewise.spark.aggregate(spark.read.parquet(str(flights)), **job)
    assert as_set(result.toArrow()) == as_set(command(flights, **job, lateness="unbounded")[0])
    with pytest.raises(panewise.JobError, match="elapsed"):
        panewise.spark.aggregate(spark.read.parquet(str(flights)), **job, elapsed=True)


def test_the_docs_run(spark, run_page):
    run_page("spark.md", spark=spark)


COUNTS = {"time": "t", "size": "1h", "metrics": ["count(*) as n"]}


def test_text_times_are_ordered_as_times(spark):
    times = ["2024-01-01T00:30:00Z", "2024-01-01T09:40:00+09:00", "2024-01-01T05:00:00Z", "2024-01-01T01:10:00Z"]
    for is_large in (True, False):
        spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", is_large)
        df = spark.createDataFrame([(time,) for time in times], "t string")
        result = panewise.spark.aggregate(df, **COUNTS, tz="UTC").selectExpr("n").collect()
        assert [row.n for row in result] == [2, 1, 1]


@pytest.mark.parametrize("values", [("collate('a', 'UTF8_LCASE')", "collate('A', 'UTF8_LCASE')"), ("0.0d", "-0.0d")])
def test_ties_are_broken_where_spark_sees_no_difference(spark, values):
    def first(one, other):
        rows = spark.sql(f"select timestamp '2024-01-01 00:00:00' as t, explode(array({one}, {other})) as v")
        return repr(panewise.spark.aggregate(rows, **COUNTS | {"metrics": "first(v) as v"}).collect()[0].v)

    assert first(*values) == first(*reversed(values))


def test_a_descending_order_and_columns_that_are_not_read(spark):
    columns = "id as seq, timestamp '2024-01-01 00:00:00' as t, interval 1 year as age, 1 as twice, 2 as twice"
    df = spark.sql(f"select {columns} from range(5)")
    job = COUNTS | {"metrics": "first(seq) as first"}
    assert [row.first for row in panewise.spark.aggregate(df, df.seq.desc(), **job).collect()] == [4]
    with pytest.raises(panewise.JobError, match="two columns"):
        panewise.spark.aggregate(df, **job, key="twice")
    with pytest.raises(panewise.JobError, match="hand over the column 'age'"):
        panewise.spark.aggregate(df, **job, key="age")


def test_awkward_partitions_read_back_in_every_reader(spark, cli, tmp_path):
    keys = [
        None,
        "NULL",
        "null",
        "a/b",
        "a=b",
        "50%",
        "%41",
        "a b",
        " a ",
        "a+b",
        "é 漢",
        "a\\b",
        "..",
        "_a",
        ".a",
        "a\nb",
    ]
    keys += ["a:b*?", "[a]{b}", "'\"#", "a,b;c&d", "<a|b>^", "😀"]
    pq.write_table(pa.table({"t": range(len(keys)), "k": keys}), tmp_path / "in.parquet")
    cli("in.parquet --time t --time-unit s --key k --size 1d --metric 'max(t) as n' -o out/ --partition-by k")
    out = tmp_path / "out"
    text = ds.partitioning(pa.schema({"k": pa.string()}), flavor="hive")
    assert pq.read_table(out, partitioning=text).sort_by("n")["k"].to_pylist() == keys
    assert pl.read_parquet(out, hive_partitioning=True).sort("n")["k"].to_list() == keys
    assert [key for (key,) in duckdb.sql(f"select k from '{out}/**/*.parquet' order by n").fetchall()] == keys
    assert [row.k for row in spark.read.parquet(str(out)).orderBy("n").collect()] == keys
    again = panewise.aggregate(out, time="n", time_unit="s", size="1s", metrics={"k": "first(k)"})
    assert again.to_arrow()["k"].to_pylist() == keys


def test_what_a_spark_stream_wrote_is_read_by_its_log(spark, cli, tmp_path):
    (source := tmp_path / "source").mkdir()
    for time in range(12):
        pq.write_table(pa.table({"t": [time], "k": ["a b%"]}), source / f"{time}.parquet")
    rows = spark.readStream.schema("t long, k string").option("maxFilesPerTrigger", 1).parquet(str(source))
    writer = rows.writeStream.partitionBy("k").option("checkpointLocation", str(tmp_path / "state"))
    writer.trigger(availableNow=True).start(str(tmp_path / "sink"), "parquet").awaitTermination()
    part = next((tmp_path / "sink").rglob("*.parquet"))
    part.with_name("failed.parquet").write_bytes(part.read_bytes())
    job = "--time t --time-unit s --key k --size 1d --lateness unbounded --metric 'count(*)'"
    assert cli(f"sink {job}").endswith(",a b%,12\n")


@pytest.mark.parametrize("clock", ["key", "stream"])
def test_stages_that_keep_their_keys_give_the_rows_of_one_machine(spark, flights, clock):
    groups = pa.table({"carrier": ["AA", "DL", "B6"], "alliance": ["one", "sky", "sky"]})
    job = JOB | {
        "key": "alliance",
        "size": "1h",
        "clock": clock,
        "on": "carrier",
        "dedupe": "distance",
        "dedupe_for": "1h",
    }
    job["then"] = [{"rolling": "3rows", "metrics": "avg(sd) as m"}, {"size": "2h", "fill": "null", "metrics": "sum(m)"}]
    expected = panewise.aggregate(flights, **job, lookup=groups).to_arrow()
    df = spark.read.parquet(str(flights)).repartition(4)
    got = panewise.spark.aggregate(df, "seq", **job, lookup=spark.createDataFrame(groups)).toArrow()
    assert as_set(got) == as_set(expected)


@pytest.mark.parametrize(
    "more",
    [{"then": [{"no_key": True, "size": "1d", "metrics": "max(sd)"}]}, {"metrics": "rank() over (order by count(*))"}],
)
def test_what_spans_keys_is_refused_with_the_way_out(spark, flights, more):
    with pytest.raises(panewise.JobError, match="each engine has only some; run"):
        panewise.spark.aggregate(spark.read.parquet(str(flights)), **JOB | {"size": "1h"} | more)
