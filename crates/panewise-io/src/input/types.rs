//! Column types across files: naming them, uniting them, and converting without loss.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::{cast, max};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Date32Type, Field, FieldRef, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use panewise_core::internal::{Ambiguous, Zone, batch_of, check_days, plain_type, reshape, strict_cast, unite_nested};

const EXTENSION: &str = "ARROW:extension:name";
const UUID: &str = "arrow.uuid";

/// Whether two column names differ at most in case, by the engine's rule.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { a.to_lowercase() == b.to_lowercase() }
}

/// The type that [`Source::type`](crate::Source::type) means by `text`.
///
/// ```
/// assert_eq!(panewise_io::parse_type("decimal(10, 2)"), Some(arrow::datatypes::DataType::Decimal128(10, 2)));
/// ```
pub fn parse_type(text: &str) -> Option<DataType> {
    let (name, details) = text.trim().split_once(['[', '(']).unwrap_or((text.trim(), ""));
    let details: Vec<_> = details.trim_end_matches([']', ')']).split(',').map(str::trim).collect();
    let unit = |unit: &str| {
        let units = [
            ("s", TimeUnit::Second),
            ("ms", TimeUnit::Millisecond),
            ("ns", TimeUnit::Nanosecond),
            ("us", TimeUnit::Microsecond),
        ];
        units.into_iter().find(|(name, _)| *name == unit || (unit, *name) == ("", "us")).map(|(_, unit)| unit)
    };
    Some(match (name.to_lowercase().as_str(), &details[..]) {
        ("text" | "string" | "str" | "utf8" | "varchar", _) => Utf8,
        ("int" | "integer" | "bigint", _) => Int64,
        ("float" | "double", _) => Float64,
        ("bool" | "boolean", _) => Boolean,
        ("date", _) => Date32,
        ("time", _) => Time64(TimeUnit::Nanosecond),
        ("timestamp", [precision]) => Timestamp(unit(precision)?, None),
        ("timestamp", [precision, zone]) => Timestamp(unit(precision)?, Some(zone.trim_matches('"').into())),
        ("decimal", [precision, scale]) => {
            Decimal128(precision.parse().ok().filter(|digits| (1..=38).contains(digits))?, scale.parse().ok()?)
        }
        _ => {
            let plain = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64, Date32, Binary];
            plain.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(name))?
        }
    })
}

/// `kind`, with each type in it that is not nested replaced as `retype` says.
pub(crate) fn with_leaves(kind: &DataType, retype: &dyn Fn(&DataType) -> DataType) -> DataType {
    let field = |own: &FieldRef| Arc::new(Field::clone(own).with_data_type(with_leaves(own.data_type(), retype)));
    match kind {
        List(item) => List(field(item)),
        LargeList(item) => LargeList(field(item)),
        FixedSizeList(item, length) => FixedSizeList(field(item), *length),
        Map(entries, is_sorted) => Map(field(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        leaf => retype(leaf),
    }
}

/// The digits before and after the point that an exact type has room for.
fn digits(kind: &DataType) -> Option<(i16, i8)> {
    match *kind {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        _ => kind.is_integer().then_some((20, 0)),
    }
}

/// A type that holds the values of both.
pub(crate) fn unite(a: &DataType, b: &DataType) -> Option<DataType> {
    unite_nested(plain_type(a), plain_type(b), &unite_leaves)
}

/// [`unite`], with text for the values that no other type holds.
pub(super) fn unite_or_text(a: &DataType, b: &DataType) -> DataType {
    unite_nested(plain_type(a), plain_type(b), &|a, b| unite_leaves(a, b).or(Some(Utf8))).unwrap_or(Utf8)
}

fn unite_leaves(a: &DataType, b: &DataType) -> Option<DataType> {
    let a = plain_type(a);
    let b = plain_type(b);
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => LargeUtf8,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => LargeBinary,
        (Timestamp(x, here), Timestamp(y, there)) if here.is_some() == there.is_some() => {
            Timestamp(*x.max(y), here.clone())
        }
        (Date32 | Date64, time @ Timestamp(_, None)) | (time @ Timestamp(_, None), Date32 | Date64) => time.clone(),
        (Date32 | Date64, Date32 | Date64) => Date64,
        (Time32(x) | Time64(x), Time32(y) | Time64(y)) => (if x > y { a } else { b }).clone(),
        (Duration(x), Duration(y)) => Duration(*x.max(y)),
        _ if !a.is_numeric() || !b.is_numeric() => return None,
        _ if a.is_floating() || b.is_floating() => Float64,
        _ if a.is_integer() && b.is_integer() => match a.is_signed_integer() == b.is_signed_integer() {
            true => (if a.primitive_width() > b.primitive_width() { a } else { b }).clone(),
            false => Int64,
        },
        _ => {
            let (x, here) = digits(a)?;
            let (y, there) = digits(b)?;
            let scale = here.max(there);
            match u8::try_from(x.max(y) + i16::from(scale)).ok()? {
                precision @ ..=38 => Decimal128(precision, scale),
                precision @ ..=76 => Decimal256(precision, scale),
                _ => return None,
            }
        }
    })
}

