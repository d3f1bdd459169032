//! Sorting items that have numbers, by first dealing them into equal ranges of those.
//!
//! Deadlines, ranks and most keys are spread about evenly, so each range has only a few items left to compare.

use std::cmp::Ordering;

use rayon::slice::ParallelSliceMut;

use crate::threads::Threads;

const IN_A_RANGE: usize = 4;
/// Ranges of one item need no comparing at all, but their counts must stay in the cache.
const CACHED_RANGES: usize = 1 << 13;
/// A range of so many items is worth sorting on several threads.
const CROWDED: usize = 1 << 14;

/// `items` in the order of their `number`, and where that is equal, of `break_tie`. Items that tie in both come in any
/// order.
#[inline]
pub(crate) fn sorted_by_number<T: Copy + Send>(
    items: &[T],
    number: impl Fn(&T) -> u128 + Sync,
    break_tie: impl Fn(&T, &T) -> Ordering + Sync,
    threads: Threads,
) -> Vec<T> {
    let numbers = || items.iter().map(&number);
    let Some((least, greatest)) = numbers().min().zip(numbers().max()) else { return vec![] };
    let range_bits = ((items.len() / IN_A_RANGE).max(CACHED_RANGES.min(2 * items.len())) + 2).ilog2();
    let shift = (u128::BITS - (greatest - least).leading_zeros()).saturating_sub(range_bits);
    let range_of = |item: &T| ((number(item) - least) >> shift) as usize;

    // For each range, where its next item goes.
    let mut next = vec![0_u32; (1 << range_bits) + 1];
    for item in items {
        next[range_of(item) + 1] += 1;
    }
    for range in 1..next.len() {
        next[range] += next[range - 1];
    }
    let mut sorted = items.to_vec();
    for item in items {
        let place = &mut next[range_of(item)];
        sorted[*place as usize] = *item;
        *place += 1;
    }
    let compare = |a: &T, b: &T| number(a).cmp(&number(b)).then_with(|| break_tie(a, b));
    let mut start = 0;
    for end in next {
        let range = &mut sorted[start..end as usize];
        match threads.only_if(range.len() >= CROWDED) {
            Threads::One => range.sort_unstable_by(compare),
            Threads::Pool => range.par_sort_unstable_by(compare),
        }
        start = end as usize;
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_sorted_however_their_numbers_are_spread() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 9, 500, CROWDED] {
            for numbers in [0..=0, 5..=11, 0..=1 << 30, 0..=u128::MAX] {
                let mut items: Vec<_> = (0..count).map(|_| (rng.u128(numbers.clone()), rng.u8(..))).collect();
                let sorted = sorted_by_number(&items, |item| item.0, |a, b| a.1.cmp(&b.1), Threads::Pool);
                items.sort();
                assert_eq!(sorted, items);
            }
        }
    }
}
