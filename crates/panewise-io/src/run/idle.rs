//! `--idle`: the stream's clock goes on with the wall clock while the input is silent.

use std::time::{Duration, Instant, SystemTime};

use panewise::Engine;

/// When the last rows came.
pub(super) struct Idle {
    /// The run's beginning, until some have.
    since: Instant,
    last_row_at: Option<SystemTime>,
    /// The stream's clock then. It is noted once a silence has begun.
    clock_then: Option<i64>,
}

impl Idle {
    pub fn new() -> Self {
        Self { since: Instant::now(), last_row_at: None, clock_then: None }
    }

    pub fn note_rows(&mut self) {
        *self = Self { last_row_at: Some(SystemTime::now()), ..Self::new() };
    }

    pub fn last_row_at(&self) -> Option<SystemTime> {
        self.last_row_at
    }

    /// What the stream's clock reads after this `silence`. There is none before the first row.
    pub fn clock_after(&mut self, silence: Duration, engine: &Engine) -> Option<i64> {
        self.clock_then = self.clock_then.or(engine.stream_clock());
        // Rows that others had held back may have come since the silence began.
        let ticks = silence.min(self.since.elapsed()).as_nanos() / engine.tick_nanos() as u128;
        self.clock_then?.checked_add(ticks.try_into().ok()?)
    }
}
