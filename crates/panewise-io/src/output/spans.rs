//! Dividing a folder's rows among spans of time, each with parts of its own, so that some can be replaced.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use panewise_core::internal::nanos_in;

use crate::Result;

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400;

/// Some of the integers, as ranges that are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ranges(Vec<RangeInclusive<i64>>);

impl FromIterator<RangeInclusive<i64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<i64>>>(ranges: I) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_key(|range| *range.start());
        let mut joined: Vec<RangeInclusive<i64>> = vec![];
        for range in ranges {
            match joined.last_mut() {
                Some(last) if *range.start() <= last.end().saturating_add(1) => {
                    *last = *last.start()..=*last.end().max(range.end());
                }
                _ => joined.push(range),
            }
        }
        Self(joined)
    }
}

impl Ranges {
    pub fn all() -> Self {
        Self(vec![i64::MIN..=i64::MAX])
    }

    pub fn iter(&self) -> impl Iterator<Item = &RangeInclusive<i64>> {
        self.0.iter()
    }

    pub fn overlaps(&self, other: &RangeInclusive<i64>) -> bool {
        let first = self.0.partition_point(|range| range.end() < other.start());
        self.0.get(first).is_some_and(|range| range.start() <= other.end())
    }

    pub fn contains(&self, value: i64) -> bool {
        self.overlaps(&(value..=value))
    }
}

/// Span n has the rows whose first column is from n times `seconds` after the epoch, until the next.
#[derive(Clone)]
pub(crate) struct Spans {
    /// `None` if span 0 has all rows.
    pub seconds: Option<i64>,
    /// Rows of other spans are not written.
    pub wanted: Ranges,
    /// Tells this run's parts from all others.
    pub run_id: String,
}

impl Spans {
    /// The span of each of the `times`.
    fn of(&self, times: &ArrayRef) -> Result<Int64Array> {
        let Some(length) = self.seconds else { return Ok(Int64Array::from_value(0, times.len())) };
        let ticks = cast(times, &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>();
        let seconds: Int64Array = match times.data_type() {
            DataType::Date32 => ticks.unary(|days| days * DAY),
            DataType::Date64 => ticks.unary(|millis| millis.div_euclid(1000)),
            DataType::Timestamp(unit, _) => {
                let in_a_second = SECOND / nanos_in(*unit);
                ticks.unary(|ticks| ticks.div_euclid(in_a_second))
            }
            other => crate::error::refuse!("--refresh cannot divide times of the type {other} into spans; cast --time"),
        };
        Ok(seconds.unary(|second| second.div_euclid(length)))
    }

    /// The rows that lie in a wanted span, and the span of each.
    pub(super) fn wanted_rows(&self, batch: &RecordBatch) -> Result<(RecordBatch, ArrayRef)> {
        let spans = self.of(batch.column(0))?;
        let are_wanted = BooleanArray::from_unary(&spans, |span| self.wanted.contains(span));
        Ok((filter_record_batch(batch, &are_wanted)?, filter(&spans, &are_wanted)?))
    }

    /// A part without rows has no `span`.
    pub(super) fn stem_of_part(&self, span: Option<i64>, index: usize) -> String {
        match span {
            Some(span) => format!("part-{span:08}_{index:06}-{}", self.run_id),
            None => format!("part-empty-{}", self.run_id),
        }
    }

    /// The span of the part that has this path.
    pub fn of_part(name: &str) -> Option<i64> {
        name.rsplit('/').next()?.strip_prefix("part-")?.split_once('_')?.0.parse().ok()
    }
}
