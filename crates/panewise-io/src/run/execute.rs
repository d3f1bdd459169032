//! From a run's settings to a pipeline that is under way.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use panewise::{Engine, EngineBuilder};
use panewise_core::internal::{Task, can_spill, message, spilling};
use rayon::ThreadPool;

use super::checkpoint::{Beginning, Checkpoints, Missing};
use super::feed::Feed;
use super::inputs::{Inputs, wanted};
use super::outputs::{Opener, Sorting};
use super::paths::Written;
use super::pipeline::{Context, Pipeline, State};
use super::position::Position;
use super::refresh::Revisions;
use super::repeats::Repeats;
use super::rewritten::Rewritten;
use super::settings::{Folders, Handlers, Settings};
use super::summary::{Progress, Summary};
use super::writer::{Charge, Request, Writer};
use crate::error::refuse;
use crate::input::{Dataset, Listing, Purpose, ReadOptions, Search};
use crate::publish::write_file;
use crate::threads::{joinable_pool, thread_pool};
use crate::{Error, Result};

pub(super) fn explain(settings: &Settings) -> Result<String> {
    let written = Written::checked(settings)?;
    let pool = thread_pool(settings.threads)?;
    let (dataset, _) = open_inputs(settings, &written, None, Purpose::Look, &mut Handlers::default(), &pool)?;
    let inputs = Inputs { settings, dataset: Arc::new(dataset), pool, can_start_over: false };
    Ok(inputs.checked_engine()?.explain())
}

pub(super) fn execute(settings: &Settings, handlers: &mut Handlers, threads: &mut Vec<Task<()>>) -> Result<Summary> {
    let started = Instant::now();
    let written = Written::checked(settings)?;
    let pool = joinable_pool(settings.threads, threads)?;
    let mut notes = vec![];
    let open = |folder: &_| Checkpoints::open(folder, settings, &mut notes);
    let mut checkpoints = settings.checkpoint.as_deref().map(open).transpose()?;
    let (dataset, missing) = open_inputs(settings, &written, checkpoints.as_mut(), Purpose::Run, handlers, &pool)?;
    let can_start_over = settings.is_unseen_until_end() && handlers.idle.is_none() && !dataset.is_live;
    let inputs = Inputs { settings, dataset: Arc::new(dataset), pool, can_start_over };
    let mut resumed = checkpoints.map(|checkpoints| Resumed { checkpoints, missing });
    let mut attempts = 0;
    loop {
        attempts += 1;
        let attempt = Attempt { inputs: &inputs, started, notes: notes.clone(), revisions: Revisions::new() };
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
    purpose: Purpose,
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
    let offsets = checkpoints.as_deref().map(Checkpoints::offsets).cloned().unwrap_or_default();
    let is_checkpointed = settings.checkpoint.is_some();
    let host = settings.host();
    let search = Search {
        versions: &versions,
        on_file: &on_file,
        offsets: &offsets,
        is_checkpointed,
        host: Some(&host),
        purpose,
    };
    let mut listing = Listing::of(source, &search)?;
    written.check_against(&listing)?;
    let is_stream = listing.is_stream();
    for options in options.iter_mut().filter(|_| is_stream) {
        options.keep_known_types(source);
    }
    let missing =
        checkpoints.map(|checkpoints| pool.install(|| checkpoints.recognise(&mut listing, settings))).transpose()?;
    let streams = listing.entries.len();
    let dataset = Dataset::of(listing, source, options, &search, pool)?;
    let is_resumable = match is_stream {
        true => dataset.is_live && dataset.inputs.len() == streams,
        false => dataset.can_be_read_again(),
    };
    if is_checkpointed && !is_resumable {
        refuse!("--checkpoint needs inputs that can be read again, topics, or one live pipe; save the input to a file");
    }
    settings.check_for(dataset.is_live)?;
    Ok((dataset, missing.unwrap_or_default()))
}

pub(super) struct Resumed {
    checkpoints: Checkpoints,
    missing: Vec<Missing>,
}

pub(super) struct Attempt<'a> {
    pub inputs: &'a Inputs<'a>,
    pub started: Instant,
    pub notes: Vec<String>,
    /// The outputs, if the run is a refresh.
    pub revisions: Revisions,
}

impl Attempt<'_> {
    pub fn run(mut self, resumed: Option<Resumed>, handlers: &mut Handlers) -> Result<Summary> {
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
        let may_change = checkpoints.as_ref().is_some_and(Checkpoints::is_between_runs);
        let restore = if may_change { EngineBuilder::restore_changed } else { EngineBuilder::restore };
        let engine = match checkpoints.as_mut().and_then(Checkpoints::take_snapshot) {
            None => first.build()?,
            Some(snapshot) => {
                restore(first, &snapshot).map_err(|error| Error::Options(message!("--checkpoint: {error}")))?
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
        let offsets = checkpoints.as_ref().map(Checkpoints::offsets).cloned().unwrap_or_default();
        let drive = || {
            let mut writer = self.start_writer(&engine, sorting, checkpoints, handlers)?;
            let mut pass = |writer: &mut Writer, engine: Engine, state, read: Vec<_>, missing| {
                let scan = self.inputs.scan(&engine, &read)?;
                let rewritten = Rewritten::new(settings, dataset, missing);
                let columns = dataset.options(0).streaming().position.as_ref();
                let repeats = columns.map(|columns| Repeats::new(columns, &engine.input_schema(), &offsets));
                let feed = Feed::new(engine.preparer(), Position::new(dataset, read), rewritten, repeats.transpose()?);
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
        &mut self,
        engine: &Engine,
        sorting: Sorting,
        checkpoints: Option<Checkpoints>,
        handlers: &mut Handlers,
    ) -> Result<Writer> {
        let Inputs { settings, dataset, pool, .. } = self.inputs;
        let is_live = dataset.is_live;
        let are_taken = checkpoints.is_some() || settings.refresh;
        let folders = if are_taken { Folders::default() } else { settings.take_folders()? };
        let revisions = std::mem::take(&mut self.revisions);
        let opener = Opener { settings, folders, revisions, checkpoints: checkpoints.as_ref(), dataset, pool };
        let charge = Charge {
            outputs: opener.open_all(engine, sorting, handlers)?,
            checkpoints,
            stats: settings.stats.clone(),
            board: settings.board.clone(),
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
