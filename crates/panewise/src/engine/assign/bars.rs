//! Threshold bars: a row joins its key's one open bar, and may fill it.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};

use super::Block;
use crate::engine::shard::{Event, EventKind, Shard};
use crate::engine::state::Cell;
use crate::plan::Threshold;
use crate::window::Window;
use crate::{Error, Result};

impl Shard {
    pub(super) fn assign_bars(
        &mut self,
        block: &mut Block<'_>,
        weights: &ArrayRef,
        threshold: Threshold,
    ) -> Result<()> {
        for index in 0..block.instants.len() {
            let row = block.row(index);
            let key = &mut self.keys[row.key as usize];
            let new = || (Window::new(row.instant, row.instant), Cell { slot: self.slots.take(), born: row.number });
            let (bar, cell) = key.open.pop_front().unwrap_or_else(new);
            let bar = Window::new(bar.start.min(row.instant), bar.end.max(row.instant));
            (key.clock, block.scratch.slots[index]) = (key.clock.max(row.instant), cell.slot);
            let total = &mut key.trail().weight;
            let is_full = match threshold {
                _ if weights.is_null(index) => false,
                Threshold::Exact(threshold) => {
                    let sum = total.checked_add(weights.as_primitive::<Decimal128Type>().value(index));
                    *total = sum.ok_or_else(|| {
                        Error::overflow("a bar's weight does not fit; cast it to double").within("--weight")
                    })?;
                    *total >= threshold
                }
                Threshold::Float(threshold) => {
                    // A NaN ranks above every number, so it ends its bar rather than all later ones.
                    let sum = f64::from_bits(*total as u64) + weights.as_primitive::<Float64Type>().value(index);
                    *total = sum.to_bits().into();
                    sum >= threshold || sum.is_nan()
                }
            };
            if is_full {
                *total = 0;
                self.ready.push_back(cell.slot);
                self.events.push_back(Event {
                    rank: 2 * row.number,
                    key: row.key,
                    kind: EventKind::Ready { window: bar, tie: cell.born },
                });
                self.idle.push(row.key);
            } else {
                key.open.insert(bar, cell);
            }
        }
        Ok(())
    }
}
