//! Where the package's memory comes from.
//!
//! A library may not tune the process's allocator as the command does, and glibc's then takes a page fault for each
//! 4 KiB of a result. mimalloc uses huge pages, which takes up to a quarter off a job on a frame. But it holds about
//! 8 MiB more for each thread, so where memory comes first the system's allocator takes over.
//!
//! There is no safe way to choose an allocator at run time.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

use mimalloc::MiMalloc;
use mimalloc::sys::mi_any_heap_contains;

/// A thread that is given memory of the system's has seen this set too, as it has all that came before the giving.
static USES_SYSTEM: AtomicBool = AtomicBool::new(false);

/// Has all new memory come from the system's allocator, for the rest of the process.
pub fn use_system() {
    USES_SYSTEM.store(true, Ordering::Relaxed);
}

fn uses_system() -> bool {
    USES_SYSTEM.load(Ordering::Relaxed)
}

fn is_from_system(block: *mut u8) -> bool {
    // SAFETY: it takes any address, and only looks it up in its own map of pages.
    uses_system() && !unsafe { mi_any_heap_contains(block.cast()) }
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each call is passed on as it is, and a block always goes back to the allocator that gave it.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if uses_system() { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if uses_system() { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if is_from_system(block) { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match is_from_system(block) {
            true => unsafe { System.realloc(block, layout, size) },
            false => unsafe { MiMalloc.realloc(block, layout, size) },
        }
    }
}
