//! Expressions that go between instants and what the clocks of one zone show.

use std::sync::Arc;

use arrow::compute::{cast, max};
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int32Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use datafusion_expr::{Expr, lit};

use super::external;
use super::opaque::opaque;
use crate::job::duration::{DAY, Length, SECOND};
use crate::time::{Ambiguous, Zone, check_days, from_stored_integers, grammar, nanos_in, stored_integers, too_far};
use crate::window::calendar;
use crate::{Error, Result, message};

/// A zone's clocks, for timestamps of one unit.
#[derive(Clone)]
pub(super) struct Clocks {
    zone: Zone,
    unit: TimeUnit,
    ambiguous: Ambiguous,
}

/// `each` of the pairs in which neither is null.
fn pairwise<A, B, T, All: FromIterator<Option<T>>>(
    firsts: impl IntoIterator<Item = Option<A>>,
    seconds: impl IntoIterator<Item = Option<B>>,
    each: impl Fn(A, B) -> Result<T>,
) -> Result<All> {
    firsts.into_iter().zip(seconds).map(|(a, b)| a.zip(b).map(|(a, b)| each(a, b)).transpose()).collect()
}

/// Dates that were cast from integers, unless those were digits like 20240130.
pub(super) fn checked_days(dates: Expr) -> Expr {
    let kernel = |mut args: Vec<ArrayRef>| {
        check_days(max(args[0].as_primitive::<Date32Type>())).map_err(external)?;
        Ok(args.remove(0))
    };
    opaque(lit("days since 1970"), DataType::Date32, vec![dates], kernel)
}

impl Clocks {
    pub fn new(zone: Zone, unit: TimeUnit, ambiguous: Ambiguous) -> Self {
        Self { zone, unit, ambiguous }
    }

    pub fn wall_type(&self) -> DataType {
        DataType::Timestamp(self.unit, None)
    }

    fn tick(&self) -> i64 {
        nanos_in(self.unit)
    }

    fn nanos(&self, ticks: i64) -> i128 {
        i128::from(ticks) * i128::from(self.tick())
    }

    fn ticks(&self, nanos: Option<i128>) -> Result<i64> {
        nanos.and_then(|nanos| nanos.div_euclid(self.tick().into()).try_into().ok()).ok_or_else(too_far)
    }

