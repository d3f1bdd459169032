//! Reading a source without running a job on it.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use panewise::Job;
use rayon::ThreadPool;

use super::{BATCH_SIZE, Dataset, Scan, Selection, Source, same_name};
use crate::threads::thread_pool;
use crate::{Error, Result};

impl Dataset {
    /// Everything of the columns in `schema`.
    pub(crate) fn select(&self, schema: SchemaRef, batch_size: usize) -> Selection {
        Selection { schema, keys: vec![], batch_size, skip: vec![Some(0); self.inputs.len()], pruning: None }
    }

    /// The columns of `schema` that `job` and the merge read.
    pub(crate) fn needed(&self, job: &Job, schema: &SchemaRef) -> Result<SchemaRef> {
        let mut columns = job.columns(schema)?;
        if let Some(name) = &self.merge_by {
            columns.push(
                panewise::find_column(schema, name).map_err(|error| Error::Options(format!("--merge-by: {error}")))?,
            );
        }
        columns.sort_unstable();
        columns.dedup();
        Ok(Arc::new(schema.project(&columns)?))
    }

    /// Reads the text files through, so that no column's type can change later.
    pub(crate) fn settle_types(self: &Arc<Self>, pool: &Arc<ThreadPool>, needed: impl Fn(&str) -> bool) -> Result<()> {
        while self.may_retype() {
            let schema = self.schema(&[])?;
            let is_needed = |index: &usize| {
                needed(schema.field(*index).name())
                    || self.merge_by.as_ref().is_some_and(|name| same_name(name, schema.field(*index).name()))
            };
            let mut selection = self.select(
                Arc::new(schema.project(&(0..schema.fields().len()).filter(is_needed).collect::<Vec<_>>())?),
                1 << 16,
            );
            selection.skip = self
                .inputs
                .iter()
                .map(|input| input.table.as_text().filter(|text| text.may_retype()).map(|_| 0))
                .collect();
            let mut scan = Scan::start(self, &selection, pool, drop)?;
            match std::iter::from_fn(|| scan.next_rows().transpose()).collect::<Result<()>>() {
                Err(Error::Retyped(_)) => {}
                outcome => {
                    return outcome.map(|()| {
                        self.inputs.iter().filter_map(|input| input.table.as_text()).for_each(|text| text.settle())
                    });
                }
            }
        }
        Ok(())
    }
}

/// The rows of a [`Source`]. See [`Source::read`].
pub struct Batches {
    schema: SchemaRef,
    scan: Option<Scan<Result<RecordBatch, ArrowError>>>,
}

impl Source {
    /// Reads the columns that `job` needs, or all, on `threads` threads or one for each core.
    pub fn read(&self, job: Option<&Job>, threads: Option<usize>) -> Result<Batches> {
        let pool = thread_pool(threads)?;
        Batches::new(&Arc::new(Dataset::open(self, job, &pool)?), job, &pool)
    }

    /// Decodes what a run of `job` would, exactly as it would, and gives the schema. Unlike with
    /// [`read`](Self::read), a key column may come as a dictionary in some batches.
    pub fn scan(&self, job: &Job, threads: Option<usize>, mut each: impl FnMut(RecordBatch)) -> Result<SchemaRef> {
        let pool = thread_pool(threads)?;
        let dataset = Arc::new(Dataset::open(self, Some(job), &pool)?);
        dataset.settle_types(&pool, |name| job.mentions(name))?;
        let schema = dataset.needed(job, &dataset.schema(&[])?)?;
        let mut scan =
            Scan::start(&dataset, &dataset.select(schema.clone(), BATCH_SIZE).with_keys_of(job), &pool, |batch| batch)?;
        while let Some(batch) = scan.next_rows()? {
            each(batch);
        }
        Ok(schema)
    }
}

impl Batches {
    pub(crate) fn new(dataset: &Arc<Dataset>, job: Option<&Job>, pool: &Arc<ThreadPool>) -> Result<Self> {
        dataset.settle_types(pool, |name| job.is_none_or(|job| job.mentions(name)))?;
        let mut schema = dataset.schema(&[])?;
        if let Some(job) = job {
            schema = dataset.needed(job, &schema)?;
        }
        let plain = schema.clone();
        let unpack = move |batch| super::unpacked(&batch, &plain);
        Ok(Self {
            scan: Some(Scan::start(dataset, &dataset.select(schema.clone(), BATCH_SIZE), pool, unpack)?),
            schema,
        })
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut scan) = self.scan.take() else { return Ok(None) };
        let batch = scan.next_rows()?.transpose()?;
        self.scan = batch.as_ref().map(|_| scan);
        Ok(batch)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(|error| ArrowError::ExternalError(error.into())).transpose()
    }
}

impl RecordBatchReader for Batches {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
