//! CSV, TSV and JSON Lines, as people save them.
//!
//! Types are inferred from a file's first rows. A later cell that needs a wider type widens the
//! column and makes the run start over; any other misfit is an error that names its line.

mod bytes;
mod column;
mod csv;
mod decide;
#[cfg(all(test, unix))]
mod fuzz;
mod infer;
mod json;
mod layout;
mod number;
mod options;
mod time;

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use bytes::{Chunk, Chunks, LONGEST_RECORD, as_utf8, decoded, has_utf8, last_boundary};
pub(crate) use decide::settle_doubts;
use layout::{Layout, Stop};
pub(crate) use options::TextOptions;

use crate::input::{Format, Location, Piece, Pieces, Request, Stream, Table, sliced};
use crate::{Error, Result};

/// The bytes that types are inferred from.
const SAMPLE: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct TextTable(Arc<Shared>);

struct Shared {
    layout: Mutex<Arc<Layout>>,
    options: Arc<TextOptions>,
    location: Option<Location>,
    /// A pipe's records, until they are read.
    pipe: Mutex<Option<Chunks>>,
    /// The bytes and lines before the data.
    skip: (usize, u64),
    /// All of it has been seen, or it is a pipe, whose types cannot change.
    settled: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The whole records at the start of `head`, or all of it if the file ends there.
fn whole_records(head: &[u8], is_all: bool, delimiter: Option<u8>) -> &[u8] {
    let (end, open_quote) = last_boundary(head, delimiter);
    if is_all && open_quote.is_none() { head } else { &head[..end] }
}

/// Reads the layout from a file's first bytes, and tells where its data starts.
fn sniff(
    name: &str,
    head: &[u8],
    is_all: bool,
    format: Option<Format>,
    options: &TextOptions,
) -> Result<(Layout, (usize, u64))> {
    if head.iter().take(4096).filter(|byte| **byte == 0).count() > 1 {
        return Err(Error::input(
            name,
            "it is not Parquet, Arrow, CSV or JSON Lines; leave it out, or give --input-format or --encoding",
        ));
    }
    let lines = whole_records(head, is_all, None);
    let known_utf8 = options.encoding.is_some() || (has_utf8(lines) && std::str::from_utf8(lines).is_ok());
    let mut layout =
        Layout { name: name.into(), header: None, columns: vec![], known_utf8, precedents: Arc::default() };
    let mut skip = (0, 0);
    if format != Some(Format::Jsonl)
        && !head.trim_ascii_start().starts_with(b"{\"")
        && (format.is_some() || !head.trim_ascii_start().starts_with(b"{"))
    {
        let text = as_utf8(lines, known_utf8).unwrap_or_else(|_| String::from_utf8_lossy(lines));
        layout.header = csv::sniff(text.as_bytes(), options.delimiter, format == Some(Format::Tsv));
    }
    if let Some(header) = layout.header.clone() {
        skip = header.skip(lines);
        let mut seen = hashbrown::HashSet::new();
        for (name, number) in header.names.iter().zip(1..) {
            if !name.is_empty() && !seen.insert(name) && options.mentions(name) {
                return Err(Error::input(
                    layout.place(skip.1),
                    format_args!("the header has {name:?} twice; rename one"),
                ));
            }
            let is_own = !name.is_empty() && header.names.iter().position(|other| other == name) == Some(number - 1);
            layout.add_column(&if is_own { name.clone() } else { format!("column_{number}") })?;
        }
    }
    let data = whole_records(&head[skip.0..], is_all, layout.header.as_ref().map(|header| header.delimiter));
    let all: Vec<_> = (0..layout.columns.len()).collect();
    layout.observe(&Chunk { bytes: data.to_vec(), line: skip.1 + 1 }, &all, options)?;
    Ok((layout, skip))
}

fn has_two_lines(head: &[u8]) -> bool {
    bytes::count_lines(head.trim_ascii_start()) >= if head.trim_ascii_start().starts_with(b"{") { 1 } else { 2 }
}

fn too_long(name: &str) -> Error {
    Error::input(name, "its first lines are longer than 16 MiB; if it is not text, give --input-format")
}

impl TextTable {
    pub fn stored(name: &str, location: Location, format: Option<Format>, options: &Arc<TextOptions>) -> Result<Self> {
        let failed = |error| Error::input(name, error);
        let (mut source, mut head) =
            (location.reader().and_then(|bytes| decoded(Box::new(bytes), options.encoding)).map_err(failed)?, vec![]);
        let is_all = loop {
            let more = SAMPLE.max(head.len());
            let is_all = source.by_ref().take(more as u64).read_to_end(&mut head).map_err(failed)? < more;
            match () {
                () if head.len() > LONGEST_RECORD && !has_two_lines(&head) => return Err(too_long(name)),
                () if is_all || bytes::count_lines(&head) > 20 || head.len() > LONGEST_RECORD => break is_all,
                () => {}
            }
        };
        let (layout, skip) = sniff(name, &head, is_all, format, options)?;
        let table = Self::new(layout, options, Some(location), skip, is_all);
        if !is_all {
            table.read_until_decided()?;
        }
        Ok(table)
    }

