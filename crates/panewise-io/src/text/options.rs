//! What the user and the job say about text, checked.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, TimeUnit};
use encoding_rs::Encoding;
use panewise::Job;

use super::column::Column;
use super::infer::Reading;
use super::number::Mark;
use crate::error::refuse;
use crate::{Result, Source};

pub(crate) struct TextOptions {
    pub types: Vec<(String, DataType)>,
    pub(super) nulls: Vec<String>,
    pub(super) delimiter: Option<u8>,
    pub(super) mark: Option<Mark>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) time_format: Option<String>,
    merge_by: Option<String>,
    job: Option<Job>,
}

/// Whether an option, as typed, means the column `name`.
fn same(typed: &str, name: &str) -> bool {
    crate::input::same_name(typed.trim().trim_matches('"'), name)
}

impl TextOptions {
    pub fn new(source: &Source, types: Vec<(String, DataType)>, job: Option<&Job>) -> Result<Self> {
        let delimiter = match source.delimiter.as_deref() {
            None => None,
            Some("tab" | "\\t") => Some(b'\t'),
            Some(text) if text.len() == 1 && !"\"\r\n".contains(text) => text.bytes().next(),
            Some(text) => {
                refuse!("--delimiter {text:?} must be one ASCII character other than a quote, or the word tab")
            }
        };
        let mark = match source.decimal.as_deref() {
            None => None,
            Some("point" | ".") => Some(Mark::Point),
            Some("comma" | ",") => Some(Mark::Comma),
            Some(text) => refuse!("--decimal {text:?} must be point or comma"),
        };
        let encoding = source.encoding.as_ref().map(|label| {
            let spellings = [label.clone(), label.replace(['-', '_'], "")];
            match spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
                Some(encoding) => Ok(encoding),
                None => refuse!(
                    "--encoding {label:?} is not known; use a name like utf-8, utf-16le, windows-1252 or shift_jis"
                ),
            }
        });
        if let Some(format) = source
            .time_format
            .as_ref()
            .filter(|format| !format.contains('%') || chrono::format::StrftimeItems::new(format).parse().is_err())
        {
            refuse!("--time-format {format:?} is not a strftime format; write one like '%d/%m/%Y %H:%M:%S'");
        }
        // Python's `.%f` is a fraction of any length, which chrono spells `%.f`.
        let time_format = source.time_format.as_ref().map(|format| format.replace(".%f", "%.f"));
        Ok(Self {
            types,
            nulls: source.nulls.clone(),
            delimiter,
            mark,
            encoding: encoding.transpose()?,
            time_format,
            merge_by: source.merge_by.clone(),
            job: job.cloned(),
        })
    }

    /// Whether a column's values may matter. The others are read as text if there is any doubt.
    pub fn mentions(&self, name: &str) -> bool {
        self.job.as_ref().is_none_or(|job| job.mentions(name)) || self.merge_by.iter().any(|column| same(column, name))
    }

    pub(super) fn is_time(&self, name: &str) -> bool {
        self.job
            .iter()
            .flat_map(|job| job.get("time"))
            .any(|time| same(time, name) || time.split(',').any(|part| same(part, name)))
    }

    pub(super) fn is_key(&self, name: &str) -> bool {
        self.job.iter().flat_map(|job| job.get("key")).any(|key| same(key, name)) && !self.is_time(name)
    }

    /// A bare number is read by `--time-format` only in the time column.
    pub(super) fn time_format_for(&self, name: &str, cell: &[u8]) -> Option<&str> {
        self.time_format.as_deref().filter(|_| !cell.iter().all(u8::is_ascii_digit) || self.is_time(name))
    }

    pub fn stated(&self, name: &str) -> Option<&DataType> {
        self.types.iter().rfind(|(column, _)| same(column, name)).map(|(_, kind)| kind)
    }

    /// The type of a column of any format, where the options decide it.
    pub fn type_of(&self, field: &Field) -> Option<DataType> {
        self.stated(field.name()).cloned().or_else(|| Some(self.formatted_time(field.name(), field.data_type())?.kind))
    }

    /// How `--time-format` reads a time column that Parquet or Arrow holds as text.
    fn formatted_time(&self, name: &str, kind: &DataType) -> Option<Reading> {
        let kind = if let DataType::Dictionary(_, values) = kind { values } else { kind };
        let is_text = matches!(kind, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        let format = self
            .time_format
            .clone()
            .filter(|_| is_text && self.job.iter().flat_map(|job| job.get("time")).any(|time| same(time, name)))?;
        let zone = ["%z", "%:z", "%#z", "%s", "%+"].iter().any(|code| format.contains(code)).then(|| "UTC".into());
        let kind = self
            .stated(name)
            .filter(|kind| kind.is_temporal())
            .cloned()
            .unwrap_or(DataType::Timestamp(TimeUnit::Microsecond, zone));
        Some(Reading { format: Some(format), ..Reading::of(kind) })
    }

    /// `column`, as times if `--time-format` applies to it.
    pub fn parse_times(&self, name: &str, column: &ArrayRef) -> Result<ArrayRef, String> {
        let Some(reading) = self.formatted_time(name, column.data_type()) else { return Ok(column.clone()) };
        let texts = arrow::compute::cast(column, &DataType::LargeUtf8).map_err(|error| error.to_string())?;
        let mut times = Column::new(&reading, &self.nulls, column.len());
        match texts.as_string::<i64>().iter().map(Option::unwrap_or_default).find(|text| !times.push(text.as_bytes())) {
            Some(text) => Err(format!("{text:?} in the column {name} does not fit --time-format as {}", reading.kind)),
            None => times.finish().map_err(|error| error.to_string()),
        }
    }
}
