"""Delta tables that Panewise writes, as the `deltalake` package and Polars read them, and `panewise.refresh`."""

import json
import random
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import panewise
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

pytestmark = pytest.mark.filterwarnings("ignore:The pyarrow engine")

DAY = 86_400
KEYS = ["007", "a b/c=d%+é", None]
DAILY = {"time": "t", "time_unit": "s", "key": "k", "size": "1d", "label": "start", "metrics": "sum(v) as s"}
FLAGS = "--time t --time-unit s --key k --size 1d --label start --metric 'sum(v) as s' --format delta -o out/"
BY_DAY = ["k", "cast(window_start as date) as day"]


def rows_of_day(day, value=1):
    return pa.table({"t": [day * DAY + second for second in (0, 5, DAY - 1)], "k": KEYS, "v": [value + day] * 3})


def write_day(folder, day, value=1):
    (folder / "in").mkdir(exist_ok=True)
    pq.write_table(rows_of_day(day, value), folder / f"in/{day}.parquet")


def rows(table):
    return sorted((row["window_start"].timestamp(), str(row["k"]), row["s"]) for row in table.to_pylist())


def assert_holds_a_full_run(folder):
    expected = rows(panewise.aggregate(folder / "in", **DAILY).to_arrow())
    assert rows(DeltaTable(folder / "out").to_pyarrow_table()) == expected
    assert rows(pl.read_delta(str(folder / "out")).to_arrow()) == expected


@pytest.mark.parametrize("partition_by", [None, BY_DAY])
def test_each_refresh_is_one_commit(tmp_path, partition_by):
    def refresh(**options):
        table = {"format": "delta", "partition_by": partition_by}
        return panewise.refresh(tmp_path / "in", tmp_path / "out", **table, **DAILY, **options)

    for day in range(20):
        write_day(tmp_path, day)
    changes = [lambda: None, lambda: write_day(tmp_path, 7, 100), (tmp_path / "in/9.parquet").unlink]
    for version, change in enumerate(changes):
        change()
        assert "Parts: " in refresh(explain=True)
        assert refresh().files_read == [20, 5, 5][version]
        assert refresh() == panewise.Refreshed(0, 0, [])
        assert DeltaTable(tmp_path / "out").version() == version
        assert_holds_a_full_run(tmp_path)
    assert DeltaTable(tmp_path / "out", version=0).to_pyarrow_table().num_rows == 60
    DeltaTable(tmp_path / "out").vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert refresh().files_read == 0


def test_a_refresh_follows_a_table_that_is_its_input(tmp_path):
    for day in range(20):
        write_deltalake(tmp_path / "in", rows_of_day(day), mode="append")
    changes = [
        lambda table: None,
        lambda table: table.update({"v": "v + 50"}, predicate=f"t = {7 * DAY}"),
        lambda table: table.delete(f"t = {9 * DAY}"),
        lambda table: table.optimize.compact(),
    ]
    for change in changes:
        change(DeltaTable(tmp_path / "in"))
        assert panewise.refresh(tmp_path / "in", tmp_path / "out", format="delta", **DAILY).notes == []
        assert_holds_a_full_run(tmp_path)


def test_each_night_of_a_checkpoint_is_one_commit(tmp_path, cli):
    for day in range(3):
        write_day(tmp_path, day)
        cli(f"in {FLAGS} --partition-by k --checkpoint state {'--no-flush' if day < 2 else ''}")
        assert DeltaTable(tmp_path / "out").version() == day
    assert_holds_a_full_run(tmp_path)


def test_a_table_is_replaced_only_when_asked_and_only_by_the_same_columns(tmp_path, cli):
    write_day(tmp_path, 0)
    cli(f"in {FLAGS}")
    write_day(tmp_path, 1)
    assert "--overwrite" in cli(f"in {FLAGS}", fails=True)
    assert "its columns are" in cli(f"in {FLAGS} --overwrite --metric 'max(v) as m'", fails=True)
    assert "--format delta" in cli(f"in {FLAGS.replace('delta', 'parquet')} --overwrite", fails=True)
    assert "plain name" in cli(f"in {FLAGS} --overwrite --metric 'max(v)'", fails=True)
    cli(f"in {FLAGS} --overwrite")
    assert_holds_a_full_run(tmp_path)


