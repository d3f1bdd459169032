//! CSV, TSV and JSON Lines output.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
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

/// Puts `'` before text that a spreadsheet would run as a formula. A plain number is safe as it is.
fn defused(text: &str) -> Cow<'_, str> {
    let is_number =
        || text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) && text.parse::<f64>().is_ok();
    let is_formula =
        text.starts_with(['\t', '\r']) || (text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number());
    if is_formula { format!("'{text}").into() } else { text.into() }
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

/// Any column that can hold a user's text, as text that is safe where it is going.
fn as_safe_text(column: &ArrayRef, style: Style) -> Result<ArrayRef, ArrowError> {
    if column.data_type().is_primitive() || matches!(column.data_type(), DataType::Boolean | DataType::Null) {
        return Ok(column.clone());
    }
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
    let mut text = String::new();
    let cell = |row: usize| {
        text.clear();
        formatter.value(row).write(&mut text)?;
        let safe = if style.guards_formulas { defused(&text) } else { text.as_str().into() };
        Ok(column
            .is_valid(row)
            .then(|| if style.is_terminal { printable(&safe).into_owned() } else { safe.into_owned() }))
    };
    Ok(Arc::new((0..column.len()).map(cell).collect::<Result<StringArray, ArrowError>>()?))
}

fn with_columns(
    batch: &RecordBatch,
    each: impl Fn(&ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch, ArrowError> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    RecordBatch::try_from_iter(names.zip(batch.columns().iter().map(each).collect::<Result<Vec<_>, _>>()?))
}

fn encode(batch: &RecordBatch, delimiter: Option<u8>, style: Style) -> Result<Vec<u8>, ArrowError> {
    let mut bytes = vec![];
    let Some(delimiter) = delimiter else {
        arrow::json::WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, LineDelimited>(&mut bytes)
            .write(&with_columns(batch, printable_times)?)?;
        if style.is_terminal {
            return Ok(String::from_utf8_lossy(&bytes)
                .lines()
                .flat_map(|line| (printable(line) + "\n").into_owned().into_bytes())
                .collect());
        }
        return Ok(bytes);
    };
    arrow::csv::WriterBuilder::new()
        .with_header(false)
        .with_delimiter(delimiter)
        .build(&mut bytes)
        .write(&with_columns(batch, |column| printable_times(&as_safe_text(column, style)?))?)?;
    Ok(bytes)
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
