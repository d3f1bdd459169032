"""The Python package against Polars on a frame in memory, and against Spark's own windows on a small cluster.

frames.py polars | spark
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import data
import panewise
import polars as pl
from workloads import WORKLOADS

FOLDER = Path(tempfile.gettempdir(), "panewise-race")


def options(name: str) -> dict[str, list[str]]:
    found, words = {"time": ["ts"], "key": ["sym"]}, WORKLOADS[name].args
    for flag, value in zip(words[::2], words[1::2]):
        found.setdefault(flag[2:].replace("metric", "metrics"), []).append(value)
    return found


def seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def against_polars() -> None:
    frame = pl.read_parquet(data.ensure("ticks", FOLDER, 20_000_000, 1))
    for name, form in (("bars", "group"), ("hop", "panes")):
        query = WORKLOADS[name].polars[form](frame.lazy())
        peer = min(seconds(partial(query.collect, engine=engine), 3) for engine in ("streaming", "in-memory"))
        for settings in ({}, {"sort": False, "lateness": 0}):
            ours = seconds(partial(panewise.aggregate, frame, **options(name), **settings), 3)
            print(f"{name} {settings}: Polars {peer:.3f} s, Panewise {ours:.3f} s: {peer / ours:.2f}x", flush=True)


def against_spark() -> None:
    import panewise.spark
    from py4j.protocol import Py4JJavaError
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql import functions as f

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "4", "spark.driver.host": "127.0.0.1"}
    spark = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    df = spark.read.parquet(str(data.ensure("ticks", FOLDER, 5_000_000, 1)))
    bars = [f.min_by("price", "ts"), f.max("price"), f.min("price"), f.max_by("price", "ts"), f.sum("qty")]
    bars.append(f.sum(df.price * df.qty) / f.sum("qty"))
    hop = [f.count("*"), f.avg("price"), f.stddev("price"), f.min("price"), f.max("price")]
    own = {"bars": (["1 minute"], bars), "hop": (["1 hour", "10 seconds"], hop)}
    limit = float(os.environ.get("LIMIT", "600"))

    def run(result: DataFrame) -> None:
        result.write.format("noop").mode("overwrite").save()

    for name, (window, metrics) in own.items():
        ours = seconds(partial(run, panewise.spark.aggregate(df, **options(name))), 3)
        timer = threading.Timer(limit, spark.sparkContext.cancelAllJobs)
        timer.start()
        try:
            grouped = df.groupBy("sym", f.window("ts", *window)).agg(*metrics)
            peer, verdict = seconds(partial(run, grouped), 3 if name == "bars" else 1), ""
        except Py4JJavaError:
            if timer.is_alive():
                raise
            peer, verdict = limit, "over "
        timer.cancel()
        print(f"{name}: Spark {verdict}{peer:.1f} s, Panewise {ours:.1f} s: {verdict}{peer / ours:.2f}x", flush=True)


if __name__ == "__main__":
    {"polars": against_polars, "spark": against_spark}[sys.argv[1]]()
