//! Jobs of several stages: each gives what it would on its source's whole output, and gives it as soon as it can.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use panewise::arrow::array::*;
use panewise::{Engine, Job};

use crate::random::pick;
use crate::support::*;

/// Rows of the time `t`, the keys `k` and `g`, and a float `x` whose sums depend on their order.
fn random_input(rng: &mut Rng) -> RecordBatch {
    let jitter = pick(rng, &[0, 0, 4, 12]);
    let keys = pick(rng, &[1, 3, 8]);
    let mut now = pick(rng, &[-150, 1_700_000_013]);
    let mut rows = vec![];
    for _ in 0..pick(rng, &[1, 60, 250]) {
        now += if rng.f64() < 0.03 { 40 } else { pick(rng, &[0, 0, 1, 1, 3]) };
        rows.push((now - rng.i64(0..=jitter), rng.i64(0..keys), (rng.f64() > 0.1).then(|| rng.f64() * 10.0 - 3.0)));
    }
    batch([
        ("t", seconds(rows.iter().map(|row| row.0))),
        ("k", Arc::new(rows.iter().map(|row| (row.1 > 0).then(|| format!("k{}", row.1))).collect::<StringArray>())),
        ("g", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1 % 2)))),
        ("x", Arc::new(rows.iter().map(|row| row.2).collect::<Float64Array>())),
    ])
}

struct Stage {
    /// All but those of the time, the keys and the clocks.
    options: String,
    keys: Vec<&'static str>,
    is_rolling: bool,
    /// Whether it says that it is closed on the right.
    is_right: bool,
}

fn random_stage(rng: &mut Rng, keys: Vec<&'static str>, is_last: bool) -> Stage {
    let mut options = match rng.u8(..12) {
        0 => format!("weight=1; threshold={}", pick(rng, &[1, 3])),
        1 | 2 => format!("gap={}s", pick(rng, &[1, 4, 12])),
        3..=5 => format!("rolling={}", pick(rng, &["3rows", "10s", "-10s..5s", "-20s..-4s", "unbounded", "0..9s"])),
        6 => "size=20s; step=5s; cumulative=true".into(),
        7 => format!("size={}s; step=4s", pick(rng, &[3, 8, 10])),
        _ => format!("size={}s", pick(rng, &[2, 5, 10, 30])),
    };
    let is_grid = options.starts_with("size");
    let is_rolling = options.starts_with("rolling");
    let looks_ahead = options.ends_with("..5s") || options.ends_with("..9s");
    let is_right = is_grid && rng.u8(..4) == 0;
    let updates = is_grid && is_last && rng.u8(..12) == 0;
    let mut add = |odds: u8, is_fit: bool, option: &str| {
        if is_fit && rng.u8(..odds) == 0 {
            options += &format!("; {option}");
        }
    };
    add(1, is_right, "closed=right");
    add(1, updates, "update=0");
    add(1, true, "metric=sum(x) + count(*) as x; metric=last(x) as y");
    add(6, is_grid && !updates, "fill=ffill");
    add(12, is_grid && !is_right, "origin=first-row");
    add(8, is_rolling && !looks_ahead, "answer=arrival");
    add(8, !updates && (is_grid || is_rolling), "metric=twavg(x) as held");
    add(6, true, "where=x > 0");
    add(6, true, "having=y < 5");
    add(8, is_grid || is_rolling, "dedupe=x > 2; dedupe_for=3s");
    add(
        5,
        (is_grid && !updates) || is_rolling,
        "metric=row_number() over (order by y) as place; metric=sum(y) over () as all",
    );
    Stage { options, keys, is_rolling, is_right }
}

fn keys_option(keys: &[&str]) -> String {
    if keys.is_empty() { "no_key=true".into() } else { keys.iter().map(|key| format!("key={key};")).collect() }
}

