"""Features of Delta that the `deltalake` package does not write. The logs here are written as the protocol says."""

import json
import struct
import uuid
import zlib
from datetime import UTC, date, datetime

import panewise
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SUM = "--time t --time-unit s --size 1d --lateness unbounded --metric 'sum(t) as s'"
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(data):
    return "".join(
        Z85[word // 85**power % 85] for (word,) in struct.iter_unpack(">I", data) for power in range(5)[::-1]
    )


def column(name, kind, number=None, physical=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": physical} if number else {}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping}


class Table:
    def __init__(self, root, columns, features=(), partitions=(), **configuration):
        self.root, self.version = root, -1
        (root / "_delta_log").mkdir(parents=True)
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        }
        metadata = {
            "id": "1",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": columns}),
            "partitionColumns": partitions,
            "configuration": configuration,
        }
        self.commit({"protocol": protocol}, {"metaData": metadata})

    def commit(self, *actions):
        self.version += 1
        (self.root / f"_delta_log/{self.version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    def add(self, name, rows, **fields):
        pq.write_table(rows, self.root / name, row_group_size=5000)
        size = (self.root / name).stat().st_size
        file = {"path": name, "size": size, "modificationTime": self.version, "dataChange": True, "partitionValues": {}}
        self.commit({"add": file | fields})
        return file | fields

    def vector(self, rows, is_inline):
        """Of at most 4,096 rows below 65,536, which make one array container of a roaring bitmap."""
        header = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16)
        bitmap = header + struct.pack(f"<{len(rows)}H", *rows)
        common = {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
        if is_inline:
            return {"storageType": "i", "pathOrInlineDv": z85(bitmap + bytes(-len(bitmap) % 4)), **common}
        name = uuid.UUID(int=self.version + 1)
        content = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        (self.root / f"deletion_vector_{name}.bin").write_bytes(content)
        return {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1, **common}

    def read(self, *names, **options):
        metrics = {name: f"first({name})" for name in names}
        return (
            panewise.aggregate(self.root, time="t", time_unit="s", size="1s", metrics=metrics, **options)
            .to_arrow()
            .select(names)
        )


@pytest.mark.parametrize("is_inline", [True, False])
def test_a_deletion_vector_takes_out_its_rows(tmp_path, cli, store, is_inline):
    table = Table(tmp_path / "at=00%3A00" / "table", [column("t", "long")], ["deletionVectors"])
    deleted = [0, 3, *range(4000, 6000), *range(10_000, 15_000, 7), 19_999]
    table.add("a.parquet", pa.table({"t": range(20_000)}), deletionVector=table.vector(deleted, is_inline))
    kept = sorted(set(range(20_000)) - set(deleted))
    assert table.read("t")["t"].to_pylist() == kept
    assert table.read("t", from_=11_000)["t"].to_pylist() == [time for time in kept if time >= 11_000]
    store.upload(table.root, "at=00%3A00/table")
    assert cli(f"s3://bucket/at=00%3A00/table {SUM}").endswith(f",{sum(kept)}\n")


def test_a_run_goes_on_from_the_middle_of_a_file_with_deleted_rows(tmp_path, cli):
    table = Table(tmp_path / "table", [column("t", "long")], ["deletionVectors"])
    table.add("a.parquet", pa.table({"t": range(20_000)}), deletionVector=table.vector(range(0, 9000, 3), False))
    job = "table --time t --time-unit s --size 1d --lateness unbounded --metric 'sum(t) as s' --metric 'med(t)'"
    saved = f"{job} --checkpoint state --checkpoint-rows 1000 --batch-size 500 -o out.csv"
    assert "--memory-limit" in cli(f"{saved} --no-flush --memory-limit 100KB", fails=True)
    cli(saved)
    assert (tmp_path / "out.csv").read_text() == cli(job)


def test_a_night_refuses_rows_that_a_vector_has_changed(tmp_path, cli):
    table = Table(tmp_path / "table", [column("t", "long")], ["deletionVectors"])
    file = table.add("a.parquet", pa.table({"t": range(10)}))
    night = f"table {SUM} --checkpoint state --no-flush -o out/"
    cli(night)
    table.commit({"remove": file}, {"add": file | {"deletionVector": table.vector([3], True)}})
    assert "--skip-rewritten" in cli(night, fails=True)


def test_a_vector_is_read_only_for_a_partition_that_is_chosen(tmp_path, cli):
    table = Table(tmp_path / "table", [column("t", "long"), column("p", "long")], ["deletionVectors"], ["p"])
    table.add("a.parquet", pa.table({"t": [5]}), partitionValues={"p": "1"})
    table.add("b.parquet", pa.table({"t": [7]}), partitionValues={"p": "2"}, deletionVector=table.vector([0], False))
    next(table.root.glob("*.bin")).unlink()
    assert cli(f"table {SUM} --partitions p=1").endswith(",5\n")
    assert "b.parquet: its deletion vector" in cli(f"table {SUM}", fails=True)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_after_they_swap_names(tmp_path, mode):
    point = {"type": "struct", "fields": [column("x", "long", 5, "y"), column("new", "long", 6, "c6")]}
    points = {"type": "array", "elementType": point, "containsNull": True}
    columns = [column("t", "long", 1, "v"), column("v", "long", 2, "t"), column("p", "string", 3, "c3")]
    columns += [column("points", points, 4, "c4"), column("dropped", "long", 9, "c9")]
    settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"}
    table = Table(tmp_path / "table", columns, ["columnMapping"], ["p"], **settings)

    def field(name, kind, number):
        return pa.field(name if mode == "name" else f"other{number}", kind, metadata={"PARQUET:field_id": str(number)})

    item = pa.struct([field("x", pa.int64(), 7), field("y", pa.int64(), 5)])
    fields = [field("dropped", pa.int64(), 8), field("t", pa.int64(), 2), field("v", pa.int64(), 1)]
    schema = pa.schema([*fields, field("c4", pa.list_(item), 4)])
    table.add("a.parquet", pa.table([[99], [1], [500], [[(70, 50)]]], schema=schema), partitionValues={"c3": "a"})
    expected = {"t": 500, "v": 1, "p": "a", "points": [{"x": 50, "new": None}], "dropped": None}
    assert table.read(*expected, from_=400).to_pylist() == [expected]


def test_the_types_are_the_tables_and_not_the_files(tmp_path):
    kinds = {"t": "long", "x": "double", "d": "decimal(12,3)", "day": "timestamp_ntz", "seen": "timestamp"}
    columns = [column(*pair) for pair in kinds.items()] + [column("p", "long")]
    table = Table(tmp_path / "table", columns, ["typeWidening", "timestampNtz"], ["p"])
    rows = {"t": pa.array([1], pa.int8()), "x": pa.array([0.5], pa.float32()), "d": pa.array([7], pa.int32())}
    rows |= {"day": [date(2024, 3, 1)], "seen": pa.array([datetime(2024, 3, 1, 9)], pa.timestamp("ms")), "p": [0]}
    table.add("a.parquet", pa.table(rows), partitionValues={"p": "4"})
    got = table.read(*rows)
    wide = [pa.int64(), pa.float64(), pa.decimal128(12, 3), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64()]
    assert got.schema.types == wide
    assert [*got.to_pylist()[0].values()] == [1, 0.5, 7, datetime(2024, 3, 1), datetime(2024, 3, 1, 9, tzinfo=UTC), 4]


def test_a_partition_time_of_spark_needs_its_zone(tmp_path, cli):
    table = Table(tmp_path / "table", [column("t", "long"), column("hour", "timestamp")], [], ["hour"])
    with pq.ParquetWriter(table.root / "spark.parquet", pa.schema({"t": pa.int64()})) as writer:
        writer.write_table(pa.table({"t": [1]}))
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
    table.add("a.parquet", pa.table({"t": [1]}), partitionValues={"hour": "2024-03-01 09:00:00"})
    job = f"table {SUM} --metric 'max(to_unixtime(hour))'"
    assert cli(job).endswith(",1709283600\n")
    (table.root / "spark.parquet").replace(table.root / "a.parquet")
    assert "--type 'hour=timestamp[us,UTC]'" in cli(job, fails=True)
    assert cli(f"{job} --type 'hour=timestamp[us,America/Los_Angeles]'").endswith(f",{1709283600 + 8 * 3600}\n")
    assert cli(f"table {SUM}").endswith(",1\n")


def test_a_feature_that_is_not_known_is_refused_by_name(tmp_path, cli):
    Table(tmp_path / "table", [column("t", "long")], ["timeTravelToTheFuture"])
    assert "timeTravelToTheFuture" in cli(f"table {SUM}", fails=True)
