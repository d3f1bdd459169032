//! Reading a source without running a job on it.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use panewise::Job;
use rayon::ThreadPool;

use super::{BadCount, BadLines, Dataset, Scan, Selection, Source};
use crate::Result;
use crate::error::refuse;
use crate::input::Wanted;
use crate::threads::thread_pool;

type Sifted = (RecordBatch, Option<BadLines>);

/// The rows of a [`Source`]. See [`Source::read`].
pub struct Batches {
    schema: SchemaRef,
    scan: Option<Scan<Result<Sifted>>>,
    bad: BadCount,
}

impl Source {
    /// Reads the columns that `job` needs, or all, on `threads` threads or one for each core.
    pub fn read(&self, job: Option<&Job>, threads: Option<usize>) -> Result<Batches> {
        let pool = thread_pool(threads)?;
        let job = job.map(|job| self.with_lookups(job)).transpose()?;
        Batches::new(&self.settled(job.as_ref(), &pool)?, job.as_ref(), &pool)
    }

    /// The same for one side of a join, which has only some of the columns that `job` needs.
    pub fn read_side(&self, job: &Job) -> Result<Batches> {
        let pool = thread_pool(None)?;
        let dataset = self.settled(Some(job), &pool)?;
        let all = dataset.schemas()?.remove(0);
        let named: Fields =
            all.fields().iter().filter(|field| dataset.options(0).mentions(field.name())).cloned().collect();
        let named = Arc::new(Schema::new(named));
        dataset.check_differences(std::slice::from_ref(&named))?;
        Batches::of_columns(&dataset, named, &pool)
    }

    /// Opens it as one table, whose types cannot change any more.
    pub(crate) fn settled(&self, job: Option<&Job>, pool: &ThreadPool) -> Result<Arc<Dataset>> {
        if self.has_probes() {
            refuse!("--probes are a second table, which only a run reads; read each side as a source of its own");
        }
        let dataset = Dataset::open(self, Wanted { job: job.cloned(), ..Wanted::default() }, pool)?;
        dataset.settle_types(pool)?;
        Ok(Arc::new(dataset))
    }

    /// Decodes what a run of `job` would, exactly as it would, and gives the schema. Unlike with
    /// [`read`](Self::read), a column of text may come as a dictionary in some batches.
    pub fn scan(&self, job: &Job, threads: Option<usize>, mut each: impl FnMut(RecordBatch)) -> Result<SchemaRef> {
        let pool = thread_pool(threads)?;
        let job = &self.with_lookups(job)?;
        let dataset = self.settled(Some(job), &pool)?;
        let schema = dataset.needed(job, &pool)?.remove(0);
        let mut scan =
            Scan::start(&dataset, &Selection::all(&dataset, 0, schema.clone()).with_dictionaries(), &pool, |batch| {
                batch
            })?;
        while let Some(batch) = scan.next_rows()? {
            each(BadLines::take_out(batch)?.0);
        }
        Ok(schema)
    }
}

impl Batches {
    /// The types of `dataset` must be settled.
    pub(crate) fn new(dataset: &Arc<Dataset>, job: Option<&Job>, pool: &Arc<ThreadPool>) -> Result<Self> {
        let mut schemas = job.map_or_else(|| dataset.schemas(), |job| dataset.needed(job, pool))?;
        Self::of_columns(dataset, schemas.remove(0), pool)
    }

    fn of_columns(dataset: &Arc<Dataset>, schema: SchemaRef, pool: &Arc<ThreadPool>) -> Result<Self> {
        let plain = schema.clone();
        let unpack =
            move |batch| BadLines::take_out(batch).and_then(|(good, bad)| Ok((super::unpacked(&good, &plain)?, bad)));
        Ok(Self {
            scan: Some(Scan::start(dataset, &Selection::all(dataset, 0, schema.clone()), pool, unpack)?),
            schema,
            bad: BadCount::default(),
        })
    }

    /// What the user should be told of the lines that [`Source::on_error`] has skipped so far.
    pub fn warnings(&self) -> Vec<String> {
        self.bad.warning().into_iter().map(String::from).collect()
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut scan) = self.scan.take() else { return Ok(None) };
        let Some((batch, bad)) = scan.next_rows()?.transpose()? else { return Ok(None) };
        if let Some(bad) = bad {
            self.bad.add(&bad.lines);
        }
        self.scan = Some(scan);
        Ok(Some(batch))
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