#[test]
fn each_stage_gives_what_it_would_on_the_whole_output_of_its_source() {
    let seeds = std::env::var("PANEWISE_CASES").map_or(150, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let input = random_input(rng);
        let count = rng.usize(2..=4);
        let keys = pick(rng, &[&["k"][..], &["k"], &["k", "g"], &[]]).to_vec();
        let mut stages = vec![random_stage(rng, keys, false)];
        let clocks = match stages[0].options.starts_with("weight") {
            true => pick(rng, &["lateness=0", "lateness=unbounded"]),
            false => pick(
                rng,
                &[
                    "lateness=0",
                    "lateness=0",
                    "lateness=6s",
                    "lateness=0; clock=stream",
                    "lateness=6s; clock=stream",
                    "lateness=3s; force_trigger=15s",
                    "lateness=unbounded",
                ],
            ),
        };
        let first = options(&format!("{}; {clocks}; {}", stages[0].options, keys_option(&stages[0].keys)));
        let mut job = first.clone().with_output();
        let mut apart = vec![first.build().unwrap()];
        let mut time = "t";
        let mut is_right = stages[0].is_right;
        while stages.len() < count {
            let source = &stages[stages.len() - 1];
            let states_keys = rng.u8(..4) == 0;
            let keys = source.keys.iter().copied().filter(|_| !states_keys || rng.bool()).collect();
            let stage = random_stage(rng, keys, stages.len() + 1 == count);
            let own = if states_keys {
                format!("{}; {}", stage.options, keys_option(&stage.keys))
            } else {
                stage.options.clone()
            };
            job = job.then(with_options(Job::builder(), &own).with_output());

            if !source.is_rolling {
                time = if stage.is_rolling || is_right { "window_end" } else { "window_start" };
            }
            is_right = stage.is_right || (is_right && stage.options.starts_with("size"));
            let closed = if is_right { "closed=right" } else { "" };
            let alone =
                format!("{}; {}; {closed}; time={time}; lateness=unbounded", stage.options, keys_option(&stage.keys));
            apart.push(options(&alone).build().unwrap());
            stages.push(stage);
        }
        let job = job.build().unwrap();
        let what = format!(
            "seed {seed}: {clocks}: {:#?}",
            stages.iter().map(|stage| (&stage.options, &stage.keys)).collect::<Vec<_>>()
        );

        let (outputs, stats) = run_at_random(&job, &input, rng);
        for (index, alone) in apart.iter().enumerate() {
            let rows = index.checked_sub(1).map_or(&input, |source| &outputs[&source]);
            assert_eq!(
                sorted_text(&outputs[&index]),
                sorted_text(&try_run(alone, rows).unwrap()),
                "stage {index}, {what}"
            );
            let own = &stats.stages[index].1;
            assert_eq!((own.rows, own.windows), (rows.num_rows() as u64, outputs[&index].num_rows() as u64), "{what}");
        }
        let (again, same_stats) = run_at_random(&job, &input, rng);
        for (index, output) in &outputs {
            assert_eq!(text(output), text(&again[index]), "stage {index}, {what}");
        }
        assert_eq!(stats, same_stats, "{what}");
    }
}

/// The least start and end of a window that a key of a first stage may still give, when its watermark is at `mark`.
fn frontier(first: &str, mark: i64, times: &[i64]) -> (i64, i64) {
    let on_grid = |size: i64, step: i64| {
        let start = (-100..).map(|number| number * step).find(|start| start + size > mark).unwrap();
        (start, start + size)
    };
    match first {
        "size=5s" => on_grid(5, 5),
        "size=6s; step=2s" => on_grid(6, 2),
        _ => {
            let mut times = times.to_vec();
            times.sort();
            let sessions = times.chunk_by(|earlier, later| later - earlier < 4);
            let open = sessions.filter(|session| session[session.len() - 1] + 4 > mark);
            (open.map(|session| session[0]).fold(mark, i64::min), mark + 1)
        }
    }
}

