//! From a batch to a slice: filter, read the times, evaluate arguments, partition by key.

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{filter, filter_record_batch, take};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};

use super::slice::{Part, Slice, Spread, Timeline};
use crate::key::{KeyCodec, Keys};
use crate::plan::{InputPlan, KeyPlan, Plan, Widened};
use crate::sides::{Places, Sides, ranks, set_rows};
use crate::time::stored_integers;
use crate::watermark::NEVER;
use crate::{Result, message};

/// The rows of one input's batch that move a clock.
pub(super) struct Selected {
    /// The index of each in the batch; `None` when they are all of its rows.
    pub kept: Option<Vec<u32>>,
    pub instants: ScalarBuffer<i64>,
    /// All rows, with what was looked up for them.
    batch: RecordBatch,
    /// How many of those have no match.
    unmatched: usize,
    /// As expressions see them.
    rows: RecordBatch,
    /// The rows that are late for want of a time.
    null_times: Vec<u32>,
    /// No filter applies to these.
    are_heartbeats: Option<BooleanBuffer>,
}

/// What is known of a batch besides its columns.
#[derive(Clone, Default)]
pub(super) struct Arrival {
    /// The time of all rows, under system time.
    pub stamp: Option<i64>,
    pub are_heartbeats: Option<BooleanBuffer>,
}

impl Arrival {
    pub fn slice(&self, first: usize, rows: usize) -> Self {
        Self { stamp: self.stamp, are_heartbeats: self.are_heartbeats.as_ref().map(|all| all.slice(first, rows)) }
    }
}

fn picked(all: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(rows.len(), |at| all.value(rows[at] as usize))
}

impl Selected {
    pub fn of(batch: &RecordBatch, input: &InputPlan, plan: &Plan, arrival: Arrival) -> Result<Self> {
        let Arrival { stamp, are_heartbeats } = arrival;
        let Widened { batch, matched } = input.lookups.widen(batch)?;
        let unmatched = matched.map_or(0, |matched| match &are_heartbeats {
            Some(are_heartbeats) => (!&(matched.inner() | are_heartbeats)).count_set_bits(),
            None => matched.null_count(),
        });
        let mut selected = Self {
            kept: None,
            instants: ScalarBuffer::default(),
            rows: input.rows_of(&batch)?,
            batch,
            unmatched,
            null_times: vec![],
            are_heartbeats,
        };
        for (condition, flag) in &input.filters {
            let keep = condition.mask(&selected.rows).map_err(|error| error.within(flag))?;
            selected.narrow(keep)?;
        }
        let mut times = match stamp {
            Some(stamp) => Int64Array::from_value(stamp, selected.rows.num_rows()),
            None => input.times(&selected.rows).map_err(|error| error.within(message!("--time")))?,
        };
        let from = plan.earliest_needed();
        let until = plan.range.1;
        if times.null_count() > 0 || from.or(until).is_some() {
            let absent = times.nulls().map(|nulls| set_rows(&!nulls.inner())).unwrap_or_default();
            selected.null_times = absent.into_iter().map(|at| selected.row(at)).collect();
            let inside = |time: i64| from.is_none_or(|from| time >= from) && until.is_none_or(|until| time < until);
            let keep = BooleanBuffer::collect_bool(times.len(), |at| times.is_valid(at) && inside(times.value(at)));
            times = filter(&times, &selected.narrow(keep)?)?.as_primitive().clone();
        }
        if plan.shift() > 0 {
            times = times.unary(|time| time.saturating_sub(1));
        }
        selected.instants = times.values().clone();
        Ok(selected)
    }

    /// The index in the batch of the row that is at `at` among those kept.
    pub fn row(&self, at: u32) -> u32 {
        self.kept.as_ref().map_or(at, |kept| kept[at as usize])
    }

    /// Keeps these rows and the heartbeats, and says which that makes.
    fn narrow(&mut self, keep: BooleanBuffer) -> Result<BooleanArray> {
        let keep = BooleanArray::from(self.are_heartbeats.as_ref().map(|beats| beats | &keep).unwrap_or(keep));
        if keep.false_count() > 0 {
            let places = set_rows(keep.values());
            self.are_heartbeats = self.are_heartbeats.as_ref().map(|all| picked(all, &places));
            self.kept = Some(places.into_iter().map(|at| self.row(at)).collect());
            self.rows = filter_record_batch(&self.rows, &keep)?;
        }
        Ok(keep)
    }

