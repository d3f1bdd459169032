//! From closed windows to a record batch: the metrics' values, the filled rows, and the layout.

use std::sync::Arc;

use arrow::compute::{cast, filter, interleave};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StructArray, new_empty_array};

use super::close::CHUNK;
use super::shard::{Order, Round, Shard};
use super::slide::Chain;
use crate::Result;
use crate::aggregate::Closing;
use crate::job::Label;
use crate::key::KeyId;
use crate::plan::{FillPlan, Filler, Plan};
use crate::value::{Bytes, Value};
use crate::window::Window;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowKind {
    Full,
    Provisional,
    Filled,
}

/// The output rows that are decided but not yet computed.
pub(super) struct Pending {
    keys: Vec<KeyId>,
    starts: Vec<i64>,
    orders: Vec<Order>,
    kinds: Vec<RowKind>,
    /// One for each size of metric, with a window for each row that is not filled.
    pub closings: Vec<Closing>,
    pub chains: Vec<Vec<Chain>>,
    /// The mean time from one window to the next.
    pub spacing: i64,
}

impl Pending {
    pub fn new(plan: &Plan) -> Self {
        let closings = plan.metrics.reaches.iter().map(|_| Closing::default()).collect();
        Self {
            keys: vec![],
            starts: vec![],
            orders: vec![],
            kinds: vec![],
            chains: plan.metrics.reaches.iter().map(|_| vec![]).collect(),
            closings,
            spacing: plan.grid().map_or(1, |grid| grid.spacing()),
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn push(&mut self, key: KeyId, window: Window, order: Order, kind: RowKind) {
        self.keys.push(key);
        self.starts.push(window.start);
        self.orders.push(order);
        self.kinds.push(kind);
    }
}

pub(super) struct Chunk {
    pub batch: RecordBatch,
    pub orders: Vec<Order>,
    /// Whether the shard may have more for this round.
    pub more: bool,
}

impl Shard {
    pub fn emit(&mut self, round: &Round) -> Result<Option<Chunk>> {
        let (plan, rows) = (self.plan.clone(), self.pending.len());
        if rows == 0 {
            return Ok(None);
        }
        let starts = std::mem::replace(&mut self.pending.starts, Vec::with_capacity(rows));
        let orders = std::mem::replace(&mut self.pending.orders, Vec::with_capacity(rows));
        let mut columns =
            vec![plan.axis.write(starts)?, plan.axis.write(orders.iter().map(|order| order.end).collect())?];
        columns.extend(plan.keys.decode(&*self.table, &self.pending.keys)?);
        let metrics = match &plan.fill {
            None => self.evaluate(columns.clone())?,
            Some(fill) => {
                let computed = BooleanArray::from_iter(self.pending.kinds.iter().map(|kind| *kind != RowKind::Filled));
                let computed =
                    self.evaluate(columns.iter().map(|column| filter(column, &computed)).collect::<Result<_, _>>()?)?;
                self.fill(fill, computed)?
            }
        };
        if plan.job.label != Label::Both {
            columns.remove(usize::from(plan.job.label == Label::Start));
        }
        if let Some(started) = round.started {
            columns.push(Arc::new(Int64Array::from_value(started.elapsed().as_micros() as i64, rows)));
        }
        columns.extend(metrics);
        if plan.update.is_some() {
            columns.push(Arc::new(BooleanArray::from_iter(
                self.pending.kinds.iter().map(|kind| *kind != RowKind::Provisional),
            )));
        }
        self.pending.keys.clear();
        self.pending.kinds.clear();
        self.pending.closings.iter_mut().for_each(Closing::clear);
        let batch = RecordBatch::try_new_with_options(
            plan.output.clone(),
            columns,
            &RecordBatchOptions::new().with_match_field_names(false),
        )?;
        Ok(Some(Chunk { batch, orders, more: rows >= CHUNK }))
    }

    /// The metrics of the rows that are not filled, given their bounds and keys.
    fn evaluate(&mut self, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let metrics = &self.plan.metrics;
        if columns[0].is_empty() {
            return Ok(metrics.fields.iter().map(|(field, _)| new_empty_array(field.data_type())).collect());
        }
        let states = metrics.states.plans.iter().zip(self.slots.ready()).map(|(state, aggregate)| {
            let results = aggregate.close(&self.pending.closings[state.reach]).into_iter().zip(&state.places);
            results.map(|(result, place)| result.map_err(|error| error.within(place))).collect()
        });
        metrics.evaluate(columns, &states.collect::<Result<Vec<_>>>()?)
    }

    /// Puts the filled rows between the computed ones, and notes what later ones will carry forward.
    fn fill(&mut self, fill: &FillPlan, computed: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let mut carried = None;
        if let Some(codec) = &fill.codec {
            let sources = fill.carried.iter().map(|&index| computed[index].clone()).collect();
            let encoded = codec
                .encode(&(Arc::new(StructArray::try_new(fill.carried_fields.clone(), sources, None)?) as ArrayRef))?;
            let (mut row, mut values) = (0, vec![]);
            for (&id, kind) in self.pending.keys.iter().zip(&self.pending.kinds) {
                let last = &mut self.keys[id as usize].trail().carried;
                match kind {
                    RowKind::Filled => values.push(last.clone()),
                    RowKind::Full => *last = Bytes::get(Bytes::column(&encoded), row),
                    RowKind::Provisional => {}
                }
                row += usize::from(*kind != RowKind::Filled);
            }
            carried = Some(codec.decode_values(values.iter().map(Option::as_ref))?);
        }
        let column = |(computed, filler): (&ArrayRef, &Filler)| {
            let (filled, stride) = match (filler, &carried) {
                (Filler::Constant(value), _) => (value.clone(), 0),
                (Filler::Forward(index), Some(carried)) => {
                    (cast(carried.as_struct().column(*index), computed.data_type())?, 1)
                }
                (Filler::Forward(_), None) => (arrow_array::new_null_array(computed.data_type(), 1), 0),
            };
            let mut next = [0, 0];
            let place = |kind: &RowKind| {
                let source = usize::from(*kind == RowKind::Filled);
                let row = next[source];
                next[source] += [1, stride][source];
                (source, row)
            };
            Ok(interleave(&[computed, &filled], &self.pending.kinds.iter().map(place).collect::<Vec<_>>())?)
        };
        computed.iter().zip(&fill.fillers).map(column).collect()
    }
}
