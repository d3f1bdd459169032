//! Snapshots: old ones keep opening, and damaged ones are refused.

use panewise::arrow::array::RecordBatch;
use panewise::{Engine, Error, Job};

use crate::definitions::METRICS;
use crate::support::*;

const KINDS: [(&str, &str); 7] = [
    ("tumbling", "size=10s; origin=first-row; fill=ffill; update=5s"),
    ("hopping", "size=20s; step=5s; clock=stream; lateness=3s"),
    ("cumulative", "size=40s; step=10s; cumulative=true"),
    ("calendar", "size=2mo; step=1mo"),
    ("hours", "size=20s; step=10s; hours=00:00-00:01"),
    ("sessions", "gap=8s; lateness=5s"),
    ("bars", "weight=n; threshold=9"),
];

/// These came with version 2.
const LATER_KINDS: [(&str, &str); 5] = [
    ("held", "size=10s; step=5s; fill=linear; metric=twavg(x); metric=before(s); metric=increase(columns('n')) as up"),
    ("held-rolling", "rolling=-9s..-2s; lateness=3s; hold=20s; metric=twavg(x); metric=before(s); metric=rate(n)"),
    ("rolling", "rolling=-9s..2s; metric=s; metric=ema(x, 3); metric=max(deltas(x))"),
    ("rolling-revisited", "rolling=unbounded..-2s; lateness=3s; at=n > 3; metric=2rows: sum(x)"),
    ("rolling-rows", "rolling=3rows"),
];

/// And these with version 3.
const LATEST_KINDS: [(&str, &str); 3] = [
    ("bars-by-time", "weight=n; threshold=9; lateness=unbounded"),
    ("held-between", "size=3s; step=10s; metric=twavg(x); metric=before(s); metric=increase(n, 0.5)"),
    ("lines", "size=2s; fill=linear; having=count(*) < 9"),
];

/// And these with version 4.
const RANGED_KINDS: [(&str, &str); 3] = [
    (
        "rolling-totals",
        "rolling=unbounded; metric=ema(x, '5s'); metric=sum(deltas(x)); metric=2rows: sum(n); metric=lag(s)",
    ),
    ("rolling-arrival", "rolling=9s; lateness=9s; answer=arrival; metric=twavg(x); metric=-6s..-1s: sum(n)"),
    ("rolling-ranges", "rolling=unbounded..3s; metric=..1s: last(x); metric=nearest(s); metric=0..2s: sum(n)"),
];

/// This too came with version 4.
const STAGES: &str = "key=k; dedupe=s; dedupe_for=20s; size=5s; metric=sum(n) as n | rolling=2rows; metric=avg(n) as mean \
                      | size=10s; metric=max(mean) as most; metric=rank() over (order by most)";

