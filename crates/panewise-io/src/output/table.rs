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

/// Lays out rows as text, as the command prints them. Columns are as wide as the rows so far need, so a live table
/// needs no look ahead.
///
/// ```
/// # use std::sync::Arc;
/// # use arrow::array::{ArrayRef, Int64Array, RecordBatch};
/// use panewise_io::TableText;
///
/// let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7, 42])) as ArrayRef)])?;
/// assert_eq!(TableText::new(batch.schema()).lines(&TableText::cells(batch.columns())?), " n\n──\n 7\n42\n");
/// # Ok::<(), arrow::error::ArrowError>(())
/// ```
pub struct TableText {
    schema: SchemaRef,
    widths: Vec<usize>,
}

impl TableText {
    /// A table that has no lines yet.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, widths: vec![] }
    }

    /// The cells of each row, fit to print.
    pub fn cells(columns: &[ArrayRef]) -> Result<Vec<Vec<String>>, ArrowError> {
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

    /// The next lines: those of these rows of cells, under the header if they are the first.
    pub fn lines(&mut self, rows: &[Vec<String>]) -> String {
        let names: Vec<_> = self.schema.fields().iter().map(|field| printable(field.name()).into_owned()).collect();
        let is_first = self.widths.is_empty();
        self.widths.resize(names.len(), 0);
        for cells in rows.iter().chain([&names]) {
            for (width, cell) in self.widths.iter_mut().zip(cells) {
                *width = cell.width().min(WIDEST).max(*width);
            }
        }
        let mut text = String::new();
        if is_first {
            text += &self.line(&names);
            text += &self.line(&self.widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>());
        }
        text.extend(rows.iter().map(|cells| self.line(cells)));
        text
    }

    fn line(&self, cells: &[String]) -> String {
        let mut line = String::new();
        for ((cell, &width), field) in cells.iter().zip(&self.widths).zip(self.schema.fields()) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line += &if field.data_type().is_numeric() {
                format!("{padding}{cell}  ")
            } else {
                format!("{cell}{padding}  ")
            };
        }
        format!("{}\n", line.trim_end())
    }
}

pub(super) struct TableSink {
    bytes: Bytes,
    table: TableText,
}

impl TableSink {
    pub fn new(bytes: Bytes, schema: &SchemaRef) -> Self {
        Self { bytes, table: TableText::new(schema.clone()) }
    }

    pub fn write_rows(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        self.bytes.write_all(self.table.lines(rows).as_bytes())
    }

    pub fn write_footer(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.bytes, "{text}")
    }
}

impl Sink for TableSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.write_rows(&TableText::cells(batch.columns()).map_err(io_error)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.bytes.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.write_rows(&[])?;
        self.bytes.flush()
    }
}
