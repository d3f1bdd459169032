//! What differs between systems in the handling of files.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use panewise_core::internal::Task;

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

/// A new file that will be synced. Its bytes are synced in the background as they come, so that the last sync has few
/// to wait for. Clones are the same file.
#[derive(Clone)]
pub(crate) struct WriteBehind {
    file: Arc<File>,
    background: Arc<Mutex<Background>>,
}

#[derive(Default)]
struct Background {
    /// The bytes that have been written since its last sync began.
    unsynced: usize,
    syncing: Option<Task<io::Result<()>>>,
}

impl Background {
    fn wait(&mut self) -> io::Result<()> {
        let Some(task) = self.syncing.take() else { return Ok(()) };
        task.join().unwrap_or_else(|| Err(io::Error::other("the file could not be synced")))
    }
}

impl Drop for Background {
    /// A file that is given up must be closed, and so unlocked, by the time that its run ends.
    fn drop(&mut self) {
        drop(self.wait());
    }
}

impl WriteBehind {
    /// Each sync costs the disk a flush, however few bytes it has.
    const LEAST_BYTES: usize = 4 << 20;

    pub fn new(file: Arc<File>) -> Self {
        Self { file, background: Arc::default() }
    }

    fn background(&self) -> MutexGuard<'_, Background> {
        self.background.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    /// Syncing the file itself would not do, because the system reports a failed write to only one sync.
    pub fn sync(&self) -> io::Result<()> {
        self.background().wait()?;
        self.file.sync_all()
    }
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut background = self.background();
        if background.unsynced >= Self::LEAST_BYTES && background.syncing.as_ref().is_none_or(Task::is_finished) {
            background.wait()?;
            let file = self.file.clone();
            background.syncing = Some(Task::spawn("panewise-sync", move || file.sync_data())?);
            background.unsynced = 0;
        }
        let length = (&*self.file).write(bytes)?;
        background.unsynced += length;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_sync_that_fails_in_the_background_is_reported() -> io::Result<()> {
        // It takes any bytes, and refuses to be synced.
        let device = File::options().write(true).open("/dev/null")?;
        let mut file = WriteBehind::new(Arc::new(device));
        file.write_all(&vec![0; WriteBehind::LEAST_BYTES])?;
        file.write_all(&[0])?;
        // A real file's next sync would succeed.
        file.file = Arc::new(tempfile::tempfile()?);
        assert_eq!(file.sync().map_err(|error| error.kind()), Err(io::ErrorKind::InvalidInput));
        Ok(())
    }
}
