//! Timers, host-driven closing, forgetting keys, and what a failure leaves behind.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use panewise::arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray};
use panewise::arrow::compute::cast;
use panewise::live::{Driver, Emitted, ManualClock};
use panewise::window::{OpenWindows, Window};
use panewise::{Engine, Error, Watermark};

use crate::support::*;

fn engine(options: &str) -> Engine {
    Engine::builder(&job(&format!("key=k; metric=sum(v); {options}")), rows(&[]).schema()).shards(3).build().unwrap()
}

#[test]
fn a_host_closes_windows_and_later_rows_for_them_are_late() {
    let mut engine = engine("size=10s; step=5s");
    assert!(taken(engine.push(&rows(&[(1, "a", 1), (6, "b", 2)]))).is_empty());
    assert_eq!(engine.open_windows().iter().map(|open| open.window.end).collect::<Vec<_>>(), [5, 10, 15]);
    assert_eq!(engine.next_window_to_close().unwrap().partitions().count(), 1);
    assert_eq!(taken(engine.advance_watermark(10)), ["-5 5 a 1", "0 10 a 1", "0 10 b 2"]);
    assert_eq!(engine.stats().keys_held, 1);
    assert_eq!(engine.push(&rows(&[(12, "a", 4), (9, "c", 8)])).unwrap().take_late().unwrap().positions(), [1]);
}

#[test]
fn purged_keys_close_and_the_others_go_on() {
    let mut engine = engine("size=10s; clock=stream");
    drop(engine.push(&rows(&[(1, "a", 1), (2, "b", 2)])));
    assert_fails(engine.purge_keys("v > 1"), "no column");
    assert_eq!(taken(engine.purge_keys("K = 'a'")), ["0 10 a 1"]);
    assert_eq!(engine.stats().keys_held, 1);
    assert_eq!(taken(engine.push(&rows(&[(10, "c", 4)]))), ["0 10 b 2"]);
}

#[test]
fn passing_keys_leave_no_state() {
    for shape in
        ["size=10s; step=5s; clock=stream", "gap=5s; force_trigger=20s", "size=10s; clock=stream; fill=0; fill_limit=2"]
    {
        let input = |start: i64| {
            batch([
                ("t", seconds(start..start + 500)),
                ("k", Arc::new(Int64Array::from_iter_values(start..start + 500))),
            ])
        };
        let mut engine = Engine::new(&job(&format!("{shape}; key=k; metric=med(k)")), input(0).schema()).unwrap();
        let mut memory = vec![];
        for round in 0..20 {
            taken(engine.push(&input(round * 500)));
            memory.push(engine.memory().total());
        }
        // Its random hashes decide when the key table takes its last small step. That is under a byte for each later key.
        let allowed = memory[8] + 11 * 500;
        assert!(engine.stats().keys_held < 50 && memory[19] < allowed, "{shape}: {memory:?}");
    }
}

#[test]
fn a_count_of_distinct_values_keeps_few_that_repeat() {
    let shapes = ["size=1d", "size=2d; step=1d", "gap=1h", "size=1d; update=20m"];
    for (shape, kind) in shapes.into_iter().flat_map(|shape| [(shape, "Int64"), (shape, "Utf8")]) {
        let rng = &mut fastrand::Rng::with_seed(1);
        let values: Vec<_> = (0..80_000).map(|row| rng.i64(0..50 + row / 200)).collect();
        let column = cast(&Int64Array::from(values.clone()), &kind.parse().unwrap()).unwrap();
        let input = batch([("t", seconds(0..80_000)), ("x", column)]);
        let mut engine = Engine::new(&job(&format!("{shape}; metric=nunique(x) as n")), input.schema()).unwrap();
        taken(engine.push(&input));
        let bytes = engine.memory().total();
        assert!(bytes < 150_000, "{shape}, {kind}: {bytes}");
        let distinct = std::collections::HashSet::<i64>::from_iter(values).len() as i64;
        let windows = engine.flush().unwrap().into_batch().unwrap();
        assert_eq!(windows["n"].slice(0, 1).as_ref(), &Int64Array::from(vec![distinct]), "{shape}, {kind}");
    }
}

