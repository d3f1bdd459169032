//! What goes wrong with brokers is retried or reported, and nothing is lost.

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::cluster::{Cluster, wait_until};

const JOB: &str = "--time t --time-unit s --size 10s --label end --metric sum(x) --checkpoint state --stats s.json";
const ALL_BROKERS: i32 = -1;

fn row(time: i64) -> String {
    format!(r#"{{"t": {time}, "x": 1}}"#)
}

#[test]
fn an_outage_is_no_silence_and_one_that_lasts_has_the_status_75() {
    let cluster = Cluster::new(&[("in", 1)]);
    cluster.write("impatient", "message.timeout.ms=8000\nreconnect.backoff.max.ms=100\n");
    cluster.send("in", [(0, row(9).as_str())]);
    let run = format!("@in {JOB} --kafka-config impatient --checkpoint-every 50ms --idle 2s");
    let mut running = cluster.start(&run);
    wait_until("the row was read", || cluster.json("s.json")["rows"] == 1);
    cluster.take_down(ALL_BROKERS);
    assert_eq!(running.status(), 75);
    let messages = cluster.read("stderr");
    assert!(messages.contains("trying again") && messages.contains("out of reach for 8 s"), "{messages}");
    assert_eq!(cluster.read("stdout"), "window_end,sum(x)\n", "the clock went on");

    cluster.write("impatient", "message.timeout.ms=1000\n");
    cluster.assert_fails(&run, 75, &["out of reach", "Connection refused"]);
    cluster.mock.broker_up(ALL_BROKERS).unwrap();
    cluster.send("in", [(0, row(9).as_str())]);
    assert!(cluster.output(&format!("@in {JOB} --stop-at-end")).ends_with("Z,2\n"));
}

#[test]
fn offsets_that_have_expired_are_an_error_until_the_loss_is_accepted() {
    let cluster = Cluster::new(&[("in", 1)]);
    cluster.send("in", [(0, row(1).as_str())]);
    let run = format!("@in {JOB} --stop-at-end --no-flush");
    cluster.output(&run);
    // The mock keeps 5 MiB.
    let large = format!(r#"{{"t": 2, "x": 1, "padding": "{}"}}"#, "x".repeat(900_000));
    for _ in 0..8 {
        cluster.send("in", [(0, large.as_str())]);
    }
    cluster.assert_fails(&run, 1, &["have gone", "auto.offset.reset=earliest"]);
    assert_eq!(cluster.json("s.json")["rows"], 1);

    cluster.write("lossy", "auto.offset.reset=earliest\n");
    cluster.assert_fails(&format!("{run} --kafka-config lossy"), 0, &["warning", "offset reset"]);
    assert_eq!(cluster.json("s.json")["positions"][0]["next_offset"], 9);
}

#[test]
fn a_checkpoint_refuses_a_namesake_in_another_cluster() {
    let [cluster, other] = [(); 2].map(|()| Cluster::new(&[("in", 1)]));
    for each in [&cluster, &other] {
        each.send("in", [(0, row(1).as_str())]);
    }
    cluster.output(&format!("@in {JOB} --stop-at-end --no-flush"));
    let elsewhere = format!("kafka://{}/in {JOB} --stop-at-end", other.mock.bootstrap_servers());
    cluster.assert_fails(&elsewhere, 2, &["not the topic that the checkpoint has read"]);
}

#[test]
fn a_row_that_is_refused_is_sent_once_that_is_mended() {
    let cluster = Cluster::new(&[("in", 1), ("out", 1)]);
    let rows = [(1, 10), (11, 2000), (21, 10)]
        .map(|(time, size)| format!(r#"{{"t": {time}, "x": 1, "s": "{}"}}"#, "s".repeat(size)));
    cluster.send("in", rows.iter().map(|row| (0, row.as_str())));
    let run = format!("@in {JOB} --metric last(s) --stop-at-end -o @out");
    cluster.write("small", "message.max.bytes=1000\n");
    cluster.assert_fails(&format!("{run} --kafka-config small"), 1, &["too large", "message.max.bytes"]);
    cluster.mock.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    cluster.assert_fails(&run, 1, &["too large"]);
    cluster.output(&run);
    let mut ends: Vec<_> = cluster.values("out").iter().map(|value| value[32..34].to_owned()).collect();
    ends.sort();
    assert_eq!(ends, ["10", "20", "30"]);
}

#[test]
fn a_user_who_may_not_read_is_told_so() {
    let cluster = Cluster::new(&[("in", 1)]);
    cluster.mock.topic_error("in", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    cluster.assert_fails(&format!("@in {JOB}"), 1, &["ACLs"]);
}
