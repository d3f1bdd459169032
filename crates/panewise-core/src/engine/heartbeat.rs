//! Under each key's own clock, a stage tells later ones how far each key has come by *heartbeats* among its output.
//!
//! A heartbeat has a key, and for its bounds that key's frontier: the least start and the least end that a later row
//! of it can have. It stands behind the windows that were closed by the row which caused it, so its place depends on
//! no batch or shard. In the stage that takes it, it moves its key's clock and is otherwise passed over.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};

use super::chunk::Chunk;
use super::round::{Cause, Order};
use crate::Result;
use crate::job::Label;
use crate::key::{KeyId, KeyTable};
use crate::plan::Plan;
use crate::window::Window;

/// Those of one shard.
pub(super) struct Heartbeats {
    plan: Arc<Plan>,
    schema: SchemaRef,
    keys: Vec<KeyId>,
    frontiers: Vec<Window>,
    orders: Vec<Order>,
    chunks: Vec<Chunk>,
}

/// The output's columns, and then one that tells the heartbeats.
pub(super) fn marked_schema(plan: &Plan) -> SchemaRef {
    let fields = plan.output.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(fields.chain([Field::new("", DataType::Boolean, false)]).collect::<Fields>()))
}

impl Heartbeats {
    pub fn new(plan: &Arc<Plan>) -> Option<Self> {
        plan.role.gives_heartbeats.then(|| Self {
            plan: plan.clone(),
            schema: marked_schema(plan),
            keys: vec![],
            frontiers: vec![],
            orders: vec![],
            chunks: vec![],
        })
    }

    /// Notes that the row numbered `row` took its key to `frontier`.
    pub fn note(&mut self, key: KeyId, row: u64, frontier: Window) {
        self.keys.push(key);
        self.frontiers.push(frontier);
        self.orders.push(Order { cause: Cause::report(row), end: i64::MAX, tie: 0 });
    }

    /// Makes rows of those that were noted, while `table` still has their keys.
    pub fn finish_slice(&mut self, table: &dyn KeyTable) -> Result<()> {
        let rows = self.keys.len();
        if rows == 0 {
            return Ok(());
        }
        let plan = &self.plan;
        let bound = |of: fn(&Window) -> i64| plan.axis.write(self.frontiers.iter().map(of).collect());
        let mut columns = vec![];
        let label = if plan.rolling().is_some() { Label::End } else { plan.job.stage.label };
        if label != Label::End {
            columns.push(bound(|frontier| frontier.start)?);
        }
        if label != Label::Start {
            columns.push(bound(|frontier| frontier.end)?);
        }
        columns.extend(plan.keys.decode(&table.values(&self.keys))?);
        columns
            .extend(plan.output.fields()[columns.len()..].iter().map(|field| new_null_array(field.data_type(), rows)));
        columns.push(Arc::new(BooleanArray::from(BooleanBuffer::new_set(rows))));
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        self.chunks.push(Chunk::new(batch, std::mem::take(&mut self.orders)));
        self.keys.clear();
        self.frontiers.clear();
        Ok(())
    }

    pub fn take(&mut self) -> Vec<Chunk> {
        std::mem::take(&mut self.chunks)
    }
}

/// Whether a chunk of the output of `plan` has windows, and not heartbeats.
pub(super) fn has_windows(chunk: &Chunk, plan: &Plan) -> bool {
    chunk.source().0.num_columns() == plan.output.fields().len()
}

/// A chunk of windows in the [`marked_schema`], so that it can be merged with heartbeats.
pub(super) fn marked(chunk: &Chunk, schema: &SchemaRef) -> Result<Chunk> {
    let mut columns = chunk.batch().columns().to_vec();
    columns.push(Arc::new(BooleanArray::from(BooleanBuffer::new_unset(chunk.len()))) as ArrayRef);
    Ok(Chunk::new(RecordBatch::try_new(schema.clone(), columns)?, chunk.keys().to_vec()))
}

/// Rows of a stage's output.
#[derive(Clone)]
pub(super) struct Emitted {
    pub batch: RecordBatch,
    /// `None` unless the stage gives them.
    pub are_heartbeats: Option<BooleanBuffer>,
}

impl Emitted {
    /// `batch` is as the executor of `plan` gives it.
    pub fn new(mut batch: RecordBatch, plan: &Plan) -> Self {
        let marks = plan.role.gives_heartbeats.then(|| batch.remove_column(batch.num_columns() - 1));
        Self { batch, are_heartbeats: marks.map(|marks| marks.as_boolean().values().clone()) }
    }

    /// The rows that are no heartbeats. `schema` is that of the stage's output.
    pub fn windows(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let Some(are_heartbeats) = &self.are_heartbeats else { return Ok(self.batch.clone()) };
        let windows = filter_record_batch(&self.batch, &(!are_heartbeats).into())?;
        Ok(RecordBatch::try_new(schema.clone(), windows.columns().to_vec())?)
    }
}
