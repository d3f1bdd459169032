"""The cookbook's recipes that show no output, against the same questions put to DuckDB and pandas.

Each recipe in Python must give the rows of that in the shell.
"""

import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from conftest import ROOT

INTRODUCTION, *_SECTIONS, _ = (ROOT / "docs/cookbook.md").read_text().split("\n## ")
SECTIONS = dict(section.split("\n", 1) for section in _SECTIONS)

# Each reading, with the time of the next.
SPELLS = "spells as (select *, lead(ts, 1, '2100-01-01') over (partition by room order by ts) as next from rooms)"

# For each heading: the file that its recipe writes, or None for what it prints; some columns; and their query.
RECIPES = {
    "Daily roll-ups in local time": (
        None,
        "origin, flights, miles",
        """select origin, count(*), sum(distance) from flights
           group by origin, timezone('America/Los_Angeles', departed)::date""",
    ),
    "A 99th percentile of the last six hours": (
        "p99.parquet",
        "epoch(window_start), origin, p99",
        """select (floor(epoch(departed) / 600) - back) * 600 as start, origin, quantile_cont(dep_delay::double, 0.99)
           from flights, range(36) steps(back) group by start, origin""",
    ),
    "Visits": (
        None,
        "tailnum, flights, length(route)",
        """with gaps as (select *, epoch(departed - lag(departed) over (partition by tailnum order by departed)) as gap
                         from flights),
           visits as (select *, count(*) filter (gap >= 8 * 3600) over (partition by tailnum order by departed) as visit
                      from gaps)
           select tailnum, count(*), length(string_agg(dest, ' ')) from visits group by tailnum, visit""",
    ),
    "Trades and quotes in one window": (
        None,
        "window_start, sym, trades, bid",
        """select date_trunc('minute', ts), sym, count(price), arg_max(bid, ts)
           from (from trades union all by name from quotes) group by all""",
    ),
    "Features without leaks": (
        "training.csv",
        "ts, sym, recent, vs_usual",
        """select p.ts, p.sym, count(*) filter (e.ts >= p.ts - interval 30 second), p.qty / median(e.qty)
           from trades p left join trades e on e.sym = p.sym and e.ts < p.ts and e.ts >= p.ts - interval 5 minute
           group by p.ts, p.sym, p.qty""",
    ),
    "A label table with its features": (
        "labelled.parquet",
        "epoch(scheduled), origin, label, recent, round(usual, 6)",
        """with numbered as (select *, row_number() over () as row from flights)
           select epoch(p.scheduled), p.origin, p.dep_delay > 15,
               count(*) filter (e.departed >= p.scheduled - interval 30 minute), round(avg(e.dep_delay), 6)
           from numbered p left join (from flights where dep_delay >= 0) e
               on e.origin = p.origin and e.departed < p.scheduled and e.departed >= p.scheduled - interval 3 hour
           group by p.row, p.scheduled, p.origin, p.dep_delay""",
    ),
    "The same features live and out of order": (
        "replayed.csv",
        "epoch(scheduled), origin, known, usual",
        """with numbered as (select *, row_number() over () as row from flights)
           select epoch(p.scheduled), p.origin, count(*), avg(e.dep_delay)
           from numbered p join numbered e on e.origin = p.origin and e.row <= p.row
               and e.scheduled <= p.scheduled and e.scheduled > p.scheduled - interval 3 hour
           group by p.row, p.scheduled, p.origin""",
    ),
    "Mark-outs": (
        None,
        "ts, sym, after_1s, after_1m",
        """select t.ts, t.sym, a.bid - price, b.bid - price from trades t
           asof left join quotes a on t.sym = a.sym and t.ts + interval 1 second >= a.ts
           asof left join quotes b on t.sym = b.sym and t.ts + interval 1 minute >= b.ts""",
    ),
    "Each trade with its quote": (
        None,
        "ts, sym, bid",
        """select t.ts, t.sym, if(t.ts - q.ts <= interval 10 second, bid, null)
           from trades t asof left join quotes q on t.sym = q.sym and t.ts >= q.ts""",
    ),
    "Energy from meters that reset": (
        None,
        "window_start::date, room, kwh",
        """with steps as (select *, kwh - lag(kwh) over (partition by room order by ts) as rise
                          from rooms where kwh is not null)
           select ts::date, room, round(sum(if(rise < 0, kwh, rise)), 2) from steps group by all""",
    ),
    "Time in each state": (
        None,
        "window_start::date, room, heating",
        f"""with {SPELLS}, days as (select distinct room, date_trunc('day', ts) as start from rooms),
            shares as (select *, epoch(least(next, start + interval 1 day) - greatest(ts, start)) as seconds
                       from days join spells using (room))
            select start::date, room, sum(if(state = 'heating' and seconds > 0, seconds, 0))
            from shares group by all""",
    ),
    "A time-weighted temperature": (
        None,
        "window_start, room, mean",
        f"""with {SPELLS},
            bounds as (select room, time_bucket(interval 6 hour, min(ts)) as low, max(ts) as high
                       from rooms group by room),
            windows as (select room, unnest(generate_series(low, high, interval 6 hour)) as start from bounds),
            ends as (select *, least(next, ts + interval 3 hour, start + interval 6 hour) as until
                     from windows join spells using (room)),
            shares as (select *, greatest(0, epoch(until - greatest(ts, start))) as seconds from ends)
            select start, room, sum(celsius * seconds) / nullif(sum(seconds), 0) from shares group by all""",
    ),
    "Returns between bars": (
        None,
        "window_start, sym, change",
        """with bars as (select date_trunc('minute', ts) as start, sym, arg_max(price, ts) as close
                         from trades group by all)
           select start, sym, close / lag(close) over (partition by sym order by start) - 1 as change
           from bars qualify abs(change) > 0.005""",
    ),
    "Minutes, hours and days from one reading": (
        "days/*.parquet",
        "origin, flights, mean_miles, worst",
        """select origin, count(*), avg(distance), max(dep_delay) from flights
           group by origin, timezone('America/New_York', departed)::date""",
    ),
    "Latency for each endpoint": (
        None,
        "window_start, endpoint, n, p95",
        """select date_trunc('minute', ts::timestamp), regexp_replace(http.path, '[0-9]+', ':id', 'g'), count(*) as n,
               quantile_cont(ms, 0.95) as p95
           from 'testdata/requests.jsonl' group by all having n >= 5 and p95 > 100""",
    ),
}


