//! Lines that cannot be read, under `--on-error skip`, and rows that `--max-future` keeps out.
//!
//! Each keeps a row of nulls, marked in a last column. So it has its place through merges, threads and
//! checkpoints as any row does, and is taken out just before the engine.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, StructArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter, filter_record_batch, is_not_null, not, nullif};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use panewise::host::{Message, Spelling};
use panewise_core::internal::{batch_of, message};
use serde::{Deserialize, Serialize};

use super::{Decoded, ReadOptions};
use crate::{Error, Result};

/// No user's column has this name, because no command line can hold it.
pub(super) const MARKS: &str = "\0bad";

pub(crate) struct BadLine {
    /// In its batch.
    pub row: usize,
    /// `None` for a row that was found bad only after it had been read.
    pub line: Option<u64>,
    pub reason: Message,
    pub text: String,
}

/// A line that could not be read. Its row of the batch holds nothing of use.
pub(super) struct Fault {
    pub bad: BadLine,
    /// Whether the line may be sound, and the reading wrong. It is then never skipped.
    pub is_fatal: bool,
}

/// `batch` up to the first of `faults` that is not skipped, with the marks of those that are. It is of the input
/// called `file`, in which `place` says where a line is.
pub(super) fn without_faults(
    mut batch: RecordBatch,
    faults: Vec<Fault>,
    file: &str,
    place: impl Fn(&BadLine) -> String,
    options: &ReadOptions,
) -> Result<Decoded> {
    let mut fault = None;
    if let Some(Fault { bad, is_fatal }) = faults.iter().find(|fault| fault.is_fatal || !options.skips_bad_lines()) {
        let skip =
            if *is_fatal { Message::default() } else { message!(". To pass over such lines, give `--on-error skip`") };
        fault = Some(Error::advising(place(bad), message!("{}{skip}", bad.reason)));
        batch = batch.slice(0, bad.row);
    }
    if options.skips_bad_lines() {
        batch = mark_bad_lines(batch, file, options.spelling(), faults.into_iter().map(|fault| fault.bad))?;
    }
    Ok(Decoded { batch, fault })
}

const FILE: usize = 0;
const LINE: usize = 1;
const REASON: usize = 2;

fn fields() -> Fields {
    let columns =
        [("file", DataType::Utf8), ("line", DataType::Int64), ("reason", DataType::Utf8), ("text", DataType::Utf8)];
    columns.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect()
}

fn has_marks(schema: &Schema) -> bool {
    schema.fields().last().is_some_and(|last| last.name() == MARKS)
}

pub(super) fn marks_of(batch: &RecordBatch) -> Option<&ArrayRef> {
    batch.columns().last().filter(|_| has_marks(batch.schema_ref()))
}

pub(crate) fn without_marks(batch: &RecordBatch) -> RecordBatch {
    let mut rows = batch.clone();
    if has_marks(batch.schema_ref()) {
        rows.remove_column(batch.num_columns() - 1);
    }
    rows
}

/// `schema` and the column of marks.
pub(crate) fn with_marks(schema: &Schema) -> SchemaRef {
    if has_marks(schema) {
        return Arc::new(schema.clone());
    }
    let marks = Arc::new(Field::new(MARKS, DataType::Struct(fields()), true));
    Arc::new(Schema::new(schema.fields().iter().cloned().chain([marks]).collect::<Fields>()))
}

