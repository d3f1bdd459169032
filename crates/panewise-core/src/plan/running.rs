//! `prev`, `deltas` and `cumsum` under an unbounded window, at a constant cost for each row.
//!
//! All such windows begin with the key's first event, so an event's value is the same in each. It is worked out
//! once, from a value that the key carries on, and then goes to an ordinary state.

use std::sync::Arc;

use arrow::compute::{cast, interleave, take};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, LargeBinaryArray, StructArray, UInt32Array};
use arrow_schema::{DataType, Field, Fields};

use super::full::{FullPlan, Reducer};
use crate::Result;
use crate::aggregate::columns::{integers, integers_of, lists, unlist};
use crate::aggregate::full::Evaluator;
use crate::aggregate::{Change, KeySlots, Moves, Roller, Rows, Saved, Slot, TRASH, Turnover, bytes_in_use};
use crate::expr::sequence::Sequence;
use crate::key::KeyId;
use crate::value::{Bytes, Codec, Value};

/// A full aggregate whose function is built in, and that has neither `DISTINCT` nor `ORDER BY`.
#[derive(Debug)]
pub(super) struct RunningPlan {
    full: FullPlan,
    /// Encodes what a key carries, as a struct with a field for each sequence.
    carried: Codec,
    fields: Fields,
}

impl RunningPlan {
    pub fn new(full: FullPlan) -> Result<Self> {
        let results = &full.schema.fields()[full.schema.fields().len() - full.sequences.len()..];
        let fields: Fields =
            results.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect();
        Ok(Self { carried: Codec::exact(&DataType::Struct(fields.clone()))?, fields, full })
    }

    /// Gives `inner` the `events`, which are in order within each key. `carried` has a row for each run of one
    /// key's, and so has the result.
    fn feed(&self, events: &[Entering], carried: &StructArray, inner: &mut dyn Roller) -> Result<ArrayRef> {
        let Reducer::BuiltIn(inputs, state) = &self.full.reducer else { return Ok(Arc::new(carried.clone())) };
        let runs = Runs::of(events);
        let mut columns =
            self.full.decode(LargeBinaryArray::from_iter_values(events.iter().map(|event| &event.row)))?;
        let mut carried_on = vec![];
        for ((sequence, argument), carried) in self.full.sequences.iter().zip(carried.columns()) {
            let values = cast(&argument.evaluate(&self.full.batch_of(&columns)?)?, carried.data_type())?;
            let values = interleave(&[carried, &values], &runs.sources)?;
            let results = sequence.evaluate(&values, &runs.numbers)?;
            carried_on.push(take(if *sequence == Sequence::Prev { &values } else { &results }, &runs.lasts, None)?);
            columns.push(take(&results, &runs.events, None)?);
        }
        let (batch, events) = self.full.filtered(&columns, events.iter().collect())?;
        let slots: Vec<_> = events.iter().map(|event| event.slot).collect();
        let times: Vec<_> = events.iter().map(|event| event.time).collect();
        let started = inputs.start(&batch)?;
        state.feed_to(&mut |rows| inner.add(rows), &inputs.feed(&started, &slots, &times), 0..slots.len())?;
        Ok(Arc::new(StructArray::try_new(self.fields.clone(), carried_on, None)?))
    }
}

impl Evaluator for RunningPlan {
    fn rows(&self) -> &Codec {
        self.full.rows()
    }

    fn result(&self) -> &DataType {
        self.full.result()
    }

    fn evaluate(&self, rows: LargeBinaryArray, windows: Vec<Slot>, count: usize) -> Result<ArrayRef> {
        self.full.evaluate(rows, windows, count)
    }

    fn running(self: Arc<Self>) -> Option<Box<dyn Roller>> {
        let Reducer::BuiltIn(_, state) = &self.full.reducer else { return None };
        let inner = state.roller(true);
        Some(Box::new(Running { plan: self, inner, waiting: vec![], carried: vec![] }))
    }
}

struct Entering {
    key: KeyId,
    slot: Slot,
    time: i64,
    row: Bytes,
}

/// Each key's events, after one row that stands for all of its earlier ones.
struct Runs {
    /// For each row: whether it is an event, and which key or event it is.
    sources: Vec<(usize, usize)>,
    /// The run of each row.
    numbers: Vec<u32>,
    /// The rows that are events, and those that end a run.
    events: UInt32Array,
    lasts: UInt32Array,
}

