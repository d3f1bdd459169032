//! Looking at an input before writing a job for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use panewise::{Engine, Job, JobBuilder};
use panewise_core::internal::Need;

use crate::input::Wanted;
use crate::input::{Batches, Dataset};
use crate::threads::thread_pool;
use crate::{Result, Source};

/// What an input holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Its columns, as a job sees them.
    pub schema: SchemaRef,
    /// The number of files.
    pub files: usize,
    /// The number of rows.
    pub rows: u64,
    /// `None` if there is no time column.
    pub time: Option<TimeProfile>,
    /// What the user should be told of the lines that [`Source::on_error`] skipped.
    pub warnings: Vec<String>,
}

/// How an input's rows lie in time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TimeProfile {
    /// The time column or expression.
    pub column: String,
    /// The least and greatest time, if any row has one.
    pub range: Option<(String, String)>,
    /// Rows without a time.
    pub null_times: u64,
    /// Distinct keys among the rows with a time, if keys were named.
    pub keys: Option<u64>,
    /// Disorder against the greatest time of the row's key, if keys were named.
    pub by_key: Option<Disorder>,
    /// Disorder against the greatest time in the input.
    pub by_stream: Disorder,
}

/// How far rows are behind a clock, in nanoseconds.
#[derive(Clone, Debug, Default)]
pub struct Disorder {
    /// Rows by their delay, rounded up to three digits so that the map stays small.
    delays: BTreeMap<i128, u64>,
    in_order: u64,
    greatest: i128,
}

impl Disorder {
    fn note(&mut self, clock: &mut i64, time: i64, tick: i64) {
        if time >= *clock {
            *clock = time;
            self.in_order += 1;
            return;
        }
        let ticks = clock.abs_diff(time);
        let tick = i128::from(tick);
        // Whole seconds stay as they are up to 1,000 of them, and whole minutes beyond.
        let nanos = i128::from(ticks) * tick;
        let unit = if nanos > 1_000_000_000_000 { tick.max(60_000_000_000) } else { tick };
        let count = (nanos + unit - 1) / unit;
        let grain = 10_i128.pow(count.ilog10().saturating_sub(2));
        *self.delays.entry((count + grain - 1) / grain * grain * unit).or_default() += 1;
        self.greatest = self.greatest.max(nanos);
    }

    /// The rows that are at most `nanos` behind.
    pub fn rows_within(&self, nanos: i128) -> u64 {
        self.in_order + self.delays.range(..=nanos).map(|(_, rows)| rows).sum::<u64>()
    }

    /// A lateness that keeps at least `share` of the rows, whatever the windows.
    pub fn lateness_keeping(&self, share: f64) -> i128 {
        let wanted = (self.rows_within(i128::MAX) as f64 * share).ceil() as u64;
        let mut kept = self.in_order;
        let mut lateness = 0;
        for (&delay, rows) in &self.delays {
            if kept >= wanted {
                break;
            }
            lateness = delay;
            kept += rows;
        }
        lateness.min(self.greatest)
    }
}

/// Reads all of `source`. `options` may state `time`, `time_unit` and `key`; without a time, the
/// first timestamp or date column is taken.
pub fn inspect(source: &Source, options: JobBuilder) -> Result<Inspection> {
    let pool = thread_pool(None)?;
    let options = options.size("1d").metric("count(*)");
    let stated = options.clone().build().ok();
    let keys_only = options.clone().time("").build()?;
    // Windows of a second do not depend on a zone, and nor does what is shown.
    let job = stated.as_ref().unwrap_or(&keys_only).to_builder().size("1s").build()?;
    let wanted = Wanted { job: Some(job), others: Some(Need::Value), ..Wanted::default() };
    let dataset = Arc::new(Dataset::open(source, wanted, &pool)?);
    dataset.settle_types(&pool)?;
    let schema = dataset.schemas()?.remove(0);
    let first = schema
        .fields()
        .iter()
        .find(|field| matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64));
    let job = stated.map(Ok).or_else(|| first.map(|field| options.time(field.name()).build())).transpose()?;
    let files = dataset.inputs.len();
    let counting = Job::builder().system_time(true).size("1s").metric("count(*)").build()?;
    let mut batches = Batches::new(&dataset, Some(job.as_ref().unwrap_or(&counting)), &pool)?;
    let mut profiler =
        job.map(|job| Profiler::new(&job, &arrow::array::RecordBatchReader::schema(&batches))).transpose()?;
    let mut rows = 0;
    while let Some(batch) = batches.next_batch()? {
        rows += batch.num_rows() as u64;
        if let Some(profiler) = &mut profiler {
            profiler.add(&batch)?;
        }
    }
    Ok(Inspection {
        schema: dataset.schemas()?.remove(0),
        files,
        rows,
        warnings: batches.warnings(),
        time: profiler.map(Profiler::finish),
    })
}

struct Profiler {
    engine: Engine,
    converter: RowConverter,
    clocks: HashMap<Vec<u8>, i64>,
    least: i64,
    clock: i64,
    profile: TimeProfile,
}

impl Profiler {
    fn new(job: &Job, schema: &SchemaRef) -> Result<Self> {
        let engine = Engine::new(job, schema.clone())?;
        let keys = engine.preparer().keys(&RecordBatch::new_empty(schema.clone()))?;
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let profile = TimeProfile {
            column: job.time().unwrap_or_default().into(),
            by_key: (!keys.is_empty()).then(Disorder::default),
            ..TimeProfile::default()
        };
        Ok(Self { engine, converter, clocks: HashMap::new(), least: i64::MAX, clock: i64::MIN, profile })
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let times = self.engine.preparer().event_times(batch)?;
        let tick = self.engine.tick_nanos();
        let keys = self.converter.convert_columns(&self.engine.preparer().keys(batch)?)?;
        for (row, time) in times.iter().enumerate() {
            let Some(time) = time else {
                self.profile.null_times += 1;
                continue;
            };
            self.least = self.least.min(time);
            self.profile.by_stream.note(&mut self.clock, time, tick);
            if let Some(by_key) = &mut self.profile.by_key {
                by_key.note(self.clocks.entry_ref(keys.row(row).data()).or_insert(time), time, tick);
            }
        }
        Ok(())
    }

    fn finish(self) -> TimeProfile {
        let range = (self.least <= self.clock)
            .then(|| (self.engine.format_time(self.least), self.engine.format_time(self.clock)));
        TimeProfile { range, keys: self.profile.by_key.as_ref().map(|_| self.clocks.len() as u64), ..self.profile }
    }
}
