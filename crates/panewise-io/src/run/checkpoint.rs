//! The checkpoint folder: where a run has got to, saved so that it survives a crash at any moment.
//! `docs/checkpoints.md` has the layout.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Field;
use panewise::{Engine, Stats};

use super::Run;
use super::manifest::{Ending, Manifest, Place, decode, places};
use super::spool::{Spool, Stream};
use crate::error::refuse;
use crate::input::Dataset;
use crate::output::{resolved, sync_folder};
use crate::{Error, Result};

/// Lets a test fail any step that touches the disk.
#[derive(Clone, Default)]
pub(super) struct Faults(pub Option<Arc<dyn Fn() -> io::Result<()> + Send + Sync>>);

impl Faults {
    fn step<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.0.as_ref().map_or(Ok(()), |fault| fault()).and_then(|()| work())
    }
}

pub(super) struct Checkpoints {
    folder: PathBuf,
    /// The system releases it when the process ends, however that happens.
    _lock: File,
    /// The numbers of the newest file in the folder, and of the newest good one.
    newest: u64,
    good: u64,
    manifest: Manifest,
    /// The engine's, until the run takes it.
    snapshot: Option<Vec<u8>>,
    /// Where the run saves its bad lines.
    bad_output: Option<String>,
    /// Each input's name in the manifest, and its place when the run began.
    inputs: Vec<(String, Place)>,
    spool: Option<Spool>,
    faults: Faults,
}

fn numbered(folder: &Path, prefix: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok();
    let mut found: Vec<_> = paths.into_iter().filter_map(|path| Some((number(&path)?, path))).collect();
    found.sort();
    Ok(found)
}

