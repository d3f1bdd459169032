//! Batches in a temporary file. The file has no name, so the system removes it however the process ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow_array::RecordBatch;
use arrow_schema::ArrowError;

use crate::batcher::{Batcher, Room};
use crate::size::compacted_batch;
use crate::{Error, Result};

/// Dozens of these files are written or merged at once, and each has one batch in memory.
const BATCH: Room = Room { rows: 4096, bytes: 256 << 10 };
/// Each column of a batch costs time however short it is, so a batch of many may be up to this large.
const LARGEST_BATCH: usize = 1 << 20;
const COLUMN_BYTES: usize = 2 << 10;

/// A few large writes cost the system far less than one for each column.
const WRITE_BYTES: usize = 256 << 10;

fn failed(error: impl Into<ArrowError>) -> Error {
    let folder = std::env::temp_dir();
    let cause = match error.into() {
        ArrowError::IoError(_, error) => error.to_string(),
        other => other.to_string(),
    };
    io::Error::other(format!("a temporary file in {} failed: {cause}; make room, or set TMPDIR", folder.display()))
        .into()
}

/// A temporary file that can be read more than once, because each batch is an IPC stream of its own.
struct BatchFile {
    file: Mutex<File>,
    /// The bytes of each batch.
    places: Vec<Range<u64>>,
}

impl BatchFile {
    fn new() -> Result<Self> {
        Ok(Self { file: Mutex::new(tempfile::tempfile().map_err(failed)?), places: vec![] })
    }

    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        let start = file.seek(SeekFrom::End(0)).map_err(failed)?;
        let file = BufWriter::with_capacity(WRITE_BYTES, file);
        let mut stream = StreamWriter::try_new(file, batch.schema_ref()).map_err(failed)?;
        stream.write(&compacted_batch(batch)?).map_err(failed)?;
        let end = stream.into_inner().map_err(failed)?.stream_position().map_err(failed)?;
        self.places.push(start..end);
        Ok(())
    }

    fn size_of(&self, index: usize) -> usize {
        (self.places[index].end - self.places[index].start) as usize
    }

    /// The batch that was appended after `index` others.
    fn read(&self, index: usize) -> Result<RecordBatch> {
        let mut bytes = self.bytes(index).map_err(failed)?;
        let batch = StreamDecoder::new().decode(&mut bytes).map_err(failed)?;
        batch.ok_or_else(|| failed(io::Error::from(io::ErrorKind::UnexpectedEof)))
    }

    fn bytes(&self, index: usize) -> io::Result<Buffer> {
        let mut bytes = Vec::with_capacity(self.size_of(index));
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.places[index].start))?;
        file.by_ref().take(self.size_of(index) as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// A temporary file that is being written. It is made when the first rows come.
#[derive(Default)]
pub(crate) struct Scratch {
    open: Option<Open>,
}

struct Open {
    file: BatchFile,
    waiting: Batcher,
}

impl Open {
    fn new(first: &RecordBatch) -> Result<Self> {
        let bytes = (first.num_columns() * COLUMN_BYTES).clamp(BATCH.bytes, LARGEST_BATCH);
        Ok(Self { file: BatchFile::new()?, waiting: Batcher::new(first.schema(), Room { bytes, ..BATCH }) })
    }

    fn write_whole_batches(&mut self) -> Result<()> {
        for batch in self.waiting.take() {
            self.file.append(&batch)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Arc<BatchFile>> {
        self.waiting.end_batch()?;
        self.write_whole_batches()?;
        Ok(Arc::new(self.file))
    }
}

impl Scratch {
    /// Adds rows. All must have one schema.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let open = match &mut self.open {
            _ if batch.num_rows() == 0 => return Ok(()),
            Some(open) => open,
            None => self.open.insert(Open::new(batch)?),
        };
        open.waiting.push(batch)?;
        open.write_whole_batches()
    }

    /// Ends the writing.
    pub fn finish(self) -> Result<Saved> {
        Ok(Saved { file: self.open.map(Open::finish).transpose()? })
    }
}

/// A temporary file that is whole.
pub struct Saved {
    file: Option<Arc<BatchFile>>,
}

impl Saved {
    /// Writes `batches`, so that they hold no memory until they are read.
    pub fn of<E: From<Error>>(batches: impl Iterator<Item = Result<RecordBatch, E>>) -> Result<Self, E> {
        let mut file = Scratch::default();
        for batch in batches {
            file.push(&batch?)?;
        }
        Ok(file.finish()?)
    }

    /// Reads it from the start. No batch is empty.
    pub fn read(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + Sync + use<> {
        let batches = |file: Arc<BatchFile>| (0..file.places.len()).map(move |index| file.read(index));
        self.file.clone().into_iter().flat_map(batches)
    }
}
