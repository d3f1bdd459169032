//! A run's dealings with its checkpoints: whether it may begin, and committing what it has done.
//!
//! Parts are staged in the folder, then committed by a checkpoint, and only then published. So a crash leaves
//! them either unseen, to be written again, or committed, for the next run to publish.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use panewise::{Engine, Stats};

use super::files::Files;
use super::known::{self, Missing, Tracked, Whereabouts};
use super::manifest::{AwaitedStats, Ending, Manifest, Tally, Times};
use super::spool::Spool;
use crate::error::refuse;
use crate::input::{DeltaTable, Listing};
use crate::output::{Folder, PartNames, is_folder, resolved, sync_folder};
use crate::remote::Address;
use crate::run::settings::{Faults, Folders, Settings, Stream};
use crate::{Error, Result};

const SPOOL: &str = "output-";
const PARTS: &str = "parts-";

/// What a run has done so far.
pub(in crate::run) struct Save {
    /// For each input, the rows read; `None` if all are.
    pub read: Vec<Option<u64>>,
    /// For each input, the times of the rows that this attempt has read.
    pub times: Vec<Option<Times>>,
    /// The missing files whose rewriting has been accepted.
    pub accepted: Vec<String>,
    pub snapshot: Vec<u8>,
    /// `None` if more is to come.
    pub ending: Option<Ending>,
}

#[derive(PartialEq)]
pub(in crate::run) enum Beginning {
    Begun,
    NothingNew,
    /// A live input has ended before, which is only right if it has no more rows now.
    Ended,
}

pub(in crate::run) struct Checkpoints {
    files: Files,
    manifest: Manifest,
    /// The engine's, until the run takes it.
    snapshot: Option<Vec<u8>>,
    /// One for each input of the run.
    inputs: Vec<Tracked>,
    /// The files that only repeat their rows.
    repeats: Vec<Tracked>,
    /// The version of each Delta table that the run reads.
    tables: BTreeMap<String, u64>,
    /// The outputs that are files.
    output_files: Vec<String>,
    folders: Folders,
    /// The options that lay out each folder.
    layouts: [String; Stream::COUNT],
    overwrites: bool,
    spool: Option<Spool>,
    faults: Faults,
}

fn name_of(path: &Path) -> String {
    resolved(path).display().to_string()
}

/// An object is taken to exist, so that no request is needed.
fn exists(name: &str) -> bool {
    !Address::of(name).is_local() || Path::new(name).exists()
}

