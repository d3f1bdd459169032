//! Keys that compare as any columns do.

use arrow::row::{RowConverter, SortField};
use arrow_array::ArrayRef;
use arrow_schema::{DataType, SortOptions};

use crate::Result;

const LEADING_WORDS: usize = 3;

/// A row in Arrow's row format. No such row begins with another, so a short one can be padded with zeros.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    /// Most keys end here, or differ here, and so are compared as numbers.
    leading: [u64; LEADING_WORDS],
    rest: Option<Box<[u8]>>,
}

impl RowKey {
    fn new(row: &[u8]) -> Self {
        let mut padded = [[0; 8]; LEADING_WORDS];
        let (leading, rest) = row.split_at(row.len().min(size_of_val(&padded)));
        padded.as_flattened_mut()[..leading.len()].copy_from_slice(leading);
        Self { leading: padded.map(u64::from_be_bytes), rest: (!rest.is_empty()).then(|| rest.into()) }
    }

    /// Its first bytes. Keys that differ there are in the order of these numbers.
    pub(crate) fn head(&self) -> u128 {
        u128::from(self.leading[0]) << 64 | u128::from(self.leading[1])
    }
}

/// Makes the keys of columns of some types.
pub struct RowKeys(RowConverter);

impl RowKeys {
    /// For columns of these types, each sorted as its options say.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a DataType, SortOptions)>) -> Result<Self> {
        let fields = columns.into_iter().map(|(kind, options)| SortField::new_with_options(kind.clone(), options));
        Ok(Self(RowConverter::new(fields.collect())?))
    }

    /// One for each row.
    pub fn of(&self, columns: &[ArrayRef]) -> Result<Vec<RowKey>> {
        Ok(self.0.convert_columns(columns)?.iter().map(|row| RowKey::new(row.data())).collect())
    }
}
