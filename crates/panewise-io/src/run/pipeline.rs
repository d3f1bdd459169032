//! The loop of every run: from the feed, through the engine, to the writer. The three overlap on one rayon pool.

use std::sync::atomic::Ordering;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use panewise::{Engine, EngineBuilder, Stats};
use panewise_core::internal::{MOST_LAG, allow_lag, busy_time, count_duplicates, pass_time};
use rayon::ThreadPool;

use super::cadence::Cadence;
use super::checkpoint::{Ending, Save};
use super::dropped::Dropped;
use super::feed::{Feed, Step};
use super::idle::Idle;
use super::intake::Taken;
use super::outputs::Sorting;
use super::settings::{Handlers, Settings, Stream};
use super::summary::{Progress, Refreshed, StageTimes, Summary};
use super::writer::{Load, Report, Request, Writer};
use crate::input::{Dataset, Polled, Scan, Scanned, Weighed};
use crate::{Error, Result};

/// What stays the same throughout an attempt at a run.
pub(super) struct Context<'a> {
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
    context: &'a Context<'a>,
    feed: Feed<'a>,
    engine: Engine,
    state: State,
    writer: &'a mut Writer,
    dropped: Dropped<'a>,
    on_progress: &'a mut (dyn FnMut(Progress) + Send),
    /// The counts that `--max-late` starts from.
    judged_since: Stats,
    /// Whether the engine, the position and the output agree, so that they can be saved.
    is_consistent: bool,
    /// Whether the engine's windows may come a few steps after their rows.
    lags: bool,
    stages: StageTimes,
    idle: Idle,
    /// When it was last measured.
    state_bytes: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        context: &'a Context<'a>,
        mut engine: Engine,
        state: State,
        feed: Feed<'a>,
        handlers: &'a mut Handlers,
        writer: &'a mut Writer,
    ) -> Self {
        Self {
            lags: !context.dataset.is_live && allow_lag(&mut engine),
            dropped: Dropped::new(context.settings, context.dataset, &engine),
            on_progress: &mut handlers.progress,
            // The option can be added to a checkpoint of any history, and a live run's history has no end.
            judged_since: if context.dataset.is_live { engine.stats() } else { context.baseline.clone() },
            context,
            feed,
            engine,
            state,
            writer,
            is_consistent: true,
            stages: StageTimes::default(),
            idle: Idle::new(),
            state_bytes: 0,
        }
    }

    pub fn run(mut self, mut scan: Scan<Result<Taken>>) -> Result<()> {
        let outcome = self.read(&mut scan);
        [self.stages.decode, self.stages.prepare] = scan.busy();
        drop(scan);
        // An engine that is asked to stop may fail for that reason alone.
        let outcome = outcome.and_then(|()| self.end()).or_else(|error| self.check_stop().and(Err(error)));
        if outcome.is_err() && self.context.dataset.is_live {
            self.keep_what_closed();
        }
        if let (Err(_), Err(refusal)) = (&outcome, self.check_late_share()) {
            let reason = refusal.spelled(self.context.settings.job.spelling()).to_string();
            let summary = Box::new(self.summary(false));
            // The first failure is the one to report.
            drop(self.writer.send(Request::Refuse(summary, reason)));
        }
        outcome
    }

    fn read(&mut self, scan: &mut Scan<Result<Taken>>) -> Result<()> {
        let Context { settings, dataset, pool, .. } = self.context;
        let holds_state = self.state == State::InMemory;
        let mut cadence = Cadence::new(settings, dataset.is_live, pool.current_num_threads(), holds_state, self.lags);
        if self.lags {
            scan.expect_small_steps();
        }
        let total_rows = dataset.rows();
        while !self.is_stopped() {
            if cadence.is_report_due(self.feed.lines()) {
                self.report()?;
                cadence.note_report(self.feed.lines());
            }
            match scan.poll(cadence.patience()) {
                Ok(Polled::Done) => return self.push(),
                Ok(polled) => self.take(polled)?,
                // A fault in the rows before it comes first.
                Err(error) => return self.push().and(Err(error)),
            }
            if cadence.is_step_due(self.feed.step_bytes()) {
                self.begin_step()?;
            }
            if cadence.take_due_tick() {
                self.step(|engine| engine.tick().map(drop))?;
            }
            if cadence.take_due_post() {
                let summary = Box::new(self.summary(false));
                self.writer.send(Request::Post(summary))?;
            }
            self.tell_progress(total_rows, false);
        }
        self.check_stop()?;
        self.push()
    }

    fn take(&mut self, polled: Polled<Result<Taken>>) -> Result<()> {
        match polled {
            Polled::Drained if self.context.tells_idle => {
                self.push()?;
                self.writer.send(Request::Idle(self.feed.lines()))?;
            }
            Polled::Drained | Polled::Done => {}
            Polled::Waiting | Polled::Ready(Scanned::Lull(None)) => {
                self.push()?;
                self.writer.catch_up()?;
            }
            Polled::Ready(Scanned::Lull(Some(silence))) => {
                self.push()?;
                if let Some(time) = self.idle.clock_after(silence, &self.engine) {
                    self.step(|engine| pass_time(engine, time))?;
                }
            }
            Polled::Ready(Scanned::Rows(Weighed { value, bytes }, origin)) => {
                self.idle.note_rows();
                let added = self.feed.add(value?, bytes, &origin, |rows| self.dropped.latest_in(rows))?;
                if let Some((fault, origin)) = added {
                    self.push()?;
                    return Err(self.feed.located(fault, &origin));
                }
            }
            Polled::Ready(Scanned::Pruned(input, pruned)) => {
                self.push()?;
                self.engine.count_skipped(pruned);
                self.feed.position().pass(input, pruned);
            }
        }
        Ok(())
    }

    /// Gives the step to the engine, and all output so far to the writer.
    fn push(&mut self) -> Result<()> {
        self.begin_step()?;
        if self.lags {
            self.catch_up()?;
            self.drain()?;
        }
        Ok(())
    }

    /// Has the engine finish the steps that it has begun.
    fn catch_up(&mut self) -> Result<()> {
        let finished = self.on_engine(|engine| engine.push_all([]).map(drop));
        finished.map_err(|error| self.feed.located_in_steps(error))?;
        self.feed.note_finished(0);
        Ok(())
    }

    /// Gives the step to the engine, and the output that is ready to the writer.
    fn begin_step(&mut self) -> Result<()> {
        let Step { batches, arrivals, skipped, repeated, .. } = self.feed.take_step();
        if arrivals.is_empty() {
            return Ok(());
        }
        self.is_consistent = false;
        self.engine.count_skipped(skipped);
        count_duplicates(&mut self.engine, repeated);
        let settings = self.context.settings;
        let pushed = self.on_engine(|engine| {
            let mut output = engine.push_all(batches)?;
            let late: Vec<_> = std::iter::from_fn(|| output.take_late()).collect();
            Ok((late, some_windows(output, settings)?))
        });
        let (late, (windows, has_more)) = pushed.map_err(|error| self.feed.located_in_steps(error))?;
        self.feed.note_finished(if self.lags { MOST_LAG } else { 0 });
        let mut late = late.into_iter().peekable();
        let mut settled = Ok(());
        for (index, arrival) in arrivals.iter().enumerate() {
            let own = late.next_if(|late| late.batch_index() == index);
            settled = self.dropped.settle(arrival, own, self.feed.position(), self.writer);
            if settled.is_err() {
                break;
            }
            self.feed.position().advance(&arrival.lines);
        }
        if settled.is_err() && self.lags {
            // A failure in computing these rows, or earlier ones, comes first.
            self.catch_up()?;
        }
        // A live run keeps the windows of the batch that it fails in, since that cannot be read again.
        if settled.is_ok() || self.context.dataset.is_live {
            self.writer.send_windows(windows)?;
            if has_more {
                self.drain()?;
            }
        }
        self.is_consistent = settled.is_ok();
        settled
    }

    /// Has the engine do `work`, which needs no rows, and gives the writer what that closes.
    fn step(&mut self, work: impl FnOnce(&mut Engine) -> panewise::Result<()> + Send) -> Result<()> {
        self.is_consistent = false;
        self.on_engine(work)?;
        self.drain()?;
        self.is_consistent = true;
        Ok(())
    }

    /// Gives the writer all windows that have closed.
    fn drain(&mut self) -> Result<()> {
        loop {
            let settings = self.context.settings;
            let (windows, has_more) = self.on_engine(|engine| some_windows(engine.output(), settings))?;
            self.writer.send_windows(windows)?;
            self.check_stop()?;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Has the writer save a checkpoint, and rewrite a live run's stats.
    fn report(&mut self) -> Result<()> {
        self.push()?;
        let is_live = self.context.dataset.is_live;
        match self.check_late_share() {
            // The rest of the files may still bring the share down.
            Err(_) if !is_live => return Ok(()),
            outcome => outcome?,
        }
        let save = self.save(None)?;
        let Settings { stats, listen, .. } = self.context.settings;
        let summary = self.summary((is_live && stats.is_some()) || listen.is_some());
        self.writer.send(Request::Report(Box::new(Report { summary, save })))
    }

    fn end(&mut self) -> Result<()> {
        let Context { settings, dataset, sorting, .. } = self.context;
        self.check_late_share()?;
        self.feed.position().end();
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
        flushed?;
        self.check_stop()?;
        self.drain()?;
        self.finish(Ending::Flushed)
    }

    fn finish(&mut self, ending: Ending) -> Result<()> {
        let save = self.save(Some(ending))?;
        self.state_bytes = 0;
        let summary = self.summary(ending == Ending::LeftOpen);
        self.writer.send(Request::Finish(Box::new(Report { summary, save })))
    }

    /// After a failure of a live run, whose rows cannot be read again. Where a checkpoint cannot be saved, the
    /// last one stands, and the windows since then come again when the producer resumes from it.
    fn keep_what_closed(&mut self) {
        let can_save = self.is_consistent && self.check_late_share().is_ok();
        if can_save || self.context.settings.checkpoint.is_none() {
            // The first failure is the one to report.
            drop(self.finish(Ending::LeftOpen));
        }
    }

    fn on_engine<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Engine) -> panewise::Result<T> + Send,
    ) -> panewise::Result<T> {
        let Self { engine, stages, .. } = self;
        self.context.pool.install(|| {
            let started = Instant::now();
            let outcome = work(engine);
            stages.engine += started.elapsed();
            outcome
        })
    }

    fn save(&mut self, ending: Option<Ending>) -> Result<Option<Save>> {
        if self.context.settings.checkpoint.is_none() {
            return Ok(None);
        }
        // A flushed engine has no state, but an empty one still records the job.
        let mut empty = (ending == Some(Ending::Flushed)).then(|| self.context.builder.clone().build()).transpose()?;
        let engine = empty.as_mut().unwrap_or(&mut self.engine);
        let mut snapshot = vec![];
        self.context.pool.install(|| engine.snapshot(&mut snapshot))?;
        Ok(Some(self.feed.save(snapshot, ending)))
    }

    /// The counts so far. `with_state` measures the state, which walks all of it.
    fn summary(&mut self, with_state: bool) -> Summary {
        if with_state {
            self.state_bytes = self.engine.memory().total();
        }
        let dataset = self.context.dataset;
        let is_stream = dataset.is_live || dataset.topics().next().is_some();
        let stats = since(self.engine.stats(), &self.context.baseline);
        let warning = self.dropped.late_warning(&stats);
        let files_read = dataset.inputs.len() as u64;
        Summary {
            warnings: Vec::from_iter(
                warning.map(|warning| warning.spelled(self.context.settings.job.spelling()).into()),
            ),
            notes: self.context.notes.clone(),
            stats,
            watermark: self.engine.watermark().map(|time| self.engine.format_time(time)),
            state_bytes: self.state_bytes,
            elapsed: self.context.started.elapsed(),
            stages: StageTimes { engine: busy_time(&self.engine, self.stages.engine), ..self.stages },
            bad_rows: 0,
            refreshed: self.context.settings.refresh.then_some(Refreshed { files_read, spans_replaced: 0 }),
            positions: self.feed.positions(dataset.inputs.first().map_or("", |input| &input.name)),
            lag_seconds: self.lag_seconds().filter(|_| is_stream),
            last_row_at: self.idle.last_row_at().filter(|_| is_stream),
            is_out_of_reach: dataset.topics().any(|topic| topic.is_out_of_reach()),
        }
    }

    fn lag_seconds(&self) -> Option<f64> {
        let clock_millis = i128::from(self.engine.stream_clock()?) * i128::from(self.engine.tick_nanos()) / 1_000_000;
        Some((i128::from(self.context.settings.clock.now_millis()) - clock_millis) as f64 / 1000.0)
    }

    fn tell_progress(&mut self, total_rows: Option<u64>, is_read: bool) {
        (self.on_progress)(Progress {
            rows: self.feed.lines(),
            passed_rows: self.feed.position().passed(),
            total_rows,
            is_live: self.context.dataset.is_live,
            is_read,
            files_seen: None,
        });
    }

    fn check_late_share(&self) -> Result<()> {
        self.dropped.check_late_share(&since(self.engine.stats(), &self.judged_since))
    }

    fn is_stopped(&self) -> bool {
        self.context.settings.stop.load(Ordering::Relaxed)
    }

    /// A stop ends a live input, and interrupts any other.
    fn check_stop(&self) -> Result<()> {
        if !self.context.dataset.is_live && self.is_stopped() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// The counts that came after `earlier`.
fn since(mut stats: Stats, earlier: &Stats) -> Stats {
    stats.rows -= earlier.rows;
    stats.late_rows -= earlier.late_rows;
    stats.skipped_rows -= earlier.skipped_rows;
    // Among several stages, it is that of the one with the most late rows, which may have been another.
    stats.hopeless_rows = stats.hopeless_rows.saturating_sub(earlier.hopeless_rows);
    stats.duplicate_rows -= earlier.duplicate_rows;
    stats.unmatched_rows -= earlier.unmatched_rows;
    stats.windows -= earlier.windows;
    for ((_, own), (_, earlier)) in stats.stages.iter_mut().zip(&earlier.stages) {
        *own = since(std::mem::take(own), earlier);
    }
    stats
}

/// As much of the output as fills a load, and whether there may be more.
fn some_windows(
    output: panewise::Output<'_>,
    settings: &Settings,
) -> panewise::Result<(Vec<(Stream, RecordBatch)>, bool)> {
    let mut load = Load::new(settings.priority());
    let mut batches = vec![];
    for windows in output.of_stages() {
        let (stage, batch) = windows?;
        load.add(&batch);
        batches.push((settings.stream_of(stage), batch));
        if load.is_full() {
            return Ok((batches, true));
        }
    }
    Ok((batches, false))
}
