//! A hash table from prints to ids, in buckets of one cache line each.
//!
//! It is written here because a general table cannot say where a key will be found, and so cannot be prefetched.
//! Nearly every key is in its *home* bucket, so one line is all that is read to find, add or remove it. A key whose
//! home is full goes on to the next bucket with room, and each bucket counts the keys that have passed it.

use std::hash::{BuildHasher, Hash};
use std::hint::select_unpredictable;

use super::table::KeyId;
use crate::huge;
use crate::prefetch::prefetch;

/// The id of no key.
pub(super) const UNKNOWN: KeyId = KeyId::MAX;

/// A print, with the hash that tells its home.
#[derive(Clone, Copy, Default)]
pub(super) struct Hashed<P> {
    pub print: P,
    pub hash: u32,
}

impl<P: Copy + Hash> Hashed<P> {
    #[inline(always)]
    pub fn new(print: P, hasher: &impl BuildHasher) -> Self {
        Self { print, hash: hasher.hash_one(print) as u32 }
    }
}

/// One of sixteen bits, by the part of a hash that is last to choose a home.
#[inline(always)]
fn mark(hash: u32) -> u16 {
    1 << (hash >> 28)
}

/// Its first `len` places are taken. The others have the id `UNKNOWN`.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket<P, const N: usize> {
    prints: [P; N],
    ids: [KeyId; N],
    len: u8,
    /// How many keys found it full, and lie further on. Once that has reached its greatest value, it stays there.
    passed: u8,
    /// The [`mark`] of each of those, and perhaps of some that are gone.
    marks: u16,
}

impl<P: Copy + Default, const N: usize> Default for Bucket<P, N> {
    fn default() -> Self {
        const { assert!(size_of::<Self>() == 64) };
        Self { prints: [P::default(); N], ids: [UNKNOWN; N], len: 0, passed: 0, marks: 0 }
    }
}

impl<P: Copy + Eq, const N: usize> Bucket<P, N> {
    /// The id of the first place that has `print`, without a branch.
    #[inline(always)]
    fn first_id(&self, print: P) -> KeyId {
        let mut id = UNKNOWN;
        for place in (0..N).rev() {
            id = select_unpredictable(self.prints[place] == print, self.ids[place], id);
        }
        id
    }

    /// The place of `id`, or `N`, without a branch.
    #[inline(always)]
    fn place_of(&self, id: KeyId) -> usize {
        let mut found = N;
        for place in 0..N {
            found = select_unpredictable(self.ids[place] == id, place, found);
        }
        found
    }

    fn entries(&self) -> impl Iterator<Item = (P, KeyId)> {
        self.prints.into_iter().zip(self.ids).take(self.len.into())
    }
}

/// Each bucket has room for `N` keys.
pub(super) struct Buckets<P, const N: usize> {
    /// Their number is a power of two, and at most two thirds of their places are taken.
    all: Vec<Bucket<P, N>>,
}

impl<P: Copy + Default, const N: usize> Default for Buckets<P, N> {
    fn default() -> Self {
        Self { all: vec![Bucket::default()] }
    }
}

impl<P: Copy + Default + Eq, const N: usize> Buckets<P, N> {
    /// The index of the bucket that is so many `steps` from the home of `hash`.
    #[inline(always)]
    fn index(&self, hash: u32, steps: usize) -> usize {
        (hash as usize).wrapping_add(steps) & (self.all.len() - 1)
    }

