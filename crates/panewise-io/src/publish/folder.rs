//! The protocol for a folder of parts, on any [`Store`].

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use super::Destination;
use super::bucket::BucketFolder;
use super::disk::{Disk, name_within};
use super::lease::Timing;
use super::policy::Policy;
use super::store::{Change, Contents, Store, WORK};
use crate::error::{InUse, refuse};
use crate::faults::Faults;
use crate::output::{Format, SHAPE};
use crate::place::Place;
use crate::remote::{self, Address};
use crate::{Error, Result};

/// A part has this extension after its own while it is local, so that no glob can match it.
pub(crate) const STAGED: &str = "staged";

/// What S3 removes in one request.
const REMOVED_AT_ONCE: usize = 1000;

pub(crate) fn is_folder(path: &Path) -> bool {
    let text = path.to_string_lossy();
    match Address::of(&text) {
        Address::S3 { key: "", .. } => true,
        Address::Kafka => false,
        _ => text.ends_with(std::path::is_separator),
    }
}

/// A folder that this run has taken, until it is dropped.
pub(crate) struct Folder {
    /// Its full path or URL, with a last slash.
    name: String,
    store: Box<dyn Store>,
    faults: Faults,
    staged: Option<Change>,
}

/// A change that the folder's policy allows, with the local file of each part.
pub(crate) struct Plan {
    change: Change,
    files: Vec<PathBuf>,
    /// Whether any old file goes, or has the name of a part.
    replaces: bool,
}

impl Folder {
    pub fn name_of(place: &Place) -> String {
        format!("{}/", place.to_string().trim_end_matches('/'))
    }

    pub fn take(path: &Path, format: Format, faults: &Faults) -> Result<Self> {
        let place = Place::of(path);
        let name = Self::name_of(&place);
        let store: io::Result<Box<dyn Store>> = match &place {
            Place::Object { bucket, key } => {
                let site = format!("s3://{bucket}");
                remote::bucket(&site)
                    .and_then(|bucket| Ok(Box::new(BucketFolder::take(bucket, &site, key, Timing::REAL)?) as _))
            }
            Place::Local(full) => Disk::take(full).map(|disk| Box::new(disk) as _),
            Place::Elsewhere(_) => Err(io::ErrorKind::Unsupported.into()),
        };
        let store = store.map_err(|error| Error::output(&name, error))?;
        let store = match format {
            #[cfg(feature = "delta")]
            Format::Delta => Box::new(super::table::TableStore::on(store, faults.clone())),
            _ => store,
        };
        Self::on(store, name, faults.clone())
    }

