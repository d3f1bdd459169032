//! A text file or pipe as a table.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use panewise::host::Message;
use panewise_core::internal::{is_text, message};
use rayon::prelude::*;

use super::chunks::{Chunk, Chunks, Flow, LONGEST_RECORD};
use super::decide::{self, Precedents};
use super::decode::{self, Bytes, decoded};
use super::layout::Layout;
use super::parse::{Parsed, parse};
use super::record::TextEnd;
use super::sniff::Head;
use crate::input::ReadOptions;
use crate::input::bad::{BadLine, without_faults};
use crate::input::{Decoded, Format, Location, Peeked, Piece, Pieces, Request, Stream, Table, holds, same_name};
use crate::{Error, Result};

/// The bytes that types are inferred from.
const SAMPLE: usize = 64 << 10;
/// How long a pipe is given to bring the rows that decide how to read it.
pub(in crate::input) const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct TextTable(Arc<Shared>);

struct Shared {
    layout: Mutex<Arc<Layout>>,
    precedents: Mutex<Arc<Precedents>>,
    options: Arc<ReadOptions>,
    location: Option<Location>,
    /// A pipe's text, until it is read.
    pipe: Mutex<Option<Bytes>>,
    /// All of it has been seen, or it is a pipe, whose types cannot change.
    is_settled: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether more may follow the last byte of a pipe.
fn pipe_ending(options: &ReadOptions) -> TextEnd {
    if options.is_continued() { TextEnd::Open } else { TextEnd::Final }
}

fn too_long(name: &str) -> Error {
    Error::advising(name, message!("its first lines are longer than 16 MiB; if it is not text, give --input-format"))
}

/// Decides how the columns of all these files are read, once their options know what the job does with them.
pub(crate) fn decide_types(tables: &[&TextTable], options: &ReadOptions) -> Result<()> {
    let look_further = |table: &&TextTable| {
        let mut layout = Layout::clone(&table.layout());
        table.read_until_decided(&mut layout).map(|()| layout)
    };
    // Collected first, so that the error reported does not depend on which thread was quicker.
    let layouts: Vec<_> = tables.par_iter().map(look_further).collect();
    let layouts = layouts.into_iter().collect::<Result<Vec<_>>>()?;
    let precedents = Arc::new(Precedents::of(&layouts.iter().collect::<Vec<_>>(), options));
    for (table, mut layout) in tables.iter().zip(layouts) {
        layout.set_readings(precedents.readings(&layout, options)?);
        *lock(&table.0.layout) = Arc::new(layout);
        *lock(&table.0.precedents) = precedents.clone();
    }
    Ok(())
}

impl TextTable {
    pub fn stored(name: &str, location: Location, format: Option<Format>, options: &Arc<ReadOptions>) -> Result<Self> {
        let failed = |error: std::io::Error| Error::reading(name, &error);
        let decode::Decoded { mut text, is_transcoded } =
            location.reader().and_then(|bytes| decoded(bytes, options)).map_err(failed)?;
        let mut bytes = vec![];
        let head = loop {
            let more = SAMPLE.max(bytes.len());
            bytes.reserve(more);
            let is_all = text.by_ref().take(more as u64).read_to_end(&mut bytes).map_err(failed)? < more;
            let ending = if is_all { TextEnd::Final } else { TextEnd::Open };
            let head = Head { bytes: &bytes, ending, is_transcoded, format, options };
            match bytes.len() > LONGEST_RECORD {
                true if !head.has_row() => return Err(too_long(name)),
                is_long if is_long || is_all || head.is_enough() => break head,
                _ => {}
            }
        };
        Ok(Self::new(head.layout(name)?, options, Some(location)))
    }

