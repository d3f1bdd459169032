//! Inputs that are easily misread, from `misreads.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::shell;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    /// Text files by name, and a script that makes any others.
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    prepare: String,
    /// The arguments of `panewise run`.
    run: String,
    /// Words of its error. Without them, it must say nothing.
    fails: Option<String>,
    /// More arguments, with which it gives `rows`.
    way_out: Option<String>,
    rows: Option<String>,
}

impl Case {
    fn run(&self, more: &str) -> (i32, String, String) {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in &self.files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let files = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/files");
        shell(&format!("cd {:?}; FILES={files:?}\n{}\npanewise run {} {more}", folder.path(), self.prepare, self.run))
    }
}

#[test]
fn each_is_read_rightly_or_names_what_settles_it() {
    let cases: BTreeMap<String, Case> = toml::from_str(include_str!("misreads.toml")).unwrap();
    for (name, case) in cases {
        let (status, rows, message) = case.run("");
        let says = case.fails.as_ref().map_or(message.is_empty(), |words| message.contains(words));
        assert!(says && matches!(status, 1 | 2) == case.fails.is_some(), "{name}: exit {status}, {message}");
        let rows = case.way_out.as_ref().map_or(rows, |more| case.run(more).1);
        assert_eq!(case.rows.unwrap_or_else(|| rows.clone()), rows, "{name}");
    }
}

#[test]
fn a_metric_in_another_tools_words_is_told_the_ones_here() {
    for (arguments, words) in [
        ("--metric 'avg(*)'", "only count takes *"),
        ("--metric 'sum(qty[1])'", "needs a list or a map"),
        ("--metric 'quantile(qty, [0.1, 0.9])'", "each its own --metric"),
        ("--metric 'avg(qty), sum(qty)'", "each metric its own --metric"),
        ("--metric 'avg(qty'", "parentheses"),
        ("--metric 'vwap(price, qty)'", "wavg(price, qty)"),
        ("--metric 'arg_max(qty, price)'", "atImax"),
        ("--metric 'count_if(qty > 1)'", "filter (where"),
        ("--metric 'sum(qty**2)'", "pow(x, 2)"),
        ("--metric 'count(*)' --where 'sym == \"AAA\"'", "single quotes"),
        ("--metric 'approx_percentile_cont(price, 0.5, 1000000000000)'", "centroids"),
        ("--metric 'count(*)' --every 1m", "here that is size"),
    ] {
        let (status, _, message) =
            shell(&format!("panewise run testdata/trades.parquet --time ts --size 1m {arguments}"));
        assert!(status == 2 && message.contains(words), "{arguments}: {message}");
    }
}

#[test]
fn inspect_finds_a_json_field_that_comes_late() {
    let script =
        r#"(seq -f '{"t": %g}' 9000; echo '{"t": 9001, "humidity": 4}') > in.jsonl; panewise inspect in.jsonl"#;
    assert!(shell(script).1.contains("humidity"));
}

#[test]
fn dev_stdout_is_appended_to() {
    let run = "panewise run testdata/trades.parquet --time ts --size 1d --metric 'count(*)' --format csv";
    assert!(
        shell(&format!("echo earlier > log; {run} -o /dev/stdout >> log; cat log")).1.starts_with("earlier\nwindow_")
    );
}

#[test]
fn a_pipe_and_a_file_of_the_same_bytes_agree() {
    let job = "--time t --time-unit s --size 1h --label start --metric 'sum(v)'";
    for (first, rest, total) in [
        (r"t;v\n1;1,459\n", r"2;2,5\n", "3.959"),
        (r"t;v\n1;1.459\n", r"2;2,5\n", "1461.5"),
        (r"t\tv\n1\t1.459\n", r"2\t2.5", "3.959"),
        (r"t,v\n1,NA\n", r"2,2.5\n", "2.5"),
    ] {
        let file = shell(&format!("printf '{first}{rest}' > in.txt; panewise run in.txt {job}"));
        assert!(file.1.ends_with(&format!(",{total}\n")), "{file:?}");
        assert_eq!(shell(&format!("(printf '{first}'; sleep 0.4; printf '{rest}') | panewise run - {job}")), file);
    }
}

#[test]
fn a_pipe_learns_its_decimal_mark_after_its_first_rows() {
    let rows = r"(printf 't;v\n1;4\n'; sleep 0.5; printf '2;0,5\n'; sleep 0.2; printf '3;1,125\n')";
    let run = "panewise run - --time t --time-unit s --size 1h --type v=float --metric 'sum(v)'";
    assert!(shell(&format!("{rows} | {run}")).1.ends_with(",5.625\n"));
}

#[test]
fn a_line_that_is_cut_is_left_for_the_next_run() {
    let run = "panewise run - --time t --time-unit s --size 1m --label start --metric 'sum(v)' \
               --checkpoint state --stats stats.json --output out/ --format csv";
    let script = format!(
        r"printf 't,v\n1,1000\n2,12' | {run} --no-flush; grep '\Wrows' stats.json; printf 't,v\n2,1234\n' | {run}; cat out/*"
    );
    assert_eq!(shell(&script).1, "  \"rows\": 1,\nwindow_start,sum(v)\n1970-01-01T00:00:00Z,2234\n");
}
