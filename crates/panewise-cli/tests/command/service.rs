//! A live run that is stopped, killed, fed bad lines and started again.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fastrand::Rng;

use crate::{BINARY, shell, spawn};

const SECONDS: &str = "--time t --time-unit s";
const HEADER: &str = "t,k,x\n";

fn lines(rng: &mut Rng) -> Vec<String> {
    let line = |row: i64| match row % 400 {
        77 => "not a row\n".into(),
        // Its clock says 2099.
        99 => "4070908800,k1,1.5\n".into(),
        _ => format!("{},k{},{:.4}\n", row / 4 - rng.i64(0..12), rng.u8(..9), rng.f64()),
    };
    (0..6000).map(line).collect()
}

fn start(folder: &Path, options: &str) -> Child {
    let job =
        format!("{SECONDS} --key k --lateness 5s --metric sum(x) --metric med(x) --on-error skip --max-future 1d");
    let words = format!("run {job} --format csv {options}");
    let mut command = Command::new(BINARY);
    spawn(command.args(words.split(' ')).current_dir(folder).stdin(Stdio::piped()).stderr(Stdio::piped()))
}

fn finish(child: Child) {
    let done = child.wait_with_output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
}

/// The rows of a folder's parts, in order of their names.
fn rows_of(folder: &Path) -> String {
    let mut parts: Vec<_> = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    parts.retain(|part| !part.ends_with(".panewise"));
    parts.sort();
    parts.iter().map(|part| fs::read_to_string(part).unwrap().split_once('\n').unwrap().1.to_owned()).collect()
}

fn counts(path: &Path) -> [u64; 5] {
    let stats: serde_json::Value =
        fs::read(path).map(|json| serde_json::from_slice(&json).unwrap()).unwrap_or_default();
    ["rows", "late_rows", "skipped_rows", "bad_rows", "windows"].map(|name| stats[name].as_u64().unwrap_or(0))
}

fn survives_signals(shape: &str, seed: u64) {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(seed));
    let (folder, lines) = (folder.path(), lines(rng));
    fs::write(folder.join("all.csv"), HEADER.to_owned() + &lines.concat()).unwrap();
    finish(start(
        folder,
        &format!("all.csv {shape} -o replay/ --late-output replay-late/ --bad-output replay.csv --stats replay.json"),
    ));

    let live = format!(
        "- {shape} -o live/ --late-output live-late/ --bad-output live.csv --stats live.json --checkpoint state --checkpoint-every 15ms"
    );
    let mut stops = 0;
    loop {
        let (mut child, next) = (start(folder, &live), counts(&folder.join("live.json"))[0] as usize);
        let mut pipe = child.stdin.take().unwrap();
        let last = lines.len().min(next + rng.usize(400..1800));
        pipe.write_all(HEADER.as_bytes()).unwrap();
        for some in lines[next..last].chunks(rng.usize(20..60)) {
            pipe.write_all(some.concat().as_bytes()).unwrap();
            std::thread::sleep(Duration::from_millis(rng.u64(..40)));
        }
        if last == lines.len() {
            drop(pipe);
            break finish(child);
        }
        // The producer is stopped in the middle of a line.
        pipe.write_all(&lines[last].as_bytes()[..2]).unwrap();
        assert_eq!(shell(&format!("kill -{} {}", ["TERM", "KILL", "HUP", "KILL"][stops % 4], child.id())).0, 0);
        child.wait().unwrap();
        assert!(rows_of(&folder.join("replay")).starts_with(&rows_of(&folder.join("live"))), "{shape}, seed {seed}");
        stops += 1;
    }
    assert!(stops >= 3);
    for stream in ["", "-late"] {
        let [replay, live] = ["replay", "live"].map(|run| rows_of(&folder.join(format!("{run}{stream}"))));
        assert!(replay == live && !live.is_empty(), "{shape}, seed {seed}");
    }
    let bad_lines = fs::read_to_string(folder.join("live.csv")).unwrap().lines().count() - 1;
    assert_eq!(bad_lines, 30);
    assert_eq!(counts(&folder.join("live.json")), counts(&folder.join("replay.json")));
}

#[test]
fn a_stopped_or_killed_run_goes_on_to_the_rows_of_one_replay() {
    // Under `nohup` the runs would ignore SIGHUP too. A handler, unlike that, is not passed on to them.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::new(AtomicBool::new(false))).unwrap();
    let cases = std::env::var("PANEWISE_CASES").map_or(1, |cases| cases.parse::<u64>().unwrap().div_ceil(100));
    std::thread::scope(|scope| {
        for (first, shape) in (0..).zip(["--size 30s --step 3s", "--gap 3s --clock stream", "--rolling 20s"]) {
            scope.spawn(move || (0..cases).for_each(|case| survives_signals(shape, first + 3 * case)));
        }
    });
}