/// Whether a column of type `kind` can take values of type `other` as it is.
pub(crate) fn holds(kind: &DataType, other: &DataType) -> bool {
    unite(kind, other).as_ref() == Some(kind)
}

pub(super) fn as_uuid(field: &Field) -> Field {
    let mut field = field.clone();
    field.metadata_mut().insert(EXTENSION.to_owned(), UUID.to_owned());
    field
}

pub(super) fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some(UUID) && field.data_type() == &FixedSizeBinary(16)
}

fn uuid_text(bytes: &[u8]) -> String {
    let hex = format!("{:032x}", bytes.try_into().map_or(0, u128::from_be_bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Casts, failing if a number or a time would change.
pub(crate) fn convert(column: &ArrayRef, to: &DataType, ambiguous: Ambiguous) -> Result<ArrayRef, ArrowError> {
    if plain_type(column.data_type()) == to {
        return Ok(column.clone());
    }
    reshape(column, to, &|leaf, to| convert_leaf(leaf, to, ambiguous))
}

fn convert_leaf(column: &ArrayRef, to: &DataType, ambiguous: Ambiguous) -> Result<ArrayRef, ArrowError> {
    let from = column.data_type();
    let converted = match (from, to) {
        (FixedSizeBinary(16), Utf8 | LargeUtf8) => {
            let texts: StringArray = column.as_fixed_size_binary().iter().map(|bytes| bytes.map(uuid_text)).collect();
            cast(&(Arc::new(texts) as ArrayRef), to)?
        }
        (_, Utf8 | LargeUtf8) if from.is_nested() => {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
            let text = |row| column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose();
            cast(&(0..column.len()).map(text).collect::<Result<StringArray, _>>()?, to)?
        }
        // Arrow's cast has older rules, and takes a time that comes twice without a word.
        (Timestamp(_, None) | Date32 | Date64, Timestamp(unit, Some(zone))) => {
            Zone::named(zone)?.convert(&strict_cast(column, &Timestamp(*unit, None))?, ambiguous)?
        }
        (_, Date32) if from.is_integer() => {
            let days = strict_cast(column, to)?;
            check_days(max(days.as_primitive::<Date32Type>()))?;
            days
        }
        _ => strict_cast(column, to)?,
    };
    let has_zone = |kind: &DataType| matches!(kind, Timestamp(_, Some(_)));
    let may_round = (from.is_integer() && to.is_floating())
        || (from.is_numeric() && to.is_integer())
        || (from.is_temporal() && to.is_temporal() && has_zone(from) == has_zone(to));
    if may_round && cast(&converted, from)?.to_data() != column.to_data() {
        return Err(ArrowError::CastError(format!("a value would change from {from} to {to}")));
    }
    Ok(converted)
}

/// A batch without its dictionaries, which change from one batch to the next.
pub(crate) fn unpacked(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    batch_of(schema.clone(), columns.collect::<Result<_, _>>()?, batch.num_rows())
}
