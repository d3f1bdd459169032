//! Putting the output of a rolling job in the order of its probes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchReader, UInt64Array, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{cast, filter_record_batch, interleave, is_not_null};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, UInt64Type};
use panewise::Engine;
use panewise_core::internal::{Batcher, Room, Side, batch_of, job_for, tables, with_table};
use panewise_io::{Result, Source};
use pyo3::prelude::*;

use crate::frame::Data;
use crate::job::Job;
use crate::raised;
use crate::run::Run;
use crate::settings::Reading;
use crate::shared::Shared;
use crate::table::Table;

/// The column that numbers the probes, and the job's last metric. It begins with
/// [`ADDED`](panewise_core::internal::ADDED).
const ROW: &str = "#panewise_row";

/// Streaks that are shorter on average cost more than gathering each row does.
const SHORTEST_STREAK: usize = 128;

/// From so many rows, a streak is a batch of its own.
const LONG_STREAK: usize = 2048;

/// The rows of a batch that is put together from streaks.
const BATCH: Room = Room { rows: 1 << 16, bytes: 8 << 20 };

/// The rows that a rolling job answers.
#[pyclass(frozen, module = "panewise._panewise")]
pub struct Probes {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The same with their numbers, which a job that keeps their order does not need.
    numbered: OnceLock<Table>,
}

/// A job over the same times and keys that binds to the probes alone.
fn reading(job: &panewise::Job) -> panewise::Result<panewise::Job> {
    let copy = |builder: panewise::JobBuilder, option: &&str| builder.set_all(option, job.get(option));
    let options = ["time", "time_unit", "tz", "ambiguous", "key", "lookup", "on"];
    let reading = options.iter().try_fold(panewise::Job::builder().rolling("1rows"), copy)?.metric("count(*)");
    let mut reading = reading.build()?;
    for (name, rows) in tables(job) {
        reading = rows.map_or(Ok(reading.clone()), |rows| with_table(&reading, name, rows.clone()))?;
    }
    // As a side, it passes over a unit that is for the other.
    job_for(&reading, Side::Events)
}

/// The numbers in the last column of `batch`.
fn numbers(batch: &RecordBatch) -> ScalarBuffer<u64> {
    batch.columns()[batch.num_columns() - 1].as_primitive::<UInt64Type>().values().clone()
}

/// Answers that follow one another both in a batch of the output and among the probes.
struct Streak {
    first_number: u64,
    batch: usize,
    rows: Range<usize>,
}

/// The streaks of the output in the order of their probes, unless they are too short to be worth copying whole.
fn streaks(answers: &[ScalarBuffer<u64>]) -> Option<Vec<Streak>> {
    let most = answers.len() + answers.iter().map(|numbers| numbers.len()).sum::<usize>() / SHORTEST_STREAK;
    let mut streaks = vec![];
    for (batch, numbers) in answers.iter().enumerate() {
        let mut start = 0;
        for streak in numbers.chunk_by(|a, b| a + 1 == *b) {
            streaks.push(Streak { first_number: streak[0], batch, rows: start..start + streak.len() });
            start += streak.len();
        }
        if streaks.len() > most {
            return None;
        }
    }
    streaks.sort_unstable_by_key(|streak| streak.first_number);
    Some(streaks)
}

/// The rows of `streaks`, which are in `batches`. Only short ones are copied, to save on batches.
fn in_order(streaks: &[Streak], batches: &[RecordBatch], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let mut ordered = vec![];
    for group in streaks.chunk_by(|a, b| a.rows.len().max(b.rows.len()) < LONG_STREAK) {
        let slices = group.iter().map(|Streak { batch, rows, .. }| batches[*batch].slice(rows.start, rows.len()));
        if group.len() == 1 {
            ordered.extend(slices);
            continue;
        }
        let rows: usize = group.iter().map(|streak| streak.rows.len()).sum();
        let mut batcher = Batcher::new(schema.clone(), Room { rows: rows.min(BATCH.rows), ..BATCH });
        for slice in slices {
            batcher.push(&slice)?;
        }
        batcher.end_batch()?;
        ordered.extend(batcher.take());
    }
    Ok(ordered)
}

