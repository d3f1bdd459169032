//! A file on disk, held to what it was when it was first opened.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use crate::disk::{file_id, read_exactly};

/// How many of its last bytes tell a file that has grown from one that has been written anew.
const TAIL: u64 = 256;

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let inode = file_id(metadata).map_or(0, |(_, inode)| inode);
        Self { inode, size: metadata.len(), modified: metadata.modified().ok() }
    }
}

pub(crate) struct LocalFile {
    path: PathBuf,
    /// With its last bytes then.
    first_seen: OnceLock<(Stamp, Vec<u8>)>,
}

impl LocalFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, first_seen: OnceLock::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file, and its size when it was first opened. What is added later is not read.
    pub fn open(&self) -> io::Result<(File, u64)> {
        let file = File::open(&self.path)?;
        if self.first_seen.get().is_none() {
            let stamp = Stamp::of(&file.metadata()?);
            let tail = tail(&file, stamp.size)?;
            self.first_seen.get_or_init(|| (stamp, tail));
        }
        Ok((file, self.first_seen.get().map_or(0, |(stamp, _)| stamp.size)))
    }

    /// Reads from `file`, which [`open`](Self::open) gave, unless the bytes may be of another version.
    pub fn read(&self, file: &File, start: u64, length: usize) -> io::Result<Vec<u8>> {
        let bytes = read_exactly(file, start, length);
        let now = Stamp::of(&file.metadata()?);
        let Some((first, first_tail)) = self.first_seen.get() else {
            return bytes;
        };
        let has_only_grown = || {
            now.inode == first.inode
                && now.size > first.size
                && tail(file, first.size).is_ok_and(|tail| tail == *first_tail)
        };
        if now == *first || has_only_grown() {
            bytes
        } else {
            Err(io::Error::other("it was replaced or changed during the run; run again"))
        }
    }
}

fn tail(file: &File, size: u64) -> io::Result<Vec<u8>> {
    read_exactly(file, size.saturating_sub(TAIL), size.min(TAIL) as usize)
}
