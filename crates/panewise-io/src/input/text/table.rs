//! A text file or pipe as a table.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;

use super::chunks::{Chunk, Chunks, LONGEST_RECORD};
use super::decide::{self, Precedents};
use super::decode::{Bytes, decoded};
use super::layout::Layout;
use super::options::ReadOptions;
use super::parse::{Fault, Parsed, parse};
use super::record::Ending;
use super::sniff::{Head, Start};
use crate::input::{
    Decoded, Format, Location, Piece, Pieces, Request, Stream, Table, holds, mark_bad_lines, same_name,
};
use crate::{Error, Result};

/// The bytes that types are inferred from.
const SAMPLE: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct TextTable(Arc<Shared>);

struct Shared {
    layout: Mutex<Arc<Layout>>,
    precedents: Mutex<Arc<Precedents>>,
    options: Arc<ReadOptions>,
    location: Option<Location>,
    /// A pipe's text, until it is read.
    pipe: Mutex<Option<Bytes>>,
    start: Start,
    /// All of it has been seen, or it is a pipe, whose types cannot change.
    is_settled: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn too_long(name: &str) -> Error {
    Error::input(name, "its first lines are longer than 16 MiB; if it is not text, give --input-format")
}

/// Decides how every file's columns are read. `schema` gives the columns of all inputs, as read so far.
pub(crate) fn settle_doubts(tables: &[&TextTable], schema: impl FnOnce() -> Option<Schema>) -> Result<()> {
    let mut precedents = Precedents::default();
    tables.iter().for_each(|table| precedents.add_file(&table.layout()));
    let decide = |precedents: Arc<Precedents>| tables.iter().try_for_each(|table| table.decide(&precedents));
    decide(Arc::new(precedents.clone()))?;
    // What the job does with a column can be told only once the columns have types.
    let Some((job, schema)) = tables.first().and_then(|table| Some((table.0.options.job()?, schema()?))) else {
        return Ok(());
    };
    precedents.add_job(job, &schema)?;
    decide(Arc::new(precedents))
}

impl TextTable {
    pub fn stored(name: &str, location: Location, format: Option<Format>, options: &Arc<ReadOptions>) -> Result<Self> {
        let failed = |error| Error::input(name, error);
        let mut text = location.reader().and_then(|bytes| decoded(name, bytes, options)).map_err(failed)?;
        let mut bytes = vec![];
        let head = loop {
            let more = SAMPLE.max(bytes.len());
            bytes.reserve(more);
            let is_all = text.by_ref().take(more as u64).read_to_end(&mut bytes).map_err(failed)? < more;
            let head =
                Head { bytes: &bytes, ending: if is_all { Ending::Final } else { Ending::Open }, format, options };
            match bytes.len() > LONGEST_RECORD {
                true if !head.has_row() => return Err(too_long(name)),
                is_long if is_long || is_all || head.is_enough() => break head,
                _ => {}
            }
        };
        let (layout, start) = head.layout(name)?;
        let table = Self::new(layout, start, options, Some(location), head.ending == Ending::Final);
        if table.may_retype() {
            table.read_until_decided()?;
        }
        Ok(table)
    }

    pub fn piped(name: &str, stream: Stream, format: Option<Format>, options: &Arc<ReadOptions>) -> Result<Self> {
        let failed = |error| Error::input(name, error);
        let mut text = decoded(name, stream, options).and_then(Stream::spawn).map_err(failed)?;
        let mut length = 0;
        // A live source may be slow, so the sample is what has come once there is a row.
        let (mut layout, start) = loop {
            let bytes = text.peek(length + 1, SAMPLE.max(2 * length)).map_err(failed)?;
            let ending = if bytes.len() == length { Ending::Final } else { Ending::Open };
            let head = Head { bytes, ending, format, options };
            length = bytes.len();
            if ending == Ending::Final || head.has_row() {
                break head.layout(name)?;
            } else if length > LONGEST_RECORD {
                return Err(too_long(name));
            }
        };
        // A pipe cannot be read again, so a member that may come later must have its column now.
        for (name, _) in options.types() {
            if layout.header().is_none() && !layout.columns().iter().any(|column| same_name(&column.name, name)) {
                layout.add_column(name, options)?;
                layout.observe(&Chunk { bytes: vec![], line: 0 }, &[layout.columns().len() - 1], options)?;
            }
        }
        let table = Self::new(layout, start, options, None, true);
        *lock(&table.0.pipe) = Some(Box::new(std::io::BufReader::new(text)));
        Ok(table)
    }

    fn new(
        layout: Layout,
        start: Start,
        options: &Arc<ReadOptions>,
        location: Option<Location>,
        is_settled: bool,
    ) -> Self {
        Self(Arc::new(Shared {
            layout: Mutex::new(Arc::new(layout)),
            precedents: Mutex::default(),
            options: options.clone(),
            location,
            pipe: Mutex::default(),
            start,
            is_settled: is_settled.into(),
        }))
    }

    fn layout(&self) -> Arc<Layout> {
        lock(&self.0.layout).clone()
    }

