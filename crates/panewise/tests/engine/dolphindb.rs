//! Each of DolphinDB's parameters changes what happens.

use std::sync::{Arc, Mutex};

use panewise::arrow::array::RecordBatch;
use panewise::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use panewise::dolphindb::{Message, Sink, TimeSeriesEngine, TimeSeriesEngineBuilder as Builder};
use panewise::live::ManualClock;

use crate::support::*;

type Seen = Arc<Mutex<Vec<String>>>;

const ROWS: &[(i64, &str, i64)] = &[(1, "a", 1), (5, "b", 2), (3, "a", 4), (2, "a", 8), (10, "a", 16), (31, "a", 32)];

fn untimed(sizes: &[u64], step: u64) -> Builder {
    TimeSeriesEngine::create(
        "bars",
        rows(&[]).schema(),
        sizes.to_vec(),
        step,
        sizes.iter().map(|size| [format!("sum(v) as s{size}")]),
    )
}

fn plain() -> Builder {
    untimed(&[10], 10).time_col(["t"]).key_col(["k"])
}

fn start(builder: Builder) -> (TimeSeriesEngine, Seen) {
    let seen = Seen::default();
    let sink = seen.clone();
    let handler = move |message| {
        sink.lock().unwrap().extend(if let Message::Table(table) = message {
            text(&table)
        } else {
            vec!["columns".into()]
        });
        Ok(())
    };
    (builder.output_handler(handler).submit().unwrap(), seen)
}

fn output(builder: Builder, input: &RecordBatch) -> String {
    let (mut engine, seen) = start(builder.msg_as_table(true));
    engine.append(input).unwrap();
    seen.lock().unwrap().join(", ")
}

#[test]
fn parameters_of_event_time() {
    for (builder, expected) in [
        (plain(), "10 a 5, 20 a 16"),
        (plain().garbage_size(1).parallelism(3), "10 a 5, 20 a 16"),
        (untimed(&[10], 10).time_col(["t"]), "10 3, 20 16"),
        (untimed(&[10, 20], 10).time_col(["t"]), "10 3 3, 20 16 19, 30 null 16"),
        (plain().closed("right"), "10 a 21"),
        (plain().use_window_start_time(true), "0 a 5, 10 a 16"),
        (plain().use_window_start_time(true).sub_window(0..2), "2 a 1, 12 a 16"),
        (plain().accepted_delay(12), "10 a 13"),
        (plain().force_trigger_time(15), "10 a 5, 10 b 2, 20 a 16"),
        (plain().fill(["ffill"]), "10 a 5, 20 a 16, 30 a 16"),
        (
            untimed(&[5, 10], 5).time_col(["t"]).fill(["-1", "null"]),
            "5 1 1, 10 2 3, 15 16 18, 20 null 16, 25 -1 null, 30 -1 null",
        ),
        (plain().update_time(2), "10 a 1, 10 a 5, 20 a 16"),
        (plain().update_time(0), "10 a 5, 20 a 16, 10 b 2, 40 a 32"),
    ] {
        assert_eq!(output(builder, &rows(ROWS)), expected);
    }
    assert!(
        output(plain().output_elapsed_microseconds(true), &rows(ROWS))
            .split(", ")
            .all(|row| row.split(' ').count() == 4)
    );
    let aligned =
        |round| output(untimed(&[120], 120).time_col(["t"]).round_time(round), &rows(&[(70, "a", 1), (400, "a", 2)]));
    assert_eq!([aligned(true), aligned(false)], ["120 1", "180 1"]);
    let split =
        batch([("d", typed(&["1970-01-02"; 2], "Date32")), ("s", typed(&["00:00:01", "00:00:11"], "Time32(s)"))]);
    assert_eq!(
        output(TimeSeriesEngine::create("a", split.schema(), [10], 10, [["count(*)"]]).time_col(["d", "s"]), &split),
        "86410 1"
    );
}

