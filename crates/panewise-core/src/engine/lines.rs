//! `--fill linear`: a null lies on the line between the key's nearest windows that have a value.
//!
//! ```text
//! window    1     2      3      4
//! a         1.0   null   empty  4.0     2 and 3 wait until 4 has closed, and come out just before it
//! ```
//!
//! A key's windows stay in order, so those behind one that waits do so too. The outlet previews the full window at
//! the end of a gap, which spares the empty ones a wait here unless that has a null.

use std::collections::VecDeque;

use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, interleave, take};
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Float64Array, StructArray, UInt32Array, new_empty_array};
use arrow_schema::{DataType, Field, Fields};
use smallvec::SmallVec;

use super::round::{Cause, Order};
use crate::Result;
use crate::aggregate::columns::{floats, integers, integers_of, lists};
use crate::aggregate::{RowKind, Saved};
use crate::key::KeyId;
use crate::plan::{Plan, with_one_nan};
use crate::value::{Bytes, Codec, Value};

/// A value for each line.
type Values = SmallVec<[Option<f64>; 2]>;

/// A value, and the end of its window.
#[derive(Clone, Copy)]
struct Anchor {
    end: i64,
    value: f64,
}

impl Anchor {
    fn towards(self, later: Self, end: i64) -> f64 {
        // Between equal values there is no arithmetic, which would make NaN of two infinities.
        if self.value == later.value {
            return self.value;
        }
        self.value + (later.value - self.value) * end.abs_diff(self.end) as f64 / later.end.abs_diff(self.end) as f64
    }
}

/// One metric of one key.
#[derive(Clone, Copy, Default)]
struct Line {
    last: Option<Anchor>,
    /// From a preview until its window's turn.
    next: Option<Anchor>,
    /// How many of the key's newest waiting windows lack this value.
    lacking: usize,
}

/// Where a window's columns are.
enum Source {
    /// In this row of those that are being passed.
    Passing(usize),
    Encoded(Bytes),
}

struct Waiting {
    source: Source,
    order: Order,
    values: Values,
}

#[derive(Default)]
struct KeyLines {
    lines: SmallVec<[Line; 1]>,
    waiting: VecDeque<Waiting>,
    is_previewed: bool,
}

impl KeyLines {
    /// Draws a line up to its next value.
    fn reach(&mut self, index: usize, anchor: Anchor) {
        let line = &mut self.lines[index];
        for window in self.waiting.iter_mut().rev().take(std::mem::take(&mut line.lacking)) {
            window.values[index] = line.last.map(|last| last.towards(anchor, window.order.end));
        }
    }

    /// Takes the key's next window, and puts in the values that are known.
    fn take(&mut self, kind: RowKind, end: i64, values: &mut Values) {
        self.lines.resize(values.len(), Line::default());
        for (index, value) in values.iter_mut().enumerate() {
            let anchor = value.map(|value| Anchor { end, value });
            if let Some(anchor) = anchor {
                self.reach(index, anchor);
            }
            let line = &mut self.lines[index];
            match kind {
                RowKind::Preview => line.next = anchor,
                RowKind::Filled if self.is_previewed => {
                    *value = line.last.zip(line.next).map(|(last, next)| last.towards(next, end));
                }
                // Only after the key's last full window does an empty one come without a preview.
                RowKind::Filled => *line = Line::default(),
                _ => *line = Line { last: anchor.or(line.last), next: None, ..*line },
            }
        }
        if kind != RowKind::Filled {
            self.is_previewed = kind == RowKind::Preview;
        }
    }

    /// Queues a window that has been [taken](Self::take), and moves those that lack nothing to `ready`.
    fn queue(&mut self, window: Waiting, ready: &mut Vec<Waiting>) {
        for (line, value) in self.lines.iter_mut().zip(&window.values) {
            line.lacking += usize::from(value.is_none() && line.last.is_some());
        }
        let lacking = self.lines.iter().map(|line| line.lacking).max().unwrap_or(0);
        if lacking == 0 && self.waiting.is_empty() {
            ready.push(window);
            return;
        }
        let order = window.order;
        self.waiting.push_back(window);
        let complete = self.waiting.len() - lacking;
        ready.extend(self.waiting.drain(..complete).map(|window| Waiting { order, ..window }));
    }
}

/// Windows in the order of the output.
pub(super) struct Windows {
    /// Those that [`Metrics::evaluate`](crate::plan::Metrics::evaluate) leads with, the metrics, and the calls if
    /// they are needed again.
    pub columns: Vec<ArrayRef>,
    pub orders: Vec<Order>,
}

