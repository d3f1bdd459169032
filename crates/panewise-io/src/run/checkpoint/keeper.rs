//! A run's dealings with its checkpoints: whether it may begin, and committing what it has done.
//!
//! Parts are written in the folder, then committed by a checkpoint, and only then published. So a crash leaves
//! them either unseen, to be written again, or committed, for the next run to publish.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use panewise::{Engine, Stats};
use panewise_core::internal::message;

use super::files::{Files, PARTS, SPOOL};
use super::folders::OutputFolders;
use super::known::{self, Missing, Tracked, Whereabouts};
use super::manifest::{AwaitedStats, Ending, Manifest, Tally, Times};
use super::spool::Spool;
use crate::disk::sync_folder;
use crate::error::refuse;
use crate::faults::Faults;
use crate::input::{DeltaTable, Listing, SavedOffsets};
use crate::output::Sent;
use crate::place::Place;
use crate::publish::{Commit, Destination, is_folder, random_id};
use crate::remote::is_topic;
use crate::run::settings::{Settings, Stream};
use crate::{Error, Result};

/// What a run has done so far.
pub(in crate::run) struct Save {
    /// For each input, the rows read; `None` if all are.
    pub read: Vec<Option<u64>>,
    /// For each input, the times of the rows that this attempt has read.
    pub times: Vec<Option<Times>>,
    pub offsets: SavedOffsets,
    /// The missing files whose rewriting has been accepted.
    pub accepted: Vec<String>,
    pub snapshot: Vec<u8>,
    /// `None` if more is to come.
    pub ending: Option<Ending>,
}

/// A checkpoint that is written, and does not count yet.
pub(in crate::run) struct Staged {
    first: PathBuf,
    /// The same once more, if what follows it cannot be taken back. Falling back on the one before then changes
    /// nothing.
    second: Option<PathBuf>,
    has_parts: bool,
    is_over: bool,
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
    /// They are taken once the run has something to do.
    folders: OutputFolders,
    skips_rewritten: bool,
    spool: Option<Spool>,
    faults: Faults,
}

fn name_of(path: &Path) -> String {
    Place::of(path).to_string()
}

fn exists(name: &str) -> bool {
    Place::of(name).may_exist()
}

fn is_same(name: &str, other: &str) -> bool {
    Place::of(name).is(&Place::of(other))
}

