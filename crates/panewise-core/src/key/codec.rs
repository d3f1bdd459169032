//! Key columns of any types as one column of words or bytes, and back.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow::buffer::Buffer;
use arrow::compute::{cast, concat, take};
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, Int32Array, Int64Array, StructArray, new_null_array};
use arrow_schema::{DataType, Fields};

use super::encoded::Keys;
use super::table::{KeyTable, Table};
use crate::Result;
use crate::distinct::Distinct;
use crate::sides::Places;
use crate::time::stored_integers;
use crate::value::{Bytes, Codec, comparable, plain};

/// The dictionary of a job with no key. All batches share it, so a table looks it up once.
static NO_KEY: LazyLock<ArrayRef> = LazyLock::new(|| Arc::new(Int64Array::from(vec![0])));

/// Like [`combinations`], for string views that repeat. A short string is all in its view, so
/// comparing views needs no look at the bytes.
fn repeated_views(column: &ArrayRef) -> Option<(Int32Array, Int32Array)> {
    let views = column.as_string_view_opt().filter(|views| views.null_count() == 0)?.views();
    let mut distinct = Distinct::new(views.len(), views.len() / 8);
    distinct.extend(views)?;
    let [examples, places] = distinct.into_rows().map(|rows| Int32Array::new(Buffer::from_vec(rows).into(), None));
    Some((examples, places))
}

/// When each column has few values that are quick to number: a row for each distinct key, and which of those each
/// row has. Only those few rows then need encoding.
fn combinations(columns: &[ArrayRef]) -> Option<(Int32Array, Int32Array)> {
    let mut codes = Codes { of_rows: vec![0; columns[0].len()], possible: 1 };
    for column in columns {
        let numbers = column.as_any_dictionary_opt().map_or(&**column, |dictionary| dictionary.keys());
        match numbers.data_type() {
            DataType::Int32 => codes.add_digits(numbers.as_primitive::<Int32Type>().values())?,
            DataType::Utf8View => codes.add_digits(repeated_views(column)?.1.values())?,
            kind if kind.is_integer() || *kind == DataType::Boolean => {
                codes.add_digits(stored_integers(numbers).ok()?.values())?;
            }
            _ => return None,
        }
        // A null may have any number, so one null key may get several rows. The key table tells that they are one.
        if let Some(nulls) = numbers.nulls().filter(|nulls| nulls.null_count() > 0) {
            codes.add_digits(&Vec::from_iter(nulls.iter()))?;
        }
    }
    let Codes { of_rows: codes, possible } = codes;
    let mut known = vec![-1; possible as usize];
    let mut examples = vec![];
    let place = |(row, code): (i32, u32)| {
        if known[code as usize] < 0 {
            known[code as usize] = examples.len() as i32;
            examples.push(row);
        }
        known[code as usize]
    };
    let places: Vec<_> = (0..).zip(codes).map(place).collect();
    Some((examples.into(), places.into()))
}

/// A small number for each row, with a digit for each of its columns so far.
struct Codes {
    of_rows: Vec<u32>,
    /// More than any of them.
    possible: u64,
}

impl Codes {
    /// Adds a digit for each row's number. `None` if the codes would be too many to list.
    fn add_digits<N: Copy + Ord + Into<i64>>(&mut self, numbers: &[N]) -> Option<()> {
        let first = *numbers.first()?;
        let widen = |(least, greatest): (N, N), &number| (least.min(number), greatest.max(number));
        let (least, greatest) = numbers.iter().fold((first, first), widen);
        let least: i64 = least.into();
        let base = least.abs_diff(greatest.into()).checked_add(1)?;
        let most = (4 * numbers.len() as u64).min(1 << 20);
        self.possible = self.possible.checked_mul(base).filter(|possible| *possible <= most)?;
        for (code, &number) in self.of_rows.iter_mut().zip(numbers) {
            *code = *code * base as u32 + (number.into() - least) as u32;
        }
        Some(())
    }
}

/// Encodes a job's key columns as one column, and decodes it.
#[derive(Debug)]
pub(crate) struct KeyCodec {
    pub fields: Fields,
    codec: Codec,
    /// The encoded values of the last dictionaries. The batches of a column chunk share theirs.
    dictionaries: Recent,
    /// The same for the values of two sides together.
    woven: Recent,
}

/// The last few arrays that were made, each with those that it was made from.
#[derive(Debug, Default)]
struct Recent(Mutex<Vec<(Vec<ArrayRef>, ArrayRef)>>);

impl Recent {
    /// Each side of a join has its own dictionary, and two threads may be in different chunks.
    const MOST: usize = 4;

