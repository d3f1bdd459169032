//! A topic's messages as rows: the members of their values, and then what Kafka tells of each.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, Int32Array, Int64Array, LargeBinaryArray, LargeStringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use panewise::host::Message;
use panewise_core::internal::{batch_of, message};
use panewise_kafka::{AvroReader, AvroRows, Backlogs, Messages, Reader, Reading, Topic};

use crate::input::bad::{BadLine, Fault, without_faults};
use crate::input::origin::MessageAddress;
use crate::input::text::TextTable;
use crate::input::{Decoded, Pieces, ReadOptions, Request, Table, same_name};
use crate::{Error, Result};

const PARTITION: &str = "_partition";
const OFFSET: &str = "_offset";
const TIMESTAMP: &str = "_timestamp";
const KEY: &str = "_key";
pub(super) const MESSAGE_COLUMNS: [&str; 4] = [PARTITION, OFFSET, TIMESTAMP, KEY];

/// How often the brokers are asked where the partitions end. Silence is known only by that.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const QUICKEST_SURVEY: Duration = Duration::from_millis(50);

pub(super) enum Values {
    Json(TextTable),
    Avro(Box<AvroReader>),
}

/// For each partition, where the run starts, and where it ended when the run began.
pub(super) struct Span {
    pub starts: Vec<i64>,
    pub ends: Vec<i64>,
}

pub(crate) struct TopicTable {
    topic: Topic,
    key: String,
    cluster: Option<String>,
    span: Span,
    values: Values,
    options: Arc<ReadOptions>,
    backlogs: Backlogs,
}

impl TopicTable {
    pub(super) fn new(
        topic: Topic,
        key: String,
        cluster: Option<String>,
        span: Span,
        values: Values,
        options: &Arc<ReadOptions>,
    ) -> Self {
        Self { topic, key, cluster, span, values, options: options.clone(), backlogs: Backlogs::default() }
    }

