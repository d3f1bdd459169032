//! Ctrl-C, SIGTERM and SIGHUP, which all ask a run to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub const INTERRUPTED: u8 = 130;

/// How long a run that has not come to its first row is given to notice.
const GRACE: Duration = Duration::from_secs(1);

/// `nohup` has the process ignore SIGHUP, which a handler would undo.
#[cfg(unix)]
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal_hook::consts::SIGHUP - 1) & 1 == 1)
}

/// A flag that is set when the process is asked to stop. Until `is_running` is set, nothing has been written
/// and the run may be waiting for a pipe or a server, so the process then simply exits.
pub fn stop_flag(is_running: &Arc<AtomicBool>) -> std::io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    // Only a second Ctrl-C ends it at once. Supervisors often send their signals twice.
    flag::register_conditional_shutdown(SIGINT, INTERRUPTED.into(), stop.clone())?;
    flag::register(SIGINT, stop.clone())?;
    flag::register(SIGTERM, stop.clone())?;
    #[cfg(unix)]
    if !ignores_hangup() {
        flag::register(signal_hook::consts::SIGHUP, stop.clone())?;
    }
    let is_running = is_running.clone();
    let is_asked = stop.clone();
    std::thread::Builder::new().spawn(move || {
        let mut was_asked = false;
        while !is_running.load(Ordering::Relaxed) {
            if was_asked {
                std::process::exit(INTERRUPTED.into());
            }
            was_asked = is_asked.load(Ordering::Relaxed);
            std::thread::sleep(if was_asked { GRACE } else { GRACE / 20 });
        }
    })?;
    Ok(stop)
}
