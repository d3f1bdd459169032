//! The rows of a Parquet row group, and encoding them a column to a task.
//!
//! Under Snappy, the usual columns have encoders of their own, which take a fraction of the time. The `parquet` crate
//! encodes all others, and is their oracle in the tests.

use std::io::Write;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::{FieldRef, Fields};
use arrow::error::ArrowError;
use panewise_core::internal::{Room, is_text, plain_type, strict_cast};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::errors::Result;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use rayon::prelude::*;

use super::pages::Encoded;
use super::{numbers, texts};

const GROUP: Room = Room { rows: 1 << 17, bytes: 16 << 20 };
/// Groups of many columns have this much room for each, or the chunks would be tiny and the footer huge.
const COLUMN_BYTES: usize = 128 << 10;

/// Groups have one size, so that a file's bytes do not depend on how the rows came.
pub(super) struct RowGroup {
    batches: Vec<RecordBatch>,
    whole: Room,
    left: Room,
}

impl RowGroup {
    /// A live run's batches can be single rows, each of which takes a thousand bytes.
    const SMALL: usize = 64;

    pub fn new(leaves: usize) -> Self {
        let whole = Room { bytes: GROUP.bytes.max(leaves * COLUMN_BYTES), ..GROUP };
        Self { batches: vec![], whole, left: whole }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.left.is_used_up()
    }

    pub fn bytes(&self) -> usize {
        self.whole.bytes - self.left.bytes
    }

    /// Takes as many rows of `offered` from `first` on as it has room for, and gives their count.
    pub fn take(&mut self, offered: &RecordBatch, first: usize) -> Result<usize, ArrowError> {
        let batch = self.left.take(offered, first);
        let taken = batch.num_rows();
        self.batches.push(batch);
        if let Some(last) = self.batches.last_chunk::<{ Self::SMALL }>()
            && last.iter().all(|batch| batch.num_rows() < Self::SMALL)
        {
            let joined = concat_batches(last[0].schema_ref(), last)?;
            self.batches.truncate(self.batches.len() - Self::SMALL);
            self.batches.push(joined);
        }
        Ok(taken)
    }

    /// A chunk for each leaf of `columns`. `writers` has one for each too.
    pub fn encode(self, columns: &[Column], writers: Vec<ArrowColumnWriter>) -> Result<Vec<Chunk>> {
        let mut writers = writers.into_iter();
        let mut tasks = vec![];
        for (index, column) in columns.iter().enumerate() {
            let arrays = self.batches.iter().map(|batch| batch.column(index).clone()).collect();
            tasks.push((column, arrays, writers.by_ref().take(column.leaves.len()).collect()));
        }
        // Each column is freed as soon as it is encoded.
        drop(self);
        let chunks =
            tasks.into_par_iter().with_max_len(1).map(|(column, arrays, writers)| column.encode(arrays, writers));
        Ok(chunks.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// One leaf of one group, encoded.
pub(super) enum Chunk {
    Own(Encoded),
    Stock(ArrowColumnChunk),
}

impl Chunk {
    pub fn append_to(self, group: &mut SerializedRowGroupWriter<'_, impl Write + Send>) -> Result<()> {
        match self {
            Self::Own(Encoded { bytes, summary }) => group.append_column(&bytes, summary),
            Self::Stock(chunk) => chunk.append_to_row_group(group),
        }
    }
}

/// A field of the output, and Parquet's columns for it.
pub(super) struct Column {
    field: FieldRef,
    leaves: Vec<ColumnDescPtr>,
    is_snappy: bool,
}

impl Column {
    pub fn all(fields: &Fields, stored: &SchemaDescriptor, is_snappy: bool) -> Vec<Self> {
        let mut columns: Vec<_> =
            fields.iter().map(|field| Self { field: field.clone(), leaves: vec![], is_snappy }).collect();
        for (index, leaf) in stored.columns().iter().enumerate() {
            columns[stored.get_column_root_idx(index)].leaves.push(leaf.clone());
        }
        columns
    }

    fn encode(&self, arrays: Vec<ArrayRef>, writers: Vec<ArrowColumnWriter>) -> Result<Vec<Chunk>> {
        let kind = self.field.data_type();
        if self.is_snappy && is_text(kind) {
            return Ok(vec![Chunk::Own(texts::encode(&arrays, self.leaves[0].clone())?)]);
        }
        let values = concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        drop(arrays);
        let is_packed_text = is_text(kind) && plain_type(values.data_type()) == kind;
        let values = if is_packed_text { values } else { strict_cast(&values, kind)? };
        if self.is_snappy && numbers::is_number(kind) {
            return Ok(vec![Chunk::Own(numbers::encode(&values, self.leaves[0].clone())?)]);
        }
        let encode_leaf = |(mut writer, leaf): (ArrowColumnWriter, _)| {
            writer.write(&leaf)?;
            writer.close().map(Chunk::Stock)
        };
        writers.into_iter().zip(compute_leaves(&self.field, &values)?).map(encode_leaf).collect()
    }
}