    /// How a checkpoint knows it.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn name(&self) -> &str {
        self.topic.name()
    }

    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// For each partition, the first offset that the run reads.
    pub fn starts(&self) -> &[i64] {
        &self.span.starts
    }

    /// Where each partition ended when the brokers last said.
    pub fn ends(&self) -> Vec<i64> {
        Some(self.backlogs.ends()).filter(|ends| !ends.is_empty()).unwrap_or_else(|| self.span.ends.clone())
    }

    /// See [`Backlogs::resumption`].
    pub fn resumption(&self, partition: usize, next: i64) -> i64 {
        self.backlogs.resumption(partition, next)
    }

    pub fn is_out_of_reach(&self) -> bool {
        self.backlogs.is_out_of_reach()
    }

    /// Begins to fetch. It calls `ring` when there may be something new.
    pub(super) fn reader(&self, ring: Arc<dyn Fn() + Send + Sync>) -> Result<Reader> {
        let streaming = self.options.streaming();
        let reading = Reading {
            starts: self.span.starts.clone(),
            ends: streaming.stops_at_end.then(|| self.span.ends.clone()),
            survey_every: streaming
                .idle
                .map_or(SURVEY_EVERY, |idle| (idle / 8).clamp(QUICKEST_SURVEY, SURVEY_EVERY / 4)),
            ring,
            backlogs: self.backlogs.clone(),
        };
        Ok(Reader::start(&self.topic, reading)?)
    }

    fn value_schema(&self) -> SchemaRef {
        match &self.values {
            Values::Json(text) => text.schema(),
            Values::Avro(avro) => avro.schema(),
        }
    }

    fn keys_are_bytes(&self) -> bool {
        self.options.stated(KEY).is_some_and(DataType::is_binary)
    }

    /// A member of the values keeps its name, and takes the place of one of these.
    fn message_fields(&self, values: &Schema) -> Vec<Field> {
        let mut fields = vec![
            Field::new(PARTITION, DataType::Int32, true),
            Field::new(OFFSET, DataType::Int64, true),
            Field::new(TIMESTAMP, DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), true),
            Field::new(KEY, if self.keys_are_bytes() { DataType::Binary } else { DataType::Utf8 }, true),
        ];
        fields.retain(|own| !values.fields().iter().any(|field| same_name(field.name(), own.name())));
        fields
    }

    /// Keys as text. One that is no text must not pass for another, if the job reads it.
    fn key_texts(&self, messages: &Messages, faults: &mut Vec<Fault>) -> ArrayRef {
        if let Ok(texts) = LargeStringArray::try_from_binary(messages.keys.clone()) {
            return Arc::new(texts);
        }
        for (row, key) in messages.keys.iter().enumerate().filter(|_| self.options.mentions(KEY)) {
            if key.is_some_and(|key| std::str::from_utf8(key).is_err()) {
                let reason = message!("its key is not UTF-8; give `--type _key=Binary`");
                faults.push(unreadable(&messages.values, row, reason));
            }
        }
        Arc::new(messages.keys.iter().map(|key| key.map(String::from_utf8_lossy)).collect::<LargeStringArray>())
    }

    /// The columns of `request`, with a row for each message up to the first fault that is not skipped.
    pub(super) fn decode(&self, messages: &Messages, request: &Request) -> Result<Decoded> {
        let value_schema = self.value_schema();
        let width = value_schema.fields().len();
        let (of_values, of_messages) = request.columns.split_at(request.columns.partition_point(|at| *at < width));
        let (values, mut faults) = match &self.values {
            Values::Json(text) => text.read_messages(messages.values.iter(), of_values)?,
            Values::Avro(avro) => {
                let AvroRows { batch, faults } = avro.read(&messages.values, of_values)?;
                (batch, faults.into_iter().map(|(row, reason)| unreadable(&messages.values, row, reason)).collect())
            }
        };

        let rows = values.num_rows();
        let mut fields = values.schema_ref().fields().to_vec();
        let mut columns = values.columns().to_vec();
        let message_fields = self.message_fields(&value_schema);
        for name in of_messages.iter().map(|at| message_fields[at - width].name()) {
            let column: ArrayRef = match name.as_str() {
                PARTITION => Arc::new(Int32Array::from_value(messages.partition, rows)),
                OFFSET => Arc::new(Int64Array::from(messages.offsets.clone())),
                TIMESTAMP => Arc::new(messages.timestamps.clone()),
                _ if self.keys_are_bytes() => Arc::new(messages.keys.clone()),
                _ => self.key_texts(messages, &mut faults),
            };
            fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
            columns.push(column.slice(0, rows));
        }
        let batch = batch_of(Arc::new(Schema::new(fields)), columns, rows)?;

        faults.sort_by_key(|fault| fault.bad.row);
        faults.dedup_by_key(|fault| fault.bad.row);
        for Fault { bad, .. } in &mut faults {
            // The run names its partition and offset instead.
            bad.line = None;
            if messages.values.is_null(bad.row) {
                bad.reason = "it has no value".into();
            }
        }
        let name = self.topic.url();
        let place = |bad: &BadLine| {
            format!(
                "{name}, {}",
                MessageAddress { partition: messages.partition as u32, offset: messages.offsets[bad.row] }
            )
        };
        without_faults(batch, faults, name, place, &self.options)
    }
}

fn unreadable(values: &LargeBinaryArray, row: usize, reason: Message) -> Fault {
    let value = values.value(row);
    let text = std::str::from_utf8(value).map_or_else(|_| value.escape_ascii().to_string(), Into::into);
    Fault { bad: BadLine { row, line: None, reason, text }, is_fatal: false }
}

impl Table for Arc<TopicTable> {
    fn schema(&self) -> SchemaRef {
        let values = self.value_schema();
        let own = self.message_fields(&values).into_iter().map(Arc::new);
        Arc::new(Schema::new(values.fields().iter().cloned().chain(own).collect::<Fields>()))
    }

    fn pieces(&self, _: &Request) -> Result<Pieces> {
        Err(Error::input(self.topic.url(), "a topic has an order only once its partitions are merged"))
    }
}
