//! However a topic is read, and whatever crashes, the output is that of a replay of its rows from a file.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use rdkafka::Message;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::cluster::{BROKERS, Cluster, Running, wait_until};

const PARTITIONS: usize = 8;
const ROWS: i64 = 6000;
const KILLS: usize = 50;
/// The sums and the last values depend on the order of the rows.
const WINDOWS: &str =
    "--size 20s --step 10s --clock stream --metric sum(x)~as~total --metric last(x)~as~close --metric count(*)~as~n";
/// Many of its rows have the same time and key.
const ROLLING: &str = "--rolling 10s --metric sum(x)~as~total --metric x";
const OUTPUTS: [(&str, &str); 3] = [("folder", "folder/"), ("table", "table/ --format delta"), ("topic", "@out")];

struct Row {
    time: i64,
    json: String,
}

struct Trial {
    cluster: Cluster,
    job: String,
    /// For each partition, the rows that have yet to be sent.
    unsent: Vec<VecDeque<Row>>,
    has_faults: bool,
    rng: Rng,
}

/// The rule itself: the least next row, and the lowest partition on a tie.
fn merged(partitions: &[VecDeque<Row>]) -> String {
    let mut next = [0; PARTITIONS];
    let mut lines = String::new();
    while let Some((_, partition)) =
        (0..PARTITIONS).filter_map(|at| Some((partitions[at].get(next[at])?.time, at))).min()
    {
        lines.extend([&partitions[partition][next[partition]].json, "\n"]);
        next[partition] += 1;
    }
    lines
}

