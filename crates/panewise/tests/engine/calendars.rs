//! Calendar grids against a plain computation for each row, around every clock change.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};
use fastrand::Rng;
use panewise::arrow::array::TimestampSecondArray;
use panewise::arrow::array::timezone::Tz;

use crate::random::run_in_pieces;
use crate::support::*;

const ZONES: [&str; 12] = [
    "Australia/Lord_Howe",
    "America/Sao_Paulo",
    "America/Havana",
    "Asia/Kathmandu",
    "Pacific/Apia",
    "America/St_Johns",
    "Asia/Beirut",
    "Africa/Casablanca",
    "Pacific/Chatham",
    "America/Santiago",
    "Antarctica/Troll",
    "Asia/Tehran",
];
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn offset(zone: Tz, time: i64) -> i64 {
    zone.offset_from_utc_datetime(&DateTime::from_timestamp(time, 0).unwrap().naive_utc())
        .fix()
        .local_minus_utc()
        .into()
}

/// Walks along until the clocks show `wall`. Since 1972 they have changed only on whole minutes.
fn first_showing(zone: Tz, wall: i64) -> i64 {
    let furthest = [-2 * DAY, 0, 2 * DAY].map(|shift| offset(zone, wall + shift)).into_iter().max().unwrap();
    (wall - furthest..).step_by(60).find(|&time| time + offset(zone, time) >= wall).unwrap()
}

fn first_of_month(day: i64, months: i32) -> i64 {
    let date = DateTime::from_timestamp(day * DAY, 0).unwrap();
    let month = date.year() * 12 + date.month0() as i32 + months;
    NaiveDate::from_ymd_opt(month / 12, month as u32 % 12 + 1, 1)
        .unwrap()
        .and_hms_opt(0, 0, 0)
        .unwrap()
        .and_utc()
        .timestamp()
}

/// The windows that belong to a day, given a way from wall-clock time to an instant.
type Windows = fn(i64, &dyn Fn(i64) -> i64) -> Vec<(i64, i64)>;

fn cut(from: i64, to: i64, step: i64, size: i64) -> Vec<(i64, i64)> {
    (from..to).step_by(step as usize).map(|start| (start, to.min(start + size))).collect()
}

/// The same for steps that lie on the local clock.
fn cut_on_the_clock(from: i64, to: i64, step: i64, size: i64, at: &dyn Fn(i64) -> i64) -> Vec<(i64, i64)> {
    cut(from, to, step, size).into_iter().map(|(start, end)| (at(start), at(end))).collect()
}

const GRIDS: [(&str, Windows); 10] = [
    ("size=1d", |day, at| vec![(at(day * DAY), at(day * DAY + DAY))]),
    ("size=1d; closed=right; offset=150m", |day, at| vec![(at(day * DAY + 9000), at(day * DAY + DAY + 9000))]),
    ("size=2d; step=1d; offset=-1h", |day, at| vec![(at(day * DAY - HOUR), at(day * DAY + 2 * DAY - HOUR))]),
    ("size=1w", |day, at| [day - (day + 3) % 7].map(|monday| (at(monday * DAY), at(monday * DAY + 7 * DAY))).into()),
    ("size=2mo; step=1mo", |day, at| {
        [-1, 0].map(|back| (at(first_of_month(day, back)), at(first_of_month(day, back + 2)))).into()
    }),
    ("size=1d; step=5h; cumulative=true", |day, at| {
        cut(at(day * DAY), at(day * DAY + DAY), 5 * HOUR, 5 * HOUR).iter().map(|step| (at(day * DAY), step.1)).collect()
    }),
    ("size=8h", |day, at| cut_on_the_clock(day * DAY, day * DAY + DAY, 8 * HOUR, 8 * HOUR, at)),
    ("size=12h; step=6h; offset=1h", |day, at| {
        (0..4).map(|step| day * DAY + HOUR + step * 6 * HOUR).map(|start| (at(start), at(start + 12 * HOUR))).collect()
    }),
    ("size=6h; hours=00:00-24:00", |day, at| cut_on_the_clock(day * DAY, day * DAY + DAY, 6 * HOUR, 6 * HOUR, at)),
    ("size=8h; step=4h; hours=22:00-05:30", |day, at| {
        cut_on_the_clock(day * DAY + 22 * HOUR, day * DAY + DAY + 11 * HOUR / 2, 4 * HOUR, 8 * HOUR, at)
    }),
];