impl Runs {
    fn of(events: &[Entering]) -> Self {
        let mut sources = vec![];
        let mut numbers = vec![];
        let mut rows = vec![];
        let mut lasts = vec![];
        for (number, run) in events.chunk_by(|a, b| a.key == b.key).enumerate() {
            sources.push((0, number));
            for _ in run {
                sources.push((1, rows.len()));
                rows.push(sources.len() as u32 - 1);
            }
            numbers.resize(sources.len(), number as u32);
            lasts.push(sources.len() as u32 - 1);
        }
        Self { sources, numbers, events: rows.into(), lasts: lasts.into() }
    }
}

struct Running {
    plan: Arc<RunningPlan>,
    inner: Box<dyn Roller>,
    /// By slot: the time and the columns of each event that has not entered.
    waiting: Vec<(i64, Bytes)>,
    /// By key.
    carried: Vec<Option<Bytes>>,
}

impl Running {
    fn enter(&mut self, changes: &[Change]) -> Result<()> {
        let mut events = vec![];
        let mut key = 0;
        for &change in changes {
            match change {
                Change::Turn(next) => key = next,
                Change::Enter { slot, .. } => {
                    let (time, row) = std::mem::take(&mut self.waiting[slot as usize]);
                    events.push(Entering { key, slot, time, row });
                }
                Change::Answer { .. } | Change::Keep(_) => {}
            }
        }
        if events.is_empty() {
            return Ok(());
        }
        events.sort_by_key(|event| event.key);
        let keys: Vec<_> = events.chunk_by(|a, b| a.key == b.key).map(|run| run[0].key).collect();
        let carried = self.plan.feed(&events, self.carried_by(&keys)?.as_struct(), &mut *self.inner)?;
        self.carry(&keys, &carried)
    }

    fn carried_by(&self, keys: &[KeyId]) -> Result<ArrayRef> {
        self.plan.carried.decode_values(keys.iter().map(|&key| self.carried[key as usize].as_ref()))
    }

    fn carry(&mut self, keys: &[KeyId], values: &ArrayRef) -> Result<()> {
        for (&key, value) in keys.iter().zip(self.plan.carried.encode_values(values)?) {
            self.carried[key as usize] = value;
        }
        Ok(())
    }
}

impl Roller for Running {
    fn grow(&mut self, slots: usize, keys: usize) {
        self.inner.grow(slots, keys);
        self.waiting.resize_with(slots, Default::default);
        self.carried.resize(keys, None);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        let column = Bytes::column(&rows.args[0]);
        for (row, (&slot, &time)) in rows.slots.iter().zip(rows.times).enumerate() {
            if slot != TRASH {
                self.waiting[slot as usize] = (time, Bytes::own(column.value(row)));
            }
        }
    }

    fn roll(&mut self, moves: &Moves, turnover: &Turnover) -> Vec<Result<ArrayRef>> {
        if let Err(error) = self.enter(&moves.changes) {
            return vec![Err(error)];
        }
        for &key in &turnover.forgotten {
            self.carried[key as usize] = None;
        }
        turnover.apply(&mut self.waiting);
        self.inner.roll(moves, turnover)
    }

    fn save(&self, keys: &[KeySlots]) -> Result<Saved> {
        let lengths = || keys.iter().map(|key| key.waiting.len());
        let waiting = || keys.iter().flat_map(|key| &key.waiting).map(|&slot| &self.waiting[slot as usize]);
        let rows = self.plan.rows().decode_values(waiting().map(|(_, row)| Some(row)))?;
        let mut columns = vec![
            ("carried", self.carried_by(&keys.iter().map(|key| key.key).collect::<Vec<_>>())?),
            ("waiting_times", lists(lengths(), integers(waiting().map(|(time, _)| *time)))?),
            ("waiting", lists(lengths(), rows)?),
        ];
        columns.extend(self.inner.save(keys)?);
        Ok(columns)
    }

    fn load(&mut self, keys: &[KeySlots], columns: &[ArrayRef]) -> Result<()> {
        self.carry(&keys.iter().map(|key| key.key).collect::<Vec<_>>(), &columns[0])?;
        let times = unlist(&columns[1], |times| Ok(integers_of(times).to_vec()))?.into_iter().flatten();
        let rows = unlist(&columns[2], |rows| self.plan.rows().encode_values::<Bytes>(rows))?.into_iter().flatten();
        for ((&slot, time), row) in keys.iter().flat_map(|key| &key.waiting).zip(times).zip(rows) {
            self.waiting[slot as usize] = (time, row.unwrap_or_default());
        }
        self.inner.load(keys, &columns[3..])
    }

    fn bytes(&self, spare: usize) -> usize {
        let values = self.waiting.iter().map(|(_, row)| row).chain(self.carried.iter().flatten());
        let owned: usize = values.map(Value::heap_bytes).sum();
        self.inner.bytes(spare) + bytes_in_use(&self.waiting, spare) + size_of_val(&self.carried[..]) + owned
    }
}
