//! What each key's full windows leave for the filled ones after them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StructArray, new_null_array};
use arrow_schema::DataType;

use super::closed::Closed;
use crate::Result;
use crate::aggregate::RowKind;
use crate::key::KeyId;
use crate::plan::FillPlan;
use crate::value::{Bytes, Codec, Value};

/// The carried columns of each key's last full window, encoded as one struct.
#[derive(Default)]
pub(super) struct Carried(Vec<Option<Bytes>>);

impl Carried {
    fn get(&self, key: KeyId) -> Option<&Bytes> {
        self.0.get(key as usize)?.as_ref()
    }

    fn set(&mut self, key: KeyId, row: Option<Bytes>) {
        if key as usize >= self.0.len() && row.is_some() {
            self.0.resize(key as usize + 1, None);
        }
        if let Some(own) = self.0.get_mut(key as usize) {
            *own = row;
        }
    }

    /// Goes through the rows of `closed`, and gives the carried columns for those that are filled. `sources` are
    /// those columns of the others.
    pub fn pass(&mut self, fill: &FillPlan, closed: &Closed, sources: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let Some(codec) = &fill.codec else { return Ok(vec![]) };
        let sources: ArrayRef = Arc::new(StructArray::try_new(fill.carried_fields.clone(), sources, None)?);
        let encoded = codec.encode(&sources)?;
        let mut row = 0;
        let mut earlier = vec![];
        for (&key, kind) in closed.keys().iter().zip(closed.kinds()) {
            match kind {
                RowKind::Filled => {
                    earlier.push(self.get(key).cloned());
                    continue;
                }
                RowKind::Full => self.set(key, Bytes::get(Bytes::column(&encoded), row)),
                RowKind::Preview | RowKind::Provisional => {}
            }
            row += 1;
        }
        Ok(codec.decode_values(earlier.iter().map(Option::as_ref))?.as_struct().columns().to_vec())
    }

    pub fn forget(&mut self, keys: &[KeyId]) {
        if self.0.is_empty() {
            return;
        }
        for &key in keys {
            self.set(key, None);
        }
    }

    pub fn save(&self, fill: Option<&FillPlan>, keys: &[KeyId]) -> Result<ArrayRef> {
        match fill.and_then(|fill| fill.codec.as_ref()) {
            Some(codec) => codec.decode_values(keys.iter().map(|&key| self.get(key))),
            None => Ok(new_null_array(&DataType::Null, keys.len())),
        }
    }

    pub fn load(&mut self, codec: &Codec, keys: &[KeyId], column: &ArrayRef) -> Result<()> {
        for (&key, row) in keys.iter().zip(codec.encode_values(column)?) {
            self.set(key, row);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..]) + self.0.iter().flatten().map(Value::heap_bytes).sum::<usize>()
    }
}
