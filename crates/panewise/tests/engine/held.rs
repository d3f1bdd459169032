//! Held values: their definitions, one second at a time, and what follows from them.

use fastrand::Rng;
use panewise::Engine;
use panewise::arrow::array::*;
use panewise::arrow::datatypes::Float64Type;

use crate::oracle::{FAR, Row};
use crate::random::{pick, random_rows, to_batch};
use crate::support::*;

/// A window, and all of its key's rows in order.
pub struct Seen<'a> {
    pub before: &'a [Row],
    pub inside: &'a [Row],
    pub start: i64,
    pub end: i64,
    pub hold: i64,
}

pub type Held = fn(&Seen<'_>) -> Option<f64>;
type Read = fn(&Row) -> Option<f64>;

fn points(rows: &[Row], read: Read) -> Vec<(i64, f64)> {
    rows.iter().filter_map(|row| Some((row.t, read(row)?))).collect()
}

impl Seen<'_> {
    /// The value during each second of the window in which there is one.
    fn each_second(&self, read: Read) -> Option<Vec<f64>> {
        let all = [points(self.before, read), points(self.inside, read)].concat();
        let at = |second: i64| all.iter().rfind(|(t, _)| *t <= second).filter(|(t, _)| second - t < self.hold);
        let values: Vec<_> =
            (self.start.max(all.first()?.0)..self.end).filter_map(at).map(|(_, value)| *value).collect();
        (!values.is_empty()).then_some(values)
    }

    fn last_before(&self, read: Read) -> Option<f64> {
        points(self.before, read).pop().filter(|(t, _)| self.start - t <= self.hold).map(|(_, value)| value)
    }

    /// A fall is a reset if it leaves at most `kept` tenths.
    fn increase(&self, kept: f64, read: Read) -> Option<f64> {
        let inside = points(self.inside, read);
        let (mut last, mut total) = (points(self.before, read).pop(), 0.0);
        for &(t, value) in &inside {
            if let Some((_, old)) = last.replace((t, value)).filter(|(then, _)| t - then <= self.hold) {
                total += if value < old && value >= 0.0 && value * 10.0 <= old * kept { value } else { value - old };
            }
        }
        (!inside.is_empty() || self.last_before(read).is_some()).then_some(total)
    }
}

pub const HELD: &[(&str, Held)] = &[
    ("twavg(x)", |seen| seen.each_second(|row| row.x).map(|all| all.iter().sum::<f64>() / all.len() as f64)),
    ("integral(n)", |seen| Some(seen.each_second(|row| Some(row.n? as f64))?.iter().sum())),
    ("duration(s = 'q')", |seen| Some(seen.each_second(|row| Some(f64::from(row.s? == b'q')))?.iter().sum())),
    ("before(x)", |seen| seen.last_before(|row| row.x)),
    ("ascii(before(s))", |seen| seen.last_before(|row| row.s.map(f64::from))),
    ("increase(x)", |seen| seen.increase(9.0, |row| row.x)),
    ("increase(cast(n as decimal(9, 2)))", |seen| seen.increase(9.0, |row| Some(row.n? as f64))),
    ("increase(n) + count(*)", |seen| Some(seen.increase(9.0, |row| Some(row.n? as f64))? + seen.inside.len() as f64)),
    ("increase(n, 0.5)", |seen| seen.increase(5.0, |row| Some(row.n? as f64))),
    ("increase(cast(n as bigint unsigned), 0.6)", |seen| seen.increase(4.0, |row| Some(row.n? as f64))),
    ("rate(n)", |seen| Some(seen.increase(9.0, |row| Some(row.n? as f64))? / (seen.end - seen.start) as f64)),
];

#[test]
fn neighbouring_windows_add_up_to_the_one_that_spans_them() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let rows: Vec<_> = random_rows(rng).into_iter().map(|row| Row { t: row.t.rem_euclid(120), ..row }).collect();
        let (closed, hold) = (pick(rng, &["left", "right"]), pick(rng, &[2, 15, FAR]));
        // The range has two whole minutes, whichever edge is closed.
        let until = if closed == "left" { "00:02:00" } else { "00:02:01" };
        let totals = |size: i64| {
            let text = format!(
                "key=k; size={size}s; closed={closed}; hold={hold}s; lateness=unbounded; fill=null; \
                 from=1970-01-01T00:00:00; until=1970-01-01T{until}; metric=integral(x); metric=increase(x)"
            );
            let windows = try_run(&job(&text), &to_batch(&rows)).unwrap();
            let mut totals = std::collections::BTreeMap::<_, [f64; 2]>::new();
            for (row, key) in windows["k"].as_string::<i32>().iter().enumerate() {
                let start = windows.column(0).to_data().buffer::<i64>(0)[row];
                let value = |index| windows.column(index).as_primitive::<Float64Type>().iter().nth(row).flatten();
                let total = totals.entry((key.map(str::to_owned), start / 60)).or_default();
                (0..2).for_each(|metric| total[metric] += value(3 + metric).unwrap_or(0.0));
            }
            totals
        };
        // The values are quarters, so the sums are exact.
        assert_eq!(totals(pick(rng, &[1, 5, 20])), totals(60), "seed {seed}");
    }
}

