//! Rolling jobs against an oracle that recomputes every window from its key's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use panewise::arrow::array::*;
use panewise::arrow::compute::{cast, concat_batches};
use panewise::arrow::datatypes::{DataType, Float64Type, Int64Type};
use panewise::{Engine, Job};

use crate::definitions::{Definition, METRICS};
use crate::held::{HELD, Held, Seen};
use crate::oracle::{FAR, Row};
use crate::random::{pick, random_rows, run_in_pieces, to_batch};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Size {
    Seconds(i64),
    Rows(usize),
    /// Seconds from the probe's time. Without a start it has the job's.
    Range(Option<i64>, i64),
}

/// What is computed of a window, which has each event's number too, for a probe.
#[derive(Clone, Copy, Debug)]
enum Measure {
    Aggregate(Definition),
    Nearest,
    Lag(usize),
    /// `ema(x, '4s')`.
    Decayed,
}

#[derive(Debug)]
struct Rules {
    size: Size,
    /// The window's end, from the probe's time.
    end: i64,
    holds_start: bool,
    holds_end: bool,
    /// Whether the rows with an `n` under 2 are the probes.
    has_at: bool,
    stream_clock: bool,
    lateness: i64,
    force_trigger: i64,
    on_arrival: bool,
    metrics: Vec<(Measure, Option<Size>)>,
    /// These follow the others, each with its start and its end in seconds from the probe.
    held: Vec<(Held, i64, i64)>,
    hold: i64,
}

/// A row and its number.
type Numbered = (usize, Row);

impl Rules {
    /// Whether `time` is after a window that ends `end` seconds from `probe`.
    fn is_past(&self, time: i64, probe: &Row, end: i64) -> bool {
        time > probe.t + end || (time == probe.t + end && !self.holds_end)
    }

    fn window(&self, (number, probe): Numbered, events: &[Numbered], size: Option<Size>) -> Vec<Numbered> {
        let mut events = events.to_vec();
        events.sort_by_key(|(_, row)| row.t);
        events.retain(|(other, row)| match self.size {
            Size::Rows(_) if !self.has_at => (row.t, *other) < (probe.t, number + usize::from(self.holds_end)),
            _ => !self.is_past(row.t, &probe, self.end),
        });
        let whole = match self.size {
            Size::Rows(rows) => Size::Rows(rows + usize::from(self.holds_start) + usize::from(self.holds_end) - 1),
            seconds => seconds,
        };
        let is_from = |row: &Row, start: i64| row.t + i64::from(self.holds_start) > probe.t + start;
        for size in [whole].into_iter().chain(size) {
            match size {
                Size::Rows(rows) => {
                    events.retain(|(other, row)| self.has_at || (row.t, *other) <= (probe.t, number));
                    events.drain(..events.len().saturating_sub(rows));
                }
                Size::Seconds(length) => events.retain(|(_, row)| is_from(row, self.end - length)),
                Size::Range(start, end) => {
                    events.retain(|(_, row)| is_from(row, start.unwrap_or(-FAR)) && !self.is_past(row.t, &probe, end));
                }
            }
        }
        events
    }

    fn measure(&self, measure: Measure, (number, probe): Numbered, window: &[Numbered]) -> Option<f64> {
        let rows: Vec<_> = window.iter().map(|(_, row)| *row).collect();
        match measure {
            Measure::Aggregate(definition) => definition(&rows),
            Measure::Nearest => {
                let both = [rows.iter().rfind(|row| row.t <= probe.t), rows.iter().find(|row| row.t > probe.t)];
                both.into_iter().flatten().min_by_key(|row| (row.t - probe.t).abs())?.x
            }
            Measure::Lag(back) => {
                let own = if self.has_at { usize::MAX } else { number };
                window.iter().rev().filter(|(other, row)| (row.t, *other) < (probe.t, own)).nth(back - 1)?.1.x
            }
            Measure::Decayed => {
                let values: Vec<_> = rows.iter().filter_map(|row| Some((row.t, row.x?))).collect();
                let latest = values.last()?.0;
                let weight = |time: i64| 0.5_f64.powf((latest - time) as f64 / 4.0);
                let sum: f64 = values.iter().map(|&(time, x)| weight(time) * x).sum();
                Some(sum / values.iter().map(|&(time, _)| weight(time)).sum::<f64>())
            }
        }
    }

