//! How far a run has come, in words.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration};
use panewise_io::Progress;

/// A shorter run shows nothing.
const DELAY: Duration = Duration::from_millis(300);
const REDRAW: Duration = Duration::from_millis(100);
/// The pace of the first moments is that of filling the pipeline, and says little.
const SETTLING: Duration = Duration::from_secs(1);

/// What to show of a run.
pub struct Line {
    /// Such as `1,000 of 4,000 rows, 3 seconds left`.
    pub text: String,
    /// From 0 to 1, if the rows in all are known.
    pub share: Option<f64>,
}

/// Follows the progress of one run.
pub struct Pace {
    next_draw: Instant,
    /// When the first row was read, and the rows that had been decoded by then.
    first: Option<(Instant, u64)>,
    last_rows: u64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { next_draw: Instant::now() + DELAY, first: None, last_rows: 0 }
    }
}

impl Pace {
    /// `None` unless it is time to draw again.
    pub fn line(&mut self, progress: Progress) -> Option<Line> {
        let now = Instant::now();
        let decoded = progress.rows - progress.passed_rows;
        // A run that starts over has a new pace.
        if progress.files_seen.is_none() && (self.first.is_none() || progress.rows < self.last_rows) {
            self.first = Some((now, decoded));
        }
        self.last_rows = progress.rows;
        if now < self.next_draw {
            return None;
        }
        self.next_draw = now + REDRAW;
        let rows = HumanCount(progress.rows);
        Some(match (progress.files_seen, progress.total_rows, self.first) {
            (Some(files), ..) => {
                Line { text: format!("finding and opening files: {}", HumanCount(files)), share: None }
            }
            (None, Some(total), Some((since, before))) => {
                let left = time_left(now - since, decoded.saturating_sub(before), total.saturating_sub(progress.rows));
                let left = left.map(|left| format!(", {} left", HumanDuration(left))).unwrap_or_default();
                let share = progress.rows.min(total) as f64 / total.max(1) as f64;
                Line { text: format!("{rows} of {} rows{left}", HumanCount(total)), share: Some(share) }
            }
            _ => Line { text: format!("{rows} rows"), share: None },
        })
    }
}

/// How long `left` rows will take, if `done` took `spent`.
fn time_left(spent: Duration, done: u64, left: u64) -> Option<Duration> {
    let seconds = spent.as_secs_f64() * left as f64 / done as f64;
    Duration::try_from_secs_f64(seconds).ok().filter(|_| spent >= SETTLING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_no_estimate_without_a_pace() {
        let seconds = Duration::from_secs;
        assert_eq!(time_left(seconds(10), 100, 250), Some(seconds(25)));
        assert_eq!(time_left(seconds(10), 0, 250), None);
        assert_eq!(time_left(SETTLING / 2, 1, 250), None);
    }
}
