//! Holds a stage's rows until all keys have given theirs for a window. Those of one window are a *group*.

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::{concat_batches, filter_record_batch, partition};
use arrow_array::RecordBatch;
use rayon::ThreadPool;

use super::calls::{compute, only_the_best};
use crate::batcher::batch_of;
use crate::engine::executor::Batches;
use crate::order::Sorter;
use crate::plan::{OverPlan, OverStep, OverValue, Plan};
use crate::time::stored_integers;
use crate::window::Window;
use crate::{Result, message};

/// A window's end and start, as they are stored.
type Bounds = (i64, i64);

/// Rows that are being taken out of the sorter.
struct Release {
    rows: Batches,
    /// The groups that end before this are complete, and the others go back.
    end: Option<i64>,
    /// The first rows of a group that may go on in the next batch.
    begun: Vec<RecordBatch>,
}

pub(in crate::engine) struct Groups {
    plan: Arc<Plan>,
    over: OverPlan,
    held: Sorter<Bounds>,
    /// The least end among those.
    first_end: Option<i64>,
    release: Option<Release>,
}

/// How many of the leading columns say which window a row is of. The last of them is its end.
fn bound_count(plan: &Plan) -> usize {
    if plan.rolling().is_some() { 1 } else { 2 }
}

impl Groups {
    /// It keeps about `most_bytes` in memory, besides one group.
    pub fn new(plan: Arc<Plan>, over: OverPlan, most_bytes: usize, pool: Option<Arc<ThreadPool>>) -> Self {
        let end = bound_count(&plan) - 1;
        let bounds = move |batch: &RecordBatch| {
            let starts = stored_integers(batch.column(0))?;
            let ends = stored_integers(batch.column(end))?;
            Ok(ends.values().iter().copied().zip(starts.values().iter().copied()).collect())
        };
        Self { plan, over, held: Sorter::new(bounds, most_bytes, pool), first_end: None, release: None }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = &self.pruned(batch)?;
        let ends = stored_integers(batch.column(bound_count(&self.plan) - 1))?;
        self.first_end = self.first_end.into_iter().chain(arrow::compute::min(&ends)).min();
        self.held.push(batch)
    }

    /// Begins to give the groups that are behind `frontier`, or all without one. False if there are none.
    pub fn release(&mut self, frontier: Option<Window>) -> Result<bool> {
        let Some(first_end) = self.first_end else { return Ok(false) };
        let end = frontier.map(|frontier| self.stored(frontier.end));
        if end.is_some_and(|end| end <= first_end) {
            return Ok(false);
        }
        self.first_end = None;
        self.release = Some(Release { rows: Box::new(self.held.take()?), end, begun: vec![] });
        Ok(true)
    }

    /// A time as the bounds' type stores it. A host can move the watermark beyond the range of that.
    fn stored(&self, time: i64) -> i64 {
        let stored = self.plan.axis.write(vec![time]).and_then(|column| stored_integers(&column));
        stored.map_or(if time < 0 { i64::MIN } else { i64::MAX }, |stored| stored.value(0))
    }

    /// More of the output of the groups that were released.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(mut release) = self.release.take() {
            let mut complete = vec![];
            match release.rows.next().transpose()? {
                None => complete = release.begun,
                Some(batch) => {
                    self.take_in(&batch, &mut release, &mut complete)?;
                    self.release = Some(release);
                }
            }
            if complete.is_empty() {
                continue;
            }
            let output = self.computed(&concat_batches(&self.plan.output, &complete)?)?;
            if output.num_rows() > 0 {
                return Ok(Some(output));
            }
        }
        Ok(None)
    }

    /// Divides the next rows of a release among the `complete` groups, the one that is begun, and those that go back.
    fn take_in(&mut self, batch: &RecordBatch, release: &mut Release, complete: &mut Vec<RecordBatch>) -> Result<()> {
        let ends = stored_integers(batch.column(bound_count(&self.plan) - 1))?;
        let ends = ends.values();
        let released = release.end.map_or(ends.len(), |frontier| ends.partition_point(|end| *end < frontier));
        if released < ends.len() {
            self.push(&batch.slice(released, ends.len() - released))?;
        }
        let Some(&last_end) = ends[..released].last() else { return Ok(()) };
        let ended = ends.partition_point(|end| *end < last_end);
        let begun_end = release.begun.first().map(|begun| stored_integers(begun.column(bound_count(&self.plan) - 1)));
        if ended > 0 || begun_end.transpose()?.is_some_and(|begun| begun.value(0) < last_end) {
            complete.append(&mut release.begun);
            complete.push(batch.slice(0, ended));
        }
        release.begun.push(batch.slice(ended, released - ended));
        Ok(())
    }

    fn groups_in(&self, rows: &RecordBatch) -> Result<Vec<Range<usize>>> {
        Ok(partition(&rows.columns()[..bound_count(&self.plan)])?.ranges())
    }

    /// `rows`, without those that can be on no top list.
    fn pruned(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let Some(OverStep { value: OverValue::Call(call), place, .. }) = self.over.steps.first() else {
            return Ok(rows.clone());
        };
        let Some(last_rank) = call.last_rank else { return Ok(rows.clone()) };
        only_the_best(call, rows, &self.groups_in(rows)?, last_rank).map_err(|error| error.within(place))
    }

    /// The output of whole groups.
    fn computed(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        // Which rows are left so far depends on how they were cut, and a formula may fail on any.
        let mut rows = self.pruned(rows)?;
        for step in &self.over.steps {
            let column = match &step.value {
                OverValue::Formula(formula) => formula.evaluate(&rows),
                OverValue::Call(call) => compute(call, &rows, &self.groups_in(&rows)?),
            };
            let mut columns = rows.columns().to_vec();
            let replaced = step.column..columns.len().min(step.column + 1);
            columns.splice(replaced, [column.map_err(|error| error.within(&step.place))?]);
            rows = batch_of(step.schema.clone(), columns, rows.num_rows())?;
        }
        let mut output = rows.project(&self.over.shown)?;
        if let Some(having) = &self.over.having {
            let are_shown = having.mask(&rows).map_err(|error| error.within(message!("--having")))?;
            output = filter_record_batch(&output, &are_shown.into())?;
        }
        Ok(output)
    }

    /// The rows that it holds, which it goes on holding.
    pub fn saved(&mut self) -> Result<Vec<RecordBatch>> {
        let batches = self.held.take()?.collect::<Result<Vec<_>>>()?;
        for batch in &batches {
            self.held.push(batch)?;
        }
        Ok(batches)
    }

    pub fn bytes(&self) -> usize {
        self.held.bytes()
    }
}