    fn chunks(&self) -> Result<Chunks> {
        let layout = self.layout();
        let Start { offset, line } = self.0.start;
        let name = layout.name();
        let text = match &self.0.location {
            Some(location) => location.reader().and_then(|bytes| decoded(name, bytes, &self.0.options)),
            None => lock(&self.0.pipe).take().ok_or_else(|| std::io::Error::other("it can be read only once")),
        };
        let at_data =
            |mut text: Bytes| std::io::copy(&mut text.by_ref().take(offset as u64), &mut std::io::sink()).map(|_| text);
        let text = text.and_then(at_data).map_err(|error| Error::input(name, error))?;
        Ok(Chunks::new(name.clone(), text, line, layout.syntax().clone(), self.0.location.is_none()))
    }

    /// Reads on while a column that matters has shown no value, or only values that read two ways.
    fn read_until_decided(&self) -> Result<()> {
        let mut layout = Layout::clone(&self.layout());
        let mut chunks = None;
        while let open = decide::undecided(&layout, &self.0.options)
            && !open.is_empty()
            && let Some(chunk) = chunks.get_or_insert_with(|| self.chunks()).as_mut().ok().and_then(Iterator::next)
        {
            layout.observe(&chunk?, &open, &self.0.options)?;
        }
        *lock(&self.0.layout) = Arc::new(layout);
        chunks.transpose().map(drop)
    }

    fn decide(&self, precedents: &Arc<Precedents>) -> Result<()> {
        *lock(&self.0.precedents) = precedents.clone();
        let mut layout = lock(&self.0.layout);
        let readings = decide::readings(&layout, precedents, &self.0.options)?;
        Arc::make_mut(&mut layout).set_readings(readings);
        Ok(())
    }

    pub fn is_delimited(&self) -> bool {
        self.layout().header().is_some()
    }

    /// What may be wrong with its header, if that lacks the job's time column.
    pub fn header_advice(&self) -> Option<String> {
        let layout = self.layout();
        layout.header()?.advice.as_ref().map(|advice| format!("The header of {} {advice}", layout.name()))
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
            (0..layout.columns().len()).filter(|&at| needed(&layout.columns()[at].name)).collect()
        };
        let mut chunks = self.chunks()?.peekable();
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
        if self.0.location.is_none() || (parsed.too_narrow.is_empty() && !parsed.lacks_column) {
            return Ok(None);
        }
        let mut current = lock(&self.0.layout);
        if !Arc::ptr_eq(&current, layout) {
            return Ok(Some(current.clone()));
        }
        let mut wider = Layout::clone(layout);
        wider.observe(chunk, &parsed.too_narrow, &self.0.options)?;
        let mut readings = decide::readings(&wider, &lock(&self.0.precedents), &self.0.options)?;
        let mut has_changed = readings.len() > layout.columns().len();
        for (new, old) in readings.iter_mut().zip(layout.columns()) {
            match decide::widens(&old.reading, new) {
                true => has_changed = true,
                false => *new = old.reading.clone(),
            }
        }
        wider.set_readings(readings);
        Ok(has_changed.then(|| {
            *current = Arc::new(wider);
            current.clone()
        }))
    }

    /// Reads the `wanted` columns of a chunk, widening them as need be, if `allow` lets the layout change so.
    fn read(
        &self,
        chunk: &Chunk,
        mut layout: Arc<Layout>,
        wanted: impl Fn(&Layout) -> Vec<usize>,
        allow: impl Fn(&Layout, &Layout) -> Result<()>,
    ) -> Result<Decoded> {
        let options = &self.0.options;
        let Parsed { mut batch, faults, .. } = loop {
            let parsed = parse(&layout, chunk, &wanted(&layout), options)?;
            let Some(wider) = self.widen(&layout, chunk, &parsed)? else { break parsed };
            allow(&layout, &wider)?;
            layout = wider;
        };
        let mut fault = None;
        if let Some(Fault { bad, is_fatal }) = faults.iter().find(|fault| fault.is_fatal || !options.skips_bad_lines())
        {
            let skip = if *is_fatal { "" } else { ". To pass over such lines, give --on-error skip" };
            let error =
                Error::input(layout.place(bad.line.unwrap_or(chunk.line)), format_args!("{}{skip}", bad.reason));
            if self.0.location.is_some() {
                return Err(error);
            }
            // A pipe cannot be read again, so the rows before the fault still count.
            batch = batch.slice(0, bad.row);
            fault = Some(error);
        }
        if options.skips_bad_lines() {
            batch = mark_bad_lines(batch, layout.name(), faults.into_iter().map(|fault| fault.bad))?;
        }
        Ok(Decoded { batch, fault })
    }
}

/// Whether a run can go on with `wider`: the rows that it has had stay right, and its types hold the new ones.
fn suits(request: &Request, old: &Layout, wider: &Layout, options: &ReadOptions) -> bool {
    let keeps_values = |(&index, kind): (&usize, _)| {
        let old = &old.columns()[index].reading;
        let new = &wider.columns()[index].reading;
        old == new || (old.mark == new.mark && holds(kind, &new.kind))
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
        Ok(Box::new(self.chunks()?.map(move |chunk| {
            let chunk = chunk?;
            let table = table.clone();
            let layout = layout.clone();
            let request = request.clone();
            let batch_size = request.batch_size;
            let read = move || {
                let allow = |old: &Layout, wider: &Layout| match suits(&request, old, wider, &table.0.options) {
                    true => Ok(()),
                    false => Err(Error::Retyped(format!(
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
