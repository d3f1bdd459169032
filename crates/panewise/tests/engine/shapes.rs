//! Shapes of keys, values and order that take a path of their own, each against a plain count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use panewise::Engine;
use panewise::arrow::array::*;

use crate::support::*;

fn column(cells: &[String], kind: &str) -> ArrayRef {
    typed(&cells.iter().map(String::as_str).collect::<Vec<_>>(), kind)
}

fn drawn(choices: &[&str], rows: usize, rng: &mut Rng) -> Vec<String> {
    (0..rows).map(|_| choices[rng.usize(..choices.len())].into()).collect()
}

#[test]
fn several_keys_of_few_values_are_told_apart_with_their_nulls() {
    const ROWS: usize = 2000;
    let kinds: [(&str, &[&str]); 6] = [
        ("Boolean", &["true", "false", "null"]),
        ("Int32", &["-1", "0", "1", "null"]),
        ("UInt8", &["0", "9"]),
        ("Int64", &["-9223372036854775808", "9223372036854775807"]),
        ("Utf8View", &["", "a", "longer than a view holds"]),
        ("Dictionary(Int32, Utf8)", &["a", "b", "null"]),
    ];
    let rng = &mut Rng::with_seed(1);
    for (first, second) in kinds.iter().flat_map(|first| kinds.iter().map(move |second| (first, second))) {
        let [a, b] = [first, second].map(|(_, choices)| drawn(choices, ROWS, rng));
        let mut counts = BTreeMap::new();
        for key in a.iter().zip(&b) {
            *counts.entry(key).or_insert(0) += 1;
        }
        let mut expected: Vec<_> = counts.iter().map(|((a, b), count)| format!("0 1 {a} {b} {count}")).collect();
        expected.sort();
        let input = batch([("t", seconds([0; ROWS])), ("a", column(&a, first.0)), ("b", column(&b, second.0))]);
        let got = try_run(&job("key=a; key=b; size=1s; metric=count(*)"), &input).unwrap();
        assert_eq!(sorted_text(&got), expected, "{} and {}", first.0, second.0);
    }
}

#[test]
fn decimals_are_ordered_and_carried_at_any_precision() {
    let values = ["-9999999999999999.99", "9999999999999999.99", "0.10", "null", "0.10"].map(String::from);
    for kind in ["Decimal128(18, 2)", "Decimal128(19, 2)"] {
        let input = batch([("t", seconds(0..5)), ("x", column(&values, kind))]);
        let got = run("size=5s; metric=min(x); metric=max(x); metric=last(x); metric=mode(x)", &input);
        assert_eq!(got, ["0 5 -9999999999999999.99 9999999999999999.99 0.10 0.10"], "{kind}");
        assert_eq!(run("size=5s; key=x; metric=count(*)", &input)[2], "0 5 0.10 2", "{kind}");
    }
}

#[test]
fn decimals_of_38_digits_give_their_bounds_and_ends_however_the_rows_come() {
    let rng = &mut Rng::with_seed(1);
    let most = 10_i128.pow(38) - 1;
    let times: Vec<_> = (0..300).map(|row| row / 10 + rng.i64(0..3)).collect();
    let value = |_| [None, Some(most), Some(-most), Some(rng.i128(-most..most) >> rng.u32(..120))][rng.usize(..4)];
    let values: Vec<_> = times.iter().map(value).collect();
    let decimals = Decimal128Array::from(values.clone()).with_precision_and_scale(38, 0).unwrap();
    let input = batch([("t", seconds(times.clone())), ("x", Arc::new(decimals))]);
    let window = |start: i64| {
        let mut rows: Vec<_> =
            times.iter().zip(&values).filter(|(time, _)| (start..start + 2).contains(time)).collect();
        rows.sort_by_key(|(time, _)| *time);
        let own: Vec<_> = rows.iter().map(|(_, value)| **value).collect();
        let present = || own.iter().flatten().copied();
        let cells = [present().min(), present().max(), own[0], own[own.len() - 1], present().next_back()];
        let cells = cells.map(|cell| cell.map_or("null".into(), |value| value.to_string()));
        format!("{start} {} {}", start + 2, cells.join(" "))
    };
    let mut expected: Vec<_> = (-1..=*times.iter().max().unwrap()).map(window).collect();
    expected.sort();
    let metrics = "metric=min(x); metric=max(x); metric=first(x); metric=last(x); metric=lastnot(x)";
    let (outputs, _) = run_at_random(&job(&format!("size=2s; step=1s; lateness=3s; {metrics}")), &input, rng);
    assert_eq!(outputs.values().flat_map(sorted_text).collect::<Vec<_>>(), expected);
}

