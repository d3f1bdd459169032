//! The system's allocator, asking for huge pages for large blocks.

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE: usize = 2 << 20;

/// The allocator of the `panewise` command and of the Python package.
///
/// The state of many keys is read at random, and with small pages most of those reads also miss the
/// address cache. Asking for huge pages takes about 5% off the `hop` and `many-keys` workloads.
#[derive(Debug)]
pub struct Allocator;

/// Has glibc keep the memory of freed batches for the next ones, rather than fault it in again. That
/// takes about 5% off a run. It holds for the whole process, so it is not for the Python package.
pub(crate) fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: these only set when the allocator asks the system for memory, and gives it back.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * HUGE_PAGE as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 * HUGE_PAGE as i32);
    }
}

#[allow(unsafe_code)]
#[inline]
fn advised(block: *mut u8, size: usize) -> *mut u8 {
    #[cfg(target_os = "linux")]
    if size >= HUGE_PAGE && !block.is_null() {
        // From the start of its page, so that a mapping stays in one piece and can grow in place.
        let lead = block.addr() % 4096;
        // SAFETY: this advice changes neither the contents of memory nor who may use it.
        unsafe { libc::madvise(block.wrapping_sub(lead).cast(), size + lead, libc::MADV_HUGEPAGE) };
    }
    block
}

#[allow(unsafe_code)]
// SAFETY: every call goes to `System` with the same arguments, and gives its result.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        advised(unsafe { System.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
