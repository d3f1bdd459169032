//! A map from words to ids that are given to it.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::buckets::{Buckets, Hashed, UNKNOWN};

/// Up to so many words stay in the cache, and get room enough for one look to find nearly all.
const ROOMY: usize = 4096;

/// Unlike a general map, it can look for many words at once.
#[derive(Default)]
pub(crate) struct WordMap {
    buckets: Buckets<i64, 5>,
    len: usize,
    hasher: RandomState,
}

#[inline(always)]
fn hashed(word: i64, hasher: &RandomState) -> Hashed<i64> {
    Hashed { print: word, hash: hasher.hash_one(word) as u32 }
}

impl WordMap {
    pub fn get(&self, word: i64) -> Option<u32> {
        self.buckets.find(hashed(word, &self.hasher), |_| true)
    }

    /// Sets `ids` to those of `words`, as far as one look at each finds them, and the others to `u32::MAX`.
    #[inline(never)]
    pub fn glance(&self, words: &[i64], ids: &mut [u32]) {
        const { assert!(UNKNOWN == u32::MAX) };
        if self.len > ROOMY {
            for &word in words {
                self.buckets.prefetch(hashed(word, &self.hasher).hash);
            }
        }
        for (id, &word) in ids.iter_mut().zip(words) {
            *id = self.buckets.glance(hashed(word, &self.hasher));
        }
    }

    /// It must have neither the word nor the id.
    pub fn insert(&mut self, word: i64, id: u32) {
        self.len += 1;
        self.buckets.reserve(self.len + self.len.min(ROOMY), |word| hashed(word, &self.hasher).hash);
        self.buckets.insert(hashed(word, &self.hasher), id);
    }

    /// It must have the word, with this id.
    pub fn remove(&mut self, word: i64, id: u32) {
        self.len -= 1;
        self.buckets.remove(hashed(word, &self.hasher).hash, id);
    }

    pub fn bytes(&self) -> usize {
        self.buckets.bytes()
    }
}
