//! Small integers that are free to be used again.

use std::collections::VecDeque;

/// Hands out neighbours together, so that state which is indexed by them is visited in order. A
/// plain stack would be shuffled a little more with every round of freeing.
///
/// It holds back a page's integers until half of them are free, so up to twice as many are needed.
#[derive(Default)]
pub(crate) struct Pool {
    pages: Vec<Page>,
    stocked: VecDeque<u32>,
    len: usize,
}

#[derive(Clone, Default)]
struct Page {
    /// A bit for each integer.
    free: u64,
    count: u32,
    is_stocked: bool,
}

impl Pool {
    pub const PAGE: u32 = u64::BITS;

    #[inline]
    pub fn take(&mut self) -> Option<u32> {
        let number = *self.stocked.front()?;
        let page = &mut self.pages[number as usize];
        let id = number * Self::PAGE + page.free.trailing_zeros();
        page.free &= page.free - 1;
        page.count -= 1;
        self.len -= 1;
        if page.free == 0 {
            page.is_stocked = false;
            self.stocked.pop_front();
        }
        Some(id)
    }

    #[inline(always)]
    pub fn give(&mut self, id: u32) {
        let number = id / Self::PAGE;
        if number as usize >= self.pages.len() {
            self.add_pages_through(number);
        }
        let page = &mut self.pages[number as usize];
        page.free |= 1 << (id % Self::PAGE);
        page.count += 1;
        self.len += 1;
        if page.count == Self::PAGE / 2 && !std::mem::replace(&mut page.is_stocked, true) {
            self.stocked.push_back(number);
        }
    }

    #[cold]
    fn add_pages_through(&mut self, number: u32) {
        self.pages.resize(number as usize + 1, Page::default());
    }

    #[inline]
    pub fn contains(&self, id: u32) -> bool {
        self.pages.get((id / Self::PAGE) as usize).is_some_and(|page| page.free >> (id % Self::PAGE) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.pages.capacity() * size_of::<Page>() + self.stocked.capacity() * size_of::<u32>()
    }
}