#[test]
fn the_timer_reports_changes_while_the_input_is_silent() {
    let (clock, (sender, reports)) = (Arc::new(ManualClock::default()), mpsc::channel());
    let mut engine = Engine::builder(&job("size=1m; update=5s; metric=sum(v)"), rows(&[]).schema())
        .clock(clock.clone())
        .build()
        .unwrap();
    drop(engine.push(&rows(&[(1, "a", 7)])));
    clock.set(9_999);
    assert!(taken(engine.tick()).is_empty());
    let callback = move |emitted| {
        if let Emitted::Windows(windows) = emitted {
            sender.send(text(&windows)).unwrap();
        }
        Ok(())
    };
    let driver = Driver::spawn(engine.with_callback(callback), Duration::from_millis(1)).unwrap();
    clock.set(10_000);
    assert_eq!(reports.recv().unwrap(), ["0 60 7 false"]);
    driver.push(rows(&[(2, "a", 1)])).unwrap();
    driver.finish().unwrap().flush().unwrap();
    assert_eq!(reports.iter().collect::<Vec<_>>(), [["0 60 8 true"]]);
}

#[test]
fn a_failed_push_changes_nothing_or_stops_the_engine() {
    let mut engine = engine("size=10s; metric=max(v * 2)");
    assert_fails(engine.push(&rows(&[(1, "a", 1), (2, "a", i64::MAX)])), "overflow");
    assert_fails(engine.push(&batch([("t", seconds([1]))])), "1 columns, not 3");
    assert_eq!(engine.stats().rows, 0);
    let large = (1, "a", i64::MAX / 2);
    assert_fails(engine.push(&rows(&[large, large, large, (10, "a", 1)])), "overflow");
    assert!(matches!(engine.push(&rows(&[(11, "a", 1)])), Err(Error::Unusable(_))));
    assert!(matches!(engine.snapshot(vec![]), Err(Error::Unusable(_))));
}

#[test]
fn a_long_fill_comes_in_bounded_batches_and_an_absurd_one_is_refused() {
    let mut engine = engine("size=1s; fill=0");
    let sizes: Vec<_> =
        engine.push(&rows(&[(0, "a", 1), (50_000, "a", 1)])).unwrap().map(|batch| batch.unwrap().num_rows()).collect();
    assert!(sizes.iter().sum::<usize>() == 50_000 && sizes.iter().all(|rows| *rows <= 8192));
    assert_fails(engine.push(&rows(&[(20_000_000, "a", 1)])), "--fill-limit");
}

#[test]
fn the_memory_limit_says_what_holds_the_memory() {
    let job = job("size=1h; lateness=unbounded; metric=med(v) as middle");
    let mut engine = Engine::builder(&job, rows(&[]).schema()).memory_limit(10_000).build().unwrap();
    let error = engine.push(&rows(&[(1, "a", 1); 5000])).err().unwrap();
    assert!(
        matches!(&error, Error::MemoryLimit(text) if text.contains("middle") && text.contains("--lateness")),
        "{error}"
    );
}

#[test]
fn extreme_times_overflow_and_never_wrap() {
    for shape in [
        "size=10s",
        "size=10s; step=3s; closed=right",
        "gap=9s",
        "size=1mo",
        "size=1d; step=1h; cumulative=true",
        "size=1h; hours=00:00-24:00",
    ] {
        for time in [i64::MIN, i64::MAX - 1, i64::MAX] {
            assert_fails(engine(shape).push(&rows(&[(time, "a", 1)])), "overflow");
        }
    }
}

#[test]
fn the_open_list_is_ordered_and_free_of_duplicates() {
    fn is_shared<T: Send + Sync>(_: &T) {}
    let (mut list, window) = (OpenWindows::new(), |n: i64| Window::new(n, n + 10));
    assert_eq!((0..4000).filter(|n| list.insert(window(n * 7 % 2000), ())).count(), 2000);
    is_shared(&list);
    assert!(list.iter().map(|(window, ())| window.start).eq(0..2000));
    assert_eq!((list.remove(window(1999)), list.remove_ended(14).len()), (Some(()), 5));
    assert_eq!((list.front().unwrap().0, list.back().unwrap().0), (window(5), window(1998)));
}

#[test]
fn a_watermark_may_follow_the_slowest_stream() {
    let mut watermark =
        Watermark::from_settings([("latenessMs", "2"), ("other", "x")], 1000).unwrap().following_slowest_of(2);
    (1..3).for_each(|id| watermark.add_window(id, Window::new(0, 1000)));
    assert_eq!(watermark.remove_window(2), Some(Window::new(0, 1000)));
    assert!(watermark.report(0, 9000).completed.is_empty() && watermark.report(1, 3000).completed.is_empty());
    assert_eq!((watermark.report(1, 3001).completed, watermark.current()), (vec![1], Some(1001)));
}

