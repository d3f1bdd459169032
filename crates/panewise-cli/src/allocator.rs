//! Keeping the system's allocator from holding on to more than a memory limit allows.

/// glibc gives each thread an arena, which keeps what was freed in it. Sixteen threads then take twice the memory
/// of two for the same work. So under `limit`, threads share as many arenas as it has room for.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn fit_arenas(limit: usize, threads: Option<usize>) {
    const FEWEST_ARENAS: usize = 3;
    const LIMIT_PER_ARENA: usize = 64 << 20;
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, Into::into));
    let arenas = FEWEST_ARENAS + limit / LIMIT_PER_ARENA;
    if let Ok(count) = arenas.try_into()
        && arenas <= threads
    {
        #[allow(unsafe_code)]
        // SAFETY: it only sets a count, under the allocator's lock, and the run's threads have not started.
        let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, count) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn fit_arenas(_: usize, _: Option<usize>) {}
