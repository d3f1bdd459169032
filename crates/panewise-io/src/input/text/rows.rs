//! A chunk's records, one at a time: as cells by column, or as a line that cannot be read.

use hashbrown::HashMap;
use memchr::{memchr, memchr2, memmem, memrchr2};
use panewise::host::Message;
use panewise_core::internal::message;

use super::chunks::Chunk;
use super::dialect::{Cells, Delimiter};
use super::header::Header;
use super::infer::Setting;
use super::json::{self, Member, Value};
use super::record::{Kind, TextEnd, count_lines};
use super::syntax::{Form, Syntax};
use crate::input::ReadOptions;

const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

/// The members of the current JSON object, by column.
#[derive(Default)]
struct Object<'a> {
    names: Vec<String>,
    by_name: HashMap<String, usize>,
    by_lower_name: HashMap<String, usize>,
    /// `None` where the object lacks the member, and `Some(None)` where that is null.
    values: Vec<Option<Option<Value<'a>>>>,
    present: Vec<usize>,
    repeated: Vec<usize>,
    members: Vec<Member<'a>>,
}

impl<'a> Object<'a> {
    fn add_column(&mut self, name: &str) -> usize {
        let column = self.names.len();
        self.names.push(name.into());
        self.by_name.insert(name.into(), column);
        self.by_lower_name.entry(name.to_lowercase()).or_insert(column);
        self.values.push(None);
        column
    }

    fn put(&mut self, column: usize, value: Option<Value<'a>>) {
        match self.values[column].replace(value) {
            Some(_) => self.repeated.push(column),
            None => self.present.push(column),
        }
    }

    fn read(&mut self, text: &'a [u8]) -> Result<(), Message> {
        for column in self.present.drain(..) {
            self.values[column] = None;
        }
        self.repeated.clear();
        let mut members = std::mem::take(&mut self.members);
        let mut inexact = vec![];
        json::members(text, &mut members)?;
        for (name, value) in members.drain(..) {
            match self.by_name.get(&*name) {
                Some(&column) => self.put(column, value),
                None => inexact.push((name, value)),
            }
        }
        // Members of one object that differ in case are two columns; in different objects they are one.
        for (name, value) in inexact {
            let name = name.trim();
            let similar = self.by_lower_name.get(&name.to_lowercase()).filter(|column| self.values[**column].is_none());
            let column = self.by_name.get(name).or(similar).copied().unwrap_or_else(|| self.add_column(name));
            self.put(column, value);
        }
        self.members = members;
        Ok(())
    }
}

/// Whether `text` has bytes that did not fit its encoding. `were_replaced` says that those have become U+FFFD.
fn is_garbled(text: &[u8], were_replaced: bool) -> bool {
    std::str::from_utf8(text).is_err() || (were_replaced && memmem::find(text, REPLACEMENT).is_some())
}

pub(super) struct Records<'a> {
    syntax: &'a Syntax,
    /// `None` for JSON.
    header: Option<&'a Header>,
    options: &'a ReadOptions,
    text: &'a [u8],
    /// Whether all of `text` fits its encoding and has no NUL, so that no record need be checked.
    is_clean: bool,
    /// Whether a cell without quotes is a [literal](Setting::Literal).
    has_literals: bool,
    /// The current record, and where it starts.
    record: &'a [u8],
    kind: Kind,
    start: usize,
    /// An offset up to which lines have been counted, and the line that it is on.
    counted: usize,
    line: u64,
    cells: Cells,
    object: Object<'a>,
}

