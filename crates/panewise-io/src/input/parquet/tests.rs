//! The flat decoder against the `parquet` crate's own reader, and the pieces and batches that a file is read in.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float32Type, TimeUnit};
use bytes::Bytes;
use fastrand::Rng;
use panewise_core::internal::batch_bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use super::{ColumnReader, ParquetTable};
use crate::Result;
use crate::input::{BatchSize, Location, Piece, Request, Source, Table, unpacked};
use crate::input::{ReadOptions, Wanted};
use crate::priority::Priority;

fn random_file(random: &mut Rng) -> Vec<u8> {
    use DataType::{Boolean, Decimal128, Float32, Float64, Int16, Int32, Int64, Timestamp, UInt64, Utf8};
    let rows = random.usize(1..6000);
    let kinds = [Int64, Timestamp(TimeUnit::Microsecond, None), Float64, Float32, Int32, UInt64, Utf8, Int16, Boolean];
    // Parquet stores decimals in 4 bytes, in 8, or in as many as their digits need.
    let decimals = [Decimal128(random.u8(8..=18), 2), Decimal128(random.u8(19..=38), 12)];
    let column = |(index, kind): (usize, &DataType)| {
        let spread = 1 << random.u32(..15);
        let run = 1 << random.u32(..6);
        let absent = [0, 0, 3, 10][random.usize(..4)];
        let least = if kind.is_decimal() { -spread } else { 0 };
        let mut value = None;
        let next = |_| {
            if random.u32(..run) == 0 {
                value = (random.u32(..10) >= absent).then(|| random.i64(least..spread));
            }
            value
        };
        let column: ArrayRef = cast(&(0..rows).map(next).collect::<Int64Array>(), kind).expect("they are small");
        let is_nullable = column.null_count() > 0 || random.bool();
        (format!("c{index}"), column, is_nullable)
    };
    let columns = kinds.iter().chain(&decimals).enumerate().map(column);
    let batch = RecordBatch::try_from_iter_with_nullable(columns).expect("one length");
    let properties = WriterProperties::builder()
        .set_compression([Compression::SNAPPY, Compression::SNAPPY, Compression::LZ4_RAW][random.usize(..3)])
        .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][random.usize(..2)])
        .set_dictionary_enabled(random.u32(..4) > 0)
        .set_dictionary_page_size_limit(1 << random.u32(6..20))
        .set_write_batch_size(random.usize(1..500))
        .set_data_page_row_count_limit(random.usize(1..8000));
    let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(properties.build())).expect("plain types");
    writer.write(&batch).and_then(|()| writer.into_inner()).expect("it writes to memory")
}

fn open(bytes: &[u8]) -> Result<ParquetTable> {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, bytes).expect("room for it");
    ParquetTable::open(
        "test",
        Location::Spooled(Arc::new(file)),
        None,
        &ReadOptions::new(&Source::default(), Wanted::default())?,
        &Default::default(),
    )
}

/// The file's rows, and how many of its columns the flat decoder read.
fn read(bytes: &[u8], batch_size: usize) -> Result<(RecordBatch, usize)> {
    let table = open(bytes)?;
    let schema = table.schema();
    let mut batches = vec![];
    let columns: Vec<_> = (0..schema.fields().len()).collect();
    let request = Request {
        kinds: vec![],
        packed: columns.clone(),
        columns,
        batch_size: BatchSize::of_rows(batch_size),
        skip: 0,
        pruning: None,
    };
    for piece in table.pieces(&request)? {
        let Piece::Rows(rows) = piece? else { continue };
        for batch in rows {
            batches.push(unpacked(&batch?, &schema)?);
        }
    }
    let parts = table.parts(&(0..1), &request).map_or(vec![], |super::Opened { parts, .. }| parts);
    Ok((concat_batches(&schema, &batches)?, parts.iter().filter(|part| matches!(part, ColumnReader::Flat(..))).count()))
}

#[test]
fn flat_columns_are_read_as_the_parquet_crate_reads_them() {
    let mut flat = 0;
    for seed in 0..120 {
        let mut random = Rng::with_seed(seed);
        let bytes = random_file(&mut random);
        let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(bytes.clone())).expect("a whole file");
        let theirs = reader.with_batch_size(1 << 20).build().expect("a reader").next().expect("rows").expect("rows");
        let (ours, count) = read(&bytes, [7, 1000, 1 << 15][random.usize(..3)]).expect("a whole file");
        assert_eq!(ours.columns(), theirs.columns(), "seed {seed}");
        flat += count;
    }
    assert!(flat > 700, "only {flat} columns took the flat decoder");
}

