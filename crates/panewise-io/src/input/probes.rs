//! `--probes`: two sequences of rows, events and probes, merged by event time.
//!
//! The merge always takes the least next row, and the event on a tie. That is the order of each row's
//! *clock*, the greatest time so far on its side. Clocks are sorted even where times are not, so where to cut
//! two batches takes only a search. Both sides are decoded on the pool, and so is the order within a cut worked out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::interleave;
use panewise::Preparer;
use panewise_core::internal::{Sides, message};
use rayon::ThreadPool;

use super::bad::{marks_of, with_marks, without_marks};
use super::scan::{Polled, Scan, Scanned};
use super::streaming::Wait;
use super::stretch::{LULL, Stretch, Stretches};
use super::{Dataset, Origin, Selection};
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
    no_rows: Clocked,
    /// For how long it has had no row, while that makes it idle.
    silence: Option<Duration>,
}

impl Side {
    /// Takes what has come, and waits a little for more if it is starved. It gives any rows that were pruned.
    fn fill(&mut self) -> Result<Option<Stretch>> {
        let began = Instant::now();
        while let (None, Some(scan)) = (&self.rows, &mut self.scan) {
            let wait = if self.silence.is_some() { Duration::ZERO } else { LULL.saturating_sub(began.elapsed()) };
            match scan.poll(wait)? {
                Polled::Waiting => break,
                Polled::Drained => {}
                Polled::Done => self.scan = None,
                Polled::Ready(Scanned::Lull(silence)) => self.silence = silence,
                Polled::Ready(Scanned::Pruned(input, rows)) => return Ok(Some(Stretch::Pruned(input, rows))),
                Polled::Ready(Scanned::Rows(rows, origin)) => {
                    let (batch, clocks) = rows.value;
                    self.rows = (!clocks.is_empty()).then_some(Clocked { batch, clocks, origin });
                    self.silence = None;
                }
            }
        }
        Ok(None)
    }

    /// Whether the other side must wait for its next row.
    fn is_starved(&self) -> bool {
        self.rows.is_none() && self.scan.is_some() && self.silence.is_none()
    }

    fn last_clock(&self) -> Option<i64> {
        self.rows.as_ref()?.clocks.last().copied()
    }

    /// Takes the leading rows whose clocks pass `test`.
    fn take_while(&mut self, test: impl Fn(i64) -> bool) -> Clocked {
        let Some(rows) = self.rows.take() else { return self.no_rows.slice(0, 0) };
        let count = rows.clocks.partition_point(|clock| test(*clock));
        let all = rows.clocks.len();
        self.rows = (count < all).then(|| rows.slice(count, all - count));
        rows.slice(0, count)
    }

    fn start(
        dataset: &Arc<Dataset>,
        selection: &Selection,
        preparer: Preparer,
        pool: &Arc<ThreadPool>,
    ) -> Result<Self> {
        let with_clocks = move |batch| {
            let clocks = clocks(&batch, &preparer);
            (batch, clocks)
        };
        let batch = RecordBatch::new_empty(selection.schema.clone());
        let no_rows = Clocked { batch, clocks: ScalarBuffer::default(), origin: Origin::Input(0) };
        Ok(Self { scan: Some(Scan::start(dataset, selection, pool, with_clocks)?), rows: None, no_rows, silence: None })
    }
}

/// The rows of a dataset that has probes, as [`Sides`] that are packed. `preparer` is that of the job.
pub(crate) fn merged_with_probes(
    dataset: &Arc<Dataset>,
    [of_events, of_probes]: [&Selection; 2],
    preparer: &Preparer,
    pool: &Arc<ThreadPool>,
) -> Result<Stretches> {
    let mut join = Join {
        events: Side::start(dataset, of_events, preparer.clone(), pool)?,
        probes: Side::start(dataset, of_probes, preparer.for_probes(), pool)?,
        most_rows: of_events.batch_size.rows,
        dataset: dataset.clone(),
        wait: Wait::default(),
    };
    Ok(Box::new(std::iter::from_fn(move || join.next_stretch().transpose())))
}

struct Join {
    events: Side,
    probes: Side,
    most_rows: usize,
    dataset: Arc<Dataset>,
    wait: Wait,
}

impl Join {
    fn next_stretch(&mut self) -> Result<Option<Stretch>> {
        let Self { events, probes, .. } = self;
        if let Some(pruned) = events.fill()?.map_or_else(|| probes.fill(), |pruned| Ok(Some(pruned)))? {
            return Ok(Some(pruned));
        }
        if events.is_starved() || probes.is_starved() {
            self.name_laggard();
            return Ok(Some(Stretch::Lull(None)));
        }
        self.wait = Wait::default();
        let last_event = events.last_clock();
        let last_probe = probes.last_clock();
        if last_event.or(last_probe).is_none() {
            let idle = [events, probes].into_iter().filter(|side| side.scan.is_some());
            let Some(silence) = idle.filter_map(|side| side.silence).min() else { return Ok(None) };
            std::thread::sleep(LULL);
            return Ok(Some(Stretch::Lull(Some(silence))));
        }
        Ok(Some(Stretch::Rows(Box::new(Cut {
            events: events.take_while(|clock| last_probe.is_none_or(|last| clock <= last)),
            probes: probes.take_while(|clock| last_event.is_none_or(|last| clock < last)),
            most_rows: self.most_rows,
        }))))
    }

