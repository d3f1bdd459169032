//! A text file's columns, and turning a chunk of it into evidence or into a batch.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use hashbrown::HashMap;

use super::bytes::{Chunk, as_utf8, count_lines};
use super::column::Column;
use super::csv::{Header, Records};
use super::infer::{Evidence, Reading};
use super::{TextOptions, json};
use crate::{Error, Result};

const MOST_COLUMNS: usize = 20_000;

#[derive(Clone)]
pub(super) struct TextColumn {
    pub name: String,
    pub evidence: Evidence,
    pub reading: Reading,
}

#[derive(Clone)]
pub(super) struct Layout {
    pub name: Arc<str>,
    /// `None` for JSON Lines.
    pub header: Option<Header>,
    pub columns: Vec<TextColumn>,
    pub known_utf8: bool,
    pub precedents: Arc<super::decide::Precedents>,
}

/// What stopped a chunk from being read.
pub(super) enum Stop {
    /// A cell that does not fit its column, and the line that it is on.
    Misfit {
        column: usize,
        cell: String,
        line: u64,
    },
    /// A member that the first lines of a JSON file did not have.
    NewColumn {
        name: String,
        line: u64,
    },
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Where a chunk's records go. `record` is an offset into the chunk's text.
trait Visitor {
    fn cell(&mut self, column: usize, cell: Option<&[u8]>, record: usize) -> Result<(), Stop>;
    /// The column of a JSON member that has none yet, if it is to have one.
    fn new_column(&mut self, name: &str, record: usize) -> Result<Option<usize>, Stop>;
    fn end_of_record(&mut self) {}
}

impl Layout {
    pub fn place(&self, line: u64) -> impl Display + '_ {
        std::fmt::from_fn(move |f| write!(f, "{}, line {line}", self.name))
    }

    pub fn add_column(&mut self, name: &str) -> Result<usize> {
        if self.columns.len() >= MOST_COLUMNS {
            return Err(Error::input(
                &self.name,
                format_args!("it has more than {MOST_COLUMNS} columns; check --delimiter, or drop some"),
            ));
        }
        self.columns.push(TextColumn {
            name: name.into(),
            evidence: Evidence::default(),
            reading: Reading::of(DataType::Null),
        });
        Ok(self.columns.len() - 1)
    }

    fn text<'a>(&self, chunk: &'a Chunk) -> Result<std::borrow::Cow<'a, str>> {
        as_utf8(&chunk.bytes, self.known_utf8).map_err(|at| {
            let line = chunk.line + count_lines(&chunk.bytes[..at]);
            Error::input(
                self.place(line),
                "these bytes are not UTF-8, though other text in the file is; repair them, or give --encoding",
            )
        })
    }

    fn visit(&self, text: &str, first_line: u64, wanted: &[usize], visitor: &mut impl Visitor) -> Result<(), Stop> {
        let failed = |record: usize, detail: String| {
            Error::input(self.place(first_line + count_lines(&text.as_bytes()[..record])), detail)
        };
        let Some(header) = &self.header else { return self.visit_json(text, visitor, failed) };
        let (mut records, width) = (Records::new(text.as_bytes(), header.delimiter), header.names.len());
        while records.advance() {
            let record = records.offset();
            if records.len != width && (records.len < width || records.width() > width) {
                let detail = format!(
                    "it has {} cells where the header has {width}; mend the line, or give --delimiter",
                    records.len
                );
                return Err(failed(record, detail).into());
            }
            for &column in wanted {
                let cell = if header.spaced { records.cell(column).trim_ascii() } else { records.cell(column) };
                visitor.cell(column, Some(cell).filter(|cell| !cell.is_empty()), record)?;
            }
            visitor.end_of_record();
        }
        Ok(())
    }

    fn visit_json(
        &self,
        text: &str,
        visitor: &mut impl Visitor,
        failed: impl Fn(usize, String) -> Error,
    ) -> Result<(), Stop> {
        let mut known: HashMap<String, Option<usize>> =
            self.columns.iter().enumerate().map(|(index, column)| (column.name.clone(), Some(index))).collect();
        let (mut cells, mut end) = (vec![], 0);
        for line in text.split_inclusive(['\n', '\r']) {
            let record = end;
            end += line.len();
            if line.trim_matches(|c: char| c.is_whitespace() || c == '\x1a').is_empty() {
                continue;
            }
            json::cells(line, "", &mut cells).map_err(|error| {
                let cause = error.to_string();
                failed(
                    record,
                    format!(
                        "{} at column {}; each line must be one JSON object",
                        cause.split(" at line").next().unwrap_or_default(),
                        error.column()
                    ),
                )
            })?;
            for (name, cell) in cells.drain(..) {
                let column = match known.get(&*name) {
                    Some(column) => *column,
                    None => {
                        let column = visitor.new_column(&name, record)?;
                        *known.entry(name.into_owned()).or_insert(column)
                    }
                };
                column.map_or(Ok(()), |column| visitor.cell(column, cell.as_deref().map(str::as_bytes), record))?;
            }
            visitor.end_of_record();
        }
        Ok(())
    }

    /// Adds the cells of `wanted` columns, and of new JSON members, to the evidence.
    pub fn observe(&mut self, chunk: &Chunk, wanted: &[usize], options: &TextOptions) -> Result<()> {
        let (text, before) = (self.text(chunk)?, self.clone());
        let mut observer = Observer { layout: self, options, text: text.as_bytes(), at: 0, line: chunk.line };
        match before.visit(&text, chunk.line, wanted, &mut observer) {
            Err(Stop::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn parse(&self, chunk: &Chunk, wanted: &[usize], options: &TextOptions) -> Result<RecordBatch, Stop> {
        let text = self.text(chunk)?;
        let rows = count_lines(text.as_bytes()) as usize + 1;
        let mut columns: Vec<_> = self.columns.iter().map(|_| None).collect();
        for &index in wanted {
            columns[index] = Some((Column::new(&self.columns[index].reading, &options.nulls, rows), 0));
        }
        let mut parser =
            Parser { layout: self, options, columns, wanted, rows: 0, text: text.as_bytes(), line: chunk.line };
        self.visit(&text, chunk.line, wanted, &mut parser)?;
        let finish = |&index: &usize| {
            let name = &self.columns[index].name;
            let failed = |error| {
                Error::input(
                    self.place(chunk.line),
                    format_args!("from here on, in the column {name}: {error}; give a wider --type {name}=TYPE"),
                )
            };
            parser.columns[index].take().map(|(column, _)| column.finish().map_err(failed))
        };
        let columns = wanted.iter().filter_map(finish).collect::<Result<Vec<_>>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(parser.rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(self.schema(wanted.iter().copied())), columns, &options)
            .map_err(Error::from)?)
    }

    pub fn schema(&self, columns: impl Iterator<Item = usize>) -> Schema {
        Schema::new(
            columns
                .map(|index| Field::new(&self.columns[index].name, self.columns[index].reading.kind.clone(), true))
                .collect::<Fields>(),
        )
    }

    fn find_loosely(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| crate::input::same_name(&column.name, name.trim()))
    }
}