impl Trial {
    fn new(shape: &str, has_faults: bool, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut unsent: Vec<VecDeque<_>> = (0..PARTITIONS).map(|_| VecDeque::new()).collect();
        for row in 0..ROWS {
            let time = 1_700_000_000 + row / 10 - rng.i64(0..3);
            let json = format!(r#"{{"t": {time}, "k": "k{}", "x": {:?}}}"#, rng.u8(..5), rng.f64() * 1e3);
            unsent[rng.usize(..PARTITIONS)].push_back(Row { time, json });
        }
        let cluster = Cluster::new(&[("in", PARTITIONS as i32), ("out", 3)]);
        cluster.write("rows.jsonl", &merged(&unsent));
        for partition in 0..3 {
            cluster.mock.partition_leader("out", partition, Some(1)).unwrap();
        }
        // The mock does not check the sequence numbers that keep retries in order, so one request goes at a time. The rest
        // has faults got over sooner.
        cluster.write(
            "quick",
            "max.in.flight=1\nfetch.error.backoff.ms=10\nretry.backoff.ms=10\nreconnect.backoff.max.ms=100\n",
        );
        let job = format!("--time t --time-unit s --key k --lateness 3s {shape}");
        Self { cluster, job, unsent, has_faults, rng }
    }

    /// Sends about one in `parts` of the rows, and far more to some partitions than to others.
    fn send_some(&mut self, parts: usize) {
        for (partition, rows) in (0..).zip(&mut self.unsent) {
            let count = self.rng.usize(..=2 * ROWS as usize / PARTITIONS / parts).min(rows.len());
            for row in rows.drain(..count) {
                self.cluster.send_record(
                    rdkafka::producer::BaseRecord::to("in").partition(partition).payload(row.json.as_bytes()),
                );
            }
        }
        self.cluster.flush();
    }

    fn send_all(&mut self) {
        while self.unsent.iter().any(|rows| !rows.is_empty()) {
            self.send_some(1);
        }
    }

    fn upset_the_brokers(&mut self) {
        use RDKafkaRespErr::*;
        if !self.has_faults {
            return;
        }
        let Self { cluster, rng, .. } = self;
        let mock = &cluster.mock;
        let errors = [
            RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
            RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
            RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR,
            // The connection is cut.
            RD_KAFKA_RESP_ERR__TRANSPORT,
        ];
        for request in [RDKafkaApiKey::Fetch, RDKafkaApiKey::Produce, RDKafkaApiKey::ListOffsets] {
            mock.request_errors(request, &[errors[rng.usize(..errors.len())]]);
        }
        mock.partition_leader("in", rng.i32(0..PARTITIONS as i32), Some(rng.i32(1..=BROKERS))).unwrap();
        // Nor does it know a batch that it has stored, so the broker that goes down has no output to acknowledge.
        mock.partition_leader("out", rng.i32(0..3), Some(rng.i32(1..BROKERS))).unwrap();
        if rng.u8(..4) == 0 {
            cluster.take_down(BROKERS);
            mock.broker_up(BROKERS).unwrap();
        }
    }

    /// One run for each kind of output.
    fn start(&self, options: &str) -> [Running; 3] {
        OUTPUTS.map(|(name, output)| {
            let options = options.replace("NAME", name);
            let job = &self.job;
            self.cluster.start(&format!("@in {job} -o {output} --stats {name}.json --kafka-config quick {options}"))
        })
    }

    fn rows_read(&self) -> [u64; 3] {
        OUTPUTS.map(|(name, _)| self.cluster.json(&format!("{name}.json"))["rows"].as_u64().unwrap_or(0))
    }

    /// Reads to the end, and compares.
    fn finish(self, options: &str) {
        for mut run in self.start(&format!("--stop-at-end {options}")) {
            assert_eq!(run.status(), 0, "{}", self.cluster.read("stderr"));
        }
        let cluster = &self.cluster;
        for (name, _) in OUTPUTS {
            let stats = cluster.json(&format!("{name}.json"));
            assert!(stats["rows"] == ROWS && stats["late_rows"] == 0 && stats["lag_messages"] == 0, "{name}: {stats}");
        }
        cluster.output(&format!("rows.jsonl {} -o replay.jsonl", self.job));
        let replay = cluster.read("replay.jsonl");
        assert!(replay.lines().count() > 300);

        let messages = cluster.messages("out");
        for key in (0..5).map(|key| format!("k{key}")) {
            let own = messages.iter().filter(|message| message.key() == Some(key.as_bytes()));
            let own: Vec<_> = own.map(|message| message.payload_view::<str>().unwrap().unwrap()).collect();
            let expected: Vec<_> = replay.lines().filter(|line| line.contains(&key)).collect();
            let wrong: Vec<_> = own.iter().zip(&expected).filter(|(sent, row)| sent != row).take(6).collect();
            assert!(own == expected, "{key}: {} messages for {} rows; {wrong:#?}", own.len(), expected.len());
        }
        assert_eq!(messages.len(), replay.lines().count());

        let mut expected: Vec<_> = replay.lines().collect();
        expected.sort_unstable();
        for folder in ["folder", "table"] {
            let mut json = arrow::json::LineDelimitedWriter::new(vec![]);
            for batch in panewise_io::Source::paths([cluster.folder().join(folder)]).read(None, None).unwrap() {
                json.write(&batch.unwrap()).unwrap();
            }
            let json = String::from_utf8(json.into_inner()).unwrap();
            let mut rows: Vec<_> = json.lines().collect();
            rows.sort_unstable();
            assert!(rows == expected, "{folder}: {} rows for {}, from {:?}", rows.len(), expected.len(), rows.first());
        }
    }
}

const CHECKPOINT: &str = "--checkpoint NAME-state --checkpoint-every 60ms";

#[test]
fn a_topic_that_is_caught_up_with_gives_the_rows_of_a_replay() {
    for has_faults in [false, true] {
        let mut trial = Trial::new(WINDOWS, has_faults, 1);
        trial.send_all();
        for _ in 0..4 {
            trial.upset_the_brokers();
        }
        trial.finish("");
    }
}

#[test]
fn a_topic_that_is_read_live_gives_the_rows_of_a_replay() {
    for has_faults in [false, true] {
        let mut trial = Trial::new(WINDOWS, has_faults, 2);
        let runs = trial.start(CHECKPOINT);
        for _ in 0..20 {
            trial.send_some(20);
            trial.upset_the_brokers();
            std::thread::sleep(Duration::from_millis(100));
        }
        trial.send_all();
        // The last few rows wait for a partition that has no more.
        wait_until("nearly all was read", || trial.rows_read().iter().all(|rows| *rows > ROWS as u64 - 150));
        runs.into_iter().for_each(Running::stop);
        trial.finish(CHECKPOINT);
    }
}

fn survives_kills(shape: &str, has_faults: bool, kills: usize, seed: u64) {
    let mut trial = Trial::new(shape, has_faults, seed);
    trial.send_some(10);
    let mut places = vec![];
    for _ in 0..kills {
        let stats = trial.cluster.folder().join("topic.json");
        let written = || stats.metadata().and_then(|found| found.modified()).ok();
        let before = written();
        // Where checkpoints are rare, most kills leave messages that the last one does not know of.
        let every = ["40ms", "1h"][trial.rng.usize(..2)];
        let runs = trial.start(&format!("--checkpoint NAME-state --checkpoint-every {every}"));
        trial.send_some(kills);
        trial.upset_the_brokers();
        if trial.rng.u8(..5) > 0 {
            wait_until("the run began", || written() != before);
        }
        std::thread::sleep(Duration::from_millis(trial.rng.u64(..250)));
        drop(runs);
        places.push(trial.rows_read()[2]);
    }
    assert!(!trial.cluster.read("stderr").contains("error"), "{}", trial.cluster.read("stderr"));
    places.dedup();
    assert!(places.len() > 2, "the runs were killed before they had done anything: {places:?}");
    trial.send_all();
    trial.finish(CHECKPOINT);
}

#[test]
fn runs_that_are_killed_give_each_window_once() {
    survives_kills(WINDOWS, false, KILLS, 3);
}

#[test]
fn so_they_do_while_brokers_fail_and_leaders_move() {
    survives_kills(WINDOWS, true, KILLS, 4);
}

#[test]
fn so_they_do_where_rows_share_their_time_and_key() {
    survives_kills(ROLLING, false, KILLS / 3, 5);
}

#[test]
fn a_window_is_not_sent_again_if_the_replay_closes_it_in_another_order() {
    let cluster = Cluster::new(&[("in", 1), ("out", 1)]);
    cluster.send("in", [(0, r#"{"t": 1, "k": "a"}"#), (0, r#"{"t": 2, "k": "b"}"#)]);
    let job = "@in --time t --time-unit s --key k --size 3s --lateness 0 --metric count(*) --checkpoint state -o @out";
    let run = cluster.start(&format!("{job} --idle 200ms"));
    wait_until("the silence closed both", || cluster.values("out").len() == 2);
    drop(run);
    // Now b's window is closed first, by a row, and a's only by the end.
    cluster.send("in", [(0, r#"{"t": 30, "k": "b"}"#), (0, r#"{"t": 60, "k": "b"}"#)]);
    cluster.output(&format!("{job} --stop-at-end"));
    let ends = |value: &String| serde_json::from_str::<serde_json::Value>(value).unwrap()["window_end"].to_string();
    let ends: Vec<_> = cluster.values("out").iter().map(|value| ends(value)[15..20].to_owned()).collect();
    assert_eq!(ends, ["00:03", "00:03", "00:33", "01:03"]);
}