#[test]
fn a_damaged_page_is_an_error_or_has_the_rows_that_the_footer_counts() {
    let mut refused = 0;
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let whole = random_file(&mut random);
        let rows = read(&whole, 1000).expect("a whole file").0.num_rows();
        let footer = u32::from_le_bytes(*whole[whole.len() - 8..].first_chunk().expect("a footer")) as usize;
        for _ in 0..25 {
            let mut bytes = whole.clone();
            bytes[random.usize(4..whole.len() - 8 - footer)] = random.u8(..);
            match read(&bytes, 1000) {
                Ok((batch, _)) => assert_eq!(batch.num_rows(), rows, "seed {seed}"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 20);
}

#[test]
fn row_groups_that_a_checkpoint_has_passed_are_not_decoded() {
    let batch = RecordBatch::try_from_iter([("t", Arc::new(Int64Array::from_iter_values(0..15_000)) as _)])
        .expect("one column");
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(5000)).build();
    let mut writer = ArrowWriter::try_new(vec![], batch.schema(), Some(properties)).expect("a plain type");
    let bytes = writer.write(&batch).and_then(|()| writer.into_inner()).expect("it writes to memory");
    let request = Request {
        columns: vec![0],
        kinds: vec![],
        packed: vec![],
        batch_size: BatchSize::of_rows(100),
        skip: 10_001,
        pruning: None,
    };
    let pieces = open(&bytes).and_then(|table| table.pieces(&request)).expect("a whole file");
    assert!(pieces.map(|piece| matches!(piece, Ok(Piece::Passed(5000)))).eq([true, true, false]));
}

#[test]
fn wide_rows_are_read_in_batches_of_about_the_bytes_that_are_meant() -> Result<()> {
    const ROWS: usize = 6000;
    let texts = |distinct: usize, width: usize| -> ArrayRef {
        Arc::new(StringArray::from_iter_values((0..ROWS).map(|row| format!("{:width$}", row % distinct))))
    };
    let lists = ListArray::from_iter_primitive::<Float32Type, _, _>((0..ROWS).map(|_| Some([Some(0.5); 250])));
    let numbers: ArrayRef = Arc::new(Int64Array::from_value(7, ROWS));
    let batch_size = BatchSize { rows: 1 << 15, priority: Priority::Memory { limit: 0 } };
    for (name, columns, group_rows, statistics) in [
        ("text", vec![texts(ROWS, 1000)], ROWS, EnabledStatistics::Chunk),
        ("small groups", vec![texts(ROWS, 1000)], 500, EnabledStatistics::None),
        ("a dictionary", vec![texts(20, 1000)], ROWS, EnabledStatistics::Chunk),
        ("a dictionary without sizes", vec![texts(20, 1000)], 1000, EnabledStatistics::None),
        ("several texts", vec![texts(ROWS, 200); 5], ROWS, EnabledStatistics::Chunk),
        ("lists", vec![Arc::new(lists)], ROWS, EnabledStatistics::Chunk),
        ("many numbers", vec![numbers; 125], ROWS, EnabledStatistics::Chunk),
    ] {
        let written = RecordBatch::try_from_iter((0..).map(|index| format!("c{index}")).zip(columns))?;
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(group_rows))
            .set_statistics_enabled(statistics);
        let mut writer = ArrowWriter::try_new(vec![], written.schema(), Some(properties.build())).expect("plain types");
        let bytes = writer.write(&written).and_then(|()| writer.into_inner()).expect("it writes to memory");
        let columns = (0..written.num_columns()).collect();
        let request = Request { columns, kinds: vec![], packed: vec![], batch_size, skip: 0, pruning: None };
        let mut batches = vec![];
        for piece in open(&bytes)?.pieces(&request)? {
            if let Piece::Rows(rows) = piece? {
                batches.extend(rows.collect::<Result<Vec<_>>>()?);
            }
        }
        let largest = batches.iter().map(batch_bytes).max().unwrap_or(0);
        assert!((1_900_000..2_200_000).contains(&largest), "{name}: {largest}");
        assert!(concat_batches(written.schema_ref(), &batches)?.columns() == written.columns(), "{name}");
    }
    Ok(())
}
