//! When a run's loop hands rows to the engine, ticks, and reports. A replay and a live run differ only in this.

use std::time::{Duration, Instant};

use panewise::host::Timer;

use super::settings::Settings;

/// After this long without a batch, the engine takes the step that has gathered.
const SILENCE: Duration = Duration::from_millis(20);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// How often a live run without a checkpoint rewrites its stats.
const STATS_EVERY: Duration = Duration::from_secs(5);

/// How often a run that listens posts its counts.
const POST_EVERY: Duration = Duration::from_millis(200);

/// The engine takes this many bytes of batches at once for each thread, so that its threads seldom
/// wait for one another, up to `LARGEST_STEP`.
const STEP_BYTES: usize = 4 << 20;
const LARGEST_STEP: usize = 128 << 20;
/// Where its windows may lag, no thread waits at the end of a step. Rows are then taken while they are in the cache.
const LAGGING_STEP: usize = 1 << 20;

pub(super) struct Cadence {
    step_bytes: usize,
    timer: Option<Timer>,
    post_timer: Option<Timer>,
    /// A report is due after so many rows, or after so long.
    report_rows: Option<u64>,
    report_period: Option<Duration>,
    /// The rows and the time of the last report.
    reported: Option<(u64, Instant)>,
}

impl Cadence {
    /// `holds_state` says whether the engine's state is in memory, where it can be measured and saved.
    /// `lags` says whether its windows may come a few steps after their rows.
    pub fn new(settings: &Settings, is_live: bool, threads: usize, holds_state: bool, lags: bool) -> Self {
        let has_timer = is_live || settings.job.time().is_none();
        // Under a memory limit, the state is looked at after every batch.
        let is_watched = settings.memory_limit.is_some() && holds_state;
        let threads = settings.priority().fed_threads(threads);
        let gathers = threads > 1 && !has_timer && !is_watched;
        let step_bytes = match gathers {
            false => 0,
            true if lags => LAGGING_STEP,
            true => LARGEST_STEP.min(threads * STEP_BYTES),
        };
        let saves = settings.checkpoint.is_some() && holds_state;
        let period = if saves { settings.checkpoint_every.unwrap_or(CHECKPOINT_EVERY) } else { STATS_EVERY };
        Self {
            step_bytes,
            timer: has_timer.then(Timer::default),
            post_timer: settings.listen.as_ref().map(|_| Timer::new(POST_EVERY)),
            report_rows: saves.then_some(settings.checkpoint_rows),
            report_period: is_live.then_some(period),
            reported: None,
        }
    }

    /// How long to wait for a batch.
    pub fn patience(&self) -> Duration {
        self.timer.as_ref().map_or(SILENCE, Timer::patience)
    }

    pub fn is_step_due(&self, bytes: usize) -> bool {
        bytes >= self.step_bytes
    }

    pub fn take_due_tick(&mut self) -> bool {
        self.timer.as_mut().is_some_and(Timer::take_due)
    }

    pub fn take_due_post(&mut self) -> bool {
        self.post_timer.as_mut().is_some_and(Timer::take_due)
    }

    /// Whether a checkpoint or a live run's stats are due, now that `rows` have been read.
    pub fn is_report_due(&self, rows: u64) -> bool {
        let Some((last_rows, last_time)) = self.reported else {
            return self.report_rows.is_some() || self.report_period.is_some();
        };
        self.report_rows.is_some_and(|every| rows - last_rows >= every)
            || self.report_period.is_some_and(|period| last_time.elapsed() >= period)
    }

    pub fn note_report(&mut self, rows: u64) {
        self.reported = Some((rows, Instant::now()));
    }
}
