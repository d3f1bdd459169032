//! What every output is behind.

use std::io::{self, BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use parquet::basic::Compression;

use crate::priority::Priority;

pub(crate) type Bytes = Box<dyn Write + Send>;

pub(crate) fn buffered(file: impl Write + Send + 'static) -> Bytes {
    Box::new(BufWriter::with_capacity(1 << 18, file))
}

/// Where batches go: the seam that a new output format goes behind.
pub(crate) trait Sink: Send {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()>;
    /// Passes on what has been written, for a live reader.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
    fn finish(&mut self) -> io::Result<()>;
}

/// Keeps the kind of an I/O error, by which a closed pipe is known.
pub(crate) fn io_error(error: ArrowError) -> io::Error {
    if let ArrowError::IoError(_, error) = error { error } else { io::Error::other(error) }
}

/// How a format is written.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub compression: Compression,
    pub guards_formulas: bool,
    pub is_terminal: bool,
    /// Whether rows must go out as they come.
    pub is_live: bool,
    pub priority: Priority,
}

/// Hands batches to a function. It gets one without rows if there are none, for the schema.
pub(crate) struct Callback {
    pub call: Box<dyn FnMut(RecordBatch) -> io::Result<()> + Send>,
    pub empty: Option<RecordBatch>,
}

impl Sink for Callback {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.empty = None;
        (self.call)(batch.clone())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.empty.take().map_or(Ok(()), &mut self.call)
    }
}
