//! Turning a chunk into a batch, with the lines that could not be read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use panewise::host::Message;
use panewise_core::internal::{DateOrder, batch_of, message, parse_time};

use super::chunks::Chunk;
use super::column::Column;
use super::infer::{Example, Setting};
use super::layout::{Layout, TextColumn};
use super::number::{self, MARKS};
use super::reading::Misfit;
use super::record::count_lines;
use super::rows::Records;
use super::time_format::Mismatch;
use crate::input::ReadOptions;
use crate::input::bad::{BadLine, Fault};
use crate::{Error, Result};

pub(super) struct Parsed {
    pub batch: RecordBatch,
    /// In order. Unless bad lines are skipped, parsing stops at the first.
    pub faults: Vec<Fault>,
    /// The columns with a cell that another type might hold.
    pub too_narrow: Vec<usize>,
    /// Whether a JSON member that is read has no column.
    pub lacks_column: bool,
}

/// What to say of a cell that does not fit, and whether it may be sound.
fn explain(misfit: Misfit, column: &TextColumn, cell: &[u8], options: &ReadOptions) -> (Message, bool) {
    let TextColumn { name, reading, .. } = column;
    let cell = cell.trim_ascii();
    let shown = Example::new(cell, 0).cell;
    let null = message!("or `--null {shown:?}` if it means no value");
    let (detail, may_be_sound) = match (misfit, &reading.kind, &reading.format) {
        (Misfit::Doubt(doubt), ..) => (doubt.message(), true),
        (Misfit::Loss, ..) => {
            (message!("would change as a number; give `--type {name}=text` to keep it, or `--type {name}=float`"), true)
        }
        (_, DataType::Null, _) => (message!("is its first value; give its type with `--type {name}=TYPE`"), true),
        (_, DataType::Int64, _) => {
            let mut marks = MARKS.into_iter().filter(|mark| reading.mark.is_none_or(|own| own == *mark));
            let is_fraction = options.is_inferred(name) && marks.any(|mark| number::float(cell, mark).is_some());
            (message!("is not an integer; give `--type {name}=float` or `--type {name}=text`, {null}"), is_fraction)
        }
        (_, kind, _) if kind.is_numeric() => {
            (message!("is not a number like the others; give --decimal or `--type {name}=text`, {null}"), false)
        }
        (_, DataType::Boolean, _) => (message!("is not true or false; give `--type {name}=text`, {null}"), false),
        (_, _, Some(format)) if format.parse(cell).is_err() => {
            (format.explain(cell), format.parse(cell) == Err(Mismatch::OtherZone))
        }
        (_, kind, _) => match (reading.moment(cell).map(|moment| moment.offset), kind) {
            (Ok(None), DataType::Timestamp(_, Some(_))) | (Ok(Some(_)), DataType::Timestamp(_, None)) => {
                ("is not like the others, of which some have an offset and some have none; give all one".into(), false)
            }
            _ => (message!("is not a time like the others; give --time-format or `--type {name}=TYPE`, {null}"), false),
        },
    };
    (message!("{shown:?} in the column {name} {detail}"), may_be_sound)
}

/// Whether a cell that does not fit is still a number or a time, as a column that may widen needs.
fn may_widen(column: &TextColumn, cell: &[u8]) -> bool {
    let cell = cell.trim_ascii();
    match &column.reading.kind {
        DataType::Null => true,
        kind if kind.is_numeric() => MARKS.iter().any(|&mark| number::float(cell, mark).is_some()),
        _ => {
            let is_time = |order| parse_time(cell, order).is_some();
            column.reading.moment(cell).is_ok() || is_time(DateOrder::DayFirst) || is_time(DateOrder::MonthFirst)
        }
    }
}

struct Parser<'a> {
    layout: &'a Layout,
    options: &'a ReadOptions,
    rows: Records<'a>,
    wanted: &'a [usize],
    columns: Vec<Column<'a>>,
    too_narrow: Vec<usize>,
    /// How many of the JSON members have been looked at.
    members: usize,
    lacks_column: bool,
}

