"""The keywords, their types, and how messages spell them."""

import inspect
import re

import panewise
import polars as pl
import pytest
from conftest import ROOT
from mypy import api as mypy
from panewise._keywords import declared
from panewise._panewise import Job

TRADES = ROOT / "testdata/trades.parquet"
BARS = {"time": "ts", "key": "sym", "size": "1m", "metrics": "count(*)"}


# The flags that have no keyword, and why.
FLAGS_ALONE = {"log_format": "a live run's warnings go to Python's logging, whose handlers have the format"}


def test_every_flag_of_the_command_is_a_keyword_or_has_a_reason():
    flags = {name for name, _ in Job.help()}
    assert len(flags) > 80
    for function in (panewise.run, panewise.explain):
        assert flags ^ set(map(declared, inspect.signature(function).parameters)) == {
            *FLAGS_ALONE,
            *("data", "functions", "progress"),
        }


@pytest.mark.parametrize(
    "keyword", sorted({*panewise.RunOptions.__annotations__} - {*panewise.JobOptions.__annotations__})
)
def test_every_keyword_of_a_run_reaches_it(keyword):
    try:
        assert "count(*)" in panewise.explain(TRADES, "bars/", **BARS, **{keyword: "?"})
    except panewise.Error as error:
        assert "no option" not in str(error)


@pytest.mark.parametrize("function", [panewise.aggregate, panewise.stream, panewise.rolling, panewise.Engine.__init__])
def test_every_option_is_a_documented_keyword(function):
    keywords = inspect.signature(function).parameters
    assert {name for name, _ in Job.options()} <= set(map(declared, keywords))
    assert "lateness: " in function.__doc__ and not re.search(r"--[a-z]", function.__doc__)


def test_every_keyword_is_an_option():
    stated = {"time", "key", "size", "metrics", *panewise.JobOptions.__annotations__}
    assert set(map(declared, stated)) == {"then", *(name for name, _ in Job.options())}


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"metrics": {"m": ("price", "mean")}}, "a metric is SQL"),
        ({"metrics": [pl.col("price").mean()]}, "a metric is SQL"),
        ({"metric": "sum(qty)"}, "the same option"),
        ({"keys": "qty"}, "the same option"),
        ({"size": 60}, "size must be"),
        ({"latness": "1s"}, "lateness"),
        ({"checkpoint": "state"}, "use panewise.run"),
        ({"then": {"size": "1h", "metrics": "count(*)", "output": "hours.csv"}}, "use panewise.run"),
        ({"batch_size": 1.5}, "batch_size must be"),
    ],
)
def test_a_wrong_keyword_or_type_is_a_type_error(wrong, message):
    with pytest.raises(TypeError, match=message):
        panewise.aggregate(TRADES, **BARS | wrong)


def test_messages_spell_keywords_and_leave_the_users_text_alone():
    with pytest.raises(panewise.JobError) as caught:
        panewise.aggregate(TRADES, **BARS, fill_limit=3)
    assert "fill_limit" in str(caught.value) and "--" not in str(caught.value)
    with pytest.warns(panewise.LateRowsWarning) as warnings:
        panewise.aggregate(pl.read_parquet(TRADES).reverse(), **BARS, lateness="1s")
    assert "lateness=" in str(warnings[0].message) and "--" not in str(warnings[0].message)
    with pytest.raises(panewise.JobError, match='"--fill-limit"'):
        panewise.aggregate(TRADES, **BARS | {"metrics": 'sum("--fill-limit")'})


def test_mypy_checks_a_users_call(tmp_path):
    call = "panewise.aggregate('a.csv', time='ts', size='1m', metrics='count(*)', {})"
    lines = ["import panewise", *map(call.format, ["lateness='1s'", "latness='1s'", "fill_limit='3'"])]
    (tmp_path / "user.py").write_text("\n".join(lines))
    report, _, _ = mypy.run([str(tmp_path / "user.py"), "--cache-dir", str(tmp_path / "cache")])
    assert re.findall(r"user\.py:(\d+): error", report) == ["3", "4"], report
