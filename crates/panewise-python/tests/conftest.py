import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def command(tmp_path):
    """Runs a job through the command line, and gives its sorted windows and its late rows."""

    def run(path, **options):
        flags = []
        for name, value in options.items():
            flag = "--" + name.removesuffix("_").replace("metrics", "metric").replace("_", "-")
            flags += [f"{flag}={item}" for item in (value if isinstance(value, list) else [value])]
        out, late = tmp_path / "out.arrow", tmp_path / "late.arrow"
        words = [sys.executable, "-m", "panewise", "run", path, *flags, "--sort", "-o", out, "--late-output", late]
        subprocess.run(words, check=True)
        return [pa.ipc.open_file(file.read_bytes()).read_all() for file in (out, late)]

    return run