    /// Finishes what an earlier run committed, and removes what it only staged.
    pub(super) fn on(store: Box<dyn Store>, name: String, faults: Faults) -> Result<Self> {
        let mut folder = Self { name, store, faults, staged: None };
        let unfinished = folder.faults.step(|| folder.store.committed()).map_err(|error| folder.failed(error))?;
        match unfinished {
            Some(change) if change.is_of_table() != folder.store.is_table() => {
                let way = if change.is_of_table() { "with" } else { "without" };
                refuse!("{} has an unfinished commit of a run {way} `--format delta`; run that again", folder.name)
            }
            Some(change) => folder.apply(&change)?,
            None => folder.sweep(),
        }
        Ok(folder)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn failed(&self, error: io::Error) -> Error {
        Error::output(&self.name, error)
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.faults.step(|| self.store.read(name)).map_err(|error| self.failed(error))
    }

    /// An empty local folder to write parts to. It goes when this is dropped.
    pub fn scratch(&mut self) -> Result<PathBuf> {
        self.store.scratch().map_err(|error| self.failed(error))
    }

    /// Its files that are not a checkpoint's own. They are refused unless `policy` lets some be replaced.
    pub fn others(&self, policy: &Policy) -> Result<Vec<String>> {
        policy.others(&self.name, self.files()?)
    }

    /// Those that a reader would come to.
    pub fn files(&self) -> Result<Vec<String>> {
        let Contents { files, table } =
            self.faults.step(|| self.store.contents()).map_err(|error| self.failed(error))?;
        if let Some(format) = table {
            refuse!(
                "{} holds the files of a table ({format}), which only its log may change; choose another folder, or for \
                 a Delta table give `--format delta`",
                self.name
            );
        }
        Ok(files)
    }

    /// What publishing the parts in the local folder `written` would do. Without a policy they are only added.
    pub fn plan(&self, written: &Path, policy: Option<&Policy>) -> Result<Plan> {
        let parts = parts_in(written).map_err(|error| self.failed(error))?;
        let names: Vec<_> = parts.iter().map(|(name, _)| name.clone()).collect();
        let removed = match policy {
            Some(policy) => policy.replaced(&self.name, self.others(policy)?, &names)?,
            None => vec![],
        };
        self.expect(written)?;
        Ok(self.plan_of(parts, removed))
    }

    /// Fails if it cannot take the kind of parts that the local folder `written` is for. A table must be asked this.
    pub fn expect(&self, written: &Path) -> Result<()> {
        self.store.expect(written).map_err(|error| self.failed(error))
    }

    /// Each of the `parts` is a name and a local file.
    pub fn plan_of(&self, parts: Vec<(String, PathBuf)>, mut removed: Vec<String>) -> Plan {
        let (parts, files): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let replaces = !removed.is_empty();
        let names: HashSet<_> = parts.iter().collect();
        removed.retain(|name| !names.contains(name));
        Plan { change: Change::new(parts, removed, self.store.is_table()), files, replaces }
    }

    pub fn stage(&mut self, Plan { change, files, replaces }: Plan) -> Result<()> {
        if replaces {
            // A store that lets nothing be removed must say so while the old output is still whole.
            let absent = [format!("{WORK}/{}", change.id)];
            self.faults.step(|| self.store.remove(&absent)).map_err(|error| self.failed(error))?;
        }
        let stage = |index: usize| self.store.stage(&change.staged(index), &files[index]);
        self.for_each_part(&change, stage).map_err(|error| self.failed(error))?;
        self.staged = Some(change);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        let Some(change) = self.staged.take() else { return Ok(()) };
        self.faults.step(|| self.store.commit(&change)).map_err(|error| self.failed(error))?;
        self.apply(&change)
    }

    /// Carries out a committed change. That can be begun again after a crash at any point.
    fn apply(&mut self, change: &Change) -> Result<()> {
        self.try_to_apply(change).map_err(|error| {
            if InUse::is(&error) {
                return self.failed(error);
            }
            let state = "It may have old parts and new ones, until the next run that writes to it";
            self.failed(io::Error::new(error.kind(), format!("{error}. {state}")))
        })?;
        self.sweep();
        Ok(())
    }

    fn try_to_apply(&mut self, change: &Change) -> io::Result<()> {
        self.for_each_part(change, |index| self.store.place(&change.staged(index), &change.parts[index]))?;
        for names in change.removed.chunks(REMOVED_AT_ONCE) {
            self.faults.step(|| self.store.remove(names))?;
        }
        self.faults.step(|| self.store.finish(change))
    }

    fn sweep(&self) {
        // What stays is hidden, and goes at the next attempt.
        drop(self.faults.step(|| self.store.sweep()));
    }

    fn for_each_part(&self, change: &Change, work: impl Fn(usize) -> io::Result<()> + Sync) -> io::Result<()> {
        let step = |index| self.faults.step(|| work(index));
        match self.store.is_remote() {
            true => (0..change.parts.len()).into_par_iter().try_for_each(step),
            false => (0..change.parts.len()).try_for_each(step),
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // If this fails, the next run finds the folder as a crash would have left it.
        drop(self.faults.step(|| self.store.release()));
    }
}

/// The name that each part in a local folder is to have, and its file.
pub(crate) fn parts_in(written: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut parts = vec![];
    if !written.exists() {
        return Ok(parts);
    }
    for entry in WalkDir::new(written).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() && entry.file_name() != SHAPE {
            let name = name_within(written, entry.path())?;
            let name = name.strip_suffix(&format!(".{STAGED}")).unwrap_or(&name).to_owned();
            parts.push((name, entry.into_path()));
        }
    }
    Ok(parts)
}

/// A folder that gets all of a run's parts in one commit.
pub(crate) struct WholeFolder {
    folder: Folder,
    policy: Policy,
    written: PathBuf,
}

impl WholeFolder {
    pub fn new(mut folder: Folder, policy: Policy) -> Result<Self> {
        folder.others(&policy)?;
        let written = folder.scratch()?;
        Ok(Self { folder, policy, written })
    }

    /// The local folder to write the parts to.
    pub fn written(&self) -> &Path {
        &self.written
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }
}

impl Destination for WholeFolder {
    fn stage(&mut self) -> Result<()> {
        let plan = self.folder.plan(&self.written, Some(&self.policy))?;
        self.folder.stage(plan)
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.folder.commit()
    }
}
