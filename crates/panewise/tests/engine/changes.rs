//! A job that changes while it is under way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use panewise::arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray};
use panewise::{Engine, Job, JobBuilder};

use crate::definitions::METRICS;
use crate::support::*;

const DAY: i64 = 86_400;

fn cases(usual: u64) -> u64 {
    std::env::var("PANEWISE_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

/// Each row is at most `disorder` behind.
fn random_input(rng: &mut Rng, count: i64, disorder: i64) -> RecordBatch {
    let mut some = |values: &[&'static str]| (0..count).map(|_| rng.choice(values).copied()).collect::<StringArray>();
    let (keys, letters) = (some(&["a", "b", "c"]), some(&["p", "q", "r"]));
    batch([
        ("t", seconds((0..count).map(|row| 100 + row - rng.i64(0..=disorder)))),
        ("k", Arc::new(keys)),
        (
            "x",
            Arc::new(
                (0..count).map(|_| (rng.u8(..6) > 0).then(|| f64::from(rng.i8(-9..9)) / 2.0)).collect::<Float64Array>(),
            ),
        ),
        ("y", Arc::new((0..count).map(|_| Some(f64::from(rng.u8(1..9)))).collect::<Float64Array>())),
        ("n", Arc::new((0..count).map(|_| Some(rng.i64(1..5))).collect::<Int64Array>())),
        ("s", Arc::new(letters)),
    ])
}

fn saved(engine: &mut Engine) -> Vec<u8> {
    let mut bytes = vec![];
    engine.snapshot(&mut bytes).unwrap();
    bytes
}

/// The output of `later` on the rest of `input`, after `earlier` has had its first `cut` rows.
fn changed(earlier: &str, later: &str, input: &RecordBatch, cut: usize) -> panewise::Result<Vec<String>> {
    let mut engine = Engine::new(&staged(earlier).build()?, input.schema())?;
    engine.push(&input.slice(0, cut))?.into_batch()?;
    let builder = Engine::builder(&staged(later).build()?, input.schema());
    assert_fails(builder.clone().restore(&saved(&mut engine)), "of another job");
    let mut engine = builder.restore_changed(&saved(&mut engine))?;
    drop(engine.push(&input.slice(cut, input.num_rows() - cut))?);
    Ok(text(&engine.flush()?.into_batch()?))
}

fn are_close(a: &str, b: &str) -> bool {
    a == b
        || a.parse::<f64>()
            .ok()
            .zip(b.parse::<f64>().ok())
            .is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * (1.0 + a.abs()))
}

#[test]
fn a_metric_is_as_if_it_had_always_been_there_or_else_null_in_a_window_that_had_begun() {
    // Each with how far a window begins before its first column, and the sizes that its metrics may have.
    let shapes: [(&str, i64, &[&str]); 9] = [
        ("size=10s; label=start", 0, &[""]),
        ("size=12s; step=3s; label=start; clock=stream", 0, &["", "6s: "]),
        ("size=2s; label=start; fill=null; closed=right", 0, &[""]),
        ("size=12s; step=4s; label=start; cumulative=true", 0, &[""]),
        ("gap=5s; label=start", 0, &[""]),
        ("weight=n; threshold=12; label=start", 0, &[""]),
        ("rolling=9s", 9, &["", "", "4s: "]),
        ("rolling=-6s..3s; clock=stream", 6, &["", "-2s..1s: "]),
        ("rolling=7s; answer=arrival", 7, &[""]),
    ];
    let (mut nulls, mut refusals) = (0, 0);
    for seed in 0..cases(150) {
        let rng = &mut Rng::with_seed(seed);
        let (shape, reach, sizes) = shapes[seed as usize % shapes.len()];
        let disorder = if shape.contains("weight") { 0 } else { 2 * rng.i64(0..2) };
        let input = random_input(rng, 120, disorder);
        // Neighbours in the list are those that share a state.
        let near = rng.usize(..METRICS.len() - 6);
        let mut pool: Vec<_> =
            (0..5).map(|at| if at < 4 { near + rng.usize(..6) } else { rng.usize(..METRICS.len()) }).collect();
        pool.sort_unstable();
        pool.dedup();
        let pool: Vec<_> =
            pool.iter().map(|&at| format!("{}{} as m{at}", rng.choice(sizes).unwrap(), METRICS[at].0)).collect();
        let job_of = |metrics: &[&String]| {
            let job = options(&format!("{shape}; key=k; lateness={disorder}s; metric=count(*) as rows"));
            metrics.iter().fold(job, |job, metric| job.metric(metric.as_str())).build().unwrap()
        };

        let mut snapshot = None;
        // For each metric, the clock when it came.
        let mut came = BTreeMap::new();
        for (first, count) in [(0, 40), (40, 5), (45, 75)] {
            let mut metrics: Vec<_> = pool.iter().filter(|_| rng.u8(..3) > 0).collect();
            rng.shuffle(&mut metrics);
            let job = job_of(&metrics);
            let builder = Engine::builder(&job, input.schema()).shards(rng.usize(1..=2));
            let engine = snapshot
                .as_deref()
                .map_or_else(|| builder.clone().build(), |saved| builder.clone().restore_changed(saved));
            let mut engine = match engine {
                Err(error) if job.is_rolling() && error.to_string().contains("keep their events") => {
                    refusals += 1;
                    break;
                }
                engine => engine.unwrap_or_else(|error| panic!("seed {seed}, {metrics:?}: {error}")),
            };
            came.retain(|metric, _| metrics.contains(metric));
            for metric in &metrics {
                came.entry(*metric).or_insert(engine.stream_clock().unwrap_or(i64::MIN));
            }
            let mut always = Engine::new(&job, input.schema()).unwrap();
            taken(always.push(&input.slice(0, first)));
            let [got, expected] =
                [&mut engine, &mut always].map(|engine| taken(engine.push(&input.slice(first, count))));
            snapshot = Some(saved(&mut engine));

            assert_eq!(got.len(), expected.len(), "seed {seed}");
            for (got, expected) in got.iter().zip(&expected) {
                let [got, expected] = [got, expected].map(|row| row.split(' ').collect::<Vec<_>>());
                assert_eq!(got[..3], expected[..3], "seed {seed}");
                let start = got[0].parse::<i64>().unwrap() - reach;
                for ((metric, got), expected) in metrics.iter().zip(&got[3..]).zip(&expected[3..]) {
                    let is_right = are_close(got, expected);
                    assert!(
                        is_right || (*got == "null" && start <= came[metric]),
                        "seed {seed}, {metric}: {got} for {expected}"
                    );
                    nulls += usize::from(!is_right);
                }
            }
        }
    }
    assert!(nulls > 100 && refusals < cases(150) / 10, "{nulls} nulls, {refusals} refusals");
}

#[test]
fn a_greater_lateness_opens_nothing_that_has_closed() {
    let shapes = ["size=5s", "size=6s; step=2s", "gap=3s", "rolling=6s", "size=2s; fill=null", "size=4s; dedupe=n"];
    for seed in 0..cases(100) {
        let rng = &mut Rng::with_seed(seed);
        let (shape, clock) = (shapes[seed as usize % shapes.len()], *rng.choice(&["key", "stream"]).unwrap());
        let job_of = |lateness: &str| -> JobBuilder {
            let rule = if shape.contains("rolling") || lateness == "unbounded" { "" } else { "late_rule=row" };
            options(&format!(
                "{shape}; key=k; clock={clock}; {rule}; lateness={lateness}; metric=count(*); metric=sum(n)"
            ))
        };
        let input = random_input(rng, 90, 12);
        let rows = text(&input);
        let mut marks = BTreeMap::new();
        let mut kept = vec![];
        let mut output = vec![];
        let mut snapshot: Option<Vec<u8>> = None;
        let mut lateness = rng.i64(0..3);
        for part in 0..6 {
            let builder = Engine::builder(&job_of(&format!("{lateness}s")).build().unwrap(), input.schema());
            let mut engine = snapshot
                .map_or_else(|| builder.clone().build(), |saved| builder.clone().restore_changed(&saved))
                .unwrap();
            for (row, text) in rows.iter().enumerate().skip(15 * part).take(15) {
                let cells: Vec<_> = text.split(' ').collect();
                let time: i64 = cells[0].parse().unwrap();
                let mark = marks.entry(if clock == "key" { cells[1] } else { "" }).or_insert(i64::MIN);
                kept.push(time >= *mark);
                *mark = (time - lateness).max(*mark);
                output.extend(taken(engine.push(&input.slice(row, 1))));
            }
            let late = kept.iter().filter(|is_kept| !**is_kept).count() as u64;
            assert_eq!(engine.stats().late_rows, late, "seed {seed}");
            snapshot = Some(saved(&mut engine));
            if part == 5 {
                output.extend(taken(engine.flush()));
            }
            lateness += [0, 1, 30][rng.usize(..3)];
        }
        let on_time = panewise::arrow::compute::filter_record_batch(&input, &kept.into()).unwrap();
        let expected = try_run(&job_of("unbounded").build().unwrap(), &on_time).unwrap();
        output.sort();
        assert_eq!(output, sorted_text(&expected), "seed {seed}");
    }
}

#[test]
fn another_condition_applies_to_the_windows_that_are_open() {
    let input = rows(&[(1, "a", 1), (2, "a", 2), (3, "b", 9), (11, "a", 5)]);
    let job = "key=k; size=10s; label=end; metric=sum(v) as total";
    let with = |having: &str| format!("{job}; having={having}");
    assert_eq!(changed(&with("count(*) > 5"), &with("count(*) > 1"), &input, 3).unwrap(), ["10 a 3"]);
    assert_eq!(changed(job, &with("total > 4"), &input, 3).unwrap(), ["10 b 9", "20 a 5"]);
    for later in [with("max(v) > 4"), with("most > 4") + "; metric=max(v) as most"] {
        assert_fails(changed(job, &later, &input, 3), "would drop the windows that are open");
    }
    let ranked =
        |most| format!("{job}; clock=stream; metric=rank() over (order by total) as place; having=place <= {most}");
    assert_eq!(changed(&ranked(2), &ranked(1), &input, 3).unwrap(), ["10 a 3 1", "20 a 5 1"]);
}

#[test]
fn a_holiday_may_change_until_the_job_comes_to_it() {
    let input = rows(&[(3600, "a", 1), (DAY + 3600, "a", 2), (2 * DAY + 3600, "a", 4), (3 * DAY + 3600, "a", 8)]);
    let job = "size=1h; hours=01:00-02:00; label=start; metric=sum(v)";
    let third = format!("{job}; holiday=1970-01-03");
    assert_eq!(changed(job, &third, &input, 2).unwrap(), ["90000 2", "262800 8"]);
    assert_eq!(changed(&third, job, &input, 2).unwrap(), ["90000 2", "176400 4", "262800 8"]);
    assert_fails(changed(job, &third, &input, 3), "has come to that day");

    // The second row closes the day, so that the window which a fill would give next is on the holiday.
    let input = rows(&[(DAY + 3600, "a", 1), (DAY + 9000, "a", 2), (3 * DAY + 3600, "a", 4)]);
    let [job, third] = [job, &third].map(|job| format!("{job}; fill=0"));
    assert_eq!(changed(&job, &third, &input, 1).unwrap(), ["90000 1", "262800 4"]);
    assert_fails(changed(&job, &third, &input, 2), "after that of the next window");
}

#[test]
fn a_stage_that_another_reads_may_only_lose_metrics() {
    let input = rows(&[(1, "a", 1), (6, "a", 2), (7, "a", 4), (21, "a", 8)]);
    let job = |first: &str, second: &str| {
        format!("size=5s; metric=sum(v) as s; {first} | size=20s; label=end; metric=max(s); {second}")
    };
    let earlier = job("metric=min(v)", "");
    assert_eq!(changed(&earlier, &job("", "metric=min(s)"), &input, 2).unwrap(), ["20 6 null", "40 8 8"]);
    for first in ["metric=max(v)", "having=s > 1"] {
        assert_fails(changed(&earlier, &job(first, ""), &input, 2), "a later stage has taken in");
    }
}

#[test]
fn what_would_falsify_the_state_is_refused() {
    let input = rows(&[(1, "a", 1), (12, "a", 2), (13, "a", 4)]);
    for (job, earlier, later, words) in [
        ("size=10s", "", "step=5s", "step was unstated"),
        ("size=10s", "", "where=v > 1", "where was unstated"),
        ("size=10s", "lateness=2s", "lateness=1s", "may only grow"),
        ("size=10s", "lateness=2s", "lateness=unbounded", "may only grow"),
        ("size=10s; fill=ffill", "", "metric=max(v)", "fill has kept"),
        ("size=10s", "", "metric=twavg(v)", "rows from any time before"),
        ("rolling=3rows", "", "metric=max(v)", "rows from any time before"),
        ("rolling=9s; answer=arrival", "", "lateness=1s", "kept in another way"),
    ] {
        let [earlier, later] = [earlier, later].map(|own| format!("{job}; metric=sum(v); {own}"));
        assert_fails(changed(&earlier, &later, &input, 2), words);
    }
}

/// The snapshots hold its first two rows, under `sum(v) as total` and `3s: max(v)`.
fn fixture_input() -> RecordBatch {
    rows(&[(1, "a", 1), (2, "a", 2), (3, "a", 4), (9, "a", 8)])
}

fn fixture_job(metrics: &str) -> Job {
    job(&format!("key=k; rolling=5s; {metrics}"))
}

/// The texts by which calls and ranges are found are part of the format.
#[test]
fn the_calls_of_every_format_that_has_them_are_still_found() {
    let job = fixture_job("metric=3s: max(v) + 1; metric=2 * sum(v); metric=min(v)");
    let mut seen = BTreeSet::new();
    for version in &SNAPSHOT_VERSIONS[4..] {
        let saved = std::fs::read(fixture(&format!("v{version}-changed.snapshot"))).unwrap();
        let mut engine = Engine::builder(&job, fixture_input().schema()).restore_changed(&saved).unwrap();
        drop(engine.push(&fixture_input().slice(2, 2)).unwrap());
        seen.insert(taken(engine.flush()));
    }
    assert_eq!(Vec::from_iter(seen), [["2 a 3 6 null", "3 a 5 14 null", "9 a 9 16 8"]]);
}

#[test]
#[ignore = "writes the fixtures of a new format version"]
fn write_fixtures() {
    let input = fixture_input();
    let mut engine = Engine::new(&fixture_job("metric=sum(v) as total; metric=3s: max(v)"), input.schema()).unwrap();
    taken(engine.push(&input.slice(0, 2)));
    write_snapshot_fixture("changed", &saved(&mut engine));
}
