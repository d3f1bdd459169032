//! A table for people to read.

use std::borrow::Cow;
use std::io::{self, Write};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use unicode_width::UnicodeWidthStr;

use super::sink::{Bytes, Sink, io_error};
use super::times::printable_times;

/// A longer cell does not widen its column.
const WIDEST: usize = 80;

/// `text` with its control characters escaped, so that data cannot drive a terminal.
///
/// ```
/// assert_eq!(panewise_io::printable("a\x1b[2J"), "a\\u{1b}[2J");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect::<String>()
        .into()
}

/// Columns are as wide as the rows so far need, so a live table needs no look ahead.
pub(super) struct TableSink {
    bytes: Bytes,
    schema: SchemaRef,
    widths: Vec<usize>,
}

impl TableSink {
    pub fn new(bytes: Bytes, schema: &SchemaRef) -> Self {
        Self { bytes, schema: schema.clone(), widths: vec![] }
    }

    fn line(&mut self, cells: &[String]) -> io::Result<()> {
        let mut line = String::new();
        for ((cell, &width), field) in cells.iter().zip(&self.widths).zip(self.schema.fields()) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line += &if field.data_type().is_numeric() {
                format!("{padding}{cell}  ")
            } else {
                format!("{cell}{padding}  ")
            };
        }
        writeln!(self.bytes, "{}", line.trim_end())
    }

    /// Writes rows of cells, under the header if they are the first.
    pub fn write_rows(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        let names: Vec<_> = self.schema.fields().iter().map(|field| printable(field.name()).into_owned()).collect();
        let is_first = self.widths.is_empty();
        self.widths.resize(names.len(), 0);
        for cells in rows.iter().chain([&names]) {
            self.widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = cell.width().min(WIDEST).max(*width));
        }
        if is_first {
            self.line(&names)?;
            self.line(&self.widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>())?;
        }
        rows.iter().try_for_each(|cells| self.line(cells))
    }

    pub fn write_footer(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.bytes, "{text}")
    }
}

/// The cells of each row, fit to print.
pub(super) fn cells(columns: &[ArrayRef]) -> Result<Vec<Vec<String>>, ArrowError> {
    let options = FormatOptions::default().with_null("null");
    let rows = columns.first().map_or(0, |column| column.len());
    let columns = columns.iter().map(printable_times).collect::<Result<Vec<_>, _>>()?;
    let columns =
        columns.iter().map(|column| ArrayFormatter::try_new(column, &options)).collect::<Result<Vec<_>, _>>()?;
    let row = |row: usize| {
        columns.iter().map(|column| Ok(printable(&column.value(row).try_to_string()?).into_owned())).collect()
    };
    (0..rows).map(row).collect()
}

impl Sink for TableSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.write_rows(&cells(batch.columns()).map_err(io_error)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.bytes.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.write_rows(&[])?;
        self.bytes.flush()
    }
}
