//! Cutting text into runs of whole records, which can then be parsed in parallel.

use std::io::Read;
use std::sync::Arc;

use super::decode::Bytes;
use super::record::{Kind, TextEnd, count_lines};
use super::syntax::{Form, Syntax};
use crate::{Error, Result};
use panewise::host::Message;
use panewise_core::internal::message;

const CHUNK: usize = 1 << 20;
/// The longest line, or quoted cell.
pub(super) const LONGEST_RECORD: usize = 16 << 20;

/// Whole records, and the number of the line that they start on.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub line: u64,
}

/// How text comes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Stored,
    /// Its records are passed on as they come. If it ends `Open`, a later run gets the line that was cut.
    Live(TextEnd),
}

pub(super) struct Chunks {
    name: Arc<str>,
    /// `None` once it has ended.
    text: Option<Bytes>,
    syntax: Syntax,
    flow: Flow,
    rest: Chunk,
    /// The last byte that was passed on, and the last of those that is not white space.
    last: u8,
    last_visible: u8,
}

impl Chunks {
    /// `text` starts on the line numbered `line`.
    pub fn new(name: Arc<str>, text: Bytes, line: u64, syntax: Syntax, flow: Flow) -> Self {
        Self { name, text: Some(text), syntax, flow, rest: Chunk { bytes: vec![], line }, last: 0, last_visible: 0 }
    }

    fn failed(&self, at: usize, detail: Message) -> Error {
        Error::advising(
            format_args!("{}, line {}", self.name, self.rest.line + count_lines(&self.rest.bytes[..at])),
            detail,
        )
    }

    /// False at the end.
    fn read_more(&mut self) -> Result<bool> {
        let Some(text) = &mut self.text else { return Ok(false) };
        let held = self.rest.bytes.len();
        let bytes = &mut self.rest.bytes;
        let read = if self.flow != Flow::Stored {
            bytes.resize(held + (1 << 16).max(held), 0);
            text.read(&mut bytes[held..]).inspect(|read| bytes.truncate(held + read))
        } else {
            bytes.reserve(CHUNK);
            text.take(CHUNK as u64).read_to_end(bytes)
        };
        let read = read.map_err(|error| match Error::reading(&self.name, &error) {
            passing if passing.is_passing() => passing,
            _ => self.failed(held, message!("{error}; the file may be damaged or cut short")),
        })?;
        // A CR LF that was cut in two is still one line ending.
        if self.last == b'\r' && self.rest.bytes.first() == Some(&b'\n') {
            self.last = self.rest.bytes.remove(0);
        }
        Ok(read > 0)
    }

    /// Where to cut what is too long for one record: after the line of a quote that has not closed.
    fn end_of_stray(&self) -> Result<usize> {
        let first = self.syntax.record(&self.rest.bytes, TextEnd::Final);
        match first.filter(|first| first.kind == Kind::Unclosed && first.length < self.rest.bytes.len()) {
            Some(stray) => Ok(stray.length),
            None => {
                Err(self.failed(0, message!("the line is longer than 16 MiB; if it is not text, give --input-format")))
            }
        }
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while self.text.is_some() {
            if !self.read_more()? {
                self.text = None;
            }
            let end = match self.syntax.last_boundary(&self.rest.bytes) {
                _ if self.text.is_none() && self.flow != Flow::Live(TextEnd::Open) => self.rest.bytes.len(),
                0 if self.rest.bytes.len() > LONGEST_RECORD => self.end_of_stray()?,
                end => end,
            };
            let bytes = &self.rest.bytes[..end];
            self.last = bytes.last().copied().unwrap_or(self.last);
            self.last_visible = bytes.trim_ascii_end().last().copied().unwrap_or(self.last_visible);
            if self.text.is_none()
                && matches!(self.syntax.form, Form::JsonObjects { in_array: true })
                && self.last_visible != b']'
            {
                return Err(self.failed(end, "the array does not end with ]; check that the file is whole".into()));
            }
            if end > 0 {
                let bytes = self.rest.bytes.split_off(end);
                let rest = Chunk { bytes, line: self.rest.line + count_lines(&self.rest.bytes) };
                return Ok(Some(std::mem::replace(&mut self.rest, rest)));
            }
        }
        Ok(None)
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk().inspect_err(|_| self.text = None).transpose()
    }
}