/// The committed snapshots hold the first eight of these rows, so they must never change.
fn input() -> RecordBatch {
    let cycle = |values: &[&'static str]| values.iter().copied().cycle().take(12).collect::<Vec<_>>();
    batch([
        ("t", seconds([1, 2, 4, 9, 11, 12, 16, 17, 18, 22, 41, 42])),
        ("k", typed(&cycle(&["a", "null"]), "Utf8")),
        ("x", typed(&cycle(&["1.5", "null", "-2", "1.5", "7"]), "Float64")),
        ("n", typed(&cycle(&["3", "1", "4"]), "Int64")),
        ("s", typed(&cycle(&["p", "q", "null", "r", "p"]), "Utf8")),
    ])
}

/// One metric for each kind of state.
fn fixture_job(shape: &str) -> Job {
    let metrics = [
        "count(*)",
        "sum(n)",
        "sum(cast(x as decimal(9, 2)))",
        "skew(x)",
        "sum2(x)",
        "max(s)",
        "min(x)",
        "last(x)",
        "firstNot(s)",
        "imax(x)",
        "atImin(x, s)",
        "corr(x, n)",
        "wavg(x, n)",
        "med(x)",
        "mode(s)",
        "bit_or(n)",
    ];
    metrics.into_iter().fold(options(shape).key("k"), |job, metric| job.metric(metric)).build().unwrap()
}

fn snapshot_of(job: &Job) -> (Vec<String>, Vec<u8>) {
    let (mut engine, mut bytes) = (Engine::new(job, input().schema()).unwrap(), vec![]);
    let before = taken(engine.push(&input().slice(0, 8)));
    engine.snapshot(&mut bytes).unwrap();
    (before, bytes)
}

fn resume(job: &Job, snapshot: &[u8]) -> panewise::Result<Vec<String>> {
    let mut engine = Engine::builder(job, input().schema()).shards(2).restore(snapshot)?;
    drop(engine.push(&input().slice(8, 4))?);
    Ok(text(&engine.flush()?.into_batch()?))
}

#[test]
fn the_snapshots_of_every_format_still_open() {
    let kinds = KINDS.iter().map(|kind| (kind, &SNAPSHOT_VERSIONS[..]));
    let later = LATER_KINDS.iter().map(|kind| (kind, &SNAPSHOT_VERSIONS[1..]));
    let latest = LATEST_KINDS.iter().map(|kind| (kind, &SNAPSHOT_VERSIONS[2..]));
    let ranged = RANGED_KINDS.iter().map(|kind| (kind, &SNAPSHOT_VERSIONS[3..]));
    for ((name, shape), versions) in kinds.chain(later).chain(latest).chain(ranged) {
        let job = fixture_job(shape);
        let whole = text(&try_run(&job, &input()).unwrap());
        for &version in versions {
            let saved = std::fs::read(fixture(&format!("v{version}-{name}.snapshot"))).unwrap();
            let resumed = resume(&job, &saved).unwrap();
            if version < 3 && shape.contains("fill=linear") {
                // A full window with a null did not wait for the next value then, so it had been output.
                let closed = snapshot_of(&fixture_job(&shape.replace("linear", "null"))).0;
                let is_closed =
                    |row: &&String| closed.iter().any(|other| other.split(' ').take(3).eq(row.split(' ').take(3)));
                assert_eq!(resumed, whole.iter().filter(|row| !is_closed(row)).cloned().collect::<Vec<_>>());
            } else {
                assert_eq!([snapshot_of(&job).0, resumed].concat(), whole, "{name}, version {version}");
            }
        }
    }
}

#[test]
fn a_snapshot_of_stages_still_opens() {
    let job = staged(STAGES).build().unwrap();
    for version in &SNAPSHOT_VERSIONS[3..] {
        let saved = std::fs::read(fixture(&format!("v{version}-stages.snapshot"))).unwrap();
        assert_eq!(
            [snapshot_of(&job).0, resume(&job, &saved).unwrap()].concat(),
            text(&try_run(&job, &input()).unwrap())
        );
    }
}

#[test]
fn any_cut_or_flipped_byte_is_refused() {
    let job = job("size=10s; metric=sum(n)");
    let (_, bytes) = snapshot_of(&job);
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&bytes[..at], &flipped] {
            assert!(matches!(resume(&job, damaged), Err(Error::Snapshot(_))), "byte {at}");
        }
    }
}

#[test]
fn another_job_or_schema_is_refused_with_the_reason() {
    let (_, bytes) = snapshot_of(&job("size=1m; key=k; metric=max(x)"));
    assert!(resume(&job("size=60s; step=1m; closed=left; key=k; metric=max(x)"), &bytes).is_ok());
    assert_fails(resume(&job("size=2m; key=k; metric=max(x)"), &bytes), "size was 1m and is now 2m");
    let other = batch([("t", seconds([])), ("k", typed(&[], "Int64")), ("x", typed(&[], "Float64"))]);
    assert_fails(
        Engine::builder(&job("size=1m; key=k; metric=max(x)"), other.schema()).restore(&bytes),
        "another schema",
    );
}

