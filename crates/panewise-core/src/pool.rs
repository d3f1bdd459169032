//! Small integers that are free to be used again.

use std::collections::VecDeque;

use crate::prefetch::prefetch;

/// So few pages stay in the cache.
const CACHED_PAGES: usize = 2048;

/// Hands out neighbours together, so that state which is indexed by them is visited in order. A
/// plain stack would be shuffled a little more with every round of freeing.
///
/// It holds back a page's integers until half of them are free, so up to twice as many are needed.
#[derive(Default)]
pub(crate) struct Pool {
    pages: Vec<Page>,
    stocked: VecDeque<u32>,
    /// The integers of one page that go out next, as bits, and the number of that page.
    at_hand: u64,
    page_at_hand: u32,
    len: usize,
}

#[derive(Clone, Default)]
struct Page {
    /// A bit for each integer.
    free: u64,
    count: u32,
}

impl Pool {
    pub const PAGE: u32 = u64::BITS;

    /// Has some integers at hand, unless there are none.
    #[inline(always)]
    fn restock(&mut self) -> Option<()> {
        if self.at_hand == 0 {
            self.page_at_hand = self.stocked.pop_front()?;
            self.at_hand = std::mem::take(&mut self.pages[self.page_at_hand as usize]).free;
        }
        Some(())
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<u32> {
        self.restock()?;
        let id = self.page_at_hand * Self::PAGE + self.at_hand.trailing_zeros();
        self.at_hand &= self.at_hand - 1;
        self.len -= 1;
        Some(id)
    }

    /// Adds to `ids` as many as it can give, until those are `count`.
    pub fn take_up_to(&mut self, count: usize, ids: &mut Vec<u32>) {
        while ids.len() < count && self.restock().is_some() {
            let taken = (count - ids.len()).min(self.at_hand.count_ones() as usize);
            let first = self.page_at_hand * Self::PAGE;
            let mut left = std::mem::take(&mut self.at_hand);
            if taken == Self::PAGE as usize {
                ids.extend(first..first + Self::PAGE);
            } else {
                ids.extend((0..taken).map(|_| {
                    let id = first + left.trailing_zeros();
                    left &= left - 1;
                    id
                }));
                self.at_hand = left;
            }
            self.len -= taken;
        }
    }

    #[inline(always)]
    pub fn give(&mut self, id: u32) {
        self.give_in_page(id / Self::PAGE, 1 << (id % Self::PAGE), 1);
    }

    /// Neighbours in one page cost little more than one does.
    #[inline]
    pub fn give_all(&mut self, mut ids: impl Iterator<Item = u32> + Clone) {
        if self.pages.len() > CACHED_PAGES {
            // The loop below cannot predict its branches, and so would wait for each page in turn.
            for id in ids.clone() {
                prefetch(self.pages.get((id / Self::PAGE) as usize));
            }
        }
        let mut next = ids.next();
        while let Some(first) = next {
            let mut bits = 0;
            let mut count = 0;
            while let Some(id) = next.filter(|id| id / Self::PAGE == first / Self::PAGE) {
                bits |= 1 << (id % Self::PAGE);
                count += 1;
                next = ids.next();
            }
            self.give_in_page(first / Self::PAGE, bits, count);
        }
    }

    /// For ids in no order. Where they are more than the pages, it is quicker to put each page's together first.
    pub fn give_scattered(&mut self, ids: &[u32]) {
        let page_count = ids.iter().max().map_or(0, |id| id / Self::PAGE + 1) as usize;
        if ids.len() < page_count {
            return self.give_all(ids.iter().copied());
        }
        let mut pages = vec![0_u64; page_count];
        for &id in ids {
            pages[(id / Self::PAGE) as usize] |= 1 << (id % Self::PAGE);
        }
        for (number, bits) in (0..).zip(pages) {
            self.give_in_page(number, bits, bits.count_ones());
        }
    }

    #[inline(always)]
    fn give_in_page(&mut self, number: u32, bits: u64, count: u32) {
        if number as usize >= self.pages.len() {
            self.add_pages_through(number);
        }
        let page = &mut self.pages[number as usize];
        let was_held_back = page.count < Self::PAGE / 2;
        page.free |= bits;
        page.count += count;
        self.len += count as usize;
        if was_held_back && page.count >= Self::PAGE / 2 {
            self.stocked.push_back(number);
        }
    }

    #[cold]
    fn add_pages_through(&mut self, number: u32) {
        self.pages.resize(number as usize + 1, Page::default());
    }

    #[inline]
    pub fn contains(&self, id: u32) -> bool {
        let number = id / Self::PAGE;
        let at_hand = if number == self.page_at_hand { self.at_hand } else { 0 };
        self.pages.get(number as usize).is_some_and(|page| (page.free | at_hand) >> (id % Self::PAGE) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.pages.capacity() * size_of::<Page>() + self.stocked.capacity() * size_of::<u32>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_gives_out_each_free_integer_once_and_holds_back_under_half() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut pool = Pool::default();
        let mut free = BTreeSet::new();
        for _ in 0..500 {
            let first = rng.u32(..900);
            let given: Vec<_> = (first..first + rng.u32(..100)).filter(|&id| rng.bool() && free.insert(id)).collect();
            if rng.bool() {
                pool.give_all(given.into_iter())
            } else {
                pool.give_scattered(&given)
            }
            let wanted = rng.usize(..40);
            let mut taken = Vec::from_iter(pool.take());
            pool.take_up_to(wanted, &mut taken);
            assert!(taken.iter().all(|id| free.remove(id)));
            assert!((0..1100).all(|id| pool.contains(id) == free.contains(&id)));
            assert_eq!(pool.len(), free.len());
            let in_page = |page: u32| free.range(page * Pool::PAGE..(page + 1) * Pool::PAGE).count() as u32;
            assert!(taken.len() >= wanted || (0..16).all(|page| in_page(page) < Pool::PAGE / 2));
        }
    }
}
