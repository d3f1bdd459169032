//! Columns of text. Where the rows come as places in a dictionary, each of its texts is looked at once.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullBufferBuilder, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int32Type};
use hashbrown::HashMap;
use panewise_core::internal::strict_cast;
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescPtr;

use super::pages::{DictionaryPage, Encoded, Outline};

/// A column with more bytes of distinct text in a group seldom repeats enough to pay for a dictionary.
pub(super) const LARGEST_DICTIONARY: usize = 256 << 10;

/// Longer bounds would only swell the footer.
const LONGEST_BOUND: usize = 64;

const UNKNOWN: u32 = u32::MAX;

/// One batch's texts that are not null.
struct Present {
    /// As it came. Batches that share it share their `list`.
    source: ArrayRef,
    list: StringArray,
    places: ScalarBuffer<i32>,
}

impl Present {
    fn of(array: &ArrayRef, nulls: Option<&NullBuffer>, before: Option<&Self>) -> Result<Self> {
        let (source, places) = match array.as_dictionary_opt::<Int32Type>() {
            Some(packed) => (packed.values().clone(), packed.keys().values().clone()),
            None => (array.clone(), (0..array.len() as i32).collect()),
        };
        let list = match before.filter(|before| Arc::ptr_eq(&before.source, &source)) {
            Some(before) => before.list.clone(),
            None => strict_cast(&source, &DataType::Utf8)?.as_string().clone(),
        };
        let places = match nulls {
            Some(nulls) => nulls.valid_indices().map(|row| places[row]).collect(),
            None => places,
        };
        Ok(Self { source, list, places })
    }

    #[inline]
    fn text(&self, place: i32) -> &[u8] {
        self.list.value(place as usize).as_bytes()
    }
}

pub(super) fn encode(arrays: &[ArrayRef], column: ColumnDescPtr) -> Result<Encoded> {
    let rows = arrays.iter().map(|array| array.len()).sum();
    let mut nulls = NullBufferBuilder::new(rows);
    let mut batches: Vec<Present> = vec![];
    for array in arrays {
        let own_nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        match &own_nulls {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(array.len()),
        }
        batches.push(Present::of(array, own_nulls.as_ref(), batches.last())?);
    }
    let outline = Outline { column, rows, nulls: nulls.build() };
    if let Some((entries, places)) = dictionary_of(&batches) {
        let mut page = DictionaryPage { entries: entries.len(), bytes: vec![] };
        push_plain(&entries, &mut page.bytes);
        return outline.with_dictionary(page, &places, bounds(&entries, &outline));
    }
    let mut texts = Vec::with_capacity(rows);
    for batch in &batches {
        texts.extend(batch.places.iter().map(|&place| batch.text(place)));
    }
    let bytes = texts.iter().map(|text| plain_bytes(text)).sum();
    outline.with_values(Encoding::PLAIN, bytes, |some, page| push_plain(&texts[some], page), bounds(&texts, &outline))
}

/// The distinct texts in the order of their first rows, and the place of each row's, unless they are too many.
fn dictionary_of(batches: &[Present]) -> Option<(Vec<&[u8]>, Vec<u32>)> {
    let mut known = HashMap::new();
    let mut entries = vec![];
    let mut bytes = 0;
    let mut places = Vec::with_capacity(batches.iter().map(|batch| batch.places.len()).sum());
    for sharing in batches.chunk_by(|a, b| Arc::ptr_eq(&a.source, &b.source)) {
        // For each place in their list, that among the entries.
        let mut renumbered = vec![UNKNOWN; sharing[0].list.len()];
        for batch in sharing {
            places.extend(batch.places.iter().map(|&place| {
                let own = &mut renumbered[place as usize];
                if *own == UNKNOWN {
                    *own = *known.entry(batch.text(place)).or_insert_with_key(|&text| {
                        bytes += plain_bytes(text);
                        entries.push(text);
                        entries.len() as u32 - 1
                    });
                }
                *own
            }));
            if bytes > LARGEST_DICTIONARY {
                return None;
            }
        }
    }
    (!entries.is_empty()).then_some((entries, places))
}

fn plain_bytes(text: &[u8]) -> usize {
    size_of::<u32>() + text.len()
}

fn push_plain(texts: &[&[u8]], page: &mut Vec<u8>) {
    for text in texts {
        page.extend((text.len() as u32).to_le_bytes());
        page.extend_from_slice(text);
    }
}

/// The first bytes as a number. Texts that differ there are in its order.
fn head(text: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    u64::from_be_bytes(text.first_chunk().copied().unwrap_or_else(padded))
}

fn least_and_greatest<'a>(texts: &[&'a [u8]]) -> Option<(&'a [u8], &'a [u8])> {
    let first = *texts.first()?;
    let mut least = (head(first), first);
    let mut greatest = least;
    for &text in texts {
        let text = (head(text), text);
        if text < least {
            least = text;
        } else if text > greatest {
            greatest = text;
        }
    }
    Some((least.1, greatest.1))
}

fn bounds(texts: &[&[u8]], outline: &Outline) -> Statistics {
    let bounds = least_and_greatest(texts);
    let short = bounds.filter(|(least, greatest)| least.len().max(greatest.len()) <= LONGEST_BOUND);
    let (least, greatest) = short.map(|(least, greatest)| (least.to_vec().into(), greatest.to_vec().into())).unzip();
    ValueStatistics::<ByteArray>::new(least, greatest, None, outline.null_count(), false).into()
}
