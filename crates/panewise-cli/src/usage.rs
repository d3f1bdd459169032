//! What Linux tells of the process's memory and time. Elsewhere, the answers are `None`.

use std::fs::{OpenOptions, read_to_string};
use std::io::Write;

/// Restarts the count of peak memory from what is in use now.
pub fn reset_peak_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it only gives freed memory back to the system. That would otherwise count for the next run.
    let _ = unsafe { libc::malloc_trim(0) };
    drop(OpenOptions::new().write(true).open("/proc/self/clear_refs").and_then(|mut file| file.write_all(b"5")));
}

pub fn peak_memory() -> Option<u64> {
    let status = read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// The processor time that the calling thread has used.
pub fn thread_seconds() -> Option<f64> {
    // The count is brought up to date when the thread gives way.
    std::thread::yield_now();
    let counts = read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(counts.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}
