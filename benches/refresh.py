#!/usr/bin/env python3
"""What a refresh costs beside a full run, over daily files of which one is corrected.

refresh.py BINARY [--rows 250000]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DAY = 86_400_000
JOB = "run in --time t --key k --size 1h --metric count(*) --metric avg(x) --metric max(x)"


def write_day(folder: Path, day: int, rows: int, rng: np.random.Generator) -> None:
    times = pa.array(day * DAY + np.sort(rng.integers(0, DAY, rows)), pa.timestamp("ms"))
    table = pa.table({"t": times, "k": rng.integers(0, 100, rows), "x": rng.random(rows)})
    pq.write_table(table, folder / f"in/{day}.parquet")


def measure(binary: Path, folder: Path, days: int, rows: int) -> None:
    rng = np.random.default_rng(1)
    (folder / "in").mkdir()
    for day in range(days):
        write_day(folder, day, rows, rng)

    def timed(flags: str, runs: int = 5, before: Callable[[], None] = lambda: None) -> tuple[float, int]:
        seconds = []
        for _ in range(runs):
            before()
            start = time.perf_counter()
            subprocess.run([binary, *f"{JOB} {flags} --stats stats.json".split()], cwd=folder, check=True)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds), json.loads((folder / "stats.json").read_text()).get("files_read", days)

    refresh = "--refresh -o out/"
    figures = {
        "A full run": timed("--lateness unbounded -o full/ --overwrite"),
        "The first refresh": timed(refresh, runs=1),
        "Nothing has changed": timed(refresh),
        "One day is corrected": timed(refresh, before=lambda: write_day(folder, days // 2, rows, rng)),
    }
    print(f"{days} files of {rows} rows")
    for name, (seconds, files) in figures.items():
        print(f"| {name} | {seconds:.3f} s | {seconds / figures['A full run'][0]:.1%} | {files} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rows", type=int, default=250_000, help="in each of 365 files; 3,650 have a tenth")
    arguments = parser.parse_args()
    for days, rows in [(365, arguments.rows), (3650, arguments.rows // 10)]:
        with tempfile.TemporaryDirectory() as folder:
            measure(arguments.binary.resolve(), Path(folder), days, rows)


if __name__ == "__main__":
    main()
