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


def main(binary: str, wanted: int) -> None:
    rng, kills, runs = random.Random(1), 0, 0
    while kills < wanted:
        with tempfile.TemporaryDirectory() as folder:
            job = [binary, "run", str(FLIGHTS), "--time", "scheduled", "--key", "dest", "--lateness", "10m"]
            job += [*rng.choice(JOBS), "--metric", "std(distance)", "--metric", "med(dep_delay)"]
            extension = rng.choice(["parquet", "arrow", "csv"])
            files = {run: [Path(folder, f"{run}{part}.{extension}") for part in ("", "-late")] for run in "ab"}
            plain, crashing = ([*job, "-o", str(out), "--late-output", str(late)] for out, late in files.values())
            crashing += ["--checkpoint", f"{folder}/state", "--checkpoint-rows", "1000"]
            start = time.perf_counter()
            subprocess.run(plain, check=True, stderr=subprocess.DEVNULL)
            patience = time.perf_counter() - start
            while True:
                process = subprocess.Popen([*crashing, "--threads", str(rng.randint(1, 6))], stderr=subprocess.PIPE)
                try:
                    message = process.communicate(timeout=rng.uniform(0, patience))[1]
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.communicate()
                    kills, patience = kills + 1, patience * 1.1
            if process.returncode or any(content(a) != content(b) for a, b in zip(*files.values())):
                sys.exit(f"the output differs after {kills} kills: {crashing} {message!r}")
            runs += 1
    print(f"{runs} runs, killed {kills} times, wrote the same as uninterrupted ones")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 200)
