//! `--position`: rows that a producer sends again, told by their offsets.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema};
use panewise::find_column;
use panewise_core::internal::{is_text, message, plain_type};

use super::intake::Fault;
use crate::error::refuse;
use crate::input::{Offsets, PositionColumns, SavedOffsets};
use crate::{Error, Result};

pub(super) struct Repeats {
    /// How a checkpoint knows these columns.
    key: String,
    partition: Option<usize>,
    offset: usize,
    /// For each partition, the offset after the greatest so far.
    next: BTreeMap<String, i64>,
}

impl Repeats {
    /// For batches of `schema`.
    pub fn new(columns: &PositionColumns, schema: &Schema, saved: &SavedOffsets) -> Result<Self> {
        let find =
            |name: &String| find_column(schema, name).map_err(|error| Error::Options(message!("--position: {error}")));
        let offset = find(&columns.offset)?;
        let kind = plain_type(schema.field(offset).data_type());
        if !kind.is_integer() && !is_text(kind) {
            refuse!(
                "--position needs offsets that are whole numbers, and {} is {kind}; give another column",
                columns.offset
            );
        }
        // No topic has a slash in its name.
        let key = format!("rows/{}", columns.names().cloned().collect::<Vec<_>>().join(","));
        let next = saved.get(&key).map(|saved| saved.next.clone()).unwrap_or_default();
        Ok(Self { key, partition: columns.partition.as_ref().map(find).transpose()?, offset, next })
    }

    fn offsets(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        Ok(cast(rows.column(self.offset), &DataType::Int64)?)
    }

    /// The fault of the first row that has no offset. `line_of` tells which line of its batch a row is.
    pub fn check(&self, rows: &RecordBatch, line_of: impl Fn(usize) -> usize) -> Result<Option<Fault>> {
        let offsets = self.offsets(rows)?;
        let absent = (0..offsets.len()).find(|row| offsets.null_count() > 0 && offsets.is_null(*row));
        Ok(absent.map(|row| Fault::Unplaced { position: line_of(row) }))
    }

    /// Which of `rows` are new, unless all are. They must have been [checked](Self::check).
    pub fn sift(&mut self, rows: &RecordBatch) -> Result<Option<BooleanBuffer>> {
        let offsets = self.offsets(rows)?;
        let offsets = offsets.as_primitive::<Int64Type>();
        let partitions = self.partition.map(|column| cast(rows.column(column), &DataType::Utf8)).transpose()?;
        let partitions = partitions.as_ref().map(|column| column.as_string::<i32>());
        let are_new = BooleanBuffer::collect_bool(rows.num_rows(), |row| {
            let partition = partitions.filter(|all| all.is_valid(row)).map_or("", |all| all.value(row));
            let after = offsets.value(row).saturating_add(1);
            match self.next.get_mut(partition) {
                Some(next) if after <= *next => return false,
                Some(next) => *next = after,
                None => _ = self.next.insert(partition.into(), after),
            }
            true
        });
        Ok(Some(are_new).filter(|are_new| are_new.count_set_bits() < are_new.len()))
    }

    pub fn next(&self) -> &BTreeMap<String, i64> {
        &self.next
    }

    pub fn save(&self, saved: &mut SavedOffsets) {
        saved.insert(self.key.clone(), Offsets { cluster: None, next: self.next.clone() });
    }
}