    /// Asks for the home of `hash`.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.all.get(self.index(hash, 0)));
    }

    /// Asks for the two buckets after that, if the key may lie there or go there. The home should be in the cache.
    #[inline(always)]
    pub fn prefetch_beyond(&self, hash: u32) {
        let home = &self.all[self.index(hash, 0)];
        let goes_on = (usize::from(home.len) == N) | (home.marks & mark(hash) != 0);
        for steps in [1, 2] {
            prefetch(self.all.get(self.index(hash, steps * usize::from(goes_on))));
        }
    }

    /// The first id with this print in its home, or `UNKNOWN`. It has no branch to mispredict, so the misses of the
    /// cache of many keys overlap.
    #[inline(always)]
    pub fn glance(&self, key: Hashed<P>) -> KeyId {
        self.all[self.index(key.hash, 0)].first_id(key.print)
    }

    /// An id with this print that passes `is_it`.
    #[inline(always)]
    pub fn find(&self, key: Hashed<P>, is_it: impl Fn(KeyId) -> bool) -> Option<KeyId> {
        for steps in 0..self.all.len() {
            let bucket = &self.all[self.index(key.hash, steps)];
            let first = bucket.first_id(key.print);
            if first != UNKNOWN {
                if is_it(first) {
                    return Some(first);
                }
                std::hint::cold_path();
                if let Some((_, id)) = bucket.entries().find(|&(print, id)| print == key.print && is_it(id)) {
                    return Some(id);
                }
            }
            if bucket.marks & mark(key.hash) == 0 {
                break;
            }
        }
        None
    }

    /// Adds a key that it lacks. There must be room.
    #[inline(always)]
    pub fn insert(&mut self, key: Hashed<P>, id: KeyId) {
        for steps in 0..self.all.len() {
            let index = self.index(key.hash, steps);
            let bucket = &mut self.all[index];
            let place = usize::from(bucket.len);
            if place < N {
                bucket.prints[place] = key.print;
                bucket.ids[place] = id;
                bucket.len += 1;
                return;
            }
            bucket.passed = bucket.passed.saturating_add(1);
            bucket.marks |= mark(key.hash);
        }
    }

    /// Removes a key that it has.
    #[inline(always)]
    pub fn remove(&mut self, hash: u32, id: KeyId) {
        for steps in 0..self.all.len() {
            let index = self.index(hash, steps);
            let bucket = &mut self.all[index];
            let place = bucket.place_of(id);
            if place < N {
                bucket.len -= 1;
                let last = usize::from(bucket.len);
                bucket.prints[place] = bucket.prints[last];
                bucket.ids[place] = bucket.ids[last];
                bucket.ids[last] = UNKNOWN;
                return;
            }
            bucket.passed -= u8::from(bucket.passed < u8::MAX);
            if bucket.passed == 0 {
                bucket.marks = 0;
            }
        }
    }

    /// Makes room for so many keys in all. `hash` gives that of a print.
    pub fn reserve(&mut self, keys: usize, hash: impl Fn(P) -> u32) {
        let wanted = (3 * keys).div_ceil(2 * N).next_power_of_two();
        if wanted <= self.all.len() {
            return;
        }
        let old = std::mem::take(&mut self.all);
        huge::reserve(&mut self.all, wanted);
        self.all.resize(wanted, Bucket::default());
        for (print, id) in old.iter().flat_map(Bucket::entries) {
            self.insert(Hashed { print, hash: hash(print) }, id);
        }
    }

    pub fn clear(&mut self) {
        self.all.fill(Bucket::default());
    }

    pub fn bucket_count(&self) -> usize {
        self.all.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.all[..])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Few prints and fewer hashes make ids share both, and fill buckets all the way round.
    #[test]
    fn ids_are_found_among_equal_prints_and_past_full_buckets() {
        let hash = |print: i64| print as u32 % 3 * 7;
        let key = |id: KeyId| Hashed { print: i64::from(id % 11), hash: hash(i64::from(id % 11)) };
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut buckets = Buckets::<i64, 5>::default();
        let mut oracle = BTreeSet::new();
        for step in 0..2000 {
            let id = rng.u32(..1 + step / 25);
            if oracle.insert(id) {
                buckets.reserve(oracle.len(), hash);
                buckets.insert(key(id), id);
            } else {
                oracle.remove(&id);
                buckets.remove(key(id).hash, id);
            }
            for id in 0..80 {
                assert_eq!(buckets.find(key(id), |found| found == id), oracle.get(&id).copied(), "step {step}");
            }
        }
        for id in oracle {
            buckets.remove(key(id).hash, id);
        }
        assert!(buckets.all.iter().all(|bucket| (bucket.len, bucket.passed, bucket.marks) == (0, 0, 0)));
    }
}
