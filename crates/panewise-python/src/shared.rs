//! The columns that a rolling job's result has in common with its probes: mostly the time and the keys. They are not
//! copied, since fresh memory for them takes a fifth of a light job's time.

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use panewise_core::internal::batch_of;

pub struct Shared {
    /// For each column of the output, that of the probes which is the same, if any is.
    sources: Vec<Option<usize>>,
}

impl Shared {
    pub fn new(output: &Schema, probes: &Schema, job: &panewise::Job) -> Self {
        let mut names = job.time().into_iter().chain(job.keys().iter().map(String::as_str));
        let source = |field: &FieldRef| {
            let (index, own) = probes.column_with_name(names.next().filter(|name| name == field.name())?)?;
            // A float that is a key loses the sign of its zero.
            let kind = field.data_type();
            let is_unchanged = kind.is_string() || kind.is_integer() || kind.is_temporal();
            (is_unchanged && own.data_type() == kind).then_some(index)
        };
        Self { sources: output.fields().iter().map(source).collect() }
    }

    /// The indices of the output's other columns.
    pub fn others(&self) -> Vec<usize> {
        (0..self.sources.len()).filter(|&index| self.sources[index].is_none()).collect()
    }

    /// The result, from batches with its other columns and a row for each of `probes`. The two may be cut differently.
    pub fn complete(
        &self,
        schema: &SchemaRef,
        answers: &[RecordBatch],
        probes: &[RecordBatch],
    ) -> Result<Vec<RecordBatch>, ArrowError> {
        let mut result = vec![];
        let mut answers = answers.iter().filter(|batch| batch.num_rows() > 0).peekable();
        // Among the rows of the next of those.
        let mut answered = 0;
        for probes in probes {
            let mut first = 0;
            while let Some(batch) = answers.peek().filter(|_| first < probes.num_rows()) {
                let rows = (probes.num_rows() - first).min(batch.num_rows() - answered);
                let mut others = batch.columns().iter();
                let column = |source: &Option<usize>| match source {
                    Some(index) => Some(probes.column(*index).slice(first, rows)),
                    None => others.next().map(|column| column.slice(answered, rows)),
                };
                let columns = self.sources.iter().filter_map(column).collect();
                result.push(batch_of(schema.clone(), columns, rows)?);
                first += rows;
                answered += rows;
                if answered == batch.num_rows() {
                    answers.next();
                    answered = 0;
                }
            }
        }
        Ok(result)
    }
}
