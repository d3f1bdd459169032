//! A text file's syntax and columns, and gathering evidence about them.

use std::fmt::Display;
use std::io::{self, Read};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use panewise_core::internal::message;

use super::chunks::{Chunk, Chunks, Flow};
use super::decode::Bytes;
use super::header::Header;
use super::infer::Evidence;
use super::reading::Reading;
use super::rows::Records;
use super::syntax::{Form, Syntax};
use crate::input::ReadOptions;
use crate::{Error, Result};

const MOST_COLUMNS: usize = 20_000;

#[derive(Clone)]
pub(super) struct TextColumn {
    pub name: String,
    /// `None` until it has been looked at, which most columns of a wide file never are.
    pub evidence: Option<Box<Evidence>>,
    pub reading: Reading,
}

#[derive(Clone)]
pub(super) struct Layout {
    name: Arc<str>,
    syntax: Arc<Syntax>,
    /// `None` for JSON, and for a file with nothing in it.
    header: Option<Arc<Header>>,
    /// The line on which the header ends, or else the first.
    line: u64,
    columns: Vec<TextColumn>,
    /// Whether a column that has shown no value has none in the whole input.
    is_whole: bool,
}

impl Layout {
    pub fn new(name: &str, syntax: Syntax, header: Option<Header>, line: u64, options: &ReadOptions) -> Result<Self> {
        let header = header.map(Arc::new);
        let syntax = Arc::new(syntax);
        let mut layout =
            Self { name: name.into(), syntax, header: header.clone(), line, columns: vec![], is_whole: false };
        let mut seen = hashbrown::HashSet::new();
        for (name, number) in header.iter().flat_map(|header| &header.names).zip(1..) {
            match !name.is_empty() && seen.insert(name) {
                true => layout.add_column(name)?,
                false if !name.is_empty() && options.mentions(name) => {
                    return Err(Error::input(
                        layout.place(line),
                        format_args!("the header has {name:?} twice; rename one"),
                    ));
                }
                false => layout.add_column(&format!("column_{number}"))?,
            }
        }
        Ok(layout)
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn header(&self) -> Option<&Header> {
        self.header.as_deref()
    }

    pub fn columns(&self) -> &[TextColumn] {
        &self.columns
    }

    /// What files that come from one program have in common: their delimiter and their header.
    pub fn family(&self) -> String {
        let describe = |header: &Header| format!("{:?} {:?}", header.dialect.delimiter, header.names).to_lowercase();
        self.header().map(describe).unwrap_or_default()
    }

    /// The records of `text`, which is the whole input.
    pub fn chunks(&self, mut text: Bytes, flow: Flow) -> io::Result<Chunks> {
        let data_start = self.header().map_or(0, |header| header.end);
        io::copy(&mut text.by_ref().take(data_start as u64), &mut io::sink())?;
        Ok(Chunks::new(self.name.clone(), text, self.line, Syntax::clone(&self.syntax), flow))
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn take_as_whole(&mut self) {
        self.is_whole = true;
    }

    pub fn place(&self, line: u64) -> impl Display + '_ {
        std::fmt::from_fn(move |f| match self.syntax.form {
            Form::JsonMessages => f.write_str(&self.name),
            _ => write!(f, "{}, line {line}", self.name),
        })
    }

    pub fn add_column(&mut self, name: &str) -> Result<()> {
        if self.columns.len() >= MOST_COLUMNS {
            return Err(Error::advising(
                &self.name,
                message!("it has more than {MOST_COLUMNS} columns; check --delimiter, or drop some"),
            ));
        }
        let reading = Reading::of(DataType::Null);
        self.columns.push(TextColumn { name: name.into(), evidence: None, reading });
        Ok(())
    }

    pub fn set_readings(&mut self, readings: Vec<Reading>) {
        for (column, reading) in self.columns.iter_mut().zip(readings) {
            column.reading = reading;
        }
    }

    pub fn rows<'a>(&'a self, chunk: &'a Chunk, options: &'a ReadOptions) -> Records<'a> {
        Records::new(chunk, &self.syntax, self.header(), self.columns.iter().map(|column| &*column.name), options)
    }

    /// Adds the cells of the `wanted` columns, and of new JSON members that are read, to the evidence.
    /// Lines that cannot be read show nothing.
    pub fn observe(&mut self, chunk: &Chunk, wanted: &[usize], options: &ReadOptions) -> Result<()> {
        let syntax = self.syntax.clone();
        let header = self.header.clone();
        let mut rows =
            Records::new(chunk, &syntax, header.as_deref(), self.columns.iter().map(|column| &*column.name), options);
        let mut is_wanted = vec![false; self.columns.len()];
        for &column in wanted {
            is_wanted[column] = true;
        }
        let evidence_for = |name: &str| Box::new(Evidence::new(options.format_for(name), options.is_time(name)));
        for &column in wanted {
            let TextColumn { name, evidence, .. } = &mut self.columns[column];
            evidence.get_or_insert_with(|| evidence_for(name));
        }
        while let Some(outcome) = rows.advance() {
            for name in rows.members_from(self.columns.len()) {
                self.add_column(name)?;
                is_wanted.push(options.reads(name));
                self.columns[is_wanted.len() - 1].evidence = options.reads(name).then(|| evidence_for(name));
            }
            let line = rows.line();
            let columns = if header.is_some() { wanted } else { rows.present() };
            for &column in columns.iter().filter(|column| outcome.is_ok() && is_wanted[**column]) {
                let is_null = |cell: &&[u8]| options.nulls().iter().any(|null| null.as_bytes() == cell.trim_ascii());
                let cell = rows.cell(column).filter(|cell| !is_null(cell) && !rows.is_garbled(column));
                if let Some((evidence, cell)) = self.columns[column].evidence.as_mut().zip(cell) {
                    evidence.observe(cell, line, rows.setting(column));
                }
            }
        }
        Ok(())
    }

    pub fn schema(&self, columns: impl Iterator<Item = usize>) -> Schema {
        let field =
            |index: usize| Field::new(&self.columns[index].name, self.columns[index].reading.kind.clone(), true);
        Schema::new(columns.map(field).collect::<Fields>())
    }
}
