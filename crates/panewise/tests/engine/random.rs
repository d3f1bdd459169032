//! Random jobs on random rows: equal to the oracle, and to the bit whatever the cuts, threads and restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use panewise::arrow::array::*;
use panewise::arrow::compute::{cast, concat_batches};
use panewise::arrow::datatypes::{DataType, Float64Type, Int64Type};
use panewise::{Engine, Job};

use crate::definitions::METRICS;
use crate::held::HELD;
use crate::oracle::{FAR, Row, Rules, Shape};
use crate::support::{batch, options, seconds};

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random_rows(rng: &mut Rng) -> Vec<Row> {
    let (nulls, jitter, keys, mut now) =
        (pick(rng, &[0.0, 0.3]), pick(rng, &[0, 4, 25]), pick(rng, &[1, 3, 20]), pick(rng, &[-150, 1_700_000_013]));
    let count = pick(rng, &[1, 40, 150, 300]);
    // A slow clock gives long runs of rows in one pane, which take a loop of their own.
    let pace = pick(rng, &[1.0, 1.0, 0.1]);
    let row = |_| {
        if rng.f64() < pace {
            now += if rng.f64() < 0.03 { 40 } else { pick(rng, &[0, 0, 0, 1, 1, 3]) };
        }
        Row {
            t: now - rng.i64(0..=jitter),
            k: rng.u8(..keys).checked_sub(1),
            x: (rng.f64() >= nulls).then(|| f64::from(rng.i32(-8..=8)) / 4.0),
            n: (rng.f64() >= nulls).then(|| rng.i64(0..5)),
            s: (rng.f64() >= nulls).then(|| rng.u8(b'p'..=b'r')),
        }
    };
    (0..count).map(row).collect()
}

pub fn job(rng: &mut Rng) -> (Rules, Job) {
    let (step, offset) = (pick(rng, &[1, 4, 6, 10]), pick(rng, &[0, 0, -7, 3]));
    let shape = match rng.u8(..10) {
        0 => Shape::Bars(pick(rng, &[1, 9, 50])),
        1 | 2 => Shape::Sessions(pick(rng, &[1, 3, 10])),
        3 => Shape::Grid { size: step * 4, step, offset, cumulative: true },
        4 => Shape::Grid { size: rng.i64(1..25), step, offset, cumulative: false },
        _ => Shape::Grid { size: step * pick(rng, &[1, 1, 2, 9, 30]), step, offset, cumulative: false },
    };
    let mut rules = Rules {
        shape,
        right: false,
        stream_clock: false,
        lateness: 0,
        by_row: false,
        force_trigger: None,
        early: 0,
        update: None,
        fill: None,
        metrics: vec![],
        linear: false,
        held: vec![],
        hold: FAR,
    };
    let (mut job, span) = (options("key=k"), |seconds: i64| format!("{seconds}s"));
    if matches!(shape, Shape::Bars(_)) {
        rules.lateness = pick(rng, &[0, FAR]);
        job = job.lateness(if rules.lateness == FAR { "unbounded" } else { "0" });
    } else {
        (rules.stream_clock, rules.lateness, rules.by_row) = (rng.bool(), pick(rng, &[0, 0, 3, 12, FAR]), rng.bool());
        rules.force_trigger = pick(rng, &[None, None, None, Some(0), Some(9)]);
        job = job.clock(if rules.stream_clock { "stream" } else { "key" }).late_rule(if rules.by_row {
            "row"
        } else {
            "window"
        });
        job = job.lateness(if rules.lateness == FAR { "unbounded".into() } else { span(rules.lateness) });
        job = job.set_all("force_trigger", rules.force_trigger.map(span)).unwrap();
    }
    let mut steps = 0;
    job = match shape {
        Shape::Bars(threshold) => job.weight("n").threshold(threshold),
        Shape::Sessions(gap) => job.gap(span(gap)),
        Shape::Grid { size, cumulative, .. } => {
            (rules.right, rules.fill) = (rng.bool(), pick(rng, &[None, None, Some(2), Some(FAR)]));
            match rng.u8(..5) {
                0 => rules.update = Some(pick(rng, &[0, 1, step])),
                1 => rules.early = rng.i64(0..step),
                _ => steps = if size % step == 0 { size / step } else { 0 },
            }
            let job = job
                .size(span(size))
                .step(span(step))
                .offset(span(offset))
                .cumulative(cumulative)
                .closed(if rules.right { "right" } else { "left" });
            let job = job
                .set_all("update", rules.update.map(span))
                .unwrap()
                .set_all("emit_early", (rules.early > 0).then(|| span(rules.early)))
                .unwrap();
            job.set_all("fill_limit", rules.fill.filter(|limit| *limit < FAR)).unwrap()
        }
    };
    for index in 0..6 {
        let ((text, definition), size) =
            (pick(rng, METRICS), (steps > 0 && rng.u8(..4) == 0).then(|| step * rng.i64(1..=steps)));
        rules.metrics.push((definition, size));
        job = job.metric(format!("{}{text} as m{index}", size.map(|size| span(size) + ": ").unwrap_or_default()));
        job = rules.fill.iter().fold(job, |job, _| job.fill(format!("m{index}=ffill")));
    }
    if rules.fill.is_some() && rng.bool() {
        rules.linear = true;
        rules.metrics.push((|rows| rows.iter().filter_map(|row| row.x).reduce(f64::max), None));
        job = job.metric("max(x) as line").fill("line=linear");
    }
    if matches!(shape, Shape::Grid { .. }) && rng.bool() {
        rules.hold = pick(rng, &[1, 5, 20, FAR]);
        job = job.set_all("hold", (rules.hold < FAR).then(|| span(rules.hold))).unwrap();
        for index in 0..3 {
            let ((text, held), size) = (pick(rng, HELD), (steps > 0 && rng.bool()).then(|| step * rng.i64(1..=steps)));
            rules.held.push((held, size));
            job = job.metric(format!("{}{text} as h{index}", size.map(|size| span(size) + ": ").unwrap_or_default()));
        }
    }
    (rules, job.build().unwrap())
}

