//! CSV, TSV and JSON Lines output.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::json::writer::LineDelimited;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rayon::prelude::*;

use super::sink::{Bytes, Sink, Style, io_error};
use super::table::printable;
use super::times::printable_times;

pub(super) struct TextSink {
    bytes: Bytes,
    /// `None` for JSON Lines.
    delimiter: Option<u8>,
    style: Style,
}

/// Whether a spreadsheet would compute `text`. It shows a signed number, or a name such as `@alice`, as it is.
fn is_formula(text: &str) -> bool {
    const OPERATORS: &[u8] = b"+-*/^&=<>()[]{}|!";
    match text.as_bytes() {
        [b'=' | b'\t' | b'\r', ..] => true,
        [b'+' | b'-' | b'@', rest @ ..] => {
            rest.iter().any(|byte| OPERATORS.contains(byte)) && text.parse::<f64>().is_err()
        }
        _ => false,
    }
}

impl TextSink {
    pub fn new(bytes: Bytes, schema: &SchemaRef, delimiter: Option<u8>, style: Style) -> io::Result<Self> {
        let mut sink = Self { bytes, delimiter, style };
        if delimiter.is_some() {
            let names = schema
                .fields()
                .iter()
                .map(|field| (field.name(), Arc::new(StringArray::from(vec![field.name().as_str()])) as ArrayRef));
            sink.write(&RecordBatch::try_from_iter(names).map_err(io_error)?)?;
        }
        Ok(sink)
    }
}

/// Adds a cell that can hold a user's text, so that it is safe where it is going.
fn push_text(lines: &mut String, text: &str, delimiter: u8, style: Style) {
    let guard = if style.guards_formulas && is_formula(text) { "'" } else { "" };
    let text = if style.is_terminal { printable(text) } else { text.into() };
    // Without its quotes, empty text would be a null.
    if text.is_empty() || text.contains([char::from(delimiter), '"', '\n', '\r']) {
        lines.extend(["\"", guard, &text.replace('"', "\"\""), "\""]);
    } else {
        lines.extend([guard, &text]);
    }
}

/// Arrow's own writer cannot tell empty text from null.
fn delimited(batch: &RecordBatch, delimiter: u8, style: Style) -> Result<String, ArrowError> {
    let options = FormatOptions::default();
    let columns = batch.columns().iter().map(printable_times).collect::<Result<Vec<_>, _>>()?;
    let formatters = columns.iter().map(|column| ArrayFormatter::try_new(column, &options));
    let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
    let nulls: Vec<_> = columns.iter().map(|column| column.logical_nulls()).collect();
    let mut lines = String::new();
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        let start = lines.len();
        for (index, formatter) in formatters.iter().enumerate() {
            if index > 0 {
                lines.push(delimiter.into());
            }
            if nulls[index].as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            if batch.column(index).data_type().is_primitive() {
                formatter.value(row).write(&mut lines)?;
            } else {
                text.clear();
                formatter.value(row).write(&mut text)?;
                push_text(&mut lines, &text, delimiter, style);
            }
        }
        // A blank line would be no row.
        lines.push_str(if lines.len() == start { "\"\"\n" } else { "\n" });
    }
    Ok(lines)
}

pub(super) fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let columns = batch.columns().iter().map(printable_times).collect::<Result<Vec<_>, _>>()?;
    let mut bytes = vec![];
    arrow::json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .build::<_, LineDelimited>(&mut bytes)
        .write(&RecordBatch::try_from_iter(names.zip(columns))?)?;
    Ok(bytes)
}

fn encode(batch: &RecordBatch, delimiter: Option<u8>, style: Style) -> Result<Vec<u8>, ArrowError> {
    match delimiter {
        Some(delimiter) => delimited(batch, delimiter, style).map(String::into_bytes),
        None if style.is_terminal => {
            let bytes = json_lines(batch)?;
            Ok(String::from_utf8_lossy(&bytes)
                .lines()
                .flat_map(|line| (printable(line) + "\n").into_owned().into_bytes())
                .collect())
        }
        None => json_lines(batch),
    }
}

impl Sink for TextSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        const ROWS: usize = 4096;
        let delimiter = self.delimiter;
        let style = self.style;
        let rows = batch.num_rows();
        let parts = (0..rows)
            .into_par_iter()
            .step_by(ROWS)
            .map(|at| encode(&batch.slice(at, ROWS.min(rows - at)), delimiter, style));
        parts.collect::<Result<Vec<_>, _>>().map_err(io_error)?.iter().try_for_each(|part| self.bytes.write_all(part))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.bytes.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.bytes.flush()
    }
}
