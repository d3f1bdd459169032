//! A whole snapshot: its header, and its tables divided among the shards.

use std::io::Write;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::container::{self, damaged};
use super::fit::{Fit, Leeway};
use super::header::{Header, SavedCall, identity, ranges};
use super::table::{Table, encoded_keys};
use super::{cells, remembered, rolling, states, version2, version3};
use crate::Result;
use crate::engine::backlog::Backlog;
use crate::engine::executor::Executor;
use crate::engine::shard::Halves;
use crate::engine::stream::Stream;
use crate::error::catching;
use crate::plan::Plan;
use crate::watermark::NEVER;

/// What a stage's snapshot holds besides its executor and its stream.
pub(in crate::engine) struct Besides<'a> {
    /// The index of the stage that it reads.
    pub source: Option<usize>,
    /// The rows that wait for other keys, and how many have been output after that.
    pub held: Vec<RecordBatch>,
    pub grouped_rows: u64,
    /// In the first stage's, the snapshots of the others.
    pub later: Vec<&'a [u8]>,
}

fn encode_rows(rows: &RecordBatch) -> Result<Vec<u8>> {
    let names = rows.schema_ref().fields().iter().map(|field| format!("row.{}", field.name()));
    Table::encode(names.zip(rows.columns().iter().cloned()).collect())
}

