"""Delta tables that the `deltalake` package wrote, and partitioned output as DuckDB and Polars read it."""

from datetime import UTC, date, datetime

import duckdb
import panewise
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT
from deltalake import DeltaTable, write_deltalake

pytestmark = pytest.mark.filterwarnings("ignore:The pyarrow engine")

EACH_ROW = {"time": "t", "time_unit": "s", "size": "1s", "label": "start"}
NIGHT = "--time t --time-unit s --size 1d --lateness 0 --metric 'sum(v) as s' --checkpoint state -o out/ --format csv"


def rows(first, count=6):
    times = range(first, first + count)
    return pa.table(
        {
            "t": times,
            "v": [time * 10 for time in times],
            "who": [["007", "a b/c=d%", None][time % 3] for time in times],
            "day": [date(2024, 3, 1 + time % 2) for time in times],
            "at": [datetime(2024, 3, 1, 9, 30, tzinfo=UTC)] * count,
        }
    )


def assert_read_as_deltalake_does(path):
    expected = DeltaTable(path).to_pyarrow_table().sort_by("t")
    metrics = {name: f'first("{name}")' for name in expected.column_names}
    got = panewise.aggregate(path, **EACH_ROW, metrics=metrics, sort=True).to_arrow()
    assert got.select(expected.column_names).to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("partitions", [None, ["who", "day", "at"]])
def test_a_table_is_read_as_its_log_says(tmp_path, cli, store, partitions):
    path = tmp_path / "my table"
    write_deltalake(path, rows(0), partition_by=partitions)
    changes = [
        lambda: write_deltalake(path, rows(10), mode="append"),
        lambda: write_deltalake(path, rows(20), mode="overwrite"),
        lambda: write_deltalake(path, rows(30).append_column("new", [[1.5] * 6]), mode="append", schema_mode="merge"),
        lambda: DeltaTable(path).update({"v": "v + 1"}, predicate="t > 23"),
        lambda: DeltaTable(path).create_checkpoint(),
        lambda: [log.unlink() for log in sorted(path.glob("_delta_log/*.json"))[:-1]],
        lambda: DeltaTable(path).delete("t = 31"),
        lambda: DeltaTable(path).optimize.compact(),
    ]
    for change in changes:
        change()
        assert_read_as_deltalake_does(path)

    store.upload(path, "lake/my table")
    job = "--time t --time-unit s --key who --size 1h --lateness unbounded --metric 'sum(v)' --sort"
    job += " --partitions \"day = '2024-03-02'\"" if partitions else ""
    local = cli(f"'my table' {job}")
    assert local == cli(f"'s3://bucket/lake/my table' {job}") == cli(f"s3://bucket/lake {job}") == cli(f". {job}")
    assert "Delta table" in cli(f"'my table/*' {job}", fails=True)
    assert "Delta table" in cli(f"'s3://bucket/lake/my table/*' {job}", fails=True)
    DeltaTable(path).delete()
    assert_read_as_deltalake_does(path)


def test_a_nightly_job_counts_each_row_once(tmp_path, cli):
    path = tmp_path / "table"

    def night(*appended, flags="--no-flush"):
        for first in appended:
            write_deltalake(path, rows(first), mode="append")
        cli(f"{path.name} {NIGHT} {flags}")

    night(0, 10)
    write_deltalake(path, rows(3), mode="append")
    DeltaTable(path).optimize.compact()
    night(12)
    path = path.rename(tmp_path / "moved")
    DeltaTable(path).optimize.compact()
    night()
    night(20)
    DeltaTable(path).update({"v": "0"}, predicate="t = 11")
    assert "--skip-rewritten" in cli(f"moved {NIGHT}", fails=True)
    night(30, flags="--skip-rewritten")
    total = sum(sum(rows(first)["v"].to_pylist()) for first in (0, 10, 3, 12, 20, 30))
    assert pl.read_csv(tmp_path / "out/*.csv")["s"].to_list() == [total]


