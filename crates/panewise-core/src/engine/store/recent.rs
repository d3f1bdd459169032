//! A shortcut from a key and a pane to their slot, for rows that do not go to their key's newest pane.

use crate::aggregate::{Slot, TRASH};
use crate::key::KeyId;
use crate::prefetch::prefetch;
use crate::watermark::NEVER;

#[derive(Clone, Copy)]
struct Entry {
    pane: i64,
    key: KeyId,
    slot: Slot,
}

/// One cache line, with the newest entry first.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Bucket([Entry; 4]);

const VACANT: Bucket = Bucket([Entry { pane: NEVER, key: 0, slot: TRASH }; 4]);

/// A cache: it may forget a pane, and it is not told when one closes. So it may be asked only about
/// rows that are not late. Their panes cannot have closed, not even for an earlier key of the same id.
#[derive(Default)]
pub(super) struct RecentPanes {
    /// Their number is a power of two.
    buckets: Vec<Bucket>,
}

impl RecentPanes {
    #[inline]
    fn place(&self, key: KeyId, pane: i64) -> usize {
        let mixed =
            u128::from(pane as u64 ^ u64::from(key).wrapping_mul(0x9E37_79B9_7F4A_7C15)) * 0xD6E8_FEB8_6659_FD93;
        ((mixed >> 64) as u64 ^ mixed as u64) as usize & self.buckets.len().wrapping_sub(1)
    }

    #[inline]
    pub fn prefetch(&self, key: KeyId, pane: i64) {
        prefetch(self.buckets.get(self.place(key, pane)));
    }

    #[inline]
    pub fn get(&self, key: KeyId, pane: i64) -> Option<Slot> {
        const { assert!(TRASH == 0) };
        let Bucket(entries) = self.buckets.get(self.place(key, pane))?;
        let own = |entry: &Entry| entry.slot * Slot::from((entry.pane == pane) & (entry.key == key));
        Some(entries.iter().fold(TRASH, |slot, entry| slot | own(entry))).filter(|slot| *slot != TRASH)
    }

    /// `open_panes` is about how many there are, of all keys.
    pub fn insert(&mut self, key: KeyId, pane: i64, slot: Slot, open_panes: usize) {
        if self.buckets.len() * 2 < open_panes {
            let old = std::mem::replace(&mut self.buckets, vec![VACANT; open_panes.div_ceil(2).next_power_of_two()]);
            let entries = old.iter().flat_map(|bucket| bucket.0.iter().rev()).filter(|entry| entry.slot != TRASH);
            for entry in entries {
                self.push(*entry);
            }
        }
        if self.get(key, pane).is_none() {
            self.push(Entry { pane, key, slot });
        }
    }

    fn push(&mut self, entry: Entry) {
        let place = self.place(entry.key, entry.pane);
        if let Some(Bucket(entries)) = self.buckets.get_mut(place) {
            *entries = [entry, entries[0], entries[1], entries[2]];
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }
}