    fn held(&self, probe: Numbered, events: &[Numbered], (held, start, end): (Held, i64, i64)) -> Option<f64> {
        let inside = self.window(probe, events, Some(Size::Range(Some(start), end)));
        let inside: Vec<_> = inside.into_iter().map(|(_, row)| row).collect();
        let mut before: Vec<_> =
            events.iter().map(|(_, row)| *row).filter(|row| !self.is_past(row.t, &probe.1, end)).collect();
        before.sort_by_key(|row| row.t);
        before.truncate(before.len() - inside.len());
        let [start, end] = [start, end].map(|offset| probe.1.t + offset);
        held(&Seen { before: &before, inside: &inside, start, end, hold: self.hold })
    }

    /// Each output row as its time, key, own `x` and metrics, and the numbers of the late rows.
    fn run(&self, rows: &[Row]) -> (Vec<Vec<Option<f64>>>, Vec<usize>) {
        let (mut clocks, mut events) = (BTreeMap::<_, i64>::new(), BTreeMap::<_, Vec<Numbered>>::new());
        let (mut waiting, mut output, mut late) = (Vec::<Numbered>::new(), vec![], vec![]);
        for number in 0..=rows.len() {
            let mark = |clocks: &BTreeMap<_, i64>, key| {
                let stream = clocks.values().copied().max().unwrap_or(-FAR);
                let own = if self.stream_clock { stream } else { clocks.get(&key).copied().unwrap_or(-FAR) };
                (own - self.lateness).max(stream - self.force_trigger)
            };
            if let Some(&row) = rows.get(number) {
                let is_chosen = row.n.is_some_and(|n| n < 2);
                if row.t < mark(&clocks, row.k) {
                    late.push(number);
                } else {
                    waiting.extend((!self.has_at || is_chosen).then_some((number, row)));
                    events.entry(row.k).or_default().extend((!self.has_at || !is_chosen).then_some((number, row)));
                }
                clocks.entry(row.k).and_modify(|clock| *clock = row.t.max(*clock)).or_insert(row.t);
            }
            waiting.sort_by_key(|(number, row)| (row.t, *number));
            let is_due = |(_, probe): &mut Numbered| {
                self.on_arrival || number == rows.len() || self.is_past(mark(&clocks, probe.k), probe, self.end)
            };
            for probe @ (_, row) in waiting.extract_if(.., is_due) {
                let window = |size| self.window(probe, &events[&row.k], size);
                let metrics = self.metrics.iter().map(|&(measure, size)| self.measure(measure, probe, &window(size)));
                let metrics = metrics.chain(self.held.iter().map(|&held| self.held(probe, &events[&row.k], held)));
                output.push([Some(row.t as f64), row.k.map(f64::from), row.x].into_iter().chain(metrics).collect());
            }
        }
        (output, late)
    }
}

fn spelled(size: Size) -> String {
    match size {
        Size::Seconds(FAR) => "unbounded".into(),
        Size::Seconds(length) => format!("{length}s"),
        Size::Rows(rows) => format!("{rows}rows"),
        Size::Range(start, end) => format!("{}..{end}s", start.map(|start| format!("{start}s")).unwrap_or_default()),
    }
}

/// A start and an end inside a window of `length` seconds that ends at `end`.
fn random_range(rng: &mut Rng, length: i64, end: i64) -> (i64, i64) {
    let start = rng.i64(end - length.min(30)..end);
    (start, if rng.bool() { end } else { rng.i64(start + 1..=end) })
}

pub fn any_job(rng: &mut Rng) -> Job {
    random_job(rng).1.to_builder().answer("complete").build().unwrap()
}

