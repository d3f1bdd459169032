//! Opening a topic: where each partition starts, and which columns its messages have.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use panewise_core::internal::message;
use panewise_kafka::{AvroReader, Creation, Inquiry, Messages, Registry, Topic};

use super::table::{MESSAGE_COLUMNS, Span, TopicTable, Values};
use crate::brokers::Brokers;
use crate::error::refuse;
use crate::input::find::{Entry, Purpose, Search};
use crate::input::opened::Input;
use crate::input::streaming::{Host, Offsets, Start};
use crate::input::text::{PATIENCE, TextTable};
use crate::input::{Format, ReadOptions, Source, Table};
use crate::{Error, Result};

/// What types are inferred from, in each partition.
const SAMPLE_MESSAGES: i64 = 256;
const SAMPLE_BYTES: usize = 256 << 10;
/// A topic that begins with this many messages that cannot be read is surely of another format.
const MOST_UNREADABLE: usize = 16;
const PAUSE: Duration = Duration::from_millis(50);
/// A run says that it waits for a first message once it has done so for this long.
const NOTICEABLE: Duration = Duration::from_secs(10);

pub(in crate::input) fn open(
    entry: &Entry,
    source: &Source,
    options: &Arc<ReadOptions>,
    search: &Search<'_>,
) -> Result<Input> {
    let Some(host) = search.host else {
        refuse!("{} is a topic, which only a run reads; save some of its rows to a file", entry.name)
    };
    let is_avro = is_avro(source)?;
    let brokers = Brokers::of(source, host)?;
    let topic = brokers.topic(&entry.name, Creation::Never)?;
    let key = format!("{}{}", if entry.is_probe { "probes/" } else { "" }, topic.name());
    let inquiry = topic.inquire()?;
    let cluster = inquiry.cluster();
    let bounds = inquiry.bounds()?;
    let streaming = options.streaming();
    let starts = match search.offsets.get(&key) {
        Some(saved) => resumed(&topic, saved, cluster.as_deref(), bounds.len())?,
        None => first_offsets(&inquiry, streaming.start, &bounds)?,
    };

    let may_wait = !streaming.stops_at_end && search.purpose == Purpose::Run;
    let sampler = Sampler { topic: &topic, inquiry, starts: &starts, may_wait, host, began: Instant::now() };
    let values = match brokers.registry()?.filter(|_| is_avro) {
        Some(registry) => Values::Avro(Box::new(sampler.avro(registry)?)),
        None => Values::Json(sampler.json(options)?),
    };
    drop(sampler);

    let text = if let Values::Json(text) = &values { Some(text.clone()) } else { None };
    let label = entry.label.clone().unwrap_or_else(|| topic.name().into());
    let span = Span { starts, ends: bounds.into_iter().map(|bounds| bounds.end).collect() };
    let table = Arc::new(TopicTable::new(topic, key, cluster, span, values, options));
    Ok(Input {
        constants: source.source_column.iter().map(|column| (column.clone(), Some(label.clone()))).collect(),
        text,
        topic: Some(table.clone()),
        label: entry.label.clone(),
        ..Input::read_once(&entry.name, Box::new(table))
    })
}

fn is_avro(source: &Source) -> Result<bool> {
    if let Some(option) = source.line_options().into_iter().chain(source.cell_options()).next() {
        refuse!("{option} is for files of text, and the input is a topic; leave it out");
    }
    if source.encoding.is_some() {
        refuse!("--encoding is for files of text, and the messages of a topic are UTF-8; leave it out");
    }
    match source.input_format.as_deref() {
        None => Ok(source.schema_registry.is_some()),
        Some(format) if Format::from_name(format) == Some(Format::Jsonl) => Ok(false),
        Some(format) if format.eq_ignore_ascii_case("avro") && source.schema_registry.is_some() => Ok(true),
        Some(format) => {
            refuse!("`--input-format {format:?}` does not suit a topic; use jsonl, or avro with --schema-registry")
        }
    }
}

/// Where a checkpoint left off. A partition that has been added since is read from its first message.
fn resumed(topic: &Topic, saved: &Offsets, cluster: Option<&str>, partitions: usize) -> Result<Vec<i64>> {
    let is_elsewhere = saved.cluster.as_deref().zip(cluster).is_some_and(|(then, now)| then != now);
    if is_elsewhere || saved.next.len() > partitions {
        refuse!(
            "{} is not the topic that the checkpoint has read, though it has its name, so the offsets do not fit; give \
             the old brokers, or another --checkpoint",
            topic.url()
        );
    }
    Ok((0..partitions).map(|partition| saved.next.get(&partition.to_string()).copied().unwrap_or(0)).collect())
}