#[test]
fn a_later_stage_gives_a_window_as_soon_as_nothing_can_be_added_to_it() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let first = pick(rng, &["size=5s", "size=6s; step=2s", "gap=4s"]);
        let later = pick(rng, &["size=20s", "size=30s; step=10s", "gap=12s", "rolling=2rows"]);
        let lateness = pick(rng, &[0, 3, 7]);
        let is_shared = rng.bool();
        let clock = if is_shared { "stream" } else { "key" };
        let over = if is_shared && later != "gap=12s" && rng.bool() { "; metric=count(*) over ()" } else { "" };
        let job = format!(
            "key=k; {first}; lateness={lateness}s; clock={clock}; metric=count(*) as n | {later}; metric=sum(n){over}"
        );
        let job = staged(&job).build().unwrap();
        let mut now = 100;
        let mut input = vec![];
        for _ in 0..60 {
            now += pick(rng, &[0, 1, 1, 2, 5, 14]);
            input.push((now - rng.i64(0..=lateness), pick(rng, &["a", "b"]), 0));
        }
        let input_batch = rows(&input);
        let all = text(&try_run(&job, &input_batch).unwrap());

        let mut engine = Engine::new(&job, input_batch.schema()).unwrap();
        engine.check_live().unwrap();
        let mut given = BTreeSet::new();
        for count in 1..=input.len() {
            given.extend(taken(engine.push(&input_batch.slice(count - 1, 1))));
            let times =
                |key: &str| input[..count].iter().filter(|row| row.1 == key).map(|row| row.0).collect::<Vec<_>>();
            let of_key = |key: &str| {
                let clock = input[..count].iter().filter(|row| is_shared || row.1 == key).map(|row| row.0).max();
                frontier(first, clock.map_or(0, |clock| clock - lateness), &times(key))
            };
            let frontiers = BTreeMap::from(["a", "b"].map(|key| (key, of_key(key))));
            let is_due = |row: &&String| {
                let cells: Vec<_> = row.split(' ').collect();
                let is_rolling = later.starts_with("rolling");
                let [time, key] = if is_rolling { [cells[0], cells[1]] } else { [cells[1], cells[2]] };
                let (start, end) = if is_shared { *frontiers.values().min().unwrap() } else { frontiers[key] };
                let time: i64 = time.parse().unwrap();
                if is_rolling { time < end } else { time <= start }
            };
            let due: BTreeSet<_> = all.iter().filter(is_due).cloned().collect();
            assert_eq!(given, due, "seed {seed}: {first} | {later}, {clock} clock, after {count} rows");
        }
    }
}

#[test]
fn one_reading_serves_stages_with_other_keys_and_a_late_row_is_given_once() {
    let stage = |text: &str| with_options(Job::builder(), text).with_output();
    let job = options("lateness=0; clock=stream")
        .then(stage("key=k; size=10s; metric=sum(v)"))
        .then(stage("size=20s; where=v > 1; metric=count(*)").source("input"))
        .then(stage("size=100s; no_key=true; metric=count(*)").source("1"));
    let input = rows(&[(1, "a", 1), (12, "b", 2), (3, "a", 4), (25, "a", 8), (2, "b", 16)]);
    let mut engine = Engine::new(&job.build().unwrap(), input.schema()).unwrap();
    assert_eq!(engine.push(&input).unwrap().take_late().unwrap().positions(), [2, 4]);
    let mut outputs = [vec![], vec![], vec![]];
    for output in engine.flush().unwrap().of_stages() {
        let (stage, batch) = output.unwrap();
        outputs[stage].extend(text(&batch));
    }
    assert_eq!(outputs, [&["0 10 a 1", "10 20 b 2", "20 30 a 8"][..], &["0 20 2", "20 40 1"], &["0 100 3"]]);
    let late: Vec<_> = engine.stats().stages.iter().map(|(_, stats)| stats.late_rows).collect();
    assert_eq!(late, [2, 1, 0]);
}

