//! The columns of an output that is a Delta table, and its rows in their types.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow::ipc::writer::StreamWriter;
use panewise_core::internal::strict_cast;

use super::partition::Partitioning;
use super::sink::{Sink, io_error};
use crate::Result;
use crate::error::refuse;
use crate::input::with_leaves;

/// Beside local parts, this file has the table's columns, so that a later run can still publish them.
pub(crate) const SHAPE: &str = "_shape";
/// Marks a column in that file whose values name folders.
const IS_PARTITION: &str = "partition";

fn stored_type(kind: &DataType) -> DataType {
    use DataType::*;
    with_leaves(kind, &|leaf| match leaf {
        Dictionary(_, values) => stored_type(values),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Decimal256(precision @ ..=38, scale) => Decimal128(*precision, *scale),
        other => other.clone(),
    })
}

fn stored_field(field: &Field) -> Field {
    Field::new(field.name(), stored_type(field.data_type()), true)
}

pub(super) fn stored(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(|field| stored_field(field)).collect::<Fields>()))
}

fn has_leaf(kind: &DataType, is_meant: fn(&DataType) -> bool) -> bool {
    with_leaves(kind, &|leaf| if is_meant(leaf) { DataType::Boolean } else { leaf.clone() }) != *kind
}

/// Those of a table for rows of `schema`, with the ones that partition it last. It refuses what Delta cannot hold.
pub(crate) fn table_columns(schema: &SchemaRef, partitioning: Option<&Partitioning>) -> Result<Schema> {
    use DataType::*;
    let in_files = partitioning.map_or(schema, Partitioning::file_schema);
    let mut fields: Vec<FieldRef> = stored(in_files).fields().to_vec();
    for field in partitioning.into_iter().flat_map(Partitioning::fields).map(|field| stored_field(&field)) {
        let (name, kind) = (field.name(), field.data_type());
        if !(kind.is_integer() || matches!(kind, Utf8 | Date32 | Boolean)) {
            refuse!(
                "--partition-by: {name} is {kind}, and a Delta table is partitioned by dates, text, integers or booleans; cast it"
            );
        }
        fields.push(Arc::new(field.with_metadata([(IS_PARTITION.to_owned(), String::new())])));
    }
    for field in &fields {
        let (name, kind) = (field.name(), field.data_type());
        if name.contains([' ', ',', ';', '{', '}', '(', ')', '=', '\n', '\t']) {
            refuse!("a Delta table cannot have a column named {name:?}; give it a plain name, as in 'EXPR as total'");
        }
        if has_leaf(kind, |leaf| {
            matches!(leaf, Null | Time32(_) | Time64(_) | Duration(_) | Interval(_) | Decimal256(..))
        }) {
            refuse!("a Delta table has no type for {name}, which is {kind}; cast it to a number or to text");
        }
    }
    Ok(Schema::new(fields))
}

pub(super) fn write_shape(staging: &Path, columns: &Schema) -> io::Result<()> {
    fs::create_dir_all(staging)?;
    let writer = StreamWriter::try_new(File::create(staging.join(SHAPE))?, columns);
    writer.and_then(StreamWriter::into_inner).map_err(io_error)?.sync_all()
}

/// All columns, and the names of those that partition the table. `None` if the folder has no parts of one.
#[cfg(feature = "delta")]
pub(crate) fn read_shape(staging: &Path) -> io::Result<Option<(SchemaRef, Vec<String>)>> {
    let Some(file) = crate::disk::if_there(File::open(staging.join(SHAPE)))? else { return Ok(None) };
    let schema = arrow::ipc::reader::StreamReader::try_new(file, None).map_err(io_error)?.schema();
    let partitions = schema.fields().iter().filter(|field| field.metadata().contains_key(IS_PARTITION));
    Ok(Some((stored(&schema), partitions.map(|field| field.name().clone()).collect())))
}

/// Gives `sink` the rows in the types of `schema`, and fails where that would change a value.
pub(super) struct Converted {
    pub sink: Box<dyn Sink>,
    pub schema: SchemaRef,
}

fn converted(column: &ArrayRef, field: &Field) -> io::Result<ArrayRef> {
    let unfit =
        |cause: &str| io::Error::other(format!("a value of {} does not fit a Delta table: {cause}", field.name()));
    let cast = |column: &ArrayRef, kind| strict_cast(column, kind).map_err(|error| unfit(&format!("{error}; cast it")));
    let stored = cast(column, field.data_type())?;
    let has_nanos = has_leaf(column.data_type(), |leaf| matches!(leaf, DataType::Timestamp(TimeUnit::Nanosecond, _)));
    if has_nanos && *cast(&stored, column.data_type())? != **column {
        return Err(unfit("it has nanoseconds; round it with date_trunc('microsecond', …)"));
    }
    Ok(stored)
}

impl Sink for Converted {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let columns = batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| converted(column, field));
        self.sink
            .write(&RecordBatch::try_new(self.schema.clone(), columns.collect::<io::Result<_>>()?).map_err(io_error)?)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.sink.finish()
    }
}
