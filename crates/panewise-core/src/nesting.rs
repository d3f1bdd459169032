//! Structs, lists and maps whose fields change over time. A field is known by its name, and never by its place.

use std::sync::Arc;

use arrow::compute::cast;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeListArray, MapArray, StructArray, new_null_array};
use arrow_schema::DataType::{self, FixedSizeList, LargeList, List, Map, Null, Struct};
use arrow_schema::{ArrowError, Field, FieldRef};

fn item_of(kind: &DataType) -> Option<&FieldRef> {
    if let List(item) | LargeList(item) | FixedSizeList(item, _) = kind { Some(item) } else { None }
}

/// A type that has the fields of `a` in their order, and then those that only `b` has. `leaves` unites other types.
pub fn unite(
    a: &DataType,
    b: &DataType,
    leaves: &dyn Fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<DataType> {
    let field = |own: &FieldRef, other: Option<&FieldRef>| {
        let kind =
            other.map_or(Some(own.data_type().clone()), |other| unite(own.data_type(), other.data_type(), leaves))?;
        let is_nullable = own.is_nullable() || other.is_none_or(|other| other.is_nullable());
        Some(Arc::new(Field::clone(own).with_data_type(kind).with_nullable(is_nullable)))
    };
    match (a, b, item_of(a).zip(item_of(b))) {
        _ if a == b => leaves(a, b),
        (Struct(ours), Struct(theirs), _) => {
            let known = ours.iter().map(|own| field(own, theirs.find(own.name()).map(|(_, other)| other)));
            let new = theirs.iter().filter(|other| ours.find(other.name()).is_none()).map(|other| field(other, None));
            known.chain(new).collect::<Option<_>>().map(Struct)
        }
        (Map(entries, is_sorted), Map(others, _), _) => {
            let (Struct(ours), Struct(theirs)) = (entries.data_type(), others.data_type()) else { return None };
            let pair = ours.iter().zip(theirs).map(|(own, other)| field(own, Some(other))).collect::<Option<_>>()?;
            Some(Map(Arc::new(Field::clone(entries).with_data_type(Struct(pair))), *is_sorted))
        }
        (List(_), List(_) | FixedSizeList(..), Some((own, other))) => field(own, Some(other)).map(List),
        (_, _, Some((own, other))) => field(own, Some(other)).map(LargeList),
        _ => leaves(a, b),
    }
}

type Convert<'a> = &'a dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef, ArrowError>;

/// `column` as the type `to`, with nulls for the fields that it lacks. `leaves` converts other types.
pub fn reshape(column: &ArrayRef, to: &DataType, leaves: Convert<'_>) -> Result<ArrayRef, ArrowError> {
    match (column.data_type(), to, item_of(column.data_type()).zip(item_of(to))) {
        (from, ..) if from == to => Ok(column.clone()),
        (Null, ..) => Ok(new_null_array(to, column.len())),
        (Struct(_), Struct(fields), _) => {
            let own = column.as_struct();
            let child = |field: &FieldRef| match own.column_by_name(field.name()) {
                Some(child) => reshape(child, field.data_type(), leaves),
                None => Ok(new_null_array(field.data_type(), own.len())),
            };
            let children = fields.iter().map(child).collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, own.nulls().cloned(), own.len())?))
        }
        (Map(..), Map(entries, is_sorted), _) if let Struct(pair) = entries.data_type() => {
            let own = column.as_map();
            let child = |(child, field): (_, &FieldRef)| reshape(child, field.data_type(), leaves);
            let children = own.entries().columns().iter().zip(pair).map(child).collect::<Result<_, _>>()?;
            let offsets = own.offsets().clone();
            let nulls = own.nulls().cloned();
            let pairs = StructArray::try_new(pair.clone(), children, None)?;
            Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *is_sorted)?))
        }
        (_, _, Some((own, item))) => {
            let (_, offsets, values, nulls) =
                cast(column, &LargeList(own.clone()))?.as_list::<i64>().clone().into_parts();
            cast(
                &LargeListArray::try_new(item.clone(), offsets, reshape(&values, item.data_type(), leaves)?, nulls)?,
                to,
            )
        }
        _ => leaves(column, to),
    }
}
