//! A map from words to ids that are given to it.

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

impl WordMap {
    /// No word may be given this id.
    pub const NOT_FOUND: u32 = UNKNOWN;

    pub fn get(&self, word: i64) -> Option<u32> {
        self.buckets.find(Hashed::new(word, &self.hasher), |_| true)
    }

    /// Sets `ids` to those of `words`, as far as one look at each finds them, and the others to `NOT_FOUND`.
    #[inline(never)]
    pub fn glance(&self, words: &[i64], ids: &mut [u32]) {
        if self.len > ROOMY {
            for &word in words {
                self.buckets.prefetch(Hashed::new(word, &self.hasher).hash);
            }
        }
        for (id, &word) in ids.iter_mut().zip(words) {
            *id = self.buckets.glance(Hashed::new(word, &self.hasher));
        }
    }

    /// It must have neither the word nor the id.
    pub fn insert(&mut self, word: i64, id: u32) {
        self.len += 1;
        self.buckets.reserve(self.len + self.len.min(ROOMY), |word| Hashed::new(word, &self.hasher).hash);
        self.buckets.insert(Hashed::new(word, &self.hasher), id);
    }

    /// It must have the word, with this id.
    pub fn remove(&mut self, word: i64, id: u32) {
        self.len -= 1;
        self.buckets.remove(Hashed::new(word, &self.hasher).hash, id);
    }

    pub fn bytes(&self) -> usize {
        self.buckets.bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_follows_a_plain_map_and_a_glance_finds_most() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let words: Vec<i64> = (0..4 * ROOMY as i64).map(|pane| pane * 60_000 - 9).collect();
        let mut map = WordMap::default();
        let mut oracle = HashMap::new();
        for id in 0..40_000 {
            let word = words[rng.usize(..words.len())];
            match oracle.remove(&word) {
                Some(own) => map.remove(word, own),
                None => {
                    oracle.insert(word, id);
                    map.insert(word, id);
                }
            }
        }
        let mut glanced = vec![0; words.len()];
        map.glance(&words, &mut glanced);
        for (&word, &id) in words.iter().zip(&glanced) {
            assert_eq!(map.get(word), oracle.get(&word).copied());
            assert!(id == WordMap::NOT_FOUND || Some(id) == map.get(word));
        }
        assert!(glanced.iter().filter(|&&id| id != WordMap::NOT_FOUND).count() > oracle.len() / 2);
    }
}
