"""Shapes that could hide a slow path, each against DuckDB and Polars, with the results compared.

shapes.py BINARY [SHAPE ...]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import data
import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
from polars.testing import assert_frame_equal
from race import measure

ROWS = 20_000_000
price, qty, ts = pl.col("price"), pl.col("qty"), pl.col("ts")
# Panewise's, DuckDB's and Polars' way to write each.
Metric = tuple[str, str, pl.Expr]
OTHERS: list[Metric] = [
    ("max(price)", "max(price)", price.max()),
    ("min(price)", "min(price)", price.min()),
    ("sum(qty)", "sum(qty)::bigint", qty.sum()),
    ("avg(price)", "avg(price)", price.mean()),
]
IN_ORDER: list[Metric] = [("last(price)", "arg_max_null(price, ts)", price.last()), *OTHERS]
FORTY: list[Metric] = [
    (text := f"{name}(price + {n} * qty)", text, getattr(price + n * qty, method)())
    for n in range(10)
    for name, method in (("sum", "sum"), ("avg", "mean"), ("min", "min"), ("max", "max"))
]


@dataclass
class Shape:
    change: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame
    keys: tuple[str, ...] = ("sym",)
    metrics: list[Metric] = field(default_factory=lambda: IN_ORDER)
    flags: tuple[str, ...] = ()
    group_rows: int = 1 << 20


def chance(share: float) -> pl.Series:
    return pl.Series(np.random.default_rng(1).random(ROWS) < share)


SHAPES = {
    "no-key": Shape(keys=()),
    "hot-key": Shape(lambda frame: frame.with_columns(sym=pl.when(chance(0.9)).then(pl.lit("HOT")).otherwise("sym"))),
    "by-key": Shape(lambda frame: frame.sort("sym", maintain_order=True)),
    "two-keys": Shape(lambda frame: frame.with_columns(side=qty % 2), keys=("sym", "side")),
    "nulls": Shape(lambda frame: frame.with_columns(pl.when(chance(0.7)).then(price))),
    "shuffled": Shape(
        lambda frame: frame.sample(fraction=1, shuffle=True, seed=1),
        metrics=OTHERS,
        flags=("--lateness", "unbounded"),
    ),
    "40-metrics": Shape(metrics=FORTY),
    "one-group": Shape(group_rows=ROWS),
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(name: str, shape: Shape, ticks: pl.DataFrame, folder: Path) -> None:
    source, ours, theirs = (folder / f"{file}.parquet" for file in ("in", "ours", "theirs"))
    pq.write_table(shape.change(ticks).to_arrow(), source, row_group_size=shape.group_rows, store_schema=False)
    flags = [word for key in shape.keys for word in ("--key", key)]
    flags += [word for i, metric in enumerate(shape.metrics) for word in ("--metric", f"{metric[0]} as m{i}")]
    command = [sys.argv[1], "run", str(source), "--time", "ts", "--size", "1m", *flags, *shape.flags, "-o", str(ours)]
    columns = ", ".join([*shape.keys, "epoch_us(ts) // 60000000", *(metric[1] for metric in shape.metrics)])
    sql = f"copy (select {columns} from '{source}' group by all) to '{theirs}' (compression snappy)"
    groups = pl.scan_parquet(source).group_by(*shape.keys, window_start=ts.dt.truncate("1m"))
    query = groups.agg(metric[2].alias(f"m{i}") for i, metric in enumerate(shape.metrics))
    contenders: dict[str, Callable[[], object]] = {
        "duckdb": partial(duckdb.connect(config={"preserve_insertion_order": False}).execute, sql),
        "polars": partial(query.sink_parquet, theirs, compression="snappy", engine="streaming"),
        "panewise": partial(measure, command, 60),
    }
    times = {who: statistics.median(seconds(work) for _ in range(3)) for who, work in contenders.items()}
    want = pl.read_parquet(theirs).sort(*shape.keys, "window_start")
    assert_frame_equal(pl.read_parquet(ours).select(want.columns).sort(*shape.keys, "window_start"), want, rel_tol=1e-9)
    ratio = min(times["duckdb"], times["polars"]) / times["panewise"]
    print(f"{name:11}", *(f"{who} {time:.3f} s," for who, time in times.items()), f"{ratio:.2f}x", flush=True)


if __name__ == "__main__":
    ticks = pl.read_parquet(data.ensure("ticks", data.FOLDER, ROWS, 1))
    for chosen in sys.argv[2:] or SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            race(chosen, SHAPES[chosen], ticks, Path(scratch))
