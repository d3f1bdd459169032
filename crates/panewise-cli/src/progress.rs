//! The line on a terminal that shows how far a run has come.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use panewise_io::Progress;

/// A shorter run shows nothing.
const DELAY: Duration = Duration::from_millis(300);
const REDRAW: Duration = Duration::from_millis(100);
/// The pace of the first moments is that of filling the pipeline, and says little.
const SETTLING: Duration = Duration::from_secs(1);

pub struct Display {
    bar: ProgressBar,
    next_draw: Instant,
    /// When the first row was read, and the rows that had been decoded by then.
    first: Option<(Instant, u64)>,
    last_rows: u64,
}

impl Display {
    pub fn new(bar: ProgressBar) -> Self {
        Self { bar, next_draw: Instant::now() + DELAY, first: None, last_rows: 0 }
    }

    pub fn show(&mut self, progress: Progress) {
        if progress.is_read || progress.is_live {
            if !self.bar.is_finished() {
                self.bar.finish_and_clear();
            }
            return;
        }
        let now = Instant::now();
        let decoded = progress.rows - progress.passed_rows;
        // A run that starts over has a new pace.
        if progress.files_seen.is_none() && (self.first.is_none() || progress.rows < self.last_rows) {
            self.first = Some((now, decoded));
        }
        self.last_rows = progress.rows;
        if now < self.next_draw {
            return;
        }
        self.next_draw = now + REDRAW;
        let rows = HumanCount(progress.rows);
        let (template, message) = match (progress.files_seen, progress.total_rows, self.first) {
            (Some(files), ..) => {
                ("{spinner} {msg}, {elapsed}", format!("finding and opening files: {}", HumanCount(files)))
            }
            (None, Some(total), Some((since, before))) => {
                let left = time_left(now - since, decoded.saturating_sub(before), total.saturating_sub(progress.rows));
                let left = left.map(|left| format!(", {} left", HumanDuration(left))).unwrap_or_default();
                ("{wide_bar} {msg}", format!("{rows} of {} rows{left}", HumanCount(total)))
            }
            _ => ("{spinner} {msg}, {elapsed}", format!("{rows} rows")),
        };
        self.bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
        self.bar.set_length(progress.total_rows.unwrap_or(0));
        self.bar.set_position(progress.rows);
        if self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_message(message);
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
