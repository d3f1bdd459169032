//! One shard's state as a table of keys and a table of panes, and back.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{ArrayRef, Decimal128Array, Int64Array};
use arrow_schema::DataType;

use super::fit::{Fit, day_too_near};
use super::states;
use super::table::{Table, encoded_keys, key_values};
use crate::Result;
use crate::aggregate::columns::{integers, integers_of, lists, unlist};
use crate::engine::calculator::Calculator;
use crate::engine::halves::Ledger;
use crate::engine::outlet::SavedSeries;
use crate::engine::router::{KeyCell, Router};
use crate::engine::store::SavedKey;
use crate::key::KeyId;
use crate::plan::{Plan, Windows};
use crate::window::Window;

/// A pair of tables holds about this many keys and panes, which bounds the memory that encoding takes.
const ROWS_IN_A_PAIR: usize = 1 << 16;
const WEIGHT: DataType = DataType::Decimal128(38, 0);

/// Whether keys carry anything but a clock and panes.
fn has_extras(plan: &Plan) -> bool {
    plan.overlaps() || plan.fill.is_some() || plan.update.is_some() || matches!(plan.windows, Windows::Bars { .. })
}

/// Gives `write` each table. There is at least one pair, so that even an empty snapshot tells its schema.
pub(super) fn save(
    plan: &Plan,
    router: &mut Router,
    calculator: &Calculator,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let used = router.table().used();
    let cells = router.cells();
    let mut used = &used[..];
    let mut cells = &cells[..];
    loop {
        let mut counts = vec![];
        let mut panes = 0;
        for &key in used {
            let count = cells[panes..].iter().take_while(|cell| cell.key == key).count();
            counts.push(count as i64);
            panes += count;
            if counts.len() + panes >= ROWS_IN_A_PAIR {
                break;
            }
        }
        write(&Table::encode(key_columns(plan, router, calculator, &used[..counts.len()], &counts)?)?)?;
        write(&Table::encode(pane_columns(plan, calculator, &cells[..panes])?)?)?;
        used = &used[counts.len()..];
        cells = &cells[panes..];
        if used.is_empty() {
            return Ok(());
        }
    }
}

fn key_columns(
    plan: &Plan,
    router: &Router,
    calculator: &Calculator,
    keys: &[KeyId],
    counts: &[i64],
) -> Result<Vec<(String, ArrayRef)>> {
    let (stored, series): (Vec<_>, Vec<_>) = keys.iter().map(|&key| router.save(key)).unzip();
    let clocks = stored.iter().zip(&series).map(|(stored, series)| stored.clock.max(series.clock));
    let mut columns = vec![("clock", integers(clocks)), ("panes", integers(counts.iter().copied()))];
    if has_extras(plan) {
        let following = |bound: fn(Window) -> i64| {
            Arc::new(series.iter().map(|series| series.following.map(bound)).collect::<Int64Array>()) as ArrayRef
        };
        let unreported = |bound: fn(&Window) -> i64| {
            let windows = || stored.iter().map(|stored| &stored.unreported);
            lists(windows().map(Vec::len), integers(windows().flatten().map(bound)))
        };
        let weights = Decimal128Array::from_iter_values(stored.iter().map(|stored| stored.weight));
        columns.extend([
            ("next_start", following(|window| window.start)),
            ("next_end", following(|window| window.end)),
            ("tie", integers(series.iter().map(|series| series.tie as i64))),
            ("filled", integers(series.iter().map(|series| series.filled as i64))),
            ("fill_clock", integers(series.iter().map(|series| series.clock))),
            ("carried", calculator.carried().save(plan.fill.as_ref(), keys)?),
            ("unreported_starts", unreported(|window| window.start)?),
            ("unreported_ends", unreported(|window| window.end)?),
            ("weight", Arc::new(weights.with_data_type(WEIGHT))),
        ]);
    }
    if let Some(lines) = calculator.lines() {
        columns.extend(lines.save(keys)?);
    }
    let own = key_values(plan, &router.table().values(keys))?.into_iter();
    let held = states::save(plan, calculator.aggregates(), |state| state.save_keys(keys))?;
    Ok(own.chain(columns.into_iter().map(|(name, column)| (name.into(), column))).chain(held).collect())
}

