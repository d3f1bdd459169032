//! What differs between systems in the handling of files.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

/// The numbers of a file's device and of the file on it, where the system tells them.
#[cfg(unix)]
pub(crate) fn file_id(metadata: &Metadata) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    Some((metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
pub(crate) fn file_id(_: &Metadata) -> Option<(u64, u64)> {
    None
}

/// Makes a rename within `folder` survive a power cut, where the system has a way to.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Windows, some network disks, and a folder that may be written to and not read have none.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// `None` if the failure is only that the file is not there.
pub(crate) fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Reads at any place, from any thread.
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