#[test]
fn system_time_and_its_delay() {
    for (delay, expected) in [(0, &["1000 1", "2000 2"][..]), (200, &["1000 3"])] {
        let clock = Arc::new(ManualClock::default());
        let (mut engine, seen) = start(
            untimed(&[1000], 1000).use_system_time(true).accepted_delay(delay).clock(clock.clone()).msg_as_table(true),
        );
        for (now, value) in [(500, 1), (1100, 2)] {
            clock.set(now);
            engine.append(&rows(&[(0, "a", value)])).unwrap();
        }
        clock.set(2000);
        engine.tick().unwrap();
        assert_eq!(*seen.lock().unwrap(), expected);
    }
}

#[test]
fn keys_are_purged_on_schedule() {
    let clock = Arc::new(ManualClock::default());
    let timed = || plain().key_purge_freq_in_sec(5).clock(clock.clone()).msg_as_table(true);
    let mut engines = [start(timed().key_purge_filter("k = 'b'".into())), start(timed().sub_window(0..2))];
    engines.iter_mut().for_each(|(engine, _)| engine.append(&rows(&ROWS[..2])).unwrap());
    for (now, groups) in [(4999, 2), (5000, 1)] {
        clock.set(now);
        for (engine, _) in &mut engines {
            engine.tick().unwrap();
            assert_eq!(engine.stat().num_groups, groups);
        }
    }
    assert_eq!(*engines[0].1.lock().unwrap(), ["10 b 2"]);
}

#[test]
fn a_restart_resumes_from_the_snapshot_row() {
    let folder = tempfile::tempdir().unwrap();
    let saving = || plain().snapshot_dir(folder.path().into()).snapshot_interval_in_msg_count(2).msg_as_table(true);
    let (mut engine, _) = start(saving());
    ROWS[..3].chunks(1).for_each(|row| engine.append(&rows(row)).unwrap());
    let (mut engine, seen) = start(saving());
    assert!(folder.path().join("bars.snapshot").exists() && engine.stat().snapshot_time.is_some());
    assert_eq!(engine.stat().snapshot_row, Some(2));
    engine.append(&rows(&ROWS[2..])).unwrap();
    assert_eq!(*seen.lock().unwrap(), ["10 a 5", "20 a 16"]);
}

#[test]
fn outputs_are_checked_and_share_the_metrics() {
    let seen = Seen::default();
    let sink = |name: &str, kind| {
        let (fields, seen) = (
            vec![Field::new("at", DataType::Timestamp(TimeUnit::Second, None), true), Field::new(name, kind, true)],
            seen.clone(),
        );
        Sink::new(Arc::new(Schema::new(fields)), move |batch| {
            seen.lock().unwrap().push(format!("{} {}", batch.schema().field(1).name(), text(&batch)[1]));
            Ok(())
        })
    };
    let two = || untimed(&[10, 20], 10).time_col(["t"]);
    assert_fails(two().outputs([sink("short", DataType::Int64)]).submit(), "room for 1 of the 2");
    assert_fails(
        two().outputs([sink("short", DataType::Int64), sink("long", DataType::Date32)]).submit(),
        "cannot hold",
    );
    two()
        .outputs([sink("short", DataType::Int32), sink("long", DataType::Float64)])
        .submit()
        .unwrap()
        .append(&rows(ROWS))
        .unwrap();
    assert_eq!(*seen.lock().unwrap(), ["short 20 16", "long 20 19.0"]);
}

#[test]
fn name_handler_and_stat() {
    assert_fails(TimeSeriesEngine::create("1x", rows(&[]).schema(), [1], 1, [["sum(v)"]]).submit(), "a letter");
    let (mut engine, seen) = start(plain());
    engine.append(&rows(ROWS)).unwrap();
    assert!(engine.append(&batch([("t", seconds([1]))])).is_err());
    let stat = engine.stat();
    assert_eq!(
        (&*stat.name, stat.num_groups, stat.num_rows, stat.num_late_rows, stat.garbage_size),
        ("bars", 2, 6, 1, 5000)
    );
    assert!(
        stat.metrics == ["s10"]
            && stat.memory_used > 0
            && stat.last_error.is_some()
            && engine.engine_type() == "TimeSeriesEngine"
    );
    assert_eq!(*seen.lock().unwrap(), ["columns"]);
}
