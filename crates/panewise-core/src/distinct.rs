//! Numbering the distinct values of a column, as a dictionary does.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

/// Narrow numbers keep the table in the cache, which halves the time.
const VACANT: u16 = u16::MAX;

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
        let first = self.places.len();
        self.places.resize(first + rows.len(), 0);
        let table = &mut self.table[..];
        let mask = table.len() - 1;
        for ((row, value), place) in (first as u32..).zip(rows).zip(&mut self.places[first..]) {
            let mut at = self.hasher.hash_one(value) as usize & mask;
            while self.values.get(table[at] as usize) != Some(value) {
                if table[at] != VACANT {
                    at = (at + 1) & mask;
                } else if self.values.len() < self.most {
                    table[at] = self.values.len() as u16;
                    self.values.push(*value);
                    self.first_rows.push(row);
                } else {
                    return None;
                }
            }
            *place = table[at].into();
        }
        Some(())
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
