//! Files that one process holds at a time. The system lets go when the process ends, however that happens.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{file_id, if_there};
use crate::error::InUse;
use crate::place::folder_of;

/// Each attempt that fails has met another run that was coming or going.
const ATTEMPTS: usize = 20;

pub(crate) fn try_lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(InUse::error()),
        locked => Ok(locked?),
    }
}

/// A hidden name beside `path`, which is the same for every run.
pub(super) fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    // The whole name may leave no room for more.
    let start: String = name.to_string_lossy().chars().take(50).collect();
    folder_of(path).join(format!(".{start}.{:08x}.{ending}", crc32fast::hash(name.as_encoded_bytes())))
}

/// What to do about a file that another run holds.
#[derive(Clone, Copy)]
pub(super) enum IfHeld {
    Refuse,
    Wait,
}

/// A new, empty file at a name that other runs know too.
pub(super) struct Lock {
    file: Arc<File>,
}

impl Lock {
    /// A file there that nobody holds was left by a killed run, and is removed.
    pub fn take(path: &Path, if_held: IfHeld) -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let (file, is_new) = match File::create_new(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    // A network disk locks only what is open for writing, and the file may be another user's.
                    let opened = File::options().write(true).open(path).or_else(|_| File::open(path));
                    let Some(file) = if_there(opened)? else { continue };
                    (file, false)
                }
                created => (created?, true),
            };
            match if_held {
                IfHeld::Refuse => try_lock(&file)?,
                IfHeld::Wait => file.lock()?,
            }
            // Its last holder may have renamed or removed it since it was opened.
            let Some(at_path) = if_there(path.symlink_metadata())? else { continue };
            if file_id(&at_path) != file_id(&file.metadata()?) {
                continue;
            }
            if is_new {
                return Ok(Self { file: Arc::new(file) });
            }
            fs::remove_file(path)?;
        }
        Err(InUse::error())
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }
}