fn random_job(rng: &mut Rng) -> (Rules, Job) {
    let (seconds, rows) = (pick(rng, &[1, 3, 10, 60, FAR, FAR]), pick(rng, &[1, 2, 7, 40]));
    let size = pick(rng, &[Size::Seconds(seconds), Size::Seconds(seconds), Size::Rows(rows)]);
    let closed = pick(rng, &["right", "left", "both", "none"]);
    let mut rules = Rules {
        size,
        end: if matches!(size, Size::Rows(_)) { 0 } else { pick(rng, &[0, 0, 2, -1, -7]) },
        holds_start: matches!(closed, "left" | "both"),
        holds_end: matches!(closed, "right" | "both"),
        has_at: rng.u8(..3) == 0,
        stream_clock: rng.bool(),
        lateness: pick(rng, &[0, 0, 3, 12, FAR]),
        force_trigger: pick(rng, &[FAR, FAR, 0, 9]),
        on_arrival: false,
        metrics: vec![],
        held: vec![],
        hold: FAR,
    };
    rules.on_arrival = rules.end <= 0 && rng.u8(..3) == 0;
    let window = match size {
        Size::Seconds(FAR) => format!("unbounded..{}s", rules.end),
        Size::Seconds(length) => format!("{}s..{}s", rules.end - length, rules.end),
        rows => spelled(rows),
    };
    let mut job = options("key=k; metric=x")
        .rolling(window)
        .closed(closed)
        .answer(if rules.on_arrival { "arrival" } else { "complete" })
        .clock(if rules.stream_clock { "stream" } else { "key" })
        .lateness(spelled(Size::Seconds(rules.lateness)))
        .set_all("at", rules.has_at.then_some("n < 2"))
        .and_then(|job| {
            job.set_all("force_trigger", (rules.force_trigger < FAR).then(|| format!("{}s", rules.force_trigger)))
        })
        .unwrap();
    // Running totals go a way of their own if they are all that a job has.
    let is_plain = rng.u8(..4) == 0;
    for index in 0..if is_plain { 2 } else { 6 } {
        let own = match size {
            Size::Seconds(length) if rules.end > 0 || rng.bool() => {
                let (start, end) = random_range(rng, length, rules.end);
                Size::Range(rng.bool().then_some(start), end)
            }
            Size::Seconds(FAR) if rng.bool() => Size::Rows(rng.usize(1..9)),
            Size::Seconds(length) => Size::Seconds(rng.i64(1..=length.min(30))),
            Size::Rows(rows) => Size::Rows(rng.usize(1..=rows)),
            range => range,
        };
        let (text, definition) = pick(rng, METRICS);
        let others = [("nearest(x)", Measure::Nearest), ("lag(x)", Measure::Lag(1)), ("lag(x, 3)", Measure::Lag(3))];
        let (text, measure) = match rng.u8(..12) {
            0 => ("ema(x, '4s')", Measure::Decayed),
            1 | 2 => pick(rng, &others),
            _ => (text, Measure::Aggregate(definition)),
        };
        let own = (!is_plain && rng.u8(..3) == 0).then_some(own);
        rules.metrics.push((measure, own));
        job = job.metric(format!("{}{text} as m{index}", own.map(|size| spelled(size) + ": ").unwrap_or_default()));
    }
    if let (Size::Seconds(whole), true) = (size, !is_plain && rng.bool()) {
        rules.hold = pick(rng, &[1, 5, 20, FAR]);
        job = job.hold(spelled(Size::Seconds(rules.hold)));
        for index in 0..3 {
            let (text, held) = pick(rng, HELD);
            let (start, end) = random_range(rng, whole, rules.end);
            rules.held.push((held, start, end));
            job = job.metric(format!("{start}s..{end}s: {text} as h{index}"));
        }
    }
    (rules, job.build().unwrap())
}

#[test]
fn random_rolling_jobs_equal_the_oracle() {
    for seed in 0..std::env::var("PANEWISE_CASES").map_or(300, |cases| cases.parse().unwrap()) {
        let rng = &mut Rng::with_seed(seed);
        let ((rules, job), rows) = (random_job(rng), random_rows(rng));
        let (input, (expected, expected_late)) = (to_batch(&rows), rules.run(&rows));
        let whole = try_run(&job, &input).unwrap();
        for most in [3, 90] {
            let (pieces, late) = run_in_pieces(&job, &input, most, rng);
            assert!(pieces == whole && late == expected_late, "seed {seed}: {rules:?}");
        }
        assert_eq!(whole.num_rows(), expected.len(), "seed {seed}: {rules:?}");
        for (index, column) in whole.columns().iter().enumerate() {
            let column = if index == 0 { &cast(column, &DataType::Int64).unwrap() } else { column };
            let values = cast(column, &DataType::Float64).unwrap();
            for (row, (got, wanted)) in values.as_primitive::<Float64Type>().iter().zip(&expected).enumerate() {
                let wanted = wanted[index];
                let tolerance = if index == 0 { 0.0 } else { 1e-9 };
                let is_near =
                    got.zip(wanted).map_or(got == wanted, |(a, b)| (a - b).abs() <= tolerance * (1.0 + b.abs()));
                assert!(is_near, "seed {seed}, row {row}, column {index}: {got:?} is not {wanted:?} under {job:?}");
            }
        }
    }
}

