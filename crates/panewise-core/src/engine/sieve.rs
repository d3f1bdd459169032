//! Tells duplicates from the first rows of their kind, for one shard.
//!
//! Most rows come more than `within` after all others of their key. Such a one can be no duplicate, and is appended to
//! a list of its key, which is thus in order and can be searched by time. The other rows go to a hash table.
//!
//! Kept rows of one key and value are more than `within` apart. So for that table, time is cut into buckets that are
//! one tick longer, and a row need only look in its own bucket and the two beside it.

use std::hash::BuildHasher;

use arrow_array::ArrayRef;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::key::KeyId;
use crate::plan::Plan;
use crate::value::{Bytes, Value};

/// Sweeping fewer rows would cost more than it frees.
const FEWEST_SWEPT: usize = 1024;
/// Room for this many times the rows that there are was taken by a burst, and is given back.
const BURST: usize = 16;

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

    /// Whether it has grown enough to pay for a [`sweep`](Self::sweep) in a shard with so many keys.
    fn is_due(&self, keys: usize) -> bool;

    /// Forgets the rows that can match no later one. `earliest` has, by key, the first instant that a row can have
    /// without being late, or `None` if the key is gone.
    fn sweep(&mut self, earliest: &[Option<i64>]);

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

#[derive(Clone)]
struct Row<V> {
    instant: i64,
    value: Option<V>,
}

/// The rows of one key that are in order.
#[derive(Clone)]
struct Rising<V> {
    /// The latest instant among these and its other rows.
    latest: i64,
    rows: SmallVec<[Row<V>; 1]>,
}

struct Matching {
    within: i64,
    hasher: RandomState,
}

impl Matching {
    /// The first instant that is near enough to `instant`.
    #[inline]
    fn reach(&self, instant: i64) -> i64 {
        if self.within == i64::MAX { i64::MIN } else { instant.saturating_sub(self.within) }
    }

    fn is_match<V: Value>(&self, kept: &Row<V>, row: &Row<V>) -> bool {
        self.reach(kept.instant.max(row.instant)) <= kept.instant.min(row.instant) && kept.value == row.value
    }

    fn bucket(&self, instant: i64) -> i64 {
        match self.within {
            0 => instant,
            i64::MAX => 0,
            within => instant.div_euclid(within + 1),
        }
    }

    /// That of the bucket which is `offset` after the row's own.
    fn hash<V: Value>(&self, key: KeyId, row: &Row<V>, offset: i64) -> u64 {
        self.hasher.hash_one((key, self.bucket(row.instant) + offset, &row.value))
    }
}

struct Kept<V: Value> {
    matching: Matching,
    /// By key.
    rising: Vec<Rising<V>>,
    others: HashTable<(KeyId, Row<V>)>,
    /// How many rows it has, and how many the last sweep left.
    count: usize,
    left: usize,
    values: Option<V::Column>,
}

impl<V: Value> Kept<V> {
    fn new(within: i64) -> Self {
        let matching = Matching { within, hasher: RandomState::default() };
        Self { matching, rising: vec![], others: HashTable::new(), count: 0, left: 0, values: None }
    }

    /// Keeps a row that is near an earlier one of its key, unless it matches one. False if it does.
    #[inline(never)]
    fn keep_near(&mut self, key: KeyId, row: Row<V>) -> bool {
        let Self { matching, rising, others, .. } = self;
        let rising = &rising[key as usize].rows;
        let first_near = rising.partition_point(|kept| kept.instant < matching.reach(row.instant));
        // They are more than `within` apart, so at most two are near.
        if rising[first_near..].iter().take(2).any(|kept| matching.is_match(kept, &row)) {
            return false;
        }
        let offsets: &[i64] = if (1..i64::MAX).contains(&matching.within) { &[0, -1, 1] } else { &[0] };
        let is_match = |(own, kept): &(KeyId, Row<V>)| *own == key && matching.is_match(kept, &row);
        if offsets.iter().any(|&offset| others.find(matching.hash(key, &row, offset), is_match).is_some()) {
            return false;
        }
        others.insert_unique(matching.hash(key, &row, 0), (key, row), |(key, row)| matching.hash(*key, row, 0));
        true
    }

    fn rows(&self) -> impl Iterator<Item = (KeyId, &Row<V>)> {
        let rising = (0..).zip(&self.rising).flat_map(|(key, own)| own.rows.iter().map(move |row| (key, row)));
        rising.chain(self.others.iter().map(|(key, row)| (*key, row)))
    }
}

impl<V: Value<Column: Clone>> Sieve for Kept<V> {
    fn begin(&mut self, values: &ArrayRef) {
        self.values = Some(V::column(values).clone());
    }

    fn is_duplicate(&mut self, key: KeyId, instant: i64, position: usize) -> bool {
        let Some(values) = &self.values else { return false };
        if self.rising.len() <= key as usize {
            self.rising.resize(key as usize + 1, Rising { latest: i64::MIN, rows: SmallVec::new() });
        }
        let own = &mut self.rising[key as usize];
        if own.latest < self.matching.reach(instant) {
            own.rows.push(Row { instant, value: V::get(values, position) });
        } else if !self.keep_near(key, Row { instant, value: V::get(values, position) }) {
            return true;
        }
        let own = &mut self.rising[key as usize];
        own.latest = own.latest.max(instant);
        self.count += 1;
        false
    }

    fn is_due(&self, keys: usize) -> bool {
        self.count >= FEWEST_SWEPT.max(keys).max(2 * self.left)
    }

    fn sweep(&mut self, earliest: &[Option<i64>]) {
        let Self { matching, rising, others, .. } = self;
        let can_match =
            |key: usize, row: &Row<V>| earliest[key].is_some_and(|first| row.instant >= matching.reach(first));
        others.retain(|(key, row)| can_match(*key as usize, row));
        if others.capacity() > BURST * FEWEST_SWEPT.max(self.count) {
            others.shrink_to_fit(|(key, row)| matching.hash(*key, row, 0));
        }
        self.count = others.len();
        for (key, own) in rising.iter_mut().enumerate() {
            let before = own.rows.len();
            own.rows.drain(..own.rows.partition_point(|row| !can_match(key, row)));
            if own.rows.capacity() > BURST * before || earliest[key].is_none() {
                own.rows.shrink_to_fit();
            }
            self.count += own.rows.len();
        }
        self.left = self.count;
    }

    fn remembered(&self) -> Remembered {
        // The table's own order is another in each run.
        let mut rows: Vec<_> = self.rows().collect();
        rows.sort_unstable_by_key(|(key, row)| (*key, row.instant, &row.value));
        Remembered {
            keys: rows.iter().map(|(key, _)| *key).collect(),
            instants: rows.iter().map(|(_, row)| row.instant).collect(),
            values: V::collect(rows.iter().map(|(_, row)| row.value.as_ref())),
        }
    }

    fn bytes(&self) -> usize {
        let lists =
            self.rising.iter().filter(|own| own.rows.spilled()).map(|own| own.rows.capacity() * size_of::<Row<V>>());
        let long_values = self.rows().filter_map(|(_, row)| row.value.as_ref()).map(V::heap_bytes);
        let long_values = if V::IS_WORD { 0 } else { long_values.sum() };
        size_of_val(&self.rising[..]) + lists.sum::<usize>() + self.others.allocation_size() + long_values
    }
}
