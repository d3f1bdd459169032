//! An engine between two record batch readers.

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use crate::{Engine, LateRows, Result};

/// The windows of another reader's rows. See [`Engine::read`].
pub struct WindowReader<R> {
    engine: Engine,
    /// `None` once it has ended or failed.
    input: Option<R>,
    on_late: Box<dyn FnMut(LateRows) -> Result<()> + Send>,
}

impl Engine {
    /// Runs over `input` as the result is read, and flushes at its end.
    ///
    /// Late rows are counted in the [stats](WindowReader::engine); use [`WindowReader::on_late`] to get them.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// # use panewise::{Engine, Job};
    /// let days = RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(vec![0, 1, 40])) as ArrayRef)])?;
    /// let input = RecordBatchIterator::new([Ok(days.clone())], days.schema());
    /// let job = Job::builder().time("day").size("1mo").metric("count(*) as n").build()?;
    /// let months = Engine::new(&job, input.schema())?.read(input).collect::<Result<Vec<_>, _>>()?;
    /// assert_eq!(months.iter().map(RecordBatch::num_rows).sum::<usize>(), 2);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn read<R: RecordBatchReader>(self, input: R) -> WindowReader<R> {
        WindowReader {
            engine: self,
            input: Some(input),
            on_late: Box::new(|late| late.refusal().map_or(Ok(()), |(_, error)| Err(error))),
        }
    }
}

impl<R: RecordBatchReader> WindowReader<R> {
    /// Hands late rows to `handler`. If it fails, so does the reader.
    #[must_use]
    pub fn on_late(mut self, handler: impl FnMut(LateRows) -> Result<()> + Send + 'static) -> Self {
        self.on_late = Box::new(handler);
        self
    }

    /// The engine, for its stats.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(windows) = self.engine.output().next() {
                return windows.map(Some);
            }
            let Some(input) = &mut self.input else { return Ok(None) };
            match input.next().transpose()? {
                Some(batch) => self.engine.push(&batch)?.take_late().map_or(Ok(()), &mut self.on_late)?,
                None => {
                    self.input = None;
                    drop(self.engine.flush()?);
                }
            }
        }
    }
}

impl<R: RecordBatchReader> Iterator for WindowReader<R> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().inspect_err(|_| self.input = None).map_err(Into::into).transpose()
    }
}

impl<R: RecordBatchReader> RecordBatchReader for WindowReader<R> {
    fn schema(&self) -> SchemaRef {
        self.engine.output_schema()
    }
}
