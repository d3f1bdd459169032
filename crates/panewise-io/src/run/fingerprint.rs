//! Telling whether an input is still the file that a checkpoint read.

use std::io;

use serde::{Deserialize, Serialize};

use crate::input::Location;

/// Larger files are not read through for their checksum.
const WHOLE: u64 = 32 << 20;
const BLOCK: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    size: u64,
    /// The time of the last change, or an object's version.
    version: String,
    /// Lets a small file be copied or touched without counting as changed.
    checksum: Option<u32>,
}

fn checksum(location: &Location) -> io::Result<u32> {
    let (blob, mut hasher) = (location.open()?, crc32fast::Hasher::new());
    for start in (0..blob.size).step_by(BLOCK as usize) {
        hasher.update(&blob.read(start, BLOCK.min(blob.size - start) as usize, blob.size)?);
    }
    Ok(hasher.finalize())
}

fn size_and_version(location: &Location) -> io::Result<(u64, String)> {
    let version = match location {
        Location::File(file) => file
            .path()
            .metadata()?
            .modified()?
            .duration_since(std::time::UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos()
            .to_string(),
        Location::Remote(remote) => remote.version(),
        Location::Spooled(_) => String::new(),
    };
    Ok((location.open()?.size, version))
}

impl Fingerprint {
    pub fn of(location: &Location) -> io::Result<Self> {
        let (size, version) = size_and_version(location)?;
        let checksum =
            (size <= WHOLE && matches!(location, Location::File(_))).then(|| checksum(location)).transpose()?;
        Ok(Self { size, version, checksum })
    }

    pub fn matches(&self, location: &Location) -> io::Result<bool> {
        let (size, version) = size_and_version(location)?;
        Ok(size == self.size
            && (version == self.version || (self.checksum.is_some() && self.checksum == Some(checksum(location)?))))
    }
}
