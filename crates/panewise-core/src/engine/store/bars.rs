//! Threshold bars: a row joins its key's one open bar, and may fill it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{Array, ArrayRef};

use super::key_cells::KeyCells;
use super::per_key::Placer;
use super::seam::{Context, SavedKey};
use crate::aggregate::Slot;
use crate::engine::block::Block;
use crate::engine::round::Cause;
use crate::key::KeyId;
use crate::plan::{Plan, Threshold};
use crate::window::Window;
use crate::{Error, Result, message};

pub(super) struct Bars {
    plan: Arc<Plan>,
    /// Which of the job's inputs is the weight.
    column: usize,
    threshold: Threshold,
    /// The weight of each key's open bar: an integer, or the bits of a float.
    totals: Vec<i128>,
}

impl Bars {
    pub fn new(plan: &Arc<Plan>, column: usize, threshold: Threshold) -> Self {
        Self { plan: plan.clone(), column, threshold, totals: vec![] }
    }

    /// Adds a row's weight to the key's bar, and says whether that fills it.
    fn weigh(&mut self, key: KeyId, weights: &ArrayRef, index: usize) -> Result<bool> {
        let total = &mut self.totals[key as usize];
        Ok(match self.threshold {
            _ if weights.is_null(index) => false,
            Threshold::Exact(threshold) => {
                let too_large =
                    || Error::overflow("a bar's weight does not fit; cast it to double").within(message!("--weight"));
                *total =
                    total.checked_add(weights.as_primitive::<Decimal128Type>().value(index)).ok_or_else(too_large)?;
                *total >= threshold
            }
            Threshold::Float(threshold) => {
                let sum = f64::from_bits(*total as u64) + weights.as_primitive::<Float64Type>().value(index);
                *total = sum.to_bits().into();
                // A NaN ranks above every number, so it ends its bar rather than all later ones.
                sum >= threshold || sum.is_nan()
            }
        })
    }
}

impl Placer for Bars {
    fn place(
        &mut self,
        cells: &mut KeyCells,
        block: &Block<'_>,
        slots: &mut [Slot],
        context: &mut Context,
    ) -> Result<()> {
        let weights = block.column(&self.plan.metrics.states.inputs, self.column)?;
        self.totals.resize(block.key_limit, 0);
        for (index, (&key, &instant)) in block.keys.iter().zip(block.instants).enumerate() {
            if !self.plan.job.clocks.is_lateness_stated {
                let clock = cells.clock(key);
                cells.advance_clock(key, instant);
                if instant < clock {
                    slots[index] = context.reject(block, index, clock, instant);
                    continue;
                }
            }
            if block.is_passed_over(index) {
                slots[index] = context.pass_over(block, index, cells.clock(key));
                continue;
            }
            let open = cells.take_first(key);
            // Later stages are told when a bar begins, and when it first outlasts the end of the one before.
            if open.is_none_or(|(bar, _)| bar.start == bar.end && bar.end < instant) {
                context.tell(block, index, Window::new(open.map_or(instant, |(bar, _)| bar.start), instant));
            }
            let begin = || (Window::new(instant, instant), context.slots.new_cell(block.row(index)));
            let (bar, cell) = open.unwrap_or_else(begin);
            let bar = Window::new(bar.start.min(instant), bar.end.max(instant));
            slots[index] = cell.slot;
            if self.weigh(key, &weights, index)? {
                self.forget(key);
                context.seal(key, bar, cell, Cause::closing(block.row(index)));
                context.outlet.note_idle(key);
            } else {
                cells.put(key, bar, cell);
            }
        }
        Ok(())
    }

    fn forget(&mut self, key: KeyId) {
        self.totals[key as usize] = 0;
    }

    fn save(&self, key: KeyId) -> SavedKey {
        SavedKey { weight: self.totals[key as usize], ..SavedKey::default() }
    }

    fn load(&mut self, key: KeyId, saved: SavedKey, _: i64) {
        self.totals.resize(self.totals.len().max(key as usize + 1), 0);
        self.totals[key as usize] = saved.weight;
    }

    fn bytes(&self) -> usize {
        self.totals.capacity() * size_of::<i128>()
    }
}
