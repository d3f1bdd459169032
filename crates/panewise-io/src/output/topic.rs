//! A topic as an output: a message for each row, and none twice.
//!
//! Under a checkpoint each message has a *mark*, a hash of the checkpoint's id and of what tells its row from others.
//! A checkpoint notes where the topic ended. After a crash, the marks beyond that are those of rows that were sent,
//! and as many rows with each are passed over when they come again. Unlike a count, that also holds where rows come in
//! another order, or go to other partitions.

use std::collections::BTreeMap;
use std::io;

use arrow::array::{Array, AsArray, LargeBinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use panewise_core::internal::message;
use panewise_kafka::{AvroWriter, Creation, Inquiry, Outgoing, Sender};
use twox_hash::XxHash3_128;

use super::sink::{Sent, Sink, TopicPlan};
use super::text::json_lines;
use super::times::printable_times;
use crate::brokers::Brokers;
use crate::error::{as_io, refuse};
use crate::input::Host;
use crate::{Result, Source};

const MARK: &str = "panewise-mark";

/// What it takes not to send a row twice.
struct Marks {
    checkpoint_id: String,
    /// The columns that tell a row from others.
    columns: Vec<usize>,
    sent: Sent,
}

impl Marks {
    /// What has been sent: what the checkpoint says, and the marks that the topic has beyond that.
    fn find(inquiry: &Inquiry<'_>, plan: &TopicPlan<'_>, host: &Host) -> Result<Sent> {
        let cluster = inquiry.cluster();
        let bounds = inquiry.bounds()?;
        let ends = (0..).zip(&bounds).map(|(partition, bounds)| (partition, bounds.end)).collect();
        let is_here = |earlier: &&Sent| earlier.cluster.as_ref().zip(cluster.as_ref()).is_none_or(|(a, b)| a == b);
        let Some(earlier) = plan.earlier.filter(is_here) else {
            return Ok(Sent { cluster, ends, ahead: BTreeMap::new() });
        };
        let mut tails = bounds;
        let mut has_lost_some = false;
        for (partition, tail) in (0..).zip(&mut tails) {
            let end_then = earlier.ends.get(&partition).copied().unwrap_or(0);
            has_lost_some |= end_then < tail.start;
            tail.start = tail.start.max(end_then);
        }
        if has_lost_some {
            (host.warn)(message!(
                "{}: messages that came after the checkpoint have expired; any that were this job's are sent again",
                plan.url
            ));
        }
        let mut ahead = earlier.ahead.clone();
        let prefix = format!("{}-", plan.checkpoint_id.unwrap_or_default());
        inquiry.headers(&tails, MARK, |mark| {
            if let Some(own) = mark.strip_prefix(prefix.as_bytes()) {
                *ahead.entry(String::from_utf8_lossy(own).into_owned()).or_default() += 1;
            }
        })?;
        Ok(Sent { cluster, ends, ahead })
    }

    /// The mark of each row, or `None` for one that has been sent.
    fn of(&mut self, batch: &RecordBatch) -> Result<Vec<Option<String>>> {
        let mark = |identity: Option<&[u8]>| {
            let own = format!("{:032x}", XxHash3_128::oneshot(identity.unwrap_or_default()));
            match self.sent.ahead.get_mut(&own) {
                None => return Some(format!("{}-{own}", self.checkpoint_id)),
                Some(1) => drop(self.sent.ahead.remove(&own)),
                Some(count) => *count -= 1,
            }
            None
        };
        Ok(objects(&batch.project(&self.columns)?)?.iter().map(mark).collect())
    }
}

struct TopicSink {
    sender: Sender,
    /// `None` for JSON.
    avro: Option<AvroWriter>,
    keys: Vec<usize>,
    /// `None` without a checkpoint.
    marks: Option<Marks>,
}

/// Each row as a JSON object.
fn objects(batch: &RecordBatch) -> Result<LargeBinaryArray> {
    let lines = json_lines(batch)?;
    Ok(LargeBinaryArray::from_iter_values(
        lines.split(|byte| *byte == b'\n').take(batch.num_rows()).collect::<Vec<_>>(),
    ))
}

/// One key as it is written, and several as a JSON object.
fn keys_of(keys: &RecordBatch) -> Result<LargeBinaryArray> {
    match keys.columns() {
        [] => Ok(LargeBinaryArray::new_null(keys.num_rows())),
        [only] if only.data_type().is_binary() => Ok(cast(only, &DataType::LargeBinary)?.as_binary().clone()),
        [only] if !only.data_type().is_nested() => {
            Ok(cast(&printable_times(only)?, &DataType::LargeUtf8)?.as_string::<i64>().clone().into())
        }
        _ => objects(keys),
    }
}

impl TopicSink {
    fn send(&mut self, batch: &RecordBatch) -> Result<()> {
        let values = match &mut self.avro {
            Some(avro) => avro.write(batch)?,
            None => objects(batch)?,
        };
        let keys = keys_of(&batch.project(&self.keys)?)?;
        let marks = self.marks.as_mut().map(|marks| marks.of(batch)).transpose()?;
        for row in 0..batch.num_rows() {
            let header = match marks.as_ref().map(|marks| &marks[row]) {
                Some(None) => continue,
                Some(Some(mark)) => Some((MARK, mark.as_bytes())),
                None => None,
            };
            let key = keys.is_valid(row).then(|| keys.value(row));
            self.sender.send(Outgoing { key, value: values.value(row), header })?;
        }
        Ok(())
    }
}

impl Sink for TopicSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.send(batch).map_err(as_io)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sender.check().map_err(as_io)
    }

    fn settle(&mut self) -> io::Result<Option<Sent>> {
        let ends = self.sender.settle().map_err(as_io)?;
        let Some(Marks { sent, .. }) = &mut self.marks else { return Ok(None) };
        sent.ends.extend(ends);
        Ok(Some(sent.clone()))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.settle().map(drop)
    }
}

/// Refuses what would keep rows of `schema` from being sent, as far as that needs no broker.
pub(crate) fn check_topic(url: &str, is_avro: bool, schema: &Schema, source: &Source, host: &Host) -> Result<()> {
    let brokers = Brokers::of(source, host)?;
    brokers.topic(url, Creation::Never)?;
    brokers.registry()?;
    if is_avro { Ok(AvroWriter::check(schema)?) } else { Ok(()) }
}

pub(crate) fn topic_sink(plan: TopicPlan<'_>, schema: &Schema, source: &Source, host: &Host) -> Result<Box<dyn Sink>> {
    let brokers = Brokers::of(source, host)?;
    let topic = brokers.topic(plan.url, Creation::IfTheBrokersDo)?;
    let inquiry = topic.inquire()?;
    let cluster = inquiry.cluster();
    if plan.inputs.iter().any(|input| input.name() == topic.name() && input.cluster() == cluster.as_deref()) {
        refuse!("{} is an input, so the run would read its own output; write to another topic", plan.url);
    }
    let mut marks = None;
    if let Some(id) = plan.checkpoint_id {
        let sent = Marks::find(&inquiry, &plan, host)?;
        marks = Some(Marks { checkpoint_id: id.into(), columns: plan.identity, sent });
    }
    let registry = brokers.registry()?.filter(|_| plan.is_avro);
    let avro = registry.map(|registry| AvroWriter::new(&registry, &topic, schema)).transpose()?;
    Ok(Box::new(TopicSink { sender: Sender::new(&topic)?, avro, keys: plan.keys, marks }))
}