impl Checkpoints {
    /// Locks the folder, and publishes the parts that its last run committed and did not get to.
    pub fn open(folder: &Path, settings: &Settings, folders: &Folders, notes: &mut Vec<String>) -> Result<Self> {
        let mut files = Files::lock(folder, &settings.faults)?;
        let (manifest, snapshot) = files.load(notes)?.unzip();
        let mut manifest = manifest.unwrap_or_default();
        if snapshot.is_some() && manifest.reader_options != settings.source.identity() {
            refuse!(
                "the checkpoint was made with the reader options {:?}; give the same, or use another folder",
                manifest.reader_options
            );
        }
        if manifest.id.is_empty() {
            manifest.id = format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()));
        }
        // Files that other partitions have had for long may never have been read.
        if manifest.partitions != settings.source.partitions {
            manifest.tables.clear();
            manifest.partitions.clone_from(&settings.source.partitions);
        }
        let checkpoints = Self {
            files,
            manifest,
            snapshot,
            inputs: vec![],
            repeats: vec![],
            tables: BTreeMap::new(),
            output_files: settings.outputs().filter(|path| !is_folder(path)).map(|path| name_of(path)).collect(),
            folders: folders.clone(),
            layouts: settings.layouts()?,
            overwrites: settings.overwrite,
            spool: None,
            faults: settings.faults.clone(),
        };
        checkpoints.publish().map(|()| checkpoints)
    }

    /// The columns that earlier runs read.
    pub fn known_fields(&self) -> Result<Vec<Field>> {
        self.manifest.columns.iter().map(|(name, kind)| Ok(Field::new(name, kind.parse()?, true))).collect()
    }

    /// For each Delta table's id, the version that has been read.
    pub fn table_versions(&self) -> &BTreeMap<String, u64> {
        &self.manifest.tables
    }

    /// Whether no earlier run has left anything in the state.
    pub fn is_first_run(&self) -> bool {
        self.manifest.run <= u64::from(self.manifest.ending.is_none())
    }

    /// Takes the files that need not be opened out of `listing`, and gives those that have been read and are not in it.
    pub fn recognise(&mut self, listing: &mut Listing, settings: &Settings) -> Result<Vec<Missing>> {
        if listing.is_one_pipe() {
            return Ok(vec![]);
        }
        let reads_names = settings.source.source_column.is_some();
        let tracked = known::track(&listing.entries, &mut self.manifest, reads_names, settings.states("time"))?;
        let missing = known::missing(&self.manifest, &tracked, listing);
        self.tables = listing.tables.iter().map(|table| (table.id.clone(), table.version)).collect();

        let is_unread = |each: &Tracked| each.place.read.is_some();
        // Other text files tell how to read a new one's dates and numbers.
        let needs_text =
            listing.entries.iter().zip(&tracked).any(|(entry, each)| is_unread(each) && entry.may_be_text());
        let found = tracked.len();
        for (entry, each) in std::mem::take(&mut listing.entries).into_iter().zip(tracked) {
            // A first run that comes to its memory limit reads everything again.
            if is_unread(&each) || self.is_first_run() || (needs_text && entry.may_be_text()) {
                listing.entries.push(entry);
                self.inputs.push(each);
            } else if each.is_repeat {
                self.repeats.push(each);
            }
        }
        listing.is_partial = self.inputs.len() < found;
        Ok(missing)
    }

    /// For each input, the rows that have been read; `None` if all have.
    pub fn places(&self) -> Vec<Option<u64>> {
        self.inputs.iter().map(|each| each.place.read).collect()
    }

    pub fn take_snapshot(&mut self) -> Option<Vec<u8>> {
        self.snapshot.take()
    }

    /// Starts or resumes the run. It may find more files to be `missing`.
    pub fn begin(
        &mut self,
        settings: &Settings,
        engine: &Engine,
        is_live: bool,
        missing: &mut Vec<Missing>,
    ) -> Result<Beginning> {
        let outputs: Vec<_> = settings.output.iter().chain(&settings.late_output).map(|path| name_of(path)).collect();
        let manifest = &mut self.manifest;
        let has_new = is_live || self.inputs.iter().any(|each| each.place.read.is_some());
        let replaced = self.output_files.iter().find(|name| manifest.finished_outputs.contains(name) && exists(name));
        match (manifest.ending, replaced) {
            (Some(Ending::Flushed), _) if is_live => return Ok(Beginning::Ended),
            (Some(ending), _) if !has_new && (ending == Ending::Flushed || !settings.flush || replaced.is_some()) => {
                return Ok(Beginning::NothingNew);
            }
            (Some(Ending::Flushed), _) => return Err(Self::ended()),
            (_, Some(path)) => refuse!(
                "{path} is the output of a finished run, and this run writes only new windows; give it a file of its own, or a folder"
            ),
            (None, _) if manifest.run > 0 => {
                let is_bound = manifest.outputs.first().is_some_and(|name| exists(name))
                    || manifest.outputs.len() != outputs.len();
                if is_live || (manifest.outputs != outputs && is_bound) {
                    refuse!(
                        "the checkpoint is of an unfinished run that writes {}; give the same inputs and outputs to finish it",
                        manifest.outputs.join(" and ")
                    );
                }
            }
            // The counts of a live input go on, because they tell its producer where to resume.
            _ if is_live && manifest.is_live => {}
            _ => {
                manifest.run += 1;
                manifest.ending = None;
                manifest.spooled_bytes = 0;
                manifest.baseline = engine.stats();
                manifest.tally = Some(Tally::default());
            }
        }
        manifest.is_live = is_live;
        manifest.outputs = outputs;
        manifest.reader_options = settings.source.identity();
        let columns = engine.input_schema();
        manifest.columns =
            columns.fields().iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
        if manifest.version == 1 {
            missing.extend(self.assume_times(engine));
        }
        self.check_folders()?;
        if !is_live || !self.output_files.is_empty() || self.manifest.spooled_bytes > 0 {
            let path = self.files.path(&format!("{SPOOL}{}", self.manifest.run));
            let spool = self.faults.step(|| Spool::open(&path, self.manifest.spooled_bytes));
            self.spool = Some(spool.map_err(|error| Error::input(path.display(), error))?);
        }
        Ok(Beginning::Begun)
    }

    pub fn ended() -> Error {
        let advice = "use another folder, and --no-flush if more will follow";
        Error::Options(format!("the checkpoint's last run closed all windows, so it takes no more input; {advice}"))
    }

    /// Version 1 did not note the times of files, so each may cover any up to the clock. It gives those that have gone.
    fn assume_times(&mut self, engine: &Engine) -> Vec<Missing> {
        let Some(greatest) = engine.stream_clock() else { return vec![] };
        let times = Times { least: i64::MIN, greatest };
        let mut gone = vec![];
        for (key, place) in &mut self.manifest.inputs {
            place.times = Some(times);
            if !key.starts_with(DeltaTable::SCHEME) && !exists(key) {
                gone.push(Missing { key: key.clone(), times, whereabouts: Whereabouts::Gone });
            }
        }
        gone
    }

    fn check_folders(&self) -> Result<()> {
        for (folder, layout) in self.folders.iter().zip(&self.layouts) {
            let Some(folder) = folder else { continue };
            match self.manifest.folders.get(folder.name()) {
                None => folder.check(Some(&self.manifest.id), self.overwrites)?,
                Some(earlier) if earlier == layout => {}
                Some(earlier) => {
                    refuse!("{} has parts written with {earlier}; give the same, or another folder", folder.name())
                }
            }
        }
        Ok(())
    }

    pub fn baseline(&self) -> Stats {
        self.manifest.baseline.clone()
    }

    /// `None` if version 1 began the run.
    pub fn tally(&self) -> Option<Tally> {
        self.manifest.tally.clone()
    }

    /// Whether earlier attempts have left output that must be written again.
    pub fn has_spooled(&self) -> bool {
        self.spool.as_ref().is_some_and(|spool| spool.length() > 0)
    }

    /// Hands over that output.
    pub fn replay(&self, mut write: impl FnMut(Stream, RecordBatch) -> Result<()>) -> Result<()> {
        self.spool.iter().flat_map(Spool::records).try_for_each(|record| {
            let (stream, batch) = record.map_err(|error| Error::input(self.files.path("").display(), error))?;
            write(stream, batch)
        })
    }

    /// Keeps output that is not published at the next checkpoint.
    pub fn append(&mut self, stream: Stream, batch: &RecordBatch) -> Result<()> {
        let Some(spool) = &mut self.spool else { return Ok(()) };
        self.faults.step(|| spool.append(stream, batch)).map_err(|error| self.files.failed(error))
    }

    fn staging(&self, commit: u64) -> PathBuf {
        self.files.path(&format!("{PARTS}{commit}"))
    }

    /// Where the parts of the next commit are written, and what they are called.
    pub fn next_parts(&self, stream: Stream) -> (PathBuf, PartNames) {
        let commit = self.manifest.commits + 1;
        (self.staging(commit).join(stream.name()), PartNames { commit, checkpoint_id: self.manifest.id.clone() })
    }

    /// Saves a checkpoint. `with_parts` says that the staged parts are whole, and go with it.
    pub fn commit(&mut self, save: Save, tally: &Tally, with_parts: bool, stats: Option<LiveStats<'_>>) -> Result<()> {
        self.note(&save, tally);
        let has_parts =
            with_parts && self.claim_folders(save.ending.is_some()).map_err(|error| self.files.failed(error))?;
        if let Some(spool) = self.spool.as_ref().filter(|spool| spool.length() > self.manifest.spooled_bytes) {
            self.faults.step(|| spool.sync()).map_err(|error| self.files.failed(error))?;
            self.manifest.spooled_bytes = spool.length();
        }
        self.manifest.awaited_stats =
            stats.as_ref().map(|stats| AwaitedStats { path: name_of(stats.path), rows: stats.rows });
        self.write(&save.snapshot)?;
        if let Some(LiveStats { path, write, .. }) = stats {
            self.faults.step(write).map_err(|error| Error::output(path.display(), error))?;
            self.manifest.awaited_stats = None;
        }
        // What follows cannot be taken back, so falling back on the checkpoint before must give the same.
        if has_parts || self.manifest.ending.is_some() {
            self.write(&save.snapshot)?;
        }
        if has_parts {
            self.publish()?;
        }
        if self.is_over(&save) {
            self.spool = None;
            self.files.remove_numbered(SPOOL, &[]).map_err(|error| self.files.failed(error))?;
        }
        Ok(())
    }

    /// Whether no later attempt will go on with this run. A live one only pauses, until it is flushed.
    fn is_over(&self, save: &Save) -> bool {
        save.ending.is_some_and(|ending| ending == Ending::Flushed || !self.manifest.is_live)
    }

    fn write(&mut self, snapshot: &[u8]) -> Result<()> {
        self.files.write(&self.manifest, snapshot).map_err(|error| self.files.failed(error))
    }

    fn note(&mut self, save: &Save, tally: &Tally) {
        let is_over = self.is_over(save);
        let manifest = &mut self.manifest;
        let progress = self.inputs.iter().zip(&save.read).zip(&save.times);
        for ((each, &read), times) in progress.filter(|((_, read), _)| **read != Some(0)) {
            let place = manifest.inputs.entry(each.key.clone()).or_insert_with(|| each.place.clone());
            place.read = read;
            place.times = times.map(|times| times.with(place.times)).or(place.times);
        }
        manifest.tally = Some(tally.clone());
        // A live run can be left at any checkpoint.
        manifest.ending = save.ending.or(manifest.is_live.then_some(Ending::LeftOpen));
        if is_over {
            manifest.finished_outputs.append(&mut self.output_files);
            manifest.inputs.extend(self.repeats.drain(..).map(|each| (each.key, each.place)));
            manifest.tables.append(&mut self.tables);
            // A table's file may have been split among several, which can be rewritten one at a time.
            for key in save.accepted.iter().filter(|key| !key.starts_with(DeltaTable::SCHEME)) {
                manifest.inputs.entry(key.clone()).and_modify(|place| place.times = None);
            }
        }
    }

    /// Makes the staged parts those of the next checkpoint. False if there are none, and no folder to make.
    fn claim_folders(&mut self, is_last: bool) -> io::Result<bool> {
        let staging = self.staging(self.manifest.commits + 1);
        if self.folders.iter().all(Option::is_none) || !(is_last || staging.exists()) {
            return Ok(false);
        }
        self.faults.step(|| std::fs::create_dir_all(&staging))?;
        sync_folder(&staging)?;
        self.manifest.commits += 1;
        self.manifest.overwritten.clear();
        for (folder, layout) in self.folders.iter().zip(&self.layouts) {
            let Some(name) = folder.as_ref().map(Folder::name) else { continue };
            if self.manifest.folders.insert(name.into(), layout.clone()).is_none() && self.overwrites {
                self.manifest.overwritten.push(name.into());
            }
        }
        Ok(true)
    }

    /// Publishes what is left of the last commit's parts, and removes any that were not committed.
    fn publish(&self) -> Result<()> {
        let staging = self.staging(self.manifest.commits);
        // The windows go last, so that their being there means that everything is.
        for stream in Stream::ALL.into_iter().rev().filter(|_| staging.exists()) {
            let parts = staging.join(stream.name());
            match &self.folders[stream as usize] {
                Some(folder) => {
                    if self.manifest.overwritten.iter().any(|name| name == folder.name()) {
                        folder.clear(Some(&self.manifest.id))?;
                    }
                    folder.publish(&parts, &|| self.faults.step(|| Ok(())))?;
                }
                None if parts.exists() => {
                    refuse!("the checkpoint has parts that wait for their folder; give the same outputs")
                }
                None => {}
            }
        }
        self.files.remove_numbered(PARTS, &[]).map_err(|error| self.files.failed(error))
    }
}

/// The stats of a live run, which are committed together with a checkpoint.
pub(in crate::run) struct LiveStats<'a> {
    pub path: &'a Path,
    pub rows: u64,
    pub write: &'a dyn Fn() -> io::Result<()>,
}
