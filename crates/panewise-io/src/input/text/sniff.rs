//! A text file's layout, from its first bytes.

use super::chunks::Chunk;
use super::header::{self, Refusal};
use super::layout::Layout;
use super::options::Names;
use super::record::{Kind, TextEnd, count_lines};
use super::syntax::{Form, Syntax};
use crate::input::Format;
use crate::input::ReadOptions;
use crate::{Error, Result};
use panewise_core::internal::message;

/// The first bytes of an input.
pub(super) struct Head<'a> {
    pub bytes: &'a [u8],
    pub ending: TextEnd,
    pub is_transcoded: bool,
    pub format: Option<Format>,
    pub options: &'a ReadOptions,
}

impl Head<'_> {
    fn syntax(&self, form: Form) -> Syntax {
        Syntax { form, comment: self.options.text().comment.clone(), is_transcoded: self.is_transcoded }
    }

    /// How many whole records of `form` it has, that are not blank.
    fn count(&self, form: Form) -> usize {
        let is_visible = |(start, record): &(usize, super::record::Record)| {
            record.kind != Kind::Blank && !self.bytes[*start..start + record.length].trim_ascii().is_empty()
        };
        self.syntax(form).records(self.bytes, TextEnd::Open).filter(is_visible).count()
    }

    /// `None` for delimited text.
    fn json_form(&self) -> Option<Form> {
        let lines = self.syntax(Form::JsonLines);
        let (start, _) = lines.records(self.bytes, TextEnd::Final).find(|(_, record)| record.kind != Kind::Blank)?;
        let (first, rest) = self.bytes[start..].trim_ascii_start().split_first()?;
        let may_be_json = matches!(self.format, None | Some(Format::Jsonl));
        match (first, rest.trim_ascii_start().first()) {
            (b'[', Some(b'{' | b']') | None) if may_be_json => Some(Form::JsonObjects { in_array: true }),
            (b'{', _) if may_be_json && (rest.starts_with(b"\n") || rest.starts_with(b"\r")) => {
                Some(Form::JsonObjects { in_array: false })
            }
            (b'{', _) if may_be_json || rest.starts_with(b"\"") => Some(Form::JsonLines),
            _ => (self.format == Some(Format::Jsonl)).then_some(Form::JsonLines),
        }
    }

    /// Whether it has a whole row, which is all that a live source can be asked for.
    pub fn has_row(&self) -> bool {
        let starts_with_row =
            || self.options.text().names != Names::Header && header::has_value(self.bytes, self.options);
        match self.json_form() {
            Some(form) => self.count(form) > 0,
            None => self.count(Form::JsonLines) > usize::from(!starts_with_row()),
        }
    }

    /// Whether it has enough rows to infer types from.
    pub fn is_enough(&self) -> bool {
        self.count(self.json_form().unwrap_or(Form::JsonLines)) > 20
    }

    /// The whole records from `start` on.
    fn records(&self, start: usize, syntax: &Syntax) -> &[u8] {
        let rest = &self.bytes[start..];
        if self.ending == TextEnd::Final { rest } else { &rest[..syntax.last_boundary(rest)] }
    }

    /// The layout of the input called `name`, with the evidence of these rows.
    pub fn layout(&self, name: &str) -> Result<Layout> {
        let Self { bytes, options, .. } = *self;
        let looked_at = &bytes[..bytes.len().min(4096)];
        let looked_at = if self.format.is_some() {
            looked_at.split(|byte| *byte == b'\n').next().unwrap_or_default()
        } else {
            looked_at
        };
        if looked_at.iter().filter(|byte| **byte == 0).count() > 1 {
            let detail = message!(
                "it has NUL bytes, so it is not Parquet, Arrow, or text in UTF-8; leave it out, save it as UTF-8, \
                          or give --input-format or --encoding"
            );
            return Err(Error::advising(name, detail));
        }
        let line_at = |offset: usize| 1 + options.text().skip_lines.unwrap_or(0) + count_lines(&bytes[..offset]);
        let json = self.json_form();
        let lines = self.records(0, &self.syntax(Form::JsonLines));
        let header = json.map_or_else(|| header::find(lines, self.format == Some(Format::Tsv), options), |_| Ok(None));
        let header = header
            .map_err(|Refusal { at, detail }| Error::advising(format_args!("{name}, line {}", line_at(at)), detail))?;
        let offset = header.as_ref().map_or(0, |header| header.end);
        let form = header.as_ref().map(|header| Form::Delimited(header.dialect)).or(json).unwrap_or(Form::JsonLines);
        let syntax = self.syntax(form);
        let sample = Chunk { bytes: self.records(offset, &syntax).to_vec(), line: line_at(offset) };
        let mut layout = Layout::new(name, syntax, header, sample.line, options)?;
        let is_read = |index: &usize| options.reads(&layout.columns()[*index].name);
        let read: Vec<_> = (0..layout.columns().len()).filter(is_read).collect();
        layout.observe(&sample, &read, options)?;
        if self.ending == TextEnd::Final {
            layout.take_as_whole();
        }
        Ok(layout)
    }
}
