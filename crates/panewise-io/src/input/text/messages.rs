//! JSON in the messages of a topic. Each is made one line, and so is one row or one fault.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::chunks::Chunk;
use super::layout::Layout;
use super::parse::Parsed;
use super::syntax::{Form, Syntax};
use super::table::TextTable;
use crate::Result;
use crate::input::ReadOptions;
use crate::input::bad::Fault;

fn chunk_of<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> Chunk {
    let mut bytes = vec![];
    for value in values.map(Option::unwrap_or_default) {
        let start = bytes.len();
        bytes.extend_from_slice(value);
        // JSON takes a tab wherever it takes a line break, and nowhere else.
        for at in memchr::memchr2_iter(b'\n', b'\r', value) {
            bytes[start + at] = b'\t';
        }
        // With the space, not even an empty value is a blank line.
        bytes.extend_from_slice(b" \n");
    }
    Chunk { bytes, line: 0 }
}

impl TextTable {
    /// A table that has the members of `sample` for its columns.
    pub(in crate::input) fn of_messages<'a>(
        name: &str,
        sample: impl Iterator<Item = Option<&'a [u8]>>,
        options: &Arc<ReadOptions>,
    ) -> Result<Self> {
        let syntax = Syntax { form: Form::JsonMessages, comment: None, is_transcoded: false };
        let mut layout = Layout::new(name, syntax, None, 0, options)?;
        layout.observe(&chunk_of(sample), &[], options)?;
        Ok(Self::new(layout, options, None))
    }

    /// These `columns` of `values`. Unless bad lines are skipped, it ends with the first fault.
    pub(in crate::input) fn read_messages<'a>(
        &self,
        values: impl Iterator<Item = Option<&'a [u8]>>,
        columns: &[usize],
    ) -> Result<(RecordBatch, Vec<Fault>)> {
        let Parsed { batch, mut faults, .. } =
            self.parse(&chunk_of(values), self.layout(), |_| columns.to_vec(), |_, _| Ok(()))?;
        for fault in &mut faults {
            // The space that it was given.
            fault.bad.text.pop();
        }
        Ok((batch, faults))
    }
}
