//! The values of filled rows.

use std::sync::Arc;

use arrow::compute::{cast, interleave};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StructArray, new_null_array};
use arrow_schema::DataType;

use super::closed::{Closed, RowKind};
use crate::Result;
use crate::key::KeyId;
use crate::plan::{FillPlan, Filler};
use crate::value::{Bytes, Codec, Value};

/// What each key's last full window leaves for `ffill`.
#[derive(Default)]
pub(super) struct Carried {
    /// By key, encoded as one struct.
    values: Vec<Option<Bytes>>,
}

impl Carried {
    fn of(&mut self, key: KeyId) -> &mut Option<Bytes> {
        if key as usize >= self.values.len() {
            self.values.resize(key as usize + 1, None);
        }
        &mut self.values[key as usize]
    }

    /// Puts the filled rows of `closed` between the `computed` ones.
    pub fn fill(&mut self, fill: &FillPlan, closed: &Closed, computed: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let carried = self.carry(fill, closed, computed)?;
        let column = |(computed, filler): (&ArrayRef, &Filler)| {
            let filled = match (filler, &carried) {
                (Filler::Constant(value), _) => value.clone(),
                (Filler::Forward(index), Some(carried)) => {
                    cast(carried.as_struct().column(*index), computed.data_type())?
                }
                (Filler::Forward(_), None) => new_null_array(computed.data_type(), 1),
            };
            let mut computed_rows = 0..;
            // A constant's one value serves every filled row.
            let mut filled_rows = (0..filled.len()).cycle();
            let place = |kind: &RowKind| match kind {
                RowKind::Filled => (1, filled_rows.next().unwrap_or_default()),
                _ => (0, computed_rows.next().unwrap_or_default()),
            };
            Ok(interleave(&[computed, &filled], &closed.kinds().iter().map(place).collect::<Vec<_>>())?)
        };
        computed.iter().zip(&fill.fillers).map(column).collect()
    }

    /// What is carried into each filled row, noting what the full ones will carry forward.
    fn carry(&mut self, fill: &FillPlan, closed: &Closed, computed: &[ArrayRef]) -> Result<Option<ArrayRef>> {
        let Some(codec) = &fill.codec else { return Ok(None) };
        let sources = fill.carried.iter().map(|&index| computed[index].clone()).collect();
        let sources: ArrayRef = Arc::new(StructArray::try_new(fill.carried_fields.clone(), sources, None)?);
        let encoded = codec.encode(&sources)?;
        let (mut row, mut values) = (0, vec![]);
        for (&key, kind) in closed.keys().iter().zip(closed.kinds()) {
            match kind {
                RowKind::Filled => values.push(self.of(key).clone()),
                RowKind::Full => *self.of(key) = Bytes::get(Bytes::column(&encoded), row),
                RowKind::Provisional => {}
            }
            row += usize::from(*kind != RowKind::Filled);
        }
        codec.decode_values(values.iter().map(Option::as_ref)).map(Some)
    }

    pub fn forget(&mut self, keys: &[KeyId]) {
        if !self.values.is_empty() {
            keys.iter().for_each(|&key| *self.of(key) = None);
        }
    }

    pub fn save(&self, fill: Option<&FillPlan>, keys: &[KeyId]) -> Result<ArrayRef> {
        match fill.and_then(|fill| fill.codec.as_ref()) {
            Some(codec) => codec.decode_values(keys.iter().map(|&key| self.values.get(key as usize)?.as_ref())),
            None => Ok(new_null_array(&DataType::Null, keys.len())),
        }
    }

    pub fn load(&mut self, codec: &Codec, keys: &[KeyId], column: &ArrayRef) -> Result<()> {
        keys.iter().zip(codec.encode_values(column)?).for_each(|(&key, value)| *self.of(key) = value);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.values[..]) + self.values.iter().flatten().map(Value::heap_bytes).sum::<usize>()
    }
}
