"""`run`, `explain` and job files, against the command."""

import json
import os
import re
from datetime import timedelta
from pathlib import Path

import panewise
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT
from jupyter_client.manager import run_kernel
from polars.testing import assert_frame_equal

FLIGHTS = ROOT / "testdata/flights.parquet"
DAYS = {"time": "departed", "key": "origin", "size": "1d", "metrics": ["count(*) as n", "avg(dep_delay) as delay"]}
FLAGS = f"{FLIGHTS} --time departed --key origin --size 1d --metric 'count(*) as n' --metric 'avg(dep_delay) as delay'"

JOB_FILE = """
input = "../flights.parquet"
time = "departed"
key = "origin"
size = "1h"
metrics = ["count(*) as n"]
output = "hours.csv"
checkpoint-rows = 1000
checkpoint = "state"

[[stage]]
size = "1d"
metrics = ["max(n) as peak"]
output = "days.csv"
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flights.parquet").symlink_to(FLIGHTS)


def job_file(folder):
    Path(folder).mkdir()
    Path(folder, "job.toml").write_text(JOB_FILE)
    return f"{folder}/job.toml"


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*.*") if file.is_file()}


@pytest.mark.parametrize("data", [FLIGHTS, pl.read_parquet(FLIGHTS).reverse()], ids=["file", "frame"])
def test_outputs_and_stats_are_those_of_the_command(cli, data):
    cli(f"{FLAGS} --partition-by origin --format csv --sort -o theirs/ --stats theirs.json")
    stats = panewise.run(data, "ours/", **DAYS, partition_by="origin", format="csv", sort=True, stats="ours.json")
    assert contents("ours") == contents("theirs") and len(contents("ours")) == 3
    for name in ("ours.json", "theirs.json"):
        written = json.loads(Path(name).read_text())
        assert (stats["rows"], stats["windows"]) == (written["rows"], written["windows"])
    with pytest.raises(panewise.JobError, match="overwrite"):
        panewise.run(data, "ours/", **DAYS)
    panewise.run(data, "ours/", **DAYS, overwrite=True)
    assert list(contents("ours")) == ["part-000000.parquet"]


def test_a_job_file_runs_as_the_command_runs_it(cli):
    cli(f"--job {job_file('theirs')} --key carrier")
    panewise.run(job=job_file("ours"), key="carrier")
    assert contents("ours") == contents("theirs") and len(contents("ours")) == 3
    assert "nothing was changed" in panewise.run(job="ours/job.toml", key="carrier")["notes"][0]
    with pytest.raises(panewise.JobError, match=r"job\.toml"):
        panewise.run(job="ours/job.toml", stats="ours/job.toml")


def test_the_calls_that_return_windows_write_nothing_of_a_job_file():
    path = job_file("job")
    hours = {**DAYS, "size": "1h", "metrics": "count(*) as n"}
    expected = panewise.aggregate(FLIGHTS, **hours, then={"size": "1d", "metrics": "max(n) as peak"}).to_polars()
    assert_frame_equal(panewise.aggregate(job=path).to_polars(), expected)
    flights = pl.read_parquet(FLIGHTS)
    engine = panewise.Engine(flights, job=path)
    served = pl.concat([engine.push(flights).to_polars(), engine.flush().to_polars()])
    assert_frame_equal(served, expected, check_row_order=False)
    weeks = panewise.aggregate(flights, job=path, then={"size": "1w", "metrics": "max(peak) as peak"})
    assert weeks.to_polars()["peak"].max() == expected["peak"].max()
    assert os.listdir("job") == ["job.toml"]


def test_stages_have_names_sources_and_outputs():
    hours = {"name": "hours", "size": "1h", "metrics": "count(*) as n", "output": "hours.csv"}
    carriers = {"source": "input", "key": "carrier", "size": "1w", "metrics": "count(*) as n", "output": "weeks.csv"}
    stats = panewise.run(FLIGHTS, time="departed", key="origin", then=[hours, carriers])
    assert pl.read_csv("hours.csv")["n"].sum() == pl.read_csv("weeks.csv")["n"].sum() == stats["rows"]
    assert stats["stages"][0]["name"] == "hours" and "carrier" in pl.read_csv("weeks.csv").columns


def test_explain_gives_the_plan_and_writes_nothing():
    for data in (FLIGHTS, pl.scan_parquet(FLIGHTS)):
        assert "delay" in panewise.explain(data, "days/", **DAYS, stats="stats.json")
    assert os.listdir() == ["flights.parquet"]


def test_nights_on_a_checkpoint_add_up_to_one_run():
    flights = pl.read_parquet(FLIGHTS)
    Path("in").mkdir()
    for night, rows in enumerate(flights.iter_slices(10_000)):
        rows.write_parquet(f"in/{night}.parquet")
        stats = panewise.run("in", "table/", **DAYS, format="delta", checkpoint="state", no_flush=night < 2)
        assert stats["rows"] == rows.height
    written = pl.read_delta("table").sort("window_end", "origin")
    assert_frame_equal(written["n", "delay"], panewise.aggregate(flights, **DAYS).to_polars()["n", "delay"])


def test_a_memory_limit_is_kept_to_or_the_run_fails():
    job = {**DAYS, "key": "tailnum", "size": "1h", "metrics": "med(dep_delay)"}
    whole, limited = panewise.aggregate(FLIGHTS, **job), panewise.aggregate(FLIGHTS, **job, memory_limit="1MB")
    assert limited.to_arrow() == whole.to_arrow() and limited.stats["windows"] == len(whole)
    with pytest.raises(panewise.DataError, match="memory_limit"):
        panewise.aggregate(FLIGHTS, **job, lateness="100d", memory_limit=100_000)


def test_the_late_rows_of_a_frame_keep_all_columns():
    flights = pl.read_parquet(FLIGHTS)
    job = {**DAYS, "time": "scheduled", "size": "1h", "lateness": timedelta(minutes=30)}
    with pytest.warns(panewise.LateRowsWarning):
        stats = panewise.run(flights, "hours.csv", **job, late_output="late.parquet")
    assert pl.read_parquet("late.parquet").shape == (stats["late_rows"], flights.width)
    with pytest.raises(panewise.DataError, match="max_late"):
        panewise.run(flights, "hours.csv", **job, max_late=0.001)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"output": None}, TypeError, "give output"),
        ({"data": None}, TypeError, "give data"),
        ({"checkpoint_rows": 5}, panewise.JobError, "needs a checkpoint"),
        ({"memory_limit": "much"}, panewise.JobError, "512MiB"),
        ({"overwrite": "some"}, panewise.JobError, "partitions"),
        ({"job": "none.toml"}, panewise.JobError, "none.toml"),
    ],
)
def test_a_wrong_call_names_its_cause(wrong, error, message):
    with pytest.raises(error, match=message) as caught:
        panewise.run(**{"data": FLIGHTS, "output": "days.csv", **DAYS, **wrong})
    assert "--" not in str(caught.value)


def test_a_busy_output_is_an_error_to_try_again():
    def second_run(_):
        with pytest.raises(panewise.TryAgainError) as caught:
            panewise.run(FLIGHTS, "days/", **DAYS)
        return float(isinstance(caught.value, OSError) and isinstance(caught.value, panewise.Error))

    job = {"time": "departed", "size": "1y", "metrics": "second(distance) as refused"}
    panewise.run(FLIGHTS, "days/", **job, functions={"second": second_run})
    assert pl.read_parquet("days/*.parquet")["refused"].to_list() == [1.0]


SLOW_ROWS = """
import panewise, pyarrow as pa, time
schema = pa.schema({"t": pa.int64()})
rows = pa.RecordBatchReader.from_batches(schema, (time.sleep(0.1) or pa.record_batch([[t]], schema) for t in range(12)))
job = dict(time="t", time_unit="s", size="1h", metrics="count(*)")
"""


@pytest.mark.parametrize(("is_terminal", "progress"), [(True, None), (False, None), (True, False), (False, True)])
def test_progress_is_shown_on_a_terminal_and_removed(capsys, monkeypatch, is_terminal, progress):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    exec(SLOW_ROWS + f"panewise.run(rows, 'out.csv', **job, progress={progress})", {})
    drawn = capsys.readouterr().err
    assert re.fullmatch(r"(\r\d+ rows *)+\r +\r" if (is_terminal if progress is None else progress) else "", drawn)


def test_progress_is_shown_in_a_notebook():
    messages = []
    with run_kernel() as client:
        reply = client.execute_interactive(
            SLOW_ROWS + "_ = panewise.aggregate(rows, **job)", output_hook=messages.append
        )
    assert reply["content"]["status"] == "ok"
    shown = [each["content"]["data"]["text/html"] for each in messages if "display_data" in each["msg_type"]]
    assert re.fullmatch(r"<progress></progress> \d+ rows", shown[0]) and shown[-1] == ""


def test_a_column_of_polars_that_has_only_nulls_is_taken():
    frame = pl.DataFrame({"t": [1, 2], "x": [None, None]})
    job = {"time": "t", "time_unit": "s", "size": "1h", "metrics": "count(x) as n"}
    assert panewise.aggregate(frame, **job).to_arrow() == panewise.aggregate(frame.to_arrow(), **job).to_arrow()
    engine = panewise.Engine({"t": int, "x": float}, **job)
    engine.push(frame)
    assert engine.flush().to_dicts()[0]["n"] == 0


def test_a_requested_schema_makes_no_nulls():
    result = panewise.aggregate(pa.table({"t": [1]}), time="t", time_unit="s", size="1h", metrics="sum(t) * 300 as x")
    with pytest.raises(pa.ArrowInvalid):
        pa.table(result, schema=result.to_arrow().schema.set(2, pa.field("x", pa.int8())))
