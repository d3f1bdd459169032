//! Any Arrow type as one of two plain forms, a word or bytes, whose order is the type's own.
//! Keys and aggregates are written for these two and so work on every type. The commonest aggregates also take
//! *wide* values: decimals with too many digits for a word, which warehouses write by default.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::row::{RowConverter, SortField};
use arrow_array::builder::NullBufferBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float16Type, Float32Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, Decimal128Array, Float64Array, Int64Array, LargeBinaryArray, PrimitiveArray,
    UInt64Array, new_null_array,
};
use arrow_schema::{DECIMAL64_MAX_PRECISION, DataType};
use smallvec::SmallVec;

use crate::text_order::{Ranks, TextOrder, texts_of};
use crate::time::{from_stored_integers, is_text, stored_integers, strict_cast};
use crate::{Error, Result, message};

/// Bytes that need no allocation if they are few.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Bytes(SmallVec<[u8; 24]>);

impl Clone for Bytes {
    /// That of a `SmallVec` goes a byte at a time.
    #[inline]
    fn clone(&self) -> Self {
        Self::own(self)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Bytes {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Bytes {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

/// An encoded value that state can own.
pub(crate) trait Value: Borrow<Self::Raw> + Clone + Default + Ord + Hash + Send + Sync + 'static {
    type Raw: ?Sized + Ord + Hash;
    type Column: Array;
    /// Whether it is an integer, which is cheap to copy.
    const IS_WORD: bool;

    fn column(array: &ArrayRef) -> &Self::Column;
    fn at(column: &Self::Column, row: usize) -> &Self::Raw;
    /// The value in each row, and any for a null.
    fn each(column: &Self::Column) -> impl Iterator<Item = &Self::Raw>;
    fn own(raw: &Self::Raw) -> Self;
    fn collect<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef;
    fn heap_bytes(&self) -> usize;

    fn raw(&self) -> &Self::Raw {
        self.borrow()
    }

    #[inline]
    fn get(column: &Self::Column, row: usize) -> Option<Self> {
        column.is_valid(row).then(|| Self::own(Self::at(column, row)))
    }
}

macro_rules! integer_value {
    ($native:ty, $kind:ty) => {
        impl Value for $native {
            type Raw = Self;
            type Column = PrimitiveArray<$kind>;
            const IS_WORD: bool = true;

            fn column(array: &ArrayRef) -> &Self::Column {
                array.as_primitive()
            }

            #[inline]
            fn at(column: &Self::Column, row: usize) -> &Self {
                &column.values()[row]
            }

            #[inline]
            fn each(column: &Self::Column) -> impl Iterator<Item = &Self> {
                column.values().iter()
            }

            #[inline]
            fn own(raw: &Self) -> Self {
                *raw
            }

            fn collect<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                primitives::<$kind>(values.map(|value| value.copied()))
            }

            fn heap_bytes(&self) -> usize {
                0
            }
        }
    };
}
integer_value!(i64, Int64Type);
integer_value!(i128, Decimal128Type);

impl Value for Bytes {
    type Raw = [u8];
    type Column = LargeBinaryArray;
    const IS_WORD: bool = false;

    fn column(array: &ArrayRef) -> &LargeBinaryArray {
        array.as_binary()
    }

    #[inline]
    fn at(column: &LargeBinaryArray, row: usize) -> &[u8] {
        column.value(row)
    }

    fn each(column: &LargeBinaryArray) -> impl Iterator<Item = &[u8]> {
        (0..column.len()).map(|row| column.value(row))
    }

    fn own(raw: &[u8]) -> Self {
        Self(SmallVec::from_slice(raw))
    }

    fn collect<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        let count = values.size_hint().0;
        let mut bytes = Vec::with_capacity(count * 16);
        let mut offsets = Vec::with_capacity(count + 1);
        let mut nulls = NullBufferBuilder::new(count);
        offsets.push(0);
        for value in values {
            nulls.append(value.is_some());
            bytes.extend_from_slice(value.map_or(&[], Self::raw));
            offsets.push(bytes.len() as i64);
        }
        Arc::new(LargeBinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish()))
    }

    fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() } else { 0 }
    }
}

/// Collects a column, touching the null mask only for nulls.
pub(crate) fn primitives<T: ArrowPrimitiveType>(values: impl Iterator<Item = Option<T::Native>>) -> ArrayRef {
    let mut absent = vec![];
    let or_note = |(row, value): (usize, Option<T::Native>)| {
        value.unwrap_or_else(|| {
            absent.push(row);
            T::Native::default()
        })
    };
    let values: Vec<_> = values.enumerate().map(or_note).collect();
    let nulls = (!absent.is_empty()).then(|| {
        let mut valid = arrow::array::BooleanBufferBuilder::new(values.len());
        valid.append_n(values.len(), true);
        for &row in &absent {
            valid.set_bit(row, false);
        }
        valid.finish().into()
    });
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls))
}

/// The type that a dictionary's values have.
pub fn plain_type(kind: &DataType) -> &DataType {
    match kind {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        _ => kind,
    }
}

