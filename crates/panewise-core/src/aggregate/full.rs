//! Full aggregates: panes keep their rows, and each window's rows are handed over in order.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::mem::take;
use std::sync::Arc;

use arrow::compute::concat;
use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::{ArrayRef, LargeBinaryArray, new_empty_array};
use arrow_schema::DataType;
use hashbrown::HashMap;

use super::columns::{integers, integers_of, lists, unlist};
use super::kept::{Event, Kept, Reader};
use super::state::{Aggregate, Closing, Join, Pane, Roller, Rows, Saved, Slot, Step, TRASH, pour};
use crate::Result;
use crate::key::KeyId;
use crate::size::compacted;
use crate::value::{Bytes, Codec, Value};

/// How many rows are handed over at once, short of a larger window.
const ROWS_AT_ONCE: usize = 1 << 16;

/// What turns windows' rows into their results.
pub(crate) trait Evaluator: Debug + Send + Sync {
    /// Encodes the columns that are kept, as one struct.
    fn rows(&self) -> &Codec;

    fn result(&self) -> &DataType;

    /// `windows` has the window of each row, counted from 0 up to `count`.
    fn evaluate(&self, rows: LargeBinaryArray, windows: Vec<Slot>, count: usize) -> Result<ArrayRef>;

    /// A state for unbounded windows that need not keep their rows, if there is one.
    fn running(self: Arc<Self>) -> Option<Box<dyn Roller>> {
        None
    }
}

/// Gathers windows' rows, and evaluates them a batch at a time.
struct Gathered {
    plan: Arc<dyn Evaluator>,
    rows: LargeBinaryBuilder,
    /// The window of each row.
    windows: Vec<Slot>,
    count: usize,
    results: Vec<Result<ArrayRef>>,
}

impl Gathered {
    fn new(plan: &Arc<dyn Evaluator>) -> Self {
        Self { plan: plan.clone(), rows: LargeBinaryBuilder::new(), windows: vec![], count: 0, results: vec![] }
    }

    fn add_window<'a>(&mut self, rows: impl Iterator<Item = &'a Bytes>) {
        // A user's function is not called again once it has failed.
        if self.results.last().is_some_and(Result::is_err) {
            return;
        }
        for row in rows {
            self.rows.append_value(row);
            self.windows.push(self.count as Slot);
        }
        self.count += 1;
        if self.windows.len() >= ROWS_AT_ONCE {
            self.evaluate();
        }
    }

    fn evaluate(&mut self) {
        if self.count > 0 {
            let results = self.plan.evaluate(self.rows.finish(), take(&mut self.windows), take(&mut self.count));
            self.results.push(results.and_then(|results| Ok(compacted(&results)?)));
        }
    }
}

impl Reader for Gathered {
    type Value = Bytes;
    type Summary = ();
    const IS_SUMMED_UP: bool = false;

    fn answer<'a>(&mut self, (): &mut (), events: impl Iterator<Item = &'a Event<Bytes>>) {
        self.add_window(events.filter_map(Event::value));
    }

    fn finish(&mut self) -> Vec<Result<ArrayRef>> {
        self.evaluate();
        let empty = Ok(new_empty_array(self.plan.result()));
        let results: Result<Vec<_>> = std::iter::once(empty).chain(self.results.drain(..)).collect();
        vec![results.and_then(|results| Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))]
    }
}

pub(crate) struct Full {
    plan: Arc<dyn Evaluator>,
    /// By slot: each row's time and columns.
    panes: Vec<Vec<(i64, Bytes)>>,
    windows: HashMap<KeyId, VecDeque<Slot>>,
}

impl Full {
    pub fn new(plan: Arc<dyn Evaluator>) -> Self {
        Self { plan, panes: vec![], windows: HashMap::new() }
    }
}

impl Aggregate for Full {
    fn grow(&mut self, slots: usize) {
        self.panes.resize_with(slots, Vec::new);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        let column = Bytes::column(&rows.args[0]);
        for (row, (&slot, &time)) in
            rows.slots.iter().zip(rows.times).enumerate().filter(|(_, (slot, _))| **slot != TRASH)
        {
            self.panes[slot as usize].push((time, Bytes::own(column.value(row))));
        }
    }

    /// The two share no time, so the sort by time undoes any order that they are poured in.
    fn join(&mut self, joins: &[Join]) {
        for &Join { slot, later } in joins {
            let later = take(&mut self.panes[later as usize]);
            pour(&mut self.panes[slot as usize], later);
        }
    }

    fn freeze(&mut self, target: Slot, panes: &[Slot]) {
        self.panes[target as usize] = panes.iter().flat_map(|&pane| &self.panes[pane as usize]).cloned().collect();
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        let mut gathered = Gathered::new(&self.plan);
        for step in closing.steps() {
            if let Step::Enter(_, slot) | Step::Whole(slot) = step {
                self.panes[slot as usize].sort_by_key(|(time, _)| *time);
            }
            match step {
                Step::Enter(key, slot) => self.windows.entry(key).or_default().push_back(slot),
                Step::Leave(key) => {
                    if self.windows.get_mut(&key).is_some_and(|panes| panes.pop_front().is_some() && panes.is_empty()) {
                        self.windows.remove(&key);
                    }
                }
                Step::Split(..) => {}
                Step::Slide { key, .. } => {
                    let panes = self.windows.get(&key).into_iter().flatten();
                    gathered.add_window(panes.flat_map(|&slot| &self.panes[slot as usize]).map(|(_, row)| row));
                }
                Step::Whole(slot) => {
                    gathered.add_window(take(&mut self.panes[slot as usize]).iter().map(|(_, row)| row))
                }
            }
        }
        gathered.finish()
    }

    fn clear(&mut self, panes: &[Pane]) {
        for pane in panes {
            self.panes[pane.slot as usize] = vec![];
        }
    }

    fn save(&self, slots: &[Slot]) -> Result<Saved> {
        let panes = || slots.iter().map(|&slot| &self.panes[slot as usize]);
        Ok(vec![
            ("times", lists(panes().map(Vec::len), integers(panes().flatten().map(|(time, _)| *time)))?),
            (
                "rows",
                lists(
                    panes().map(Vec::len),
                    self.plan.rows().decode_values(panes().flatten().map(|(_, row)| Some(row)))?,
                )?,
            ),
        ])
    }

    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let times = unlist(&columns[0], |times| Ok(integers_of(times).to_vec()))?;
        let rows = unlist(&columns[1], |rows| self.plan.rows().encode_values::<Bytes>(rows))?;
        for ((&slot, times), rows) in slots.iter().zip(times).zip(rows) {
            self.panes[slot as usize] = times.into_iter().zip(rows.into_iter().flatten()).collect();
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let pane = |pane: &Vec<(i64, Bytes)>| {
            size_of_val(pane)
                + pane.capacity() * size_of::<(i64, Bytes)>()
                + pane.iter().map(|(_, row)| row.heap_bytes()).sum::<usize>()
        };
        self.panes.iter().map(pane).sum()
    }

    fn into_roller(self: Box<Self>, is_unbounded: bool) -> Box<dyn Roller> {
        Box::new(Kept::new(Gathered::new(&self.plan), self.plan.rows().clone(), is_unbounded))
    }
}