/// Ticks of three keys, a few to a second, with prices that no sum of is exact.
fn ticks(count: i64) -> RecordBatch {
    let rng = &mut Rng::with_seed(7);
    batch([
        ("t", seconds((0..count).map(|row| row / 3))),
        ("k", Arc::new(Int64Array::from_iter_values((0..count).map(|_| rng.i64(0..3))))),
        ("x", Arc::new(Float64Array::from_iter_values((0..count).map(|_| 1e6 + 1e3 * rng.f64())))),
    ])
}

const FLOATS: &str =
    "key=k; metric=sum(x); metric=std(x); metric=skew(x); metric=ema(x, 9); metric=-35s..-28s: avg(x); metric=med(x)";

#[test]
fn starting_later_changes_no_bit_of_a_full_window() {
    let input = ticks(3000);
    for window in ["rolling=100s", "rolling=-100s..-20s; lateness=30s", "rolling=-60s..40s; closed=both"] {
        let job = job(&format!("{FLOATS}; {window}; clock=stream"));
        let whole = try_run(&job, &input).unwrap();
        for start in [3, 471, 1200] {
            let later = try_run(&job, &input.slice(start, 3000 - start)).unwrap();
            // The windows of the first 101 seconds reach back before the start.
            let full = later.num_rows() - 3 * 101;
            assert_eq!(later.slice(3 * 101, full), whole.slice(3000 - full, full), "{window}, from row {start}");
        }
    }
}

/// Such blocks are sealed by scans over runs of slots, and the cuts decide how long those runs are.
#[test]
fn long_windows_equal_plain_sums_however_the_rows_are_cut() {
    let (input, rng) = (ticks(3000), &mut Rng::with_seed(1));
    let keys = input["k"].as_primitive::<Int64Type>().values();
    let values = input["x"].as_primitive::<Float64Type>().values();
    let job = job("key=k; rolling=150s; metric=sum(x); metric=first(x); metric=min(x)");
    let whole = try_run(&job, &input).unwrap();
    for most in [5, 60, 900] {
        assert!(run_in_pieces(&job, &input, most, rng).0 == whole, "pieces of up to {most} rows");
    }
    let times = cast(&whole["t"], &DataType::Int64).unwrap();
    assert_eq!(whole.num_rows(), 3000);
    for (row, &time) in times.as_primitive::<Int64Type>().values().iter().enumerate() {
        let key = whole["k"].as_primitive::<Int64Type>().value(row);
        let is_inside = |event: &usize| keys[*event] == key && (time - 149..=time).contains(&(*event as i64 / 3));
        let window: Vec<_> = (0..3000).filter(is_inside).map(|event| values[event]).collect();
        let [sum, first, least] = [2, 3, 4].map(|column| whole.column(column).as_primitive::<Float64Type>().value(row));
        assert!((sum - window.iter().sum::<f64>()).abs() < 1e-4, "row {row}");
        assert_eq!((first, least), (window[0], window.iter().copied().fold(f64::MAX, f64::min)), "row {row}");
    }
}

#[test]
fn a_row_at_a_time_with_restarts_equals_the_replay() {
    let (input, job) = (ticks(600), job(&format!("{FLOATS}; rolling=40s; closed=left")));
    let (mut engine, mut answers) = (Engine::new(&job, input.schema()).unwrap(), vec![]);
    for row in 0..input.num_rows() {
        answers.push(engine.push(&input.slice(row, 1)).unwrap().into_batch().unwrap());
        assert_eq!(answers[row].num_rows(), 1, "each row is answered at once");
        if row % 23 == 0 {
            let mut snapshot = vec![];
            engine.snapshot(&mut snapshot).unwrap();
            engine = Engine::builder(&job, input.schema()).shards(1 + row % 3).restore(&snapshot).unwrap();
        }
    }
    assert_eq!(concat_batches(&engine.output_schema(), &answers).unwrap(), try_run(&job, &input).unwrap());
}

