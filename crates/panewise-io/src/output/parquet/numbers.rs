//! Columns of 64-bit integers, times and floats.
//!
//! Values that repeat go in a dictionary. Otherwise integers are stored as differences, and floats as they are.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter;
use arrow::datatypes::{DataType, ToByteSlice};
use panewise_core::internal::Distinct;
use parquet::basic::Encoding;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;

use super::packing::{push_differences, width_of_places};
use super::pages::{DictionaryPage, Encoded, Outline};

/// Choices are made from so many values.
const SAMPLE: usize = 2048;

pub(super) fn is_number(kind: &DataType) -> bool {
    // Values are stored as they lie in memory.
    cfg!(target_endian = "little") && matches!(kind, DataType::Int64 | DataType::Timestamp(..) | DataType::Float64)
}

pub(super) fn encode(values: &ArrayRef, column: ColumnDescPtr) -> Result<Encoded> {
    let outline = Outline { column, rows: values.len(), nulls: values.nulls().cloned() };
    let present = match values.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => filter(values, &BooleanArray::from(nulls.inner().clone()))?.to_data(),
        None => values.to_data(),
    };
    let words = ScalarBuffer::<i64>::new(present.buffers()[0].clone(), present.offset(), present.len());
    let is_float = values.data_type().is_floating();
    let encoding = if is_float { Encoding::PLAIN } else { Encoding::DELTA_BINARY_PACKED };
    let push = |words: &[i64], page: &mut Vec<u8>| match is_float {
        true => page.extend_from_slice(words.to_byte_slice()),
        false => push_differences(words, page),
    };
    let bounds = |words: &[i64]| if is_float { float_bounds(words, &outline) } else { integer_bounds(words, &outline) };

    let sample = &words[..words.len().min(SAMPLE)];
    let mut encoded_sample = vec![];
    push(sample, &mut encoded_sample);
    let direct_bytes = encoded_sample.len() * words.len() / sample.len().max(1);
    match dictionary_of(&words, direct_bytes - direct_bytes / 4) {
        Some(distinct) => {
            let entries = distinct.values();
            let page = DictionaryPage { entries: entries.len(), bytes: entries.to_byte_slice().into() };
            outline.with_dictionary(page, distinct.places(), bounds(entries))
        }
        None => outline.with_values(
            encoding,
            size_of_val(&words[..]),
            |some, page| push(&words[some], page),
            bounds(&words),
        ),
    }
}

/// The distinct `words` and the place of each among them, if those take fewer than `most_bytes`.
fn dictionary_of(words: &[i64], most_bytes: usize) -> Option<Distinct<i64>> {
    let mut distinct = Distinct::new(words.len(), most_bytes / size_of::<i64>());
    for words_at_once in words.chunks(SAMPLE) {
        distinct.extend(words_at_once)?;
        let rows = distinct.places().len();
        let entries = distinct.values();
        let bytes = size_of_val(entries) + words.len() * width_of_places(entries.len()) as usize / 8;
        let is_noise = rows > SAMPLE && entries.len() > rows - rows / 16;
        if bytes >= most_bytes || is_noise {
            return None;
        }
    }
    (!words.is_empty()).then_some(distinct)
}

fn integer_bounds(words: &[i64], outline: &Outline) -> Statistics {
    let widen = |(least, greatest): (i64, i64), &word: &i64| (least.min(word), greatest.max(word));
    let bounds = words.first().map(|&first| words.iter().fold((first, first), widen));
    let (least, greatest) = bounds.unzip();
    ValueStatistics::new(least, greatest, None, outline.null_count(), false)
        .with_backwards_compatible_min_max(true)
        .into()
}

/// Readers differ on where NaN stands, and would skip rows by bounds that left it out. So with a NaN there are none.
fn float_bounds(words: &[i64], outline: &Outline) -> Statistics {
    // Several of each can be compared at once.
    const LANES: usize = 8;
    let mut least = [f64::INFINITY; LANES];
    let mut greatest = [f64::NEG_INFINITY; LANES];
    let mut nans = [0_u64; LANES];
    let (whole, rest) = words.as_chunks::<LANES>();
    let padded = words.last().map(|&last| std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(last)));
    for lanes in [whole, padded.as_slice()] {
        for words in lanes {
            for lane in 0..LANES {
                let value = f64::from_bits(words[lane] as u64);
                least[lane] = if least[lane] < value { least[lane] } else { value };
                greatest[lane] = if greatest[lane] > value { greatest[lane] } else { value };
                nans[lane] |= u64::from(value.is_nan()).wrapping_neg();
            }
        }
    }
    let has_bounds = !words.is_empty() && nans == [0; LANES];
    // A bound of zero must let in the zeros of both signs.
    let least = least.into_iter().reduce(f64::min).map(|least| if least == 0.0 { -0.0 } else { least });
    let greatest = greatest.into_iter().reduce(f64::max).map(|greatest| greatest + 0.0);
    let [least, greatest] = [least, greatest].map(|bound| bound.filter(|_| has_bounds));
    ValueStatistics::new(least, greatest, None, outline.null_count(), false)
        .with_backwards_compatible_min_max(true)
        .into()
}
