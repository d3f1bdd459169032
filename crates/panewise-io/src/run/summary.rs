//! What a run tells of itself.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use panewise::{Stats, format_duration};

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Rows read.
    pub rows: u64,
    /// Rows in all, if the inputs tell without being read.
    pub total_rows: Option<u64>,
    /// Whether the input is a pipe, or a topic that has no end.
    pub is_live: bool,
    /// Whether the input has ended, and only the last windows are left to write.
    pub is_read: bool,
    /// Until the first row is read, how many files have been found, each counted again when it is opened.
    pub files_seen: Option<u64>,
    /// Those of the `rows` that took no time: a checkpoint had them already, or they were pruned.
    pub passed_rows: u64,
}

/// The time that each stage was busy. With several threads they overlap, and include some waiting.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StageTimes {
    /// Reading and decoding the input.
    pub decode: Duration,
    /// Filtering, evaluating arguments and partitioning.
    pub prepare: Duration,
    /// The engine: accumulating, closing and merging.
    pub engine: Duration,
    /// Encoding and writing the output.
    pub encode: Duration,
}

/// What a [refresh](crate::Run::refresh) had to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refreshed {
    /// The input files that it opened.
    pub files_read: u64,
    /// The spans of time that got or lost parts, in all outputs.
    pub spans_replaced: u64,
}

/// How far one partition has been read: of a topic, or as [`Source::position`](crate::Source::position) tells.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionPosition {
    /// The topic's URL, or the name of the pipe.
    pub input: String,
    /// Its number or name. It is empty if there is only a column of offsets.
    pub partition: String,
    /// The least offset that has not been read.
    pub next_offset: i64,
    /// How many offsets a topic had beyond that, when its brokers were last asked.
    pub lag: Option<u64>,
}

/// What a run did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The counts of this run, crashed attempts at it included, but not earlier nights.
    pub stats: Stats,
    /// Lines that could not be read, under [`Source::on_error`](crate::Source::on_error). They are among the `rows` of
    /// `stats`.
    pub bad_rows: u64,
    /// The furthest watermark of any key, written as the output's bounds are.
    pub watermark: Option<String>,
    /// The bytes of the windows that are still open, and of their keys.
    pub state_bytes: usize,
    /// The time that it took.
    pub elapsed: Duration,
    /// Where the time went.
    pub stages: StageTimes,
    /// What the user should be told of the rows that were dropped as late or bad, as the options asked. If any
    /// were late, the first is about those.
    pub warnings: Vec<String>,
    /// What the run did that changes no result: it had nothing new to read, or passed over a damaged checkpoint.
    pub notes: Vec<String>,
    /// `None` unless it was a refresh.
    pub refreshed: Option<Refreshed>,
    /// Those of its topics, or of the partitions in its pipe.
    pub positions: Vec<PartitionPosition>,
    /// How far the stream's clock is behind the wall clock, for a live input or a topic. A time without a zone is
    /// taken to be in UTC.
    pub lag_seconds: Option<f64>,
    /// When such an input last gave this process a row.
    pub last_row_at: Option<SystemTime>,
    /// Whether the brokers of an input do not answer.
    pub is_out_of_reach: bool,
}

impl Summary {
    /// The content of the file of [`Run::stats`](crate::Run::stats).
    pub fn to_json(&self) -> String {
        format!("{:#}\n", self.json())
    }

    pub(super) fn json(&self) -> serde_json::Value {
        let stats = &self.stats;
        let lateness_needed = stats.lateness_needed.filter(|_| stats.late_rows > 0);
        let mut json = serde_json::json!({
            "rows": stats.rows,
            "late_rows": stats.late_rows,
            "skipped_rows": stats.skipped_rows,
            "duplicate_rows": stats.duplicate_rows,
            "unmatched_rows": stats.unmatched_rows,
            "bad_rows": self.bad_rows,
            "windows": stats.windows,
            "keys_held": stats.keys_held,
            "seconds": self.elapsed.as_secs_f64(),
            "lateness_needed": lateness_needed.map(|needed| format_duration(needed.as_nanos() as i128)),
            "watermark": self.watermark,
            "state_bytes": self.state_bytes,
        });
        if let Some(refreshed) = self.refreshed {
            json["files_read"] = refreshed.files_read.into();
            json["spans_replaced"] = refreshed.spans_replaced.into();
        }
        if !stats.stages.is_empty() {
            json["stages"] = stats.stages.iter().map(|(name, stats)| of_stage(name, stats)).collect();
        }
        if self.lag_seconds.is_some() || self.last_row_at.is_some() {
            let written = |time| DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Millis, true);
            json["lag_seconds"] = self.lag_seconds.into();
            json["last_row_at"] = self.last_row_at.map(written).into();
        }
        if let Some(lag) = self.positions.iter().filter_map(|position| position.lag).reduce(u64::saturating_add) {
            json["lag_messages"] = lag.into();
        }
        if !self.positions.is_empty() {
            json["positions"] = self.positions.iter().map(of_partition).collect();
        }
        json
    }
}

fn of_partition(position: &PartitionPosition) -> serde_json::Value {
    serde_json::json!({
        "input": position.input,
        "partition": position.partition,
        "next_offset": position.next_offset,
        "lag_messages": position.lag,
    })
}

fn of_stage(name: &str, stats: &Stats) -> serde_json::Value {
    serde_json::json!({
        "name": name,
        "rows": stats.rows,
        "late_rows": stats.late_rows,
        "skipped_rows": stats.skipped_rows,
        "duplicate_rows": stats.duplicate_rows,
        "unmatched_rows": stats.unmatched_rows,
        "windows": stats.windows,
        "keys_held": stats.keys_held,
    })
}
