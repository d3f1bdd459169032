"""A live run: how soon a closed window comes out, and whether a long one stays flat and loses nothing.

live.py BINARY [latency] [soak] [ROWS]
"""

import json
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset

BLOCK = 10_000
YEAR_2099 = 4_070_908_800_000


def start(options: str, folder: str | None = None) -> subprocess.Popen[bytes]:
    words = [sys.argv[1], "run", "-", "--time", "t", "--time-unit", "ms", "--key", "k", *shlex.split(options)]
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder)


def latency() -> None:
    """From writing the row that closes a window to reading that window, after pauses of any length."""
    for options in ("--size 1s", "--gap 500ms --clock stream", "--rolling 1m"):
        process, waits = start(f"{options} --metric 'avg(x)'"), []
        assert process.stdin and process.stdout
        process.stdin.write(b"t,k,x\n0,a,1.5\n")
        for second in range(1, 1002):
            time.sleep(random.choice([0, 0.001, 0.03]))
            sent = time.perf_counter()
            process.stdin.write(b"%d,a,1.5\n" % (1000 * second))
            process.stdin.flush()
            while process.stdout.readline()[:1].isalpha():
                pass
            waits.append(1000 * (time.perf_counter() - sent))
        process.communicate()
        first, rest = waits[0], sorted(waits[1:])
        print(f"{options}: median {rest[500]:.2f} ms, 99th {rest[990]:.2f}, worst {rest[-1]:.2f}; first {first:.0f} ms")


def block(number: int) -> bytes:
    """Each key has four rows and never returns. One row is from 2099, and one line is no row."""
    rows = np.arange(number * BLOCK, (number + 1) * BLOCK - 1)
    times = np.where(rows % BLOCK == 5000, YEAR_2099, rows)
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table({"t": times, "k": rows // 4}), text, pyarrow.csv.WriteOptions(include_header=False))
    return text.getvalue().to_pybytes() + b"a bad line\n"


def soak(lines: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = "--size 1m --clock stream --lateness 1s --metric 'count(*) as n' --on-error skip --max-future 1h"
        options += " --checkpoint state --checkpoint-every 1s -o out/ --bad-output bad/ --stats stats.json"
        process, blocks, resident = start(options, folder), lines // BLOCK, []
        assert process.stdin
        process.stdin.write(b"t,k\n")
        for number in range(blocks):
            process.stdin.write(block(number))
            status = Path(f"/proc/{process.pid}/status").read_text()
            resident.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) >> 10)
        process.communicate()
        stats = json.loads(Path(folder, "stats.json").read_text())
        counted = pc.sum(pyarrow.dataset.dataset(f"{folder}/out").to_table()["n"]).as_py()
        saved = pyarrow.dataset.dataset(f"{folder}/bad", format="csv").count_rows()
        whole = r"(out|bad)/part-[-\w]+\.(parquet|csv)|state/(lock|checkpoint-\d+)|stats\.json|out|bad|state"
        names = [str(path.relative_to(folder)) for path in Path(folder).rglob("*")]
        leftovers = [name for name in names if not re.fullmatch(whole, name)]
    if process.returncode or leftovers or not (counted + saved == stats["rows"] == lines and saved == 2 * blocks):
        sys.exit(f"lines are lost or files are left: {counted} + {saved}, {stats}, {leftovers}")
    peaks = [max(resident[fifth * blocks // 5 : (fifth + 1) * blocks // 5]) for fifth in range(5)]
    print(f"{counted} rows in windows and {saved} bad, in {stats['seconds']:.0f} s; peak MiB in each fifth: {peaks}")


if __name__ == "__main__":
    wanted = {"latency", "soak"} & {*sys.argv} or {"latency", "soak"}
    if "latency" in wanted:
        latency()
    if "soak" in wanted:
        soak(int(sys.argv[-1]) if sys.argv[-1].isdigit() else 50_000_000)
