//! Where a [`TimeSeriesEngine`](super::TimeSeriesEngine) puts its output.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Schema, SchemaRef};

use crate::error::refuse;
use crate::time::{is_text, strict_cast};
use crate::{BoxedError, Error, Output, Result};

pub(super) type Handler<T> = Box<dyn FnMut(T) -> Result<(), BoxedError> + Send>;

/// An output table: a schema, which names the columns, and what to do with its rows.
pub struct Sink {
    schema: SchemaRef,
    write: Handler<RecordBatch>,
}

impl Sink {
    /// The schema has the time, the keys, the elapsed time if asked for, then metrics.
    pub fn new(schema: SchemaRef, write: impl FnMut(RecordBatch) -> Result<(), BoxedError> + Send + 'static) -> Self {
        Self { schema, write: Box::new(write) }
    }
}

/// What an `output_handler` is given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Message {
    /// Under `msg_as_table`.
    Table(RecordBatch),
    /// Otherwise.
    Columns(Vec<ArrayRef>),
}

/// Each sink, with the output columns that it takes.
pub(super) struct Delivery(Vec<(Sink, Vec<usize>)>);

impl Delivery {
    /// `leading` columns of `output` go to every sink, and `metrics` more are shared out in order.
    pub fn new(sinks: Vec<Sink>, output: &Schema, leading: usize, metrics: usize) -> Result<Self> {
        let offered: usize = sinks.iter().map(|sink| sink.schema.fields().len().saturating_sub(leading)).sum();
        if offered != metrics || sinks.iter().any(|sink| sink.schema.fields().len() <= leading) {
            refuse!(
                "each output needs {leading} columns for the time, keys and elapsed time, then its metrics; the outputs have room for {offered} of the {metrics} metrics"
            );
        }
        let mut next = leading..;
        let plan = |sink: Sink| {
            let columns: Vec<_> =
                (0..leading).chain(next.by_ref().take(sink.schema.fields().len() - leading)).collect();
            for (field, source) in sink.schema.fields().iter().zip(columns.iter().map(|&index| output.field(index))) {
                if !fits(source.data_type(), field.data_type()) {
                    refuse!(
                        "the output column {} is {}, which cannot hold {} of type {}",
                        field.name(),
                        field.data_type(),
                        source.name(),
                        source.data_type()
                    );
                }
            }
            Ok((sink, columns))
        };
        sinks.into_iter().map(plan).collect::<Result<_>>().map(Self)
    }

    pub fn send(&mut self, output: Output<'_>) -> Result<()> {
        for windows in output {
            let windows = windows?;
            for (sink, columns) in &mut self.0 {
                let columns = columns
                    .iter()
                    .zip(sink.schema.fields())
                    .map(|(&index, field)| Ok(strict_cast(windows.column(index), field.data_type())?));
                let batch = RecordBatch::try_new(sink.schema.clone(), columns.collect::<Result<_>>()?)?;
                (sink.write)(batch).map_err(|error| Error::Evaluation {
                    place: "the output".into(),
                    detail: error.to_string().into(),
                })?;
            }
        }
        Ok(())
    }
}

/// Whether a cast either keeps the value or fails.
fn fits(from: &DataType, to: &DataType) -> bool {
    let same_unit = matches!((from, to), (DataType::Timestamp(a, Some(_)), DataType::Timestamp(b, _)) if a == b);
    from == to
        || same_unit
        || (is_text(from) && is_text(to))
        || (from.is_integer() && to.is_integer())
        || (from.is_numeric() && to == &DataType::Float64)
}
