//! Parquet and Arrow files that other writers make, and that other readers must open.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, RecordBatch, record_batch};
use arrow::ipc;
use panewise_io::{Run, Source};
use parquet::arrow::ArrowWriter;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::statistics::Statistics;

use crate::{Folder, assert_fails, job, parquet};

const COUNT: &str = "time=t; time_unit=s; size=1h; label=start; metric=count(*)";

#[test]
fn floats_are_marked_with_an_order_that_old_readers_know() {
    let folder = Folder::new();
    let source = Source::paths([folder.write("in.csv", "t,v\n1,1.5\n")]);
    Run::new(&job(&format!("{COUNT}; metric=avg(v)")), source).output(folder.path("out.parquet")).execute().unwrap();
    let file = std::fs::File::open(folder.path("out.parquet")).unwrap();
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    assert_eq!(metadata.file_metadata().column_order(2), ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED));
}

#[test]
fn a_big_endian_stream_is_refused() {
    let batch = record_batch!(("t", Int64, [1])).unwrap();
    let mut writer = ipc::writer::StreamWriter::try_new(vec![], &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    let mut stream = writer.into_inner().unwrap();
    // The writer leaves the byte order out. In its place in the schema's table goes the place of the fields,
    // whose offset is not zero, and so does not say little-endian.
    let schema = ipc::root_as_message(&stream[8..]).unwrap().header_as_schema().unwrap();
    let table = 8 + schema._tab.loc();
    let back = i32::from_le_bytes(stream[table..table + 4].try_into().unwrap());
    let entries = table.checked_add_signed(-back as isize).unwrap();
    let fields = entries + usize::from(ipc::Schema::VT_FIELDS);
    stream.copy_within(fields..fields + 2, entries + usize::from(ipc::Schema::VT_ENDIANNESS));
    let folder = Folder::new();
    assert_fails(folder.run(COUNT, Source::paths([folder.write("in.arrows", stream)])), &["byte order"]);
}

#[test]
fn old_statistics_of_unsigned_times_prune_nothing() {
    let file = bytes::Bytes::from(parquet(&record_batch!(("t", UInt32, [3600, 3_000_000_000])).unwrap(), 2));
    let mut metadata = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().into_builder();
    let mut groups = metadata.take_row_groups();
    let signed = Statistics::int32(Some(3_000_000_000_u32 as i32), Some(3600), None, Some(0), true);
    let column = &mut groups[0].columns_mut()[0];
    *column = column.clone().into_builder().set_statistics(signed).build().unwrap();
    let footer = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
    let mut file = file[..file.len() - 8 - footer].to_vec();
    ParquetMetaDataWriter::new(&mut file, &metadata.set_row_groups(groups).build()).finish().unwrap();
    let folder = Folder::new();
    let source = Source::paths([folder.write("in.parquet", file)]);
    assert_eq!(folder.run(&format!("{COUNT}; until=2000-01-01"), source).unwrap(), "1970-01-01T01:00:00Z,1");
}

#[test]
fn dates_in_sparks_old_calendar_are_refused_only_where_it_differs() {
    let read = |day: i32| {
        let batch = RecordBatch::try_from_iter([("t", Arc::new(Date32Array::from(vec![day])) as ArrayRef)]).unwrap();
        let mut writer = ArrowWriter::try_new(vec![], batch.schema(), None).unwrap();
        writer.append_key_value_metadata(KeyValue::new("org.apache.spark.legacyDateTime".into(), String::new()));
        writer.write(&batch).unwrap();
        let folder = Folder::new();
        let source = Source::paths([folder.write("in.parquet", writer.into_inner().unwrap())]);
        folder.run("time=t; size=1d; label=start; metric=count(*)", source)
    };
    assert_eq!(read(1).unwrap(), "1970-01-02,1");
    assert_fails(read(-300_000), &["1582", "Spark"]);
}