    pub fn piped(name: &str, stream: Stream, format: Option<Format>, options: &Arc<ReadOptions>) -> Result<Self> {
        let failed = |error| Error::input(name, error);
        let decode::Decoded { text, is_transcoded } = decoded(stream, options).map_err(failed)?;
        let mut text = Stream::spawn(text).map_err(failed)?;
        let mut length = 0;
        let mut first_row_came: Option<Instant> = None;
        // A live source may be slow, so the sample is what has come once there is a row, if that decides all.
        let layout = loop {
            let least = if first_row_came.is_some() { 0 } else { length + 1 };
            let Peeked { bytes, is_all } = text.peek(least, SAMPLE.max(2 * length)).map_err(failed)?;
            let ending = if is_all { pipe_ending(options) } else { TextEnd::Open };
            let head = Head { bytes, ending, is_transcoded, format, options };
            length = bytes.len();
            if is_all || head.has_row() {
                let layout = head.layout(name)?;
                let may_wait = first_row_came.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
                if is_all || length > LONGEST_RECORD || !may_wait || decide::undecided(&layout, options).is_empty() {
                    break layout;
                }
            } else if length > LONGEST_RECORD {
                return Err(too_long(name));
            }
        };
        let table = Self::new(layout, options, None);
        table.add_stated_columns(&[])?;
        *lock(&table.0.pipe) = Some(Box::new(std::io::BufReader::new(text)));
        Ok(table)
    }

    /// JSON that cannot be read again must have the column of a member that may come later. `others` are no members.
    pub(in crate::input) fn add_stated_columns(&self, others: &[&str]) -> Result<()> {
        let options = &self.0.options;
        let mut layout = Layout::clone(&self.layout());
        for (name, _) in options.types() {
            let mut known = layout.columns().iter().map(|column| column.name.as_str()).chain(others.iter().copied());
            if layout.header().is_none() && !known.any(|known| same_name(known, name)) {
                drop(known);
                layout.add_column(name)?;
                layout.observe(&Chunk { bytes: vec![], line: 0 }, &[layout.columns().len() - 1], options)?;
            }
        }
        *lock(&self.0.layout) = Arc::new(layout);
        Ok(())
    }

    pub(super) fn new(layout: Layout, options: &Arc<ReadOptions>, location: Option<Location>) -> Self {
        Self(Arc::new(Shared {
            is_settled: AtomicBool::new(layout.is_whole() || location.is_none()),
            layout: Mutex::new(Arc::new(layout)),
            precedents: Mutex::default(),
            options: options.clone(),
            location,
            pipe: Mutex::default(),
        }))
    }

    pub(super) fn layout(&self) -> Arc<Layout> {
        lock(&self.0.layout).clone()
    }

    fn chunks(&self, layout: &Layout) -> Result<Chunks> {
        let options = &self.0.options;
        let chunks = match (&self.0.location, lock(&self.0.pipe).take()) {
            (Some(file), _) => {
                file.reader().and_then(|bytes| layout.chunks(decoded(bytes, options)?.text, Flow::Stored))
            }
            (None, Some(text)) => layout.chunks(text, Flow::Live(pipe_ending(options))),
            (None, None) => Err(std::io::Error::other("it can be read only once")),
        };
        chunks.map_err(|error| Error::reading(layout.name(), &error))
    }

    /// Reads on while a column that matters has shown no value, or only values that read two ways.
    fn read_until_decided(&self, layout: &mut Layout) -> Result<()> {
        let options = &self.0.options;
        let mut open = if self.may_retype() { decide::undecided(layout, options) } else { vec![] };
        if open.is_empty() {
            return Ok(());
        }
        for chunk in self.chunks(layout)? {
            layout.observe(&chunk?, &open, options)?;
            open = decide::undecided(layout, options);
            if open.is_empty() {
                return Ok(());
            }
        }
        layout.take_as_whole();
        Ok(())
    }

    /// The columns of text in which `NA` and the like are null, because no file that is read has other words in them.
    pub fn with_null_words(&self) -> Vec<String> {
        let layout = self.layout();
        let columns = layout.columns().iter().filter(|column| column.reading.has_null_words);
        columns.map(|column| column.name.clone()).collect()
    }