pub(super) struct Lines {
    /// Which of a window's columns they are.
    columns: Vec<usize>,
    fields: Fields,
    /// By id.
    keys: Vec<KeyLines>,
}

impl Lines {
    /// `None` unless the job fills on a line.
    pub fn new(plan: &Plan) -> Option<Self> {
        let fill = plan.fill.as_ref().filter(|fill| !fill.lines.is_empty())?;
        let metrics = &plan.metrics;
        let leading = metrics.leading_types.len();
        let kinds = metrics.leading_types.iter().chain(metrics.fields.iter().map(|(field, _)| field.data_type()));
        let kinds = kinds.chain(metrics.call_types.iter().filter(|_| fill.recomputes));
        let fields = kinds.enumerate().map(|(index, kind)| Field::new(index.to_string(), kind.clone(), true)).collect();
        Some(Self { columns: fill.lines.iter().map(|index| leading + index).collect(), fields, keys: vec![] })
    }

    fn codec(&self) -> Result<Codec> {
        Codec::exact(&DataType::Struct(self.fields.clone()))
    }

    fn of_key(&mut self, key: KeyId) -> &mut KeyLines {
        if key as usize >= self.keys.len() {
            self.keys.resize_with(key as usize + 1, KeyLines::default);
        }
        &mut self.keys[key as usize]
    }

    /// Takes `windows`, and gives those that are complete now. One that is not `shown` only lends its values.
    pub fn pass(
        &mut self,
        windows: Windows,
        keys: &[KeyId],
        kinds: &[RowKind],
        shown: &BooleanBuffer,
    ) -> Result<Windows> {
        let floats = self.columns.iter().map(|&column| cast(&windows.columns[column], &DataType::Float64));
        let floats = floats.collect::<Result<Vec<_>, _>>()?;
        let floats: Vec<_> = floats.iter().map(|column| column.as_primitive::<Float64Type>()).collect();
        let mut ready = Vec::with_capacity(keys.len());
        for (row, ((&key, &kind), &order)) in keys.iter().zip(kinds).zip(&windows.orders).enumerate() {
            let values = floats.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect();
            let mut window = Waiting { source: Source::Passing(row), order, values };
            if kind == RowKind::Provisional {
                if shown.value(row) {
                    ready.push(window);
                }
                continue;
            }
            let own = self.of_key(key);
            own.take(kind, order.end, &mut window.values);
            if shown.value(row) {
                own.queue(window, &mut ready);
            }
        }
        self.encode_waiting(&windows.columns, keys)?;
        self.assemble(&windows.columns, ready)
    }

