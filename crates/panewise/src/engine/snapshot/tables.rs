//! One shard's state as a table of keys and a table of panes, and back.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, new_null_array};
use arrow_schema::DataType;

use crate::Result;
use crate::aggregate::{integers, integers_of, lists, unlist};
use crate::engine::shard::Shard;
use crate::engine::state::{Cell, Trail};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::value::Bytes;
use crate::watermark::NEVER;
use crate::window::Window;

fn table(columns: Vec<(String, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

impl Shard {
    /// The table of `ids`, and the table of their panes in the same order.
    pub(super) fn save(&mut self, ids: &[KeyId]) -> Result<[RecordBatch; 2]> {
        let (plan, none) = (&self.plan, Trail::default());
        let keys = || ids.iter().map(|&id| &self.keys[id as usize]);
        let trails = || keys().map(|key| key.trail.as_deref().unwrap_or(&none));
        let optional =
            |read: fn(&Trail) -> Option<i64>| Arc::new(trails().map(read).collect::<Int64Array>()) as ArrayRef;
        let unreported = |read: fn(&Window) -> i64| {
            lists(
                trails().map(|trail| trail.unreported.len()),
                integers(trails().flat_map(|trail| &trail.unreported).map(read)),
            )
        };
        let mut columns = vec![
            ("clock", integers(keys().map(|key| key.clock))),
            ("panes", integers(keys().map(|key| key.panes_from(NEVER, &self.sealed).count() as i64))),
        ];
        if has_trails(plan) {
            let carried = match plan.fill.as_ref().and_then(|fill| fill.codec.as_ref()) {
                Some(codec) => codec.decode_values(trails().map(|trail| trail.carried.as_ref()))?,
                None => new_null_array(&DataType::Null, ids.len()),
            };
            columns.extend([
                ("next_start", optional(|trail| Some(trail.next?.start))),
                ("next_end", optional(|trail| Some(trail.next?.end))),
                ("tie", optional(|trail| Some(trail.tie as i64))),
                ("filled", optional(|trail| Some(trail.filled as i64))),
                ("carried", carried),
                ("unreported_starts", unreported(|window| window.start)?),
                ("unreported_ends", unreported(|window| window.end)?),
                (
                    "weight",
                    Arc::new(
                        Decimal128Array::from_iter_values(trails().map(|trail| trail.weight))
                            .with_data_type(DataType::Decimal128(38, 0)),
                    ),
                ),
            ]);
        }
        let names = plan.keys.fields.iter().map(|field| format!("key.{}", field.name()));
        let key_table = names
            .zip(plan.keys.decode(&*self.table, ids)?)
            .chain(columns.into_iter().map(|(name, column)| (name.into(), column)));

        let mut panes: Vec<(Window, Cell)> = vec![];
        for key in keys() {
            let sealed = key.sealed(&self.sealed);
            panes.extend(sealed.filter_map(|(start, cell)| Some((self.grid.as_mut()?.pane(start).span, cell))));
            panes.extend(key.open.iter().map(|(span, cell)| (span, *cell)));
        }
        let mut pane_table = vec![
            ("start".into(), integers(panes.iter().map(|(span, _)| span.start))),
            ("end".into(), integers(panes.iter().map(|(span, _)| span.end))),
            ("first_row".into(), integers(panes.iter().map(|(_, cell)| cell.born as i64))),
        ];
        let slots: Vec<_> = panes.iter().map(|(_, cell)| cell.slot).collect();
        for (index, (state, aggregate)) in plan.metrics.states.plans.iter().zip(&self.slots.aggregates).enumerate() {
            pane_table.extend(
                aggregate
                    .save(&slots)?
                    .into_iter()
                    .map(|(name, column)| (format!("{index}.{}.{name}", state.name()), column)),
            );
        }
        Ok([table(key_table.collect())?, table(pane_table)?])
    }

    /// Loads keys that are this shard's, and their panes.
    pub(super) fn load(&mut self, keys: &[ArrayRef], panes: &[ArrayRef], now: i64) -> Result<()> {
        let plan = self.plan.clone();
        let (names, keys) = keys.split_at(plan.keys.fields.len());
        let (rows, mut ids) = (keys[0].len(), vec![]);
        self.table.ids(&plan.keys.encode(names, rows)?, 0..rows, &mut ids);
        self.grow_keys();
        let mut spans = integers_of(&panes[0]).iter().zip(integers_of(&panes[1])).zip(integers_of(&panes[2]));
        let mut slots = vec![];
        for ((&id, &clock), &count) in ids.iter().zip(integers_of(&keys[0])).zip(integers_of(&keys[1])) {
            let key = &mut self.keys[id as usize];
            key.clock = clock;
            for ((&start, &end), &born) in spans.by_ref().take(count as usize) {
                slots.push(self.slots.take());
                key.open.insert(Window::new(start, end), Cell { slot: slots[slots.len() - 1], born: born as u64 });
            }
        }
        if let [_, _, starts, ends, ties, filled, carried, unreported_starts, unreported_ends, weights] = keys {
            let carried = match plan.fill.as_ref().and_then(|fill| fill.codec.as_ref()) {
                Some(codec) => codec.encode_values::<Bytes>(carried)?,
                None => vec![None; rows],
            };
            let times = |column| unlist(column, |times| Ok(integers_of(times).to_vec()));
            let (unreported_starts, unreported_ends) = (times(unreported_starts)?, times(unreported_ends)?);
            let nexts = starts.as_primitive::<Int64Type>().iter().zip(ends.as_primitive::<Int64Type>());
            for (row, ((&id, carried), (start, end))) in ids.iter().zip(carried).zip(nexts).enumerate() {
                let trail = self.keys[id as usize].trail();
                (trail.next, trail.carried) = (start.zip(end).map(|(start, end)| Window::new(start, end)), carried);
                (trail.tie, trail.filled) = (integers_of(ties)[row] as u64, integers_of(filled)[row] as u64);
                trail.unreported = unreported_starts[row]
                    .iter()
                    .zip(&unreported_ends[row])
                    .map(|(&start, &end)| Window::new(start, end))
                    .collect();
                trail.weight = weights.as_primitive::<Decimal128Type>().value(row);
                if !trail.unreported.is_empty() {
                    self.changed.insert(id, now);
                }
            }
        }
        let mut columns = &panes[3..];
        for aggregate in self.slots.ready() {
            let (own, rest) = columns.split_at(aggregate.save(&[])?.len());
            aggregate.load(&slots, own)?;
            columns = rest;
        }
        Ok(())
    }
}

/// Whether keys carry anything but a clock and panes.
fn has_trails(plan: &Plan) -> bool {
    let overlapping = plan.grid().is_some_and(|grid| !grid.tumbling);
    overlapping
        || plan.fill.is_some()
        || plan.update.is_some()
        || matches!(plan.windows, crate::plan::Windows::Bars { .. })
}
