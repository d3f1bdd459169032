//! What has changed since version 3 of the format, all of which is in rolling jobs.

use arrow_array::cast::AsArray;
use arrow_array::new_empty_array;
use arrow_schema::DataType;

use super::table::Table;
use crate::Result;
use crate::aggregate::columns::lists;
use crate::engine::rolling::SavedKey;
use crate::plan::{Length, Plan};
use crate::watermark::NEVER;

/// A table of keys with the columns that it has in version 4. [`upgrade_key`] gives some of them their values.
pub(super) fn upgraded(keys: &Table) -> Result<Table> {
    let no_lists = |kind: &DataType| lists(std::iter::repeat_n(0, keys.rows()), new_empty_array(kind));
    let mut columns = keys.columns();
    for (name, column) in keys.columns() {
        match (name.as_str(), name.strip_suffix(".values.values")) {
            ("entered", _) => columns.extend(["next_own", "has_events"].map(|name| (name.into(), column.clone()))),
            ("oldest", _) => columns.push(("prefix_ends".into(), column)),
            (_, Some(number)) => {
                let kind = column.as_list::<i64>().values().data_type();
                columns.push((format!("{number}.values.dropped"), no_lists(kind)?));
                columns.push((format!("{number}.values.repeats"), no_lists(&DataType::Int64)?));
            }
            _ => {}
        }
    }
    columns.push(("known".into(), no_lists(&DataType::Int64)?));
    Table::of(columns)
}

/// Every event that had entered was in its key's prefix, and only windows in time kept their events' times.
pub(super) fn upgrade_key(key: &mut SavedKey, plan: &Plan) {
    let events = &mut key.events;
    let revisits = plan.rolling().is_some_and(|rolling| rolling.revisits());
    for (cursor, (range, _)) in events.cursors.iter_mut().zip(plan.metrics.ranges()).filter(|_| !revisits) {
        cursor.prefix_end = events.entered;
        if range.length == Length::Unbounded {
            cursor.oldest = events.entered;
        }
    }
    let oldest = events.cursors.iter().map(|cursor| cursor.oldest).min().unwrap_or(events.entered);
    let untimed = (events.entered - oldest).saturating_sub(events.times.len());
    events.times.splice(..0, std::iter::repeat_n(NEVER, untimed));

    // The last event may be a probe that still waits. Any other of its time has been counted in its windows.
    let has_entered = |probe: &&(i64, u64)| !events.waiting.contains(probe);
    let waiting_probe = key.probes.first().filter(has_entered);
    let is_own_row = plan.rolling().is_some_and(|rolling| rolling.are_probes_events && rolling.ahead == 1);
    if let (Some(&(time, _)), Some(last), true) = (waiting_probe, events.times.last_mut(), is_own_row) {
        *last = time;
        events.next_own = events.entered - 1;
    }
}