    /// The kept rows of a column of the batch, as it came.
    fn column(&self, index: usize) -> Result<ArrayRef> {
        let column = self.batch.column(index);
        let Some(kept) = &self.kept else { return Ok(column.clone()) };
        Ok(take(column, &UInt32Array::from(kept.clone()), None)?)
    }

    fn encode(&self, keys: &[KeyPlan], codec: &KeyCodec) -> Result<Keys> {
        let values = |key: &KeyPlan| match key.column() {
            Some(index) => key.typed(self.column(index)?),
            None => key.values(&self.batch, &self.rows),
        };
        codec.encode(&keys.iter().map(values).collect::<Result<Vec<_>>>()?, self.rows.num_rows())
    }
}

/// Rows that move a clock, before they are divided among the shards.
pub(super) struct Undivided {
    /// How many rows they were chosen from.
    count: usize,
    unmatched: usize,
    timeline: Timeline,
    null_times: Vec<u32>,
    /// The stream's clock before each, if a host gives it.
    host_clocks: Option<Int64Array>,
    keys: Keys,
    /// As expressions see them. Without `are_probes`, both have all rows.
    events: RecordBatch,
    probes: RecordBatch,
    are_probes: Option<BooleanBuffer>,
    /// As in a [`Part`].
    event_instants: Option<ScalarBuffer<i64>>,
    compared: Option<ArrayRef>,
    are_heartbeats: Option<BooleanBuffer>,
}

impl Undivided {
    pub fn of_one(batch: &RecordBatch, plan: &Plan, arrival: Arrival) -> Result<Self> {
        let selected = Selected::of(batch, &plan.input, plan, arrival)?;
        let host_clocks = plan.input.clock_column.map(|index| stored_integers(&selected.column(index)?));
        let keys = selected.encode(&plan.input.keys, &plan.keys)?;
        let compared =
            plan.dedupe.as_ref().map(|dedupe| selected.encode(&plan.input.compared, &dedupe.codec)?.unpacked());
        let Selected { kept, instants, rows, null_times, unmatched, are_heartbeats, .. } = selected;
        let are_probes = plan.at.as_ref().map(|at| at.mask(&rows).map_err(|error| error.within(message!("--at"))));
        let are_probes = are_probes.transpose()?;
        let side =
            |own: Option<BooleanBuffer>| own.map_or(Ok(rows.clone()), |own| filter_record_batch(&rows, &own.into()));
        Ok(Self {
            count: batch.num_rows(),
            unmatched,
            timeline: Timeline { rows: kept.map(Into::into), instants, ..Timeline::default() },
            null_times,
            host_clocks: host_clocks.transpose()?,
            keys,
            events: side(are_probes.as_ref().map(|are_probes| !are_probes))?,
            probes: side(are_probes.clone())?,
            are_probes,
            event_instants: None,
            compared: compared.transpose()?,
            are_heartbeats,
        })
    }

    /// Only the times and the keys of the two sides are woven together.
    pub fn of_two(sides: &Sides, probe_input: &InputPlan, plan: &Plan, arrival: Arrival) -> Result<Self> {
        let events = Selected::of(&sides.events, &plan.input, plan, arrival.clone())?;
        let probes = Selected::of(&sides.probes, probe_input, plan, arrival)?;
        let mut are_probes = sides.are_probes.clone();
        let mut places = Places::of(&are_probes);
        let mut null_times: Vec<_> = events.null_times.iter().map(|&row| places.events[row as usize]).collect();
        null_times.extend(probes.null_times.iter().map(|&row| places.probes[row as usize]));
        let mut rows = None;
        if events.kept.is_some() || probes.kept.is_some() {
            let mut are_kept = vec![false; are_probes.len()];
            for (side, own) in [(&events, &places.events), (&probes, &places.probes)] {
                for at in 0..side.instants.len() as u32 {
                    are_kept[own[side.row(at) as usize] as usize] = true;
                }
            }
            let kept = set_rows(&are_kept.into());
            are_probes = picked(&are_probes, &kept);
            places = Places::of(&are_probes);
            rows = Some(kept.into());
        }
        let event_keys = events.encode(&plan.input.keys, &plan.keys)?;
        let probe_keys = probes.encode(&probe_input.keys, &plan.keys)?;
        Ok(Self {
            count: sides.are_probes.len(),
            unmatched: events.unmatched + probes.unmatched,
            timeline: Timeline {
                rows,
                instants: places.weave(&events.instants, &probes.instants).into(),
                ..Timeline::default()
            },
            null_times,
            host_clocks: None,
            keys: plan.keys.weave(&event_keys, &probe_keys, &places)?,
            events: events.rows,
            probes: probes.rows,
            are_probes: Some(are_probes),
            event_instants: Some(events.instants),
            compared: None,
            are_heartbeats: None,
        })
    }

