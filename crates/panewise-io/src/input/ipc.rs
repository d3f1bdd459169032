//! Arrow IPC files and streams, and batches that are already in memory.
//!
//! The messages are framed here, because Arrow's readers decode every column on one thread, end at the
//! first of several joined streams, and take a big-endian stream for a little-endian one.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{read_dictionary, read_footer_length, read_record_batch};
use arrow::ipc::{self, convert::try_fb_to_schema};

use super::location::Blob;
use super::width::BatchSize;
use super::{Decoded, Location, Piece, Pieces, Request, Table};
use crate::error::decoding;
use crate::{Error, Result};

pub(super) const FILE_MAGIC: &[u8] = b"ARROW1";
pub(super) const STREAM_MAGIC: &[u8] = &[0xFF; 4];

type Messages = Box<dyn Iterator<Item = Result<Frame, ArrowError>> + Send>;
type Dictionaries = HashMap<i64, ArrayRef>;

fn damaged(detail: impl ToString) -> ArrowError {
    ArrowError::IpcError(detail.to_string())
}

/// Allocates only for bytes that have arrived, whatever a header claims.
fn read_exactly(bytes: &mut impl Read, length: u64) -> Result<Vec<u8>, ArrowError> {
    let mut read = Vec::with_capacity(length.min(16 << 20) as usize);
    match bytes.take(length).read_to_end(&mut read)? as u64 == length {
        true => Ok(read),
        false => Err(damaged("it ends within a message")),
    }
}

struct Frame {
    header: Vec<u8>,
    body: Buffer,
}

impl Frame {
    /// The next header of a stream, past any marks that end one stream before another.
    fn read_header(bytes: &mut impl Read) -> Result<Option<Vec<u8>>, ArrowError> {
        loop {
            let mut word = vec![];
            bytes.take(4).read_to_end(&mut word)?;
            match word.try_into().map(u32::from_le_bytes) {
                Ok(0 | u32::MAX) => {}
                Ok(length) => return read_exactly(bytes, length.into()).map(Some),
                Err(rest) if rest.is_empty() => return Ok(None),
                Err(_) => return Err(damaged("it ends within a message")),
            }
        }
    }

    fn read(bytes: &mut impl Read) -> Result<Option<Self>, ArrowError> {
        let Some(header) = Self::read_header(bytes)? else { return Ok(None) };
        let length = ipc::root_as_message(&header).map_err(damaged)?.bodyLength().try_into().map_err(damaged)?;
        Ok(Some(Self { header, body: read_exactly(bytes, length)?.into() }))
    }

    fn of_block(file: &Blob, block: &ipc::Block) -> Result<Self, ArrowError> {
        let header_length = usize::try_from(block.metaDataLength()).map_err(damaged)?;
        let length = usize::try_from(block.bodyLength()).map_err(damaged)? + header_length;
        let bytes = file.read(block.offset() as u64, length, file.size)?;
        let header = Self::read_header(&mut &bytes[..header_length])?.ok_or_else(|| damaged("a block is empty"))?;
        Ok(Self { header, body: bytes.slice(header_length..).into() })
    }

    fn parsed(&self) -> Result<ipc::Message<'_>, ArrowError> {
        ipc::root_as_message(&self.header).map_err(damaged)
    }
}