fn decode_rows(bytes: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    let rows = Table::decode(bytes)?;
    let columns = schema.fields().iter().map(|field| rows.values(&format!("row.{}", field.name()), field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}

pub(in crate::engine) fn save(
    executor: &mut Executor,
    stream: &Stream,
    besides: &Besides<'_>,
    sink: impl Write,
) -> Result<()> {
    let plan = executor.plan().clone();
    let known = |instant: i64| (instant != NEVER).then_some(instant);
    let backlog = executor.backlog_mut().map(Backlog::batches).transpose()?.unwrap_or_default().to_vec();
    let mut remembered = vec![];
    for shard in executor.shards_mut() {
        remembered::save(&plan, shard.ledger_mut(), &mut remembered)?;
    }
    let calls = plan.metrics.call_texts.iter().enumerate();
    let header = Header {
        job: identity(&plan),
        states: states::numbers_by_metric(&plan),
        calls: calls
            .map(|(index, text)| SavedCall { text: text.clone(), added_at: plan.metrics.added_at(index) })
            .collect(),
        ranges: ranges(&plan),
        selected: plan.metrics.selected.clone(),
        tick: plan.axis.tick,
        stats: executor.stats(),
        clock: known(stream.watermark().clock()),
        watermark: known(stream.watermark().floor()),
        earlier_watermark: known(stream.watermark().earlier_mark()),
        first_time: stream.first_time(),
        backlog: backlog.len(),
        remembered: remembered.len(),
        held: besides.held.len(),
        later: besides.later.len(),
        source: besides.source,
        grouped_rows: besides.grouped_rows,
    };
    let mut writer = container::Writer::new(sink)?;
    writer.section(&serde_json::to_vec(&header).map_err(std::io::Error::other)?)?;
    for rows in &backlog {
        writer.section(&encode_rows(rows)?)?;
    }
    for table in remembered {
        writer.section(&table)?;
    }
    for rows in &besides.held {
        writer.section(&encode_rows(rows)?)?;
    }
    for snapshot in &besides.later {
        writer.section(snapshot)?;
    }
    for shard in executor.shards_mut() {
        let write = |table: &[u8]| writer.section(table);
        match shard.halves_mut() {
            Halves::Cells(router, relay) => cells::save(&plan, router, &relay.calculator(), write)?,
            Halves::Rolling(router, relay) => rolling::save(&plan, router, &relay.calculator(), write)?,
        }
    }
    writer.finish()
}

/// `now` is the wall time.
pub(in crate::engine) fn load<'a>(
    executor: &mut Executor,
    stream: &mut Stream,
    snapshot: &'a [u8],
    leeway: Leeway,
    now: i64,
) -> Result<Besides<'a>> {
    let plan = executor.plan().clone();
    let (version, sections) = container::read(snapshot)?;
    let missing = || damaged("a section is missing");
    let (header, mut tables) = sections.split_first().ok_or_else(missing)?;
    let mut header: Header = serde_json::from_slice(header).map_err(damaged)?;
    let backlog = tables.split_off(..header.backlog).ok_or_else(missing)?;
    let remembered = tables.split_off(..header.remembered).ok_or_else(missing)?;
    let held = tables.split_off(..header.held).ok_or_else(missing)?;
    let later = tables.split_off(..header.later).filter(|_| tables.len() % 2 == 0).ok_or_else(missing)?;
    if version < 4 && plan.probes.is_some() {
        header.part_the_sides();
    }
    let fit = Fit::of(&plan, &header, version, leeway)?;
    plan.metrics.note_added(fit.added_at.clone());
    executor.resume_stats(header.stats);
    let watermark = stream.watermark_mut();
    watermark.advance_clock(header.clock.unwrap_or(NEVER));
    watermark.raise_floor(header.watermark.unwrap_or(NEVER));
    watermark.raise_earlier_mark(header.earlier_watermark.unwrap_or(NEVER));
    if let Some(rule) = fit.earlier_rule {
        watermark.keep_marks_of(rule);
    }
    if let Some(time) = header.first_time {
        stream.begin(time);
        executor.place_grid(time);
    }
    let load_tables = || {
        for rows in backlog {
            let backlog =
                executor.backlog_mut().ok_or_else(|| damaged("it has waiting rows, and its job keeps none"))?;
            backlog.push(decode_rows(rows, &backlog.schema())?)?;
        }
        for pair in tables.chunks(2) {
            let mut keys = Table::decode(pair[0])?;
            if version < 3 && plan.grid().is_some() {
                keys = version2::upgraded(keys, &plan)?;
            }
            if version < 4 && plan.rolling().is_some() {
                keys = version3::upgraded(&keys)?;
            }
            load_pair(&plan, executor, &keys, &Table::decode(pair[1])?, &fit, version, now)?;
        }
        for table in remembered {
            remembered::load(&plan, executor, &Table::decode(table)?)?;
        }
        let held = held.iter().map(|rows| decode_rows(rows, &plan.output)).collect::<Result<_>>()?;
        Ok(Besides { source: header.source, held, grouped_rows: header.grouped_rows, later: later.to_vec() })
    };
    // Arrow's decoder may panic on bytes that were made to match the checksum.
    catching(load_tables).map_err(damaged)?
}

fn load_pair(
    plan: &Plan,
    executor: &mut Executor,
    keys: &Table,
    panes: &Table,
    fit: &Fit,
    version: u32,
    now: i64,
) -> Result<()> {
    let mut offsets = vec![0_u32];
    for &count in keys.integers("panes")? {
        let end = u32::try_from(count).ok().and_then(|count| count.checked_add(offsets[offsets.len() - 1]));
        offsets.push(end.ok_or_else(|| damaged("a count of panes is out of range"))?);
    }
    if offsets[keys.rows()] as usize != panes.rows() {
        return Err(damaged("its keys and panes do not agree"));
    }
    let owned = encoded_keys(plan, keys)?.partition(executor.shards_mut().len());
    executor.on_shards(|index, shard| {
        let own_panes = owned[index].iter().flat_map(|&row| offsets[row as usize]..offsets[row as usize + 1]);
        let keys = keys.take(owned[index].clone())?;
        let panes = panes.take(own_panes.collect())?;
        match shard.halves_mut() {
            Halves::Cells(router, relay) => cells::load(plan, router, &mut relay.calculator(), &keys, &panes, fit, now),
            Halves::Rolling(router, relay) => rolling::load(plan, router, &mut relay.calculator(), &keys, fit, version),
        }
    })
}