impl<'a> Records<'a> {
    /// `names` are those of the columns so far.
    pub fn new<'n>(
        chunk: &'a Chunk,
        syntax: &'a Syntax,
        header: Option<&'a Header>,
        names: impl Iterator<Item = &'n str>,
        options: &'a ReadOptions,
    ) -> Self {
        let text = &chunk.bytes[..];
        let mut object = Object::default();
        if header.is_none() {
            for name in names {
                _ = object.add_column(name);
            }
        }
        Self {
            syntax,
            header,
            options,
            text,
            is_clean: !is_garbled(text, syntax.is_transcoded) && memchr(0, text).is_none(),
            has_literals: options.text().mark.is_none()
                && header.is_some_and(|header| header.dialect.delimiter == Delimiter::Byte(b',')),
            record: &[],
            kind: Kind::Blank,
            start: 0,
            counted: 0,
            line: chunk.line,
            cells: Cells::default(),
            object,
        }
    }

    /// Moves to the next line that is neither blank nor the header again. It gives what is wrong with
    /// that line, if anything is, and `None` at the end.
    #[inline]
    pub fn advance(&mut self) -> Option<Result<(), Message>> {
        loop {
            self.start += self.record.len();
            self.record = &[];
            let record = self.syntax.record(&self.text[self.start..], TextEnd::Final)?;
            self.record = &self.text[self.start..self.start + record.length];
            self.kind = record.kind;
            let is_row = match self.header {
                _ if record.kind == Kind::Blank => Ok(false),
                Some(header) => self.read_cells(header),
                None => self.read_object(),
            };
            match is_row {
                Ok(false) => {}
                outcome => return Some(outcome.map(drop).map_err(|detail| self.nul_fault().unwrap_or(detail))),
            }
        }
    }

    /// Whether a cell has bytes that do not fit the encoding.
    pub fn is_garbled(&self, column: usize) -> bool {
        let were_replaced = || self.syntax.is_transcoded || (self.header.is_none() && is_garbled(self.record, false));
        !self.is_clean && self.cell(column).is_some_and(|cell| is_garbled(cell, were_replaced()))
    }

    /// What to say of a line that cannot be read, if it has a NUL.
    pub fn nul_fault(&self) -> Option<Message> {
        let fault = "it has NUL bytes, such as a power cut leaves in a file; mend the line";
        (!self.is_clean && self.record.contains(&0)).then(|| fault.into())
    }

    fn read_object(&mut self) -> Result<bool, Message> {
        let is_blank = || self.record.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0x1A);
        let each = match self.syntax.form {
            Form::JsonMessages => "message",
            _ if is_blank() => return Ok(false),
            Form::JsonLines => "line",
            _ => "element",
        };
        self.object
            .read(self.record)
            .map(|()| true)
            .map_err(|cause| message!("{cause}; each {each} must be one JSON object"))
    }

    #[inline]
    fn read_cells(&mut self, header: &Header) -> Result<bool, Message> {
        if self.kind == Kind::Unclosed {
            let cure = message!(
                "close it, or give `--quote none` if quotes are plain text here, or --escape if they are escaped"
            );
            return Err(message!("a quote opens here and never closes at the end of a cell; {cure}"));
        }
        header.dialect.split(self.record, self.kind, &mut self.cells);
        if let Some(line) = self.line_that_swallows_rows(header) {
            // The lines after it are read anew, so that each is a row or is counted as bad.
            self.record = line;
            let cure = message!(
                "give `--quote none` if quotes are plain text here, or `--quote '\"'` if the cell is meant so"
            );
            return Err(message!("a quote opens here and runs over lines that look like rows; {cure}"));
        }
        let count = self.cells.len();
        let width = self.cells.width(self.record);
        let expected = header.names.len();
        if width == 0
            || [Some(&header.names), header.replaced.as_ref()].into_iter().flatten().any(|names| self.is(names, width))
        {
            return Ok(false);
        }
        let is_short = count < expected && !self.options.text().pads_rows;
        if width <= expected && count <= header.most_cells && !is_short {
            return Ok(true);
        }
        let cure = match () {
            () if self.has_escaped_quote() => message!("`--escape '\\'`"),
            () if is_short => message!("--pad-rows if its last cells are empty"),
            () => message!("--delimiter, or --columns if the header lacks a name"),
        };
        Err(message!("it has {count} cells where the header has {expected}; mend the line, or give {cure}"))
    }

    /// Whether the current line, which has `width` cells, is the header `names`.
    #[inline]
    fn is(&self, names: &[String], width: usize) -> bool {
        let is_name = |(index, name): (usize, &String)| {
            self.cells.get(self.record, index).trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        };
        width == names.len() && names.iter().enumerate().all(is_name)
    }

    pub fn has_escaped_quote(&self) -> bool {
        let quote = self.header.and_then(|header| header.dialect.quote.filter(|_| header.dialect.escape.is_none()));
        quote.is_some_and(|quote| self.record.windows(2).any(|pair| pair == [b'\\', quote]))
    }

    /// Whether the current line, which cannot be read, is a header with other columns or another order.
    pub fn is_other_header(&self) -> bool {
        let Some(header) = self.header.filter(|_| self.kind != Kind::Unclosed) else { return false };
        let names: hashbrown::HashSet<_> =
            header.names.iter().map(|name| name.to_ascii_lowercase().into_bytes()).collect();
        let cells = (0..self.cells.len()).map(|index| self.cells.get(self.record, index).trim_ascii());
        let shared = cells.filter(|cell| !cell.is_empty() && names.contains(&cell.to_ascii_lowercase())).count();
        shared >= 2 && 2 * shared >= header.names.len().min(self.cells.len())
    }

    /// The first line of the current record, if a quote that opens there has run on to the end of a later row.
    #[inline]
    fn line_that_swallows_rows(&self, header: &Header) -> Option<&'a [u8]> {
        if self.kind != Kind::Quoted || self.options.text().is_quote_stated {
            return None;
        }
        let first = &self.record[..memchr2(b'\n', b'\r', self.record)?];
        let last = &self.record[memrchr2(b'\n', b'\r', self.record)? + 1..];
        header.are_rows([first, last], self.options).then_some(first)
    }

    /// `None` for a null.
    #[inline]
    pub fn cell(&self, column: usize) -> Option<&[u8]> {
        let Some(header) = self.header else { return self.value(column).map(|value| value.text.as_bytes()) };
        let cell = self.cells.get(self.record, column);
        Some(if header.spaced { cell.trim_ascii() } else { cell }).filter(|cell| !cell.is_empty())
    }

    #[inline]
    fn value(&self, column: usize) -> Option<&Value<'a>> {
        self.object.values.get(column)?.as_ref()?.as_ref()
    }

    #[inline]
    pub fn setting(&self, column: usize) -> Setting {
        match self.header {
            Some(_) if self.has_literals && !self.cells.is_quoted(column) => Setting::Literal,
            Some(_) => Setting::Other,
            None if self.value(column).is_some_and(|value| value.is_string) => Setting::JsonString,
            None => Setting::Literal,
        }
    }

    /// The columns that the current JSON object has, and those that it has twice.
    pub fn present(&self) -> &[usize] {
        &self.object.present
    }

    pub fn repeated(&self) -> &[usize] {
        &self.object.repeated
    }

    /// The columns in whose cell text follows the closing quote.
    pub fn sloppy(&self) -> &[usize] {
        self.cells.sloppy()
    }

    /// The names of the JSON members met so far, from the column `first` on.
    pub fn members_from(&self, first: usize) -> &[String] {
        self.object.names.get(first..).unwrap_or_default()
    }

    pub fn is_clean(&self) -> bool {
        self.is_clean
    }

    pub fn record(&self) -> &'a [u8] {
        self.record
    }

    /// The number of the line that the current record starts on.
    pub fn line(&mut self) -> u64 {
        self.line += count_lines(&self.text[self.counted..self.start]);
        self.counted = self.start;
        self.line
    }
}
