//! The two sides of a join, and the order in which their rows come. Their columns are never copied into one table.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer};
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
        let kinds = kinds_of(&self.are_probes);
        let offsets = ranks_of(&kinds);
        let sides = [self.events, self.probes].map(|side| Arc::new(StructArray::from(side)) as ArrayRef);
        let fields = sides.iter().map(|side| Field::new("", side.data_type().clone(), true));
        let fields = UnionFields::from_fields(fields);
        #[allow(unsafe_code)]
        // SAFETY: the fields are those of the two sides, each kind is 0 or 1, and a row's offset counts the rows of its
        // kind before it, which that side was just found to have. Arrow's own check took 3% of the `as-of` workload.
        let union = unsafe {
            UnionArray::new_unchecked(fields, kinds.into(), Some(Buffer::from_vec(offsets).into()), sides.into())
        };
        RecordBatch::try_from_iter([(COLUMN, Arc::new(union) as ArrayRef)])
    }

    /// For each row, 1 for a probe and 0 for an event, and which of its side's it is: what `interleave` takes.
    pub fn sources(&self) -> Vec<(usize, usize)> {
        let ranks = ranks(&self.are_probes);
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
        let are_probes = bits_of(kinds);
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
}

/// For each row, which of its own side's it is. `kinds` has 1 for a probe, and 0 for an event.
fn ranks_of(kinds: &[i8]) -> Vec<u32> {
    let mut probes = 0;
    let rank = |(row, &kind): (u32, &i8)| {
        let rank = select_unpredictable(kind == 1, probes, row - probes);
        probes += kind as u32;
        rank
    };
    (0..kinds.len() as u32).zip(kinds).map(rank).collect()
}

/// For each row, which of its own side's it is.
pub(crate) fn ranks(are_probes: &BooleanBuffer) -> Vec<u32> {
    ranks_of(&kinds_of(are_probes))
}

/// For each byte, the places of its set bits as the bytes of a word, and how many those are.
static SET_IN: [(u64, usize); 256] = {
    let mut table = [(0, 0); 256];
    let mut at = 0;
    while at < 256 * 8 {
        let (places, count) = &mut table[at / 8];
        if BITS_OF[at / 8][at % 8] == 1 {
            *places |= (at as u64 % 8) << (8 * *count);
            *count += 1;
        }
        at += 1;
    }
    table
};

/// The indices of the bits that are set.
pub(crate) fn set_rows(bits: &BooleanBuffer) -> Vec<u32> {
    /// The places among so many bits each fit a byte.
    const AT_ONCE: usize = 256;
    let mut rows = Vec::with_capacity(bits.count_set_bits() + 8);
    let mut places = [0; AT_ONCE + 8];
    for (first, bytes) in (0..).step_by(AT_ONCE).zip(bits.sliced().chunks(AT_ONCE / 8)) {
        // Each byte writes eight places, of which the next overwrites the surplus. So no branch depends on the bits.
        let mut count = 0;
        let mut firsts = 0_u64;
        for &byte in bytes {
            let (own, own_count) = SET_IN[usize::from(byte)];
            places[count % AT_ONCE..][..8].copy_from_slice(&(firsts + own).to_le_bytes());
            count += own_count;
            firsts = firsts.wrapping_add(u64::from_le_bytes([8; 8]));
        }
        rows.extend(places[..count].iter().map(|&place| first + u32::from(place)));
    }
    // The last byte may have bits that are not of this list.
    rows.truncate(rows.partition_point(|&row| (row as usize) < bits.len()));
    rows
}

/// Each bit as a byte.
fn kinds_of(bits: &BooleanBuffer) -> Vec<i8> {
    let mut kinds = Vec::with_capacity(bits.len() + 64);
    for byte in bits.bit_chunks().iter_padded().flat_map(u64::to_le_bytes) {
        kinds.extend_from_slice(&BITS_OF[usize::from(byte)]);
    }
    kinds.truncate(bits.len());
    kinds
}

/// The inverse of [`kinds_of`].
fn bits_of(kinds: &[i8]) -> BooleanBuffer {
    // The product has the lowest bit of each byte in its highest byte.
    let byte_of = |kinds: &[i8; 8]| {
        let lowest = u64::from_le_bytes(kinds.map(i8::cast_unsigned)) & 0x0101_0101_0101_0101;
        (lowest.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    };
    let (whole, rest) = kinds.as_chunks();
    let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    let bytes: Vec<_> = whole.iter().chain([&last]).map(byte_of).collect();
    BooleanBuffer::new(bytes.into(), 0, kinds.len())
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
                let rank = |row| bits.iter().take(row).filter(|bit| *bit == bits.value(row)).count() as u32;
                assert_eq!(ranks(&bits), (0..bits.len()).map(rank).collect::<Vec<_>>());
                assert_eq!(bits_of(&Vec::from_iter(bits.iter().map(i8::from))), bits);
            }
        }
    }
}