#[test]
fn a_key_is_kept_for_as_long_as_it_holds_a_value() {
    let later = |t| rows(&[(t, "b", 0)]);
    for shape in ["size=10s; clock=stream", "size=10s; force_trigger=0", "rolling=10s; clock=stream"] {
        for (hold, is_kept) in [("unbounded", true), ("500s", true), ("20s", false)] {
            let job = job(&format!("key=k; {shape}; hold={hold}; metric=before(v)"));
            let mut engine = Engine::new(&job, later(0).schema()).unwrap();
            taken(engine.push(&rows(&[(1, "a", 7)])));
            (1..30).for_each(|step| drop(taken(engine.push(&later(10 * step)))));
            assert_eq!(engine.stats().keys_held, 1 + u64::from(is_kept), "{shape}, {hold}");
            taken(engine.push(&rows(&[(300, "a", 9)])));
            let wanted = if is_kept { "a 7" } else { "a null" };
            assert!(taken(engine.flush()).iter().any(|row| row.ends_with(wanted)), "{shape}, {hold}");
        }
    }
}

#[test]
fn under_the_row_rule_an_open_window_keeps_no_old_values() {
    let input = rows(&(0..50_000).map(|t| (t, "a", t % 7)).collect::<Vec<_>>());
    let bytes_and_rows = |rule: &str| {
        let job = job(&format!("size=1d; lateness=5s; late_rule={rule}; metric=twavg(v / 3); metric=increase(v)"));
        let mut engine = Engine::new(&job, input.schema()).unwrap();
        taken(engine.push(&input));
        (engine.memory().total(), taken(engine.flush()))
    };
    let (by_row, by_window) = (bytes_and_rows("row"), bytes_and_rows("window"));
    assert!(by_row.0 * 5 < by_window.0, "{} and {} bytes", by_row.0, by_window.0);
    assert_eq!(by_row.1, by_window.1);
}

#[test]
fn a_straggler_after_many_rows_in_order_finds_its_place() {
    let job = job("key=k; size=10m; lateness=5m; metric=twavg(v / 3); metric=increase(v)");
    let mut all: Vec<_> = (0..20_300).map(|t| (t, ["a", "b", "c"][t as usize % 3], t % 7)).collect();
    all.push((20_200, "a", 50));
    let run = |all: &[(i64, &str, i64)], restart_at: usize| {
        let (mut engine, mut output) = (Engine::new(&job, rows(all).schema()).unwrap(), vec![]);
        for (number, batch) in all.chunks(100).enumerate() {
            if number == restart_at {
                let mut saved = vec![];
                engine.snapshot(&mut saved).unwrap();
                engine = Engine::builder(&job, engine.input_schema()).restore(&saved).unwrap();
            }
            output.extend(taken(engine.push(&rows(batch))));
        }
        output.extend(taken(engine.flush()));
        output
    };
    let found = [run(&all, 0), run(&all, 202)];
    all.sort_by_key(|(t, ..)| *t);
    assert_eq!(found, [run(&all, 0), run(&all, 0)]);
}

#[test]
fn a_value_that_is_not_finite_affects_only_the_windows_that_hold_it() {
    let input = batch([("t", seconds([0, 5, 10, 20, 20])), ("x", typed(&["1", "NaN", "2", "inf", "3"], "Float64"))]);
    assert_eq!(run("size=10s; label=start; metric=twavg(x)", &input), ["0 NaN", "10 2.0", "20 3.0"]);
}

#[test]
fn held_values_are_refused_where_they_have_no_meaning() {
    let input = rows(&[(1, "a", 0), (2, "a", i64::MAX), (3, "a", 5)]);
    for (text, words) in [
        ("gap=5s; metric=twavg(v)", "use --size or --rolling"),
        ("weight=1; threshold=2; metric=before(v)", "use --size or --rolling"),
        ("rolling=unbounded; metric=rate(v)", "length in time"),
        ("size=1m; metric=twavg(deltas(v))", "sees values before its window"),
        ("size=1m; metric=duration(v)", "duration(x > 0)"),
        ("size=1m; metric=increase(k)", "needs numbers"),
        ("size=1m; metric=increase(v)", "overflow"),
        ("size=1m; hold=1h; metric=sum(v)", "--hold has nothing to limit"),
        ("size=1m; metric=max(k) as m; fill=m=linear", "needs numbers"),
        ("size=1m; metric=increase(v, 2)", "from 0 to 1"),
    ] {
        assert_fails(options(text).build().and_then(|job| try_run(&job, &input)), words);
    }
}

#[test]
fn each_report_among_rows_out_of_order_is_that_of_its_rows_so_far() {
    let metrics = "size=1d; lateness=1h; metric=twavg(v / 3); metric=increase(v)";
    let rng = &mut Rng::with_seed(1);
    for rule in ["window", "row"] {
        // Most rows are a little behind, and a few are behind hundreds of others.
        let row = |number: i64| {
            (10 * number + 3000 - rng.i64(0..if number % 50 == 0 { 3000 } else { 40 }), "a", rng.i64(0..99))
        };
        let all: Vec<_> = (0..700).map(row).collect();
        let mut engine =
            Engine::new(&job(&format!("{metrics}; update=0; late_rule={rule}")), rows(&all).schema()).unwrap();
        let reports = taken(engine.push(&rows(&all)));
        assert_eq!(reports.len(), all.len());
        for count in (1..all.len()).step_by(7) {
            let mut so_far = all[..count].to_vec();
            so_far.sort_by_key(|(t, ..)| *t);
            assert_eq!(
                reports[count - 1],
                format!("{} false", run(metrics, &rows(&so_far))[0]),
                "{rule}, {count} rows"
            );
        }
    }
}