    pub fn is_stored(&self) -> bool {
        self.0.location.is_some()
    }

    pub fn is_delimited(&self) -> bool {
        self.layout().header().is_some()
    }

    /// What may be wrong with its header, if that lacks the job's time column.
    pub fn header_advice(&self) -> Option<Message> {
        let layout = self.layout();
        layout.header()?.advice.as_ref().map(|advice| message!("The header of {} {advice}", layout.name()))
    }

    /// What to say of a column that is not found, if a name in this file could not be decoded.
    pub fn encoding_advice(&self) -> Option<Message> {
        let layout = self.layout();
        let garbled = layout.columns().iter().find(|column| column.name.contains('\u{fffd}'))?;
        Some(message!("The name {:?} in {} does not fit the encoding; give --encoding", garbled.name, layout.name()))
    }

    /// What to say of a job that cannot be planned, if it computes with a column that is text here.
    pub fn type_advice(&self) -> Option<Message> {
        let layout = self.layout();
        let word = lock(&self.0.precedents).word_among_numbers(&layout, &self.0.options)?;
        Some(message!("In {word}"))
    }

    pub fn may_retype(&self) -> bool {
        !self.0.is_settled.load(Ordering::Relaxed)
    }

    /// Declares that its types will not change.
    pub fn take_as_settled(&self) {
        self.0.is_settled.store(true, Ordering::Relaxed);
    }

    /// Reads it through, so that no column that is `needed` can change its type later.
    pub fn settle(&self, needed: &(impl Fn(&str) -> bool + Sync)) -> Result<()> {
        let wanted = |layout: &Layout| -> Vec<_> {
            let options = &self.0.options;
            let is_read = |name: &str| needed(name) && options.use_of(name).or(options.use_of_others()).is_some();
            (0..layout.columns().len()).filter(|&at| is_read(&layout.columns()[at].name)).collect()
        };
        let mut chunks = self.chunks(&self.layout())?.peekable();
        while chunks.peek().is_some() {
            let chunks = chunks.by_ref().take(2 * rayon::current_num_threads()).collect::<Vec<_>>();
            let layout = self.layout();
            let fits = |chunk: &Result<Chunk>| {
                let parsed =
                    chunk.as_ref().ok().and_then(|chunk| parse(&layout, chunk, &wanted(&layout), &self.0.options).ok());
                parsed.is_some_and(|parsed| parsed.faults.is_empty() && !parsed.lacks_column)
            };
            let fitting: Vec<_> = chunks.par_iter().map(fits).collect();
            // The others are taken in order, so that neither the types nor the error depend on the threads.
            for (chunk, _) in chunks.into_iter().zip(fitting).filter(|(_, fits)| !fits) {
                self.read(&chunk?, self.layout(), wanted, |_, _| Ok(()))?.fault.map_or(Ok(()), Err)?;
            }
        }
        self.take_as_settled();
        Ok(())
    }

    /// A layout that reads more of `chunk` than `layout` does, if there is one. It becomes the file's.
    fn widen(&self, layout: &Arc<Layout>, chunk: &Chunk, parsed: &Parsed) -> Result<Option<Arc<Layout>>> {
        if parsed.too_narrow.is_empty() && !(parsed.lacks_column && self.is_stored()) {
            return Ok(None);
        }
        let mut current = lock(&self.0.layout);
        if !Arc::ptr_eq(&current, layout) {
            return Ok(Some(current.clone()));
        }
        let mut wider = Layout::clone(layout);
        let options = &self.0.options;
        let precedents = lock(&self.0.precedents).clone();
        wider.observe(chunk, &parsed.too_narrow, options)?;
        if precedents.readings(&wider, options).is_err() {
            self.read_until_decided(&mut wider)?;
        }
        // A doubt that remains is reported with the line that has it.
        let Ok(mut readings) = precedents.readings(&wider, options) else { return Ok(None) };
        if !self.is_stored() {
            // A pipe's columns and their types are fixed, but it can still learn a mark or an order.
            wider = Layout::clone(layout);
            readings.truncate(layout.columns().len());
        }
        let mut has_changed = readings.len() > layout.columns().len();
        for (new, old) in readings.iter_mut().zip(layout.columns()) {
            if old.reading.widens_to(new) && (self.is_stored() || old.reading.kind == new.kind) {
                has_changed = true;
            } else {
                *new = old.reading.clone();
            }
        }
        if !has_changed {
            return Ok(None);
        }
        wider.set_readings(readings);
        *current = Arc::new(wider);
        Ok(Some(current.clone()))
    }