#[test]
fn large_rolling_outputs_do_not_depend_on_shards() {
    let (input, rng) = (ticks(40_000), &mut Rng::with_seed(1));
    for timing in ["lateness=0", "lateness=4000s; clock=stream", "lateness=unbounded", "force_trigger=9s; lateness=99s"]
    {
        let job = job(&format!("key=k; metric=x; metric=std(x); rolling=1h; {timing}"));
        assert!(run_in_pieces(&job, &input, 30_000, rng).0 == try_run(&job, &input).unwrap(), "{timing}");
    }
}

/// One row closes more probes than a step answers, and its wide value makes the steps short.
#[test]
fn a_burst_of_probes_sees_no_later_event() {
    let wide = |letter: &str| letter.repeat(100_000);
    let (early, late) = (wide("a"), wide("b"));
    let mut input = vec![(1, early.as_str(), 0)];
    input.extend([(2, "", 1); 200]);
    input.extend([(3, late.as_str(), 0), (3, "", 1), (4, "c", 0), (5, "", 1)]);
    let job = job("rolling=unbounded; at=v = 1; metric=left(last(k), 1)");
    let mut engine = Engine::new(&job, rows(&input).schema()).unwrap();
    let mut answers = taken(engine.push(&rows(&input[..203])));
    answers.extend(taken(engine.push(&rows(&input[203..]))));
    answers.extend(taken(engine.flush()));
    assert_eq!(answers, [vec!["2 a"; 200], vec!["3 b", "5 c"]].concat());
}

#[test]
fn a_half_life_on_a_grid_does_not_depend_on_the_order_of_rows() {
    let input = rows(&[(30, "a", 11), (0, "a", 6), (10, "a", 0)]);
    assert_eq!(run("size=1m; lateness=1m; metric=round(ema(v, '10s'), 6)", &input), ["0 60 8.545455"]);
}

#[test]
fn memory_holds_only_what_a_window_can_need() {
    let steady = [
        "rolling=50s; metric=med(x)",
        "rolling=unbounded; at=x < 0; metric=last(x)",
        "rolling=9rows; metric=max(x)",
        "rolling=unbounded; metric=nunique(k); metric=lag(x, 5); metric=sum(abs(deltas(x)))",
        "rolling=unbounded..9s; metric=nearest(x); metric=..1s: last(x)",
        "rolling=unbounded; lateness=20s; answer=arrival; metric=sum(x); metric=30s: med(x)",
    ];
    // Here every row has a key of its own, which must be freed.
    let fleeting =
        ["key=x; clock=stream; rolling=-9s..9s; metric=sum(k)", "key=x; force_trigger=5s; rolling=9s; metric=k"];
    let input = ticks(60_000);
    for options in steady.into_iter().chain(fleeting) {
        let mut engine = Engine::new(&job(options), input.schema()).unwrap();
        let mut bytes_after = |rows: std::ops::Range<usize>| {
            rows.step_by(500).for_each(|start| drop(engine.push(&input.slice(start, 500)).unwrap().into_batch()));
            engine.memory().total()
        };
        let (early, late) = (bytes_after(0..6000), bytes_after(6000..60_000));
        assert!(late < 2 * early, "{options}: {early} bytes, and then {late}");
    }
}

#[test]
fn a_host_can_close_probes_and_purge_keys() {
    let input = rows(&[(1, "b", 1), (1, "a", 2), (5, "c", 4), (5, "b", 8), (5, "a", 16)]);
    let job = job("key=k; rolling=10s; lateness=unbounded; metric=sum(v); metric=window_start");
    let mut engine = Engine::builder(&job, input.schema()).shards(2).build().unwrap();
    assert!(taken(engine.push(&input)).is_empty());
    assert_eq!(engine.open_windows().len(), 2);
    assert_eq!(taken(engine.advance_watermark(5)), ["1 b 1 -9", "1 a 2 -9"]);
    assert_eq!(taken(engine.purge_keys("k = 'b'")), ["5 b 9 -5"]);
    assert!(taken(engine.push(&rows(&[(5, "b", 32)]))).is_empty());
    assert_eq!(taken(engine.flush_sorted_by(&[(0, Default::default())])), ["5 a 18 -5", "5 b 32 -5", "5 c 4 -5"]);
}

