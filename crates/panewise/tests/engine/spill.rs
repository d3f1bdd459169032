//! An engine that spills gives the rows, order and bits of one that has room.

use fastrand::Rng;
use panewise::arrow::array::RecordBatch;
use panewise::{Engine, Error, Job, Result, Stats};
use panewise_core::internal::spilling;

use crate::oracle::Row;
use crate::random::{pick, to_batch};

/// How rows lie in time.
#[derive(Clone, Copy, Debug)]
enum Order {
    None,
    Exact,
    Nearly,
    Backwards,
    /// Seven sources one after another, each in order.
    Sources,
    /// None, with a third of the rows in one second and a few far from all others.
    Lumpy,
}

/// With floats whose sums depend on their order.
fn rows(rng: &mut Rng, count: i64, keys: u8, seconds: i64, order: Order) -> RecordBatch {
    let row = |row: i64| Row {
        t: match order {
            Order::Exact => seconds * row / count,
            Order::Nearly => seconds * row / count + rng.i64(-16..50),
            Order::Backwards => -seconds * row / count,
            Order::Sources => seconds * (7 * row % count) / count,
            Order::Lumpy if row % 3 == 0 => 77,
            Order::Lumpy if row % 500 == 1 => seconds * rng.i64(-3..4),
            Order::None | Order::Lumpy => rng.i64(-seconds / 3..seconds),
        },
        k: rng.u8(..keys).checked_sub(1),
        x: (rng.u8(..9) > 0).then(|| rng.f64()),
        n: Some(rng.i64(0..5)),
        s: Some(rng.u8(b'p'..=b'r')),
    };
    to_batch(&(0..count).map(row).collect::<Vec<_>>())
}

/// The output, the counts, and the bytes of the state before the flush.
fn run(mut engine: Engine, input: &RecordBatch) -> Result<(RecordBatch, Stats, usize)> {
    for start in (0..input.num_rows()).step_by(1500) {
        assert_eq!(engine.push(&input.slice(start, 1500.min(input.num_rows() - start)))?.count(), 0);
    }
    let bytes = engine.memory().total();
    Ok((engine.flush()?.into_batch()?, engine.stats(), bytes))
}

/// Runs `job` in memory, and then within a `share`th of what that took.
fn compare(job: &Job, input: &RecordBatch, share: usize, threads: usize) -> Result<()> {
    let builder = Engine::builder(job, input.schema()).threads(threads);
    let (expected, expected_stats, bytes) = run(builder.clone().build()?, input)?;
    let (windows, stats, _) = run(spilling(builder.memory_limit(bytes / share)).build()?, input)?;
    assert!(windows == expected && stats == expected_stats, "{job:?}");
    Ok(())
}

#[test]
fn random_jobs_spill_to_the_same_output() {
    let cases = std::env::var("PANEWISE_CASES").map_or(24, |cases| cases.parse().unwrap());
    let mut compared = 0;
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let job = if rng.u8(..4) == 0 { crate::rolling::any_job(rng) } else { crate::random::job(rng).1 };
        let unset = |job: panewise::JobBuilder, name| job.set_all(name, [""; 0]).unwrap();
        let unbounded = ["force_trigger", "update"].into_iter().fold(job.to_builder().lateness("unbounded"), unset);
        let unbounded = if rng.u8(..4) == 0 { unset(unbounded, "key") } else { unbounded };
        let unbounded = if rng.u8(..4) == 0 { unbounded.from("1969-12-31T23:00:00") } else { unbounded };
        let Some(job) = unbounded.build().ok().filter(|job| job.get("threshold").is_empty()) else { continue };
        let keys = pick(rng, &[1, 1, 3, 40]);
        let order =
            pick(rng, &[Order::None, Order::Exact, Order::Nearly, Order::Backwards, Order::Sources, Order::Lumpy]);
        let input = rows(rng, 2500, keys, 4000 / i64::from(keys), order);
        match compare(&job, &input, pick(rng, &[1, 3, 8]), rng.usize(1..4)) {
            Ok(()) => compared += 1,
            Err(error) => assert!(matches!(error, Error::MemoryLimit(_)), "seed {seed}: {error}"),
        }
    }
    assert!(compared > cases / 3, "{compared}");
}

#[test]
fn a_state_of_many_times_the_limit_is_divided_by_key_or_by_time() {
    let rng = &mut Rng::with_seed(1);
    for (options, keys, share, order) in [
        ("key=k; gap=3s", 250, 60, Order::None),
        (
            "key=k; size=5m; step=1m; fill=ffill; clock=stream; from=1969-12-31T19:00:00; origin=first-row",
            250,
            15,
            Order::None,
        ),
        ("size=4s; step=2s; closed=right; metric=twavg(x)", 1, 10, Order::None),
        ("key=k; size=7s; step=9s; having=count(*) > 1", 2, 10, Order::Sources),
        ("rolling=-9s..4s", 1, 10, Order::None),
        ("rolling=-9s..-7s", 1, 10, Order::Backwards),
        // The delay is far more than the limit holds, and the window is not.
        ("rolling=-3h..-10790s; metric=n", 1, 20, Order::None),
        ("rolling=-3h..-10790s; at=n < 2; metric=s; from=1970-01-01T03:00:00", 1, 20, Order::Exact),
        ("gap=1s", 1, 3, Order::Nearly),
        ("gap=2s", 1, 10, Order::None),
        ("key=k; gap=2s; metric=array_agg(n)", 2, 10, Order::Sources),
        // The first spans are too long, and are written again.
        ("size=1s", 1, 100, Order::None),
        ("size=1s", 1, 10, Order::Lumpy),
        ("size=1s; fill=0; from=1969-12-31T22:00:00", 1, 150, Order::Sources),
        ("size=2s; fill=linear; from=1969-12-31T19:00:00; until=1970-01-01T11:00:00", 1, 10, Order::None),
        ("key=k; size=2s; fill=ffill; fill_limit=2", 3, 20, Order::None),
        // Some keys end with windows that wait for a line, and those come after all others.
        ("key=k; size=5m; fill=linear; fill_limit=2", 250, 15, Order::None),
        ("key=k; size=2s; fill=0; from=1969-12-31T23:00:00", 2, 10, Order::Exact),
        ("key=k; size=2s; fill=0; from=1969-12-31T19:00:00", 3, 20, Order::None),
    ] {
        let job = crate::support::job(&format!("{options}; lateness=unbounded; metric=sum(x); metric=med(x)"));
        compare(&job, &rows(rng, 20_000, keys, 15_000, order), share, 2)
            .unwrap_or_else(|error| panic!("{options}: {error}"));
    }
}

#[test]
fn one_window_that_does_not_fit_is_refused() {
    let job = crate::support::job("size=1y; lateness=unbounded; metric=med(x)");
    crate::support::assert_fails(
        compare(&job, &rows(&mut Rng::with_seed(1), 20_000, 1, 90, Order::None), 8, 1),
        "temporary files",
    );
}
