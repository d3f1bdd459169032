//! A Delta table: a folder whose log says which parts count.
//!
//! The commit of the log is what happens whole or not at all. Before it, the folder's own record of the change is
//! stored and the parts get their names, where no reader of the table looks. The next run that finds such a record
//! asks the log whether it has that change, and then finishes or undoes it. Replaced parts stay, for readers of
//! earlier versions, until the table is vacuumed.

mod statistics;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use panewise_delta::{Commit, DataFile, Failure, Log, Shape, Table};
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use super::store::{Change, Contents, LEDGER, Store};
use crate::error::InUse;
use crate::faults::Faults;
use crate::layout::TableFormat;
use crate::output::read_shape;
use crate::remote::delta::{TableSite, asking};

/// Only a run that has taken the table commits under this name, so its last version tells the last change.
const APPLICATION: &str = "panewise";

fn version_of(change: &Change) -> i64 {
    (XxHash3_128::oneshot(change.id.as_bytes()) >> 65) as i64
}

/// One version of the table.
struct Version {
    /// `None` before its first commit.
    table: Option<Table>,
    /// The path in the log of each file, by its name. One that has had rows deleted has another name.
    files: HashMap<String, String>,
    site: TableSite,
}

impl Version {
    fn latest(root: &str) -> io::Result<Self> {
        let read = || {
            let site = TableSite::of(root)?;
            let table = site.log.table()?;
            let files = table.as_ref().map(|table| table.files(&|| {})).transpose()?.unwrap_or_default();
            let files = files.into_iter().map(|file: DataFile| (file.key(), file.path)).collect();
            Ok(Self { table, files, site })
        };
        asking(read).map_err(io::Error::other)
    }

    fn ask<T: Send>(&self, work: impl FnOnce(&Log, Option<&Table>) -> Result<T, Failure> + Send) -> io::Result<T> {
        asking(|| work(&self.site.log, self.table.as_ref())).map_err(io::Error::other)
    }

    fn has(&self, change: &Change) -> io::Result<bool> {
        let last = self.ask(|_, table| table.map_or(Ok(None), |table| table.last_commit_of(APPLICATION)))?;
        Ok(last == Some(version_of(change)))
    }
}

/// What the next commit is made from.
#[derive(Default)]
struct Pending {
    shape: Option<Shape>,
    /// The local file of each staged one.
    files: HashMap<String, PathBuf>,
    /// The version whose files were last told. If another writer commits after it, this run cannot.
    seen: Option<Version>,
}

pub(super) struct TableStore {
    folder: Box<dyn Store>,
    faults: Faults,
    pending: Mutex<Pending>,
}

impl TableStore {
    pub fn on(folder: Box<dyn Store>, faults: Faults) -> Self {
        Self { folder, faults, pending: Mutex::default() }
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn latest(&self) -> io::Result<Version> {
        Version::latest(&self.folder.root())
    }
}

impl Store for TableStore {
    fn root(&self) -> String {
        self.folder.root()
    }

    fn is_remote(&self) -> bool {
        self.folder.is_remote()
    }

    fn is_table(&self) -> bool {
        true
    }

    fn contents(&self) -> io::Result<Contents> {
        let version = self.latest()?;
        let mut contents = Contents { files: version.files.keys().cloned().collect(), table: None };
        if version.table.is_none() {
            let Contents { files, table } = self.folder.contents()?;
            contents.table = table.filter(|format| *format != TableFormat::Delta);
            if let Some(file) = files.first().filter(|_| contents.table.is_none()) {
                return Err(io::Error::other(format!("it is no Delta table, and has {file}; choose an empty folder")));
            }
        }
        self.pending().seen = Some(version);
        Ok(contents)
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.folder.read(name)
    }

    fn scratch(&mut self) -> io::Result<PathBuf> {
        self.folder.scratch()
    }

    fn expect(&self, written: &Path) -> io::Result<()> {
        let Some((schema, partition_columns)) = read_shape(written)? else { return Ok(()) };
        let shape = Shape { schema, partition_columns };
        let mut pending = self.pending();
        let version = pending.seen.take().map_or_else(|| self.latest(), Ok)?;
        version.ask(|log, table| log.check(table, &shape))?;
        (pending.seen, pending.shape) = (Some(version), Some(shape));
        Ok(())
    }

    fn stage(&self, staged: &str, file: &Path) -> io::Result<()> {
        self.pending().files.insert(staged.into(), file.into());
        self.folder.stage(staged, file)
    }

    fn commit(&self, change: &Change) -> io::Result<()> {
        let Pending { shape, files, seen } = std::mem::take(&mut *self.pending());
        let version = seen.map_or_else(|| self.latest(), Ok)?;
        // A checkpoint publishes its parts again after a crash.
        let is_new =
            |index: &usize| change.parts[*index] != LEDGER && !version.files.contains_key(&change.parts[*index]);
        let new: Vec<_> = (0..change.parts.len()).filter(is_new).collect();
        self.folder.commit(change)?;
        let is_needed = version.table.is_none() || !new.is_empty() || !change.removed.is_empty();
        let Some(shape) = shape.as_ref().filter(|_| is_needed) else {
            return if new.is_empty() && change.removed.is_empty() {
                Ok(())
            } else {
                Err(io::Error::other("its parts lack their columns"))
            };
        };
        let place = |&index: &usize| {
            let (name, staged) = (&change.parts[index], change.staged(index));
            self.faults.step(|| self.folder.place(&staged, name))?;
            statistics::of_part(name, files.get(&staged).ok_or(io::ErrorKind::NotFound)?, &shape.schema)
        };
        let added = new.par_iter().map(place).collect::<io::Result<_>>()?;
        self.folder.sync(change)?;
        let removed: HashSet<_> = change.removed.iter().filter_map(|name| version.files.get(name).cloned()).collect();
        let commit = Commit { shape, added, removed, id: (APPLICATION, version_of(change)) };
        let is_first = self.faults.step(|| version.ask(|log, table| log.commit(table, &commit)))?;
        // A request whose answer was lost is made again, and then meets its own commit.
        if is_first || self.latest()?.has(change)? { Ok(()) } else { Err(InUse::error()) }
    }

    fn committed(&mut self) -> io::Result<Option<Change>> {
        let change = match self.folder.committed()? {
            Some(change) if change.is_of_table() => change,
            other => return Ok(other),
        };
        let version = self.latest()?;
        if version.has(&change)? {
            return Ok(Some(change));
        }
        let is_orphan = |name: &&String| *name != LEDGER && !version.files.contains_key(*name);
        self.folder.remove(&change.parts.iter().filter(is_orphan).cloned().collect::<Vec<_>>())?;
        self.folder.finish(&change)?;
        Ok(None)
    }

    fn place(&self, staged: &str, name: &str) -> io::Result<()> {
        if name == LEDGER { self.folder.place(staged, name) } else { Ok(()) }
    }

    fn remove(&self, _: &[String]) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self, change: &Change) -> io::Result<()> {
        self.folder.sync(change)
    }

    fn finish(&mut self, change: &Change) -> io::Result<()> {
        self.folder.finish(change)
    }

    fn sweep(&self) -> io::Result<()> {
        self.folder.sweep()
    }

    fn release(&mut self) -> io::Result<()> {
        self.folder.release()
    }
}
