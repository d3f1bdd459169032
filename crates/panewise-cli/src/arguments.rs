//! The command line. The job's own flags are in `job`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, Args, CommandFactory, Parser, Subcommand};
use panewise_core::internal::message;
use panewise_io::Source;

use crate::job::JobArguments;
use crate::log::LogFormat;

const EXAMPLES: &str = "\
Examples:
  One-minute bars for each symbol:
    panewise run trades.parquet --time ts --key sym --size 1m \\
        --metric 'first(price) as open' --metric 'wavg(price, qty) as vwap' --output bars.parquet

  The 99th percentile of the last hour, every minute, waiting five seconds for late rows:
    panewise run logs/ --time ts --size 1h --step 1m --lateness 5s --metric 'quantile(ms, 0.99) as p99'

  Visits, from a live pipe:
    tail -f clicks.jsonl | panewise run - --time ts --key user --gap 15m --clock stream --metric 'count(*) as n'

  A service from topic to topic, which sends no window twice:
    panewise run kafka://localhost:9092/clicks --time ts --key page --size 1m --clock stream --lateness 5s \\
        --metric 'count(*) as n' --checkpoint state --output kafka://localhost:9092/views --listen 127.0.0.1:9464

Exit status: 0; 2 for a bad job; 1 for bad data or I/O; 75 for a cause that may pass.
After Ctrl-C it dies of that signal, which a shell shows as 130.";

