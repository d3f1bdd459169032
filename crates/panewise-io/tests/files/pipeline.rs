//! The stages of a run together: sorting, and waiting for a slow reader.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringViewArray};
use panewise_io::{Run, Source};

use crate::{Folder, job, rows_of};

fn source() -> Source {
    let mut rng = fastrand::Rng::with_seed(1);
    let columns: [(_, ArrayRef); 3] = [
        ("t", Arc::new(Int64Array::from_iter_values((0..6000).map(|row| row / 20)))),
        ("k", Arc::new(StringViewArray::from_iter_values((0..6000).map(|_| rng.u8(..40).to_string())))),
        ("p", Arc::new((0..6000).map(|_| Some(rng.i64(-2..2)).filter(|_| rng.bool())).collect::<Int64Array>())),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    Source::reader(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()))
}

#[test]
fn a_sorted_flush_gives_the_order_that_sorting_does() {
    for shape in [
        "key=k; size=20s; step=5s",
        "key=p; key=k; size=7s; fill=null; label=start",
        "key=k; gap=3s",
        "key=k; size=1m; step=10s; hours=00:00-00:02,00:03-00:04",
    ] {
        let sorted = |lateness: &str, threads| {
            let job = job(&format!("time=t; time_unit=s; metric=count(*); lateness={lateness}; {shape}"));
            Folder::new().finish(Run::new(&job, source()).sort(true).threads(threads)).unwrap()
        };
        let expected = sorted("0", 1);
        assert!(
            expected.len() > 10_000 && [1, 3].iter().all(|&threads| sorted("unbounded", threads) == expected),
            "{shape}"
        );
    }
}

#[test]
fn eight_and_sixteen_threads_give_the_bytes_of_one() {
    let folder = Folder::new();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut totals = std::collections::BTreeMap::<_, i64>::new();
    for file in 0..6 {
        let times: Vec<_> = (0..5000).map(|row| 50 * file + row / 100 + rng.i64(0..5)).collect();
        let keys: Vec<_> = times.iter().map(|_| rng.i64(0..300)).collect();
        let values: Vec<_> = times.iter().map(|_| rng.i64(0..1000)).collect();
        for ((time, key), value) in times.iter().zip(&keys).zip(&values) {
            *totals.entry((time / 60, *key)).or_default() += value;
        }
        let columns = [("t", times), ("k", keys), ("v", values)];
        let columns = columns.map(|(name, values)| (name, Arc::new(Int64Array::from(values)) as ArrayRef));
        folder.write(&format!("in/{file}.parquet"), crate::parquet(&RecordBatch::try_from_iter(columns).unwrap(), 700));
    }
    let run = |options: &str, threads| {
        let job = job(&format!("time=t; time_unit=s; key=k; lateness=5s; {options}"));
        Run::new(&job, Source::paths([folder.path("in")])).threads(threads).batch_size(300)
    };
    for shape in ["size=30s; step=10s", "size=10s; clock=stream; fill=ffill", "gap=2s", "rolling=-9s..2s"] {
        let rows =
            |threads| folder.finish(run(&format!("{shape}; metric=std(v / 7); metric=med(v)"), threads)).unwrap();
        let expected = rows(1);
        assert!(rows(8) == expected && rows(16) == expected, "{shape}");
    }
    let sums = folder.finish(run("size=1m; metric=sum(v)", 16).sort(true)).unwrap();
    assert!(
        sums.split('|').map(|row| row.rsplit(',').next().unwrap().parse::<i64>().unwrap()).eq(totals.into_values())
    );
}

#[test]
fn one_thread_gets_past_a_full_queue_of_output() {
    let (job, (sender, rows)) = (job("time=t; time_unit=s; size=1s; metric=count(*)"), channel());
    let slowly = move |batch: RecordBatch| {
        std::thread::sleep(Duration::from_millis(1));
        sender.send(batch.num_rows()).map_err(std::io::Error::other)
    };
    Run::new(&job, source()).threads(1).batch_size(60).on_windows(slowly).execute().unwrap();
    assert_eq!(rows.iter().sum::<usize>(), 300);
}

/// Files of 4,096 rows, each a second long. Their texts make a step of every few, so that windows lag behind rows.
fn write_many_steps(folder: &Folder, value_in: impl Fn(i64) -> i64) {
    for file in 0..24 {
        let numbers = |number: &dyn Fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..4096).map(number)));
        let texts = StringViewArray::from_iter_values((0..4096).map(|row| format!("{:0100}", row + file)));
        let columns: [(_, ArrayRef); 4] = [
            ("t", numbers(&|row| 1000 * file + row / 5)),
            ("k", numbers(&|row| row % 7)),
            ("v", numbers(&|_| value_in(file))),
            ("s", Arc::new(texts)),
        ];
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        folder.write(&format!("in/{file:02}.parquet"), crate::parquet(&rows, 4096));
    }
}

#[test]
fn windows_that_lag_behind_their_rows_are_all_written_before_a_checkpoint() {
    let folder = Folder::new();
    write_many_steps(&folder, |file| file);
    for (number, shape) in ["size=3s; step=100ms", "gap=100ms; clock=stream", "rolling=10ms"].iter().enumerate() {
        let job = job(&format!("time=t; time_unit=ms; key=k; {shape}; metric=sum(v); metric=sum(length(s))"));
        let run = || Run::new(&job, Source::paths([folder.path("in")]));
        let expected = folder.finish(run().threads(1)).unwrap();
        assert!(folder.finish(run().threads(2)).unwrap() == expected, "{shape}");

        let saving = || run().threads(2).checkpoint(folder.path(&format!("state-{number}"))).checkpoint_rows(40_000);
        let closed = folder.finish(saving().no_flush(true)).unwrap();
        saving().output(folder.path("flushed.csv")).execute().unwrap();
        let flushed = rows_of(&folder.path("flushed.csv"));
        assert!(format!("{closed}|{flushed}") == expected, "{shape}");
    }
}

#[test]
fn a_failure_that_lags_behind_its_rows_is_placed_at_or_before_them() {
    for failing in [2, 13, 22] {
        let folder = Folder::new();
        write_many_steps(&folder, |file| if file == failing { i64::MAX } else { 1 });
        let job = job("time=t; time_unit=ms; key=k; size=10ms; metric=sum(v); metric=sum(length(s))");
        let run = Run::new(&job, Source::paths([folder.path("in")])).threads(2);
        let message = folder.finish(run).unwrap_err().to_string();
        let (place, cause) = message.split_once(".parquet, at or after row 1:").unwrap();
        assert!(place[place.len() - 2..].parse::<i64>().unwrap() <= failing, "{message}");
        assert!(cause.contains("does not fit"), "{message}");
    }
}
