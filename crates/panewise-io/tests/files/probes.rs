//! `--probes`: a second input, merged by event time.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use fastrand::Rng;
use panewise_io::{Run, Source};

use crate::{Folder, assert_fails, job, parquet};

const JOB: &str = "time=t; time_unit=s; key=k; lateness=3s; rolling=-4s..1s; metric=p; metric=sum(e); metric=count(*)";

/// A time, a key and a value.
type Row = (Option<i64>, &'static str, i64);

fn random_rows(rng: &mut Rng) -> Vec<Row> {
    let (count, pace, jitter) = (rng.i64(0..120), rng.i64(1..4), rng.choice([0, 6]).unwrap());
    let row =
        |row| ((rng.u8(..30) > 0).then(|| row / pace + rng.i64(0..=jitter)), rng.choice(["a", "b", "c"]).unwrap(), row);
    (0..count).map(row).collect()
}

fn file(rows: &[Row], value: &str, rng: &mut Rng) -> Vec<u8> {
    let columns: [ArrayRef; 3] = [
        Arc::new(rows.iter().map(|row| row.0).collect::<Int64Array>()),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1))),
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))),
    ];
    parquet(&RecordBatch::try_from_iter(["t", "k", value].into_iter().zip(columns)).unwrap(), rng.usize(1..70))
}

#[test]
fn probes_equal_one_file_merged_a_row_at_a_time() {
    for seed in 0..40 {
        let (folder, rng) = (Folder::new(), &mut Rng::with_seed(seed));
        let (events, probes) = (random_rows(rng), random_rows(rng));
        let (mut events_left, mut probes_left) = (events.iter().peekable(), probes.iter().peekable());
        let mut merged = String::from("t,k,e,p\n");
        let time = |time: &Option<i64>| time.map(|time| time.to_string()).unwrap_or_default();
        loop {
            let next_probe = probes_left.peek().map(|probe| probe.0);
            if let Some((t, k, e)) = events_left.next_if(|event| next_probe.is_none_or(|probe| event.0 <= probe)) {
                writeln!(merged, "{},{k},{e},", time(t)).unwrap();
            } else if let Some((t, k, p)) = probes_left.next() {
                writeln!(merged, "{},{k},,{p}", time(t)).unwrap();
            } else {
                break;
            }
        }
        let one = Source::paths([folder.write("merged.csv", merged)]).r#type("e=int").r#type("p=int");
        let expected = folder.run(&format!("{JOB}; at=p is not null"), one).unwrap();
        let two = Source::paths([folder.write("events.parquet", file(&events, "e", rng))]);
        let two = two.probes(folder.write("probes.parquet", file(&probes, "p", rng)));
        let run = Run::new(&job(JOB), two).batch_size(rng.usize(1..100)).threads(rng.usize(1..4));
        assert_eq!(folder.finish(run).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn a_late_probe_is_named_by_its_own_file_and_row() {
    let folder = Folder::new();
    let source = Source::paths([folder.write("quotes.csv", "t,bid\n1,1\n2,2\n9,3\n")]);
    let source = source.probes(folder.write("trades.csv", "t\n1\n5\n3\n"));
    let options = "time=t; time_unit=s; rolling=unbounded; metric=last(bid)";
    assert_fails(folder.run(options, source.clone()), &["trades.csv, row 3", "--lateness"]);
    assert_fails(folder.run(&format!("{options}; at=bid > 1"), source.clone()), &["--at and --probes"]);
    assert_fails(folder.run(&options.replace("rolling=unbounded", "size=1h"), source), &["add --rolling"]);
}