impl Parser<'_> {
    /// What is wrong with a row before any of its cells is read, and whether it may be sound.
    #[inline]
    fn check_row(&mut self) -> Result<(), (Message, bool)> {
        let name = |column: &usize| &self.layout.columns()[*column].name;
        let new = self.rows.members_from(self.members);
        self.members += new.len();
        self.lacks_column |= new.iter().any(|name| self.options.reads(name));
        if let Some(name) = new.iter().find(|name| self.options.mentions(name)) {
            return Err((
                message!("the member {name:?} is not in the first lines; declare it with `--type {name}=TYPE`"),
                true,
            ));
        }
        if let Some(twice) = self.rows.repeated().iter().find(|column| self.wanted.contains(column)) {
            return Err((message!("it has the member {:?} twice; remove one", name(twice)), false));
        }
        if !self.rows.is_clean() {
            self.check_bytes().map_err(|detail| (detail, false))?;
        }
        let sloppy = self.rows.sloppy().iter().find(|column| self.wanted.contains(column));
        if let Some(name) = sloppy.filter(|_| self.rows.has_escaped_quote()).map(name) {
            return Err((message!("the column {name} has a quote after a backslash; give `--escape '\\'`"), true));
        }
        Ok(())
    }

    fn check_bytes(&self) -> Result<(), Message> {
        for &column in self.wanted {
            let cell = self.rows.cell(column).unwrap_or_default();
            if let Some(fault) = self.rows.nul_fault().filter(|_| cell.contains(&0)) {
                return Err(fault);
            }
            if self.rows.is_garbled(column) {
                return Err(message!(
                    "{:?} in the column {} has bytes that are not {}; give the file's --encoding, such as windows-1252",
                    Example::new(cell, 0).cell,
                    self.layout.columns()[column].name,
                    self.options.text().encoding.map_or("UTF-8", |stated| stated.name())
                ));
            }
        }
        Ok(())
    }

    /// Adds a value or a null to each column, and gives the first fault.
    #[inline]
    fn push_cells(&mut self) -> Result<(), (Message, bool)> {
        let mut outcome = Ok(());
        for (at, &index) in self.wanted.iter().enumerate() {
            let Some(cell) = self.rows.cell(index) else {
                self.columns[at].push_null();
                continue;
            };
            let Err(misfit) = self.columns[at].push(cell, self.rows.setting(index) == Setting::Literal) else {
                continue;
            };
            let column = &self.layout.columns()[index];
            self.columns[at].push_null();
            if may_widen(column, cell) && !self.too_narrow.contains(&index) {
                self.too_narrow.push(index);
            }
            // One cell that is surely bad makes the line bad, whatever the others are.
            let (detail, may_be_sound) = explain(misfit, column, cell, self.options);
            if outcome.as_ref().err().is_none_or(|(_, was_sound)| *was_sound && !may_be_sound) {
                outcome = Err((detail, may_be_sound));
            }
        }
        outcome
    }

    #[cold]
    fn fault(&mut self, row: usize, (reason, may_be_sound): (Message, bool)) -> Fault {
        let (reason, is_fatal) = match self.rows.is_other_header() {
            true => (
                message!(
                    "it is a header with other columns than the first; give each table a file of its own, or --skip-lines"
                ),
                true,
            ),
            false => (reason, may_be_sound),
        };
        let text = String::from_utf8_lossy(self.rows.record()).into_owned();
        Fault { bad: BadLine { row, line: Some(self.rows.line()), reason, text }, is_fatal }
    }
}

/// The `wanted` columns of a chunk, with a row for every line that is neither blank nor a header.
pub(super) fn parse(layout: &Layout, chunk: &Chunk, wanted: &[usize], options: &ReadOptions) -> Result<Parsed> {
    let most_rows = count_lines(&chunk.bytes) as usize + 1;
    let column = |&index: &usize| Column::new(&layout.columns()[index].reading, options.nulls(), most_rows);
    let mut parser = Parser {
        layout,
        options,
        rows: layout.rows(chunk, options),
        wanted,
        columns: wanted.iter().map(column).collect(),
        too_narrow: vec![],
        members: layout.columns().len(),
        lacks_column: false,
    };
    let mut rows = 0;
    let mut faults = vec![];
    while let Some(shape) = parser.rows.advance() {
        let checked = shape.map_err(|detail| (detail, false)).and_then(|()| parser.check_row());
        if checked.is_err() {
            for column in &mut parser.columns {
                column.push_null();
            }
        }
        faults.extend(checked.and_then(|()| parser.push_cells()).err().map(|fault| parser.fault(rows, fault)));
        rows += 1;
        if !faults.is_empty() && !options.skips_bad_lines() {
            break;
        }
    }
    let finish = |(column, &index): (Column<'_>, &usize)| {
        let name = &layout.columns()[index].name;
        let detail = |error: arrow::error::ArrowError| {
            message!("from here on, in the column {name}: {error}; give a wider `--type {name}=TYPE`")
        };
        column.finish().map_err(|error| Error::advising(layout.place(chunk.line), detail(error)))
    };
    let columns = parser.columns.into_iter().zip(wanted).map(finish).collect::<Result<Vec<_>>>()?;
    let schema = Arc::new(layout.schema(wanted.iter().copied()));
    let batch = batch_of(schema, columns, rows)?;
    Ok(Parsed { batch, faults, too_narrow: parser.too_narrow, lacks_column: parser.lacks_column })
}
