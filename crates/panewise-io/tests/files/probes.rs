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

#[test]
fn late_rows_of_both_sides_are_saved_with_their_own_columns() {
    let folder = Folder::new();
    let source = Source::paths([folder.write("quotes.csv", "t,size\n5,100\n1,200\n")]);
    let source = source.probes(folder.write("trades.csv", "t,size,id\n6,L,1\n2,S,2\n"));
    let job = job("time=t; time_unit=s; lateness=0; rolling=unbounded; metric=sum(size)");
    folder.finish(Run::new(&job, source).late_output(folder.path("late.csv"))).unwrap();
    let late = std::fs::read_to_string(folder.path("late.csv")).unwrap();
    assert_eq!(late, "t,size,size_probe,id,_is_probe\n1,200,,,false\n2,,S,2,true\n");
}

#[test]
fn bad_lines_on_either_side_hold_nothing_back() {
    let folder = Folder::new();
    let source = Source::paths([folder.write("quotes.csv", "t,bid\n1,10\n2,1,2,3\n4,12\n")]).on_error("skip");
    let source = source.probes(folder.write("trades.csv", "t,id\n3,1\n4,4,4\n5,2\n"));
    let rows = folder.run("time=t; time_unit=s; rolling=unbounded; metric=id; metric=last(bid)", source).unwrap();
    assert_eq!(rows, "1970-01-01T00:00:03Z,1,10|1970-01-01T00:00:05Z,2,12");
}

#[test]
fn partitions_choose_on_the_side_that_has_them() {
    let folder = Folder::new();
    folder.write("quotes/venue=X/1.csv", "t,bid\n1,10\n");
    folder.write("quotes/venue=Y/1.csv", "t,bid\n2,99\n");
    folder.write("trades/day=1/1.csv", "t\n3\n");
    folder.write("trades/day=2/1.csv", "t\n4\n");
    let run = |condition: &str| {
        let source = Source::paths([folder.path("quotes")]).probes(folder.path("trades")).partitions(condition);
        folder.run("time=t; time_unit=s; rolling=unbounded; metric=last(bid)", source)
    };
    assert_eq!(run("venue = 'X'").unwrap(), "1970-01-01T00:00:03Z,10|1970-01-01T00:00:04Z,10");
    assert_eq!(run("day = 2").unwrap(), "1970-01-01T00:00:04Z,99");
    assert_fails(run("venue = 'X' and day = 2"), &["--partitions", "no column"]);
}

#[test]
fn keys_that_are_the_same_numbers_spelled_in_two_ways_are_refused() {
    let folder = Folder::new();
    let run = |of_events: &str, of_probes: &str, kind: Option<&str>| {
        let source = Source::paths([folder.write("events.csv", format!("t,k,bid\n1,{of_events},10\n"))]);
        let source = source.probes(folder.write("probes.csv", format!("t,k\n2,{of_probes}\n")));
        let source = kind.into_iter().fold(source, |source, kind| source.r#type(format!("k={kind}")));
        folder.run("time=t; time_unit=s; key=k; rolling=unbounded; metric=last(bid)", source)
    };
    for (of_events, of_probes) in [("7", "7.0"), ("007", "7")] {
        assert_fails(run(of_events, of_probes, None), &["--type k=float"]);
        assert!(run(of_events, of_probes, Some("float")).unwrap().ends_with(",10"));
        assert!(run(of_events, of_probes, Some("text")).unwrap().ends_with(','));
    }
    assert!(run("007", "007", None).unwrap().ends_with(",007,10"));
    assert!(run("01234", "90210", None).unwrap().ends_with(",90210,"));
}

/// Each folder was left after a night over the two files that are beside them.
#[test]
fn the_checkpoints_of_a_join_still_open() {
    const JOB: &str = "time=t; time_unit=s; key=k; rolling=unbounded; metric=qty; metric=last(bid); \
                       metric=nunique(bid); metric=sum(abs(deltas(bid))); metric=2rows: sum(bid); metric=5s: max(bid)";
    let saved = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoints");
    for version in ["v3-join", "v4-join"] {
        let folder = Folder::new();
        for file in std::fs::read_dir(saved.join(version)).unwrap().map(Result::unwrap) {
            folder.write(&format!("state/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
        }
        let source = || Source::paths([folder.path("quotes")]).probes(folder.path("trades"));
        for side in ["quotes", "trades"] {
            folder.write(&format!("{side}/1.csv"), std::fs::read(saved.join(format!("{side}.csv"))).unwrap());
        }
        let first = folder.finish(Run::new(&job(JOB), source()).no_flush(true)).unwrap();
        folder.write("quotes/2.csv", "t,k,bid\n9,a,10\n11,b,25\n");
        // The trades' own `bid` is not read, and must not be taken for that of the quotes.
        folder.write("trades/2.csv", "t,k,qty,bid\n10,a,4,1\n12,b,5,2\n");
        let rest = Run::new(&job(JOB), source()).checkpoint(folder.path("state")).output(folder.path("rest.csv"));
        rest.execute().unwrap();
        let rest = crate::rows_of(&folder.path("rest.csv"));
        assert_eq!(format!("{first}|{rest}"), folder.run(JOB, source()).unwrap(), "{version}");
    }
}
