//! Stages and whole runs in job files.

use crate::shell;

/// Three outputs, of which one is a file and one spans the keys.
const JOB: &str = r#"mkdir jobs; cat > jobs/run.toml <<'END'
input = "../testdata/flights.parquet"
time = "scheduled"
key = "origin"
lateness = "unbounded"
dedupe = ["tailnum"]

[[stage]]
name = "hours"
size = "1h"
metrics = ["sum(distance / 7.0) as miles"]
output = "${OUT}/hours/"

[[stage]]
rolling = "5rows"
metrics = ["avg(miles) as mean"]
output = "${OUT}/means.csv"

[[stage]]
source = "hours"
size = "1d"
metrics = ["sum(miles) as miles", "miles / sum(miles) over () as share"]
output = "${OUT}/days.csv"
END
mkdir jobs/plain jobs/other
run() { out=$1; shift; OUT=$out panewise run --job jobs/run.toml "$@"; }
hours() { panewise run "$1/hours/" --time window_start --key origin --rolling 1rows --lateness unbounded --metric miles; }
same() { cmp jobs/plain/days.csv jobs/other/days.csv; cmp jobs/plain/means.csv jobs/other/means.csv; cmp <(hours jobs/plain) <(hours jobs/other); }
"#;

#[test]
fn one_run_writes_what_the_stages_write_through_files() {
    let (status, output, messages) = shell(&format!(
        "{JOB} run plain --stats stats.json
        alone='--key origin --lateness unbounded'
        panewise run jobs/plain/hours/ $alone --time window_end --rolling 5rows --metric 'avg(miles) as mean' | cmp - jobs/plain/means.csv
        panewise run jobs/plain/hours/ $alone --time window_start --size 1d --metric 'sum(miles) as miles' \
            --metric 'miles / sum(miles) over () as share' | cmp - jobs/plain/days.csv
        cat stats.json"
    ));
    assert_eq!(status, 0, "{messages}");
    let stats: serde_json::Value = serde_json::from_str(&output).unwrap();
    let stages = &stats["stages"];
    assert_eq!([&stages[0]["name"], &stages[1]["name"], &stages[2]["name"]], ["hours", "2", "3"]);
    assert_eq!([&stages[1]["rows"], &stages[2]["rows"]], [&stages[0]["windows"]; 2]);
    assert_eq!([&stats["rows"], &stats["windows"]], [26_483, 93]);
}

#[test]
fn a_memory_limit_changes_no_output() {
    let (status, _, messages) = shell(&format!("{JOB} run plain; run other --memory-limit 600KiB; same"));
    assert_eq!(status, 0, "{messages}");
}

#[test]
fn a_run_that_is_killed_again_and_again_commits_all_outputs_together() {
    let (status, _, messages) = shell(&format!(
        "{JOB} clocks='--clock stream --lateness 1d'; run plain $clocks
        for pause in $(seq 0.1 0.1 9); do
            OUT=other timeout -s KILL $pause panewise run --job jobs/run.toml $clocks --checkpoint saved --checkpoint-rows 1500 && break
        done
        same"
    ));
    assert_eq!(status, 0, "{messages}");
}

#[test]
fn a_fault_in_a_job_file_is_named() {
    for (change, words) in [
        ("unset OUT", "needs OUT; set it in the environment"),
        (
            "sed -i 's/source = .hours/source = \"huors/' jobs/run.toml",
            "stage 3: its source \"huors\" is no earlier stage",
        ),
        ("sed -i 's/avg(miles)/avg(mile)/' jobs/run.toml", "stage 2: "),
        ("echo 'threads = 1' >> jobs/run.toml", "threads is for the whole run"),
        ("echo 'sise = 1' >> jobs/run.toml", "in [[stage]] 3, "),
        ("sed -i '/means.csv/d' jobs/run.toml", "stage 2: no stage reads it"),
        ("sed -i 's/means.csv/days.csv/' jobs/run.toml", "is given for two outputs"),
    ] {
        for command in ["run", "explain"] {
            let (status, _, message) =
                shell(&format!("{JOB} export OUT=plain; {change}; panewise {command} --job jobs/run.toml"));
            assert!(status == 2 && message.contains(words), "{command} after {change}: {message}");
        }
    }
}

#[test]
fn a_pipe_is_refused_where_a_stage_would_wait_for_its_end() {
    let job = "--time ts --key sym --size 1m --metric 'sum(qty) as n' --then --no-key --size 5m --metric 'sum(n)'";
    let (status, _, message) = shell(&format!("panewise run - {job} < <(cat testdata/trades.csv)"));
    assert!(status == 2 && message.contains("stage 2") && message.contains("--clock stream"), "{message}");
    let live = shell(&format!("cat testdata/trades.csv | panewise run - --clock stream {job}")).1;
    assert!(live.lines().count() > 1 && live == shell(&format!("panewise run testdata/trades.csv {job}")).1);
}

#[test]
fn text_is_typed_by_what_any_stage_does_with_it() {
    let script = "printf 't,id,n\\n1,007,007\\n2,7,010\\n' > in.csv; printf 'id,zip,rate\\n007,01234,02\\n7,1234,03\\n' > ids.csv
        panewise run in.csv --time t --time-unit s --lookup ids.csv --on id --key zip --size 1m --metric 'last(n) as n' \
            --metric 'last(rate) as rate' --then --rolling 1rows --metric 'n * rate as cost' | cut -d, -f2-";
    assert_eq!(shell(script), (0, "zip,cost\n01234,14\n1234,30\n".into(), String::new()));
}

#[test]
fn an_output_may_not_replace_a_look_up_table() {
    let script = "printf 'sym,x\\nACME,1\\n' > x.csv
        panewise run testdata/trades.csv --time ts --lookup x.csv --on sym --size 1m --metric 'sum(x)' -o x.csv";
    assert!(shell(script).2.contains("an output would replace it"));
}