#[test]
fn a_decimal_beyond_its_type_is_refused_and_never_cut_short() {
    let decimals = Decimal128Array::from(vec![1 << 64]).with_precision_and_scale(10, 0).unwrap();
    let input = batch([("t", seconds([0])), ("x", Arc::new(decimals))]);
    assert_fails(try_run(&job("size=5s; metric=max(x)"), &input), "more digits than its type");
}

#[test]
fn texts_that_repeat_in_no_order_give_their_ends_bounds_and_count() {
    let rng = &mut Rng::with_seed(1);
    for choices in [3, 400] {
        let times: Vec<_> = (0..500).map(|_| rng.i64(0..20)).collect();
        let numbers: Vec<_> = times.iter().map(|_| rng.u32(..choices) * 7).collect();
        let texts: Vec<_> = numbers.iter().map(u32::to_string).collect();
        let input = batch([("t", seconds(times.clone())), ("s", column(&texts, "Utf8"))]);
        let first = numbers[(0..500).min_by_key(|&row| times[row]).unwrap()];
        let last = numbers[(0..500).max_by_key(|&row| times[row]).unwrap()];
        let distinct: BTreeSet<_> = numbers.iter().collect();
        let expected = format!("0 20 {first} {last} {} {}", distinct.last().unwrap(), distinct.len());
        let metrics = "metric=first(s); metric=last(s); metric=max(s); metric=nunique(s)";
        assert_eq!(run(&format!("size=20s; lateness=unbounded; {metrics}"), &input), [expected]);
    }
}

#[test]
fn sessions_that_many_rows_join_have_the_bits_of_one_row_at_a_time() {
    let rng = &mut Rng::with_seed(1);
    let mut times: Vec<i64> = (0..3000).map(|row| row * 2 + row / 50 * 10).collect();
    rng.shuffle(&mut times);
    let values = Float64Array::from_iter_values(times.iter().map(|_| rng.f64()));
    let input = batch([("t", seconds(times)), ("x", Arc::new(values))]);
    let job = job("gap=5s; lateness=unbounded; metric=count(*); metric=sum(x); metric=last(x); metric=med(x)");
    let mut engine = Engine::new(&job, input.schema()).unwrap();
    for row in 0..input.num_rows() {
        drop(engine.push(&input.slice(row, 1)).unwrap());
    }
    let at_once = try_run(&job, &input).unwrap();
    assert_eq!(at_once.column_by_name("count(*)").unwrap().as_ref(), &Int64Array::from(vec![50; 60]));
    assert_eq!(text(&at_once), taken(engine.flush()));
}

/// Each key has thousands of windows open, of which some close while others are still being opened before later ones.
#[test]
fn thousands_of_open_windows_in_no_order_get_their_rows() {
    let rng = &mut Rng::with_seed(1);
    let input: Vec<_> = (0..40_000).map(|row| (row + rng.i64(0..30_000), ["a", "b"][rng.usize(..2)], row)).collect();
    let mut sorted = input.clone();
    sorted.sort_by_key(|&(time, key, _)| (key, time));
    type Row<'a> = (i64, &'a str, i64);
    let expected = |together: fn(&Row, &Row) -> bool, bounds: fn(i64, i64) -> [i64; 2]| {
        let window = |own: &[Row]| {
            let [start, end] = bounds(own[0].0, own[own.len() - 1].0);
            format!("{start} {end} {} {}", own[0].1, own.iter().map(|row| row.2).sum::<i64>())
        };
        sorted.chunk_by(|a, b| a.1 == b.1 && together(a, b)).map(window).collect::<BTreeSet<_>>()
    };
    let sessions = expected(|a, b| b.0 - a.0 < 4, |first, last| [first, last + 4]);
    let panes = expected(|a, b| a.0 / 3 == b.0 / 3, |first, _| [first / 3 * 3, first / 3 * 3 + 3]);
    for (shape, expected) in [("gap=4s", sessions), ("size=3s", panes)] {
        for clocks in ["lateness=unbounded", "lateness=30000s", "lateness=30000s; clock=stream"] {
            let job = job(&format!("key=k; {shape}; {clocks}; metric=sum(v)"));
            let input = rows(&input);
            let mut engine = Engine::new(&job, input.schema()).unwrap();
            let mut got = vec![];
            for first in (0..input.num_rows()).step_by(5000) {
                got.extend(taken(engine.push(&input.slice(first, 5000))));
            }
            got.extend(taken(engine.flush()));
            assert!(got.len() == expected.len() && BTreeSet::from_iter(got) == expected, "{shape}; {clocks}");
        }
    }
}

