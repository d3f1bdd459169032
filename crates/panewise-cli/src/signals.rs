//! Ctrl-C, SIGTERM and SIGHUP, which all ask a run to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use panewise_core::internal::Task;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub const INTERRUPTED: u8 = 130;

/// How long a run that has not come to its first row is given to notice.
const GRACE: Duration = Duration::from_secs(1);

static HAD_CTRL_C: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// `nohup` has the process ignore SIGHUP, which a handler would undo.
#[cfg(unix)]
#[expect(unsafe_code, reason = "no safe call tells what a signal does without changing it")]
fn ignores_hangup() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A shell goes on with its script or loop unless the command died of SIGINT, whatever its status.
pub fn die_after_ctrl_c() {
    if HAD_CTRL_C.load(Ordering::Relaxed) {
        // If that fails, the status still tells.
        drop(signal_hook::low_level::emulate_default_handler(SIGINT));
    }
}

/// A flag that is set when the process is asked to stop. Until `is_running` is set, nothing has been written
/// and the run may be waiting for a pipe or a server, so the process then simply exits.
pub fn stop_flag(is_running: &Arc<AtomicBool>) -> std::io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    // Only a second Ctrl-C ends it at once. Supervisors often send their signals twice.
    flag::register_conditional_default(SIGINT, stop.clone())?;
    flag::register(SIGINT, HAD_CTRL_C.clone())?;
    flag::register(SIGINT, stop.clone())?;
    flag::register(SIGTERM, stop.clone())?;
    #[cfg(unix)]
    if !ignores_hangup() {
        flag::register(signal_hook::consts::SIGHUP, stop.clone())?;
    }
    let is_running = is_running.clone();
    let is_asked = stop.clone();
    Task::spawn("panewise-signals", move || {
        let mut was_asked = false;
        while !is_running.load(Ordering::Relaxed) {
            if was_asked {
                die_after_ctrl_c();
                std::process::exit(INTERRUPTED.into());
            }
            was_asked = is_asked.load(Ordering::Relaxed);
            std::thread::sleep(if was_asked { GRACE } else { GRACE / 20 });
        }
    })?;
    Ok(stop)
}
