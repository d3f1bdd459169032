//! Small integers that are free to be used again.

use std::collections::VecDeque;

/// Hands out neighbours together, so that state which is indexed by them is visited in order. A
/// plain stack would be shuffled a little more with every round of freeing.
#[derive(Default)]
pub(crate) struct Pool {
    /// A bit for each integer.
    pages: Vec<u64>,
    /// The pages that have a bit set.
    stocked: VecDeque<u32>,
    len: usize,
}

impl Pool {
    pub const PAGE: u32 = u64::BITS;

    #[inline]
    pub fn take(&mut self) -> Option<u32> {
        let page = *self.stocked.front()?;
        let bits = &mut self.pages[page as usize];
        let id = page * Self::PAGE + bits.trailing_zeros();
        *bits &= *bits - 1;
        if *bits == 0 {
            self.stocked.pop_front();
        }
        self.len -= 1;
        Some(id)
    }

    #[inline]
    pub fn give(&mut self, id: u32) {
        let page = id / Self::PAGE;
        if page as usize >= self.pages.len() {
            self.pages.resize(page as usize + 1, 0);
        }
        let bits = &mut self.pages[page as usize];
        if *bits == 0 {
            self.stocked.push_back(page);
        }
        *bits |= 1 << (id % Self::PAGE);
        self.len += 1;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.pages.capacity() * size_of::<u64>() + self.stocked.capacity() * size_of::<u32>()
    }
}
