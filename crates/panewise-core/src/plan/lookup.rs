//! Look-up tables, and the columns that they add to an input.

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};

use super::keys::{KeyPlan, common_type};
use crate::batcher::batch_of;
use crate::error::refuse;
use crate::job::lookup::StatedLookup;
use crate::key::{KeyCodec, KeyIndex, Repeated};
use crate::names::{find_column, matches};
use crate::time::is_text;
use crate::value::{plain, plain_type};
use crate::{Error, Job, Result, message};

/// Two columns whose values must be equal, each by its index.
#[derive(Debug)]
struct Match {
    of_input: usize,
    of_table: usize,
    /// The input's column, in the type in which the two are compared.
    key: KeyPlan,
    /// Whether one side has integers and the other text.
    is_mixed: bool,
}

impl Match {
    fn new(input: &Schema, of_input: usize, table: &Schema, of_table: usize) -> Result<Self> {
        let name = input.field(of_input).name();
        let own = plain_type(input.field(of_input).data_type());
        let other = plain_type(table.field(of_table).data_type());
        // A file of text gives integers until one of its ids has a letter.
        let is_mixed = (own.is_integer() && is_text(other)) || (is_text(own) && other.is_integer());
        let Some(kind) = common_type(other, own).or(is_mixed.then_some(DataType::Utf8View)) else {
            refuse!(
                "{name} is {own} in the input and {other} in the table, so none would match; give both one type, as with \
                 `--type {name}=TYPE`"
            );
        };
        Ok(Self { of_input, of_table, key: KeyPlan::of_column(Field::new(name, kind, true), of_input), is_mixed })
    }

    /// A column of either side, as the two are compared.
    fn typed(&self, column: &ArrayRef) -> Result<ArrayRef> {
        if self.is_mixed && is_text(plain_type(column.data_type())) {
            let texts = cast(column, &DataType::Utf8View)?;
            let is_ambiguous = |text: &&str| text.parse::<i128>().is_ok_and(|number| number.to_string() != *text);
            if let Some(text) = texts.as_string_view().iter().flatten().find(is_ambiguous) {
                let name = self.key.field.name();
                return Err(Error::Data(message!(
                    "{name} is a number on one side and text on the other, where {text:?} could be either; give both one \
                     type, as with `--type {name}=TYPE`"
                )));
            }
        }
        self.key.typed(column.clone())
    }
}

#[derive(Debug)]
struct Lookup {
    name: String,
    on: Vec<Match>,
    codec: KeyCodec,
    index: KeyIndex,
    /// The table's other columns.
    fields: Vec<Field>,
    columns: Vec<ArrayRef>,
}

impl Lookup {
    fn new(stated: &StatedLookup, table: &RecordBatch, input: &Schema) -> Result<Self> {
        if i32::try_from(table.num_rows()).is_err() {
            refuse!("it has more than {} rows; join so large a table with --probes", i32::MAX);
        }
        let mut on = vec![];
        for pair in &stated.on {
            let of_input =
                find_column(input, &pair.of_input).map_err(|error| error.within(message!("--on, in the input")))?;
            let of_table = find_column(table.schema_ref(), &pair.of_table);
            let of_table = of_table.map_err(|error| error.within(message!("--on, in the table")))?;
            on.push(Match::new(input, of_input, table.schema_ref(), of_table)?);
        }
        let codec = KeyCodec::new(on.iter().map(|pair| pair.key.field.clone()).collect())?;
        let index = index(table, &on, &codec)?;

        let taken: Vec<_> = input.fields().iter().map(|field| field.name().as_str()).collect();
        let mut fields = vec![];
        let mut columns = vec![];
        for (number, (field, column)) in table.schema_ref().fields().iter().zip(table.columns()).enumerate() {
            if on.iter().any(|pair| pair.of_table == number) {
                continue;
            }
            if !matches(&taken, field.name()).is_empty() {
                refuse!(
                    "the input has a column {:?} too; rename it in the table, or match by it with --on",
                    field.name()
                );
            }
            let column = plain(column)?;
            fields.push(Field::new(field.name(), column.data_type().clone(), true));
            columns.push(column);
        }
        Ok(Self { name: stated.table.clone(), on, codec, index, fields, columns })
    }

