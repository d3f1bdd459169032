//! Full aggregates: panes keep their rows, and each window's rows are handed over in order.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use arrow::compute::{concat, filter, take_arrays};
use arrow::row::{RowConverter, SortField};
use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, LargeBinaryArray, RecordBatch, UInt64Array, new_empty_array};
use arrow_schema::{DataType, SchemaRef, SortOptions};
use datafusion_common::ScalarValue;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use hashbrown::{HashMap, HashSet};

use super::columns::{integers, integers_of, lists, unlist};
use super::kept::{Event, Kept, Reader};
use super::moves::Manner;
use super::state::{Aggregate, Closing, FIRST_SLOT, Pane, Roller, Rows, Saved, Slot, Step, TRASH, pour};
use crate::Result;
use crate::expr::sequence::Sequence;
use crate::expr::{Compiled, guarded};
use crate::key::KeyId;
use crate::plan::{Inputs, StatePlan};
use crate::value::{Bytes, Codec, Value, comparable};

/// How many rows are handed over at once, short of a larger window.
const ROWS_AT_ONCE: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct FullPlan {
    /// Encodes the columns that are kept, as one struct.
    pub rows: Codec,
    /// The kept columns, then one for each of `sequences`.
    pub schema: SchemaRef,
    pub sequences: Vec<(Sequence, Compiled)>,
    pub order: Vec<(Compiled, SortOptions)>,
    pub filter: Option<Compiled>,
    /// The arguments, if only distinct ones count.
    pub distinct: Vec<Compiled>,
    pub reducer: Reducer,
    pub result: DataType,
}

/// What turns a window's rows into its result.
#[derive(Debug)]
pub(crate) enum Reducer {
    BuiltIn(Inputs, StatePlan),
    Foreign(Vec<Compiled>, Box<AggregateFunctionExpr>),
}

impl FullPlan {
    /// `windows` has the window of each row, counted from 0 up to `count`.
    fn evaluate(&self, rows: LargeBinaryArray, mut windows: Vec<Slot>, count: usize) -> Result<ArrayRef> {
        let rows = self.rows.decode(&(Arc::new(rows) as ArrayRef))?;
        let mut columns = rows.as_struct().columns().to_vec();
        let batch_of = |columns: &[ArrayRef]| {
            let schema = self.schema.project(&(0..columns.len()).collect::<Vec<_>>())?;
            RecordBatch::try_new(Arc::new(schema), columns.to_vec())
        };
        for (sequence, argument) in &self.sequences {
            columns.push(sequence.evaluate(&argument.evaluate(&batch_of(&columns)?)?, &windows)?);
        }
        let mut batch = batch_of(&columns)?;
        if let Some(condition) = &self.filter {
            let keep = condition.mask(&batch)?;
            windows = keep.set_indices().map(|row| windows[row]).collect();
            let keep = BooleanArray::new(keep, None);
            batch =
                batch_of(&batch.columns().iter().map(|column| filter(column, &keep)).collect::<Result<Vec<_>, _>>()?)?;
        }
        if !self.order.is_empty() || !self.distinct.is_empty() {
            let chosen = self.choose(&batch, &windows)?;
            windows = chosen.iter().map(|&row| windows[row]).collect();
            let chosen = UInt64Array::from_iter_values(chosen.into_iter().map(|row| row as u64));
            batch = batch_of(&take_arrays(batch.columns(), &chosen, None)?)?;
        }
        self.reducer.apply(&batch, &windows, count)
    }

    /// The rows in the order asked for, without repeats if so asked.
    fn choose(&self, batch: &RecordBatch, windows: &[Slot]) -> Result<Vec<usize>> {
        let encode = |parts: Vec<(&Compiled, SortOptions)>| -> Result<_> {
            let fields = parts.iter().map(|(part, options)| SortField::new_with_options(part.kind.clone(), *options));
            let columns =
                parts.iter().map(|(part, _)| Ok(comparable(&part.evaluate(batch)?))).collect::<Result<Vec<_>>>()?;
            Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
        };
        let mut chosen: Vec<_> = (0..windows.len()).collect();
        if !self.order.is_empty() {
            let keys = encode(self.order.iter().map(|(part, options)| (part, *options)).collect())?;
            chosen.sort_by_key(|&row| (windows[row], keys.row(row)));
        }
        if !self.distinct.is_empty() {
            let values = encode(self.distinct.iter().map(|part| (part, SortOptions::default())).collect())?;
            let mut seen = HashSet::new();
            chosen.retain(|&row| seen.insert((windows[row], values.row(row))));
        }
        Ok(chosen)
    }
}