/// The panes are too many for one step of a flush. Steps end inside panes, and before gaps that are longer than a window.
#[test]
fn a_large_flush_of_overlapping_windows_gives_each_once_and_in_order() {
    let rng = &mut Rng::with_seed(1);
    let names: Vec<_> = (0..3000).map(|key| format!("k{key}")).collect();
    let mut row = || {
        let time = rng.i64(0..60);
        (time + time / 13 * 9, names[rng.usize(..names.len())].as_str(), rng.i64(0..100))
    };
    let input: Vec<_> = (0..100_000).map(|_| row()).collect();
    let mut sums = BTreeMap::new();
    for &(time, key, value) in &input {
        for start in time - 2..=time {
            *sums.entry((start, key)).or_insert(0) += value;
        }
    }
    let by_key: Vec<_> = sums.iter().map(|((start, key), sum)| format!("{start} {} {key} {sum}", start + 3)).collect();

    let job = job("key=k; size=3s; step=1s; lateness=unbounded; metric=sum(v)");
    let input = rows(&input);
    let filled = |shards| {
        let mut engine = Engine::builder(&job, input.schema()).shards(shards).build().unwrap();
        drop(engine.push(&input).unwrap());
        engine
    };
    let plain = taken(filled(1).flush());
    assert!(plain.iter().collect::<BTreeSet<_>>() == by_key.iter().collect() && plain.len() == by_key.len());
    assert!(plain.is_sorted_by_key(|row| row.split(' ').next().unwrap().parse::<i64>().unwrap()));
    assert!(taken(filled(2).flush()) == plain);
    for shards in [1, 2] {
        assert!(taken(filled(shards).flush_sorted_by(&[(0, Default::default())])) == by_key, "{shards} shards");
    }
}

/// Rows come in runs for one pane or scattered over several, while panes close and their places are used again.
#[test]
fn rows_that_go_back_to_earlier_panes_find_their_cells_among_few_keys_or_many() {
    let rng = &mut Rng::with_seed(1);
    let names: Vec<_> = (0..9000).map(|key| format!("k{key}")).collect();
    for (keys, panes, run) in [(9000, 4, 200), (9000, 400, 1), (9000, 3, 1), (5, 400, 1)] {
        let mut input = vec![];
        for first in (0..40_000).step_by(run) {
            let time = first * panes / 10_000 + rng.i64(0..panes);
            // Keys come and go, so their ids are used again too.
            let key = |rng: &mut Rng| names[(first as usize / 100 + rng.usize(..keys)) % names.len()].as_str();
            input.extend((0..run).map(|_| (time, key(rng), rng.i64(0..100))));
        }
        let mut sums = BTreeMap::new();
        for &(time, key, value) in &input {
            *sums.entry((time, key)).or_insert(0) += value;
        }
        let expected: BTreeSet<_> =
            sums.iter().map(|((start, key), sum)| format!("{start} {} {key} {sum}", start + 1)).collect();

        let job = job(&format!("key=k; size=1s; clock=stream; lateness={panes}s; metric=sum(v)"));
        let input = rows(&input);
        let mut engine = Engine::builder(&job, input.schema()).shards(1).build().unwrap();
        let mut got = vec![];
        for first in (0..input.num_rows()).step_by(4000) {
            got.extend(taken(engine.push(&input.slice(first, 4000))));
        }
        assert!(!got.is_empty());
        got.extend(taken(engine.flush()));
        assert!(got.len() == expected.len() && BTreeSet::from_iter(got) == expected, "{keys} keys, {panes} panes");
    }
}

#[test]
fn long_runs_of_one_key_have_the_bits_of_one_row_at_a_time() {
    let rng = &mut Rng::with_seed(1);
    let keys: Vec<_> = (0..3000).map(|row| ["a", "b", "c"][row / 50 % 3].to_string()).collect();
    let values: Float64Array = keys.iter().map(|_| (rng.u8(..200) > 0).then(|| rng.f64())).collect();
    let times = seconds((0..3000).map(|row| row / 70));
    let input = batch([("t", times), ("k", column(&keys, "Utf8")), ("x", Arc::new(values))]);
    let job = job("key=k; size=5s; metric=count(*); metric=std(x); metric=last(x); metric=max(x)");
    let mut engine = Engine::new(&job, input.schema()).unwrap();
    let mut one_by_one = vec![];
    for row in 0..input.num_rows() {
        one_by_one.extend(taken(engine.push(&input.slice(row, 1))));
    }
    one_by_one.extend(taken(engine.flush()));
    assert_eq!(one_by_one.len(), 9 * 3);
    assert_eq!(text(&try_run(&job, &input).unwrap()), one_by_one);
}
