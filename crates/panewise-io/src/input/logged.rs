//! What a table's log says of one of its files, over what the file says itself.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use panewise_core::internal::{Ambiguous, plain_type, strict_cast};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::types::{convert, same_name};

/// Gives the numbers of the rows that do not count, in order. It is not called for a file that is not read.
pub(super) type DeletedRows = Arc<dyn Fn() -> Result<Vec<u64>, String> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Logged {
    pub columns: Arc<LoggedColumns>,
    pub deleted_rows: Option<DeletedRows>,
}

/// The columns that a table keeps in its files.
pub(super) struct LoggedColumns {
    /// With the table's names and types.
    logical: Fields,
    /// The same, with the names and the ids that they have in files.
    physical: Fields,
    are_found_by_id: bool,
}

/// `field` without the table's own notes on it, and able to hold the nulls of a file that lacks it.
fn bare(field: &FieldRef) -> Field {
    let kind = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(bare).collect()),
        DataType::List(item) => DataType::List(Arc::new(bare(item))),
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair = pair.iter().enumerate().map(|(index, field)| bare(field).with_nullable(index > 0)).collect();
            DataType::Map(Arc::new(Field::new(entries.name(), DataType::Struct(pair), false)), *is_sorted)
        }
        leaf => leaf.clone(),
    };
    Field::new(field.name(), kind, true)
}

fn id_of(field: &Field) -> Option<&String> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)
}

impl LoggedColumns {
    #[cfg_attr(not(feature = "delta"), expect(dead_code))]
    pub fn new(logical: &Fields, physical: Fields, are_found_by_id: bool) -> Self {
        Self { logical: logical.iter().map(bare).collect(), physical, are_found_by_id }
    }

    /// Which of a file's `own` fields is this one.
    fn find(&self, physical: &Field, own: &Fields) -> Option<usize> {
        if self.are_found_by_id {
            return own.iter().position(|field| id_of(field).is_some() && id_of(field) == id_of(physical));
        }
        let exact = own.iter().position(|field| field.name() == physical.name());
        exact.or_else(|| own.iter().position(|field| same_name(field.name(), physical.name())))
    }

    /// The table's columns that are among a file's `own`, each after its index there, in that order.
    pub fn within(&self, own: &Fields) -> Result<Vec<(usize, Field)>, ArrowError> {
        if self.are_found_by_id && own.iter().all(|field| id_of(field).is_none()) {
            return Err(ArrowError::SchemaError("its table finds columns by their ids, and it has none".into()));
        }
        let found =
            |(logical, physical): (&FieldRef, &FieldRef)| Some((self.find(physical, own)?, Field::clone(logical)));
        let mut found: Vec<_> = self.logical.iter().zip(&self.physical).filter_map(found).collect();
        found.sort_by_key(|(index, _)| *index);
        Ok(found)
    }

    /// A file's `column` as the table's column `field` is.
    pub fn conformed(&self, column: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
        // Keys stay the dictionaries that they were read as.
        if plain_type(column.data_type()) == field.data_type() && !field.data_type().is_nested() {
            return Ok(column.clone());
        }
        let physical = self.logical.find(field.name()).map_or(field, |(index, _)| &self.physical[index]);
        self.conform(column, physical.data_type(), field.data_type())
    }

    fn conform(&self, column: &ArrayRef, physical: &DataType, logical: &DataType) -> Result<ArrayRef, ArrowError> {
        use DataType::{FixedSizeList, LargeList, List, Map, Struct, Timestamp};
        Ok(match (column.data_type(), physical, logical) {
            (Struct(own), Struct(physical), Struct(logical)) => {
                let rows = column.as_struct();
                let child = |(physical, logical): (&FieldRef, &FieldRef)| match self.find(physical, own) {
                    Some(index) => self.conform(rows.column(index), physical.data_type(), logical.data_type()),
                    None => Ok(new_null_array(logical.data_type(), rows.len())),
                };
                let children = physical.iter().zip(logical).map(child).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(
                    logical.clone(),
                    children,
                    rows.nulls().cloned(),
                    rows.len(),
                )?)
            }
            (List(own) | LargeList(own) | FixedSizeList(own, _), List(physical), List(logical)) => {
                let (_, offsets, items, nulls) =
                    cast(column, &List(own.clone()))?.as_list::<i32>().clone().into_parts();
                let items = self.conform(&items, physical.data_type(), logical.data_type())?;
                Arc::new(ListArray::try_new(logical.clone(), offsets, items, nulls)?)
            }
            (Map(..), Map(physical, _), Map(entries, is_sorted))
                if let (Struct(physical), Struct(logical)) = (physical.data_type(), entries.data_type()) =>
            {
                let maps = column.as_map();
                // Keys and values are known by their order alone.
                let sides = [maps.keys(), maps.values()].into_iter().zip(physical.iter().zip(logical));
                let sides = sides
                    .map(|(own, (physical, logical))| self.conform(own, physical.data_type(), logical.data_type()));
                let pairs = StructArray::try_new(logical.clone(), sides.collect::<Result<_, _>>()?, None)?;
                Arc::new(MapArray::try_new(
                    entries.clone(),
                    maps.offsets().clone(),
                    pairs,
                    maps.nulls().cloned(),
                    *is_sorted,
                )?)
            }
            (own, ..) if own == logical => column.clone(),
            // The table says whether these are instants or wall-clock times, whatever a writer marked them as.
            (Timestamp(_, zone), _, Timestamp(unit, _)) => {
                let ticks = strict_cast(column, &Timestamp(*unit, zone.clone()))?;
                make_array(ticks.to_data().into_builder().data_type(logical.clone()).build()?)
            }
            (own, ..) => convert(&cast(column, plain_type(own))?, logical, Ambiguous::Refused)?,
        })
    }
}