/// Adds the column of marks to a batch of the input called `file`.
fn mark_bad_lines(
    batch: RecordBatch,
    file: &str,
    spelling: Spelling,
    lines: impl Iterator<Item = BadLine>,
) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let schema = with_marks(batch.schema_ref());
    let mut columns = batch.columns().to_vec();
    let mut lines = lines.peekable();
    if lines.peek().is_none() {
        columns.push(new_null_array(&DataType::Struct(fields()), rows));
        return Ok(RecordBatch::try_new(schema, columns)?);
    }
    let lines: Vec<_> = (0..rows).map(|row| lines.next_if(|line| line.row == row)).collect();
    let texts = |text: &dyn Fn(&BadLine) -> String| -> ArrayRef {
        Arc::new(lines.iter().map(|line| line.as_ref().map(text)).collect::<StringArray>())
    };
    let numbers: Int64Array = lines.iter().map(|line| Some(line.as_ref()?.line? as i64)).collect();
    let files = texts(&|_| file.into());
    let is_bad = is_not_null(&files)?;
    let nulls = files.nulls().cloned();
    let parts = vec![
        files,
        Arc::new(numbers),
        texts(&|line| line.reason.clone().spelled(spelling).into()),
        texts(&|line| line.text.clone()),
    ];
    let mut columns = columns.iter().map(|column| nullif(column, &is_bad)).collect::<Result<Vec<_>, _>>()?;
    columns.push(Arc::new(StructArray::try_new(fields(), parts, nulls)?));
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// Marks more rows of a batch that has the column of marks already.
pub(crate) fn mark_rows(
    batch: &RecordBatch,
    file: &str,
    spelling: Spelling,
    rows: Vec<BadLine>,
) -> Result<RecordBatch> {
    let marked = mark_bad_lines(without_marks(batch), file, spelling, rows.into_iter())?;
    let mut columns = marked.columns().to_vec();
    let last = batch.num_columns() - 1;
    columns[last] = zip(&is_not_null(batch.column(last))?, batch.column(last), marked.column(last))?;
    Ok(RecordBatch::try_new(marked.schema(), columns)?)
}

/// The bad lines of one batch.
pub(crate) struct BadLines {
    /// Of [`schema`](Self::schema).
    pub lines: RecordBatch,
    /// For each row of the batch, whether it was one that could be read.
    pub is_good: BooleanBuffer,
}

impl BadLines {
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(fields()))
    }

    /// Why the first is bad.
    pub fn first_reason(&self) -> &str {
        self.lines.column(REASON).as_string::<i32>().value(0)
    }

    /// The lines. One that has no number says in its reason where in its input it is, as `spot_of` tells
    /// from its position in the batch.
    pub fn placed(&self, spot_of: impl Fn(usize) -> String) -> Result<RecordBatch> {
        let mut columns = self.lines.columns().to_vec();
        let positions = !&self.is_good;
        let reason = |(index, position): (usize, usize)| match self.lines.column(REASON).as_string::<i32>().value(index)
        {
            reason if self.lines.column(LINE).is_null(index) => Some(format!("{}: {reason}", spot_of(position))),
            reason => Some(reason.into()),
        };
        columns[REASON] = Arc::new(positions.set_indices().enumerate().map(reason).collect::<StringArray>());
        Ok(RecordBatch::try_new(Self::schema(), columns)?)
    }

    /// The rows of `batch` that could be read, without the column of marks, and the others.
    pub fn take_out(mut batch: RecordBatch) -> Result<(RecordBatch, Option<Self>)> {
        if !has_marks(batch.schema_ref()) {
            return Ok((batch, None));
        }
        let marks = batch.remove_column(batch.num_columns() - 1);
        let rows = batch.num_rows();
        if marks.null_count() == rows {
            return Ok((batch, None));
        }
        let is_bad = is_not_null(&marks)?;
        let lines = filter(&marks, &is_bad)?;
        let lines = batch_of(Self::schema(), lines.as_struct().columns().to_vec(), lines.len())?;
        let is_good = not(&is_bad)?;
        Ok((filter_record_batch(&batch, &is_good)?, Some(Self { lines, is_good: is_good.values().clone() })))
    }
}

/// How many bad lines there were, and the first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BadCount {
    lines: u64,
    first: Option<String>,
}

impl BadCount {
    /// `lines` are of [`BadLines::schema`].
    pub fn add(&mut self, lines: &RecordBatch) {
        self.lines += lines.num_rows() as u64;
        if self.first.is_none() && lines.num_rows() > 0 {
            self.first = Some(Self::describe_first(lines));
        }
    }

    /// The place and the reason of the first of `lines`.
    pub fn describe_first(lines: &RecordBatch) -> String {
        let cell = |column| arrow::util::display::array_value_to_string(lines.column(column), 0).unwrap_or_default();
        let line = if lines.column(LINE).is_null(0) { String::new() } else { format!("line {}: ", cell(LINE)) };
        format!("{}, {line}{}", cell(FILE), cell(REASON))
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    pub fn warning(&self) -> Option<Message> {
        let count = if self.lines == 1 { "1 line was".into() } else { format!("{} lines were", self.lines) };
        self.first
            .as_ref()
            .map(|first| message!("{count} skipped as bad, and --bad-output saves such lines; the first is {first}"))
    }
}
