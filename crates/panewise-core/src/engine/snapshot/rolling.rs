//! One shard of a rolling job as a table of keys, and back. All that a key has is in lists in its row.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::fit::Fit;
use super::states::sources;
use super::table::{Table, column_name, encoded_keys, key_values, of_another_schema};
use super::version3;
use crate::Result;
use crate::aggregate::columns::{integers, integers_of, lists, unlist};
use crate::aggregate::{KeySlots, Saved, Slot};
use crate::engine::halves::Ledger;
use crate::engine::rolling::{Calculator, Layout, Router, SavedCursor, SavedEvents, SavedKey, State};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::size::widest_value;

/// A table holds about this many keys and rows of theirs, which bounds the memory that encoding takes.
const ROWS_IN_A_TABLE: usize = 1 << 16;

/// Where the states of some keys are.
#[derive(Default)]
struct Slots {
    /// By key.
    probes: Vec<Vec<Slot>>,
    /// By range, and then key.
    events: Vec<Vec<KeySlots>>,
}

impl Slots {
    fn of(ids: &[KeyId], layout: Layout, router: &Router, plan: &Plan) -> Self {
        let mut slots = Self { probes: vec![], events: plan.metrics.ranges().map(|_| vec![]).collect() };
        for &key in ids {
            let own = router.slots(key, layout);
            slots.probes.push(own.probes);
            for (of_range, own) in slots.events.iter_mut().zip(own.events) {
                of_range.push(own);
            }
        }
        slots
    }

    fn save(&self, state: &State) -> Result<Saved> {
        match state {
            State::Events { roller, range } => roller.save(&self.events[*range]),
            State::Probe(own) => {
                let by_key = |(field, column)| Ok((field, lists(self.probes.iter().map(Vec::len), column)?));
                own.save(&self.probes.concat())?.into_iter().map(by_key).collect()
            }
        }
    }

    fn load(&self, state: &mut State, columns: &[ArrayRef]) -> Result<()> {
        let flattened = |column: &ArrayRef| column.as_list::<i64>().values().clone();
        match state {
            State::Events { roller, range } => roller.load(&self.events[*range], columns),
            State::Probe(own) => own.load(&self.probes.concat(), &columns.iter().map(flattened).collect::<Vec<_>>()),
        }
    }
}

/// Gives `write` each table of keys, and after each an empty table of panes.
pub(super) fn save(
    plan: &Plan,
    router: &mut Router,
    calculator: &Calculator,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    router.begin_saving();
    let mut used = router.table().used().into_iter().peekable();
    loop {
        let mut ids = vec![];
        let mut saved = vec![];
        let mut rows = 0;
        while let Some(id) = used.next_if(|_| rows < ROWS_IN_A_TABLE) {
            let key = router.save(id);
            rows += 1 + key.probes.len() + key.events.waiting.len() + key.events.times.len();
            ids.push(id);
            saved.push(key);
        }
        let mut columns = key_values(plan, &router.table().values(&ids))?;
        columns.extend(key_columns(&saved)?.into_iter().map(|(name, column)| (name.into(), column)));
        let slots = Slots::of(&ids, Layout::Current, router, plan);
        for (number, (state, own)) in plan.metrics.states.plans.iter().zip(calculator.states()).enumerate() {
            let fields = slots.save(own)?.into_iter();
            columns.extend(fields.map(|(field, column)| (column_name(number, state.name(), field), column)));
        }
        write(&Table::encode(columns)?)?;
        write(&Table::encode(vec![("start".into(), integers([].into_iter()))])?)?;
        if used.peek().is_none() {
            return Ok(());
        }
    }
}

fn key_columns(keys: &[SavedKey]) -> Result<Saved> {
    let list = |values: &dyn Fn(&SavedKey) -> Vec<i64>| {
        let values: Vec<_> = keys.iter().map(values).collect();
        lists(values.iter().map(Vec::len), integers(values.iter().flatten().copied()))
    };
    let by_range = |value: fn(&SavedCursor) -> i64| list(&|key| key.events.cursors.iter().map(value).collect());
    Ok(vec![
        ("clock", integers(keys.iter().map(|key| key.clock))),
        ("panes", integers(keys.iter().map(|_| 0))),
        ("probe_times", list(&|key| key.probes.iter().map(|(time, _)| *time).collect())?),
        ("probe_rows", list(&|key| key.probes.iter().map(|(_, row)| *row as i64).collect())?),
        ("event_times", list(&|key| key.events.waiting.iter().map(|(time, _)| *time).collect())?),
        ("event_rows", list(&|key| key.events.waiting.iter().map(|(_, row)| *row as i64).collect())?),
        ("entered", integers(keys.iter().map(|key| key.events.entered as i64))),
        ("entered_times", list(&|key| key.events.times.clone())?),
        ("next_own", integers(keys.iter().map(|key| key.events.next_own as i64))),
        ("has_events", integers(keys.iter().map(|key| key.events.has_events.into()))),
        ("oldest", by_range(|cursor| cursor.oldest as i64)?),
        ("prefix_ends", by_range(|cursor| cursor.prefix_end as i64)?),
        ("block_ends", by_range(|cursor| cursor.block_end)?),
        ("known", list(&|key| key.events.known.iter().map(|&is_known| is_known.into()).collect())?),
    ])
}

