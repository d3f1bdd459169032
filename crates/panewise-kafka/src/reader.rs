//! Following all partitions of a topic. Each has a bounded queue of its own, so one that is not taken from only waits.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use panewise_core::internal::message;
use rdkafka::consumer::Consumer;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::client::{Connection, Context, lock};
use crate::messages::Gathered;
use crate::survey::{Survey, Surveyor};
use crate::topic::check_fetch;
use crate::{Messages, Result, Topic};

/// The most that is taken at once.
const MOST_MESSAGES: usize = 8192;
const MOST_BYTES: usize = 1 << 20;
/// Brokers that have not answered for this long are said to be out of reach.
const OUTAGE: Duration = Duration::from_secs(10);

/// What a reader is to read.
pub struct Reading {
    /// For each partition, its first offset. Any further partition is read from 0.
    pub starts: Vec<i64>,
    /// For each partition, the offset at which to stop. `None` to go on for ever.
    pub ends: Option<Vec<i64>>,
    /// How often to ask where the partitions end.
    pub survey_every: Duration,
    /// Is called when there may be something new. It must not block.
    pub ring: Arc<dyn Fn() + Send + Sync>,
    /// Where it keeps what it learns.
    pub backlogs: Backlogs,
}

#[derive(Clone, Copy, Default)]
struct Backlog {
    end: i64,
    /// The offsets from the first of these to the second have no message to read. They are the marks of transactions,
    /// and messages that were aborted.
    gap: (i64, i64),
}

#[derive(Default)]
struct Known {
    partitions: Vec<Backlog>,
    is_out_of_reach: bool,
}

/// What a reader knows of a topic's partitions, for other threads to look at.
#[derive(Clone, Default)]
pub struct Backlogs(Arc<Mutex<Known>>);

impl Backlogs {
    /// Where to go on in a partition that has been read up to `next`. Retention may take the offsets before that with
    /// no message lost.
    pub fn resumption(&self, partition: usize, next: i64) -> i64 {
        let gap = lock(&self.0).partitions.get(partition).map(|backlog| backlog.gap);
        gap.filter(|(from, _)| *from == next).map_or(next, |(_, to)| to.max(next))
    }

    /// Where each partition ended when the brokers last said.
    pub fn ends(&self) -> Vec<i64> {
        lock(&self.0).partitions.iter().map(|backlog| backlog.end).collect()
    }

    /// Whether the brokers have not answered for some time.
    pub fn is_out_of_reach(&self) -> bool {
        lock(&self.0).is_out_of_reach
    }
}

struct Partition {
    queue: PartitionQueue<Context>,
    /// The offset after the last message that was taken.
    next: i64,
    end: Option<i64>,
    has_ended: bool,
    last_came: Instant,
    /// The latest time at which it is known to have had nothing more.
    drained: Option<Instant>,
}

/// Reads a topic, on the caller's thread. It never blocks.
pub struct Reader {
    partitions: Vec<Partition>,
    surveyor: Surveyor,
    connection: Arc<Connection>,
    topic: String,
    reading: Reading,
    patience: Duration,
    /// When the brokers were last heard of by a survey.
    answered: Instant,
}

impl Reader {
    /// Begins to fetch.
    pub fn start(topic: &Topic, reading: Reading) -> Result<Self> {
        let connection = Arc::new(topic.connection()?);
        let surveyor = Surveyor::start(connection.clone(), topic.name(), reading.survey_every, reading.ring.clone());
        let mut reader = Self {
            partitions: vec![],
            surveyor: surveyor.map_err(|error| connection.context().refused(message!("{error}")))?,
            connection,
            topic: topic.name().into(),
            reading,
            patience: topic.settings().patience(),
            answered: Instant::now(),
        };
        reader.follow(reader.reading.starts.len())?;
        Ok(reader)
    }

    /// Begins to fetch from those of the first `count` partitions that are new.
    fn follow(&mut self, count: usize) -> Result<()> {
        let consumer = self.connection.consumer();
        let failed = |error: KafkaError| self.connection.context().refused(message!("{error}"));
        let mut added = TopicPartitionList::new();
        for number in self.partitions.len()..count {
            let next = self.reading.starts.get(number).copied().unwrap_or(0);
            let end = self.reading.ends.as_ref().map(|ends| ends.get(number).copied().unwrap_or(0));
            // It is split off before it is assigned, so that none of its messages goes to the common queue.
            let queue = consumer.split_partition_queue(&self.topic, number as i32);
            let mut queue = queue.ok_or_else(|| failed(KafkaError::Subscription(format!("no partition {number}"))))?;
            let ring = self.reading.ring.clone();
            queue.set_nonempty_callback(move || ring());
            // An offset beyond the end is fetched all the same, so that the broker says that it is wrong.
            let has_ended = end == Some(next);
            if !has_ended {
                added.add_partition_offset(&self.topic, number as i32, Offset::Offset(next)).map_err(failed)?;
            }
            self.partitions.push(Partition { queue, next, end, has_ended, last_came: Instant::now(), drained: None });
        }
        if added.count() > 0 { consumer.incremental_assign(&added).map_err(failed) } else { Ok(()) }
    }

