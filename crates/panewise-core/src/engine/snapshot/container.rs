//! The envelope of a snapshot: a version, sections and a checksum. `docs/checkpoints.md` has the layout.

use std::io::Write;

use crate::{Error, Result, message};

const MAGIC: &[u8; 8] = b"PANEWISE";
/// The version that is written. All from 1 on are read.
const VERSION: u32 = 5;

pub(super) fn damaged(why: impl std::fmt::Display) -> Error {
    Error::Snapshot(message!("the snapshot is damaged: {why}; use an earlier one, or start again without it"))
}

pub(super) struct Writer<W> {
    sink: W,
    checksum: crc32fast::Hasher,
}

impl<W: Write> Writer<W> {
    pub fn new(sink: W) -> Result<Self> {
        let mut writer = Self { sink, checksum: crc32fast::Hasher::new() };
        writer.put(MAGIC)?;
        writer.put(&VERSION.to_le_bytes())?;
        Ok(writer)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        Ok(self.sink.write_all(bytes)?)
    }

    pub fn section(&mut self, bytes: &[u8]) -> Result<()> {
        self.put(&(bytes.len() as u64).to_le_bytes())?;
        self.put(bytes)
    }

    /// An empty section marks the end, so that no shorter file can pass for a whole one.
    pub fn finish(mut self) -> Result<()> {
        self.section(&[])?;
        self.sink.write_all(&self.checksum.finalize().to_le_bytes())?;
        Ok(self.sink.flush()?)
    }
}

/// The format's version, and the sections.
pub(super) fn read(bytes: &[u8]) -> Result<(u32, Vec<&[u8]>)> {
    let cut_short = || damaged("it is cut short");
    let (body, checksum) = bytes.split_last_chunk::<4>().ok_or_else(cut_short)?;
    let rest = body.strip_prefix(MAGIC).ok_or_else(|| damaged("it does not begin like a Panewise snapshot"))?;
    let (version, mut rest) = rest.split_first_chunk::<4>().ok_or_else(cut_short)?;
    if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
        return Err(damaged("its checksum does not match"));
    }
    let version = u32::from_le_bytes(*version);
    if !(1..=VERSION).contains(&version) {
        return Err(Error::Snapshot(message!(
            "the snapshot has format version {version}, and this Panewise reads up to version {VERSION}; upgrade it"
        )));
    }
    let mut sections = vec![];
    loop {
        let (length, after) = rest.split_first_chunk::<8>().ok_or_else(cut_short)?;
        let length = usize::try_from(u64::from_le_bytes(*length)).map_err(damaged)?;
        let (section, after) = after.split_at_checked(length).ok_or_else(cut_short)?;
        if section.is_empty() {
            return if after.is_empty() { Ok((version, sections)) } else { Err(damaged("it has bytes after its end")) };
        }
        sections.push(section);
        rest = after;
    }
}