/// Whether values of `kind` are integers that take two words.
pub(crate) fn is_wide(kind: &DataType) -> bool {
    matches!(plain_type(kind), DataType::Decimal128(digits, _) if *digits > DECIMAL64_MAX_PRECISION)
}

pub(crate) fn plain(array: &ArrayRef) -> Result<ArrayRef> {
    let kind = plain_type(array.data_type());
    converted(array.clone(), kind)
}

/// A cast that costs nothing where the type is right already.
fn converted(array: ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    Ok(if kind == array.data_type() { array } else { cast(&array, kind)? })
}

/// Gives every NaN one positive pattern, which Arrow ranks above all numbers, and zero one sign.
pub(crate) fn comparable(array: &ArrayRef) -> ArrayRef {
    type Half = <Float16Type as ArrowPrimitiveType>::Native;
    macro_rules! canonical {
        ($kind:ty, $native:ty) => {
            Arc::new(
                array
                    .as_primitive::<$kind>()
                    .unary::<_, $kind>(|x| if x.is_nan() { <$native>::NAN } else { x + <$native>::default() }),
            )
        };
    }
    match array.data_type() {
        DataType::Float64 => canonical!(Float64Type, f64),
        DataType::Float32 => canonical!(Float32Type, f32),
        DataType::Float16 => canonical!(Float16Type, Half),
        _ => array.clone(),
    }
}

/// Turns the bits of a float into an integer of the same order, and back.
#[inline]
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[derive(Clone, Debug)]
enum Form {
    Signed,
    Unsigned,
    OrderedFloat,
    FloatBits,
    /// A decimal whose digits fit a word.
    ShortDecimal,
    /// Any other decimal of 128 bits, as it is.
    WideDecimal,
    Text,
    RankedText(Arc<TextOrder>),
    Rows(Arc<RowConverter>),
}

/// Encodes columns of one type as `Int64`, `Decimal128` or `LargeBinary`, keeping their nulls, and decodes them.
#[derive(Clone, Debug)]
pub(crate) struct Codec {
    pub kind: DataType,
    form: Form,
}

impl Codec {
    /// For values that are compared.
    pub fn ordered(kind: &DataType) -> Result<Self> {
        use DataType::{Binary, BinaryView, Boolean, Float16, Float32, Float64, Interval, LargeBinary, Null, UInt64};
        let kind = plain_type(kind).clone();
        let form = match &kind {
            UInt64 => Form::Unsigned,
            Float16 | Float32 | Float64 => Form::OrderedFloat,
            DataType::Decimal128(..) if !is_wide(&kind) => Form::ShortDecimal,
            Boolean | Null => Form::Signed,
            kind if kind.is_integer() || (kind.is_temporal() && !matches!(kind, Interval(_))) => Form::Signed,
            kind if is_text(kind) || matches!(kind, Binary | LargeBinary | BinaryView) => Form::Text,
            kind => match RowConverter::new(vec![SortField::new(kind.clone())]) {
                Ok(converter) => Form::Rows(Arc::new(converter)),
                Err(_) => return Err(Error::Job(message!("values of type {kind} are not supported; cast them first"))),
            },
        };
        Ok(Self { kind, form })
    }

    /// For text that is ordered by its value.
    pub fn ranked(kind: &DataType, order: Arc<TextOrder>) -> Self {
        Self { kind: plain_type(kind).clone(), form: Form::RankedText(order) }
    }

    /// For values that are only carried: they come back bit for bit.
    pub fn exact(kind: &DataType) -> Result<Self> {
        let codec = Self::ordered(kind)?;
        Ok(if matches!(codec.form, Form::OrderedFloat) { Self { form: Form::FloatBits, ..codec } } else { codec })
    }

    /// For values of a type that [is wide](is_wide), whether they are compared or carried.
    pub fn wide(kind: &DataType) -> Self {
        Self { kind: plain_type(kind).clone(), form: Form::WideDecimal }
    }

    pub fn is_word(&self) -> bool {
        !matches!(self.form, Form::WideDecimal | Form::Text | Form::RankedText(_) | Form::Rows(_))
    }

    pub fn is_wide(&self) -> bool {
        matches!(self.form, Form::WideDecimal)
    }

    /// Two codecs of one type give the same encoding when this is equal.
    pub fn keeps_bits(&self) -> bool {
        matches!(self.form, Form::FloatBits)
    }

    /// [`encode`](Self::encode), which also refuses text that has no order. A snapshot's is taken as it is.
    pub fn encode_input(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let Form::RankedText(order) = &self.form else { return self.encode(array) };
        let (ranks, verdict) = order.ranks(array, Ranks::Reversible)?;
        verdict.map(|()| ranks)
    }

