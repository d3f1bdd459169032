//! `--idle` for a pipe: telling that it is silent, while another thread waits for it.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use panewise_core::internal::Task;

use super::stretch::{LULL, Stretch, Stretches};
use crate::Error;

/// `stretches`, with lulls between those that are further apart than `idle`.
pub(super) fn with_lulls(stretches: Stretches, idle: Duration) -> Stretches {
    let (sender, found) = sync_channel(0);
    let find = move || {
        for stretch in stretches {
            if sender.send(Some(stretch)).is_err() {
                return;
            }
        }
        drop(sender.send(None));
    };
    if let Err(error) = Task::spawn("panewise-idle", find) {
        return Box::new(std::iter::once(Err(panewise::Error::from(error).into())));
    }
    // Time in which the run was too busy to ask is no silence.
    let mut waiting_since = None;
    Box::new(std::iter::from_fn(move || {
        let since = *waiting_since.get_or_insert_with(Instant::now);
        match found.recv_timeout(LULL) {
            Ok(stretch) => {
                waiting_since = None;
                stretch
            }
            Err(RecvTimeoutError::Timeout) => {
                Some(Ok(Stretch::Lull(Some(since.elapsed()).filter(|time| *time >= idle))))
            }
            Err(RecvTimeoutError::Disconnected) => {
                Some(Err(Error::input("the input", "its reader stopped unexpectedly")))
            }
        }
    }))
}
