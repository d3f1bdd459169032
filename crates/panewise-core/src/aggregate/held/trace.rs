//! A run of one key's values, reduced to its two ends and what lies between them.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray};

use crate::Result;
use crate::aggregate::columns::{integers, integers_of};
use crate::aggregate::fold::Fold;
use crate::aggregate::function::Stat;
use crate::aggregate::moves::Frame;
use crate::aggregate::records::States;
use crate::aggregate::state::{Rows, Saved};
use crate::watermark::NEVER;

/// A value and its time. The default stands for none.
#[derive(Clone)]
pub(super) struct Point<V> {
    pub time: i64,
    pub value: V,
}

impl<V: Default> Default for Point<V> {
    fn default() -> Self {
        Self { time: NEVER, value: V::default() }
    }
}

impl<V> Point<V> {
    pub fn exists(&self) -> bool {
        self.time != NEVER
    }

    pub fn value(&self) -> Option<&V> {
        self.exists().then_some(&self.value)
    }
}

/// What has added up along a run of values.
#[derive(Clone, Default)]
pub(super) struct Total<V> {
    pub amount: V,
    /// The time over which it did.
    pub ticks: i64,
    pub has_overflowed: bool,
}

#[derive(Clone, Default)]
pub(super) struct Trace<V> {
    /// The key's last value before the run. It is filled in once all earlier values are known.
    pub prior: Point<V>,
    pub first: Point<V>,
    pub last: Point<V>,
    /// From `first` to `last`; in a complete window, from edge to edge.
    pub total: Total<V>,
}

impl<V> Trace<V> {
    pub fn is_empty(&self) -> bool {
        !self.last.exists()
    }

    /// Is told of a value before the run, which counts unless it knows a later one.
    pub fn follow(&mut self, earlier: Option<Point<V>>) {
        if let Some(earlier) = earlier.filter(|earlier| earlier.time > self.prior.time) {
            self.prior = earlier;
        }
    }
}

/// What one family makes of held values.
pub(super) trait Measure: Clone + Send + 'static {
    type Value: Clone + Default + Send;
    /// If not, a run's ends are all that it needs, and they can be found among values in any order.
    const HAS_TOTAL: bool;

    /// The values of an argument, with any value for a null.
    fn read(column: &ArrayRef) -> impl Iterator<Item = Self::Value>;
    fn encode<'a>(&self, values: impl Iterator<Item = Option<&'a Self::Value>>) -> Result<ArrayRef>;
    /// The inverse of `encode`, with the default for a null.
    fn decode(&self, column: &ArrayRef) -> Result<Vec<Self::Value>>;

    /// What adds up between two neighbouring values.
    fn between(&self, _from: &Point<Self::Value>, _to: &Point<Self::Value>) -> Total<Self::Value> {
        Total::default()
    }

    fn plus(&self, _earlier: &Total<Self::Value>, _later: &Total<Self::Value>) -> Total<Self::Value> {
        Total::default()
    }

    /// The total of a whole window, given that of its own values.
    fn with_edges(&self, _window: &Trace<Self::Value>, _start: i64, _end: i64) -> Total<Self::Value> {
        Total::default()
    }

    fn finish(&self, stat: Stat, windows: &[Trace<Self::Value>]) -> Result<ArrayRef>;

    fn heap_bytes(_value: &Self::Value) -> usize {
        0
    }
}

/// Merges the traces of a measure, as any other state is merged.
#[derive(Clone)]
pub(super) struct Tracing<M> {
    measure: M,
    /// For how many ticks a value is held at most.
    limit: i64,
}

impl<M: Measure> Tracing<M> {
    pub fn new(measure: M, limit: i64) -> Self {
        Self { measure, limit }
    }

    /// Adds a value that comes after all those of `trace`.
    #[inline(always)]
    pub fn append(&self, trace: &mut Trace<M::Value>, point: &Point<M::Value>) {
        match trace.is_empty() {
            true => trace.first = point.clone(),
            false => trace.total = self.measure.plus(&trace.total, &self.measure.between(&trace.last, point)),
        }
        trace.last = point.clone();
    }

