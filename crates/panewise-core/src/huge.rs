//! Growing the lists that have an entry for each key or slot.
//!
//! Rows read those in no order, so with pages of 4 KiB nearly every one also waits for its address to be translated.
//! Huge pages take 4% to 10% off the workloads with a million keys. Linux gives them only to those who ask, and there
//! is no safe way to.

/// Less would fill too few huge pages to pay for the last, which is partly empty.
const LEAST_BYTES: usize = 4 << 20;

/// Makes room for `len` entries in all, in huge pages if they are many.
#[inline]
pub(crate) fn reserve<T>(list: &mut Vec<T>, len: usize) {
    if len > list.capacity() {
        list.reserve(len - list.len());
        let bytes = list.capacity() * size_of::<T>();
        if bytes >= LEAST_BYTES {
            advise(list.as_mut_ptr().cast(), bytes);
        }
    }
}

/// [`Vec::resize_with`], by way of [`reserve`].
#[inline]
pub(crate) fn resize_with<T>(list: &mut Vec<T>, len: usize, new: impl FnMut() -> T) {
    reserve(list, len);
    list.resize_with(len, new);
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn advise(first: *mut u8, bytes: usize) {
    // SAFETY: asking for a setting changes nothing.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    // Whole pages keep the allocator's mapping in one piece, which it can then grow without a copy.
    let before = first.addr() % page;
    // SAFETY: this advice changes no contents and no rights. Where it is refused, the pages stay small.
    unsafe { libc::madvise(first.wrapping_sub(before).cast(), before + bytes, libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn advise(_: *mut u8, _: usize) {}
