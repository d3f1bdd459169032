//! Keys on their way out, as places in one list of all of a shard's keys. Each is then decoded, and written, once.

use std::sync::Arc;

use arrow::compute::take;
use arrow_array::{ArrayRef, DictionaryArray, Int32Array};

use super::codec::KeyCodec;
use super::encoded::Keys;
use super::table::{KeyId, KeyTable};
use crate::Result;
use crate::time::is_text;

/// The encoded key of each id. It must be replaced when its table gains a key.
#[derive(Default)]
pub(crate) struct Dictionary(Option<ArrayRef>);

impl Dictionary {
    /// It lists all keys only when there are enough `ids` to pay for that.
    pub fn keys_of(&mut self, ids: Vec<KeyId>, table: &dyn KeyTable) -> Keys {
        if ids.len() < table.id_limit() {
            return Keys::new(table.values(&ids), None);
        }
        // A free id has no value of its own, and any other's will do.
        let list = || {
            let mut listed = vec![ids.first().copied().unwrap_or_default(); table.id_limit()];
            for id in table.used() {
                listed[id as usize] = id;
            }
            table.values(&listed)
        };
        let values = self.0.get_or_insert_with(list).clone();
        Keys::new(values, Some(ids.into_iter().map(|id| id as i32).collect::<Vec<_>>().into()))
    }
}

/// Decodes keys, and remembers the last list that it has decoded.
#[derive(Default)]
pub(crate) struct Decoder {
    last: Option<(ArrayRef, Vec<ArrayRef>)>,
}

impl Decoder {
    /// The key columns. Those of text are dictionaries if `keeps_text_packed`.
    pub fn decode(&mut self, keys: &Keys, codec: &KeyCodec, keeps_text_packed: bool) -> Result<Vec<ArrayRef>> {
        let values = keys.values();
        let decoded = match self.last.take() {
            Some((known, decoded)) if Arc::ptr_eq(&known, values) => decoded,
            _ => codec.decode(values)?,
        };
        let places = keys.place_column();
        let column = |listed: &ArrayRef| -> Result<ArrayRef> {
            if keeps_text_packed && is_text(listed.data_type()) {
                let places = places.cloned().unwrap_or_else(|| Int32Array::from_iter_values(0..listed.len() as i32));
                return Ok(Arc::new(DictionaryArray::try_new(places, listed.clone())?));
            }
            Ok(places.map_or(Ok(listed.clone()), |places| take(listed, places, None))?)
        };
        let columns = decoded.iter().map(column).collect();
        self.last = Some((values.clone(), decoded));
        columns
    }
}
