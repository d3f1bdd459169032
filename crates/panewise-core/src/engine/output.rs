//! Taking the windows that a call of an engine has closed.

use std::collections::VecDeque;

use arrow::compute::concat_batches;
use arrow_array::RecordBatch;

#[cfg(doc)]
use super::Engine;
use super::graph::Graph;
use super::late::LateRows;
use crate::{Error, Result};

/// The windows that a call closed, as an iterator of batches of bounded size.
///
/// They are computed as they are taken, so a huge flush needs little memory. Windows that are not
/// taken are not lost: they come first in the next `Output`.
///
/// If it has late rows that the job [has not agreed to drop](LateRows::refusal), and they have not been taken, its
/// first item is that error. The batch's other rows have been taken in, and the engine can go on.
#[must_use = "the closed windows stay in the engine until they are taken"]
pub struct Output<'a> {
    graph: &'a mut Graph,
    now: i64,
    late: VecDeque<LateRows>,
    has_begun: bool,
}

impl<'a> Output<'a> {
    pub(super) fn new(graph: &'a mut Graph, now: i64, late: VecDeque<LateRows>) -> Self {
        Self { graph, now, late, has_begun: false }
    }

    /// The rows of the pushed batch that were late, if any were. After [`Engine::push_all`], each
    /// call gives those of the next batch that had any.
    pub fn take_late(&mut self) -> Option<LateRows> {
        self.late.pop_front()
    }

    /// The windows of all stages that [have an output](crate::JobBuilder::with_output), each batch with the number of
    /// its stage, from 0. As a plain iterator it gives those of the last, and leaves the others in the engine.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// # use panewise::{Engine, Job};
    /// let days = RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(vec![0, 1, 40])) as ArrayRef)])?;
    /// let months = Job::builder().time("day").size("1mo").metric("count(*) as n").with_output();
    /// let job = months.then(Job::builder().size("1y").metric("max(n)")).build()?;
    /// let mut engine = Engine::new(&job, days.schema())?;
    /// drop(engine.push(&days)?);
    ///
    /// let mut rows = [0, 0];
    /// for output in engine.flush()?.of_stages() {
    ///     let (stage, batch) = output?;
    ///     rows[stage] += batch.num_rows();
    /// }
    /// assert_eq!(rows, [2, 1]);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn of_stages(mut self) -> impl Iterator<Item = Result<(usize, RecordBatch)>> + use<'a> {
        std::iter::from_fn(move || {
            self.first_refusal().map(Err).or_else(|| self.graph.next_of_any(self.now).transpose())
        })
    }

    fn first_refusal(&mut self) -> Option<Error> {
        if std::mem::replace(&mut self.has_begun, true) {
            return None;
        }
        self.late.iter().find_map(LateRows::refusal).map(|(_, refusal)| refusal)
    }

    /// All the windows as one batch, which may have no rows.
    pub fn into_batch(self) -> Result<RecordBatch> {
        let schema = self.graph.last().outline().output.clone();
        let mut batches = self.collect::<Result<Vec<_>>>()?;
        Ok(if batches.len() == 1 { batches.remove(0) } else { concat_batches(&schema, &batches)? })
    }
}

impl Iterator for Output<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.first_refusal().map(Err).or_else(|| self.graph.next_of_last(self.now).transpose())
    }
}