    /// How many partitions it follows. [`serve`](Self::serve) may find more.
    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    /// Whether a partition has been read as far as it was to be.
    pub fn has_ended(&self, partition: usize) -> bool {
        self.partitions[partition].has_ended
    }

    /// For how long the brokers have confirmed that a partition has had nothing after the last message that was taken.
    pub fn silence(&self, partition: usize) -> Duration {
        let Partition { drained, last_came, .. } = &self.partitions[partition];
        drained.map_or(Duration::ZERO, |drained| drained.saturating_duration_since(*last_came))
    }

    /// Some of the messages that have come from a partition, if any have.
    pub fn take(&mut self, number: usize) -> Result<Option<Messages>> {
        let partition = &mut self.partitions[number];
        let mut gathered = Gathered::new();
        while !partition.has_ended && gathered.len() < MOST_MESSAGES && gathered.bytes() < MOST_BYTES {
            match partition.queue.poll(Duration::ZERO) {
                None => break,
                Some(Ok(message)) if partition.end.is_some_and(|end| message.offset() >= end) => {
                    partition.has_ended = true;
                }
                Some(Ok(message)) => {
                    gathered.push(&message);
                    partition.next = message.offset() + 1;
                    partition.has_ended = partition.end == Some(partition.next);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => partition.has_ended = partition.end.is_some(),
                Some(Err(error)) => check_fetch(&error, self.connection.context())?,
            }
        }
        if gathered.len() > 0 {
            partition.last_came = Instant::now();
        }
        Ok(gathered.finish(number as i32))
    }

    /// Takes in what librdkafka and the brokers have said. It fails once they have been out of reach for too long.
    pub fn serve(&mut self) -> Result<()> {
        let context = self.connection.context();
        while let Some(event) = self.connection.consumer().poll(Duration::ZERO) {
            match event {
                Ok(_) => return Err(context.refused("librdkafka gave a message out of turn; run again".into())),
                Err(error) => check_fetch(&error, context)?,
            }
        }
        if let Some(survey) = self.surveyor.take() {
            self.answered = Instant::now();
            self.follow(survey.ends.len())?;
            self.note(&survey);
        }
        self.check_reach()
    }

    fn note(&mut self, survey: &Survey) {
        // These have also passed what is no message.
        let positions = self.connection.consumer().position().unwrap_or_default();
        let mut passed: Vec<_> = self.partitions.iter().map(|partition| partition.next).collect();
        for position in positions.elements() {
            if let (Offset::Offset(offset), Some(own)) =
                (position.offset(), passed.get_mut(position.partition() as usize))
            {
                *own = offset.max(*own);
            }
        }
        let mut backlogs = vec![];
        for ((partition, &end), passed) in self.partitions.iter_mut().zip(&survey.ends).zip(passed) {
            if passed >= end {
                partition.drained = Some(survey.asked);
            }
            // One that has ended may have come to a message that it did not take.
            let gap = (partition.next, if partition.has_ended { partition.next } else { passed });
            backlogs.push(Backlog { end, gap });
        }
        lock(&self.reading.backlogs.0).partitions = backlogs;
    }

    fn check_reach(&self) -> Result<()> {
        let context = self.connection.context();
        let waited = self.answered.elapsed().saturating_sub(self.reading.survey_every);
        if waited >= self.patience {
            return Err(context.out_of_reach(waited));
        }
        let is_out_of_reach = waited >= OUTAGE.min(self.patience / 4);
        let was_out_of_reach = std::mem::replace(&mut lock(&self.reading.backlogs.0).is_out_of_reach, is_out_of_reach);
        match (was_out_of_reach, is_out_of_reach) {
            (false, true) => context.warn(message!("a broker is out of reach{}; trying again", context.cause())),
            (true, false) => context.warn("the brokers answer again".into()),
            _ => {}
        }
        Ok(())
    }
}