impl Reducer {
    fn apply(&self, batch: &RecordBatch, windows: &[Slot], count: usize) -> Result<ArrayRef> {
        match self {
            Self::BuiltIn(inputs, state) => {
                let (mut aggregate, mut closing) = (state.build(), Closing::default());
                let slots: Vec<_> = windows.iter().map(|window| window + FIRST_SLOT).collect();
                let times: Vec<_> = (0..slots.len() as i64).collect();
                aggregate.grow(count + FIRST_SLOT as usize);
                let columns = inputs.start(batch)?;
                state.feed(&mut *aggregate, &inputs.feed(&columns, &slots, &times), 0..slots.len())?;
                closing.push_wholes((FIRST_SLOT..).take(count));
                aggregate.close(&closing).swap_remove(0)
            }
            Self::Foreign(args, function) => {
                let args = args.iter().map(|arg| arg.evaluate(batch)).collect::<Result<Vec<_>>>()?;
                let mut start = 0;
                let value = |window: usize| {
                    let rows = windows[start..].partition_point(|&other| other as usize == window);
                    let args: Vec<_> = args.iter().map(|arg| arg.slice(start, rows)).collect();
                    start += rows;
                    let mut accumulator = function.create_accumulator()?;
                    accumulator.update_batch(&args)?;
                    accumulator.evaluate()
                };
                guarded(|| ScalarValue::iter_to_array((0..count).map(value).collect::<Result<Vec<_>, _>>()?))
            }
        }
    }
}

/// Gathers windows' rows, and evaluates them a batch at a time.
struct Gathered {
    plan: Arc<FullPlan>,
    rows: LargeBinaryBuilder,
    /// The window of each row.
    windows: Vec<Slot>,
    count: usize,
    results: Vec<Result<ArrayRef>>,
}

impl Gathered {
    fn new(plan: &Arc<FullPlan>) -> Self {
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
            self.results.push(self.plan.evaluate(self.rows.finish(), take(&mut self.windows), take(&mut self.count)));
        }
    }
}

impl Reader for Gathered {
    type Value = Bytes;
    type Summary = ();

    fn answer<'a>(&mut self, (): &mut (), events: impl Iterator<Item = &'a Event<Bytes>>) {
        self.add_window(events.filter_map(Event::value));
    }

    fn finish(&mut self) -> Vec<Result<ArrayRef>> {
        self.evaluate();
        let empty = Ok(new_empty_array(&self.plan.result));
        let results: Result<Vec<_>> = std::iter::once(empty).chain(self.results.drain(..)).collect();
        vec![results.and_then(|results| Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))]
    }
}

pub(crate) struct Full {
    plan: Arc<FullPlan>,
    /// By slot: each row's time and columns.
    panes: Vec<Vec<(i64, Bytes)>>,
    windows: HashMap<KeyId, VecDeque<Slot>>,
}

impl Full {
    pub fn new(plan: Arc<FullPlan>) -> Self {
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
            self.panes[slot as usize].push((time, column.value(row).into()));
        }
    }

    /// The two share no time, so the sort by time undoes any order that they are poured in.
    fn join(&mut self, slot: Slot, later: Slot) {
        let later = take(&mut self.panes[later as usize]);
        pour(&mut self.panes[slot as usize], later);
    }

    fn freeze(&mut self, target: Slot, panes: &[Slot]) {
        self.panes[target as usize] = panes.iter().flat_map(|&pane| &self.panes[pane as usize]).cloned().collect();
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        let mut gathered = Gathered::new(&self.plan);
        for &step in closing.steps() {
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
                Step::Sliding(key, _) | Step::Prefix(key) => {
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
        panes.iter().for_each(|pane| self.panes[pane.slot as usize] = vec![]);
    }

    fn save(&self, slots: &[Slot]) -> Result<Saved> {
        let panes = || slots.iter().map(|&slot| &self.panes[slot as usize]);
        Ok(vec![
            ("times", lists(panes().map(Vec::len), integers(panes().flatten().map(|(time, _)| *time)))?),
            (
                "rows",
                lists(
                    panes().map(Vec::len),
                    self.plan.rows.decode_values(panes().flatten().map(|(_, row)| Some(row)))?,
                )?,
            ),
        ])
    }

    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let times = unlist(&columns[0], |times| Ok(integers_of(times).to_vec()))?;
        let rows = unlist(&columns[1], |rows| self.plan.rows.encode_values::<Bytes>(rows))?;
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

    fn into_roller(self: Box<Self>, manner: Manner) -> Box<dyn Roller> {
        Box::new(Kept::new(Gathered::new(&self.plan), self.plan.rows.clone(), manner))
    }
}
