//! How the engine's cost grows with overlap, keys and input, and how quickly it answers.
#![allow(clippy::unwrap_used)]

mod data;

use std::time::Instant;

use panewise::Engine;

const BATCH: i64 = 1 << 15;

fn engine(options: &str) -> Engine {
    Engine::new(&data::job(options), data::rows(0..0, |_| 0, |_| 0).schema()).unwrap()
}

fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let outcome = work();
    (started.elapsed().as_secs_f64(), outcome)
}

/// 100 keys over 12 hours, with about 10 rows in a pane.
fn overlap() {
    let batches: Vec<_> =
        (0..132).map(|batch| data::rows(batch * BATCH..(batch + 1) * BATCH, |row| row * 10, |row| row % 100)).collect();
    for function in ["med", "nunique", "mode"] {
        let [low, high] = [15, 360].map(|overlap| {
            let run = |_| {
                let mut engine = engine(&format!("size={overlap}0s; step=10s; metric={function}(x)"));
                seconds(|| {
                    batches.iter().map(|batch| engine.push(batch).unwrap().count()).sum::<usize>()
                        + engine.flush().unwrap().count()
                })
                .0
            };
            (0..3).map(run).fold(f64::INFINITY, f64::min)
        });
        println!("{function}: {low:.3} s at an overlap of 15, {high:.3} s at 360: {:.2}x", high / low);
    }
}

/// Each row closes a window of its key, so each push gives output.
fn latency() {
    for (keys, size) in [(1000, 1), (1000, 100), (1_000_000, 1), (1_000_000, 100)] {
        let mut engine = engine("size=1s; metric=count(*); metric=avg(x); metric=max(x)");
        let mut rng = fastrand::Rng::with_seed(1);
        engine.push(&data::rows(0..keys, |_| 0, |row| row)).unwrap().for_each(drop);
        let push = |round: i64| {
            let batch = data::rows(0..size, |_| round * 1000, |_| rng.i64(0..keys));
            seconds(|| engine.push(&batch).unwrap().into_batch().unwrap()).0 * 1e6
        };
        let mut micros: Vec<_> = (1..=20_000).map(push).collect();
        micros.sort_by(f64::total_cmp);
        println!("{size} rows with {keys} keys held: median {:.1} us, p99 {:.1} us", micros[10_000], micros[19_800]);
    }
}

/// Scoring a live event: its features are due as soon as it is pushed.
fn rolling_latency() {
    let on_arrival = "answer=arrival; lateness=1m";
    // The last has rows up to 30 s out of order.
    for (keys, options, delay) in
        [(1000, "closed=left", 0), (100_000, "closed=left", 0), (1000, on_arrival, 0), (1000, on_arrival, 30_000)]
    {
        let mut engine = engine(&format!("rolling=1h; {options}; metric=count(*); metric=x / avg(x); metric=max(x)"));
        let mut rng = fastrand::Rng::with_seed(1);
        engine.push(&data::rows(0..1_000_000, |row| row * 5, |_| rng.i64(0..keys))).unwrap().for_each(drop);
        let push = |row: i64| {
            let behind = rng.i64(0..=delay);
            let batch = data::rows(row..row + 1, |row| row * 5 - behind, |_| rng.i64(0..keys));
            let (time, answer) = seconds(|| engine.push(&batch).unwrap().into_batch().unwrap());
            assert_eq!(answer.num_rows(), 1);
            time * 1e6
        };
        let mut micros: Vec<_> = (1_000_000..1_020_000).map(push).collect();
        micros.sort_by(f64::total_cmp);
        let (median, p99) = (micros[10_000], micros[19_800]);
        println!("a rolling row, {options}, {keys} keys, delays to {delay} ms: median {median:.1} us, p99 {p99:.1} us");
    }
}

fn passing_keys() {
    let mut engine = engine("size=1m; clock=stream; metric=sum(x)");
    for batch in 0..1526 {
        engine.push(&data::rows(batch * BATCH..(batch + 1) * BATCH, |row| row, |row| row / 3)).unwrap().for_each(drop);
        if [152, 1525].contains(&batch) {
            println!(
                "keys that pass, after {} rows: {} KiB of state",
                engine.stats().rows,
                engine.memory().total() >> 10
            );
        }
    }
}

fn snapshots() {
    let options = "size=10m; clock=stream; metric=count(*); metric=sum(k)";
    let mut bytes = vec![];
    let mut engine = engine(options);
    engine.push(&data::rows(0..1_000_000, |_| 0, |row| row * 7919)).unwrap().for_each(drop);
    let (saving, ()) = seconds(|| engine.snapshot(&mut bytes).unwrap());
    let (restoring, _) =
        seconds(|| Engine::builder(&data::job(options), engine.input_schema()).restore(&bytes).unwrap());
    println!("a million open windows: {} MiB, saved in {saving:.3} s, restored in {restoring:.3} s", bytes.len() >> 20);
}

fn main() {
    overlap();
    latency();
    rolling_latency();
    passing_keys();
    snapshots();
}
