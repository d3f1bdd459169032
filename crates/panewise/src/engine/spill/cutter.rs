//! Cuts a layer of a pile into segments, each of a short time if the job allows that.

use std::mem::replace;

use super::cuts::Cuts;
use super::edges::Edges;
use super::rows::Rows;
use super::spans::Extent;
use crate::Result;
use crate::engine::relay::Threads;
use crate::window::{Window, Windower};

/// A layer of fewer segments belongs to a pile with a small share of the rows, which is likely to fit whole.
const FEWEST_TO_SORT: usize = 4;
const SAMPLES_PER_SEGMENT: usize = 16;
/// Cuts serve for another layer while no bucket has more than this many segments of it.
const MOST_IN_BUCKET: usize = 3;
/// Rows are nearly in order if a segment of them as they are has at most this many cuts inside, on average.
const MOST_CROSSED: usize = 2;

pub(super) struct Segment {
    pub rows: Rows,
    pub extent: Extent,
}

pub(super) struct Cutter {
    windower: Windower,
    edges: Edges,
    /// Layers that share their cuts can be read in short spans, with no segment read twice.
    cuts: Cuts,
}

impl Cutter {
    pub fn new(windower: Windower, edges: Edges) -> Self {
        Self { windower, edges, cuts: Cuts::default() }
    }

    pub fn edges(&self) -> &Edges {
        &self.edges
    }

    /// The pile has turned out to have more than one key.
    pub fn note_other_keys(&mut self) {
        if self.edges.need_first_row() {
            self.edges = Edges::None;
        }
    }

    /// Gives `write` about `count` segments. In that order, rows between two edges are in the order of `layer`.
    pub fn cut(
        &mut self,
        layer: Vec<Rows>,
        count: usize,
        threads: Threads,
        mut write: impl FnMut(Segment) -> Result<()>,
    ) -> Result<()> {
        let size = layer.iter().map(Rows::len).sum::<usize>().div_ceil(count).max(1);
        let is_worth_sorting = !self.edges.are_none() && count >= FEWEST_TO_SORT && {
            self.fit_cuts(&samples(&layer, size));
            !is_nearly_in_order(&layer, size, &self.cuts)
        };
        let buckets = if is_worth_sorting { by_bucket(layer, &self.cuts, threads)? } else { vec![layer] };
        buckets.into_iter().try_for_each(|pieces| Rows::coalesce(pieces, size, |rows| write(self.segment(rows))))
    }

    fn segment(&mut self, rows: Rows) -> Segment {
        let (least, greatest) = bounds(rows.instants());
        let start = self.edges.around(least, &mut self.windower).start.min(least);
        let extent = Extent { rows: rows.len() as u64, start, greatest };
        Segment { rows, extent }
    }

    /// Has the cuts lie on edges, with about a segment's share of `samples` in each bucket.
    fn fit_cuts(&mut self, samples: &[i64]) {
        let mut buckets = samples.chunk_by(|a, b| self.cuts.bucket_of(*a) == self.cuts.bucket_of(*b));
        if buckets.all(|bucket| bucket.len() <= MOST_IN_BUCKET * SAMPLES_PER_SEGMENT) {
            return;
        }
        let mut cuts = vec![];
        for &sample in samples.iter().step_by(SAMPLES_PER_SEGMENT).skip(1) {
            let Window { start, end } = self.edges.around(sample, &mut self.windower);
            // A pane that comes twice has a whole segment's rows, and shares none with the next.
            cuts.push(if cuts.last().is_some_and(|&last| last >= start) { end } else { start });
        }
        self.cuts = Cuts::new(cuts);
    }
}

/// Some instants of each `size` rows, sorted.
fn samples(layer: &[Rows], size: usize) -> Vec<i64> {
    let mut samples = vec![];
    for instants in layer.iter().map(Rows::instants) {
        let count = (instants.len() * SAMPLES_PER_SEGMENT).div_ceil(size);
        // Even steps could meet only a few of several sources that take turns. Those of the golden ratio meet all.
        let fractions = (1..=count as u32).map(|number| u64::from(number.wrapping_mul(0x9E37_79B9)));
        samples.extend(fractions.map(|fraction| instants[((fraction * instants.len() as u64) >> 32) as usize]));
    }
    samples.sort();
    samples
}

