//! Reading a source without running a job on it.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use panewise::Job;
use rayon::ThreadPool;

use super::{BadCount, BadLines, Dataset, Scan, Selection, Source};
use crate::Result;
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
        Batches::new(
            &Arc::new(Dataset::open(self, Wanted { job: job.cloned(), ..Wanted::default() }, &pool)?),
            job,
            &pool,
        )
    }

    /// The same for one side of a join, which has only some of the columns that `job` needs.
    pub fn read_side(&self, job: &Job) -> Result<Batches> {
        let pool = thread_pool(None)?;
        let dataset = Arc::new(Dataset::open(self, Wanted { job: Some(job.clone()), ..Wanted::default() }, &pool)?);
        dataset.settle_types(&pool, |name| job.mentions(name))?;
        let all = dataset.schema()?;
        let named: Fields =
            all.fields().iter().filter(|field| dataset.options.mentions(field.name())).cloned().collect();
        let named = Schema::new(named);
        dataset.check_differences(&named)?;
        Batches::of_columns(&dataset, Arc::new(named), &pool)
    }

    /// Decodes what a run of `job` would, exactly as it would, and gives the schema. Unlike with
    /// [`read`](Self::read), a key column may come as a dictionary in some batches.
    pub fn scan(&self, job: &Job, threads: Option<usize>, mut each: impl FnMut(RecordBatch)) -> Result<SchemaRef> {
        let pool = thread_pool(threads)?;
        let dataset = Arc::new(Dataset::open(self, Wanted { job: Some(job.clone()), ..Wanted::default() }, &pool)?);
        dataset.settle_types(&pool, |name| job.mentions(name))?;
        let schema = dataset.needed(job, &pool)?;
        let mut scan =
            Scan::start(&dataset, &Selection::all(&dataset, schema.clone()).with_keys_of(job), &pool, |batch| batch)?;
        while let Some(batch) = scan.next_rows()? {
            each(BadLines::take_out(batch)?.0);
        }
        Ok(schema)
    }
}

impl Batches {
    pub(crate) fn new(dataset: &Arc<Dataset>, job: Option<&Job>, pool: &Arc<ThreadPool>) -> Result<Self> {
        dataset.settle_types(pool, |name| job.is_none_or(|job| job.mentions(name)))?;
        let schema = match job {
            Some(job) => dataset.needed(job, pool)?,
            None => dataset.schema()?,
        };
        Self::of_columns(dataset, schema, pool)
    }

    fn of_columns(dataset: &Arc<Dataset>, schema: SchemaRef, pool: &Arc<ThreadPool>) -> Result<Self> {
        let plain = schema.clone();
        let unpack =
            move |batch| BadLines::take_out(batch).and_then(|(good, bad)| Ok((super::unpacked(&good, &plain)?, bad)));
        Ok(Self {
            scan: Some(Scan::start(dataset, &Selection::all(dataset, schema.clone()), pool, unpack)?),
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
