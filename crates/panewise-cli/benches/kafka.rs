//! The command on a topic, beside a bare librdkafka consumer that parses the same JSON; and how soon a window follows
//! the row that closes it. The brokers are librdkafka's mock, in this process.
//!
//! `cargo bench --profile release -p panewise-cli --bench kafka`

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Sender = ThreadedProducer<DefaultProducerContext>;

const BINARY: &str = env!("CARGO_BIN_EXE_panewise");
/// The mock keeps 5 MiB of each partition, so enough messages take many.
const PARTITIONS: i32 = 64;
const MESSAGES: i64 = 3_200_000;
const ROUNDS: usize = 7;
const CLOSINGS: i64 = 2000;
const BEGINNING: i64 = 1_700_000_000_000;
const LONG: Duration = Duration::from_secs(60);
const JOB: &str = "--time ts --time-unit ms --key sym --clock stream --metric first(price) --metric max(price) \
                   --metric min(price) --metric last(price) --metric sum(qty)";

#[derive(serde::Deserialize)]
struct Trade<'a> {
    ts: i64,
    sym: &'a str,
    price: f64,
    qty: i64,
}

fn send(producer: &Sender, topic: &str, partition: i32, value: &str) -> Result<()> {
    let mut record = BaseRecord::<(), str>::to(topic).partition(partition).payload(value);
    while let Err((_, unsent)) = producer.send(record) {
        record = unsent;
        producer.flush(LONG)?;
    }
    Ok(())
}

fn trade(millis: i64, rng: &mut fastrand::Rng) -> String {
    let (ts, sym, price, qty) = (BEGINNING + millis, rng.u16(..1000), rng.f64() * 500.0, rng.u16(1..1000));
    format!(r#"{{"ts":{ts},"sym":"S{sym:03}","price":{price:.2},"qty":{qty}}}"#)
}

fn consumer(brokers: &str, topic: &str, partitions: i32, wait_millis: &str) -> Result<BaseConsumer> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("group.id", "bench").set("enable.auto.commit", "false");
    // By default it rests for a second whenever its queue is full.
    config.set("fetch.queue.backoff.ms", "5").set("fetch.wait.max.ms", wait_millis);
    let consumer: BaseConsumer = config.create()?;
    let mut all = TopicPartitionList::new();
    for partition in 0..partitions {
        all.add_partition_offset(topic, partition, Offset::Offset(0))?;
    }
    consumer.assign(&all)?;
    Ok(consumer)
}

/// What the bare consumer does, in a process of its own as the command is.
fn consume(brokers: &str) -> Result<()> {
    let consumer = consumer(brokers, "trades", PARTITIONS, "50")?;
    for _ in 0..MESSAGES {
        let message = consumer.poll(LONG).ok_or("no message came")??;
        let Trade { ts, sym, price, qty } = serde_json::from_slice(message.payload().unwrap_or_default())?;
        std::hint::black_box((ts, sym, price, qty));
    }
    // Closing it would only add to its time.
    std::process::exit(0)
}

fn seconds(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    if command.status()?.success() { Ok(began.elapsed().as_secs_f64()) } else { Err("a run failed".into()) }
}

/// `values` must not be empty.
fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn throughput(brokers: &str, producer: &Sender) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for row in 0..MESSAGES {
        send(producer, "trades", rng.i32(0..PARTITIONS), &trade(row, &mut rng))?;
    }
    producer.flush(LONG)?;
    let folder = tempfile::tempdir()?;
    let words =
        format!("run kafka://{brokers}/trades {JOB} --size 1m --stop-at-end -o bars.parquet --stats stats.json");
    let (mut bare, mut own) = (vec![], vec![]);
    for _ in 0..ROUNDS {
        bare.push(seconds(Command::new(std::env::current_exe()?).args(["--consume", brokers]))?);
        own.push(seconds(Command::new(BINARY).args(words.split_whitespace()).current_dir(&folder))?);
        let stats: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.path().join("stats.json"))?)?;
        if stats["rows"] != MESSAGES || stats["late_rows"] != 0 {
            return Err(format!("not all rows were in their windows: {stats}").into());
        }
    }
    let [bare, own] = [bare, own].map(|mut times| MESSAGES as f64 / quantile(&mut times, 0.5) / 1e6);
    println!("bare consumer: {bare:.2} million messages a second");
    println!("panewise:      {own:.2} million, {:.0}% of that", 100.0 * own / bare);
    Ok(())
}

/// The milliseconds from sending each of some rows to getting a message from `consumer`.
fn round_trips(producer: &Sender, topic: &str, consumer: &BaseConsumer) -> Result<Vec<f64>> {
    let mut times = vec![];
    for second in 1..=CLOSINGS + 100 {
        let value = format!(r#"{{"ts":{},"sym":"S","price":1.5,"qty":1}}"#, BEGINNING + 1000 * second);
        // So that no row keeps step with the fetches.
        std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
        let began = Instant::now();
        send(producer, topic, 0, &value)?;
        consumer.poll(LONG).ok_or("no message came")??;
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(times.split_off(100))
}

fn latency(brokers: &str, producer: &Sender) -> Result<()> {
    // A real broker answers a fetch as soon as it has a message. The mock does so only when the wait is over.
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("settings"), "fetch.wait.max.ms=1\n")?;
    send(producer, "ticks", 0, &format!(r#"{{"ts":{BEGINNING},"sym":"S","price":1.5,"qty":1}}"#))?;
    let words = format!(
        "run kafka://{brokers}/ticks {JOB} --size 1s --checkpoint state --kafka-config settings -o kafka://{brokers}/bars"
    );
    let mut run =
        Command::new(BINARY).args(words.split_whitespace()).current_dir(&folder).stdin(Stdio::null()).spawn()?;
    let windows = round_trips(producer, "ticks", &consumer(brokers, "bars", 1, "1")?);
    run.kill()?;
    run.wait()?;
    let echoes = round_trips(producer, "echo", &consumer(brokers, "echo", 1, "1")?);
    for (what, mut times) in [("closing row to window", windows?), ("one bare hop", echoes?)] {
        println!(
            "{what}: median {:.1} ms, 99th percentile {:.1} ms",
            quantile(&mut times, 0.5),
            quantile(&mut times, 0.99)
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    if let [_, flag, brokers] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--consume"
    {
        return consume(brokers);
    }
    let cluster = MockCluster::new(1)?;
    for (topic, partitions) in [("trades", PARTITIONS), ("ticks", 1), ("bars", 1), ("echo", 1)] {
        cluster.create_topic(topic, partitions, 1)?;
    }
    let brokers = cluster.bootstrap_servers();
    let producer =
        |linger: &str| ClientConfig::new().set("bootstrap.servers", &brokers).set("linger.ms", linger).create();
    throughput(&brokers, &producer("100")?)?;
    latency(&brokers, &producer("0")?)
}
