//! Numbering the distinct values of a column, as a dictionary does.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

use crate::prefetch::prefetch_address;

/// The table has each value's place in `values`. Narrow ones keep it in the cache, which halves the time.
const VACANT: u16 = 0;

/// So many rows are looked for at once.
const AT_ONCE: usize = 256;

/// The distinct values so far, in the order of their first rows.
pub struct Distinct<T> {
    /// A table that is mostly empty finds nearly every value at the first try, with no branch mispredicted.
    table: Vec<u16>,
    /// The first is there twice, so that a vacant entry has one to compare with, which no row of that home has.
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
        let most = most.min(u16::MAX.into());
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
        if let (Some(first), true) = (rows.first(), self.values.is_empty()) {
            self.values.push(*first);
            self.number(first, 0)?;
        }
        for rows in rows.chunks(AT_ONCE) {
            let first = self.places.len();
            self.places.resize(first + rows.len(), 0);
            let mut missed = [0; AT_ONCE];
            let count = self.glance(rows, &mut missed);
            for &row in &missed[..count] {
                let row = usize::from(row);
                self.places[first + row] = self.number(&rows[row], first + row)?;
            }
        }
        Some(())
    }

    /// Gives each row the number at its value's home, and lists those for which that is wrong. It gives their count.
    /// The loop has no branch to mispredict, so its misses of the cache overlap.
    #[inline(never)]
    fn glance(&mut self, rows: &[T], missed: &mut [u8; AT_ONCE]) -> usize {
        let first = self.places.len() - rows.len();
        let table = &self.table[..];
        let values = &self.values[..];
        let hasher = self.hasher.clone();
        let mut count = 0;
        for (row, (value, place)) in rows.iter().zip(&mut self.places[first..]).enumerate() {
            // The processor stops reading ahead at the end of each page of memory.
            prefetch_address(std::ptr::from_ref(value).wrapping_add(AT_ONCE).cast());
            let entry = table[home(value, table, &hasher)];
            *place = u32::from(entry).wrapping_sub(1);
            missed[count % AT_ONCE] = row as u8;
            count += usize::from(values[usize::from(entry)] != *value);
        }
        count
    }

    /// The number of the value in `row`, which may be its first.
    #[inline]
    fn number(&mut self, value: &T, row: usize) -> Option<u32> {
        let mut at = home(value, &self.table, &self.hasher);
        while self.table[at] != VACANT && self.values[usize::from(self.table[at])] != *value {
            at = (at + 1) & (self.table.len() - 1);
        }
        if self.table[at] == VACANT {
            if self.first_rows.len() == self.most {
                return None;
            }
            self.table[at] = self.values.len() as u16;
            self.values.push(*value);
            self.first_rows.push(row as u32);
        }
        Some(u32::from(self.table[at]) - 1)
    }

    /// Each once.
    pub fn values(&self) -> &[T] {
        self.values.get(1..).unwrap_or_default()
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

#[inline(always)]
fn home<T: Hash>(value: &T, table: &[u16], hasher: &RandomState) -> usize {
    hasher.hash_one(value) as usize & (table.len() - 1)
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
