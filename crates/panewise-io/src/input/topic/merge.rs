//! All partitions of a side's topics as one sequence: always the least next row, and the lowest partition on a tie.
//!
//! That order follows from the messages alone, wherever a reading begins and however they arrive. Its price is that
//! nothing goes on while a partition has no next row, unless `--idle` lets it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef, UInt32Type};
use panewise::Preparer;
use panewise_core::internal::{Chunk, KeyRange, Lane, message, take_ready, times_of_all};
use panewise_kafka::{Messages, Reader};
use rayon::ThreadPool;

use super::table::TopicTable;
use crate::input::origin::{Addresses, Origin};
use crate::input::streaming::Wait;
use crate::input::stretch::{Conformer, LULL, Selection, Stretch, Stretches};
use crate::input::{Dataset, Decoded, Request, without_marks};
use crate::{Error, Result};

/// No more is taken from a partition while this many of its rows wait, or this many batches.
const ENOUGH_ROWS: usize = 8192;
const ENOUGH_BATCHES: usize = 2;

/// Some rows of one partition.
struct Timed {
    /// The selected columns, and then each row's input, partition and offset.
    batch: RecordBatch,
    /// The least integer for a row that has none.
    times: Vec<i64>,
    /// What ended them early.
    fault: Option<Error>,
}

/// What is done on the pool to the messages of one topic.
struct Decoder {
    table: Arc<TopicTable>,
    input: usize,
    request: Request,
    conformer: Conformer,
    preparer: Option<Preparer>,
    tagged: SchemaRef,
}

impl Decoder {
    fn decode(&self, messages: &Messages) -> Result<Timed> {
        let Decoded { batch, fault } = self.table.decode(messages, &self.request)?;
        let batch = self.conformer.finish(&batch)?;
        let rows = batch.num_rows();
        let mut times = Vec::with_capacity(rows);
        match &self.preparer {
            Some(preparer) => add_times(&without_marks(&batch), preparer, &mut times),
            None => times.resize(rows, i64::MIN),
        }
        let tags: [ArrayRef; 3] = [
            Arc::new(UInt32Array::from_value(self.input as u32, rows)),
            Arc::new(UInt32Array::from_value(messages.partition as u32, rows)),
            Arc::new(Int64Array::from(messages.offsets[..rows].to_vec())),
        ];
        let columns = batch.columns().iter().chain(&tags).zip(self.tagged.fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<_, _>>()?;
        Ok(Timed { batch: RecordBatch::try_new(self.tagged.clone(), columns)?, times, fault })
    }
}

/// Rows that the job skips have their times too, or a partition of nothing else would hold back all others. A time
/// that cannot be computed counts as none, whichever rows it came with, and the engine says why when it gets the row.
fn add_times(rows: &RecordBatch, preparer: &Preparer, times: &mut Vec<i64>) {
    let count = rows.num_rows();
    match times_of_all(preparer, rows) {
        Ok(own) => times.extend(own.iter().map(|time| time.unwrap_or(i64::MIN))),
        Err(_) if count <= 1 => times.resize(times.len() + count, i64::MIN),
        Err(_) => {
            add_times(&rows.slice(0, count / 2), preparer, times);
            add_times(&rows.slice(count / 2, count - count / 2), preparer, times);
        }
    }
}

struct Partition {
    lane: Lane<i64>,
    /// The greatest time so far. It is each row's key, since no row can pass one that is before it.
    clock: i64,
    /// Batches that are being decoded, in order.
    decoding: VecDeque<Receiver<Result<Timed>>>,
    /// It comes after the rows in the lane.
    fault: Option<Error>,
    wait: Wait,
}

impl Partition {
    fn new() -> Self {
        Self { lane: Lane::new(true), clock: i64::MIN, decoding: VecDeque::new(), fault: None, wait: Wait::default() }
    }

    fn has_room(&self) -> bool {
        self.fault.is_none() && self.decoding.len() < ENOUGH_BATCHES && self.lane.waiting() < ENOUGH_ROWS
    }

    /// Whether it has been given messages that are not in its lane yet, or never will be.
    fn has_more_at_hand(&self) -> bool {
        !self.decoding.is_empty() || self.fault.is_some()
    }

