//! The files of a checkpoint folder, and its lock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::manifest::{AwaitedStats, Manifest, decode};
use crate::disk::sync_folder;
use crate::error::InUse;
use crate::faults::Faults;
use crate::publish::try_lock;
use crate::{Error, Result};

const LOCK: &str = "lock";
const CHECKPOINT: &str = "checkpoint-";
pub(super) const SPOOL: &str = "output-";
pub(super) const PARTS: &str = "parts-";

/// Whether a checkpoint would take a file of this name in its folder for its own.
pub(in crate::run) fn is_checkpoint_file(name: &str) -> bool {
    let is_numbered = |prefix: &&str| name.strip_prefix(prefix).is_some_and(|number| number.parse::<u64>().is_ok());
    name == LOCK || [CHECKPOINT, SPOOL, PARTS].iter().any(is_numbered)
}

pub(super) struct Files {
    folder: PathBuf,
    /// The system releases it when the process ends, however that happens.
    _lock: File,
    /// The numbers of the newest checkpoint in the folder, and of the newest good one.
    newest: u64,
    good: u64,
    faults: Faults,
}

fn is_written(stats: &AwaitedStats) -> bool {
    let json = fs::read(&stats.path).ok().and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
    json.is_some_and(|json| json["rows"] == stats.rows)
}

impl Files {
    pub fn lock(folder: &Path, faults: &Faults) -> Result<Self> {
        let failed = |error| Error::output(folder.display(), error);
        let lock = File::options().write(true).create(true).truncate(false).clone();
        let lock = fs::create_dir_all(folder).and_then(|()| lock.open(folder.join(LOCK))).map_err(failed)?;
        match try_lock(&lock) {
            Err(error) if InUse::is(&error) => {
                let cure = "wait for it, or use another folder";
                return Err(Error::Busy(format!(
                    "the checkpoint folder {} is in use by another run; {cure}",
                    folder.display()
                )));
            }
            locked => locked.map_err(failed)?,
        }
        Ok(Self { folder: folder.into(), _lock: lock, newest: 0, good: 0, faults: faults.clone() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn failed(&self, error: io::Error) -> Error {
        Error::output(format_args!("the checkpoint in {}", self.folder.display()), error)
    }

    /// The entries named `prefix` and a number, in order of number.
    fn numbered(&self, prefix: &str) -> io::Result<Vec<(u64, PathBuf)>> {
        let paths = fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok();
        let mut found: Vec<_> = paths.into_iter().filter_map(|path| Some((number(&path)?, path))).collect();
        found.sort();
        Ok(found)
    }

    /// Removes the entries named `prefix` and a number, but for those `kept`.
    pub fn remove_numbered(&self, prefix: &str, kept: &[u64]) -> io::Result<()> {
        let remove = |path: &Path| if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        let mut stale = self.numbered(prefix)?.into_iter().filter(|(number, _)| !kept.contains(number));
        stale.try_for_each(|(_, path)| self.faults.step(|| remove(&path)))
    }

    /// The newest manifest and snapshot that are whole and committed.
    pub fn load(&mut self, notes: &mut Vec<String>) -> Result<Option<(Manifest, Vec<u8>)>> {
        let files = self.numbered(CHECKPOINT).map_err(|error| self.failed(error))?;
        self.newest = files.last().map_or(0, |(number, _)| *number);
        let mut is_any_damaged = false;
        for (number, path) in files.iter().rev() {
            match decode(&fs::read(path).map_err(|error| Error::input(path.display(), error))?)? {
                Some((manifest, _)) if !manifest.awaited_stats.as_ref().is_none_or(is_written) => {}
                Some(saved) => {
                    self.good = *number;
                    return Ok(Some(saved));
                }
                None => {
                    is_any_damaged = true;
                    notes.push(format!(
                        "{} is damaged, so the run went on from the checkpoint before it",
                        path.display()
                    ));
                }
            }
        }
        let advice = "every checkpoint here is damaged; remove the folder to start again";
        if is_any_damaged { Err(Error::input(self.folder.display(), advice)) } else { Ok(None) }
    }

    /// Writes and syncs a checkpoint that does not count yet. `copy` tells it from others that are staged with it.
    pub fn stage(&self, copy: usize, manifest: &Manifest, snapshot: &[u8]) -> io::Result<PathBuf> {
        let faults = &self.faults;
        let head = manifest.encode()?;
        let partial = self.folder.join(format!("checkpoint.{copy}.partial"));
        let mut file = faults.step(|| File::create(&partial))?;
        let mut checksum = crc32fast::Hasher::new();
        for part in [&head, snapshot] {
            checksum.update(part);
            faults.step(|| file.write_all(part))?;
        }
        faults.step(|| file.write_all(&checksum.finalize().to_le_bytes()))?;
        faults.step(|| file.sync_all())?;
        Ok(partial)
    }

    /// Makes a staged checkpoint the newest.
    pub fn commit(&mut self, staged: &Path) -> io::Result<()> {
        let Self { folder, faults, .. } = self;
        self.newest += 1;
        faults.step(|| fs::rename(staged, folder.join(format!("{CHECKPOINT}{:08}", self.newest))))?;
        faults.step(|| sync_folder(folder))?;
        // The one before stays, in case this one is ever found damaged.
        let before = std::mem::replace(&mut self.good, self.newest);
        self.remove_numbered(CHECKPOINT, &[before, self.newest])
    }
}