fn saved_keys(keys: &Table) -> Result<Vec<SavedKey>> {
    let list = |name| {
        let column = keys.column(name, &DataType::new_large_list(DataType::Int64, true))?;
        unlist(column, |values| Ok(integers_of(values).to_vec()))
    };
    let waiting =
        |times: &[i64], rows: &[i64]| times.iter().zip(rows).map(|(&time, &row)| (time, row as u64)).collect();
    let clocks = keys.integers("clock")?;
    let probe_times = list("probe_times")?;
    let probe_rows = list("probe_rows")?;
    let event_times = list("event_times")?;
    let event_rows = list("event_rows")?;
    let entered = keys.integers("entered")?;
    let next_own = keys.integers("next_own")?;
    let has_events = keys.integers("has_events")?;
    let oldest = list("oldest")?;
    let prefix_ends = list("prefix_ends")?;
    let block_ends = list("block_ends")?;
    let known = list("known")?;
    let saved = |(key, times): (usize, Vec<i64>)| {
        let cursor = |range: usize| SavedCursor {
            oldest: oldest[key][range] as usize,
            prefix_end: prefix_ends[key][range] as usize,
            block_end: block_ends[key][range],
        };
        let events = SavedEvents {
            waiting: waiting(&event_times[key], &event_rows[key]),
            entered: entered[key] as usize,
            times,
            next_own: next_own[key] as usize,
            has_events: has_events[key] != 0,
            cursors: (0..oldest[key].len()).map(cursor).collect(),
            known: known[key].iter().map(|&flag| flag != 0).collect(),
        };
        SavedKey { clock: clocks[key], probes: waiting(&probe_times[key], &probe_rows[key]), events }
    };
    Ok(list("entered_times")?.into_iter().enumerate().map(saved).collect())
}

/// Loads keys that are all this shard's.
pub(super) fn load(
    plan: &Plan,
    router: &mut Router,
    calculator: &mut Calculator,
    keys: &Table,
    fit: &Fit,
    version: u32,
) -> Result<()> {
    let layout = if version < 4 { Layout::Sealed } else { Layout::Current };
    let ids = router.add_keys(&encoded_keys(plan, keys)?, keys.rows());
    for (&id, mut key) in ids.iter().zip(saved_keys(keys)?) {
        if version < 4 {
            version3::upgrade_key(&mut key, plan);
        }
        key.clock = fit.shifted(key.clock);
        let SavedEvents { cursors, entered, .. } = &mut key.events;
        // A range that has been added begins after the events so far.
        let added = SavedCursor { oldest: *entered, prefix_end: *entered, block_end: i64::MIN };
        *cursors = fit.cursors.iter().map(|saved| saved.map_or(added, |saved| cursors[saved])).collect();
        router.load(id, key);
    }
    let slots = Slots::of(&ids, layout, router, plan);
    let no_slots = Slots::of(&[], layout, router, plan);
    let (event_slots, probe_slots) = router.slot_limits();
    let states = plan.metrics.states.plans.iter().zip(calculator.states_mut());
    for ((state, own), sources) in states.zip(sources(plan, fit)) {
        own.grow(event_slots, probe_slots, router.table().id_limit());
        if sources.is_empty() {
            if let State::Events { roller, range } = own {
                roller.miss(&slots.events[*range]);
            }
            continue;
        }
        let find = |own: &State| keys.state(state.name(), &no_slots.save(own)?, &sources);
        let mut columns = find(own)?;
        // A state that was begun with all of its rows goes on with them.
        if let (None, State::Events { roller, .. }, true) = (&columns, &mut *own, state.runs_on()) {
            *roller = state.build().into_roller(true);
            own.grow(event_slots, probe_slots, router.table().id_limit());
            columns = find(own)?;
        }
        if columns.is_none() && fit.has_added_calls() {
            columns = keys.grown_state(state.name(), slots.save(own)?, &sources)?;
        }
        let Some(columns) = columns else {
            return Err(of_another_schema(format_args!("it has another kind of state for {}", state.users())));
        };
        slots.load(own, &columns)?;
        for lists in &columns {
            router.note_width(lists.as_list_opt::<i64>().map_or(0, |lists| widest_value(lists.values())));
        }
    }
    Ok(())
}