#[test]
fn a_live_run_that_fails_keeps_the_windows_that_it_had_closed() {
    let run = format!("panewise run - {SECONDS} --size 10s --label end --metric 'sum(cast(x as int))' --type x=text");
    for (last, words) in
        [("a,b,c", "line 4"), ("30,oops", "row 3"), ("3,1", "is late"), ("4070908800,1", "--max-future")]
    {
        let script = format!(
            "trap 'tail -n +2 out.csv; ls -A' EXIT; printf 't,x\\n1,5\\n12,1\\n{last}\\n' | {run} --max-future 1h -o out.csv"
        );
        let (status, output, message) = shell(&script);
        assert_eq!((status, output.as_str()), (1, "1970-01-01T00:00:10Z,5\nout.csv\ntestdata\n"), "{message}");
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_restart_keeps_the_types_and_the_counts() {
    let run = format!(
        "panewise run - {SECONDS} --size 10s --label end --metric 'sum(x)' --checkpoint state -o out/ --format csv --stats s.json"
    );
    let script = format!(
        r#"printf '{{"t": 1, "x": 0.5}}\n{{\n' | {run} || grep '"rows"' s.json
        (echo '{{"t": 2}}'; sleep 0.6; echo '{{"t": 3, "x": 1.25}}') | {run} --no-flush
        grep -E '"(rows|watermark)"' s.json
        {run} < /dev/null; {run} < /dev/null; cat out/*
        echo '{{"t": 4}}' | {run}"#
    );
    let (status, output, message) = shell(&script);
    let expected = "  \"rows\": 1,\n  \"rows\": 3,\n  \"watermark\": \"1970-01-01T00:00:03Z\",\nwindow_end,sum(x)\n1970-01-01T00:00:10Z,1.75\n";
    assert_eq!((status, output.as_str()), (2, expected), "{message}");
    assert!(message.contains("takes no more input"), "{message}");
}

#[test]
fn a_live_run_warns_of_late_rows_when_they_begin() {
    let script = format!(
        "(printf 't,k\\n1,a\\n4070908800,b\\n2,a\\n'; until grep -qs late log; do sleep 0.05; done) |
        timeout 60 panewise run - {SECONDS} --key k --size 1s --clock stream --lateness 0 --metric 'count(*)' 2> log; cat log"
    );
    let (status, output, _) = shell(&script);
    assert!(status == 0 && output.contains("2099-01-01T00:00:00Z by standard input, row 2 (k=b)"), "{output}");
}

#[test]
fn a_pipe_takes_a_later_member_that_is_declared_and_names_the_flag_for_a_fraction() {
    let pipe = r#"(echo '{"t": 1, "n": 1}'; sleep 0.6; echo '{"t": 2, "n": 1.5, "x": 7, "y": 1}')"#;
    let run = format!(
        "{pipe} | panewise run - {SECONDS} --size 1h --metric 'sum(x)' --metric 'sum(n)' --type x=int --type y=int"
    );
    assert!(shell(&run).2.contains("--type n=float"));
    assert!(shell(&format!("{run} --type n=float")).1.ends_with(",7,2.5\n"));
}

#[test]
fn nohup_is_obeyed() {
    let script = format!(
        "mkfifo in; nohup panewise run - {SECONDS} --size 1h --metric 'count(*)' --stats s.json < in & exec 3> in
        printf 't\\n1000\\n' >&3; until [ -e s.json ]; do kill -0 $!; sleep 0.05; done
        kill -HUP $!; sleep 0.3; echo 1001 >&3; exec 3>&-; wait $!"
    );
    assert!(shell(&script).1.ends_with(",2\n"));
}

#[test]
fn under_position_rows_that_are_sent_again_are_dropped() {
    let run = format!(
        "panewise run - {SECONDS} --size 1h --label end --metric 'sum(x)' --position p,o --checkpoint state --stats s.json"
    );
    let script = format!(
        "printf 'p,o,t,x\\n0,5,1,1\\n00,5,2,2\\n0,5,1,1\\n' | {run} --no-flush
        printf 'p,o,t,x\\n0,4,1,16\\n00,5,2,2\\n00,9,3,4\\n7,0,3,8\\n' | {run} --no-flush
        printf 'p,o,t,x\\n7,,3,8\\n' | {run} --no-flush || {run} < /dev/null; cat s.json"
    );
    let (_, output, message) = shell(&script);
    let (windows, stats) = output.split_at(output.find('{').unwrap());
    let stats: serde_json::Value = serde_json::from_str(stats).unwrap();
    assert!(windows.ends_with("Z,15\n") && stats["rows"] == 7 && stats["duplicate_rows"] == 3, "{output}");
    let next: Vec<_> = (0..3).map(|at| &stats["positions"][at]["next_offset"]).collect();
    assert_eq!(next, [6, 10, 1]);
    assert!(message.contains("row 1: it has no whole number for the offset"), "{message}");
}

/// The folder was left by a pipe that had the first three of these rows.
#[test]
fn a_stored_checkpoint_knows_its_positions() {
    let saved = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints/v5-position");
    let script = format!(
        "cp -r '{saved}' state; printf 'part,offset,t,v\\n0,0,1,1\\n1,0,2,10\\n0,1,3,100\\n1,1,4,1000\\n' |
        panewise run - {SECONDS} --size 1m --metric 'sum(v) as v' --position part,offset --checkpoint state"
    );
    let (status, output, message) = shell(&script);
    assert!(status == 0 && output.ends_with("Z,1111\n"), "{output}{message}");
}

#[test]
fn under_idle_a_silent_pipe_closes_its_windows() {
    let script = format!(
        "(printf 't,k\\n1700000000,a\\n'; until grep -qs ,a, out; do sleep 0.05; done) |
        timeout 60 panewise run - {SECONDS} --key k --size 1s --label end --metric 'count(*)' --idle 100ms > out; cat out"
    );
    assert_eq!(shell(&script), (0, "window_end,k,count(*)\n2023-11-14T22:13:21Z,a,1\n".into(), String::new()));
}

#[test]
fn a_run_that_has_too_many_late_rows_says_so_in_its_stats() {
    let run = format!("{SECONDS} --size 1s --lateness 0 --metric 'count(*)' --max-late 1% --stats s.json");
    let stats = |script: String| serde_json::from_str::<serde_json::Value>(&shell(&script).1).unwrap();
    let of_file = stats(format!("printf 't\\n9\\n1\\n' > in.csv; panewise run in.csv {run} -o out.csv || cat s.json"));
    assert!(of_file["late_rows"] == 1 && of_file["error"].as_str().unwrap().contains("--max-late"), "{of_file}");
    // Its producer must still resume where the checkpoint is.
    let live = stats(format!("printf 't\\n9\\n1\\n' | panewise run - {run} -o out/ --checkpoint state || cat s.json"));
    assert!(live["rows"] == 0 && live["uncommitted"]["late_rows"] == 1, "{live}");
}

#[test]
fn every_message_can_be_a_json_object() {
    let run =
        format!("printf 't\\n9\\n1\\n' | panewise run - {SECONDS} --size 1s --metric 'count(*)' --log-format json");
    for (options, level, words) in
        [("--lateness 0", "WARN", "late"), ("", "ERROR", "is late"), ("--no-such-flag", "ERROR", "--no-such-flag")]
    {
        let (_, _, messages) = shell(&format!("{run} {options}"));
        assert!(!messages.is_empty());
        for line in messages.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()) {
            let is_whole = line["timestamp"].is_string() && line["message"].as_str().unwrap().contains(words);
            assert!(is_whole && line["level"] == level, "{line}");
        }
    }
}

#[test]
fn a_run_over_files_that_printed_goes_on_from_its_checkpoint() {
    let run = format!(
        "panewise run *.csv {SECONDS} --size 10s --label end --metric 'count(*)' --checkpoint state --no-flush"
    );
    let script = format!("printf 't\\n1\\n11\\n' > 1.csv; {run}; printf 't\\n12\\n21\\n' > 2.csv; {run}");
    let expected = "window_end,count(*)\n1970-01-01T00:00:10Z,1\nwindow_end,count(*)\n1970-01-01T00:00:20Z,2\n";
    assert_eq!(shell(&script), (0, expected.into(), String::new()));
}

#[test]
fn a_service_gains_a_metric_and_a_table_that_would_not_take_it_is_refused_at_once() {
    let run = format!(
        "panewise run - {SECONDS} --size 10s --label end --metric 'sum(x) as total' --checkpoint state --no-flush"
    );
    let script = format!(
        "printf 't,x,y\\n1,1,1\\n11,2,2\\n' | {run} -o table/ --format delta
        more() {{ printf 't,x,y\\n12,4,4\\n21,8,8\\n31,0,0\\n' | {run} --metric 'max(y) as most' \"$@\"; }}
        more -o table/ --format delta || more"
    );
    let (status, output, message) = shell(&script);
    assert_eq!(
        (status, output.as_str()),
        (0, "window_end,total,most\n1970-01-01T00:00:20Z,6,\n1970-01-01T00:00:30Z,8,8\n")
    );
    assert!(message.contains("choose another"), "{message}");
}