fn first_offsets(inquiry: &Inquiry<'_>, start: Start, bounds: &[Range<i64>]) -> Result<Vec<i64>> {
    Ok(match start {
        Start::Earliest => bounds.iter().map(|bounds| bounds.start).collect(),
        Start::Latest => bounds.iter().map(|bounds| bounds.end).collect(),
        Start::Time(millis) => {
            let found = inquiry.offsets_from(millis)?.into_iter();
            found.zip(bounds).map(|(offset, bounds)| offset.unwrap_or(bounds.end).min(bounds.end)).collect()
        }
    })
}

/// Looks at some messages, apart from the reading of them.
struct Sampler<'a> {
    topic: &'a Topic,
    inquiry: Inquiry<'a>,
    starts: &'a [i64],
    /// Whether it may wait for messages that have yet to come.
    may_wait: bool,
    host: &'a Host,
    began: Instant,
}

impl Sampler<'_> {
    /// The first that the run will read, or if there are none yet, the last before those.
    fn sample(&self) -> Result<Vec<Messages>> {
        let bounds = self.inquiry.bounds()?;
        let first = |(bounds, &start): (&Range<i64>, &i64)| {
            let start = start.max(bounds.start);
            start..bounds.end.min(start + SAMPLE_MESSAGES)
        };
        let sample =
            self.inquiry.messages(&bounds.iter().zip(self.starts).map(first).collect::<Vec<_>>(), SAMPLE_BYTES)?;
        if !sample.is_empty() {
            return Ok(sample);
        }
        let last = |bounds: &Range<i64>| bounds.start.max(bounds.end - SAMPLE_MESSAGES)..bounds.end;
        Ok(self.inquiry.messages(&bounds.iter().map(last).collect::<Vec<_>>(), SAMPLE_BYTES)?)
    }

    /// Gives more messages time to come.
    fn pause(&self) -> Result<()> {
        let waited = self.began.elapsed();
        std::thread::sleep(PAUSE);
        if self.host.stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        if waited < NOTICEABLE && self.began.elapsed() >= NOTICEABLE {
            (self.host.warn)(message!("{} has no message yet, and the run waits for one", self.topic.url()));
        }
        Ok(())
    }

    /// Whether to wait for more than `sample`, which shows no columns.
    fn waits_for_more(&self, sample: &[Messages], skips_bad_lines: bool) -> bool {
        let count: usize = sample.iter().map(|messages| messages.offsets.len()).sum();
        self.may_wait && (count == 0 || (skips_bad_lines && count < MOST_UNREADABLE))
    }

    fn json(&self, options: &Arc<ReadOptions>) -> Result<TextTable> {
        let name = self.topic.url();
        let mut first_row_came = None;
        loop {
            let sample = self.sample()?;
            let values = sample.iter().flat_map(|messages| messages.values.iter());
            let table = TextTable::of_messages(name, values, options)?;
            let has_row = !table.schema().fields().is_empty();
            let waits = match has_row {
                true => {
                    let is_patient = first_row_came.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
                    self.may_wait && is_patient && !table.is_decided()
                }
                false => self.waits_for_more(&sample, options.skips_bad_lines()),
            };
            if waits {
                self.pause()?;
                continue;
            }
            table.add_stated_columns(&MESSAGE_COLUMNS)?;
            let detail = match (table.schema().fields().is_empty(), sample.is_empty()) {
                (false, _) => return Ok(table),
                (true, true) => message!("it has no message that shows its columns; wait for one, or give each --type"),
                (true, false) => {
                    message!("its messages are not JSON objects; if they are Avro, give --schema-registry")
                }
            };
            return Err(Error::advising(name, detail));
        }
    }

    fn avro(&self, registry: Registry) -> Result<AvroReader> {
        loop {
            let sample = self.sample()?;
            if let Some(schema) = AvroReader::schema_for(&registry, self.topic, &sample)? {
                return Ok(AvroReader::new(registry, self.topic, schema)?);
            }
            if !self.waits_for_more(&sample, false) {
                let cure = message!("check --schema-registry, or give `--input-format jsonl` if it has JSON");
                let detail = message!("the registry has no schema for it, nor for any of its first messages; {cure}");
                return Err(Error::advising(self.topic.url(), detail));
            }
            self.pause()?;
        }
    }
}
