//! What an engine hands back: closed windows, late rows and counts.

use std::sync::Arc;
use std::time::Duration;

use arrow::compute::{concat_batches, take};
use arrow::util::display::array_value_to_string;
use arrow_array::{RecordBatch, RecordBatchOptions, UInt64Array};
use serde::{Deserialize, Serialize};

use super::Engine;
use super::shard::{Behind, Late};
use crate::plan::Plan;
use crate::watermark::NEVER;
use crate::{Result, format_duration};

/// The windows that a call closed, as an iterator of batches of bounded size.
///
/// They are computed as they are taken, so a huge flush needs little memory. Windows that are not
/// taken are not lost: they come first in the next `Output`.
#[must_use = "the closed windows stay in the engine until they are taken"]
pub struct Output<'a> {
    pub(super) engine: &'a mut Engine,
    pub(super) late: Option<LateRows>,
}

impl Output<'_> {
    /// The rows of the pushed batch that were late, if any were.
    pub fn take_late(&mut self) -> Option<LateRows> {
        self.late.take()
    }

    /// All the windows as one batch, which may have no rows.
    pub fn into_batch(self) -> Result<RecordBatch> {
        let schema = self.engine.output_schema();
        let mut batches = self.collect::<Result<Vec<_>>>()?;
        Ok(if batches.len() == 1 { batches.remove(0) } else { concat_batches(&schema, &batches)? })
    }
}

impl Iterator for Output<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.engine.next_batch().transpose()
    }
}

/// The late rows of one batch, in input order.
pub struct LateRows {
    plan: Arc<Plan>,
    batch: RecordBatch,
    positions: Vec<usize>,
    behind: Vec<Option<Behind>>,
}

impl LateRows {
    /// `first_row` is the number of the first row of `batch`.
    pub(super) fn new(
        plan: &Arc<Plan>,
        batch: &RecordBatch,
        first_row: u64,
        mut late: Vec<Late>,
    ) -> Result<Option<Self>> {
        if late.is_empty() {
            return Ok(None);
        }
        late.sort_by_key(|late| late.row);
        let rows = UInt64Array::from_iter_values(late.iter().map(|late| late.row - first_row));
        let columns = batch.columns().iter().map(|column| take(column, &rows, None)).collect::<Result<_, _>>()?;
        Ok(Some(Self {
            plan: plan.clone(),
            batch: RecordBatch::try_new_with_options(
                batch.schema(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(late.len())),
            )?,
            positions: rows.values().iter().map(|&row| row as usize).collect(),
            behind: late.into_iter().map(|late| late.behind).collect(),
        }))
    }

    /// The rows, with all the columns that they came with.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// Where each was in the pushed batch.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// Why the first of them is late, with its key, both times and the ways out.
    pub fn explain_first(&self) -> String {
        let plan = &self.plan;
        let key = |&index: &usize| {
            let column = self.batch.column(index);
            let value = if column.logical_nulls().is_some_and(|nulls| nulls.is_null(0)) {
                Ok("null".into())
            } else {
                array_value_to_string(column, 0)
            };
            format!("{}={}", plan.input.field(index).name(), value.unwrap_or_default())
        };
        let keys = plan.key_columns.iter().map(key).collect::<Vec<_>>().join(", ");
        let row = if keys.is_empty() { "the row".into() } else { format!("the row with {keys}") };
        let Some(behind) = self.behind[0] else {
            let time = plan.time.last().map(|time| time.logical.to_string()).unwrap_or_default();
            return format!(
                "{row} has a null time. Skip such rows with --where '{time} is not null', or state a --lateness to drop and count them"
            );
        };
        let (clock, whose) = behind.judged_by(plan);
        let [time, clock] = [behind.instant, clock].map(|instant| plan.axis.show(instant.saturating_add(plan.shift())));
        let wait = behind
            .lateness_needed(plan)
            .map_or("D".into(), |ticks| format_duration(i128::from(ticks) * i128::from(plan.axis.tick)));
        format!(
            "{row} is late: its time is {time}, and {whose} had already reached {clock}. Use --lateness unbounded for input in any \
             order, or --lateness {wait} to wait that long; with any lateness stated, later rows are dropped and counted"
        )
    }
}

impl Behind {
    fn judged_by(self, plan: &Plan) -> (i64, &'static str) {
        match plan.rule.stream_lag.filter(|_| self.mark > plan.rule.key_mark(self.key_clock)) {
            Some(lag) => (self.mark.saturating_add(lag - plan.rule.early), "the stream"),
            None if self.key_clock == NEVER || self.mark > plan.rule.key_mark(self.key_clock) => {
                (self.mark, "the watermark")
            }
            None => (self.key_clock, if plan.key_columns.is_empty() { "the input" } else { "its key" }),
        }
    }

    /// A lateness in ticks that would have kept the row. There is none if it was forced out.
    pub(super) fn lateness_needed(self, plan: &Plan) -> Option<i64> {
        let (rule, stream_clock) = (plan.rule, plan.job.timing.stream_clock);
        let stream = rule.stream_lag.map(|lag| self.mark.saturating_add(lag - rule.early));
        let forced =
            plan.force_trigger.zip(stream).map_or(NEVER, |(lag, clock)| clock.saturating_add(rule.early - lag));
        let clock = if stream_clock { stream? } else { self.key_clock };
        (!rule.is_late(self.instant, self.first_end, forced) && clock >= self.instant)
            .then(|| clock.saturating_sub(self.instant).saturating_add(rule.early))
    }
}

/// An engine's counts. Every row taken in is in its windows, late, or skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Rows taken in, of any kind.
    pub rows: u64,
    /// Rows that came after their window had closed, or had no time.
    pub late_rows: u64,
    /// Rows that `where`, `from` or `until` left out, or that lie in no window.
    pub skipped_rows: u64,
    /// Rows output, filled and provisional ones included.
    pub windows: u64,
    /// Keys in memory now.
    pub keys_held: u64,
    /// Late rows that no lateness would have kept: those with no time, or forced out.
    pub hopeless_rows: u64,
    /// A lateness that would have kept all the other late rows.
    pub lateness_needed: Option<Duration>,
}

impl Stats {
    /// One sentence on the rows that were dropped as late, if any were.
    pub fn late_warning(&self) -> Option<String> {
        let share = 100.0 * self.late_rows as f64 / self.rows.max(1) as f64;
        let share = if share < 0.01 { "under 0.01%".into() } else { format!("{share:.2}%") };
        let cure =
            match (self.lateness_needed.map(|needed| format_duration(needed.as_nanos() as i128)), self.hopeless_rows) {
                (Some(needed), 0) => format!("--lateness {needed} would have kept them"),
                (Some(needed), rest) => {
                    format!("--lateness {needed} would have kept all but {rest}, which had no time or were forced out")
                }
                (None, _) => "they had no time or were forced out, so no lateness would have kept them".into(),
            };
        (self.late_rows > 0)
            .then(|| format!("{} of {} rows ({share}) were late and dropped; {cure}", self.late_rows, self.rows))
    }
}
