//! The table that a terminal gets: floats shortened, and of a long result only its head and its tail.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, SchemaRef};

use super::sink::{Bytes, Sink, io_error};
use super::table::{TableSink, TableText};

/// The rows that are shown at each end.
const END_ROWS: usize = 20;
const DIGITS: usize = 6;

/// To six digits, but never to fewer decimals than a price has.
fn shortened(value: f64) -> f64 {
    let text = if value.abs() < 1000.0 { format!("{value:.*e}", DIGITS - 1) } else { format!("{value:.2}") };
    text.parse().unwrap_or(value)
}

fn short_cells(batch: &RecordBatch) -> io::Result<Vec<Vec<String>>> {
    let shorten = |column: &ArrayRef| match column.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(shortened)),
        None => column.clone(),
    };
    TableText::cells(&batch.columns().iter().map(shorten).collect::<Vec<_>>()).map_err(io_error)
}

pub(super) struct Preview {
    table: TableSink,
    /// A live result has no tail, so all of it is shown as it comes.
    is_live: bool,
    head: Vec<Vec<String>>,
    tail: VecDeque<Vec<String>>,
    rows: usize,
}

impl Preview {
    pub fn new(bytes: Bytes, schema: &SchemaRef, is_live: bool) -> Self {
        Self { table: TableSink::new(bytes, schema), is_live, head: vec![], tail: VecDeque::new(), rows: 0 }
    }
}

impl Sink for Preview {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if self.is_live {
            return self.table.write_rows(&short_cells(batch)?);
        }
        let rows = batch.num_rows();
        let leading = rows.min(END_ROWS - self.head.len());
        let trailing = END_ROWS.min(rows - leading);
        self.head.extend(short_cells(&batch.slice(0, leading))?);
        self.tail.extend(short_cells(&batch.slice(rows - trailing, trailing))?);
        self.tail.drain(..self.tail.len().saturating_sub(END_ROWS));
        self.rows += rows;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.table.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        let is_cut = self.rows > 2 * END_ROWS;
        let mut rows = std::mem::take(&mut self.head);
        if is_cut {
            rows.push(vec!["…".into(); rows[0].len()]);
        }
        rows.extend(self.tail.drain(..));
        self.table.write_rows(&rows)?;
        if is_cut {
            self.table
                .write_footer(&format!("{} rows; --format table prints them all, with every digit", self.rows))?;
        }
        self.table.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use arrow::array::{Float64Array, StringArray};

    use super::*;

    fn shown(rows: usize, batch_rows: usize) -> Vec<String> {
        let names = StringArray::from_iter_values((0..rows).map(|row| if row == 0 { "東京" } else { "Oslo" }));
        let values = Float64Array::from_iter_values((0..rows).map(|row| row as f64 + 1.0 / 3.0));
        let batch = RecordBatch::try_from_iter([("k", Arc::new(names) as ArrayRef), ("x", Arc::new(values))]).unwrap();
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let mut preview = Preview::new(Box::new(file.clone()), batch.schema_ref(), false);
        for start in (0..rows).step_by(batch_rows) {
            preview.write(&batch.slice(start, batch_rows.min(rows - start))).unwrap();
        }
        preview.finish().unwrap();
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text.lines().map(Into::into).collect()
    }

    #[test]
    fn a_long_result_shows_its_ends_and_its_count() {
        let lines = shown(5000, 7);
        assert_eq!(lines, shown(5000, 5000));
        assert_eq!(lines[2..4], ["東京  0.333333", "Oslo   1.33333"]);
        assert_eq!(lines[21..24], ["Oslo   19.3333", "…            …", "Oslo   4980.33"]);
        assert!(lines.len() == 44 && lines[43].starts_with("5000 rows"));
        assert_eq!([0, 40].map(|rows| shown(rows, 3).len()), [2, 42]);
    }

    #[test]
    fn shortening_keeps_the_size_and_the_cents() {
        let values = [1.234_567_89e-20, -43_251.567, 1e300, f64::INFINITY];
        assert_eq!(values.map(shortened), [1.23457e-20, -43_251.57, 1e300, f64::INFINITY]);
    }
}