    pub fn encode(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let array = &plain(array)?;
        Ok(match &self.form {
            Form::Signed => Arc::new(stored_integers(array)?),
            Form::Unsigned => {
                Arc::new(array.as_primitive::<UInt64Type>().unary::<_, Int64Type>(|x| x as i64 ^ i64::MIN))
            }
            Form::OrderedFloat => {
                let word = |x: f64| flip(if x.is_nan() { f64::NAN } else { x + 0.0 }.to_bits() as i64);
                Arc::new(
                    converted(array.clone(), &DataType::Float64)?
                        .as_primitive::<Float64Type>()
                        .unary::<_, Int64Type>(word),
                )
            }
            Form::FloatBits => {
                let (_, values, nulls) =
                    converted(array.clone(), &DataType::Float64)?.as_primitive::<Float64Type>().clone().into_parts();
                Arc::new(Int64Array::new(values.into_inner().into(), nulls))
            }
            Form::ShortDecimal => Arc::new(narrowed(array.as_primitive())?),
            Form::WideDecimal => array.clone(),
            Form::Text if is_text(array.data_type()) => {
                cast(&cast(array, &DataType::LargeUtf8)?, &DataType::LargeBinary)?
            }
            Form::Text => cast(array, &DataType::LargeBinary)?,
            Form::RankedText(order) => order.ranks(array, Ranks::Reversible)?.0,
            Form::Rows(converter) => {
                let rows = converter.convert_columns(std::slice::from_ref(array))?;
                // Arrow hands over the bytes without a copy only as an array with narrow offsets.
                let (offsets, bytes, _) = match i32::try_from(rows.size()) {
                    Ok(_) => cast(&rows.try_into_binary()?, &DataType::LargeBinary)?.as_binary().clone(),
                    Err(_) => LargeBinaryArray::from_iter_values(rows.iter()),
                }
                .into_parts();
                Arc::new(LargeBinaryArray::try_new(offsets, bytes, array.logical_nulls())?)
            }
        })
    }

    pub fn decode(&self, encoded: &ArrayRef) -> Result<ArrayRef> {
        if encoded.null_count() == encoded.len() {
            return Ok(new_null_array(&self.kind, encoded.len()));
        }
        let words = || encoded.as_primitive::<Int64Type>();
        Ok(match &self.form {
            Form::Signed if self.kind == DataType::Int64 => encoded.clone(),
            Form::Signed => from_stored_integers(encoded, &self.kind)?,
            Form::Unsigned => Arc::new(words().unary::<_, UInt64Type>(|x| (x ^ i64::MIN) as u64)),
            Form::OrderedFloat => converted(Arc::new(words().unary::<_, Float64Type>(float_of_word)), &self.kind)?,
            Form::FloatBits => {
                let floats = Float64Array::new(words().values().inner().clone().into(), words().nulls().cloned());
                converted(Arc::new(floats), &self.kind)?
            }
            Form::ShortDecimal => {
                Arc::new(words().unary::<_, Decimal128Type>(i128::from).with_data_type(self.kind.clone()))
            }
            Form::WideDecimal => {
                Arc::new(encoded.as_primitive::<Decimal128Type>().clone().with_data_type(self.kind.clone()))
            }
            Form::Text if is_text(&self.kind) => strict_cast(&strict_cast(encoded, &DataType::LargeUtf8)?, &self.kind)?,
            Form::Text => strict_cast(encoded, &self.kind)?,
            Form::RankedText(_) => texts_of(encoded, &self.kind)?,
            Form::Rows(converter) => {
                let parser = converter.parser();
                let encoded = encoded.as_binary::<i64>();
                let mut present =
                    converter.convert_rows(encoded.iter().flatten().map(|row| parser.parse(row)))?.remove(0);
                if encoded.null_count() > 0 {
                    let mut next = 0..;
                    let places: UInt64Array = encoded.iter().map(|row| row.and_then(|_| next.next())).collect();
                    present = take(&present, &places, None)?;
                }
                // Dictionaries inside lists and structs come back unpacked.
                if present.data_type() == &self.kind { present } else { strict_cast(&present, &self.kind)? }
            }
        })
    }

    /// The number that a word of a numeric type stands for.
    pub fn number(&self, word: i64) -> f64 {
        match self.form {
            Form::OrderedFloat => float_of_word(word),
            Form::Unsigned => (word ^ i64::MIN) as u64 as f64,
            _ => word as f64,
        }
    }

    pub fn decode_values<'a, V: Value>(&self, values: impl Iterator<Item = Option<&'a V>>) -> Result<ArrayRef> {
        self.decode(&V::collect(values))
    }

    pub fn encode_values<V: Value>(&self, array: &ArrayRef) -> Result<Vec<Option<V>>> {
        let encoded = self.encode(array)?;
        Ok((0..encoded.len()).map(|row| V::get(V::column(&encoded), row)).collect())
    }
}

/// The digits of decimals whose type has few. Arrow does not hold values to their type, so each is checked.
fn narrowed(decimals: &Decimal128Array) -> Result<Int64Array> {
    decimals.try_unary(i64::try_from).map_err(|_| {
        let kind = decimals.data_type();
        Error::Data(message!("a value has more digits than its type {kind} allows; store the column with a wider one"))
    })
}

fn float_of_word(word: i64) -> f64 {
    f64::from_bits(flip(word) as u64)
}