#[test]
fn bad_rolling_jobs_are_refused_with_the_way_out() {
    let input = rows(&[(i64::MAX - 5, "a", 1)]);
    for (text, words) in [
        ("rolling=20", "20rows"),
        ("rolling=0rows", "count of rows"),
        ("rolling=1mo", "use days"),
        ("rolling=5m..1m", "ends before it starts"),
        ("rolling=0..unbounded", "has no end"),
        ("rolling=0", "--closed both"),
        ("rolling=1h; step=1m", "--step does not go with --rolling"),
        ("rolling=1h; fill=null", "--fill does not go with --rolling"),
        ("rolling=1h; metric=2h: sum(v)", "make --rolling longer"),
        ("rolling=1h; metric=5rows: sum(v)", "--rolling unbounded"),
        ("rolling=unbounded; metric=window_start", "no start"),
        ("rolling=1h; metric=ema(v, 0)", "span of 1 or more"),
        ("rolling=1h; metric=t", "two columns named"),
        ("rolling=0..1h", "overflow"),
        ("rolling=0..1h; metric=1s: last(v)", "..1s: last(x)"),
        ("rolling=1h; metric=0..1s: last(v)", "not inside the window"),
        ("rolling=1h; metric=-1s..-5s: last(v)", "ends before it starts"),
        ("rolling=0..1h; answer=arrival", "yet to come"),
        ("rolling=1h; metric=lag(v, 0)", "1 or more"),
        ("rolling=1h; metric=nearest(v) filter (where v > 1)", "--event-where"),
        ("rolling=1h; metric=ema(deltas(v), '5m')", "--rolling unbounded"),
        ("rolling=1h; metric=ema(v, '1mo')", "use days"),
        ("rolling=1h; probe_time=t", "--probes"),
        ("rolling=1h; event_where=v > 1", "add --probes or --at"),
        ("size=1h; metric=lag(v)", "needs --rolling"),
        ("size=1h; metric=..1s: sum(v)", "needs --rolling"),
        ("size=1h; metric=*", "needs --rolling"),
        ("size=1h; answer=arrival", "add --rolling"),
        ("size=1h; at=v > 1", "add --rolling"),
        ("size=1h; closed=both", "is for --rolling"),
        ("size=1h; metric=5rows: sum(v)", "needs --rolling"),
    ] {
        assert_fails(options(text).metric("count(*)").build().and_then(|job| try_run(&job, &input)), words);
    }
}

#[test]
fn running_totals_are_the_same_whether_or_not_a_sum_beside_them_rounds() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let mut time = 0;
        let row = |_| {
            time += rng.i64(0..2);
            (time, rng.choice(["a", "a", "b", "c"]).unwrap(), rng.i64(0..40))
        };
        let all: Vec<_> = (0..300).map(row).collect();
        // Rows whose values are small are the probes.
        let answer = |&(time, key, _): &(i64, &str, i64)| {
            let is_in_window = |row: &&(i64, &str, i64)| row.0 <= time && row.1 == key && row.2 >= 10;
            let values: Vec<_> = all.iter().filter(is_in_window).map(|row| row.2).collect();
            let [first, last, most] = [values.first(), values.last(), values.iter().max()]
                .map(|value| value.map_or("null".into(), i64::to_string));
            format!("{time} {key} {first} {last} {most} {}", values.len())
        };
        let mut expected: Vec<_> = all.iter().filter(|row| row.2 < 10).map(answer).collect();
        expected.sort();

        let clock = rng.choice(["key", "stream"]).unwrap();
        for more in ["", "metric=avg(v)"] {
            let metrics = format!("metric=first(v); metric=last(v); metric=max(v); metric=count(v); {more}");
            let job = job(&format!("rolling=unbounded; key=k; at=v < 10; clock={clock}; {metrics}"));
            let (output, _) = run_at_random(&job, &rows(&all), rng);
            assert_eq!(sorted_text(&output[&0].project(&[0, 1, 2, 3, 4, 5]).unwrap()), expected, "seed {seed}");
        }
    }
}

#[test]
fn the_events_of_one_large_batch_count_as_state_only_while_a_window_needs_them() {
    let all: Vec<_> = (0..20_000).map(|time| (time, "a", time)).collect();
    let input = rows(&all);
    for metrics in ["metric=std(v)", "metric=med(v)", "metric=twavg(v)"] {
        let mut engine = Engine::new(&job(&format!("rolling=5s; key=k; {metrics}")), input.schema()).unwrap();
        engine.push(&input).unwrap().into_batch().unwrap();
        let states: usize = engine.memory().metrics.iter().map(|(_, bytes)| bytes).sum();
        assert!(states < 10_000, "{metrics}: {states}");
    }
}
