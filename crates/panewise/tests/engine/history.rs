//! A run from `--from` gives its windows the values of the run over all times.

use fastrand::Rng;

use crate::random::{pick, random_rows, run_in_pieces, to_batch};
use crate::support::*;

const METRICS: &str = "key=k; metric=count(*); metric=sum(n); metric=last(x)";
const HELD: &str = "metric=twavg(x); metric=before(s); metric=increase(n)";

#[test]
fn the_windows_from_then_on_are_those_of_the_full_run() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let mut rows = random_rows(rng);
        let least = rows.iter().map(|row| row.t).min().unwrap();
        rows.iter_mut().for_each(|row| row.t -= least);
        let from = rng.i64(0..60);
        let shape = pick(
            rng,
            &[
                "size=10s",
                "size=12s; step=4s",
                "size=3s; step=10s",
                "rolling=15s",
                "rolling=-20s..-5s",
                "rolling=3rows",
                "rolling=3rows; closed=left",
                "rolling=4rows; at=n > 1",
                "rolling=-5s..8s",
                "size=20s; step=5s; cumulative=true",
                "size=10s; closed=right",
                "size=10s; update=5s",
                "size=10s; clock=stream",
            ],
        );
        let lateness = pick(rng, &["0", "5s", "unbounded"]);
        let hold = pick(rng, &["7s", "unbounded"]);
        let all = format!("{shape}; lateness={lateness}; hold={hold}; {METRICS}; {HELD}");
        let input = to_batch(&rows);

        let starts_in_range = |row: &String| row.split(' ').next().unwrap().parse::<i64>().unwrap() >= from;
        let expected: Vec<_> = run(&all, &input).into_iter().filter(starts_in_range).collect();
        let ranged = job(&format!("{all}; from=1970-01-01T00:00:{from:02}"));
        let got = text(&run_in_pieces(&ranged, &input, 20, rng).0);
        assert_eq!(got, expected, "seed {seed}: {all}, from {from}");
    }
}

#[test]
fn a_session_that_is_under_way_is_output_whole() {
    let input = rows(&[(1, "a", 1), (20, "a", 2), (24, "a", 4), (28, "a", 8), (20, "b", 16)]);
    assert_eq!(run("key=k; gap=5s; from=1970-01-01T00:00:23; metric=sum(v)", &input), ["20 33 a 14"]);
}

#[test]
fn a_fill_goes_on_from_the_windows_before_the_range() {
    let input = rows(&[(1, "a", 10), (41, "a", 50)]);
    let filled = |rule: &str| {
        run(&format!("size=10s; label=start; from=1970-01-01T00:00:20; fill={rule}; metric=last(v)"), &input)
    };
    assert_eq!(filled("ffill"), ["20 10", "30 10", "40 50"]);
    assert_eq!(filled("linear"), ["20 30.0", "30 40.0", "40 50.0"]);
}

#[test]
fn rows_before_the_range_count_as_skipped() {
    let input = rows(&[(1, "a", 7), (5, "a", 8), (12, "a", 9)]);
    for shape in ["size=10s", "rolling=unbounded"] {
        let job = job(&format!("{shape}; from=1970-01-01T00:00:10; metric=twavg(v)"));
        let mut engine = panewise::Engine::new(&job, input.schema()).unwrap();
        let output = [taken(engine.push(&input)), taken(engine.flush())].concat();
        assert_eq!((output.len(), engine.stats().rows, engine.stats().skipped_rows), (1, 3, 2), "{shape}");
    }
}

#[test]
fn a_late_row_is_an_error_unless_a_lateness_is_stated_or_it_is_taken() {
    let (first, late) = (rows(&[(25, "a", 1)]), rows(&[(3, "a", 2), (26, "a", 4)]));
    let mut engine = panewise::Engine::new(&job("size=10s; label=start; metric=sum(v)"), first.schema()).unwrap();
    taken(engine.push(&first));
    assert_fails(engine.push(&late).unwrap().into_batch(), "--lateness");
    let mut output = engine.push(&late).unwrap();
    assert_eq!(output.take_late().unwrap().positions(), [0]);
    assert_eq!(output.into_batch().unwrap().num_rows(), 0);
    assert_eq!(taken(engine.flush()), ["20 9"]);
}
