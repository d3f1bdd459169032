//! In which order a pile's segments are read, so that few windows are open at once.
//!
//! ```text
//! time ──────────────────────────────────────────▶
//! layer 1   [ 0 ][ 1 ][  2  ][ 3 ][ 4 ][  5  ][ 6 ]      The first span reads 0, 1, 2, 3, 7, 8 and 9.
//! layer 2   [  7  ][  8  ][ 9 ][ 10 ][ 11 ][  12  ]      The second reads 3 again, for its other rows.
//!           └────first span───┘└───second span────┘
//! ```

use std::ops::RangeInclusive;

/// A span ends where it has this many times the rows of the segments that reach past its end. That bounds
/// what is read twice.
const SPAN_OVER_SHARED: u64 = 4;

/// Closing costs time for each key, so it is done at most about this often within a pile.
const MOST_SPANS: u64 = 256;

/// How many rows a segment has, and where they lie in time.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub rows: u64,
    /// The edge at or before its least instant.
    pub start: i64,
    pub greatest: i64,
}

impl Extent {
    /// For a row that must be taken in before all others. Whatever its time, it counts as the earliest.
    pub const FIRST_ROW: Self = Self { rows: 1, start: i64::MIN, greatest: i64::MIN };
}

/// Rows that are taken in with no window closing among them.
pub(super) struct Span {
    /// No row of this span or of a later one is before their start.
    pub times: RangeInclusive<i64>,
    /// The indices of the segments that have its rows, in the order in which they were written.
    pub segments: Vec<usize>,
}

fn fewest_rows(extents: &[Extent]) -> u64 {
    // A first row makes no span by itself, or a pane that is written again and again would only lose one each time.
    (extents.iter().map(|extent| extent.rows).sum::<u64>() / MOST_SPANS).max(Extent::FIRST_ROW.rows + 1)
}

/// Spans that follow one another in time, and end at edges.
pub(super) fn by_time(extents: &[Extent]) -> Vec<Span> {
    let sorted = |key: fn(&Extent) -> i64| {
        let mut indices: Vec<_> = (0..extents.len()).collect();
        indices.sort_by_key(|&index| key(&extents[index]));
        indices.into_iter()
    };
    let mut ending = sorted(|extent| extent.greatest).map(|index| extents[index]).peekable();
    let fewest = fewest_rows(extents);
    let mut spans: Vec<Span> = vec![];
    // Of the segments of the last span: the rows of those that have ended, and of those that go on.
    let mut ended = 0;
    let mut shared = 0;
    let mut previous = None;
    for index in sorted(|extent| extent.start) {
        let Extent { rows, start, .. } = extents[index];
        while let Some(done) = ending.next_if(|other| other.greatest < start) {
            ended += done.rows;
            shared -= done.rows;
        }
        let is_first_at_edge = previous.replace(start) != Some(start);
        match spans.last_mut() {
            None => spans.push(Span { times: start..=i64::MAX, segments: vec![index] }),
            Some(last) if is_first_at_edge && ended >= fewest.max(SPAN_OVER_SHARED * shared) => {
                last.times = *last.times.start()..=start - 1;
                let going_on = last.segments.iter().copied().filter(|&other| extents[other].greatest >= start);
                let segments = going_on.chain([index]).collect();
                spans.push(Span { times: start..=i64::MAX, segments });
                ended = 0;
            }
            Some(last) => last.segments.push(index),
        }
        shared += rows;
    }
    for span in &mut spans {
        span.segments.sort();
    }
    spans
}

/// Spans that keep all rows in their order. Windows can close between them if that is nearly the order of time.
pub(super) fn by_arrival(extents: &[Extent]) -> Vec<Span> {
    let fewest = fewest_rows(extents);
    let mut spans = vec![];
    let mut floor = i64::MAX;
    let mut end = extents.len();
    let mut rows = 0;
    for (index, extent) in extents.iter().enumerate().rev() {
        floor = floor.min(extent.start);
        rows += extent.rows;
        if rows >= fewest || index == 0 {
            spans.push(Span { times: floor..=i64::MAX, segments: (index..end).collect() });
            end = index;
            rows = 0;
        }
    }
    spans.reverse();
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_by_time_find_every_row_once_and_read_few_twice() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut most_spans = 0;
        for _ in 0..200 {
            let longest = rng.i64(1..400);
            let count = rng.usize(1..300);
            let mut extent = || {
                let start = rng.i64(-1000..1000);
                Extent { rows: rng.u64(1..50), start, greatest: start + rng.i64(0..longest) }
            };
            let extents: Vec<_> = (0..count).map(|_| extent()).collect();
            let spans = by_time(&extents);
            let mut from = extents.iter().map(|extent| extent.start).min();
            for Span { times, segments } in &spans {
                assert_eq!(Some(*times.start()), from);
                from = times.end().checked_add(1);
                let meets =
                    |&index: &usize| extents[index].start <= *times.end() && extents[index].greatest >= *times.start();
                assert_eq!(*segments, (0..count).filter(meets).collect::<Vec<_>>());
            }
            assert_eq!(from, None);
            let written: u64 = extents.iter().map(|extent| extent.rows).sum();
            let read: u64 = spans.iter().flat_map(|span| &span.segments).map(|&index| extents[index].rows).sum();
            assert!(read <= written + written / SPAN_OVER_SHARED);
            most_spans = most_spans.max(spans.len());
        }
        assert!(most_spans > 50, "{most_spans}");
    }
}
