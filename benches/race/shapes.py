"""Shapes that could hide a slow path, each against DuckDB and Polars, with the results compared.

shapes.py BINARY [SHAPE ...] [--earlier BINARY]
"""

import argparse
import random
import statistics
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
# Its midnight falls within the hours that the ticks have.
ZONE = "Australia/Sydney"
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
EXACT: list[Metric] = [*IN_ORDER[:-1], ("sum(price)", "sum(price)", price.sum())]
venue = pl.col("venue")
AT_ONE_VENUE: list[Metric] = [(text := "count(*) filter (where venue = 'X1')", text, (venue == "X1").sum().cast(int))]
OF_VENUES: list[Metric] = [
    ("max(venue)", "max(venue)", venue.max()),
    ("nunique(venue)", "count(distinct venue)", venue.n_unique().cast(int)),
]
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
    # The length of a window, for Panewise and Polars, and DuckDB's way to number the windows.
    size: str = "1m"
    window_sql: str = "epoch_us(ts) // 60000000"


def chance(share: float) -> pl.Series:
    return pl.Series(np.random.default_rng(1).random(ROWS) < share)


def with_venue(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(venue=pl.format("X{}", qty % 7))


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
    "20-metrics": Shape(metrics=FORTY[:20]),
    "40-metrics": Shape(metrics=FORTY),
    "decimals": Shape(lambda frame: frame.with_columns(price.cast(pl.Decimal(12, 2))), metrics=EXACT),
    "wide-decimals": Shape(lambda frame: frame.with_columns(price.cast(pl.Decimal(38, 8))), metrics=EXACT),
    "text-filter": Shape(with_venue, metrics=AT_ONE_VENUE),
    "text-values": Shape(with_venue, metrics=OF_VENUES),
    "zone": Shape(
        lambda frame: frame.with_columns(ts.dt.replace_time_zone("UTC")),
        flags=("--tz", ZONE),
        size="1d",
        window_sql=f"date_trunc('day', ts at time zone '{ZONE}')",
    ),
    "one-group": Shape(group_rows=ROWS),
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(shape: Shape, ticks: pl.DataFrame, binaries: dict[str, str], folder: Path) -> dict[str, float]:
    """The time of each peer, and of each of `binaries`."""
    source, theirs = folder / "in.parquet", folder / "theirs.parquet"
    pq.write_table(shape.change(ticks).to_arrow(), source, row_group_size=shape.group_rows, store_schema=False)
    job = ["run", str(source), "--time", "ts", "--size", shape.size, *shape.flags]
    job += [word for key in shape.keys for word in ("--key", key)]
    job += [word for i, metric in enumerate(shape.metrics) for word in ("--metric", f"{metric[0]} as m{i}")]
    columns = ", ".join([*shape.keys, shape.window_sql, *(metric[1] for metric in shape.metrics)])
    sql = f"copy (select {columns} from '{source}' group by all) to '{folder}/duckdb.parquet' (compression snappy)"
    local = ts.dt.convert_time_zone(ZONE) if ZONE in shape.flags else ts
    groups = pl.scan_parquet(source).group_by(*shape.keys, window_start=local.dt.truncate(shape.size))
    query = groups.agg(metric[2].alias(f"m{i}") for i, metric in enumerate(shape.metrics))
    contenders: dict[str, Callable[[], object]] = {
        "duckdb": partial(duckdb.connect(config={"preserve_insertion_order": False}).execute, sql),
        "polars": partial(query.sink_parquet, theirs, compression="snappy", engine="streaming"),
    }
    for who, binary in binaries.items():
        contenders[who] = partial(measure, [binary, *job, "-o", str(folder / f"{who}.parquet")], 60)
    # They take turns in a new order each time, because whichever follows a peer is slowed by its cleaning up.
    times: dict[str, list[float]] = {who: [] for who in contenders}
    for turn in range(5):
        for who in random.Random(turn).sample(list(contenders), len(contenders)):
            times[who].append(seconds(contenders[who]))
    want = pl.read_parquet(theirs).sort(*shape.keys, "window_start")
    for who in binaries:
        got = pl.read_parquet(folder / f"{who}.parquet").select(want.columns).sort(*shape.keys, "window_start")
        assert_frame_equal(got, want, rel_tol=1e-9)
    return {who: statistics.median(own) for who, own in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--earlier", help="another build to compare with")
    options = parser.parse_args()
    binaries = {"panewise": options.binary} | ({"earlier": options.earlier} if options.earlier else {})
    ticks = pl.read_parquet(data.ensure("ticks", data.FOLDER, ROWS, 1))
    for name in options.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            times = race(SHAPES[name], ticks, binaries, Path(scratch))
        ratios = f"{min(times['duckdb'], times['polars']) / times['panewise']:.2f}x the faster peer"
        if options.earlier:
            ratios += f", {times['earlier'] / times['panewise']:.2f}x the earlier build"
        print(f"{name:13}", *(f"{who} {time:.3f} s," for who, time in times.items()), ratios, flush=True)


if __name__ == "__main__":
    main()
