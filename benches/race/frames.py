"""The Python package against Polars on a frame in memory, and against Spark's own windows on a small cluster.

frames.py polars | spark [WORKLOAD ...]
"""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import data
import numpy as np
import panewise
import polars as pl
from workloads import WORKLOADS


def options(name: str) -> dict[str, Any]:
    """A workload's window and metrics as keywords. Its clock and lateness are left to the defaults."""
    work = WORKLOADS[name]
    words = [part for word in work.args for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flags = list(pairwise(words))
    window = {flag[2:]: value for flag, value in flags if flag in ("--size", "--step", "--rolling")}
    return {"time": "ts", "key": work.key, "metrics": [value for flag, value in flags if flag == "--metric"], **window}


def seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def totals(result: pl.DataFrame, metrics: list[str]) -> list[float]:
    """The number of rows, and the sum of each metric."""
    columns = [metric.split(" as ")[1] for metric in metrics]
    return [result.height, *result.select(pl.col(columns).cast(pl.Float64).fill_nan(None).sum()).row(0)]


def job_for_polars(name: str) -> tuple[str, dict[str, Any], dict[str, Callable[..., pl.LazyFrame]]]:
    """The data, our keywords, and the ways that Polars has."""
    if name == "ema":
        mean = pl.col("price").ewm_mean(span=20, adjust=False).over("sym").alias("mean")
        keywords = {"time": "ts", "key": "sym", "rolling": "unbounded", "metrics": ["ema(price, 20) as mean"]}
        return "trades", keywords, {"over": lambda t: t.select("sym", "ts", mean)}
    # These formulations aggregate each window's rows anew, so their cost grows with the overlap.
    skipped = {"hop": ("dynamic", "sorted"), "rolling": ("groups",)}.get(name, ())
    work = WORKLOADS[name]
    return work.data, options(name), {form: query for form, query in work.polars.items() if form not in skipped}


def against_polars(names: list[str]) -> None:
    for name in names or ("bars", "hop", "many-keys", "rolling", "rolling/by-key", "ema"):
        workload, _, order = name.partition("/")
        rows, keywords, queries = job_for_polars(workload)
        frame = pl.read_parquet(data.ensure(rows, data.FOLDER, 20_000_000, 1))
        if order:
            frame = frame.sort(keywords["key"], "ts")
        if size := keywords.pop("rolling", None):
            ours = partial(panewise.rolling, frame, size=size, **keywords)
        else:
            ours = partial(panewise.aggregate, frame, **keywords)
        ways = {
            f"{form}, {engine}": partial(query(frame.lazy()).collect, engine=engine)
            for form, query in queries.items()
            for engine in ("streaming", "in-memory")
        }
        fastest = min(ways, key=lambda way: seconds(ways[way], 2))
        results = ours().to_polars(), ways[fastest]()
        np.testing.assert_allclose(*(totals(result, keywords["metrics"]) for result in results), rtol=1e-6)
        del results
        # They take turns, so that drift hits both alike.
        turns = [(seconds(ways[fastest], 1), seconds(ours, 1)) for _ in range(7)]
        peer, own = map(statistics.median, zip(*turns))
        print(f"{name}: Polars ({fastest}) {peer:.3f} s, Panewise {own:.3f} s: {peer / own:.2f}x", flush=True)


def against_spark(names: list[str]) -> None:
    import panewise.spark
    from py4j.protocol import Py4JJavaError
    from pyspark.sql import DataFrame, SparkSession, Window
    from pyspark.sql import functions as f

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "4", "spark.driver.host": "127.0.0.1"}
    spark = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    df = spark.read.parquet(str(data.ensure("ticks", data.FOLDER, 5_000_000, 1)))
    bars = [f.min_by("price", "ts"), f.max("price"), f.min("price"), f.max_by("price", "ts"), f.sum("qty")]
    bars.append(f.sum(df.price * df.qty) / f.sum("qty"))
    hop = [f.count("*"), f.avg("price"), f.stddev("price"), f.min("price"), f.max("price")]
    hour = Window.partitionBy("sym").orderBy(f.unix_micros(df.ts.cast("timestamp"))).rangeBetween(-3_599_999_999, 0)
    own = {
        "bars": df.groupBy("sym", f.window("ts", "1 minute")).agg(*bars),
        "hop": df.groupBy("sym", f.window("ts", "1 hour", "10 seconds")).agg(*hop),
        "rolling": df.select("ts", "sym", *(metric("price").over(hour) for metric in (f.avg, f.stddev, f.max))),
    }
    limit = float(os.environ.get("LIMIT", "600"))

    def run(result: DataFrame) -> None:
        result.write.format("noop").mode("overwrite").save()

    for name in names or own:
        ours = seconds(partial(run, panewise.spark.aggregate(df, **options(name))), 3)
        timer = threading.Timer(limit, spark.sparkContext.cancelAllJobs)
        timer.start()
        try:
            peer, verdict = seconds(partial(run, own[name]), 3 if name == "bars" else 1), ""
        except Py4JJavaError:
            if timer.is_alive():
                raise
            peer, verdict = limit, "over "
        timer.cancel()
        print(f"{name}: Spark {verdict}{peer:.1f} s, Panewise {ours:.1f} s: {verdict}{peer / ours:.2f}x", flush=True)


if __name__ == "__main__":
    {"polars": against_polars, "spark": against_spark}[sys.argv[1]](sys.argv[2:])
