//! One shard of a rolling job as a table of keys, and back. All that a key has is in lists in its row.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::states::sources;
use super::table::{Table, column_name, encoded_keys, key_values, of_another_schema};
use crate::Result;
use crate::aggregate::columns::{integers, integers_of, lists, unlist};
use crate::aggregate::{Saved, Slot, Waiting};
use crate::engine::halves::Ledger;
use crate::engine::rolling::{Calculator, Cursor, KeySlots, Router, SavedHistory, SavedKey, State};
use crate::plan::Plan;

/// A table holds about this many keys and rows of theirs, which bounds the memory that encoding takes.
const ROWS_IN_A_TABLE: usize = 1 << 16;

/// Gives `write` each table of keys, and after each an empty table of panes.
pub(super) fn save(
    plan: &Plan,
    router: &Router,
    calculator: &Calculator,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut keys = router.table().used().into_iter().map(|key| router.save(key)).peekable();
    loop {
        let mut saved = vec![];
        let mut slots = vec![];
        let mut rows = 0;
        while let Some((key, own_slots)) = keys.next_if(|_| rows < ROWS_IN_A_TABLE) {
            rows += 1 + key.probes.len() + key.events.len() + key.history.times.len();
            saved.push(key);
            slots.push(own_slots);
        }
        let ids: Vec<_> = slots.iter().map(|slots| slots.events.key).collect();
        let mut columns = key_values(plan, &router.table().values(&ids))?;
        columns.extend(key_columns(&saved)?.into_iter().map(|(name, column)| (name.into(), column)));
        let (probes, events) = split(slots);
        for (number, (state, own)) in plan.metrics.states.plans.iter().zip(calculator.states()).enumerate() {
            let fields = save_state(own, &probes, &events)?.into_iter();
            columns.extend(fields.map(|(field, column)| (column_name(number, state.name(), field), column)));
        }
        write(&Table::encode(columns)?)?;
        write(&Table::encode(vec![("start".into(), integers([].into_iter()))])?)?;
        if keys.peek().is_none() {
            return Ok(());
        }
    }
}

fn split(slots: Vec<KeySlots>) -> (Vec<Vec<Slot>>, Vec<Waiting>) {
    slots.into_iter().map(|slots| (slots.probes, slots.events)).unzip()
}

fn save_state(state: &State, probes: &[Vec<Slot>], events: &[Waiting]) -> Result<Saved> {
    match state {
        State::Events(roller) => roller.save(events),
        State::Probe(own) => {
            let by_key = |(field, column)| Ok((field, lists(probes.iter().map(Vec::len), column)?));
            own.save(&probes.concat())?.into_iter().map(by_key).collect()
        }
    }
}

fn key_columns(keys: &[SavedKey]) -> Result<Saved> {
    let list = |values: fn(&SavedKey) -> Vec<i64>| {
        let values: Vec<_> = keys.iter().map(values).collect();
        lists(values.iter().map(Vec::len), integers(values.iter().flatten().copied()))
    };
    Ok(vec![
        ("clock", integers(keys.iter().map(|key| key.clock))),
        ("panes", integers(keys.iter().map(|_| 0))),
        ("probe_times", list(|key| key.probes.iter().map(|(time, _)| *time).collect())?),
        ("probe_rows", list(|key| key.probes.iter().map(|(_, row)| *row as i64).collect())?),
        ("event_times", list(|key| key.events.iter().map(|(time, _)| *time).collect())?),
        ("event_rows", list(|key| key.events.iter().map(|(_, row)| *row as i64).collect())?),
        ("entered", integers(keys.iter().map(|key| key.history.count))),
        ("entered_times", list(|key| key.history.times.clone())?),
        ("oldest", list(|key| key.history.cursors.iter().map(|cursor| cursor.oldest).collect())?),
        ("block_ends", list(|key| key.history.cursors.iter().map(|cursor| cursor.block_end).collect())?),
    ])
}

fn saved_keys(keys: &Table) -> Result<Vec<SavedKey>> {
    let list = |name| {
        let column = keys.column(name, &DataType::new_large_list(DataType::Int64, true))?;
        unlist(column, |values| Ok(integers_of(values).to_vec()))
    };
    let pairs = |first, second| -> Result<Vec<Vec<_>>> {
        Ok(list(first)?.into_iter().zip(list(second)?).map(|(a, b)| a.into_iter().zip(b).collect()).collect())
    };
    let rows = |pairs: &[(i64, i64)]| pairs.iter().map(|&(time, row)| (time, row as u64)).collect();
    let probes = pairs("probe_times", "probe_rows")?;
    let events = pairs("event_times", "event_rows")?;
    let clocks = keys.integers("clock")?;
    let counts = keys.integers("entered")?;
    let cursors = pairs("oldest", "block_ends")?;
    let saved = |(row, times): (usize, Vec<i64>)| {
        let cursors = cursors[row].iter().map(|&(oldest, block_end)| Cursor { oldest, block_end }).collect();
        let history = SavedHistory { count: counts[row], times, cursors };
        SavedKey { clock: clocks[row], probes: rows(&probes[row]), events: rows(&events[row]), history }
    };
    Ok(list("entered_times")?.into_iter().enumerate().map(saved).collect())
}

/// Loads keys that are all this shard's. `numbers` has the saved state of each call.
pub(super) fn load(
    plan: &Plan,
    router: &mut Router,
    calculator: &mut Calculator,
    keys: &Table,
    numbers: &[usize],
) -> Result<()> {
    let ids = router.add_keys(&encoded_keys(plan, keys)?, keys.rows());
    let (probes, events) =
        split(ids.into_iter().zip(saved_keys(keys)?).map(|(id, key)| router.load(id, key)).collect());
    calculator.grow(router.limits());
    let states = plan.metrics.states.plans.iter().zip(calculator.states_mut());
    for ((state, own), sources) in states.zip(sources(plan, numbers)) {
        let Some(columns) = keys.state(state.name(), &save_state(own, &[], &[])?, &sources)? else {
            return Err(of_another_schema(format_args!("it has another kind of state for {}", state.users())));
        };
        match own {
            State::Events(roller) => roller.load(&events, &columns)?,
            State::Probe(own) => own.load(&probes.concat(), &columns.iter().map(flattened).collect::<Vec<_>>())?,
        }
    }
    Ok(())
}

/// The values of a list column that is no slice of another.
fn flattened(column: &ArrayRef) -> ArrayRef {
    column.as_list::<i64>().values().clone()
}
