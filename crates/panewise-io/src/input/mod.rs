//! Reading: from paths to one sequence of batches with one schema.

mod batches;
mod dataset;
mod discover;
mod ipc;
mod location;
mod merge;
mod parquet;
mod prune;
mod remote;
mod scan;
mod stretch;
mod types;

use std::ffi::OsStr;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, SchemaRef};
pub use batches::Batches;
pub(crate) use dataset::Dataset;
pub(crate) use location::{Location, Stream};
pub(crate) use prune::Pruning;
pub(crate) use scan::{BATCH_SIZE, Polled, Scan, Scanned, Weighed};
pub(crate) use stretch::{Origin, Selection};
pub(crate) use types::{strict_cast, unpacked};

use crate::Result;
use crate::error::refuse;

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

type SharedReader = Arc<Mutex<Option<Box<dyn RecordBatchReader + Send>>>>;

/// What to read, and what settles the things that a file leaves open.
#[derive(Clone, Default)]
#[must_use]
pub struct Source {
    paths: Vec<std::ffi::OsString>,
    reader: Option<SharedReader>,
    pub(crate) input_format: Option<String>,
    types: Vec<String>,
    pub(crate) nulls: Vec<String>,
    pub(crate) delimiter: Option<String>,
    pub(crate) decimal: Option<String>,
    pub(crate) encoding: Option<String>,
    pub(crate) time_format: Option<String>,
    pub(crate) merge_by: Option<String>,
    pub(crate) source_column: Option<String>,
}

macro_rules! text_options {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: impl Into<String>) -> Self {
            self.$name = Some(value.into());
            self
        }
    )*};
}

impl Source {
    /// Files, folders, globs, `s3://` and `https://` URLs, or `-` for standard input. Each may be
    /// written `LABEL=PATH`, for [`source_column`](Self::source_column).
    pub fn paths(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { paths: paths.into_iter().map(|path| path.as_ref().into()).collect(), ..Self::default() }
    }

    /// Batches from elsewhere, which can be read once.
    pub fn reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self { reader: Some(Arc::new(Mutex::new(Some(Box::new(reader))))), ..Self::default() }
    }

    /// Gives a column's type, as `COL=TYPE`.
    pub fn r#type(mut self, column_and_type: impl Into<String>) -> Self {
        self.types.push(column_and_type.into());
        self
    }

    /// Reads this text as null in every column of a text file.
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.nulls.push(text.into());
        self
    }

    text_options! {
        /// `parquet`, `arrow`, `csv`, `tsv` or `jsonl`. By default it is told by content and extension.
        input_format
        /// The character between cells, or `tab`.
        delimiter
        /// `point` or `comma`: the decimal mark.
        decimal
        /// The encoding of text files, such as `windows-1252`.
        encoding
        /// How times are written, as for `strftime`.
        time_format
        /// Interleaves the inputs by this column instead of reading one after another.
        merge_by
        /// Adds a column of this name with each row's input label.
        source_column
    }

    /// Sets one of the options above by name, for front ends. `None` if there is no such option.
    pub fn set(self, name: &str, value: impl Into<String>) -> Option<Self> {
        Some(match name {
            "type" | "types" => self.r#type(value),
            "null" | "nulls" => self.null(value),
            "input_format" => self.input_format(value),
            "delimiter" => self.delimiter(value),
            "decimal" => self.decimal(value),
            "encoding" => self.encoding(value),
            "time_format" => self.time_format(value),
            "merge_by" => self.merge_by(value),
            "source_column" => self.source_column(value),
            _ => return None,
        })
    }

    /// The options that decide which rows and values come out. A checkpoint stores them.
    pub(crate) fn identity(&self) -> Vec<String> {
        let single = [
            ("--delimiter", &self.delimiter),
            ("--decimal", &self.decimal),
            ("--encoding", &self.encoding),
            ("--time-format", &self.time_format),
            ("--merge-by", &self.merge_by),
            ("--source-column", &self.source_column),
        ];
        let single = single.into_iter().filter_map(|(flag, value)| Some(format!("{flag} {}", value.as_ref()?)));
        single.chain(self.nulls.iter().map(|text| format!("--null {text}"))).collect()
    }

    fn stated_types(&self) -> Result<Vec<(String, DataType)>> {
        let parse = |text: &String| match text
            .split_once('=')
            .map(|(name, kind)| (name.trim().to_owned(), types::parse(kind)))
        {
            Some((name, Some(kind))) => Ok((name, kind)),
            _ => refuse!(
                "--type {text:?} is not COL=TYPE; types: text, int, float, bool, date, time, timestamp[UNIT, ZONE], decimal(P, S), or an Arrow name"
            ),
        };
        self.types.iter().map(parse).collect()
    }
}

/// What a file is asked for.
#[derive(Clone)]
pub(crate) struct Request {
    /// Indices into the file's own schema, in order.
    pub columns: Vec<usize>,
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

    fn as_text(&self) -> Option<&crate::text::TextTable> {
        None
    }
}

/// Whether two column names differ at most in case, by the engine's rule.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { a.to_lowercase() == b.to_lowercase() }
}

/// A decoded batch as a piece, in slices of at most `rows`.
pub(crate) fn sliced(batch: RecordBatch, rows: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    (0..batch.num_rows()).step_by(rows).map(move |at| Ok(batch.slice(at, rows.min(batch.num_rows() - at))))
}