def test_rows_that_another_writer_deleted_are_noticed(tmp_path, cli):
    write_day(tmp_path, 0)
    cli(f"in {FLAGS} --refresh")
    DeltaTable(tmp_path / "out").delete("k = '007'")
    assert "no refresh wrote" in cli(f"in {FLAGS} --refresh", fails=True)
    cli(f"in {FLAGS} --refresh --overwrite")
    assert_holds_a_full_run(tmp_path)


@pytest.mark.parametrize("way", ["--refresh", "--checkpoint state --checkpoint-rows 12"])
def test_a_killed_commit_leaves_a_whole_table_and_no_row_twice(tmp_path, start, cli, way):
    for day in range(30):
        write_day(tmp_path, day)
    rng, line = random.Random(1), f"in {FLAGS} --partition-by k {way}"
    if way == "--refresh":
        cli(line)
        for day in range(30):
            write_day(tmp_path, day, 7)
    kills = 0
    for _ in range(6):
        child = start(line)
        while child.poll() is None and not (tmp_path / "out/.panewise/commit").exists():
            time.sleep(0.0005)
        time.sleep(rng.random() * 0.05)
        child.kill()
        kills += child.wait() != 0
        found = [row[:2] for row in rows(DeltaTable(tmp_path / "out").to_pyarrow_table())]
        assert len(found) == len(set(found)) and (way != "--refresh" or len(found) == 90)
    cli(line)
    assert kills > 0
    assert_holds_a_full_run(tmp_path)
    commits = "".join(commit.read_text() for commit in tmp_path.glob("out/_delta_log/*.json"))
    assert all(part.name in commits for part in tmp_path.glob("out/*/*.parquet"))


def test_types_and_statistics(tmp_path, cli):
    moment = datetime(2024, 3, 1, 9, 30, 0, 123456, tzinfo=UTC)
    columns = {
        "small": pa.array([255, None], pa.uint8()),
        "text": ["a" * 40, "z" * 40],
        "long_text": ["a" * 900, "z" * 900],
        "cents": [Decimal("1.25"), Decimal("-3.50")],
        "day": [date(2024, 3, 1), None],
        "moment": pa.array([moment, None], pa.timestamp("ns", "America/New_York")),
        "wall": [moment.replace(tzinfo=None), None],
        "ratio": [1.5, float("inf")],
        "items": [[1, 2], None],
        "nothing": pa.array([None, None], pa.int64()),
    }
    table = pa.table({"t": [0, 1], **columns})
    pq.write_table(table, tmp_path / "in.parquet")
    each_row = "in.parquet --time t --time-unit s --rolling 1s --metric '*' --format delta"
    cli(f"{each_row} -o out/")
    expected = table.drop(["t"]).to_pylist()
    assert DeltaTable(tmp_path / "out").to_pyarrow_table().drop(["t"]).to_pylist() == expected
    assert pl.read_delta(str(tmp_path / "out")).drop("t").to_dicts() == expected
    actions = map(json.loads, next(tmp_path.glob("out/_delta_log/*.json")).read_text().splitlines())
    [stats] = [json.loads(action["add"]["stats"]) for action in actions if "add" in action]
    assert (stats["numRecords"], stats["nullCount"]["small"], stats["nullCount"]["nothing"]) == (2, 1, 2)
    assert (stats["minValues"]["cents"], stats["maxValues"]["small"]) == (-3.5, 255)
    assert stats["minValues"]["text"] <= "a" * 40 and stats["maxValues"]["text"] >= "z" * 40
    unbounded = (pl.col("ratio") > 2) & (pl.col("long_text") > "b")
    for condition in (unbounded, pl.col("moment") == moment):
        assert pl.scan_delta(str(tmp_path / "out")).filter(condition).collect().height == 1

    pq.write_table(pa.table({"t": [0], "moment": pa.array([1], pa.timestamp("ns"))}), tmp_path / "in.parquet")
    assert "nanoseconds" in cli(f"{each_row} -o fine/", fails=True)
    assert not (tmp_path / "fine").exists()


def test_a_frame_cannot_be_refreshed(tmp_path):
    with pytest.raises(TypeError, match="takes paths"):
        panewise.refresh(rows_of_day(0), tmp_path / "out", **DAILY)
