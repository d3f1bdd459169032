"""Pairs of runs that should cost about the same, and how they do compare.

ratios.py BINARY [CHECK ...]     checks: overlap calendars checkpoint threads files csv length rolling held
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import data
import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from race import measure
from workloads import WORKLOADS

ROWS = 20_000_000


def compare(title: str, *variants: list[str], runs: int = 5) -> list[tuple[float, float, dict[str, float]]]:
    """Median seconds, peak MiB and counts of each variant. They take turns, so that drift hits all alike."""
    results: list[list[tuple[float, float, dict[str, float]]]] = [[] for _ in variants]
    for _ in range(runs):
        for words, result in zip(variants, results):
            with tempfile.TemporaryDirectory() as out:
                flags = ["-o", f"{out}/out.parquet", "--stats", f"{out}/stats"]
                wall, peak, _ = measure([sys.argv[1], "run", *(word.replace("@", out) for word in words), *flags], 120)
                result.append((wall, peak, json.loads(Path(out, "stats").read_text())))
    medians = [sorted(result, key=lambda run: run[0])[runs // 2] for result in results]
    shown = [f"{wall:.3f} s, {peak:.0f} MiB ({wall / medians[0][0]:.2f}x)" for wall, peak, _ in medians]
    print(f"{title}: " + "; ".join(shown), flush=True)
    return medians


def job(name: str, *more: str, source: Path | None = None) -> list[str]:
    """A workload's command. `more` is flags with their values, which replace the workload's own."""
    work = WORKLOADS[name]
    path = source or data.ensure(work.data, data.FOLDER, ROWS, 1)
    own = list(work.args)
    for flag in more[::2]:
        if flag in own:
            place = own.index(flag)
            del own[place : place + 2]
    return [str(path), "--time", "ts", "--key", work.key, *own, *more]


def overlap(_: Path) -> None:
    (short, _, few), (long, _, many) = compare("size 1m, 1h", job("hop", "--size", "1m"), job("hop"), runs=3)
    print(f"  for each output row: {long / many['windows'] / (short / few['windows']):.2f}x")


def calendars(scratch: Path) -> None:
    table, path = pq.read_table(job("bars")[0]), scratch / "zoned.parquet"
    pq.write_table(table.set_column(0, "ts", table["ts"].cast(pa.timestamp("us", "UTC"))), path)
    variants = [[], ["--hours", "09:30-16:00", "--tz", "Europe/London"], ["--size", "1d", "--tz", "America/New_York"]]
    compare("plain, --hours, 1d --tz", *(job("bars", *more, source=path) for more in variants))


def checkpoint(_: Path) -> None:
    saving = job("bars", "--checkpoint", "@/state", "--checkpoint-rows", "5000000")
    compare("plain, checkpointed", job("bars"), saving, runs=21)


def threads(_: Path) -> None:
    for name in ("bars", "hop", "many-keys"):
        compare(f"{name} on 2 threads, 1", job(name, "--threads", "2"), job(name, "--threads", "1"), runs=7)


def files(scratch: Path) -> None:
    table, size = pq.read_table(job("bars")[0]), ROWS // 2000
    for index in range(2000):
        pq.write_table(table.slice(index * size, size), scratch / f"part-{index}.parquet")
    compare("1 file, 2,000", job("bars"), job("bars", source=scratch), runs=3)


def csv(scratch: Path) -> None:
    table, paths = data.ticks(5_000_000, 1), [scratch / "all.csv", scratch / "fifth.csv"]
    for rows, path in zip((table, table[:1_000_000]), paths):
        pyarrow.csv.write_csv(rows, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    compare("CSV of 5 million rows, 1 million", *(job("bars", source=path) for path in paths), runs=3)
    seconds = []
    for _ in range(3):
        db, start = duckdb.connect(config={"preserve_insertion_order": False}), time.perf_counter()
        query = WORKLOADS["bars"].sql["duckdb/group"].replace("from t ", f"from '{paths[0]}' ")
        db.execute(f"copy ({query}) to '{scratch}/duck.parquet' (compression snappy)")
        seconds.append(time.perf_counter() - start)
    print(f"  DuckDB on 5 million: {statistics.median(seconds):.3f} s")


def ten_days(name: str, folder: Path) -> None:
    """Write a data set's trading day, again and again."""
    folder.mkdir(exist_ok=True)
    table = pq.read_table(data.ensure(name, data.FOLDER, ROWS, 1))
    for day in range(10):
        later = pc.add(table["ts"], pa.scalar(day * 86_400_000_000, pa.duration("us")))
        pq.write_table(table.set_column(0, "ts", later), folder / f"{day}.parquet")


def length(scratch: Path) -> None:
    ten_days("ticks", scratch)
    globs = ["0.parquet", "[0-4].parquet", "*.parquet"]
    compare("20, 100, 200 million rows", *(job("bars", source=scratch / glob) for glob in globs), runs=3)


def rolling(scratch: Path) -> None:
    for name in ("rolling", "rolling-median"):
        compare(f"{name} over 3.6 s, 1 h", job(name, "--rolling", "3600ms"), job(name))
    for name in ("trades", "quotes"):
        ten_days(name, scratch / name)

    def over(name: str, glob: str) -> list[str]:
        work = WORKLOADS[name]
        probes = ["--probes", str(scratch / work.probes / glob)] if work.probes else []
        return job(name, *probes, source=scratch / work.data / glob)

    for name in ("rolling", "as-of", "window-join"):
        compare(f"{name} of 5, 50 million trades", over(name, "0.parquet"), over(name, "*"), runs=3)


def held(_: Path) -> None:
    bars = job("bars")
    plain = [*bars[: bars.index("--metric")], "--metric", "avg(price)", "--metric", "sum(qty)"]
    holding = [word.replace("avg(", "twavg(").replace("sum(", "increase(") for word in plain]
    compare("avg and sum, twavg and increase", plain, holding, runs=11)


if __name__ == "__main__":
    for check in (overlap, calendars, checkpoint, threads, files, csv, length, rolling, held):
        if check.__name__ in sys.argv[2:] or not sys.argv[2:]:
            check(folder := Path(tempfile.mkdtemp()))
            shutil.rmtree(folder)