struct Observer<'a> {
    layout: &'a mut Layout,
    options: &'a TextOptions,
    text: &'a [u8],
    /// An offset, and the line that it is on.
    at: usize,
    line: u64,
}

impl Visitor for Observer<'_> {
    fn cell(&mut self, column: usize, cell: Option<&[u8]>, record: usize) -> Result<(), Stop> {
        self.line += count_lines(&self.text[std::mem::replace(&mut self.at, record)..record]);
        let column = &mut self.layout.columns[column];
        if let Some(cell) =
            cell.filter(|cell| !self.options.nulls.iter().any(|null| null.as_bytes() == cell.trim_ascii()))
        {
            column.evidence.observe(cell, self.line, self.options.time_format_for(&column.name, cell));
        }
        Ok(())
    }

    fn new_column(&mut self, name: &str, record: usize) -> Result<Option<usize>, Stop> {
        // Members of one object that differ in case are two columns; in different objects they are one.
        let is_beside = |other: &usize| {
            let line = self.text[record..].split(|byte| *byte == b'\n').next().unwrap_or_default();
            memchr::memmem::find(line, format!("\"{}\"", self.layout.columns[*other].name).as_bytes()).is_some()
        };
        Ok(Some(
            self.layout
                .find_loosely(name)
                .filter(|other| !is_beside(other))
                .map_or_else(|| self.layout.add_column(name.trim()), Ok)?,
        ))
    }
}

struct Parser<'a> {
    layout: &'a Layout,
    options: &'a TextOptions,
    /// With the number of rows that each has.
    columns: Vec<Option<(Column<'a>, usize)>>,
    wanted: &'a [usize],
    rows: usize,
    text: &'a [u8],
    line: u64,
}

impl Parser<'_> {
    fn line(&self, record: usize) -> u64 {
        self.line + count_lines(&self.text[..record])
    }
}

impl Visitor for Parser<'_> {
    #[inline]
    fn cell(&mut self, index: usize, cell: Option<&[u8]>, record: usize) -> Result<(), Stop> {
        let Some((column, rows)) = &mut self.columns[index] else { return Ok(()) };
        *rows += 1;
        if *rows > self.rows + 1 {
            let detail = format!("it has the member {:?} twice; remove one", self.layout.columns[index].name);
            return Err(Error::input(self.layout.place(self.line(record)), detail).into());
        }
        match cell {
            None => column.push_null(),
            Some(cell) if column.push(cell) => {}
            Some(cell) => {
                return Err(Stop::Misfit {
                    column: index,
                    cell: String::from_utf8_lossy(cell).into(),
                    line: self.line(record),
                });
            }
        }
        Ok(())
    }

    fn new_column(&mut self, name: &str, record: usize) -> Result<Option<usize>, Stop> {
        match self.layout.find_loosely(name) {
            None if self.options.mentions(name) => Err(Stop::NewColumn { name: name.into(), line: self.line(record) }),
            known => Ok(known),
        }
    }

    #[inline]
    fn end_of_record(&mut self) {
        self.rows += 1;
        if self.layout.header.is_none() {
            for &index in self.wanted {
                if let Some((column, rows)) = self.columns[index].as_mut().filter(|(_, rows)| *rows < self.rows) {
                    column.push_null();
                    *rows += 1;
                }
            }
        }
    }
}
