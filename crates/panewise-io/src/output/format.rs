//! The output formats, and the sink of each.

use std::io::{self, Write};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use panewise_core::internal::{Batcher, Room, compacted_batch};

use super::sink::{Bytes, Sink, Style, io_error};
use super::{delta, parquet, preview, table, text};
use crate::Result;
use crate::error::refuse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Parquet,
    /// Parquet in the types that a Delta table has.
    Delta,
    ArrowFile,
    ArrowStream,
    Delimited(u8),
    Jsonl,
    /// Only for the messages of a topic.
    Avro,
    Table,
    /// A table that is cut down to fit a terminal. It has no name, and is the default there.
    Preview,
}

impl Format {
    const NAMES: &str = "parquet, arrow, arrows, csv, tsv, jsonl or table";

    fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" | "ipc" => Self::ArrowFile,
            "arrows" => Self::ArrowStream,
            "csv" => Self::Delimited(b','),
            "tsv" => Self::Delimited(b'\t'),
            "jsonl" | "ndjson" => Self::Jsonl,
            "table" => Self::Table,
            _ => return None,
        })
    }

    pub fn named(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case("avro") {
            return Ok(Self::Avro);
        }
        match name.eq_ignore_ascii_case("delta") {
            true if cfg!(feature = "delta") => return Ok(Self::Delta),
            true => refuse!("this build cannot write Delta tables; build it with the cargo feature delta"),
            false => {}
        }
        Self::from_name(name)
            .map_or_else(|| refuse!("`--format {name:?}` is not known; use delta, {}", Self::NAMES), Ok)
    }

    pub fn of(path: &Path) -> Result<Self> {
        let format = path.extension().and_then(|extension| Self::from_name(extension.to_str()?));
        format.map_or_else(
            || {
                refuse!(
                    "the format of {} is not clear from its name; end it in, or give --format, {}. A folder ends in /",
                    path.display(),
                    Self::NAMES
                )
            },
            Ok,
        )
    }

    /// As a checkpoint stores it.
    pub fn name(self) -> &'static str {
        if self == Self::Delta { "delta" } else { self.extension() }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet | Self::Delta => "parquet",
            Self::ArrowFile => "arrow",
            Self::ArrowStream => "arrows",
            Self::Delimited(b',') => "csv",
            Self::Delimited(_) => "tsv",
            Self::Jsonl => "jsonl",
            Self::Avro => "avro",
            Self::Table | Self::Preview => "txt",
        }
    }

    pub fn suits_topic(self) -> bool {
        matches!(self, Self::Jsonl | Self::Avro)
    }

    /// Whether none of its rows can be read without its last bytes.
    pub fn has_footer(self) -> bool {
        matches!(self, Self::Parquet | Self::ArrowFile)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::ArrowFile | Self::ArrowStream)
    }
}

pub(crate) fn sink(format: Format, bytes: Bytes, schema: &SchemaRef, style: Style) -> io::Result<Box<dyn Sink>> {
    let sink: Box<dyn Sink> = match format {
        Format::Parquet => {
            return Ok(Box::new(parquet::ParquetSink::new(bytes, schema, style.compression, style.priority)?));
        }
        Format::Delta => {
            let schema = delta::stored(schema);
            return Ok(Box::new(delta::Converted { sink: sink(Format::Parquet, bytes, &schema, style)?, schema }));
        }
        Format::ArrowFile => Box::new(FileWriter::try_new(bytes, schema).map_err(io_error)?),
        Format::ArrowStream => Box::new(StreamWriter::try_new(bytes, schema).map_err(io_error)?),
        Format::Delimited(delimiter) => Box::new(text::TextSink::new(bytes, schema, Some(delimiter), style)?),
        Format::Jsonl => Box::new(text::TextSink::new(bytes, schema, None, style)?),
        Format::Avro => return Err(io::Error::other("Avro is only for topics")),
        Format::Preview => return Ok(Box::new(preview::Preview::new(bytes, schema, style.is_live))),
        Format::Table => return Ok(Box::new(table::TableSink::new(bytes, schema))),
    };
    if style.is_live && format != Format::ArrowFile {
        return Ok(sink);
    }
    Ok(Box::new(Even { batches: Batcher::new(schema.clone(), Even::BATCH), sink }))
}

/// Cuts the rows into batches of one size, so that a file's bytes do not depend on how they came.
struct Even {
    batches: Batcher,
    sink: Box<dyn Sink>,
}

impl Even {
    const BATCH: Room = Room { rows: 1 << 15, bytes: 8 << 20 };

    fn drain(&mut self) -> io::Result<()> {
        self.batches.take().try_for_each(|batch| self.sink.write(&batch))
    }
}

impl Sink for Even {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.batches.push(batch).map_err(io_error)?;
        self.drain()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.batches.end_batch().map_err(io_error)?;
        self.drain()?;
        self.sink.finish()
    }
}

macro_rules! ipc_sinks {
    ($($writer:ident),*) => {$(
        impl Sink for $writer<Bytes> {
            fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
                compacted_batch(batch).and_then(|batch| $writer::write(self, &batch)).map_err(io_error)
            }

            fn flush(&mut self) -> io::Result<()> {
                self.get_mut().flush()
            }

            fn finish(&mut self) -> io::Result<()> {
                $writer::finish(self).map_err(io_error)?;
                self.get_mut().flush()
            }
        }
    )*};
}
ipc_sinks!(FileWriter, StreamWriter);
