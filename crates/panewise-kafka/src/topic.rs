//! One topic of one cluster, and the questions that a run begins with.

use std::ops::Range;
use std::time::{Duration, Instant};

use panewise_core::internal::message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::client::{Connection, Context};
use crate::messages::Gathered;
use crate::{Error, Host, Messages, Result, Settings};

/// How long the first attempt at a question may take. Each further one has twice as long.
const FIRST_ATTEMPT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);
/// A topic that has just been made takes a moment to be known to every broker.
const PROPAGATION: Duration = Duration::from_secs(2);

/// Whether a topic that does not exist may be made.
#[derive(Clone, Copy, PartialEq)]
pub enum Creation {
    /// It is an input.
    Never,
    /// It is an output.
    IfTheBrokersDo,
}

/// A topic whose brokers have answered.
pub struct Topic {
    url: String,
    brokers: String,
    name: String,
    settings: Settings,
    host: Host,
    creation: Creation,
}

/// The brokers and the topic of `kafka://HOST:PORT[,…]/TOPIC`.
fn parse(url: &str) -> Option<(&str, &str)> {
    let (brokers, name) = url.split_once("://")?.1.split_once('/')?;
    let is_of = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    (is_of(brokers, "._-:,[]") && is_of(name, "._-")).then_some((brokers, name))
}

impl Topic {
    /// It asks the brokers nothing yet.
    pub fn new(url: &str, settings: &Settings, host: &Host, creation: Creation) -> Result<Self> {
        // One that is wrong may have a password in it, so it is not shown.
        let Some((brokers, name)) = parse(url) else {
            return Err(Error::Usage(message!(
                "a topic is written kafka://HOST:PORT/TOPIC, with commas between brokers and only letters, digits and ._- \
                 in its name; a user and a password go in --kafka-config"
            )));
        };
        let (settings, host) = (settings.clone(), host.clone());
        Ok(Self { url: url.into(), brokers: brokers.into(), name: name.into(), settings, host, creation })
    }

    /// As it was given.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its name in its cluster.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(crate) fn context(&self) -> Context {
        Context::new(&self.url, &self.settings, &self.host)
    }

    pub(crate) fn connection(&self) -> Result<Connection> {
        let mut config = self.settings.for_consumer(&self.brokers);
        if self.creation == Creation::Never || config.get("allow.auto.create.topics").is_none() {
            config.set("allow.auto.create.topics", (self.creation != Creation::Never).to_string());
        }
        Connection::open(&config, self.context())
    }

    /// Connects, and finds its partitions.
    pub fn inquire(&self) -> Result<Inquiry<'_>> {
        let mut inquiry = Inquiry { topic: self, connection: self.connection()?, partitions: 0 };
        inquiry.partitions = inquiry.retrying(|wait| count_partitions(&inquiry.connection, &self.name, wait))?;
        Ok(inquiry)
    }
}

pub(crate) fn count_partitions(connection: &Connection, topic: &str, wait: Duration) -> KafkaResult<usize> {
    let metadata = connection.consumer().fetch_metadata(Some(topic), wait)?;
    let Some(found) = metadata.topics().first() else {
        return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition));
    };
    match found.error() {
        Some(error) => Err(KafkaError::MetadataFetch(error.into())),
        None if found.partitions().is_empty() => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::LeaderNotAvailable)),
        None => Ok(found.partitions().len()),
    }
}

/// For each partition, the offset at `place`, which is its beginning, its end or a time. `None` if no message is as
/// late as that time.
pub(crate) fn offsets_at(
    connection: &Connection,
    topic: &str,
    partitions: usize,
    place: Offset,
    wait: Duration,
) -> KafkaResult<Vec<Option<i64>>> {
    let mut asked = TopicPartitionList::new();
    for partition in 0..partitions {
        asked.add_partition_offset(topic, partition as i32, place)?;
    }
    let mut offsets = vec![None; partitions];
    for answer in connection.consumer().offsets_for_times(asked, wait)?.elements() {
        answer.error()?;
        if let (Offset::Offset(offset), Some(own)) = (answer.offset(), offsets.get_mut(answer.partition() as usize)) {
            *own = Some(offset);
        }
    }
    Ok(offsets)
}

