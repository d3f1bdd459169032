//! What differs between systems in the handling of files.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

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

/// A new file that will be synced. Its bytes set out for the disk as they come, so that the sync has few to wait for.
pub(crate) struct WriteBehind {
    file: Arc<File>,
    written: u64,
    /// How many of those bytes the disk has been asked to take.
    sent: u64,
}

impl WriteBehind {
    /// A multiple of any size of page, so that no page is sent while it is still being filled.
    const STEP: u64 = 1 << 20;

    pub fn new(file: Arc<File>) -> Self {
        Self { file, written: 0, sent: 0 }
    }
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.file.write(bytes)?;
        self.written += length as u64;
        let whole_steps = self.written - self.written % Self::STEP;
        if whole_steps > self.sent {
            start_writing_back(&self.file, self.sent, whole_steps - self.sent);
            self.sent = whole_steps;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// On this advice Linux starts to write the range's changed pages, and keeps them cached.
#[cfg(target_os = "linux")]
fn start_writing_back(file: &File, start: u64, length: u64) {
    // The sync reports any failure to write.
    rustix::fs::fadvise(file, start, std::num::NonZero::new(length), rustix::fs::Advice::DontNeed).ok();
}

#[cfg(not(target_os = "linux"))]
fn start_writing_back(_: &File, _: u64, _: u64) {}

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
