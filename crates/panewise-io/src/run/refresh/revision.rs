//! A folder in which a refresh replaces some spans.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ledger::Ledger;
use crate::input::Location;
use crate::output::Spans;
use crate::publish::{Folder, LEDGER, parts_in};
use crate::run::checkpoint::Fingerprint;
use crate::run::settings::Stream;
use crate::{Error, Result};

pub(in crate::run) type Revisions = BTreeMap<Stream, Revision>;

/// A file that the run reads, as it was before any of it was.
pub(super) struct Watched {
    pub name: String,
    pub location: Location,
    pub fingerprint: Fingerprint,
}

impl Watched {
    /// Rows of a later state could lie outside the times that the ledger has, where no refresh would look for them.
    fn check(&self) -> Result<()> {
        let Location::File(_) = self.location else { return Ok(()) };
        let now = Fingerprint::from_outside(&self.location).map_err(|error| Error::reading(&self.name, &error))?;
        if !self.fingerprint.is_untouched(&now) {
            return Err(Error::Busy(format!("{} was replaced or changed during the run; run again", self.name)));
        }
        Ok(())
    }
}

pub(in crate::run) struct Revision {
    folder: Folder,
    written: PathBuf,
    spans: Spans,
    /// Its parts are those that stay, until the new ones are staged.
    ledger: Ledger,
    removed: Vec<String>,
    watched: Arc<[Watched]>,
    spans_replaced: u64,
}

impl Revision {
    /// `ledger` has the folder's parts that stay. Its other `files` go.
    pub(super) fn new(
        mut folder: Folder,
        spans: Spans,
        ledger: Ledger,
        mut files: Vec<String>,
        watched: Arc<[Watched]>,
    ) -> Result<Self> {
        let kept: BTreeSet<_> = ledger.parts.iter().collect();
        files.retain(|name| !kept.contains(name));
        Ok(Self { written: folder.scratch()?, folder, spans, ledger, removed: files, watched, spans_replaced: 0 })
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The local folder to write the parts to.
    pub fn written(&self) -> &Path {
        &self.written
    }

    pub fn spans(&self) -> &Spans {
        &self.spans
    }

    /// How many of the folder's files go, and how many stay.
    pub fn parts_replaced_and_kept(&self) -> (usize, usize) {
        (self.removed.len(), self.ledger.parts.len())
    }

    pub fn spans_replaced(&self) -> u64 {
        self.spans_replaced
    }

    pub fn stage(&mut self) -> Result<()> {
        self.watched.iter().try_for_each(Watched::check)?;
        let mut parts = parts_in(&self.written).map_err(|error| self.folder.failed(error))?;
        if !self.ledger.parts.is_empty() {
            // A part without rows is only for a folder that has no other to show the columns.
            parts.retain(|(name, _)| Spans::of_part(name).is_some());
        }
        let names = parts.iter().map(|(name, _)| name);
        let spans: BTreeSet<_> = names.clone().chain(&self.removed).filter_map(|name| Spans::of_part(name)).collect();
        self.spans_replaced = spans.len() as u64;
        self.ledger.parts.extend(names.cloned());
        parts.push((LEDGER.into(), self.write_ledger().map_err(|error| self.folder.failed(error))?));
        let plan = self.folder.plan_of(parts, std::mem::take(&mut self.removed));
        self.folder.stage(plan)
    }

    fn write_ledger(&self) -> std::io::Result<PathBuf> {
        let path = self.written.join(LEDGER);
        let mut file = File::create(&path)?;
        file.write_all(&self.ledger.encode()?)?;
        file.sync_all()?;
        Ok(path)
    }

    pub fn commit(mut self) -> Result<()> {
        self.folder.commit()
    }
}