#[test]
fn grids_equal_a_plain_computation_around_every_clock_change() {
    let rng = &mut Rng::with_seed(7);
    for name in ZONES {
        let zone: Tz = name.parse().unwrap();
        // 1990 to 2024, for which Arrow's rules still hold, and the day in 1985 on which Kathmandu last changed.
        let days: Vec<_> = (7305..20_000)
            .filter(|day| offset(zone, day * DAY) != offset(zone, day * DAY + DAY))
            .chain([5843])
            .collect();
        for (grid, windows_of) in GRIDS {
            let near = |day: &i64| {
                (day - 2..=day + 2)
                    .flat_map(|day| windows_of(day, &|wall| first_showing(zone, wall)))
                    .collect::<std::collections::BTreeSet<_>>()
            };
            let (mut times, mut expected) = (vec![], BTreeMap::new());
            for (day, windows) in days.iter().map(|day| (day, near(day))) {
                let edges = windows.iter().flat_map(|&(start, end)| [start - 1, start, start + 1, end - 1, end]);
                let around = (day * DAY - 6 * HOUR..day * DAY + 30 * HOUR).clone();
                for time in edges.filter(|time| around.contains(time)).chain([rng.i64(around.clone())]) {
                    let instant = time - i64::from(grid.contains("right"));
                    times.push(time);
                    windows
                        .iter()
                        .filter(|(start, end)| (*start..*end).contains(&instant))
                        .for_each(|&(start, end)| *expected.entry((end, start)).or_insert(0) += 1);
                }
            }
            rng.shuffle(&mut times);
            let input = batch([("t", Arc::new(TimestampSecondArray::from(times).with_timezone("UTC")))]);
            let (output, _) = run_in_pieces(
                &job(&format!("{grid}; tz={name}; lateness=unbounded; metric=count(*)")),
                &input,
                5000,
                rng,
            );
            let expected: Vec<_> =
                expected.iter().map(|((end, start), rows)| format!("{start} {end} {rows}")).collect();
            let got = text(&output);
            assert_eq!(got.iter().zip(&expected).find(|(a, b)| a != b), None, "{name}: {grid}");
            assert_eq!(got.len(), expected.len(), "{name}: {grid}");
        }
    }
}

#[test]
fn months_before_1970() {
    let input = batch([("t", typed(&["1899-12-31", "1900-02-28", "1900-03-01"], "Date32"))]);
    assert_eq!(
        run("size=1mo; label=end; metric=count(*); fill=null", &input),
        ["1900-01-01 1", "1900-02-01 0", "1900-03-01 1", "1900-04-01 1"]
    );
}

#[test]
fn fill_stays_inside_the_hours_and_reaches_the_range() {
    let options = "key=k; size=1h; hours=01:00-02:30,04:00-05:00; from=1970-01-01; until=1970-01-02T01:30; fill=ffill; metric=sum(v); clock=stream";
    let expected = ["3600 7200 a null", "7200 9000 a 5", "14400 18000 a 5", "90000 93600 a 5"];
    assert_eq!(run(options, &rows(&[(7300, "a", 5), (10_000, "a", 9)])), expected);
}

#[test]
fn a_zone_for_wall_clock_time_is_refused_with_the_way_out() {
    assert_fails(try_run(&job("size=1d; tz=Asia/Tokyo; metric=sum(v)"), &rows(&[])), "t at time zone 'UTC'");
    let zoned =
        run("time=t at time zone 'UTC'; size=1d; tz=Asia/Tokyo; label=start; metric=sum(v)", &rows(&[(0, "a", 1)]));
    assert!(zoned[0].starts_with("-32400"), "{zoned:?}");
}

/// Noon on each day from Wednesday, 27 November 2024, which is day 20,054.
#[test]
fn closed_days_have_no_windows() {
    const FIRST: i64 = 20_054;
    let input = batch([("t", seconds([0, 1, 2, 3, 6].map(|day| (FIRST + day) * 86_400 + 43_200)))]);
    // Each window as its day, its hours and its rows.
    let windows = |options: &str| {
        let output = run(&format!("{options}; fill=null; metric=count(*)"), &input);
        let brief = |row: &String| {
            let [start, end, count] = row.split(' ').map(|cell| cell.parse::<i64>().unwrap()).collect::<Vec<_>>()[..]
            else {
                unreachable!()
            };
            format!("{}:{}+{}={count}", start / 86_400 - FIRST, start % 86_400 / 3600, (end - start) / 3600)
        };
        output.iter().map(brief).collect::<Vec<_>>().join(" ")
    };
    let week = "days=mon-fri; holiday=2024-11-28";
    assert_eq!(windows(&format!("size=1d; {week}")), "0:0+24=1 2:0+24=1 5:0+24=0 6:0+24=1");
    assert_eq!(
        windows(&format!("size=1d; {week}; holiday=2024-11-30=10:00-13:00")),
        "0:0+24=1 2:0+24=1 3:10+3=1 5:0+24=0 6:0+24=1"
    );
    assert_eq!(
        windows(&format!("size=1d; hours=09:00-16:00; {week}; holiday=2024-11-29=08:00-09:00,11:00-13:00")),
        "0:9+7=1 2:8+1=0 2:11+2=1 5:9+7=0 6:9+7=1"
    );
    assert_eq!(windows("size=1d; hours=18:00-17:00; days=sun-tue,fri"), "-1:18+23=1 2:18+23=1 4:18+23=0 5:18+23=1");
    assert_eq!(windows("size=2d; step=1d; days=fri,mon"), "2:0+48=2 5:0+48=1");
    assert_eq!(windows("size=1d; step=12h; cumulative=true; days=sat,tue"), "3:0+24=1 6:0+12=0 6:0+24=1");
    for (text, words) in [
        ("size=1h; days=mon-fri", "--hours 00:00-24:00"),
        ("size=1d; days=weekdays", "mon-fri"),
        ("size=1d; holiday=24-11-28", "2024-11-28"),
        ("size=7d; days=mon", "no window opens"),
        ("size=1d; hours=18:00-17:00; holiday=2024-11-28=09:00-13:00", "overlaps"),
        ("gap=1h; days=mon", "does not go with --gap"),
    ] {
        assert_fails(options(text).metric("count(*)").build().and_then(|job| try_run(&job, &input)), words);
    }
}
