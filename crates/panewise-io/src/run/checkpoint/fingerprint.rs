//! Telling whether an input is still the file that a checkpoint read, if possible without opening it.

use std::io;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::input::Location;

/// Larger files are not read through.
const WHOLE: u64 = 32 << 20;
const BLOCK: u64 = 1 << 20;
/// Of those, and of remote objects, this much is read at each end. That covers a Parquet footer's statistics.
const END: u64 = 64 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::run) struct Fingerprint {
    size: u64,
    /// The time of the last change, or an object's version. It is empty if the server has none.
    version: String,
    /// The CRC-32 of a local file that is read through.
    checksum: Option<u32>,
    /// A local file's inode, and the time of its last change of any kind, which no tool can set back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inode: Option<String>,
    /// A hash of what was read of it. Version 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

#[cfg(unix)]
fn inode(metadata: &std::fs::Metadata) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    Some(format!("{}@{}.{:09}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}

#[cfg(not(unix))]
fn inode(_: &std::fs::Metadata) -> Option<String> {
    None
}

impl Fingerprint {
    /// What can be told without opening the file.
    pub fn from_outside(location: &Location) -> io::Result<Self> {
        Ok(match location {
            Location::File(file) => {
                let metadata = file.path().metadata()?;
                let modified = metadata.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
                let version = modified.as_nanos().to_string();
                Self { size: metadata.len(), version, inode: inode(&metadata), ..Self::default() }
            }
            Location::Remote(object) => Self { size: object.size(), version: object.version(), ..Self::default() },
            Location::Spooled(_) => Self::default(),
        })
    }

    /// Adds what the content tells.
    pub fn with_content(self, location: &Location) -> io::Result<Self> {
        let blob = location.open()?;
        let is_read_through = blob.size <= WHOLE && matches!(location, Location::File(_));
        let ranges: Vec<_> = match is_read_through || blob.size <= 2 * END {
            true => (0..blob.size).step_by(BLOCK as usize).map(|start| start..blob.size.min(start + BLOCK)).collect(),
            false => vec![0..END, blob.size - END..blob.size],
        };
        let mut checksum = crc32fast::Hasher::new();
        let mut digest = XxHash3_128::new();
        for range in ranges {
            let bytes = blob.read(range.start, (range.end - range.start) as usize, range.end)?;
            checksum.update(&bytes);
            digest.write(&bytes);
        }
        Ok(Self {
            size: blob.size,
            checksum: is_read_through.then(|| checksum.finalize()),
            digest: Some(format!("{:032x}", digest.finish_128())),
            ..self
        })
    }

    pub fn was_opened(&self) -> bool {
        self.digest.is_some()
    }

    /// Whether the file that is `now` in its place has not been touched.
    pub fn is_untouched(&self, now: &Self) -> bool {
        let has_version = self.size == now.size && self.version == now.version && !self.version.is_empty();
        has_version && (self.inode.is_none() || self.inode == now.inode)
    }

    /// Whether the file that is `now` in its place has the same content. Where only the ends were read, the
    /// middle may have changed unless the version is the same too.
    pub fn has_content_of(&self, now: &Self) -> bool {
        let is_read_through = now.checksum.is_some() || now.size <= 2 * END;
        let is_equal = match &self.digest {
            Some(_) => self.digest == now.digest,
            None => self.checksum.is_some() && self.checksum == now.checksum,
        };
        self.size == now.size && is_equal && (is_read_through || self.version == now.version)
    }

    /// A file that has one of these in common with a known one is that file, moved or copied.
    pub fn signs(&self, file_name: &str) -> Vec<String> {
        let Self { size, version, checksum, inode, digest } = self;
        let by_inode = inode.as_ref().map(|inode| format!("inode {size} {version} {inode}"));
        let by_content = digest.as_ref().map(|digest| format!("digest {size} {digest}"));
        // All that version 1 knows is too little without the name.
        let by_name = match checksum {
            Some(checksum) => format!("checksum {size} {checksum} {file_name}"),
            None => format!("version {size} {version} {file_name}"),
        };
        by_inode.into_iter().chain(by_content).chain([by_name]).collect()
    }

    /// Those of its [`signs`](Self::signs) that a file is looked for by. A name counts only for want of a digest.
    pub fn telling_signs(&self, file_name: &str) -> Vec<String> {
        let mut signs = self.signs(file_name);
        if self.digest.is_some() || self.version.is_empty() {
            signs.pop();
        }
        signs
    }
}
