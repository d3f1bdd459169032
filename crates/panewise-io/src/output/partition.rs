//! `--partition-by`: the folder that each row goes to.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use hashbrown::HashMap;
use panewise_core::internal::{RowFormula, Rules, message};

use super::spans::Spans;
use super::times::printable_times;
use crate::error::refuse;
use crate::input::same_name;
use crate::layout::partition_folder;
use crate::{Error, Result};

const MOST_PARTITIONS: usize = 1_000_000;
/// What most file systems allow.
const LONGEST_NAME: usize = 255;

/// The expressions, bound to the output's columns.
pub(crate) struct Partitioning {
    formulas: Vec<RowFormula>,
    /// The columns that go into the files. One that names a folder is left out, as in Hive.
    kept: Vec<usize>,
    file_schema: SchemaRef,
}

impl Partitioning {
    pub fn new(texts: &[String], schema: &SchemaRef, rules: &Rules) -> Result<Self> {
        let mut formulas: Vec<RowFormula> = vec![];
        let mut kept: Vec<_> = (0..schema.fields().len()).collect();
        for text in texts {
            let formula = RowFormula::new(message!("--partition-by"), text, schema, rules)?;
            let field = formula.field();
            let name = field.name();
            let kind = field.data_type();
            let namesake = schema.fields().iter().position(|column| same_name(column.name(), name));
            if name.is_empty() || name.starts_with(['.', '_']) {
                refuse!("`--partition-by {text:?}` needs a name that does not begin with _ or ., as in 'EXPR as day'");
            }
            let is_taken = formulas.iter().any(|earlier| same_name(earlier.field().name(), name));
            if is_taken || namesake.is_some_and(|column| Some(column) != formula.column()) {
                refuse!("`--partition-by {text:?}`: the output has a column {name} already; choose another name");
            }
            if kind.is_nested() || kind.is_binary() {
                refuse!("`--partition-by {text:?}` is {kind}, which cannot name a folder; cast it to text");
            }
            kept.retain(|column| Some(*column) != namesake);
            formulas.push(formula);
        }
        if kept.is_empty() {
            refuse!("--partition-by takes every column, which leaves none for the files; leave one out");
        }
        Ok(Self { formulas, file_schema: Arc::new(schema.project(&kept)?), kept })
    }

    /// Those whose values name the folders.
    pub(super) fn fields(&self) -> impl Iterator<Item = Field> {
        self.formulas.iter().map(|formula| Field::clone(&formula.field()))
    }

    pub(super) fn has_folders(&self) -> bool {
        !self.formulas.is_empty()
    }

    pub(super) fn file_schema(&self) -> &SchemaRef {
        &self.file_schema
    }
}

/// The rows that may share a part.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Partition {
    pub folder: String,
    pub span: Option<i64>,
}

/// Numbers the partitions in the order in which they are first seen.
pub(super) struct Partitions {
    partitioning: Arc<Partitioning>,
    spans: Option<Spans>,
    converter: RowConverter,
    numbers: HashMap<Vec<u8>, u32>,
    /// By number.
    seen: Vec<Partition>,
    /// The number, and then the files' columns.
    numbered: SchemaRef,
}

impl Partitions {
    pub fn new(partitioning: Arc<Partitioning>, spans: Option<Spans>) -> Result<Self> {
        let kinds = partitioning.formulas.iter().map(|formula| formula.field().data_type().clone());
        let kinds = kinds.chain(spans.as_ref().map(|_| DataType::Int64)).map(SortField::new);
        let number = Arc::new(Field::new("partition", DataType::UInt32, false));
        let fields: Fields = [number].into_iter().chain(partitioning.file_schema.fields().iter().cloned()).collect();
        Ok(Self {
            converter: RowConverter::new(kinds.collect())?,
            numbers: HashMap::new(),
            seen: vec![],
            numbered: Arc::new(Schema::new(fields)),
            partitioning,
            spans,
        })
    }

    pub fn get(&self, number: u32) -> &Partition {
        &self.seen[number as usize]
    }

    /// The rows as the files hold them, after the number of each one's partition.
    pub fn numbered(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (batch, spans) = match &self.spans {
            Some(spans) => spans.wanted_rows(batch).map(|(rows, spans)| (rows, Some(spans)))?,
            None => (batch.clone(), None),
        };
        let values = self.partitioning.formulas.iter().map(|formula| formula.evaluate(&batch));
        let mut values = values
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| Error::of_option(message!("--partition-by"), message!("{error}")))?;
        values.extend(spans);
        let mut numbers = Vec::with_capacity(batch.num_rows());
        for (row, key) in self.converter.convert_columns(&values)?.iter().enumerate() {
            let known = self.numbers.get(key.data()).copied();
            numbers.push(known.map_or_else(|| self.add(key.data(), &values, row), Ok)?);
        }
        let kept = self.partitioning.kept.iter().map(|&column| batch.column(column).clone());
        let numbers: ArrayRef = Arc::new(UInt32Array::from(numbers));
        Ok(RecordBatch::try_new(self.numbered.clone(), [numbers].into_iter().chain(kept).collect())?)
    }

    /// `values` has a column for each formula, and then the spans if there are any.
    fn add(&mut self, key: &[u8], values: &[ArrayRef], row: usize) -> Result<u32> {
        let refused = |detail: String| Error::of_option(message!("--partition-by"), detail);
        if self.seen.len() == MOST_PARTITIONS {
            return Err(refused(format!("it makes more than {MOST_PARTITIONS} folders; choose a coarser expression")));
        }
        let mut names = vec![];
        for (formula, column) in self.partitioning.formulas.iter().zip(values) {
            let value = printable_times(&column.slice(row, 1))?;
            let text = (value.logical_null_count() == 0).then(|| array_value_to_string(&value, 0)).transpose()?;
            let field = formula.field();
            let column = field.name();
            let Some(name) = partition_folder(column, text.as_deref()) else {
                let text = text.unwrap_or_default();
                return Err(refused(format!(
                    "{column} has the text {text:?}, and no name of a folder gives that back in other readers; keep it in \
                     the files, as in \"nullif({column}, '{text}') as part\""
                )));
            };
            if name.len() > LONGEST_NAME {
                let start: String = name.chars().take(40).collect();
                return Err(refused(format!(
                    "the folder {start}… has a name of over {LONGEST_NAME} bytes; shorten it with left()"
                )));
            }
            names.push(name);
        }
        let number = self.seen.len() as u32;
        let span = values.get(names.len()).map(|spans| spans.as_primitive::<Int64Type>().value(row));
        self.seen.push(Partition { folder: names.join("/"), span });
        self.numbers.insert(key.into(), number);
        Ok(number)
    }
}
