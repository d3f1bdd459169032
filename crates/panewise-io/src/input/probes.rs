//! `--probes`: two sequences of rows, events and probes, merged by event time.
//!
//! The merge always takes the least next row, and the event on a tie. That is the order of each row's
//! *clock*, the greatest time so far on its side. Clocks are sorted even where times are not, so where to cut
//! two batches takes only a search. Both sides are decoded on the pool, and so are the cuts woven together.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, RecordBatch, UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::Int32Type;
use panewise::Preparer;
use rayon::ThreadPool;

use super::bad::without_marks;
use super::columns::IS_PROBE;
use super::scan::{Polled, Scan, Scanned};
use super::stretch::{Stretch, Stretches};
use super::{Dataset, Origin, Selection, plain};
use crate::Result;

/// Some rows of one side.
struct Clocked {
    batch: RecordBatch,
    clocks: ScalarBuffer<i64>,
    origin: Origin,
}

impl Clocked {
    fn slice(&self, start: usize, count: usize) -> Self {
        let batch = self.batch.slice(start, count);
        let clocks = self.clocks.slice(start, count);
        Self { batch, clocks, origin: self.origin.slice(start, count) }
    }
}

/// A row that has no time, or is skipped, holds nothing back. Nor do rows whose times cannot be
/// computed: the engine says why when it gets them.
fn clocks(batch: &RecordBatch, preparer: &Preparer) -> ScalarBuffer<i64> {
    let Ok(times) = preparer.event_times(&without_marks(batch)) else { return vec![i64::MIN; batch.num_rows()].into() };
    if times.null_count() == 0 && times.values().is_sorted() {
        return times.values().clone();
    }
    let mut clock = i64::MIN;
    let pass = |time: Option<i64>| {
        clock = clock.max(time.unwrap_or(clock));
        clock
    };
    times.iter().map(pass).collect()
}

struct Side {
    /// `None` once it has ended.
    scan: Option<Scan<(RecordBatch, ScalarBuffer<i64>)>>,
    /// Never empty.
    rows: Option<Clocked>,
}

impl Side {
    /// Waits until it has rows or has ended, unless it first comes to rows that were pruned.
    fn fill(&mut self) -> Result<Option<Stretch>> {
        while let (None, Some(scan)) = (&self.rows, &mut self.scan) {
            match scan.poll(Duration::MAX)? {
                Polled::Drained | Polled::Waiting => {}
                Polled::Done => self.scan = None,
                Polled::Ready(Scanned::Pruned(input, rows)) => return Ok(Some(Stretch::Pruned(input, rows))),
                Polled::Ready(Scanned::Rows(rows, origin)) => {
                    let (batch, clocks) = rows.value;
                    self.rows = (!clocks.is_empty()).then_some(Clocked { batch, clocks, origin });
                }
            }
        }
        Ok(None)
    }

    fn last_clock(&self) -> Option<i64> {
        self.rows.as_ref()?.clocks.last().copied()
    }

    /// Takes the leading rows whose clocks pass `test`.
    fn take_while(&mut self, test: impl Fn(i64) -> bool) -> Option<Clocked> {
        let rows = self.rows.take()?;
        let count = rows.clocks.partition_point(|clock| test(*clock));
        let all = rows.clocks.len();
        self.rows = (count < all).then(|| rows.slice(count, all - count));
        (count > 0).then(|| rows.slice(0, count))
    }
}

