//! `panewise inspect`.

use panewise::format_duration;
use panewise_io::{Disorder, Result, printable};

use crate::arguments::InspectArguments;
use crate::log::{Level, Log};

const SECOND: i128 = 1_000_000_000;
const BUCKETS: [(&str, i128); 8] = [
    ("in order", 0),
    ("up to 1ms", SECOND / 1000),
    ("up to 1s", SECOND),
    ("up to 10s", 10 * SECOND),
    ("up to 1m", 60 * SECOND),
    ("up to 1h", 3600 * SECOND),
    ("up to 1d", 86_400 * SECOND),
    ("more", i128::MAX),
];

pub fn inspect(arguments: &InspectArguments, log: &Log) -> Result<String> {
    let options = crate::job::builder()
        .set_all("time", &arguments.time)?
        .set_all("time_unit", &arguments.time_unit)?
        .set_all("ambiguous", &arguments.ambiguous)?
        .set_all("key", &arguments.key)?;
    let found = panewise_io::inspect(&arguments.input.source(), options)?;
    for warning in &found.warnings {
        log.tell(Level::Warning, warning);
    }
    let width = found.schema.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0).min(60);
    let mut lines = vec!["Columns".to_owned()];
    lines.extend(
        found
            .schema
            .fields()
            .iter()
            .map(|field| format!("  {:width$}  {}", printable(field.name()), field.data_type())),
    );
    lines.extend([format!("Files: {}", found.files), format!("Rows:  {}", found.rows)]);
    let Some(time) = found.time else {
        lines.push(
            "No column is a timestamp or a date; name the time with --time to see its range and disorder.".into(),
        );
        return Ok(lines.join("\n"));
    };
    let range = time.range.map_or("has no values".into(), |(least, greatest)| format!("from {least} to {greatest}"));
    lines.push(format!("Time:  {} {range}; {} null", time.column, time.null_times));
    lines.extend(time.keys.map(|keys| format!("Keys:  {keys}")));
    lines.extend(time.by_key.iter().flat_map(|disorder| histogram("key", disorder)));
    lines.extend(histogram("stream", &time.by_stream));
    Ok(lines.join("\n"))
}

fn histogram(clock: &str, disorder: &Disorder) -> Vec<String> {
    let all = disorder.rows_within(i128::MAX);
    let mut before = 0;
    let mut lines = vec![format!("Rows behind the clock, under --clock {clock}")];
    for (label, nanos) in BUCKETS {
        let rows = disorder.rows_within(nanos) - before;
        before += rows;
        if rows > 0 {
            let share = rows as f64 / all as f64;
            lines.push(format!(
                "  {label:10} {rows:>12} {:>7.2}%  {}",
                100.0 * share,
                "█".repeat((30.0 * share).ceil() as usize)
            ));
        }
    }
    let [most, nearly_all, all] = [0.99, 0.999, 1.0].map(|share| format_duration(disorder.lateness_keeping(share)));
    lines.push(format!("  --lateness {most} keeps 99%, {nearly_all} keeps 99.9%, {all} keeps all"));
    lines
}
