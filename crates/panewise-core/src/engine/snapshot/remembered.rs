//! The rows that a shard remembers to tell duplicates by, as tables, and back.

use arrow_array::UInt32Array;

use super::container::damaged;
use super::table::{Table, encoded_keys, key_values};
use crate::Result;
use crate::aggregate::columns::integers;
use crate::engine::executor::Executor;
use crate::engine::halves::Ledger;
use crate::engine::sieve::Remembered;
use crate::plan::Plan;

/// This bounds the memory that encoding a table takes.
const ROWS_IN_A_TABLE: usize = 1 << 16;

fn value_name(name: &str) -> String {
    format!("value.{name}")
}

/// Adds the shard's tables to `tables`.
pub(super) fn save(plan: &Plan, shard: &mut dyn Ledger, tables: &mut Vec<Vec<u8>>) -> Result<()> {
    shard.sweep(&[]);
    let Some((dedupe, sieve)) = plan.dedupe.as_ref().zip(shard.sieve_mut()) else { return Ok(()) };
    let Remembered { keys, instants, values } = sieve.remembered();
    for (first, keys) in (0..).step_by(ROWS_IN_A_TABLE).zip(keys.chunks(ROWS_IN_A_TABLE)) {
        let mut columns = key_values(plan, &shard.table().values(keys))?;
        columns.push(("instant".into(), integers(instants[first..first + keys.len()].iter().copied())));
        let names = dedupe.codec.fields.iter().map(|field| value_name(field.name()));
        columns.extend(names.zip(dedupe.codec.decode(&values.slice(first, keys.len()))?));
        tables.push(Table::encode(columns)?);
    }
    Ok(())
}

/// Loads one table, whose keys have been loaded.
pub(super) fn load(plan: &Plan, executor: &mut Executor, table: &Table) -> Result<()> {
    let dedupe =
        plan.dedupe.as_ref().ok_or_else(|| damaged("it has rows to tell duplicates by, and its job keeps none"))?;
    let columns = dedupe.codec.fields.iter().map(|field| table.values(&value_name(field.name()), field.data_type()));
    let values = dedupe.codec.encode(&columns.collect::<Result<Vec<_>>>()?, table.rows())?.unpacked()?;
    let instants = table.integers("instant")?;
    let keys = encoded_keys(plan, table)?;
    let shards = executor.shards_mut();
    for (rows, shard) in keys.partition(shards.len()).into_iter().zip(shards) {
        let ids = shard.ledger_mut().add_keys(&keys.take(&UInt32Array::from(rows.clone()))?, rows.len());
        let Some(sieve) = shard.ledger_mut().sieve_mut() else { continue };
        sieve.begin(&values);
        for (key, row) in ids.into_iter().zip(rows) {
            sieve.is_duplicate(key, instants[row as usize], row as usize);
        }
    }
    Ok(())
}
