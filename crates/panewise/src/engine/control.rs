//! What a host can do to close windows, apart from pushing rows.

use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use arrow_array::RecordBatch;
use arrow_schema::Schema;

use super::merge::Lane;
use super::shard::Shard;
use super::{Engine, Output, Status};
use crate::Result;
use crate::expr::{Scope, resolve};
use crate::job::metric::Formula;
use crate::key::KeyId;
use crate::plan::{Windows, on_planning_stack};

impl Engine {
    /// Ends the input: every open window closes, and the engine takes no more rows.
    pub fn flush(&mut self) -> Result<Output<'_>> {
        if !matches!(self.status, Status::Flushed) {
            self.step(|engine| {
                engine.status = Status::Flushed;
                engine.start_round(|shard, round| {
                    shard.start_flush(None, round);
                    Ok(())
                })
            })?;
        }
        Ok(self.output())
    }

    /// [`flush`](Self::flush), with its windows in order of end and then key, nulls first.
    pub fn flush_sorted(&mut self) -> Result<Output<'_>> {
        if !matches!(self.status, Status::Flushed) {
            self.step(Self::rank_keys)?;
        }
        self.flush()
    }

    /// Whether no window can come out before the flush, unless the host closes it.
    pub fn waits_for_flush(&self) -> bool {
        let plan = self.plan();
        let is_driven = plan.rule.key_lag.or(plan.rule.stream_lag).or(plan.update).is_some();
        !is_driven && !matches!(plan.windows, Windows::Bars { .. })
    }

    fn rank_keys(&mut self) -> Result<()> {
        let codec = &self.preparer.plan.keys;
        if codec.fields.is_empty() {
            return Ok(());
        }
        let converter =
            RowConverter::new(codec.fields.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let (mut rows, mut owners) = (converter.empty_rows(0, 0), vec![]);
        for (index, Lane { shard, .. }) in self.lanes.iter_mut().enumerate() {
            let ids = shard.used_keys();
            for ids in ids.chunks(1 << 14) {
                converter.append(&mut rows, &codec.decode(&*shard.table, ids)?)?;
            }
            owners.extend(ids.into_iter().map(|id| (index, id as usize)));
            shard.ranks = vec![0; shard.keys.len()];
        }
        let mut sorted: Vec<_> = rows.iter().map(|row| row.data()).zip(owners).collect();
        sorted.sort_unstable();
        (0..).zip(sorted).for_each(|(rank, (_, (lane, id)))| self.lanes[lane].shard.ranks[id] = rank);
        Ok(())
    }

    /// Raises every key's watermark to at least `time`, in ticks, closing the windows that end by then.
    pub fn advance_watermark(&mut self, time: i64) -> Result<Output<'_>> {
        if matches!(self.plan().windows, Windows::Bars { .. }) {
            return Ok(self.output());
        }
        self.step(|engine| {
            engine.floor = engine.floor.max(time.saturating_sub(engine.plan().shift()));
            engine.start_round(|shard, round| {
                if !std::mem::replace(&mut shard.timed, true) {
                    shard.set_timers(shard.used_keys(), round);
                }
                Ok(())
            })
        })?;
        Ok(self.output())
    }

    /// Moves the stream's clock to at least `time`, in ticks, as a row of another key would. A host
    /// that gives the engine only some of a stream's keys calls it before the end.
    pub fn advance_clock(&mut self, time: i64) -> Result<Output<'_>> {
        self.step(|engine| {
            engine.clock = engine.clock.max(time.saturating_sub(engine.plan().shift()));
            engine.start_round(|_, _| Ok(()))
        })?;
        Ok(self.output())
    }

    /// Does what is due by the wall clock: closes windows under system time, and reports windows
    /// that changed more than twice `update`, and at least two seconds, ago.
    pub fn tick(&mut self) -> Result<Output<'_>> {
        let now = self.preparer.now();
        if self.plan().time.is_empty() {
            drop(self.advance_clock(now)?);
        }
        let Some(every) = self.plan().update else { return Ok(self.output()) };
        let wait = (i128::from(every) * i128::from(self.tick_nanos()) / 500_000).clamp(2000, i64::MAX.into());
        self.report_changes(now.saturating_sub(wait as i64))
    }

    /// Reports the windows of the keys that changed at or before the wall time `since`.
    pub(crate) fn report_changes(&mut self, since: i64) -> Result<Output<'_>> {
        self.step(|engine| {
            engine.start_round(|shard, round| {
                let due: Vec<_> =
                    shard.changed.iter().filter(|(_, changed)| **changed <= since).map(|(id, _)| *id).collect();
                shard.report_all(&due, round);
                Ok(())
            })
        })?;
        Ok(self.output())
    }

    /// Closes all windows of the keys for which `filter`, SQL over the key columns, is true, and
    /// frees those keys. One that comes again starts afresh, so its windows may be output again.
    pub fn purge_keys(&mut self, filter: &str) -> Result<Output<'_>> {
        let plan = self.plan().clone();
        let schema = Arc::new(Schema::new(plan.keys.fields.clone()));
        let condition = on_planning_stack(|| {
            let (expr, division) = resolve(&Formula::Sql(filter.into()), &schema, plan.job.functions())?;
            Scope::new(Schema::clone(&schema))?.condition(expr, division)
        });
        let condition = condition.map_err(|error| error.within("the purge filter"))?;
        self.purge(|shard, ids| {
            let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(ids.len()));
            let keys =
                RecordBatch::try_new_with_options(schema.clone(), plan.keys.decode(&*shard.table, &ids)?, &options)?;
            Ok(condition
                .mask(&keys)
                .map_err(|error| error.within("the purge filter"))?
                .set_indices()
                .map(|row| ids[row])
                .collect())
        })
    }

    /// Frees the keys that have no open window, and with them their clocks.
    pub fn purge_idle_keys(&mut self) -> Result<Output<'_>> {
        self.purge(|shard, ids| {
            Ok(ids
                .into_iter()
                .filter(|&id| shard.keys[id as usize].panes_from(i64::MIN, &shard.sealed).next().is_none())
                .collect())
        })
    }

    fn purge(&mut self, choose: impl Fn(&Shard, Vec<KeyId>) -> Result<Vec<KeyId>> + Sync) -> Result<Output<'_>> {
        self.step(|engine| {
            engine.start_round(|shard, round| {
                shard.start_flush(Some(choose(shard, shard.used_keys())?), round);
                Ok(())
            })
        })?;
        Ok(self.output())
    }
}
