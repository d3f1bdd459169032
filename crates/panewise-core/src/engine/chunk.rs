//! Rows of one shard's output.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::round::Order;
use crate::Result;
use crate::job::Label;
use crate::key::{Decoder, Keys};
use crate::plan::Plan;
use crate::time::is_text;
use crate::value::plain;

pub(super) type Chunk = crate::order::Chunk<Order>;

/// Makes the output's key columns. Those of text are dictionaries, if the host takes them so.
pub(super) struct KeyColumns {
    decoder: Decoder,
    packs_text: bool,
    schema: SchemaRef,
}

impl KeyColumns {
    pub fn new(plan: &Plan) -> Self {
        // Filled rows are put together from the columns of others.
        let packs_text = plan.packs_text_keys && plan.fill.is_none();
        let bounds = if plan.rolling().is_none() && plan.job.stage.label == Label::Both { 2 } else { 1 };
        let mut fields: Vec<_> = plan.output.fields().iter().map(|field| Field::clone(field)).collect();
        for key in &mut fields[bounds..bounds + plan.keys.fields.len()] {
            if packs_text && is_text(key.data_type()) {
                key.set_data_type(DataType::Dictionary(DataType::Int32.into(), key.data_type().clone().into()));
            }
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, plan.output.metadata().clone()));
        Self { decoder: Decoder::default(), packs_text, schema }
    }

    pub fn decode(&mut self, keys: &Keys, plan: &Plan) -> Result<Vec<ArrayRef>> {
        self.decoder.decode(keys, &plan.keys, self.packs_text)
    }

    /// That of the output, with keys as it gives them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

/// The key columns in their own types. A dictionary is unpacked only if some metric reads a key.
pub(super) fn seen_by_metrics(keys: &[ArrayRef], plan: &Plan) -> Result<Vec<ArrayRef>> {
    let seen = |key: &ArrayRef| match key.as_any_dictionary_opt() {
        Some(packed) if !plan.metrics.reads_keys => Ok(new_null_array(packed.values().data_type(), key.len())),
        _ => plain(key),
    };
    keys.iter().map(seen).collect()
}

/// The rows that `are_shown` picks, or all without it. `None` if that leaves none.
pub(super) fn chunk_of(
    schema: &SchemaRef,
    mut columns: Vec<ArrayRef>,
    mut orders: Vec<Order>,
    are_shown: Option<BooleanBuffer>,
) -> Result<Option<Chunk>> {
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        // A zoned time is kept in its column's zone, and shown in the job's.
        if matches!(field.data_type(), DataType::Timestamp(..)) && column.data_type() != field.data_type() {
            *column = cast(column, field.data_type())?;
        }
    }
    let options = RecordBatchOptions::new().with_match_field_names(false);
    let mut batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
    if let Some(are_shown) = are_shown {
        orders = are_shown.set_indices().map(|row| orders[row]).collect();
        batch = filter_record_batch(&batch, &are_shown.into())?;
    }
    Ok((!orders.is_empty()).then(|| Chunk::new(batch, orders)))
}
