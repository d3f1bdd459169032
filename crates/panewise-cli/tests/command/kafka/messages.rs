//! What a message becomes, and what a row becomes.

use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::cluster::Cluster;

const SUM: &str = "--time t --time-unit s --size 1h --label end --metric sum(x) --stop-at-end";

#[test]
fn a_message_has_its_partition_offset_timestamp_and_key_as_columns() {
    let cluster = Cluster::new(&[("in", 2)]);
    for (partition, millis, key) in
        [(1, 1_700_000_000_001, "é"), (0, 1_700_000_000_002, "b"), (1, 1_700_000_000_003, "")]
    {
        let record = BaseRecord::to("in").partition(partition).timestamp(millis).key(key.as_bytes());
        cluster.send_record(record.payload(b"\xEF\xBB\xBF{\r\n  \"x\": 1\n}\n".as_slice()));
    }
    cluster.flush();
    assert_eq!(
        cluster.output("@in --time _timestamp --rolling 1rows --metric * --stop-at-end"),
        "_timestamp,x,_partition,_offset,_key\n2023-11-14T22:13:20.001Z,1,1,0,é\n2023-11-14T22:13:20.002Z,1,0,0,b\n\
         2023-11-14T22:13:20.003Z,1,1,1,\"\"\n"
    );

    cluster.send_record(BaseRecord::to("in").partition(0).key(b"\xFF".as_slice()).payload(b"{\"x\": 1}".as_slice()));
    cluster.flush();
    let count = "@in --time _timestamp --size 1000y --lateness unbounded --metric nunique(_key) --stop-at-end";
    cluster.assert_fails(count, 1, &["partition 0, offset 1", "--type _key=Binary"]);
    assert!(cluster.output(&format!("{count} --type _key=Binary")).ends_with(",4\n"));
}

#[test]
fn a_message_that_cannot_be_read_is_one_bad_row() {
    let cluster = Cluster::new(&[("in", 1), ("bad", 1)]);
    let good = r#"{"t": 1, "x": 1}"#;
    let two = format!("{good}\n{good}");
    let bad = ["", " \n", "\u{feff}", "{", "[1]", &two, "{\"t\": 1, \"x\": \"a\nb\"}"];
    cluster.send("in", [good].iter().chain(&bad).map(|value| (0, *value)));
    cluster.send_record(BaseRecord::to("in").partition(0));
    cluster.send("in", [(0, good)]);

    let run = format!("@in {SUM} --checkpoint state --stats s.json");
    cluster.assert_fails(&run, 1, &["/in, partition 0, offset 1: ", "--on-error skip"]);
    assert_eq!(cluster.json("s.json")["positions"][0]["next_offset"], 1);
    assert!(cluster.output(&format!("{run} --on-error skip --bad-output @bad")).ends_with("Z,2\n"));
    let stats = cluster.json("s.json");
    assert!(stats["rows"] == 10 && stats["bad_rows"] == 8, "{stats}");
    let saved = cluster.values("bad");
    assert!(saved.len() == 8 && saved[7].contains("partition 0, offset 8: it has no value"), "{saved:?}");
}

