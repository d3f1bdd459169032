//! Taking rows in: judge each, find its slot, and add blocks of them to the aggregates.

mod bars;
mod panes;
mod reports;
mod sessions;

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::ArrayRef;

use super::prepare::Part;
use super::shard::{Behind, Late, Round, Shard};
use crate::aggregate::{BLOCK, Slot, TRASH};
use crate::key::KeyId;
use crate::plan::Windows;
use crate::{Error, Result};

/// Buffers for one block.
#[derive(Default)]
pub(super) struct Scratch {
    ids: Vec<KeyId>,
    panes: Vec<i64>,
    /// The stream's watermark before each row.
    marks: Vec<i64>,
    slots: Vec<Slot>,
    masked: Vec<Slot>,
}

struct Block<'a> {
    part: &'a Part,
    round: &'a Round,
    /// Where it starts in the part.
    offset: usize,
    instants: &'a [i64],
    columns: &'a [ArrayRef],
    /// How many of its rows the aggregates have.
    added: usize,
    scratch: &'a mut Scratch,
}

/// One row, on the slow path.
#[derive(Clone, Copy)]
struct Row {
    index: usize,
    number: u64,
    key: KeyId,
    instant: i64,
    stream_mark: i64,
}

impl Block<'_> {
    #[inline]
    fn row(&self, index: usize) -> Row {
        let number = self.round.first_row + self.part.timeline.row(self.offset + index);
        Row {
            index,
            number,
            key: self.scratch.ids[index],
            instant: self.instants[index],
            stream_mark: self.scratch.marks[index],
        }
    }
}

impl Shard {
    pub fn take_in(&mut self, part: &Part, round: &Round) -> Result<()> {
        let (plan, rows) = (self.plan.clone(), part.timeline.instants.len());
        let (mut scratch, mut grid) = (std::mem::take(&mut self.scratch), self.grid.take());
        for offset in (0..rows).step_by(BLOCK) {
            let range = offset..rows.min(offset + BLOCK);
            self.start_block(part, round, range.clone(), &mut scratch);
            let columns = plan.metrics.states.inputs.finish(&part.columns, range.clone())?;
            let mut block = Block {
                columns: &columns,
                part,
                round,
                offset,
                instants: &part.timeline.instants[range],
                added: 0,
                scratch: &mut scratch,
            };
            match (&plan.windows, &mut grid) {
                (Windows::Sessions { gap }, _) => self.assign_sessions(&mut block, *gap),
                (Windows::Bars { weight, threshold }, _) => {
                    self.assign_bars(&mut block, &columns[*weight], *threshold)?
                }
                (_, Some(grid)) => self.assign_panes(&mut block, &mut **grid),
                (_, None) => return Err(Error::Unusable("the grid has no origin yet".into())),
            }
            let end = block.instants.len();
            self.accumulate(&mut block, end);
        }
        (self.scratch, self.grid) = (scratch, grid);
        Ok(())
    }

    fn start_block(&mut self, part: &Part, round: &Round, range: Range<usize>, scratch: &mut Scratch) {
        self.table.ids(&part.keys, range.clone(), &mut scratch.ids);
        self.grow_keys();
        scratch.slots.resize(range.len(), TRASH);
        match part.timeline.clocks.get(range.clone()) {
            Some(clocks) => {
                let rule = self.plan.rule;
                scratch.marks.clear();
                scratch.marks.extend(clocks.iter().map(|&clock| rule.stream_mark(clock).max(round.mark_before)));
            }
            // Marks never fall, so they are all the same if both ends are.
            None if scratch.marks.len() >= range.len()
                && [scratch.marks.first(), scratch.marks.last()] == [Some(&round.mark_before); 2] => {}
            None => scratch.marks = vec![round.mark_before; range.len()],
        }
    }

    /// Gives the aggregates the block's rows up to `end`.
    fn accumulate(&mut self, block: &mut Block<'_>, end: usize) {
        let start = std::mem::replace(&mut block.added, end);
        let aggregates = self.slots.ready();
        if start == end {
            return;
        }
        let columns: Cow<'_, [_]> = match end - start == block.instants.len() {
            true => block.columns.into(),
            false => block.columns.iter().map(|column| column.slice(start, end - start)).collect(),
        };
        let Scratch { slots, masked, .. } = block.scratch;
        for (state, aggregate) in self.plan.metrics.states.plans.iter().zip(aggregates) {
            state.feed(&mut **aggregate, &columns, &slots[start..end], &block.instants[start..end], masked);
        }
    }

    fn note_late(&mut self, row: Row, first_end: i64) {
        let behind = Behind {
            instant: row.instant,
            key_clock: self.keys[row.key as usize].clock,
            mark: row.stream_mark,
            first_end,
        };
        self.late.push(Late { row: row.number, behind: Some(behind) });
        self.note_rowless(row.key);
    }

    /// A row that went nowhere may have been all there is to its key.
    fn note_rowless(&mut self, key: KeyId) {
        if !self.keys[key as usize].is_used() && self.forgets_keys() {
            self.idle.push(key);
        }
    }
}