#[test]
fn what_spans_keys_is_not_fit_for_a_live_run_under_their_own_clocks() {
    let schema = rows(&[]).schema();
    for later in ["| no_key=true; size=1m; metric=sum(s)", "; metric=rank() over (order by s)"] {
        let engine = |clocks: &str| {
            let job = staged(&format!("key=k; size=1s; {clocks}; metric=sum(v) as s {later}")).build().unwrap();
            Engine::new(&job, schema.clone()).unwrap()
        };
        assert_fails(engine("clock=key").check_live(), "--clock stream");
        engine("clock=stream").check_live().unwrap();
        engine("lateness=unbounded").check_live().unwrap();
    }
}

#[test]
fn a_mistake_names_its_stage() {
    let first = "key=k; size=1s; metric=sum(v) as s";
    for (job, words) in [
        (format!("{first} | size=1m; metric=sum(v)"), "stage 2: "),
        (
            format!("{first} | size=1m; lateness=1s; metric=sum(s)"),
            "stage 2: --lateness is for a stage that reads the input",
        ),
        (format!("{first}; update=0 | size=1m; metric=sum(s)"), "give --update to the last stage"),
        (format!("{first}; label=end | size=1m; metric=sum(s)"), "give --label to the last stage"),
        (format!("{first}; metric=sum(s) over () as all; fill=all=0"), "computes after the filling"),
        (format!("{first} | gap=1m; metric=rank() over (order by sum(s))"), "sessions or bars of its own"),
        (format!("{first} | size=1m; metric=sum(s) * 9223372036854775807 as big"), "stage 2"),
    ] {
        assert_fails(staged(&job).build().and_then(|job| try_run(&job, &rows(&[(0, "a", 2)]))), words);
    }
}

#[test]
fn a_snapshot_is_only_for_the_same_stages() {
    let schema = rows(&[]).schema();
    let first = "key=k; size=1s; metric=sum(v) as s";
    let builder = |text: &str| Engine::builder(&staged(text).build().unwrap(), schema.clone());
    let mut snapshot = vec![];
    builder(&format!("{first} | size=1m; metric=sum(s)")).build().unwrap().snapshot(&mut snapshot).unwrap();
    assert_fails(builder(first).restore(&snapshot), "it had 2 stages, and now has 1");
    assert_fails(
        builder(&format!("{first} | size=1h; metric=sum(s)")).restore(&snapshot),
        "stage 2: the snapshot is of another job",
    );
}

#[test]
fn memory_stays_flat_along_a_chain() {
    for (clock, last) in [("key", ""), ("stream", "; metric=rank() over (order by max(m))")] {
        let job = format!(
            "key=k; clock={clock}; dedupe=v; size=2s; metric=sum(v) as s | rolling=5rows; metric=avg(s) as m | size=10s; metric=max(m){last}"
        );
        let mut engine = Engine::new(&staged(&job).build().unwrap(), rows(&[]).schema()).unwrap();
        let mut sizes = vec![];
        for hour in 0..12 {
            let input: Vec<_> =
                (hour * 3600..(hour + 1) * 3600).map(|t| (t, ["a", "b", "c"][t as usize % 3], t)).collect();
            assert!(taken(engine.push(&rows(&input))).len() > 1000);
            sizes.push(engine.memory().total());
        }
        assert!(sizes[11] <= 2 * sizes[1], "{sizes:?}");
    }
}

#[test]
fn a_metric_over_all_keys_needs_no_aggregate_and_sees_filled_rows() {
    let input = rows(&[(0, "b", 1), (1, "a", 2), (15, "a", 4), (25, "b", 8)]);
    assert_eq!(run("key=k; size=1m; metric=row_number() over ()", &input), ["0 60 b 2", "0 60 a 1"]);
    let filled = run("key=k; size=10s; label=end; fill=ffill; metric=sum(last(v)) over ()", &input);
    assert_eq!(filled, ["10 a 3", "10 b 3", "20 b 5", "20 a 5", "30 b 8"]);
}