/// The same for the beginning or the end, which every partition has.
pub(crate) fn bounds_at(
    connection: &Connection,
    topic: &str,
    partitions: usize,
    place: Offset,
    wait: Duration,
) -> KafkaResult<Vec<i64>> {
    let offsets = offsets_at(connection, topic, partitions, place, wait)?.into_iter().collect::<Option<_>>();
    offsets.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable))
}

/// A connection that lasts while a run begins. Each answer has one item for each partition.
pub struct Inquiry<'a> {
    topic: &'a Topic,
    connection: Connection,
    partitions: usize,
}

impl Inquiry<'_> {
    /// Asks until there is an answer, a refusal, or no patience left.
    fn retrying<T>(&self, mut ask: impl FnMut(Duration) -> KafkaResult<T>) -> Result<T> {
        use RDKafkaErrorCode::{InvalidTopic, TopicAuthorizationFailed, UnknownTopicOrPartition};
        let context = self.connection.context();
        let patience = self.topic.settings.short_patience();
        let started = Instant::now();
        let mut wait = FIRST_ATTEMPT;
        loop {
            let code = match ask(wait.min(patience.saturating_sub(started.elapsed()))) {
                Ok(answer) => return Ok(answer),
                Err(error) => error.rdkafka_error_code(),
            };
            // Only polling has the context told of troubles.
            while self.connection.consumer().poll(PAUSE).is_some() {}
            context.check_admitted()?;
            self.topic.host.check_stop()?;
            match code {
                Some(TopicAuthorizationFailed) => {
                    return Err(
                        context.refused(message!("this user may not use it; check its ACLs, and --kafka-config"))
                    );
                }
                Some(UnknownTopicOrPartition | InvalidTopic) if started.elapsed() >= PROPAGATION.min(patience) => {
                    return Err(context.refused("there is no such topic; check its name, or make it".into()));
                }
                _ if started.elapsed() >= patience => return Err(context.out_of_reach(patience)),
                _ => wait = patience.min(2 * wait),
            }
        }
    }

    /// What tells its cluster from any other, whatever the brokers are called.
    pub fn cluster(&self) -> Option<String> {
        self.connection.consumer().client().fetch_cluster_id(FIRST_ATTEMPT)
    }

    /// The offsets that each partition has now. A transaction that is open, and all after it, is not among them.
    pub fn bounds(&self) -> Result<Vec<Range<i64>>> {
        let at =
            |place| self.retrying(|wait| bounds_at(&self.connection, &self.topic.name, self.partitions, place, wait));
        let firsts = at(Offset::Beginning)?;
        Ok(firsts.into_iter().zip(at(Offset::End)?).map(|(first, end)| first..end).collect())
    }

    /// The first offset whose timestamp is at least so many milliseconds since 1970, where there is one.
    pub fn offsets_from(&self, millis: i64) -> Result<Vec<Option<i64>>> {
        let time = Offset::Offset(millis.max(0));
        self.retrying(|wait| offsets_at(&self.connection, &self.topic.name, self.partitions, time, wait))
    }

    /// The messages in these ranges, or as many of each range as fit `most_bytes`.
    pub fn messages(&self, ranges: &[Range<i64>], most_bytes: usize) -> Result<Vec<Messages>> {
        let mut gathered: Vec<_> = ranges.iter().map(|_| Gathered::new()).collect();
        self.read(ranges, |message| {
            if let Some(own) = gathered.get_mut(message.partition() as usize).filter(|own| own.bytes() < most_bytes) {
                own.push(message);
            }
        })?;
        Ok((0..).zip(gathered).filter_map(|(partition, own)| own.finish(partition)).collect())
    }

    /// Gives `visit` the value of each header called `name` of the messages in these ranges.
    pub fn headers(&self, ranges: &[Range<i64>], name: &str, mut visit: impl FnMut(&[u8])) -> Result<()> {
        self.read(ranges, |message| {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            for value in headers.filter(|header| header.key == name).filter_map(|header| header.value) {
                visit(value);
            }
        })
    }

    fn read(&self, ranges: &[Range<i64>], mut visit: impl FnMut(&BorrowedMessage<'_>)) -> Result<()> {
        let consumer = self.connection.consumer();
        let context = self.connection.context();
        let failed = |error: KafkaError| context.refused(message!("{error}"));
        let mut unread = TopicPartitionList::new();
        for (partition, range) in (0..).zip(ranges).filter(|(_, range)| !range.is_empty()) {
            unread.add_partition_offset(&self.topic.name, partition, Offset::Offset(range.start)).map_err(failed)?;
        }
        let mut are_open: Vec<_> = ranges.iter().map(|range| !range.is_empty()).collect();
        let mut open = unread.count();
        consumer.assign(&unread).map_err(failed)?;
        let patience = self.topic.settings.short_patience();
        let mut last_came = Instant::now();
        while open > 0 {
            let ended = match consumer.poll(PAUSE) {
                Some(Ok(message)) => {
                    let Some(range) = ranges.get(message.partition() as usize) else { continue };
                    if range.contains(&message.offset()) {
                        last_came = Instant::now();
                        visit(&message);
                    }
                    (message.offset() + 1 >= range.end).then_some(message.partition())
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
                Some(Err(error)) => {
                    check_fetch(&error, context)?;
                    None
                }
                None => None,
            };
            if let Some(partition) = ended
                && are_open.get_mut(partition as usize).is_some_and(std::mem::take)
            {
                open -= 1;
                let mut done = TopicPartitionList::new();
                done.add_partition(&self.topic.name, partition);
                consumer.pause(&done).map_err(failed)?;
            }
            self.topic.host.check_stop()?;
            if last_came.elapsed() >= patience {
                return Err(context.out_of_reach(patience));
            }
        }
        consumer.unassign().map_err(failed)
    }
}

/// Fails unless librdkafka will get over `error` with no message lost.
pub(crate) fn check_fetch(error: &KafkaError, context: &Context) -> Result<()> {
    use RDKafkaErrorCode::{
        AutoOffsetReset, BadCompression, BadMessage, InvalidMessage, LogTruncation, MessageSizeTooLarge,
        NotImplemented, OffsetOutOfRange, TopicAuthorizationFailed,
    };
    let cause = context.cause();
    let detail = match (error, error.rdkafka_error_code()) {
        (KafkaError::MessageConsumptionFatal(_), _) => message!("{error}{cause}"),
        (_, Some(AutoOffsetReset | OffsetOutOfRange | LogTruncation)) => message!(
            "messages that were still to be read have gone, as after retention{cause}; start afresh, or go on without \
             them by auto.offset.reset=earliest in --kafka-config"
        ),
        (_, Some(TopicAuthorizationFailed)) => {
            message!("this user may not read it; check its ACLs, and --kafka-config")
        }
        (_, Some(MessageSizeTooLarge)) => {
            message!("a message is too large{cause}; raise receive.message.max.bytes in --kafka-config")
        }
        // librdkafka passes over the whole batch after these.
        (_, Some(BadMessage | BadCompression | InvalidMessage | NotImplemented)) => {
            message!("a batch of messages is damaged, or of an unknown kind{cause}; check the broker's log")
        }
        _ => return Ok(()),
    };
    Err(context.refused(detail))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_has_brokers_and_a_topic_and_nothing_else() {
        assert_eq!(super::parse("kafka://a:1,[::1]:2/b.c-d_e"), Some(("a:1,[::1]:2", "b.c-d_e")));
        for url in ["kafka://a:1", "kafka://a:1/", "kafka:///b", "kafka://u:p@a:1/b", "kafka://a/b?c=d", "kafka://a/b/"]
        {
            assert_eq!(super::parse(url), None, "{url}");
        }
    }
}