impl Checkpoints {
    /// Locks the folder, and publishes the parts that its last run committed and did not get to.
    pub fn open(folder: &Path, settings: &Settings, notes: &mut Vec<String>) -> Result<Self> {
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
            manifest.id = random_id();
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
            output_files: settings
                .outputs()
                .filter(|path| !is_folder(path) && !is_topic(path))
                .map(|path| name_of(path))
                .collect(),
            folders: OutputFolders::default(),
            skips_rewritten: settings.skip_rewritten,
            spool: None,
            faults: settings.faults.clone(),
        };
        let written = checkpoints.parts_of(checkpoints.manifest.commits);
        if written.exists() {
            OutputFolders::take(settings)?.recover(&checkpoints.manifest, &written)?;
        }
        // Any others were not committed.
        checkpoints.files.remove_numbered(PARTS, &[]).map_err(|error| checkpoints.files.failed(error))?;
        Ok(checkpoints)
    }

    /// The columns that earlier runs read, and those of their probes unless both are in the first list.
    pub fn known_fields(&self) -> Result<(Vec<Field>, Option<Vec<Field>>)> {
        let fields = |columns: &[(String, String)]| -> Result<Vec<_>> {
            columns.iter().map(|(name, kind)| Ok(Field::new(name, kind.parse()?, true))).collect()
        };
        let of_probes = (!self.manifest.has_woven_columns()).then(|| fields(&self.manifest.probe_columns));
        Ok((fields(&self.manifest.columns)?, of_probes.transpose()?))
    }

    /// For each Delta table's id, the version that has been read.
    pub fn table_versions(&self) -> &BTreeMap<String, u64> {
        &self.manifest.tables
    }

    pub fn offsets(&self) -> &SavedOffsets {
        &self.manifest.offsets
    }

    /// It is in the name of every part, and in the mark of every message.
    pub fn id(&self) -> &str {
        &self.manifest.id
    }

    /// How far the output topic of this name had got.
    pub fn sent(&self, topic: &str) -> Option<&Sent> {
        self.manifest.sent.get(topic)
    }

    /// Has the next checkpoint say how far an output topic has got.
    pub fn note_sent(&mut self, topic: &str, sent: Sent) {
        self.manifest.sent.insert(topic.into(), sent);
    }

    /// Whether no output of the last run has yet to be written again, so that the next may have another job.
    pub fn is_between_runs(&self) -> bool {
        self.manifest.ending.is_some()
    }

    /// Refuses parts like those that have been begun for `stream`, if its folder would not take them.
    pub fn expect_parts(&self, stream: Stream) -> Result<()> {
        self.folders.get(stream).map_or(Ok(()), |folder| folder.expect(&self.next_parts(stream).0))
    }

    /// Whether no earlier run has left anything in the state.
    pub fn is_first_run(&self) -> bool {
        self.manifest.run <= u64::from(self.manifest.ending.is_none())
    }

    /// Takes the files that need not be opened out of `listing`, and gives those that have been read and are not in it.
    pub fn recognise(&mut self, listing: &mut Listing, settings: &Settings) -> Result<Vec<Missing>> {
        if listing.is_stream() {
            return Ok(vec![]);
        }
        let reads_names = settings.source.source_column.is_some();
        let tracked = known::track(&listing.entries, &mut self.manifest, reads_names, settings.job.time().is_some())?;
        known::mark_deleted(&mut self.manifest, listing);
        let missing = known::missing(&self.manifest, &tracked, listing);
        self.tables = listing.tables.iter().map(|table| (table.id.clone(), table.version)).collect();

        let is_unread = |each: &Tracked| each.bookmark.read.is_some();
        // Other text files tell how to read a new one's dates and numbers.
        let needs_text =
            listing.entries.iter().zip(&tracked).any(|(entry, each)| is_unread(each) && entry.may_be_text());
        // A first run that comes to its memory limit reads everything again. Only files tell whose a woven column is.
        let opens_all = self.is_first_run() || self.manifest.has_woven_columns();
        let found = tracked.len();
        for (entry, each) in std::mem::take(&mut listing.entries).into_iter().zip(tracked) {
            if is_unread(&each) || opens_all || (needs_text && entry.may_be_text()) {
                listing.entries.push(entry);
                self.inputs.push(each);
            } else if each.sources.is_some() {
                self.repeats.push(each);
            }
        }
        listing.is_partial = self.inputs.len() < found;
        Ok(missing)
    }

    /// For each input, the rows that have been read; `None` if all have.
    pub fn places(&self) -> Vec<Option<u64>> {
        self.inputs.iter().map(|each| each.bookmark.read).collect()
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
        let outputs = settings.output.iter().chain(&settings.late_output).chain(settings.stage_outputs.values());
        let outputs: Vec<_> = outputs.map(|path| name_of(path)).collect();
        let manifest = &mut self.manifest;
        let has_new = is_live || self.inputs.iter().any(|each| each.bookmark.read.is_some());
        let is_finished = |name: &str| manifest.finished_outputs.iter().any(|earlier| is_same(earlier, name));
        let replaced = self.output_files.iter().find(|name| exists(name) && is_finished(name));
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
                let are_same = manifest.outputs.len() == outputs.len()
                    && manifest.outputs.iter().zip(&outputs).all(|(earlier, name)| is_same(earlier, name));
                if is_live || (!are_same && is_bound) {
                    refuse!(
                        "the checkpoint is of an unfinished run that writes {}; give the same inputs and outputs to finish it",
                        Some(manifest.outputs.join(" and "))
                            .filter(|names| !names.is_empty())
                            .unwrap_or("to standard output".into())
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
        manifest.columns = described(engine.input_schema());
        manifest.probe_columns = engine.probe_schema().map(described).unwrap_or_default();
        if manifest.version == 1 {
            missing.extend(self.assume_times(engine));
        }
        self.folders = OutputFolders::take(settings)?;
        self.folders.check(&self.manifest, settings.replacing())?;
        if !is_live || !self.output_files.is_empty() || self.manifest.spooled_bytes > 0 {
            let path = self.files.path(&format!("{SPOOL}{}", self.manifest.run));
            let spool = self.faults.step(|| Spool::open(&path, self.manifest.spooled_bytes));
            self.spool = Some(spool.map_err(|error| Error::input(path.display(), error))?);
        }
        Ok(Beginning::Begun)
    }

    pub fn ended() -> Error {
        let advice = message!("use another folder, and --no-flush if more will follow");
        Error::Options(message!("the checkpoint's last run closed all windows, so it takes no more input; {advice}"))
    }

    /// Version 1 did not note the times of files, so each may cover any up to the clock. It gives those that have gone.
    fn assume_times(&mut self, engine: &Engine) -> Vec<Missing> {
        let Some(greatest) = engine.stream_clock() else { return vec![] };
        let times = Times { least: i64::MIN, greatest };
        let mut gone = vec![];
        for (key, bookmark) in &mut self.manifest.inputs {
            bookmark.times = Some(times);
            if !key.starts_with(DeltaTable::SCHEME) && !exists(key) {
                gone.push(Missing { key: key.clone(), times, whereabouts: Whereabouts::Gone });
            }
        }
        gone
    }

    /// Whether the first parts that it publishes take the place of other data.
    pub fn replaces_data(&self) -> bool {
        self.folders.replaces_data()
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

    fn parts_of(&self, commit: u64) -> PathBuf {
        self.files.path(&format!("{PARTS}{commit}"))
    }

    /// Where the parts of the next commit are written, and what they are called.
    pub fn next_parts(&self, stream: Stream) -> (PathBuf, Commit) {
        let number = self.manifest.commits + 1;
        (self.parts_of(number).join(stream.name()), Commit { number, checkpoint_id: self.manifest.id.clone() })
    }

    /// Writes a checkpoint. `with_parts` says that the parts that have been written are whole, and go with it.
    ///
    /// `awaited` is the path and the rows of a live run's stats, which are committed together with it.
    pub fn stage(
        &mut self,
        save: Save,
        tally: &Tally,
        with_parts: bool,
        awaited: Option<(&Path, u64)>,
    ) -> Result<Staged> {
        self.note(&save, tally);
        let has_parts = with_parts && self.claim_parts(save.ending.is_some())?;
        let is_over = self.is_over(&save);
        let Self { files, manifest, faults, .. } = self;
        if let Some(spool) = self.spool.as_ref().filter(|spool| spool.length() > manifest.spooled_bytes) {
            faults.step(|| spool.sync()).map_err(|error| files.failed(error))?;
            manifest.spooled_bytes = spool.length();
        }
        let stage = |copy, manifest: &Manifest| {
            files.stage(copy, manifest, &save.snapshot).map_err(|error| files.failed(error))
        };
        manifest.awaited_stats = awaited.map(|(path, rows)| AwaitedStats { path: name_of(path), rows });
        let first = stage(1, manifest)?;
        manifest.awaited_stats = None;
        let second = (has_parts || manifest.ending.is_some()).then(|| stage(2, manifest)).transpose()?;
        Ok(Staged { first, second, has_parts, is_over })
    }

    /// Makes a staged checkpoint count, and publishes its parts. `stats` are those that it awaits.
    pub fn commit(&mut self, staged: Staged, stats: Option<Box<dyn Destination>>) -> Result<()> {
        self.files.commit(&staged.first).map_err(|error| self.files.failed(error))?;
        if let Some(stats) = stats {
            self.faults.step(|| Ok(())).map_err(|error| self.files.failed(error))?;
            stats.commit()?;
        }
        if let Some(second) = &staged.second {
            self.files.commit(second).map_err(|error| self.files.failed(error))?;
        }
        // All is published by the time that these are removed, and the next run removes what stays.
        if staged.has_parts {
            let written = self.parts_of(self.manifest.commits);
            self.folders.publish(&self.manifest, &written)?;
            drop(self.files.remove_numbered(PARTS, &[]));
        }
        if staged.is_over {
            self.spool = None;
            drop(self.files.remove_numbered(SPOOL, &[]));
        }
        Ok(())
    }

    /// Whether no later attempt will go on with this run. A live one only pauses, until it is flushed.
    fn is_over(&self, save: &Save) -> bool {
        save.ending.is_some_and(|ending| ending == Ending::Flushed || !self.manifest.is_live)
    }

    fn note(&mut self, save: &Save, tally: &Tally) {
        let is_over = self.is_over(save);
        let manifest = &mut self.manifest;
        let progress = self.inputs.iter().zip(&save.read).zip(&save.times);
        for ((each, &read), times) in progress.filter(|((_, read), _)| **read != Some(0)) {
            let bookmark = manifest.inputs.entry(each.key.clone()).or_insert_with(|| each.bookmark.clone());
            bookmark.read = read;
            bookmark.times = times.map(|times| times.with(bookmark.times)).or(bookmark.times);
        }
        manifest.offsets.extend(save.offsets.clone());
        manifest.tally = Some(tally.clone());
        // A live run can be left at any checkpoint.
        manifest.ending = save.ending.or(manifest.is_live.then_some(Ending::LeftOpen));
        if is_over {
            manifest.finished_outputs.append(&mut self.output_files);
            for Tracked { key, mut bookmark, sources } in self.repeats.drain(..) {
                let times = sources.iter().flatten().filter_map(|source| manifest.inputs.get(source)?.times);
                bookmark.times = times.reduce(|all, own| own.with(Some(all)));
                manifest.inputs.insert(key, bookmark);
            }
            manifest.tables.append(&mut self.tables);
            for key in &save.accepted {
                let Some(bookmark) = manifest.inputs.get_mut(key) else { continue };
                // A table's file may have been split among several, which can be rewritten one at a time.
                if !key.starts_with(DeltaTable::SCHEME) {
                    bookmark.times = None;
                }
                bookmark.is_deleted &= self.skips_rewritten;
            }
        }
    }

    /// Makes the parts that have been written those of the next commit. False if there are none, and no folder to make.
    fn claim_parts(&mut self, is_last: bool) -> Result<bool> {
        let written = self.parts_of(self.manifest.commits + 1);
        if self.folders.are_none() || !(is_last || written.exists()) {
            return Ok(false);
        }
        let make = || std::fs::create_dir_all(&written).and_then(|()| sync_folder(&written));
        self.faults.step(make).map_err(|error| self.files.failed(error))?;
        self.folders.claim(&mut self.manifest, &written)?;
        Ok(true)
    }
}

/// The name and type of each column.
fn described(schema: SchemaRef) -> Vec<(String, String)> {
    schema.fields().iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect()
}
