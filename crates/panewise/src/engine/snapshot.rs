//! Saving and loading all state, as tables of keys and of panes that say nothing of shards or slots.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use arrow::buffer::Buffer;
use arrow::compute::take_arrays;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::container::{self, damaged};
use super::prepare::Timeline;
use super::round::on_lanes;
use super::shard::Shard;
use super::state::{Cell, Trail};
use super::{Engine, Stats};
use crate::aggregate::{integers, integers_of, lists, unlist};
use crate::error::catching;
use crate::key::KeyId;
use crate::plan::Plan;
use crate::value::{Bytes, plain_type};
use crate::watermark::NEVER;
use crate::window::Window;
use crate::{Error, Result};

/// A pair of tables holds about this many panes, which bounds the memory that saving takes.
const PANES_IN_A_TABLE: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
struct Header {
    job: BTreeMap<String, Vec<String>>,
    /// Nanoseconds in a tick.
    tick: i64,
    stats: Stats,
    clock: Option<i64>,
    watermark: Option<i64>,
    first_time: Option<i64>,
}

fn table(columns: Vec<(String, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

fn encode(table: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer =
        StreamWriter::try_new(Vec::with_capacity(table.get_array_memory_size() + 4096), table.schema_ref())?;
    writer.write(table)?;
    Ok(writer.into_inner()?)
}

/// Decodes a table, which must have the columns of `like`.
fn decode(bytes: &[u8], like: &RecordBatch) -> Result<RecordBatch> {
    let table = StreamDecoder::new()
        .decode(&mut Buffer::from(bytes))
        .map_err(damaged)?
        .ok_or_else(|| damaged("a table is missing"))?;
    let (found, wanted) = (table.schema_ref().fields(), like.schema_ref().fields());
    match found.iter().zip(wanted).find(|(a, b)| a.name() != b.name() || plain_type(a.data_type()) != b.data_type()) {
        Some((a, b)) => Err(Error::Snapshot(format!(
            "the snapshot is of another schema: it has {} as {}, and this input gives {} as {}; give the columns their old types",
            a.name(),
            a.data_type(),
            b.name(),
            b.data_type()
        ))),
        None if found.len() != wanted.len() => {
            Err(Error::Snapshot("the snapshot is of another schema: its columns differ".into()))
        }
        None => Ok(table),
    }
}

impl Shard {
    /// The table of `ids`, and the table of their panes in the same order.
    fn save(&mut self, ids: &[KeyId]) -> Result<[RecordBatch; 2]> {
        let (plan, none) = (&self.plan, Trail::default());
        let keys = || ids.iter().map(|&id| &self.keys[id as usize]);
        let trails = || keys().map(|key| key.trail.as_deref().unwrap_or(&none));
        let optional =
            |read: fn(&Trail) -> Option<i64>| Arc::new(trails().map(read).collect::<Int64Array>()) as ArrayRef;
        let unreported = |read: fn(&Window) -> i64| {
            lists(
                trails().map(|trail| trail.unreported.len()),
                integers(trails().flat_map(|trail| &trail.unreported).map(read)),
            )
        };
        let mut columns = vec![
            ("clock", integers(keys().map(|key| key.clock))),
            ("panes", integers(keys().map(|key| key.panes_from(NEVER, &self.sealed).count() as i64))),
        ];
        if has_trails(plan) {
            let carried = match plan.fill.as_ref().and_then(|fill| fill.codec.as_ref()) {
                Some(codec) => codec.decode_values(trails().map(|trail| trail.carried.as_ref()))?,
                None => new_null_array(&DataType::Null, ids.len()),
            };
            columns.extend([
                ("next_start", optional(|trail| Some(trail.next?.start))),
                ("next_end", optional(|trail| Some(trail.next?.end))),
                ("tie", optional(|trail| Some(trail.tie as i64))),
                ("filled", optional(|trail| Some(trail.filled as i64))),
                ("carried", carried),
                ("unreported_starts", unreported(|window| window.start)?),
                ("unreported_ends", unreported(|window| window.end)?),
                (
                    "weight",
                    Arc::new(
                        Decimal128Array::from_iter_values(trails().map(|trail| trail.weight))
                            .with_data_type(DataType::Decimal128(38, 0)),
                    ),
                ),
            ]);
        }
        let names = plan.keys.fields.iter().map(|field| format!("key.{}", field.name()));
        let key_table = names
            .zip(plan.keys.decode(&*self.table, ids)?)
            .chain(columns.into_iter().map(|(name, column)| (name.into(), column)));

        let mut panes: Vec<(Window, Cell)> = vec![];
        for key in keys() {
            let sealed = key.sealed(&self.sealed);
            panes.extend(sealed.filter_map(|(start, cell)| Some((self.grid.as_mut()?.pane(start).span, cell))));
            panes.extend(key.open.iter().map(|(span, cell)| (span, *cell)));
        }
        let mut pane_table = vec![
            ("start".into(), integers(panes.iter().map(|(span, _)| span.start))),
            ("end".into(), integers(panes.iter().map(|(span, _)| span.end))),
            ("first_row".into(), integers(panes.iter().map(|(_, cell)| cell.born as i64))),
        ];
        let slots: Vec<_> = panes.iter().map(|(_, cell)| cell.slot).collect();
        for (index, (state, aggregate)) in plan.metrics.states.plans.iter().zip(&self.slots.aggregates).enumerate() {
            pane_table.extend(
                aggregate
                    .save(&slots)?
                    .into_iter()
                    .map(|(name, column)| (format!("{index}.{}.{name}", state.name()), column)),
            );
        }
        Ok([table(key_table.collect())?, table(pane_table)?])
    }

    /// Loads keys that are this shard's, and their panes.
    fn load(&mut self, keys: &[ArrayRef], panes: &[ArrayRef], now: i64) -> Result<()> {
        let plan = self.plan.clone();
        let (names, keys) = keys.split_at(plan.keys.fields.len());
        let (rows, mut ids) = (keys[0].len(), vec![]);
        self.table.ids(&plan.keys.encode(names, rows)?, 0..rows, &mut ids);
        self.grow_keys();
        let mut spans = integers_of(&panes[0]).iter().zip(integers_of(&panes[1])).zip(integers_of(&panes[2]));
        let mut slots = vec![];
        for ((&id, &clock), &count) in ids.iter().zip(integers_of(&keys[0])).zip(integers_of(&keys[1])) {
            let key = &mut self.keys[id as usize];
            key.clock = clock;
            for ((&start, &end), &born) in spans.by_ref().take(count as usize) {
                slots.push(self.slots.take());
                key.open.insert(Window::new(start, end), Cell { slot: slots[slots.len() - 1], born: born as u64 });
            }
        }
        if let [_, _, starts, ends, ties, filled, carried, unreported_starts, unreported_ends, weights] = keys {
            let carried = match plan.fill.as_ref().and_then(|fill| fill.codec.as_ref()) {
                Some(codec) => codec.encode_values::<Bytes>(carried)?,
                None => vec![None; rows],
            };
            let times = |column| unlist(column, |times| Ok(integers_of(times).to_vec()));
            let (unreported_starts, unreported_ends) = (times(unreported_starts)?, times(unreported_ends)?);
            let nexts = starts.as_primitive::<Int64Type>().iter().zip(ends.as_primitive::<Int64Type>());
            for (row, ((&id, carried), (start, end))) in ids.iter().zip(carried).zip(nexts).enumerate() {
                let trail = self.keys[id as usize].trail();
                (trail.next, trail.carried) = (start.zip(end).map(|(start, end)| Window::new(start, end)), carried);
                (trail.tie, trail.filled) = (integers_of(ties)[row] as u64, integers_of(filled)[row] as u64);
                trail.unreported = unreported_starts[row]
                    .iter()
                    .zip(&unreported_ends[row])
                    .map(|(&start, &end)| Window::new(start, end))
                    .collect();
                trail.weight = weights.as_primitive::<Decimal128Type>().value(row);
                if !trail.unreported.is_empty() {
                    self.changed.insert(id, now);
                }
            }
        }
        let mut columns = &panes[3..];
        for aggregate in self.slots.ready() {
            let (own, rest) = columns.split_at(aggregate.save(&[])?.len());
            aggregate.load(&slots, own)?;
            columns = rest;
        }
        Ok(())
    }
}

/// Whether keys carry anything but a clock and panes.
fn has_trails(plan: &Plan) -> bool {
    let overlapping = plan.grid().is_some_and(|grid| !grid.tumbling);
    overlapping
        || plan.fill.is_some()
        || plan.update.is_some()
        || matches!(plan.windows, crate::plan::Windows::Bars { .. })
}

impl Engine {
    /// Writes all state to `sink`, for [`EngineBuilder::restore`](super::EngineBuilder::restore).
    /// The closed windows must have been taken first. Resume the input at row `stats().rows`.
    ///
    /// ```
    /// # use panewise::{Engine, Job, arrow::datatypes::*};
    /// # let schema = std::sync::Arc::new(Schema::new(vec![Field::new("t", DataType::Date32, true)]));
    /// # let job = Job::builder().time("t").size("1w").metric("count(*)").build()?;
    /// # let mut engine = Engine::new(&job, schema.clone())?;
    /// let mut saved = vec![];
    /// engine.snapshot(&mut saved)?;
    /// let resumed = Engine::builder(&job, schema).threads(4).restore(&saved)?;
    /// assert_eq!(resumed.stats(), engine.stats());
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn snapshot(&mut self, sink: impl Write) -> Result<()> {
        self.step(|_| Ok(()))?;
        if !self.ready.is_empty() {
            return Err(Error::Unusable(
                "closed windows are waiting, and a snapshot would lose them; take the output first".into(),
            ));
        }
        let known = |instant: i64| (instant != NEVER).then_some(instant);
        let (job, tick) = (self.plan().job.identity().clone(), self.tick_nanos());
        let header = Header {
            job,
            tick,
            stats: self.stats(),
            clock: known(self.clock),
            watermark: known(self.floor),
            first_time: self.first_time,
        };
        let mut writer = container::Writer::new(sink)?;
        writer.section(&serde_json::to_vec(&header).map_err(std::io::Error::other)?)?;
        // At least one pair is written, so that even an empty snapshot tells its schema.
        for lane in &mut self.lanes {
            let (shard, mut group, mut panes) = (&mut lane.shard, vec![], 0);
            let mut ids = shard.used_keys().into_iter().peekable();
            loop {
                while let Some(id) = ids.next_if(|_| panes < PANES_IN_A_TABLE) {
                    panes += 1 + shard.keys[id as usize].panes_from(NEVER, &shard.sealed).count();
                    group.push(id);
                }
                shard.save(&group)?.iter().try_for_each(|table| writer.section(&encode(table)?))?;
                (group, panes) = (vec![], 0);
                if ids.peek().is_none() {
                    break;
                }
            }
        }
        writer.finish()
    }

    pub(super) fn load(&mut self, snapshot: &[u8]) -> Result<()> {
        let sections = container::sections(snapshot)?;
        let (header, tables) = sections
            .split_first()
            .filter(|(_, tables)| tables.len() % 2 == 0)
            .ok_or_else(|| damaged("a section is missing"))?;
        let header: Header = serde_json::from_slice(header).map_err(damaged)?;
        let (saved, own) = (&header.job, self.plan().job.identity());
        if let Some(name) = saved.keys().chain(own.keys()).find(|name| saved.get(*name) != own.get(*name)) {
            let show = |values: Option<&Vec<String>>| values.map_or("unstated".into(), |values| values.join("; "));
            let (was, is) = (show(saved.get(name)), show(own.get(name)));
            return Err(Error::Snapshot(format!(
                "the snapshot is of another job: {name} was {was} and is now {is}; restore the old job, or start afresh"
            )));
        }
        if header.tick != self.tick_nanos() {
            return Err(Error::Snapshot(
                "the snapshot is of another schema: the time column's unit differs; cast it to the old one".into(),
            ));
        }
        (self.stats, self.clock, self.floor) =
            (header.stats, header.clock.unwrap_or(NEVER), header.watermark.unwrap_or(NEVER));
        if let Some(time) = header.first_time {
            self.place_grid(time);
        }
        // Arrow's decoder may panic on bytes that were made to match the checksum.
        catching(|| tables.chunks(2).try_for_each(|pair| self.load_tables(pair[0], pair[1]))).map_err(damaged)??;
        let (round, driven) = (self.new_round(Timeline::default(), self.stream_mark()), self.floor != NEVER);
        on_lanes(&mut self.lanes, self.pool.as_deref(), |_, lane| {
            lane.shard.timed |= driven;
            lane.shard.set_timers(lane.shard.used_keys(), &round);
            lane.shard.forget(&round);
            Ok(())
        })
    }

    fn load_tables(&mut self, keys: &[u8], panes: &[u8]) -> Result<()> {
        let (plan, like, now) = (self.plan().clone(), self.lanes[0].shard.save(&[])?, self.preparer.now());
        let (keys, panes) = (decode(keys, &like[0])?, decode(panes, &like[1])?);
        let names = &keys.columns()[..plan.keys.fields.len()];
        let mut offsets = vec![0_u32];
        for &count in integers_of(keys.column(names.len() + 1)) {
            let end = u32::try_from(count).ok().and_then(|count| count.checked_add(offsets[offsets.len() - 1]));
            offsets.push(end.ok_or_else(|| damaged("a count of panes is out of range"))?);
        }
        if offsets[keys.num_rows()] as usize != panes.num_rows() {
            return Err(damaged("its keys and panes do not agree"));
        }
        let owned = plan.keys.encode(names, keys.num_rows())?.partition(self.lanes.len());
        on_lanes(&mut self.lanes, self.pool.as_deref(), |index, lane| {
            let own_panes = UInt32Array::from_iter_values(
                owned[index]
                    .iter()
                    .flat_map(|&row| offsets[row as usize]..offsets[row as usize + 1])
                    .collect::<Vec<_>>(),
            );
            let own_keys = UInt32Array::from(owned[index].clone());
            lane.shard.load(
                &take_arrays(keys.columns(), &own_keys, None)?,
                &take_arrays(panes.columns(), &own_panes, None)?,
                now,
            )
        })
    }
}