    /// The row of the table that matches each of the input's, whose columns are `columns`.
    fn find(&self, columns: &[ArrayRef], rows: usize) -> Result<Int32Array> {
        let keys = self.on.iter().map(|pair| pair.typed(&columns[pair.of_input])).collect::<Result<Vec<_>>>()?;
        self.index.find(&self.codec.encode(&keys, rows)?)
    }
}

fn index(table: &RecordBatch, on: &[Match], codec: &KeyCodec) -> Result<KeyIndex> {
    let columns = on.iter().map(|pair| pair.typed(table.column(pair.of_table))).collect::<Result<Vec<_>>>()?;
    let nulls =
        columns.iter().fold(None, |all, column| NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref()));
    // As in a join, a null matches nothing.
    let rows = (0..table.num_rows()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
    KeyIndex::new(&codec.encode(&columns, table.num_rows())?.unpacked()?, rows).or_else(|Repeated(row)| {
        let show = |pair: &Match| {
            let value = array_value_to_string(table.column(pair.of_table), row).unwrap_or_default();
            format!("{}={value}", table.schema_ref().field(pair.of_table).name())
        };
        let values = on.iter().map(show).collect::<Vec<_>>().join(", ");
        refuse!(
            "it has two rows with {values}, of which the second is row {}, so a match is not certain; leave one out, or add \
             a column to --on",
            row + 1
        )
    })
}

fn in_table(error: Error, name: &str) -> Error {
    error.within(message!("`--lookup {name}`"))
}

/// All tables of one input. A later one can be matched by a column of an earlier one.
#[derive(Debug)]
pub(crate) struct Lookups {
    tables: Vec<Lookup>,
    /// The input's columns, and then those of the tables.
    schema: SchemaRef,
}

/// A batch with the columns of its matches.
pub(crate) struct Widened {
    pub batch: RecordBatch,
    /// The rows that have a match in every table are valid. `None` if all have.
    pub matched: Option<NullBuffer>,
}

impl Lookups {
    /// One of two inputs takes only the tables that it has the columns to match.
    pub(super) fn new(job: &Job, input: &SchemaRef) -> Result<Self> {
        let mut lookups = Self { tables: vec![], schema: input.clone() };
        for stated in &job.stage.lookups {
            if job.side.is_some() && stated.on.iter().any(|pair| find_column(&lookups.schema, &pair.of_input).is_err())
            {
                continue;
            }
            let Some(table) = job.table(&stated.table) else {
                refuse!(
                    "`--lookup {}` is a path, and an engine reads no files; give it the table itself",
                    stated.table
                );
            };
            let lookup = Lookup::new(stated, table, &lookups.schema).map_err(|error| in_table(error, &stated.table))?;
            let added = lookup.fields.iter().cloned().map(Arc::new);
            lookups.schema =
                Arc::new(Schema::new(lookups.schema.fields().iter().cloned().chain(added).collect::<Fields>()));
            lookups.tables.push(lookup);
        }
        Ok(lookups)
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.tables.iter().any(|table| table.name == name)
    }

    /// The indices of the columns by which rows are matched.
    pub fn columns_read(&self) -> impl Iterator<Item = usize> {
        self.tables.iter().flat_map(|table| &table.on).map(|pair| pair.of_input)
    }

    /// The added columns are dictionaries, so one that nothing reads is never copied.
    pub fn widen(&self, batch: &RecordBatch) -> Result<Widened> {
        if self.tables.is_empty() {
            return Ok(Widened { batch: batch.clone(), matched: None });
        }
        let mut columns = batch.columns().to_vec();
        let mut matched = None;
        for table in &self.tables {
            let rows = table.find(&columns, batch.num_rows()).map_err(|error| in_table(error, &table.name))?;
            matched = NullBuffer::union(matched.as_ref(), rows.nulls());
            for column in &table.columns {
                columns.push(Arc::new(DictionaryArray::try_new(rows.clone(), column.clone())?));
            }
        }
        let field =
            |(field, column): (&Arc<Field>, &ArrayRef)| Field::new(field.name(), column.data_type().clone(), true);
        let schema = Schema::new(self.schema.fields().iter().zip(&columns).map(field).collect::<Fields>());
        Ok(Widened { batch: batch_of(Arc::new(schema), columns, batch.num_rows())?, matched })
    }
}
