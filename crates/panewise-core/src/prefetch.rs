//! Asking for memory before it is needed.

use std::hint::black_box;
use std::mem::MaybeUninit;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// How many items ahead a loop asks: far enough to cover a miss, near enough to stay cached.
pub(crate) const AHEAD: usize = 16;

/// Starts loading the cache line at which `value` begins.
///
/// With a hundred thousand keys or more, a row's time goes to waiting for its key, and mispredicted
/// branches keep the processor from overlapping those waits by itself. Asking ahead, with a key
/// table that allows it, takes over a quarter off the `many-keys` and `sessions` workloads. There is no
/// safe way to ask.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(value: Option<&T>) {
    if let Some(value) = value {
        prefetch_address(std::ptr::from_ref(value).cast());
    }
}

/// The same for all of a value of up to a line, which may reach into the next.
#[inline(always)]
pub(crate) fn prefetch_whole<T>(value: Option<&T>) {
    prefetch(value);
    if let Some(value) = value.filter(|_| size_of::<T>() > 16) {
        prefetch_address(std::ptr::from_ref(value).cast::<u8>().wrapping_add(size_of::<T>() - 1));
    }
}

/// Asks for each line of `values`, which must be few enough for the nearest cache.
#[inline(always)]
pub(crate) fn prefetch_all<T>(values: &[T]) {
    prefetch_bytes(values.as_ptr().cast(), size_of_val(values));
}

/// The same for so many bytes from any address.
#[inline(always)]
pub(crate) fn prefetch_bytes(first: *const u8, count: usize) {
    for offset in (0..count).step_by(LINE) {
        prefetch_address(first.wrapping_add(offset));
    }
    // They need not begin where a line does.
    prefetch_address(first.wrapping_add(count.saturating_sub(1)));
}

/// Makes room for `count` more items, and brings it into this core's cache in one sweep.
///
/// New memory was often last read by another core. A loop that has much else to do waits for each line of that in
/// turn, which took 7% of the `hop` workload where the two cores share no cache.
pub(crate) fn reserve_warm<T>(list: &mut Vec<T>, count: usize) {
    list.reserve(count);
    list.spare_capacity_mut()[..count].fill_with(MaybeUninit::zeroed);
    // Nothing reads those zeros, so the compiler could leave them out.
    black_box(list);
}

/// Any address will do, since nothing is read.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn prefetch_address(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
