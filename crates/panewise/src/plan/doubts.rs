//! Jobs that have a meaning, which may not be the one that their author had in mind. Each gets a warning.

use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Fields, Schema};

use super::usage::Usage;
use crate::job::duration::{DAY, Length, SECOND};
use crate::job::fill::FillRule;
use crate::job::{Job, Origin, Shape};
use crate::time::grammar::{self, DateOrder};
use crate::time::{TimeAxis, Zone, is_text};
use crate::warnings::Warnings;

/// How many values of a batch are looked at.
const SAMPLE: usize = 1024;
/// What other tools call their ways of filling. Here they are constants.
const FILL_WORDS: &[&str] = &[
    "locf",
    "pad",
    "prev",
    "previous",
    "last",
    "forward",
    "bfill",
    "backward",
    "next",
    "nearest",
    "interpolate",
    "none",
];
const OFF_THE_CLOCK: &str = "grid off the local clock";

/// The doubts that only rows can raise.
#[derive(Debug)]
pub(crate) struct Doubts {
    /// Text columns that the job puts in order.
    ordered_text: Vec<String>,
    /// The zone of the bounds, and the nanoseconds in a step of a grid that follows UTC.
    elapsed_grid: Option<(Zone, i64)>,
    tick: i64,
    warnings: Warnings,
}

/// Whether a text stands for a number or a time, and would sort differently as one.
fn sorts_badly(text: &str) -> bool {
    let bare = text.trim_start_matches([' ', '+', '-', '.', '<', '>', '$', '€', '£', '¥']);
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    match (digits, text.as_bytes().get(digits)) {
        // A year or an hour that comes first sorts well.
        (4, Some(b'-' | b'/')) | (2, Some(b':')) => false,
        _ if bare.starts_with(|first: char| first.is_ascii_digit()) => true,
        _ => grammar::parse(text.as_bytes(), DateOrder::DayFirst).is_some(),
    }
}

fn elapsed_step(job: &Job) -> Option<i64> {
    let Shape::Grid(grid) = &job.shape else { return None };
    let (Length::Elapsed(_), Length::Elapsed(_)) = (grid.size.length, grid.step.length) else { return None };
    let step = i64::try_from(grid.step.length.nanos()?).ok()?;
    (grid.origin == Origin::Epoch && grid.offset.is_none() && grid.hours.is_empty() && DAY % step == 0).then_some(step)
}

impl Doubts {
    /// Gives the warnings that need no row. `metrics` are the output's.
    pub fn new(job: &Job, input: &Schema, axis: &TimeAxis, metrics: &Fields, warnings: &Warnings) -> Self {
        let usage = Usage::of(job, input);
        if usage.has_caret {
            warnings.note("caret", || "^ is the exclusive or of bits; for a power, write pow(x, 2)".into());
        }
        for name in &usage.clocks_read {
            if let Ok(DataType::Timestamp(_, Some(own))) = input.field_with_name(name).map(|field| field.data_type())
                && let Some(tz) = job.tz.as_deref().filter(|tz| *tz != &**own)
            {
                warnings.note(&format!("zone of {name}"), || {
                    format!("--tz does not reach expressions, which read {name} in {own}; write {name} at time zone '{tz}' there")
                });
            }
        }
        let has_text = metrics.iter().any(|field| is_text(field.data_type()));
        for (fill, typed) in job.fill.iter().zip(job.get("fill")).filter(|_| has_text) {
            if let FillRule::Constant(word) = &fill.rule
                && FILL_WORDS.contains(&&*word.to_lowercase())
                && typed.trim_end().ends_with(word)
            {
                warnings.note("fill word", || {
                    format!("--fill {word} fills with the text {word:?}; the rules are null, ffill and linear. Quote it if that is meant")
                });
            }
        }
        Self {
            ordered_text: usage.ordered_text.into_iter().collect(),
            elapsed_grid: axis.zone.clone().zip(elapsed_step(job)),
            tick: axis.tick,
            warnings: warnings.clone(),
        }
    }

    /// Looks at rows as expressions see them.
    pub fn see_rows(&self, rows: &RecordBatch) {
        for name in self.ordered_text.iter().filter(|name| !self.warnings.has(name)) {
            let sample = rows.column_by_name(name).map(|column| column.slice(0, column.len().min(SAMPLE)));
            let Some(Ok(texts)) = sample.map(|sample| cast(&sample, &DataType::LargeUtf8)) else { continue };
            if texts.as_string::<i64>().iter().flatten().any(sorts_badly) {
                self.warnings.note(name, || {
                    format!(
                        "{name} is text, so it is ordered letter by letter, and 95 comes after 1200. If it holds numbers or \
                         times, cast it, as in try_cast({name} as double), or give --type {name}=TYPE"
                    )
                });
            }
        }
    }

    /// Looks at one row's time, in ticks.
    pub fn see_time(&self, time: i64) {
        let Some((zone, step)) = &self.elapsed_grid else { return };
        let second = (i128::from(time) * i128::from(self.tick) / i128::from(SECOND)) as i64;
        if zone.offset_at(second) * SECOND % step != 0 {
            self.warnings.note(OFF_THE_CLOCK, || {
                format!(
                    "windows in hours follow UTC, so they do not start at midnight in {}; --hours 00:00-24:00 starts them there",
                    zone.name()
                )
            });
        }
    }
}
