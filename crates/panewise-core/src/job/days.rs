//! `--hours`, `--days` and `--holiday`: when a market is open.

use std::collections::BTreeMap;

use chrono::{NaiveDate, NaiveTime, Timelike, Weekday};

use crate::error::refuse;
use crate::{Message, Result, message};

const DAY: i64 = 86_400;

/// Openings and closes in seconds since local midnight, in order. A close may be on the next day.
pub(crate) type Ranges = Vec<(i64, i64)>;

pub(crate) const WHOLE_DAY: (i64, i64) = (0, DAY);

/// The days on which ranges open. A day is counted from 1970-01-01.
#[derive(Clone, Debug)]
pub(crate) struct Days {
    /// From Monday.
    listed: [bool; 7],
    /// The hours that each holiday has instead, which may be none.
    holidays: BTreeMap<i128, Ranges>,
}

impl Days {
    /// `usual` are the hours of the other days.
    pub(super) fn parse(days: Option<&str>, holidays: &[String], usual: &[(i64, i64)]) -> Result<Self> {
        let mut all = Self { listed: days.map_or(Ok([true; 7]), parse_weekdays)?, holidays: BTreeMap::new() };
        let mut stated = vec![];
        for text in holidays {
            let (date, hours) = text.split_once('=').map_or((&**text, None), |(date, hours)| (date, Some(hours)));
            // The parser alone would take 24-11-29 for a day in the year 24.
            let parsed = NaiveDate::parse_from_str(date.trim(), "%Y-%m-%d").ok().filter(|_| date.trim().len() == 10);
            let Some(day) = parsed.map(|date| i128::from(date.to_epoch_days())) else {
                refuse!(
                    "`--holiday {text:?}` is not DATE[=HOURS]; write one like 2024-11-28 or 2024-11-29=09:30-13:00"
                );
            };
            let hours = hours.map(|hours| parse_hours(&message!("--holiday"), hours)).transpose()?.unwrap_or_default();
            if all.holidays.insert(day, hours.clone()).is_some_and(|other| other != hours) {
                refuse!("`--holiday {}` is given twice, with different hours; give it once", date.trim());
            }
            stated.push((day, text));
        }
        let overlaps = |day: i128| {
            let today = all.span(day, usual);
            let tomorrow = all.span(day + 1, usual);
            today.1 > tomorrow.0 + DAY
        };
        match stated.into_iter().find(|(day, _)| overlaps(day - 1) || overlaps(*day)) {
            Some((_, text)) => refuse!("`--holiday {text}` overlaps the hours of the day before or after; shorten it"),
            None => Ok(all),
        }
    }

    pub fn are_all(&self) -> bool {
        self.listed == [true; 7] && self.holidays.is_empty()
    }

    pub fn is_listed(&self, day: i128) -> bool {
        // 1970 began on a Thursday.
        self.listed[(day + 3).rem_euclid(7) as usize]
    }

    pub fn is_open(&self, day: i128) -> bool {
        self.holidays.get(&day).map_or(self.is_listed(day), |hours| !hours.is_empty())
    }

    /// The day's ranges, if it is open.
    pub fn hours<'a>(&'a self, day: i128, usual: &'a [(i64, i64)]) -> &'a [(i64, i64)] {
        self.holidays.get(&day).map_or(if self.is_listed(day) { usual } else { &[] }, Vec::as_slice)
    }

    /// The day's first opening and its last close. A closed day has both at the time when it would have opened.
    pub fn span(&self, day: i128, usual: &[(i64, i64)]) -> (i64, i64) {
        let hours = self.hours(day, usual);
        let closed = (usual[0].0, usual[0].0);
        hours.first().zip(hours.last()).map_or(closed, |(first, last)| (first.0, last.1))
    }

    /// The hours of each holiday that has any.
    pub fn other_hours(&self) -> impl Iterator<Item = &Ranges> {
        self.holidays.values().filter(|hours| !hours.is_empty())
    }

    /// Each option in one spelling. Snapshots store it.
    pub(super) fn canonical(&self) -> impl Iterator<Item = (&'static str, String)> {
        let listed = (0..7).filter(|&day| self.listed[usize::from(day)]).flat_map(Weekday::try_from);
        let listed = listed.map(|day: Weekday| day.to_string().to_lowercase()).collect::<Vec<_>>();
        let holiday = |(&day, hours): (&i128, &Ranges)| {
            let time = |second: i64| format!("{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60);
            let hours: Vec<_> = hours.iter().map(|&(opening, close)| time(opening) + "-" + &time(close)).collect();
            let date = NaiveDate::from_epoch_days(day as i32).unwrap_or_default();
            ("holiday", if hours.is_empty() { date.to_string() } else { format!("{date}={}", hours.join(",")) })
        };
        (listed.len() < 7).then(|| ("days", listed.join(","))).into_iter().chain(self.holidays.iter().map(holiday))
    }
}

fn parse_weekdays(text: &str) -> Result<[bool; 7]> {
    let number = |name: &str| name.trim().parse().ok().map(|day: Weekday| day.num_days_from_monday() as usize);
    let mut listed = [false; 7];
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let Some((first, last)) = number(first).zip(number(last)) else {
            refuse!("`--days {text:?}` is not a list of weekdays; write one like mon-fri, sun-thu or mon,wed,fri");
        };
        for later in 0..=(last + 7 - first) % 7 {
            listed[(first + later) % 7] = true;
        }
    }
    Ok(listed)
}

pub(super) fn parse_hours(flag: &Message, text: &str) -> Result<Ranges> {
    let seconds = |time: &str| match time.trim() {
        "24:00" | "24:00:00" => Some(DAY),
        time => ["%H:%M", "%H:%M:%S"]
            .iter()
            .find_map(|format| NaiveTime::parse_from_str(time, format).ok())
            .map(|time| time.num_seconds_from_midnight().into()),
    };
    let range = |range: &str| {
        let (open, close) = range.split_once('-')?;
        let open = seconds(open)? % DAY;
        let close = seconds(close)?;
        Some((open, if close <= open { close + DAY } else { close }))
    };
    let Some(mut ranges) = text.split(',').map(range).collect::<Option<Vec<_>>>() else {
        refuse!("{flag} {text:?} is not a list of ranges; write one like 09:30-11:30,13:00-15:00");
    };
    ranges.sort_unstable();
    let openings = ranges.iter().skip(1).map(|range| range.0).chain([ranges[0].0 + DAY]);
    if ranges.iter().zip(openings).any(|(range, next)| range.1 > next) {
        refuse!("{flag} {text:?} has ranges that overlap; join them");
    }
    Ok(ranges)
}