impl Checkpoints {
    pub fn open(folder: &Path, run: &Run, warnings: &mut Vec<String>) -> Result<Self> {
        if run.output.is_none() || run.on_windows.is_some() || run.on_late.is_some() {
            refuse!(
                "--checkpoint needs an --output file: rows that have gone down a pipe cannot be taken back after a crash"
            );
        }
        let failed = |error| Error::output(folder.display(), error);
        let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock"))).map_err(failed)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => refuse!(
                "the checkpoint folder {} is in use by another run; wait for it, or use another folder",
                folder.display()
            ),
            locked => locked.map_err(|error| failed(error.into()))?,
        }
        let (files, mut saved) = (numbered(folder, "checkpoint-").map_err(failed)?, None);
        for (number, path) in files.iter().rev() {
            saved = decode(&fs::read(path).map_err(|error| Error::input(path.display(), error))?)?
                .map(|saved| (*number, saved));
            if saved.is_some() {
                break;
            }
            warnings.push(format!("{} is damaged, so the run went on from the checkpoint before it", path.display()));
        }
        if saved.is_none() && !files.is_empty() {
            return Err(Error::input(
                folder.display(),
                "every checkpoint here is damaged; remove the folder to start again",
            ));
        }
        let (good, manifest, snapshot) = saved
            .map_or((0, Manifest::default(), None), |(number, (manifest, snapshot))| {
                (number, manifest, Some(snapshot))
            });
        if snapshot.is_some() && manifest.reader_options != run.source.identity() {
            refuse!(
                "the checkpoint was made with the reader options {:?}; give the same, or use another folder",
                manifest.reader_options
            );
        }
        Ok(Self {
            folder: folder.into(),
            _lock: lock,
            newest: files.last().map_or(0, |(number, _)| *number),
            good,
            manifest,
            snapshot,
            bad_output: run.bad_output.as_ref().map(|path| resolved(path).display().to_string()),
            inputs: vec![],
            spool: None,
            faults: run.faults.clone(),
        })
    }

    /// The columns that earlier runs read.
    pub fn known_fields(&self) -> Result<Vec<Field>> {
        self.manifest.columns.iter().map(|(name, kind)| Ok(Field::new(name, kind.parse()?, true))).collect()
    }

    /// For each input, the rows that have been read; `None` if all have.
    pub fn find_places(&mut self, dataset: &Dataset) -> Result<Vec<Option<u64>>> {
        self.inputs = places(dataset, &self.manifest)?;
        Ok(self.inputs.iter().map(|(_, place)| place.read).collect())
    }

    pub fn take_snapshot(&mut self) -> Option<Vec<u8>> {
        self.snapshot.take()
    }

    /// Starts or resumes the run. False if it has nothing to do.
    pub fn begin(&mut self, run: &Run, engine: &Engine) -> Result<bool> {
        let manifest = &mut self.manifest;
        let outputs: Vec<_> =
            run.output.iter().chain(&run.late_output).map(|path| resolved(path).display().to_string()).collect();
        let has_new = self.inputs.iter().any(|(_, place)| place.read.is_some());
        let replaced = outputs
            .iter()
            .chain(&self.bad_output)
            .find(|path| manifest.finished_outputs.contains(path) && Path::new(path).exists());
        match (manifest.ending, replaced) {
            (Some(ending), _) if !has_new && (ending == Ending::Flushed || !run.flush || replaced.is_some()) => {
                return Ok(false);
            }
            (Some(Ending::Flushed), _) => {
                refuse!(
                    "the checkpoint's last run closed all windows, so it takes no more input; use another folder, and --no-flush if more will follow"
                )
            }
            (_, Some(path)) => refuse!(
                "{path} is the output of a finished run, and this run writes only new windows; give it a file of its own"
            ),
            (None, _) if self.good > 0 => {
                let is_bound = Path::new(manifest.outputs.first().map_or("", String::as_str)).exists()
                    || manifest.outputs.len() != outputs.len();
                if manifest.outputs != outputs && is_bound {
                    refuse!(
                        "the checkpoint is of an unfinished run that writes {}; give the same outputs to finish it",
                        manifest.outputs.join(" and ")
                    );
                }
            }
            _ => {
                (manifest.run, manifest.ending, manifest.spooled_bytes, manifest.baseline) =
                    (manifest.run + 1, None, 0, engine.stats())
            }
        }
        (manifest.outputs, manifest.reader_options) = (outputs, run.source.identity());
        manifest.columns = engine
            .input_schema()
            .fields()
            .iter()
            .map(|field| (field.name().clone(), field.data_type().to_string()))
            .collect();
        let path = self.folder.join(format!("output-{}", manifest.run));
        self.spool = Some(
            self.faults
                .step(|| Spool::open(&path, manifest.spooled_bytes))
                .map_err(|error| Error::input(path.display(), error))?,
        );
        Ok(true)
    }

    pub fn baseline(&self) -> Stats {
        self.manifest.baseline.clone()
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::output(format_args!("the checkpoint in {}", self.folder.display()), error)
    }

    /// Hands over the output that earlier attempts had made by the checkpoint.
    pub fn replay(&mut self, mut write: impl FnMut(Stream, RecordBatch) -> Result<()>) -> Result<()> {
        self.spool.iter().flat_map(Spool::records).try_for_each(|record| {
            let (stream, batch) = record.map_err(|error| Error::input(self.folder.display(), error))?;
            write(stream, batch)
        })
    }

    pub fn append(&mut self, stream: Stream, batch: &RecordBatch) -> Result<()> {
        self.spool
            .iter_mut()
            .try_for_each(|spool| self.faults.step(|| spool.append(stream, batch)))
            .map_err(|error| self.failed(error))
    }

    pub fn save(&mut self, read: &[Option<u64>], snapshot: &[u8]) -> Result<()> {
        for ((name, place), &read) in self.inputs.iter().zip(read).filter(|(_, read)| **read != Some(0)) {
            self.manifest.inputs.insert(name.clone(), Place { read, ..place.clone() });
        }
        self.write(snapshot).map_err(|error| self.failed(error))
    }

    fn write(&mut self, snapshot: &[u8]) -> io::Result<()> {
        let Self { folder, faults, manifest, .. } = self;
        if let Some(spool) = self.spool.as_ref().filter(|spool| spool.length > manifest.spooled_bytes) {
            faults.step(|| spool.sync())?;
            manifest.spooled_bytes = spool.length;
        }
        let (head, partial) = (manifest.encode()?, folder.join("checkpoint.partial"));
        let (mut file, mut checksum) = (faults.step(|| File::create(&partial))?, crc32fast::Hasher::new());
        for part in [&head, snapshot] {
            checksum.update(part);
            faults.step(|| file.write_all(part))?;
        }
        faults.step(|| file.write_all(&checksum.finalize().to_le_bytes()))?;
        faults.step(|| file.sync_all())?;
        self.newest += 1;
        faults.step(|| fs::rename(&partial, folder.join(format!("checkpoint-{:08}", self.newest))))?;
        faults.step(|| sync_folder(folder))?;
        // The one before stays, in case this one is ever found damaged.
        let kept = [std::mem::replace(&mut self.good, self.newest), self.newest];
        let stale = numbered(folder, "checkpoint-")?.into_iter().filter(|(number, _)| !kept.contains(number));
        stale.into_iter().try_for_each(|(_, path)| faults.step(|| fs::remove_file(path)))
    }

    pub fn before_publishing(&self) -> Result<()> {
        self.faults.step(|| Ok(())).map_err(|error| self.failed(error))
    }

    /// Records that the outputs are published.
    pub fn finish(mut self, ending: Ending, snapshot: &[u8]) -> Result<()> {
        self.spool = None;
        self.manifest.ending = Some(ending);
        self.manifest.finished_outputs.extend(self.manifest.outputs.iter().cloned().chain(self.bad_output.take()));
        self.save(&vec![None; self.inputs.len()], snapshot)?;
        // A second copy, so that falling back never needs the saved output, which goes now.
        self.write(snapshot).map_err(|error| self.failed(error))?;
        let spools = numbered(&self.folder, "output-").map_err(|error| self.failed(error))?;
        spools
            .into_iter()
            .try_for_each(|(_, path)| self.faults.step(|| fs::remove_file(path)))
            .map_err(|error| self.failed(error))
    }
}