    pub fn piped(name: &str, stream: Stream, format: Option<Format>, options: &Arc<TextOptions>) -> Result<Self> {
        let failed = |error| Error::input(name, error);
        let (mut text, mut length) =
            (decoded(Box::new(stream), options.encoding).and_then(Stream::spawn).map_err(failed)?, 0);
        // A live source may be slow, so the sample is what has come once there is a row.
        let (head, is_all) = loop {
            let head = text.peek(length + 1, SAMPLE.max(2 * length)).map_err(failed)?;
            match std::mem::replace(&mut length, head.len()) == head.len() {
                is_all if is_all || has_two_lines(head) => break (head.to_vec(), is_all),
                _ if length > LONGEST_RECORD => return Err(too_long(name)),
                _ => {}
            }
        };
        let (layout, skip) = sniff(name, &head, is_all, format, options)?;
        let table = Self::new(layout, options, None, skip, true);
        *lock(&table.0.pipe) = Some(table.chunks_of(Box::new(text))?);
        Ok(table)
    }

    fn new(
        layout: Layout,
        options: &Arc<TextOptions>,
        location: Option<Location>,
        skip: (usize, u64),
        settled: bool,
    ) -> Self {
        let layout = Mutex::new(Arc::new(layout));
        Self(Arc::new(Shared {
            layout,
            options: options.clone(),
            location,
            pipe: Mutex::default(),
            skip,
            settled: settled.into(),
        }))
    }

    fn layout(&self) -> Arc<Layout> {
        lock(&self.0.layout).clone()
    }

    fn chunks_of(&self, mut text: bytes::Bytes) -> Result<Chunks> {
        let layout = self.layout();
        std::io::copy(&mut text.by_ref().take(self.0.skip.0 as u64), &mut std::io::sink())
            .map_err(|error| Error::input(&layout.name, error))?;
        let (delimiter, rest) =
            (layout.header.as_ref().map(|header| header.delimiter), Chunk { bytes: vec![], line: self.0.skip.1 + 1 });
        Ok(Chunks {
            name: layout.name.to_string(),
            bytes: Some(text),
            delimiter,
            is_live: self.0.location.is_none(),
            rest,
        })
    }

    fn chunks(&self) -> Result<Chunks> {
        let name = self.layout().name.clone();
        let Some(location) = &self.0.location else {
            return lock(&self.0.pipe).take().ok_or_else(|| Error::input(name, "it can be read only once"));
        };
        self.chunks_of(
            location
                .reader()
                .and_then(|bytes| decoded(Box::new(bytes), self.0.options.encoding))
                .map_err(|error| Error::input(name, error))?,
        )
    }

    /// Reads on while a column that matters has shown no value, or only values that read two ways.
    fn read_until_decided(&self) -> Result<()> {
        let (mut layout, mut chunks) = (Layout::clone(&self.layout()), self.chunks()?);
        while let open = decide::undecided(&layout, &self.0.options)
            && !open.is_empty()
            && let Some(chunk) = chunks.next()
        {
            layout.observe(&chunk?, &open, &self.0.options)?;
        }
        *lock(&self.0.layout) = Arc::new(layout);
        Ok(())
    }

    pub fn is_json(&self) -> bool {
        self.layout().header.is_none()
    }

    pub fn may_retype(&self) -> bool {
        !self.0.settled.load(Ordering::Relaxed)
    }

    pub fn settle(&self) {
        self.0.settled.store(true, Ordering::Relaxed);
    }

    fn parse(&self, layout: &Layout, chunk: &Chunk, columns: &[usize]) -> Result<RecordBatch> {
        let (column, line, detail) = match layout.parse(chunk, columns, &self.0.options) {
            Ok(batch) => return Ok(batch),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::NewColumn { name, line }) => {
                (None, line, format!("the member {name:?} is not in the first lines; put it there, null if need be"))
            }
            Err(Stop::Misfit { column, cell, line }) => {
                (Some(column), line, decide::misfit(&layout.columns[column], &cell))
            }
        };
        if self.0.location.is_some() {
            let mut current = lock(&self.0.layout);
            let mut wider = Layout::clone(&current);
            // The line at fault comes before anything else that is wrong with the chunk.
            drop(wider.observe(chunk, column.as_slice(), &self.0.options));
            decide::choose(&mut wider, &self.0.options)?;
            let kinds = |layout: &Layout| column.map(|column| layout.columns[column].reading.clone());
            let widens = match kinds(layout).zip(kinds(&wider)) {
                None => wider.columns.len() > layout.columns.len(),
                Some((old, new)) => old != new && (old.kind == DataType::Null || new.kind != DataType::Utf8),
            };
            if widens {
                *current = Arc::new(wider);
                return Err(Error::Retyped(format!("{}: {detail}", layout.place(line))));
            }
        }
        Err(Error::input(layout.place(line), detail))
    }
}

impl Table for TextTable {
    fn schema(&self) -> SchemaRef {
        let layout = self.layout();
        Arc::new(layout.schema(0..layout.columns.len()))
    }

    fn pieces(&self, request: &Request) -> Result<Pieces> {
        let (table, layout, request) = (self.clone(), self.layout(), Arc::new(request.clone()));
        Ok(Box::new(self.chunks()?.map(move |chunk| {
            let (chunk, table, layout, request) = (chunk?, table.clone(), layout.clone(), request.clone());
            let parse = move || -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
                match table.parse(&layout, &chunk, &request.columns) {
                    Ok(batch) => Box::new(sliced(batch, request.batch_size)),
                    Err(error) => Box::new(std::iter::once(Err(error))),
                }
            };
            Ok(Piece::Rows(Box::new(std::iter::once_with(parse).flatten())))
        })))
    }

    fn as_text(&self) -> Option<&TextTable> {
        Some(self)
    }
}
