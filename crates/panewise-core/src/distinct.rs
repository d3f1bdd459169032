//! Numbering the distinct values of a column, as a dictionary does.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

use crate::prefetch::prefetch_all;

/// Narrow numbers keep the table in the cache, which halves the time.
const VACANT: u16 = u16::MAX;

/// So many rows are looked for at once.
const AT_ONCE: usize = 256;

/// The distinct values so far, in the order of their first rows.
pub struct Distinct<T> {
    /// A table that is mostly empty finds nearly every value at the first try, with no branch mispredicted.
    table: Vec<u16>,
    values: Vec<T>,
    first_rows: Vec<u32>,
    /// The number of each row's value.
    places: Vec<u32>,
    most: usize,
    hasher: RandomState,
}

impl<T: Copy + Eq + Hash> Distinct<T> {
    /// For about so many `rows`, with at `most` so many values, and never more than 65,535.
    pub fn new(rows: usize, most: usize) -> Self {
        let most = most.min(VACANT.into());
        Self {
            table: vec![VACANT; (4 * most + 1).next_power_of_two().min(1 << 17)],
            values: vec![],
            first_rows: vec![],
            places: Vec::with_capacity(rows),
            most,
            hasher: RandomState::default(),
        }
    }

    /// Numbers the next rows. It gives `None` if they have too many values, and is then of no more use.
    pub fn extend(&mut self, rows: &[T]) -> Option<()> {
        let mut blocks = rows.chunks(AT_ONCE).peekable();
        while let Some(rows) = blocks.next() {
            // The processor stops reading ahead between the passes over a block. A frame's rows then take half as long again.
            prefetch_all(blocks.peek().copied().unwrap_or_default());
            let first = self.places.len();
            let mut missed = [0; AT_ONCE];
            let count = self.glance(rows, &mut missed);
            for &row in &missed[..count] {
                let row = usize::from(row);
                self.places[first + row] = self.number(&rows[row], first + row)?.into();
            }
        }
        Some(())
    }

    #[inline(always)]
    fn home(&self, value: &T) -> usize {
        self.hasher.hash_one(value) as usize & (self.table.len() - 1)
    }

    /// Gives each row the number at its value's home, and lists those for which that is wrong. It gives their count.
    /// Neither loop has a branch to mispredict, so their misses of the cache overlap.
    #[inline]
    fn glance(&mut self, rows: &[T], missed: &mut [u16; AT_ONCE]) -> usize {
        let mut places = std::mem::take(&mut self.places);
        let first = places.len();
        places.extend(rows.iter().map(|value| u32::from(self.table[self.home(value)])));
        // Until there is a value, any row's will do to compare with, since all places are vacant.
        let values = if self.values.is_empty() { rows } else { &self.values[..] };
        let mut count = 0;
        for ((row, value), &place) in (0..).zip(rows).zip(&places[first..]) {
            missed[count % AT_ONCE] = row;
            let is_found = (place != u32::from(VACANT)) & (values[(place as usize).min(values.len() - 1)] == *value);
            count += usize::from(!is_found);
        }
        self.places = places;
        count
    }

    /// The number of the value in `row`, which may be its first.
    #[inline]
    fn number(&mut self, value: &T, row: usize) -> Option<u16> {
        let mut at = self.home(value);
        while self.table[at] != VACANT {
            if self.values[usize::from(self.table[at])] == *value {
                return Some(self.table[at]);
            }
            at = (at + 1) & (self.table.len() - 1);
        }
        if self.values.len() == self.most {
            return None;
        }
        self.table[at] = self.values.len() as u16;
        self.values.push(*value);
        self.first_rows.push(row as u32);
        Some(self.table[at])
    }

    /// Each once.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// For each row, the place of its value among those.
    pub fn places(&self) -> &[u32] {
        &self.places
    }

    /// The first row of each value, and the places.
    pub(crate) fn into_rows(self) -> [Vec<u32>; 2] {
        [self.first_rows, self.places]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_numbered_by_their_first_rows_up_to_the_most() {
        let mut distinct = Distinct::new(0, 3);
        assert_eq!(distinct.extend(&[7, 5, 7]).and_then(|()| distinct.extend(&[5, 9])), Some(()));
        assert_eq!(distinct.values(), [7, 5, 9]);
        assert_eq!(distinct.into_rows(), [vec![0, 1, 4], vec![0, 1, 0, 1, 2]]);

        let many: Vec<u32> = (0..65_536).collect();
        assert_eq!(Distinct::new(0, 3).extend(&many[..4]), None);
        assert_eq!(Distinct::new(0, usize::MAX).extend(&many[1..]), Some(()));
        assert_eq!(Distinct::new(0, usize::MAX).extend(&many), None);
    }
}
