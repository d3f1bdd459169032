//! Avro values in Confluent's framing: a zero, the id of a schema in four bytes, and a record.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, LargeBinaryArray, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, FingerprintStrategy, SchemaStore};
use arrow_avro::writer::format::AvroSoeFormat;
use arrow_avro::writer::{Encoder, WriterBuilder};
use panewise_core::host::Message;
use panewise_core::internal::{batch_of, message, strict_cast};

use crate::{Error, Messages, Registry, Result, Topic};

/// The id of a value's schema, and its record.
fn unframed(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, record) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), record))
}

/// A decoder of up to `rows` records of the schema `written`, which gives them as `wanted`.
fn decoder(written: &str, wanted: &str, columns: Option<&[usize]>, rows: usize) -> Result<Decoder, ArrowError> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    store.set(Fingerprint::Id(0), AvroSchema::new(written.into()))?;
    let mut builder = ReaderBuilder::new()
        .with_writer_schema_store(store)
        .with_reader_schema(AvroSchema::new(wanted.into()))
        .with_decoder_mode(DecoderMode::UnframedDatum)
        .with_batch_size(rows);
    if let Some(columns) = columns {
        builder = builder.with_projection(columns.to_vec());
    }
    builder.build_decoder()
}

/// `records` as a batch, or what is wrong with one of them.
fn decode_all(mut decoder: Decoder, records: &[(usize, &[u8])]) -> Result<RecordBatch, String> {
    let decode = || {
        for (_, record) in records {
            if decoder.decode(record).map_err(|error| error.to_string())? < record.len() {
                return Err("it has bytes after its record".into());
            }
        }
        decoder.flush().map_err(|error| error.to_string())?.ok_or_else(|| "it has no record".into())
    };
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err("it has impossible values".into()))
}

/// A row for each message. That of one which cannot be read is null.
pub struct AvroRows {
    /// The columns that were asked for.
    pub batch: RecordBatch,
    /// The rows that could not be read, and why.
    pub faults: BTreeMap<usize, Message>,
}

/// Reads a topic's values as one schema, whichever each was written in, by Avro's rules for that.
pub struct AvroReader {
    registry: Registry,
    name: String,
    wanted: String,
    schema: SchemaRef,
}

impl AvroReader {
    /// Its schema is the topic's newest in the registry, or else the newest among `sample`. `None` if neither has one.
    pub fn schema_for(registry: &Registry, topic: &Topic, sample: &[Messages]) -> Result<Option<String>> {
        if let Some(latest) = registry.latest(topic.name())? {
            return Ok(Some(latest));
        }
        let values = sample.iter().flat_map(|messages| messages.values.iter().flatten());
        let ids: std::collections::BTreeSet<_> = values.filter_map(unframed).map(|(id, _)| id).collect();
        ids.into_iter().rev().find_map(|id| registry.schema(id).transpose()).transpose()
    }

    /// `wanted` is from [`schema_for`](Self::schema_for).
    pub fn new(registry: Registry, topic: &Topic, wanted: String) -> Result<Self> {
        let name = topic.url().to_owned();
        let decoder = decoder(&wanted, &wanted, None, 1).map_err(|error| {
            Error::Refused(message!("{name}: its Avro schema cannot be read ({error}); it must be a record"))
        })?;
        let nullable = |field: &Arc<Field>| Field::clone(field).with_nullable(true);
        let schema = Arc::new(Schema::new(decoder.schema().fields().iter().map(nullable).collect::<Fields>()));
        Ok(Self { registry, name, wanted, schema })
    }

    /// A column for each field of the record.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Decodes these `columns` of `values`.
    pub fn read(&self, values: &LargeBinaryArray, columns: &[usize]) -> Result<AvroRows> {
        let mut faults = BTreeMap::new();
        let mut by_schema: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for (row, value) in values.iter().enumerate() {
            match value.and_then(unframed) {
                Some((id, record)) => by_schema.entry(id).or_default().push((row, record)),
                None => {
                    let cure = message!("if the topic has JSON, give `--input-format jsonl`");
                    faults.insert(row, message!("it does not begin with the id of an Avro schema; {cure}"));
                }
            }
        }
        // A decoder needs a column to count its rows by.
        let decoded = if columns.is_empty() { &[0] } else { columns };
        let mut batches = vec![];
        // For each row, its batch from 1 and its place there. Batch 0 is a row of nulls.
        let mut places = vec![(0, 0); values.len()];
        for (id, records) in &by_schema {
            let Some(written) = self.registry.schema(*id)? else {
                faults.extend(records.iter().map(|(row, _)| (*row, message!("the registry has no schema {id}"))));
                continue;
            };
            // A failure spoils a decoder, so the records are halved until those that fail stand alone.
            let mut unread = vec![&records[..]];
            while let Some(records) = unread.pop() {
                let decoder = decoder(&written, &self.wanted, Some(decoded), records.len());
                match decode_all(decoder.map_err(|error| self.misfit(*id, &error))?, records) {
                    Ok(batch) => {
                        batches.push(batch);
                        for (place, (row, _)) in records.iter().enumerate() {
                            places[*row] = (batches.len(), place);
                        }
                    }
                    Err(cause) if records.len() == 1 => {
                        faults.insert(records[0].0, message!("it is no Avro record of the schema {id}: {cause}"));
                    }
                    Err(_) => unread.extend(<[_; 2]>::from(records.split_at(records.len() / 2))),
                }
            }
        }
        let batch = self.woven(&batches, &places, columns);
        Ok(AvroRows { batch: batch.map_err(|error| Error::Refused(message!("{}: {error}", self.name)))?, faults })
    }

