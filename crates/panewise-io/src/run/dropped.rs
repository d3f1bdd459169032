//! Rows that are in no window because they are late or bad: refused, or else saved and warned of.

use std::collections::HashSet;

use panewise::host::Message;
use panewise::{Engine, LateRows, Prepared, Stats};
use panewise_core::internal::{furthest_late_row, message};

use super::feed::Arrival;
use super::late::ClockWatch;
use super::late_table::LateTable;
use super::position::Position;
use super::settings::{Settings, Stream};
use super::writer::{Request, Writer};
use crate::input::{BadCount, Dataset, Origin};
use crate::{Error, Result};

pub(super) struct Dropped<'a> {
    settings: &'a Settings,
    dataset: &'a Dataset,
    /// What a live run has warned of, by its text or its topic.
    told: HashSet<String>,
    clock_watch: ClockWatch<'a>,
    explains_late_rows: bool,
    late_table: LateTable,
}

impl<'a> Dropped<'a> {
    pub fn new(settings: &'a Settings, dataset: &'a Dataset, engine: &Engine) -> Self {
        let clock_watch = ClockWatch::new(engine.preparer(), engine.tick_nanos());
        let explains_late_rows = settings.job.states_lateness() && !engine.waits_for_flush();
        let late_table = LateTable::of(engine);
        Self { settings, dataset, told: HashSet::new(), clock_watch, explains_late_rows, late_table }
    }

    /// The row of a batch that later rows may be late for.
    pub fn latest_in(&self, rows: &Prepared) -> Option<(i64, usize)> {
        if self.explains_late_rows { self.clock_watch.latest_in(rows) } else { None }
    }

    /// Hands over the late rows and bad lines of the batch at `position`, which the engine has taken.
    pub fn settle(
        &mut self,
        Arrival { lines, bad, pushed }: &Arrival,
        late: Option<LateRows>,
        position: &Position<'a>,
        writer: &mut Writer,
    ) -> Result<()> {
        let place = |row: usize| position.place(&lines.origin, lines.of_row(row));
        if let Some((row, refusal)) = late.as_ref().and_then(LateRows::refusal) {
            let has_time = late.as_ref().and_then(furthest_late_row).is_some();
            let may_overlap = has_time && matches!(lines.origin, Origin::Input(1..)) && !self.dataset.has_probes();
            let detail = match may_overlap {
                true => message!("{refusal}. If the files cover the same times, --merge-by interleaves them"),
                false => message!("{refusal}"),
            };
            return Err(Error::advising(place(row), detail));
        }
        let has_new_cause = self.clock_watch.see(pushed, late.as_ref(), place);
        if let Some(late) = late {
            let cause = self.clock_watch.explanation().unwrap_or("They have no time").to_owned();
            if has_new_cause || self.clock_watch.explanation().is_none() {
                self.warn(&cause, &format!("rows are late, and are being dropped. {cause}"));
            }
            if self.settings.keeps_late_rows() {
                writer.send(Request::Rows(Stream::Late, vec![self.late_table.rows(late.batch())?]))?;
            }
        }
        if let Some(bad) = bad {
            let bad = bad.placed(|line| position.place(&lines.origin, line).within.to_string())?;
            let first = BadCount::describe_first(&bad);
            self.warn("bad lines", &format!("bad lines are being skipped; the first is {first}"));
            writer.send(Request::Rows(Stream::Bad, vec![bad]))?;
        }
        Ok(())
    }

    /// A live run gives a warning at once, and once for each topic.
    fn warn(&mut self, topic: &str, warning: &str) {
        if self.dataset.is_live && self.told.insert(topic.into()) {
            (self.settings.host().warn)(warning.into());
        }
    }

    /// Fails if more of the rows of `stats` were late than `--max-late` allows.
    pub fn check_late_share(&self, stats: &Stats) -> Result<()> {
        let is_exceeded =
            self.settings.max_late.is_some_and(|share| stats.late_rows as f64 > share * stats.rows as f64);
        if is_exceeded && let Some(warning) = self.late_warning(stats) {
            return Err(Error::of_option(message!("too many late rows for --max-late"), warning));
        }
        Ok(())
    }

    pub fn late_warning(&self, stats: &Stats) -> Option<Message> {
        let warning = stats.late_warning()?;
        Some(self.clock_watch.explanation().map_or(warning.clone(), |cause| message!("{warning}. {cause}")))
    }
}
