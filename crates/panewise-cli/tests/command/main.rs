//! The binary as a user runs it, and every command in the docs.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

#[cfg(all(feature = "kafka", feature = "delta"))]
mod kafka;
mod misreads;
mod service;
mod stages;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::RwLock;

const BINARY: &str = env!("CARGO_BIN_EXE_panewise");
const FLIGHTS: &str =
    "panewise run testdata/flights.parquet --time scheduled --key origin --size 1h --metric 'count(*) as n'";

/// It is read while a process is started, which has a copy of every test's sockets meanwhile.
static SPAWNING: RwLock<()> = RwLock::new(());

fn spawn(command: &mut Command) -> Child {
    let _shared = SPAWNING.read().unwrap();
    command.spawn().unwrap()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs a script in an empty folder that has the test data. Gives its status, output and messages.
fn shell(script: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(root().join("testdata"), folder.path().join("testdata")).unwrap();
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-e", "-o", "pipefail", "-c", script]).env("PATH", path).current_dir(&folder);
    bash.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let done = spawn(&mut bash).wait_with_output().unwrap();
    (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap())
}

#[test]
fn late_rows_fail_the_run_unless_a_lateness_is_stated() {
    let (status, files, message) = shell(&format!("trap ls EXIT; {FLIGHTS} --output out.csv"));
    assert_eq!((status, files.trim()), (1, "testdata"));
    assert!(
        ["flights.parquet, row", "origin=", "2013-01-01T05:", "--lateness unbounded"]
            .iter()
            .all(|words| message.contains(words)),
        "{message}"
    );

    let (status, counts, warning) = shell(&format!(
        "{FLIGHTS} --lateness 1h -o out.csv --late-output late.csv --stats stats.json; tail -n +2 late.csv | wc -l; cat stats.json"
    ));
    let (late, stats) = counts.split_once('\n').unwrap();
    let stats: serde_json::Value = serde_json::from_str(stats).unwrap();
    assert!(
        status == 0 && stats["late_rows"] == late.trim().parse::<u64>().unwrap() && warning.contains("were late"),
        "{counts}"
    );
    assert_eq!(shell(&format!("{FLIGHTS} --lateness {}", stats["lateness_needed"])).2, "");
}

#[test]
fn exit_status_tells_whose_fault_it_is() {
    assert_eq!(shell(&format!("{FLIGHTS} --key orign")).0, 2);
    assert_eq!(shell(&format!("{FLIGHTS} --output out.xlsx")).0, 2);
    assert_eq!(shell(&FLIGHTS.replace("flights", "missing")).0, 1);
    assert_eq!(
        shell(&format!("{} --lateness unbounded | head -1", FLIGHTS.replace("1h", "1s"))),
        (0, "window_start,window_end,origin,n\n".into(), String::new())
    );
}

#[test]
fn flags_override_the_job_file_and_sorting_uses_the_hidden_end() {
    let script = "printf 'time = \"t\"\\ntime_unit = \"s\"\\nkeys = [\"k\"]\\ngap = \"1h\"\\nmetrics = [\"count(*) as n\"]' > job.toml
        printf 't,k\\n0,b\\n1,a\\n2,b\\n' > in.csv; panewise run in.csv --job job.toml --gap 5s --label start --sort";
    assert_eq!(shell(script).1, "window_start,k,n\n1970-01-01T00:00:01Z,a,1\n1970-01-01T00:00:00Z,b,2\n");
}

#[test]
fn control_characters_are_escaped_in_tables_and_messages() {
    let run = "printf 't,k\\n99,\\033[2J\\n1,\\033[2J\\n' | panewise run - --time t --time-unit s --key k --size 1s --metric 'count(*)' --format table";
    for text in [shell(run).2, shell(&format!("{run} --lateness unbounded")).1] {
        assert!(text.contains("\\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_live_pipe_gets_windows_as_they_close_and_ctrl_c_flushes_the_rest() {
    let batch = arrow::array::record_batch!(("t", Int64, [1, 12])).unwrap();
    let mut stream = arrow::ipc::writer::StreamWriter::try_new(vec![], &batch.schema()).unwrap();
    stream.write(&batch).unwrap();
    for input in [&b"t\n1\n12\n"[..], stream.get_ref()] {
        let arguments = "run - --time t --time-unit s --size 10s --label end --metric count(*)".split(' ');
        let mut child = spawn(Command::new(BINARY).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (mut pipe, mut lines) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap));
        pipe.write_all(input).unwrap();
        assert_eq!(lines.nth(1).unwrap(), "1970-01-01T00:00:10Z,1");
        assert_eq!(shell(&format!("kill -INT {}", child.id())).0, 0);
        assert_eq!(lines.collect::<Vec<_>>(), ["1970-01-01T00:00:20Z,1"]);
        assert_eq!(child.wait().unwrap().signal(), Some(2), "a shell's loop stops only if it dies of SIGINT");
    }
}

#[test]
fn functions_are_listed_with_their_signatures() {
    let (_, all, _) = shell("panewise functions");
    let has = |signature: &str, words: &str| {
        all.lines().any(|line| line.trim().starts_with(signature) && line.contains(words))
    };
    assert!(
        has("wavg(x, w)", "weighted")
            && has("log(", "the base that comes first")
            && has("deltas(x)", "before")
            && has("string_agg(", "Concat")
    );
    assert!(!has("random(", "") && !has("median(", ""), "{all}");
    assert!(shell("panewise functions MEDIAN").1.contains("med(x)"));
    assert_eq!(shell("panewise functions nosuchword").0, 2);
}

/// Each `sh` block must succeed, and print the `text` block that directly follows it.
#[test]
fn the_commands_in_the_docs_run() {
    let pages = std::fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root().join("README.md")]);
    let mut ran = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        for block in std::fs::read_to_string(&page).unwrap().split("```sh\n").skip(1) {
            let (script, rest) = block.split_once("```\n").unwrap();
            let (status, output, messages) =
                shell(&script.replace("cargo run --release -p panewise-cli --", "panewise"));
            assert_eq!(status, 0, "{}: {script}{messages}", page.display());
            let shown =
                rest.trim_start().strip_prefix("```text\n").map_or("", |shown| shown.split("```").next().unwrap());
            assert!(output.starts_with(shown), "{}: {script}printed\n{output:.1500}", page.display());
            ran += 1;
        }
    }
    assert!(ran > 10);
}
