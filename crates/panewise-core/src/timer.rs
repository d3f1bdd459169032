//! When a host that waits for input should tick its engine.

use std::time::{Duration, Instant};

/// Falls due once in every period, however often input arrives meanwhile.
///
/// A host waits for input no longer than [`patience`](Self::patience), takes in what came, and then calls
/// [`Engine::tick`](crate::Engine::tick) if [`take_due`](Self::take_due) says so.
///
/// ```
/// # use std::time::Duration;
/// let mut timer = panewise::host::Timer::new(Duration::from_millis(5));
/// std::thread::sleep(timer.patience());
/// assert!(timer.take_due());
/// ```
#[derive(Clone, Debug)]
pub struct Timer {
    period: Duration,
    ticked: Instant,
}

impl Timer {
    /// A timer whose first period starts now.
    pub fn new(period: Duration) -> Self {
        Self { period, ticked: Instant::now() }
    }

    /// How long it is until the next tick.
    pub fn patience(&self) -> Duration {
        self.period.saturating_sub(self.ticked.elapsed())
    }

    /// Whether a tick is due. If it is, the next period starts.
    pub fn take_due(&mut self) -> bool {
        let is_due = self.patience().is_zero();
        if is_due {
            self.ticked = Instant::now();
        }
        is_due
    }
}

impl Default for Timer {
    /// Fifty ticks a second, which is short against any window that is worth a wall clock.
    fn default() -> Self {
        Self::new(Duration::from_millis(20))
    }
}
