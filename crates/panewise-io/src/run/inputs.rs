//! A run's opened inputs: the engine that suits them, and how they are read for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow::compute::{max, min};
use arrow::datatypes::SchemaRef;
use panewise::{Engine, EngineBuilder, Job, Preparer};
use panewise_core::internal::{Need, packing_text_keys, stopping_on};
use rayon::ThreadPool;

use super::checkpoint::Times;
use super::intake::{Intake, Taken, future_screen};
use super::outputs::partitioning;
use super::settings::Settings;
use crate::input::{
    BadLines, BatchSize, Dataset, Origin, Polled, Pruning, Scan, Scanned, Selection, Wanted, Weighed, in_order,
    in_turn, merged_with_probes, with_marks,
};
use crate::output::{Format, check_topic, table_columns};
use crate::remote::is_topic;
use crate::{Error, Result};

/// How long a stop may go unnoticed.
const PATIENCE: Duration = Duration::from_millis(100);
/// Batches are made shorter if their computed arguments would take more than this.
const ARGUMENT_BYTES: usize = 8 << 20;

pub(super) fn wanted(settings: &Settings) -> Result<Wanted> {
    Ok(Wanted {
        job: Some(settings.bound_job()?),
        table_of: None,
        afterwards: settings.partition_by.clone(),
        others: settings.reads_all_columns().then_some(Need::AsWritten),
        known: vec![],
        known_of_probes: Some(vec![]),
        is_continued: settings.checkpoint.is_some() && !settings.flush,
    })
}

pub(super) struct Inputs<'a> {
    pub settings: &'a Settings,
    pub dataset: Arc<Dataset>,
    pub pool: Arc<ThreadPool>,
    /// Whether the run can be begun anew when a text column turns out to need a wider type.
    pub can_start_over: bool,
}

