//! Saving and loading all state, as tables of keys and of panes that say nothing of shards or slots.

mod container;
mod tables;

use std::collections::BTreeMap;
use std::io::Write;

use arrow::buffer::Buffer;
use arrow::compute::take_arrays;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use arrow_array::{RecordBatch, UInt32Array};
use container::damaged;
use serde::{Deserialize, Serialize};

use super::prepare::Timeline;
use super::round::on_lanes;
use super::{Engine, Stats};
use crate::aggregate::integers_of;
use crate::error::catching;
use crate::value::plain_type;
use crate::watermark::NEVER;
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
