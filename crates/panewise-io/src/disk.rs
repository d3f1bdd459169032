//! Reading a file at any place, from any thread.

use std::fs::File;
use std::io;

pub(crate) fn read_exactly(file: &File, start: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let at = start + bytes.len() as u64;
        if read_at(file, &mut bytes, at)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

/// Adds to `bytes`, up to its capacity. It moves no shared position, so threads can share the file.
#[cfg(unix)]
fn read_at(file: &File, bytes: &mut Vec<u8>, start: u64) -> io::Result<usize> {
    Ok(rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(bytes), start))?)
}

#[cfg(windows)]
fn read_at(file: &File, bytes: &mut Vec<u8>, start: u64) -> io::Result<usize> {
    let held = bytes.len();
    bytes.resize(bytes.capacity(), 0);
    let read = std::os::windows::fs::FileExt::seek_read(file, &mut bytes[held..], start)?;
    bytes.truncate(held + read);
    Ok(read)
}
