//! Writing to a topic. librdkafka's idempotent producer keeps each partition in order, and repeats nothing when it
//! retries.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use panewise_core::internal::message;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use crate::client::{Context, lock};
use crate::{Error, Host, Result, Topic};

/// How long a stop may go unnoticed.
const NAP: Duration = Duration::from_millis(50);

/// A message to send.
pub struct Outgoing<'a> {
    /// It chooses the partition.
    pub key: Option<&'a [u8]>,
    /// The row.
    pub value: &'a [u8],
    /// The name and the value of a header.
    pub header: Option<(&'a str, &'a [u8])>,
}

#[derive(Default)]
struct Delivered {
    count: u64,
    /// For each partition that has been given a message, the offset after the last.
    ends: BTreeMap<i32, i64>,
    /// The first, which stays.
    failure: Option<Error>,
}

struct Deliveries {
    context: Context,
    patience: Duration,
    delivered: Mutex<Delivered>,
    has_changed: Condvar,
}

impl Deliveries {
    /// For a message of `bytes` that was not sent.
    fn failure(&self, error: &KafkaError, bytes: usize) -> Error {
        use RDKafkaErrorCode::{InvalidMessageSize, MessageBatchTooLarge, MessageSizeTooLarge, MessageTimedOut};
        match error.rdkafka_error_code() {
            Some(MessageTimedOut) => self.context.out_of_reach(self.patience),
            Some(MessageSizeTooLarge | InvalidMessageSize | MessageBatchTooLarge) => self.context.refused(message!(
                "a row of {bytes} bytes is too large for a message; raise message.max.bytes in --kafka-config, and the \
                 topic's max.message.bytes"
            )),
            _ => self.context.refused(message!("{error}{}", self.context.cause())),
        }
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.context.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        let mut delivered = lock(&self.delivered);
        delivered.count += 1;
        match outcome {
            Ok(message) => {
                let end = delivered.ends.entry(message.partition()).or_default();
                *end = (message.offset() + 1).max(*end);
            }
            Err((error, message)) => {
                delivered.failure.get_or_insert_with(|| self.failure(error, message.payload_len()));
            }
        }
        self.has_changed.notify_all();
    }
}

/// Sends messages in the background. Once one has failed, every call fails.
pub struct Sender {
    producer: ThreadedProducer<Deliveries>,
    topic: String,
    host: Host,
    /// How long it waits for the brokers once the run is to stop.
    short_patience: Duration,
    sent: u64,
}

impl Sender {
    /// It connects when it is first needed.
    pub fn new(topic: &Topic) -> Result<Self> {
        let settings = topic.settings();
        let deliveries = Deliveries {
            context: topic.context(),
            patience: settings.patience(),
            delivered: Mutex::default(),
            has_changed: Condvar::new(),
        };
        let producer = settings.for_producer(topic.brokers()).create_with_context(deliveries);
        Ok(Self {
            producer: producer.map_err(|error| Context::unusable(settings, &error))?,
            topic: topic.name().into(),
            host: topic.host().clone(),
            short_patience: settings.short_patience(),
            sent: 0,
        })
    }

    fn deliveries(&self) -> &Deliveries {
        self.producer.context()
    }

    /// It waits while too many messages are on their way.
    pub fn send(&mut self, Outgoing { key, value, header }: Outgoing<'_>) -> Result<()> {
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic).payload(value);
        record.key = key;
        record.headers = header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
        while let Err((error, unsent)) = self.producer.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                let failure = self.deliveries().failure(&error, value.len());
                return Err(lock(&self.deliveries().delivered).failure.get_or_insert(failure).clone());
            }
            record = unsent;
            let delivered = lock(&self.deliveries().delivered).count;
            self.wait_for(delivered.midpoint(self.sent + 1).min(self.sent))?;
        }
        self.sent += 1;
        Ok(())
    }

    /// Fails if a message has.
    pub fn check(&self) -> Result<()> {
        self.wait_for(0)
    }

    /// Waits until the brokers have stored all messages. For each partition that got any, it gives the offset after
    /// the last.
    pub fn settle(&self) -> Result<BTreeMap<i32, i64>> {
        self.wait_for(self.sent)?;
        Ok(lock(&self.deliveries().delivered).ends.clone())
    }

    fn wait_for(&self, count: u64) -> Result<()> {
        let deliveries = self.deliveries();
        let mut delivered = lock(&deliveries.delivered);
        let mut last_change = (delivered.count, Instant::now());
        let mut has_warned = false;
        while delivered.count < count && delivered.failure.is_none() {
            delivered = deliveries.has_changed.wait_timeout(delivered, NAP).unwrap_or_else(PoisonError::into_inner).0;
            if delivered.count != last_change.0 {
                last_change = (delivered.count, Instant::now());
            }
            let waited = last_change.1.elapsed();
            if waited >= self.short_patience && self.host.is_stopped() {
                delivered.failure.get_or_insert(deliveries.context.out_of_reach(waited));
            } else if waited >= self.short_patience && !std::mem::replace(&mut has_warned, true) {
                deliveries
                    .context
                    .warn(message!("a broker is out of reach{}; trying again", deliveries.context.cause()));
            }
        }
        delivered.failure.clone().map_or(Ok(()), Err)
    }
}