    fn name_laggard(&mut self) {
        let laggard = match (&self.events.rows, &self.probes.rows) {
            (None, Some(_)) if self.dataset.is_live => "events",
            (Some(_), None) if self.dataset.is_live => "probes",
            _ => return,
        };
        if self.wait.has_become_long() {
            self.dataset.warn(message!(
                "the run has waited a minute for the {laggard}, whose next row may be the earliest; --idle lets it go on \
                 without a silent input"
            ));
        }
    }
}

/// Events and probes that come before all later ones. Their batches are made only once a thread takes them up.
struct Cut {
    events: Clocked,
    probes: Clocked,
    most_rows: usize,
}

impl Iterator for Cut {
    type Item = Result<(RecordBatch, Origin)>;

    fn next(&mut self) -> Option<Self::Item> {
        let are_probes = order_of(&self.events.clocks, &self.probes.clocks, self.most_rows);
        if are_probes.is_empty() {
            return None;
        }
        let split = |rows: &mut Clocked, count: usize| {
            let first = rows.slice(0, count);
            *rows = rows.slice(count, rows.clocks.len() - count);
            first
        };
        let probes = split(&mut self.probes, are_probes.count_set_bits());
        let events = split(&mut self.events, are_probes.len() - probes.clocks.len());
        let batch = packed(&events.batch, &probes.batch, &are_probes);
        Some(batch.map(|batch| (batch, Origin::Woven(Box::new([events.origin, probes.origin]), are_probes))))
    }
}

/// For each of the first `most_rows` rows of two sides, whether it is a probe.
fn order_of(event_clocks: &[i64], probe_clocks: &[i64], most_rows: usize) -> BooleanBuffer {
    // Each comparison waits for the one before it, so several parts of the order are worked out side by side.
    const PARTS: usize = 4;
    let is_probe_next = |event: usize, probe: usize| match (event_clocks.get(event), probe_clocks.get(probe)) {
        (Some(event), Some(probe)) => probe < event,
        (event, _) => event.is_none(),
    };
    // How many of the first `rows` rows are probes. Beyond the end of both sides, all are.
    let probes_among = |rows: usize| {
        let mut possible = rows.saturating_sub(event_clocks.len())..rows;
        while !possible.is_empty() {
            let middle = possible.start.midpoint(possible.end);
            match is_probe_next(rows - middle - 1, middle) {
                true => possible.start = middle + 1,
                false => possible.end = middle,
            }
        }
        possible.start
    };
    let rows = (event_clocks.len() + probe_clocks.len()).min(most_rows);
    let part_words = rows.div_ceil(64 * PARTS);
    let first_rows: [usize; PARTS] = std::array::from_fn(|part| part * part_words * 64);
    let mut probes = first_rows.map(probes_among);
    let mut words = vec![0_u64; PARTS * part_words];
    for word in 0..part_words {
        let mut bits = [0; PARTS];
        for bit in 0..64 {
            for part in 0..PARTS {
                let row = first_rows[part] + word * 64 + bit;
                let is_probe = is_probe_next(row - probes[part], probes[part]);
                // Which side is next cannot be predicted, so nothing here branches on it.
                probes[part] += usize::from(is_probe);
                bits[part] = bits[part] >> 1 | u64::from(is_probe) << 63;
            }
        }
        for part in 0..PARTS {
            words[part * part_words + word] = bits[part].to_le();
        }
    }
    BooleanBuffer::new(words.into(), 0, rows)
}

/// Both sides as one batch, with the marks of their bad rows if they have any.
fn packed(events: &RecordBatch, probes: &RecordBatch, are_probes: &BooleanBuffer) -> Result<RecordBatch> {
    let sides = Sides { events: without_marks(events), probes: without_marks(probes), are_probes: are_probes.clone() };
    let Some((of_events, of_probes)) = marks_of(events).zip(marks_of(probes)) else { return Ok(sides.packed()?) };
    let marks = interleave(&[of_events, of_probes], &sides.sources())?;
    let both = sides.packed()?;
    Ok(RecordBatch::try_new(with_marks(both.schema_ref()), vec![both.column(0).clone(), marks])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_sides_are_ordered_by_clock_with_events_first() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [events, probes] = [(); 2].map(|()| {
                let times = [i64::MIN, 0, 1, 2, rng.i64(0..99), i64::MAX];
                let most = rng.choice([1, 5, 700]).unwrap();
                let mut clocks: Vec<_> = (0..rng.usize(..most)).map(|_| rng.choice(times).unwrap()).collect();
                clocks.sort_unstable();
                clocks
            });
            let most_rows = rng.usize(1..1500);
            let mut rows: Vec<_> = events.iter().map(|&clock| (clock, false)).collect();
            rows.extend(probes.iter().map(|&clock| (clock, true)));
            rows.sort_unstable();
            let expected: BooleanBuffer = rows.iter().take(most_rows).map(|&(_, is_probe)| is_probe).collect();
            assert_eq!(order_of(&events, &probes, most_rows), expected);
        }
    }
}
