//! Events and probes as two inputs.

use fastrand::Rng;
use panewise::arrow::array::{ArrayRef, RecordBatch};
use panewise::arrow::compute::concat_batches;
use panewise::{Engine, Result};

use crate::random::{random_rows, to_batch};
use crate::support::*;

/// Pushes all events, and then all probes.
fn join(options: &str, events: &RecordBatch, probes: &RecordBatch) -> Result<Vec<String>> {
    let job = crate::support::options(options).lateness("unbounded").build()?;
    let mut engine = Engine::builder(&job, events.schema()).probes(probes.schema()).shards(2).build()?;
    engine.push(events)?.into_batch()?;
    engine.push_probes(probes)?.into_batch()?;
    Ok(text(&engine.flush()?.into_batch()?))
}

fn column(values: &str, kind: &str) -> ArrayRef {
    typed(&values.split(' ').collect::<Vec<_>>(), kind)
}

#[test]
fn two_inputs_equal_one_that_at_divides() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let job = crate::rolling::any_job(rng).to_builder().event_where("x is not null").probe_where("s is not null");
        let rows = random_rows(rng);
        let expected = try_run(&job.clone().at("n < 2").build().unwrap(), &to_batch(&rows)).unwrap();

        let job = job.set_all("at", [""; 0]).unwrap().build().unwrap();
        let schema = to_batch(&rows).schema();
        let builder =
            |rng: &mut Rng| Engine::builder(&job, schema.clone()).probes(schema.clone()).shards(rng.usize(1..4));
        let mut engine = builder(rng).build().unwrap();
        let mut answers = vec![];
        let is_probe = |n: Option<i64>| n.is_some_and(|n| n < 2);
        for run in rows.chunk_by(|a, b| is_probe(a.n) == is_probe(b.n)) {
            let output =
                if is_probe(run[0].n) { engine.push_probes(&to_batch(run)) } else { engine.push(&to_batch(run)) };
            answers.push(output.unwrap().into_batch().unwrap());
            if rng.u8(..30) == 0 {
                let mut snapshot = vec![];
                engine.snapshot(&mut snapshot).unwrap();
                engine = builder(rng).restore(&snapshot).unwrap();
            }
        }
        answers.push(engine.flush().unwrap().into_batch().unwrap());
        assert_eq!(concat_batches(&engine.output_schema(), &answers).unwrap(), expected, "seed {seed}");
    }
}

#[test]
fn each_side_has_its_own_names_units_and_types() {
    let events = batch([
        ("quoted", column("1500 2500 2600", "Int64")),
        ("ticker", column("7 7 8", "Int32")),
        ("size", column("10 20 30", "Int64")),
    ]);
    let probes =
        batch([("t", column("2 3", "Int64")), ("sym", column("7 8", "Float64")), ("size", column("L S", "Utf8"))]);
    let sides = "time=quoted; time_unit=ms; probe_time=t; probe_time_unit=s; key=ticker; probe_key=sym; rolling=1m";
    let answers = join(&format!("{sides}; metric=*; metric=max(size) + 1"), &events, &probes).unwrap();
    let after_time: Vec<_> = answers.iter().map(|row| row.split_once(' ').unwrap().1).collect();
    assert_eq!(after_time, ["7.0 L 11", "8.0 S 31"]);
}

#[test]
fn a_filter_applies_to_each_side_that_has_its_columns() {
    let events =
        batch([("t", seconds([1, 2, 3])), ("bid", column("10 99 12", "Int64")), ("v", column("1 1 0", "Int64"))]);
    let probes =
        batch([("t", seconds([4, 5, 6])), ("qty", column("5 500 9", "Int64")), ("v", column("1 1 0", "Int64"))]);
    let join = |filter: &str| join(&format!("rolling=unbounded; metric=sum(bid); {filter}"), &events, &probes);
    assert_eq!(join("where=bid < 50").unwrap(), ["4 22", "5 22", "6 22"]);
    assert_eq!(join("where=qty > 100").unwrap(), ["5 121"]);
    assert_eq!(join("where=v = 1").unwrap(), ["4 109", "5 109"]);
    assert_eq!(join("event_where=v = 0; probe_where=v = 1").unwrap(), ["4 12", "5 12"]);
    assert_fails(join("where=bid < qty"), "--event-where or --probe-where");
}

#[test]
fn what_would_quietly_match_nothing_is_refused() {
    let events = batch([
        ("t", seconds([1])),
        ("k", column("7", "Utf8")),
        ("id", column("9007199254740993", "Int64")),
        ("bid", column("1", "Int64")),
    ]);
    let probes = batch([
        ("t", seconds([2])),
        ("zoned", column("2024-01-01T00:00:00Z", r#"Timestamp(s, "UTC")"#)),
        ("k", column("7", "Int64")),
        ("id", column("9007199254740992", "Float64")),
        ("px", column("1", "Int64")),
    ]);
    for (options, words) in [
        ("key=k", "--type k=TYPE"),
        ("key=id", "more digits"),
        ("key=px", "--probe-key"),
        ("key=bid; probe_key=px; probe_key=k", "once for each --key"),
        ("probe_time=zoned", "wall-clock time"),
        ("time=zoned", "--probe-time"),
        ("time_unit=s", "neither side"),
        ("metric=px - bid", "last(bid)"),
        ("metric=max(px)", "column of the probes"),
    ] {
        assert_fails(join(&format!("rolling=1m; metric=count(*); {options}"), &events, &probes), words);
    }
}
