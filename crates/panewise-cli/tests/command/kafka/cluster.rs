//! Brokers on loopback, and runs against them.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use tempfile::TempDir;

use crate::{BINARY, SPAWNING, spawn};

pub const BROKERS: i32 = 3;
const LONG: Duration = Duration::from_secs(100);

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < LONG, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A run that is killed if its test fails.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, name: &str) {
        let mut kill = spawn(Command::new("kill").args([format!("-{name}"), self.0.id().to_string()]));
        assert!(kill.wait().unwrap().success());
    }

    pub fn status(&mut self) -> i32 {
        wait_until("the run ended", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code().unwrap()
    }

    pub fn stop(mut self) {
        self.signal("TERM");
        assert_eq!(self.status(), 0);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

pub struct Cluster {
    producer: BaseProducer,
    pub mock: MockCluster<'static, DefaultProducerContext>,
    folder: TempDir,
}

impl Cluster {
    /// The mock closes the broker's port and binds it again. It aborts if a process that is being started still has
    /// its copy of the old socket, which lasts until just after `spawn` returns.
    pub fn take_down(&self, broker: i32) {
        let _alone = SPAWNING.write().unwrap();
        std::thread::sleep(Duration::from_millis(20));
        self.mock.broker_down(broker).unwrap();
    }

    /// It has each of `topics`, with so many partitions.
    pub fn new(topics: &[(&str, i32)]) -> Self {
        let mock = MockCluster::new(BROKERS).unwrap();
        for (topic, partitions) in topics {
            mock.create_topic(topic, *partitions, BROKERS).unwrap();
        }
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", mock.bootstrap_servers()).set("max.in.flight", "1");
        Self { producer: config.set("linger.ms", "1").create().unwrap(), mock, folder: tempfile::tempdir().unwrap() }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder().join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder().join(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap_or_default()
    }

    pub fn send_record(&self, record: BaseRecord<'_, [u8], [u8]>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    pub fn flush(&self) {
        wait_until("all was sent", || {
            self.producer.poll(Duration::ZERO);
            while self.producer.in_flight_count() > 0 && self.producer.flush(Duration::from_millis(1)).is_err() {}
            self.producer.in_flight_count() == 0
        });
    }

    /// Each message is a partition and a value.
    pub fn send<'a>(&self, topic: &str, messages: impl IntoIterator<Item = (i32, &'a str)>) {
        for (partition, value) in messages {
            self.send_record(BaseRecord::to(topic).partition(partition).payload(value.as_bytes()));
        }
        self.flush();
    }

    /// All that a topic has, each partition in order.
    pub fn messages(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.mock.bootstrap_servers()).set("group.id", "test");
        let consumer: BaseConsumer =
            config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "5").create().unwrap();
        let mut open = consumer.fetch_metadata(Some(topic), LONG).unwrap().topics()[0].partitions().len();
        let mut all = TopicPartitionList::new();
        for partition in 0..open {
            all.add_partition_offset(topic, partition as i32, Offset::Beginning).unwrap();
        }
        consumer.assign(&all).unwrap();
        let mut messages = vec![];
        while open > 0 {
            match consumer.poll(LONG).unwrap() {
                Ok(message) => messages.push(message.detach()),
                Err(KafkaError::PartitionEOF(_)) => open -= 1,
                Err(_) => {}
            }
        }
        messages
    }

    pub fn values(&self, topic: &str) -> Vec<String> {
        self.messages(topic).iter().map(|message| message.payload_view::<str>().unwrap().unwrap().into()).collect()
    }

    /// Starts `panewise run` with these words, in which `@` stands for the cluster's URL and `~` for a space. What it
    /// prints is added to the files `stdout` and `stderr`.
    pub fn start(&self, words: &str) -> Running {
        let words = words.replace('@', &format!("kafka://{}/", self.mock.bootstrap_servers()));
        let log = |name| fs::File::options().create(true).append(true).open(self.folder().join(name)).unwrap();
        let mut command = Command::new(BINARY);
        command.arg("run").args(words.split_whitespace().map(|word| word.replace('~', " "))).current_dir(self.folder());
        Running(spawn(command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr"))))
    }

    /// Runs it to its end, and gives its status, its output and its messages.
    pub fn run(&self, words: &str) -> (i32, String, String) {
        self.write("stdout", "");
        self.write("stderr", "");
        (self.start(words).status(), self.read("stdout"), self.read("stderr"))
    }

    /// The output of a run that succeeds.
    pub fn output(&self, words: &str) -> String {
        let (status, output, messages) = self.run(words);
        assert_eq!(status, 0, "{words}: {messages}");
        output
    }

    /// Checks that a run ends with `status`, and says all of `phrases`.
    pub fn assert_fails(&self, words: &str, status: i32, phrases: &[&str]) {
        let (own, _, messages) = self.run(words);
        assert!(own == status && phrases.iter().all(|phrase| messages.contains(phrase)), "{words}: {own}: {messages}");
    }
}
