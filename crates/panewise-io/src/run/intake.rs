//! What is done to a batch on the thread that decoded it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, RecordBatch};
use arrow::util::display::array_value_to_string;
use panewise::live::Clock;
use panewise::{Prepared, Preparer, format_duration};
use panewise_core::internal::message;

use super::settings::Settings;
use crate::Result;
use crate::input::{BadLine, BadLines, Screen, Weighed, mark_rows, without_marks};

pub(super) enum Batch {
    Prepared(Prepared),
    /// Under system time a row is stamped when it is pushed, so it cannot be prepared ahead.
    Raw(RecordBatch),
}

/// Why the rows of a batch end early.
pub(super) enum Fault {
    /// It is in the row after them, or in a later one of the batch.
    Engine(panewise::Error),
    /// A bad row that may not be skipped, at this position among the batch's lines.
    Bad { position: usize, reason: String },
    /// A row that lacks the offset which `--position` goes by.
    Unplaced { position: usize },
}

pub(super) struct Taken {
    /// `None` if a fault leaves none.
    pub rows: Option<Batch>,
    /// The lines that are not among them.
    pub bad: Option<BadLines>,
    pub fault: Option<Fault>,
}

#[derive(Clone)]
pub(super) struct Intake {
    pub preparer: Preparer,
    pub is_stamped: bool,
    pub skips_bad_lines: bool,
    /// Whether the rows before a fault still count, because they cannot be read again.
    pub keeps_rows_before_fault: bool,
}

impl Intake {
    pub fn weighed(&self, batch: RecordBatch) -> Weighed<Result<Taken>> {
        let value = self.take(batch);
        let bytes = if let Ok(Taken { rows: Some(Batch::Prepared(rows)), .. }) = &value { rows.bytes() } else { 0 };
        Weighed { value, bytes }
    }

    fn take(&self, batch: RecordBatch) -> Result<Taken> {
        let whole = self.take_whole(batch.clone())?;
        if whole.fault.is_none() || !self.keeps_rows_before_fault {
            return Ok(whole);
        }
        let lengths: Vec<_> = (1..batch.num_rows()).collect();
        let is_sound =
            |&length: &usize| self.take_whole(batch.slice(0, length)).is_ok_and(|taken| taken.fault.is_none());
        let sound = lengths.partition_point(is_sound);
        let fault = match self.take_whole(batch.slice(sound, 1))?.fault {
            Some(Fault::Bad { reason, .. }) => Some(Fault::Bad { position: 0, reason }),
            own => own.or(whole.fault),
        };
        Ok(Taken { fault, ..self.take_whole(batch.slice(0, sound))? })
    }

    fn take_whole(&self, batch: RecordBatch) -> Result<Taken> {
        let (rows, bad) = BadLines::take_out(batch)?;
        let failed = |fault| Ok(Taken { rows: None, bad: None, fault: Some(fault) });
        if let Some(bad) = bad.as_ref().filter(|_| !self.skips_bad_lines) {
            let position = bad.is_good.iter().take_while(|is_good| *is_good).count();
            return failed(Fault::Bad { position, reason: bad.first_reason().into() });
        }
        let rows = match self.is_stamped {
            true => Ok(Batch::Raw(rows)),
            false => self.preparer.prepare(&rows).map(Batch::Prepared),
        };
        rows.map_or_else(|error| failed(Fault::Engine(error)), |rows| Ok(Taken { rows: Some(rows), bad, fault: None }))
    }
}

/// `--max-future`.
struct Future {
    lead: Duration,
    clock: Arc<dyn Clock>,
    preparer: Preparer,
    tick_nanos: i64,
}

/// Marks the rows that are further than `lead` ahead of the run's clock.
pub(super) fn future_screen(preparer: Preparer, tick_nanos: i64, lead: Duration, settings: &Settings) -> Screen {
    let future = Future { lead, clock: settings.clock.clone(), preparer, tick_nanos };
    let spelling = settings.job.spelling();
    Arc::new(move |batch, file| {
        let now = i128::from(future.clock.now_millis()) * 1_000_000;
        let latest = (now + future.lead.as_nanos() as i128).div_euclid(future.tick_nanos.into());
        let mut found = vec![];
        future.find(&without_marks(&batch), 0, latest, &mut found);
        if found.is_empty() { Ok(batch) } else { mark_rows(&batch, file, spelling, found) }
    })
}

impl Future {
    /// Adds the rows of `rows`, which begin at `first` in their batch, that come after the tick `latest`.
    fn find(&self, rows: &RecordBatch, first: usize, latest: i128, found: &mut Vec<BadLine>) {
        let bad = |row: usize, reason| BadLine { row: first + row, line: None, reason, text: as_text(rows, row) };
        match self.preparer.event_times(rows) {
            Ok(times) => {
                let ahead =
                    times.iter().enumerate().filter(|(_, time)| time.is_some_and(|time| i128::from(time) > latest));
                found.extend(ahead.map(|(row, _)| {
                    let lead = format_duration(self.lead.as_nanos() as i128);
                    let time = self.preparer.format_time(times.value(row));
                    bad(row, message!("its time, {time}, is further ahead of the clock than `--max-future {lead}`"))
                }));
            }
            // A clock that is far enough off gives a time beyond the calendar.
            Err(error) if rows.num_rows() == 1 => found.push(bad(0, message!("{error}"))),
            Err(_) if rows.num_rows() == 0 => {}
            Err(_) => {
                let half = rows.num_rows() / 2;
                self.find(&rows.slice(0, half), first, latest, found);
                self.find(&rows.slice(half, rows.num_rows() - half), first + half, latest, found);
            }
        }
    }
}

/// A row as a JSON object of texts.
fn as_text(rows: &RecordBatch, row: usize) -> String {
    let cell = |column: &dyn Array| {
        let column = column.slice(row, 1);
        (column.logical_null_count() == 0).then(|| array_value_to_string(&column, 0).unwrap_or_default())
    };
    let cells = rows.schema_ref().fields().iter().zip(rows.columns());
    serde_json::Value::Object(cells.map(|(field, column)| (field.name().clone(), cell(column).into())).collect())
        .to_string()
}