fn schema_of(schema: Option<ipc::Schema<'_>>) -> Result<SchemaRef, ArrowError> {
    let schema = schema.ok_or_else(|| damaged("it does not begin with its schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(damaged("its numbers are in the other byte order (endianness); convert it with pyarrow"));
    }
    try_fb_to_schema(schema).map(Arc::new)
}

fn open_stream(mut bytes: impl Read + Send + 'static) -> Result<(SchemaRef, Messages), ArrowError> {
    let first = Frame::read(&mut bytes)?.ok_or_else(|| damaged("the stream ends before its schema"))?;
    let schema = schema_of(first.parsed()?.header_as_schema())?;
    Ok((schema, Box::new(std::iter::from_fn(move || Frame::read(&mut bytes).transpose()))))
}

fn open_file(file: Blob) -> Result<(SchemaRef, Messages), ArrowError> {
    let before_end = |back: usize, length| {
        let start = file.size.checked_sub(back as u64).ok_or_else(|| damaged("it has no footer"))?;
        Ok::<_, ArrowError>(file.read(start, length, file.size)?)
    };
    let length = read_footer_length(before_end(10, 10)?[..].try_into().map_err(damaged)?)?;
    let footer = before_end(10 + length, length)?;
    let footer = ipc::root_as_footer(&footer).map_err(damaged)?;
    let blocks: Vec<_> = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten().copied().collect();
    Ok((schema_of(footer.schema())?, Box::new(blocks.into_iter().map(move |block| Frame::of_block(&file, &block)))))
}

enum Content {
    /// Opened anew for each reading.
    Stored {
        location: Location,
        is_file_format: bool,
    },
    Piped(Mutex<Option<Messages>>),
    InMemory(Mutex<Option<Box<dyn RecordBatchReader + Send>>>),
}

pub(super) struct ArrowTable {
    name: String,
    schema: SchemaRef,
    content: Content,
}

fn open(location: &Location, is_file_format: bool) -> Result<(SchemaRef, Messages), ArrowError> {
    if is_file_format { open_file(location.open()?) } else { open_stream(BufReader::new(location.reader()?)) }
}

impl ArrowTable {
    pub fn stored(name: &str, location: Location, is_file_format: bool) -> Result<Self> {
        let (schema, _) = decoding(name, || open(&location, is_file_format))?;
        Ok(Self { name: name.into(), schema, content: Content::Stored { location, is_file_format } })
    }

    pub fn piped(name: &str, bytes: impl Read + Send + 'static) -> Result<Self> {
        let (schema, messages) = decoding(name, || open_stream(bytes))?;
        Ok(Self { name: name.into(), schema, content: Content::Piped(Mutex::new(Some(messages))) })
    }

    pub fn of_reader(name: &str, reader: Box<dyn RecordBatchReader + Send>) -> Self {
        Self { name: name.into(), schema: reader.schema(), content: Content::InMemory(Mutex::new(Some(reader))) }
    }

    fn only_once<T>(&self, content: &Mutex<Option<T>>) -> Result<T> {
        let taken = content.lock().unwrap_or_else(PoisonError::into_inner).take();
        taken.ok_or_else(|| Error::input(&self.name, "it can be read only once"))
    }
}

/// A batch that is at hand as several pieces, so that they are prepared in parallel.
fn pieces_of(batch: Result<RecordBatch>, size: BatchSize) -> Vec<Result<Piece>> {
    let batch = match batch {
        Ok(batch) => batch,
        Err(error) => return vec![Err(error)],
    };
    let rows = BatchSize { rows: size.rows.max(4096), ..size }.for_dictionaries(&batch).rows;
    let piece = |first: usize| {
        let own = batch.slice(first, rows.min(batch.num_rows() - first));
        Ok(Piece::Rows(Box::new(size.slices(own).map(Ok))))
    };
    (0..batch.num_rows()).step_by(rows).map(piece).collect()
}

/// Follows the messages of one reading.
struct Decoder {
    name: String,
    schema: SchemaRef,
    request: Request,
    dictionaries: Arc<Dictionaries>,
    batches: u64,
}

impl Decoder {
    /// Takes note of a message, and gives its rows if it is a batch.
    fn note(&mut self, message: &Frame) -> Result<Option<i64>, ArrowError> {
        let parsed = message.parsed()?;
        if let Some(dictionary) = parsed.header_as_dictionary_batch() {
            read_dictionary(
                &message.body,
                dictionary,
                &self.schema,
                Arc::make_mut(&mut self.dictionaries),
                &parsed.version(),
            )?;
        } else if let Some(schema) = parsed.header_as_schema() {
            let next = schema_of(Some(schema))?;
            if !next.fields().iter().map(|field| (field.name(), field.data_type())).eq(self
                .schema
                .fields()
                .iter()
                .map(|field| (field.name(), field.data_type())))
            {
                return Err(damaged("a stream with other columns follows the first; give each a file of its own"));
            }
            self.schema = next;
        } else {
            return parsed
                .header_as_record_batch()
                .map(|batch| Some(batch.length()))
                .ok_or_else(|| damaged("a message is no batch"));
        }
        Ok(None)
    }

    fn pieces(&mut self, message: Result<Frame, ArrowError>) -> Vec<Result<Piece>> {
        let place = format!("{}, batch {}", self.name, self.batches + 1);
        let (rows, message) = match decoding(&place, || message.and_then(|message| Ok((self.note(&message)?, message))))
        {
            Ok((Some(rows), message)) => (rows, message),
            Ok((None, _)) => return vec![],
            Err(error) => return vec![Err(error)],
        };
        self.batches += 1;
        let schema = self.schema.clone();
        let dictionaries = self.dictionaries.clone();
        let Request { columns, batch_size, .. } = self.request.clone();
        let decode = move || {
            decoding(&place, || {
                let parsed = message.parsed()?;
                let batch = parsed.header_as_record_batch().ok_or_else(|| damaged("a message is no batch"))?;
                read_record_batch(&message.body, batch, schema, &dictionaries, Some(&columns), &parsed.version())
            })
        };
        if rows as u64 / 8 > batch_size.rows.max(4096) as u64 {
            return pieces_of(decode(), batch_size);
        }
        vec![Ok(Piece::later(|| Ok(Decoded { batch: decode()?, fault: None }), batch_size))]
    }
}

impl Table for ArrowTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn pieces(&self, request: &Request) -> Result<Pieces> {
        let name = self.name.clone();
        let request = request.clone();
        let messages = match &self.content {
            Content::Stored { location, is_file_format } => decoding(&name, || open(location, *is_file_format))?.1,
            Content::Piped(messages) => self.only_once(messages)?,
            Content::InMemory(reader) => {
                let mut reader = self.only_once(reader)?;
                let mut next =
                    move || reader.next().transpose()?.map(|batch| batch.project(&request.columns)).transpose();
                let batches = (1..).map_while(move |number: u64| {
                    decoding(format_args!("{name}, batch {number}"), &mut next).transpose()
                });
                return Ok(Box::new(batches.flat_map(move |batch| pieces_of(batch, request.batch_size))));
            }
        };
        let mut decoder = Decoder { name, schema: self.schema(), request, dictionaries: Arc::default(), batches: 0 };
        Ok(Box::new(messages.flat_map(move |message| decoder.pieces(message))))
    }
}