/// Mutates snapshots and mends their checksums, so that the reader behind the checksum is reached.
#[test]
fn fuzz_the_reader() {
    let jobs =
        KINDS.iter().chain(&LATER_KINDS).chain(&LATEST_KINDS).chain(&RANGED_KINDS).map(|(_, shape)| fixture_job(shape));
    let seeds: Vec<_> = jobs.chain(staged(STAGES).build()).map(|job| (job.clone(), snapshot_of(&job).1)).collect();
    fuzz(100, |rng| {
        let (job, bytes) = &seeds[rng.usize(..seeds.len())];
        let mut body = bytes[..bytes.len() - 4].to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(12..body.len());
            body[at] = [0, 0xFF, 0x7F, rng.u8(..)][rng.usize(..4)];
        }
        body.extend(crc32fast::hash(&body).to_le_bytes());
        let restored = Engine::builder(job, input().schema()).restore(&body);
        assert!(!matches!(restored, Err(Error::Io(_) | Error::Unusable(_))));
    });
}

/// Splices together pieces of valid durations, metrics and fill rules.
#[test]
fn fuzz_the_option_parsers() {
    let pieces = [
        "1",
        "0",
        "9999999999999999999",
        ".",
        "-",
        "m",
        "mo",
        "ns",
        "y",
        "w",
        "µs",
        " ",
        ":",
        "::",
        " as ",
        "AS",
        "(",
        ")",
        ",",
        "\"",
        "'",
        "=",
        "ffill",
        "null",
        "é",
        "..",
        "x",
        "sum(x)",
        "09:30",
        "24:00",
    ];
    let names = [
        "size",
        "step",
        "offset",
        "lateness",
        "sub_window",
        "hours",
        "metric",
        "metric",
        "fill",
        "fill",
        "time",
        "origin",
    ];
    fuzz(3000, |rng| {
        let mut text: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        if rng.u8(..4) == 0 {
            text = METRICS[rng.usize(..METRICS.len())].0.replacen(['x', 'n', ')'][rng.usize(..3)], &text, 1);
        }
        let job = options("size=1d; metric=sum(x) as x").set(names[rng.usize(..names.len())], &text).unwrap().build();
        let outcome = job.and_then(|job| Engine::new(&job, input().schema()));
        assert!(
            outcome
                .as_ref()
                .err()
                .is_none_or(|error| matches!(error, Error::Job(text) if !text.contains("could not be planned"))),
            "{text:?}: {outcome:?}"
        );
    });
}

/// Runs `cases` seeds, or as many as fit in `PANEWISE_FUZZ_SECONDS`.
fn fuzz(cases: u64, case: impl Fn(&mut fastrand::Rng)) {
    let (started, seconds) = (
        std::time::Instant::now(),
        std::env::var("PANEWISE_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap()),
    );
    for seed in (0..).take_while(|seed| *seed < cases || started.elapsed().as_secs() < seconds) {
        let run = std::panic::AssertUnwindSafe(|| case(&mut fastrand::Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}

#[test]
#[ignore = "writes the fixtures of a new format version"]
fn write_fixtures() {
    let version = SNAPSHOT_VERSIONS[SNAPSHOT_VERSIONS.len() - 1];
    let is_missing = |(name, _): &(&str, _)| !fixture(&format!("v{version}-{name}.snapshot")).exists();
    for (name, shape) in KINDS.into_iter().chain(LATER_KINDS).chain(LATEST_KINDS).chain(RANGED_KINDS).filter(is_missing)
    {
        write_snapshot_fixture(name, &snapshot_of(&fixture_job(shape)).1);
    }
    if is_missing(&("stages", STAGES)) {
        write_snapshot_fixture("stages", &snapshot_of(&staged(STAGES).build().unwrap()).1);
    }
}

#[test]
fn a_snapshot_of_the_release_takes_a_metric_more() {
    let saved = std::fs::read(fixture("v2-hopping.snapshot")).unwrap();
    let earlier = fixture_job(KINDS[1].1);
    let later = earlier.to_builder().metric("max(n)").build().unwrap();
    let mut engine = Engine::builder(&later, input().schema()).restore_changed(&saved).unwrap();
    drop(engine.push(&input().slice(8, 4)).unwrap());
    let rows = taken(engine.flush());
    let (kept, added): (Vec<_>, Vec<_>) = rows.iter().filter_map(|row| row.rsplit_once(' ')).unzip();
    assert_eq!(kept, resume(&earlier, &saved).unwrap());
    assert!(added[0] == "null" && added[added.len() - 1] != "null", "{added:?}");
}
