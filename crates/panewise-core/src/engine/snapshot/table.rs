//! A snapshot's table: named columns, stored as an Arrow IPC stream.

use arrow::buffer::Buffer;
use arrow::compute::{cast, take_record_batch};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::DataType;

use super::container::damaged;
use crate::aggregate::Saved;
use crate::aggregate::columns::integers_of;
use crate::key::Keys;
use crate::plan::Plan;
use crate::size::widest_value;
use crate::time::is_text;
use crate::value::plain_type;
use crate::{Error, Result, message, nesting};

pub(super) fn of_another_schema(why: impl std::fmt::Display) -> Error {
    Error::Snapshot(message!("the snapshot is of another schema: {why}"))
}

pub(super) fn column_name(number: usize, family: &str, field: &str) -> String {
    format!("{number}.{family}.{field}")
}

/// The leading columns of a table of keys.
pub(super) fn key_values(plan: &Plan, encoded: &ArrayRef) -> Result<Vec<(String, ArrayRef)>> {
    Ok(plan.keys.fields.iter().map(|field| format!("key.{}", field.name())).zip(plan.keys.decode(encoded)?).collect())
}

/// The keys of a table of keys, encoded.
pub(super) fn encoded_keys(plan: &Plan, keys: &Table) -> Result<Keys> {
    let columns = plan.keys.fields.iter().map(|field| keys.values(&format!("key.{}", field.name()), field.data_type()));
    plan.keys.encode(&columns.collect::<Result<Vec<_>>>()?, keys.rows())
}

pub(super) struct Table(RecordBatch);

impl Table {
    pub fn of(columns: Vec<(String, ArrayRef)>) -> Result<Self> {
        Ok(Self(RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, column)| (name, column, true)),
        )?))
    }

    pub fn widest_value(&self) -> usize {
        self.0.columns().iter().map(widest_value).max().unwrap_or(0)
    }

    pub fn columns(&self) -> Vec<(String, ArrayRef)> {
        let names = self.0.schema_ref().fields().iter().map(|field| field.name().clone());
        names.zip(self.0.columns().iter().cloned()).collect()
    }

    pub fn encode(columns: Vec<(String, ArrayRef)>) -> Result<Vec<u8>> {
        let Self(table) = Self::of(columns)?;
        let bytes = Vec::with_capacity(table.get_array_memory_size() + 4096);
        let mut writer = StreamWriter::try_new(bytes, table.schema_ref())?;
        writer.write(&table)?;
        Ok(writer.into_inner()?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let table = StreamDecoder::new().decode(&mut Buffer::from(bytes)).map_err(damaged)?;
        table.map(Self).ok_or_else(|| damaged("a table is missing"))
    }

    pub fn rows(&self) -> usize {
        self.0.num_rows()
    }

    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        Ok(Self(take_record_batch(&self.0, &UInt32Array::from(rows))?))
    }

    pub fn get(&self, name: &str) -> Option<&ArrayRef> {
        self.0.column_by_name(name)
    }

    /// The column `name`, which must be of the type `kind`.
    pub fn column(&self, name: &str, kind: &DataType) -> Result<&ArrayRef> {
        let column = self.get(name).ok_or_else(|| of_another_schema(format_args!("it has no column {name}")))?;
        // The names inside a struct may be those that DataFusion gave to metrics, so they do not count.
        if !plain_type(column.data_type()).equals_datatype(kind) {
            return Err(of_another_schema(format_args!(
                "it has {name} as {}, and this input gives {name} as {kind}; give the columns their old types",
                column.data_type()
            )));
        }
        Ok(column)
    }

    /// The same for a column of the input's values, whose structs may have gained or moved fields since, and whose
    /// text may be stored in another way.
    pub fn values(&self, name: &str, kind: &DataType) -> Result<ArrayRef> {
        let same =
            |a: &DataType, b: &DataType| (a == b || b.is_null() || (is_text(a) && is_text(b))).then(|| a.clone());
        let fits = |column: &&ArrayRef| {
            nesting::unite(kind, column.data_type(), &same).is_some_and(|united| united.equals_datatype(kind))
        };
        match self.get(name).filter(fits) {
            Some(column) => nesting::reshape(column, kind, &|leaf, to| cast(leaf, to)).map_err(of_another_schema),
            None => self.column(name, kind).cloned(),
        }
    }

    /// The columns of the first of the states `numbers` that is of this family and has the fields of `like`.
    pub fn state(&self, family: &str, like: &Saved, numbers: &[usize]) -> Result<Option<Vec<ArrayRef>>> {
        let has_fields =
            |number: &&usize| like.iter().all(|(field, _)| self.get(&column_name(**number, family, field)).is_some());
        let columns = |&number: &usize| {
            like.iter()
                .map(|(field, like)| self.values(&column_name(number, family, field), like.data_type()))
                .collect()
        };
        numbers.iter().find(has_fields).map(columns).transpose()
    }

    /// The same for a state that has gained fields for a call that was added. It keeps those as they are in `empty`,
    /// so no other call may trust them.
    pub fn grown_state(&self, family: &str, empty: Saved, numbers: &[usize]) -> Result<Option<Vec<ArrayRef>>> {
        let has_field = |number: usize, field: &str| self.get(&column_name(number, family, field)).is_some();
        let has_any = |number: &usize| empty.iter().any(|(field, _)| has_field(*number, field));
        let Some(number) = numbers.iter().copied().find(has_any) else { return Ok(None) };
        let column = |(field, empty): (&str, ArrayRef)| match has_field(number, field) {
            true => self.values(&column_name(number, family, field), empty.data_type()),
            false => Ok(empty),
        };
        empty.into_iter().map(column).collect::<Result<_>>().map(Some)
    }

    pub fn integers(&self, name: &str) -> Result<&[i64]> {
        self.column(name, &DataType::Int64).map(integers_of)
    }
}
