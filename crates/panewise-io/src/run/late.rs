//! Why rows are late: which row set the clock that they are behind.
//!
//! No clock remembers its row, since that would cost every row. But a device with a wrong clock sets the
//! stream's too, so one row is kept for that. Otherwise the late row's own batch is searched.

use arrow::array::RecordBatch;
use panewise::{LateRows, Prepared, Preparer, format_duration};
use panewise_core::internal::{Furthest, furthest_late_row, latest_row, show_keys};

use super::position::RowPlace;

/// After the first late row, another is explained only if it is this many times as far behind.
const FURTHER: i64 = 4;

/// A batch that the engine has taken.
pub(super) struct Pushed {
    pub batch: RecordBatch,
    /// Its greatest time, and the position of a row that has it, if no earlier row has one as great.
    pub latest: Option<(i64, usize)>,
}

struct Latest<'a> {
    time: i64,
    row: RecordBatch,
    place: RowPlace<'a>,
}

pub(super) struct ClockWatch<'a> {
    preparer: Preparer,
    tick_nanos: i64,
    latest: Option<Latest<'a>>,
    /// How many ticks the row of `explanation` was behind.
    behind: i64,
    explanation: Option<String>,
}

impl<'a> ClockWatch<'a> {
    pub fn new(preparer: Preparer, tick_nanos: i64) -> Self {
        Self { preparer, tick_nanos, latest: None, behind: 0, explanation: None }
    }

    /// The `latest` of [`Pushed`].
    pub fn latest_in(&self, rows: &Prepared) -> Option<(i64, usize)> {
        let (_, greatest) = rows.times().filter(|(_, greatest)| Some(*greatest) > self.clock())?;
        Some((greatest, latest_row(rows)?))
    }

    /// The greatest time so far.
    fn clock(&self) -> Option<i64> {
        self.latest.as_ref().map(|latest| latest.time)
    }

    /// A sentence on one of the rows that were furthest behind.
    pub fn explanation(&self) -> Option<&str> {
        self.explanation.as_deref()
    }

    /// Is shown each batch in turn. `place` takes a row's position. It says whether the explanation has changed.
    pub fn see(&mut self, pushed: &Pushed, late: Option<&LateRows>, place: impl Fn(usize) -> RowPlace<'a>) -> bool {
        let is_further = |late: &Furthest| {
            late.clock.saturating_sub(late.time) / FURTHER > self.behind || self.explanation.is_none()
        };
        let furthest = late.and_then(|late| Some((late.positions(), furthest_late_row(late).filter(is_further)?)));
        if let Some((positions, furthest)) = furthest {
            self.behind = furthest.clock.saturating_sub(furthest.time);
            self.explanation = Some(self.explain(&pushed.batch, positions[furthest.index], furthest, &place));
        }
        if let Some((time, position)) = pushed.latest.filter(|(time, _)| Some(*time) > self.clock()) {
            self.latest = Some(Latest { time, row: pushed.batch.slice(position, 1), place: place(position) });
        }
        furthest.is_some()
    }

    fn explain(
        &self,
        batch: &RecordBatch,
        position: usize,
        late: Furthest,
        place: &impl Fn(usize) -> RowPlace<'a>,
    ) -> String {
        let keys_of = |row: &RecordBatch| show_keys(&self.preparer, row);
        let late_keys = keys_of(&batch.slice(position, 1));
        let times = self.preparer.event_times(&batch.slice(0, position)).ok();
        let in_batch = times.iter().flatten().enumerate().filter(|(_, time)| *time == Some(late.clock));
        let earlier = self.latest.iter().filter(|latest| latest.time == late.clock);
        let setter = earlier
            .map(|latest| (keys_of(&latest.row), latest.place))
            .chain(in_batch.map(|(row, _)| (keys_of(&batch.slice(row, 1)), place(row))))
            .find(|(keys, _)| !late.is_own_clock || *keys == late_keys);
        let (keys, row) = match setter {
            Some((keys, place)) => (keys, place.to_string()),
            None => (if late.is_own_clock { late_keys } else { String::new() }, "an earlier row".into()),
        };
        let keys = if keys.is_empty() { keys } else { format!(" ({keys})") };
        let behind = format_duration(i128::from(self.behind) * i128::from(self.tick_nanos));
        let clock = self.preparer.format_time(late.clock);
        format!("The clock was set to {clock} by {row}{keys}, and {} is {behind} behind it", place(position))
    }
}
