//! Fitting the system's allocator to a run. Only glibc's has such settings.

/// It must be called before the run's threads start.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn fit(memory_limit: Option<usize>, threads: Option<usize>) {
    const FEWEST_ARENAS: usize = 3;
    const LIMIT_PER_ARENA: usize = 64 << 20;
    let set = |option, value: usize| {
        #[allow(unsafe_code)]
        // SAFETY: it only sets a number, under the allocator's lock.
        let _ = unsafe { libc::mallopt(option, value.try_into().unwrap_or(libc::c_int::MAX)) };
    };
    let Some(limit) = memory_limit else {
        // Each batch would otherwise get fresh pages from the kernel, which costs 4% of most runs.
        set(libc::M_MMAP_THRESHOLD, 4 << 20);
        set(libc::M_TRIM_THRESHOLD, 32 << 20);
        return;
    };
    // Each thread has an arena, which keeps what was freed in it. Sixteen threads then take twice the memory of two
    // for the same work. So they share as many arenas as the limit has room for.
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, Into::into));
    let arenas = FEWEST_ARENAS + limit / LIMIT_PER_ARENA;
    if arenas <= threads {
        set(libc::M_ARENA_MAX, arenas);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn fit(_: Option<usize>, _: Option<usize>) {}