    /// Parses the `wanted` columns of a chunk, widening them as need be, if `allow` lets the layout change so.
    pub(super) fn parse(
        &self,
        chunk: &Chunk,
        mut layout: Arc<Layout>,
        wanted: impl Fn(&Layout) -> Vec<usize>,
        allow: impl Fn(&Layout, &Layout) -> Result<()>,
    ) -> Result<Parsed> {
        loop {
            let parsed = parse(&layout, chunk, &wanted(&layout), &self.0.options)?;
            let Some(wider) = self.widen(&layout, chunk, &parsed)? else { return Ok(parsed) };
            allow(&layout, &wider)?;
            layout = wider;
        }
    }

    /// The same, and then deals with the lines that could not be read.
    fn read(
        &self,
        chunk: &Chunk,
        layout: Arc<Layout>,
        wanted: impl Fn(&Layout) -> Vec<usize>,
        allow: impl Fn(&Layout, &Layout) -> Result<()>,
    ) -> Result<Decoded> {
        let Parsed { batch, faults, .. } = self.parse(chunk, layout.clone(), wanted, allow)?;
        let place = |bad: &BadLine| layout.place(bad.line.unwrap_or(chunk.line)).to_string();
        match without_faults(batch, faults, layout.name(), place, &self.0.options)? {
            // A pipe cannot be read again, so there the rows before the fault still count.
            Decoded { fault: Some(error), .. } if self.is_stored() => Err(error),
            decoded => Ok(decoded),
        }
    }

    #[cfg(feature = "kafka")]
    pub(in crate::input) fn is_decided(&self) -> bool {
        decide::undecided(&self.layout(), &self.0.options).is_empty()
    }
}

/// Whether a run can go on with `wider`: the rows that it has had stay right, and its types hold the new ones.
fn suits(request: &Request, old: &Layout, wider: &Layout, options: &ReadOptions) -> bool {
    let keeps_values = |(&index, kind): (&usize, _)| {
        let old = &old.columns()[index].reading;
        let new = &wider.columns()[index].reading;
        // Numbers that have become text were not kept as they are written.
        old.kind == new.kind || (holds(kind, &new.kind) && (old.kind.is_null() || !is_text(&new.kind)))
    };
    request.columns.iter().zip(&request.kinds).all(keeps_values)
        && !wider.columns()[old.columns().len()..].iter().any(|column| options.reads(&column.name))
}

impl Table for TextTable {
    fn schema(&self) -> SchemaRef {
        let layout = self.layout();
        Arc::new(layout.schema(0..layout.columns().len()))
    }

    fn pieces(&self, request: &Request) -> Result<Pieces> {
        let table = self.clone();
        let layout = self.layout();
        let request = Arc::new(request.clone());
        Ok(Box::new(self.chunks(&layout)?.map(move |chunk| {
            let chunk = chunk?;
            let table = table.clone();
            let layout = layout.clone();
            let request = request.clone();
            let batch_size = request.batch_size;
            let read = move || {
                let allow = |old: &Layout, wider: &Layout| match suits(&request, old, wider, &table.0.options) {
                    true => Ok(()),
                    false => Err(Error::Retyped(message!(
                        "{}: a column needs another type from here on; give --type",
                        old.place(chunk.line)
                    ))),
                };
                table.read(&chunk, layout, |_| request.columns.clone(), allow)
            };
            Ok(Piece::later(read, batch_size))
        })))
    }
}