impl Inputs<'_> {
    /// The columns to read of each side.
    fn schemas(&self) -> Result<Vec<SchemaRef>> {
        let job = self.settings.bound_job()?;
        let mut needed = self.dataset.needed(&job, &self.pool)?;
        if !self.can_start_over {
            self.dataset.settle_types(&self.pool)?;
            needed = self.dataset.needed(&job, &self.pool)?;
        }
        if self.settings.reads_all_columns() { self.dataset.schemas() } else { Ok(needed) }
    }

    pub fn engine_builder(&self, job: &Job) -> Result<EngineBuilder> {
        let mut schemas = self.schemas()?;
        let mut builder = Engine::builder(job, schemas.remove(0));
        if let Some(probes) = schemas.pop() {
            builder = builder.probes(probes);
        }
        if let Some(limit) = self.settings.memory_limit {
            builder = builder.memory_limit(limit);
        }
        if self.settings.takes_dictionaries() {
            builder = packing_text_keys(builder);
        }
        // A stop ends a live input, whose last windows must still be computed.
        if !self.dataset.is_live {
            builder = stopping_on(builder, self.settings.stop.clone());
        }
        Ok(builder.thread_pool(self.pool.clone()).clock(self.settings.clock.clone()))
    }

    /// An engine that is only asked about its plan, after the checks that a run begins with.
    pub fn checked_engine(&self) -> Result<Engine> {
        let engine = self.engine_builder(&self.settings.bound_job()?)?.build()?;
        self.check(&engine, false)?;
        Ok(engine)
    }

    /// Refuses an engine that does not suit the input or the outputs. A host that `is_feeding` rows is as live as a
    /// pipe.
    pub fn check(&self, engine: &Engine, is_feeding: bool) -> Result<()> {
        if self.dataset.is_live || is_feeding {
            engine.check_live()?;
        }
        for (index, (_, schema)) in engine.stage_outputs() {
            let stream = self.settings.stream_of(index);
            let partitioning = partitioning(self.settings, stream, &schema)?;
            let format = self.settings.format_of(stream)?;
            if format == Format::Delta {
                table_columns(&schema, partitioning.as_deref())?;
            }
            if let Some(url) = self.settings.path_of(stream).filter(|path| is_topic(path)) {
                let Settings { source, .. } = self.settings;
                check_topic(&url.to_string_lossy(), format == Format::Avro, &schema, source, &self.settings.host())?;
            }
        }
        Ok(())
    }

    /// What to read of a side, whose rows have `schema` and go to `preparer`.
    fn selection(&self, side: usize, schema: SchemaRef, preparer: Preparer, engine: &Engine) -> Selection {
        let Self { settings, dataset, .. } = self;
        let job = dataset.options(side).job().unwrap_or(&settings.job);
        let most_rows =
            preparer.rows_within(ARGUMENT_BYTES).min(settings.checkpoint_rows.try_into().unwrap_or(usize::MAX));
        let pruning = Pruning::new(job, &schema, engine).map(Arc::new);
        let screen =
            settings.max_future.map(|lead| future_screen(preparer.clone(), engine.tick_nanos(), lead, settings));
        let schema = if screen.is_some() { with_marks(&schema) } else { schema };
        Selection {
            preparer: Some(preparer),
            pruning,
            screen,
            batch_size: BatchSize { rows: settings.batch_size.min(most_rows), priority: settings.priority() },
            ..Selection::all(dataset, side, schema).with_dictionaries()
        }
    }

    /// Starts to decode and prepare for `engine`, after the rows that have been `read` of each input.
    pub fn scan(&self, engine: &Engine, read: &[Option<u64>]) -> Result<Scan<Result<Taken>>> {
        let Self { settings, dataset, pool, .. } = self;
        let preparer = engine.preparer();
        let events = self.selection(0, engine.input_schema(), preparer.clone(), engine).after(read);
        let stretches = match engine.probe_schema() {
            Some(schema) => {
                let probes = self.selection(1, schema, preparer.for_probes(), engine).after(read);
                merged_with_probes(dataset, [&events, &probes], &preparer, pool)?
            }
            None => in_order(dataset, &events, pool)?,
        };
        let intake = Intake {
            preparer,
            is_stamped: settings.job.time().is_none(),
            skips_bad_lines: settings.skips_bad_lines(),
            keeps_rows_before_fault: dataset.is_live && !dataset.has_probes() && dataset.merge_by.is_none(),
        };
        Scan::start_weighed(stretches, settings.priority(), pool, move |batch| intake.weighed(batch))
    }

    /// The least and the greatest event time of each input, in ticks, among the rows that can count.
    pub fn times(&self, engine: &Engine) -> Result<Vec<Option<Times>>> {
        let Self { settings, dataset, pool, .. } = self;
        let events = (0, engine.input_schema(), engine.preparer());
        let probes = engine.probe_schema().map(|schema| (1, schema, engine.preparer().for_probes()));
        let mut found = vec![None; dataset.inputs.len()];
        for (side, schema, preparer) in [events].into_iter().chain(probes) {
            let selection = self.selection(side, schema, preparer.clone(), engine);
            let extremes = move |batch| {
                let (rows, _) = BadLines::take_out(batch)?;
                let times = preparer.event_times(&rows)?;
                Ok::<_, Error>(min(&times).zip(max(&times)).map(|(least, greatest)| Times { least, greatest }))
            };
            let weighed = move |batch| Weighed { value: extremes(batch), bytes: 0 };
            let mut scan = Scan::start_weighed(in_turn(dataset, &selection), settings.priority(), pool, weighed)?;
            loop {
                if settings.stop.load(Ordering::Relaxed) {
                    return Err(Error::Interrupted);
                }
                match scan.poll(PATIENCE)? {
                    Polled::Done => break,
                    Polled::Ready(Scanned::Rows(Weighed { value, .. }, Origin::Input(input))) => {
                        found[input] = value?.map(|times| times.with(found[input])).or(found[input]);
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}
