//! Duplicates, against a search through all rows that were kept.

use std::sync::Arc;

use fastrand::Rng;
use panewise::Engine;
use panewise::arrow::array::*;
use panewise::arrow::compute::filter_record_batch;

use crate::random::pick;
use crate::support::*;

#[test]
fn a_row_is_dropped_if_a_kept_one_is_near_enough() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let shape = pick(
            rng,
            &["size=10s", "size=12s; step=4s", "gap=5s; late_rule=row", "rolling=7s", "size=10s; closed=right"],
        );
        let clocks = pick(
            rng,
            &["lateness=2s", "lateness=0; clock=stream", "lateness=30s; force_trigger=9s", "lateness=unbounded"],
        );
        let (span, within) = pick(rng, &[("0", 0), ("1s", 1), ("25s", 25), ("unbounded", i64::MAX)]);
        let compared = pick(rng, &["dedupe=id", "dedupe=name", "dedupe=id; dedupe=name"]);
        // The longest inputs have the sieve forget, and the most keys have their ids used again.
        let keys = pick(rng, &[2, 40]);
        let ids = pick(rng, &[3, 50]);
        let mut now = 0;
        let mut rows = vec![];
        for _ in 0..pick(rng, &[50, 50, 300, 2500]) {
            now += pick(rng, &[0, 0, 0, 0, 1, 2]);
            rows.push((
                now - pick(rng, &[0, 0, 1, 8]),
                rng.i64(0..keys),
                rng.i64(0..ids).checked_sub(1).filter(|id| *id >= 0),
            ));
        }
        let input = batch([
            ("t", seconds(rows.iter().map(|row| row.0))),
            ("k", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))),
            ("id", Arc::new(rows.iter().map(|row| row.2).collect::<Int64Array>())),
            ("name", Arc::new(rows.iter().map(|row| row.2.map(|id| "x".repeat(id as usize))).collect::<StringArray>())),
            ("v", Arc::new(Int64Array::from_iter_values(0..rows.len() as i64))),
        ]);
        let plain = format!("key=k; {shape}; metric=sum(v); metric=count(*)");
        let mut judge = Engine::new(&job(&format!("{plain}; {clocks}")), input.schema()).unwrap();
        let late = judge.push(&input).unwrap().take_late().map(|late| late.positions().to_vec()).unwrap_or_default();
        let mut kept: Vec<&(i64, i64, Option<i64>)> = vec![];
        let mut are_kept = vec![];
        for (index, row) in rows.iter().enumerate() {
            let is_duplicate =
                kept.iter().any(|own| own.1 == row.1 && own.2 == row.2 && (own.0 - row.0).abs() <= within);
            are_kept.push(!late.contains(&index) && !is_duplicate);
            kept.extend(are_kept[index].then_some(row));
        }
        let expected = filter_record_batch(&input, &are_kept.into()).unwrap();
        let expected = try_run(&job(&format!("{plain}; lateness=unbounded")), &expected).unwrap();

        let text = format!("{plain}; {clocks}; {compared}; dedupe_for={span}");
        let (outputs, stats) = run_at_random(&job(&text), &input, rng);
        assert_eq!(sorted_text(&outputs[&0]), sorted_text(&expected), "seed {seed}: {text}");
        let counts = [late.len(), rows.len() - late.len() - kept.len()].map(|count| count as u64);
        assert_eq!([stats.late_rows, stats.duplicate_rows], counts, "seed {seed}: {text}");
    }
}

#[test]
fn a_star_compares_all_other_columns() {
    let input = rows(&[(1, "a", 1), (1, "a", 1), (1, "a", 2), (1, "b", 1), (2, "a", 1)]);
    assert_eq!(run("key=k; size=1m; dedupe=*; metric=count(*)", &input), ["0 60 a 3", "0 60 b 1"]);
    assert_eq!(run("key=k; size=1m; dedupe=*; dedupe_for=1s; metric=count(*)", &input), ["0 60 a 2", "0 60 b 1"]);
    assert_eq!(run("key=k; weight=1; threshold=9; lateness=unbounded; dedupe=*; metric=count(*)", &input).len(), 2);
}

#[test]
fn a_purged_key_starts_afresh() {
    let input = rows(&[(1, "a", 1)]);
    let mut engine = Engine::new(&job("key=k; size=1m; dedupe=v; metric=count(*)"), input.schema()).unwrap();
    for _ in 0..2 {
        drop(engine.push(&input).unwrap());
        assert_eq!(taken(engine.purge_keys("true")), ["0 60 a 1"]);
    }
}
