//! What every input format is behind.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};

use super::prune::Pruning;
use super::width::BatchSize;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Parquet,
    Arrow,
    Csv,
    Tsv,
    Jsonl,
}

impl Format {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "arrows" | "ipc" | "feather" => Self::Arrow,
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" | "json" => Self::Jsonl,
            _ => return None,
        })
    }
}

/// What a file is asked for.
#[derive(Clone)]
pub(crate) struct Request {
    /// Indices into the file's own schema, in order.
    pub columns: Vec<usize>,
    /// The type that each of them will be converted to.
    pub kinds: Vec<DataType>,
    /// Those that are best left as dictionaries.
    pub packed: Vec<usize>,
    pub batch_size: BatchSize,
    /// Leading rows that are not wanted. A reader may pass over them as [`Piece::Passed`].
    pub skip: u64,
    pub pruning: Option<Arc<Pruning>>,
}

/// A stretch of a file that can be decoded on its own, on any thread.
pub(crate) enum Piece {
    Rows(Box<dyn Iterator<Item = Result<RecordBatch>> + Send>),
    /// Rows that were left undecoded.
    Passed(u64),
}

impl Piece {
    /// What `decode` gives once a thread takes it up, in slices.
    pub fn later(decode: impl FnOnce() -> Result<Decoded> + Send + 'static, size: BatchSize) -> Self {
        let slices = move || -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
            match decode() {
                Ok(Decoded { batch, fault }) => {
                    Box::new(size.for_dictionaries(&batch).slices(batch).map(Ok).chain(fault.map(Err)))
                }
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        };
        Self::Rows(Box::new(std::iter::once_with(slices).flatten()))
    }
}

/// Rows, and the fault that ended them early if one did.
pub(crate) struct Decoded {
    pub batch: RecordBatch,
    pub fault: Option<Error>,
}

/// Finding the next piece may block on I/O; decoding it takes the processor.
pub(crate) type Pieces = Box<dyn Iterator<Item = Result<Piece>> + Send>;

/// One input, of any format: the seam that a new format goes behind.
pub(crate) trait Table: Send + Sync {
    fn schema(&self) -> SchemaRef;

    fn pieces(&self, request: &Request) -> Result<Pieces>;

    /// The number of rows, where it is known without reading them.
    fn rows(&self) -> Option<u64> {
        None
    }
}
