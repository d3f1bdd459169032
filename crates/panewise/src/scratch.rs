//! Batches in a temporary file. The file has no name, so the system removes it however the process ends.

use std::fs::File;
use std::io::{self, BufWriter, Seek};

use arrow::compute::BatchCoalescer;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_array::RecordBatch;
use arrow_schema::ArrowError;

use crate::value::bytes_of;
use crate::{Error, Result};

/// Dozens of these files are written or merged at once, and each has one batch in memory.
const BATCH_ROWS: usize = 4096;
const BATCH_BYTES: usize = 512 << 10;

fn failed(error: impl Into<ArrowError>) -> Error {
    let folder = std::env::temp_dir();
    let cause = match error.into() {
        ArrowError::IoError(_, error) => error.to_string(),
        other => other.to_string(),
    };
    io::Error::other(format!("a temporary file in {} failed: {cause}; make room, or set TMPDIR", folder.display()))
        .into()
}

/// A temporary file that is being written. It is made when the first rows come.
#[derive(Default)]
pub struct Scratch {
    open: Option<Open>,
}

struct Open {
    file: StreamWriter<BufWriter<File>>,
    waiting: BatchCoalescer,
    waiting_bytes: usize,
}

impl Open {
    fn new(first: &RecordBatch) -> Result<Self, ArrowError> {
        let file = BufWriter::with_capacity(64 << 10, tempfile::tempfile()?);
        let file = StreamWriter::try_new(file, first.schema_ref())?;
        Ok(Self { file, waiting: BatchCoalescer::new(first.schema(), BATCH_ROWS), waiting_bytes: 0 })
    }

    fn push(&mut self, batch: RecordBatch) -> Result<(), ArrowError> {
        self.waiting_bytes += batch.columns().iter().map(bytes_of).sum::<usize>();
        self.waiting.push_batch(batch)?;
        if self.waiting_bytes > BATCH_BYTES && !self.waiting.has_completed_batch() {
            self.waiting.finish_buffered_batch()?;
        }
        self.write_completed()
    }

    fn write_completed(&mut self) -> Result<(), ArrowError> {
        while let Some(batch) = self.waiting.next_completed_batch() {
            self.waiting_bytes = 0;
            self.file.write(&batch)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<File, ArrowError> {
        self.waiting.finish_buffered_batch()?;
        self.write_completed()?;
        Ok(self.file.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?)
    }
}

impl Scratch {
    /// Adds rows. All must have one schema.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let open = match &mut self.open {
            _ if batch.num_rows() == 0 => return Ok(()),
            Some(open) => open,
            None => self.open.insert(Open::new(&batch).map_err(failed)?),
        };
        open.push(batch).map_err(failed)
    }

    /// Ends the writing.
    pub fn finish(self) -> Result<Saved> {
        Ok(Saved { file: self.open.map(Open::finish).transpose().map_err(failed)? })
    }
}

/// A temporary file that is whole.
pub struct Saved {
    file: Option<File>,
}

/// The rows of a temporary file, in order. No batch is empty.
pub type SavedBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + Sync>;

impl Saved {
    /// Reads it from the start. Readers share a position, so only the latest may be used.
    pub fn read(&self) -> Result<SavedBatches> {
        let Some(mut file) = self.file.as_ref().map(File::try_clone).transpose().map_err(failed)? else {
            return Ok(Box::new(std::iter::empty()));
        };
        file.rewind().map_err(failed)?;
        let batches = StreamReader::try_new_buffered(file, None).map_err(failed)?;
        Ok(Box::new(batches.map(|batch| batch.map_err(failed))))
    }
}
