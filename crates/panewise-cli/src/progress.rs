//! The line on a terminal that shows how far a run has come.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use panewise_io::Progress;

use crate::pace::Pace;

/// The steps of a full bar.
const LENGTH: u64 = 1000;

pub struct Display {
    bar: ProgressBar,
    pace: Pace,
}

impl Display {
    pub fn new(bar: ProgressBar) -> Self {
        bar.set_length(LENGTH);
        Self { bar, pace: Pace::default() }
    }

    pub fn show(&mut self, progress: Progress) {
        if progress.is_read || progress.is_live {
            if !self.bar.is_finished() {
                self.bar.finish_and_clear();
            }
            return;
        }
        let Some(line) = self.pace.line(progress) else { return };
        let template = if line.share.is_some() { "{wide_bar} {msg}" } else { "{spinner} {msg}, {elapsed}" };
        self.bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner()));
        self.bar.set_position((line.share.unwrap_or(0.0) * LENGTH as f64) as u64);
        if self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_message(line.text);
        self.bar.tick();
    }
}
