//! Runs whose rows take kilobytes each.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use panewise_io::{Run, Source};
use parquet::file::metadata::ParquetMetaDataReader;

use crate::{Folder, job};

/// Rows with a second each, in three keys, and a text of `width` bytes as a view.
fn input(folder: &Folder, rows: i64, width: usize) -> Source {
    let times: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).rev()));
    let keys = Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row % 3)));
    let texts = Arc::new(StringViewArray::from_iter_values((0..rows).map(|row| format!("{row:width$}"))));
    let batch = RecordBatch::try_from_iter([("t", times), ("k", keys), ("s", texts)]).unwrap();
    let mut writer = StreamWriter::try_new(vec![], &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    Source::paths([folder.write("in.arrows", writer.into_inner().unwrap())])
}

fn run(source: &Source, metric: &str) -> Run {
    Run::new(&job(&format!("time=t; time_unit=s; key=k; size=1s; lateness=unbounded; metric={metric}")), source.clone())
}

#[test]
fn batches_and_row_groups_end_by_bytes_wherever_the_engines_batches_end() {
    let folder = Folder::new();
    let source = input(&folder, 1200, 30_000);
    for name in ["out.parquet", "out.arrows"] {
        let written = |run: Run| {
            run.output(folder.path(name)).compression("none").execute().unwrap();
            fs::read(folder.path(name)).unwrap()
        };
        assert!(written(run(&source, "last(s)")) == written(run(&source, "last(s)").memory_limit(4 << 20)), "{name}");
    }
    // 280 rows are the fewest that take 8 MiB, and 559 the fewest that take the 16 MiB of a row group.
    let batches = StreamReader::try_new(File::open(folder.path("out.arrows")).unwrap(), None).unwrap();
    assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).collect::<Vec<_>>(), [280, 280, 280, 280, 80]);
    let file = ParquetMetaDataReader::new().parse_and_finish(&File::open(folder.path("out.parquet")).unwrap()).unwrap();
    assert_eq!(file.row_groups().iter().map(|group| group.num_rows()).collect::<Vec<_>>(), [559, 559, 82]);
}

#[test]
fn views_in_lists_are_written_once() {
    let folder = Folder::new();
    let source = input(&folder, 2000, 100);
    let written = |run: Run| {
        run.output(folder.path("out.arrows")).execute().unwrap();
        let bytes = fs::read(folder.path("out.arrows")).unwrap();
        assert!(bytes.len() < 2000 * 200, "{}", bytes.len());
        StreamReader::try_new(&bytes[..], None).unwrap().map(Result::unwrap).collect::<Vec<_>>()
    };
    assert_eq!(written(run(&source, "array_agg(s)")), written(run(&source, "array_agg(s)").memory_limit(200_000)));
}

#[test]
fn every_kind_of_window_spills_wide_rows_to_the_same_bytes() {
    let folder = Folder::new();
    let source = input(&folder, 600, 30_000);
    for windows in ["size=1s", "size=4s; step=2s", "key=k; size=1s; fill=ffill", "key=k; gap=1s", "rolling=3s"] {
        let job = job(&format!("time=t; time_unit=s; lateness=unbounded; metric=last(s); {windows}"));
        let written = |run: Run| {
            run.output(folder.path("out.arrows")).execute().unwrap();
            fs::read(folder.path("out.arrows")).unwrap()
        };
        let run = || Run::new(&job, source.clone());
        assert!(written(run()) == written(run().memory_limit(16 << 20)), "{windows}");
    }
}