impl Probes {
    fn of(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches, numbered: OnceLock::new() }
    }

    fn of_files(source: &Source, job: &panewise::Job, is_alone: bool) -> Result<Self> {
        let batches = if is_alone { source.read(Some(job), None) } else { source.read_side(job) }?;
        Ok(Self::of(batches.schema(), batches.collect::<Result<_, _>>()?))
    }

    fn with_numbers(&self) -> Result<&Table> {
        if let Some(table) = self.numbered.get() {
            return Ok(table);
        }
        let row = Arc::new(Field::new(ROW, DataType::UInt64, false));
        let schema = Arc::new(Schema::new(self.schema.fields().iter().cloned().chain([row]).collect::<Fields>()));
        let mut batches = vec![];
        let mut first = 0;
        for batch in &self.batches {
            let rows = batch.num_rows();
            let numbers: ArrayRef =
                Arc::new(UInt64Array::from_iter_values((first..first + rows).map(|row| row as u64)));
            batches.push(batch_of(schema.clone(), batch.columns().iter().cloned().chain([numbers]).collect(), rows)?);
            first += rows;
        }
        Ok(self.numbered.get_or_init(|| Table { schema, batches }))
    }

    fn rows(&self, is_numbered: bool) -> Result<Table> {
        let (schema, batches) = match is_numbered {
            true => self.with_numbers().map(|table| (&table.schema, &table.batches))?,
            false => (&self.schema, &self.batches),
        };
        Ok(Table { schema: schema.clone(), batches: batches.clone() })
    }

    /// The rows without those that `at` makes events.
    fn chosen(&self, job: &panewise::Job, is_numbered: bool) -> Result<Table> {
        let Table { schema, batches } = self.rows(is_numbered)?;
        let Some(at) = job.probe_condition() else { return Ok(Table { schema, batches }) };
        let choosing = job.to_builder().system_time(true).r#where(at);
        let unstated = |builder: panewise::JobBuilder, option: &&str| builder.set_all(option, [""; 0]);
        let timed = ["time", "time_unit", "from", "until", "tz", "lateness", "force_trigger", "metric"];
        let others = ["event_where", "probe_where", "having", "hold"];
        let choosing =
            timed.iter().chain(&others).try_fold(choosing, unstated)?.rolling("1rows").metric("count(*)").build()?;
        let preparer = Engine::new(&choosing, schema.clone())?.preparer();
        let choose = |batch| Ok(filter_record_batch(batch, &is_not_null(&preparer.event_times(batch)?)?)?);
        Ok(Table { batches: batches.iter().map(choose).collect::<Result<_>>()?, schema })
    }

    /// The result. `output` has the schema of the job's, and batches that lack what that shares with the probes.
    /// `None` if it has no numbers, and not all probes have an answer.
    fn arrange(&self, output: Table, job: &panewise::Job) -> Result<Option<Table>> {
        let fields = output.schema.fields();
        let is_numbered = fields.last().is_some_and(|last| last.name() == ROW);
        let shown = fields.len() - usize::from(is_numbered);
        let nullable = fields[..shown].iter().map(|field| Field::clone(field).with_nullable(true));
        let schema = Arc::new(Schema::new(nullable.collect::<Fields>()));
        let shared = Shared::new(&schema, &self.schema, job);
        let probes = self.chosen(job, is_numbered)?;
        let count = |table: &Table| table.batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        let are_all_answered = count(&output) == count(&probes);
        let mut answers = output.batches;
        if is_numbered {
            let others = shared.others();
            let other_schema = Arc::new(schema.project(&others)?);
            let answered: Vec<_> = answers.iter().map(numbers).collect();
            for batch in &mut answers {
                *batch = batch_of(other_schema.clone(), batch.columns()[..others.len()].into(), batch.num_rows())?;
            }
            answers = match are_all_answered.then(|| streaks(&answered)).flatten() {
                Some(streaks) => in_order(&streaks, &answers, &other_schema)?,
                None => {
                    let answers = Table { schema: other_schema, batches: answers };
                    self.gathered(&answers, &answered, &others, &probes, job)?
                }
            };
        } else if !are_all_answered {
            return Ok(None);
        }
        Ok(Some(Table { batches: shared.complete(&schema, &answers, &probes.batches)?, schema }))
    }

    /// A row for each of `probes`, from `answers`, which have the numbers `answered` and the output's `columns`.
    fn gathered(
        &self,
        answers: &Table,
        answered: &[ScalarBuffer<u64>],
        columns: &[usize],
        probes: &Table,
        job: &panewise::Job,
    ) -> Result<Vec<RecordBatch>> {
        // A probe that has no answer gets the null that comes after the last batch.
        let mut places = vec![(answered.len(), 0); self.batches.iter().map(RecordBatch::num_rows).sum()];
        for (batch, numbers) in answered.iter().enumerate() {
            for (row, &number) in numbers.iter().enumerate() {
                places[number as usize] = (batch, row);
            }
        }
        let preparer = Engine::new(&reading(job)?, probes.schema.clone())?.preparer();
        let batch = |probes: &RecordBatch| {
            let places: Vec<_> = numbers(probes).iter().map(|&number| places[number as usize]).collect();
            // Even a probe without an answer has its keys, which follow the time.
            let keys = preparer.keys(probes)?;
            let column = |(index, field): (usize, &Arc<Field>)| {
                if let Some(key) = columns[index].checked_sub(1).and_then(|key| keys.get(key)) {
                    return cast(key, field.data_type());
                }
                let null = new_null_array(field.data_type(), 1);
                let sources = answers.batches.iter().map(|batch| &**batch.column(index));
                interleave(&sources.chain([&*null as &dyn Array]).collect::<Vec<_>>(), &places)
            };
            let gathered = answers.schema.fields().iter().enumerate().map(column).collect::<Result<_, _>>()?;
            Ok(batch_of(answers.schema.clone(), gathered, places.len())?)
        };
        probes.batches.iter().map(batch).collect()
    }
}

