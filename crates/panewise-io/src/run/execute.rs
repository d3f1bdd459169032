//! From a run's settings to a pipeline that is under way.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

use arrow::datatypes::SchemaRef;
use panewise::{Engine, EngineBuilder, Job, Preparer};
use panewise_core::internal::{Need, can_spill, message, packing_text_keys, spilling, stopping_on};
use rayon::ThreadPool;

use super::checkpoint::{Beginning, Checkpoints, Missing};
use super::feed::Feed;
use super::intake::{Intake, Taken, future_screen};
use super::outputs::{Opener, Sorting, partitioning};
use super::paths::Written;
use super::pipeline::{Context, Pipeline, State};
use super::position::Position;
use super::rewritten::Rewritten;
use super::settings::{Folders, Handlers, Settings};
use super::summary::{Progress, Summary};
use super::writer::{Charge, Request, Writer};
use crate::error::refuse;
use crate::input::{
    BatchSize, Dataset, Listing, Pruning, Scan, Search, Selection, in_order, merged_with_probes, with_marks,
};
use crate::input::{ReadOptions, Wanted};
use crate::publish::write_file;
use crate::threads::{joinable_pool, thread_pool};
use crate::{Error, Result};

/// Batches are made shorter if their computed arguments would take more than this.
const ARGUMENT_BYTES: usize = 8 << 20;

