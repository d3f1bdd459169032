//! From a producer to windows on a topic, with no broker installed: `cargo run --example kafka`.
//!
//! The brokers are librdkafka's mock, which speaks the real protocol on loopback. The service is stopped half-way and
//! started again, and still each window comes once.

use std::error::Error;
use std::time::Duration;

use panewise::Job;
use panewise_io::{Run, Source};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = MockCluster::new(1)?;
    cluster.create_topic("trades", 4, 1)?;
    cluster.create_topic("bars", 1, 1)?;
    let brokers = cluster.bootstrap_servers();
    let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", &brokers).create()?;

    let job = Job::builder().time("ts").key("sym").size("1m").clock("stream");
    let job = job.metric("last(price) as close").metric("sum(qty) as volume").build()?;
    let state = tempfile::tempdir()?;
    let trades: Vec<_> = include_str!("../testdata/trades.jsonl").lines().collect();
    let mut windows = 0;
    for (half, is_last) in trades.chunks(trades.len().div_ceil(2)).zip([false, true]) {
        for (partition, trade) in (0..4).cycle().zip(half) {
            let record = BaseRecord::<(), str>::to("trades").partition(partition).payload(trade);
            producer.send(record).map_err(|(error, _)| error)?;
        }
        producer.flush(PATIENCE)?;

        // A real service has no `stop_at_end`, and runs until it is told to stop.
        let source = Source::paths([format!("kafka://{brokers}/trades")]).stop_at_end(true);
        let run = Run::new(&job, source).output(format!("kafka://{brokers}/bars"));
        windows = run.checkpoint(state.path()).no_flush(!is_last).execute()?.stats.windows;
    }

    let consumer: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", &brokers).set("group.id", "example").create()?;
    let mut bars = TopicPartitionList::new();
    bars.add_partition_offset("bars", 0, Offset::Beginning)?;
    consumer.assign(&bars)?;
    for _ in 0..windows {
        let message = consumer.poll(PATIENCE).ok_or("a window did not come")??;
        println!("{}", String::from_utf8_lossy(message.payload().unwrap_or_default()));
    }
    let (_, stored) = consumer.fetch_watermarks("bars", 0, PATIENCE)?;
    assert_eq!(stored as u64, windows, "no window is on the topic twice");
    Ok(())
}
