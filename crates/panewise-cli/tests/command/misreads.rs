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
    /// Words of its error, or of its warning. Without either, it must say nothing.
    fails: Option<String>,
    warns: Option<String>,
    /// More arguments, with which it gives `rows`.
    way_out: Option<String>,
    rows: Option<String>,
}

impl Case {
    fn run(&self, more: &str) -> (i32, String, String) {
        let folder = tempfile::tempdir().unwrap();
        self.files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let files = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/files");
        shell(&format!("cd {:?}; FILES={files:?}\n{}\npanewise run {} {more}", folder.path(), self.prepare, self.run))
    }
}

#[test]
fn each_is_read_rightly_or_names_what_settles_it() {
    let cases: BTreeMap<String, Case> = toml::from_str(include_str!("misreads.toml")).unwrap();
    for (name, case) in cases {
        let (status, rows, message) = case.run("");
        let says =
            case.fails.as_ref().or(case.warns.as_ref()).map_or(message.is_empty(), |words| message.contains(words));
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
fn an_encoding_does_not_depend_on_when_the_bytes_come() {
    let run = "panewise run - --time t --time-unit s --size 1h --key k --metric 'count(*)'";
    let at_once = shell(&format!(r"printf 't,k\n1,caf\351\n2,caf\303\251\n' | {run}"));
    assert_eq!(shell(&format!(r"(printf 't,k\n1,caf\351\n'; sleep 0.5; printf '2,caf\303\251\n') | {run}")), at_once);
    assert!(at_once.1.contains(",café,1") && at_once.2.contains("--encoding"), "{at_once:?}");
}
