//! A text file's syntax and columns, and gathering evidence about them.

use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::chunks::Chunk;
use super::header::Header;
use super::infer::{Evidence, Reading};
use super::options::ReadOptions;
use super::rows::Rows;
use super::syntax::Syntax;
use crate::{Error, Result};

const MOST_COLUMNS: usize = 20_000;

#[derive(Clone)]
pub(super) struct TextColumn {
    pub name: String,
    /// Whether the job's result may depend on it.
    pub matters: bool,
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
    columns: Vec<TextColumn>,
}

impl Layout {
    /// `line` is the header's.
    pub fn new(name: &str, syntax: Syntax, header: Option<Header>, line: u64, options: &ReadOptions) -> Result<Self> {
        let header = header.map(Arc::new);
        let mut layout = Self { name: name.into(), syntax: Arc::new(syntax), header: header.clone(), columns: vec![] };
        let mut seen = hashbrown::HashSet::new();
        for (name, number) in header.iter().flat_map(|header| &header.names).zip(1..) {
            match !name.is_empty() && seen.insert(name) {
                true => layout.add_column(name, options)?,
                false if !name.is_empty() && options.mentions(name) => {
                    return Err(Error::input(
                        layout.place(line),
                        format_args!("the header has {name:?} twice; rename one"),
                    ));
                }
                false => layout.add_column(&format!("column_{number}"), options)?,
            }
        }
        Ok(layout)
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    pub fn header(&self) -> Option<&Header> {
        self.header.as_deref()
    }

    pub fn columns(&self) -> &[TextColumn] {
        &self.columns
    }

    pub fn place(&self, line: u64) -> impl Display + '_ {
        std::fmt::from_fn(move |f| write!(f, "{}, line {line}", self.name))
    }

    pub fn add_column(&mut self, name: &str, options: &ReadOptions) -> Result<()> {
        if self.columns.len() >= MOST_COLUMNS {
            return Err(Error::input(
                &self.name,
                format_args!("it has more than {MOST_COLUMNS} columns; check --delimiter, or drop some"),
            ));
        }
        let reading = Reading::of(DataType::Null);
        self.columns.push(TextColumn { name: name.into(), matters: options.mentions(name), evidence: None, reading });
        Ok(())
    }

    pub fn set_readings(&mut self, readings: Vec<Reading>) {
        self.columns.iter_mut().zip(readings).for_each(|(column, reading)| column.reading = reading);
    }

    pub fn rows<'a>(&'a self, chunk: &'a Chunk, options: &'a ReadOptions) -> Rows<'a> {
        Rows::new(chunk, &self.syntax, self.header(), self.columns.iter().map(|column| &*column.name), options)
    }

    /// Adds the cells of the `wanted` columns, and of new JSON members that are read, to the evidence.
    /// Lines that cannot be read show nothing.
    pub fn observe(&mut self, chunk: &Chunk, wanted: &[usize], options: &ReadOptions) -> Result<()> {
        let syntax = self.syntax.clone();
        let header = self.header.clone();
        let mut rows =
            Rows::new(chunk, &syntax, header.as_deref(), self.columns.iter().map(|column| &*column.name), options);
        let mut is_wanted = vec![false; self.columns.len()];
        wanted.iter().for_each(|&column| is_wanted[column] = true);
        let evidence_for = |name: &str| Box::new(Evidence::new(options.format_for(name), options.is_time(name)));
        for &column in wanted {
            let TextColumn { name, evidence, .. } = &mut self.columns[column];
            evidence.get_or_insert_with(|| evidence_for(name));
        }
        while let Some(outcome) = rows.advance() {
            for name in rows.members_from(self.columns.len()) {
                self.add_column(name, options)?;
                is_wanted.push(options.reads(name));
                self.columns[is_wanted.len() - 1].evidence = options.reads(name).then(|| evidence_for(name));
            }
            let line = rows.line();
            let columns = if header.is_some() { wanted } else { rows.present() };
            for &column in columns.iter().filter(|column| outcome.is_ok() && is_wanted[**column]) {
                let is_null = |cell: &&[u8]| options.nulls().iter().any(|null| null.as_bytes() == cell.trim_ascii());
                let cell = rows.cell(column).filter(|cell| !is_null(cell));
                if let Some((evidence, cell)) = self.columns[column].evidence.as_mut().zip(cell) {
                    evidence.observe(cell, line, rows.is_json_string(column));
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
