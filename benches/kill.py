"""Kill a checkpointed run at random moments, and compare what it finally writes with an uninterrupted run.

kill.py BINARY [KILLS]
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

FLIGHTS = Path(__file__).parents[1] / "testdata/flights.parquet"
JOBS = [
    ["--size", "2h", "--step", "20m", "--fill", "ffill", "--fill-limit", "3"],
    ["--gap", "1h", "--clock", "stream"],
    ["--size", "1d", "--update", "6h", "--force-trigger", "3h"],
]


def content(path: Path) -> object:
    """An Arrow file's bytes under its nulls are unspecified, so its values are compared."""
    return (
        repr(pa.ipc.open_file(path.read_bytes()).read_all().to_pydict())
        if path.suffix == ".arrow"
        else path.read_bytes()
    )


def partitions(folder: Path) -> dict[Path, list[str]]:
    """The rows of each partition's parts, in order. A part that is half written cannot be read."""
    found: dict[Path, list[str]] = {}
    # Readers pass over the folder's lock, and the parts that wait beside it.
    for part in sorted(path for path in folder.rglob("*") if path.is_file() and ".panewise" not in path.parts):
        found.setdefault(part.parent.relative_to(folder), []).extend(map(repr, pq.ParquetFile(part).read().to_pylist()))
    return found


def is_start_of(folder: Path, whole: dict[Path, list[str]]) -> bool:
    return all(rows == whole[partition][: len(rows)] for partition, rows in partitions(folder).items())


def main(binary: str, wanted: int) -> None:
    rng, kills, runs = random.Random(1), 0, 0
    while kills < wanted:
        with tempfile.TemporaryDirectory() as folder:
            job = [binary, "run", str(FLIGHTS), "--time", "scheduled", "--key", "dest", "--lateness", "10m"]
            job += [*rng.choice(JOBS), "--metric", "std(distance)", "--metric", "med(dep_delay)"]
            ending = rng.choice([".parquet", ".arrow", ".csv", "/", "/"])
            files = {run: [f"{folder}/{run}{part}{ending}" for part in ("", "-late")] for run in "ab"}
            job += ["--partition-by", "left(dest, 1) as letter"] * (ending == "/")
            plain, crashing = ([*job, "-o", out, "--late-output", late] for out, late in files.values())
            read = partitions if ending == "/" else content
            crashing += ["--checkpoint", f"{folder}/state", "--checkpoint-rows", "1000"]
            start = time.perf_counter()
            subprocess.run(plain, check=True, stderr=subprocess.DEVNULL)
            patience = time.perf_counter() - start
            wanted_rows = [read(Path(name)) for name in files["a"]]
            while True:
                process = subprocess.Popen([*crashing, "--threads", str(rng.randint(1, 6))], stderr=subprocess.PIPE)
                try:
                    message = process.communicate(timeout=rng.uniform(0, patience))[1]
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.communicate()
                    kills, patience = kills + 1, patience * 1.1
                if ending == "/" and not all(map(is_start_of, map(Path, files["b"]), wanted_rows)):
                    sys.exit(f"a part is there twice or too early after {kills} kills: {crashing}")
            if process.returncode or [read(Path(name)) for name in files["b"]] != wanted_rows:
                sys.exit(f"the output differs after {kills} kills: {crashing} {message!r}")
            runs += 1
    print(f"{runs} runs, killed {kills} times, wrote the same as uninterrupted ones")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 200)