def code(language, section):
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs the recipe under a heading, and leaves what it printed in `printed.csv`."""
    monkeypatch.chdir(tmp_path)
    Path("testdata").symlink_to(ROOT / "testdata")

    def run(heading):
        script = f'panewise() {{ "{sys.executable}" -m panewise "$@"; }}\n' + code("sh", SECTIONS[heading])
        with open("printed.csv", "w") as printed:
            subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], stdout=printed, check=True)

    return run


def rows(query):
    with duckdb.connect() as database:
        for file in ["flights.parquet", "trades.parquet", "quotes.parquet", "rooms.csv"]:
            database.sql(f"create view {Path(file).stem} as from 'testdata/{file}'")
        return [cell for row in database.sql(f"from ({query}) order by all").fetchall() for cell in row]


def assert_same(got, expected):
    assert got
    assert got == [pytest.approx(cell) if isinstance(cell, float) else cell for cell in expected]


@pytest.mark.parametrize("heading", RECIPES)
def test_a_recipe_gives_the_answer_of_duckdb(recipe, heading):
    file, columns, query = RECIPES[heading]
    recipe(heading)
    assert_same(rows(f"select {columns} from '{file or 'printed.csv'}'"), rows(query))


def test_volume_bars_end_with_the_trade_that_fills_them(recipe):
    recipe("Volume bars")
    bars = []
    for sym, trades in pd.read_parquet("testdata/trades.parquet").groupby("sym"):
        bars.append([sym, 0])
        for quantity in trades["qty"]:
            if bars[-1][1] >= 50_000:
                bars.append([sym, 0])
            bars[-1][1] += quantity
    assert sorted(pd.read_csv("printed.csv")[["sym", "volume"]].values.tolist()) == sorted(bars)


def test_bands_and_macd_are_those_of_pandas(recipe):
    recipe("Bollinger bands and MACD over bars")
    trades = pd.read_parquet("testdata/trades.parquet")
    got = pd.read_csv("printed.csv")
    assert set(got["sym"]) == set(trades["sym"])
    for sym, own in got.groupby("sym"):
        close = trades[trades["sym"] == sym].resample("10s", on="ts")["price"].last().dropna()
        recent = close.rolling(20, min_periods=1)
        macd = close.ewm(span=12, adjust=False).mean() - close.ewm(span=26, adjust=False).mean()
        assert own["upper"].tolist() == pytest.approx((recent.mean() + 2 * recent.std(ddof=0)).tolist())
        assert own["signal"].tolist() == pytest.approx(macd.ewm(span=9, adjust=False).mean().tolist())


def test_the_movers_are_those_of_pandas(recipe):
    recipe("The ten biggest movers, live")
    trades = pd.read_parquet("testdata/trades.parquet")
    macds = {}
    for sym, own in trades.groupby("sym"):
        close = own.resample("10s", on="ts", label="right")["price"].last().dropna()
        macd = 100 * (close.ewm(span=12, adjust=False).mean() - close.ewm(span=26, adjust=False).mean()) / close
        macds[sym] = macd.resample("1min", closed="right", label="right").last()
    places = pd.DataFrame(macds).abs().rank(axis=1, ascending=False, method="min").stack().dropna()
    got = pd.read_csv("printed.csv").sort_values(["window_end", "sym"])
    assert len(got) > 10 and got["place"].tolist() == places.tolist()


def in_order(table):
    return sorted(map(str, table.to_pylist()))


def written():
    """The rows of each file that a recipe has left, but for its inputs."""
    files = [file for file in Path().rglob("*") if file.name not in ("printed.csv", "clicks.csv", "customers.csv")]
    read = {".csv": pyarrow.csv.read_csv, ".parquet": pyarrow.parquet.read_table}
    return {file: in_order(read[file.suffix](file)) for file in files if file.suffix in read}


@pytest.mark.filterwarnings("ignore::panewise.LateRowsWarning")
@pytest.mark.parametrize("heading", SECTIONS)
def test_a_recipe_in_python_gives_the_rows_of_the_shell(recipe, heading):
    recipe(heading)
    of_the_shell = written()
    for file in of_the_shell:
        file.unlink()
    names = {}
    exec(code("python", INTRODUCTION) + code("python", SECTIONS[heading]), names)
    assert written() == of_the_shell
    if not of_the_shell:
        result = pa.table(names["result"])
        types = {field.name: pa.string() if field.type == pa.string_view() else field.type for field in result.schema}
        options = pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True)
        assert len(result) and in_order(result) == in_order(
            pyarrow.csv.read_csv("printed.csv", convert_options=options)
        )
