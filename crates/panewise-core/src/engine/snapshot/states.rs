//! The aggregates' states as columns of the table of panes, and back.
//!
//! A state is found by the calls that it serves, which follow from the job's text alone, and its
//! fields by their names. So a later planner may share states differently, or keep less of one.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_schema::FieldRef;

use super::container::damaged;
use super::fit::Fit;
use super::table::{Table, column_name, of_another_schema};
use crate::Result;
use crate::aggregate::columns::integers_of;
use crate::aggregate::{Aggregate, Saved, Slot};
use crate::batcher::batch_of;
use crate::key::KeyId;
use crate::plan::{Plan, StatePlan};

/// For each state, the saved states of its calls. It has none if they have all been added.
pub(super) fn sources(plan: &Plan, fit: &Fit) -> Vec<Vec<usize>> {
    let mut sources = vec![vec![]; plan.metrics.states.plans.len()];
    for (call, number) in plan.metrics.calls.iter().zip(&fit.numbers) {
        sources[call.state].extend(number);
    }
    sources
}

/// For each metric, the number of the state of each of its calls.
pub(super) fn numbers_by_metric(plan: &Plan) -> Vec<Vec<usize>> {
    let mut numbers = vec![vec![]; plan.metrics.results.len()];
    for call in &plan.metrics.calls {
        numbers[call.metric].push(call.state);
    }
    numbers
}

/// The columns that `save` gives of each state, under their names.
pub(super) fn save(
    plan: &Plan,
    aggregates: &[Box<dyn Aggregate>],
    save: impl Fn(&dyn Aggregate) -> Result<Saved>,
) -> Result<Vec<(String, ArrayRef)>> {
    let mut columns = vec![];
    for (number, (state, aggregate)) in plan.metrics.states.plans.iter().zip(aggregates).enumerate() {
        let fields = save(&**aggregate)?.into_iter();
        columns.extend(fields.map(|(field, column)| (column_name(number, state.name(), field), column)));
    }
    Ok(columns)
}

/// Loads the values that each of `ids` holds, from its row of `keys`. The states' panes must have loaded.
pub(super) fn load_keys(
    plan: &Plan,
    aggregates: &mut [Box<dyn Aggregate>],
    ids: &[KeyId],
    keys: &Table,
    fit: &Fit,
) -> Result<()> {
    for ((state, aggregate), sources) in plan.metrics.states.plans.iter().zip(aggregates).zip(sources(plan, fit)) {
        if sources.is_empty() {
            continue;
        }
        let columns = keys.state(state.name(), &aggregate.save_keys(&[])?, &sources)?;
        aggregate.load_keys(ids, &columns.ok_or_else(|| damaged("the held values are missing"))?)?;
    }
    Ok(())
}

/// Loads a row of `panes` into each of `slots`.
pub(super) fn load(
    plan: &Plan,
    aggregates: &mut [Box<dyn Aggregate>],
    slots: &[Slot],
    panes: &Table,
    fit: &Fit,
) -> Result<()> {
    for ((state, aggregate), sources) in plan.metrics.states.plans.iter().zip(aggregates).zip(sources(plan, fit)) {
        if sources.is_empty() {
            continue;
        }
        let mut columns = panes.state(state.name(), &aggregate.save(&[])?, &sources)?;
        if columns.is_none() && fit.has_added_calls() {
            columns = panes.grown_state(state.name(), aggregate.save(slots)?, &sources)?;
        }
        if let Some(columns) = columns {
            aggregate.load(slots, &columns)?;
            continue;
        }
        let kept = |number: usize, field: &str| panes.get(&column_name(number, "rows", field));
        let Some((times, rows)) = sources.iter().find_map(|&number| kept(number, "times").zip(kept(number, "rows")))
        else {
            return Err(of_another_schema(format_args!(
                "it has another kind of state for {}; give the columns their old types",
                state.users()
            )));
        };
        replay(plan, state, &mut **aggregate, slots, times, rows)?;
    }
    Ok(())
}

/// Builds a state from the rows that were kept in its place, as version 1 did for `bool_or` and its like.
fn replay(
    plan: &Plan,
    state: &StatePlan,
    aggregate: &mut dyn Aggregate,
    slots: &[Slot],
    times: &ArrayRef,
    rows: &ArrayRef,
) -> Result<()> {
    let times = times.as_list::<i64>();
    let rows = rows.as_list::<i64>().values().as_struct();
    let row_slots =
        slots.iter().zip(times.offsets().lengths()).flat_map(|(&slot, rows)| std::iter::repeat_n(slot, rows));
    let row_slots = row_slots.collect::<Vec<_>>();
    let times = integers_of(times.values());
    if [row_slots.len(), times.len()] != [rows.len(); 2] {
        return Err(damaged("its rows and their times do not agree"));
    }
    let column = |field: &FieldRef| {
        rows.column_by_name(field.name()).cloned().unwrap_or_else(|| new_null_array(field.data_type(), rows.len()))
    };
    let columns = plan.input.rows.fields().iter().map(column).collect();
    let batch = batch_of(plan.input.rows.clone(), columns, rows.len()).map_err(of_another_schema)?;
    let inputs = &plan.metrics.states.inputs;
    state.feed(aggregate, &inputs.feed(&inputs.start_for(state, &batch)?, &row_slots, times), 0..rows.len())
}