fn pane_columns(plan: &Plan, calculator: &Calculator, cells: &[KeyCell]) -> Result<Vec<(String, ArrayRef)>> {
    let mut columns = vec![
        ("start".into(), integers(cells.iter().map(|cell| cell.span.start))),
        ("end".into(), integers(cells.iter().map(|cell| cell.span.end))),
        ("first_row".into(), integers(cells.iter().map(|cell| cell.cell.first_row as i64))),
    ];
    let slots: Vec<_> = cells.iter().map(|cell| cell.cell.slot).collect();
    columns.extend(states::save(plan, calculator.aggregates(), |state| state.save(&slots))?);
    Ok(columns)
}

/// Loads keys that are all this shard's, and their panes.
pub(super) fn load(
    plan: &Plan,
    router: &mut Router,
    calculator: &mut Calculator,
    keys: &Table,
    panes: &Table,
    fit: &Fit,
    now: i64,
) -> Result<()> {
    let ids = router.add_keys(&encoded_keys(plan, keys)?, keys.rows());
    let spans =
        panes.integers("start")?.iter().zip(panes.integers("end")?).map(|(&start, &end)| Window::new(start, end));
    let mut cells = spans.zip(panes.integers("first_row")?.iter().map(|&row| row as u64));
    let mut slots = vec![];
    for ((&id, (mut key, series)), &count) in ids.iter().zip(saved_keys(plan, keys)?).zip(keys.integers("panes")?) {
        if series.following.zip(fit.changed_day).is_some_and(|(window, day)| window.end > day) {
            return Err(day_too_near());
        }
        key.clock = fit.shifted(key.clock);
        router.load(id, (key, series), cells.by_ref().take(count as usize), now, &mut slots);
    }
    if let Some(codec) = plan.fill.as_ref().and_then(|fill| fill.codec.as_ref()) {
        calculator.carried_mut().load(codec, &ids, &keys.values("carried", &codec.kind)?)?;
    }
    if let Some(lines) = calculator.lines_mut() {
        let columns = lines.save(&[])?.into_iter().map(|(name, like)| keys.values(name, like.data_type()));
        lines.load(&ids, &columns.collect::<Result<Vec<_>>>()?)?;
    }
    router.note_width(keys.widest_value().max(panes.widest_value()));
    let slot_limit = router.slot_limit();
    let aggregates = calculator.aggregates_mut();
    for aggregate in aggregates.iter_mut() {
        aggregate.grow(slot_limit);
    }
    states::load(plan, aggregates, &slots, panes, fit)?;
    states::load_keys(plan, aggregates, &ids, keys, fit)
}

fn saved_keys(plan: &Plan, keys: &Table) -> Result<Vec<(SavedKey, SavedSeries)>> {
    let clocks = keys.integers("clock")?;
    if !has_extras(plan) {
        return Ok(clocks
            .iter()
            .map(|&clock| (SavedKey { clock, ..SavedKey::default() }, SavedSeries::default()))
            .collect());
    }
    let optional = |name| keys.column(name, &DataType::Int64).map(|column| column.as_primitive::<Int64Type>());
    let times = |name| {
        let column = keys.column(name, &DataType::new_large_list(DataType::Int64, true))?;
        unlist(column, |times| Ok(integers_of(times).to_vec()))
    };
    let following = optional("next_start")?.iter().zip(optional("next_end")?);
    let ties = keys.integers("tie")?;
    let filled = keys.integers("filled")?;
    // Before version 5, the two clocks could not differ.
    let fill_clocks = if keys.get("fill_clock").is_some() { keys.integers("fill_clock")? } else { clocks };
    let unreported_starts = times("unreported_starts")?;
    let unreported_ends = times("unreported_ends")?;
    let weights = keys.column("weight", &WEIGHT)?.as_primitive::<Decimal128Type>();
    let saved = |(row, (start, end)): (usize, (Option<i64>, Option<i64>))| {
        let unreported = unreported_starts[row].iter().zip(&unreported_ends[row]);
        let unreported = unreported.map(|(&start, &end)| Window::new(start, end)).collect();
        let following = start.zip(end).map(|(start, end)| Window::new(start, end));
        (
            SavedKey { clock: clocks[row], unreported, weight: weights.value(row) },
            SavedSeries { following, tie: ties[row] as u64, clock: fill_clocks[row], filled: filled[row] as u64 },
        )
    };
    Ok(following.enumerate().map(saved).collect())
}
