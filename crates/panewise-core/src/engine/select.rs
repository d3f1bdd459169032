//! From a batch to a slice: filter, read the times, evaluate arguments, partition by key.

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{filter, filter_record_batch, take};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};

use super::slice::{Part, Slice, Spread, Timeline};
use crate::key::Keys;
use crate::plan::{InputPlan, KeyPlan, Plan};
use crate::sides::{Places, Sides, set_rows};
use crate::time::stored_integers;
use crate::watermark::NEVER;
use crate::{Result, message};

/// The rows of one input's batch that move a clock.
pub(super) struct Selected {
    /// The index of each in the batch; `None` when they are all of its rows.
    pub kept: Option<Vec<u32>>,
    pub instants: ScalarBuffer<i64>,
    /// As expressions see them.
    rows: RecordBatch,
    /// The rows that are late for want of a time.
    null_times: Vec<u32>,
}

impl Selected {
    /// `stamp` is the time of all rows, under system time.
    pub fn of(batch: &RecordBatch, input: &InputPlan, plan: &Plan, stamp: Option<i64>) -> Result<Self> {
        let mut selected =
            Self { kept: None, instants: ScalarBuffer::default(), rows: input.rows_of(batch)?, null_times: vec![] };
        for (condition, flag) in &input.filters {
            let keep = condition.mask(&selected.rows).map_err(|error| error.within(flag))?;
            selected.narrow(&keep.into())?;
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
            let keep =
                BooleanBuffer::collect_bool(times.len(), |at| times.is_valid(at) && inside(times.value(at))).into();
            selected.narrow(&keep)?;
            times = filter(&times, &keep)?.as_primitive().clone();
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

    fn narrow(&mut self, keep: &BooleanArray) -> Result<()> {
        if keep.false_count() > 0 {
            self.kept = Some(keep.values().set_indices_u32().map(|at| self.row(at)).collect());
            self.rows = filter_record_batch(&self.rows, keep)?;
        }
        Ok(())
    }

    /// The kept rows of a column of the batch, as it came.
    fn column(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let Some(kept) = &self.kept else { return Ok(column.clone()) };
        Ok(take(column, &UInt32Array::from(kept.clone()), None)?)
    }

    fn keys(&self, batch: &RecordBatch, input: &InputPlan, plan: &Plan) -> Result<Keys> {
        let values = |key: &KeyPlan| match key.column() {
            Some(index) => key.typed(self.column(batch.column(index))?),
            None => key.values(batch, &self.rows),
        };
        plan.keys.encode(&input.keys.iter().map(values).collect::<Result<Vec<_>>>()?, self.rows.num_rows())
    }
}

/// Rows that move a clock, before they are divided among the shards.
pub(super) struct Undivided {
    /// How many rows they were chosen from.
    count: usize,
    timeline: Timeline,
    null_times: Vec<u32>,
    /// The stream's clock before each, if a host gives it.
    host_clocks: Option<Int64Array>,
    keys: Keys,
    /// As expressions see them. Without `are_probes`, both have all rows.
    events: RecordBatch,
    probes: RecordBatch,
    are_probes: Option<BooleanBuffer>,
}

impl Undivided {
    pub fn of_one(batch: &RecordBatch, plan: &Plan, stamp: Option<i64>) -> Result<Self> {
        let selected = Selected::of(batch, &plan.input, plan, stamp)?;
        let host_clocks = plan.input.clock_column.map(|index| stored_integers(&selected.column(batch.column(index))?));
        let keys = selected.keys(batch, &plan.input, plan)?;
        let Selected { kept, instants, rows, null_times } = selected;
        let are_probes = plan.at.as_ref().map(|at| at.mask(&rows).map_err(|error| error.within(message!("--at"))));
        let are_probes = are_probes.transpose()?;
        let side =
            |own: Option<BooleanBuffer>| own.map_or(Ok(rows.clone()), |own| filter_record_batch(&rows, &own.into()));
        Ok(Self {
            count: batch.num_rows(),
            timeline: Timeline { rows: kept.map(Into::into), instants, ..Timeline::default() },
            null_times,
            host_clocks: host_clocks.transpose()?,
            keys,
            events: side(are_probes.as_ref().map(|are_probes| !are_probes))?,
            probes: side(are_probes.clone())?,
            are_probes,
        })
    }

    /// Only the times and the keys of the two sides are woven together.
    pub fn of_two(sides: &Sides, probe_input: &InputPlan, plan: &Plan, stamp: Option<i64>) -> Result<Self> {
        let events = Selected::of(&sides.events, &plan.input, plan, stamp)?;
        let probes = Selected::of(&sides.probes, probe_input, plan, stamp)?;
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
            are_probes = BooleanBuffer::collect_bool(kept.len(), |at| are_probes.value(kept[at] as usize));
            places = Places::of(&are_probes);
            rows = Some(kept.into());
        }
        let event_keys = events.keys(&sides.events, &plan.input, plan)?;
        let probe_keys = probes.keys(&sides.probes, probe_input, plan)?;
        Ok(Self {
            count: sides.are_probes.len(),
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
        })
    }

    fn parts(&self, plan: &Plan, shards: usize) -> Result<Vec<Part>> {
        let arguments = plan.metrics.states.inputs.dividing(&self.events)?;
        let own_values = plan.metrics.states.probe_inputs.dividing(&self.probes)?;
        let ranks = self.are_probes.as_ref().map(|are_probes| Places::of(are_probes).ranks()).unwrap_or_default();
        let part = |chosen: Vec<u32>| {
            let pick =
                |all: &BooleanBuffer| BooleanBuffer::collect_bool(chosen.len(), |at| all.value(chosen[at] as usize));
            let are_probes = self.are_probes.as_ref().map(pick);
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
