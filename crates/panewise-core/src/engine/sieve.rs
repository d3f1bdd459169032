//! Tells duplicates from the first rows of their kind, for one shard.
//!
//! Kept rows of one key and value are more than `within` apart. So time is cut into buckets that are one tick longer
//! than that, each of which has at most one, and a row need only look in its own bucket and the two beside it.

use std::hash::BuildHasher;

use arrow_array::{Array, ArrayRef};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::key::KeyId;
use crate::plan::Plan;
use crate::value::{Bytes, Value};

/// Sweeping fewer rows would cost more than it frees.
const FEWEST_SWEPT: usize = 1024;

/// The rows that a sieve remembers.
pub(super) struct Remembered {
    pub keys: Vec<KeyId>,
    pub instants: Vec<i64>,
    /// Encoded.
    pub values: ArrayRef,
}

pub(super) trait Sieve: Send {
    /// Is given the encoded values of the rows that it is about to be asked of.
    fn begin(&mut self, values: &ArrayRef);

    /// Whether the row at `position` among those is a duplicate. If it is not, it is remembered.
    fn is_duplicate(&mut self, key: KeyId, instant: i64, position: usize) -> bool;

    /// Whether it has grown enough to pay for a [`sweep`](Self::sweep).
    fn is_due(&self) -> bool;

    /// Forgets the rows that can match no later one. `earliest` gives the first instant that a key's next row can have
    /// without being late, or `None` if the key is gone.
    fn sweep(&mut self, earliest: &mut dyn FnMut(KeyId) -> Option<i64>);

    fn remembered(&self) -> Remembered;

    fn bytes(&self) -> usize;
}

pub(super) fn sieve(plan: &Plan) -> Option<Box<dyn Sieve>> {
    let dedupe = plan.dedupe.as_ref()?;
    Some(match dedupe.codec.is_word() {
        true => Box::new(Kept::<i64>::new(dedupe.within)),
        false => Box::new(Kept::<Bytes>::new(dedupe.within)),
    })
}

struct Row<V> {
    instant: i64,
    /// A null has the default.
    value: V,
    is_null: bool,
    key: KeyId,
}

struct Buckets {
    within: i64,
    hasher: RandomState,
}

impl Buckets {
    #[inline]
    fn of(&self, instant: i64) -> i64 {
        match self.within {
            0 => instant,
            i64::MAX => 0,
            within => instant.div_euclid(within + 1),
        }
    }

    #[inline]
    fn hash<V: Value>(&self, key: KeyId, value: &V::Raw, bucket: i64) -> u64 {
        self.hasher.hash_one((key, value, bucket))
    }

    #[inline]
    fn hash_of<V: Value>(&self, row: &Row<V>) -> u64 {
        self.hash::<V>(row.key, row.value.raw(), self.of(row.instant))
    }
}

struct Kept<V: Value> {
    buckets: Buckets,
    rows: HashTable<Row<V>>,
    /// How many were left by the last sweep.
    left: usize,
    values: Option<V::Column>,
    null: V,
}

impl<V: Value> Kept<V> {
    fn new(within: i64) -> Self {
        let buckets = Buckets { within, hasher: RandomState::default() };
        Self { buckets, rows: HashTable::new(), left: 0, values: None, null: V::default() }
    }
}

impl<V: Value<Column: Clone>> Sieve for Kept<V> {
    fn begin(&mut self, values: &ArrayRef) {
        self.values = Some(V::column(values).clone());
    }

    fn is_duplicate(&mut self, key: KeyId, instant: i64, position: usize) -> bool {
        let Self { buckets, rows, values: Some(values), null, .. } = self else { return false };
        let is_null = values.is_null(position);
        let value = if is_null { null.raw() } else { V::at(values, position) };
        let within = buckets.within;
        let is_match = |row: &Row<V>| {
            let is_near = within == i64::MAX || row.instant.abs_diff(instant) <= within as u64;
            is_near && row.key == key && row.is_null == is_null && row.value.raw() == value
        };
        let bucket = buckets.of(instant);
        if (1..i64::MAX).contains(&within) {
            let has_match = |bucket: i64| rows.find(buckets.hash::<V>(key, value, bucket), is_match).is_some();
            if has_match(bucket - 1) || has_match(bucket + 1) {
                return true;
            }
        }
        match rows.entry(buckets.hash::<V>(key, value, bucket), is_match, |row| buckets.hash_of(row)) {
            hashbrown::hash_table::Entry::Occupied(_) => true,
            hashbrown::hash_table::Entry::Vacant(place) => {
                place.insert(Row { instant, value: V::own(value), is_null, key });
                false
            }
        }
    }

    fn is_due(&self) -> bool {
        self.rows.len() >= FEWEST_SWEPT.max(2 * self.left)
    }

    fn sweep(&mut self, earliest: &mut dyn FnMut(KeyId) -> Option<i64>) {
        let within = self.buckets.within;
        let can_match =
            |row: &Row<V>, earliest: i64| within == i64::MAX || row.instant.saturating_add(within) >= earliest;
        self.rows.retain(|row| earliest(row.key).is_some_and(|earliest| can_match(row, earliest)));
        self.left = self.rows.len();
        // A sweep walks the whole table, so one that a burst has left mostly empty is given up.
        if self.rows.capacity() > 16 * FEWEST_SWEPT.max(self.left) {
            self.rows.shrink_to(2 * self.left, |row| self.buckets.hash_of(row));
        }
    }

    fn remembered(&self) -> Remembered {
        // The table's own order is another in each run.
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by_key(|row| (row.key, row.instant, row.is_null, row.value.raw()));
        Remembered {
            keys: rows.iter().map(|row| row.key).collect(),
            instants: rows.iter().map(|row| row.instant).collect(),
            values: V::collect(rows.iter().map(|row| (!row.is_null).then_some(&row.value))),
        }
    }

    fn bytes(&self) -> usize {
        let values: usize = if V::IS_WORD { 0 } else { self.rows.iter().map(|row| row.value.heap_bytes()).sum() };
        self.rows.allocation_size() + values
    }
}