pub fn to_batch(rows: &[Row]) -> RecordBatch {
    batch([
        ("t", seconds(rows.iter().map(|row| row.t))),
        ("k", Arc::new(rows.iter().map(|row| row.k.map(|key| key.to_string())).collect::<StringArray>())),
        ("x", Arc::new(rows.iter().map(|row| row.x).collect::<Float64Array>())),
        ("n", Arc::new(rows.iter().map(|row| row.n).collect::<Int64Array>())),
        (
            "s",
            Arc::new(
                rows.iter().map(|row| row.s.map(|letter| char::from(letter).to_string())).collect::<StringArray>(),
            ),
        ),
    ])
}

/// Runs in pairs of batches of up to `most` rows, now and then restarting from a snapshot under other threads.
pub fn run_in_pieces(job: &Job, input: &RecordBatch, most: usize, rng: &mut Rng) -> (RecordBatch, Vec<usize>) {
    let builder = |rng: &mut Rng| Engine::builder(job, input.schema()).shards(rng.usize(1..7)).threads(rng.usize(1..3));
    let (mut engine, mut windows, mut late, mut at) = (builder(rng).build().unwrap(), vec![], vec![], 0);
    while at < input.num_rows() {
        let piece = input.slice(at, rng.usize(1..=most).min(input.num_rows() - at));
        let cut = rng.usize(..=piece.num_rows());
        let halves = [piece.slice(0, cut), piece.slice(cut, piece.num_rows() - cut)];
        let halves = halves.map(|half| engine.preparer().prepare(&half).unwrap());
        let mut output = engine.push_all(halves).unwrap();
        while let Some(rows) = output.take_late() {
            late.extend(rows.positions().iter().map(|position| at + rows.batch_index() * cut + position));
        }
        windows.push(output.into_batch().unwrap());
        at += piece.num_rows();
        if rng.usize(..input.num_rows()) < 2 * piece.num_rows() {
            let mut snapshot = vec![];
            engine.snapshot(&mut snapshot).unwrap();
            engine = builder(rng).restore(&snapshot).unwrap();
        }
    }
    windows.push(engine.flush().unwrap().into_batch().unwrap());
    (concat_batches(&engine.output_schema(), &windows).unwrap(), late)
}