    fn misfit(&self, id: u32, error: &ArrowError) -> Error {
        Error::Refused(message!(
            "{}: the schema {id} cannot be read as the one that the run began with ({error}); if it is newer, run again",
            self.name
        ))
    }

    fn woven(
        &self,
        batches: &[RecordBatch],
        places: &[(usize, usize)],
        columns: &[usize],
    ) -> Result<RecordBatch, ArrowError> {
        let schema = Arc::new(self.schema.project(columns)?);
        let mut woven = vec![];
        for (index, field) in schema.fields().iter().enumerate() {
            let mut parts = vec![new_null_array(field.data_type(), 1)];
            for batch in batches {
                parts.push(strict_cast(batch.column(index), field.data_type())?);
            }
            woven.push(interleave(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(), places)?);
        }
        batch_of(schema, woven, places.len())
    }
}

/// The nearest type that Avro has. It has no zones: an instant is in UTC.
fn storable(kind: &DataType) -> DataType {
    use DataType::{
        Dictionary, Duration, Float16, Float32, Int8, Int16, Int32, Int64, LargeList, List, Null, Timestamp, UInt8,
        UInt16, UInt32, UInt64, Utf8,
    };
    match kind {
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 | UInt64 | Duration(_) => Int64,
        Float16 => Float32,
        Null => Utf8,
        Timestamp(unit, zone) => Timestamp(TimeUnit::Millisecond.max(*unit), zone.as_ref().map(|_| "+00:00".into())),
        Dictionary(_, values) => storable(values),
        List(item) | LargeList(item) => DataType::new_list(storable(item.data_type()), true),
        other => other.clone(),
    }
}

/// Encodes rows for a topic, in a schema that it registers.
pub struct AvroWriter {
    encoder: Encoder,
    schema: SchemaRef,
    name: String,
}

impl AvroWriter {
    /// Refuses columns that Avro cannot hold.
    pub fn check(schema: &Schema) -> Result<()> {
        Self::avro_schema(schema).map(drop)
    }

    fn avro_schema(schema: &Schema) -> Result<(Schema, AvroSchema)> {
        let is_name = |name: &str| {
            !name.starts_with(|c: char| c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(field) = schema.fields().iter().find(|field| !is_name(field.name())) {
            return Err(Error::Usage(message!(
                "{:?} cannot be a name in Avro; give the column one of letters, digits and _, with `as NAME`",
                field.name()
            )));
        }
        let stored = |field: &Arc<Field>| Field::new(field.name(), storable(field.data_type()), true);
        let schema = Schema::new(schema.fields().iter().map(stored).collect::<Fields>());
        let unfit =
            |error: ArrowError| Error::Usage(message!("the output does not fit Avro ({error}); cast the column"));
        let avro = AvroSchema::try_from(&schema).map_err(unfit)?;
        // With a default for each field, a registry takes a later job that has more of them.
        let mut json: serde_json::Value =
            serde_json::from_str(&avro.json_string).map_err(|error| unfit(ArrowError::JsonError(error.to_string())))?;
        for field in json["fields"].as_array_mut().into_iter().flatten() {
            field["default"] = serde_json::Value::Null;
        }
        Ok((schema, AvroSchema::new(json.to_string())))
    }

    /// For batches of `schema`.
    pub fn new(registry: &Registry, topic: &Topic, schema: &Schema) -> Result<Self> {
        let name = topic.url().to_owned();
        let (schema, avro) = Self::avro_schema(schema)?;
        let id = registry.register(topic.name(), &avro.json_string)?;
        let builder = WriterBuilder::new(schema.clone()).with_fingerprint_strategy(FingerprintStrategy::Id(id));
        let encoder = builder.build_encoder::<AvroSoeFormat>();
        let encoder = encoder.map_err(|error| Error::Refused(message!("{name}: {error}")))?;
        Ok(Self { encoder, schema: Arc::new(schema), name })
    }

    /// A value for each row.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<LargeBinaryArray> {
        let mut encode = || {
            let columns = batch.columns().iter().zip(self.schema.fields());
            let columns =
                columns.map(|(column, field)| strict_cast(column, field.data_type())).collect::<Result<_, _>>()?;
            self.encoder.encode(&RecordBatch::try_new(self.schema.clone(), columns)?)?;
            Ok::<_, ArrowError>(LargeBinaryArray::from_iter_values(self.encoder.flush().iter()))
        };
        encode().map_err(|error| Error::Refused(message!("{}: a row does not fit Avro ({error})", self.name)))
    }
}