#[test]
fn the_open_list_agrees_with_a_map() {
    for seed in 0..20 {
        let (mut rng, mut list, mut map) =
            (fastrand::Rng::with_seed(seed), OpenWindows::new(), std::collections::BTreeMap::new());
        let spread = [3, 40, 5000][seed as usize % 3];
        for value in 0..3000 {
            let start = rng.i64(0..spread);
            let window = Window::new(start, start + 1);
            match rng.u8(..6) {
                0 => assert_eq!(list.pop_front(), map.pop_first()),
                1 => assert_eq!(list.remove(window), map.remove(&window)),
                _ => assert_eq!(list.get_or_insert_with(window, || value), map.entry(window).or_insert(value)),
            }
            let ends =
                [map.first_key_value(), map.last_key_value()].map(|end| end.map(|(window, value)| (*window, value)));
            assert_eq!((list.len(), [list.front(), list.back()]), (map.len(), ends), "seed {seed}");
        }
        assert!(list.iter().eq(map.iter().map(|(window, value)| (*window, value))), "seed {seed}");
    }
}

/// The sessions grow to thousands, are bridged by claims of all lengths, and shrink to a few again.
#[test]
fn merged_sessions_agree_with_a_plain_list() {
    for seed in 0..6 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut sessions, mut plain) = (OpenWindows::new(), Vec::<(Window, Vec<i32>)>::new());
        let spread = [50, 2000, 40_000][seed as usize % 3];
        for row in 0..6000 {
            let start = rng.i64(0..spread);
            let is_long = row > 3500 && rng.u8(..20) == 0;
            let claim = Window::new(start, start + if is_long { rng.i64(1..spread / 8) } else { 3 });
            let from = plain.partition_point(|(session, _)| session.end <= claim.start);
            let until = plain.partition_point(|(session, _)| session.start < claim.end);
            let (mut expected, mut rows) = (claim, vec![]);
            for (session, own) in plain.drain(from..until) {
                expected = Window::new(expected.start.min(session.start), expected.end.max(session.end));
                rows.extend(own);
            }
            rows.push(row);

            let (session, own) = sessions.merge(claim, Vec::new, |earlier, later| earlier.extend(later));
            own.push(row);
            assert_eq!((session, &*own), (expected, &rows), "seed {seed}");
            plain.insert(from, (expected, rows));
            if rng.u8(..10) == 0 {
                let (window, rows) = plain.remove(if rng.bool() { 0 } else { rng.usize(..plain.len()) });
                assert_eq!(sessions.remove(window), Some(rows), "seed {seed}");
            }
            assert_eq!(sessions.len(), plain.len(), "seed {seed}");
        }
        assert!(sessions.iter().eq(plain.iter().map(|(window, rows)| (*window, rows))), "seed {seed}");
        assert!(std::iter::from_fn(|| sessions.pop_front()).eq(plain), "seed {seed}");
    }
}

#[test]
fn a_prepared_batch_counts_only_the_bytes_that_it_adds() {
    let values = Arc::new(Float64Array::from_iter_values((0..10_000).map(f64::from)));
    let input = batch([("t", seconds(0..10_000)), ("x", values)]);
    let bytes = |metrics: &str| {
        let engine = Engine::new(&job(&format!("size=1m; {metrics}")), input.schema()).unwrap();
        engine.preparer().prepare(&input).unwrap().bytes()
    };
    assert!(bytes("metric=sum(x); metric=max(x)") < 80_000);
    assert!(bytes("metric=sum(x + 1)") >= bytes("metric=sum(x)") + 80_000);
}

#[test]
fn the_memory_limit_counts_long_values_and_what_closing_builds() {
    let limited = |options: &str, input: &RecordBatch, bytes| {
        Engine::builder(&job(options), input.schema()).memory_limit(bytes).track_memory().build().unwrap()
    };
    let long = rows(&[(1, "x".repeat(10_000).as_str(), 1); 10]);
    let mut engine = limited("size=1h; metric=nunique(k)", &long, 2_000_000);
    let pushes = (1..100).find(|_| engine.push(&long).is_err()).unwrap();
    assert!((17..=23).contains(&pushes), "it took {pushes} pushes of 100 kB to pass 2 MB");

    let cells = batch([
        ("t", seconds((0..13_000).map(|row| row / 100))),
        ("k", Arc::new(Int64Array::from_iter_values((0..13_000).map(|row| row % 100)))),
    ]);
    let quantiles: String = (1..10).map(|tenths| format!("; metric=quantile(k, 0.{tenths})")).collect();
    let mut engine = limited(&format!("key=k; size=130s; step=1s; lateness=unbounded{quantiles}"), &cells, 3_000_000);
    assert_eq!(engine.push(&cells).unwrap().count(), 0);
    assert_fails(engine.flush().and_then(|output| output.into_batch()), "--memory-limit");
}