fn check(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let ((rules, job), rows) = (job(rng), random_rows(rng));
    let (input, (mut expected, expected_late)) = (to_batch(&rows), rules.run(&rows));
    let whole = crate::support::try_run(&job, &input).unwrap();
    for most in [3, 90] {
        let (pieces, late) = run_in_pieces(&job, &input, most, rng);
        for row in 0..pieces.num_rows().min(whole.num_rows()) {
            assert_eq!(pieces.slice(row, 1), whole.slice(row, 1), "seed {seed}, row {row}: {rules:?}");
        }
        assert_eq!((pieces.num_rows(), &late), (whole.num_rows(), &expected_late), "seed {seed}: {rules:?}");
    }
    let column = |index: usize, kind| cast(whole.column(index), &kind).unwrap();
    let [starts, ends, keys] =
        [0, 1, 2].map(|index| column(index, DataType::Int64).as_primitive::<Int64Type>().clone());
    let values: Vec<_> = (3..3 + rules.metrics.len() + rules.held.len())
        .map(|index| column(index, DataType::Float64).as_primitive::<Float64Type>().clone())
        .collect();
    let mut orders = vec![];
    for (row, key) in keys.iter().enumerate() {
        let wanted = expected
            .get_mut(&key.map(|key| key as u8))
            .filter(|rest| !rest.is_empty())
            .unwrap_or_else(|| panic!("seed {seed}: an extra row"))
            .remove(0);
        let is_provisional = whole.column_by_name("is_final").is_some_and(|finals| !finals.as_boolean().value(row));
        let got: Vec<_> = values.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect();
        let is_near = |(a, b): (&Option<f64>, &Option<f64>)| {
            a.zip(*b).map_or(a == b, |(a, b)| (a - b).abs() <= 1e-9 * (1.0 + b.abs()))
        };
        assert_eq!(
            (starts.value(row), ends.value(row), is_provisional),
            (wanted.start, wanted.order.2, wanted.order.1),
            "seed {seed}: {rules:?}"
        );
        assert!(got.iter().zip(&wanted.values).all(is_near), "seed {seed}: {got:?} is not {wanted:?} under {job:?}");
        orders.push(wanted.order);
    }
    assert!(expected.values().all(Vec::is_empty), "seed {seed}: rows are missing");
    // A window that waited for a value comes out with the one that brings it, or at the very end.
    if rules.linear {
        orders = orders.into_iter().map(|(row, ..)| (row, false, 0)).collect();
    }
    assert!(orders.is_sorted(), "seed {seed}: rows are not in the order of closing");
}

#[test]
fn random_jobs_equal_the_oracle() {
    let cases = std::env::var("PANEWISE_CASES").map_or(300, |cases| cases.parse().unwrap());
    (0..cases).for_each(check);
}

/// Enough keys and windows for several chunks from each shard, a growing key table, and a tree of open panes.
#[test]
fn large_outputs_do_not_depend_on_shards() {
    let rng = &mut Rng::with_seed(1);
    let times: Vec<_> = (0..30_000).map(|row| row / 10 - rng.i64(0..2000)).collect();
    let keys = Int64Array::from_iter_values((0..30_000).map(|row| if row % 2 == 0 { 0 } else { rng.i64(0..9000) }));
    let parity = Int64Array::from_iter_values((0..30_000).map(|row| row % 3));
    let input = batch([("t", seconds(times)), ("k", Arc::new(keys)), ("p", Arc::new(parity))]);
    for shape in [
        "key=k; size=2s; step=1s; lateness=unbounded",
        "key=k; key=p; gap=2s; clock=stream; lateness=1500s",
        "key=p; key=k; size=9m; lateness=30m; force_trigger=35m",
    ] {
        let job = crate::support::job(&format!("{shape}; metric=count(*) as n"));
        let (pieces, late) = run_in_pieces(&job, &input, 20_000, rng);
        assert_eq!(pieces, crate::support::try_run(&job, &input).unwrap(), "{shape}");
        let counted: i64 = pieces["n"].as_primitive::<Int64Type>().values().iter().sum();
        assert_eq!(counted as usize, (30_000 - late.len()) * (1 + usize::from(shape.contains("step"))));
    }
}

