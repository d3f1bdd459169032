//! How far the engine has got in each input.

use std::fmt;

use arrow::buffer::BooleanBuffer;

use super::checkpoint::Times;
use super::summary::PartitionPosition;
use crate::input::{Dataset, MessageAddress, Offsets, Origin, SavedOffsets, Spot, TopicTable};

/// The lines of the input that one batch was made from.
pub(super) struct Lines {
    pub origin: Origin,
    pub count: u64,
    /// Which of them are rows of the batch, if not all are.
    pub are_rows: Option<BooleanBuffer>,
    /// Those of the rows, before any were skipped as rewritten.
    pub times: Option<Times>,
}

impl Lines {
    /// Which line the row at `position` in the batch is.
    pub fn of_row(&self, position: usize) -> usize {
        self.are_rows.as_ref().and_then(|are_rows| are_rows.set_indices().nth(position)).unwrap_or(position)
    }

    /// Only those of the batch's rows that `are_kept` are rows from now on.
    pub fn keep(&mut self, are_kept: &BooleanBuffer) {
        let were_rows = self.are_rows.take().unwrap_or_else(|| BooleanBuffer::new_set(are_kept.len()));
        let mut answers = are_kept.iter();
        self.are_rows = Some(were_rows.iter().map(|was_row| was_row && answers.next() == Some(true)).collect());
    }
}

/// Where a row is in its input.
#[derive(Clone, Copy)]
pub(super) enum Within {
    /// Its number, from 1.
    Row(u64),
    Message(MessageAddress),
}

impl fmt::Display for Within {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(number) => write!(f, "row {number}"),
            Self::Message(address) => address.fmt(f),
        }
    }
}

/// A row's input, and where it is in that.
#[derive(Clone, Copy)]
pub(super) struct RowPlace<'a> {
    pub name: &'a str,
    pub within: Within,
}

impl fmt::Display for RowPlace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.name, self.within)
    }
}

pub(super) struct Position<'a> {
    dataset: &'a Dataset,
    /// Of all inputs.
    rows: u64,
    /// Those of them that were not decoded by this attempt.
    passed: u64,
    /// For each input, the rows that the engine has had; `None` once it has had all.
    read: Vec<Option<u64>>,
    times: Vec<Option<Times>>,
    /// For each input that is a topic, the offset in each partition after the last that the engine has had.
    offsets: Vec<Vec<i64>>,
    /// Inputs before this one are finished, unless they are merged.
    current: usize,
}

impl<'a> Position<'a> {
    pub fn new(dataset: &'a Dataset, read: Vec<Option<u64>>) -> Self {
        let rows = read.iter().zip(&dataset.inputs).map(|(read, input)| read.or(input.table.rows()).unwrap_or(0)).sum();
        let starts =
            dataset.inputs.iter().map(|input| input.topic.as_ref().map_or(vec![], |topic| topic.starts().into()));
        Self { dataset, rows, passed: rows, times: vec![None; read.len()], offsets: starts.collect(), read, current: 0 }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn passed(&self) -> u64 {
        self.passed
    }

    pub fn read(&self) -> &[Option<u64>] {
        &self.read
    }

    pub fn times(&self) -> &[Option<Times>] {
        &self.times
    }

    /// The place of a line of the next batch.
    pub fn place(&self, origin: &Origin, line: usize) -> RowPlace<'a> {
        let (input, spot) = origin.of_row(line);
        let within = match spot {
            Spot::After(before) => Within::Row(self.read[input].unwrap_or(0) + before as u64 + 1),
            Spot::Message(address) => Within::Message(address),
        };
        RowPlace { name: &self.dataset.inputs[input].name, within }
    }

    /// Each topic with its name, and where each of its partitions goes on.
    fn topics(&self) -> impl Iterator<Item = (&str, &TopicTable, Vec<i64>)> {
        self.dataset.inputs.iter().zip(&self.offsets).filter_map(|(input, offsets)| {
            let topic = input.topic.as_deref()?;
            let partitions = 0..offsets.len().max(topic.ends().len());
            let next =
                partitions.map(|partition| topic.resumption(partition, offsets.get(partition).copied().unwrap_or(0)));
            Some((input.name.as_str(), topic, next.collect()))
        })
    }

    pub fn saved_offsets(&self) -> SavedOffsets {
        let saved = |(_, topic, next): (_, &TopicTable, Vec<i64>)| {
            let next = next.into_iter().enumerate().map(|(partition, next)| (partition.to_string(), next)).collect();
            (topic.key().into(), Offsets { cluster: topic.cluster().map(Into::into), next })
        };
        self.topics().map(saved).collect()
    }

    pub fn of_partitions(&self) -> Vec<PartitionPosition> {
        let mut positions = vec![];
        for (name, topic, next) in self.topics() {
            let ends = topic.ends();
            for (partition, next_offset) in next.into_iter().enumerate() {
                // The end may be older than the rows that have come.
                let lag = ends.get(partition).map(|end| (end - next_offset).max(0) as u64);
                positions.push(PartitionPosition {
                    input: name.into(),
                    partition: partition.to_string(),
                    next_offset,
                    lag,
                });
            }
        }
        positions
    }

    pub fn advance(&mut self, Lines { origin, count, times, .. }: &Lines) {
        self.rows += count;
        if let (Origin::Input(input), false) = (origin, self.dataset.has_probes()) {
            self.read[std::mem::replace(&mut self.current, *input)..*input].fill(None);
        }
        origin.each_message(&mut |input, MessageAddress { partition, offset }| {
            let offsets = &mut self.offsets[input];
            if offsets.len() <= partition as usize {
                offsets.resize(partition as usize + 1, 0);
            }
            offsets[partition as usize] = offset + 1;
        });
        origin.count(*count, &mut |input, rows| {
            if let Some(read) = &mut self.read[input] {
                *read += rows;
            }
            if let Some(times) = times.filter(|_| rows > 0) {
                self.times[input] = Some(times.with(self.times[input]));
            }
        });
    }

    /// Moves past rows that were pruned.
    pub fn pass(&mut self, input: usize, count: u64) {
        self.passed += count;
        self.advance(&Lines { origin: Origin::Input(input), count, are_rows: None, times: None });
    }

    pub fn end(&mut self) {
        self.read.fill(None);
    }
}
