//! The rows of some keys in a temporary file, in order of arrival.

use arrow_array::{ArrayRef, Scalar};

use super::rows::{Portion, SpilledRows, in_slices};
use crate::Result;
use crate::batcher::Room;
use crate::scratch::{Saved, Scratch};
use crate::size::batch_bytes;

/// An instant that no row before `end` is below, from the end of the stretch before.
struct Floor {
    end: u64,
    instant: i64,
}

#[derive(Default)]
pub(super) struct PartitionWriter {
    file: Scratch,
    floors: Vec<Floor>,
    rows: u64,
    bytes: u64,
    first_key: Option<Scalar<ArrayRef>>,
    has_other_keys: bool,
}

impl PartitionWriter {
    pub fn push(&mut self, rows: &SpilledRows) -> Result<()> {
        let Some(&instant) = rows.instants().iter().min() else { return Ok(()) };
        self.rows += rows.len() as u64;
        self.bytes += batch_bytes(&rows.0) as u64;
        self.floors.push(Floor { end: self.rows, instant });
        let first_key = self.first_key.get_or_insert_with(|| rows.first_key());
        self.has_other_keys = self.has_other_keys || !rows.all_have(first_key)?;
        self.file.push(&rows.0)
    }

    /// `None` if it has no rows.
    pub fn finish(mut self) -> Result<Option<Partition>> {
        let Some(row_bytes) = self.bytes.checked_div(self.rows) else { return Ok(None) };
        let mut least = i64::MAX;
        for floor in self.floors.iter_mut().rev() {
            least = least.min(floor.instant);
            floor.instant = least;
        }
        Ok(Some(Partition {
            file: self.file.finish()?,
            floors: self.floors,
            row_bytes: row_bytes as usize,
            has_one_key: !self.has_other_keys,
        }))
    }
}

/// It has at least one row.
pub(super) struct Partition {
    file: Saved,
    /// Each holds for all later rows too.
    floors: Vec<Floor>,
    row_bytes: usize,
    has_one_key: bool,
}

impl Partition {
    /// Whether all of its rows have the same key, as they do in a job without keys.
    pub fn has_one_key(&self) -> bool {
        self.has_one_key
    }

    /// On average.
    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub fn read(&self) -> impl Iterator<Item = Result<SpilledRows>> + Send + use<> {
        self.file.read().map(|batch| batch.map(SpilledRows))
    }

    /// Its rows as they came. If that is nearly the order of time, the floors let windows close on the way.
    pub fn by_arrival(&self, room: Room) -> impl Iterator<Item = Result<Portion>> + Send {
        let mut rows_before = 0;
        in_slices(self.file.read(), room).map(move |rows| {
            let rows = rows?;
            let floor = self.floors[self.floors.partition_point(|floor| floor.end <= rows_before)].instant;
            rows_before += rows.len() as u64;
            Ok(Portion { floor, rows })
        })
    }
}
