//! Reading the look-up tables that a job names by their paths.

use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::compute::concat_batches;
use panewise::Job;
use panewise_core::internal::{self, Need};

use super::{Batches, Dataset, Source, Wanted};
use crate::Result;
use crate::error::refuse;
use crate::threads::thread_pool;

impl Source {
    /// `job` with the rows of each look-up table that it names by a path, for an [`Engine`](panewise::Engine). A
    /// [`Run`](crate::Run) does this itself.
    ///
    /// The tables are read with this source's options for values: types, nulls, decimal mark, encoding and time format.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("symbols.csv");
    /// # use panewise::{Engine, Job, arrow::datatypes::*};
    /// # let schema = SchemaRef::new(Schema::new(vec![Field::new("t", DataType::Date32, true), Field::new("sym", DataType::Utf8, true)]));
    /// std::fs::write(&path, "sym,sector\nXOM,energy\n")?;
    /// let job = Job::builder().time("t").lookup(path.display().to_string()).on("sym").key("sector");
    /// let job = panewise_io::Source::default().with_lookups(&job.size("1d").metric("count(*)").build()?)?;
    /// assert_eq!(Engine::new(&job, schema)?.output_schema().field(2).name(), "sector");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_lookups(&self, job: &Job) -> Result<Job> {
        let mut filled = job.clone();
        for (path, _) in internal::tables(job).into_iter().filter(|(_, rows)| rows.is_none()) {
            if path == "-" {
                refuse!("--lookup is read at the start, so it cannot be standard input; give a file");
            }
            let pool = thread_pool(None)?;
            let table_of = Some((job.clone(), path.into()));
            let wanted = Wanted { table_of, others: Some(Need::AsWritten), ..Wanted::default() };
            let dataset = Dataset::open(&self.with_same_values(path), wanted, &pool)?;
            dataset.settle_types(&pool)?;
            let mut reader = Batches::new(&Arc::new(dataset), None, &pool)?;
            let batches = std::iter::from_fn(|| reader.next_batch().transpose()).collect::<Result<Vec<_>>>()?;
            filled = internal::with_table(&filled, path, concat_batches(&reader.schema(), &batches)?)?;
        }
        Ok(filled)
    }
}
