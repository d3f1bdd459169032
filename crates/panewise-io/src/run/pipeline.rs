//! The three stages of a run, overlapped on one rayon pool: decoding and preparing, the engine, and encoding.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use panewise::host::Timer;
use panewise::{Engine, EngineBuilder, LateRows, Stats};
use rayon::ThreadPool;

use super::checkpoint::{Ending, Save};
use super::intake::{Fault, Rows, Taken};
use super::late::ClockWatch;
use super::outputs::Sorting;
use super::position::Position;
use super::rewritten::Rewritten;
use super::settings::{Handlers, Settings, Stream};
use super::step::{Arrival, Batch, Step};
use super::summary::{Progress, StageTimes, Summary};
use super::writer::{Load, Message, Report, Writer};
use crate::input::{BadCount, Dataset, Origin, Polled, Scan, Scanned, Weighed};
use crate::{Error, Result};

/// After this long without a batch, the engine takes the step that has gathered.
const SILENCE: Duration = Duration::from_millis(20);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// How often a live run without a checkpoint rewrites its stats.
const STATS_EVERY: Duration = Duration::from_secs(5);

/// The engine takes this many bytes of batches at once for each thread, so that its threads seldom
/// wait for one another, up to `LARGEST_STEP`.
const STEP_BYTES: usize = 4 << 20;
const LARGEST_STEP: usize = 128 << 20;

/// What stays the same throughout an attempt at a run.
pub(super) struct Stage<'a> {
    pub settings: &'a Settings,
    pub dataset: &'a Dataset,
    pub pool: &'a ThreadPool,
    pub builder: EngineBuilder,
    pub sorting: Sorting,
    /// Whether the host wants to know when the input has no more at hand.
    pub tells_idle: bool,
    /// The engine's counts when the run began.
    pub baseline: Stats,
    pub started: Instant,
    /// See [`Summary::notes`].
    pub notes: Vec<String>,
}

/// How the engine keeps its state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    InMemory,
    /// No checkpoint can hold it.
    Spilled,
}