fn wanted(settings: &Settings) -> Result<Wanted> {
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

pub(super) fn explain(mut settings: Settings) -> Result<String> {
    settings.read_lookups()?;
    let settings = &settings;
    let written = Written::of(settings);
    written.check()?;
    settings.check()?;
    let pool = thread_pool(settings.threads)?;
    let (dataset, _) = open_inputs(settings, &written, None, &mut Handlers::default(), &pool)?;
    let inputs = Inputs { settings, dataset: Arc::new(dataset), pool, can_start_over: false };
    let engine = inputs.engine_builder(&settings.bound_job()?)?.build()?;
    inputs.check(&engine, false)?;
    Ok(engine.explain())
}

pub(super) fn execute(
    settings: &Settings,
    handlers: &mut Handlers,
    threads: &mut Vec<JoinHandle<()>>,
) -> Result<Summary> {
    let started = Instant::now();
    let written = Written::of(settings);
    written.check()?;
    settings.check()?;
    let pool = joinable_pool(settings.threads, threads)?;
    let mut notes = vec![];
    let open = |folder: &_| Checkpoints::open(folder, settings, &mut notes);
    let mut checkpoints = settings.checkpoint.as_deref().map(open).transpose()?;
    let (dataset, missing) = open_inputs(settings, &written, checkpoints.as_mut(), handlers, &pool)?;
    let can_start_over = settings.is_unseen_until_end() && handlers.idle.is_none() && !dataset.is_live;
    let inputs = Inputs { settings, dataset: Arc::new(dataset), pool, can_start_over };
    let mut resumed = checkpoints.map(|checkpoints| Resumed { checkpoints, missing });
    let mut attempts = 0;
    loop {
        attempts += 1;
        let attempt = Attempt { inputs: &inputs, started, notes: notes.clone() };
        match attempt.run(resumed.take(), handlers) {
            // The first column to widen is likely the only one. After another, all are settled in one reading.
            Err(Error::Retyped(_)) if can_start_over && attempts == 1 => {}
            Err(Error::Retyped(_)) if can_start_over && attempts == 2 => inputs.dataset.settle_types(&inputs.pool)?,
            outcome => return outcome.map(|summary| Summary { elapsed: started.elapsed(), ..summary }),
        }
    }
}

/// Finds the inputs and opens those that a checkpoint has not finished. It also gives the files that it misses.
fn open_inputs(
    settings: &Settings,
    written: &Written<'_>,
    checkpoints: Option<&mut Checkpoints>,
    handlers: &mut Handlers,
    pool: &ThreadPool,
) -> Result<(Dataset, Vec<Missing>)> {
    let source = &settings.source;
    let mut wanted = wanted(settings)?;
    if let Some(checkpoints) = &checkpoints {
        (wanted.known, wanted.known_of_probes) = checkpoints.known_fields()?;
    }
    let mut options = ReadOptions::of_each_side(source, wanted)?;
    let progress = Mutex::new((0, &mut handlers.progress));
    let on_file = || {
        let (files, handler) = &mut *progress.lock().unwrap_or_else(PoisonError::into_inner);
        *files += 1;
        handler(Progress { files_seen: Some(*files), ..Progress::default() });
    };
    let versions = checkpoints.as_deref().map(Checkpoints::table_versions).cloned().unwrap_or_default();
    let search = Search { versions: &versions, on_file: &on_file };
    let mut listing = Listing::of(source, &search)?;
    written.check_against(&listing)?;
    let is_checkpointed = checkpoints.is_some();
    if listing.is_one_pipe() {
        options[0].keep_known_types(source);
    }
    let missing =
        checkpoints.map(|checkpoints| pool.install(|| checkpoints.recognise(&mut listing, settings))).transpose()?;
    let is_one_pipe = listing.is_one_pipe();
    let dataset = Dataset::of(listing, source, options, &search, pool)?;
    let is_resumable = match is_one_pipe {
        true => dataset.is_live && dataset.inputs.len() == 1,
        false => dataset.can_be_read_again(),
    };
    if is_checkpointed && !is_resumable {
        refuse!("--checkpoint needs inputs that can be read again, or one live pipe; save the input to a file");
    }
    settings.check_for(dataset.is_live)?;
    Ok((dataset, missing.unwrap_or_default()))
}

struct Inputs<'a> {
    settings: &'a Settings,
    dataset: Arc<Dataset>,
    pool: Arc<ThreadPool>,
    /// Whether the run can be begun anew when a text column turns out to need a wider type.
    can_start_over: bool,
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

    fn engine_builder(&self, job: &Job) -> Result<EngineBuilder> {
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

    /// Refuses an engine that does not suit the input or the outputs. A host that `is_feeding` rows is as live as a pipe.
    fn check(&self, engine: &Engine, is_feeding: bool) -> Result<()> {
        if self.dataset.is_live || is_feeding {
            engine.check_live()?;
        }
        for (index, (_, schema)) in engine.stage_outputs() {
            partitioning(self.settings, self.settings.stream_of(index), &schema)?;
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
        let screen = settings.max_future.map(|lead| future_screen(preparer, engine.tick_nanos(), lead, settings));
        let schema = if screen.is_some() { with_marks(&schema) } else { schema };
        Selection {
            pruning,
            screen,
            batch_size: BatchSize { rows: settings.batch_size.min(most_rows), priority: settings.priority() },
            ..Selection::all(dataset, side, schema).with_keys_of(job)
        }
    }

    /// Starts to decode and prepare for `engine`, after the rows that have been `read` of each input.
    fn scan(&self, engine: &Engine, read: &[Option<u64>]) -> Result<Scan<Result<Taken>>> {
        let Self { settings, dataset, pool, .. } = self;
        let preparer = engine.preparer();
        let events = self.selection(0, engine.input_schema(), preparer.clone(), engine).after(read);
        let stretches = match engine.probe_schema() {
            Some(schema) => {
                let probes = self.selection(1, schema, preparer.for_probes(), engine).after(read);
                merged_with_probes(dataset, [&events, &probes], &preparer, pool)?
            }
            None => in_order(dataset, &events),
        };
        let intake = Intake {
            preparer,
            is_stamped: settings.job.time().is_none(),
            skips_bad_lines: settings.skips_bad_lines(),
            keeps_rows_before_fault: dataset.is_live && !dataset.has_probes() && dataset.merge_by.is_none(),
        };
        Scan::start_weighed(stretches, settings.priority(), pool, move |batch| intake.weighed(batch))
    }
}

struct Resumed {
    checkpoints: Checkpoints,
    missing: Vec<Missing>,
}

struct Attempt<'a> {
    inputs: &'a Inputs<'a>,
    started: Instant,
    notes: Vec<String>,
}

impl Attempt<'_> {
    fn run(mut self, resumed: Option<Resumed>, handlers: &mut Handlers) -> Result<Summary> {
        let Inputs { settings, dataset, pool, .. } = self.inputs;
        let (mut checkpoints, missing) = resumed.map(|resumed| (resumed.checkpoints, resumed.missing)).unzip();
        let mut missing = missing.unwrap_or_default();
        let unread = vec![Some(0); dataset.inputs.len()];
        let read = checkpoints.as_ref().filter(|_| !dataset.is_live).map_or(unread.clone(), Checkpoints::places);
        let finished = dataset.inputs.iter().zip(&read).filter(|(_, read)| read.is_none());
        for text in finished.filter_map(|(input, _)| input.text.as_ref()) {
            text.take_as_settled();
        }

        let job = settings.bound_job()?;
        // Sorting needs the end, whichever bounds are shown. A later stage must not see one that is not.
        let job = if settings.sorts(dataset.is_live) && settings.stages.len() == 1 {
            job.to_builder().label("both").build()?
        } else {
            job
        };
        let builder = self.inputs.engine_builder(&job)?;
        let may_spill = settings.memory_limit.is_some()
            && settings.flush
            && settings.job.time().is_some()
            && dataset.can_be_read_again()
            && missing.is_empty()
            && checkpoints.as_ref().is_none_or(Checkpoints::is_first_run)
            && can_spill(&builder.clone().build()?);
        // The state is measured only now and then, and a table that grows is there twice for a moment.
        let margin = settings.memory_limit.filter(|_| may_spill).map(|limit| limit - limit / 4);
        let first = margin.into_iter().fold(builder.clone(), EngineBuilder::memory_limit);
        let engine = match checkpoints.as_mut().and_then(Checkpoints::take_snapshot) {
            None => first.build()?,
            Some(snapshot) => {
                first.restore(&snapshot).map_err(|error| Error::Options(message!("--checkpoint: {error}")))?
            }
        };
        self.inputs.check(&engine, handlers.idle.is_some())?;
        let begin = |checkpoints: &mut Checkpoints| checkpoints.begin(settings, &engine, dataset.is_live, &mut missing);
        match checkpoints.as_mut().map(begin).transpose()? {
            Some(Beginning::Ended) if self.has_rows(&engine, &read)? => return Err(Checkpoints::ended()),
            Some(Beginning::Ended | Beginning::NothingNew) => return self.do_nothing(&engine),
            Some(Beginning::Begun) | None => {}
        }

        let sorting = match settings.sorts(dataset.is_live) {
            false => Sorting::Nobody,
            true if flush_sorts(&engine) && !may_spill => Sorting::Engine,
            true => Sorting::Writer,
        };
        let context = Context {
            settings,
            dataset,
            pool,
            builder,
            sorting,
            tells_idle: handlers.idle.is_some(),
            baseline: checkpoints.as_ref().map(Checkpoints::baseline).unwrap_or_default(),
            started: self.started,
            notes: std::mem::take(&mut self.notes),
        };
        let drive = || {
            let mut writer = self.start_writer(&engine, sorting, checkpoints, handlers)?;
            let mut pass = |writer: &mut Writer, engine: Engine, state, read: Vec<_>, missing| {
                let scan = self.inputs.scan(&engine, &read)?;
                let rewritten = Rewritten::new(settings, dataset, missing);
                let feed = Feed::new(engine.preparer(), Position::new(dataset, read), rewritten);
                Pipeline::new(&context, engine, state, feed, handlers, writer).run(scan)
            };
            let outcome = match pass(&mut writer, engine, State::InMemory, read, missing) {
                Err(Error::Engine(panewise::Error::MemoryLimit(_))) if may_spill => (|| {
                    let engine = spilling(context.builder.clone()).build()?;
                    writer.send(Request::StartOver)?;
                    pass(&mut writer, engine, State::Spilled, unread, vec![])
                })(),
                outcome => outcome,
            };
            Ok::<_, Error>((writer, outcome))
        };
        // On the pool, the driver decodes and encodes while it waits; a live one must stay free for its
        // timers. It enters the pool before those tasks exist, or it could land on top of one that it needs.
        let (writer, outcome) = if dataset.is_live { drive() } else { pool.install(drive) }?;
        // If the writer failed, that is the cause, and the engine's trouble in reaching it only follows.
        let summary = writer.join()?;
        outcome.and(summary.ok_or(Error::Interrupted))
    }

    fn start_writer(
        &self,
        engine: &Engine,
        sorting: Sorting,
        checkpoints: Option<Checkpoints>,
        handlers: &mut Handlers,
    ) -> Result<Writer> {
        let Inputs { settings, dataset, pool, .. } = self.inputs;
        let is_live = dataset.is_live;
        let folders = if checkpoints.is_some() { Folders::default() } else { settings.take_folders()? };
        let opener = Opener { settings, folders, checkpoints: checkpoints.as_ref(), is_live, pool };
        let charge = Charge {
            outputs: opener.open_all(engine, sorting, handlers)?,
            checkpoints,
            stats: settings.stats.clone(),
            on_idle: handlers.idle.take(),
            is_live,
            spelling: settings.job.spelling(),
            is_sorted: sorting != Sorting::Nobody,
            faults: settings.faults.clone(),
        };
        Writer::start(charge, settings.priority(), pool)
    }

    fn has_rows(&self, engine: &Engine, read: &[Option<u64>]) -> Result<bool> {
        Ok(self.inputs.scan(engine, read)?.next_rows()?.is_some())
    }

    /// The stats of the run that did the work stay as they are.
    fn do_nothing(mut self, engine: &Engine) -> Result<Summary> {
        self.notes.push("the checkpoint has read all of these inputs already, so nothing was changed".into());
        let mut summary = Summary {
            watermark: engine.watermark().map(|time| engine.format_time(time)),
            state_bytes: engine.memory().total(),
            elapsed: self.started.elapsed(),
            notes: self.notes,
            ..Summary::default()
        };
        summary.stats.keys_held = engine.stats().keys_held;
        let stats = self.inputs.settings.stats.iter();
        stats.filter(|path| !path.is_file()).try_for_each(|path| write_file(path, summary.to_json().as_bytes()))?;
        Ok(summary)
    }
}

/// Whether a sorted flush is all the sorting that the output needs.
fn flush_sorts(engine: &Engine) -> bool {
    engine.waits_for_flush() && !engine.ascending_columns().is_empty()
}