    fn get(&self, sources: &[&ArrayRef], make: impl FnOnce() -> Result<ArrayRef>) -> Result<ArrayRef> {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let are_same = |known: &[ArrayRef]| known.iter().zip(sources).all(|(a, b)| a.to_data().ptr_eq(&b.to_data()));
        if let Some((_, made)) = recent.iter().find(|(known, _)| are_same(known)) {
            return Ok(made.clone());
        }
        let made = make()?;
        recent.truncate(Self::MOST - 1);
        recent.insert(0, (sources.iter().copied().cloned().collect(), made.clone()));
        Ok(made)
    }
}

impl KeyCodec {
    pub fn new(fields: Fields) -> Result<Self> {
        let codec = Codec::ordered(&match &fields[..] {
            [] => DataType::Int64,
            [only] => only.data_type().clone(),
            _ => DataType::Struct(fields.clone()),
        })?;
        Ok(Self { fields, codec, dictionaries: Recent::default(), woven: Recent::default() })
    }

    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let values = match columns {
            [] => return Ok(Keys::new(NO_KEY.clone(), Some(vec![0; rows].into()))),
            [only] => match self.encode_dictionary(only)? {
                Some(keys) => return Ok(keys),
                None => match repeated_views(only) {
                    Some((examples, places)) => {
                        return Ok(Keys::of_examples(self.codec.encode(&take(only, &examples, None)?)?, Some(places)));
                    }
                    None => self.codec.encode(only)?,
                },
            },
            _ => {
                let (examples, places) = combinations(columns).unzip();
                let column = |column: &ArrayRef| {
                    let column = examples.as_ref().map_or(Ok(column.clone()), |rows| take(column, rows, None))?;
                    Ok(comparable(&plain(&column)?))
                };
                let keys = StructArray::try_new(
                    self.fields.clone(),
                    columns.iter().map(column).collect::<Result<_>>()?,
                    None,
                )?;
                return Ok(Keys::of_examples(self.codec.encode(&(Arc::new(keys) as ArrayRef))?, places));
            }
        };
        Ok(Keys::new(values, None))
    }

    /// Encodes only a dictionary's values, unless they far outnumber the rows.
    fn encode_dictionary(&self, column: &ArrayRef) -> Result<Option<Keys>> {
        let Some(dictionary) = column.as_any_dictionary_opt().filter(|each| each.values().len() <= column.len() * 4)
        else {
            return Ok(None);
        };
        let values = self.dictionaries.get(&[dictionary.values()], || {
            // One more value, for the rows that are null.
            let encoded = self.codec.encode(dictionary.values())?;
            Ok(concat(&[&encoded, &new_null_array(encoded.data_type(), 1)])?)
        })?;
        let mut places = cast(dictionary.keys(), &DataType::Int32)?.as_primitive::<Int32Type>().clone();
        if places.null_count() > 0 {
            places = places.iter().map(|place| place.unwrap_or(values.len() as i32 - 1)).collect::<Vec<_>>().into();
        }
        Ok(Some(Keys::new(values, Some(places))))
    }

    /// The keys of two sides as one dictionary.
    pub fn weave(&self, events: &Keys, probes: &Keys, places: &Places) -> Result<Keys> {
        if places.events.is_empty() || places.probes.is_empty() {
            return Ok(if places.events.is_empty() { probes.clone() } else { events.clone() });
        }
        let sides = [events.values(), probes.values()];
        let values = self.woven.get(&sides, || Ok(concat(&[sides[0], sides[1]])?))?;
        let own_places = |side: &Keys| {
            side.place_column().map_or_else(|| (0..side.values().len() as i32).collect(), |own| own.values().clone())
        };
        let first_of_probes = sides[0].len() as i32;
        let shifted: Vec<_> = own_places(probes).iter().map(|place| place + first_of_probes).collect();
        Ok(Keys::new(values, Some(places.weave(&own_places(events), &shifted).into())))
    }

    /// The key columns of `values`, which [`KeyTable::values`] gave.
    pub fn decode(&self, values: &ArrayRef) -> Result<Vec<ArrayRef>> {
        Ok(match self.fields.len() {
            0 => vec![],
            1 => vec![self.codec.decode(values)?],
            _ => self.codec.decode(values)?.as_struct().columns().to_vec(),
        })
    }

    /// Whether it encodes keys as words, and not as bytes.
    pub fn is_word(&self) -> bool {
        self.codec.is_word()
    }

    pub fn table(&self) -> Box<dyn KeyTable> {
        if self.codec.is_word() { Box::<Table<i64, 5>>::default() } else { Box::<Table<Bytes, 3>>::default() }
    }
}