#[pymethods]
impl Probes {
    #[classattr]
    const ROW: &str = ROW;

    /// `is_alone` is whether they are the job's only input.
    #[new]
    fn new(py: Python<'_>, data: &Bound<'_, PyAny>, options: Reading, job: &Job, is_alone: bool) -> PyResult<Self> {
        match Data::of(data)? {
            Data::Paths(paths) => {
                py.detach(|| Self::of_files(&options.apply(Source::paths(paths))?, job.job(), is_alone)).map_err(raised)
            }
            Data::Frame(frame) => {
                let schema = frame.schema();
                let mut batches = vec![];
                frame.each(py, |batch| {
                    batches.push(batch);
                    Ok(())
                })?;
                Ok(Self::of(schema, batches))
            }
        }
    }

    fn table(&self, is_numbered: bool) -> PyResult<Table> {
        self.rows(is_numbered).map_err(raised)
    }

    /// Whether no row's time is null, or before that of an earlier row.
    fn are_in_order(&self, py: Python<'_>, job: &Job) -> bool {
        let check = || -> panewise::Result<bool> {
            let preparer = Engine::new(&reading(job.job())?, self.schema.clone())?.preparer();
            let mut last = i64::MIN;
            for batch in &self.batches {
                let times = preparer.event_times(batch)?;
                if times.null_count() > 0 || !std::iter::once(&last).chain(times.values()).is_sorted() {
                    return Ok(false);
                }
                last = times.values().last().copied().unwrap_or(last);
            }
            Ok(true)
        };
        // The run itself says what is wrong with the job or the data.
        py.detach(|| check().unwrap_or(false))
    }

    /// The numbers of the rows that `at` makes probes.
    fn chosen_rows(&self, job: &Job) -> PyResult<Vec<u64>> {
        let chosen = self.chosen(job.job(), true).map_err(raised)?;
        Ok(chosen.batches.iter().flat_map(|batch| numbers(batch).to_vec()).collect())
    }

    /// The output of `run`, with a row for each probe in their order. Either its last column has the probes' numbers,
    /// or it answers them in order. In that case, `None` if it has left out any.
    fn answers(&self, py: Python<'_>, run: &Run, job: &Job) -> PyResult<Option<Table>> {
        let output = run.collect_with(py, |batch| {
            batch.project(&Shared::new(batch.schema_ref(), &self.schema, job.job()).others()).map_err(raised)
        })?;
        py.detach(|| self.arrange(output, job.job())).map_err(raised)
    }
}