#[test]
fn a_row_goes_out_with_its_key() {
    let cluster = Cluster::new(&[("one", 4), ("two", 4), ("none", 4)]);
    cluster.write("rows.csv", "t,k,n\n1,a,7\n2,,7\n3700,a,7\n");
    let run = "rows.csv --time t --time-unit s --size 1h --label end --metric count(*) --sort";
    let keys = |topic: &str, keys: &str| {
        cluster.output(&format!("{run} {keys} -o @{topic}"));
        let key = |message: &rdkafka::message::OwnedMessage| message.key().map(|key| key.escape_ascii().to_string());
        let mut keys: Vec<_> = cluster.messages(topic).iter().map(key).collect();
        keys.sort();
        keys
    };
    assert_eq!(keys("one", "--key k"), [None, Some("a".into()), Some("a".into())]);
    assert_eq!(keys("two", "--key k --key n")[0].as_deref(), Some(r#"{\"k\":\"a\",\"n\":\"7\"}"#));
    assert_eq!(keys("none", ""), [None, None]);
    assert_eq!(
        cluster.values("none"),
        [
            r#"{"window_end":"1970-01-01T01:00:00Z","count(*)":2}"#,
            r#"{"window_end":"1970-01-01T02:00:00Z","count(*)":1}"#
        ]
    );
}

#[test]
fn probes_may_be_a_second_topic_and_both_go_on_from_a_checkpoint() {
    let cluster = Cluster::new(&[("quotes", 2), ("trades", 2)]);
    let run = "@quotes --probes @trades --time t --time-unit s --rolling unbounded --metric last(bid) --metric qty \
               --checkpoint state --stop-at-end";
    cluster
        .send("quotes", [(0, r#"{"t": 1, "bid": 10}"#), (1, r#"{"t": 3, "bid": 30}"#), (0, r#"{"t": 5, "bid": 50}"#)]);
    cluster.send("trades", [(1, r#"{"t": 2, "qty": 1}"#), (0, r#"{"t": 3, "qty": 2}"#)]);
    let first = cluster.output(&format!("{run} --no-flush"));
    cluster.send("trades", [(1, r#"{"t": 6, "qty": 3}"#)]);
    let rows = first + &cluster.output(run);
    let answers: Vec<_> = rows.lines().filter_map(|line| line.split_once("Z,")).map(|(_, answer)| answer).collect();
    assert_eq!(answers, ["10,1", "30,2", "50,3"]);
}

#[test]
fn several_topics_are_merged_and_a_start_counts_only_without_a_checkpoint() {
    let cluster = Cluster::new(&[("a", 1), ("b", 1)]);
    cluster.send("a", [(0, r#"{"t": 1, "x": 1}"#), (0, r#"{"t": 4000, "x": 2}"#)]);
    cluster.send("b", [(0, r#"{"t": 2, "x": 4}"#)]);
    let by_topic = cluster.output(&format!("@a @b {SUM} --source-column topic --key topic --clock stream"));
    assert!(by_topic.ends_with("01:00:00Z,a,1\n1970-01-01T01:00:00Z,b,4\n1970-01-01T02:00:00Z,a,2\n"), "{by_topic}");

    let latest = format!("@a {SUM} --start latest --checkpoint state");
    assert_eq!(cluster.output(&format!("{latest} --no-flush")), "window_end,sum(x)\n");
    cluster.send("a", [(0, r#"{"t": 4001, "x": 8}"#)]);
    assert_eq!(cluster.output(&latest), "window_end,sum(x)\n1970-01-01T02:00:00Z,8\n");
}

#[test]
fn what_does_not_suit_a_topic_is_refused() {
    let cluster = Cluster::new(&[("in", 1), ("empty", 1), ("words", 1)]);
    cluster.send("in", [(0, r#"{"t": 1, "x": 1}"#)]);
    cluster.send("words", [(0, "not JSON")]);
    cluster.write("rows.csv", "t,x\n1,1\n");
    cluster.write("unsafe", "isolation.level=read_uncommitted\n");
    let first_broker = cluster.mock.bootstrap_servers().split(',').next().unwrap().to_owned();
    for (words, status, phrase) in [
        (format!("@in -o kafka://{first_broker}/in"), 2, "its own output"),
        ("@in -o @out --format csv".into(), 2, "jsonl"),
        ("@in -o out.parquet --checkpoint state".into(), 2, "must be a folder"),
        ("@in --format parquet --checkpoint state".into(), 2, "standard output"),
        ("@in -o out/ --refresh".into(), 2, "--checkpoint"),
        ("@in rows.csv".into(), 2, "--no-flush"),
        ("@in @in".into(), 2, "other names"),
        ("@in --start 2024-03-04T09:30".into(), 2, "offset"),
        ("@in --kafka-config unsafe".into(), 2, "line 1: isolation.level"),
        ("@in --position x".into(), 2, "one pipe"),
        ("@in/".into(), 2, "kafka://HOST:PORT/TOPIC"),
        ("rows.csv".into(), 2, "for a topic"),
        ("@empty".into(), 1, "no message"),
        ("@words".into(), 1, "--schema-registry"),
        ("@missing".into(), 1, "no such topic"),
    ] {
        cluster.assert_fails(&format!("{words} {SUM}"), status, &[phrase]);
    }
}
