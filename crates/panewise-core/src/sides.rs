//! The two sides of a join, and the order in which their rows come. Their columns are never copied into one table.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, UnionArray};
use arrow_schema::{ArrowError, Field, UnionFields};

use crate::batcher::batch_of;

/// The name of the column that holds both sides.
const COLUMN: &str = "#sides";

/// The bits of each byte, lowest first.
const BITS_OF: [[i8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut at = 0;
    while at < 256 * 8 {
        table[at / 8][at % 8] = ((at / 8) >> (at % 8) & 1) as i8;
        at += 1;
    }
    table
};

/// One input of a rolling job that has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The rows that windows hold.
    Events,
    /// The rows that get a window.
    Probes,
}

/// Rows of both sides.
pub struct Sides {
    /// In their own order.
    pub events: RecordBatch,
    /// Likewise.
    pub probes: RecordBatch,
    /// For each row in order of arrival, whether it is the next probe or the next event.
    pub are_probes: BooleanBuffer,
}

impl Sides {
    /// A batch that can be cut, filtered and queued like any other. Its one column is a dense union of the sides.
    pub fn packed(self) -> Result<RecordBatch, ArrowError> {
        let rows = self.are_probes.len();
        let probes = self.are_probes.count_set_bits();
        if [self.events.num_rows(), self.probes.num_rows()] != [rows - probes, probes] || rows > i32::MAX as usize {
            return Err(ArrowError::InvalidArgumentError(
                "the sides of a join do not have the rows of their order".into(),
            ));
        }
        let mut kinds = Vec::with_capacity(self.are_probes.len() + 64);
        for byte in self.are_probes.bit_chunks().iter_padded().flat_map(u64::to_le_bytes) {
            kinds.extend_from_slice(&BITS_OF[usize::from(byte)]);
        }
        kinds.truncate(self.are_probes.len());
        let mut probes = 0;
        let offset = |(row, &kind): (i32, &i8)| {
            let offset = select_unpredictable(kind == 1, probes, row - probes);
            probes += i32::from(kind);
            offset
        };
        let offsets: Vec<_> = (0..kinds.len() as i32).zip(&kinds).map(offset).collect();
        let sides = [self.events, self.probes].map(|side| Arc::new(StructArray::from(side)) as ArrayRef);
        let fields = sides.iter().map(|side| Field::new("", side.data_type().clone(), true));
        let fields = UnionFields::from_fields(fields);
        #[allow(unsafe_code)]
        // SAFETY: the fields are those of the two sides, each kind is 0 or 1, and a row's offset counts the rows of its
        // kind before it, which that side was just found to have. Arrow's own check took 3% of the `as-of` workload.
        let union = unsafe { UnionArray::new_unchecked(fields, kinds.into(), Some(offsets.into()), sides.into()) };
        RecordBatch::try_from_iter([(COLUMN, Arc::new(union) as ArrayRef)])
    }

    /// For each row, 1 for a probe and 0 for an event, and which of its side's it is: what `interleave` takes.
    pub fn sources(&self) -> Vec<(usize, usize)> {
        let ranks = Places::of(&self.are_probes).ranks();
        self.are_probes.iter().zip(ranks).map(|(is_probe, rank)| (is_probe.into(), rank as usize)).collect()
    }

    /// Undoes [`packed`](Self::packed), also for some of its rows. `None` for any other batch.
    pub fn of(batch: &RecordBatch) -> Option<Self> {
        let is_packed = batch.schema_ref().fields().first()?.name() == COLUMN;
        Self::of_column(batch.column(0)).filter(|_| is_packed)
    }

    pub(crate) fn of_column(column: &ArrayRef) -> Option<Self> {
        let union = column.as_union_opt().filter(|union| union.fields().iter().map(|(kind, _)| kind).eq([0, 1]))?;
        let kinds = union.type_ids();
        let offsets = union.offsets()?;
        let are_probes = BooleanBuffer::collect_bool(kinds.len(), |row| kinds[row] == 1);
        let probes = are_probes.count_set_bits();
        let side = |kind: i8, count: usize| {
            let first = kinds.iter().position(|other| *other == kind).map_or(0, |row| offsets[row] as usize);
            let (fields, columns, _) = union.child(kind).as_struct_opt()?.slice(first, count).into_parts();
            batch_of(Arc::new(arrow_schema::Schema::new(fields)), columns, count).ok()
        };
        Some(Self { events: side(0, kinds.len() - probes)?, probes: side(1, probes)?, are_probes })
    }
}

/// Where the rows of each side are among those of both.
pub(crate) struct Places {
    pub events: Vec<u32>,
    pub probes: Vec<u32>,
}

impl Places {
    pub fn of(are_probes: &BooleanBuffer) -> Self {
        Self { events: set_rows(&!are_probes), probes: set_rows(are_probes) }
    }

    /// One value for each row, from those of each side.
    pub fn weave<T: Copy + Default>(&self, events: &[T], probes: &[T]) -> Vec<T> {
        let mut both = vec![T::default(); self.events.len() + self.probes.len()];
        for (rows, values) in [(&self.events, events), (&self.probes, probes)] {
            for (&row, &value) in rows.iter().zip(values) {
                both[row as usize] = value;
            }
        }
        both
    }

    /// For each row, which of its own side's it is.
    pub fn ranks(&self) -> Vec<u32> {
        let counted: Vec<_> = (0..self.events.len().max(self.probes.len()) as u32).collect();
        self.weave(&counted, &counted)
    }
}

/// The indices of the bits that are set.
pub(crate) fn set_rows(bits: &BooleanBuffer) -> Vec<u32> {
    let mut rows = Vec::with_capacity(bits.count_set_bits());
    for (first, mut word) in (0..).step_by(64).zip(bits.bit_chunks().iter_padded()) {
        rows.extend((0..word.count_ones()).map(|_| {
            let row = first + word.trailing_zeros();
            word &= word - 1;
            row
        }));
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_rows_are_those_that_arrow_finds() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for share in [0.0, 0.3, 1.0] {
            let bits = BooleanBuffer::collect_bool(300, |_| rng.f64() < share);
            for first in 0..=70 {
                let bits = bits.slice(first, rng.usize(..=300 - first));
                assert_eq!(set_rows(&bits), bits.set_indices_u32().collect::<Vec<_>>());
            }
        }
    }
}
