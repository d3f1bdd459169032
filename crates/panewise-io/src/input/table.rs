//! What every input format is behind.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};

use super::prune::Pruning;
use crate::{Error, Result};

/// Large enough to make handing over cheap, small enough to stay in the cache.
pub(crate) const BATCH_SIZE: usize = 1 << 15;
/// A batch is cut short where one column of it could decode to more than this.
pub(super) const BATCH_BYTES: usize = 64 << 20;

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
    pub keys: Vec<usize>,
    pub batch_size: usize,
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
    /// What `decode` gives once a thread takes it up, in slices of at most `rows`.
    pub fn later(decode: impl FnOnce() -> Result<Decoded> + Send + 'static, rows: usize) -> Self {
        let slices = move || -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
            match decode() {
                Ok(Decoded { batch, fault }) => Box::new(sliced(batch, rows).chain(fault.map(Err))),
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

/// The length of the longest text in a dictionary. Unpacked, each row may have a copy of it.
fn longest_shared(column: &dyn Array) -> usize {
    let values = column.as_any_dictionary_opt().map(|dictionary| dictionary.values());
    let lengths = values.filter(|values| values.get_buffer_memory_size() > BATCH_BYTES / BATCH_SIZE);
    let lengths = lengths.and_then(|values| arrow::compute::kernels::length::length(values).ok());
    let lengths = lengths.and_then(|lengths| arrow::compute::cast(&lengths, &DataType::Int64).ok());
    lengths.and_then(|lengths| arrow::compute::max(lengths.as_primitive::<arrow::datatypes::Int64Type>())).unwrap_or(0)
        as usize
}

/// A decoded batch as a piece, in slices of at most `rows`.
pub(crate) fn sliced(batch: RecordBatch, rows: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    let longest = batch.columns().iter().map(|column| longest_shared(column)).max().unwrap_or(0);
    let rows = rows.min(BATCH_BYTES / longest.max(1)).max(1);
    in_slices(batch, rows)
}

pub(super) fn in_slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    (0..batch.num_rows()).step_by(rows).map(move |at| Ok(batch.slice(at, rows.min(batch.num_rows() - at))))
}
