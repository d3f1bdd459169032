//! Where the records of any text end.

use memchr::{memchr, memrchr2};

use super::dialect::Dialect;
use super::json;
use super::record::{Kind, Record, TextEnd};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Delimited(Dialect),
    JsonLines,
    /// Lines that were messages, and of which none is passed over.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    JsonMessages,
    /// Objects that may span lines or share one, in an array or one after another.
    JsonObjects {
        in_array: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Syntax {
    pub form: Form,
    /// What a line that is a comment begins with.
    pub comment: Option<Vec<u8>>,
    /// Whether U+FFFD stands for bytes that did not fit the encoding.
    pub is_transcoded: bool,
}

impl Syntax {
    /// The record at the start of `text`, if it is whole.
    #[inline]
    pub fn record(&self, text: &[u8], ending: TextEnd) -> Option<Record> {
        let blank = |length| Some(Record { length, kind: Kind::Blank });
        match text {
            [] => None,
            [b'\r', b'\n', ..] => blank(2),
            [b'\n' | b'\r', ..] => blank(1),
            // Files that were joined keep their marks.
            _ if text.starts_with(BYTE_ORDER_MARK) => blank(BYTE_ORDER_MARK.len()),
            _ if self.comment.as_ref().is_some_and(|comment| text.starts_with(comment)) => {
                Record::to_line_end(text, 0, Kind::Blank, ending)
            }
            _ => match self.form {
                Form::Delimited(dialect) => dialect.record(text, ending),
                Form::JsonLines | Form::JsonMessages => Record::to_line_end(text, 0, Kind::Plain, ending),
                Form::JsonObjects { .. } => json::object(text, ending),
            },
        }
    }

    /// The whole records of `text`, each with where it starts.
    pub fn records<'a>(&'a self, text: &'a [u8], ending: TextEnd) -> impl Iterator<Item = (usize, Record)> + 'a {
        let mut end = 0;
        std::iter::from_fn(move || {
            let record = self.record(&text[end..], ending)?;
            end += record.length;
            Some((end - record.length, record))
        })
    }

    /// The end of the last whole record of `text`, of which more may follow.
    pub fn last_boundary(&self, text: &[u8]) -> usize {
        let are_lines = match self.form {
            Form::Delimited(dialect) => dialect.special().is_none_or(|special| memchr(special, text).is_none()),
            Form::JsonLines | Form::JsonMessages => true,
            Form::JsonObjects { .. } => false,
        };
        match are_lines {
            true => memrchr2(b'\n', b'\r', text).map_or(0, |at| at + 1),
            false => self.records(text, TextEnd::Open).last().map_or(0, |(start, record)| start + record.length),
        }
    }
}
