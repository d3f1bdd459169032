//! What to read, as the user states it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatchReader;
use arrow::datatypes::DataType;

use super::{split_label, types};
use crate::Result;
use crate::error::refuse;
use crate::remote::is_topic;

type SharedReader = Arc<Mutex<Option<Box<dyn RecordBatchReader + Send>>>>;

/// What to read, and what settles the things that a file leaves open.
#[derive(Clone, Default)]
#[must_use]
pub struct Source {
    pub(crate) paths: Vec<std::ffi::OsString>,
    reader: Option<SharedReader>,
    pub(crate) probes: Vec<std::ffi::OsString>,
    probe_reader: Option<SharedReader>,
    pub(crate) input_format: Option<String>,
    types: Vec<String>,
    pub(crate) nulls: Vec<String>,
    pub(crate) delimiter: Option<String>,
    pub(crate) decimal: Option<String>,
    pub(crate) encoding: Option<String>,
    pub(crate) time_format: Option<String>,
    pub(crate) merge_by: Option<String>,
    pub(crate) source_column: Option<String>,
    pub(crate) partitions: Option<String>,
    pub(crate) columns: Vec<String>,
    // These are checked when the source is read, like the others, so they are kept as they were typed.
    pub(crate) no_header: Option<String>,
    pub(crate) skip_lines: Option<String>,
    pub(crate) comment: Option<String>,
    pub(crate) quote: Option<String>,
    pub(crate) escape: Option<String>,
    pub(crate) pad_rows: Option<String>,
    pub(crate) on_error: Option<String>,
    pub(crate) union_by_name: Option<String>,
    pub(crate) kafka_config: Option<PathBuf>,
    pub(crate) schema_registry: Option<String>,
    pub(crate) start: Option<String>,
    pub(crate) stop_at_end: Option<String>,
    pub(crate) idle: Option<String>,
    pub(crate) position: Option<String>,
}

fn stated(options: &[(&str, &Option<String>)]) -> Vec<String> {
    options.iter().filter_map(|(flag, value)| Some(format!("{flag} {}", value.as_ref()?))).collect()
}

macro_rules! text_options {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: impl Into<String>) -> Self {
            self.$name = Some(value.into());
            self
        }
    )*};
}

impl Source {
    /// Files, folders, globs, `s3://` and `https://` URLs, `kafka://` topics, or `-` for standard input. Each may be
    /// written `LABEL=PATH`, for [`source_column`](Self::source_column).
    pub fn paths(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { paths: paths.into_iter().map(|path| path.as_ref().into()).collect(), ..Self::default() }
    }

    /// Batches from elsewhere, which can be read once.
    pub fn reader(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self { reader: Some(Arc::new(Mutex::new(Some(Box::new(reader))))), ..Self::default() }
    }

