//! Zones in expressions, and local times that read two ways.

use panewise::arrow::array::RecordBatch;

use crate::support::*;

fn instants(times: &[&str]) -> RecordBatch {
    batch([
        ("t", typed(times, "Timestamp(s, \"UTC\")")),
        ("wall", typed(&vec!["2024-01-01T00:00:00"; times.len()], "Timestamp(s)")),
    ])
}

/// The value of an expression at one instant, under `--tz`.
fn value(time: &str, tz: &str, expression: &str) -> String {
    let row = run(&format!("rolling=1rows; tz={tz}; metric={expression}"), &instants(&[time])).remove(0);
    row.split_once(' ').unwrap().1.into()
}

#[test]
fn expressions_see_times_in_the_zone_of_the_job() {
    let at = |expression| value("2024-03-10T02:30:00Z", "America/New_York", expression);
    assert_eq!(at("extract(hour from t)"), "21");
    assert_eq!(at("cast(t as date)"), "2024-03-09");
    assert_eq!(at("cast(t as text)"), "2024-03-09T21:30:00-05:00");
    assert_eq!(at("to_char(t, '%d %H:%M %z')"), "09 21:30 -0500");
    assert_eq!(at("cast(date_trunc('day', t) as text)"), "2024-03-09T00:00:00-05:00");
    // The day that follows has 23 hours.
    assert_eq!(at("cast(t + interval '1 day' as text)"), "2024-03-10T21:30:00-04:00");
    assert_eq!(at("t < '2024-03-09 22:00:00'"), "true");
    assert_eq!(at("extract(hour from t at time zone 'Asia/Tokyo')"), "11");
}

#[test]
fn expressions_have_the_rules_of_the_grids() {
    // British Columbia stays on summer time from 2026, which Arrow's rules do not know.
    assert_eq!(value("2026-12-01T16:30:00Z", "America/Vancouver", "extract(hour from t)"), "9");
}

#[test]
fn a_local_time_that_came_twice_or_never_is_refused_unless_the_job_chooses() {
    for (wall, earlier) in [("2024-10-27T01:30:00", 1_729_989_000), ("2024-03-31T01:30:00", 1_711_845_000)] {
        let input = batch([("w", typed(&[wall], "Timestamp(s)"))]);
        let text = "time=w at time zone 'Europe/London'; size=1s; label=start; metric=count(*)";
        assert_fails(try_run(&job(text), &input), "--ambiguous earlier");
        assert_eq!(run(&format!("{text}; ambiguous=earlier"), &input), [format!("{earlier} 1")]);
        assert_eq!(run(&format!("{text}; ambiguous=later"), &input), [format!("{} 1", earlier + 3600)]);
    }
}

#[test]
fn a_zoned_time_and_a_wall_clock_time_do_not_mix() {
    let input = instants(&["2024-01-01T00:00:00Z"]);
    assert_fails(try_run(&job("size=1h; metric=max(t - wall)"), &input), "do not mix");
    let texts = batch([("t", typed(&["2024-01-01T00:00:00", "2024-01-01T00:00:01Z"], "Utf8"))]);
    assert_fails(try_run(&job("size=1h; metric=count(*)"), &texts), "give all an offset");
}

#[test]
fn an_origin_with_an_offset_gives_elapsed_hours() {
    let input = instants(&["2024-07-01T05:00:00Z"]);
    let start =
        |more: &str| run(&format!("size=8h; tz=America/New_York; label=start; {more}; metric=count(*)"), &input);
    assert_eq!(start(""), ["1719806400 1"]);
    assert_eq!(start("origin=1970-01-01T00:00:00Z"), ["1719792000 1"]);
}
