//! Partitions that are silent, or far ahead.

use std::time::Duration;

use super::cluster::{Cluster, wait_until};

const JOB: &str = "--time t --time-unit ms --size 1s --label end --metric count(*) --checkpoint state --checkpoint-every 50ms \
                   --stats s.json";
const BEGINNING: i64 = 1_700_000_000_000;

fn row(millis: i64, key: &str) -> String {
    format!(r#"{{"t": {}, "k": "{key}"}}"#, BEGINNING + millis)
}

#[test]
fn a_silent_partition_is_waited_for_and_named_and_the_others_are_not_read_ahead() {
    let cluster = Cluster::new(&[("in", 5)]);
    let padding = "k".repeat(60);
    let send = |rows: std::ops::Range<i64>| {
        for partition in 0..4 {
            let rows: Vec<_> = rows.clone().map(|millis| row(millis, &padding)).collect();
            cluster.send("in", rows.iter().map(|row| (partition, row.as_str())));
        }
    };
    send(0..40_000);
    let run = cluster.start(&format!("@in {JOB} --key k"));
    wait_until("it named the partition", || cluster.read("stderr").contains("waited a minute for partition 4"));
    assert!(cluster.read("stderr").contains("--idle"));
    let stats = cluster.json("s.json");
    assert!(stats["rows"] == 0 && stats["lag_messages"] == 160_000, "{stats}");

    // The mock keeps 5 MiB, so these push out the offsets that the run would have had to read ahead.
    send(40_000..90_000);
    cluster.send("in", [(4, row(100_000, "k").as_str())]);
    let mut run = run;
    assert_eq!(run.status(), 1);
    assert!(cluster.read("stderr").contains("have gone"), "{}", cluster.read("stderr"));
}

#[test]
fn a_partition_whose_rows_are_all_skipped_holds_nothing_back() {
    let cluster = Cluster::new(&[("in", 2)]);
    let rows = [(0, row(0, "a")), (0, row(1500, "a")), (1, row(100, "b")), (1, row(1600, "b"))];
    cluster.send("in", rows.iter().map(|(partition, row)| (*partition, row.as_str())));
    let run = cluster.start(&format!("@in {JOB} --where k='a'"));
    wait_until("the window closed", || cluster.read("stdout").ends_with("21Z,1\n"));
    run.stop();
}

#[test]
fn under_idle_a_silent_partition_is_passed_and_silence_closes_and_fills_windows() {
    let cluster = Cluster::new(&[("in", 2)]);
    cluster.send("in", [(0, row(0, "a").as_str())]);
    let run = cluster.start(&format!("@in {JOB} --key k --idle 300ms --fill 0 --lateness 0"));
    wait_until("the silence was noticed", || cluster.read("stdout").contains("21Z,a,1\n2023-11-14T22:13:22Z,a,0\n"));
    cluster.send("in", [(1, row(500, "a").as_str())]);
    wait_until("the old row was late", || cluster.json("s.json")["late_rows"] == 1);
    run.stop();
}

#[test]
fn under_idle_probes_do_not_wait_for_silent_events() {
    let cluster = Cluster::new(&[("events", 1), ("probes", 1)]);
    cluster.send("events", [(0, row(0, "a").as_str())]);
    cluster.send("probes", [(0, row(10, "a").as_str())]);
    let job = "@events --probes @probes --time t --time-unit ms --rolling 1m --metric count(*)";
    let run = cluster.start(job);
    wait_until("it began", || !cluster.read("stdout").is_empty());
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(cluster.read("stdout"), "t,count(*)\n");
    drop(run);
    let run = cluster.start(&format!("{job} --idle 200ms"));
    wait_until("the probe was answered", || cluster.read("stdout").ends_with("20.010Z,1\n"));
    run.stop();
}
