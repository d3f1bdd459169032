//! Rows into part files, in a staging folder that no reader looks at.
//!
//! Partitioned rows are first sorted by partition. So only one file is ever open, and a partition gets few,
//! large parts however its rows are spread over the output.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, UInt32Type};

use super::file::{buffered, folder_of, sync_tree};
use super::format::{Format, sink};
use super::partition::{Partitioning, Partitions};
use super::sink::{Sink, Style};
use super::sort::Sorter;
use crate::error::as_io;

const PART_ROWS: usize = 1 << 23;
/// More partitioned rows than this go through temporary files.
const HELD_BYTES: usize = 16 << 20;

/// A part has this extension after its own until it is published, so that no glob can match it.
pub(super) const STAGED: &str = "staged";

/// What tells the parts of one commit of a checkpoint from all others.
#[derive(Clone)]
pub(crate) struct PartNames {
    pub commit: u64,
    pub checkpoint_id: String,
}

struct Part {
    partition: String,
    file: Arc<File>,
    sink: Box<dyn Sink>,
    rows: usize,
}

/// Writes one part after another.
struct Files {
    staging: PathBuf,
    /// `None` without a checkpoint.
    names: Option<PartNames>,
    format: Format,
    style: Style,
    schema: SchemaRef,
    open: Option<Part>,
    count: usize,
}

impl Files {
    fn begin(&mut self, partition: &str) -> io::Result<Part> {
        let stem = match &self.names {
            Some(PartNames { commit, checkpoint_id }) => format!("part-{commit:08}-{:06}-{checkpoint_id}", self.count),
            None => format!("part-{:06}", self.count),
        };
        self.count += 1;
        let path = self.staging.join(partition).join(format!("{stem}.{}.{STAGED}", self.format.extension()));
        fs::create_dir_all(folder_of(&path))?;
        let file = Arc::new(File::create(path)?);
        let sink = sink(self.format, buffered(file.clone()), &self.schema, self.style)?;
        Ok(Part { partition: partition.into(), file, sink, rows: 0 })
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(Part { file, mut sink, .. }) = self.open.take() else { return Ok(()) };
        sink.finish()?;
        file.sync_all()
    }

    fn write(&mut self, partition: &str, batch: &RecordBatch) -> io::Result<()> {
        let mut written = 0;
        while written < batch.num_rows() {
            let mut part = match self.open.take_if(|part| part.partition == partition && part.rows < PART_ROWS) {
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
    partitioned: Option<(Partitions, Sorter)>,
}

impl Parts {
    pub fn new(
        staging: PathBuf,
        names: Option<PartNames>,
        (format, style): (Format, Style),
        schema: &SchemaRef,
        partitioning: Option<Arc<Partitioning>>,
    ) -> crate::Result<Self> {
        let schema = partitioning.as_ref().map_or(schema, |partitioning| partitioning.file_schema()).clone();
        let with_sorter = |partitions: Partitions| {
            let sorter = Sorter::new(partitions.numbered_schema(), 0..1, HELD_BYTES);
            (partitions, sorter)
        };
        // Nobody reads a part before it is whole.
        let style = Style { is_live: false, ..style };
        Ok(Self {
            files: Files { staging, names, format, style, schema, open: None, count: 0 },
            partitioned: partitioning.map(Partitions::new).transpose()?.map(with_sorter),
        })
    }
}

impl Sink for Parts {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match &mut self.partitioned {
            Some((partitions, sorter)) => partitions.numbered(batch).and_then(|rows| sorter.push(rows)).map_err(as_io),
            None => self.files.write("", batch),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        match &mut self.partitioned {
            Some((partitions, sorter)) => {
                for batch in sorter.take().map_err(as_io)? {
                    let mut batch = batch.map_err(as_io)?;
                    let numbers = batch.remove_column(0);
                    let mut start = 0;
                    for run in numbers.as_primitive::<UInt32Type>().values().chunk_by(u32::eq) {
                        self.files.write(partitions.folder(run[0]), &batch.slice(start, run.len()))?;
                        start += run.len();
                    }
                }
            }
            // A reader of a result without rows still needs its columns. Under a checkpoint, more will come.
            None if self.files.count == 0 && self.files.names.is_none() => {
                self.files.open = Some(self.files.begin("")?)
            }
            None => {}
        }
        self.files.close()?;
        if self.files.count > 0 { sync_tree(&self.files.staging) } else { Ok(()) }
    }
}