/// The rows of a dataset that has probes. `preparer` is that of the job, whose rows have the selection's schema.
pub(crate) fn merged_with_probes(
    dataset: &Arc<Dataset>,
    selection: &Selection,
    preparer: &Preparer,
    pool: &Arc<ThreadPool>,
) -> Result<Stretches> {
    let side = |wants_probes: bool| -> Result<Side> {
        let own = |(input, skip): (usize, &Option<u64>)| skip.filter(|_| dataset.is_probe(input) == wants_probes);
        let own = Selection { skip: selection.skip.iter().enumerate().map(own).collect(), ..selection.clone() };
        let preparer = preparer.clone();
        let with_clocks = move |batch| {
            let clocks = clocks(&batch, &preparer);
            (batch, clocks)
        };
        Ok(Side { scan: Some(Scan::start(dataset, &own, pool, with_clocks)?), rows: None })
    };
    let mut events = side(false)?;
    let mut probes = side(true)?;
    let most_rows = selection.batch_size.rows;
    let mut next = move || -> Result<Option<Stretch>> {
        if let Some(pruned) = events.fill()?.map_or_else(|| probes.fill(), |pruned| Ok(Some(pruned)))? {
            return Ok(Some(pruned));
        }
        let last_event = events.last_clock();
        let last_probe = probes.last_clock();
        let cut = [
            events.take_while(|clock| last_probe.is_none_or(|last| clock <= last)),
            probes.take_while(|clock| last_event.is_none_or(|last| clock < last)),
        ];
        Ok(last_event.or(last_probe).map(|_| Stretch::Rows(woven(cut, most_rows))))
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

type Batches = Box<dyn Iterator<Item = Result<(RecordBatch, Origin)>> + Send>;

/// The events and the probes of a cut as batches, which are made only once a thread takes them up.
fn woven([events, probes]: [Option<Clocked>; 2], most_rows: usize) -> Batches {
    let none_like = |other: &Option<Clocked>| other.as_ref().map(|rows| rows.slice(0, 0));
    let no_events = none_like(&probes);
    let no_probes = none_like(&events);
    let mut sides = events.or(no_events).zip(probes.or(no_probes));
    Box::new(std::iter::from_fn(move || {
        let (events, probes) = sides.take()?;
        let order = Weave::of(&events.clocks, &probes.clocks, most_rows);
        let batch = order.weave(&events.batch, &probes.batch);
        let origins = [events.origin.slice(0, order.events), probes.origin.slice(0, order.probes)];
        let rest = |rows: &Clocked, taken: usize| rows.slice(taken, rows.clocks.len() - taken);
        let rest = (rest(&events, order.events), rest(&probes, order.probes));
        sides = Some(rest).filter(|(events, probes)| events.clocks.len() + probes.clocks.len() > 0);
        Some(batch.map(|batch| (batch, Origin::Woven(Box::new(origins), order.are_probes))))
    }))
}

/// How the leading rows of two sides make one batch.
struct Weave {
    /// How many rows of each side it has.
    events: usize,
    probes: usize,
    /// For each row, its index among those events and then those probes.
    sources: UInt32Array,
    are_probes: BooleanBuffer,
}

impl Weave {
    fn of(event_clocks: &[i64], probe_clocks: &[i64], most_rows: usize) -> Self {
        let rows = (event_clocks.len() + probe_clocks.len()).min(most_rows);
        // The first `rows` have as many events as come before the probe that would have to make way for them.
        let is_taken =
            |event: usize| probe_clocks.get(rows - event - 1).is_none_or(|probe| event_clocks[event] <= *probe);
        let mut events = rows.saturating_sub(probe_clocks.len());
        let mut most = rows.min(event_clocks.len());
        while events < most {
            let middle = events.midpoint(most);
            if is_taken(middle) { events = middle + 1 } else { most = middle }
        }
        let probes = rows - events;
        let mut sources = Vec::with_capacity(rows);
        let mut event = 0;
        let mut probe = 0;
        while event < events && probe < probes {
            // Which side is next cannot be predicted, so nothing here branches on it.
            let is_probe = probe_clocks[probe] < event_clocks[event];
            sources.push(std::hint::select_unpredictable(is_probe, events + probe, event) as u32);
            probe += usize::from(is_probe);
            event += usize::from(!is_probe);
        }
        sources.extend((event..events).chain(events + probe..rows).map(|source| source as u32));
        let are_probes = BooleanBuffer::collect_bool(rows, |row| sources[row] >= events as u32);
        Self { events, probes, sources: sources.into(), are_probes }
    }

    fn weave(&self, events: &RecordBatch, probes: &RecordBatch) -> Result<RecordBatch> {
        let column = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            let column = match field.name() == IS_PROBE {
                true => Arc::new(BooleanArray::new(self.are_probes.clone(), None)),
                false => {
                    self.column(events.column(index).slice(0, self.events), probes.column(index).slice(0, self.probes))?
                }
            };
            Ok((field.name().clone(), column, true))
        };
        let columns = events.schema_ref().fields().iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    fn column(&self, events: ArrayRef, probes: ArrayRef) -> Result<ArrayRef> {
        if events.is_empty() || probes.is_empty() {
            return Ok(if events.is_empty() { probes } else { events });
        }
        if let Some((events, probes)) = events.as_dictionary_opt::<Int32Type>().zip(probes.as_dictionary_opt()) {
            return self.dictionary(events, probes);
        }
        let kind = plain(events.data_type());
        let sides = [cast(&events, kind)?, cast(&probes, kind)?];
        // A column that only one side has is null just where the rows are the other's.
        let valid = match sides.each_ref().map(|side| (side.null_count() == 0, side.null_count() == side.len())) {
            [(true, _), (_, true)] if kind.is_primitive() => !&self.are_probes,
            [(_, true), (true, _)] if kind.is_primitive() => self.are_probes.clone(),
            _ => return Ok(take(&concat(&[&sides[0], &sides[1]])?, &self.sources, None)?),
        };
        let with_nulls =
            |column: &ArrayRef, nulls| column.to_data().into_builder().nulls(nulls).build().map(make_array);
        let values = self.column(with_nulls(&sides[0], None)?, with_nulls(&sides[1], None)?)?;
        Ok(with_nulls(&values, Some(NullBuffer::new(valid)))?)
    }

    /// Keys stay a dictionary, so that the engine looks each value up once.
    fn dictionary(&self, events: &DictionaryArray<Int32Type>, probes: &DictionaryArray<Int32Type>) -> Result<ArrayRef> {
        if events.values().len() + probes.values().len() > self.sources.len() {
            let kind = events.values().data_type();
            return self.column(cast(events, kind)?, cast(probes, kind)?);
        }
        let shift = events.values().len() as i32;
        let shifted: Int32Array = probes.keys().unary(|key| key.wrapping_add(shift));
        let keys = self.column(Arc::new(events.keys().clone()), Arc::new(shifted))?;
        let values = concat(&[events.values(), probes.values()])?;
        Ok(Arc::new(DictionaryArray::<Int32Type>::try_new(keys.as_primitive().clone(), values)?))
    }
}
