#!/usr/bin/env python3
"""Run Nexmark's queries as the job files in jobs/, check each answer against DuckDB's, and time them.

    run.py BINARY [--events 5000000] [--flink PYTHON] [QUERY ...]

PYTHON is an interpreter that has apache-flink. Flink is timed in streaming and in batch mode, on the same CSV.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from queries import QUERIES, TABLES

HERE = Path(__file__).parent
CORES = os.cpu_count() or 1
FLINK_SECONDS = 180


def write_events(count: int, folder: Path) -> None:
    """Each table as Parquet, as CSV, and for Flink as the same CSV without its header."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = ["cargo", "run", "--quiet", "--release", "--locked", "--manifest-path", HERE / "events/Cargo.toml"]
    subprocess.run([*generator, str(count), folder], check=True)
    for table, columns in TABLES.items():
        kinds = dict(column.split() for column in columns.split(", "))
        raw = {name: "string" if kind == "string" else "bigint" for name, kind in kinds.items()}
        values = (f"epoch_ms({name}) as {name}" if "timestamp" in kind else name for name, kind in kinds.items())
        rows = f"select {', '.join(values)} from read_csv('{folder / table}.raw', header = false, columns = {raw})"
        if table == "codes":
            rows = "select range as code, 'code ' || range as label from range(10000)"
        text = "format csv, timestampformat '%Y-%m-%d %H:%M:%S.%g'"
        for ending, options in {"csv": text, "rows": f"{text}, header false", "parquet": "format parquet"}.items():
            duckdb.sql(f"copy ({rows}) to '{folder / table}.{ending}' ({options})")
        (folder / f"{table}.raw").unlink(missing_ok=True)


def run_job(binary: str, number: int, folder: Path, ending: str, *output: str) -> float:
    command = [binary, "run", "--job", str(HERE / f"jobs/q{number}.toml"), *output]
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | {"NEXMARK": str(folder), "FORMAT": ending})
    return time.perf_counter() - start


def check(number: int, folder: Path, answer: Path) -> int:
    """How many rows the job has given, which must be those of DuckDB."""
    db, query = duckdb.connect(), QUERIES[number]
    db.execute("set enable_progress_bar = false")
    for table in TABLES:
        db.execute(f"create view {table} as from '{folder / table}.parquet'")
    expected = db.sql(f"with answer as ({query.duckdb}) {query.compared}")
    given = db.sql(f"with answer as (from '{answer}') {query.compared}")
    cells = []
    for name, kind in zip(expected.columns, map(str, expected.types)):
        is_rounded = kind == "DOUBLE" or kind.startswith("DECIMAL")
        cells.append(f"round({name}::double, 3)" if is_rounded else f"{name}::{kind}")
    total = f"count(*), sum(hash({', '.join(cells)}))"
    [(rows, own)], [peers] = given.aggregate(total).fetchall(), expected.aggregate(total).fetchall()
    if (rows, own) != peers or rows == 0:
        sys.exit(f"q{number} has {rows} rows, and they are not the {peers[0]} of DuckDB")
    return int(rows)


def flink_seconds(python: str, folder: Path, mode: str, number: int) -> float | None:
    """None if Flink cannot run the query in this mode, or takes too long."""
    command = ["timeout", str(FLINK_SECONDS), python, str(HERE / "flink.py"), str(folder), mode, str(number)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"Flink, q{number}, {mode}: {done.stderr.strip()[-200:] or 'too long'}", file=sys.stderr)
    return None if done.returncode else float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("queries", nargs="*", type=int, default=list(QUERIES))
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3, help="a time is the median of these; 0 only checks")
    parser.add_argument("--flink")
    arguments = parser.parse_intermixed_args()
    folder = Path(tempfile.gettempdir()) / f"panewise-nexmark-{arguments.events}"
    if not (folder / "codes.parquet").exists():
        write_events(arguments.events, folder)

    def rate(seconds: float | None) -> str:
        return "" if seconds is None else f"{arguments.events / seconds / CORES / 1000:,.0f}"

    print("Thousands of events a second for each core")
    print("| Query | Rows | Parquet | CSV | Flink, streaming | Flink, batch | Ratio on CSV |")
    for number in arguments.queries:
        answer = folder / "answer.parquet"
        for ending in ("csv", "parquet"):
            run_job(arguments.binary, number, folder, ending, "--output", str(answer))
            rows = check(number, folder, answer)
        cells = [f"q{number}", f"{rows:,}"]
        if arguments.runs:
            discard = ("--output", os.devnull, "--format", "arrows")
            parquet, csv = (
                statistics.median(
                    run_job(arguments.binary, number, folder, end, *discard) for _ in range(arguments.runs)
                )
                for end in ("parquet", "csv")
            )
            cells += [rate(parquet), rate(csv)]
            if arguments.flink:
                peers = [flink_seconds(arguments.flink, folder, mode, number) for mode in ("streaming", "batch")]
                fastest = min(filter(None, peers), default=None)
                cells += [*map(rate, peers), f"{fastest / csv:.1f}x" if fastest else ""]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
