//! A temporary folder for parts that wait for their upload. One that a killed run left is removed by the next.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::lock::try_lock;
use super::store::LOCK;

const PREFIX: &str = "panewise-parts-";

pub(super) struct Scratch {
    folder: TempDir,
    /// It is empty until it has been locked.
    _lock: File,
}

fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    let lock = File::options().write(true).open(folder.join(LOCK))?;
    if lock.metadata()?.len() > 0 {
        try_lock(&lock)?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        for entry in std::env::temp_dir().read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX) {
                // It may be in use, or another user's.
                drop(remove_if_abandoned(&entry.path()));
            }
        }
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir()?;
        let mut lock = File::create_new(folder.path().join(LOCK))?;
        lock.lock()?;
        lock.write_all(b"\n")?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("parts")
    }
}
