//! What a Parquet file's footer says, kept only for the columns that may be read.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{LogicalType, Type};
use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{self, SchemaDescriptor};

use super::chunks::Chunks;
use crate::input::ReadOptions;
use crate::input::logged::LoggedColumns;
use crate::input::types::as_uuid;

/// The last schema that was read. Files with the same one share it, which matters when they are wide.
pub(in crate::input) type LastSchema = Mutex<Option<SchemaRef>>;

pub(super) struct Footer {
    /// Of all the columns. In a table's file, those are the table's, with its names and types.
    pub schema: SchemaRef,
    /// The columns that `metadata` has.
    pub kept: Vec<usize>,
    pub metadata: ArrowReaderMetadata,
    /// Whether Spark wrote its dates before 1582 in the Julian calendar.
    pub is_julian: bool,
    pub is_of_spark: bool,
}

/// The same file, with some columns read as other types.
pub(super) fn retyped(
    metadata: &ArrowReaderMetadata,
    retype: impl Fn(usize, &Field) -> Option<DataType>,
) -> Result<ArrowReaderMetadata> {
    let field = |(index, field): (usize, &Arc<Field>)| {
        retype(index, field).map_or(field.clone(), |kind| Arc::new(Field::clone(field).with_data_type(kind)))
    };
    let fields: Fields = metadata.schema().fields().iter().enumerate().map(field).collect();
    if &fields == metadata.schema().fields() {
        return Ok(metadata.clone());
    }
    ArrowReaderMetadata::try_new(
        metadata.metadata().clone(),
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )
}

/// The same file, as if it had only the columns `kept`.
fn narrowed(metadata: &ArrowReaderMetadata, kept: &[usize]) -> Result<ArrowReaderMetadata> {
    let file = metadata.metadata().file_metadata();
    let whole = metadata.parquet_schema();
    let roots = kept.iter().map(|&column| whole.root_schema().get_fields()[column].clone()).collect();
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(
        types::Type::group_type_builder(whole.name()).with_fields(roots).build()?,
    )));
    let leaves: Vec<_> =
        (0..whole.num_columns()).filter(|&leaf| kept.binary_search(&whole.get_column_root_idx(leaf)).is_ok()).collect();
    let group = |group: &RowGroupMetaData| {
        let columns = leaves.iter().map(|&leaf| group.column(leaf).clone()).collect();
        RowGroupMetaData::builder(schema.clone()).set_num_rows(group.num_rows()).set_column_metadata(columns).build()
    };
    let groups = metadata.metadata().row_groups().iter().map(group).collect::<Result<_>>()?;
    let orders = file.column_orders().map(|orders| leaves.iter().map(|&leaf| orders[leaf]).collect());
    let file =
        FileMetaData::new(file.version(), file.num_rows(), file.created_by().map(Into::into), None, schema, orders);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(metadata.schema().project(kept)?));
    ArrowReaderMetadata::try_new(Arc::new(ParquetMetaData::new(file, groups)), options)
}

/// The places among a file's `own` columns of those that its table has, and those as the table has them.
fn as_in_table(own: &Fields, table: &LoggedColumns, options: &ReadOptions) -> Result<(Vec<usize>, Fields)> {
    let mut places = vec![];
    let mut fields = vec![];
    for (place, mut field) in table.within(own)? {
        // A checkpoint's state has the type that the column had on its first night.
        let kind = own[place].data_type();
        if options.known(field.name()) == Some(kind) && !kind.is_nested() {
            field.set_data_type(kind.clone());
        }
        places.push(place);
        fields.push(field);
    }
    Ok((places, fields.into()))
}

impl Footer {
    pub fn read(
        file: &Chunks,
        table: Option<&LoggedColumns>,
        options: &ReadOptions,
        last_schema: &LastSchema,
    ) -> Result<Self> {
        let metadata = ArrowReaderMetadata::load(file, ArrowReaderOptions::new())?;
        let entry =
            |key: &str| metadata.metadata().file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key);
        let is_old_spark = entry("org.apache.spark.version")
            .and_then(|entry| entry.value.as_deref())
            .is_some_and(|version| version.starts_with(['1', '2']));
        let is_julian = is_old_spark
            || entry("org.apache.spark.legacyDateTime").or(entry("org.apache.spark.legacyINT96")).is_some();
        let is_of_spark = entry("org.apache.spark.version").is_some();
        let from_arrow = entry("ARROW:schema").is_some();
        let roots = metadata.parquet_schema().root_schema().get_fields();
        // INT96 is UTC, and reaches years that nanoseconds do not.
        let metadata = retyped(&metadata, |index, field| {
            let DataType::Timestamp(unit, zone) = field.data_type() else { return None };
            let unit = match options.stated(field.name()) {
                Some(DataType::Timestamp(TimeUnit::Nanosecond, _)) => TimeUnit::Nanosecond,
                _ if from_arrow => *unit,
                _ => TimeUnit::Microsecond,
            };
            (roots[index].is_primitive() && roots[index].get_physical_type() == Type::INT96)
                .then(|| DataType::Timestamp(unit, zone.clone().or(Some("UTC".into()))))
        })?;
        let marked = |(field, root): (&Arc<Field>, &types::TypePtr)| match root.get_basic_info().logical_type_ref() {
            Some(LogicalType::Uuid) => Arc::new(as_uuid(field)),
            _ => field.clone(),
        };
        let own: Fields = metadata.schema().fields().iter().zip(roots).map(marked).collect();
        let (places, fields) = match table {
            Some(table) => as_in_table(&own, table, options)?,
            None => ((0..own.len()).collect(), own.clone()),
        };
        let kept: Vec<_> = (0..fields.len()).filter(|&column| options.reads(fields[column].name())).collect();
        let kept_places: Vec<_> = kept.iter().map(|&column| places[column]).collect();
        let metadata = if kept.len() == own.len() { metadata } else { narrowed(&metadata, &kept_places)? };
        let mut last = last_schema.lock().unwrap_or_else(PoisonError::into_inner);
        let schema =
            last.take().filter(|last| *last.fields() == fields).unwrap_or_else(|| Arc::new(Schema::new(fields)));
        Ok(Self { schema: last.insert(schema).clone(), kept, metadata, is_julian, is_of_spark })
    }
}