/// Metrics for each key and time window, the same to the bit live and in replay.
#[derive(Parser)]
#[command(name = "panewise", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job over files, a live pipe or Kafka topics
    #[command(after_help = EXAMPLES, args_override_self = true)]
    Run(RunArguments),
    /// Show a job's output schema, panes and state, without running it
    #[command(args_override_self = true)]
    Explain(RunArguments),
    /// Show an input's schema, time range, keys and disorder
    Inspect(InspectArguments),
    /// List the functions that a job can call, or those that mention a word
    Functions { word: Option<String> },
    /// Measure decoding, the engine and the whole, on a job or on the standard workloads
    Bench(BenchArguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct InputArguments {
    /// Files, folders, Delta tables, globs, s3:// and https:// URLs, kafka://HOST:PORT/TOPIC, or - for standard input; each may be LABEL=PATH
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<OsString>,
    /// Read only the name=value folders for which this is true, such as "day >= '2024-03-01'"
    #[arg(long, value_name = "EXPR")]
    partitions: Option<String>,
    /// parquet, arrow, csv, tsv or jsonl; by default told by content and extension
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<String>,
    /// A column's type: text, int, float, bool, date, time, timestamp[UNIT, ZONE] or decimal(P, S)
    #[arg(long = "type", value_name = "COL=TYPE")]
    types: Vec<String>,
    /// Text or a number that means null, besides an empty cell
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    nulls: Vec<String>,
    /// The character between cells, tab, or spaces for runs of blanks
    #[arg(long, value_name = "CHAR")]
    delimiter: Option<String>,
    /// The character around a cell, or none [default: "]
    #[arg(long, value_name = "CHAR|none")]
    quote: Option<String>,
    /// The character before a quote that is part of a cell, such as a backslash
    #[arg(long, value_name = "CHAR")]
    escape: Option<String>,
    /// The first line is a row; the columns are column_1 and so on
    #[arg(long)]
    no_header: bool,
    /// The columns' names, for text without a header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Leave out this many lines before the header
    #[arg(long, value_name = "N")]
    skip_lines: Option<u64>,
    /// Leave out the lines that begin with this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    comment: Option<String>,
    /// Read the cells that a short row lacks as null
    #[arg(long)]
    pad_rows: bool,
    /// Whether a line that cannot be read ends the run, or is skipped and counted [default: fail]
    #[arg(long, value_name = "fail|skip")]
    on_error: Option<String>,
    /// The decimal mark
    #[arg(long, value_name = "point|comma")]
    decimal: Option<String>,
    /// The encoding of text files, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// How times are written, such as '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// Read a column that a file lacks as null, even if the file has another that may be the same one renamed
    #[arg(long)]
    union_by_name: bool,
    /// Interleave the inputs by this column instead of reading one after another
    #[arg(long, value_name = "COL")]
    merge_by: Option<String>,
    /// Add a column with each row's input label, or its file's stem
    #[arg(long, value_name = "NAME")]
    source_column: Option<String>,
}

impl InputArguments {
    pub fn source(&self) -> Source {
        type Setter = fn(Source, String) -> Source;
        let single: [(Setter, _); 12] = [
            (Source::partitions, &self.partitions),
            (Source::input_format, &self.input_format),
            (Source::delimiter, &self.delimiter),
            (Source::quote, &self.quote),
            (Source::escape, &self.escape),
            (Source::comment, &self.comment),
            (Source::on_error, &self.on_error),
            (Source::decimal, &self.decimal),
            (Source::encoding, &self.encoding),
            (Source::time_format, &self.time_format),
            (Source::merge_by, &self.merge_by),
            (Source::source_column, &self.source_column),
        ];
        let source =
            self.nulls.iter().fold(self.types.iter().fold(Source::paths(&self.inputs), Source::r#type), Source::null);
        let source = source
            .no_header(self.no_header)
            .pad_rows(self.pad_rows)
            .union_by_name(self.union_by_name)
            .columns(self.columns.iter().map(|name| name.trim()));
        let source = self.skip_lines.into_iter().fold(source, Source::skip_lines);
        single.into_iter().fold(source, |source, (set, value)| value.iter().cloned().fold(source, set))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Replaced {
    Partitions,
    All,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub job: JobArguments,
    #[command(flatten)]
    pub input: InputArguments,
    /// In a rolling job, the rows that get a window; they are merged with the other inputs by event time
    #[arg(long, value_name = "INPUT", help_heading = "Input")]
    pub probes: Vec<OsString>,
    /// Write to this file (.parquet, .arrow, .arrows, .csv, .tsv, .jsonl) or, ending in /, folder; it may be on s3://, or a kafka:// topic
    #[arg(long, short, value_name = "PATH", help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// Divide an output folder into name=value folders by this; give it again for more levels
    #[arg(long, value_name = "'EXPR as NAME'", help_heading = "Output")]
    pub partition_by: Vec<String>,
    /// Replace the data in an output folder: all of it, or with =partitions those that the run writes
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, help_heading = "Output")]
    pub overwrite: Option<Option<Replaced>>,
    /// The format, whatever the extension: any of those; table, which has every row and digit; delta for a folder; or avro for a topic
    #[arg(long, help_heading = "Output")]
    pub format: Option<String>,
    /// Parquet's codec: snappy, zstd, gzip, lz4 or none
    #[arg(long, value_name = "CODEC", default_value = "snappy", help_heading = "Output")]
    pub compression: String,
    /// Write CSV text as it is, even what a spreadsheet would run as a formula
    #[arg(long, help_heading = "Output")]
    pub raw_text: bool,
    /// Order the whole output by end and key
    #[arg(long, help_heading = "Output")]
    pub sort: bool,
    /// Write the late rows to this file or folder
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub late_output: Option<PathBuf>,
    /// Write the lines that are skipped as bad to this file or folder, with their place and reason
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub bad_output: Option<PathBuf>,
    /// Write the run's counts to this file, as JSON; a live run keeps it current
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub stats: Option<PathBuf>,
    /// Leave the windows open at the end of the input
    #[arg(long, help_heading = "Run")]
    pub no_flush: bool,
    /// How many threads work [default: one for each core]
    #[arg(long, value_name = "N", help_heading = "Run")]
    pub threads: Option<usize>,
    /// The most rows in a batch
    #[arg(long, value_name = "N", help_heading = "Run")]
    pub batch_size: Option<usize>,
    /// Keep the output folder or table equal to a full run, computing again only what new, changed and removed files reach
    #[arg(long, help_heading = "Run")]
    pub refresh: bool,
    /// Save progress in this folder, and go on from what is saved there
    #[arg(long, value_name = "DIR", help_heading = "Run")]
    pub checkpoint: Option<PathBuf>,
    /// The rows between checkpoints [default: 50000000]
    #[arg(long, value_name = "N", requires = "checkpoint", help_heading = "Run")]
    pub checkpoint_rows: Option<u64>,
    /// The time between the checkpoints of a live input [default: 1m]
    #[arg(long, value_name = "D", value_parser = parse_duration, requires = "checkpoint", help_heading = "Run")]
    pub checkpoint_every: Option<Duration>,
    /// Read new files even where they have the times of files that were read and have gone
    #[arg(long, requires = "checkpoint", help_heading = "Run")]
    pub accept_rewritten: bool,
    /// Skip the rows of those times instead, as is right after a compaction
    #[arg(long, requires = "checkpoint", help_heading = "Run")]
    pub skip_rewritten: bool,
    /// Take a row that is further than this ahead of the wall clock as a bad line
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = "Run")]
    pub max_future: Option<Duration>,
    /// Fail if more than this share of the rows is late, such as 1%
    #[arg(long, value_name = "SHARE", value_parser = parse_share, help_heading = "Run")]
    pub max_late: Option<f64>,
    /// Keep the state within this size, such as 4GB: by temporary files under an unbounded lateness, or else by failing
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Run")]
    pub memory_limit: Option<usize>,
    #[command(flatten)]
    pub stream: StreamArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Streams")]
pub struct StreamArguments {
    /// A file of librdkafka's settings as name=value lines, such as those for TLS and SASL
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// A schema registry; with one, the values of topics are Avro
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// Where a topic is read from if no checkpoint says [default: earliest]
    #[arg(long, value_name = "earliest|latest|TIME")]
    start: Option<String>,
    /// End each topic at the offsets that were last when the run began
    #[arg(long)]
    stop_at_end: bool,
    /// Do not wait for a partition that has been silent for this long; when all are, or a pipe is, go on by the wall clock
    #[arg(long, value_name = "D")]
    idle: Option<String>,
    /// Drop the rows that a pipe sends again, which these columns tell
    #[arg(long, value_name = "[PARTITION_COL,]OFFSET_COL")]
    position: Option<String>,
    /// Serve /metrics for Prometheus, and /healthz, at an address such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// How messages are written to standard error [default: text]
    #[arg(long, value_name = "text|json", hide_possible_values = true)]
    log_format: Option<LogFormat>,
}

impl StreamArguments {
    pub fn apply(&self, source: Source) -> Source {
        let mut source = self.kafka_config.iter().fold(source, Source::kafka_config);
        source = self.schema_registry.iter().fold(source, Source::schema_registry);
        source = self.start.iter().fold(source, Source::start);
        source = self.idle.iter().fold(source, Source::idle);
        self.position.iter().fold(source, Source::position).stop_at_end(self.stop_at_end)
    }
}

#[derive(Args)]
pub struct InspectArguments {
    /// Event time [default: the first timestamp or date column]
    #[arg(long, value_name = "EXPR")]
    pub time: Option<String>,
    /// What a numeric time column counts since 1970 UTC, or excel for serial dates
    #[arg(long, value_name = "min|s|ms|us|ns|excel")]
    pub time_unit: Option<String>,
    /// Which instant a local time means that the clocks showed twice, or skipped
    #[arg(long, value_name = "earlier|later")]
    pub ambiguous: Option<String>,
    /// A column to group by; give it again for more
    #[arg(long, value_name = "COL")]
    pub key: Vec<String>,
    #[command(flatten)]
    pub input: InputArguments,
}

#[derive(Args)]
pub struct BenchArguments {
    /// Without an input: the standard workloads to run [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "inputs")]
    pub workload: Vec<String>,
    /// Without an input: the rows to generate
    #[arg(long, value_name = "N", default_value_t = 10_000_000, conflicts_with = "inputs")]
    pub rows: usize,
    /// The thread counts to measure [default: 1, 2, 4 and so on up to the cores]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub threads: Vec<usize>,
    /// How often to repeat each measurement; the median is reported
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// Also write the figures to this file as JSON; - prints them instead of the table
    #[arg(long, value_name = "PATH")]
    pub json: Option<PathBuf>,
    #[command(flatten)]
    pub job: JobArguments,
    #[command(flatten)]
    pub input: InputArguments,
}

/// Refuses a flag that takes one value and was given different ones. The same value twice has one meaning.
pub fn check_repeats(arguments: &[OsString]) -> panewise_io::Result<()> {
    let takes_one = |flag: &Arg| matches!(flag.get_action(), ArgAction::Set);
    let keep_all = |flag: Arg| if takes_one(&flag) { flag.action(ArgAction::Append) } else { flag };
    let command = Cli::command();
    let lenient = Cli::command().mut_subcommands(|each| each.mut_args(keep_all));
    let matches = lenient.try_get_matches_from(arguments).ok();
    let Some((name, matches)) = matches.as_ref().and_then(|matches| matches.subcommand()) else { return Ok(()) };
    let flags = command.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
    for flag in flags.filter(|flag| takes_one(flag)) {
        let mut values = matches.get_raw(flag.get_id().as_str()).into_iter().flatten();
        let (Some(long), Some(first)) = (flag.get_long(), values.next()) else { continue };
        if let Some(other) = values.find(|value| *value != first) {
            return Err(given_twice(long, first, other));
        }
    }
    Ok(())
}

pub fn given_twice(long: &str, first: &OsStr, other: &OsStr) -> panewise_io::Error {
    let cure = match long {
        "where" | "having" => "join them with and",
        _ => "leave one out",
    };
    // A URL may have a password in it.
    let has_url = [first, other].iter().any(|value| value.to_string_lossy().contains("://"));
    let values = if has_url { String::new() } else { format!(", as {first:?} and as {other:?}") };
    panewise_io::Error::Options(message!("--{long} is given twice{values}; {cure}"))
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    panewise_core::internal::parse_duration(&"the duration".into(), text).map_err(|error| error.to_string())
}

/// A share such as `1%` or `0.01`. A bare 1 could mean all rows or one in a hundred, so it is refused.
pub fn parse_share(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
        None => text.trim().parse().ok().filter(|share| *share < 1.0),
    };
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| "write a share from 0% to 100%, like 1%".into())
}

/// The bytes of a size such as `512MiB` or `4GB`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let scale = match unit.strip_suffix('b').unwrap_or(&unit).as_bytes() {
        [] => Some(1.0),
        [prefix, rest @ ..] if matches!(rest, [] | [b'i']) => {
            let base: f64 = if unit.len() == 2 && rest.is_empty() { 1000.0 } else { 1024.0 };
            b"kmgt".iter().position(|known| known == prefix).map(|power| base.powi(power as i32 + 1))
        }
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    bytes
        .filter(|bytes| *bytes >= 1.0)
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "write a size like 512MiB or 4GB".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes() {
        let parsed = ["100", "2kB", "1.5 MiB", "1G", "0", "5x", "MB"].map(|text| super::parse_size(text).ok());
        assert_eq!(parsed, [Some(100), Some(2000), Some(3 << 19), Some(1 << 30), None, None, None]);
    }
}
