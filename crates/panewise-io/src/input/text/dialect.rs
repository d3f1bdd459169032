//! Delimited text: where its records end, and their cells.
//!
//! No crate does this here, because they all read a quote that closes badly without a word, and that is
//! how rows get swallowed.

use std::ops::Range;

use memchr::{memchr_iter, memchr2, memchr3};

use super::record::{Kind, Record, TextEnd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Delimiter {
    Byte(u8),
    /// Runs of spaces and tabs. Those at either end of a line separate nothing.
    Blanks,
}

impl Delimiter {
    #[inline]
    fn is(self, byte: u8) -> bool {
        match self {
            Self::Byte(delimiter) => byte == delimiter,
            Self::Blanks => byte == b' ' || byte == b'\t',
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub delimiter: Delimiter,
    pub quote: Option<u8>,
    /// It works inside quotes or, where there is no quoting, everywhere.
    pub escape: Option<u8>,
}

/// The cells of one record.
#[derive(Default)]
pub(super) struct Cells {
    /// In the record itself if that is plain, and otherwise in `unquoted`.
    spans: Vec<Range<usize>>,
    unquoted: Vec<u8>,
    is_plain: bool,
    /// Whether each began with a quote, unless the record is plain.
    are_quoted: Vec<bool>,
    /// The cells in which text follows the closing quote. They keep their quotes.
    sloppy: Vec<usize>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// A cell of `record`, which they were split from. One that it lacks is empty.
    #[inline]
    pub fn get<'a>(&'a self, record: &'a [u8], index: usize) -> &'a [u8] {
        let source = if self.is_plain { record } else { &self.unquoted };
        self.spans.get(index).map_or(&[], |span| &source[span.clone()])
    }

    /// The number of cells up to the last that has something in it. 0x1A is the end-of-file mark of DOS.
    #[inline]
    pub fn width(&self, record: &[u8]) -> usize {
        (0..self.len())
            .rfind(|&index| !matches!(self.get(record, index).trim_ascii(), [] | [0x1A]))
            .map_or(0, |last| last + 1)
    }

    #[inline]
    pub fn is_quoted(&self, index: usize) -> bool {
        !self.is_plain && self.are_quoted.get(index) == Some(&true)
    }

    pub fn sloppy(&self) -> &[usize] {
        &self.sloppy
    }
}

impl Dialect {
    /// The byte without which every line is a plain record.
    pub fn special(self) -> Option<u8> {
        self.quote.or(self.escape)
    }

    /// Where the quoted text that starts at `from` closes.
    #[inline]
    fn closing_quote(self, text: &[u8], mut from: usize, quote: u8) -> Option<usize> {
        loop {
            let at = from + memchr2(quote, self.escape.unwrap_or(quote), text.get(from..)?)?;
            if text[at] == quote && text.get(at + 1) != Some(&quote) {
                return Some(at);
            }
            from = at + 2;
        }
    }

    /// The record at the start of `text`, if it is whole.
    #[inline]
    pub fn record(self, text: &[u8], ending: TextEnd) -> Option<Record> {
        let Some(special) = self.special() else { return Record::to_line_end(text, 0, Kind::Plain, ending) };
        let mut from = 0;
        let mut kind = Kind::Plain;
        while let Some(at) = text.get(from..).and_then(|rest| memchr3(b'\n', b'\r', special, rest)).map(|at| from + at)
        {
            if text[at] != special {
                return Some(Record { length: at, kind });
            }
            if self.quote.is_none() {
                kind = Kind::Quoted;
                from = at + if text[at + 1..].starts_with(b"\r\n") { 3 } else { 2 };
                continue;
            }
            from = at + 1;
            // Only a quote that begins a cell opens one; `5" disk` is plain text.
            if at > 0 && !self.delimiter.is(text[at - 1]) {
                continue;
            }
            let closing = self.closing_quote(text, from, special);
            let after = closing
                .and_then(|closing| text[closing + 1..].iter().find(|byte| **byte != b' ' || self.delimiter.is(b' ')));
            if after.is_none() && ending == TextEnd::Open {
                return None;
            }
            let ends_cell = after.is_none_or(|&byte| self.delimiter.is(byte) || byte == b'\n' || byte == b'\r');
            // One that opens on one line and closes badly on another was a stray, and the lines between are rows.
            match closing.filter(|&closing| ends_cell || memchr2(b'\n', b'\r', &text[from..closing]).is_none()) {
                Some(closing) => from = closing + 1,
                None => return Record::to_line_end(text, from, Kind::Unclosed, ending),
            }
            kind = Kind::Quoted;
        }
        (ending == TextEnd::Final).then_some(Record { length: text.len(), kind })
    }

    #[inline]
    pub fn split(self, record: &[u8], kind: Kind, cells: &mut Cells) {
        cells.spans.clear();
        cells.sloppy.clear();
        let (Delimiter::Byte(delimiter), Kind::Plain) = (self.delimiter, kind) else {
            return self.unquote(record, cells);
        };
        cells.is_plain = true;
        let mut start = 0;
        for end in memchr_iter(delimiter, record) {
            cells.spans.push(start..end);
            start = end + 1;
        }
        cells.spans.push(start..record.len());
    }

    fn unquote(self, record: &[u8], cells: &mut Cells) {
        cells.is_plain = false;
        cells.unquoted.clear();
        cells.are_quoted.clear();
        let is_blanks = self.delimiter == Delimiter::Blanks;
        let mut rest = if is_blanks { record.trim_ascii() } else { record };
        loop {
            let start = cells.unquoted.len();
            let written = rest;
            let opening = self.quote.filter(|quote| rest.first() == Some(quote));
            let closing = opening.and_then(|quote| self.closing_quote(rest, 1, quote));
            if let Some(closing) = closing {
                self.copy_quoted(&rest[1..closing], &mut cells.unquoted);
                rest = &rest[closing + 1..];
            }
            let bare = cells.unquoted.len();
            rest = self.copy_bare(rest, &mut cells.unquoted);
            if closing.is_some() && !cells.unquoted[bare..].trim_ascii().is_empty() {
                cells.sloppy.push(cells.spans.len());
                cells.unquoted.truncate(start);
                cells.unquoted.extend_from_slice(&written[..written.len() - rest.len()]);
            }
            cells.are_quoted.push(closing.is_some());
            cells.spans.push(start..cells.unquoted.len());
            let Some((_, next)) = rest.split_first() else { return };
            rest = if is_blanks { next.trim_ascii_start() } else { next };
        }
    }

    fn copy_quoted(self, mut text: &[u8], to: &mut Vec<u8>) {
        let quote = self.quote.unwrap_or_default();
        let escape = self.escape.unwrap_or(quote);
        while let Some(at) = memchr2(quote, escape, text).filter(|at| at + 1 < text.len()) {
            // An escape before anything else, as in `C:\temp`, is text.
            let is_dropped = text[at + 1] == quote || text[at + 1] == escape;
            to.extend_from_slice(&text[..at + usize::from(!is_dropped)]);
            to.push(text[at + 1]);
            text = &text[at + 2..];
        }
        to.extend_from_slice(text);
    }

    /// Copies up to the next delimiter, and gives the rest from there.
    fn copy_bare<'a>(self, mut text: &'a [u8], to: &mut Vec<u8>) -> &'a [u8] {
        let escape = self.escape.filter(|_| self.quote.is_none());
        loop {
            let at =
                text.iter().position(|&byte| self.delimiter.is(byte) || Some(byte) == escape).unwrap_or(text.len());
            to.extend_from_slice(&text[..at]);
            text = match &text[at..] {
                [first, second, rest @ ..] if Some(*first) == escape => {
                    let is_dropped = self.delimiter.is(*second) || [*first, b'\n', b'\r'].contains(second);
                    to.extend_from_slice(&text[at + usize::from(is_dropped)..at + 2]);
                    rest
                }
                [last] if Some(*last) == escape => {
                    to.push(*last);
                    &[]
                }
                rest => return rest,
            };
        }
    }
}
