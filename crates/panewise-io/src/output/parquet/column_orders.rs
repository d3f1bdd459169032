//! Keeping Parquet files readable by Polars 1.42 and earlier.
//!
//! The `parquet` crate marks each float column as sorted by IEEE 754's total order, with no option, and
//! those readers refuse an order that they do not know. The mark is changed back to the type's own order,
//! under which the statistics are right too, because they leave out NaN wherever there is a number.

use std::io::{self, Write};

use crate::output::Bytes;

/// In Thrift's compact form, a union whose first or second field is an empty struct.
const TYPE_DEFINED: [u8; 3] = [0x1C, 0, 0];
const TOTAL: [u8; 3] = [0x2C, 0, 0];
/// The orders are the footer's last field. After them come its stop byte, its length and `PAR1`.
const AFTER_ORDERS: usize = 1 + 4 + 4;

/// Passes bytes on, until it is told to hold back the end of the file.
pub(super) struct FooterPatch {
    bytes: Bytes,
    held: Option<Vec<u8>>,
}

impl FooterPatch {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, held: None }
    }

    pub fn hold(&mut self) {
        self.held = Some(vec![]);
    }

    /// Writes what it has held, which ends with the footer of a file that has this many `leaves`.
    pub fn release(&mut self, leaves: usize) -> io::Result<()> {
        let mut held = self.held.take().unwrap_or_default();
        let end = held.len().saturating_sub(AFTER_ORDERS);
        let (_, orders) = held[end.saturating_sub(TOTAL.len() * leaves)..end].as_rchunks_mut();
        if orders.iter().all(|order| [TYPE_DEFINED, TOTAL].contains(order)) {
            orders.fill(TYPE_DEFINED);
        }
        self.bytes.write_all(&held).and_then(|()| self.bytes.flush())
    }
}

impl Write for FooterPatch {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.held {
            Some(held) => held.write(bytes),
            None => self.bytes.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.bytes.flush()
    }
}
