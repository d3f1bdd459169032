//! Arrow IPC files and streams, and batches that are already in memory.

use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamDecoder};

use super::{Location, Piece, Pieces, Request, Table, sliced};
use crate::error::decoding;
use crate::{Error, Result};

type Reader = Box<dyn RecordBatchReader + Send>;

pub(super) const FILE_MAGIC: &[u8] = b"ARROW1";
pub(super) const STREAM_MAGIC: &[u8] = &[0xFF; 4];

pub(super) struct ArrowTable {
    name: String,
    schema: SchemaRef,
    /// A file is opened anew for each reading; anything else is read once.
    stored: Option<(Location, bool)>,
    once: Mutex<Option<Reader>>,
}

fn open(location: &Location, is_file_format: bool) -> Result<Reader, ArrowError> {
    let bytes = location.reader()?;
    Ok(if is_file_format {
        Box::new(FileReader::try_new_buffered(bytes, None)?)
    } else {
        Box::new(StreamReader::new(bytes)?)
    })
}

impl ArrowTable {
    pub fn stored(name: &str, location: Location, is_file_format: bool) -> Result<Self> {
        let schema = decoding(name, || open(&location, is_file_format))?.schema();
        Ok(Self { name: name.into(), schema, stored: Some((location, is_file_format)), once: Mutex::default() })
    }

    pub fn piped(name: &str, bytes: impl Read + Send + 'static) -> Result<Self> {
        Ok(Self::of_reader(name, Box::new(decoding(name, || StreamReader::new(bytes))?)))
    }

    pub fn of_reader(name: &str, reader: Reader) -> Self {
        Self { name: name.into(), schema: reader.schema(), stored: None, once: Mutex::new(Some(reader)) }
    }
}

impl Table for ArrowTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn pieces(&self, request: &Request) -> Result<Pieces> {
        let (name, Request { columns, batch_size, .. }) = (self.name.clone(), request.clone());
        let mut reader = match &self.stored {
            Some((location, is_file_format)) => decoding(&name, || open(location, *is_file_format))?,
            None => self
                .once
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take()
                .ok_or_else(|| Error::input(&name, "it can be read only once"))?,
        };
        let batches = (1..).map_while(move |number: u64| {
            decoding(format_args!("{name}, batch {number}"), || {
                reader.next().transpose()?.map(|batch| batch.project(&columns)).transpose()
            })
            .transpose()
        });
        // A large batch becomes several pieces, so that they are prepared in parallel.
        let pieces = move |batch: Result<RecordBatch>| match batch {
            Ok(batch) => sliced(batch, batch_size.max(4096))
                .map(|part| Ok(Piece::Rows(Box::new(sliced(part?, batch_size)))))
                .collect(),
            Err(error) => vec![Err(error)],
        };
        Ok(Box::new(batches.flat_map(pieces)))
    }
}

/// Unlike Arrow's own, it allocates only for bytes that have arrived, whatever a header claims.
struct StreamReader<R> {
    bytes: R,
    decoder: StreamDecoder,
    pending: Buffer,
    first: Option<RecordBatch>,
    schema: SchemaRef,
}

impl<R: Read> StreamReader<R> {
    fn new(bytes: R) -> Result<Self, ArrowError> {
        let schema = SchemaRef::new(arrow::datatypes::Schema::empty());
        let mut reader = Self { bytes, decoder: StreamDecoder::new(), pending: Buffer::default(), first: None, schema };
        while reader.decoder.schema().is_none() && reader.fill()? {
            reader.first = reader.decoder.decode(&mut reader.pending)?;
        }
        reader.schema =
            reader.decoder.schema().ok_or_else(|| ArrowError::IpcError("the stream ends before its schema".into()))?;
        Ok(reader)
    }

    /// False at the end.
    fn fill(&mut self) -> io::Result<bool> {
        if self.pending.is_empty() {
            let mut buffer = vec![0; 1 << 16];
            let length = self.bytes.read(&mut buffer)?;
            buffer.truncate(length);
            self.pending = buffer.into();
        }
        Ok(!self.pending.is_empty())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        while self.first.is_none() {
            if !self.fill()? {
                return self.decoder.finish().map(|()| None);
            }
            self.first = self.decoder.decode(&mut self.pending)?;
        }
        Ok(self.first.take())
    }
}

impl<R: Read> Iterator for StreamReader<R> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

impl<R: Read> RecordBatchReader for StreamReader<R> {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