    /// An expression of type `kind`. `kernel` gets the ticks of the first of `args`, and the others as they are.
    fn call(
        &self,
        meaning: &str,
        kind: DataType,
        args: Vec<Expr>,
        kernel: impl Fn(&Self, &Int64Array, &[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Expr {
        let clocks = self.clone();
        let meaning = lit(format!("{meaning} in {} as {kind}", self.zone.name()));
        let run = move |args: Vec<ArrayRef>| {
            stored_integers(&args[0]).and_then(|ticks| kernel(&clocks, &ticks, &args[1..])).map_err(external)
        };
        opaque(meaning, kind, args, run)
    }

    /// The same for a `kernel` that gives the ticks of timestamps.
    fn timestamps(
        &self,
        meaning: &str,
        kind: DataType,
        args: Vec<Expr>,
        kernel: impl Fn(&Self, &Int64Array, &[ArrayRef]) -> Result<Int64Array> + Send + Sync + 'static,
    ) -> Expr {
        self.call(meaning, kind.clone(), args, move |clocks, ticks, others| {
            from_stored_integers(&kernel(clocks, ticks, others)?, &kind)
        })
    }

    /// What they show at `times`.
    pub fn wall(&self, times: Expr) -> Expr {
        self.timestamps("wall-clock time", self.wall_type(), vec![times], |clocks, instants, _| {
            instants.try_unary(|instant| clocks.zone.wall(instant, clocks.tick()))
        })
    }

    /// When they show `wall`.
    pub fn instant(&self, wall: Expr, kind: DataType) -> Expr {
        self.timestamps("instant", kind, vec![wall], |clocks, walls, _| {
            walls.try_unary(|wall| clocks.zone.instant(wall, clocks.tick(), clocks.ambiguous))
        })
    }

    /// When they first show `wall` or later, which is where a date begins.
    pub fn first_instant(&self, wall: Expr, kind: DataType) -> Expr {
        self.timestamps("first instant", kind, vec![wall], |clocks, walls, _| {
            walls.try_unary(|wall| clocks.ticks(clocks.zone.first_instant(clocks.nanos(wall))))
        })
    }

    /// The instant of `text`. Arrow has made `parsed` of it, which is in UTC already if it has an offset.
    pub fn instant_of_text(&self, text: Expr, parsed: Expr, kind: DataType) -> Expr {
        self.timestamps("instant of text", kind, vec![parsed, text], |clocks, parsed, texts| {
            let texts = cast(&texts[0], &DataType::LargeUtf8)?;
            pairwise(parsed, texts.as_string::<i64>(), |ticks, text| match grammar::certain(text.trim()) {
                Some(moment) if moment.offset.is_some() => Ok(ticks),
                Some(moment) if moment.nanos.is_none() => clocks.ticks(clocks.zone.first_instant(clocks.nanos(ticks))),
                _ => clocks.zone.instant(ticks, clocks.tick(), clocks.ambiguous),
            })
        })
    }

    /// The instant of `wall` under the offset of `times`, so that an hour which comes twice stays two hours.
    pub fn with_offset_of(&self, times: Expr, wall: Expr, kind: DataType) -> Expr {
        self.timestamps("instant beside", kind, vec![times, wall], |clocks, instants, walls| {
            pairwise(instants, &stored_integers(&walls[0])?, |instant, wall| {
                let offset = clocks.zone.wall(instant, clocks.tick())? - instant;
                wall.checked_sub(offset).ok_or_else(too_far)
            })
        })
    }

    /// `times` plus `interval`, whose months and days are those of the local calendar.
    pub fn moved(&self, times: Expr, interval: Expr, kind: DataType) -> Expr {
        self.timestamps("sum", kind, vec![times, interval], |clocks, instants, intervals| {
            let intervals = cast(&intervals[0], &DataType::Interval(IntervalUnit::MonthDayNano))?;
            pairwise(instants, intervals.as_primitive::<IntervalMonthDayNanoType>(), |instant, by| {
                clocks.add(instant, by)
            })
        })
    }

    fn add(&self, mut instant: i64, by: IntervalMonthDayNano) -> Result<i64> {
        if (by.months, by.days) != (0, 0) {
            let wall = self.nanos(self.zone.wall(instant, self.tick())?);
            let wall = calendar::add(wall, Length::Months(1), by.months.into());
            let wall = self.ticks(wall.map(|wall| wall + i128::from(by.days) * i128::from(DAY)))?;
            instant = self.zone.instant(wall, self.tick(), self.ambiguous)?;
        }
        self.ticks(Some(self.nanos(instant) + i128::from(by.nanoseconds)))
    }

    /// A `part` of the seconds by which they are ahead of UTC at `times`.
    pub fn offset(&self, times: Expr, meaning: &str, part: fn(i32) -> i32) -> Expr {
        self.call(meaning, DataType::Int32, vec![times], move |clocks, instants, _| {
            let offset = |instant: i64| clocks.zone.offset_at(instant.div_euclid(SECOND / clocks.tick())) as i32;
            Ok(Arc::new(instants.unary::<_, Int32Type>(|instant| part(offset(instant)))))
        })
    }

    /// `times` as they are printed.
    pub fn text(&self, times: Expr) -> Expr {
        self.call("text", DataType::Utf8, vec![times], |clocks, instants, _| {
            let show = |instant| clocks.zone.show(clocks.nanos(instant)).ok_or_else(too_far);
            Ok(Arc::new(instants.iter().map(|instant| instant.map(show).transpose()).collect::<Result<StringArray>>()?))
        })
    }

    /// `to_char`, whose `args` are the times and their formats.
    pub fn formatted(&self, args: Vec<Expr>) -> Expr {
        self.call("formatted", DataType::Utf8, args, |clocks, instants, formats| {
            let formats = cast(&formats[0], &DataType::LargeUtf8)?;
            let texts: StringArray = pairwise(instants, formats.as_string::<i64>(), |instant, format| {
                let mut text = String::new();
                match clocks
                    .zone
                    .date_time(clocks.nanos(instant))
                    .ok_or_else(too_far)?
                    .format(format)
                    .write_to(&mut text)
                {
                    Ok(()) => Ok(text),
                    Err(_) => Err(Error::Data(message!("{format:?} is not a strftime format; write one like '%H:%M'"))),
                }
            })?;
            Ok(Arc::new(texts))
        })
    }
}