pub(super) struct Pipeline<'a> {
    stage: &'a Stage<'a>,
    handlers: &'a mut Handlers,
    writer: &'a mut Writer,
    engine: Engine,
    state: State,
    position: Position<'a>,
    rewritten: Rewritten<'a>,
    clock_watch: ClockWatch<'a>,
    step: Step,
    /// The counts that `--max-late` starts from.
    judged_since: Stats,
    /// Whether the engine, the position and the output agree, so that they can be saved.
    is_consistent: bool,
    /// What a live run has warned of, by its text or its topic.
    told: HashSet<String>,
    stages: StageTimes,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        stage: &'a Stage<'a>,
        (engine, state): (Engine, State),
        (position, rewritten): (Position<'a>, Rewritten<'a>),
        handlers: &'a mut Handlers,
        writer: &'a mut Writer,
    ) -> Self {
        Self {
            clock_watch: ClockWatch::new(engine.preparer(), engine.tick_nanos()),
            // The option can be added to a checkpoint of any history, and a live run's history has no end.
            judged_since: if stage.dataset.is_live { engine.stats() } else { stage.baseline.clone() },
            stage,
            handlers,
            writer,
            engine,
            state,
            position,
            rewritten,
            step: Step::default(),
            is_consistent: true,
            told: HashSet::new(),
            stages: StageTimes::default(),
        }
    }

    pub fn run(mut self, mut scan: Scan<Result<Taken>>) -> Result<()> {
        let outcome = self.read(&mut scan);
        [self.stages.decode, self.stages.prepare] = scan.busy();
        drop(scan);
        match outcome.and_then(|()| self.end()) {
            Err(error) if self.stage.dataset.is_live => {
                self.keep_what_closed();
                Err(error)
            }
            outcome => outcome,
        }
    }

    fn read(&mut self, scan: &mut Scan<Result<Taken>>) -> Result<()> {
        let Stage { settings, dataset, pool, .. } = self.stage;
        let has_timer = dataset.is_live || settings.job.time().is_none();
        // Under a memory limit, the state is looked at after every batch.
        let is_watched = settings.memory_limit.is_some() && self.state == State::InMemory;
        let threads = settings.priority().fed_threads(pool.current_num_threads());
        let step_bytes =
            if threads > 1 && !has_timer && !is_watched { LARGEST_STEP.min(threads * STEP_BYTES) } else { 0 };
        let saves = settings.checkpoint.is_some() && self.state == State::InMemory;
        let period = if saves { settings.checkpoint_every.unwrap_or(CHECKPOINT_EVERY) } else { STATS_EVERY };
        let total_rows = dataset.rows();
        let mut reported_at = None;
        let mut reported = Instant::now();
        let mut timer = has_timer.then(Timer::default);
        loop {
            let rows = self.position.rows() + self.step.lines();
            let has_enough_rows = saves && reported_at.is_none_or(|last| rows - last >= settings.checkpoint_rows);
            if has_enough_rows || (dataset.is_live && (reported_at.is_none() || reported.elapsed() >= period)) {
                self.report(saves)?;
                reported_at = Some(rows);
                reported = Instant::now();
            }
            let polled = match scan.poll(timer.as_ref().map_or(SILENCE, Timer::patience)) {
                Ok(Polled::Done) => return self.push(),
                Ok(polled) => polled,
                // A fault in the rows before it comes first.
                Err(error) => return self.push().and(Err(error)),
            };
            self.take(polled)?;
            if self.step.bytes() >= step_bytes {
                self.push()?;
            }
            if timer.as_mut().is_some_and(Timer::take_due) {
                self.tick()?;
            }
            self.tell_progress(total_rows, false);
            if dataset.is_live && self.is_stopped() {
                return self.push();
            }
            self.check_stop()?;
        }
    }

    fn take(&mut self, polled: Polled<Result<Taken>>) -> Result<()> {
        match polled {
            Polled::Drained if self.stage.tells_idle => {
                self.push()?;
                self.writer.send(Message::Idle(self.position.rows()))
            }
            Polled::Drained | Polled::Done => Ok(()),
            Polled::Waiting => self.push().and_then(|()| self.writer.catch_up()),
            Polled::Ready(Scanned::Rows(batch, origin)) => self.add(batch, origin),
            Polled::Ready(Scanned::Pruned(input, pruned)) => {
                self.push()?;
                self.engine.count_skipped(pruned);
                self.position.pass(input, pruned);
                Ok(())
            }
        }
    }

    fn tick(&mut self) -> Result<()> {
        self.is_consistent = false;
        self.on_engine(|engine| engine.tick().map(drop))?;
        self.drain()?;
        self.is_consistent = true;
        Ok(())
    }

    /// A live run gives a warning at once, and once for each topic.
    fn warn(&mut self, topic: &str, warning: &str) {
        if self.stage.dataset.is_live && self.told.insert(topic.into()) {
            (self.handlers.warning)(&self.stage.settings.job.spelling().apply(warning));
        }
    }

    fn tell_progress(&mut self, total_rows: Option<u64>, is_read: bool) {
        (self.handlers.progress)(Progress {
            rows: self.position.rows() + self.step.lines(),
            passed_rows: self.position.passed(),
            total_rows,
            is_live: self.stage.dataset.is_live,
            is_read,
            files_seen: None,
        });
    }

    fn is_stopped(&self) -> bool {
        self.stage.settings.stop.load(Ordering::Relaxed)
    }

    fn check_stop(&self) -> Result<()> {
        if !self.stage.dataset.is_live && self.is_stopped() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Fails if more of the rows so far were late than `--max-late` allows.
    fn check_late_share(&self) -> Result<()> {
        let Some(share) = self.stage.settings.max_late else { return Ok(()) };
        let stats = since(self.engine.stats(), &self.judged_since);
        match self.late_warning(&stats).filter(|_| stats.late_rows as f64 > share * stats.rows as f64) {
            Some(warning) => Err(Error::input("too many late rows for --max-late", warning)),
            None => Ok(()),
        }
    }

    fn late_warning(&self, stats: &Stats) -> Option<String> {
        let warning = stats.late_warning()?;
        Some(self.clock_watch.explanation().map_or(warning.clone(), |cause| format!("{warning}. {cause}")))
    }

    /// The counts so far. `with_state` measures the state, which walks all of it.
    fn summary(&self, with_state: bool) -> Summary {
        let stats = since(self.engine.stats(), &self.stage.baseline);
        Summary {
            warnings: self.late_warning(&stats).into_iter().collect(),
            notes: self.stage.notes.clone(),
            stats,
            watermark: self.engine.watermark().map(|time| self.engine.format_time(time)),
            state_bytes: if with_state { self.engine.memory().total() } else { 0 },
            elapsed: self.stage.started.elapsed(),
            stages: self.stages,
            bad_rows: 0,
        }
    }

    fn save(&mut self, ending: Option<Ending>) -> Result<Option<Save>> {
        if self.stage.settings.checkpoint.is_none() {
            return Ok(None);
        }
        // A flushed engine has no state, but an empty one still records the job.
        let mut empty = (ending == Some(Ending::Flushed)).then(|| self.stage.builder.clone().build()).transpose()?;
        let engine = empty.as_mut().unwrap_or(&mut self.engine);
        let mut snapshot = vec![];
        self.stage.pool.install(|| engine.snapshot(&mut snapshot))?;
        let read = self.position.read().to_vec();
        let times = self.position.times().to_vec();
        Ok(Some(Save { read, times, accepted: self.rewritten.accepted(), snapshot, ending }))
    }

    /// Has the writer save a checkpoint, and rewrite a live run's stats.
    fn report(&mut self, saves: bool) -> Result<()> {
        self.push()?;
        let is_live = self.stage.dataset.is_live;
        match self.check_late_share() {
            // The rest of the files may still bring the share down.
            Err(_) if !is_live => return Ok(()),
            outcome => outcome?,
        }
        let save = if saves { self.save(None)? } else { None };
        let summary = self.summary(is_live && self.stage.settings.stats.is_some());
        self.writer.send(Message::Report(Box::new(Report { summary, save })))
    }

    fn end(&mut self) -> Result<()> {
        let Stage { settings, dataset, sorting, .. } = self.stage;
        self.check_late_share()?;
        self.position.end();
        self.tell_progress(dataset.rows(), true);
        let is_paused = dataset.is_live && settings.checkpoint.is_some() && self.is_stopped();
        if !settings.flush || is_paused {
            return self.finish(Ending::LeftOpen);
        }
        self.is_consistent = false;
        let keys: Vec<_> = (0..settings.job.keys().len()).map(|key| (key, SortOptions::default())).collect();
        let flushed = self.on_engine(|engine| match sorting {
            Sorting::Engine => engine.flush_sorted_by(&keys).map(drop),
            Sorting::Nobody | Sorting::Writer => engine.flush().map(drop),
        });
        // A flush that spills fails when it is stopped.
        self.check_stop()?;
        flushed?;
        self.drain()?;
        self.finish(Ending::Flushed)
    }

    fn finish(&mut self, ending: Ending) -> Result<()> {
        let save = self.save(Some(ending))?;
        let summary = self.summary(ending == Ending::LeftOpen);
        self.writer.send(Message::Finish(Box::new(Report { summary, save })))
    }

    /// After a failure of a live run, whose rows cannot be read again. Where a checkpoint cannot be saved, the
    /// last one stands, and the windows since then come again when the producer resumes from it.
    fn keep_what_closed(&mut self) {
        let can_save = self.is_consistent && self.check_late_share().is_ok();
        if can_save || self.stage.settings.checkpoint.is_none() {
            // The first failure is the one to report.
            drop(self.finish(Ending::LeftOpen));
        }
    }

    fn on_engine<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Engine) -> panewise::Result<T> + Send,
    ) -> panewise::Result<T> {
        let Self { engine, stages, .. } = self;
        self.stage.pool.install(|| {
            let started = Instant::now();
            let outcome = work(engine);
            stages.engine += started.elapsed();
            outcome
        })
    }

    /// Adds a batch to the step.
    fn add(&mut self, Weighed { value, bytes }: Weighed<Result<Taken>>, origin: Origin) -> Result<()> {
        let Taken { rows, bad, mut fault } = value?;
        let prepared = rows.map(|rows| match rows {
            Rows::Raw(batch) => self.engine.preparer().prepare(&batch),
            Rows::Prepared(prepared) => Ok(prepared),
        });
        match prepared {
            Some(Ok(prepared)) => self.add_batch(Batch::new(prepared, origin.clone(), bad), bytes)?,
            Some(Err(error)) => fault = Some(Fault::Engine(error)),
            None => {}
        }
        let Some(fault) = fault else { return Ok(()) };
        self.push()?;
        Err(match fault {
            Fault::Engine(error) => self.located(error, &origin),
            Fault::Bad { position, reason } => Error::input(
                self.position.place(&origin, position),
                reason + ". To pass over such rows, give --on-error skip",
            ),
        })
    }

    fn add_batch(&mut self, mut batch: Batch, bytes: usize) -> Result<()> {
        let skipped = batch.sift(&mut self.rewritten, &self.engine.preparer())?;
        self.engine.count_skipped(skipped);
        let explains_late_rows = self.stage.settings.job.states_lateness() && !self.engine.waits_for_flush();
        let latest = explains_late_rows.then(|| self.clock_watch.latest_in(&batch.rows)).flatten();
        self.step.add(batch, latest, bytes);
        Ok(())
    }

    /// Gives the step to the engine, and its output to the writer.
    fn push(&mut self) -> Result<()> {
        let (batches, arrivals) = self.step.take();
        let Some(first) = arrivals.first().map(|first| &first.lines.origin) else { return Ok(()) };
        self.is_consistent = false;
        let load = Load::new(self.stage.settings.priority());
        let pushed = self.on_engine(|engine| {
            let mut output = engine.push_all(batches)?;
            Ok((std::iter::from_fn(|| output.take_late()).collect::<Vec<_>>(), some_windows(output, load)?))
        });
        let (late, (windows, has_more)) = pushed.map_err(|error| self.located(error, first))?;
        let mut late = late.into_iter().peekable();
        let mut arrivals = arrivals.iter().enumerate();
        let settled = arrivals
            .try_for_each(|(index, arrival)| self.settle(arrival, late.next_if(|late| late.batch_index() == index)));
        // A live run keeps the windows of the batch that it fails in, since that cannot be read again.
        if settled.is_ok() || self.stage.dataset.is_live {
            self.writer.send_windows(windows)?;
            if has_more {
                self.drain()?;
            }
        }
        self.is_consistent = settled.is_ok();
        settled
    }

    /// Hands over the late rows and bad lines of a batch that the engine has taken, and moves past it.
    fn settle(&mut self, Arrival { lines, bad, pushed }: &Arrival, late: Option<LateRows>) -> Result<()> {
        let position = &self.position;
        let place = |row: usize| position.place(&lines.origin, lines.of_row(row));
        if let Some((row, refusal)) = late.as_ref().and_then(LateRows::refusal) {
            let has_time = late.as_ref().and_then(panewise_core::internal::furthest_late_row).is_some();
            let may_overlap =
                has_time && matches!(lines.origin, Origin::Input(1..)) && !self.stage.dataset.has_probes();
            let merge =
                if may_overlap { ". If the files cover the same times, --merge-by interleaves them" } else { "" };
            return Err(Error::input(place(row), format_args!("{refusal}{merge}")));
        }
        let has_new_cause = self.clock_watch.see(pushed, late.as_ref(), place);
        let bad = bad.as_ref().map(|bad| bad.placed(|line| position.place(&lines.origin, line).row)).transpose()?;
        if let Some(late) = late {
            let cause = self.clock_watch.explanation().unwrap_or("They have no time").to_owned();
            if has_new_cause || self.clock_watch.explanation().is_none() {
                self.warn(&cause, &format!("rows are late, and are being dropped. {cause}"));
            }
            if self.stage.settings.keeps_late_rows() {
                self.writer.send(Message::Rows(Stream::Late, vec![late.batch().clone()]))?;
            }
        }
        if let Some(bad) = bad {
            self.warn(
                "bad lines",
                &format!("bad lines are being skipped; the first is {}", BadCount::describe_first(&bad)),
            );
            self.writer.send(Message::Rows(Stream::Bad, vec![bad]))?;
        }
        self.position.advance(lines);
        Ok(())
    }

    /// Says where a failure was, if the rows caused it. `origin` is that of the engine's next rows.
    fn located(&self, error: panewise::Error, origin: &Origin) -> Error {
        match error {
            panewise::Error::Evaluation { .. } | panewise::Error::Overflow { .. } => {
                let place = self.position.place(origin, 0);
                Error::input(format_args!("{}, at or after row {}", place.name, place.row), error)
            }
            other => other.into(),
        }
    }

    fn drain(&mut self) -> Result<()> {
        loop {
            let load = Load::new(self.stage.settings.priority());
            let (windows, has_more) = self.on_engine(|engine| some_windows(engine.output(), load))?;
            self.writer.send_windows(windows)?;
            self.check_stop()?;
            if !has_more {
                return Ok(());
            }
        }
    }
}

/// The counts that came after `earlier`.
fn since(mut stats: Stats, earlier: &Stats) -> Stats {
    stats.rows -= earlier.rows;
    stats.late_rows -= earlier.late_rows;
    stats.skipped_rows -= earlier.skipped_rows;
    stats.hopeless_rows -= earlier.hopeless_rows;
    stats.windows -= earlier.windows;
    stats
}

/// As much of the output as fills `load`, and whether there may be more.
fn some_windows(output: panewise::Output<'_>, mut load: Load) -> panewise::Result<(Vec<RecordBatch>, bool)> {
    let mut batches = vec![];
    for batch in output {
        let batch = batch?;
        load.add(&batch);
        batches.push(batch);
        if load.is_full() {
            return Ok((batches, true));
        }
    }
    Ok((batches, false))
}
