//! The encoders against the `parquet` crate's reader.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{Compression, Encoding};

use super::ParquetSink;
use crate::output::{Sink, buffered};
use crate::priority::Priority;

fn written(rows: &RecordBatch, batch_rows: usize, packs_text: bool) -> Arc<File> {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let mut sink =
        ParquetSink::new(buffered(file.clone()), rows.schema_ref(), Compression::SNAPPY, Priority::Speed).unwrap();
    let packed = |(field, column): (&Arc<arrow::datatypes::Field>, &ArrayRef)| {
        let packed = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let is_packed = packs_text && column.data_type() == &DataType::Utf8;
        (field.name().clone(), if is_packed { cast(column, &packed).unwrap() } else { column.clone() })
    };
    let rows = RecordBatch::try_from_iter(rows.schema_ref().fields().iter().zip(rows.columns()).map(packed)).unwrap();
    for first in (0..rows.num_rows()).step_by(batch_rows) {
        sink.write(&rows.slice(first, batch_rows.min(rows.num_rows() - first))).unwrap();
    }
    sink.finish().unwrap();
    file
}

fn reader(file: &File) -> ParquetRecordBatchReaderBuilder<File> {
    ParquetRecordBatchReaderBuilder::try_new(file.try_clone().unwrap()).unwrap()
}

fn random_rows(rng: &mut Rng, rows: usize) -> RecordBatch {
    let mut words = || {
        let bits = rng.u32(..64);
        let nulls = [0.0, 0.0, 0.01, 0.7, 1.0][rng.usize(..5)];
        let choices: Vec<_> = (0..[1, 5, 300, rows][rng.usize(..4)]).map(|_| rng.i64(..) >> bits).collect();
        (0..rows).map(|_| (rng.f64() >= nulls).then(|| choices[rng.usize(..choices.len())])).collect::<Int64Array>()
    };
    let special = [0.0, -0.0, f64::INFINITY, f64::NAN];
    let floats: Float64Array = words().unary(|word| special.get(word as usize).copied().unwrap_or(word as f64 / 7.0));
    let text =
        |word: i64| if word == 0 { String::new() } else { format!("é{word:0width$}", width = word as usize % 70) };
    let texts: StringArray = words().iter().map(|word| word.map(text)).collect();
    let columns: [(&str, ArrayRef); 6] = [
        ("integers", Arc::new(words())),
        ("times", cast(&words(), &DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))).unwrap()),
        ("floats", Arc::new(floats)),
        ("views", cast(&texts, &DataType::Utf8View).unwrap()),
        ("texts", Arc::new(texts)),
        ("flags", cast(&words(), &DataType::Boolean).unwrap()),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The file must have one group.
fn check_bounds(file: &File, rows: &RecordBatch, seed: u64) {
    let reader = reader(file);
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let stored = StatisticsConverter::try_new(field.name(), reader.schema(), reader.parquet_schema()).unwrap();
        let groups = reader.metadata().row_groups();
        assert_eq!(stored.row_group_null_counts(groups).unwrap().value(0), column.null_count() as u64, "seed {seed}");
        let least = arrow::array::Scalar::new(stored.row_group_mins(groups).unwrap());
        let greatest = stored.row_group_maxes(groups).unwrap();
        let has_nan = column.as_primitive_opt::<Float64Type>().is_some_and(|own| own.iter().flatten().any(f64::is_nan));
        if !field.data_type().is_string() {
            assert_eq!(greatest.is_null(0), has_nan || column.null_count() == column.len(), "seed {seed}");
        }
        let above = gt_eq(column, &least).unwrap();
        let below = lt_eq(column, &arrow::array::Scalar::new(greatest)).unwrap();
        assert_eq!(above.false_count() + below.false_count(), 0, "seed {seed}, {field}");
    }
}

#[test]
fn the_parquet_crate_reads_back_the_rows_and_true_bounds() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let count = if seed % 30 == 0 { 40_000 } else { [1, 2, 64, 65, 257, 700][rng.usize(..6)] };
        let rows = random_rows(rng, count);
        let file = written(&rows, rng.usize(count / 100 + 1..=count), rng.bool());
        let read: Vec<_> = reader(&file).build().unwrap().map(Result::unwrap).collect();
        assert_eq!(concat_batches(rows.schema_ref(), &read).unwrap(), rows, "seed {seed}");
        check_bounds(&file, &rows, seed);
    }
}

#[test]
fn differences_of_every_width_are_read_back() {
    let rng = &mut Rng::with_seed(1);
    let mut sum = 0_i64;
    let mut next = |row: u32| {
        sum = sum.wrapping_add((rng.u64(..) >> (row / 256)) as i64);
        sum
    };
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values((0..64 * 256).map(&mut next)));
    let rows = RecordBatch::try_from_iter([("sums", column)]).unwrap();
    let read = reader(&written(&rows, 1000, false)).with_batch_size(rows.num_rows()).build().unwrap().next();
    assert_eq!(read.unwrap().unwrap(), rows);
}

#[test]
fn the_bytes_do_not_depend_on_how_the_rows_came() {
    use std::io::{Read, Seek};
    let bytes = |file: Arc<File>| {
        let mut bytes = vec![];
        (&*file).rewind().and_then(|()| (&*file).read_to_end(&mut bytes)).unwrap();
        bytes
    };
    let rows = random_rows(&mut Rng::with_seed(3), 140_000);
    assert!(bytes(written(&rows, 9001, true)) == bytes(written(&rows, 140_000, false)));
}

#[test]
fn a_column_is_stored_by_what_it_holds() {
    let rng = &mut Rng::with_seed(1);
    let count = 20_000;
    let columns: [(&str, ArrayRef); 4] = [
        ("times", Arc::new(Int64Array::from_iter_values((0..count).map(|row| row * 1000 + rng.i64(..900))))),
        ("bounds", Arc::new(Int64Array::from_iter_values((0..count).map(|_| rng.i64(0..100) << 30)))),
        ("prices", Arc::new(Float64Array::from_iter_values((0..count).map(|_| f64::from(rng.u8(..)) / 100.0)))),
        ("means", Arc::new(Float64Array::from_iter_values((0..count).map(|_| rng.f64())))),
    ];
    let reader = reader(&written(&RecordBatch::try_from_iter(columns).unwrap(), 4096, false));
    let expected = [Encoding::DELTA_BINARY_PACKED, Encoding::RLE_DICTIONARY, Encoding::RLE_DICTIONARY, Encoding::PLAIN];
    for (chunk, encoding) in reader.metadata().row_group(0).columns().iter().zip(expected) {
        assert!(chunk.page_encoding_stats_mask().unwrap().is_only(encoding), "{}", chunk.column_path());
        assert_eq!(chunk.compression(), Compression::UNCOMPRESSED, "{}", chunk.column_path());
    }
}