    /// Takes a window's trace out to the edges of `frame`. `latest` is a value of the key that may be the
    /// last before the window. It counts only if the trace does not know a later one.
    pub fn complete(&self, window: &mut Trace<M::Value>, latest: &Point<M::Value>, frame: Frame) {
        if latest.time > window.prior.time && (window.is_empty() || latest.time < window.first.time) {
            window.prior = latest.clone();
        }
        let start = frame.start.unwrap_or(if window.is_empty() { frame.end } else { window.first.time });
        if start.saturating_sub(window.prior.time) > self.limit {
            window.prior = Point::default();
        }
        window.total = self.measure.with_edges(window, start, frame.end);
    }

    /// Their times, and their values.
    pub fn save_points(&self, points: Vec<&Point<M::Value>>) -> Result<[ArrayRef; 2]> {
        Ok([
            integers(points.iter().map(|point| point.time)),
            self.measure.encode(points.into_iter().map(Point::value))?,
        ])
    }

    pub fn load_points(&self, times: &ArrayRef, values: &ArrayRef) -> Result<Vec<Point<M::Value>>> {
        let points = integers_of(times).iter().zip(self.measure.decode(values)?);
        Ok(points.map(|(&time, value)| Point { time, value }).collect())
    }
}

impl<M: Measure> Fold for Tracing<M> {
    type State = Trace<M::Value>;

    /// It finds only the ends. That is all there is to a single event, or to a measure without a total.
    fn add(&self, mut states: States<'_, Self::State>, rows: &Rows<'_>) {
        states.update(
            rows.slots,
            rows.times.iter().zip(M::read(&rows.args[0])),
            #[inline(always)]
            |trace, (&time, value)| {
                if trace.is_empty() || time < trace.first.time {
                    trace.first = Point { time, value: value.clone() };
                }
                if time >= trace.last.time {
                    trace.last = Point { time, value };
                }
            },
        );
    }

    #[inline]
    fn merge(&self, earlier: &Self::State, later: &Self::State) -> Self::State {
        if earlier.is_empty() || later.is_empty() {
            return if earlier.is_empty() { later.clone() } else { earlier.clone() };
        }
        let to_later = self.measure.plus(&earlier.total, &self.measure.between(&earlier.last, &later.first));
        Trace {
            prior: earlier.prior.clone(),
            first: earlier.first.clone(),
            last: later.last.clone(),
            total: self.measure.plus(&to_later, &later.total),
        }
    }

    fn finish(&self, stat: Stat, windows: &[Self::State]) -> Result<ArrayRef> {
        self.measure.finish(stat, windows)
    }

    fn save(&self, states: &[Self::State]) -> Result<Saved> {
        let [prior_times, priors] = self.save_points(states.iter().map(|trace| &trace.prior).collect())?;
        let [first_times, firsts] = self.save_points(states.iter().map(|trace| &trace.first).collect())?;
        let [last_times, lasts] = self.save_points(states.iter().map(|trace| &trace.last).collect())?;
        let totals = || states.iter().map(|trace| &trace.total);
        let overflows: Vec<_> = totals().map(|total| total.has_overflowed).collect();
        Ok(vec![
            ("prior_time", prior_times),
            ("prior", priors),
            ("first_time", first_times),
            ("first", firsts),
            ("last_time", last_times),
            ("last", lasts),
            ("amount", self.measure.encode(totals().map(|total| M::HAS_TOTAL.then_some(&total.amount)))?),
            ("ticks", integers(totals().map(|total| total.ticks))),
            ("overflowed", std::sync::Arc::new(BooleanArray::from(overflows))),
        ])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Self::State>> {
        let points = |first: usize| self.load_points(&columns[first], &columns[first + 1]);
        let amounts = self.measure.decode(&columns[6])?.into_iter();
        let totals = amounts.zip(integers_of(&columns[7])).zip(columns[8].as_boolean().values());
        let totals = totals.map(|((amount, &ticks), has_overflowed)| Total { amount, ticks, has_overflowed });
        let traces = points(0)?.into_iter().zip(points(2)?).zip(points(4)?).zip(totals);
        Ok(traces.map(|(((prior, first), last), total)| Trace { prior, first, last, total }).collect())
    }

    fn heap_bytes(trace: &Self::State) -> usize {
        [&trace.prior, &trace.first, &trace.last].iter().map(|point| M::heap_bytes(&point.value)).sum()
    }
}
