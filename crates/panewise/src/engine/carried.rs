//! What each key's full windows leave for the filled ones beside them.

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

/// A row of the carried columns for each key, encoded as one struct.
#[derive(Default)]
struct ByKey(Vec<Option<Bytes>>);

impl ByKey {
    fn get(&self, key: KeyId) -> Option<&Bytes> {
        self.0.get(key as usize)?.as_ref()
    }

    fn set(&mut self, key: KeyId, row: Option<Bytes>) {
        if key as usize >= self.0.len() && row.is_some() {
            self.0.resize(key as usize + 1, None);
        }
        self.0.get_mut(key as usize).into_iter().zip([row]).for_each(|(own, row)| *own = row);
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.0[..]) + self.0.iter().flatten().map(Value::heap_bytes).sum::<usize>()
    }
}

#[derive(Default)]
pub(super) struct Carried {
    /// Of the last full window.
    earlier: ByKey,
    /// Of the next, from its preview until its turn. Both come in one round, so no snapshot needs it.
    later: ByKey,
}

/// The carried columns of the full windows on either side of each filled row, null where there is none.
#[derive(Default)]
pub(super) struct Neighbours {
    pub earlier: Vec<ArrayRef>,
    /// Empty unless windows are filled on a line.
    pub later: Vec<ArrayRef>,
}

impl Carried {
    /// Goes through the rows of `closed`. `sources` are the carried columns of those that are not filled.
    pub fn pass(&mut self, fill: &FillPlan, closed: &Closed, sources: Vec<ArrayRef>) -> Result<Neighbours> {
        let Some(codec) = &fill.codec else { return Ok(Neighbours::default()) };
        let sources: ArrayRef = Arc::new(StructArray::try_new(fill.carried_fields.clone(), sources, None)?);
        let encoded = codec.encode(&sources)?;
        let mut row = 0;
        let mut earlier = vec![];
        let mut later = vec![];
        for (&key, kind) in closed.keys().iter().zip(closed.kinds()) {
            match kind {
                RowKind::Filled => {
                    earlier.push(self.earlier.get(key).cloned());
                    later.extend(fill.is_linear.then(|| self.later.get(key).cloned()));
                    continue;
                }
                RowKind::Full => {
                    self.earlier.set(key, Bytes::get(Bytes::column(&encoded), row));
                    self.later.set(key, None);
                }
                RowKind::Preview => self.later.set(key, Bytes::get(Bytes::column(&encoded), row)),
                RowKind::Provisional => {}
            }
            row += 1;
        }
        let decode = |rows: Vec<Option<Bytes>>| -> Result<_> {
            Ok(codec.decode_values(rows.iter().map(Option::as_ref))?.as_struct().columns().to_vec())
        };
        Ok(Neighbours { earlier: decode(earlier)?, later: decode(later)? })
    }

    pub fn forget(&mut self, keys: &[KeyId]) {
        keys.iter().for_each(|&key| self.earlier.set(key, None));
    }

    pub fn save(&self, fill: Option<&FillPlan>, keys: &[KeyId]) -> Result<ArrayRef> {
        match fill.and_then(|fill| fill.codec.as_ref()) {
            Some(codec) => codec.decode_values(keys.iter().map(|&key| self.earlier.get(key))),
            None => Ok(new_null_array(&DataType::Null, keys.len())),
        }
    }

    pub fn load(&mut self, codec: &Codec, keys: &[KeyId], column: &ArrayRef) -> Result<()> {
        keys.iter().zip(codec.encode_values(column)?).for_each(|(&key, row)| self.earlier.set(key, row));
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.earlier.bytes() + self.later.bytes()
    }
}