def test_a_night_that_fails_does_not_take_a_compacted_file_as_read(tmp_path, cli):
    path = tmp_path / "table"
    write_deltalake(path, rows(0))
    cli(f"table {NIGHT} --no-flush")
    write_deltalake(path, rows(10), mode="append")
    DeltaTable(path).optimize.compact()
    assert "--memory-limit" in cli(f"table {NIGHT} --memory-limit 1", fails=True)
    write_deltalake(path, rows(20), mode="append")
    DeltaTable(path).update({"v": "v + 1"}, predicate="t = 21")
    cli(f"table {NIGHT} --skip-rewritten")
    total = sum(sum(rows(first)["v"].to_pylist()) for first in (0, 10, 20)) + 1
    assert pl.read_csv(tmp_path / "out/*.csv")["s"].to_list() == [total]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_day_that_is_deleted_and_loaded_again_is_refused_on_any_later_night(tmp_path, cli, is_compacted):
    path = tmp_path / "table"

    def night(first, **options):
        write_deltalake(path, rows(first), mode="append", partition_by=["day"])
        return cli(f"table {NIGHT} --no-flush", **options)

    night(0)
    night(10)
    if is_compacted:
        DeltaTable(path).optimize.compact()
        night(20)
    DeltaTable(path).delete("day = '2024-03-01'")
    night(30)
    assert "--accept-rewritten" in night(10, fails=True)
    cli(f"table {NIGHT} --no-flush --accept-rewritten")
    night(10)


def test_a_restore_does_not_count_rows_again(tmp_path, cli):
    path = tmp_path / "table"
    for first in (0, 10):
        write_deltalake(path, rows(first), mode="append")
    DeltaTable(path).optimize.compact()
    cli(f"table {NIGHT} --no-flush")
    DeltaTable(path).delete()
    DeltaTable(path).restore(1)
    assert "--skip-rewritten" in cli(f"table {NIGHT}", fails=True)
    cli(f"table {NIGHT} --skip-rewritten")
    assert pl.read_csv(tmp_path / "out/*.csv")["s"].to_list() == [150 + 750]


def test_rows_that_come_and_go_between_two_nights_do_not_count(tmp_path, cli):
    path = tmp_path / "table"

    def append(first, day):
        write_deltalake(path, rows(first).set_column(3, "day", [[day] * 6]), mode="append", partition_by=["day"])

    append(0, 1)
    cli(f"table {NIGHT} --no-flush")
    for first, day in [(10, 2), (20, 2), (30, 3), (40, 3)]:
        append(first, day)
    DeltaTable(path).optimize.compact()
    DeltaTable(path).delete("day = 2")
    cli(f"table {NIGHT}")
    assert pl.read_csv(tmp_path / "out/*.csv")["s"].to_list() == [150 + 1950 + 2550]


def test_a_nightly_job_follows_a_table_on_s3(tmp_path, cli, store):
    for first in (0, 3, None, 10):
        if first is not None:
            write_deltalake(tmp_path / "table", rows(first), mode="append")
            DeltaTable(tmp_path / "table").optimize.compact()
        store.upload(tmp_path / "table", "my table")
        cli(f"'s3://bucket/my table' {NIGHT}" + " --no-flush" * (first != 10))
    assert pl.read_csv(tmp_path / "out/*.csv")["s"].to_list() == [150 + 330 + 750]


def test_other_partitions_are_new_to_a_nightly_job(tmp_path, cli):
    write_deltalake(tmp_path / "table", rows(0), partition_by=["day"])
    cli(f"table {NIGHT} --partitions \"day = '2024-03-01'\" --no-flush")
    cli(f"table {NIGHT} --partitions \"day = '2024-03-02'\"")
    assert pl.read_csv(tmp_path / "out/*.csv")["s"].to_list() == [150]


def test_duckdb_and_polars_read_partitions_to_the_rows_of_one_file(tmp_path, cli):
    key = "case dest when 'ATL' then null when 'ORD' then 'a/b c=%' else lower(dest) end as place"
    job = f'{ROOT}/testdata/flights.parquet --time scheduled --key "{key}" --size 1d --lateness unbounded'
    job += " --until 2013-01-05 --metric 'avg(dep_delay) as delay'"
    cli(f"{job} -o one.parquet")
    cli(f"{job} -o parts/ --partition-by 'cast(window_start as date) as day' --partition-by place")
    one = pl.read_parquet(tmp_path / "one.parquet").sort("window_start", "place")
    parts = pl.read_parquet(tmp_path / "parts", hive_partitioning=True).sort("window_start", "place")
    assert parts.select(one.columns).equals(one)
    assert parts["day"].equals(one["window_start"].dt.date())
    query = "select epoch(window_start), place, delay from '{}' order by all"
    files = [tmp_path / "one.parquet", tmp_path / "parts/**/*.parquet"]
    assert duckdb.sql(query.format(files[0])).fetchall() == duckdb.sql(query.format(files[1])).fetchall()