    /// Puts the batches that have been decoded in its lane.
    fn collect(&mut self) {
        while let Some(oldest) = self.decoding.front() {
            let decoded = match oldest.try_recv() {
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => Err(Error::input("the input", "a decoder stopped unexpectedly")),
                Ok(decoded) => decoded,
            };
            self.decoding.pop_front();
            self.fault = decoded.map_or_else(Some, |timed| self.add(timed));
            if self.fault.is_some() {
                self.decoding.clear();
            }
        }
    }

    fn add(&mut self, Timed { batch, mut times, fault }: Timed) -> Option<Error> {
        for time in &mut times {
            self.clock = self.clock.max(*time);
            *time = self.clock;
        }
        self.lane.extend(Some(Chunk::new(batch, times)));
        self.wait = Wait::default();
        fault
    }
}

/// One topic.
struct Followed {
    reader: Reader,
    decoder: Arc<Decoder>,
    partitions: Vec<Partition>,
}

struct Merge {
    dataset: Arc<Dataset>,
    topics: Vec<Followed>,
    /// `None` if a partition is waited for however long it is silent.
    idle: Option<Duration>,
    /// Under system time rows have no order, so none waits for another.
    has_times: bool,
    most_rows: usize,
    pool: Arc<ThreadPool>,
    /// It rings when messages have come or have been decoded.
    bell: SyncSender<()>,
    rings: Receiver<()>,
    ready: VecDeque<KeyRange<i64>>,
}

pub(in crate::input) fn merged(
    dataset: &Arc<Dataset>,
    selection: &Selection,
    pool: &Arc<ThreadPool>,
) -> Result<Stretches> {
    let tags = [("input", DataType::UInt32), ("partition", DataType::UInt32), ("offset", DataType::Int64)];
    let tags = tags.map(|(name, kind)| Arc::new(Field::new(name, kind, false)));
    let nullable = |field: &Arc<Field>| Arc::new(Field::clone(field).with_nullable(true));
    let tagged = Arc::new(Schema::new(selection.schema.fields().iter().map(nullable).chain(tags).collect::<Fields>()));
    let options = dataset.options(selection.side);
    let preparer = selection.preparer.clone().filter(|_| options.job().is_some_and(|job| job.time().is_some()));
    let (bell, rings) = sync_channel(1);
    let mut topics = vec![];
    for input in dataset.inputs_of(selection.side) {
        let Some(table) = dataset.inputs[input].topic.clone() else { continue };
        let (conformer, request) = Conformer::new(dataset, input, selection)?;
        let bell = bell.clone();
        let reader = table.reader(Arc::new(move || ring(&bell)))?;
        let decoder = Decoder { table, input, request, conformer, preparer: preparer.clone(), tagged: tagged.clone() };
        topics.push(Followed { reader, decoder: Arc::new(decoder), partitions: vec![] });
    }
    let mut merge = Merge {
        dataset: dataset.clone(),
        topics,
        idle: options.streaming().idle,
        has_times: preparer.is_some(),
        most_rows: selection.batch_size.rows,
        pool: pool.clone(),
        bell,
        rings,
        ready: VecDeque::new(),
    };
    Ok(Box::new(std::iter::from_fn(move || merge.next_stretch().transpose())))
}

fn ring(bell: &SyncSender<()>) {
    // If it is full, it has rung already.
    let _ = bell.try_send(());
}

impl Merge {
    fn partitions(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.topics.iter_mut().flat_map(|topic| &mut topic.partitions)
    }

    fn next_stretch(&mut self) -> Result<Option<Stretch>> {
        let began = Instant::now();
        loop {
            if let Some(range) = self.ready.pop_front() {
                return Ok(Some(rows_of(range, self.most_rows)));
            }
            self.fetch()?;
            self.take_ready()?;
            if !self.ready.is_empty() {
                continue;
            }
            if self.has_ended() {
                return Ok(None);
            }
            let Some(left) = LULL.checked_sub(began.elapsed()) else {
                self.name_laggards();
                return Ok(Some(Stretch::Lull(self.silence())));
            };
            let _ = self.rings.recv_timeout(left);
        }
    }