    pub fn divide(mut self, plan: &Plan, shards: usize) -> Result<Slice> {
        let spread = Spread::of(&self.timeline.instants);
        let is_sorted = spread.is_none_or(|spread| spread.disorder == 0);
        let has_host_clock = self.host_clocks.is_some();
        // Rows in order cannot make one another late, so they need not know one another's times.
        let is_punctual = |lag| is_sorted && lag >= plan.rule.early && !has_host_clock;
        if plan.rule.stream_lag.is_some_and(|lag| plan.has_row_events() || !is_punctual(lag)) {
            self.timeline.clocks = clocks_before(&self.timeline.instants, self.host_clocks.as_ref(), plan.shift());
        }
        let parts = if shards == 1 { vec![self.whole(plan)?] } else { self.parts(plan, shards)? };
        Ok(Slice {
            rows: self.count,
            unmatched: self.unmatched,
            timeline: self.timeline,
            null_times: self.null_times,
            spread,
            has_host_clock,
            parts,
        })
    }

    fn whole(&self, plan: &Plan) -> Result<Part> {
        Ok(Part {
            timeline: self.timeline.clone(),
            keys: self.keys.clone(),
            columns: plan.metrics.states.inputs.start(&self.events)?,
            probe_columns: plan.metrics.states.probe_inputs.start(&self.probes)?,
            are_probes: self.are_probes.clone(),
            event_instants: self.event_instants.clone(),
            compared: self.compared.clone(),
            are_heartbeats: self.are_heartbeats.clone(),
        })
    }

    fn parts(&self, plan: &Plan, shards: usize) -> Result<Vec<Part>> {
        let arguments = plan.metrics.states.inputs.dividing(&self.events)?;
        let own_values = plan.metrics.states.probe_inputs.dividing(&self.probes)?;
        let ranks = self.are_probes.as_ref().map(ranks).unwrap_or_default();
        let part = |chosen: Vec<u32>| {
            let are_probes = self.are_probes.as_ref().map(|all| picked(all, &chosen));
            let are_heartbeats = self.are_heartbeats.as_ref().map(|all| picked(all, &chosen));
            let chosen = UInt32Array::from(chosen);
            let in_side =
                |places: Vec<u32>| places.iter().map(|&at| ranks[chosen.value(at as usize) as usize]).collect();
            let [events, probes] = match are_probes.as_ref().map(Places::of) {
                Some(Places { events, probes }) => [events, probes].map(in_side),
                None => [chosen.clone(), chosen.clone()],
            };
            Ok(Part {
                timeline: self.timeline.take(&chosen)?,
                keys: self.keys.take(&chosen)?,
                columns: arguments(&events)?,
                probe_columns: own_values(&probes)?,
                are_probes,
                event_instants: None,
                compared: self.compared.as_ref().map(|all| take(all, &chosen, None)).transpose()?,
                are_heartbeats,
            })
        };
        self.keys.partition(shards).into_iter().map(part).collect()
    }
}

/// The running maximum before each row, raised to the clock that a host gives for it.
fn clocks_before(instants: &[i64], given: Option<&Int64Array>, shift: i64) -> ScalarBuffer<i64> {
    let mut clock = NEVER;
    let mut pass = |instant: i64, given: i64| {
        let before = clock.max(given);
        clock = before.max(instant);
        before
    };
    match given {
        None => instants.iter().map(|&instant| pass(instant, NEVER)).collect::<Vec<_>>(),
        Some(given) => instants
            .iter()
            .zip(given)
            .map(|(&at, given)| pass(at, given.map_or(NEVER, |time| time.saturating_sub(shift))))
            .collect(),
    }
    .into()
}
