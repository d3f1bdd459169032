//! A Parquet row group that is being written. It is held in memory until it is whole.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::{FieldRef, Fields};
use arrow::error::ArrowError;
use panewise_core::internal::{Room, batch_bytes};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::errors::Result;
use rayon::prelude::*;

use crate::input::{plain, strict_cast};

const GROUP_PIECES: usize = 4;
const PIECE: Room = Room { rows: 1 << 15, bytes: 4 << 20 };
/// Pieces of many columns have this much room for each, or the chunks would be tiny and the footer huge.
const COLUMN_BYTES: usize = 32 << 10;

/// Rows that are encoded at once. Pieces have one size, so that a file's bytes do not depend on how the rows came.
pub(super) struct Piece {
    batches: Vec<RecordBatch>,
    whole: Room,
    left: Room,
}

impl Piece {
    /// A live run's batches can be single rows, each of which takes a thousand bytes.
    const SMALL: usize = 64;

    pub fn new(leaves: usize) -> Self {
        let whole = Room { bytes: PIECE.bytes.max(leaves * COLUMN_BYTES), ..PIECE };
        Self { batches: vec![], whole, left: whole }
    }

    /// Takes its rows, and begins anew.
    pub fn end(&mut self) -> Vec<RecordBatch> {
        self.left = self.whole;
        std::mem::take(&mut self.batches)
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.left.is_used_up()
    }

    pub fn bytes(&self) -> usize {
        self.batches.iter().map(batch_bytes).sum()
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
}

struct Column {
    field: FieldRef,
    /// One for each leaf.
    writers: Vec<ArrowColumnWriter>,
    /// Its arrays in each piece that is not encoded yet.
    waiting: Vec<Vec<ArrayRef>>,
}

impl Column {
    fn encode(&mut self) -> Result<()> {
        for piece in self.waiting.drain(..) {
            let values = concat(&piece.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            drop(piece);
            let is_packed = plain(values.data_type()) == self.field.data_type();
            let values = if is_packed { values } else { strict_cast(&values, self.field.data_type())? };
            let leaves = compute_leaves(&self.field, &values)?;
            self.writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
        }
        Ok(())
    }

    fn close(mut self) -> Result<Vec<ArrowColumnChunk>> {
        self.encode()?;
        self.writers.into_iter().map(ArrowColumnWriter::close).collect()
    }
}

pub(super) struct RowGroup {
    columns: Vec<Column>,
    pieces: usize,
}

impl RowGroup {
    /// `leaves` says how many of `writers` each field has.
    pub fn new(fields: &Fields, leaves: &[usize], writers: Vec<ArrowColumnWriter>) -> Self {
        let mut writers = writers.into_iter();
        let column = |(field, &leaves): (&FieldRef, _)| Column {
            field: field.clone(),
            writers: writers.by_ref().take(leaves).collect(),
            waiting: vec![],
        };
        Self { columns: fields.iter().zip(leaves).map(column).collect(), pieces: 0 }
    }

    pub fn is_whole(&self) -> bool {
        self.pieces == GROUP_PIECES
    }

    pub fn add(&mut self, piece: Vec<RecordBatch>) {
        self.pieces += 1;
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.waiting.push(piece.iter().map(|batch| batch.column(index).clone()).collect());
        }
    }

    /// Encodes the pieces that it has so far, and so frees them.
    pub fn encode(&mut self) -> Result<()> {
        self.columns.par_iter_mut().with_max_len(1).try_for_each(Column::encode)
    }

    /// A chunk for each leaf.
    pub fn close(self) -> Result<Vec<ArrowColumnChunk>> {
        let columns: Vec<_> = self.columns.into_par_iter().with_max_len(1).map(Column::close).collect::<Result<_>>()?;
        Ok(columns.into_iter().flatten().collect())
    }
}