    /// Adds an input whose rows are the probes of a rolling job, and are merged with the others by event time.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let [quotes, trades, joined] = ["quotes.csv", "trades.csv", "joined.csv"].map(|name| folder.path().join(name));
    /// std::fs::write(&quotes, "day,bid\n2024-03-01,10\n2024-03-05,12\n")?;
    /// std::fs::write(&trades, "day,qty\n2024-03-04,7\n")?;
    /// let job = panewise::Job::builder().time("day").rolling("unbounded").metric("qty").metric("last(bid) as bid");
    /// let source = panewise_io::Source::paths([quotes]).probes(trades);
    /// panewise_io::Run::new(&job.build()?, source).output(&joined).execute()?;
    /// assert_eq!(std::fs::read_to_string(joined)?, "day,qty,bid\n2024-03-04,7,10\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn probes(mut self, path: impl AsRef<OsStr>) -> Self {
        self.probes.push(path.as_ref().into());
        self
    }

    /// The same for batches from elsewhere, which can be read once.
    pub fn probe_reader(mut self, reader: impl RecordBatchReader + Send + 'static) -> Self {
        self.probe_reader = Self::reader(reader).reader;
        self
    }

    /// Gives a column's type, as `COL=TYPE`.
    pub fn r#type(mut self, column_and_type: impl Into<String>) -> Self {
        self.types.push(column_and_type.into());
        self
    }

    /// Reads this text as null in every column, and in a numeric one any number of the same value.
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.nulls.push(text.into());
        self
    }

    /// Takes the first line of delimited text as a row. The columns are `column_1` and so on.
    pub fn no_header(mut self, no_header: bool) -> Self {
        self.no_header = Some(no_header.to_string());
        self
    }

    /// Names the columns of delimited text that has no header. A header that is there all the same is passed over.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("candles.csv");
    /// std::fs::write(&path, "# no header here\n1714557600,10.5\n1714557660,10.8\n")?;
    /// let source = panewise_io::Source::paths([path]).comment("#").columns(["time", "close"]);
    /// let batch = source.read(None, None)?.next().transpose()?;
    /// assert_eq!(batch.map(|batch| batch["close"].len()), Some(2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Leaves out this many lines at the start of each text file.
    pub fn skip_lines(mut self, lines: u64) -> Self {
        self.skip_lines = Some(lines.to_string());
        self
    }

    /// Reads the cells that a short row lacks as null.
    pub fn pad_rows(mut self, pad_rows: bool) -> Self {
        self.pad_rows = Some(pad_rows.to_string());
        self
    }

    /// Reads a column that a file lacks as null, even if the file has another that may be the same one renamed.
    pub fn union_by_name(mut self, union_by_name: bool) -> Self {
        self.union_by_name = Some(union_by_name.to_string());
        self
    }

    /// A file of librdkafka's settings, such as those for TLS and SASL. It serves a run's output topics too.
    pub fn kafka_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.kafka_config = Some(path.into());
        self
    }

    /// Ends each topic at the offsets that were last when the run began.
    pub fn stop_at_end(mut self, stops: bool) -> Self {
        self.stop_at_end = Some(stops.to_string());
        self
    }

    text_options! {
        /// The URL of a schema registry. With one, the values of a run's topics are Avro.
        schema_registry
        /// Where a topic is read from if no checkpoint says: `earliest` (the default), `latest`, or an instant.
        start
        /// How long a partition may be silent, such as `30s`, before it is not waited for. When all are, or a pipe is,
        /// the stream's clock goes on with the wall clock.
        idle
        /// `OFFSET_COL` or `PARTITION_COL,OFFSET_COL`. A row whose offset is not the greatest so far in its partition
        /// is dropped as a duplicate, also after a restart from a checkpoint.
        position
        /// `parquet`, `arrow`, `csv`, `tsv` or `jsonl`. By default it is told by content and extension.
        input_format
        /// The character between cells, `tab`, or `spaces` for runs of blanks.
        delimiter
        /// The character around a cell, or `none`. It is `"` by default.
        quote
        /// The character before a quote that is part of a cell, such as a backslash.
        escape
        /// What a line that is a comment begins with.
        comment
        /// `fail` (the default) or `skip`: what to do with a line that cannot be read.
        on_error
        /// `point` or `comma`: the decimal mark.
        decimal
        /// The encoding of text files, such as `windows-1252`.
        encoding
        /// How times are written, as for `strftime`.
        time_format
        /// Interleaves the inputs by this column instead of reading one after another.
        merge_by
        /// Adds a column of this name with each row's input label.
        source_column
        /// A condition over the `name=value` folders, such as `day >= '2024-03-01'`. The others are not opened.
        partitions
    }

    /// Sets one of the options above by name, for front ends. `None` if there is no such option.
    pub fn set(self, name: &str, value: impl Into<String>) -> Option<Self> {
        Some(match name {
            "type" | "types" => self.r#type(value),
            "null" | "nulls" => self.null(value),
            "input_format" => self.input_format(value),
            "delimiter" => self.delimiter(value),
            "decimal" => self.decimal(value),
            "encoding" => self.encoding(value),
            "time_format" => self.time_format(value),
            "merge_by" => self.merge_by(value),
            "source_column" => self.source_column(value),
            "partitions" => self.partitions(value),
            "probes" => self.probes(value.into()),
            "quote" => self.quote(value),
            "escape" => self.escape(value),
            "comment" => self.comment(value),
            "on_error" => self.on_error(value),
            "columns" => self.columns(value.into().split(',').map(str::trim)),
            "no_header" => Self { no_header: Some(value.into()), ..self },
            "skip_lines" => Self { skip_lines: Some(value.into()), ..self },
            "pad_rows" => Self { pad_rows: Some(value.into()), ..self },
            "union_by_name" => Self { union_by_name: Some(value.into()), ..self },
            "kafka_config" => self.kafka_config(value.into()),
            "schema_registry" => self.schema_registry(value),
            "start" => self.start(value),
            "stop_at_end" => Self { stop_at_end: Some(value.into()), ..self },
            "idle" => self.idle(value),
            "position" => self.position(value),
            _ => return None,
        })
    }

    /// Another file, whose values are written as this one's are. Its lines may be laid out in another way.
    pub(super) fn with_same_values(&self, path: &str) -> Self {
        Self {
            types: self.types.clone(),
            nulls: self.nulls.clone(),
            decimal: self.decimal.clone(),
            encoding: self.encoding.clone(),
            time_format: self.time_format.clone(),
            ..Self::paths([path])
        }
    }

    /// The options that decide which rows and values come out. A checkpoint stores them.
    pub(crate) fn identity(&self) -> Vec<String> {
        let single = [
            ("--delimiter", &self.delimiter),
            ("--decimal", &self.decimal),
            ("--encoding", &self.encoding),
            ("--time-format", &self.time_format),
            ("--merge-by", &self.merge_by),
            ("--source-column", &self.source_column),
        ];
        let single = stated(&single).into_iter();
        let nulls = self.nulls.iter().map(|text| format!("--null {text}"));
        single.chain(nulls).chain(self.line_options()).chain(self.cell_options()).collect()
    }

    /// Those, and the options that a checkpoint lets change because they leave the rows that it has read as they were.
    pub(crate) fn whole_identity(&self) -> Vec<String> {
        let others = [
            ("--input-format", &self.input_format),
            ("--on-error", &self.on_error),
            ("--union-by-name", &self.union_by_name),
        ];
        let types = self.types.iter().map(|text| format!("--type {text}"));
        self.identity().into_iter().chain(stated(&others)).chain(types).collect()
    }

    /// Whether one of its inputs is a Kafka topic, which has no end unless it [stops at one](Self::stop_at_end).
    ///
    /// ```
    /// assert!(panewise_io::Source::paths(["eu=kafka://localhost:9092/clicks"]).has_topics());
    /// assert!(!panewise_io::Source::paths(["copies/kafka://clicks.csv"]).has_topics());
    /// ```
    pub fn has_topics(&self) -> bool {
        self.paths.iter().chain(&self.probes).any(|path| is_topic(split_label(path, "".as_ref()).1))
    }

    pub(crate) fn has_reader(&self) -> bool {
        self.reader.is_some() || self.probe_reader.is_some()
    }

    /// The stated options that choose the lines of text.
    pub(crate) fn line_options(&self) -> Vec<String> {
        stated(&[("--skip-lines", &self.skip_lines), ("--comment", &self.comment)])
    }

    /// The stated options that divide delimited text into columns, besides its delimiter.
    pub(crate) fn cell_options(&self) -> Vec<String> {
        let columns = Some(self.columns.join(",")).filter(|_| !self.columns.is_empty());
        let is_on = |switch: &Option<String>| switch.clone().filter(|text| !text.eq_ignore_ascii_case("false"));
        stated(&[
            ("--no-header", &is_on(&self.no_header)),
            ("--columns", &columns),
            ("--quote", &self.quote),
            ("--escape", &self.escape),
            ("--pad-rows", &is_on(&self.pad_rows)),
        ])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.reader.is_none()
    }

    pub(crate) fn has_probes(&self) -> bool {
        !self.probes.is_empty() || self.probe_reader.is_some()
    }

    /// The batches from elsewhere, those of events and of probes, unless they have been taken.
    pub(crate) fn take_readers(&self) -> [Option<Box<dyn RecordBatchReader + Send>>; 2] {
        [&self.reader, &self.probe_reader]
            .map(|reader| reader.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).take())
    }

    pub(crate) fn stated_types(&self) -> Result<Vec<(String, DataType)>> {
        let parse = |text: &String| match text
            .split_once('=')
            .map(|(name, kind)| (name.trim().to_owned(), types::parse_type(kind)))
        {
            Some((name, Some(kind))) => Ok((name, kind)),
            _ => refuse!(
                "`--type {text:?}` is not COL=TYPE; types: text, int, float, bool, date, time, timestamp[UNIT, ZONE], decimal(P, S), or an Arrow name"
            ),
        };
        let stated: Vec<(String, DataType)> = self.types.iter().map(parse).collect::<Result<_>>()?;
        let mut seen = std::collections::HashMap::new();
        for (name, kind) in &stated {
            if seen.insert(name, kind).is_some_and(|earlier| earlier != kind) {
                refuse!("--type is given twice for {name}, with different types; leave one out");
            }
        }
        Ok(stated)
    }

    /// The columns that are stated to be text, and so are ordered by letter.
    pub(crate) fn stated_text(&self) -> Result<Vec<String>> {
        let texts = self.stated_types()?.into_iter().filter(|(_, kind)| kind == &DataType::Utf8);
        Ok(texts.map(|(name, _)| name.trim_matches('"').into()).collect())
    }
}