/// The least and the greatest.
fn bounds(instants: &[i64]) -> (i64, i64) {
    instants.iter().fold((i64::MAX, i64::MIN), |(least, greatest), &at| (least.min(at), greatest.max(at)))
}

fn is_nearly_in_order(layer: &[Rows], size: usize, cuts: &Cuts) -> bool {
    let mut crossed = 0;
    // The segment that the rows so far would end in.
    let mut rows = 0;
    let mut first_bucket = usize::MAX;
    let mut last_bucket = 0;
    for stretch in layer.iter().flat_map(|rows| rows.instants().chunks(size)) {
        let (least, greatest) = bounds(stretch);
        rows += stretch.len();
        first_bucket = first_bucket.min(cuts.bucket_of(least));
        last_bucket = last_bucket.max(cuts.bucket_of(greatest));
        if rows > size / 2 {
            crossed += replace(&mut last_bucket, 0) - replace(&mut first_bucket, usize::MAX);
            rows = 0;
        }
        if crossed > MOST_CROSSED * cuts.buckets() {
            return false;
        }
    }
    true
}

/// For each bucket, its rows of each batch.
fn by_bucket(layer: Vec<Rows>, cuts: &Cuts, threads: Threads) -> Result<Vec<Vec<Rows>>> {
    let mut buckets = vec![vec![]; cuts.buckets()];
    let layer: Vec<_> = Rows::joined_for(cuts.buckets(), layer.into_iter().map(Ok)).collect::<Result<_>>()?;
    for pieces in threads.try_map(layer, |rows| rows.divide_by_time(cuts))? {
        for (bucket, piece) in buckets.iter_mut().zip(pieces) {
            bucket.push(piece);
        }
    }
    Ok(buckets)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int64Array, NullArray, RecordBatch};

    use super::super::spans::by_time;
    use super::*;

    const ROWS: i64 = 1 << 16;
    const BATCH: i64 = 32;

    /// From a row's number to its instant.
    type Order = fn(i64) -> i64;

    /// Cuts four layers of 64 segments.
    fn rows_of_longest_span(instant: Order) -> u64 {
        let batch = |first: i64| {
            let numbers: ArrayRef = Arc::new(NullArray::new(BATCH as usize));
            let instants = Arc::new(Int64Array::from_iter_values((first..first + BATCH).map(instant)));
            let columns = [("", numbers, true), ("", instants, true)];
            Rows(RecordBatch::try_from_iter_with_nullable(columns).unwrap())
        };
        let batches: Vec<_> = (0..ROWS).step_by(BATCH as usize).map(batch).collect();
        let mut cutter = Cutter::new(Windower::of_sessions(0), Edges::Panes);
        let mut extents = vec![];
        for layer in batches.chunks(batches.len() / 4) {
            let note = |segment: Segment| {
                extents.push(segment.extent);
                Ok(())
            };
            cutter.cut(layer.to_vec(), 64, Threads::One, note).unwrap();
        }
        let spans = by_time(&extents);
        spans.iter().map(|span| span.segments.iter().map(|&index| extents[index].rows).sum()).max().unwrap()
    }

    #[test]
    fn rows_in_any_order_can_be_read_in_short_spans_once_they_are_cut() {
        let orders: [(&str, Order); 5] = [
            ("none", |row| row * 40_503 % ROWS),
            ("backwards", |row| -row),
            ("twenty sources in a row", |row| row * 20 % ROWS),
            ("short batches in no order", |row| row / BATCH * 1265 % (ROWS / BATCH) * BATCH + row % BATCH),
            ("none, with strays", |row| if row % 100 == 0 { row << 40 } else { row * 40_503 % ROWS }),
        ];
        for (name, order) in orders {
            let rows = rows_of_longest_span(order);
            assert!(rows < ROWS as u64 / 10, "{name}: {rows}");
        }
    }
}
