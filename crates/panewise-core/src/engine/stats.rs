//! An engine's counts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::late::Late;
use crate::plan::Plan;
use crate::{Message, format_duration, message};

/// An engine's counts. Every row taken in is in its windows, late, skipped, or a duplicate.
///
/// In a job of several stages, the rows taken in are those of the first, and the windows those of the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Rows taken in, of any kind.
    pub rows: u64,
    /// Rows that came after their window had closed, or had no time.
    pub late_rows: u64,
    /// Rows that `where` or `until` left out, that are before `from`, or that lie in no window.
    pub skipped_rows: u64,
    /// Rows that `dedupe` dropped.
    #[serde(default)]
    pub duplicate_rows: u64,
    /// Rows that had no match in a look-up table. They go on with nulls.
    #[serde(default)]
    pub unmatched_rows: u64,
    /// Rows output, filled and provisional ones included.
    pub windows: u64,
    /// Keys in memory now.
    pub keys_held: u64,
    /// Late rows that no lateness would have kept: those with no time, or forced out.
    pub hopeless_rows: u64,
    /// A lateness that would have kept all the other late rows.
    pub lateness_needed: Option<Duration>,
    /// The name and the counts of each stage, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<(String, Stats)>,
}

/// Rows that are in no window, and were not late.
#[derive(Clone, Copy, Default)]
pub(crate) struct LeftOut {
    pub skipped: u64,
    pub duplicates: u64,
}

impl LeftOut {
    pub fn add(&mut self, other: Self) {
        self.skipped += other.skipped;
        self.duplicates += other.duplicates;
    }
}

impl Stats {
    /// The counts of a whole job, from those of its stages.
    pub(super) fn of_stages(stages: Vec<(String, Self)>) -> Self {
        let all = || stages.iter().map(|(_, stats)| stats);
        let first = all().next().cloned().unwrap_or_default();
        // Several stages may read the input, and find the same rows late.
        let latest = all().rev().max_by_key(|stats| stats.late_rows).unwrap_or(&first);
        Self {
            late_rows: latest.late_rows,
            hopeless_rows: latest.hopeless_rows,
            lateness_needed: all().filter_map(|stats| stats.lateness_needed).max(),
            windows: all().next_back().map_or(0, |last| last.windows),
            keys_held: all().map(|stats| stats.keys_held).sum(),
            stages,
            ..first
        }
    }

    pub(super) fn count_left_out(&mut self, rows: LeftOut) {
        self.skipped_rows += rows.skipped;
        self.duplicate_rows += rows.duplicates;
    }

    pub(super) fn count_rows(&mut self, rows: u64) {
        self.rows += rows;
    }

    /// For rows that are about to be counted again.
    pub(super) fn uncount_rows(&mut self, rows: u64) {
        self.rows = self.rows.saturating_sub(rows);
    }

    pub(super) fn count_skipped(&mut self, rows: u64) {
        self.skipped_rows += rows;
    }

    pub(super) fn count_windows(&mut self, windows: usize) {
        self.windows += windows as u64;
    }

    pub(super) fn count_late(&mut self, late: &Late, plan: &Plan) {
        let nanos = |ticks: i64| (ticks as u128 * plan.axis.tick as u128).min(Duration::MAX.as_nanos());
        let ticks = late.behind.and_then(|behind| behind.lateness_needed(plan));
        self.late_rows += 1;
        self.hopeless_rows += u64::from(ticks.is_none());
        self.lateness_needed = self.lateness_needed.max(ticks.map(nanos).map(Duration::from_nanos_u128));
    }

    /// One sentence on the rows that were dropped as late, if any were.
    pub fn late_warning(&self) -> Option<Message> {
        let share = 100.0 * self.late_rows as f64 / self.rows.max(1) as f64;
        let share = if share < 0.01 { "under 0.01%".into() } else { format!("{share:.2}%") };
        let cure =
            match (self.lateness_needed.map(|needed| format_duration(needed.as_nanos() as i128)), self.hopeless_rows) {
                (Some(needed), 0) => message!("`--lateness {needed}` would have kept them"),
                (Some(needed), rest) => {
                    message!(
                        "`--lateness {needed}` would have kept all but {rest}, which had no time or were forced out"
                    )
                }
                (None, _) => "they had no time or were forced out, so no lateness would have kept them".into(),
            };
        (self.late_rows > 0)
            .then(|| message!("{} of {} rows ({share}) were late and dropped; {cure}", self.late_rows, self.rows))
    }
}