#[test]
fn the_memory_limit_keeps_up_with_rows_that_each_bring_a_key() {
    const LIMIT: usize = 4 << 20;
    let new_keys = |first: i64| {
        let keys = Arc::new(Int64Array::from_iter_values(first..first + 50));
        batch([("t", seconds(first..first + 50)), ("k", keys)])
    };
    let job = job("key=k; rolling=1h; metric=med(k)");
    let mut engine = Engine::builder(&job, new_keys(0).schema()).track_memory().build().unwrap();
    for first in (0..).step_by(50) {
        assert_eq!(engine.push(&new_keys(first)).unwrap().count(), 0);
        let bytes = engine.memory().total();
        // A list that doubles adds up to a third at once.
        assert!(first < 1000 || 2 * bytes < 3 * engine.tracked_memory(), "{bytes} bytes were not noticed");
        if bytes > LIMIT {
            break;
        }
    }
}

#[test]
fn a_wide_value_that_fills_many_windows_comes_in_small_batches() {
    let wide = "z".repeat(20_000);
    for options in ["metric=last(k)", "key=k; metric=last(v)"] {
        let job = job(&format!("size=1s; fill=ffill; {options}"));
        let mut engine = Engine::new(&job, rows(&[]).schema()).unwrap();
        assert_eq!(engine.push(&rows(&[(0, &wide, 1)])).unwrap().count(), 0);
        let mut saved = vec![];
        engine.snapshot(&mut saved).unwrap();
        let restored = Engine::builder(&job, engine.input_schema()).restore(&saved).unwrap();
        for mut engine in [engine, restored] {
            let key = if job.keys().is_empty() { "y" } else { &wide };
            let output = engine.push(&rows(&[(1000, key, 2)])).unwrap();
            let lengths: Vec<_> = output.map(|batch| batch.unwrap().num_rows()).collect();
            assert_eq!(lengths.iter().sum::<usize>(), 1000);
            assert!(lengths.iter().all(|rows| rows * wide.len() <= 4 << 20), "{options}: {lengths:?}");
        }
    }
}

#[test]
fn trading_hours_that_leave_no_window_are_refused() {
    let job = job("size=1h; hours=09:30-10:00; sub_window=45m..50m; metric=sum(v)");
    assert_fails(Engine::new(&job, rows(&[]).schema()), "no windows");
}

#[test]
fn a_purged_key_starts_afresh_in_the_panes_that_it_had() {
    let scattered = rows(&[(90, "a", 1), (50, "a", 1), (30, "a", 1), (10, "a", 1), (30, "a", 1)]);
    let mut engine = engine("size=10s; lateness=1h");
    for _ in 0..2 {
        assert!(taken(engine.push(&scattered)).is_empty());
        assert_eq!(taken(engine.purge_keys("true")), ["10 20 a 1", "30 40 a 2", "50 60 a 1", "90 100 a 1"]);
    }
}

/// Short keys are compared as padded words, and long ones by hash first. Most keys leave with each
/// window, so the table is also built again from the few that stay.
#[test]
fn keys_that_differ_only_in_length_or_at_their_end_stay_apart() {
    let key = |n: usize| (n > 0).then(|| format!("{}{}", n / 40, "\0".repeat(n % 20)) + ["", "x"][n / 20 % 2]);
    let keys: StringArray = (0..18_000).map(|row| key(row % 3000)).collect();
    let input = batch([("t", seconds((0..18_000).map(|row| row / 6000))), ("k", Arc::new(keys))]);
    let mut engine = Engine::new(&job("key=k; size=1s; clock=stream; metric=count(*) as n"), input.schema()).unwrap();
    let mut windows: Vec<_> = (0..18)
        .flat_map(|piece| {
            let piece = input.slice(piece * 1000, 1000);
            let first = taken(engine.push(&piece.slice(0, 1)));
            [first, taken(engine.push(&piece.slice(1, 999)))].concat()
        })
        .collect();
    windows.extend(taken(engine.flush()));
    let row = |row: usize| format!("{} {} {} 2", row / 3000, row / 3000 + 1, key(row % 3000).unwrap_or("null".into()));
    assert_eq!(windows, (0..9000).map(row).collect::<Vec<_>>());
}