    /// Gives the windows of `keys` that still wait a copy of their row of `columns`.
    fn encode_waiting(&mut self, columns: &[ArrayRef], keys: &[KeyId]) -> Result<()> {
        let is_passing = |window: &&mut Waiting| matches!(window.source, Source::Passing(_));
        let mut rows = vec![];
        let mut places = vec![];
        for &key in keys {
            let waiting = &mut self.of_key(key).waiting;
            let count = waiting.len();
            for (back, window) in waiting.iter_mut().rev().take_while(is_passing).enumerate() {
                if let Source::Passing(row) = std::mem::replace(&mut window.source, Source::Encoded(Bytes::default())) {
                    rows.push(row as u32);
                    places.push((key, count - 1 - back));
                }
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let all = StructArray::try_new(self.fields.clone(), columns.to_vec(), None)?;
        let encoded = self.codec()?.encode_values(&take(&all, &UInt32Array::from(rows), None)?)?;
        for ((key, place), bytes) in places.into_iter().zip(encoded) {
            self.keys[key as usize].waiting[place].source = Source::Encoded(bytes.unwrap_or_default());
        }
        Ok(())
    }

    /// The columns of `windows`, whose rows that are not encoded are in `passing`.
    fn assemble(&self, passing: &[ArrayRef], windows: Vec<Waiting>) -> Result<Windows> {
        let mut encoded = vec![];
        let mut places = Vec::with_capacity(windows.len());
        for window in &windows {
            match &window.source {
                Source::Passing(row) => places.push((0, *row)),
                Source::Encoded(bytes) => {
                    places.push((1, encoded.len()));
                    encoded.push(Some(bytes));
                }
            }
        }
        let decoded = (!encoded.is_empty()).then(|| self.codec()?.decode_values(encoded.into_iter())).transpose()?;
        let mut columns = vec![];
        for (index, field) in self.fields.iter().enumerate() {
            let none = new_empty_array(field.data_type());
            let waited = decoded.as_ref().map_or(&none, |rows| rows.as_struct().column(index));
            columns.push(match self.columns.iter().position(|column| *column == index) {
                Some(line) => {
                    cast(&with_one_nan(floats(windows.iter().map(|window| window.values[line]))), field.data_type())?
                }
                None => interleave(&[passing.get(index).unwrap_or(&none), waited], &places)?,
            });
        }
        Ok(Windows { columns, orders: windows.iter().map(|window| window.order).collect() })
    }

    /// Ends `keys`, or all. Their windows that still wait come out with nulls, after all others.
    pub fn end(&mut self, keys: Option<&[KeyId]>) -> Result<Windows> {
        let ended = match keys {
            Some(keys) => keys.iter().map(|&key| std::mem::take(self.of_key(key))).collect(),
            None => std::mem::take(&mut self.keys),
        };
        let last = |window: Waiting| Waiting { order: Order { cause: Cause::LAST, ..window.order }, ..window };
        let mut windows: Vec<_> = ended.into_iter().flat_map(|key| key.waiting).map(last).collect();
        windows.sort_by_key(|window| window.order);
        self.assemble(&[], windows)
    }

    /// Columns with a row for each of `keys`.
    pub fn save(&self, keys: &[KeyId]) -> Result<Saved> {
        let none = KeyLines::default();
        let own = || keys.iter().map(|&key| self.keys.get(key as usize).unwrap_or(&none));
        let count = self.columns.len();
        let anchors = || own().flat_map(|key| (0..count).map(|index| key.lines.get(index).and_then(|line| line.last)));
        let waiting = || own().flat_map(|key| &key.waiting);
        let by_line = |column| lists(own().map(|_| count), column);
        let by_window = |each: usize, column| lists(own().map(|key| key.waiting.len() * each), column);
        let rows = waiting().map(|window| if let Source::Encoded(bytes) = &window.source { Some(bytes) } else { None });
        Ok(vec![
            ("line_ends", by_line(integers(anchors().map(|anchor| anchor.map_or(0, |anchor| anchor.end))))?),
            ("line_values", by_line(floats(anchors().map(|anchor| anchor.map(|anchor| anchor.value))))?),
            ("waiting_ends", by_window(1, integers(waiting().map(|window| window.order.end)))?),
            ("waiting_ties", by_window(1, integers(waiting().map(|window| window.order.tie as i64)))?),
            ("waiting_values", by_window(count, floats(waiting().flat_map(|window| window.values.iter().copied())))?),
            ("waiting", by_window(1, self.codec()?.decode_values(rows)?)?),
        ])
    }

    /// `columns` have the types that [`save`](Self::save) gives.
    pub fn load(&mut self, keys: &[KeyId], columns: &[ArrayRef]) -> Result<()> {
        let codec = self.codec()?;
        let count = self.columns.len();
        for (row, &key) in keys.iter().enumerate() {
            let [ends, values, waiting_ends, ties, waiting_values, rows] =
                [0, 1, 2, 3, 4, 5].map(|column| columns[column].as_list::<i64>().value(row));
            let mut waiting_values = waiting_values.as_primitive::<Float64Type>().iter();
            let orders = integers_of(&waiting_ends).iter().zip(integers_of(&ties));
            let rows = if rows.is_empty() { vec![] } else { codec.encode_values(&rows)? };
            let window = |((&end, &tie), bytes): ((&i64, &i64), Option<Bytes>)| Waiting {
                source: Source::Encoded(bytes.unwrap_or_default()),
                order: Order { cause: Cause::LAST, end, tie: tie as u64 },
                values: waiting_values.by_ref().take(count).collect(),
            };
            let waiting: VecDeque<_> = orders.zip(rows).map(window).collect();
            let line = |(index, (&end, value)): (usize, (&i64, Option<f64>))| {
                let lacking =
                    waiting.iter().rev().take_while(|window| value.is_some() && window.values[index].is_none());
                Line { last: value.map(|value| Anchor { end, value }), next: None, lacking: lacking.count() }
            };
            let values: &Float64Array = values.as_primitive();
            let lines = integers_of(&ends).iter().zip(values).enumerate().map(line).collect();
            *self.of_key(key) = KeyLines { lines, waiting, is_previewed: false };
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        let window = |window: &Waiting| match &window.source {
            Source::Encoded(bytes) => size_of::<Waiting>() + bytes.heap_bytes(),
            Source::Passing(_) => size_of::<Waiting>(),
        };
        let lines = self.keys.len() * (size_of::<KeyLines>() + (self.columns.len() - 1) * size_of::<Line>());
        lines + self.keys.iter().flat_map(|key| &key.waiting).map(window).sum::<usize>()
    }
}
