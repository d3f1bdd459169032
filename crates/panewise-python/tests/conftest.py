import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from store import Store

ROOT = Path(__file__).parents[3]


@pytest.fixture
def run_page(capsys):
    """Runs the Python blocks of a page of the docs. Each must print the `text` block that directly follows it."""

    def run(page, **names):
        text = (ROOT / "docs" / page).read_text().replace("testdata/", f"{ROOT}/testdata/")
        blocks = re.findall(r"```python\n(.*?)```\s*(?:```text\n(.*?)```)?", text, re.DOTALL)
        assert any(shown for _, shown in blocks)
        for code, shown in blocks:
            exec(code, names)
            assert capsys.readouterr().out.startswith(shown), code

    return run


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


@pytest.fixture
def store():
    with Store() as server:
        yield server
        server.shutdown()


@pytest.fixture
def start(tmp_path, store):
    """Starts `panewise run` in the test's folder, where S3 is the test's own store."""
    children = []

    def start(line, **settings):
        own = {name: value for name, value in os.environ.items() if not re.match("(?i)AWS_|.*_PROXY", name)}
        words = [sys.executable, "-m", "panewise", "run", *shlex.split(line)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environment = own | store.environment | settings
        children.append(subprocess.Popen(words, cwd=tmp_path, env=environment, text=True, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def cli(start):
    """Runs it to its end. It gives the output or, if it `fails`, the message."""

    def run(line, fails=False, **settings):
        child = start(line, **settings)
        output, message = child.communicate()
        assert (child.returncode != 0) == fails, message
        return message if fails else output

    return run
