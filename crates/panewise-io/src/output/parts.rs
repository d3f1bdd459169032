//! Rows into part files, in a folder that no reader looks at.
//!
//! Partitioned rows are first sorted by partition. So only one file is ever open, and a partition gets few,
//! large parts however its rows are spread over the output.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, UInt32Type};
use panewise_core::internal::Sorter;
use rayon::ThreadPool;
use walkdir::WalkDir;

use super::delta::{table_columns, write_shape};
use super::format::{Format, sink};
use super::partition::{Partition, Partitioning, Partitions};
use super::sink::{Sink, Style, buffered};
use super::spans::Spans;
use crate::disk::{WriteBehind, sync_folder};
use crate::error::as_io;
use crate::place::folder_of;
use crate::publish::{Commit, STAGED};

const PART_ROWS: usize = 1 << 23;
/// S3 copies no object of over 5 GiB, and the rest is room for what an encoder holds back.
const PART_BYTES: u64 = 3 << 30;
/// More partitioned rows than this go through temporary files.
const HELD_BYTES: usize = 16 << 20;

/// What the parts are for, which their names tell.
pub(crate) enum Naming {
    Run,
    /// A table keeps the parts that it replaces, so their names have this id of the run.
    Unique(String),
    Checkpoint(Commit),
    Refresh(Spans),
}

struct Part {
    partition: Partition,
    file: WriteBehind,
    sink: Box<dyn Sink>,
    rows: usize,
}

impl Part {
    fn has_room(&self) -> bool {
        self.rows < PART_ROWS && self.file.metadata().is_ok_and(|file| file.len() < PART_BYTES)
    }
}

/// Writes one part after another.
struct Files {
    staging: PathBuf,
    naming: Naming,
    format: Format,
    style: Style,
    schema: SchemaRef,
    open: Option<Part>,
    count: usize,
}

impl Files {
    fn begin(&mut self, partition: &Partition) -> io::Result<Part> {
        let stem = match &self.naming {
            Naming::Run => format!("part-{:06}", self.count),
            Naming::Unique(id) => format!("part-{:06}-{id}", self.count),
            Naming::Checkpoint(commit) => commit.stem_of_part(self.count),
            Naming::Refresh(spans) => spans.stem_of_part(partition.span, self.count),
        };
        self.count += 1;
        let path = self.staging.join(&partition.folder).join(format!("{stem}.{}.{STAGED}", self.format.extension()));
        fs::create_dir_all(folder_of(&path))?;
        let file = WriteBehind::new(Arc::new(File::create(path)?));
        let sink = sink(self.format, buffered(file.clone()), &self.schema, self.style)?;
        Ok(Part { partition: partition.clone(), file, sink, rows: 0 })
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(Part { file, mut sink, .. }) = self.open.take() else { return Ok(()) };
        sink.finish()?;
        file.sync()
    }

    fn write(&mut self, partition: &Partition, batch: &RecordBatch) -> io::Result<()> {
        let mut written = 0;
        while written < batch.num_rows() {
            let mut part = match self.open.take_if(|part| part.partition == *partition && part.has_room()) {
                Some(part) => part,
                None => self.close().and_then(|()| self.begin(partition))?,
            };
            let rows = (PART_ROWS - part.rows).min(batch.num_rows() - written);
            part.sink.write(&batch.slice(written, rows))?;
            part.rows += rows;
            written += rows;
            self.open = Some(part);
        }
        Ok(())
    }
}

pub(crate) struct Parts {
    files: Files,
    partitioned: Option<(Partitions, Sorter<u32>)>,
    has_folders: bool,
}

impl Parts {
    /// A refresh needs a `partitioning`, if only one without expressions.
    pub fn new(
        staging: PathBuf,
        naming: Naming,
        (format, style): (Format, Style),
        schema: &SchemaRef,
        partitioning: Option<Arc<Partitioning>>,
        pool: &Arc<ThreadPool>,
    ) -> crate::Result<Self> {
        if format == Format::Delta {
            let columns = table_columns(schema, partitioning.as_deref())?;
            write_shape(&staging, &columns).map_err(|error| crate::Error::output(staging.display(), error))?;
        }
        let schema = partitioning.as_ref().map_or(schema, |partitioning| partitioning.file_schema()).clone();
        let numbers = |rows: &RecordBatch| Ok(rows.column(0).as_primitive::<UInt32Type>().values().to_vec());
        let with_sorter = |partitions| (partitions, Sorter::new(numbers, HELD_BYTES, Some(pool.clone())));
        // Nobody reads a part before it is whole.
        let style = Style { is_live: false, ..style };
        let spans = if let Naming::Refresh(spans) = &naming { Some(spans.clone()) } else { None };
        Ok(Self {
            files: Files { staging, naming, format, style, schema, open: None, count: 0 },
            has_folders: partitioning.as_ref().is_some_and(|partitioning| partitioning.has_folders()),
            partitioned: partitioning.map(|own| Partitions::new(own, spans)).transpose()?.map(with_sorter),
        })
    }
}

impl Sink for Parts {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match &mut self.partitioned {
            Some((partitions, sorter)) => sorter.push(&partitions.numbered(batch).map_err(as_io)?).map_err(as_io),
            None => self.files.write(&Partition::default(), batch),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if let Some((partitions, sorter)) = &mut self.partitioned {
            for batch in sorter.take().map_err(as_io)? {
                let mut batch = batch.map_err(as_io)?;
                let numbers = batch.remove_column(0);
                let mut start = 0;
                for run in numbers.as_primitive::<UInt32Type>().values().chunk_by(u32::eq) {
                    self.files.write(partitions.get(run[0]), &batch.slice(start, run.len()))?;
                    start += run.len();
                }
            }
        }
        let is_checkpointed = matches!(self.files.naming, Naming::Checkpoint(_));
        // A reader of a result without rows still needs its columns. Under a checkpoint, more will come.
        if self.files.count == 0 && !self.has_folders && !is_checkpointed {
            self.files.open = Some(self.files.begin(&Partition::default())?);
        }
        self.files.close()?;
        // A checkpoint counts on finding its parts here after a power cut.
        if self.files.count > 0 && is_checkpointed {
            for folder in WalkDir::new(&self.files.staging).into_iter().filter_entry(|entry| entry.file_type().is_dir())
            {
                sync_folder(folder?.path())?;
            }
        }
        Ok(())
    }
}
