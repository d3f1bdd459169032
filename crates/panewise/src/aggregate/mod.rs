//! Aggregates: flat state indexed by slot, and one typed loop over a block of rows.
//!
//! A *slot* holds the state of one pane or session of one key. Every window kind reaches every
//! aggregate through [`Aggregate`], and a family of functions that share state is one file.

pub(crate) mod catalog;
mod counts;
mod ends;
mod extremes;
mod fold;
pub(crate) mod full;
mod moments;
mod pairs;
mod position;
mod ranks;
mod sorted;
mod sums;

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeListArray};
use arrow_schema::Field;

use crate::Result;
use crate::key::KeyId;

pub(crate) type Slot = u32;
/// Takes the rows that count for nothing, so that the loops need no test for them. Never read.
pub(crate) const TRASH: Slot = 0;
/// Never written.
pub(crate) const EMPTY: Slot = 1;
pub(crate) const FIRST_SLOT: Slot = 2;

/// Few enough rows that a block's columns stay in the cache from one aggregate to the next.
pub(crate) const BLOCK: usize = 4096;

/// Rows in arrival order.
pub(crate) struct Rows<'a> {
    pub slots: &'a [Slot],
    pub times: &'a [i64],
    pub args: &'a [ArrayRef],
}

/// How to get the state of some closing windows out of their panes, in two forms: merges for state
/// that is small, and arrivals and departures for state that keeps its values.
#[derive(Debug, Default)]
pub(crate) struct Closing {
    /// `[target, earlier, later]`. The first list is done before any window.
    pub first_merges: Vec<[Slot; 3]>,
    pub merges: Vec<[Slot; 3]>,
    pub windows: Vec<Halves>,
    pub steps: Vec<Step>,
}

/// A window is `earlier` merged with `later`, once the first `merges` merges are done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Halves {
    pub earlier: Slot,
    pub later: Slot,
    pub merges: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// A pane that takes no more rows joins the key's window.
    Enter(KeyId, Slot),
    /// The oldest pane leaves it.
    Leave(KeyId),
    /// Output the key's window.
    Sliding(KeyId),
    /// Output a window that is one slot.
    Whole(Slot),
}

impl Closing {
    pub fn whole(&mut self, slot: Slot) {
        self.window(slot, EMPTY, Step::Whole(slot));
    }

    pub fn window(&mut self, earlier: Slot, later: Slot, step: Step) {
        self.windows.push(Halves { earlier, later, merges: self.merges.len() as u32 });
        self.steps.push(step);
    }

    pub fn clear(&mut self) {
        self.first_merges.clear();
        self.merges.clear();
        self.windows.clear();
        self.steps.clear();
    }
}

/// The named columns that a snapshot holds for one state.
pub(crate) type Saved = Vec<(&'static str, ArrayRef)>;

pub(crate) trait Aggregate: Send {
    /// Makes room for `slots` slots. New ones are empty.
    fn grow(&mut self, slots: usize);
    fn add(&mut self, rows: &Rows<'_>);
    /// Adds the rows of `later` to `slot`, which may go on taking rows.
    fn absorb(&mut self, slot: Slot, later: Slot);
    /// One column for each function that shares the state, with a row for each window.
    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>>;
    fn clear(&mut self, slots: &[Slot]);
    fn save(&self, slots: &[Slot]) -> Result<Saved>;
    /// `columns` have the types that `save` gives.
    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()>;
    fn bytes(&self) -> usize;
}

/// Cuts `values` into lists of the given lengths.
pub(crate) fn lists(lengths: impl Iterator<Item = usize>, values: ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(LargeListArray::try_new(field, OffsetBuffer::from_lengths(lengths), values, None)?))
}

/// The inverse of [`lists`], with `read` turning a column into values.
pub(crate) fn unlist<T: Clone>(
    column: &ArrayRef,
    read: impl FnOnce(&ArrayRef) -> Result<Vec<T>>,
) -> Result<Vec<Vec<T>>> {
    let lists = column.as_list::<i64>();
    let values = read(lists.values())?;
    Ok(lists.offsets().windows(2).map(|ends| values[ends[0] as usize..ends[1] as usize].to_vec()).collect())
}

pub(crate) fn integers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(arrow_array::Int64Array::from_iter_values(values))
}

pub(crate) fn integers_of(column: &ArrayRef) -> &[i64] {
    column.as_primitive::<arrow_array::types::Int64Type>().values()
}

fn floats(values: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    crate::value::primitives::<arrow_array::types::Float64Type>(values)
}

fn floats_of(column: &ArrayRef) -> &[f64] {
    column.as_primitive::<arrow_array::types::Float64Type>().values()
}
