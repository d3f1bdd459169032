//! Between the times of input rows and the spans of output, both ways. All times here are seconds.

use std::ops::RangeInclusive;

use panewise_core::internal::Horizon;

use crate::run::checkpoint::Times;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const SPAN_LENGTHS: [i64; 6] = [HOUR, DAY, 7 * DAY, 28 * DAY, 364 * DAY, 3640 * DAY];
/// An input whose files differ much in length gets no more spans than about this many for each.
const SPANS_FOR_A_FILE: i128 = 100;

#[derive(Clone, Copy)]
pub(super) struct Timeline {
    pub horizon: Horizon,
    /// `None` if the output is one span.
    pub span_seconds: Option<i64>,
}

impl Timeline {
    /// With spans about as long as a file or a window, since shorter ones would only be replaced together.
    pub fn fitting(horizon: Horizon, files: impl Iterator<Item = Times>) -> Self {
        let mut lengths: Vec<_> = files.map(|times| i128::from(times.greatest) - i128::from(times.least)).collect();
        lengths.sort_unstable();
        let usual = lengths.get(lengths.len() / 2).copied().unwrap_or(DAY.into());
        let mean = lengths.iter().sum::<i128>() / lengths.len().max(1) as i128;
        let window = [horizon.back, horizon.ahead].into_iter().flatten().map(i128::from).sum::<i128>();
        let least = (usual / 2).max(window / 3).max(mean / SPANS_FOR_A_FILE);
        let span_seconds = SPAN_LENGTHS.into_iter().find(|length| i128::from(*length) >= least);
        Self { horizon, span_seconds: span_seconds.filter(|_| horizon != Horizon::ENDLESS) }
    }

    /// The spans in which input rows of these `times` can change a row.
    pub fn reached_by(self, times: Times) -> RangeInclusive<i64> {
        let Some(length) = self.span_seconds else { return i64::MIN..=i64::MAX };
        let first = self.horizon.ahead.and_then(|ahead| times.least.checked_sub(ahead));
        let last = self.horizon.back.and_then(|back| times.greatest.checked_add(back));
        let span = |time: i64| time.div_euclid(length);
        first.map_or(i64::MIN, span)..=last.map_or(i64::MAX, span)
    }

    /// The times from which, and until which, the rows of these `spans` lie. `None` is no limit.
    pub fn bounds(self, spans: &RangeInclusive<i64>) -> [Option<i64>; 2] {
        let start = |span: i64| span.checked_mul(self.span_seconds?);
        [start(*spans.start()), spans.end().checked_add(1).and_then(start)]
    }
}