/// Three sources take turns, each at a time of its own, with more keys than the cache is taken to hold.
#[test]
fn runs_of_rows_in_earlier_panes_find_their_cells() {
    let rng = &mut Rng::with_seed(3);
    let time_of = |row: i64| row / 100 + [120, 0, 45][row as usize / 500 % 3];
    let rows: Vec<_> = (0..30_000).map(|row| (time_of(row), rng.i64(0..6000), row)).collect();
    let column = |read: fn(&(i64, i64, i64)) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(read)));
    let input =
        batch([("t", seconds(rows.iter().map(|row| row.0))), ("k", column(|row| row.1)), ("n", column(|row| row.2))]);
    let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(time, key, number) in &rows {
        members.entry((time / 60 * 60, key)).or_default().push(number);
    }
    let mut windows = Vec::from_iter(members);
    windows.sort_by_key(|((start, _), numbers)| (*start, numbers[0]));
    let line = |((start, key), numbers): &((i64, i64), Vec<i64>)| {
        format!("{start} {} {key} {}", start + 60, numbers.iter().sum::<i64>())
    };
    let expected: Vec<_> = windows.iter().map(line).collect();
    for shape in ["lateness=unbounded", "clock=stream; lateness=130s"] {
        let job = crate::support::job(&format!("key=k; size=1m; {shape}; metric=sum(n)"));
        let whole = crate::support::try_run(&job, &input).unwrap();
        assert!(crate::support::text(&whole) == expected, "{shape}");
        assert!(run_in_pieces(&job, &input, 20_000, rng).0 == whole, "{shape}");
    }
}

/// Enough panes in a window that many keys' suffixes are merged together, ahead of their windows.
#[test]
fn long_overlaps_equal_counting_each_window_afresh() {
    let rng = &mut Rng::with_seed(2);
    let rows: Vec<_> = (0..3000).map(|row| (row / 3, rng.i64(0..4) * rng.i64(0..9), rng.i64(0..1000))).collect();
    let column = |read: fn(&(i64, i64, i64)) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(read)));
    let input =
        batch([("t", seconds(rows.iter().map(|row| row.0))), ("k", column(|row| row.1)), ("n", column(|row| row.2))]);
    for shape in ["clock=stream", "lateness=unbounded", "hours=00:00-00:05,00:06-00:13"] {
        let job = crate::support::job(&format!("key=k; size=90s; step=2s; {shape}; metric=sum(n); metric=50s: max(n)"));
        let (windows, _) = run_in_pieces(&job, &input, 3000, rng);
        let read = |index| cast(windows.column(index), &DataType::Int64).unwrap().as_primitive::<Int64Type>().clone();
        let [starts, ends, keys, sums, highs] = [0, 1, 2, 3, 4].map(read);
        assert!(windows.num_rows() > 4000);
        for (at, high) in highs.iter().enumerate() {
            let since = |start: i64| {
                let (span, key) = (start.max(starts.value(at))..ends.value(at), keys.value(at));
                rows[3 * span.start.clamp(0, 1000) as usize..3 * span.end.clamp(0, 1000) as usize]
                    .iter()
                    .filter(move |row| row.1 == key)
                    .map(|row| row.2)
            };
            assert_eq!(
                (sums.value(at), high),
                (since(i64::MIN).sum(), since(ends.value(at) - 50).max()),
                "{shape}, row {at}"
            );
        }
    }
}

/// With enough cells and rows in no order, the engine puts rows aside to sort them by slot.
#[test]
fn rows_scattered_over_many_panes_keep_their_order_through_a_snapshot() {
    let (rng, rows) = (&mut Rng::with_seed(2), 300_000);
    let times: Vec<_> = (0..rows).map(|_| rng.i64(0..90_000)).collect();
    let values: Vec<_> = (0..rows).map(|_| rng.f64()).collect();
    let mut sums = std::collections::BTreeMap::<i64, f64>::new();
    times.iter().zip(&values).for_each(|(time, value)| *sums.entry(*time).or_default() += value * value);
    let input = batch([("t", seconds(times)), ("x", Arc::new(Float64Array::from(values)))]);
    let others = ["count(*)", "min(x)", "first(x)", "sum(x)", "sum3(x)"].map(|metric| format!("metric={metric}"));
    let job = crate::support::job(&format!("size=1s; lateness=unbounded; metric=sum2(x) as s; {}", others.join(";")));

    let mut engine = Engine::new(&job, input.schema()).unwrap();
    assert_eq!(engine.push(&input.slice(0, 250_000)).unwrap().count(), 0);
    let mut snapshot = vec![];
    engine.snapshot(&mut snapshot).unwrap();
    for mut engine in [engine, Engine::builder(&job, input.schema()).restore(&snapshot).unwrap()] {
        assert_eq!(engine.push(&input.slice(250_000, 50_000)).unwrap().count(), 0);
        let output = engine.flush().unwrap().into_batch().unwrap();
        assert!(output["s"].as_primitive::<Float64Type>().values().iter().eq(sums.values()));
    }
}