    /// Has what has come decoded, and says of each lane whether it is to be waited for.
    fn fetch(&mut self) -> Result<()> {
        for Followed { reader, decoder, partitions } in &mut self.topics {
            reader.serve()?;
            partitions.resize_with(reader.partitions(), Partition::new);
            for (number, partition) in partitions.iter_mut().enumerate() {
                partition.collect();
                while partition.has_room()
                    && let Some(messages) = reader.take(number)?
                {
                    let (sender, decoded) = sync_channel(1);
                    let decoder = decoder.clone();
                    let bell = self.bell.clone();
                    self.pool.spawn(move || {
                        drop(sender.send(decoder.decode(&messages)));
                        ring(&bell);
                    });
                    partition.decoding.push_back(decoded);
                }
                let is_idle = self.idle.is_some_and(|idle| reader.silence(number) >= idle);
                let may_have_more = partition.has_more_at_hand() || !(reader.has_ended(number) || is_idle);
                partition.lane.set_has_more(self.has_times && may_have_more);
            }
        }
        Ok(())
    }

    /// Takes the rows that none can come before. A fault is given once all rows before it have been.
    fn take_ready(&mut self) -> Result<()> {
        let mut drained = self.partitions().filter(|partition| partition.lane.waiting() == 0);
        if let Some(fault) = drained.find_map(|partition| partition.fault.take()) {
            return Err(fault);
        }
        drop(drained);
        if !self.partitions().any(|partition| partition.lane.is_starved()) {
            let chunks = take_ready(self.partitions().map(|partition| &mut partition.lane).collect());
            self.ready = KeyRange::cut(chunks, self.most_rows - self.most_rows / 4).into();
        }
        Ok(())
    }

    fn is_empty(&mut self) -> bool {
        self.partitions().all(|partition| partition.lane.waiting() == 0 && !partition.has_more_at_hand())
    }

    /// The silence of each partition that has not ended.
    fn silences(&self) -> impl Iterator<Item = Duration> {
        self.topics.iter().flat_map(|Followed { reader, .. }| {
            (0..reader.partitions()).filter(|number| !reader.has_ended(*number)).map(|number| reader.silence(number))
        })
    }

    fn has_ended(&mut self) -> bool {
        self.silences().next().is_none() && self.is_empty()
    }

    /// For how long all partitions have been silent, if that makes them idle.
    fn silence(&mut self) -> Option<Duration> {
        let silence = self.silences().min()?;
        (silence >= self.idle? && self.is_empty()).then_some(silence)
    }

    /// Says which partitions have held back the rows of others for long.
    fn name_laggards(&mut self) {
        let are_rows_held = self.partitions().any(|partition| partition.lane.waiting() > 0);
        for Followed { reader, decoder, partitions } in &mut self.topics {
            let mut laggards = vec![];
            for (number, partition) in partitions.iter_mut().enumerate() {
                // One that is out of reach has been warned of as that.
                if !are_rows_held || !partition.lane.is_starved() || reader.silence(number).is_zero() {
                    partition.wait.pause();
                    continue;
                }
                if partition.wait.has_become_long() {
                    laggards.push(number.to_string());
                }
            }
            if !laggards.is_empty() {
                self.dataset.warn(message!(
                    "{}: the run has waited a minute for partition {}, whose next row may be the earliest; --idle lets \
                     it go on without a silent one",
                    self.dataset.inputs[decoder.input].name,
                    laggards.join(", ")
                ));
            }
        }
    }
}

/// The rows of `range`, which are put in order only once a thread takes them up.
fn rows_of(range: KeyRange<i64>, most_rows: usize) -> Stretch {
    let untagged = |mut batch: RecordBatch| {
        let mut take_last = || batch.remove_column(batch.num_columns() - 1);
        let offsets = take_last().as_primitive::<Int64Type>().values().clone();
        let partitions = take_last().as_primitive::<UInt32Type>().values().clone();
        let inputs = take_last().as_primitive::<UInt32Type>().values().clone();
        Ok((batch, Origin::Topics(Box::new(Addresses { inputs, partitions, offsets }))))
    };
    let batches = move || match range.batches(most_rows) {
        Ok(batches) => batches.into_iter().map(untagged).collect(),
        Err(error) => vec![Err(error.into())],
    };
    Stretch::Rows(Box::new(std::iter::once_with(batches).flatten()))
}
