//! Instants that part time into buckets, and the bucket of any other.

/// With this many cells for each cut, few have a cut inside, and the search in the others is empty.
const CELLS_PER_CUT: usize = 32;

/// Bucket 0 is before the first cut, and each cut begins another.
#[derive(Default)]
pub(super) struct Cuts {
    cuts: Vec<i64>,
    /// From the first cut on, time is in cells of two to the power `shift`. The last cut is in the last cell.
    first: i64,
    shift: u32,
    /// The buckets that each cell's first and last instants have.
    cells: Vec<(u32, u32)>,
}

impl Cuts {
    pub fn new(mut cuts: Vec<i64>) -> Self {
        cuts.sort();
        cuts.dedup();
        let (Some(&first), Some(&last)) = (cuts.first(), cuts.last()) else { return Self::default() };
        let width = last.abs_diff(first);
        let shift = (width / (CELLS_PER_CUT * cuts.len()) as u64).checked_ilog2().unwrap_or(0);
        let bucket = |offset: u64| cuts.partition_point(|cut| cut.abs_diff(first) <= offset) as u32;
        let cell = |cell: u64| (bucket(cell << shift), bucket((cell << shift) | ((1 << shift) - 1)));
        let cells = (0..=width >> shift).map(cell).collect();
        Self { cuts, first, shift, cells }
    }

    pub fn buckets(&self) -> usize {
        self.cuts.len() + 1
    }

    #[inline]
    pub fn bucket_of(&self, instant: i64) -> usize {
        if instant < self.first {
            return 0;
        }
        let cell = usize::try_from(instant.abs_diff(self.first) >> self.shift).unwrap_or(usize::MAX);
        let Some(&(low, high)) = self.cells.get(cell) else { return self.cuts.len() };
        low as usize + self.cuts[low as usize..high as usize].partition_point(|&cut| cut <= instant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_the_count_of_the_cuts_up_to_the_instant() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let bits = rng.u32(..64);
            let mut instant = || match rng.u8(..20) {
                0 => i64::MIN,
                1 => i64::MAX,
                _ => rng.i64(..) >> bits,
            };
            let mut cuts: Vec<_> = (0..bits % 9).map(|_| instant()).collect();
            cuts.sort();
            cuts.dedup();
            let beside = cuts.iter().flat_map(|cut| [cut.saturating_sub(1), *cut, cut.saturating_add(1)]);
            let table = Cuts::new(cuts.clone());
            for instant in beside.chain((0..20).map(|_| instant())) {
                assert_eq!(table.bucket_of(instant), cuts.iter().filter(|cut| **cut <= instant).count(), "{cuts:?}");
            }
        }
    }
}
