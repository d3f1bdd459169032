"""Jobs that do not fit: a state of ten times the memory limit, and output to 10,000 partitions.

limits.py BINARY [CASE ...]
"""

import filecmp
import json
import shlex
import sys
import tempfile
from pathlib import Path

import data
from race import measure

ROWS = 20_000_000
RUNS = 3
MIB = 1 << 20
BARS = "--metric 'first(price)' --metric 'max(price)' --metric 'wavg(price, qty)'"
THREE_KEYS = "--key 'qty % 3 as side' --size 1m --metric 'med(price)'"
SPILLS = {
    "bars": ("unordered", f"--key sym --size 10s {BARS}"),
    "medians": ("unordered", "--key sym --size 2m --step 1m --metric 'med(price)'"),
    "names": ("named_clicks", "--key uid --size 10m --metric 'sum(bytes)' --metric 'std(bytes)'"),
    "sessions": ("clicks", "--key uid --gap 15m --metric 'sum(bytes)' --metric 'count(*)'"),
    "rolling": ("trades", "--key sym --rolling 1m --metric 'avg(price)'"),
    "bars-16-threads": ("unordered", f"--key sym --size 10s {BARS} --threads 16"),
    "three-keys": ("unordered", THREE_KEYS),
    "three-keys-filled": ("unordered", f"{THREE_KEYS} --fill ffill --from 2024-03-04T09:00:00"),
    "no-key": ("ticks", "--size 1m --metric 'med(price)'"),
    "no-key-by-symbol": ("by_symbol", "--size 1m --metric 'med(price)'"),
    "no-key-no-order": ("unordered", "--size 1m --metric 'med(price)'"),
    "no-key-hop": ("unordered", "--size 2m --step 1m --metric 'med(price)'"),
    "no-key-bars": ("unordered", f"--size 20ms {BARS}"),
    "no-key-rolling": ("unordered", "--rolling 1m --metric 'avg(price)'"),
    "no-key-sessions": ("unordered", "--gap 3ms --metric 'sum(price)'"),
    "wide-text": ("messages", "--key device --size 2s --metric 'last(body)'"),
    "wide-text-16-threads": ("messages", "--key device --size 2s --metric 'last(body)' --threads 16"),
    "wide-text-no-key": ("messages", "--size 2s --metric 'last(body)'"),
    "wide-keys": ("messages", "--key body --size 2s --metric 'count(*)'"),
    "many-columns": ("readings", "--key device --size 2s --metric \"avg(columns('c.*'))\""),
    "many-columns-no-key": ("readings", "--size 2s --metric \"avg(columns('c.*'))\""),
}


def job(source: str, options: str) -> list[str]:
    path = data.ensure(source, data.FOLDER, ROWS, 1)
    return [sys.argv[1], "run", str(path), "--time", "ts", *shlex.split(options)]


def compare(*commands: list[str]) -> list[tuple[float, float]]:
    """The median seconds and the greatest peak of each. They take turns, so that drift hits all alike."""
    turns = [[measure(command, 300)[:2] for command in commands] for _ in range(RUNS)]
    return [(sorted(wall for wall, _ in runs)[RUNS // 2], max(peak for _, peak in runs)) for runs in zip(*turns)]


def spill(name: str, folder: Path) -> None:
    words = [*job(*SPILLS[name]), "--lateness", "unbounded"]
    stats, whole, limited = (str(folder / file) for file in ("stats.json", "whole.parquet", "limited.parquet"))
    measure([*words, "--no-flush", "--memory-limit", "1TB", "-o", whole, "--stats", stats], 300)
    limit = json.loads(Path(stats).read_text())["state_bytes"] // 10
    (plain, plain_peak), (wall, peak) = compare(
        [*words, "-o", whole], [*words, "-o", limited, "--memory-limit", str(limit)]
    )
    if not filecmp.cmp(whole, limited, shallow=False):
        sys.exit(f"{name}: the outputs differ")
    print(
        f"{name}: {plain:.2f} s, {plain_peak:.0f} MiB; with a limit of {limit / MIB:.0f} MiB {wall:.2f} s"
        f" ({wall / plain:.2f}x), {peak:.0f} MiB ({peak - limit / MIB:.0f} over)",
        flush=True,
    )


def partitions(folder: Path) -> None:
    words = ["prlimit", "--nofile=128", *job("clicks", "--key uid --size 1m --clock stream --metric 'sum(bytes)'")]
    parts = ["-o", f"{folder}/parts/", "--overwrite", "--partition-by", "uid % 10000 as part"]
    (plain, plain_peak), (wall, peak) = compare([*words, "-o", f"{folder}/one.parquet"], [*words, *parts])
    files = len(list(folder.glob("parts/*/*")))
    print(f"partitions: one file {plain:.2f} s, {plain_peak:.0f} MiB; {files} parts {wall:.2f} s, {peak:.0f} MiB")


if __name__ == "__main__":
    for case in sys.argv[2:] or [*SPILLS, "partitions"]:
        with tempfile.TemporaryDirectory() as scratch:
            partitions(Path(scratch)) if case == "partitions" else spill(case, Path(scratch))
