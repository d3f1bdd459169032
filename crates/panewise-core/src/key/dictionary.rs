//! Keys on their way out, as places in one list of all of a shard's keys. Each is then decoded, and written, once.

use std::sync::Arc;

use arrow::compute::take;
use arrow_array::{ArrayRef, DictionaryArray, Int32Array};

use super::codec::KeyCodec;
use super::encoded::Keys;
use crate::Result;
use crate::size::compacted;
use crate::time::is_text;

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
            // Views of short texts then have no buffer, and nothing need look at each row to weigh them.
            _ if keys.place_column().is_some() => {
                codec.decode(values)?.iter().map(compacted).collect::<Result<_, _>>()?
            }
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
