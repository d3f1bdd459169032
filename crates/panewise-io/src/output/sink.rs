//! What every output is behind.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use parquet::basic::Compression;
use serde::{Deserialize, Serialize};

use crate::input::TopicTable;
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
    /// Passes it on for good, before a checkpoint counts it as output. A topic says how far it has got.
    fn settle(&mut self) -> io::Result<Option<Sent>> {
        self.flush().map(|()| None)
    }
    fn finish(&mut self) -> io::Result<()>;
}

/// What a checkpoint remembers of a topic that is an output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub cluster: Option<String>,
    /// For each partition, an offset from which on it had no message of the run's.
    pub ends: BTreeMap<i32, i64>,
    /// How many rows with each mark were sent before a crash, and have yet to come again.
    pub ahead: BTreeMap<String, u64>,
}

/// How rows are sent to a topic.
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(crate) struct TopicPlan<'a> {
    pub url: &'a str,
    pub is_avro: bool,
    /// The columns that make a message's key, and those that tell a row from others.
    pub keys: Vec<usize>,
    pub identity: Vec<usize>,
    /// `None` without a checkpoint.
    pub checkpoint_id: Option<&'a str>,
    pub earlier: Option<&'a Sent>,
    /// The topics that the run reads.
    pub inputs: Vec<&'a TopicTable>,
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
